//! The convention for a code that has none yet: it carries out a [`Layout`].
//!
//! A *mark* is an attribute that places datasets, such as `global_offset`, on a dataset or on a group above it.

mod blocks;
mod coordinates;
mod cut;
mod draft;
mod indices;
mod labelled;
mod lookup;
mod marks;
mod placer;
mod suggest;
mod tidy;
mod tiling;

pub use coordinates::is_coordinate;
pub use draft::DraftInput;
use itertools::Itertools;
use lookup::{Lookup, ReadBefore, Site};
use placer::RulePlacer;
pub use suggest::unknown_layout;

use super::layout::{Layout, PositionKind, Term};
use super::{
    Blocks, Convention, Identity, Piece, Placement, PlacementKind, ReadDataset, Recipe, Selector, Set, Winner,
};
use crate::base::error::Result;
use crate::base::options::Options;
use crate::convention::cutting::{FoundCutter, ReadWhole, Whole};
use crate::model::{IndexMap, Part, Region, path};

pub const NAME: &str = "generic";

pub struct Generic {
    pub layout: Layout,
    selector: Selector,
}

impl Generic {
    pub fn new(options: &Options) -> Result<Self> {
        Ok(Self { layout: Layout::new(options)?, selector: Selector::new(options)? })
    }

    /// The step at the layout's source, which must agree in all parts, or else the first part's `step` or `time`.
    fn step(&self, set: &Set, read_before: &[ReadBefore]) -> Result<Option<String>> {
        let first = &set.parts[0];
        if self.layout.step.terms.is_empty() {
            return Ok(["step", "time"].iter().find_map(|name| first.attribute("/", name)).map(ToString::to_string));
        }
        let step = |(part, known)| Lookup::at_root(part, set.read, known).spelled(&self.layout.step);
        let steps: Vec<String> = set.parts.iter().zip(read_before).map(step).try_collect()?;
        // The middle one in sorted order is the majority's, if there is one.
        let usual = (0..steps.len()).sorted_by_key(|&index| &steps[index]).nth((steps.len() - 1) / 2).unwrap_or(0);
        match steps.iter().position(|step| *step != steps[usual]) {
            Some(odd) => Err(set.parts[odd].conflict("the step", &steps[odd], &set.parts[usual], &steps[usual])),
            None => Ok(steps.into_iter().next()),
        }
    }

    /// Ids, and the marks of their owners, are sorted with the rows that they place.
    fn sort_ids_too(&self, placements: &mut IndexMap<&str, Result<Placement>>) {
        let by_id = placements.values().filter_map(|placement| match placement {
            Ok(Placement::ById { ids, winner }) => Some((ids.clone(), winner.clone())),
            _ => None,
        });
        for (ids, winner) in by_id.unique().collect_vec() {
            let marks = winner.as_ref().map(|(Winner::Owner(marks) | Winner::GhostFlag(marks))| marks);
            for path in marks.into_iter().chain([&ids]) {
                let method = self.layout.rules[self.layout.rule_for(path)].method;
                if let Some(placement) = placements.get_mut(path.as_str())
                    && !matches!(method, Some(PlacementKind::Drop | PlacementKind::PerRank))
                {
                    *placement = Ok(Placement::ById { ids: ids.clone(), winner: winner.clone() });
                }
            }
        }
    }
}

impl Convention for Generic {
    fn name(&self) -> &'static str {
        NAME
    }

    fn recognises(&self, part: &Part) -> bool {
        part.entries().any(|(path, object)| {
            let rule = &self.layout.rules[self.layout.rule_for(path)];
            let at = Site { part, object: path, group: path::parent(path).unwrap_or("/") };
            let is_chosen = || rule.method.is_some() || self.selector.placement(path).is_some();
            marks::candidate_placements(rule, at).next().is_some()
                || object.dataset().is_some() && is_chosen()
                || self.layout.by_coordinates && is_coordinate(part, path)
        })
    }

    fn identify(&self, part: &Part, read: ReadDataset) -> Result<Identity> {
        let known = ReadBefore::default();
        let at = Lookup::at_root(part, read, &known);
        let (rank, grid) = (at.numbers(&self.layout.rank)?, at.numbers(&self.layout.nranks)?.map(|count| count.values));
        let base = i64::from(self.layout.rules[self.layout.rules.len() - 1].index_base);
        let rank = rank.map(|rank| match *rank.values {
            [rank] => Ok(rank),
            ref coords => rank_at(coords, grid.as_deref().unwrap_or_default(), base).ok_or_else(|| {
                part.fault(format_args!("its rank is {coords:?}, not one number, nor a place in the grid of nranks"))
            }),
        });
        // The lengths of a process grid give the count as well.
        let count = grid.map(|lengths| lengths.into_iter().fold(1, i64::saturating_mul));
        Ok(Identity { rank: rank.transpose()?, count })
    }

    fn rewrites_parts(&self) -> bool {
        self.layout.parts_grow
    }

    fn cutter<'a>(&self, whole: &'a Whole<'a>, _: ReadWhole) -> Option<FoundCutter<'a>> {
        Some(cut::cutter(whole))
    }

    fn describe(&self, set: &Set) -> Result<Recipe> {
        let read_before = vec![ReadBefore::default(); set.parts.len()];
        let mut recipe = Recipe { step: self.step(set, &read_before)?, ..Recipe::default() };
        tidy::settle_sources(set, &self.layout, &mut recipe);
        tidy::drop_groups(set, &self.layout, &mut recipe);

        let mut placer = RulePlacer::new(set, &self.layout, &read_before);
        labelled::place(set, &self.layout, &mut placer, &mut recipe)?;
        if self.layout.by_coordinates {
            coordinates::place(set, &self.layout, &mut recipe)?;
        }
        let unsettled = set
            .datasets()
            .filter(|path| !recipe.placements.contains_key(*path) && self.layout.label_of(path).is_none());
        let mut placements: IndexMap<_, _> = unsettled.map(|path| (path, placer.place(path))).collect();
        self.sort_ids_too(&mut placements);
        let grids = placements.iter().filter_map(|(path, placement)| match placement {
            Ok(Placement::Blocks(blocks)) if !blocks.pieces.is_empty() && !blocks.overlap.is_reduced() => {
                Some((*path, blocks))
            }
            _ => None,
        });
        let grids = grids.unique_by(|(_, blocks)| blocks.pieces.as_ptr()).collect_vec();
        let (evidence, rules) = (&mut recipe.evidence, &self.layout.rules);
        evidence.loss = evidence.loss.take().or(placer.loss).or_else(|| missing_from_last_parts(set, &grids));
        (evidence.row_counts, evidence.rank_count) = (placer.row_counts, placer.rank_count);
        evidence.rows_may_be_steps = true;
        evidence.places_by_rank |= placer.rank_count.is_some();
        evidence.positions_need_all_parts |= rules.iter().any(|rule| rule.is_on_grid() || rule.keep_outer_ghosts);
        // Offsets in the names skip numbers, as ranks without a file would.
        evidence.idle_ranks_write_no_file = rules.iter().any(|rule| {
            let is_in_file_name = |term: &Term| matches!(term, Term::Named(name) if !name.is_of_dataset);
            rule.position_kind == PositionKind::Offset && rule.position.terms.iter().any(is_in_file_name)
        });
        recipe.advice_on_loss = recipe.advice_on_loss.take().or_else(|| advice(&grids));
        recipe.advice_on_overlap =
            (!self.layout.by_coordinates).then_some("if it is a ghost in one of them, --ghost drops those layers");
        tidy::drop_used_marks(set, &self.layout, &placer.used_marks, &mut recipe);
        indices::note(set, &self.layout, &mut recipe);
        tidy::edit_attributes(set, &self.layout, &mut recipe);
        // Beside datasets that fill the grid, one that is empty everywhere is just empty.
        if !grids.is_empty() {
            placements.extend(placer.empty_everywhere.iter().map(|path| (*path, Ok(Placement::Replicated))));
        }
        for (path, placement) in placements {
            recipe.place(path, placement?);
        }
        labelled::outline(set, &self.layout, &mut recipe)?;
        Ok(recipe)
    }
}

/// The rank at these coordinates of a process grid, as `MPI_Cart_rank` counts. `None` if they lie outside it.
fn rank_at(coords: &[i64], grid: &[i64], base: i64) -> Option<i64> {
    let step = |rank: i64, (&at, &length): (&i64, &i64)| {
        rank.checked_mul(length)?.checked_add(at.checked_sub(base).filter(|at| (0..length).contains(at))?)
    };
    coords.iter().zip(grid).try_fold(0, step).filter(|_| coords.len() == grid.len())
}

/// A dataset without a stated shape leaves no hole if only the last parts lack it. The loss shows if another dataset
/// has the same pieces, and more.
fn missing_from_last_parts(set: &Set, grids: &[(&str, &Blocks)]) -> Option<String> {
    fn at_origin(blocks: &Blocks) -> Option<&Piece> {
        blocks.pieces.iter().find(|piece| piece.region.start.iter().all(|&at| at == 0))
    }
    let fullest = grids.iter().map(|(_, blocks)| (at_origin(blocks), *blocks));
    let fullest = fullest.into_grouping_map().max_by_key(|_, blocks| blocks.pieces.len());
    grids.iter().filter(|(_, blocks)| !blocks.shape_is_stated).find_map(|(path, blocks)| {
        let others = &fullest[&Some(at_origin(blocks)?)].pieces;
        let is_shared = |piece: &Piece| {
            others.binary_search_by_key(&piece.part, |other| other.part).is_ok_and(|at| others[at] == *piece)
        };
        let lacking = others.iter().map(|piece| &set.parts[piece.part]).find(|part| part.dataset(path).is_none())?;
        blocks.pieces.iter().all(is_shared).then(|| format!("{path} is missing from {lacking}"))
    })
}

/// What else may be behind a hole, if not a lost part.
fn advice(grids: &[(&str, &Blocks)]) -> Option<String> {
    let is_short = |blocks: &Blocks| {
        let cells = blocks.pieces.iter().map(|piece| piece.region.cells()).fold(0, u64::saturating_add);
        cells < Region::whole(&blocks.shape).cells()
    };
    let (path, short) = grids.iter().find(|(_, blocks)| is_short(blocks))?;
    if short.pieces.iter().map(|piece| piece.region.start.iter().max()).min() == Some(Some(&1)) {
        return Some("the offsets start at 1; if the code counts from 1, say so with --index-base 1".into());
    }
    grids.iter().any(|(_, blocks)| !is_short(blocks)).then(|| placer::unlike_its_group(path))
}
