//! An open set, whose objects are named by path in every call.

use std::ffi::OsStr;
use std::path::Path;

use h5stitch::open::{self, Array, Kind, Object, Slice, Value};
use numpy::{PyArray1, PyReadwriteArray1};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};
use serde_json::json;

use crate::convert::{raise, record};
use crate::watch::{Call, watched};

/// The start, count and step on each axis.
type Selection = Vec<(u64, u64, u64)>;
/// The datatype, the shape, and the bytes or values of the elements.
pub type Elements<'py> = (Bound<'py, PyAny>, Option<Vec<u64>>, Bound<'py, PyList>);

#[pyclass(frozen, module = "h5stitch._native")]
pub struct Set(pub open::Set);

#[pymethods]
impl Set {
    #[new]
    fn new(py: Python, call: Call) -> PyResult<Self> {
        call.run(py, |inputs, options, watch| h5stitch::open(inputs, options, watch)).map(Self)
    }

    fn parts(&self) -> Vec<&OsStr> {
        self.0.parts().map(Path::as_os_str).collect()
    }

    fn fingerprint(&self) -> u64 {
        self.0.fingerprint()
    }

    fn summary<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (convention, proved, missing) = (self.0.convention(), self.0.proved_complete(), self.0.missing());
        record(py, &json!({ "convention": convention, "proved_complete": proved, "missing": missing }))
    }

    fn describe<'py>(&self, py: Python<'py>, path: &str) -> PyResult<Bound<'py, PyAny>> {
        let object = self.object(py, path)?;
        let mut description = match object.kind() {
            Kind::Group => json!({ "kind": "group" }),
            Kind::Datatype(datatype) => json!({ "kind": "datatype", "datatype": datatype }),
            Kind::Dataset(dataset) => json!({
                "kind": "dataset",
                "datatype": dataset.datatype(),
                "shape": (!dataset.is_null()).then(|| dataset.shape()),
                "chunks": dataset.chunks(),
                "dims": dataset.dimensions(),
            }),
        };
        description["path"] = object.path().into();
        record(py, &description)
    }

    /// What xarray needs to know of the whole set.
    fn geometry<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (time, group) = (watched(py, |_| self.0.time())?, self.0.fields_group());
        record(py, &json!({ "time": time, "fields_group": group, "unlimited": self.0.unlimited_dimensions() }))
    }

    /// What xarray needs to know of a dataset.
    fn variable<'py>(&self, py: Python<'py>, path: &str) -> PyResult<Bound<'py, PyAny>> {
        let describe = |dataset: open::Dataset| json!({ "axes": dataset.axes(), "layout": dataset.layout() });
        record(py, &watched(py, |_| self.0.dataset(path).map(describe))?)
    }

    fn coordinates<'py>(
        &self,
        py: Python<'py>,
        path: &str,
        axis: usize,
    ) -> PyResult<Option<Bound<'py, PyArray1<f64>>>> {
        let values = watched(py, |_| {
            let axis = self.0.dataset(path)?.axes().and_then(|axes| axes.get(axis));
            axis.map_or(Ok(None), |axis| self.0.coordinates(axis))
        })?;
        Ok(values.map(|values| PyArray1::from_vec(py, values)))
    }

    fn link<'py>(&self, py: Python<'py>, path: &str) -> PyResult<Bound<'py, PyAny>> {
        record(py, &self.0.link(path))
    }

    fn members(&self, py: Python, path: &str) -> PyResult<Vec<&str>> {
        self.object(py, path).map(Object::members)
    }

    fn attributes(&self, py: Python, path: &str) -> PyResult<Vec<&str>> {
        self.object(py, path).map(Object::attributes)
    }

    fn attribute<'py>(&self, py: Python<'py>, path: &str, name: &str) -> PyResult<Elements<'py>> {
        elements(py, &self.object(py, path)?.attribute(name).map_err(|error| raise(py, &error))?)
    }

    fn fill_value<'py>(&self, py: Python<'py>, path: &str) -> PyResult<Elements<'py>> {
        elements(py, &watched(py, |_| self.0.dataset(path)?.fill_value())?)
    }

    fn read<'py>(&self, py: Python<'py>, path: &str, selection: Selection) -> PyResult<Elements<'py>> {
        elements(py, &watched(py, |watch| self.0.dataset(path)?.read(&slices(selection), watch))?)
    }

    fn read_into(&self, py: Python, path: &str, selection: Selection, mut to: PyReadwriteArray1<u8>) -> PyResult<()> {
        let to = to.as_slice_mut()?;
        watched(py, |watch| self.0.dataset(path)?.read_bytes(&slices(selection), to, watch))
    }
}

impl Set {
    fn object(&self, py: Python, path: &str) -> PyResult<Object<'_>> {
        self.0.object(path).map_err(|error| raise(py, &error))
    }
}

fn slices(selection: Selection) -> Vec<Slice> {
    selection.into_iter().map(|(start, count, step)| Slice { start, count: Some(count), step }).collect()
}

pub fn elements<'py>(py: Python<'py>, array: &Array) -> PyResult<Elements<'py>> {
    let items = match array.bytes() {
        Some(bytes) => PyList::new(py, [PyBytes::new(py, bytes)])?,
        None => list(py, array.values())?,
    };
    Ok((record(py, &array.datatype())?, array.shape().map(Into::into), items))
}

fn list(py: Python<'_>, values: impl IntoIterator<Item = Value>) -> PyResult<Bound<'_, PyList>> {
    let item = |value| match value {
        Value::Bytes(bytes) => PyBytes::new(py, &bytes).into_bound_py_any(py),
        Value::List(values) => list(py, values).map(Bound::into_any),
        Value::Reference(None) => ().into_bound_py_any(py),
        Value::Reference(Some(open::Reference { path, attribute, boxes })) => {
            let edges =
                |spans: Vec<std::ops::Range<u64>>| spans.iter().map(|at| (at.start, at.end)).collect::<Vec<_>>();
            (path, attribute, boxes.map(|boxes| boxes.into_iter().map(edges).collect::<Vec<_>>())).into_bound_py_any(py)
        }
    };
    PyList::new(py, values.into_iter().map(item).collect::<PyResult<Vec<_>>>()?)
}
