//! Starts and ends MPI, which the library leaves to its caller.

use std::cell::RefCell;
use std::fmt::Write as _;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use crate::mpi::rsmpi::environment::Universe;
use crate::mpi::rsmpi::traits::Communicator;
use crate::mpi::{DEFAULT_TIMEOUT, Job, RankDurations, rsmpi};
use crate::{Error, ErrorKind, Result, printable};

use super::super::console::log;
use super::{LaunchedRank, Voice};

/// A large job is slow to start, however short `--timeout` is.
const SHORTEST_START: Duration = Duration::from_secs(30);
/// How long the ranks of a broken job leave it to the one that reports to abort them.
const TIME_TO_REPORT: Duration = Duration::from_secs(10);

/// An abort makes MPICH's launcher drop the output that it has not passed on yet.
const TIME_TO_FORWARD: Duration = Duration::from_millis(500);

pub struct MpiRanks {
    job: RefCell<Job>,
    universe: Universe,
    place: LaunchedRank,
    voice: Voice,
}

impl MpiRanks {
    /// `None` if this process is alone.
    pub(super) fn join(place: LaunchedRank, timeout: Option<Duration>, voice: &Voice) -> Result<Option<Self>> {
        if place.size == Some(1) {
            return Ok(None);
        }
        let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
        let (universe, mut job) = with_timeout(place, timeout, "start", || {
            let started = rsmpi::initialize_with_threading(rsmpi::Threading::Funneled);
            let (universe, _) = started.ok_or_else(|| Error::new(ErrorKind::Usage, "MPI is running already"))?;
            Job::new(&universe.world()).map(|job| (universe, job))
        })?;
        if universe.world().size() == 1 && place.is_one_of_several() && !place.is_inherited() {
            drop((job, universe));
            let advice = "use the launcher of the MPI that it was built with (for srun, see --mpi=list)";
            return Err(place.refuse("MPI sees only one rank", advice));
        }
        job.timeout = timeout;
        if job.reports() {
            // That rank may exit before the call ends, and the launcher then kills this one.
            job.when_cancelled_elsewhere(|rank| log(format_args!("error: rank {rank} was interrupted, so all stop")));
        }
        voice.state().is_silent = !job.reports();
        Ok(Some(Self { job: job.into(), universe, place, voice: voice.clone() }))
    }

    pub fn call<T>(&self, call: impl FnOnce(&mut Job) -> T) -> T {
        let mut job = self.job.borrow_mut();
        let result = call(&mut job);
        let (mut state, durations) = (self.voice.state(), job.durations());
        state.is_silent = !job.reports();
        state.durations = (!durations.is_empty()).then(|| (describe(durations), serde_json::json!(durations)));
        result
    }

    pub fn leave(self, code: u8) {
        let Self { job, universe, place, .. } = self;
        let job = job.into_inner();
        if job.is_broken() {
            std::thread::sleep(if job.reports() { TIME_TO_FORWARD } else { TIME_TO_REPORT });
            universe.world().abort(code.max(1).into());
        }
        // A command that rank 0 runs alone, such as inspect, may keep the others waiting for any time.
        let timeout = if job.durations().is_empty() { Duration::MAX } else { job.timeout };
        with_timeout(place, timeout, "end", || drop((job, universe)));
    }
}

/// Exits if one of MPI's blocking calls does not return. MPI does not say which rank it is waiting for.
fn with_timeout<T>(place: LaunchedRank, timeout: Duration, verb: &'static str, call: impl FnOnce() -> T) -> T {
    let (limit, (_running, returned)) = (timeout.max(SHORTEST_START), channel::<()>());
    std::thread::spawn(move || {
        // The lowest rank that still runs speaks first.
        let turn = Duration::from_secs(place.rank.into());
        if returned.recv_timeout(limit.saturating_add(turn)) == Err(RecvTimeoutError::Timeout) {
            log(format_args!("error: MPI did not {verb} within {} s: a rank is stuck or gone", limit.as_secs()));
            signal_hook::low_level::exit(ErrorKind::Internal.exit_code().into());
        }
    });
    call()
}

fn describe(ranks: &[RankDurations]) -> String {
    let mut text = String::from("seconds of each rank, working + waiting:");
    for RankDurations { rank, host, phases, .. } in ranks {
        let _ = write!(text, "\n  rank {rank} ({}):", printable(host));
        for (phase, seconds) in phases {
            let _ = write!(text, " {phase} {:.2}+{:.2}", seconds.working, seconds.waiting);
        }
    }
    text
}
