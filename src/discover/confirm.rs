//! Decides which number in a family of names is the rank: the one that moves the piece while time stands still.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::error::Result;
use crate::h5::{Signature, signature};
use crate::model::Part;
use crate::names::{self, Name};
use crate::plan::{Arrangement, Origin, Plan};
use crate::provenance::{self, Provenance};
use crate::session::Session;
use crate::{progress, scan, text};

/// The pairs of files that are tried for each number, so that a few damaged ones do not hide a set.
const SAMPLES: usize = 4;
/// As much of a classic netCDF file as is searched for the marks of a decomposition.
const CLASSIC_HEADER: u64 = 64 << 10;

type Target<'a> = &'a (dyn Fn(&Path) -> PathBuf + Sync);
/// The parts of each set, by the name that its merged file would have beside them.
type Sets = BTreeMap<PathBuf, Vec<PathBuf>>;

/// Also returns the files that are in no set. `target` says where a merged file really goes.
pub fn group(files: Vec<PathBuf>, session: &Session, target: Target) -> Result<(Sets, Vec<PathBuf>)> {
    let (mut sets, mut others) = (Sets::new(), Vec::new());
    let mut add = |name: &Name, rank: Option<Vec<Range<usize>>>| match rank {
        Some(rank) => sets.entry(name.without_rank(&rank)).or_default().push(text::to_path(&name.text)),
        None => others.push(text::to_path(&name.text)),
    };
    let names = files.iter().sorted_by_cached_key(|path| names::natural_order(path)).map(|path| Name::new(path));
    if let Some(pattern) = &session.pattern {
        names.for_each(|name| add(&name, pattern.find_rank(&name)));
        return Ok((sets, others));
    }
    let families = names.into_group_map_by(|name| name.replacing(&name.rank_candidates(), "\0"));
    let families = families.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).map(|(_, names)| names).collect_vec();
    let verdicts = session.workers.for_files(&families, |names| {
        progress::check(session.progress)?;
        Ok(Family { names, session, target }.rank())
    })?;
    for (names, rank) in families.iter().zip(verdicts) {
        names.iter().for_each(|name| add(name, rank.map(|rank| vec![name.rank_candidates()[rank].clone()])));
    }
    Ok((sets, others))
}

/// Files whose names differ only in numbers.
struct Family<'a> {
    names: &'a [Name],
    session: &'a Session<'a>,
    target: Target<'a>,
}

impl Family<'_> {
    /// Which of the names' candidates is the rank, if the files are parts at all.
    fn rank(&self) -> Option<usize> {
        let first = &self.names[0];
        let last = first.rank_candidates().len().checked_sub(1)?;
        let samples = spread(self.names).map(|name| (name, text::to_path(&name.text))).collect_vec();
        let is_evident = first.evident_rank().is_some();
        if is_evident && !self.pairs(last).is_empty() {
            return Some(last);
        }
        if !first.has_hdf5_extension() && samples.iter().all(|(_, path)| signature(path) == Signature::Other) {
            return None;
        }
        let numbers = if is_evident { last..=last } else { 0..=last };
        // An earlier merge has settled it, even if only one part is left.
        let was_merged = |number: &usize| {
            samples.iter().any(|(name, path)| {
                let output = (self.target)(&name.without_rank(&name.rank_candidates()[*number..=*number]));
                matches!(Provenance::read(output), Ok(Some(record)) if record.names().contains(provenance::file_name(path).as_str()))
            })
        };
        let numbers = numbers.rev();
        (numbers.clone().find(was_merged))
            .or_else(|| {
                numbers.clone().find(|&number| {
                    self.pairs(number).iter().any(|pair| self.plan(pair).is_some_and(|plan| is_distributed(&plan)))
                })
            })
            .or_else(|| {
                // No two files go together. If one is a part even so, it must be refused, not passed over.
                let (name, stated) =
                    samples.iter().find_map(|(name, path)| Some((name, self.stands_as_part(path, is_evident)?)))?;
                let values = name.rank_candidates().iter().map(|number| name.value(number)).collect_vec();
                numbers.max_by_key(|&number| (Some(values[number]) == stated, !self.pairs(number).is_empty(), number))
            })
    }

    /// A few pairs of files that differ in this number alone.
    fn pairs(&self, number: usize) -> Vec<[PathBuf; 2]> {
        let others = |name: &&Name| name.replacing(&name.rank_candidates()[number..=number], "\0");
        let lines = self.names.iter().into_group_map_by(others).into_iter().sorted_by(|a, b| a.0.cmp(&b.0));
        let pairs = lines.flat_map(|(_, line)| line.into_iter().tuple_windows().map(|(a, b)| [a, b])).collect_vec();
        spread(&pairs).map(|pair| pair.map(|name| text::to_path(&name.text))).collect()
    }

    fn plan(&self, paths: &[PathBuf]) -> Option<Plan> {
        let parts: Vec<Part> =
            paths.iter().map(|path| scan::one(path).ok().filter(is_no_output)).collect::<Option<_>>()?;
        self.session.plan_sample(parts).ok()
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
            self.session
                .plan_sample(vec![part])
                .map_or(self.names.len() > 1, |plan| plan.shortfall.is_some() && is_distributed(&plan))
        };
        (name_says_so || identity.count.is_some_and(|count| count > 1) || is_short())
            .then_some(identity.rank.and_then(|rank| rank.try_into().ok()))
    }
}

fn is_no_output(part: &Part) -> bool {
    part.attribute("/", provenance::ATTRIBUTE).is_none()
}

fn is_distributed(plan: &Plan) -> bool {
    plan.placed
        .iter()
        .any(|placed| !matches!(placed.origin, Origin::Pieces { arrangement: Arrangement::Replicated, .. }))
}

/// A few items from all over a list.
fn spread<T>(items: &[T]) -> impl Iterator<Item = &T> {
    items.iter().step_by(items.len().div_ceil(SAMPLES).max(1))
}
