//! The progress bar and the log on standard error, and the JSON document on standard output.

use std::fmt::{Display, Write as _};
use std::io::Write as _;
use std::path::Path;

use h5stitch::{ErrorKind, Outcome, Progress, Report, Size, Status, printable};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::args::Reporting;
use super::process::Interruption;

const JSON_FORMAT: u32 = 1;

pub struct Console {
    reporting: Reporting,
    interruption: Interruption,
    /// False on all MPI ranks but the first.
    speaks: bool,
    /// Draws itself only on a terminal.
    bar: ProgressBar,
}

/// A closed standard error is no reason to stop a merge.
pub fn log(line: impl Display) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

impl Console {
    pub fn new(reporting: Reporting, interruption: Interruption, speaks: bool) -> Self {
        let bar = if reporting.quiet || !speaks { ProgressBar::hidden() } else { ProgressBar::new(0) };
        let style = ProgressStyle::with_template(
            "{wide_bar} {binary_bytes} of {binary_total_bytes}, {binary_bytes_per_sec}, {eta} left",
        );
        Self {
            reporting,
            interruption,
            speaks,
            bar: bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())),
        }
    }

    /// Reports a call about one set as a run of one.
    pub fn single(&self, output: &Path, result: h5stitch::Result<Report>) -> h5stitch::Result<Vec<Outcome>> {
        let outcome = Outcome { output: output.to_owned(), result };
        self.finished(&outcome);
        Ok(vec![outcome])
    }

    /// Returns the exit code: that of the first set that failed.
    pub fn conclude(&self, outcomes: h5stitch::Result<Vec<Outcome>>) -> u8 {
        self.bar.finish_and_clear();
        let sets = outcomes.as_deref().unwrap_or_default();
        let failures: Vec<_> = outcomes
            .as_ref()
            .err()
            .into_iter()
            .chain(sets.iter().filter_map(|set| set.result.as_ref().err()))
            .collect();
        let interrupted = self.interruption.exit_code().filter(|_| !failures.is_empty());
        let code = interrupted.or(failures.first().map(|error| error.kind().exit_code())).unwrap_or(0);
        if !self.speaks {
            return code;
        }
        match &outcomes {
            _ if interrupted.is_some() => log("error: interrupted; run the command again to finish"),
            Err(error) => log(format_args!("error: {error}")),
            Ok(_) if sets.len() > 1 && (!self.reporting.quiet || code != 0) => {
                log(format_args!(
                    "{} sets: {} done, {} failed",
                    sets.len(),
                    sets.len() - failures.len(),
                    failures.len()
                ));
            }
            Ok(_) => {}
        }
        if self.reporting.json {
            let set = |outcome: &Outcome| match &outcome.result {
                Ok(report) => json!(report),
                Err(error) => json!({"output": outcome.output.to_string_lossy(), "status": "failed", "error": error}),
            };
            let sets: Vec<_> = sets.iter().map(set).collect();
            let document =
                json!({"format": JSON_FORMAT, "exit_code": code, "error": outcomes.as_ref().err(), "sets": sets});
            let _ = writeln!(std::io::stdout(), "{document}");
        }
        code
    }

    /// Prints a command's findings, which go under `key` in JSON.
    pub fn present(&self, key: &str, findings: h5stitch::Result<(String, serde_json::Value)>) -> u8 {
        let (text, value) = match findings {
            Ok(findings) => findings,
            Err(error) => return self.conclude(Err(error)),
        };
        let document = json!({"format": JSON_FORMAT, "exit_code": 0, "error": null, key: value});
        if self.speaks {
            let _ = writeln!(std::io::stdout(), "{}", if self.reporting.json { document.to_string() } else { text });
        }
        0
    }

    fn describe(&self, report: &Report) -> String {
        let Report { parts, convention, datasets, seconds, .. } = report;
        let (name, size) = (printable(&report.output.to_string_lossy()), Size(report.bytes));
        let verb = match report.status {
            Status::Merged => "merged",
            Status::AlreadyMerged => "already merged",
            Status::Planned => "would be merged",
            _ => "matches what is merged",
        };
        let mut line = format!("{name}: {verb} from {parts} parts ({convention}), {datasets} datasets, {size}");
        let mut add = |is_so: bool, clause: std::fmt::Arguments| _ = is_so.then(|| line.write_fmt(clause));
        add(
            report.status == Status::Merged,
            format_args!(" in {seconds:.2} s ({}/s)", Size((report.bytes as f64 / seconds) as u64)),
        );
        add(report.verified, format_args!(", verified"));
        add(report.deleted > 0, format_args!(", {} files deleted", report.deleted));
        add(
            !report.proved_complete,
            format_args!(
                "; the parts state no count or global size, so a lost last rank would not show (--expect-parts)"
            ),
        );
        add(
            !report.differing.is_empty(),
            format_args!("; {} attributes differ by rank and are recorded", report.differing.len()),
        );
        if self.reporting.verbose {
            add(true, format_args!("\n  {} chunks copied as stored", report.raw_chunks));
            report
                .differing
                .iter()
                .for_each(|name| add(true, format_args!("\n  {} has the lowest rank's value", printable(name))));
        }
        line
    }
}

impl Progress for Console {
    fn planned(&self, bytes: u64) {
        self.bar.inc_length(bytes);
    }

    fn advanced(&self, bytes: u64) {
        self.bar.inc(bytes);
    }

    fn finished(&self, outcome: &Outcome) {
        if !self.speaks {
            return;
        }
        let name = printable(&outcome.output.to_string_lossy());
        self.bar.suspend(|| match &outcome.result {
            Ok(report) => {
                if let Some(reason) = &report.missing.reason {
                    let holes =
                        report.missing.cells.iter().map(|(path, cells)| {
                            format!("\n  {}: fill value in {}", printable(path), cells.join(", "))
                        });
                    log(format_args!(
                        "warning: {name} is incomplete: {}{}",
                        printable(reason),
                        holes.collect::<String>()
                    ));
                }
                if !self.reporting.quiet {
                    log(self.describe(report));
                }
            }
            Err(error) if error.kind() == ErrorKind::Cancelled => {}
            Err(error) => log(format_args!("error: {error}")),
        });
    }

    fn is_cancelled(&self) -> bool {
        self.interruption.exit_code().is_some()
    }
}
