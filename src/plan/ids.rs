//! The index of rows that are placed by global id.

use std::ops::Range;

use crate::convention::{Set, Winner};
use crate::error::Result;
use crate::model::{Datatype, Part};

/// Rows are looked for in blocks of this many, each of which knows its lowest and highest place.
const BLOCK: usize = 1024;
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
        // Each id, with its copy's index in `places`.
        let (mut copies, mut parts) = (Vec::<(u64, u64)>::new(), Vec::new());
        for (index, part, dataset) in holders() {
            let (rows, first) = (dataset.shape.first().copied().unwrap_or(0), copies.len());
            let marks = winner.map(|(Winner::Owner(marks) | Winner::GhostFlag(marks))| column(set, part, marks, rows));
            let (ids, marks) = (column(set, part, path, rows)?, marks.transpose()?);
            let owned = if let Some(Winner::Owner(_)) = winner { set.ranks[index].into() } else { 0 };
            for (local, &id) in ids.iter().enumerate() {
                let out_of_range = |_| part.fault(format_args!("the id {id} in {path} is out of range"));
                let mark = if marks.as_ref().is_some_and(|marks| marks[local] != owned) { GHOST } else { 0 };
                copies.push((u64::try_from(id - lowest).map_err(out_of_range)?, (first + local) as u64 | mark));
            }
            parts.push((index, first..copies.len()));
        }
        copies.sort_unstable_by_key(|copy| copy.0);
        let (mut places, mut rows, mut orphan) = (vec![GHOST; copies.len()], 0, None);
        for alike in copies.chunk_by(|a, b| a.0 == b.0) {
            let (id, best) = alike.iter().fold(alike[0], |best, copy| best.min(*copy));
            let repeats = alike.iter().filter(|copy| copy.1 != best && copy.1 & GHOST == 0);
            repeats.for_each(|copy| places[copy.1 as usize] = rows | REPEAT);
            places[(best & !GHOST) as usize] = rows;
            orphan = orphan.or((best & GHOST != 0).then_some(lowest + i128::from(id)));
            rows += 1;
        }
        let reach = |block: &[u64]| {
            let rows = block.iter().filter(|&place| place & GHOST == 0).map(|place| place & !REPEAT);
            rows.map(|row| row..row + 1).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
        };
        let blocks = places.chunks(BLOCK).map(reach).collect();
        Ok(Self { path: path.to_owned(), parts, places, blocks, rows, orphan })
    }

    /// Each part that has any of these output rows, with its copies of them in its own order.
    pub fn rows_in(&self, wanted: Range<u64>) -> impl Iterator<Item = (usize, Vec<Row>)> {
        self.parts.iter().filter_map(move |(part, mine)| {
            let mut rows = Vec::new();
            for block in mine.start / BLOCK..mine.end.div_ceil(BLOCK) {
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

fn column(set: &Set, part: &Part, path: &str, rows: u64) -> Result<Vec<i128>> {
    let values = (set.read)(part, path)?.wide_integers().filter(|values| values.len() as u64 == rows);
    values.ok_or_else(|| part.fault(format_args!("{path} must hold one whole number for each of {rows} rows")))
}
