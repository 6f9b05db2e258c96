//! Decides whether a set is whole, and whether it could show that it is not.

use std::sync::Arc;

use itertools::Itertools;

use super::roster::{RankSource, Roster};
use super::{Arrangement, Context, Coverage, Origin, Placed, Plan};
use crate::convention::{Overlap, Recipe, RowCount};
use crate::error::{Error, Result};
use crate::model::{HashMap, HashSet, Region, path};
use crate::report::Missing;

/// The holes of a dataset that the report and the provenance list one by one.
const MOST_HOLES_LISTED: usize = 1000;

pub fn judge(
    plan: &mut Plan,
    roster: &Roster,
    recipe: &Recipe,
    exclusive: Option<&Coverage>,
    context: Context,
) -> Result<()> {
    let grids = grids(plan, recipe);
    check_duplicates(plan, roster, &grids)?;
    // A tile of another run can make up the count, and the hole that it leaves would pass for land.
    let with_land = grids.iter().filter(|grid| recipe.masked && !grid.coverage.holes.is_empty());
    let with_land =
        with_land.min_by_key(|grid| std::cmp::Reverse(grid.coverage.shape.len())).map(|grid| &**grid.coverage);
    if let Some((first, second)) = exclusive.into_iter().chain(with_land).find_map(Coverage::first_overlap) {
        let fault = format_args!("its cells {} overlap {} of {}", second.region, first.region, plan.parts[first.part]);
        return Err(plan.parts[second.part].fault(fault).hint("is one of them from another run?"));
    }
    // Where each rank adds rows or terms, a gap in the numbers is the only trace that a lost one leaves.
    let is_sum = |placed: &Placed| placed.coverage().is_some_and(|coverage| coverage.overlap == Overlap::Sum);
    let needs_every_rank = plan.placed.iter().any(|placed| placed.is_joined() || is_sum(placed));
    let is_in_rank_order = |placed: &&Placed| {
        matches!(placed.origin, Origin::Pieces { arrangement: Arrangement::Rows | Arrangement::PerRank, .. })
    };
    if let Some(placed) = plan
        .placed
        .iter()
        .find(is_in_rank_order)
        .filter(|_| roster.source == RankSource::Unknown && plan.ranks.len() > 1)
    {
        let (first, second) = (&plan.parts[0], &plan.parts[plan.ranks.len() - 1]);
        let message = format!(
            "{} is joined in rank order, but the parts state no rank, and the names from {first} to {second} do not number them",
            plan.path(placed)
        );
        return Err(Error::inconsistent(message)
            .hint("is one a copy, or from another set? --pattern says which number in a name is the rank"));
    }
    let shape_is_stated = grids.iter().any(|grid| grid.shape_is_stated && !grid.coverage.pieces.is_empty());
    let grid_proves = shape_is_stated && spans_all_ranks(plan, &grids);
    if roster.may_have_stray && needs_every_rank && !grid_proves && !recipe.masked {
        let (last, count) = (&plan.parts[plan.ranks.len() - 1], plan.ranks.len());
        let error = last.fault(format_args!("the set has {count} parts, but the numbers in their names skip some"));
        return Err(error.hint(format_args!(
            "is one a stray, in the place of a lost part? If not, say so with --expect-parts {count}"
        )));
    }
    let lost_rows = lost_rows(plan, recipe)?;
    let gaps_are_idle = recipe.idle_ranks_are_absent && roster.ranks[0] == 0;
    let gaps_are_losses =
        !recipe.masked && (roster.count.is_some() || needs_every_rank || !shape_is_stated && !gaps_are_idle);
    let holed = grids.iter().filter(|grid| !grid.coverage.holes.is_empty() && !recipe.masked).collect_vec();
    let lacking = lacking_dataset(plan).filter(|_| !recipe.masked);
    let gaps = if gaps_are_losses || !holed.is_empty() && lacking.is_none() { &roster.gaps[..] } else { &[] };

    let found = plan.ranks.len() as u64;
    // The largest grid shows best where the hole is.
    let hole = holed
        .iter()
        .min_by_key(|grid| std::cmp::Reverse(grid.coverage.shape.len()))
        .map(|grid| (grid.name, &grid.coverage.holes));
    let cells = hole.map_or(String::new(), |(_, holes)| {
        format!(" (cells {}{})", holes[0], if holes.len() > 1 { " and more" } else { "" })
    });
    let orphan = plan
        .placed
        .iter()
        .find_map(|placed| if let Origin::ById(index) = &placed.origin { index.orphan } else { None });
    let mut absent_rank = gaps.first().map(|gap| gap.start);
    let mut file = None;
    let reason = if !gaps.is_empty() {
        let list = gaps
            .iter()
            .take(8)
            .map(|gap| {
                if gap.end - gap.start == 1 { gap.start.to_string() } else { format!("{}-{}", gap.start, gap.end - 1) }
            })
            .join(", ");
        let (more, of) = (
            if gaps.len() > 8 { ", ..." } else { "" },
            roster.count.map_or(String::new(), |count| format!(" of {count}")),
        );
        let is_one = gaps.len() == 1 && gaps[0].end - gaps[0].start == 1;
        Some(if is_one {
            format!("rank {list}{of} is missing{cells}")
        } else {
            format!("ranks {list}{more}{of} are missing{cells}")
        })
    } else if let Some(count) = roster.count.filter(|&count| count > found && !recipe.masked) {
        Some(format!("it has {found} of {count} parts{cells}"))
    } else if let Some((part, path)) = lacking {
        file = Some(plan.parts[part].path.clone());
        Some(format!("{path} is missing from {}{cells}", plan.parts[part]))
    } else if let Some((name, _)) = hole {
        absent_rank = plan.ranks.last().map(|last| last + 1).filter(|_| roster.count.is_none());
        Some(format!("no part holds some of {name}{cells}"))
    } else {
        recipe
            .shortfall
            .clone()
            .or(lost_rows)
            .or(orphan.map(|id| format!("the id {id} has only ghost copies, so the part that owns it is missing")))
    };

    let shortfall = reason.as_ref().map(|reason| {
        let mut error = Error::incomplete(format_args!("{} is incomplete: {reason}", context.output_name));
        if let Some(path) = absent_rank.zip(roster.numbering.as_ref()).map(|(rank, numbering)| numbering.path_of(rank))
        {
            error = error.hint(format_args!("looked for {}", path.display()));
            file = Some(path);
        }
        if roster.count.is_none() && gaps.first().is_some_and(|gap| *gap == (0..1)) {
            error = error.hint("if the ranks count from 1, say how many there are with --expect-parts");
        }
        recipe.advice.iter().fold(file.iter().fold(error, |error, file| error.about(file)), Error::hint)
    });
    let list_holes = |grid: &&Grid| {
        (grid.name.to_owned(), grid.coverage.holes.iter().take(MOST_HOLES_LISTED).map(ToString::to_string).collect())
    };
    let missing = Missing {
        reason,
        ranks: gaps.iter().map(|gap| [gap.start, gap.end - 1]).collect(),
        cells: holed.iter().map(list_holes).collect(),
    };
    plan.proved = roster.count.is_some() || recipe.masked || grid_proves || all_rows_are_counted(plan, recipe);
    (plan.missing, plan.shortfall) = (missing, shortfall);
    let (siblings, name) = (context.siblings.most_parts as u64, context.output_name);
    if !plan.proved && found < siblings && !context.options.allow_missing && plan.shortfall.is_none() {
        let message = format!(
            "{name} may be incomplete: it has {found} parts where other dumps have {siblings}, and they state no count"
        );
        let advice = format_args!("if {found} is right, merge it with --expect-parts {found}");
        plan.shortfall = Some(Error::incomplete(message).hint(advice));
    }
    if !plan.proved {
        let message =
            format_args!("{name} cannot be proved complete: its parts state neither a count nor a global size");
        plan.deletion_refusal = Some(Error::incomplete(message).hint("--delete-inputs then needs --expect-parts N"));
    }
    Ok(())
}

/// Blocks that ought to fill their array.
struct Grid<'a> {
    name: &'a str,
    coverage: &'a Arc<Coverage>,
    shape_is_stated: bool,
}

fn grids<'a>(plan: &'a Plan, recipe: &Recipe) -> Vec<Grid<'a>> {
    let shape_is_stated = recipe.domain.as_ref().is_some_and(|blocks| blocks.shape_is_stated);
    let domain = plan.domain.as_ref().map(|coverage| Grid { name: "the grid", coverage, shape_is_stated });
    let datasets = plan.placed.iter().filter_map(|placed| match placed.origin {
        Origin::Pieces { ref coverage, arrangement: Arrangement::Blocks { shape_is_stated } }
            if coverage.overlap != Overlap::Sum =>
        {
            Some(Grid { name: plan.path(placed), coverage, shape_is_stated })
        }
        _ => None,
    });
    datasets.chain(domain).collect()
}

/// Whether every part with cells of its own has some in a grid of a stated shape. If not, as beside a surface that lies
/// on a few ranks, a lost part need leave no hole.
fn spans_all_ranks(plan: &Plan, grids: &[Grid]) -> bool {
    let stated = grids.iter().filter(|grid| grid.shape_is_stated).unique_by(|grid| Arc::as_ptr(grid.coverage));

    let on_a_grid: HashSet<usize> =
        stated.flat_map(|grid| grid.coverage.pieces.iter().map(|piece| piece.part)).collect();
    let mut cut = plan.placed.iter().filter(|placed| !placed.is_replicated() && !placed.is_stacked());
    on_a_grid.len() == plan.ranks.len() || cut.all(|placed| placed.parts().iter().all(|part| on_a_grid.contains(part)))
}

/// Whether all that is not replicated is rows whose number is stated, or which are cut just like those.
fn all_rows_are_counted(plan: &Plan, recipe: &Recipe) -> bool {
    let cut = |placed: &Placed| match &placed.origin {
        Origin::Pieces { coverage, arrangement: Arrangement::Rows } => Some(Arc::as_ptr(coverage).addr()),
        Origin::ById(index) => Some(Arc::as_ptr(index).addr()),
        _ => None,
    };
    let counted: HashSet<usize> = recipe.row_counts.iter().filter_map(|count| cut(plan.find(&count.path)?)).collect();
    let is_known = |placed: &Placed| placed.is_replicated() || cut(placed).is_some_and(|cut| counted.contains(&cut));
    !counted.is_empty() && plan.placed.iter().all(is_known)
}

/// Holds the joined rows against their stated number. Too many are an error.
fn lost_rows(plan: &Plan, recipe: &Recipe) -> Result<Option<String>> {
    let mut lost = None;
    for RowCount { path, axis, rows: stated } in &recipe.row_counts {
        let Some(placed) = plan.find(path).filter(|placed| placed.is_joined()) else { continue };
        let rows = plan.dataset(placed).shape[*axis];
        if rows > *stated {
            let message = format_args!("the parts hold {rows} rows of {path}, but state that it has {stated}");
            return Err(Error::inconsistent(message).hint("is one of them a copy, or from another step?"));
        }
        lost = lost.or((rows < *stated).then(|| format!("the parts hold {rows} of the {stated} rows of {path}")));
    }
    Ok(lost)
}

/// Two parts that own the same cells of every array are one part twice, whatever their names.
fn check_duplicates(plan: &Plan, roster: &Roster, grids: &[Grid]) -> Result<()> {
    let mut footprints = vec![Vec::new(); plan.parts.len()];
    for (index, grid) in grids.iter().unique_by(|grid| Arc::as_ptr(grid.coverage)).enumerate() {
        grid.coverage.pieces.iter().for_each(|piece| footprints[piece.part].push((index, &piece.region)));
    }
    // Ranks that say who they are may well hold copies, as when one axis of the process grid is not in the output.
    let has_whole_copies = roster.source == RankSource::Contents;
    let mut seen = HashMap::default();
    for (part, footprint) in
        plan.parts.iter().zip(&footprints).filter(|(_, footprint)| !footprint.is_empty() && !has_whole_copies)
    {
        if let Some(first) = seen.insert(footprint, part) {
            let cells =
                footprint.iter().map(|entry| entry.1).max_by_key(|cells| cells.axes()).unwrap_or(footprint[0].1);
            return Err(part.fault(format_args!("it is a duplicate: {first} holds the same cells, {cells}")));
        }
    }
    Ok(())
}

/// A part that lacks a dataset which it should have, and that dataset.
fn lacking_dataset(plan: &Plan) -> Option<(usize, &str)> {
    let parts = plan.ranked_parts();
    let columns = plan.placed.iter().filter_map(|placed| match placed.origin {
        Origin::Pieces {
            ref coverage,
            arrangement: arrangement @ (Arrangement::Rows | Arrangement::Blocks { .. }),
        } if coverage.overlap != Overlap::Sum => Some(Column { path: plan.path(placed), coverage, arrangement }),
        _ => None,
    });
    let groups = columns.into_group_map_by(|column| path::parent(column.path));
    groups.into_iter().sorted_by_key(|group| group.0).find_map(|(_, columns)| {
        let columns = columns.into_iter().unique_by(|column| Arc::as_ptr(column.coverage)).collect_vec();
        let short = columns.iter().filter(|column| column.may_be_short(parts.len()));
        short.cartesian_product(&columns).filter(|(short, full)| short.is_cut_like(full)).find_map(|(short, full)| {
            let lacks = |&part: &usize| parts.get(part).is_some_and(|part| part.dataset(short.path).is_none());
            Some((full.coverage.pieces.iter().map(|piece| piece.part).find(lacks)?, short.path))
        })
    })
}

/// Two datasets of a group that are cut alike wherever both exist are taken for columns of one table.
struct Column<'a> {
    path: &'a str,
    coverage: &'a Arc<Coverage>,
    arrangement: Arrangement,
}

impl Column<'_> {
    /// One piece alone is too little evidence, unless the set has only two parts.
    fn may_be_short(&self, parts: usize) -> bool {
        let is_proved_whole =
            self.arrangement == Arrangement::Blocks { shape_is_stated: true } && self.coverage.holes.is_empty();
        !is_proved_whole && ((parts - 1).clamp(1, 2)..parts).contains(&self.coverage.pieces.len())
    }

    /// Whether the other has more pieces, and a twin of each of ours.
    fn is_cut_like(&self, other: &Self) -> bool {
        let (mine, theirs, is_rows) = (self.coverage, other.coverage, self.arrangement == Arrangement::Rows);
        let are_twins = |a: &Region, b: &Region| {
            (0..a.axes().min(b.axes())).all(|axis| match is_rows {
                true => {
                    a.length(axis) == b.length(axis)
                        || a.length(axis) == mine.shape[axis] && b.length(axis) == theirs.shape[axis]
                }
                false => (a.start[axis], a.end[axis]) == (b.start[axis], b.end[axis]),
            })
        };
        theirs.pieces.len() > mine.pieces.len()
            && is_rows == (other.arrangement == Arrangement::Rows)
            && mine
                .pieces
                .iter()
                .all(|piece| theirs.piece_of(piece.part).is_some_and(|twin| are_twins(&piece.region, &twin.region)))
    }
}
