//! Remembers that an output's parts were deleted, so that it is never replaced.
//!
//! A merge that deletes says so in the provenance. A later deletion cannot: changing the output in place could damage
//! it, and writing it anew takes the space that the deletion is meant to free. It leaves a marker file instead, which
//! moves with the output's folder.

use std::fs::File;
use std::io::ErrorKind::{AlreadyExists, NotADirectory, NotFound};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::{names, staging};
use crate::ops::provenance::Provenance;

const MARKER_FOLDER: &str = "h5stitch-undo";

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
        let is_marked = match marker(record, output).symlink_metadata() {
            Ok(_) => true,
            Err(cause) => ![NotFound, NotADirectory].contains(&cause.kind()),
        };
        let is_partial = record.missing.reason.is_some()
            || ["include", "exclude"].iter().any(|option| record.options.contains_key(*option));
        match record.deletes_parts {
            _ if is_partial => Self::Never,
            _ if is_marked => Self::Presumed,
            Some(true) => Self::Presumed,
            Some(false) if record.output_folder_inode == folder_inode(output) => Self::Never,
            // The output may have left its marker behind in another folder.
            Some(false) => Self::Unknown,
            // Every merge that deletes also verifies.
            None if record.verified => Self::Presumed,
            None => Self::Unknown,
        }
    }
}

/// It is named after the parts that were merged, so it applies to no other file that takes the output's name.
fn marker(record: &Provenance, output: &Path) -> PathBuf {
    let parts: String = record.parts.iter().map(|part| part.fingerprint.as_str()).collect();
    let name = format!("{:016x}.deleted", xxhash_rust::xxh3::xxh3_64(parts.as_bytes()));
    real_folder(output).join(MARKER_FOLDER).join(name)
}

/// It stays the same when the folder is renamed or moved within its file system.
pub fn folder_inode(output: &Path) -> Option<u64> {
    real_folder(output).metadata().ok().map(|folder| folder.ino())
}

/// The output may be named through a symbolic link.
fn real_folder(output: &Path) -> PathBuf {
    let file = if output.is_symlink() { output.canonicalize().ok() } else { None };
    names::folder_of(file.as_deref().unwrap_or(output)).to_owned()
}

/// Makes sure, before the first part is deleted, that later commands will know.
pub fn remember(record: &Provenance, output: &Path) -> Result<()> {
    if Deletion::of(record, output) == Deletion::Presumed {
        return Ok(());
    }
    let marker = marker(record, output);
    let folder = names::folder_of(&marker);
    let created = match std::fs::create_dir(folder) {
        Err(cause) if cause.kind() != AlreadyExists => Err(cause),
        _ => File::create(&marker).map(drop),
    };
    created.map_err(|cause| Error::unwritable(&marker, cause).hint("no part was deleted"))?;
    [folder, names::folder_of(folder)].into_iter().try_for_each(|folder| staging::sync(folder, output))
}
