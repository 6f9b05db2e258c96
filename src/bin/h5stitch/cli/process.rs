//! What a program may do to its process, and a library may not.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

/// How long a merge has to stop by itself after a signal.
const GRACE: Duration = Duration::from_millis(1000);

/// The signal that asked us to stop, or 0.
#[derive(Clone, Default)]
pub struct Interruption(Arc<AtomicI32>);

impl Interruption {
    /// The exit code that shells give a process that this signal ended.
    pub fn exit_code(&self) -> Option<u8> {
        Some(self.0.load(Relaxed)).filter(|&signal| signal != 0).map(|signal| 128 + signal as u8)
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
            seen.0.store(signal, Relaxed);
            std::thread::sleep(GRACE);
            h5stitch::abandon();
            signal_hook::low_level::exit(128 + signal);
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
