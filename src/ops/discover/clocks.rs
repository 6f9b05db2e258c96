//! Tells the steps of one rank from the ranks of one step, by what the files say of the time.
//!
//! Particle lists store no offset, so their contents cannot show which number in a name is the rank. The files of one
//! rank then fit together as well as the files of one step do.

use std::sync::Arc;

use itertools::Itertools;

use crate::base::workers::Workers;
use crate::engine::gather::{Gather, ReadPath, Scratch};
use crate::model::{Datatype, Part, path};
use crate::plan::Plan;

/// A replicated dataset up to this size may be the time.
const LARGEST_CLOCK: u64 = 4 << 10;

const CLOCK_WORDS: [&str; 6] = ["time", "date", "step", "cycle", "iter", "iteration"];
/// Codes join these to a clock word without a separator, as in `nstep`, `istep`, `simtime` and WRF's `XTIME`.
const CLOCK_PREFIXES: [&str; 10] = ["", "n", "i", "k", "x", "num", "sim", "cur", "time", "date"];

/// Whether a name has a whole word for the time, as `simTime` and `n_step` do and `limiter` does not.
pub fn is_clock(name: &str) -> bool {
    words(name).iter().any(|word| {
        let mut stems = CLOCK_PREFIXES.iter().filter_map(|prefix| word.strip_prefix(prefix));
        word == "timestamp" || stems.any(|stem| CLOCK_WORDS.contains(&stem.strip_suffix('s').unwrap_or(stem)))
    })
}

/// The words of a name in snake case or camel case, in lower case.
fn words(name: &str) -> Vec<String> {
    let letters = name.as_bytes();
    let mut words = vec![String::new()];
    for (at, letter) in letters.iter().enumerate() {
        let follows_lower_case = at > 0 && letters[at - 1].is_ascii_lowercase();
        let precedes_lower_case = letters.get(at + 1).is_some_and(u8::is_ascii_lowercase);
        if !letter.is_ascii_alphabetic() || letter.is_ascii_uppercase() && (follows_lower_case || precedes_lower_case) {
            words.push(String::new());
        }
        if let Some(word) = words.last_mut().filter(|_| letter.is_ascii_alphabetic()) {
            word.push(letter.to_ascii_lowercase().into());
        }
    }
    words
}

/// Whether the files share an attribute or a dataset that is named like a time.
pub fn states_time(plan: &Plan) -> bool {
    let attributes =
        plan.tree.objects.iter().flat_map(|object| object.attributes.iter().map(|attribute| &*attribute.name));
    let datasets = plan.placed.iter().filter(|placed| placed.is_replicated()).map(|placed| plan.path(placed));
    plan.step.is_some() || attributes.chain(datasets).any(is_clock)
}

/// Whether the files differ in a text attribute that is named like a time. A plan allows most text to differ.
pub fn time_text_differs(plan: &Plan) -> bool {
    plan.differing.keys().any(|key| key.rsplit_once('@').is_some_and(|(_, name)| is_clock(name)))
}

/// The names of the small replicated datasets that differ. A plan compares only attributes.
fn differing_datasets<'a>(plan: &'a Arc<Plan>, workers: &Workers) -> impl Iterator<Item = &'a str> + use<'a> {
    let (gather, mut scratch) = (Gather::new(plan.clone(), ReadPath::Tuned, workers), Scratch::default());
    let clocks = plan.placed.iter().filter(|placed| placed.is_replicated());
    clocks
        .filter(|placed| (1..=LARGEST_CLOCK).contains(&plan.dataset(placed).bytes()))
        .filter(move |placed| gather.read(placed, &plan.dataset(placed).whole(), &mut scratch).is_err())
        .map(|placed| path::name(plan.path(placed)))
}

/// Whether the files agree in every dataset that is small enough to be a time.
pub fn small_datasets_agree(plan: &Arc<Plan>, workers: &Workers) -> bool {
    differing_datasets(plan, workers).next().is_none()
}

/// Whether the files differ in a dataset that is named like a time.
pub fn time_dataset_differs(plan: &Arc<Plan>, workers: &Workers) -> bool {
    differing_datasets(plan, workers).any(is_clock)
}

/// Whether two files may be of one step. Their numeric attributes that are named like a time must agree. If they have
/// none, all their numeric attributes must.
pub fn attributes_agree(a: &Part, b: &Part) -> bool {
    let numbers = a.entries().flat_map(|(path, object)| object.attributes.iter().map(move |mine| (path, mine)));
    let numbers = numbers.filter(|(_, mine)| !matches!(*mine.value.datatype, Datatype::Text { .. }));
    let verdicts =
        numbers.filter_map(|(path, mine)| Some((&mine.name, mine.value.means_same(b.attribute(path, &mine.name)?))));
    verdicts.max_set_by_key(|(name, _)| is_clock(name)).iter().all(|&(_, agrees)| agrees)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_words_make_a_clock() {
        let clocks = "time Time TIME date sim_time simTime vsStep MPITime Step#3 timestep nstep ncycle n_iter \
                      iteration /scales/sim_time times datetime timestamp time2";
        for name in clocks.split_whitespace() {
            assert!(is_clock(name), "{name}");
        }
        for name in ["limiter", "slope_limiter", "Jupiter", "writer", "update", "validated", "recycle", "lifetime", ""]
        {
            assert!(!is_clock(name), "{name}");
        }
    }
}
