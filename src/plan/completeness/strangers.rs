//! Refuses files that do not make one decomposition: copies, stale ranks, and parts of other sets.

use std::sync::Arc;

use itertools::Itertools;

use super::Grid;
use super::verdict::{Facts, Verdict};
use crate::base::error::{Error, Result};
use crate::convention::{Overlap, Piece, Placement};
use crate::model::{HashMap, Part, Region};
use crate::plan::roster::RankSource;
use crate::plan::{Coverage, Draft, Placed};

pub fn check(draft: &Draft, grids: &[Grid], facts: &Facts, verdict: &Verdict) -> Result<()> {
    let parts = draft.set.parts;
    let distinct = grids.iter().unique_by(|grid| Arc::as_ptr(grid.coverage)).collect_vec();
    let mut footprints = vec![Footprint::new(); parts.len()];
    for (index, grid) in distinct.iter().enumerate() {
        grid.coverage.pieces.iter().for_each(|piece| footprints[piece.part].push((index, &piece.region)));
    }
    // Ranks that say who they are may well hold copies, as when one axis of the process grid is not in the output.
    if facts.rank_source != RankSource::Contents {
        check_duplicates(parts, &footprints)?;
    }
    // A tile of another run can make up the count, and the hole that it leaves would pass for land.
    let with_land = distinct.iter().filter(|grid| verdict.holes_are_land && !grid.coverage.holes.is_empty());
    let widest = with_land.clone().min_by_key(|grid| std::cmp::Reverse(grid.coverage.shape.len()));
    let mut exclusive = draft.exclusive.iter().chain(widest.map(|grid| grid.coverage));
    if let Some((first, second)) = exclusive.find_map(|coverage| coverage.first_overlap()) {
        let fault = format_args!("its cells {} overlap {} of {}", second.region, first.region, parts[first.part]);
        return Err(parts[second.part].fault(fault).hint("is one of them from another run?"));
    }
    with_land.into_iter().try_for_each(|grid| check_land(draft, grid))?;
    // A count would be another in the stale parts.
    if verdict.count.is_none() && (facts.every_rank_contributes || draft.placed.iter().any(Placed::is_stacked)) {
        check_stale_ranks(parts, &distinct, &footprints)?;
    }
    if parts.len() > 1 {
        check_order_is_known(draft, facts)?;
        if !draft.recipe.evidence.checks_own_datasets {
            // Blocks with labels have other paths in each part.
            if draft.recipe.outline.is_none() {
                check_shared_datasets(draft)?;
            }
            check_decomposed(draft)?;
        }
    }
    Ok(())
}

/// The cells that a part owns, each with the index of their grid.
type Footprint<'a> = Vec<(usize, &'a Region)>;

fn widest_cells<'a>(footprint: &Footprint<'a>) -> &'a Region {
    footprint.iter().map(|entry| entry.1).max_by_key(|cells| cells.axes()).unwrap_or(footprint[0].1)
}

/// Two parts that own the same cells of every array are one part twice, whatever their names.
fn check_duplicates(parts: &[Part], footprints: &[Footprint]) -> Result<()> {
    let mut seen = HashMap::default();
    for (part, footprint) in parts.iter().zip(footprints).filter(|(_, footprint)| !footprint.is_empty()) {
        if let Some(first) = seen.insert(footprint, part) {
            let cells = widest_cells(footprint);
            return Err(part.fault(format_args!("it is a duplicate: {first} holds the same cells, {cells}")));
        }
    }
    Ok(())
}

/// A restart on fewer ranks overwrites the low ranks of a dump and leaves the high ones. All cells of such a part
/// belong to others, and its rows would be in the output twice.
fn check_stale_ranks(parts: &[Part], grids: &[&Grid], footprints: &[Footprint]) -> Result<()> {
    // If every block has the same number of copies, the grid just lacks an axis of the process grid.
    let copies = footprints.iter().filter(|footprint| !footprint.is_empty()).counts();
    if copies.values().all_equal_value().is_ok_and(|&copies| copies > 1) {
        return Ok(());
    }
    let belongs_to_others = |&(grid, cells): &(usize, &Region)| {
        let coverage = grids[grid].coverage;
        // An idle rank may hold just the plane of nodes that its neighbours share.
        let is_plane = coverage.overlap == Overlap::SharedPlane && cells.shape().contains(&1);
        !is_plane && coverage.zones(cells).iter().all(|(_, owners)| owners.len() > 1)
    };
    let is_stale = |footprint: &Footprint| !footprint.is_empty() && footprint.iter().all(belongs_to_others);
    let Some(stale) = footprints.iter().rposition(is_stale) else { return Ok(()) };
    let cells = widest_cells(&footprints[stale]);
    let fault = format_args!("its cells {cells} all belong to other parts too, so its rows may be there twice");
    let advice = format_args!(
        "is it left from a run on more ranks? If all {0} parts are of one run, say so with --expect-parts {0}",
        parts.len()
    );
    Err(parts[stale].fault(fault).hint(advice))
}

/// Land is a whole tile. A gap that the halos beside it fill, or a sliver between two tiles, comes from wrong attributes.
fn check_land(draft: &Draft, grid: &Grid) -> Result<()> {
    let (coverage, parts) = (&**grid.coverage, draft.set.parts);
    let halos = |piece: &Piece, axis: usize| {
        let stored = parts[piece.part].dataset(grid.name).map_or(0, |dataset| dataset.shape[axis]);
        [piece.skip[axis], stored.saturating_sub(piece.skip[axis] + piece.region.length(axis))]
    };
    for axis in 0..coverage.shape.len() {
        let narrowest = coverage.pieces.iter().map(|piece| piece.region.length(axis)).min().unwrap_or(0);
        let widest_halo = coverage.pieces.iter().flat_map(|piece| halos(piece, axis)).max().unwrap_or(0);
        let reach = (narrowest / 2).max(2 * widest_halo) + 1;
        for (piece, side) in coverage.pieces.iter().cartesian_product([0, 1]) {
            let Some((width, neighbour)) = gap_beside(coverage, piece, axis, side, reach) else { continue };
            let stored = halos(piece, axis)[side] + neighbour.map_or(0, |other| halos(other, axis)[1 - side]);
            if width <= stored || neighbour.is_some() && 2 * width < narrowest {
                let (name, cells) = (grid.name, &piece.region);
                let fault = format_args!(
                    "beside its cells {cells} of {name} lies a gap of {width} on axis {axis}, too thin to be a tile of land"
                );
                return Err(parts[piece.part]
                    .fault(fault)
                    .hint("are the halos or the positions in the attributes wrong?"));
            }
        }
    }
    Ok(())
}

/// The width of the hole on the low (0) or high (1) side of a piece, and the piece beyond it, if the hole ends within
/// `reach` cells.
fn gap_beside<'a>(
    coverage: &'a Coverage,
    piece: &Piece,
    axis: usize,
    side: usize,
    reach: u64,
) -> Option<(u64, Option<&'a Piece>)> {
    let (cells, length) = (&piece.region, coverage.shape[axis]);
    let centre = (0..cells.axes()).map(|axis| cells.start[axis] + cells.length(axis) / 2).collect_vec();
    let centre = Region::at(&centre, &vec![1; cells.axes()]);
    let line = match side {
        0 => centre.with_axis(axis, cells.start[axis].saturating_sub(reach), cells.start[axis]),
        _ => centre.with_axis(axis, cells.end[axis], (cells.end[axis] + reach).min(length)),
    };
    let distance = |common: &Region| [line.end[axis] - common.end[axis], common.start[axis] - line.start[axis]][side];
    let nearest = coverage.touching(&line).into_iter().map(|(other, common)| (distance(&common), Some(other)));
    let to_edge = (line.length(axis) < reach).then(|| (line.length(axis), None));
    nearest.min_by_key(|found| found.0).or(to_edge).filter(|&(width, _)| width > 0)
}

fn check_order_is_known(draft: &Draft, facts: &Facts) -> Result<()> {
    let is_in_rank_order = |placed: &&Placed| match placed.placement {
        Placement::Blocks(_) => draft.recipe.evidence.places_by_rank,
        _ => matches!(placed.placement, Placement::Rows { .. } | Placement::PerRank),
    };
    let Some(placed) = draft.placed.iter().find(is_in_rank_order).filter(|_| facts.rank_source == RankSource::Unknown)
    else {
        return Ok(());
    };
    let (path, parts) = (draft.path(placed), draft.set.parts);
    let (first, last) = (&parts[0], &parts[parts.len() - 1]);
    let message = format_args!(
        "{path} is joined in rank order, but the parts state no rank, and the names from {first} to {last} do not number them"
    );
    Err(Error::inconsistent(message)
        .hint("is one a copy, or from another set? --pattern says which number in a name is the rank"))
}

/// Each field, species and step may have files of its own, and their names differ only in a number too.
fn check_shared_datasets(draft: &Draft) -> Result<()> {
    let set = draft.set;
    let with_datasets = set.parts.iter().filter_map(|part| Some((part, part.datasets().next()?.0))).collect_vec();
    let shares_none = |part: &Part| part.datasets().all(|(path, _)| set.holders(path).nth(1).is_none());
    match with_datasets.iter().rfind(|(part, _)| with_datasets.len() > 1 && shares_none(part)) {
        Some((part, path)) => Err(part
            .fault(format_args!("it holds {path}, and no dataset that another part has"))
            .hint("is it from another step, field or species?")),
        None => Ok(()),
    }
}

/// Tiles that do not say where they lie look like copies if their values happen to be equal.
fn check_decomposed(draft: &Draft) -> Result<()> {
    let (set, options) = (draft.set, draft.set.options);
    let is_cut = |placement: &Placement| !matches!(placement, Placement::Replicated | Placement::Drop);
    let user_has_chosen = options.layout.is_some()
        || [&options.replicated, &options.concat, &options.per_rank, &options.exclude]
            .iter()
            .any(|globs| !globs.is_empty());
    if user_has_chosen || draft.domain.is_some() || draft.recipe.placements.values().any(is_cut) {
        return Ok(());
    }
    let is_array = |path: &&str| set.holders(path).filter(|(.., dataset)| dataset.whole().cells() > 1).nth(1).is_some();
    let Some(path) = set.objects.paths().find(is_array) else { return Ok(()) };
    let message = format_args!(
        "nothing in the {} parts of {} is decomposed: they do not say where their pieces of {path} lie",
        set.parts.len(),
        set.output_name
    );
    let advice = format_args!("if every part does hold the whole of it, say so with --replicated {path}");
    Err(Error::inconsistent(message).about(&set.parts[0].path).hint(advice))
}
