//! The record that a merged file keeps of its parts: one root attribute of JSON text.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::base::error::{Error, Result};
use crate::base::names::{self, RealFolders};
use crate::base::report::{Missing, Report, Status};
use crate::base::text;
use crate::format;
use crate::model::{Array, Attribute, HashSet, PROVENANCE, Part, Stamp};
use crate::ops::session::Session;
use crate::plan::Plan;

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
    /// The deepest folder that held all parts.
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
    /// Whether the command that wrote the file was going to delete the parts. Not every record says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletes_parts: Option<bool>,
    /// The inode of the folder that the file was written in, which shows whether it has since left that folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) output_folder_inode: Option<u64>,
    /// The objects that a layout's rule left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<String>,
    /// What may be wrong with the set although it was merged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// How the file differs from the parts on purpose.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The relative external links whose text was changed for the file's folder, by their paths.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) rebased_links: BTreeMap<String, RebasedLink>,
    /// What the set lacked.
    pub missing: Missing,
    /// Each attribute that differs by rank, with its value in each of `parts`.
    pub differing: BTreeMap<String, Vec<Option<String>>>,
    /// In rank order.
    pub parts: Vec<PartRecord>,
}

/// One file that was merged. It is stored as an array of its fields, since a set may have 100,000.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredPart", into = "StoredPart")]
#[non_exhaustive]
pub struct PartRecord {
    /// Its path from [`Provenance::folder`].
    pub name: String,
    /// A companion file has none.
    pub rank: Option<u64>,
    /// The size of the file.
    pub bytes: u64,
    /// A hash of its inode, size and times, which only says whether it is still the same file.
    pub fingerprint: String,
}

/// Two names of the file that an external link leads to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RebasedLink {
    pub in_parts: String,
    pub in_output: String,
}

type StoredPart = (String, Option<u64>, u64, String);

impl From<StoredPart> for PartRecord {
    fn from((name, rank, bytes, fingerprint): StoredPart) -> Self {
        Self { name, rank, bytes, fingerprint }
    }
}

impl From<PartRecord> for StoredPart {
    fn from(part: PartRecord) -> Self {
        (part.name, part.rank, part.bytes, part.fingerprint)
    }
}

pub(crate) fn fingerprint(stamp: Stamp) -> String {
    let Stamp { inode, size, modified, changed } = stamp;
    let text = format!("{inode} {size} {} {} {} {}", modified.0, modified.1, changed.0, changed.1);
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
}

impl Provenance {
    pub(crate) fn new(plan: &Plan, output: &Path, session: &Session) -> Self {
        let options = session.options;
        let real = &mut RealFolders::default();
        let folder =
            names::common_folder(plan.ranked_parts().iter().map(|part| real.folder_of(&part.path).to_owned()).dedup());
        let record = |(index, part): (usize, &Part)| {
            let path = real.path(&part.path);
            let name = text::from_path(path.strip_prefix(&folder).unwrap_or(&path));
            PartRecord {
                name,
                rank: plan.ranks.get(index).copied(),
                bytes: part.stamp.size,
                fingerprint: fingerprint(part.stamp),
            }
        };
        Self {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").into(),
            output: names::file_name(output),
            folder: text::from_path(&folder),
            convention: plan.convention.into(),
            step: plan.step.clone(),
            options: options.shaping(session.conventions.layout_hash),
            datasets: plan.placed.len(),
            bytes: plan.bytes(),
            proved_complete: plan.proved,
            verified: options.verify || options.delete_inputs,
            deletes_parts: Some(false),
            output_folder_inode: None,
            dropped: plan.dropped.clone(),
            warnings: plan.warnings.clone(),
            notes: plan.notes.clone(),
            rebased_links: BTreeMap::new(),
            missing: plan.missing.clone(),
            differing: plan.differing.clone(),
            parts: plan.parts.iter().enumerate().map(record).collect(),
        }
    }

    /// The provenance of a merged file, or `None` if h5stitch did not write it.
    ///
    /// # Errors
    /// If the file cannot be read as HDF5 or netCDF, or its record is damaged or of a later format.
    pub fn read(file: impl AsRef<Path>) -> Result<Option<Self>> {
        let file = file.as_ref();
        format::root_attribute(file, PROVENANCE)?.map(|value| Self::of(&value, file)).transpose()
    }

    /// Whether a file is an output, even one whose record cannot be understood.
    pub(crate) fn is_in(file: &Path) -> bool {
        matches!(format::root_attribute(file, PROVENANCE), Ok(Some(_)))
    }

    pub(crate) fn of(attribute: &Array, file: &Path) -> Result<Self> {
        Self::parse(&attribute.text().unwrap_or_default()).map_err(|cause| {
            Error::inconsistent(format_args!("the provenance of {} cannot be read: {cause}", file.display()))
                .about(file)
        })
    }

    fn parse(json: &str) -> Result<Self, Box<dyn std::error::Error>> {
        /// All that every format has.
        #[derive(Deserialize)]
        struct Version {
            format: u64,
        }
        let record: Self = match serde_json::from_str::<Version>(json)?.format {
            FORMAT => serde_json::from_str(json)?,
            0 => return Err("there is no format 0".into()),
            later => return Err(format!("its format {later} needs a later h5stitch").into()),
        };
        if record.count() == 0 || record.differing.values().any(|values| values.len() != record.parts.len()) {
            return Err("its list of parts is incomplete".into());
        }
        Ok(record)
    }

    /// An attribute whose values by rank are not those that a plan of the same set has.
    pub(crate) fn first_unlike<'a>(&'a self, plan: &'a Plan) -> Option<&'a str> {
        let ranks = self.count();
        // A companion may since have been replaced by the merged file.
        let by_rank = |all: &'a BTreeMap<String, Vec<Option<String>>>, name: &str| {
            all.get(name)?.get(..ranks).filter(|values| !values.iter().flatten().all_equal())
        };
        let mut names = self.differing.keys().chain(plan.differing.keys()).map(String::as_str);
        names.find(|name| ranks == plan.ranks.len() && by_rank(&self.differing, name) != by_rank(&plan.differing, name))
    }

    pub(crate) fn attribute(&self) -> Attribute {
        let json = serde_json::to_string(self).unwrap_or_else(|_| unreachable!("all keys are strings"));
        Attribute { name: PROVENANCE.into(), value: Array::from_text(&json).into(), committed: None }
    }

    /// The parts that belong to a rank.
    pub(crate) fn count(&self) -> usize {
        self.parts.iter().filter(|part| part.rank.is_some()).count()
    }

    /// How many folders lie between [`Self::folder`] and every part: 1 for `id3/fields.h5`.
    pub(crate) fn rank_folder_levels(&self) -> usize {
        let ranked = self.parts.iter().filter(|part| part.rank.is_some());
        ranked.map(|part| part.name.matches('/').count()).min().unwrap_or(0)
    }

    pub(crate) fn file_names(&self) -> HashSet<&str> {
        self.parts.iter().filter_map(|part| part.name.rsplit('/').next()).collect()
    }

    pub(crate) fn report(&self, output: &Path, status: Status) -> Report {
        Report {
            convention: self.convention.clone(),
            step: self.step.clone(),
            parts: self.count(),
            datasets: self.datasets,
            bytes: self.bytes,
            proved_complete: self.proved_complete,
            missing: self.missing.clone(),
            differing: self.differing.keys().cloned().collect(),
            warnings: self.warnings.clone(),
            notes: self.notes.clone(),
            ..Report::empty(output, status)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::names::mutation::mutants;
    use crate::ops::inspect::Inspection;

    #[test]
    fn a_mutated_record_is_refused_or_can_be_shown_and_stored_again() {
        let record = Provenance::read("tests/fixtures/format-1.h5").unwrap().unwrap();
        let json = record.attribute().value.text().unwrap();
        let words =
            ["null", "[]", "{}", "\"", ",", "-1", "0", "18446744073709551615", "1e999", "\\u001b", "\\ud800", "/"];
        let mut accepted = 0;
        for record in mutants(&[&json], &words, 5000).filter_map(|json| Provenance::parse(&json).ok()) {
            crate::Options::default().or_shaped_as(&record.options);
            assert_eq!(Provenance::of(&record.attribute().value, Path::new("")).unwrap().parts, record.parts);
            let shown = Inspection { provenance: Some(record), ..Inspection::default() }.to_string();
            assert!(shown.chars().all(|c| c == '\n' || !c.is_control()), "{shown:?}");
            accepted += 1;
        }
        assert!(accepted > 100);
    }
}
