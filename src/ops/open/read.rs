//! Fills a caller's buffer with a selection: in tiles, on several threads, through the gather that merging uses.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use itertools::izip;
use smallvec::smallvec;

use super::slice::Lattice;
use crate::base::error::{Result, caught};
use crate::base::progress::Progress;
use crate::base::workers::{Workers, lock};
use crate::base::{progress, sys};
use crate::engine::gather::{Canvas, Gather, ReadPath, RowStrategy, Scratch, Unit};
use crate::model::{Dataset, Dims, Region, strides};
use crate::ops::session::Session;
use crate::plan::{Placed, Plan};

const CHUNKS_KEPT_BETWEEN_READS: u64 = 32 << 20;
/// The bytes of the largest tile, unless one chunk is larger.
const LARGEST_TILE: u64 = 4 << 20;
/// The most bytes that a tile goes through to get its cells, which bounds the wait for a cancellation.
const COSTLIEST_TILE: u64 = 32 << 20;
/// The largest box that is read whole to take cells from it in steps. It stays in the processor's cache.
const LARGEST_SAMPLED_BOX: u64 = 256 << 10;

/// The parts of an open set, ready to be read.
pub struct OpenParts {
    pub gather: Gather,
    workers: Workers,
    threads: usize,
    /// Less work than this many bytes is not worth a thread.
    cheapest_tile: u64,
    reads_running: AtomicUsize,
}

/// Turns the units of some cells into those of another type.
pub type Convert<'a, U> = &'a (dyn Fn(Vec<U>) -> Result<Vec<U>> + Sync);

impl OpenParts {
    pub fn new(plan: Arc<Plan>, session: &Session) -> Self {
        let workers = &session.workers;

        Self {
            gather: Gather::new(plan, ReadPath::of(session.options), workers),
            threads: workers.threads(),
            workers: workers.with_new_pool(),
            cheapest_tile: if workers.storage_is_slow() { 16 << 10 } else { 256 << 10 },
            reads_running: AtomicUsize::new(0),
        }
    }

    /// `to` has the same number of units for each pick.
    pub fn read<U: Unit>(
        &self,
        placed: &Placed,
        lattice: &Lattice,
        to: &mut [U],
        convert: Option<Convert<U>>,
        progress: &dyn Progress,
    ) -> Result<()> {
        if to.is_empty() {
            return Ok(());
        }
        let dataset = self.gather.plan.dataset(placed);
        self.reads_running.fetch_add(1, Relaxed);
        let result = caught(|| Read { source: self, placed, dataset, lattice, progress }.run(to, convert));
        if self.reads_running.fetch_sub(1, Relaxed) == 1 || result.is_err() {
            // A chunk that could not be read is cached as that error, and may be readable next time.
            self.gather.reader.rest(if result.is_ok() { CHUNKS_KEPT_BETWEEN_READS } else { 0 });
        }
        result
    }
}

/// The threads that all open sets share, since a host may keep hundreds of sets open.
fn pool(like: &Workers) -> Workers {
    static POOL: Mutex<Option<(u32, Workers)>> = Mutex::new(None);
    let (mut pool, process) = (lock(&POOL), std::process::id());
    // A forked child has none of its parent's threads, to work with or to stop.
    std::mem::forget(pool.take_if(|(owner, _)| *owner != process));
    pool.get_or_insert_with(|| (process, like.with_new_pool())).1.clone()
}

struct Read<'a> {
    source: &'a OpenParts,
    placed: &'a Placed,
    dataset: &'a Dataset,
    lattice: &'a Lattice,
    progress: &'a dyn Progress,
}

/// One thread's buffers.
#[derive(Default)]
struct Buffers<U> {
    scratch: Scratch,
    sampled: Vec<U>,
}

impl Read<'_> {
    fn run<U: Unit>(&self, to: &mut [U], convert: Option<Convert<U>>) -> Result<()> {
        let (whole, tile) = (self.lattice.whole(), self.tile());
        let (stored_width, width) = (U::width(&self.dataset.datatype), to.len() / whole.cells() as usize);
        let mut inner_axes = izip!(&tile, &self.lattice.shape).skip_while(|(tile, _)| **tile == 1).skip(1);
        let is_direct = convert.is_none() && inner_axes.all(|(tile, whole)| tile == whole);
        let queue = Mutex::new((whole.grid_boxes(&tile).filter_map(|tile| tile.intersection(&whole)), to));
        self.progress.planned(whole.cells() * self.cell_bytes());
        pool(&self.source.workers).run(
            self.source.threads,
            whole.on_grid(&tile).cells(),
            |buffers: &mut Buffers<U>, _| {
                // Tiles that follow each other in the caller's buffer are cut off it and filled in place.
                let (picks, own) = {
                    let (tiles, rest) = &mut *lock(&queue);
                    let Some(picks) = tiles.next() else { return Ok(()) };
                    let own = is_direct.then(|| rest.split_off_mut(..picks.cells() as usize * width)).flatten();
                    (picks, own)
                };
                if let Some(own) = own {
                    U::as_bytes(own).into_iter().for_each(sys::map_pages);
                    self.fill(&picks, &mut Canvas::new(own, &picks.shape(), width), buffers)?;
                } else {
                    let mut units = vec![U::default(); picks.cells() as usize * stored_width];
                    self.fill(&picks, &mut Canvas::new(&mut units, &picks.shape(), stored_width), buffers)?;
                    let units = convert.unwrap_or(&Ok)(units)?;
                    let mut queue = lock(&queue);
                    let mut all = Canvas::new(queue.1, &self.lattice.shape, width);
                    all.narrowed(&whole, &picks).copy_from(&units, &picks, &picks);
                }
                self.progress.advanced(picks.cells() * self.cell_bytes());
                Ok(())
            },
        )
    }

    fn cell_bytes(&self) -> u64 {
        self.dataset.datatype.size() as u64
    }

    /// About the bytes that are gone through to get all picks, with the gaps between them.
    fn cost(&self) -> u64 {
        let (cell, cheap_gap) = (self.cell_bytes(), self.source.gather.reader.cheap_gap);
        let Some((&picks, step, length)) = izip!(&self.lattice.shape, &self.lattice.step, &self.dataset.shape).last()
        else {
            return cell;
        };
        let gap = |cells: u64| (cells * cell).min(cheap_gap);
        let row = picks * cell + (picks - 1) * gap(step - 1) + gap(length - 1 - (picks - 1) * step);
        row.saturating_mul(self.lattice.whole().cells() / picks)
    }

    /// The shape of the picks that a thread takes at a time. Compressed data is taken in boxes about as thick as its
    /// chunks, so that each is decoded once even if a layer of them outgrows the cache.
    fn tile(&self) -> Dims {
        let (Lattice { shape, step, .. }, creation) = (self.lattice, &self.dataset.creation);
        let (picks, cost, threads) = (self.lattice.whole().cells(), self.cost(), self.source.threads as u64);
        let fits = |chunk: &&Dims| {
            let bytes = Region::whole(chunk).cells().saturating_mul(self.cell_bytes());
            chunk.len() == shape.len() && bytes <= self.source.workers.memory / (2 * threads)
        };
        let chunk = creation.chunk.as_ref().filter(|_| !creation.filters.is_empty()).filter(fits);
        let worthwhile = if chunk.is_some() { picks } else { cost / self.source.cheapest_tile };
        let tiles = worthwhile.clamp(1, 4 * threads).max(cost / COSTLIEST_TILE);
        let mut wanted = picks.div_ceil(tiles).min(LARGEST_TILE / self.cell_bytes());
        // Where ids are scattered, each tile reads all parts again.
        if let Some(index) = self.placed.ids.as_ref().filter(|_| cost > LARGEST_TILE) {
            let least = match RowStrategy::choose(&self.source.gather.plan, self.placed, index) {
                RowStrategy::Direct { least_tile } => least_tile.div_ceil(self.cell_bytes()),
                RowStrategy::Sorted { .. } => picks,
            };
            wanted = wanted.max(least.min(picks.div_ceil(threads)));
        }
        let mut tile: Dims = match chunk {
            Some(chunk) => {
                izip!(chunk, step, shape).map(|(chunk, step, all)| chunk.div_ceil(*step).min(*all)).collect()
            }
            None => smallvec![1; shape.len()],
        };
        for axis in (0..shape.len()).rev() {
            let room = (wanted / Region::whole(&tile).cells()).max(1);
            tile[axis] = (tile[axis] * room).min(shape[axis]);
        }
        tile
    }

    /// Steps may pass over whole pieces, whose parts must stay untouched. So each zone is sampled by itself.
    fn fill<U: Unit>(&self, picks: &Region, to: &mut Canvas<U>, buffers: &mut Buffers<U>) -> Result<()> {
        let bounds = self.lattice.bounds(picks);
        let Some(coverage) = self.placed.coverage().filter(|_| bounds.cells() > picks.cells()) else {
            return self.sample(picks, to, buffers);
        };
        let zones = coverage.zones(&bounds).into_iter().map(|(cells, _)| self.lattice.picks(&cells));
        zones
            .filter(|zone| !zone.is_empty())
            .try_for_each(|zone| self.sample(&zone, &mut to.narrowed(picks, &zone), buffers))
    }

    /// Halves the picks until they are a box, or until the box around them is small and its gaps are cheap to read.
    fn sample<U: Unit>(&self, picks: &Region, to: &mut Canvas<U>, buffers: &mut Buffers<U>) -> Result<()> {
        progress::check(self.progress)?;
        let (gather, bounds, cell) = (&self.source.gather, self.lattice.bounds(picks), self.cell_bytes());
        if bounds.cells() == picks.cells() {
            return gather.fill(self.placed, &bounds, to, &mut buffers.scratch);
        }
        let (strides, cheap_gap) = (strides(&bounds.shape()), gather.reader.cheap_gap);
        let for_ids = self.placed.ids.as_ref().map_or(0, |_| gather.plan.budget.for_one_tile());
        let is_large = bounds.cells() * cell > LARGEST_SAMPLED_BOX.max(4 * cheap_gap).max(for_ids);
        let has_wide_gaps = |axis: usize| (self.lattice.step[axis] - 1) * strides[axis] * cell > cheap_gap;
        if let Some(axis) = (0..picks.axes()).find(|&axis| picks.length(axis) > 1 && (is_large || has_wide_gaps(axis)))
        {
            let edges = [picks.start[axis], picks.start[axis] + picks.length(axis) / 2, picks.end[axis]];
            let mut halves = edges.windows(2).map(|half| picks.with_axis(axis, half[0], half[1]));
            return halves.try_for_each(|half| self.sample(&half, &mut to.narrowed(picks, &half), buffers));
        }
        let Buffers { scratch, sampled } = buffers;
        sampled.resize(bounds.cells() as usize * to.width(), U::default());
        gather.fill(self.placed, &bounds, &mut Canvas::new(sampled, &bounds.shape(), to.width()), scratch)?;
        let steps: Dims =
            izip!(&strides, &self.lattice.step).map(|(stride, step)| stride.saturating_mul(*step)).collect();
        to.copy(&picks.shape(), sampled, &steps);
        Ok(())
    }
}
