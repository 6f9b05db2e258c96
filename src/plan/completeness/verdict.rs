//! Judges whether a set is whole. This one function licenses deletion, so it sees only plain facts.

use std::ops::Range;

use itertools::Itertools;

use crate::plan::roster::RankSource;
use crate::plan::{Siblings, StepWitness};

/// All that is known about whether a set is whole.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// Ascending, and never empty.
    pub ranks: Vec<u64>,
    pub rank_source: RankSource,
    /// The user or the convention says that the code counts from 1.
    pub counts_from_one: bool,
    /// The number of ranks that the parts state.
    pub stated_count: Option<u64>,
    /// The number of parts that the user expects.
    pub expected_count: Option<u64>,
    pub idle_ranks_write_no_file: bool,
    pub ranks_without_rows_write_no_file: bool,
    pub omits_land: bool,
    pub ranks_skip_land: bool,
    pub has_no_rank_zero: bool,
    /// Each rank adds rows or terms of a sum, so a lost one leaves no hole.
    pub every_rank_contributes: bool,
    pub grid: GridProof,
    /// Some cells of a grid belong to no part.
    pub has_holes: bool,
    /// The parts state how many rows there are of everything that is cut.
    pub rows_are_counted: bool,
    /// A part lacks something that it should have.
    pub part_is_damaged: bool,
    /// The parts hold less than they say.
    pub falls_short: bool,
    pub siblings: Siblings,
}

/// How much the blocks of a set could show of a lost part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum GridProof {
    /// There are no blocks.
    #[default]
    None,
    /// The size of the whole is not stated, so a part lost from the end leaves no hole.
    Unsized,
    /// The size is stated, but some ranks hold no piece of that grid.
    SizedOnSomeRanks,
    /// Every lost part would leave a hole.
    SizedOnAllRanks,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// The best account of what is wrong. `None` if the set looks whole.
    pub flaw: Option<Flaw>,
    /// Whether a lost last part would have shown.
    pub is_proved: bool,
    /// Whether every file is there, so that holes are land.
    pub holes_are_land: bool,
    /// The number of parts that there should be, if that is known.
    pub count: Option<u64>,
    /// The number of the first rank: 0 or 1.
    pub first_rank: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// The names make up the count, but skip numbers unevenly, so one file may stand in for a lost part.
    PossibleStray,
    MissingRanks(Vec<Range<u64>>),
    TooFewParts,
    DamagedPart,
    Holes,
    FallsShort,
    /// A field of the same step has a higher rank.
    FewerRanksThanField,
    /// The set is not proved, and another dump of its series has this many parts.
    UnlikeItsSeries(usize),
}

pub fn judge(facts: &Facts) -> Verdict {
    let Facts { ranks, rank_source, stated_count, expected_count, idle_ranks_write_no_file, .. } = facts;
    let (found, last) = (ranks.len() as u64, ranks[ranks.len() - 1]);
    // A stated count may include idle ranks, and the user's number of files then overrules it.
    let count =
        if *idle_ranks_write_no_file { expected_count.or(*stated_count) } else { *stated_count.max(expected_count) };
    let first_rank = if facts.has_no_rank_zero { 1 } else { first_rank(ranks, count, facts.counts_from_one) };
    let has_all_parts = count == Some(found);
    let is_gapless = last - ranks[0] + 1 == found;
    let holes_are_land = facts.omits_land
        && has_all_parts
        && (expected_count.is_some() || *rank_source == RankSource::Contents || is_gapless);

    let grid_proves = facts.grid == GridProof::SizedOnAllRanks;
    let witness = facts.siblings.field_of_step.as_ref().filter(|_| count.is_none() && !grid_proves);
    let witness_proves = witness.is_some_and(|field| field.is_proved && field.last_rank == last);
    let is_proved = count.is_some() || grid_proves || facts.rows_are_counted || witness_proves;

    let any_rank_may_be_absent = facts.ranks_without_rows_write_no_file && count.is_none();
    let absent_ranks_are_idle = any_rank_may_be_absent
        || !facts.every_rank_contributes
            && expected_count.is_none()
            && match (count, idle_ranks_write_no_file) {
                (Some(_), is_possible) => *is_possible && grid_proves,
                (None, is_possible) => facts.grid > GridProof::Unsized || *is_possible && ranks[0] == 0,
            };
    let has_lost_cells = facts.has_holes && !holes_are_land;
    let gaps = if has_all_parts || facts.ranks_skip_land || *rank_source == RankSource::Unknown {
        Vec::new()
    } else {
        gaps(ranks, first_rank, count)
    };
    let skips_evenly = is_gapless || found > 2 && ranks.iter().tuple_windows().map(|(a, b)| b - a).all_equal();
    let names_alone_fill_the_count = *rank_source == RankSource::Names && has_all_parts && expected_count.is_none();

    let flaw = if names_alone_fill_the_count && !skips_evenly && facts.every_rank_contributes && !grid_proves {
        Some(Flaw::PossibleStray)
    } else if !gaps.is_empty() && (!absent_ranks_are_idle || has_lost_cells && !facts.part_is_damaged) {
        Some(Flaw::MissingRanks(gaps))
    } else if count.is_some_and(|count| count > found) && !absent_ranks_are_idle {
        Some(Flaw::TooFewParts)
    } else if facts.part_is_damaged {
        Some(Flaw::DamagedPart)
    } else if has_lost_cells {
        Some(Flaw::Holes)
    } else if facts.falls_short {
        Some(Flaw::FallsShort)
    } else if witness.is_some_and(|StepWitness { last_rank, .. }| *last_rank > last) {
        Some(Flaw::FewerRanksThanField)
    } else {
        unlike_its_series(facts).filter(|_| !is_proved && !any_rank_may_be_absent).map(Flaw::UnlikeItsSeries)
    };
    Verdict { flaw, is_proved, holes_are_land, count, first_rank }
}

/// Some codes count ranks from 1. That shows when the last rank equals the count.
pub fn first_rank(ranks: &[u64], count: Option<u64>, counts_from_one: bool) -> u64 {
    u64::from(ranks[0] > 0 && count.map_or(counts_from_one, |count| ranks[ranks.len() - 1] == count))
}

/// The numbers that the ranks skip, up to the count.
fn gaps(ranks: &[u64], first: u64, count: Option<u64>) -> Vec<Range<u64>> {
    let end = first + count.unwrap_or(0);
    let starts = std::iter::once(first).chain(ranks.iter().map(|rank| rank + 1));
    starts
        .zip(ranks.iter().copied().chain([end]))
        .map(|(start, end)| start..end)
        .filter(|gap| !gap.is_empty())
        .collect()
}

/// A smaller dump may have lost its last ranks. A larger one may hold the stale ranks of a run that was restarted on
/// fewer, and without blocks nothing in its parts would show that.
fn unlike_its_series(facts: &Facts) -> Option<usize> {
    let (found, Siblings { most_parts, parts_of_newest, .. }) = (facts.ranks.len(), &facts.siblings);
    let could_hide_stale_ranks = facts.every_rank_contributes && facts.grid == GridProof::None;
    let smaller = parts_of_newest.filter(|&newest| newest < found && could_hide_stale_ranks);
    Some(*most_parts).filter(|&most| most > found).or(smaller)
}

#[cfg(test)]
#[allow(clippy::single_range_in_vec_init)]
mod tests {
    use super::GridProof::*;
    use super::*;

    fn blocks(ranks: &[u64], grid: GridProof) -> Facts {
        Facts { ranks: ranks.to_vec(), rank_source: RankSource::Names, grid, ..Facts::default() }
    }

    fn rows(ranks: &[u64]) -> Facts {
        Facts { every_rank_contributes: true, ..blocks(ranks, None) }
    }

    fn counted(facts: Facts, count: u64) -> Facts {
        Facts { stated_count: Some(count), ..facts }
    }

    fn expected(facts: Facts, count: u64) -> Facts {
        Facts { expected_count: Some(count), ..facts }
    }

    fn idle(facts: Facts) -> Facts {
        Facts { idle_ranks_write_no_file: true, ..facts }
    }

    fn ocean(ranks: &[u64]) -> Facts {
        idle(Facts { omits_land: true, has_holes: true, ..blocks(ranks, SizedOnAllRanks) })
    }

    fn beside_field(facts: Facts, last_rank: u64, is_proved: bool) -> Facts {
        let field_of_step = Some(StepWitness { name: String::new(), last_rank, is_proved });
        Facts { siblings: Siblings { field_of_step, ..Siblings::default() }, ..facts }
    }

    fn in_series(facts: Facts, most_parts: usize, newest: usize) -> Facts {
        Facts { siblings: Siblings { most_parts, parts_of_newest: Some(newest), ..Siblings::default() }, ..facts }
    }

    #[test]
    fn whole_sets_are_proved_only_by_a_count_or_a_size() {
        for (case, facts, is_proved) in [
            ("rows alone", rows(&[0, 1]), false),
            ("a stated count", counted(rows(&[0, 1]), 2), true),
            ("ranks from 1", counted(rows(&[1, 2]), 2), true),
            ("every fourth rank writes", counted(rows(&[0, 4, 8]), 3), true),
            ("the user vouches for odd names", expected(counted(rows(&[0, 1, 7]), 3), 3), true),
            ("only ranks with rows write", Facts { ranks_without_rows_write_no_file: true, ..rows(&[2, 7]) }, false),
            ("counted rows", Facts { rows_are_counted: true, ..rows(&[0, 1]) }, true),
            ("blocks without a size", blocks(&[0, 1], Unsized), false),
            ("a size on a few ranks", blocks(&[0, 1], SizedOnSomeRanks), false),
            ("a filled grid with a skipped rank", blocks(&[0, 2], SizedOnAllRanks), true),
            ("an idle rank in a grid without a size", idle(blocks(&[0, 2], Unsized)), false),
            ("idle servers in the count", idle(counted(blocks(&[1, 2], SizedOnAllRanks), 4)), true),
            ("land with all files", counted(ocean(&[0, 1, 2]), 3), true),
            ("land in the count", expected(counted(ocean(&[0, 1, 3]), 4), 3), true),
            ("as many ranks as a proved field", beside_field(rows(&[0, 1]), 1, true), true),
            ("as many as an unproved field", beside_field(rows(&[0, 1]), 1, false), false),
            ("more ranks than the field", beside_field(rows(&[0, 1, 2]), 1, true), false),
            ("a proved dump in an uneven series", in_series(counted(rows(&[0, 1]), 2), 4, 1), true),
            ("blocks before a smaller dump", in_series(blocks(&[0, 1], Unsized), 2, 1), false),
        ] {
            let verdict = judge(&facts);
            assert_eq!((verdict.flaw, verdict.is_proved), (Option::None, is_proved), "{case}");
        }
    }

    #[test]
    fn each_loss_is_named() {
        let missing = Flaw::MissingRanks;
        for (case, facts, flaw) in [
            ("a middle rank of rows", rows(&[0, 2]), missing(vec![1..2])),
            ("the first rank", rows(&[1, 2]), missing(vec![0..1])),
            ("the last rank", counted(rows(&[0, 1]), 3), missing(vec![2..3])),
            ("fewer than expected", expected(counted(rows(&[0, 1]), 2), 3), missing(vec![2..3])),
            ("fewer than stated", expected(counted(rows(&[0, 1]), 3), 2), missing(vec![2..3])),
            ("a filled grid with a count", counted(blocks(&[0, 1], SizedOnAllRanks), 3), missing(vec![2..3])),
            ("a gap in blocks without a size", blocks(&[0, 2], Unsized), missing(vec![1..2])),
            ("rows beside a filled grid", idle(Facts { grid: SizedOnAllRanks, ..rows(&[0, 2]) }), missing(vec![1..2])),
            ("no ranks", counted(Facts { rank_source: RankSource::Unknown, ..rows(&[0]) }, 2), Flaw::TooFewParts),
            ("a stray", counted(rows(&[0, 1, 7]), 3), Flaw::PossibleStray),
            ("a hole", Facts { has_holes: true, ..blocks(&[0, 1], SizedOnAllRanks) }, Flaw::Holes),
            ("a lost ocean tile", counted(ocean(&[0, 1]), 3), missing(vec![2..3])),
            ("an ocean count made up by a stray", counted(ocean(&[0, 1, 7]), 3), Flaw::Holes),
            ("land without a count", ocean(&[0, 1]), Flaw::Holes),
            ("damage behind land", Facts { part_is_damaged: true, ..counted(ocean(&[0]), 1) }, Flaw::DamagedPart),
            ("too few particles", Facts { falls_short: true, ..counted(rows(&[0]), 1) }, Flaw::FallsShort),
            ("fewer ranks than a field", beside_field(rows(&[0, 1]), 2, false), Flaw::FewerRanksThanField),
            ("a smaller dump", in_series(rows(&[0, 1]), 4, 4), Flaw::UnlikeItsSeries(4)),
            ("rows before a smaller dump", in_series(rows(&[0, 1]), 2, 1), Flaw::UnlikeItsSeries(1)),
        ] {
            assert_eq!(judge(&facts).flaw, Some(flaw), "{case}");
        }
    }
}
