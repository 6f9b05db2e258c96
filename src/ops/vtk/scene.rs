//! What can be drawn of one merged file: its meshes and clouds, each with its arrays.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::image::{self, Lattice};
use super::points;
use crate::base::error::Result;
use crate::base::words;
use crate::convention::geometry::{AxisRole, NamedAxis, Time};
use crate::model::{Dataset, Datatype, Dims, IndexMap, Region};
use crate::ops::open::Set;

#[derive(Default)]
pub struct Scenes {
    pub all: Vec<Scene>,
    /// The time of each record, or the one time of a file without records.
    pub times: Vec<Option<f64>>,
    /// By the reason, the datasets that cannot be shown.
    pub left_out: IndexMap<&'static str, Vec<String>>,
    pub caveats: Vec<String>,
}

/// The contents of one VTKHDF file.
pub struct Scene {
    /// Tells it from the other scenes of its file.
    pub label: String,
    pub support: Support,
    pub arrays: Vec<SceneArray>,
}

/// What the arrays of a scene lie on.
#[derive(PartialEq)]
pub enum Support {
    Image(Lattice),
    Points { count: u64 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    OnPoints,
    InCells,
    /// The array holds the points themselves.
    Positions,
}

#[derive(Clone)]
pub struct SceneArray {
    pub name: String,
    pub place: Place,
    pub datatype: Arc<Datatype>,
    /// The number of its components.
    pub width: u64,
    pub sources: Vec<Components>,
}

/// The cells of a dataset that hold some components of an array.
#[derive(Clone)]
pub struct Components {
    pub path: String,
    pub shape: Dims,
    pub cells: Region,
    /// Whether the first axis counts records. If not, the same cells serve for every time.
    pub has_records: bool,
    pub components: Range<u64>,
}

impl Scenes {
    pub fn of(set: &Set) -> Result<Self> {
        let mut scenes = Self { times: times(set)?, ..Self::default() };
        image::add_scenes(set, &mut scenes)?;
        scenes.all.extend(set.geometry().clouds.iter().filter_map(|cloud| points::scene(cloud, set)));
        scenes.all.retain(|_| !scenes.times.is_empty());
        scenes.all.iter_mut().for_each(|scene| add_vectors(&mut scene.arrays));
        Ok(scenes)
    }

    /// In words, what is not shown and why.
    pub fn omissions(&self) -> Vec<String> {
        let start = if self.all.is_empty() { "no VTKHDF file was written" } else { "no VTKHDF file shows all" };
        if self.left_out.is_empty() && self.all.is_empty() {
            return vec![format!("{start}: it holds no field on a uniform mesh, and no particles with positions")];
        }
        let explain = |(cause, paths): (&&str, &Vec<String>)| {
            format!("{start}: {} cannot be drawn, since {cause}", words::listed(paths.iter()))
        };
        self.left_out.iter().map(explain).collect()
    }
}

fn times(set: &Set) -> Result<Vec<Option<f64>>> {
    let (count, times) = match &set.geometry().time {
        Time::Records { count, times, .. } => (*count, times.as_ref()),
        Time::Stored(path) => (1, Some(path)),
        Time::Stated(_) | Time::Unknown => return Ok(vec![set.time()?]),
    };
    let stated = times.map(|path| set.numbers(path)).transpose()?.unwrap_or_default();
    Ok((0..count as usize).map(|record| stated.get(record).copied()).collect())
}

impl Scene {
    /// Whether its file goes without a label: it is the only scene, or the mesh with the most arrays.
    pub fn is_main_among(&self, all: &[&Self]) -> bool {
        let mut others = all.iter().filter(|other| other.label != self.label);
        let is_mesh = |scene: &Self| matches!(scene.support, Support::Image(_));
        others.all(|other| is_mesh(self) && (!is_mesh(other) || other.arrays.len() < self.arrays.len()))
    }
}

impl SceneArray {
    /// A whole dataset. VTK wants the components of a cell side by side, so they are picked one by one unless the
    /// dataset has them so.
    pub fn whole(name: &str, place: Place, path: &str, dataset: &Dataset, axes: &[NamedAxis]) -> Self {
        let of_components = axes.iter().positions(|axis| axis.role == AxisRole::Component).collect_vec();
        let lengths: Dims = of_components.iter().map(|&axis| dataset.shape[axis]).collect();
        let width = Region::whole(&lengths).cells();
        let has_records = axes.first().is_some_and(|first| first.role == AxisRole::Time);
        let source = |cells, components| Components {
            path: path.to_owned(),
            shape: dataset.shape.clone(),
            cells,
            has_records,
            components,
        };
        let one = |component: u64| {
            let indices = of_components.iter().zip(Region::whole(&lengths).cell_at(component));
            let cells = indices.fold(dataset.whole(), |cells, (&axis, at)| cells.with_axis(axis, at, at + 1));
            source(cells, component..component + 1)
        };
        let are_last = of_components.first().is_none_or(|first| first + of_components.len() == axes.len());
        let sources = if are_last { vec![source(dataset.whole(), 0..width)] } else { (0..width).map(one).collect() };
        Self { name: array_name(name), place, datatype: dataset.datatype.clone(), width, sources }
    }
}

/// VTKHDF allows neither slashes nor dots in the name of an array.
pub fn array_name(name: &str) -> String {
    name.trim_start_matches('/').replace(['/', '.'], "_")
}

/// Whether VTK has an array of this type.
pub fn is_drawable(dataset: &Dataset) -> bool {
    match *dataset.datatype {
        Datatype::Integer { bits, .. } => [1, 2, 4, 8].contains(&bits.size),
        Datatype::Float { bits, .. } => [4, 8].contains(&bits.size),
        _ => false,
    }
}

/// Scalars such as `momentum_x`, `momentum_y` and `momentum_z` are also offered as the vector `momentum`.
fn add_vectors(arrays: &mut Vec<SceneArray>) {
    let by_name: IndexMap<&str, &SceneArray> = arrays.iter().map(|array| (array.name.as_str(), array)).collect();
    let vector = |first: &SceneArray| {
        let stem = first.name.strip_suffix('x')?;
        let name = Some(stem.trim_end_matches('_')).filter(|name| !name.is_empty() && !by_name.contains_key(name))?;
        let mut sources = Vec::new();
        for (component, direction) in (0..).zip(["x", "y", "z"]) {
            let scalar = by_name.get(format!("{stem}{direction}").as_str())?;
            ((scalar.width, scalar.place, &scalar.datatype) == (1, first.place, &first.datatype)).then_some(())?;
            sources.extend(
                scalar.sources.iter().map(|own| Components { components: component..component + 1, ..own.clone() }),
            );
        }
        Some(SceneArray { name: name.into(), width: 3, sources, ..first.clone() })
    };
    let vectors = arrays.iter().filter_map(vector).unique_by(|vector| vector.name.clone()).collect_vec();
    arrays.extend(vectors);
}
