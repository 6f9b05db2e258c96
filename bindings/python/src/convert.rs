//! Options, reports and errors, between Rust and Python.

use std::path::PathBuf;

use h5stitch::{Error, ErrorKind, Options};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use serde::Serialize;
use serde_json::Value;

/// No option is nested deeper than `ghost`, a pair for each axis.
const DEEPEST_OPTION: usize = 2;

pub fn options(keywords: &Bound<PyDict>) -> PyResult<Options> {
    let (py, mut named) = (keywords.py(), Vec::new());
    for (name, value) in keywords {
        let unfit = || Error::new(ErrorKind::Usage, format_args!("the option {name} cannot be {value:?}"));
        named.push((name.extract()?, to_json(&value, DEEPEST_OPTION).ok_or_else(|| raise(py, &unfit()))?));
    }
    Options::from_named(named).map_err(|error| raise(py, &error))
}

fn to_json(value: &Bound<PyAny>, depth: usize) -> Option<Value> {
    if let Ok(flag) = value.extract::<Option<bool>>() {
        Some(flag.into())
    } else if let Ok(number) = value.extract::<i64>() {
        Some(number.into())
    } else if let Ok(text) = value.extract::<PathBuf>() {
        text.to_str().map(Into::into)
    } else if let Ok(items) = value.try_iter() {
        let items: Vec<Bound<PyAny>> = items.collect::<PyResult<_>>().ok()?;
        items.iter().map(|item| to_json(item, depth.checked_sub(1)?)).collect()
    } else {
        // JSON has no number for NaN.
        let number = value.extract::<f64>().ok()?;
        Some(if number.is_finite() { number.into() } else { number.to_string().into() })
    }
}

/// What `--json` prints for a value, with each object as a `Record`.
pub fn record<'py>(py: Python<'py>, value: &impl Serialize) -> PyResult<Bound<'py, PyAny>> {
    let json = serde_json::to_value(value).map_err(|cause| raise(py, &Error::new(ErrorKind::Internal, cause)))?;
    from_json(&py.import("h5stitch._reports")?.getattr("Record")?, &json)
}

fn from_json<'py>(class: &Bound<'py, PyAny>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    let py = class.py();
    match value {
        Value::Null => Ok(py.None().into_bound(py)),
        Value::Bool(flag) => flag.into_bound_py_any(py),
        Value::Number(number) if number.is_f64() => number.as_f64().into_bound_py_any(py),
        Value::Number(number) => number.as_i128().into_bound_py_any(py),
        Value::String(text) => text.into_bound_py_any(py),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| from_json(class, item)).collect::<PyResult<_>>()?;
            PyList::new(py, items).map(Bound::into_any)
        }
        Value::Object(fields) => {
            let record = class.call0()?;
            fields.iter().try_for_each(|(name, field)| record.set_item(name, from_json(class, field)?))?;
            Ok(record)
        }
    }
}

/// An instance of the subclass of `h5stitch.Error` for this kind.
pub fn exception<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let class = match error.kind() {
        ErrorKind::Output => "OutputError",
        ErrorKind::Usage => "UsageError",
        ErrorKind::Incomplete => "IncompleteError",
        ErrorKind::Inconsistent => "InconsistentError",
        ErrorKind::Mismatch => "MismatchError",
        _ => "InternalError",
    };
    let exception = py.import("h5stitch._errors")?.call_method1(class, (error.to_string(),))?;
    exception.setattr("file", error.file().map(|file| file.as_os_str()))?;
    Ok(exception)
}

pub fn raise(py: Python, error: &Error) -> PyErr {
    exception(py, error).map_or_else(|other| other, PyErr::from_value)
}
