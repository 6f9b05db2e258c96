//! Computes the hyperslab that each part owns from the offset, ghost layers and shapes that it states.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use smallvec::{SmallVec, smallvec};

use super::marks::{StatedAxes, StatedAxis};
use crate::base::error::{Error, Result};
use crate::convention::layout::Rule;
use crate::convention::{Axes, Axis, Blocks, Overlap, Set, Shape};
use crate::model::{Dataset, Part};

/// A part's dataset, and what the part states of it.
pub struct StatedBlock<'a> {
    pub index: usize,
    /// Its path, if that is not the merged dataset's.
    pub source: Option<Arc<str>>,
    pub dataset: &'a Dataset,
    pub spans: &'a StatedAxes,
}

impl StatedBlock<'_> {
    fn owns_cells(&self) -> bool {
        !self.dataset.is_empty() && self.spans.iter().all(|span| span.local != Some(0))
    }
}

/// A block on one axis, once its ghosts and padding are known.
#[derive(Clone, Copy)]
struct MeasuredAxis {
    span: StatedAxis,
    ghosts: [i64; 2],
    cells: i64,
}

type MeasuredAxes = SmallVec<[MeasuredAxis; 3]>;

pub fn place(set: &Set, path: &str, rule: &Rule, holders: &[StatedBlock]) -> Result<Blocks> {
    let measure = |holder: &StatedBlock| -> Result<MeasuredAxes> {
        holder.spans.iter().map(|&span| extent(&set.parts[holder.index], path, holder.dataset, span)).collect()
    };
    let mut extents: Vec<MeasuredAxes> = holders.iter().map(measure).try_collect()?;
    if rule.is_on_grid() {
        (0..extents[0].len()).try_for_each(|nth| add_up_grid(set, path, holders, &mut extents, nth))?;
    }
    let overlap = match rule.reducing_overlap() {
        Some(overlap) => overlap,
        _ if extents[0].iter().any(|extent| extent.span.is_nodal) => Overlap::SharedPlane,
        _ => Overlap::Equal,
    };
    let has_cells = holders.iter().any(StatedBlock::owns_cells);
    if rule.offset_includes_ghost && !rule.is_on_grid() {
        let axes = extents.iter_mut().flatten();
        axes.for_each(|axis| axis.span.position = axis.span.position.saturating_add(axis.ghosts[0]));
    }
    if rule.keep_outer_ghosts {
        (0..extents[0].len()).for_each(|nth| keep_outer_ghosts(holders, &mut extents, nth));
    }
    let located = holders.iter().zip(&extents).filter(|(holder, _)| !has_cells || holder.owns_cells());
    let located = located.map(|(holder, extents)| {
        let mut axes: Axes = smallvec![Axis::Whole; holder.dataset.shape.len()];
        for &MeasuredAxis { span, ghosts, .. } in
            extents.iter().filter(|extent| extent.span.axis < holder.dataset.shape.len())
        {
            let total = span.total.map(|cells| cells.saturating_add(span.is_nodal.into()));
            axes[span.axis] = Axis::Split { offset: span.position, ghosts, total };
        }
        Ok((holder.index, holder.source.clone(), holder.dataset.shape.clone(), axes))
    });
    set.assemble_from(path, overlap, located)
}

/// Widens the array on one axis by the ghost layers outside the domain, and gives them to the pieces at its edges.
fn keep_outer_ghosts(holders: &[StatedBlock], extents: &mut [MeasuredAxes], nth: usize) {
    let owners = holders.iter().zip(extents).filter(|(holder, _)| holder.owns_cells());
    let mut pieces = owners.map(|(_, extents)| &mut extents[nth]).collect_vec();
    let end = |piece: &MeasuredAxis| piece.span.position.saturating_add(piece.cells);
    let length = pieces.iter().find_map(|piece| piece.span.total).or(pieces.iter().map(|piece| end(piece)).max());
    // Padding beyond the stated layers is not kept.
    let outer = |piece: &MeasuredAxis| {
        let [low, high] = piece.span.ghosts.unwrap_or_default();
        [(piece.span.position == 0).then_some(low), (Some(end(piece)) == length).then_some(high)]
    };
    let [below, above] = [0, 1].map(|side| pieces.iter().filter_map(|piece| outer(piece)[side]).max().unwrap_or(0));
    for piece in &mut pieces {
        let [low, high] = outer(piece).map(|layers| layers.unwrap_or(0).max(0));
        piece.ghosts = [piece.ghosts[0] - low, piece.ghosts[1] - high];
        // An offset below zero stays a fault.
        if piece.span.position >= 0 {
            piece.span.position = piece.span.position.saturating_add(below.saturating_sub(low));
        }
        piece.span.total = piece.span.total.map(|cells| cells.saturating_add(below).saturating_add(above));
    }
}

fn extent(part: &Part, path: &str, dataset: &Dataset, span: StatedAxis) -> Result<MeasuredAxis> {
    let fault =
        |what: std::fmt::Arguments| part.fault(format_args!("{path} of shape {} {what}", Shape(&dataset.shape)));
    let (axis, [low, high], node) = (span.axis, span.ghosts.unwrap_or_default(), i64::from(span.is_nodal));
    let length = match dataset.shape.get(axis) {
        Some(&length) => i64::try_from(length).unwrap_or(i64::MAX),
        // Codes write an empty piece with any shape. Only its place in a process grid counts.
        None if dataset.is_empty() => 0,
        None => return Err(fault(format_args!("has no axis {axis} to be placed along"))),
    };
    let room = length.saturating_sub(low).saturating_sub(high).saturating_sub(node).max(0);
    let Some(cells) = span.local.filter(|_| !dataset.is_empty()) else {
        return Ok(MeasuredAxis { span, ghosts: [low, high], cells: room });
    };
    if cells == 0 {
        return Ok(MeasuredAxis { span, ghosts: [0, length], cells });
    }
    if !(0..=room).contains(&cells) {
        return Err(fault(format_args!("has room for {room} cells on axis {axis}, but its local_shape says {cells}")));
    }
    if cells < room && span.ghosts.is_none() {
        let error = fault(format_args!("is longer on axis {axis} than the {cells} cells of its local_shape"));
        return Err(error.hint("state the ghost layers; with `ghost = 0` the excess is padding at the high end"));
    }
    Ok(MeasuredAxis { span, ghosts: [low, high.saturating_add(room - cells)], cells })
}

/// Turns coordinates in a process grid into offsets on one axis: each slab starts where those before it end.
fn add_up_grid(set: &Set, path: &str, holders: &[StatedBlock], extents: &mut [MeasuredAxes], nth: usize) -> Result<()> {
    let StatedAxis { axis, total, .. } = extents[0][nth].span;
    let mut slabs: BTreeMap<i64, (i64, Option<&Part>)> = BTreeMap::new();
    for (holder, extents) in holders.iter().zip(&*extents) {
        let (part, MeasuredAxis { span, cells, .. }) = (&set.parts[holder.index], extents[nth]);
        if !(0..i32::MAX.into()).contains(&span.position) {
            let error = part.fault(format_args!("{path} has the grid coordinate {} on axis {axis}", span.position));
            return Err(error.hint("check the index base"));
        }
        match slabs.entry(span.position).or_default() {
            _ if !holder.owns_cells() => {}
            (width, Some(other)) if *width != cells => {
                let what = format_args!("the width of {path} at grid coordinate {} of axis {axis}", span.position);
                return Err(part.conflict(what, cells, other, width));
            }
            slab => *slab = (cells, Some(part)),
        }
    }
    let coordinates = std::iter::once(-1).chain(slabs.keys().copied());
    let gaps = coordinates.tuple_windows().filter(|(before, next)| before + 1 < *next).count();
    let widths = slabs.values().map(|slab| slab.0);
    let left_over = total.map(|total| total.saturating_sub(widths.clone().fold(0, i64::saturating_add)));
    let (usual, mut next, mut offset) = (widths.max().unwrap_or(0).max(1), 0, 0_i64);
    for (&coordinate, (width, _)) in &mut slabs {
        if coordinate > next {
            if set.options.allow_missing {
                return Err(Error::incomplete(format_args!(
                    "no part has {path} at grid coordinate {next} of axis {axis}, so the offsets beyond it are unknown"
                )));
            }
            // The set will be refused, so any width will do that leaves a hole inside the global shape.
            let room = left_over.map_or(i64::MAX, |cells| (cells / gaps as i64).max(1));
            offset = offset.saturating_add(usual.saturating_mul(coordinate - next).min(room));
        }
        (*width, offset, next) = (offset, offset.saturating_add(*width), coordinate + 1);
    }
    extents.iter_mut().for_each(|extents| extents[nth].span.position = slabs[&extents[nth].span.position].0);
    Ok(())
}
