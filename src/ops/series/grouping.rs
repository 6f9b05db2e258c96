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
    let all = families(dumps, folder).flat_map(|family| split(family, session));
    let series = all.map(|(name, dumps)| Series { name, dumps });
    series.sorted_by(|a, b| a.name.cmp(&b.name)).collect()
}

fn split(family: Vec<Named>, session: &Session) -> Vec<(String, Vec<Dump>)> {
    let (first, varying) = (&family[0].0, varying_numbers(&family));
    // As in `d02`, `tile3` and `ions2`. Dumps that differ in a lone bare number are a series whatever times they state.
    let is_in_word = |number: usize| first.text[..first.numbers[number].start].ends_with(char::is_alphabetic);
    let may_be_label = |number: usize| varying.len() > 1 || is_in_word(number);
    let keeps_time = |number| pair(&family, number).and_then(|pair| have_same_time(pair, session)) == Some(true);
    let mut in_time = varying.clone();
    in_time.retain(|&number| !(may_be_label(number) && keeps_time(number)));
    if in_time.is_empty() {
        // A series keeps its name when its second dump arrives.
        let steps = 0..first.numbers.len() - usize::from(first.may_be_nested_grid());
        in_time.extend(steps.last().filter(|&last| !varying.contains(&last) && !is_in_word(last)));
    }
    let places =
        |name: &Name| in_time.iter().map(|&number| name.numbers[number].clone()).collect::<Vec<Range<usize>>>();
    let numbered = |(name, dump): Named| {
        let number = places(&name).iter().map(|place| name.value(place)).all_equal_value().ok();
        (name.replacing(&places(&name), "*"), dump.numbered(number))
    };
    family.into_iter().map(numbered).into_group_map().into_iter().collect()
}

/// Whether each number that varies in the names changes the time. If not, files that no convention recognises may be
/// the parts of an unknown layout, and must not be stacked as if they were dumps.
pub fn differ_in_time(dumps: &[Dump], session: &Session) -> bool {
    families(dumps.to_vec(), Path::new("/")).all(|family| {
        let ends = [&family[0].1, &family[family.len() - 1].1];
        let pairs = varying_numbers(&family).into_iter().map(|number| pair(&family, number).unwrap_or(ends));
        pairs.into_iter().all(|pair| have_same_time(pair, session) == Some(false))
    })
}

/// The dumps whose names differ only in numbers, each list in the order of those.
fn families(dumps: Vec<Dump>, folder: &Path) -> impl Iterator<Item = Vec<Named>> {
    let name = |dump: &Dump| Name::new(dump.path().strip_prefix(folder).unwrap_or(dump.path()));
    let in_order = dumps.into_iter().sorted_by_cached_key(|dump| names::natural_order(dump.path()));
    in_order.map(|dump| (name(&dump), dump)).into_group_map_by(|(name, _)| name.series()).into_values()
}

fn varying_numbers(family: &[Named]) -> Vec<usize> {
    let varies = |&number: &usize| !family.iter().map(|(name, _)| name.value(&name.numbers[number])).all_equal();
    (0..family[0].0.numbers.len()).filter(varies).collect()
}

/// Two dumps whose names differ in this number alone.
fn pair(family: &[Named], number: usize) -> Option<[&Dump; 2]> {
    let alike = family.iter().into_group_map_by(|(name, _)| name.replacing(&name.numbers[number..=number], "\0"));
    let (_, dumps) = alike.into_iter().filter(|(_, dumps)| dumps.len() > 1).min_by(|a, b| a.0.cmp(&b.0))?;
    Some([&dumps[0].1, &dumps[dumps.len() - 1].1])
}

/// `None` unless both state a time.
fn have_same_time(pair: [&Dump; 2], session: &Session) -> Option<bool> {
    let [first, second] = pair.map(|dump| {
        let clock = Clock::of(dump, session).ok()?;
        Some((clock.start()?, clock.units))
    });
    Some(first? == second?)
}
