//! What the contents of one or two files show about the set that they may belong to.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use crate::base::names::Name;
use crate::base::sys;
use crate::convention::Placement;
use crate::convention::{self, Identity};
use crate::format::scan;
use crate::model::{PROVENANCE, Part};
use crate::ops::session::Session;
use crate::plan::{Placed, Plan};

/// So many files, or pairs of files, are tried, so that a few damaged ones do not hide a set.
const SAMPLES: usize = 4;

/// A few items from all over a list.
pub fn samples<T>(items: &[T]) -> impl Iterator<Item = &T> {
    items.iter().step_by(items.len().div_ceil(SAMPLES).max(1))
}

/// A few pairs of files whose names are the same but for one number. `rest` gives a name without that number.
pub fn sample_pairs(names: &[Name], rest: impl Fn(&Name) -> String) -> Vec<[PathBuf; 2]> {
    let groups = names.iter().into_group_map_by(|name| rest(name)).into_iter().sorted_by(|a, b| a.0.cmp(&b.0));
    let pairs = groups.flat_map(|(_, group)| group.into_iter().tuple_windows().map(|(a, b)| [a, b])).collect_vec();
    samples(&pairs).map(|pair| pair.map(Name::path)).collect()
}

/// The plan of these files alone, if they can be parts of one set.
pub fn plan_together(paths: &[PathBuf], session: &Session) -> Option<Arc<Plan>> {
    let scan_part = |path: &PathBuf| scan::one(path).ok().filter(|part| !is_output(part));
    session.plan_sample(paths.iter().map(scan_part).collect::<Option<_>>()?).ok().map(Arc::new)
}

/// Whether the contents of the planned files, and not only their names, make them different ranks.
pub fn shows_ranks(plan: &Plan, session: &Session) -> bool {
    has_different_offsets(plan) || identity(&plan.parts[0], session).is_some_and(|identity| identity.rank.is_some())
}

/// Whether the contents of any of these pairs make its files different ranks of one set.
pub fn any_pair_shows_ranks(pairs: &[[PathBuf; 2]], session: &Session) -> bool {
    let mut plans = pairs.iter().filter_map(|pair| plan_together(pair, session));
    plans.any(|plan| is_distributed(&plan) && shows_ranks(&plan, session))
}

/// The rank and the count that a file states, or `None` if no convention recognises the file.
pub fn identity(part: &Part, session: &Session) -> Option<Identity> {
    let convention = session.conventions.detect(std::slice::from_ref(part)).ok()?;
    Some(convention.identify(part, &|part, path| session.read_whole(part, path)).unwrap_or_default())
}

/// Whether the last two numbers of a name both belong to the rank, as in Exodus's `out.e.16.03`.
pub fn ends_in_count_and_rank(name: &Name) -> bool {
    name.count_and_rank().is_some()
        && scan::one(&name.path()).is_ok_and(|part| convention::is_named_as_exodus_part(&part) && !is_output(&part))
}

pub fn is_output(part: &Part) -> bool {
    part.attribute("/", PROVENANCE).is_some()
}

pub fn is_distributed(plan: &Plan) -> bool {
    !plan.placed.iter().all(Placed::is_replicated)
}

/// Whether the files' own metadata puts their blocks in different places.
pub fn has_different_offsets(plan: &Plan) -> bool {
    let blocks = plan.placed.iter().filter(|placed| matches!(placed.placement, Placement::Blocks(_)));
    blocks
        .filter_map(Placed::coverage)
        .any(|coverage| !coverage.pieces.iter().map(|piece| &piece.region.start).all_equal())
}

/// Whether a file is empty or starts with zeros, as after a full quota or a crash.
pub fn is_blank(path: &Path) -> bool {
    first_bytes(path, 512).is_some_and(|bytes| bytes.iter().all(|&byte| byte == 0))
}

fn first_bytes(path: &Path, most: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    sys::open_to_read(path).and_then(|(file, _)| file.take(most).read_to_end(&mut bytes)).ok()?;
    Some(bytes)
}
