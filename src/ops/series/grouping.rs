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
    let all = families(dumps, folder).flat_map(|family| runs(family, session)).flat_map(|run| split(run, session));
    let series = all.map(|(name, dumps)| Series { name, dumps });
    series.sorted_by(|a, b| a.name.cmp(&b.name)).collect()
}

/// Separates simulations that lie side by side, as in `run1/` and `run2/`. With adaptive time steps, no two of their
/// dumps have the same time. What tells them from the segments of one run is that the next starts before the last ends.
fn runs(family: Vec<Named>, session: &Session) -> Vec<Vec<Named>> {
    let first = &family[0].0;
    let [number, _, ..] = varying_numbers(&family)[..] else { return vec![family] };
    let label = |(name, _): &Named| name.value(&name.numbers[number]);
    let second = family.partition_point(|named| label(named) == label(&family[0]));
    let is_in_folder = !first.file_numbers().contains(&first.numbers[number]);
    let may_be_label = (is_in_folder || is_in_word(first, number)) && !family.iter().map(label).all_unique();
    let overlap = || match [second - 1, second].map(|at| start(&family[at].1, session)) {
        [Some((end, units)), Some((next, next_units))] => units == next_units && next < end,
        // Without times, the sign is that the later numbers start again, unless those are its decimals.
        [None, None] => !follows_point(first, number + 1) && pair(&family, number).is_some(),
        _ => false,
    };
    if !(may_be_label && overlap()) {
        return vec![family];
    }
    family.into_iter().into_group_map_by(label).into_values().flat_map(|run| runs(run, session)).collect()
}

fn split(mut family: Vec<Named>, session: &Session) -> Vec<(String, Vec<Dump>)> {
    let fraction = fraction(&family);
    if let Some(fraction) = fraction {
        family.sort_by_cached_key(|(name, _)| {
            let before = name.numbers[..fraction].iter().map(|number| name.value(number)).collect_vec();
            (before, name.text[name.numbers[fraction].clone()].to_owned())
        });
    }
    let (first, varying) = (&family[0].0, varying_numbers(&family));
    // Dumps that differ in a lone bare number are a series whatever times they state.
    let may_be_label = |number: usize| varying.len() > 1 || is_in_word(first, number);
    let keeps_time = |number| pair(&family, number).and_then(|pair| have_same_time(pair, session)) == Some(true);
    let mut in_time = varying.clone();
    in_time.retain(|&number| !(may_be_label(number) && keeps_time(number)));
    if in_time.is_empty() {
        // A series keeps its name when its second dump arrives.
        let count = first.numbers.len();
        let steps = count - first.file_numbers().len()..count - usize::from(first.may_be_nested_grid());
        in_time.extend(steps.last().filter(|&last| !varying.contains(&last) && !is_in_word(first, last)));
    }
    let places =
        |name: &Name| in_time.iter().map(|&number| name.numbers[number].clone()).collect::<Vec<Range<usize>>>();
    let numbered = |(name, dump): Named| {
        let number = places(&name).iter().map(|place| name.value(place)).all_equal_value().ok();
        (name.replacing(&places(&name), "*"), dump.numbered(number.filter(|_| fraction.is_none())))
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

/// As in `d02`, `tile3` and `ions2`.
fn is_in_word(name: &Name, number: usize) -> bool {
    name.text[..name.numbers[number].start].ends_with(char::is_alphabetic)
}

/// Whether only a point lies between this number and the one before it.
fn follows_point(name: &Name, number: usize) -> bool {
    &name.text[name.numbers[number - 1].end..name.numbers[number].start] == "."
}

/// The number that holds the decimals of a time, if sorting it as an integer would put `t0.5` before `t0.25`.
fn fraction(family: &[Named]) -> Option<usize> {
    let (first, varying) = (&family[0].0, varying_numbers(family));
    let last = *varying.last()?;
    let whole = last.checked_sub(1)?;
    let digits = family.iter().map(|(name, _)| &name.text[name.numbers[last].clone()]);
    // Unlike a counter, decimals of varying length are written without trailing zeros.
    let is_decimal = follows_point(first, last)
        && (varying.contains(&whole) || first.value(&first.numbers[whole]) == 0)
        && !digits.clone().map(str::len).all_equal()
        && digits.clone().all(|digits| digits == "0" || !digits.ends_with('0'));
    is_decimal.then_some(last)
}

/// Two dumps whose names differ in this number alone.
fn pair(family: &[Named], number: usize) -> Option<[&Dump; 2]> {
    let alike = family.iter().into_group_map_by(|(name, _)| name.replacing(&name.numbers[number..=number], "\0"));
    let (_, dumps) = alike.into_iter().filter(|(_, dumps)| dumps.len() > 1).min_by(|a, b| a.0.cmp(&b.0))?;
    Some([&dumps[0].1, &dumps[dumps.len() - 1].1])
}

/// `None` unless both state a time.
fn have_same_time(pair: [&Dump; 2], session: &Session) -> Option<bool> {
    let [first, second] = pair.map(|dump| start(dump, session));
    Some(first? == second?)
}

/// The first time that a dump states, and its units.
fn start(dump: &Dump, session: &Session) -> Option<(f64, Option<String>)> {
    let clock = Clock::of(dump, session).ok()?;
    Some((clock.start()?, clock.units))
}
