//! Keeps a dataset small if most of its cells were never written.
//!
//! HDF5 stores a chunk whole or not at all, so a few scattered cells can cost any amount of space.

use crate::model::{Dataset, Dims, HashSet, Region};
use crate::plan::{Placed, Plan};

/// Chunks may hold this many times the cells that were written.
const TOLERATED_GROWTH: u64 = 2;
/// Wasting fewer bytes than this is not worth another layout.
const NEGLIGIBLE_BYTES: u64 = 64 << 10;
/// Below this size, the index of the chunks grows about as fast as the chunks shrink.
const SMALLEST_CHUNK: u64 = 512;

/// The cells of a sparse dataset that the output has to store.
pub struct SparseCells {
    boxes: Vec<Region>,
    count: u64,
    cell_size: u64,
}

impl SparseCells {
    /// `None` if storing every cell would waste little.
    pub fn find(plan: &Plan, placed: &Placed, output: &Dataset) -> Option<Self> {
        let (all, cell_size) = (output.whole().cells(), output.datatype.size() as u64);
        let count = plan.written(placed, output)?.map(|cells| cells.cells()).fold(0, u64::saturating_add);
        if !is_wasteful(all, count, cell_size, TOLERATED_GROWTH) {
            return None;
        }
        Some(Self { boxes: plan.written(placed, output)?.collect(), count, cell_size })
    }

    /// How many chunks of this shape would be stored. A chunk that large boxes share is counted for each of them.
    pub fn chunks_needed(&self, chunk: &[u64]) -> u64 {
        const MOST_LISTED: u64 = 256;
        let (mut listed, mut unlisted) = (HashSet::default(), 0_u64);
        for touched in self.boxes.iter().map(|cells| cells.on_grid(chunk)) {
            if touched.cells() <= MOST_LISTED {
                listed.extend((0..touched.cells()).map(|index| touched.cell_at(index)));
            } else {
                unlisted = unlisted.saturating_add(touched.cells());
            }
        }
        unlisted.saturating_add(listed.len() as u64)
    }

    /// How many cells those chunks would hold.
    pub fn cells_needed(&self, chunk: &[u64]) -> u64 {
        self.chunks_needed(chunk).saturating_mul(Region::whole(chunk).cells())
    }

    /// Whether chunks of this shape waste little.
    pub fn suit(&self, chunk: &[u64]) -> bool {
        !is_wasteful(self.cells_needed(chunk), self.count, self.cell_size, TOLERATED_GROWTH)
    }

    /// Halves a chunk until it wastes little, each time along the axis that saves the most.
    pub fn shrink(&self, mut chunk: Dims) -> Dims {
        while !self.suit(&chunk) && Region::whole(&chunk).cells() * self.cell_size > SMALLEST_CHUNK {
            let halves = (0..chunk.len()).filter(|&axis| chunk[axis] > 1).map(|axis| {
                let mut half = chunk.clone();
                half[axis] = half[axis].div_ceil(2);
                half
            });
            let Some(best) = halves.min_by_key(|half| self.cells_needed(half)) else { break };
            chunk = best;
        }
        chunk
    }
}

/// Whether storing `stored` cells without compression would make the output far larger than the `sources`. No chunk
/// shape helps if the user has chosen it, or if unwritten cells must read as another value than the fill value.
pub fn needs_compression(stored: u64, sources: &[&Dataset]) -> bool {
    let in_parts = sources.iter().flat_map(|source| source.written()).map(|cells| cells.cells());
    let in_parts = in_parts.fold(0, u64::saturating_add);
    let cell_size = sources.first().map_or(0, |source| source.datatype.size() as u64);
    is_wasteful(stored, in_parts, cell_size, 2 * TOLERATED_GROWTH)
}

fn is_wasteful(stored: u64, written: u64, cell_size: u64, growth: u64) -> bool {
    stored > written.saturating_mul(growth) && (stored - written).saturating_mul(cell_size) > NEGLIGIBLE_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_shrink_until_they_fit_the_written_cells() {
        let cases: [(&[u64], &[u64], &[u64]); 3] = [
            (&[0, 0], &[512, 512], &[512, 512]),
            (&[0, 7], &[1 << 16, 1], &[512, 2]),
            (&[7, 0], &[1, 1 << 16], &[2, 512]),
        ];
        for (start, shape, expected) in cases {
            let written = Region::at(start, shape);
            let sparse = SparseCells { count: written.cells(), boxes: vec![written], cell_size: 8 };
            assert_eq!(sparse.shrink(Dims::from_slice(&[512, 512])).as_slice(), expected);
        }
    }
}
