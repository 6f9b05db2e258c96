//! Where the cells of a merged file lie in space and time. xarray and the viewers both work from this description.
//!
//! A code is recognised by what its merged files keep, so parts and merged files are described alike, whichever
//! program merged them. A description never fails: what a file does not state is left unknown.

mod carpet;
mod cholla;
mod dedalus;
mod gadget;
mod naming;
mod netcdf;
mod plain;

use serde::Serialize;

use super::vizschema;
use crate::model::{HashMap, IndexMap, Part, Tree};

/// The names of the directions in space.
pub const DIRECTIONS: [&str; 3] = ["x", "y", "z"];

#[derive(Debug, Default)]
pub struct Geometry {
    /// By the path of each dataset.
    pub axes: IndexMap<String, Vec<NamedAxis>>,
    pub time: Time,
    pub clouds: Vec<Cloud>,
    /// The group that holds the fields, unless it is the root.
    pub fields_group: Option<&'static str>,
    /// Where a plane or a line lies in the directions that it does not span, unless that is at 0.
    pub anchors: HashMap<String, [f64; 3]>,
    /// By a dataset's path, why its values cannot be drawn at the coordinates of its axes.
    pub obstacles: HashMap<String, &'static str>,
    /// By a dataset's path, what a picture of it does not show.
    pub caveats: HashMap<String, &'static str>,
}

/// One axis of a dataset. Within a group, axes of the same name are the same dimension.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct NamedAxis {
    /// The name of its dimension.
    pub name: String,
    /// The length of that dimension. A netCDF variable may have fewer records.
    pub length: u64,
    /// What it runs along.
    pub role: AxisRole,
    /// Where its indices lie.
    pub coordinates: Coordinates,
}

/// What an axis runs along.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AxisRole {
    /// The records of a file that holds several times.
    Time,
    /// A Cartesian direction: 0 for x, 1 for y and 2 for z.
    Space(usize),
    /// The components of a vector, or the columns of a table.
    Component,
    /// Particles, or other rows of a table.
    Row,
    /// Anything else, or not known.
    Other,
}

/// Where the indices of an axis lie.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are described with their variants")]
pub enum Coordinates {
    /// The file does not say.
    Unknown,
    /// On nodes that are `step` apart from `origin` on or, if `centred`, halfway between them.
    Even { origin: f64, step: f64, centred: bool },
    /// On the nodes that the dataset at `path` lists or, if `centred`, halfway between them.
    Listed { path: String, centred: bool },
    /// Each index has a name.
    Labels { labels: Vec<String> },
}

/// What a file says about the time.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Time {
    #[default]
    Unknown,
    /// The whole file is of this time.
    Stated(f64),
    /// The whole file is of the time that this dataset holds.
    Stored(String),
    /// The file has records along a dimension, and perhaps a dataset with the time of each.
    Records { dimension: String, count: u64, times: Option<String> },
}

/// Points without cells.
#[derive(Debug)]
pub struct Cloud {
    pub name: String,
    /// For x and perhaps y and z: a dataset of rows, and the column in it.
    pub position: Vec<(String, u64)>,
    /// The datasets that have a row for each point.
    pub tables: Vec<String>,
}

impl NamedAxis {
    pub(crate) fn new(name: impl Into<String>, length: u64, role: AxisRole) -> Self {
        Self { name: name.into(), length, role, coordinates: Coordinates::Unknown }
    }

    pub(crate) fn in_space(direction: usize, length: u64, coordinates: Coordinates) -> Self {
        Self { coordinates, ..Self::new(DIRECTIONS[direction], length, AxisRole::Space(direction)) }
    }

    pub(crate) fn components(length: u64) -> Self {
        Self::new("component", length, AxisRole::Component)
    }

    pub(crate) fn particles(length: u64) -> Self {
        Self::new("particle", length, AxisRole::Row)
    }

    pub(crate) fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }
}

impl Coordinates {
    /// The dataset that they are read from.
    pub(crate) fn path(&self) -> Option<&str> {
        if let Self::Listed { path, .. } = self { Some(path) } else { None }
    }
}

impl Geometry {
    /// `file` has the tree of a merged file. Of a single part, only the time means anything.
    pub fn of(file: &Part) -> Self {
        let codes = [netcdf::describe, vizschema::geometry, cholla::describe, dedalus::describe, gadget::describe];
        let described = codes.iter().find_map(|describe| describe(file)).or_else(|| carpet::describe(file));
        let mut geometry = described.unwrap_or_else(|| Self { time: plain::time(file), ..Self::default() });
        for (path, dataset) in file.datasets() {
            geometry.axes.entry(path.to_owned()).or_insert_with(|| plain::axes(file, path, dataset));
        }
        naming::make_distinct(&mut geometry.axes, file);
        geometry
    }
}

/// An attribute that holds one number.
pub fn number(file: &Tree, object: &str, name: &str) -> Option<f64> {
    <[f64; 1]>::try_from(file.attribute(object, name)?.floats()?).ok().map(|[number]| number)
}
