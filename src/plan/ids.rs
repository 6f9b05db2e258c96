//! The index of rows that are placed by global id.

use std::ops::Range;

use itertools::{Itertools, izip};

use crate::base::error::Result;
use crate::convention::{Set, Winner};
use crate::model::{Datatype, Part};

/// Rows are looked for in blocks of this many, each of which knows its lowest and highest place.
const BLOCK: usize = 1024;
/// The blocks whose rows are handed out together.
const BATCH: usize = 64;
/// Marks a copy that does not count.
const GHOST: u64 = 1 << 63;
/// Marks a copy of a row that an earlier copy places.
const REPEAT: u64 = 1 << 62;

pub struct IdIndex {
    /// The path of the dataset of ids.
    pub path: String,
    /// Each part with ids, and its stretch of `places`.
    pub parts: Vec<(usize, Range<usize>)>,
    /// For each row of each part in turn: its row in the output, with marks.
    places: Vec<u64>,
    blocks: Vec<Range<u64>>,
    pub rows: u64,
    /// The lowest id of which there are only ghost copies, which means that its owner is lost.
    pub orphan: Option<i128>,
}

/// A copy that counts.
#[derive(Clone, Copy, Default)]
pub struct Row {
    /// In the part.
    pub local: u64,
    place: u64,
}

impl Row {
    /// In the output.
    pub fn global(self) -> u64 {
        self.place & !REPEAT
    }

    /// Whether an earlier row, of this part or a lower rank, has the same id.
    pub fn is_repeat(self) -> bool {
        self.place & REPEAT != 0
    }
}

impl IdIndex {
    pub fn new(set: &Set, path: &str, winner: Option<&Winner>) -> Result<Self> {
        let holders = || set.holders(path).filter(|(_, _, ids)| !ids.is_empty());
        // Signed and unsigned ids of 64 bits both keep their order when counted from the lowest of their type.
        let is_unsigned = holders().all(|(_, _, ids)| matches!(*ids.datatype, Datatype::Integer { signed: false, .. }));
        let lowest = if is_unsigned { 0 } else { i64::MIN.into() };
        let (mut places, mut ghosts, mut parts) = (Vec::new(), Vec::new(), Vec::new());
        for (index, part, dataset) in holders() {
            let (rows, first) = (dataset.shape.first().copied().unwrap_or(0), places.len());
            let marks = winner.map(|(Winner::Owner(marks) | Winner::GhostFlag(marks))| column(set, part, marks, rows));
            let (ids, marks) = (column(set, part, path, rows)?, marks.transpose()?);
            for id in ids {
                let out_of_range = |_| part.fault(format_args!("the id {id} in {path} is out of range"));
                places.push(u64::try_from(id - lowest).map_err(out_of_range)?);
            }
            let owned = if let Some(Winner::Owner(_)) = winner { set.ranks[index].into() } else { 0 };
            ghosts.extend(marks.into_iter().flatten().positions(|mark| mark != owned).map(|local| first + local));
            parts.push((index, first..places.len()));
        }
        let ghost_ids = ghosts.iter().map(|&at| places[at]).collect_vec();
        let rows = renumber(&mut places);
        ghosts.iter().for_each(|&at| places[at] |= GHOST);
        let mut placed = Bits::new(rows);
        for place in places.iter_mut().filter(|place| **place & GHOST == 0) {
            *place |= if placed.insert(*place) { 0 } else { REPEAT };
        }
        // The first ghost stands in for a lost owner.
        let orphans = izip!(ghosts, ghost_ids).filter(|&(at, _)| placed.insert(places[at] & !GHOST)).collect_vec();
        orphans.iter().for_each(|&(at, _)| places[at] &= !GHOST);
        let orphan = orphans.iter().map(|&(_, id)| lowest + i128::from(id)).min();
        let reach = |block: &[u64]| {
            let rows = block.iter().filter(|&place| place & GHOST == 0).map(|place| place & !REPEAT);
            rows.map(|row| row..row + 1).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
        };
        let blocks = places.chunks(BLOCK).map(reach).collect();
        Ok(Self { path: path.to_owned(), parts, places, blocks, rows, orphan })
    }

    /// The copies of these output rows, in batches of one part each, in the order of the parts and of their rows.
    pub fn rows_in(&self, wanted: Range<u64>) -> impl Iterator<Item = (usize, Vec<Row>)> {
        let batches = self.parts.iter().flat_map(|(part, mine)| {
            let blocks = mine.start / BLOCK..mine.end.div_ceil(BLOCK);
            blocks.clone().step_by(BATCH).map(move |first| (part, mine, first..blocks.end.min(first + BATCH)))
        });
        batches.filter_map(move |(part, mine, blocks)| {
            let mut rows = Vec::new();
            for block in blocks {
                if self.blocks[block].end <= wanted.start || wanted.end <= self.blocks[block].start {
                    continue;
                }
                let mut found = rows.len();
                rows.resize(found + BLOCK, Row::default());
                for at in mine.start.max(block * BLOCK)..mine.end.min((block + 1) * BLOCK) {
                    // Without a branch, which scattered ids would make unpredictable.
                    rows[found] = Row { local: (at - mine.start) as u64, place: self.places[at] };
                    found += usize::from(rows[found].global().wrapping_sub(wanted.start) < wanted.end - wanted.start);
                }
                rows.truncate(found);
            }
            (!rows.is_empty()).then_some((*part, rows))
        })
    }

    /// The part whose copy an output row takes.
    pub fn owner(&self, row: u64) -> Option<usize> {
        self.rows_in(row..row + 1).next().map(|(part, _)| part)
    }
}

/// Replaces each id with the number of distinct ids below it, and returns the number of all.
fn renumber(ids: &mut [u64]) -> u64 {
    let Some((lowest, highest)) = ids.iter().copied().minmax().into_option() else { return 0 };
    let mut count = 0;
    if (highest - lowest) / 64 >= ids.len() as u64 {
        let sorted = ids.iter().copied().zip(0..).sorted_unstable_by_key(|copy: &(u64, usize)| copy.0);
        for alike in sorted.as_slice().chunk_by(|a, b| a.0 == b.0) {
            alike.iter().for_each(|&(_, at)| ids[at] = count);
            count += 1;
        }
        return count;
    }
    // Ids that lie close together need no sorting: each has a bit, and each word of bits the count before it.
    let mut bits = Bits::new(highest - lowest + 1);
    ids.iter().for_each(|id| _ = bits.insert(id - lowest));
    let mut before = Vec::with_capacity(bits.0.len());
    for word in &bits.0 {
        before.push(count);
        count += u64::from(word.count_ones());
    }
    let has_gaps = count <= highest - lowest;
    for id in ids {
        *id -= lowest;
        if has_gaps {
            let word = (*id / 64) as usize;
            *id = before[word] + u64::from((bits.0[word] & ((1 << (*id % 64)) - 1)).count_ones());
        }
    }
    count
}

/// A set of small numbers.
struct Bits(Vec<u64>);

impl Bits {
    fn new(limit: u64) -> Self {
        Self(vec![0; limit.div_ceil(64) as usize])
    }

    /// Whether the number is new.
    fn insert(&mut self, number: u64) -> bool {
        let (word, bit) = (&mut self.0[(number / 64) as usize], 1 << (number % 64));
        std::mem::replace(word, *word | bit) & bit == 0
    }
}

fn column(set: &Set, part: &Part, path: &str, rows: u64) -> Result<Vec<i128>> {
    let values = (set.read)(part, path)?.wide_integers().filter(|values| values.len() as u64 == rows);
    values.ok_or_else(|| part.fault(format_args!("{path} must hold one whole number for each of {rows} rows")))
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
            let (distinct, mut rows) = (ids.iter().sorted().dedup().collect_vec(), ids.clone());
            assert_eq!(renumber(&mut rows), distinct.len() as u64);
            assert_eq!(rows.iter().map(|&row| *distinct[row as usize]).collect_vec(), ids);
        }
    }
}
