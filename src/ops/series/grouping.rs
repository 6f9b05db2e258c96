//! Sorts dumps into series. A number in their names counts the time, unless it tells apart dumps of the same time.

use std::ops::Range;
use std::path::Path;

use itertools::Itertools;

use super::{Clock, Dump, Series};
use crate::base::names::{self, Name};
use crate::ops::session::Session;

/// A dump, and its name from the folder of the run.
type Named = (Name, Dump);

pub fn group(dumps: Vec<Dump>, folder: &Path, session: &Session) -> Vec<Series> {
    let name = |dump: &Dump| Name::new(dump.path().strip_prefix(folder).unwrap_or(dump.path()));
    let in_order = dumps.into_iter().sorted_by_cached_key(|dump| names::natural_order(dump.path()));
    let families = in_order.map(|dump| (name(&dump), dump)).into_group_map_by(|(name, _)| name.series());
    let all = families.into_values().flat_map(|family| split(family, session));
    let series = all.map(|(name, dumps)| Series { name, dumps });
    series.sorted_by(|a, b| a.name.cmp(&b.name)).collect()
}

/// The names in a family differ only in numbers.
fn split(family: Vec<Named>, session: &Session) -> Vec<(String, Vec<Dump>)> {
    let first = &family[0].0;
    let varies = |&number: &usize| !family.iter().map(|(name, _)| name.value(&name.numbers[number])).all_equal();
    let varying = (0..first.numbers.len()).filter(varies).collect_vec();
    // As in `d02`, `tile3` and `ions2`. Dumps that differ in a lone bare number are a series whatever times they state.
    let is_in_word = |number: usize| first.text[..first.numbers[number].start].ends_with(char::is_alphabetic);
    let may_be_label = |number: usize| varying.len() > 1 || is_in_word(number);
    let mut in_time = varying.clone();
    in_time.retain(|&number| !(may_be_label(number) && leaves_time_unchanged(&family, number, session)));
    if in_time.is_empty() {
        // A series keeps its name when its second dump arrives.
        let steps = 0..first.numbers.len() - usize::from(first.may_be_nested_grid());
        in_time.extend(steps.last().filter(|last| !varying.contains(last)));
    }
    let places =
        |name: &Name| in_time.iter().map(|&number| name.numbers[number].clone()).collect::<Vec<Range<usize>>>();
    let numbered = |(name, dump): Named| {
        let number = places(&name).iter().map(|place| name.value(place)).all_equal_value().ok();
        (name.replacing(&places(&name), "*"), dump.numbered(number))
    };
    family.into_iter().map(numbered).into_group_map().into_iter().collect()
}

/// Whether two dumps whose names differ in this number alone state the same time.
fn leaves_time_unchanged(family: &[Named], number: usize, session: &Session) -> bool {
    let alike = family.iter().into_group_map_by(|(name, _)| name.replacing(&name.numbers[number..=number], "\0"));
    let pair = alike.iter().filter(|(_, dumps)| dumps.len() > 1).min_by_key(|(rest, _)| *rest);
    let start = |(_, dump): &Named| {
        let clock = Clock::of(dump, session).ok()?;
        Some((clock.start()?, clock.units))
    };
    pair.is_some_and(|(_, dumps)| start(dumps[0]).is_some_and(|time| Some(time) == start(dumps[dumps.len() - 1])))
}
