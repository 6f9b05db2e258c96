//! Sorts the fields of a file by the uniform mesh that each lies on.

use itertools::Itertools;

use super::scene::{self, Place, Scene, SceneArray, Scenes, Support};
use crate::base::error::Result;
use crate::convention::geometry::{AxisRole, Coordinates, NamedAxis};
use crate::model::{Dataset, Dims, HashSet};
use crate::ops::open::Set;

/// How far, in cells, listed coordinates may be from even ones.
const NEAR: f64 = 0.01;

/// The points of a uniform mesh.
#[derive(Clone, PartialEq)]
pub struct Lattice {
    /// The first point, x first.
    pub origin: [f64; 3],
    /// The axes with more than one point, the slowest first.
    pub lines: Vec<Line>,
}

#[derive(Clone, PartialEq)]
pub struct Line {
    pub direction: usize,
    pub step: f64,
    pub points: u64,
}

/// An axis of a dataset whose nodes are evenly spaced.
struct EvenAxis {
    direction: usize,
    origin: f64,
    step: f64,
    centred: bool,
    length: u64,
}

impl Lattice {
    /// The shape of one component of an array.
    pub fn shape(&self, place: Place) -> Dims {
        self.lines.iter().map(|line| line.points - u64::from(place == Place::InCells)).collect()
    }

    /// Values at the centres on every axis lie in cells. Any others, such as those on faces, get points of their own.
    fn under(axes: &[EvenAxis], mut origin: [f64; 3]) -> (Self, Place) {
        let in_cells = axes.iter().all(|axis| axis.centred);
        let mut lines = Vec::new();
        for &EvenAxis { direction, origin: first, step, centred, length } in axes {
            origin[direction] = if centred && !in_cells { first + step / 2.0 } else { first };
            lines.push(Line { direction, step, points: length + u64::from(in_cells) });
        }
        lines.retain(|line| line.points > 1);
        (Self { origin, lines }, if in_cells { Place::InCells } else { Place::OnPoints })
    }
}

pub fn add_scenes(set: &Set, scenes: &mut Scenes) -> Result<()> {
    let geometry = set.geometry();
    let coordinates = geometry.axes.values().flatten().filter_map(|axis| axis.coordinates.path());
    let tables = geometry.clouds.iter().flat_map(|cloud| &cloud.tables).map(String::as_str);
    let are_not_fields: HashSet<&str> = coordinates.chain(tables).collect();
    let is_in_fields_group = |path: &str| path.starts_with(set.fields_group());
    for (path, dataset) in set.tree().datasets().filter(|(path, _)| !are_not_fields.contains(path)) {
        let Some(axes) = geometry.axes.get(path).filter(|_| is_in_fields_group(path)) else { continue };
        let spans_space = axes.iter().any(|axis| matches!(axis.role, AxisRole::Space(_)))
            || axes.iter().filter(|axis| axis.role == AxisRole::Other && axis.length > 1).count() > 1;
        if dataset.is_empty() || !(spans_space || geometry.obstacles.contains_key(path)) {
            continue;
        }
        let (lattice, place) = match locate(set, path, dataset, axes)? {
            Ok(found) => found,
            Err(cause) => {
                scenes.left_out.entry(cause).or_default().push(path.to_owned());
                continue;
            }
        };
        scenes.caveats.extend(geometry.caveats.get(path).map(|caveat| format!("{path}: {caveat}")));
        let array = SceneArray::whole(&path[set.fields_group().len()..], place, path, dataset, axes);
        let support = Support::Image(lattice);
        match scenes.all.iter_mut().find(|scene| scene.support == support) {
            Some(scene) => scene.arrays.push(array),
            None => scenes.all.push(Scene { label: array.name.clone(), support, arrays: vec![array] }),
        }
    }
    Ok(())
}

/// The inner error says why the dataset cannot be drawn.
fn locate(
    set: &Set,
    path: &str,
    dataset: &Dataset,
    axes: &[NamedAxis],
) -> Result<Result<(Lattice, Place), &'static str>> {
    if let Some(&cause) = set.geometry().obstacles.get(path) {
        return Ok(Err(cause));
    } else if !scene::is_drawable(dataset) {
        return Ok(Err("VTK has no such type"));
    } else if axes[1..].iter().any(|axis| axis.role == AxisRole::Time) {
        return Ok(Err("time is not the first axis"));
    }
    let mut even = Vec::new();
    for axis in axes.iter().filter(|axis| !matches!(axis.role, AxisRole::Time | AxisRole::Component)) {
        let (AxisRole::Space(direction), length) = (axis.role, axis.length) else {
            return Ok(Err("an axis is not known to be x, y or z"));
        };
        let (origin, step, centred) = match axis.coordinates {
            Coordinates::Even { origin, step, centred } => (origin, step, centred),
            Coordinates::Listed { ref path, centred } => match spacing(&set.numbers(path)?) {
                Some((origin, step)) => (origin, step, centred),
                None => return Ok(Err("the mesh is not evenly spaced")),
            },
            _ => return Ok(Err("the file states no coordinates")),
        };
        even.push(EvenAxis { direction, origin, step, centred, length });
    }
    let (lattice, place) = Lattice::under(&even, set.geometry().anchors.get(path).copied().unwrap_or_default());
    let is_sound = lattice.origin.iter().all(|at| at.is_finite())
        && lattice.lines.iter().all(|line| line.step.is_normal())
        && even.iter().map(|axis| axis.direction).all_unique()
        && !lattice.lines.is_empty();
    Ok(if is_sound { Ok((lattice, place)) } else { Err("the mesh has no extent") })
}

/// The first node and the step, if the nodes are evenly spaced.
fn spacing(nodes: &[f64]) -> Option<(f64, f64)> {
    let (&first, &last) = (nodes.first()?, nodes.last()?);
    let step = (last - first) / (nodes.len() - 1).max(1) as f64;
    let is_even = |(index, node): (usize, &f64)| (first + index as f64 * step - node).abs() <= NEAR * step.abs();
    nodes.iter().enumerate().all(is_even).then_some((first, step))
}
