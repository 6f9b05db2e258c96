//! Merges one-file-per-rank HDF5 or netCDF output into one file, bit for bit.
//!
//! A *part* is one rank's file, and a *set* is the parts of one dump. An input is a file, a glob, a folder, or
//! `@list` for the lines of a file.
//!
//! ```
//! # let scratch = tempfile::tempdir()?;
//! # let output = scratch.path().join("0.h5");
//! let report = h5stitch::merge(["testdata/cholla/0.h5.*"], &output, &h5stitch::Options::default(), &())?;
//! assert_eq!((report.parts, report.convention.as_str()), (8, "cholla"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(clippy::undocumented_unsafe_blocks)]

// The layers, from the lowest. Each imports only those before it, which tests/layers.rs checks.
mod base;

mod model;

mod codec;

mod convention;

mod plan;

mod format;

mod engine;

mod ops;

#[cfg(feature = "mpi")]
pub mod mpi;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;

use std::path::Path;

pub use base::error::{Error, ErrorKind, Result};
pub use base::land_value::LandValue;
use base::options::Operation;
pub use base::options::{AxisOrder, Chunks, Compress, Format, Options, Shard, Size};
pub use base::progress::Progress;
pub use base::ranks::Ranks;
pub use base::report::{Missing, Outcome, Report, Status};
use base::team::Team;
#[doc(hidden)]
pub use base::{error::caught, staging::abandon, text::printable};
#[doc(hidden)]
pub use format::scan::serve_scans;
pub use ops::inspect::inspect;
pub use ops::open::open;
use ops::paths;
pub use ops::provenance::{PartRecord, Provenance};
pub use ops::series::series;
pub use ops::{doctor, inspect, open, series};

/// Merges all inputs, as one set, into `output`. The name then holds a whole file, or is as it was.
///
/// # Errors
/// If the set is incomplete or inconsistent, or the output exists or cannot be written; see [`ErrorKind`].
pub fn merge(
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    output: impl AsRef<Path>,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Report> {
    options.check_for(Operation::Merge)?;
    ops::merge::merge(&paths(inputs), output.as_ref(), options, progress, Team::default())
}

/// Finds every set among the inputs, and merges each beside its parts or under [`Options::output_dir`]. A bad set
/// does not stop the others: it has an error in its [`Outcome`]. [`Progress::passed_over`] is told of the HDF5 and
/// netCDF files that belong to no set.
///
/// # Errors
/// If the options are wrong, an input cannot be listed, or there is no set.
pub fn merge_all(
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Vec<Outcome>> {
    options.check_for(Operation::Merge)?;
    ops::merge::merge_all(&paths(inputs), options, progress, Team::default())
}

/// Writes deleted parts again, from merged files and their undo records. An input is a merged file or a folder. The
/// parts go beside each merged file or under [`Options::output_dir`], and no file is ever replaced. A set that fails
/// leaves nothing behind and does not stop the others: it has an error in its [`Outcome`].
///
/// # Errors
/// If the options are wrong, an input cannot be listed, or there is no merged file.
pub fn restore(
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Vec<Outcome>> {
    options.check_for(Operation::Restore)?;
    ops::restore::restore(&paths(inputs), options, progress)
}

/// Cuts each whole file and each set of parts among the inputs into parts for [`Options::ranks`], with the names and
/// attributes that its code expects. They go under [`Options::output_dir`], and no file is ever replaced. A dump that
/// fails leaves nothing behind and does not stop the others: it has an error in its [`Outcome`].
///
/// ```
/// # let scratch = tempfile::tempdir()?;
/// let mut options = h5stitch::Options::default();
/// (options.ranks, options.output_dir) = (Some("3x2".parse()?), Some(scratch.path().into()));
/// let outcomes = h5stitch::split(["testdata/cholla/0.h5.*"], &options, &())?;
/// assert_eq!(outcomes[0].result.clone()?.process_grid, [3, 2, 1]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If the options are wrong, an input cannot be listed, or there is no dump.
pub fn split(
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Vec<Outcome>> {
    options.check_for(Operation::Split)?;
    ops::split::split(&paths(inputs), options, progress)
}

/// Compares a merged file with its parts, bit for bit. The placement and output options that the file
/// records apply, except where `options` sets another.
///
/// # Errors
/// [`ErrorKind::Mismatch`] names the first difference and its part. The parts must be a whole set, as for [`merge`].
pub fn verify(
    merged: impl AsRef<Path>,
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Report> {
    options.check_for(Operation::Verify)?;
    ops::merge::verify(merged.as_ref(), &paths(inputs), options, progress, Team::default())
}

/// Compares every merged file among the inputs with its parts, as [`verify`] does. The parts may lie beside it or where
/// they were when it was merged. A file whose parts are gone, and a set that has not been merged, are
/// [`Status::Unchecked`]. If nothing at all can be compared, they have an error in their [`Outcome`] instead.
///
/// # Errors
/// If the options are wrong, an input cannot be listed, or there is neither a merged file nor a set.
pub fn verify_all(
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Vec<Outcome>> {
    options.check_for(Operation::VerifyAll)?;
    ops::merge::verify_all(&paths(inputs), options, progress, Team::default())
}
