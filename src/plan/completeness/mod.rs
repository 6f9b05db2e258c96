//! Decides whether a set is whole, and whether it could show that it is not.
//!
//! This module gathers the facts from the convention's evidence and the placed datasets, and puts the verdict into
//! words. [`verdict`] alone weighs them.

mod damage;
mod strangers;
mod tables;
mod verdict;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use damage::Damage;
use itertools::Itertools;
pub use verdict::first_rank;
use verdict::{Facts, Flaw, GridProof, Verdict};

use super::roster::{RankSource, Roster};
use super::{Context, Coverage, Draft, Placed};
use crate::base::error::{Error, Result};
use crate::base::report::Missing;
use crate::convention::RowCount;
use crate::model::{HashSet, Region};

/// The holes of a dataset that the report and the provenance list one by one.
const MOST_HOLES_LISTED: usize = 1000;

/// Whether a set is whole, and what follows if it is not.
#[derive(Default)]
pub struct Completeness {
    pub is_proved: bool,
    pub holes_are_land: bool,
    pub first_rank: u64,
    pub missing: Missing,
    pub shortfall: Option<Error>,
    pub deletion_refusal: Option<Error>,
}

/// Blocks that ought to fill their array.
struct Grid<'a> {
    name: &'a str,
    coverage: &'a Arc<Coverage>,
    shape_is_stated: bool,
}

/// An error means that the parts do not belong together, which no option can mend.
pub fn assess(draft: &Draft, roster: &Roster, context: Context) -> Result<Completeness> {
    let (evidence, options) = (&draft.recipe.evidence, context.options);
    let grids = grids(draft);
    let is_reduced = |placed: &Placed| placed.coverage().is_some_and(|coverage| coverage.overlap.is_reduced());
    let damage = damage::find(draft);
    let loss = evidence.loss.clone().or(lost_rows(draft)?).or_else(|| lost_owner(draft));
    let facts = Facts {
        ranks: roster.ranks.clone(),
        rank_source: roster.source,
        counts_from_one: options.index_base == Some(1) || evidence.ranks_count_from_one,
        stated_count: roster.stated_count.or(evidence.rank_count),
        expected_count: options.expect_parts,
        idle_ranks_write_no_file: evidence.idle_ranks_write_no_file,
        ranks_without_rows_write_no_file: evidence.ranks_without_rows_write_no_file,
        omits_land: evidence.omits_land,
        ranks_skip_land: evidence.ranks_skip_land,
        has_no_rank_zero: evidence.has_no_rank_zero,
        every_rank_contributes: draft.placed.iter().any(|placed| placed.is_joined() || is_reduced(placed)),
        grid: grid_proof(draft, &grids),
        has_holes: grids.iter().any(|grid| !grid.coverage.holes.is_empty()),
        rows_are_counted: all_rows_are_counted(draft),
        part_is_damaged: damage.is_some(),
        falls_short: loss.is_some(),
        // Other sets can only raise a doubt, and the user has said that losses are expected.
        siblings: if options.allow_missing { Default::default() } else { context.siblings.clone() },
    };
    let verdict = verdict::judge(&facts);
    strangers::check(draft, &grids, &facts, &verdict)?;

    let holed = grids.iter().filter(|grid| !grid.coverage.holes.is_empty() && !verdict.holes_are_land).collect_vec();
    let account = Account { draft, roster, context, verdict: &verdict, holed: &holed };
    let (reason, shortfall) = verdict.flaw.as_ref().map(|flaw| account.of(flaw, damage, loss)).transpose()?.unzip();
    let list_holes = |grid: &&Grid| {
        let holes = grid.coverage.holes.iter().take(MOST_HOLES_LISTED);
        (grid.name.to_owned(), holes.map(ToString::to_string).collect())
    };
    let gaps = if let Some(Flaw::MissingRanks(gaps)) = &verdict.flaw { &gaps[..] } else { &[] };
    let cells: BTreeMap<_, _> = holed.iter().map(list_holes).collect();
    Ok(Completeness {
        is_proved: verdict.is_proved,
        holes_are_land: verdict.holes_are_land && facts.has_holes,
        first_rank: verdict.first_rank,
        missing: Missing { reason, ranks: gaps.iter().map(|gap| [gap.start, gap.end - 1]).collect(), cells },
        shortfall,
        deletion_refusal: deletion_refusal(draft, &facts, &verdict, context),
    })
}

fn deletion_refusal(draft: &Draft, facts: &Facts, verdict: &Verdict, context: Context) -> Option<Error> {
    let (name, found) = (context.output_name, facts.ranks.len());
    if !verdict.is_proved {
        let message =
            format_args!("{name} cannot be proved complete: its parts state neither a count nor a global size");
        return Some(Error::incomplete(message).hint("--delete-inputs then needs --expect-parts N"));
    }
    let rests_on_names = draft.recipe.evidence.rows_may_be_steps
        && facts.every_rank_contributes
        && facts.grid == GridProof::None
        && facts.rank_source != RankSource::Contents
        && found > 1;
    (rests_on_names && facts.expected_count.is_none() && context.pattern.is_none()).then(|| {
        let message = format_args!("the parts of {name} state no rank, so they may be the steps of a series");
        let advice = format_args!("if they are the ranks of one dump, --expect-parts {found} lets them be deleted");
        Error::inconsistent(message).hint(advice)
    })
}

/// Puts a flaw into words.
struct Account<'a> {
    draft: &'a Draft<'a>,
    roster: &'a Roster,
    context: Context<'a>,
    verdict: &'a Verdict,
    holed: &'a [&'a Grid<'a>],
}

impl Account<'_> {
    /// The reason as a clause, and the whole error.
    fn of(&self, flaw: &Flaw, damage: Option<Damage>, loss: Option<String>) -> Result<(String, Error)> {
        let (parts, count) = (self.draft.set.parts, self.verdict.count);
        let (found, next_rank) = (parts.len(), self.roster.ranks[parts.len() - 1] + 1);
        // The grid with the most axes shows best where the hole is.
        let grid = self.holed.iter().min_by_key(|grid| std::cmp::Reverse(grid.coverage.shape.len()));
        let cells = grid.map_or(String::new(), |grid| spell_holes(&grid.coverage.holes));
        let vouch = format!("if {found} parts are right, say so with --expect-parts {found}");
        let (mut absent_rank, mut file, mut advice) = (None, None, self.draft.recipe.advice_on_loss.clone());
        let reason = match flaw {
            Flaw::PossibleStray => {
                let fault = format_args!("the set has {found} parts, but the numbers in their names skip some");
                let advice = format_args!("is one a stray, in the place of a lost part? {vouch}");
                return Err(parts[found - 1].fault(fault).hint(advice));
            }
            Flaw::MissingRanks(gaps) => {
                absent_rank = Some(gaps[0].start);
                if count.is_none() && gaps[0] == (0..1) {
                    advice = Some("if the ranks count from 1, say how many there are with --expect-parts".into());
                }
                spell_missing_ranks(gaps, count) + &cells
            }
            Flaw::TooFewParts => format!("it has {found} of {} parts{cells}", count.unwrap_or_default()),
            Flaw::DamagedPart => {
                let Damage { part, clause } = damage.unwrap_or_default();
                (file, advice) = (Some(parts[part].path.clone()), None);
                clause + &cells
            }
            Flaw::Holes => {
                absent_rank = count.is_none().then_some(next_rank);
                loss.unwrap_or_else(|| format!("no part holds some of {}", grid.map_or("", |grid| grid.name))) + &cells
            }
            Flaw::FallsShort => loss.unwrap_or_default(),
            Flaw::FewerRanksThanField => {
                let field = self.context.siblings.field_of_step.clone().unwrap_or_default();
                (absent_rank, advice) = (Some(next_rank), Some(vouch));
                format!("{} of the same step has ranks up to {}", field.name, field.last_rank)
            }
            Flaw::UnlikeItsSeries(others) => {
                let cause =
                    if *others > found { "the last may be lost" } else { "some may be left from an earlier run" };
                advice = Some(vouch);
                format!("it has {found} parts where other dumps have {others}, and they state no count, so {cause}")
            }
        };
        let mut error = Error::incomplete(format_args!("{} is incomplete: {reason}", self.context.output_name));
        if let Some((rank, numbering)) = absent_rank.zip(self.roster.numbering.as_ref()) {
            error = error.hint(format_args!("looked for {}", file.insert(numbering.path_of(rank)).display()));
        }
        let error = file.iter().fold(error, |error, file| error.about(file));
        Ok((reason, advice.iter().fold(error, Error::hint)))
    }
}

fn spell_holes(holes: &[Region]) -> String {
    format!(" (cells {}{})", holes[0], if holes.len() > 1 { " and more" } else { "" })
}

fn spell_missing_ranks(gaps: &[Range<u64>], count: Option<u64>) -> String {
    const MOST_LISTED: usize = 8;
    let of = count.map_or(String::new(), |count| format!(" of {count}"));
    let spell = |gap: &Range<u64>| match gap.end - gap.start {
        1 => gap.start.to_string(),
        _ => format!("{}-{}", gap.start, gap.end - 1),
    };
    let list = gaps.iter().take(MOST_LISTED).map(spell).join(", ");
    match gaps {
        [gap] if gap.end - gap.start == 1 => format!("rank {list}{of} is missing"),
        _ => format!("ranks {list}{}{of} are missing", if gaps.len() > MOST_LISTED { ", ..." } else { "" }),
    }
}

fn grids<'a>(draft: &'a Draft) -> Vec<Grid<'a>> {
    let shape_is_stated = draft.recipe.evidence.domain.as_ref().is_some_and(|blocks| blocks.shape_is_stated);
    let domain = draft.domain.as_ref().map(|coverage| Grid { name: "the grid", coverage, shape_is_stated });
    let datasets = draft.placed.iter().filter_map(|placed| {
        let (coverage, shape_is_stated) = placed.grid()?;
        Some(Grid { name: draft.path(placed), coverage, shape_is_stated })
    });
    datasets.chain(domain).collect()
}

/// A global size proves the set complete only if every rank that has cells of its own holds a piece of such a grid.
/// Beside a surface that lies on a few ranks, a lost part need leave no hole.
fn grid_proof(draft: &Draft, grids: &[Grid]) -> GridProof {
    let with_cells = || grids.iter().filter(|grid| !grid.coverage.pieces.is_empty());
    let sized = with_cells().filter(|grid| grid.shape_is_stated).unique_by(|grid| Arc::as_ptr(grid.coverage));
    let on_a_grid: HashSet<usize> =
        sized.flat_map(|grid| grid.coverage.pieces.iter().map(|piece| piece.part)).collect();
    let mut cut = draft.placed.iter().filter(|placed| !placed.is_replicated() && !placed.is_stacked());
    if on_a_grid.is_empty() {
        with_cells().next().map_or(GridProof::None, |_| GridProof::Unsized)
    } else if on_a_grid.len() == draft.set.parts.len()
        || cut.all(|placed| placed.sources(draft.path(placed)).iter().all(|(part, _)| on_a_grid.contains(part)))
    {
        GridProof::SizedOnAllRanks
    } else {
        GridProof::SizedOnSomeRanks
    }
}

/// Whether all that is not replicated is rows whose number is stated, or which are cut just like those.
fn all_rows_are_counted(draft: &Draft) -> bool {
    let cut = |placed: &Placed| {
        let in_rank_order =
            placed.coverage().filter(|_| placed.is_joined()).map(|coverage| Arc::as_ptr(coverage).addr());
        in_rank_order.or(placed.ids.as_ref().map(|index| Arc::as_ptr(index).addr()))
    };
    let stated = draft.recipe.evidence.row_counts.iter();
    let counted: HashSet<usize> = stated.filter_map(|count| cut(draft.find(&count.path)?)).collect();
    let is_known = |placed: &Placed| placed.is_replicated() || cut(placed).is_some_and(|cut| counted.contains(&cut));
    !counted.is_empty() && draft.placed.iter().all(is_known)
}

/// Holds the joined rows against their stated number. Too many are an error.
fn lost_rows(draft: &Draft) -> Result<Option<String>> {
    let mut lost = None;
    for RowCount { path, axis, rows: stated } in &draft.recipe.evidence.row_counts {
        let is_joined = draft.find(path).is_some_and(Placed::is_joined);
        let Some(dataset) = draft.tree.dataset(path).filter(|_| is_joined) else { continue };
        let rows = dataset.shape[*axis];
        if rows > *stated {
            let message = format_args!("the parts hold {rows} rows of {path}, but state that it has {stated}");
            return Err(Error::inconsistent(message).hint("is one of them a copy, or from another step?"));
        }
        lost = lost.or((rows < *stated).then(|| format!("the parts hold {rows} of the {stated} rows of {path}")));
    }
    Ok(lost)
}

fn lost_owner(draft: &Draft) -> Option<String> {
    let id = draft.placed.iter().find_map(|placed| placed.ids.as_ref()?.orphan)?;
    Some(format!("the id {id} has only ghost copies, so the part that owns it is missing"))
}
