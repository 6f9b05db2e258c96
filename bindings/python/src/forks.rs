//! Holds a fork back until the calls on other threads have ended, since the child would inherit their locks.
//!
//! The counts change only under the GIL, and are no locks themselves.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

static CALLS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// This thread's share of the calls. A `progress` function runs inside one.
    static OWN_CALLS: Cell<usize> = const { Cell::new(0) };
}

pub fn register(py: Python) -> PyResult<()> {
    let hooks = [
        ("before", wrap_pyfunction!(before, py)?),
        ("after_in_parent", wrap_pyfunction!(after_in_parent, py)?),
        ("after_in_child", wrap_pyfunction!(after_in_child, py)?),
    ];
    py.import("os")?.call_method("register_at_fork", (), Some(&hooks.into_py_dict(py)?)).map(drop)
}

/// Runs work that does not panic, without the GIL.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> T + Send) -> T {
    wait_while(py, || OWN_CALLS.get() == 0 && FORKS.load(SeqCst) > 0);
    CALLS.fetch_add(1, SeqCst);
    OWN_CALLS.set(OWN_CALLS.get() + 1);
    let result = py.detach(work);
    OWN_CALLS.set(OWN_CALLS.get() - 1);
    CALLS.fetch_sub(1, SeqCst);
    result
}

#[pyfunction]
fn before(py: Python) {
    FORKS.fetch_add(1, SeqCst);
    // From inside a call, waiting could be for another thread that waits for this one.
    wait_while(py, || OWN_CALLS.get() == 0 && CALLS.load(SeqCst) > 0);
}

#[pyfunction]
fn after_in_parent() {
    FORKS.fetch_sub(1, SeqCst);
}

#[pyfunction]
fn after_in_child() {
    FORKS.store(0, SeqCst);
    CALLS.store(OWN_CALLS.get(), SeqCst);
}

fn wait_while(py: Python, must_wait: impl Fn() -> bool) {
    while must_wait() {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
    }
}
