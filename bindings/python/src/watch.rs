//! Runs a call without the GIL, and lets Ctrl-C stop it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, ThreadId};
use std::time::Instant;

use h5stitch::{Options, Progress};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use crate::convert::{options, raise};

const MILLISECONDS_BETWEEN_LOOKS: u64 = 100;
/// An interpreter takes about as long to start as this many parts take to scan.
const PARTS_WORTH_A_HELPER: usize = 256;

/// What every call on parts is given: the inputs, the options, the command for scan helpers, the `progress` function,
/// and a list that receives the files that are passed over.
#[derive(FromPyObject)]
pub struct Call(Vec<PathBuf>, Py<PyDict>, Vec<OsString>, Option<Py<PyAny>>, Py<PyList>);

impl Call {
    pub fn run<T: Send>(
        self,
        py: Python,
        work: impl FnOnce(&[PathBuf], &Options, &dyn Progress) -> h5stitch::Result<T> + Send,
    ) -> PyResult<T> {
        let Self(inputs, keywords, scan_helper, callback, passed_over) = self;
        let mut options = options(keywords.bind(py))?;
        (options.scan_helper, options.scan_helper_parts) = (scan_helper, Some(PARTS_WORTH_A_HELPER));
        let watch = Watch::new(callback);
        let result = watch.run(py, |watch| work(&inputs, &options, watch));
        let mut files = watch.passed_over.get().into_iter().flatten();
        files.try_for_each(|file| passed_over.bind(py).append(file.as_os_str()))?;
        result
    }
}

/// Runs a read, which has no `progress` function.
pub fn watched<T: Send>(py: Python, work: impl FnOnce(&dyn Progress) -> h5stitch::Result<T> + Send) -> PyResult<T> {
    Watch::new(None).run(py, work)
}

struct Watch {
    caller: ThreadId,
    started: Instant,
    next_look: AtomicU64,
    callback: Option<Py<PyAny>>,
    planned: AtomicU64,
    done: AtomicU64,
    passed_over: OnceLock<Vec<PathBuf>>,
    raised: OnceLock<PyErr>,
}

impl Watch {
    fn new(callback: Option<Py<PyAny>>) -> Self {
        Self {
            caller: thread::current().id(),
            started: Instant::now(),
            next_look: MILLISECONDS_BETWEEN_LOOKS.into(),
            callback,
            planned: 0.into(),
            done: 0.into(),
            passed_over: OnceLock::new(),
            raised: OnceLock::new(),
        }
    }

    /// An exception from a signal handler or from the callback cancels the work, and is raised once that has cleaned up.
    fn run<T: Send>(&self, py: Python, work: impl FnOnce(&dyn Progress) -> h5stitch::Result<T> + Send) -> PyResult<T> {
        let result = crate::forks::detached(py, || h5stitch::caught(|| work(self)));
        match (self.raised.get(), result) {
            (Some(raised), _) => Err(raised.clone_ref(py)),
            (None, Ok(value)) => self.look(py).map(|()| value),
            (None, Err(error)) => Err(raise(py, &error)),
        }
    }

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
    fn passed_over(&self, files: &[PathBuf]) {
        self.passed_over.get_or_init(|| files.to_vec());
    }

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
