//! Remembers, while parts are being deleted, that they were verified as a whole set.
//!
//! A sum or a shared plane cannot be checked against the few parts that an interruption leaves. Nor can the provenance
//! vouch for those, since the output may have changed after it was verified.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::base::names::RealFolders;
use crate::base::{staging, text};
use crate::model::{HashMap, Part, Stamp};
use crate::ops::provenance::fingerprint;

/// A hidden file with the fingerprint and path of each part. Its name has the output's fingerprint, so it is void if the
/// output changes.
pub struct Receipt(PathBuf);

impl Receipt {
    pub fn of(output: &Path, stamp: Stamp) -> Self {
        Self(staging::hidden_beside(output, &format!("{}.verified", fingerprint(stamp))))
    }

    /// If this fails, a rerun only keeps more parts than it has to.
    pub fn write(&self, parts: &[Part]) {
        let real = &mut RealFolders::default();
        let entries = parts.iter().map(|part| (fingerprint(part.stamp), text::from_path(real.path(&part.path))));
        let json = serde_json::Value::from_iter(entries).to_string();
        let _ = File::create(&self.0).and_then(|mut file| file.write_all(json.as_bytes()).and(file.sync_all()));
    }

    fn read(&self) -> Option<HashMap<String, String>> {
        serde_json::from_slice(&std::fs::read(&self.0).ok()?).ok()
    }

    pub fn covers(&self, fingerprints: &[String]) -> bool {
        self.read().is_some_and(|parts| fingerprints.iter().all(|fingerprint| parts.contains_key(fingerprint)))
    }

    /// A command may have named only some of the parts that are left.
    pub fn discard_if_parts_are_gone(&self) {
        if self.read().is_none_or(|parts| parts.values().all(|part| !text::to_path(part).exists())) {
            self.discard();
        }
    }

    pub fn discard(&self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
