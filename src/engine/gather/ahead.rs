//! Reads the small slabs of several variables with one call per part.
//!
//! In a classic file, the slabs of all record variables alternate. Reading variable by variable would take a call for
//! each slab, or read every record once for each variable.

use std::ops::Range;

use super::plain::PlainArray;
use super::{Gather, PartDataset, ReadPath, Scratch};
use crate::base::error::Result;
use crate::model::{HashMap, IndexMap, Region};
use crate::plan::Placed;

/// Stretches of parts that one worker holds in memory.
#[derive(Default)]
pub struct ReadAhead {
    bytes: Vec<u8>,
    /// By the key of a part: a stretch of its file, and where that starts in `bytes`.
    stretches: HashMap<usize, (Range<u64>, usize)>,
}

impl ReadAhead {
    pub fn get(&self, key: usize, wanted: Range<u64>) -> Option<&[u8]> {
        let (held, at) = self.stretches.get(&key)?;
        let is_held = held.start <= wanted.start && wanted.end <= held.end;
        is_held
            .then(|| &self.bytes[at + (wanted.start - held.start) as usize..][..(wanted.end - wanted.start) as usize])
    }
}

/// What is wanted of one part.
struct Demand<'a> {
    source: PartDataset<'a>,
    /// From the first wanted byte to the last.
    stretch: Range<u64>,
    bytes: u64,
    slabs: u64,
}

impl Gather {
    /// Prepares `scratch` for filling all these regions, with at most `room` bytes.
    pub fn read_ahead(&self, wanted: &[(&Placed, &Region)], room: u64, scratch: &mut Scratch) -> Result<()> {
        let ahead = &mut scratch.ahead;
        ahead.stretches.clear();
        if wanted.len() < 2 || self.reader.read_path() != ReadPath::Tuned {
            return Ok(());
        }
        let mut used = 0;
        for Demand { source, stretch, bytes, slabs } in self.demands(wanted)? {
            let length = stretch.end - stretch.start;
            // The stretch may also hold ghost cells, and variables that are left out.
            let is_dense = length <= 2 * bytes + slabs * self.reader.cheap_gap / 16;
            if slabs > 1 && bytes / slabs < self.plan.budget.good_read() && is_dense && used as u64 + length <= room {
                let end = used + length as usize;
                ahead.bytes.resize(ahead.bytes.len().max(end), 0);
                self.reader.read_bytes(source, stretch.start, &mut ahead.bytes[used..end])?;
                ahead.stretches.insert(source.key, (stretch, used));
                used = end;
            }
        }
        Ok(())
    }

    fn demands(&self, wanted: &[(&Placed, &Region)]) -> Result<impl Iterator<Item = Demand<'_>>> {
        let mut demands: IndexMap<usize, Demand> = IndexMap::default();
        for &(placed, region) in wanted {
            let pieces = placed.coverage().map(|coverage| coverage.touching(region)).into_iter().flatten();
            let pieces =
                pieces.map(|(piece, common)| Ok((self.source(placed, piece)?, placed.in_part(piece, &common))));
            for share in pieces.chain(self.shares_of_all_rows(placed, region).into_iter().map(Ok)) {
                let (source, local) = share?;
                let Some(array) = PlainArray::of(source.dataset) else { continue };
                let stretch = array.bytes_of(&local);
                let demand = demands.entry(source.key).or_insert(Demand {
                    source,
                    stretch: stretch.clone(),
                    bytes: 0,
                    slabs: 0,
                });
                demand.stretch = demand.stretch.start.min(stretch.start)..demand.stretch.end.max(stretch.end);
                demand.bytes += local.cells() * source.dataset.datatype.size() as u64;
                demand.slabs += if source.dataset.max_shape.is_some() { local.length(0) } else { 1 };
            }
        }
        Ok(demands.into_values())
    }
}
