//! Tells the deletion of another hard link from a change to a part. Both change the part's ctime.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::base::workers::Workers;
use crate::model::{HashMap, Stamp};

/// The parts that had further names when a merge began, each with its number of names.
#[derive(Default)]
pub struct HardLinks(HashMap<PathBuf, u64>);

impl HardLinks {
    pub fn of(parts: &[PathBuf], workers: &Workers) -> Self {
        let counts = workers.for_files(parts, |part| Ok(count(part))).unwrap_or_default();
        let linked = parts.iter().zip(counts).filter(|(_, count)| *count > 1);
        Self(linked.map(|(part, count)| (part.clone(), count)).collect())
    }

    /// Whether any part has lost a name since.
    pub fn are_fewer(&self) -> bool {
        self.0.iter().any(|(part, &before)| (1..before).contains(&count(part)))
    }

    /// The stamp that a part has now, but with the ctime that was `scanned` if it has lost a hard link.
    pub fn discount(&self, part: &Path, now: &std::fs::Metadata, scanned: Stamp) -> Stamp {
        let has_lost_a_name = self.0.get(part).is_some_and(|&before| now.nlink() < before);
        if has_lost_a_name { Stamp { changed: scanned.changed, ..now.into() } } else { now.into() }
    }
}

/// The number of names that a file has, or 0 if it is gone.
pub fn count(file: &Path) -> u64 {
    file.metadata().map_or(0, |file| file.nlink())
}
