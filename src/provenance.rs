//! The record that a merged file keeps of its parts: one root attribute of JSON text.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::{Error, ErrorKind, Result};
use crate::model::{Array, Attribute, Stamp};
use crate::options::Options;
use crate::plan::Plan;
use crate::report::{Missing, Report, Status};
use crate::{h5, text};

pub const ATTRIBUTE: &str = "h5stitch";
const FORMAT: u64 = 1;

/// Where a merged file came from.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Provenance {
    /// The version of this record's format.
    pub format: u64,
    /// The version of h5stitch that wrote the file.
    pub version: String,
    /// The name that the file was given.
    pub output: String,
    /// The folder of the first part.
    pub folder: String,
    /// The convention that placed the pieces.
    pub convention: String,
    /// The step or time of the dump, if the convention knows it.
    pub step: Option<String>,
    /// The options that shaped the file, where they are not the defaults.
    pub options: Map<String, Value>,
    /// The number of datasets.
    pub datasets: usize,
    /// The size of their cells, uncompressed.
    pub bytes: u64,
    /// Whether a lost last rank would have shown.
    pub proved_complete: bool,
    /// Whether the file was compared with the parts before it got its name.
    pub verified: bool,
    /// What the set lacked.
    pub missing: Missing,
    /// Each attribute that differs by rank, with its value in each of `parts`.
    pub differing: BTreeMap<String, Vec<Option<String>>>,
    /// In rank order.
    pub parts: Vec<PartRecord>,
}

/// A part's file name, its rank, its size, and a fingerprint of its inode and times. A companion file has no rank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartRecord(pub String, pub Option<u64>, pub u64, pub String);

pub(crate) fn file_name(path: &Path) -> String {
    text::from_path(path.file_name().unwrap_or_default())
}

pub(crate) fn fingerprint(stamp: Stamp) -> String {
    let Stamp { inode, size, modified, changed } = stamp;
    let text = format!("{inode} {size} {} {} {} {}", modified.0, modified.1, changed.0, changed.1);
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
}

impl Provenance {
    pub(crate) fn new(plan: &Plan, output: &Path, options: &Options) -> Self {
        let record = |(index, part): (usize, &crate::model::Part)| {
            PartRecord(file_name(&part.path), plan.ranks.get(index).copied(), part.stamp.size, fingerprint(part.stamp))
        };
        Self {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").into(),
            output: file_name(output),
            folder: text::from_path(crate::names::real_folder(&plan.parts[0].path)),
            convention: plan.convention.into(),
            step: plan.step.clone(),
            options: options.shaping(),
            datasets: plan.placed.len(),
            bytes: plan.bytes(),
            proved_complete: plan.proved,
            verified: options.verify || options.delete_inputs,
            missing: plan.missing.clone(),
            differing: plan.differing.clone(),
            parts: plan.parts.iter().enumerate().map(record).collect(),
        }
    }

    /// The provenance of a merged file, or `None` if h5stitch did not write it.
    ///
    /// # Errors
    /// If the file cannot be read as HDF5, or its record is damaged or of a later format.
    pub fn read(file: impl AsRef<Path>) -> Result<Option<Self>> {
        let file = file.as_ref();
        h5::root_attribute(file, ATTRIBUTE)?
            .map(|value| Self::parse(&value.text().unwrap_or_default(), file))
            .transpose()
    }

    fn parse(json: &str, file: &Path) -> Result<Self> {
        let fault = |cause: &dyn std::fmt::Display| {
            Error::new(
                ErrorKind::Inconsistent,
                format_args!("the provenance of {} cannot be read: {cause}", file.display()),
            )
            .about(file)
        };
        let value: Value = serde_json::from_str(json).map_err(|cause| fault(&cause))?;
        match value.get("format").and_then(Value::as_u64) {
            Some(later) if later > FORMAT => Err(fault(&format_args!("its format {later} needs a later h5stitch"))),
            _ => serde_json::from_value(value).map_err(|cause| fault(&cause)),
        }
    }

    pub(crate) fn attribute(&self) -> Attribute {
        let json = serde_json::to_string(self).unwrap_or_else(|_| unreachable!("all keys are strings"));
        Attribute { name: ATTRIBUTE.into(), value: Array::from_text(&json), committed: None }
    }

    /// The parts that belong to a rank.
    pub(crate) fn count(&self) -> usize {
        self.parts.iter().filter(|part| part.1.is_some()).count()
    }

    pub(crate) fn names(&self) -> crate::model::HashSet<&str> {
        self.parts.iter().map(|part| part.0.as_str()).collect()
    }

    pub(crate) fn report(&self, output: &Path, status: Status) -> Report {
        Report {
            output: output.to_owned(),
            status,
            convention: self.convention.clone(),
            step: self.step.clone(),
            parts: self.count(),
            datasets: self.datasets,
            bytes: self.bytes,
            raw_chunks: 0,
            proved_complete: self.proved_complete,
            missing: self.missing.clone(),
            differing: self.differing.keys().cloned().collect(),
            verified: false,
            deleted: 0,
            seconds: 0.0,
        }
    }
}
