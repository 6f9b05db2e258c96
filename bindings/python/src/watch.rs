//! Runs a call without the GIL, and lets Ctrl-C stop it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, ThreadId};
use std::time::Instant;

use h5stitch::{Options, Progress};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::convert::{options, raise};

const MILLISECONDS_BETWEEN_LOOKS: u64 = 100;
/// An interpreter takes about as long to start as this many parts take to scan.
const PARTS_WORTH_A_HELPER: usize = 256;

/// What every call on parts is given.
#[derive(FromPyObject)]
pub struct Call(Vec<PathBuf>, Py<PyDict>, Vec<OsString>, Option<Py<PyAny>>);

impl Call {
    pub fn run<T: Send>(
        self,
        py: Python,
        work: impl FnOnce(&[PathBuf], &Options, &dyn Progress) -> h5stitch::Result<T> + Send,
    ) -> PyResult<T> {
        let Self(inputs, keywords, scan_helper, callback) = self;
        let mut options = options(keywords.bind(py))?;
        (options.scan_helper, options.scan_helper_parts) = (scan_helper, Some(PARTS_WORTH_A_HELPER));
        watched(py, callback, |watch| work(&inputs, &options, watch))
    }
}

/// An exception from a signal handler or from `callback` cancels the work, and is raised once that has cleaned up.
pub fn watched<T: Send>(
    py: Python,
    callback: Option<Py<PyAny>>,
    work: impl FnOnce(&dyn Progress) -> h5stitch::Result<T> + Send,
) -> PyResult<T> {
    let watch = Watch {
        caller: thread::current().id(),
        started: Instant::now(),
        next_look: MILLISECONDS_BETWEEN_LOOKS.into(),
        callback,
        planned: 0.into(),
        done: 0.into(),
        raised: OnceLock::new(),
    };
    let result = crate::forks::detached(py, || h5stitch::caught(|| work(&watch)));
    match (watch.raised.get(), result) {
        (Some(raised), _) => Err(raised.clone_ref(py)),
        (None, Ok(value)) => watch.look(py).map(|()| value),
        (None, Err(error)) => Err(raise(py, &error)),
    }
}

struct Watch {
    caller: ThreadId,
    started: Instant,
    next_look: AtomicU64,
    callback: Option<Py<PyAny>>,
    planned: AtomicU64,
    done: AtomicU64,
    raised: OnceLock<PyErr>,
}

impl Watch {
    fn look(&self, py: Python) -> PyResult<()> {
        py.check_signals()?;
        let bytes = (self.done.load(Relaxed), self.planned.load(Relaxed));
        self.callback.iter().try_for_each(|callback| callback.call1(py, bytes).map(drop))
    }

    fn milliseconds(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }
}

impl Progress for Watch {
    fn planned(&self, bytes: u64) {
        self.planned.fetch_add(bytes, Relaxed);
    }

    fn advanced(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
    }

    // Python runs signal handlers on its main thread alone, and the calling thread is always one of the workers.
    fn is_cancelled(&self) -> bool {
        let is_due = self.raised.get().is_none() && self.milliseconds() >= self.next_look.load(Relaxed);
        if is_due && thread::current().id() == self.caller {
            if let Some(Err(raised)) = Python::try_attach(|py| self.look(py)) {
                self.raised.get_or_init(|| raised);
            }
            self.next_look.store(self.milliseconds() + MILLISECONDS_BETWEEN_LOOKS, Relaxed);
        }
        self.raised.get().is_some()
    }
}
