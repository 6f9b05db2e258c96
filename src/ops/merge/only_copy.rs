//! Remembers that an output's parts were deleted, so that it is never replaced.
//!
//! A merge that deletes says so in the provenance. A later deletion cannot: changing the output in place could damage
//! it, and writing it anew takes the space that the deletion is meant to free. Its undo record shows it instead,
//! or with `--no-undo` an empty file in that record's folder.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::ops::provenance::Provenance;
use crate::ops::undo::Shelf;

/// Whether h5stitch has deleted the parts of an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deletion {
    Never,
    /// Nothing says. The command that wrote it did not delete, but a later one may have.
    Unknown,
    /// It has, or the command that wrote the record may have been about to.
    Presumed,
}

impl Deletion {
    pub fn of(record: &Provenance, output: &Path) -> Self {
        let is_partial = record.missing.reason.is_some()
            || ["include", "exclude"].iter().any(|option| record.options.contains_key(*option));
        match record.deletes_parts {
            _ if is_partial => Self::Never,
            _ if Shelf::of(record, output).shows_deletion() => Self::Presumed,
            Some(true) => Self::Presumed,
            Some(false) if record.output_folder_inode == folder_inode(output) => Self::Never,
            // The output may have left its undo record behind in another folder.
            Some(false) => Self::Unknown,
            // Every merge that deletes also verifies.
            None if record.verified => Self::Presumed,
            None => Self::Unknown,
        }
    }
}

/// It stays the same when the folder is renamed or moved within its file system.
pub fn folder_inode(output: &Path) -> Option<u64> {
    Shelf::home_of(output).metadata().ok().map(|folder| folder.ino())
}

/// Makes sure, before the first part is deleted, that later commands will know.
pub fn remember(record: &Provenance, output: &Path) -> Result<()> {
    if Deletion::of(record, output) == Deletion::Presumed {
        return Ok(());
    }
    Shelf::of(record, output).mark_deleted().map_err(|error| error.hint("no part was deleted"))
}
