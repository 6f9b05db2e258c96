//! Runs the library's calls in this process alone, or with the other ranks of an MPI job.

#[cfg(feature = "mpi")]
mod ranks;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// The variables in which launchers pass a process its rank and, if they do, the number of ranks. `mpirun` comes
/// before Slurm, since it may run inside a step.
const LAUNCHERS: [(&str, &str); 7] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
    ("PALS_RANKID", ""),
    ("ALPS_APP_PE", ""),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "MPI")]
pub struct Flags {
    /// Give up on a rank that does nothing for this long [default: 600], or on a probe of doctor [default: 10]
    #[arg(long, global = true, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Work alone, even if started by mpirun or srun
    #[arg(long, global = true)]
    no_mpi: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| duration.as_millis() > 0).ok_or("it is not a positive number of seconds")
}

/// This process's place among those that a launcher has started.
#[derive(Clone, Copy)]
struct LaunchedRank {
    variable: &'static str,
    rank: u32,
    size: Option<u32>,
}

impl LaunchedRank {
    fn find() -> Option<Self> {
        let number = |name: &str| std::env::var(name).ok()?.parse().ok();
        let (variable, rank, size) =
            LAUNCHERS.iter().find_map(|(rank, size)| Some((*rank, number(rank)?, number(size))))?;
        // A batch script has a SLURM_PROCID too.
        (variable != "SLURM_PROCID" || size.is_some()).then_some(Self { variable, rank, size })
    }

    fn is_one_of_several(self) -> bool {
        self.rank > 0 || self.size > Some(1)
    }

    /// Whether the launcher started not us, but a simulation, script or shell that runs us as it sees fit.
    fn is_inherited(self) -> bool {
        let parent = std::fs::read(format!("/proc/{}/environ", std::os::unix::process::parent_id()));
        let entry = format!("{}={}", self.variable, self.rank);
        parent.is_ok_and(|entries| entries.split(|&byte| byte == 0).any(|other| other == entry.as_bytes()))
    }

    /// Copies that cannot talk would each write the whole output. Nor can all but one just exit, since they may have
    /// been given different work.
    fn refuse(self, cause: &str, advice: &str) -> Error {
        if self.rank > 0 {
            // A launcher ends all copies when one fails, so the first gets the time to print.
            std::thread::sleep(Duration::from_secs(2));
            std::process::exit(ErrorKind::Usage.exit_code().into());
        }
        let times = self.size.map_or("several".into(), |size| size.to_string());
        let message = format_args!(
            "h5stitch was started {times} times, but {cause}, so nothing was done; {advice}, or add --no-mpi if each \
             copy has work of its own"
        );
        Error::new(ErrorKind::Usage, message)
    }
}

/// False in the copies that a launcher has started beside the first, which leave help and usage errors to that one.
pub fn is_first() -> bool {
    LaunchedRank::find().is_none_or(|place| place.rank == 0 || place.is_inherited())
}

/// Tells the console whether this process prints, which may change during a call.
#[derive(Clone, Default)]
pub struct Voice(Arc<Mutex<VoiceState>>);

#[derive(Default)]
struct VoiceState {
    is_silent: bool,
    durations: Option<(String, serde_json::Value)>,
}

impl Voice {
    pub fn speaks(&self) -> bool {
        !self.state().is_silent
    }

    /// Where each rank's time went, as text and as JSON.
    pub fn durations(&self) -> Option<(String, serde_json::Value)> {
        self.state().durations.clone()
    }

    fn state(&self) -> MutexGuard<'_, VoiceState> {
        crate::base::workers::lock(&self.0)
    }
}

pub struct Launch {
    pub timeout: Option<Duration>,
    pub voice: Voice,
    #[cfg(feature = "mpi")]
    pub ranks: Option<ranks::MpiRanks>,
}

/// Calls a method of the MPI job, if there is one, and else the function that takes the same arguments.
macro_rules! shared_or_alone {
    ($launch:ident.$method:ident or $function:path, $($argument:expr),*) => {
        match $launch {
            #[cfg(feature = "mpi")]
            Launch { ranks: Some(ranks), .. } => ranks.call(|job| job.$method($($argument),*)),
            _ => $function($($argument),*),
        }
    };
}
pub(super) use shared_or_alone;

impl Launch {
    pub fn start(flags: &Flags) -> Result<Self> {
        let (place, voice) = (LaunchedRank::find().filter(|_| !flags.no_mpi), Voice::default());
        #[cfg(not(feature = "mpi"))]
        if let Some(place) = place.filter(|place| place.is_one_of_several() && !place.is_inherited()) {
            return Err(place.refuse("this build has no MPI", "start it once, or build it with --features mpi"));
        }
        Ok(Self {
            #[cfg(feature = "mpi")]
            ranks: place.map(|place| ranks::MpiRanks::join(place, flags.timeout, &voice)).transpose()?.flatten(),
            timeout: flags.timeout,
            voice,
        })
    }

    /// Ends the job, once all is printed. Returns the exit code.
    pub fn finish(self, code: u8) -> u8 {
        #[cfg(feature = "mpi")]
        if let Some(ranks) = self.ranks {
            ranks.leave(code);
        }
        code
    }
}
