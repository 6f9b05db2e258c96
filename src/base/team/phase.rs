//! The steps that the members of a team take together.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Discover,
    /// Looking at an output that already exists, or at its folder.
    Check,
    Scan,
    Plan,
    Skeleton,
    /// Copying what libhdf5 has to place: chunks and variable-length data.
    Chunks,
    Close,
    /// Copying contiguous data.
    Copy,
    Verify,
    /// Writing the undo record.
    Record,
    Publish,
    /// Merging whole sets, each member its own.
    Sets,
    /// Trying out a file system.
    Probe,
    #[cfg(feature = "mpi")]
    Finish,
}

/// The names in messages and in JSON.
impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
