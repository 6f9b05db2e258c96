//! Tries out a file system, to say whether it is fit for parallel writes and why they may hang.

mod advice;
mod mount;
mod prober;
mod probes;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use mount::Mount;
use prober::Prober;
use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::base::options::Size;
use crate::base::progress::Progress;
use crate::base::team::Team;

/// How to probe.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Probes {
    /// A probe that takes longer counts as hung.
    pub timeout: Duration,
    /// How much all ranks together write to measure the speed.
    pub size: Size,
}

impl Default for Probes {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(10), size: Size(128 << 20) }
    }
}

/// What was found out about a folder.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The folder, as it was given.
    #[serde(with = "crate::base::text::path")]
    pub folder: PathBuf,
    /// The number of processes that probed it.
    pub ranks: usize,
    /// The number of hosts that they ran on.
    pub hosts: usize,
    /// The mount that holds it, or several if the hosts differ.
    pub mounts: Vec<Mount>,
    /// The probes that ran, in order. One that depends on a failed one is left out.
    pub findings: Vec<Finding>,
    /// What follows from them, in sentences.
    pub advice: Vec<String>,
}

/// How a probe went on the rank where it went worst.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// What was tried.
    pub probe: Probe,
    /// How it ended.
    pub status: Verdict,
    /// How long it took.
    pub seconds: f64,
    /// Of all ranks together. For [`Probe::Sync`] it counts the time of the write too.
    pub bytes_per_second: Option<f64>,
    /// Why it failed.
    pub error: Option<String>,
    /// That rank.
    pub rank: usize,
    /// Its host.
    pub host: String,
}

/// Something that parallel I/O relies on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Probe {
    /// Finding the folder.
    Lookup,
    /// Creating a file in it.
    Create,
    /// Taking and releasing an `fcntl` lock, as MPI-IO does.
    Fcntl,
    /// Taking and releasing an `flock` lock, as libhdf5 does.
    Flock,
    /// Writing a file.
    Write,
    /// Syncing and closing it.
    Sync,
    /// Opening a file that rank 0 has created.
    Shared,
    /// Seeing what all ranks wrote to one file at multiples of 4 MiB, as a merge does.
    AlignedWrites,
    /// Seeing what all ranks wrote side by side, within the same pages.
    UnalignedWrites,
    /// Being refused an `fcntl` lock that rank 0 holds.
    FcntlExcludes,
    /// Being refused an `flock` lock that rank 0 holds.
    FlockExcludes,
    /// Removing the files of the probes.
    Remove,
}

/// How a probe ended, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It worked.
    Ok,
    /// It ended with an error or a wrong result.
    Failed,
    /// It had not ended when its time was up.
    Hung,
}

/// Probes a folder with hidden files, which it removes. A probe that hangs leaves its thread behind.
///
/// # Errors
/// If there is no such folder, or the caller cancels. A fault of the file system is a [`Finding`].
pub fn examine(folder: impl AsRef<Path>, probes: Probes, progress: &dyn Progress) -> Result<Diagnosis> {
    examine_with(folder.as_ref(), probes, progress, Team::default())
}

pub(crate) fn examine_with(folder: &Path, probes: Probes, progress: &dyn Progress, team: Team) -> Result<Diagnosis> {
    let mut prober = Prober::new(folder, probes.timeout, progress, team);
    let (hosts, mounts) = probes::run_all(&mut prober, folder, probes.size.0).inspect_err(|_| prober.clean_up())?;
    let (folder, findings) = (folder.to_owned(), prober.findings);
    let diagnosis = Diagnosis { folder, ranks: team.size(), hosts, mounts, findings, advice: Vec::new() };
    Ok(Diagnosis { advice: advice::give(&diagnosis), ..diagnosis })
}
