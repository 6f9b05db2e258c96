//! Tells the user what the merged file leaves out or makes up, and what may be wrong although it can be merged.

use std::sync::Arc;

use itertools::Itertools;

use super::completeness::Completeness;
use super::{Draft, Placed};
use crate::base::words::listed;
use crate::convention::{Piece, Placement};
use crate::model::path;

/// `unexpected` are the attributes that differ by rank although the convention does not say that they may.
pub fn warnings(draft: &Draft, completeness: &Completeness, unexpected: &[String]) -> Vec<String> {
    let mut warnings = Vec::new();
    if !completeness.is_proved {
        let cause = "the parts state no count or global size, so a lost last rank would not show";
        warnings.push(format!("it is not proved complete: {cause} (--expect-parts)"));
    }
    if !unexpected.is_empty() {
        warnings
            .push(format!("these differ by rank, and the first rank's value is kept: {}", listed(unexpected.iter())));
    }
    let stated = draft.recipe.warnings.iter();
    warnings.extend(stated.map(|(warning, objects)| format!("{warning}: {}", listed(objects.iter()))));
    let unwritten = draft.placed.iter().filter_map(|placed| unwritten_piece(draft, placed)).collect_vec();
    if !unwritten.is_empty() {
        warnings
            .push(format!("these pieces were never written, and hold the fill value: {}", listed(unwritten.iter())));
    }
    warnings
}

/// A piece that its rank created but never wrote, while another rank wrote its own.
fn unwritten_piece(draft: &Draft, placed: &Placed) -> Option<String> {
    let (path, parts) = (draft.path(placed), draft.set.parts);
    let is_written = |piece: &Piece| {
        parts
            .get(piece.part)
            .and_then(|part| part.dataset(piece.source_path(path)))
            .is_none_or(|own| own.written().next().is_some())
    };
    let pieces = &placed.coverage().filter(|coverage| !coverage.overlap.is_reduced())?.pieces;
    let unwritten = pieces.iter().find(|piece| !is_written(piece))?;
    pieces.iter().any(is_written).then(|| format!("{path} in {}", parts[unwritten.part]))
}

/// The objects that the convention or a layout leaves out, without what they contain.
pub fn dropped(draft: &Draft) -> Vec<String> {
    let is_dropped =
        |path: &str| draft.recipe.placements.get(path) == Some(&Placement::Drop) && draft.tree.object(path).is_none();
    let outermost =
        draft.set.objects.paths().filter(|path| is_dropped(path) && !path::parent(path).is_some_and(is_dropped));
    outermost.map(str::to_owned).collect()
}

pub fn notes(draft: &Draft, completeness: &Completeness, dropped: &[String]) -> Vec<String> {
    let blocks = draft.placed.iter().filter_map(|placed| Some((draft.path(placed), placed.grid()?.0)));
    let mut notes = draft.recipe.notes.clone();
    let with_holes = blocks.clone().filter(|(_, coverage)| completeness.holes_are_land && !coverage.holes.is_empty());
    if let Some((path, coverage)) = with_holes.min_by_key(|(_, coverage)| std::cmp::Reverse(coverage.shape.len())) {
        notes.push(format!("tiles without a file are taken for land, as in {path}: {}", listed(coverage.holes.iter())));
    }
    // Ghost cells inside the domain are copies of owned cells. Those outside it, such as boundary values, are not.
    let has_outer_ghosts = |path: &str, pieces: &Arc<[Piece]>, shape: &[u64]| {
        pieces.iter().any(|piece @ Piece { part, region, skip, .. }| {
            let stored = draft.set.parts[*part].dataset(piece.source_path(path)).map_or(&[][..], |own| &own.shape);
            (0..stored.len()).any(|axis| {
                skip[axis] > region.start[axis] || region.start[axis] + stored[axis] > shape[axis] + skip[axis]
            })
        })
    };
    let trimmed = blocks.filter(|(path, coverage)| has_outer_ghosts(path, &coverage.pieces, &coverage.shape));
    let trimmed = trimmed.map(|(path, _)| path).collect_vec();
    if !trimmed.is_empty() {
        notes.push(format!("the ghost cells outside the domain are left out of {}", listed(trimmed.iter())));
    }
    if !dropped.is_empty() {
        notes.push(format!("the layout drops {}", listed(dropped.iter())));
    }
    notes
}
