//! `h5stitch._native`: the library's calls on plain Python values. The package's Python half gives them their face.

mod convert;
mod forks;
mod series;
mod set;
mod watch;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;
    use pyo3::types::PyList;

    use crate::convert::{exception, record};
    #[pymodule_export]
    use crate::series::{Dump, Series, series};
    #[pymodule_export]
    use crate::set::Set;
    use crate::watch::Call;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        crate::forks::register(module.py())
    }

    #[pyfunction]
    fn merge<'py>(py: Python<'py>, call: Call, output: PathBuf) -> PyResult<Bound<'py, PyAny>> {
        record(py, &call.run(py, |inputs, options, watch| h5stitch::merge(inputs, &output, options, watch))?)
    }

    #[pyfunction]
    fn merge_all<'py>(py: Python<'py>, call: Call) -> PyResult<Bound<'py, PyList>> {
        results(py, &call.run(py, |inputs, options, watch| h5stitch::merge_all(inputs, options, watch))?)
    }

    #[pyfunction]
    fn restore<'py>(py: Python<'py>, call: Call) -> PyResult<Bound<'py, PyList>> {
        results(py, &call.run(py, |inputs, options, watch| h5stitch::restore(inputs, options, watch))?)
    }

    #[pyfunction]
    fn split<'py>(py: Python<'py>, call: Call) -> PyResult<Bound<'py, PyList>> {
        results(py, &call.run(py, |inputs, options, watch| h5stitch::split(inputs, options, watch))?)
    }

    /// A report or an exception for each set.
    fn results<'py>(py: Python<'py>, outcomes: &[h5stitch::Outcome]) -> PyResult<Bound<'py, PyList>> {
        let results = outcomes.iter().map(|outcome| match &outcome.result {
            Ok(report) => record(py, report),
            Err(error) => exception(py, error),
        });
        PyList::new(py, results.collect::<PyResult<Vec<_>>>()?)
    }

    #[pyfunction]
    fn verify<'py>(py: Python<'py>, call: Call, merged: PathBuf) -> PyResult<Bound<'py, PyAny>> {
        record(py, &call.run(py, |inputs, options, watch| h5stitch::verify(&merged, inputs, options, watch))?)
    }

    #[pyfunction]
    fn verify_all<'py>(py: Python<'py>, call: Call) -> PyResult<Bound<'py, PyList>> {
        results(py, &call.run(py, |inputs, options, watch| h5stitch::verify_all(inputs, options, watch))?)
    }

    /// For each set its record, its text and its picture.
    #[pyfunction]
    fn inspect<'py>(py: Python<'py>, call: Call) -> PyResult<Vec<(Bound<'py, PyAny>, String, String)>> {
        let sets = call.run(py, |inputs, options, watch| {
            let show = |set| (h5stitch::inspect::svg(std::slice::from_ref(&set)), set.to_string(), set);
            Ok(h5stitch::inspect(inputs, options, watch)?.into_iter().map(show).collect::<Vec<_>>())
        })?;
        sets.into_iter().map(|(picture, text, set)| Ok((record(py, &set)?, text, picture))).collect()
    }

    #[pyfunction]
    fn command(py: Python, arguments: Vec<OsString>, program: Vec<OsString>) -> u8 {
        py.detach(|| h5stitch::cli::run(arguments, program))
    }
}
