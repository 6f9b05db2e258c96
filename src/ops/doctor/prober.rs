//! Runs a probe on all ranks at once, under a timeout.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{Finding, Probe, Verdict};
use crate::base::error::{Error, Result};
use crate::base::progress::{self, Progress};
use crate::base::staging::Staged;
use crate::base::sys;
use crate::base::team::{Phase, Team};
use crate::base::workers::lock;

const CANCELLATION_STEP: Duration = Duration::from_millis(20);
/// How long an interrupted examination waits for its files to be removed.
const CLEANING_TIME: Duration = Duration::from_secs(2);

/// The folder under test, and the files that last longer than one probe. A probe that hangs keeps a reference to it.
#[derive(Default)]
pub struct ProbeFiles {
    pub folder: PathBuf,
    open: Mutex<Vec<File>>,
    created: Mutex<Vec<Staged>>,
}

impl ProbeFiles {
    pub fn create(&self) -> io::Result<PathBuf> {
        let staged = Staged::create(&self.folder.join("doctor")).map_err(io::Error::other)?;
        let path = staged.path.clone();
        lock(&self.created).push(staged);
        Ok(path)
    }

    pub fn hold(&self, file: File) {
        lock(&self.open).push(file);
    }

    /// The file that was held last.
    pub fn take(&self) -> io::Result<File> {
        lock(&self.open).pop().ok_or(io::ErrorKind::NotFound.into())
    }

    pub fn remove(&self) -> io::Result<()> {
        let (open, created) = (std::mem::take(&mut *lock(&self.open)), std::mem::take(&mut *lock(&self.created)));
        // NFS keeps an open file under another name, so the files are closed first.
        drop(open);
        created.iter().try_for_each(|file| std::fs::remove_file(&file.path))
    }
}

pub struct Prober<'a> {
    timeout: Duration,
    progress: &'a dyn Progress,
    pub team: Team<'a>,
    files: Arc<ProbeFiles>,
    pub findings: Vec<Finding>,
}

impl<'a> Prober<'a> {
    pub fn new(folder: &Path, timeout: Duration, progress: &'a dyn Progress, team: Team<'a>) -> Self {
        let files = Arc::new(ProbeFiles { folder: folder.to_owned(), ..ProbeFiles::default() });
        Self { timeout, progress, team, files, findings: Vec::new() }
    }

    /// Returns this rank's value if the call worked on all ranks. Calls in a row for one probe make one finding.
    pub fn run<T: Send + 'static>(
        &mut self,
        probe: Probe,
        call: impl FnOnce(&ProbeFiles) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let (mut value, files) = (None, self.files.clone());
        let attempt = || {
            let (seconds, result) = self.with_timeout(move || call(&files))?;
            let (status, error) = match result {
                Some(Ok(mine)) => {
                    value = Some(mine);
                    (Verdict::Ok, None)
                }
                Some(Err(cause)) => (Verdict::Failed, Some(cause.to_string())),
                None => (Verdict::Hung, None),
            };
            let (rank, host) = (self.team.member(), sys::host_name());
            Ok(Finding { probe, status, seconds, bytes_per_second: None, error, rank, host })
        };
        let worst = self.team.reduce(Phase::Probe, attempt, |worst: &mut Option<Finding>, next| {
            // Of ranks that fail alike, the lowest is named.
            worst.take_if(|worst| {
                next.status > worst.status || worst.status == Verdict::Ok && next.seconds > worst.seconds
            });
            worst.get_or_insert(next);
            Ok(())
        })?;
        let so_far = self.findings.pop_if(|last| last.probe == probe);
        self.findings.extend(match so_far {
            Some(failed) if failed.status != Verdict::Ok => Some(failed),
            _ => {
                worst.map(|worst| Finding { seconds: so_far.map_or(0.0, |last| last.seconds) + worst.seconds, ..worst })
            }
        });
        Ok(value.filter(|_| self.findings.last().is_some_and(|last| last.status == Verdict::Ok)))
    }

    /// Removes the files after an interruption. Dropping the prober is not enough, since the thread of the last probe
    /// may still share them.
    pub fn clean_up(&self) {
        let ((sender, removed), files) = (channel(), self.files.clone());
        let _ = std::thread::Builder::new().spawn(move || sender.send(files.remove()));
        let _ = removed.recv_timeout(CLEANING_TIME);
    }

    /// A call that hangs in the kernel cannot be stopped, so it is made on a thread that can be left behind.
    fn with_timeout<T: Send + 'static>(&self, call: impl FnOnce() -> T + Send + 'static) -> Result<(f64, Option<T>)> {
        let internal = |cause: &dyn std::fmt::Display| Error::internal(format_args!("cannot probe: {cause}"));
        let ((sender, results), started) = (channel(), Instant::now());
        let timed = move || {
            let started = Instant::now();
            let result = call();
            let _ = sender.send((started.elapsed().as_secs_f64(), Some(result)));
        };
        std::thread::Builder::new().spawn(timed).map_err(|cause| internal(&cause))?;
        loop {
            match results.recv_timeout(CANCELLATION_STEP) {
                Err(RecvTimeoutError::Timeout) if started.elapsed() < self.timeout => progress::check(self.progress)?,
                Err(RecvTimeoutError::Timeout) => return Ok((self.timeout.as_secs_f64(), None)),
                ended => return progress::check(self.progress).and(ended.map_err(|cause| internal(&cause))),
            }
        }
    }
}
