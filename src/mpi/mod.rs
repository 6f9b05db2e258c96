//! Merges with the ranks of an MPI job, without MPI-IO and without locks.
//!
//! MPI is neither initialised nor finalised here, and is called only from the thread that calls a [`Job`]. Other
//! threads do the work, so ask for at least `MPI_THREAD_FUNNELED`.
//!
//! ```no_run
//! use h5stitch::mpi::rsmpi::{self, traits::Communicator};
//!
//! let (universe, _) = rsmpi::initialize_with_threading(rsmpi::Threading::Funneled).unwrap();
//! let mut job = h5stitch::mpi::Job::new(&universe.world())?;
//! let result = job.merge(["run/40.h5.*"], "run/40.h5", &h5stitch::Options::default(), &());
//! if job.reports() {
//!     println!("{result:?}");
//!     if job.is_broken() {
//!         universe.world().abort(1);
//!     }
//! }
//! # Ok::<(), h5stitch::Error>(())
//! ```

mod durations;
mod line;
mod peers;
mod switchboard;
#[cfg(test)]
mod tests;
mod watch;
mod wire;

use std::fmt::{Debug, Display};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

pub use ::mpi as rsmpi;
pub use durations::{RankDurations, Seconds};
use line::{Order, PipelineTransport, RankState};
use peers::Peer;
use rsmpi::traits::Communicator;
use switchboard::Switchboard;
use wire::Wire;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::options::{Operation, Options};
use crate::base::progress::Progress;
use crate::base::report::{Outcome, Report};
use crate::base::team::{Phase, Team};
use crate::ops::doctor::{self, Diagnosis, Probes};
use crate::ops::merge;
use crate::ops::paths;

/// The default of [`Job::timeout`].
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// As much as a program's main thread has.
const PIPELINE_STACK: usize = 8 << 20;

/// The ranks of a communicator, ready to share merges.
///
/// Every rank makes the same calls with the same arguments, [`Options::threads`] and [`Options::memory`] aside, and
/// gets the same result. A [`Progress`] is told of its own rank's bytes, and that of rank 0 hears of every set.
/// Cancelling on one rank cancels on all.
pub struct Job {
    /// How long a rank may be silent, or do nothing but wait for the file system, before the job is given up.
    pub timeout: Duration,
    wire: Wire,
    rank: usize,
    peers: Arc<[Peer]>,
    reporter: usize,
    cancelled_by: Option<usize>,
    tell_of_cancellation: Box<dyn Fn(usize)>,
    durations: Vec<RankDurations>,
}

impl Job {
    /// Collective, and the only call that waits for the other ranks without a limit.
    ///
    /// # Errors
    /// If MPI is not running, this is an intercommunicator, or the ranks run different versions of h5stitch.
    #[allow(unsafe_code)]
    pub fn new(communicator: &(impl Communicator + ?Sized)) -> Result<Self> {
        // SAFETY: the handle lives as long as the communicator.
        unsafe { Self::from_raw(communicator.as_raw()) }
    }

    /// As [`Self::new`], for a handle from C or Fortran. The handle stays the caller's.
    ///
    /// # Errors
    /// As for [`Self::new`], or if the handle is `MPI_COMM_NULL`.
    ///
    /// # Safety
    /// Any other handle is that of a communicator that has not been freed.
    #[allow(unsafe_code)]
    pub unsafe fn from_raw(communicator: rsmpi::ffi::MPI_Comm) -> Result<Self> {
        // SAFETY: as the caller promises.
        let wire = unsafe { Wire::new(communicator)? };
        let (rank, peers) = (wire.rank(), Peer::greet_all(&wire)?.into());
        Ok(Self {
            timeout: DEFAULT_TIMEOUT,
            wire,
            rank,
            peers,
            reporter: 0,
            cancelled_by: None,
            tell_of_cancellation: Box::new(drop),
            durations: Vec::new(),
        })
    }

    /// As [`crate::merge`], with the ranks sharing the scan, the tiles and the verification.
    ///
    /// # Errors
    /// Those of [`crate::merge`] on any rank, or [`ErrorKind::Internal`] if the job [is broken](Self::is_broken).
    pub fn merge(
        &mut self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        output: impl AsRef<Path>,
        options: &Options,
        progress: &dyn Progress,
    ) -> Result<Report> {
        let (inputs, output, options) = (paths(inputs), output.as_ref().to_owned(), self.own_share(options));
        self.run(digest(("merge", &inputs, &output, common(&options))), progress, move |progress, team| {
            options.check_for(Operation::Merge)?;
            merge::merge(&inputs, &output, &options, progress, team)
        })
    }

    /// As [`crate::merge_all`]. With at least two sets for each rank, the ranks take whole sets.
    ///
    /// # Errors
    /// Those of [`crate::merge_all`] on any rank, or [`ErrorKind::Internal`] if the job [is broken](Self::is_broken).
    pub fn merge_all(
        &mut self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &Options,
        progress: &dyn Progress,
    ) -> Result<Vec<Outcome>> {
        let (inputs, options) = (paths(inputs), self.own_share(options));
        self.run(digest(("merge_all", &inputs, common(&options))), progress, move |progress, team| {
            options.check_for(Operation::Merge)?;
            merge::merge_all(&inputs, &options, progress, team)
        })
    }

    /// As [`crate::verify`].
    ///
    /// # Errors
    /// Those of [`crate::verify`] on any rank, or [`ErrorKind::Internal`] if the job [is broken](Self::is_broken).
    pub fn verify(
        &mut self,
        merged: impl AsRef<Path>,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &Options,
        progress: &dyn Progress,
    ) -> Result<Report> {
        let (merged, inputs, options) = (merged.as_ref().to_owned(), paths(inputs), self.own_share(options));
        self.run(digest(("verify", &merged, &inputs, common(&options))), progress, move |progress, team| {
            options.check_for(Operation::Verify)?;
            merge::verify(&merged, &inputs, &options, progress, team)
        })
    }

    /// As [`crate::verify_all`]. All ranks share each file.
    ///
    /// # Errors
    /// Those of [`crate::verify_all`] on any rank, or [`ErrorKind::Internal`] if the job [is broken](Self::is_broken).
    pub fn verify_all(
        &mut self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &Options,
        progress: &dyn Progress,
    ) -> Result<Vec<Outcome>> {
        let (inputs, options) = (paths(inputs), self.own_share(options));
        self.run(digest(("verify_all", &inputs, common(&options))), progress, move |progress, team| {
            options.check_for(Operation::VerifyAll)?;
            merge::verify_all(&inputs, &options, progress, team)
        })
    }

    /// As [`doctor::examine`], from every rank, and with the probes of what ranks see of each other.
    ///
    /// # Errors
    /// Those of [`doctor::examine`], or [`ErrorKind::Internal`] if the job [is broken](Self::is_broken).
    pub fn examine(&mut self, folder: impl AsRef<Path>, probes: Probes, progress: &dyn Progress) -> Result<Diagnosis> {
        let folder = folder.as_ref().to_owned();
        self.run(digest(("examine", &folder, probes)), progress, move |progress, team| {
            doctor::examine_with(&folder, probes, progress, team)
        })
    }

    /// Whether the ranks could not end a call together, as when one is stuck. No further call works, and
    /// `MPI_Finalize` may hang: print the error where [`Self::reports`] says, and call `MPI_Abort` there.
    pub fn is_broken(&self) -> bool {
        self.wire.is_broken
    }

    /// Whether this is the rank to print the result: rank 0 or, if that is stuck, the lowest that is not.
    pub fn reports(&self) -> bool {
        self.rank == self.reporter
    }

    /// `tell` is given the rank, if another has cancelled a call. That happens at once, while the call itself returns
    /// only when the slowest rank has stopped.
    pub fn when_cancelled_elsewhere(&mut self, tell: impl Fn(usize) + 'static) {
        self.tell_of_cancellation = Box::new(tell);
    }

    /// Where each rank's time went in the last call. Empty for a job of one rank, and for a broken one.
    pub fn durations(&self) -> &[RankDurations] {
        &self.durations
    }

    fn own_share(&self, options: &Options) -> Options {
        Options { neighbours: self.peers[self.rank].neighbours(&self.peers), ..options.clone() }
    }

    /// Runs a pipeline on a thread of its own, which is left behind if it is stuck.
    fn run<T: Send + 'static>(
        &mut self,
        arguments: u64,
        progress: &dyn Progress,
        pipeline: impl FnOnce(&dyn Progress, Team) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        (self.cancelled_by, self.durations) = (None, Vec::new());
        if self.is_broken() {
            return Err(Error::internal("an earlier call has left the ranks out of step"));
        } else if self.peers.len() == 1 {
            return pipeline(progress, Team::default());
        }
        let ((to_switchboard, orders), (to_pipeline, messages), (ending, ended)) = (channel(), channel(), channel());
        let state = Arc::new(RankState::new(to_switchboard));
        let (rank, peers, shared) = (self.rank, self.peers.clone(), state.clone());
        let body = move || {
            let line = PipelineTransport::new(rank, peers, shared.clone(), messages);
            let team = Team::new(&line);
            let result = team.guarded(|| require_same(arguments, team).and_then(|()| pipeline(&*shared, team)));
            // A rank that has left the others too early is found out here.
            let durations = team.collect(Phase::Finish, || Ok(vec![line.durations()]));
            let _ = ending.send((result, durations));
            shared.order(Order::Ended);
        };
        if let Err(cause) = std::thread::Builder::new().stack_size(PIPELINE_STACK).spawn(body) {
            let message = format_args!("{} cannot start a thread: {cause}", self.peers[rank]);
            state.order(Order::Abandon(Error::internal(message)));
        }
        Switchboard::new(self, progress, state).run(&orders, to_pipeline)?;
        let (result, durations) = ended.recv().map_err(Error::internal)?;
        self.durations = durations?;
        result.map_err(|error| self.or_cancelled(error))
    }

    /// Cancelling removes temporary files that slow ranks still use, and their errors would mislead.
    fn or_cancelled(&self, error: Error) -> Error {
        let cancelled =
            |rank: usize| Error::new(ErrorKind::Cancelled, format_args!("{} was interrupted", self.peers[rank]));
        self.cancelled_by.map_or(error, cancelled)
    }
}

/// The options that must be the same on all ranks.
fn common(options: &Options) -> Options {
    Options { threads: None, memory: None, scan_helper: Vec::new(), neighbours: 0, ..options.clone() }
}

fn digest(arguments: impl Debug) -> u64 {
    xxhash_rust::xxh3::xxh3_64(format!("{arguments:?}").as_bytes())
}

fn require_same(arguments: u64, team: Team) -> Result<()> {
    let compare = |(): &mut (), (rank, theirs): (usize, u64)| match theirs == arguments {
        true => Ok(()),
        false => Err(Error::usage(format_args!("rank {rank} was given other inputs, outputs or options than rank 0"))
            .hint("the ranks share one merge; with --no-mpi, each works alone")),
    };
    team.reduce(Phase::Discover, || Ok((team.member(), arguments)), compare)
}

fn given_up(message: impl Display) -> Error {
    Error::internal(message).hint("the job was given up; if the rank was only slow, raise --timeout")
}
