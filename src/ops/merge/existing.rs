//! Decides what an output that is already there means for a set.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::only_copy::Deletion;
use super::receipt::Receipt;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::report::{Report, Status};
use crate::base::{names, text};
use crate::engine::verify::Scope;
use crate::format::{Signature, signature};
use crate::model::{HashMap, HashSet};
use crate::ops::discover::FoundSet;
use crate::ops::provenance::{self, Provenance};
use crate::ops::session::Session;
use crate::ops::undo::Shelf;

#[derive(Serialize, Deserialize)]
pub enum Existing {
    Absent,
    /// Not merged from these parts with these options, for the given reason.
    Other {
        reason: String,
        /// The number of parts that it was merged from, if it may be whole. `usize::MAX` if that is unknown.
        whole_parts: Option<usize>,
        /// Whether it may hold the only copy of parts that h5stitch deleted.
        is_only_copy: bool,
    },
    /// Merged from these parts, which have only gained records since.
    Outgrown,
    Merged(Box<Merged>),
}

/// A file that was merged from parts of these names.
#[derive(Serialize, Deserialize)]
pub struct Merged {
    pub report: Report,
    /// Those of its parts that still exist.
    #[serde(with = "crate::base::text::paths")]
    pub parts: Vec<PathBuf>,
    /// Whether they are the very files that were merged. If not, only their contents can tell.
    pub untouched: bool,
    pub scope: Scope,
    pub deletion: Deletion,
}

pub fn examine(set: &FoundSet, session: &Session) -> Result<Existing> {
    let (options, output) = (session.options, &set.output);
    let foreign = |reason: &str| Ok(Existing::Other { reason: reason.into(), whole_parts: None, is_only_copy: false });
    let receipt = match output.metadata() {
        Err(_) if output.symlink_metadata().is_err() => return Ok(Existing::Absent),
        Err(_) => return foreign(" as a link to nothing"),
        Ok(file) if !file.is_file() => return Err(Error::unwritable(output, "it exists, and is not a regular file")),
        Ok(file) => Receipt::of(output, (&file).into()),
    };
    let record = match Provenance::read(output) {
        Ok(Some(record)) => record,
        Err(error) if signature(output) != Signature::Other || std::fs::File::open(output).is_err() => {
            // Unless the file is damaged, it may be a sound output whose record is out of reach.
            let is_only_copy = Provenance::is_in(output)
                || matches!(signature(output), Signature::Hdf5 { open_for_writing: true, .. } | Signature::Other);
            let reason = format!(" ({})", error.message());
            return Ok(Existing::Other { reason, whole_parts: Some(usize::MAX), is_only_copy });
        }
        _ => return foreign(""),
    };
    let whole_parts = record.missing.reason.is_none().then(|| record.count());
    let deletion = Deletion::of(&record, output);
    // A part that was restored stands for the one that was merged.
    let restored =
        if deletion == Deletion::Presumed { Shelf::of(&record, output).restored() } else { HashMap::default() };
    let is_only_copy = || deletion != Deletion::Never && !has_all_its_parts(&record, &restored, set, session);
    let other = |reason: &str| {
        Ok(Existing::Other { reason: format!(", and {reason}"), whole_parts, is_only_copy: is_only_copy() })
    };
    let names = record.file_names();
    if let Some(stranger) = set.parts.iter().find(|part| !names.contains(names::file_name(part).as_str())) {
        return other(&format!("was not merged from {}", stranger.display()));
    }
    let stamps = session.workers.for_files(&set.parts, |part| match part.metadata() {
        Ok(file) => Ok(Some(provenance::fingerprint((&file).into()))),
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::unreadable(part, cause)),
    })?;
    // A plan finds the companion by itself, and it must not pass for a rank.
    let companion = record.parts.iter().find(|part| part.rank.is_none()).map(|part| text::to_path(&part.name));
    let is_ranked =
        |part: &PathBuf| companion.as_ref().is_none_or(|companion| companion.file_name() != part.file_name());
    let left = set.parts.iter().zip(stamps).filter(|(part, _)| is_ranked(part));
    let (parts, stamps): (Vec<PathBuf>, Vec<String>) =
        left.filter_map(|(part, stamp)| Some((part.clone(), stamp?))).unzip();
    let recorded: HashSet<&str> = record.parts.iter().map(|part| part.fingerprint.as_str()).collect();
    let is_whole = parts.iter().unique().count() >= record.count();
    // Restored parts need no place in the output to be deleted again, since their undo record is then proved anew.
    let are_restored =
        !options.no_undo && !stamps.is_empty() && stamps.iter().all(|stamp| restored.contains_key(stamp));
    let has_receipt = !is_whole && (are_restored || receipt.covers(&stamps));
    let is_recorded = |stamp: &String| recorded.contains(restored.get(stamp).unwrap_or(stamp).as_str());
    let rewritten = parts.iter().zip(&stamps).find(|(_, stamp)| !has_receipt && !is_recorded(stamp));
    let rewritten = rewritten.map(|(part, _)| part);
    // The run that deleted the last part may have been stopped right then.
    if parts.is_empty() && !options.dry_run && options.delete_inputs {
        receipt.discard_if_parts_are_gone();
    }
    if !parts.is_empty() {
        if is_whole && options.force && !is_only_copy() {
            return other("is to be replaced");
        } else if let Some(part) = rewritten.filter(|_| !is_whole) {
            return other(&format!("{} has changed since it was merged", part.display()));
        } else if record.options != options.shaping(session.conventions.layout_hash)
            && (is_whole || options.delete_inputs)
        {
            return other(&format!("was merged with other options: {}", serde_json::json!(record.options)));
        }
    }
    if let Some(reason) = record.missing.reason.as_ref().filter(|_| !options.allow_missing && !parts.is_empty()) {
        return other(&format!("was merged although {reason}"));
    }
    if let Some(expected) =
        options.expect_parts.filter(|&expected| whole_parts.is_some_and(|count| count as u64 != expected))
    {
        let kind = if (record.count() as u64) < expected { ErrorKind::Incomplete } else { ErrorKind::Inconsistent };
        let (name, count) = (output.display(), record.count());
        return Err(Error::new(
            kind,
            format_args!("{name} was merged from {count} parts, but --expect-parts is {expected}"),
        ));
    }
    let mut report = record.report(output, Status::AlreadyMerged);
    report.proved_complete |= options.expect_parts.is_some();
    let scope = if is_whole { Scope::Whole } else { Scope::Remains { was_verified: has_receipt } };
    Ok(Existing::Merged(Box::new(Merged { report, untouched: rewritten.is_none(), parts, scope, deletion })))
}

/// Whether the very files that were merged are all still there, in this set or where they were.
fn has_all_its_parts(
    record: &Provenance,
    restored: &HashMap<String, String>,
    set: &FoundSet,
    session: &Session,
) -> bool {
    let are_all_among = |files: &[PathBuf]| {
        let stamp = |file: &PathBuf| Ok(file.metadata().ok().map(|file| provenance::fingerprint((&file).into())));
        let found = session.workers.for_files(files, stamp).into_iter().flatten().flatten();
        let found: HashSet<String> = found.map(|stamp| restored.get(&stamp).cloned().unwrap_or(stamp)).collect();
        // The companion counts too, since the output may have replaced it.
        record.parts.iter().all(|part| found.contains(&part.fingerprint))
    };
    let folder = text::to_path(&record.folder);
    are_all_among(&set.parts)
        || are_all_among(&record.parts.iter().map(|part| folder.join(text::to_path(&part.name))).collect_vec())
}

/// `reason` continues the words "OUTPUT exists".
pub fn refusal(output: &Path, reason: &str, is_only_copy: bool) -> Error {
    let error = Error::new(ErrorKind::Output, format_args!("{} exists{reason}", output.display())).about(output);
    if is_only_copy {
        error
            .hint("it may be the only copy of parts that were deleted, so it is never replaced")
            .hint("move it away, or give the new parts another output with -o or --output-dir")
    } else {
        error.hint("--force replaces it")
    }
}
