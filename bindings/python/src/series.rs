//! The series of a run, and their dumps.

use std::ffi::OsStr;

use h5stitch::series::Clock;
use h5stitch::{Error, ErrorKind};
use pyo3::prelude::*;
use pyo3::types::PyType;
use serde_json::json;

use crate::convert::{exception, raise, record};
use crate::set::{Set, elements};
use crate::watch::Call;

#[pyfunction]
pub fn series(py: Python, call: Call) -> PyResult<Vec<Series>> {
    let found = call.run(py, |inputs, options, watch| h5stitch::series(inputs, options, watch))?;
    Ok(found.into_iter().map(Series).collect())
}

#[pyclass(frozen, module = "h5stitch._native")]
pub struct Series(h5stitch::series::Series);

#[pymethods]
impl Series {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn paths(&self) -> Vec<&OsStr> {
        self.0.dumps.iter().map(|dump| dump.path().as_os_str()).collect()
    }

    /// Each dump with its clock, or with an exception. The call's inputs are not used.
    fn timeline<'py>(&self, py: Python<'py>, call: Call) -> PyResult<Vec<(Dump, Bound<'py, PyAny>)>> {
        let timeline = call.run(py, |_, options, watch| self.0.timeline(options, watch))?;
        let convert = |Clock { records, times, units, calendar, corner, .. }| {
            let clock =
                record(py, &json!({"records": records, "units": units, "calendar": calendar, "corner": corner}))?;
            clock.set_item("times", times.map(|times| elements(py, &times)).transpose()?).map(|()| clock)
        };
        let entries = timeline
            .into_iter()
            .map(|(dump, clock)| Ok((Dump(dump.clone()), clock.map_or_else(|error| exception(py, &error), convert)?)));
        entries.collect()
    }
}

#[pyclass(frozen, module = "h5stitch._native")]
pub struct Dump(h5stitch::series::Dump);

#[pymethods]
impl Dump {
    /// Takes what [`Self::__reduce__`] gives.
    #[new]
    fn new(py: Python, json: &str) -> PyResult<Self> {
        serde_json::from_str(json).map(Self).map_err(|cause| raise(py, &Error::new(ErrorKind::Usage, cause)))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (String,)) {
        (py.get_type::<Self>(), (json!(self.0).to_string(),))
    }

    fn path(&self) -> &OsStr {
        self.0.path().as_os_str()
    }

    fn number(&self) -> Option<u64> {
        self.0.number()
    }

    /// The call's inputs are not used.
    fn open(&self, py: Python, call: Call) -> PyResult<Set> {
        call.run(py, |_, options, watch| self.0.open(options, watch)).map(Set)
    }
}
