//! Sets the limits and signal handlers of the process. Only the command does that, never the library's calls.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

/// How long a merge has to stop by itself after a signal.
const GRACE: Duration = Duration::from_millis(1000);
/// How long it may then take to clean up after it.
const LAST_GRACE: Duration = Duration::from_millis(700);

type FinalReport = Box<dyn FnOnce(u8) + Send>;

#[derive(Clone, Default)]
pub struct Interruption {
    /// The signal that asked us to stop, or 0.
    signal: Arc<AtomicI32>,
    final_report: Arc<Mutex<Option<FinalReport>>>,
}

impl Interruption {
    /// The exit code that shells give a process that this signal ended.
    pub fn exit_code(&self) -> Option<u8> {
        Some(self.signal.load(Relaxed)).filter(|&signal| signal != 0).map(|signal| 128 + signal as u8)
    }

    /// `say` is given the exit code, if the command has to be ended before it can report.
    pub fn if_cut_short(&self, say: impl FnOnce(u8) + Send + 'static) {
        *self.final_report() = Some(Box::new(say));
    }

    pub fn ends_by_itself(&self) {
        self.final_report().take();
    }

    fn final_report(&self) -> MutexGuard<'_, Option<FinalReport>> {
        crate::base::workers::lock(&self.final_report)
    }

    /// Ends a command that is stuck, as in a call to a file server.
    fn cut_short(&self, code: u8) -> ! {
        // The lock is kept, so that there is no second document. Removing and printing can be stuck too.
        let mut final_report = self.final_report();
        let say = final_report.take();
        let (done, wait) = std::sync::mpsc::channel();
        let _ = std::thread::Builder::new().spawn(move || {
            crate::abandon();
            say.into_iter().for_each(|say| say(code));
            done.send(())
        });
        let _ = wait.recv_timeout(LAST_GRACE);
        signal_hook::low_level::exit(code.into())
    }
}

pub fn prepare() -> std::io::Result<Interruption> {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    // A write beyond the limit on file size is then an error like any other.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    let ending = [SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP));
    let (mut signals, interruption) = (signal_hook::iterator::Signals::new(ending)?, Interruption::default());
    let seen = interruption.clone();
    std::thread::Builder::new().spawn(move || {
        if let Some(signal) = signals.forever().next() {
            seen.signal.store(signal, Relaxed);
            std::thread::sleep(GRACE);
            seen.cut_short(128 + signal as u8);
        }
    })?;
    Ok(interruption)
}

/// As under `nohup`.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_none_or(|mask| mask >> (signal - 1) & 1 == 1)
}
