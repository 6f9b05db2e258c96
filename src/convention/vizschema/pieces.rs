//! Reads each part's piece of a mesh.

use itertools::{Itertools, izip};

use super::bounds::{Bounds, Names, name_in};
use super::line::{Nodes, Span};
use super::{IndexOrder, text};
use crate::convention::Set;
use crate::error::Result;
use crate::model::{Part, path};

pub const CELLS: Names = ["vsNumCells", "numPhysCells"];
pub const START: Names = ["vsStartCell", "startCell"];
pub const MOST_CELLS: i64 = 1 << 50;

pub enum Kind {
    Uniform,
    /// With the dataset of each axis.
    Rectilinear(Vec<String>),
    Structured(IndexOrder),
}

pub fn axis_datasets(set: &Set, mesh: &str) -> Vec<String> {
    let name = |axis| text(set, mesh, &format!("vsAxis{axis}")).unwrap_or_else(|| format!("axis{axis}"));
    let find = |axis| set.parts.iter().find_map(|part| part.follow(&path::resolve(mesh, &name(axis))));
    (0..3).map_while(find).collect()
}

/// The indices of the parts that have cells of the mesh, and for each axis their spans.
pub fn read_members<'a>(
    set: &Set<'a>,
    path: &str,
    kind: &Kind,
    holders: &[(usize, &'a Part)],
) -> Result<(Vec<usize>, Vec<Vec<Span<'a>>>)> {
    let mut pieces = Vec::new();
    for &(index, part) in holders {
        let extents = extents(set, part, path, kind)?;
        let name = name_in(part, path, START);
        let starts = part.attribute(path, name).map_or(Ok(vec![0; extents.len()]), |_| part.integers(path, name))?;
        if starts.len() < extents.len() {
            return Err(
                part.fault(format_args!("{path}@{name} is {starts:?}, but the mesh has {} axes", extents.len()))
            );
        }
        let spans = izip!(starts, extents).map(|(start_cell, (cells, nodes))| Span { part, start_cell, cells, nodes });
        pieces.push((index, spans.collect_vec()));
    }
    pieces.retain(|(_, spans)| !spans.is_empty());
    let Some((first, axes)) = pieces.first().map(|(_, spans)| (spans[0].part, spans.len())) else {
        return Ok(Default::default());
    };
    if let Some((_, odd)) = pieces.iter().find(|(_, spans)| spans.len() != axes) {
        return Err(odd[0].part.conflict(format_args!("the number of axes of {path}"), odd.len(), first, axes));
    }
    if let Kind::Uniform = kind {
        let has_cells = (0..axes).map(|axis| pieces.iter().any(|(_, spans)| spans[axis].cells > 0)).collect_vec();
        pieces.retain(|(_, spans)| izip!(spans, &has_cells).all(|(span, &expected)| span.cells > 0 || !expected));
    }
    let (mut members, mut by_axis) = (Vec::new(), (0..axes).map(|_| Vec::new()).collect_vec());
    for (index, spans) in pieces {
        members.push(index);
        izip!(&mut by_axis, spans).for_each(|(line, span)| line.push(span));
    }
    by_axis.iter_mut().for_each(|spans| make_ascending(spans));
    Ok((members, by_axis))
}

/// One part's cells and nodes on each axis. Empty if its coordinates are.
fn extents(set: &Set, part: &Part, path: &str, kind: &Kind) -> Result<Vec<(i64, Nodes)>> {
    match kind {
        Kind::Uniform => {
            let name = name_in(part, path, CELLS);
            let (cells, Bounds { lower, upper, rounding }) = (part.integers(path, name)?, Bounds::read(part, path)?);
            let is_sound = cells.iter().all(|cells| (0..MOST_CELLS).contains(cells))
                && [lower.len(), upper.len()] == [cells.len(); 2]
                && lower.iter().chain(&upper).all(|bound| bound.is_finite());
            if !is_sound {
                return Err(part.fault(format_args!("{path} cannot have {cells:?} cells from {lower:?} to {upper:?}")));
            }
            let even = |(cells, lower, upper)| (cells, Nodes::Even { lower, upper, rounding });
            Ok(izip!(cells, lower, upper).map(even).collect())
        }
        Kind::Rectilinear(axes) => {
            if axes.iter().any(|axis| part.dataset(axis).is_none_or(|nodes| nodes.is_empty())) {
                return Ok(Vec::new());
            }
            let listed = |axis: &String| {
                let is_ordered =
                    |nodes: &Vec<f64>| nodes.is_sorted_by(|a, b| a < b) || nodes.is_sorted_by(|a, b| a > b);
                let nodes = (set.read)(part, axis)?.floats().filter(is_ordered);
                let nodes =
                    nodes.ok_or_else(|| part.fault(format_args!("{axis} is no list of coordinates in order")))?;
                Ok((nodes.len() as i64 - 1, Nodes::Listed(nodes)))
            };
            axes.iter().map(listed).collect()
        }
        Kind::Structured(order) => {
            let Some(shape) = part.dataset(path).filter(|nodes| !nodes.is_empty()).map(|nodes| &nodes.shape) else {
                return Ok(Vec::new());
            };
            let axes = order.axes(shape.len().max(2) - 1, shape.len()).unwrap_or_default();
            Ok(axes.into_iter().map(|axis| (shape[axis] as i64 - 1, Nodes::Unknown)).collect())
        }
    }
}

/// Mirrors an axis whose listed coordinates fall.
fn make_ascending(spans: &mut [Span]) {
    if spans.iter().any(|span| span.ends()[0] > span.ends()[1]) {
        for span in spans {
            if let Nodes::Listed(nodes) = &mut span.nodes {
                nodes.iter_mut().for_each(|node| *node = -*node);
            }
        }
    }
}
