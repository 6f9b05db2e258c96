//! The index of rows that are placed by global id.

mod lookup;

use std::ops::Range;
use std::sync::OnceLock;

use itertools::{Itertools, izip};

use super::{Set, Winner};
use crate::base::error::Result;
use crate::model::{Array, Datatype, IntegerType, Part};

/// Rows are looked for in blocks of this many, each of which knows its lowest and highest place.
const BLOCK: usize = 1024;
/// Marks a copy that does not count.
const GHOST: u64 = 1 << 63;
/// Marks a copy of a row that an earlier copy places.
const REPEAT: u64 = 1 << 62;

#[derive(Debug, PartialEq)]
pub struct IdIndex {
    /// The path of the dataset of ids, or what else to call the rows in a message.
    pub path: String,
    /// The parts that have rows, in rank order.
    pub parts: Vec<PartRows>,
    pub rows: u64,
    /// The lowest id of which there are only ghost copies, which means that its owner is lost.
    pub orphan: Option<i128>,
}

/// Where the rows of one part go.
#[derive(Debug, PartialEq)]
pub struct PartRows {
    /// An index into the set's parts.
    pub part: usize,
    pub places: Vec<Place>,
    /// For each block of places, the merged rows from its lowest to its highest.
    blocks: Vec<Range<u64>>,
    reach: Range<u64>,
    lookup: OnceLock<lookup::Lookup>,
}

/// The merged row of one copy, and whether the copy counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place(u64);

impl Place {
    pub const NOWHERE: Self = Self(GHOST);

    #[inline]
    pub fn new(row: u64, is_repeat: bool) -> Self {
        Self(row | if is_repeat { REPEAT } else { 0 })
    }

    #[inline]
    pub fn row(self) -> u64 {
        self.0 & !(GHOST | REPEAT)
    }

    #[inline]
    pub fn is_ghost(self) -> bool {
        self.0 & GHOST != 0
    }

    /// Whether an earlier row, of this part or a lower rank, has the same id.
    #[inline]
    pub fn is_repeat(self) -> bool {
        self.0 & REPEAT != 0
    }

    /// Whether it is a copy that counts, of one of these rows.
    #[inline]
    pub fn is_in(self, rows: &Range<u64>) -> bool {
        (self.0 & !REPEAT).wrapping_sub(rows.start) < rows.end - rows.start
    }
}

impl IdIndex {
    /// Sorts the rows by the ids in a dataset.
    pub fn new(set: &Set, path: &str, winner: Option<&Winner>) -> Result<Self> {
        let holders = set.holders(path).filter(|(_, _, ids)| !ids.is_empty()).collect_vec();
        // Signed and unsigned ids of 64 bits both keep their order when counted from the lowest of their type.
        let is_unsigned =
            holders.iter().all(|(_, _, ids)| matches!(*ids.datatype, Datatype::Integer { signed: false, .. }));
        let lowest = if is_unsigned { 0 } else { i64::MIN.into() };
        let (read, ranks) = (set.read, set.ranks);
        let columns = set.workers.map(set.workers.threads(), &holders, |&(index, part, dataset)| {
            let rows = dataset.shape.first().copied().unwrap_or(0);
            let ids = column(part, path, &read(part, path)?, rows, |id| u64::try_from(id - lowest).ok())?;
            let Some(Winner::Owner(marks) | Winner::GhostFlag(marks)) = winner else {
                return Ok(((index, ids), Vec::new()));
            };
            let owned = if let Some(Winner::Owner(_)) = winner { ranks[index].into() } else { 0 };
            let are_ghosts = column(part, marks, &read(part, marks)?, rows, |mark| Some(mark != owned))?;
            let ghosts = are_ghosts.into_iter().positions(|is_ghost| is_ghost).map(|local| (local, ids[local]));
            let ghosts = ghosts.collect_vec();
            Ok(((index, ids), ghosts))
        })?;
        let (ids, ghosts): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let index = Self::with_ghosts(path, ids, &ghosts);
        Ok(Self { orphan: index.orphan.map(|id| lowest + id), ..index })
    }

    /// Sorts the rows by ids that a convention has worked out, each list with the index of its part.
    pub fn of_ids(name: &str, ids: Vec<(usize, Vec<u64>)>) -> Self {
        Self::with_ghosts(name, ids, &[])
    }

    /// Takes the places that a convention has worked out, by the index of their part.
    pub fn of_places(name: &str, places: Vec<Vec<Place>>, rows: u64) -> Self {
        let with_rows = places.into_iter().enumerate().filter(|(_, places)| !places.is_empty());
        let parts = with_rows.map(|(part, places)| PartRows::new(part, places)).collect();
        Self { path: name.to_owned(), parts, rows, orphan: None }
    }

    /// `ghosts` has, for each list of ids, the position and the id of each copy that does not count.
    fn with_ghosts(path: &str, ids: Vec<(usize, Vec<u64>)>, ghosts: &[Vec<(usize, u64)>]) -> Self {
        let (parts, mut places): (Vec<usize>, Vec<Vec<u64>>) = ids.into_iter().unzip();
        let rows = renumber(&mut places);
        for (places, ghosts) in izip!(&mut places, ghosts) {
            ghosts.iter().for_each(|&(local, _)| places[local] |= GHOST);
        }
        let mut orphan = None;
        if places.iter().map(|places| places.len() as u64).sum::<u64>() > rows || ghosts.iter().any(|g| !g.is_empty()) {
            let mut placed = Bits::new(rows);
            for places in &mut places {
                for place in places.iter_mut().filter(|place| **place & GHOST == 0) {
                    *place |= if placed.insert(*place) { 0 } else { REPEAT };
                }
            }
            // The first ghost stands in for a lost owner.
            for (places, ghosts) in izip!(&mut places, ghosts) {
                for &(local, id) in ghosts {
                    if placed.insert(places[local] & !GHOST) {
                        places[local] &= !GHOST;
                        orphan = Some(orphan.map_or(id, |lowest: u64| lowest.min(id)));
                    }
                }
            }
        }
        let with_rows = izip!(parts, places).filter(|(_, places)| !places.is_empty());
        let parts = with_rows.map(|(part, places)| PartRows::new(part, places.into_iter().map(Place).collect()));
        Self { path: path.to_owned(), parts: parts.collect(), rows, orphan: orphan.map(i128::from) }
    }

    /// Where the rows of a part go. Empty if it has none.
    pub fn places_of(&self, part: usize) -> &[Place] {
        let found = self.parts.binary_search_by_key(&part, |rows| rows.part);
        found.map_or(&[], |position| &self.parts[position].places)
    }

    /// The copies of a merged row that count, in rank order: each as the index of a part and a row in it.
    pub fn copies_of(&self, row: u64) -> impl Iterator<Item = (usize, u64)> {
        self.parts.iter().flat_map(move |rows| {
            rows.spans_in(&(row..row + 1), 0, 1).into_iter().map(|span| (rows.part, span.start as u64))
        })
    }

    /// The first part that has a copy of a merged row.
    pub fn owner(&self, row: u64) -> Option<usize> {
        self.copies_of(row).next().map(|(part, _)| part)
    }

    /// How many other rows lie, on average, among the merged places of `together` consecutive rows of a part. It is
    /// about 0 if the parts hold ranges of ids in order, and about all rows if the ids are scattered.
    pub fn spread(&self, together: u64) -> u64 {
        let blocks = (together as usize).div_ceil(BLOCK).max(1);
        let groups = self.parts.iter().flat_map(|rows| {
            izip!(rows.blocks.chunks(blocks), rows.places.chunks(blocks.saturating_mul(BLOCK)))
                .map(|(blocks, places)| (hull(blocks.iter().cloned()), places.len() as u64))
        });
        let (weighted, copies) = groups.fold((0, 0), |(weighted, copies), (reach, count)| {
            (weighted + u128::from((reach.end - reach.start).saturating_sub(count)) * u128::from(count), copies + count)
        });
        (weighted / u128::from(copies.max(1))) as u64
    }
}

impl PartRows {
    fn new(part: usize, places: Vec<Place>) -> Self {
        let reach = |block: &[Place]| {
            hull(block.iter().filter(|place| !place.is_ghost()).map(|place| place.row()..place.row() + 1))
        };
        let blocks = places.chunks(BLOCK).map(reach).collect_vec();
        Self { part, reach: hull(blocks.iter().cloned()), places, blocks, lookup: OnceLock::new() }
    }

    /// Ranges of the part's rows that hold all its copies of the `wanted` merged rows. Each has at most `longest` rows,
    /// and passes over at most `most_skipped` unwanted ones at a time.
    pub fn spans_in(&self, wanted: &Range<u64>, most_skipped: usize, longest: usize) -> Vec<Range<usize>> {
        let touches = |reach: &Range<u64>| reach.start < wanted.end && wanted.start < reach.end;
        let mut spans: Vec<Range<usize>> = Vec::new();
        if !touches(&self.reach) {
            return spans;
        }
        let add = |spans: &mut Vec<Range<usize>>, found: Range<usize>| match spans.last_mut() {
            Some(span) if found.start - span.end <= most_skipped && found.end - span.start <= longest => {
                span.end = found.end
            }
            _ => spans.push(found),
        };
        if let Some(rows) = self.look_up(wanted) {
            rows.into_iter().for_each(|row| add(&mut spans, row..row + 1));
            return spans;
        }
        let window = (most_skipped + 1).min(longest);
        for block in self.blocks.iter().positions(touches) {
            let places = &self.places[block * BLOCK..self.places.len().min((block + 1) * BLOCK)];
            for (at, places) in izip!((block * BLOCK..).step_by(window), places.chunks(window)) {
                let is_wanted = |place: &Place| place.is_in(wanted);
                let Some(first) = places.iter().position(is_wanted) else { continue };
                let found = at + first..at + places.iter().rposition(is_wanted).unwrap_or(first) + 1;
                add(&mut spans, found);
            }
        }
        spans
    }
}

/// The shortest range that contains all these.
fn hull(ranges: impl Iterator<Item = Range<u64>>) -> Range<u64> {
    ranges.filter(|range| !range.is_empty()).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

/// Replaces each id with the number of distinct ids below it, and returns the number of all.
fn renumber(lists: &mut [Vec<u64>]) -> u64 {
    let copies: usize = lists.iter().map(Vec::len).sum();
    let (lowest, highest) = lists.iter().flatten().fold((u64::MAX, 0), |(low, high), &id| (id.min(low), id.max(high)));
    let mut count = 0;
    if copies == 0 {
        return count;
    }
    if (highest - lowest) / 64 >= copies as u64 {
        let mut sorted = Vec::with_capacity(copies);
        sorted.extend(lists.iter_mut().flatten().map(|id| (*id, id)));
        sorted.sort_unstable_by_key(|copy| copy.0);
        for alike in sorted.chunk_by_mut(|a, b| a.0 == b.0) {
            alike.iter_mut().for_each(|(_, id)| **id = count);
            count += 1;
        }
        return count;
    }
    // Ids that lie close together need no sorting: each has a bit, and each word of bits the count before it.
    let mut bits = Bits::new(highest - lowest + 1);
    lists.iter().flatten().for_each(|id| _ = bits.insert(id - lowest));
    let mut before = Vec::with_capacity(bits.0.len());
    for word in &bits.0 {
        before.push(count);
        count += u64::from(word.count_ones());
    }
    let has_gaps = count <= highest - lowest;
    lists.iter_mut().flatten().for_each(|id| {
        *id -= lowest;
        if has_gaps {
            let word = (*id / 64) as usize;
            *id = before[word] + u64::from((bits.0[word] & ((1 << (*id % 64)) - 1)).count_ones());
        }
    });
    count
}

/// A set of small numbers.
struct Bits(Vec<u64>);

impl Bits {
    fn new(limit: u64) -> Self {
        Self(vec![0; limit.div_ceil(64) as usize])
    }

    /// Whether the number is new.
    #[inline]
    fn insert(&mut self, number: u64) -> bool {
        let (word, bit) = (&mut self.0[(number / 64) as usize], 1 << (number % 64));
        std::mem::replace(word, *word | bit) & bit == 0
    }
}

/// The whole numbers of a part's dataset, one for each row. `convert` gives `None` for one that is out of range.
pub fn column<T>(
    part: &Part,
    path: &str,
    array: &Array,
    rows: u64,
    convert: impl Fn(i128) -> Option<T>,
) -> Result<Vec<T>> {
    let mut values = Vec::with_capacity(array.count());
    let push = |number: i128| convert(number).map(|value| values.push(value)).ok_or(number);
    let pushed = match IntegerType::of(&array.datatype) {
        Some(integer) => integer.try_each(array.bytes(), push),
        None => array.wide_integers().into_iter().flatten().try_for_each(push),
    };
    pushed.map_err(|number| part.fault(format_args!("the number {number} in {path} is out of range")))?;
    if values.len() as u64 != rows {
        return Err(part.fault(format_args!("{path} must hold one whole number for each of {rows} rows")));
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn close_and_distant_ids_are_numbered_in_order() {
        for (start, step, kinds) in
            [(9, 1, 70), (0, 1, 300), (u64::MAX - 64 * 300, 64, 300), (5, 1000, 300), (0, u64::MAX / 9, 10)]
        {
            let draws = (0_u64..700).map(|n| xxhash_rust::xxh3::xxh3_64(&n.to_le_bytes()) % kinds);
            let ids = draws.map(|draw| start + draw * step).collect_vec();
            let distinct = ids.iter().sorted().dedup().collect_vec();
            let mut rows = ids.chunks(300).map(<[u64]>::to_vec).collect_vec();
            assert_eq!(renumber(&mut rows), distinct.len() as u64);
            assert_eq!(rows.concat().iter().map(|&row| *distinct[row as usize]).collect_vec(), ids);
        }
    }

    #[test]
    fn only_scattered_ids_have_a_spread() {
        let index = |id: fn(u64) -> u64| IdIndex::of_ids("", vec![(0, (0..1 << 16).map(id).collect())]);
        assert_eq!(index(|row| (1 << 16) - row).spread(1), 0);
        assert!(index(|row| row * 12345 % (1 << 16)).spread(1) > 60_000);
    }
}
