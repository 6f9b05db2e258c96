//! What a call has done.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::base::error::Result;

/// What was done with one set, and what is known about it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The merged file.
    #[serde(with = "crate::base::text::path")]
    pub output: PathBuf,
    /// What was done.
    pub status: Status,
    /// The convention that placed the pieces.
    pub convention: String,
    /// The step or time of the dump, if the convention knows it.
    pub step: Option<String>,
    /// The number of parts in the set.
    pub parts: usize,
    /// The number of datasets in the merged file.
    pub datasets: usize,
    /// The size of their cells, uncompressed. After a restore, the size of the files that it wrote.
    pub bytes: u64,
    /// The chunks that were copied as they were stored.
    pub raw_chunks: u64,
    /// False if the parts state neither a count nor a global size, so that a lost last rank would not show.
    pub proved_complete: bool,
    /// What [`allow_missing`](crate::Options::allow_missing) let pass.
    pub missing: Missing,
    /// The attributes, as `/object@name`, that differ by rank. Each has the lowest rank's value, and the provenance
    /// has the others.
    pub differing: Vec<String>,
    /// What may be wrong with the set although it was merged. `-q` keeps these.
    pub warnings: Vec<String>,
    /// What else the user should know, such as land that was filled, or why the parts were kept.
    pub notes: Vec<String>,
    /// Whether this call compared the merged file with the parts.
    pub verified: bool,
    /// The number of files that this call deleted.
    pub deleted: usize,
    /// The size of the undo records of the files that this call deleted.
    #[serde(default)]
    pub undo_bytes: u64,
    /// The number of files that this call restored.
    #[serde(default)]
    pub restored: usize,
    /// After a split, the ranks along each axis. [`Self::parts`] and [`Self::bytes`] then describe the new parts.
    #[serde(default)]
    pub process_grid: Vec<u64>,
    /// How long the set took.
    pub seconds: f64,
}

impl Report {
    /// The report of a set about which nothing is known.
    pub(crate) fn empty(output: &Path, status: Status) -> Self {
        Self {
            output: output.to_owned(),
            status,
            convention: String::new(),
            step: None,
            parts: 0,
            datasets: 0,
            bytes: 0,
            raw_chunks: 0,
            proved_complete: false,
            missing: Missing::default(),
            differing: Vec::new(),
            warnings: Vec::new(),
            notes: Vec::new(),
            verified: false,
            deleted: 0,
            undo_bytes: 0,
            restored: 0,
            process_grid: Vec::new(),
            seconds: 0.0,
        }
    }
}

/// What was done with a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The output was written.
    Merged,
    /// The output was there already, from these parts.
    AlreadyMerged,
    /// A dry run found nothing against merging it.
    Planned,
    /// [`verify`](crate::verify) found no difference.
    Verified,
    /// The set was left alone, for the reason in its [notes](Report::notes).
    Skipped,
    /// The parts that [`restore`](crate::restore) was asked for are on disk.
    Restored,
    /// The parts that [`split`](crate::split) was asked for are on disk.
    Split,
    /// [`verify_all`](crate::verify_all) had nothing to compare, for the reason in its [warnings](Report::warnings).
    Unchecked,
}

/// What a set lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Missing {
    /// In words. `None` if nothing is missing.
    pub reason: Option<String>,
    /// The first and last of each run of missing ranks.
    pub ranks: Vec<[u64; 2]>,
    /// For each dataset with holes, up to 1000 boxes such as `[12:24, 8:16]`.
    pub cells: BTreeMap<String, Vec<String>>,
}

/// How one set of a run ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// The name of its merged file.
    #[serde(with = "crate::base::text::path")]
    pub output: PathBuf,
    /// Its report, or why it was left alone.
    pub result: Result<Report>,
}

impl Outcome {
    /// The set as `--json` lists it: its report, or the status `failed` with the error.
    #[doc(hidden)]
    pub fn to_json(&self) -> serde_json::Value {
        match &self.result {
            Ok(report) => json!(report),
            Err(error) => json!({"output": self.output.to_string_lossy(), "status": "failed", "error": error}),
        }
    }
}
