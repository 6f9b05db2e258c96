//! Decides which number in a family of file names is the rank.
//!
//! A file name may hold several numbers. The rank is the one that changes the offset but not the simulation time.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use super::evidence::{self, is_distributed, is_output, samples, shows_ranks};
use super::{clocks, tile_folders};
use crate::base::names::{self, Name};
use crate::base::text;
use crate::format::scan;
use crate::format::{Signature, signature};
use crate::model::Part;
use crate::ops::provenance::{PartRecord, Provenance};
use crate::ops::session::Session;
use crate::plan::Plan;

/// A rank may be written as its place in a process grid, as in `u_2_0_1.h5`.
const MOST_NUMBERS_PER_RANK: usize = 3;

/// Gives the path of a merged file, from the path that it would have beside its parts.
pub type OutputPath<'a> = &'a (dyn Fn(&Path) -> PathBuf + Sync);

/// The numbers of a name that make up its rank.
pub struct RankNumbers {
    /// Indices into [`Name::rank_candidates`].
    pub numbers: Range<usize>,
    /// Whether the contents leave it open. The set is then refused.
    pub is_ambiguous: bool,
}

impl RankNumbers {
    fn single(number: usize) -> Self {
        Self { numbers: number..number + 1, is_ambiguous: false }
    }
}

/// Files whose names differ only in numbers.
pub struct Family<'a> {
    pub names: &'a [Name],
    pub session: &'a Session<'a>,
    pub output_path: OutputPath<'a>,
}

impl Family<'_> {
    /// `None` if the files are not parts at all.
    pub fn find_rank(&self) -> Option<RankNumbers> {
        let first = &self.names[0];
        let last = first.rank_candidates().len().checked_sub(1)?;
        if samples(self.names).any(evidence::ends_in_count_and_rank) {
            return Some(RankNumbers { numbers: last - 1..last + 1, is_ambiguous: false });
        }
        // A run on one tile has no second file to compare with.
        if first.tile_number().is_some() && tile_folders::processes_of(self.names).is_some() {
            return Some(RankNumbers::single(last));
        }
        let may_be_nested = self.names.iter().all(Name::may_be_nested_grid);
        let is_evident = first.evident_rank().is_some() && !may_be_nested;
        if is_evident && !self.pairs(last).is_empty() {
            return Some(RankNumbers::single(last));
        }
        let is_other_format = |name: &Name| signature(&name.path()) == Signature::Other && name.path().exists();
        if !first.suggests_hdf5_or_netcdf() && samples(self.names).all(is_other_format) {
            return None;
        }
        let candidates = if is_evident { last..last + 1 } else { 0..last + 1 };
        let by_pairs = || match may_be_nested {
            true if self.any_shows_ranks(0..last) => self.by_pairs(&(0..last)),
            true => self.by_pairs(&(last..last + 1)),
            false => self.by_pairs(&candidates),
        };
        (self.by_earlier_merge(&candidates))
            .or_else(by_pairs)
            .or_else(|| self.by_single_files(&candidates, is_evident))
            // Another job may have merged and deleted the files just now.
            .or_else(|| {
                samples(self.names).any(|name| !name.path().exists()).then(|| self.by_earlier_merge(&candidates))?
            })
    }

    /// Whether files that differ in one of these numbers show by their contents that they are different ranks.
    fn any_shows_ranks(&self, mut numbers: Range<usize>) -> bool {
        numbers.any(|number| evidence::any_pair_shows_ranks(&self.pairs(number), self.session))
    }

    /// The provenance of an earlier merge shows the rank, even if only one part is left.
    fn by_earlier_merge(&self, candidates: &Range<usize>) -> Option<RankNumbers> {
        let lengths = 1..=MOST_NUMBERS_PER_RANK.min(candidates.len());
        let mut choices = lengths
            .flat_map(|length| (candidates.start..=candidates.end - length).rev().map(move |at| at..at + length));
        let was_merged = |numbers: &Range<usize>, name: &Name| {
            let output = (self.output_path)(&name.without_rank(&name.rank_candidates()[numbers.clone()]));
            let Ok(Some(record)) = Provenance::read(output) else { return false };
            let without_numbers = |part: &PartRecord| {
                let name = Name::new(&text::to_path(&part.name));
                name.rank_candidates().get(numbers.clone()).map(|rank| name.replacing(rank, ""))
            };
            record.file_names().contains(names::file_name(&name.path()).as_str())
                && record.parts.iter().filter(|part| part.rank.is_some()).map(without_numbers).all_equal()
        };
        let numbers = choices.find(|numbers| samples(self.names).any(|name| was_merged(numbers, name)))?;
        Some(RankNumbers { numbers, is_ambiguous: false })
    }

    /// Finds the number in which the names of two parts of one set differ.
    fn by_pairs(&self, candidates: &Range<usize>) -> Option<RankNumbers> {
        let (session, workers) = (self.session, &self.session.workers);
        let fits = |plan: &Arc<Plan>| {
            is_distributed(plan) && (shows_ranks(plan, session) || !clocks::time_dataset_differs(plan, workers))
        };
        let fitting_plan =
            |number| self.pairs(number).iter().find_map(|pair| evidence::plan_together(pair, session).filter(fits));
        let mut fitting = candidates.clone().filter_map(|number| Some((number, fitting_plan(number)?))).collect_vec();
        let last = fitting.last()?.0;
        if fitting.len() > 1 {
            fitting.retain(|(_, plan)| clocks::small_datasets_agree(plan, workers));
        }
        let numbers = fitting.first().map_or(last, |first| first.0)..fitting.last().map_or(last, |last| last.0) + 1;
        let is_process_grid = || {
            numbers.len() == fitting.len().min(MOST_NUMBERS_PER_RANK)
                && fitting.iter().all(|(_, plan)| shows_ranks(plan, session))
        };
        let others_vary =
            || candidates.clone().any(|number| !numbers.contains(&number) && !self.pairs(number).is_empty());
        let is_certain = |plan: &Plan| {
            shows_ranks(plan, session)
                || !clocks::time_text_differs(plan) && (clocks::states_time(plan) || !others_vary())
        };
        Some(if numbers.len() == 1 && fitting.iter().all(|(_, plan)| is_certain(plan)) || is_process_grid() {
            RankNumbers { numbers, is_ambiguous: false }
        } else {
            RankNumbers { is_ambiguous: true, ..RankNumbers::single(last) }
        })
    }

    /// For a family in which no two files fit together. If one is a part even so, its set must be refused, and not
    /// passed over.
    fn by_single_files(&self, candidates: &Range<usize>, is_evident: bool) -> Option<RankNumbers> {
        let is_damaged = |name: &Name| match signature(&name.path()) {
            Signature::Hdf5 { .. } | Signature::ClassicNetcdf(_) => scan::one(&name.path()).is_err(),
            _ => name.suggests_hdf5_or_netcdf() && evidence::is_blank(&name.path()),
        };
        let (name, stated_rank) = (samples(self.names)
            .find_map(|name| Some((name, self.as_part(&name.path(), is_evident)?))))
        .or_else(|| (self.names.len() > 1 && samples(self.names).all(is_damaged)).then(|| (&self.names[0], None)))?;
        let values = name.rank_candidates().iter().map(|number| name.value(number)).collect_vec();
        let likelihood =
            |&number: &usize| (Some(values[number]) == stated_rank, !self.pairs(number).is_empty(), number);
        candidates.clone().max_by_key(likelihood).map(RankNumbers::single)
    }

    /// `Some`, with the rank that it states, if the file by itself shows that it is one of several.
    fn as_part(&self, path: &Path, is_named_as_part: bool) -> Option<Option<u64>> {
        let Ok(part) = scan::one(path) else { return is_named_as_part.then_some(None) };
        let identity = evidence::identity(&part, self.session).filter(|_| !is_output(&part))?;
        let is_incomplete_alone = || {
            self.session.plan_sample(vec![part]).map_or(self.names.len() > 1, |plan| {
                let is_rows = plan.placed.iter().all(|placed| placed.is_joined() || placed.is_replicated());
                is_distributed(&plan)
                    && (plan.shortfall.is_some() || is_rows && !plan.proved && self.may_be_of_one_step(identity.rank))
            })
        };
        (is_named_as_part || identity.count.is_some_and(|count| count > 1) || is_incomplete_alone())
            .then_some(identity.rank.and_then(|rank| rank.try_into().ok()))
    }

    /// Whether files of rows may be a faulty set, as opposed to a time series.
    fn may_be_of_one_step(&self, stated_rank: Option<i64>) -> bool {
        let paths = samples(self.names).map(Name::path).collect_vec();
        let parts = paths.iter().filter_map(|path| scan::one(path).ok()).collect_vec();
        let rank_of = |part| evidence::identity(part, self.session)?.rank;
        // Files that all state the same rank are its time steps. So are files that fit together but for a time dataset.
        let is_series = parts.len() > 1
            && (stated_rank.is_some() && parts.iter().all(|part| rank_of(part) == stated_rank)
                || evidence::plan_together(&[parts[0].path.clone(), parts[1].path.clone()], self.session)
                    .is_some_and(|plan| clocks::time_dataset_differs(&plan, &self.session.workers)));
        // A faulty part may lack objects. Files that each have objects of their own hold different things, such as species.
        let holds_all_of = |a: &Part, b: &Part| b.paths.iter().all(|path| a.paths.contains(path));
        let are_alike = |a, b| holds_all_of(a, b) || holds_all_of(b, a);
        paths.len() > 1
            && !is_series
            && !parts.iter().any(is_output)
            && parts.iter().tuple_windows().all(|(a, b)| are_alike(a, b) && clocks::attributes_agree(a, b))
    }

    /// A few pairs of files whose names differ in this number alone.
    fn pairs(&self, number: usize) -> Vec<[PathBuf; 2]> {
        evidence::sample_pairs(self.names, |name| name.replacing(&name.rank_candidates()[number..=number], "\0"))
    }
}
