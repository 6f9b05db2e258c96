//! Reads each part's piece of a mesh.

use itertools::{Itertools, izip};

use super::bounds::{Bounds, Spellings, name_in};
use super::line::{Nodes, Segment};
use super::{IndexOrder, text};
use crate::base::error::Result;
use crate::convention::Set;
use crate::model::{Part, path};

pub const CELLS: Spellings = ["vsNumCells", "numPhysCells"];
pub const START: Spellings = ["vsStartCell", "startCell"];
pub const MOST_CELLS: i64 = 1 << 50;

pub enum MeshKind {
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

/// The parts that have cells of a mesh.
#[derive(Default)]
pub struct Members<'a> {
    /// Their indices in the set.
    pub parts: Vec<usize>,
    /// For each axis, one span per member.
    pub spans: Vec<Vec<Segment<'a>>>,
    pub counts_are_ends: bool,
}

pub fn read_members<'a>(
    set: &Set<'a>,
    path: &str,
    kind: &MeshKind,
    holders: &[(usize, &'a Part)],
) -> Result<Members<'a>> {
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
        let spans =
            izip!(starts, extents).map(|(start_cell, (cells, nodes))| Segment { part, start_cell, cells, nodes });
        pieces.push((index, spans.collect_vec()));
    }
    pieces.retain(|(_, spans)| !spans.is_empty());
    let Some((first, axes)) = pieces.first().map(|(_, spans)| (spans[0].part, spans.len())) else {
        return Ok(Default::default());
    };
    if let Some((_, odd)) = pieces.iter().find(|(_, spans)| spans.len() != axes) {
        return Err(odd[0].part.conflict(format_args!("the number of axes of {path}"), odd.len(), first, axes));
    }
    let counts_are_ends = matches!(kind, MeshKind::Uniform) && counts_are_ends(&pieces, axes);
    if counts_are_ends {
        pieces.iter_mut().flat_map(|(_, spans)| spans).for_each(|span| span.cells -= span.start_cell);
    }
    if let MeshKind::Uniform = kind {
        let is_on_mesh = on_the_mesh(&pieces.iter().map(|(_, spans)| &spans[..]).collect_vec());
        pieces = izip!(pieces, is_on_mesh).filter_map(|(piece, is_on_mesh)| is_on_mesh.then_some(piece)).collect();
    }
    let (mut members, mut by_axis) = (Vec::new(), (0..axes).map(|_| Vec::new()).collect_vec());
    for (index, spans) in pieces {
        members.push(index);
        izip!(&mut by_axis, spans).for_each(|(line, span)| line.push(span));
    }

    Ok(Members { parts: members, spans: by_axis, counts_are_ends })
}

/// VisIt reads `vsNumCells` as the index at which a piece ends, and others write a length there. The right reading is
/// the one that gives all pieces cells of the same width.
fn counts_are_ends(pieces: &[(usize, Vec<Segment>)], axes: usize) -> bool {
    let is_evenly_spaced = |cells: fn(&Segment) -> i64| {
        (0..axes).all(|axis| {
            let spans = pieces.iter().map(|(_, spans)| &spans[axis]).filter(|span| cells(span) > 0);
            let widths = spans.map(|span| (span.ends()[1] - span.ends()[0]).abs() / cells(span) as f64);
            widths.minmax().into_option().is_none_or(|(least, most)| most - least <= 1e-3 * most)
        })
    };
    pieces.iter().flat_map(|(_, spans)| spans).all(|span| (0..=span.cells).contains(&span.start_cell))
        && !is_evenly_spaced(|span| span.cells)
        && is_evenly_spaced(|span| span.cells - span.start_cell)
}

/// Which uniform pieces count. One without cells may state any bounds, so it counts only if they are a node in or next
/// to a piece with cells.
fn on_the_mesh(pieces: &[&[Segment]]) -> Vec<bool> {
    let mut counts = vec![true; pieces.len()];
    for axis in 0..pieces[0].len() {
        let spans = || pieces.iter().map(|spans| &spans[axis]);
        let full = spans().filter(|span| span.cells > 0).unique_by(|span| span.ends().map(f64::to_bits)).collect_vec();
        let by_start_cell = !spans().map(|span| span.start_cell).all_equal();
        for (lone, counts) in izip!(spans(), &mut counts).filter(|(span, _)| span.cells == 0 && !full.is_empty()) {
            *counts &= full.iter().any(|span| {
                span.distance_to(lone.ends()[0]).whole().is_some_and(|at| {
                    (-1..=span.cells + 1).contains(&at)
                        && (!by_start_cell || lone.start_cell.checked_sub(span.start_cell) == Some(at))
                })
            });
        }
    }
    counts
}

/// One part's cells and nodes on each axis. Empty if its coordinates are.
fn extents(set: &Set, part: &Part, path: &str, kind: &MeshKind) -> Result<Vec<(i64, Nodes)>> {
    match kind {
        MeshKind::Uniform => {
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
        MeshKind::Rectilinear(axes) => {
            if axes.iter().any(|axis| part.dataset(axis).is_none_or(|nodes| nodes.is_empty())) {
                return Ok(Vec::new());
            }
            let listed = |axis: &String| {
                let is_ordered =
                    |nodes: &Vec<f64>| nodes.is_sorted_by(|a, b| a < b) || nodes.is_sorted_by(|a, b| a > b);
                let nodes = (set.read)(part, axis)?.floats().filter(is_ordered);
                let nodes =
                    nodes.ok_or_else(|| part.fault(format_args!("{axis} is not a sorted list of coordinates")))?;
                Ok((nodes.len() as i64 - 1, Nodes::Listed(nodes)))
            };
            axes.iter().map(listed).collect()
        }
        MeshKind::Structured(order) => {
            let Some(shape) = part.dataset(path).filter(|nodes| !nodes.is_empty()).map(|nodes| &nodes.shape) else {
                return Ok(Vec::new());
            };
            let axes = order.axes(shape.len().max(2) - 1, shape.len()).unwrap_or_default();
            Ok(axes.into_iter().map(|axis| (shape[axis] as i64 - 1, Nodes::Unknown)).collect())
        }
    }
}

/// Mirrors an axis whose listed coordinates fall, and says whether it did.
pub fn make_ascending(spans: &mut [Segment]) -> bool {
    let falls = spans.iter().any(|span| matches!(span.nodes, Nodes::Listed(_)) && span.ends()[0] > span.ends()[1]);
    if falls {
        for span in spans {
            if let Nodes::Listed(nodes) = &mut span.nodes {
                nodes.iter_mut().for_each(|node| *node = -*node);
            }
        }
    }
    falls
}
