//! How a caller watches a merge and stops it.

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::report::Outcome;

/// Receives progress, from any thread. `()` ignores it.
pub trait Progress: Sync {
    /// Gives the number of sets among the inputs.
    fn found(&self, _sets: usize) {}

    /// These HDF5 and netCDF files among the inputs belong to no set, and are left alone. Merged files, companions and
    /// files that [`skip`](crate::Options::skip) matches are not among them.
    fn passed_over(&self, _files: &[std::path::PathBuf]) {}

    /// This many more bytes are to be copied or verified. It is called once for each set that has any.
    fn planned(&self, _bytes: u64) {}

    /// This many more bytes are done.
    fn advanced(&self, _bytes: u64) {}

    /// One set of [`merge_all`](crate::merge_all) has ended.
    fn finished(&self, _outcome: &Outcome) {}

    /// Asked often. Once it is true, the call removes what it has half written and returns [`ErrorKind::Cancelled`].
    fn is_cancelled(&self) -> bool {
        false
    }
}

impl Progress for () {}

pub(crate) fn check(progress: &dyn Progress) -> Result<()> {
    if progress.is_cancelled() { Err(Error::new(ErrorKind::Cancelled, "interrupted")) } else { Ok(()) }
}
