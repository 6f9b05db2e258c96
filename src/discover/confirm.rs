//! Decides which number in a family of names is the rank: the one that moves the piece while time stands still.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use super::{FoundSet, clocks};
use crate::error::{Error, Result};

use crate::h5::{Signature, signature};
use crate::model::Part;
use crate::names::{self, Name};
use crate::plan::{Arrangement, Origin, Placed, Plan};
use crate::provenance::{self, Provenance};
use crate::session::Session;
use crate::{progress, scan, sys, text};

/// The pairs of files that are tried for each number, so that a few damaged ones do not hide a set.
const SAMPLES: usize = 4;
/// As much of a classic netCDF file as is searched for the marks of a decomposition.
const CLASSIC_HEADER: u64 = 64 << 10;
/// A rank may be written as its place in a process grid, as in `u_2_0_1.h5`.
const MOST_NUMBERS_A_RANK: usize = 3;

type Target<'a> = &'a (dyn Fn(&Path) -> PathBuf + Sync);

/// Which of a name's candidates make the rank.
struct Verdict {
    numbers: Range<usize>,
    is_doubtful: bool,
}

impl From<usize> for Verdict {
    fn from(number: usize) -> Self {
        Self { numbers: number..number + 1, is_doubtful: false }
    }
}

/// The sets, each with the name that its merged file would have beside its parts, and the files that are in no set.
/// `target` says where a merged file really goes.
pub fn group(files: Vec<PathBuf>, session: &Session, target: Target) -> Result<(Vec<FoundSet>, Vec<PathBuf>)> {
    let (mut sets, mut others) = (BTreeMap::new(), Vec::new());
    let mut add = |name: &Name, rank: Option<Vec<Range<usize>>>, is_doubtful: bool| {
        let Some(output) = rank.map(|rank| name.without_rank(&rank)) else { return others.push(name.path()) };
        // Parts that are named in different ways are different sets, even if their merged names are the same.
        let new = || FoundSet { fault: is_doubtful.then(|| doubt(name)), ..FoundSet::new(output.clone(), Vec::new()) };
        sets.entry((text::from_path(&output), name.skeleton())).or_insert_with(new).parts.push(name.path());
    };
    let names = files.iter().sorted_by_cached_key(|path| names::natural_order(path)).map(|path| Name::new(path));
    if let Some(pattern) = &session.pattern {
        names.for_each(|name| add(&name, pattern.find_rank(&name), false));
    } else {
        let families = names.into_group_map_by(|name| name.replacing(&name.rank_candidates(), "\0"));
        let families = families.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).map(|(_, names)| names).collect_vec();
        let verdicts = session.workers.for_files(&families, |names| {
            progress::check(session.progress)?;
            Ok(Family { names, session, target }.rank())
        })?;
        for (name, verdict) in
            families.iter().zip(&verdicts).flat_map(|(names, verdict)| names.iter().map(move |name| (name, verdict)))
        {
            let rank = verdict.as_ref().map(|verdict| name.rank_candidates()[verdict.numbers.clone()].to_vec());
            add(name, rank, verdict.as_ref().is_some_and(|verdict| verdict.is_doubtful));
        }
    }
    let mut sets = sets.into_values().collect_vec();
    // A pattern may match the outputs of an earlier run as well.
    if session.pattern.is_some() {
        let is_merged = session.workers.for_files(&sets, |set| Ok(Provenance::is_in(&set.parts[0])))?;
        for (set, _) in sets.iter_mut().zip(is_merged).filter(|(_, is_merged)| *is_merged) {
            others.extend(set.parts.extract_if(.., |part| Provenance::is_in(part)));
        }
        sets.retain(|set| !set.parts.is_empty());
    }
    Ok((sets, others))
}

fn doubt(name: &Name) -> Error {
    let path = name.path();
    Error::inconsistent(format_args!("more than one number in {} could be the rank, or none", path.display()))
        .about(&path)
        .hint("the files state neither rank nor step; say which is which, as in --pattern 'base_{rank}_{step}.h5'")
}

/// Files whose names differ only in numbers.
struct Family<'a> {
    names: &'a [Name],
    session: &'a Session<'a>,
    target: Target<'a>,
}

impl Family<'_> {
    /// `None` if the files are not parts at all.
    fn rank(&self) -> Option<Verdict> {
        let first = &self.names[0];
        let last = first.rank_candidates().len().checked_sub(1)?;
        let is_evident = first.evident_rank().is_some();
        if is_evident && !self.pairs(last).is_empty() {
            return Some(last.into());
        }
        let is_foreign = |name: &Name| signature(&name.path()) == Signature::Other && name.path().exists();
        if !first.has_hdf5_extension() && spread(self.names).all(is_foreign) {
            return None;
        }
        let numbers = if is_evident { last..last + 1 } else { 0..last + 1 };
        (self.as_merged_before(&numbers))
            .or_else(|| self.by_pairs(&numbers))
            .or_else(|| self.by_single_files(&numbers, is_evident))
            // Another job may have merged and deleted them just now.
            .or_else(|| {
                spread(self.names).any(|name| !name.path().exists()).then(|| self.as_merged_before(&numbers))?
            })
    }

    /// An earlier merge settles it, even if only one part is left.
    fn as_merged_before(&self, numbers: &Range<usize>) -> Option<Verdict> {
        let lengths = 1..=MOST_NUMBERS_A_RANK.min(numbers.len());
        let mut runs =
            lengths.flat_map(|length| (numbers.start..=numbers.end - length).rev().map(move |at| at..at + length));
        let was_merged = |run: &Range<usize>, name: &Name| {
            let output = (self.target)(&name.without_rank(&name.rank_candidates()[run.clone()]));
            let Ok(Some(record)) = Provenance::read(output) else { return false };
            let rest = |part: &provenance::PartRecord| {
                let name = Name::new(&text::to_path(&part.name));
                name.rank_candidates().get(run.clone()).map(|rank| name.replacing(rank, ""))
            };
            record.file_names().contains(names::file_name(&name.path()).as_str())
                && record.parts.iter().filter(|part| part.rank.is_some()).map(rest).all_equal()
        };
        let numbers = runs.find(|run| spread(self.names).any(|name| was_merged(run, name)))?;
        Some(Verdict { numbers, is_doubtful: false })
    }

    /// The number in which two files differ that go together.
    fn by_pairs(&self, candidates: &Range<usize>) -> Option<Verdict> {
        let workers = &self.session.workers;
        let fits = |plan: &Arc<Plan>| {
            is_distributed(plan)
                && (moves_a_block(plan) || self.states_ranks(plan) || !clocks::a_dataset_ticks(plan, workers))
        };
        let plan = |number| Some((number, self.pairs(number).iter().find_map(|pair| self.sample(pair).filter(fits))?));
        let mut fitting = candidates.clone().filter_map(plan).collect_vec();
        let last = fitting.last()?.0;
        if fitting.len() > 1 {
            fitting.retain(|(_, plan)| clocks::datasets_agree(plan, workers));
        }
        let numbers = fitting.first().map_or(last, |first| first.0)..fitting.last().map_or(last, |last| last.0) + 1;
        let is_grid = || {
            numbers.len() == fitting.len().min(MOST_NUMBERS_A_RANK)
                && fitting.iter().all(|(_, plan)| moves_a_block(plan))
        };
        let others_vary =
            || candidates.clone().any(|number| !numbers.contains(&number) && !self.pairs(number).is_empty());
        let is_certain = |plan: &Plan| {
            let (agree, differ) = clocks::by_name(plan);
            moves_a_block(plan) || self.states_ranks(plan) || !differ && (agree || !others_vary())
        };
        Some(if numbers.len() == 1 && fitting.iter().all(|(_, plan)| is_certain(plan)) || is_grid() {
            Verdict { numbers, is_doubtful: false }
        } else {
            Verdict { is_doubtful: true, ..last.into() }
        })
    }

    /// No two files go together. If one is a part even so, it must be refused, not passed over.
    fn by_single_files(&self, numbers: &Range<usize>, is_evident: bool) -> Option<Verdict> {
        let is_damaged = |name: &Name| match signature(&name.path()) {
            Signature::Hdf5 { .. } => scan::one(&name.path()).is_err(),
            _ => name.has_hdf5_extension() && is_blank(&name.path()),
        };
        let (name, stated) = (spread(self.names)
            .find_map(|name| Some((name, self.stands_as_part(&name.path(), is_evident)?))))
        .or_else(|| (self.names.len() > 1 && spread(self.names).all(is_damaged)).then(|| (&self.names[0], None)))?;
        let values = name.rank_candidates().iter().map(|number| name.value(number)).collect_vec();
        let merit = |&number: &usize| (Some(values[number]) == stated, !self.pairs(number).is_empty(), number);
        numbers.clone().max_by_key(merit).map(Verdict::from)
    }

    /// Whether files of rows are a set in which no two go together, and not a series.
    fn may_be_of_one_step(&self, rank: Option<i64>) -> bool {
        let paths = spread(self.names).map(Name::path).collect_vec();
        let parts = paths.iter().filter_map(|path| scan::one(path).ok()).collect_vec();
        // Files that all state one rank are its steps, and so are those that fit together but for a dataset of time.
        let is_series = parts.len() > 1
            && (rank.is_some()
                || self
                    .sample(&[parts[0].path.clone(), parts[1].path.clone()])
                    .is_some_and(|plan| clocks::a_dataset_ticks(&plan, &self.session.workers)));
        paths.len() > 1
            && !is_series
            && parts.iter().all(is_no_output)
            && parts.iter().tuple_windows().all(|(a, b)| a.paths == b.paths && clocks::attributes_agree(a, b))
    }

    /// A few pairs of files that differ in this number alone.
    fn pairs(&self, number: usize) -> Vec<[PathBuf; 2]> {
        let others = |name: &&Name| name.replacing(&name.rank_candidates()[number..=number], "\0");
        let lines = self.names.iter().into_group_map_by(others).into_iter().sorted_by(|a, b| a.0.cmp(&b.0));
        let pairs = lines.flat_map(|(_, line)| line.into_iter().tuple_windows().map(|(a, b)| [a, b])).collect_vec();
        spread(&pairs).map(|pair| pair.map(Name::path)).collect()
    }

    fn sample(&self, paths: &[PathBuf]) -> Option<Arc<Plan>> {
        let parts: Vec<Part> =
            paths.iter().map(|path| scan::one(path).ok().filter(is_no_output)).collect::<Option<_>>()?;
        self.session.plan_sample(parts).ok().map(Arc::new)
    }

    fn states_ranks(&self, plan: &Plan) -> bool {
        let read = |part: &Part, path: &str| self.session.read_whole(part, path);
        let identity =
            self.session.conventions.detect(&plan.parts).and_then(|found| found.identify(&plan.parts[0], &read));
        identity.is_ok_and(|identity| identity.rank.is_some())
    }

    /// `Some`, with the rank that it states, if the file by itself shows that it is one of several.
    fn stands_as_part(&self, path: &Path, name_says_so: bool) -> Option<Option<u64>> {
        if signature(path) == Signature::ClassicNetcdf {
            let mut header = Vec::new();
            std::fs::File::open(path).and_then(|file| file.take(CLASSIC_HEADER).read_to_end(&mut header)).ok()?;
            return (name_says_so || crate::convention::is_marked_as_part(&header)).then_some(None);
        }
        let Ok(part) = scan::one(path) else { return name_says_so.then_some(None) };
        let convention =
            self.session.conventions.detect(std::slice::from_ref(&part)).ok().filter(|_| is_no_output(&part))?;
        let identity =
            convention.identify(&part, &|part, path| self.session.read_whole(part, path)).unwrap_or_default();
        let is_short = || {
            self.session.plan_sample(vec![part]).map_or(self.names.len() > 1, |plan| {
                let is_rows = plan.placed.iter().all(|placed| placed.is_joined() || placed.is_replicated());
                is_distributed(&plan)
                    && (plan.shortfall.is_some() || is_rows && !plan.proved && self.may_be_of_one_step(identity.rank))
            })
        };
        (name_says_so || identity.count.is_some_and(|count| count > 1) || is_short())
            .then_some(identity.rank.and_then(|rank| rank.try_into().ok()))
    }
}

fn is_no_output(part: &Part) -> bool {
    part.attribute("/", provenance::ATTRIBUTE).is_none()
}

/// As a full quota or a crash leaves a file.
fn is_blank(path: &Path) -> bool {
    let mut head = Vec::new();
    sys::open_to_read(path).and_then(|(file, _)| file.take(512).read_to_end(&mut head)).is_ok()
        && head.iter().all(|&byte| byte == 0)
}

fn is_distributed(plan: &Plan) -> bool {
    !plan.placed.iter().all(Placed::is_replicated)
}

/// Whether the files' own metadata puts them in different places.
fn moves_a_block(plan: &Plan) -> bool {
    plan.placed.iter().any(|placed| match &placed.origin {
        Origin::Pieces { coverage, arrangement: Arrangement::Blocks { .. } } => {
            !coverage.pieces.iter().map(|piece| &piece.region.start).all_equal()
        }
        _ => false,
    })
}

/// A few items from all over a list.
fn spread<T>(items: &[T]) -> impl Iterator<Item = &T> {
    items.iter().step_by(items.len().div_ceil(SAMPLES).max(1))
}
