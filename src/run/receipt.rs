//! Remembers, while parts are being deleted, that they were verified as a whole set.
//!
//! A sum or a shared plane cannot be checked against the few parts that an interruption leaves. Usually the provenance
//! vouches for those. It cannot if the output was verified only later, or against copies of its parts.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::staging;
use crate::model::{HashSet, Part, Stamp};
use crate::provenance::fingerprint;

/// A hidden file with the fingerprints of the parts. Its name has that of the output, so it is void if that changes.
pub struct Receipt(PathBuf);

impl Receipt {
    pub fn of(output: &Path, stamp: Stamp) -> Self {
        Self(staging::hidden_beside(output, &format!("{}.verified", fingerprint(stamp))))
    }

    /// If this fails, a rerun only keeps more parts than it has to.
    pub fn write(&self, parts: &[Part]) {
        let lines = parts.iter().map(|part| fingerprint(part.stamp)).join("\n");
        let _ = File::create(&self.0).and_then(|mut file| file.write_all(lines.as_bytes()).and(file.sync_all()));
    }

    pub fn covers(&self, fingerprints: &[String]) -> bool {
        std::fs::read_to_string(&self.0).is_ok_and(|lines| {
            let listed: HashSet<&str> = lines.lines().collect();
            fingerprints.iter().all(|fingerprint| listed.contains(fingerprint.as_str()))
        })
    }

    pub fn discard(&self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
