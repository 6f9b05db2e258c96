//! Contiguous datasets: each tile is filled in memory and written with one call, and libhdf5 takes no part.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::{Copier, Jobs, Sink, TileGrid};
use crate::base::error::Result;
use crate::base::team::Team;
use crate::base::{progress, sys};
use crate::engine::gather::{Canvas, Scratch};
use crate::model::Tree;

/// Members' shares of the file meet only at multiples of this, so that no two nodes ever cache the same page.
pub const OWNERSHIP_STEP: u64 = 4 << 20;

/// Where the last contiguous data in the file ends.
pub fn end(tree: &Tree, offsets: &[Option<u64>]) -> u64 {
    let ends =
        tree.objects.iter().zip(offsets).filter_map(|(object, &offset)| Some(offset? + object.dataset()?.bytes()));
    ends.max().unwrap_or(0)
}

/// This member's share of a file of so many bytes.
pub fn owned_bytes(team: Team, length: u64) -> Range<u64> {
    let steps = team.share(length.div_ceil(OWNERSHIP_STEP), 0);
    steps.start * OWNERSHIP_STEP..steps.end * OWNERSHIP_STEP
}

impl Copier<'_> {
    pub(super) fn copy_spans(&self, team: Team, offsets: &[Option<u64>], sink: &Sink) -> Result<()> {
        let plan = &*self.gather.plan;
        let share = owned_bytes(team, end(&plan.tree, offsets));
        // The part of the bytes from `start` on that is this member's, counted from there.
        let owned = |start: u64, length: u64| {
            let [first, end] = [share.start, share.end].map(|edge| edge.saturating_sub(start).min(length));
            first..end
        };
        let mut jobs = Jobs::default();
        for placed in &plan.placed {
            let (Some(offset), dataset) = (offsets[placed.object], self.output.dataset(placed)) else { continue };
            let (bytes, size) = (owned(offset, dataset.bytes()), dataset.datatype.size() as u64);
            if !bytes.is_empty() {
                let grid = TileGrid::in_place(plan, placed, dataset);
                let tiles = grid.holding(bytes.start / size..bytes.end.div_ceil(size));
                jobs.add(placed, grid, tiles);
            }
        }
        self.workers.run(jobs.threads(self.workers), jobs.count(), |(buffer, scratch): &mut (Vec<u8>, Scratch), job| {
            progress::check(self.progress)?;
            let Some((placed, tile)) = jobs.get(job) else { return Ok(()) };
            let dataset = self.output.dataset(placed);
            let (size, length) = (dataset.datatype.size(), tile.cells() as usize * dataset.datatype.size());
            if buffer.len() < length {
                *buffer = sys::large_buffer(length);
            }
            self.gather.fill(placed, &tile, &mut Canvas::new(&mut buffer[..length], &tile.shape(), size), scratch)?;
            let start = offsets[placed.object].unwrap_or(0) + dataset.whole().index_of(&tile.start) * size as u64;
            let mine = owned(start, length as u64);
            let written = sink.file.write_all_at(&buffer[mine.start as usize..mine.end as usize], start + mine.start);
            written.map_err(|cause| self.unwritable(cause))?;
            self.wrote(sink, mine.end - mine.start);
            self.progress.advanced(mine.end - mine.start);
            Ok(())
        })
    }
}
