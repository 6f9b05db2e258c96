//! Finds a part that has lost one column of a table.
//!
//! A rank without rows may omit a dataset. But two datasets of a group that are cut alike wherever both exist are
//! columns of one table, and a rank that has one must have the other.

use std::sync::Arc;

use itertools::Itertools;

use crate::convention::{Piece, Placement};
use crate::model::{HashMap, path};
use crate::plan::{Coverage, Draft};

/// The most datasets that one is compared with, which keeps the search linear.
const MOST_CANDIDATES: usize = 64;

/// The datasets of a group that are cut in one way.
struct Cut<'a> {
    /// The first of them.
    path: &'a str,
    datasets: usize,
    coverage: &'a Coverage,
    /// `None` for blocks.
    row_axis: Option<usize>,
    is_proved_whole: bool,
}

/// The index of a part that lacks a column, and that column.
pub fn lost_column<'a>(draft: &'a Draft) -> Option<(usize, &'a str)> {
    let columns = draft.placed.iter().filter_map(|placed| {
        let (path, coverage) = (draft.path(placed), placed.coverage()?);
        let (row_axis, is_proved_whole) = match placed.placement {
            Placement::Rows { axis } => (Some(axis), false),
            _ => (None, placed.grid()?.1 && coverage.holes.is_empty()),
        };
        let cut = Cut { path, datasets: 1, coverage, row_axis, is_proved_whole };
        // The convention checks its own blocks, whose holes may be land.
        (row_axis.is_some() || !draft.recipe.evidence.omits_land).then_some((Arc::as_ptr(coverage), cut))
    });
    let groups = columns.into_group_map_by(|(_, cut)| (path::parent(cut.path), cut.row_axis.is_some()));
    groups.into_iter().sorted_by_key(|group| group.0).find_map(|(_, columns)| {
        let counts = columns.iter().counts_by(|column| column.0);
        let distinct = columns.into_iter().unique_by(|column| column.0);
        let cuts = distinct.map(|(key, cut)| Cut { datasets: counts[&key], ..cut }).collect_vec();
        lost_in_group(draft, &cuts)
    })
}

fn lost_in_group<'a>(draft: &Draft, cuts: &[Cut<'a>]) -> Option<(usize, &'a str)> {
    let parts = draft.set.parts;
    // One piece alone is too little evidence, unless the set has only two parts.
    let short_lengths = (parts.len() - 1).clamp(1, 2)..parts.len();
    let may_be_short = |cut: &&Cut| !cut.is_proved_whole && short_lengths.contains(&cut.coverage.pieces.len());
    cuts.iter().find(may_be_short)?;
    let mut by_piece: HashMap<_, Vec<&Cut>> = HashMap::default();
    for cut in cuts {
        cut.coverage.pieces.iter().for_each(|piece| by_piece.entry(cut.key(piece)).or_default().push(cut));
    }
    // The more pairs of datasets there are, the more agree by chance.
    let pairs = (cuts.len() * (cuts.len() - 1)) as f64;
    let least_odds = pairs * pairs / 2.0;
    cuts.iter().filter(may_be_short).find_map(|short| {
        let lists = short.coverage.pieces.iter().map(|piece| &by_piece[&short.key(piece)]);
        let candidates = lists.min_by_key(|list| list.len())?.iter().take(MOST_CANDIDATES);
        candidates.filter(|full| short.is_cut_like(full)).find_map(|full| {
            let odds = short.odds_against_chance() * if full.datasets > 1 { full.odds_against_chance() } else { 1.0 };
            let mut holders = full.coverage.pieces.iter().map(|piece| piece.part).filter(|_| odds >= least_odds);
            let lacks = |&part: &usize| parts.get(part).is_some_and(|part| part.dataset(short.path).is_none());
            Some((holders.find(lacks)?, short.path))
        })
    })
}

impl Cut<'_> {
    /// What a piece has in common with the same part's piece of any other column of its table.
    fn key(&self, piece: &Piece) -> (usize, u64) {
        let first_offset = || piece.region.start.first().copied().unwrap_or(0);
        (piece.part, self.row_axis.map_or_else(first_offset, |axis| piece.region.length(axis)))
    }

    /// Whether the other has more pieces, and one like each of ours.
    fn is_cut_like(&self, other: &Self) -> bool {
        let has_match = |mine: &Piece| {
            other.coverage.piece_of(mine.part).is_some_and(|theirs| {
                let (a, b) = (&mine.region, &theirs.region);
                let is_in_place = |axis: usize| (a.start[axis], a.end[axis]) == (b.start[axis], b.end[axis]);
                self.key(mine) == other.key(theirs)
                    && (self.row_axis.is_some() || (0..a.axes().min(b.axes())).all(is_in_place))
            })
        };
        other.coverage.pieces.len() > self.coverage.pieces.len() && self.coverage.pieces.iter().all(has_match)
    }

    /// Roughly, how many unrelated lists it would take for one to have these counts of rows. Blocks never agree by chance.
    fn odds_against_chance(&self) -> f64 {
        let Some(axis) = self.row_axis else { return f64::INFINITY };
        let counts = self.coverage.pieces.iter().map(|piece| piece.region.length(axis)).unique();
        counts.map(|rows| rows.max(2) as f64).product()
    }
}
