//! The words of the log.

use std::path::{Path, PathBuf};

use crate::base::words::{self, MOST_LISTED, count, listed};
use crate::{Error, ErrorKind, Outcome, Report, Size, Status, printable};

fn timing(bytes: u64, seconds: f64) -> String {
    format!("in {seconds:.2} s ({}/s)", Size((bytes as f64 / seconds) as u64))
}

/// One line, unless it is `verbose`.
pub fn of_set(report: &Report, verbose: bool) -> String {
    let verb = match report.status {
        Status::Merged => "merged from",
        Status::AlreadyMerged => "already merged from",
        Status::Planned if !report.process_grid.is_empty() => return of_split(report),
        Status::Split => return of_split(report),
        Status::Planned => "would be merged from",
        Status::Verified => "the same, bit for bit, as",
        Status::Restored => return of_restore(report),
        Status::Unchecked => return format!("{}: not checked", words::path(&report.output)),
        Status::Skipped => return format!("{}: left alone", words::path(&report.output)),
    };
    let (parts, datasets) = (count(report.parts, "part"), count(report.datasets, "dataset"));
    let convention = printable(&report.convention);
    let mut line =
        format!("{}: {verb} {parts} ({convention}), {datasets}, {}", words::path(&report.output), Size(report.bytes));
    let clauses = [
        (report.status == Status::Merged, format!(" {}", timing(report.bytes, report.seconds))),
        (report.verified && report.status != Status::Verified, ", verified".into()),
        (report.deleted > 0, format!(", {} deleted", count(report.deleted, "file"))),
        (report.undo_bytes > 0, format!(", undo record {}", Size(report.undo_bytes))),
        (verbose && report.status == Status::Merged, format!("\n  {} chunks copied as stored", report.raw_chunks)),
    ];
    line.extend(clauses.into_iter().filter_map(|(applies, clause)| applies.then_some(clause)));
    let differing = report.differing.iter().filter(|_| verbose);
    line.extend(differing.map(|name| format!("\n  {} has the lowest rank's value", printable(name))));
    line
}

fn of_split(report: &Report) -> String {
    let (name, grid) = (words::path(&report.output), crate::Ranks(report.process_grid.clone()));
    let (parts, convention) = (count(report.parts, "part"), printable(&report.convention));
    let parts = format!("split into {parts} ({convention}, {grid}), {}", Size(report.bytes));
    match report.status {
        Status::Planned => format!("{name}: would be {parts}"),
        _ => format!("{name}: {parts} {}", timing(report.bytes, report.seconds)),
    }
}

fn of_restore(report: &Report) -> String {
    let (name, bytes) = (words::path(&report.output), report.bytes);
    match report.restored {
        0 => format!("{name}: its parts are there already"),
        files => {
            format!("{name}: {} restored, {} {}", count(files, "file"), Size(bytes), timing(bytes, report.seconds))
        }
    }
}

pub fn of_failure(output: &Path, error: &Error) -> String {
    format!("error: {}", words::with_folder(output, &error.to_string()))
}

pub fn of_warning(output: &Path, warning: &str) -> String {
    format!("warning: {}: {}", words::path(output), printable(warning))
}

pub fn of_passed_over(files: &[PathBuf]) -> String {
    let examples = listed(files.iter().map(|file| words::path(file)));
    format!("passed over {} in no set: {examples}", count(files.len(), "HDF5 or netCDF file"))
}

pub fn of_holes(report: &Report) -> Option<String> {
    let reason = printable(report.missing.reason.as_ref()?);
    let mut text = format!("warning: {} is incomplete: {reason}", words::path(&report.output));
    let cells = &report.missing.cells;
    for (path, holes) in cells.iter().take(MOST_LISTED) {
        let (first, more) = holes.split_at(holes.len().min(MOST_LISTED));
        let line = format!("{path}: fill value in {}{}", first.join(", "), if more.is_empty() { "" } else { ", ..." });
        text += &format!("\n  {}", printable(&line));
    }
    if cells.len() > MOST_LISTED {
        text += &format!("\n  and in {}, which --json lists", count(cells.len() - MOST_LISTED, "more dataset"));
    }
    Some(text)
}

pub fn of_run(sets: &[Outcome], seconds: f64) -> String {
    let reports = || sets.iter().filter_map(|set| set.result.as_ref().ok());
    let with = |status| reports().filter(move |report| report.status == status);
    let stopped =
        sets.iter().filter(|set| set.result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cancelled));
    let (merged, stopped) = (with(Status::Merged).count(), stopped.count());
    let tallies = [
        (merged, "merged"),
        (with(Status::Planned).filter(|report| report.process_grid.is_empty()).count(), "to merge"),
        (with(Status::Planned).filter(|report| !report.process_grid.is_empty()).count(), "to split"),
        (with(Status::Split).count(), "split"),
        (with(Status::AlreadyMerged).count(), "already merged"),
        (with(Status::Restored).count(), "restored"),
        (with(Status::Verified).count(), "verified"),
        (with(Status::Unchecked).count(), "not checked"),
        (with(Status::Skipped).count(), "left alone"),
        (sets.len() - reports().count() - stopped, "failed"),
        (stopped, "not finished"),
    ];
    let tallies: Vec<_> =
        tallies.iter().filter(|tally| tally.0 > 0).map(|(sets, what)| format!("{sets} {what}")).collect();
    let bytes = with(Status::Merged).map(|report| report.bytes).sum();
    match (sets.len(), merged) {
        (0, _) => "no set falls to this shard".into(),
        (all, 0) => format!("{all} sets: {}", tallies.join(", ")),
        (all, _) => format!("{all} sets: {}; {} {}", tallies.join(", "), Size(bytes), timing(bytes, seconds)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Provenance;

    #[test]
    fn a_set_that_was_left_alone_is_neither_merged_nor_failed() {
        let record = Provenance::read("tests/fixtures/format-1.h5").unwrap().unwrap();
        let report = |status| record.report(Path::new("a.h5"), status);
        assert_eq!(of_set(&report(Status::Skipped), true), "a.h5: left alone");
        let outcome = |status| Outcome { output: "a.h5".into(), result: Ok(report(status)) };
        let outcomes = [Status::Skipped, Status::AlreadyMerged].map(outcome);
        assert_eq!(of_run(&outcomes, 1.0), "2 sets: 1 already merged, 1 left alone");
    }
}
