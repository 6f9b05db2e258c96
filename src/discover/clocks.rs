//! Tells the steps of one rank from the ranks of one step, by what the files say of the time.
//!
//! Rows say nothing of their place, so the files of one rank fit together as well as those of one step do.

use std::sync::Arc;

use itertools::Itertools;

use crate::gather::{Gather, Route, Scratch};
use crate::model::{Datatype, Part, path};
use crate::plan::Plan;
use crate::workers::Workers;

/// A replicated dataset up to this size may be the time.
const LARGEST_CLOCK: u64 = 4 << 10;

fn is_clock(name: &str) -> bool {
    ["time", "step", "cycle", "iter"].iter().any(|word| name.to_lowercase().contains(word))
}

/// Whether the files share something that is named like a time, and whether they differ in such a text.
pub fn by_name(plan: &Plan) -> (bool, bool) {
    let attributes =
        plan.tree.objects.iter().flat_map(|object| object.attributes.iter().map(|attribute| &*attribute.name));
    let datasets = plan.placed.iter().filter(|placed| placed.is_replicated()).map(|placed| plan.path(placed));
    let differ = plan.differing.keys().any(|key| key.rsplit_once('@').is_some_and(|(_, name)| is_clock(name)));
    (plan.step.is_some() || attributes.chain(datasets).any(is_clock), differ)
}

/// The names of the small replicated datasets that differ. A plan compares only attributes.
fn differing_datasets<'a>(plan: &'a Arc<Plan>, workers: &Workers) -> impl Iterator<Item = &'a str> + use<'a> {
    let (gather, mut scratch) = (Gather::new(plan.clone(), Route::Tuned, workers), Scratch::default());
    let clocks = plan.placed.iter().filter(|placed| placed.is_replicated());
    clocks
        .filter(|placed| (1..=LARGEST_CLOCK).contains(&plan.dataset(placed).bytes()))
        .filter(move |placed| gather.read(placed, &plan.dataset(placed).whole(), &mut scratch).is_err())
        .map(|placed| path::name(plan.path(placed)))
}

/// Whether all datasets agree that could be a time.
pub fn datasets_agree(plan: &Arc<Plan>, workers: &Workers) -> bool {
    differing_datasets(plan, workers).next().is_none()
}

/// Whether a dataset differs that is named like a time.
pub fn a_dataset_ticks(plan: &Arc<Plan>, workers: &Workers) -> bool {
    differing_datasets(plan, workers).any(is_clock)
}

/// Whether two files may be of one step: those of their attributes agree that are named like a time, or, where there
/// is none, all that are numbers.
pub fn attributes_agree(a: &Part, b: &Part) -> bool {
    let numbers = a.entries().flat_map(|(path, object)| object.attributes.iter().map(move |mine| (path, mine)));
    let numbers = numbers.filter(|(_, mine)| !matches!(*mine.value.datatype, Datatype::Text { .. }));
    let verdicts =
        numbers.filter_map(|(path, mine)| Some((&mine.name, mine.value.means_same(b.attribute(path, &mine.name)?))));
    verdicts.max_set_by_key(|(name, _)| is_clock(name)).iter().all(|&(_, agrees)| agrees)
}
