//! Finds the time series of a run. Their dumps may be parts, merged files or both, and none is proved until it is opened.
//!
//! ```
//! let options = h5stitch::Options::default();
//! let found = h5stitch::series(["testdata/vorpal"], &options, &())?;
//! assert_eq!(found[0].name, "wake_edgeE_*.h5");
//! let set = found[0].dumps[0].open(&options, &())?;
//! assert_eq!(set.dataset("edgeE")?.dimensions(), ["x", "y", "z", "component"]);
//! # Ok::<(), h5stitch::Error>(())
//! ```

mod clock;
mod dump;
mod grouping;

use std::path::Path;

pub use clock::Clock;
pub use dump::Dump;
pub(crate) use dump::{find_dumps, only_dump};
pub(crate) use grouping::group;
use itertools::{Itertools, izip};

use crate::base::error::Result;
use crate::base::options::{Operation, Options};
use crate::base::progress::{self, Progress};
use crate::ops::session::Session;

/// The dumps whose names differ only in the numbers that count time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Series {
    /// The name of its merged files, with `*` for those numbers, as in `*_slice.h5`.
    pub name: String,
    /// In the order of the numbers in their names. There is at least one.
    pub dumps: Vec<Dump>,
}

/// Every series among the inputs, in the order of their names. Only a few files of each are looked into.
///
/// # Errors
/// If the options are wrong, or an input does not exist or cannot be listed.
pub fn series(
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Vec<Series>> {
    options.check_for(Operation::Open)?;
    let session = Session::new(options, progress)?;
    let inputs = crate::ops::paths(inputs);
    let (dumps, folder) = match find_dumps(&inputs, &session) {
        // A selection from the dumps of a series may name some that are not merged yet.
        Err(error) if inputs.len() > 1 => dump::named_dumps(&inputs, &session).ok_or(error)?,
        found => found?,
    };
    Ok(group(dumps, &folder, &session))
}

impl Series {
    /// The dumps in the order of their times, each with what one of its files says about the time, or why none can be
    /// read.
    ///
    /// # Errors
    /// If the options are wrong, or `progress` cancels it.
    pub fn timeline(&self, options: &Options, progress: &dyn Progress) -> Result<Vec<(&Dump, Result<Clock>)>> {
        self.timeline_in(&Session::new(options, progress)?)
    }

    pub(crate) fn timeline_in(&self, session: &Session) -> Result<Vec<(&Dump, Result<Clock>)>> {
        let read = |dump: &Dump| progress::check(session.progress).map(|()| Clock::of(dump, session));
        let mut timeline = izip!(&self.dumps, session.workers.for_files(&self.dumps, read)?).collect_vec();
        // Records may count from a date of their own in each dump, so those dumps stay in the order of their names.
        let instant = |clock: &Result<Clock>| clock.as_ref().ok().and_then(Clock::instant);
        let units = timeline.iter().map(|(_, clock)| clock.as_ref().ok().map(|clock| &clock.units));
        if units.into_iter().all_equal() && timeline.iter().all(|(_, clock)| instant(clock).is_some()) {
            timeline.sort_by(|a, b| instant(&a.1).partial_cmp(&instant(&b.1)).unwrap_or(std::cmp::Ordering::Equal));
        }
        Ok(timeline)
    }
}
