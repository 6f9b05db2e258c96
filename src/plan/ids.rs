//! The index of rows that are placed by global id.

use std::ops::Range;

use itertools::Itertools;

use crate::convention::{Set, Winner};
use crate::error::Result;
use crate::model::Part;

pub struct IdIndex {
    /// The distinct ids, ascending, as their distance from `lowest`: one for each row of the output.
    ids: Vec<u64>,
    lowest: i128,
    /// For each part with ids: its index, its number of rows, and the copies that count, by output row.
    pub parts: Vec<(usize, u64, Vec<Row>)>,
    /// The lowest id of which there are only ghost copies, which means that its owner is lost.
    pub orphan: Option<i128>,
}

#[derive(Clone, Copy)]
pub struct Row {
    /// In the output.
    pub global: u64,
    /// In the part.
    pub local: u64,
}

/// Sorts by id, with the copies that count first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Copy {
    id: u64,
    is_ghost: bool,
    holder: u32,
    local: u64,
}

impl IdIndex {
    pub fn new(set: &Set, path: &str, winner: Option<&Winner>) -> Result<Self> {
        let (mut copies, mut parts) = (Vec::new(), Vec::new());
        // Signed and unsigned ids of 64 bits both keep their order when counted from the lowest of their type.
        let is_unsigned = set.holders(path).all(|(_, _, ids)| {
            ids.is_empty() || matches!(*ids.datatype, crate::model::Datatype::Integer { signed: false, .. })
        });
        let lowest = if is_unsigned { 0 } else { i64::MIN.into() };
        for (index, part, dataset) in set.holders(path).filter(|(_, _, dataset)| !dataset.is_empty()) {
            let rows = dataset.shape.first().copied().unwrap_or(0);
            let (ids, holder) = (column(set, part, path, rows)?, parts.len() as u32);
            let marks = winner
                .map(|(Winner::Owner(marks) | Winner::GhostFlag(marks))| column(set, part, marks, rows))
                .transpose()?;
            let owned = if let Some(Winner::Owner(_)) = winner { set.ranks[index].into() } else { 0 };
            for (local, &id) in ids.iter().enumerate() {
                let id = u64::try_from(id - lowest)
                    .map_err(|_| part.fault(format_args!("the id {id} in {path} is out of range")))?;
                copies.push(Copy {
                    id,
                    is_ghost: marks.as_ref().is_some_and(|marks| marks[local] != owned),
                    holder,
                    local: local as u64,
                });
            }
            parts.push((index, rows, Vec::with_capacity(rows as usize)));
        }
        copies.sort_unstable_by_key(|copy| (copy.id, copy.is_ghost));
        let (mut ids, mut orphan) = (Vec::new(), None);
        for alike in copies.chunk_by(|a, b| a.id == b.id) {
            let (best, global) = (alike[0], ids.len() as u64);
            for copy in alike.iter().take_while(|copy| copy.is_ghost == best.is_ghost).take(if best.is_ghost {
                1
            } else {
                usize::MAX
            }) {
                parts[copy.holder as usize].2.push(Row { global, local: copy.local });
            }
            orphan = orphan.or(best.is_ghost.then_some(lowest + i128::from(best.id)));
            ids.push(best.id);
        }
        Ok(Self { ids, lowest, parts, orphan })
    }

    pub fn rows(&self) -> u64 {
        self.ids.len() as u64
    }

    pub fn id(&self, row: u64) -> i128 {
        self.lowest + i128::from(self.ids[row as usize])
    }

    /// Each part that has any of these output rows, with its copies of them.
    pub fn rows_in(&self, wanted: Range<u64>) -> impl Iterator<Item = (usize, Vec<Row>)> {
        self.parts.iter().filter_map(move |(part, _, rows)| {
            let [first, end] = [wanted.start, wanted.end].map(|edge| rows.partition_point(|row| row.global < edge));
            (first < end).then(|| (*part, rows[first..end].iter().copied().collect_vec()))
        })
    }
}

fn column(set: &Set, part: &Part, path: &str, rows: u64) -> Result<Vec<i128>> {
    let values = (set.read)(part, path)?.wide_integers().filter(|values| values.len() as u64 == rows);
    values.ok_or_else(|| part.fault(format_args!("{path} must hold one whole number for each of {rows} rows")))
}
