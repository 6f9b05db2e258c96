//! Cuts the output's datasets into disjoint tiles, one job each.

use std::ops::Range;
use std::sync::Arc;

use itertools::izip;
use smallvec::smallvec;

use crate::model::{Dataset, Dims, Region};
use crate::plan::{Coverage, Origin, Placed, Plan};
use crate::workers::Workers;

/// Small enough to be written while it is still in the processor's cache.
const GOOD_TILE: u64 = 1 << 20;
const SMALLEST_TILE: u64 = 64 << 10;
/// A worker may hold a tile, a piece's share of it, and a copy to compare or compress.
const BUFFERS_A_WORKER: u64 = 3;

/// The tiles of one dataset, numbered in the order in which to take them.
#[derive(PartialEq)]
pub struct Tiling {
    whole: Region,
    tile: Dims,
    /// In tiles. A panel is finished before the next is begun, so that the chunks which its tiles share stay cached.
    panel: Dims,
    /// The memory that a tile takes, or a chunk that it is read from if that is more.
    bytes: u64,
    /// Whether decoded chunks may be kept from one tile to the next.
    shares_chunks: bool,
}

impl Tiling {
    /// `output` gives the chunks, which tiles never cut. Without chunks, each tile is one stretch of the file.
    pub fn new(plan: &Plan, placed: &Placed, output: &Dataset) -> Self {
        let (whole, path) = (plan.dataset(placed).whole(), plan.path(placed));
        let ones: Dims = smallvec![1; whole.axes()];
        let (mut weight, mut filtered_chunk) = (output.datatype.size() as u64, None::<Dims>);
        for (part, source) in
            placed.parts().into_iter().filter_map(|part| Some((&plan.parts[part], plan.parts[part].dataset(path)?)))
        {
            weight = weight.max(source.cell_weight(part));
            if let Some(chunk) = source
                .creation
                .chunk
                .as_ref()
                .filter(|chunk| !source.creation.filters.is_empty() && chunk.len() == whole.axes())
            {
                izip!(filtered_chunk.get_or_insert_with(|| ones.clone()), chunk)
                    .for_each(|(most, length)| *most = (*most).max(*length));
            }
        }
        let cells = |shape: &[u64]| Region::whole(shape).cells();
        let budget = (plan.budget.for_tiles() / plan.budget.threads as u64 / BUFFERS_A_WORKER).max(SMALLEST_TILE);
        let mut unit = output.creation.chunk.clone().unwrap_or(ones.clone());
        // Tiles much thinner than the parts' chunks would each need most of them.
        if let (Some(source), Some(_)) = (&filtered_chunk, &output.creation.chunk) {
            for axis in (0..unit.len()).rev() {
                let room = (budget / weight / cells(&unit)).max(1);
                unit[axis] *= (source[axis].min(whole.end[axis]) / unit[axis]).clamp(1, room);
            }
        }
        let grown = |bytes: u64| {
            let mut tile = unit.clone();
            for axis in (0..tile.len()).rev() {
                let (room, needed) =
                    ((bytes / weight / cells(&tile)).max(1), whole.end[axis].div_ceil(tile[axis]).max(1));
                tile[axis] *= room.min(needed);
                if room < needed {
                    break;
                }
            }
            tile
        };
        // A tile grows until each piece in it is worth a read of its own, but there should be one for every worker.
        let good_read = if plan.budget.storage_is_slow { 2 << 20 } else { 32 << 10 };
        let largest = budget.min(
            (whole.cells().saturating_mul(weight) / plan.budget.cores as u64)
                .next_multiple_of(GOOD_TILE)
                .max(GOOD_TILE),
        );
        let mut bytes = GOOD_TILE.min(largest);
        let shares = |bytes: u64| {
            let first = Region::whole(&grown(bytes)).intersection(&whole);
            let cut = |coverage: &Arc<Coverage>| {
                first.as_ref().map_or(0, |first| {
                    coverage.touching(first).iter().filter(|(piece, common)| piece.region != *common).count()
                })
            };
            placed.coverage().map_or(0, cut) as u64
        };
        while bytes < largest && (matches!(placed.origin, Origin::ById(_)) || shares(bytes) * good_read > bytes) {
            bytes = (2 * bytes).min(largest);
        }
        let tile = grown(bytes);
        let mut panel = whole.on_grid(&tile).end;
        if let (Some(source), Some(_)) = (&filtered_chunk, &output.creation.chunk) {
            let frontier = |panel: &Dims| {
                izip!(&panel[1..], &tile[1..], &source[1..])
                    .map(|(n, tile, chunk)| n * tile + chunk)
                    .fold(source[0] * weight, u64::saturating_mul)
            };
            while frontier(&panel) > plan.budget.for_chunks()
                && let Some(widest) = panel[1..].iter_mut().rev().max().filter(|tiles| **tiles > 1)
            {
                *widest = widest.div_ceil(2);
            }
        }
        panel.iter_mut().for_each(|tiles| *tiles = (*tiles).max(1));
        let shares_chunks = filtered_chunk.is_some() || !output.creation.filters.is_empty();
        let bytes = cells(&tile).max(filtered_chunk.map_or(0, |chunk| cells(&chunk))).saturating_mul(weight);
        Self { whole, tile, panel, bytes, shares_chunks }
    }

    /// Counts the numbers that the panels at the edges leave unused.
    pub fn count(&self) -> u64 {
        let panels = self.whole.on_grid(&self.tile).on_grid(&self.panel).cells();
        panels * Region::whole(&self.panel).cells()
    }

    pub fn tile(&self, number: u64) -> Option<Region> {
        let (panels, each) = (self.whole.on_grid(&self.tile).on_grid(&self.panel), Region::whole(&self.panel).cells());
        let panel = Region::grid_box(&panels.cell_at(number / each), &self.panel);
        Region::grid_box(&panel.cell_at(number % each), &self.tile).intersection(&self.whole)
    }

    /// The tiles with any of these cells, counted in row-major order. For an output without chunks.
    pub fn holding(&self, cells: Range<u64>) -> Range<u64> {
        let number = |index: u64| crate::model::chunk_index(&self.whole.end, &self.tile, &self.whole.cell_at(index));
        if cells.is_empty() { 0..0 } else { number(cells.start)..number(cells.end - 1) + 1 }
    }
}

/// Tiles of several datasets, numbered through.
#[derive(Default)]
pub struct Jobs<'a> {
    runs: Vec<Run<'a>>,
    count: u64,
}

/// The same tiles of some datasets, taken tile by tile, so that a part serves them all while it is open.
struct Run<'a> {
    first_job: u64,
    datasets: Vec<&'a Placed>,
    tiling: Tiling,
    tiles: Range<u64>,
}

impl<'a> Jobs<'a> {
    pub fn add(&mut self, placed: &'a Placed, tiling: Tiling, tiles: Range<u64>) {
        let first_job = self.count;
        self.count += tiles.end - tiles.start;
        let parts = |placed: &Placed| placed.coverage().map(Arc::as_ptr);
        match self.runs.last_mut() {
            Some(run)
                if !tiling.shares_chunks
                    && (&run.tiling, &run.tiles, parts(run.datasets[0])) == (&tiling, &tiles, parts(placed)) =>
            {
                run.datasets.push(placed)
            }
            _ if tiles.is_empty() => {}
            _ => self.runs.push(Run { first_job, datasets: vec![placed], tiling, tiles }),
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn get(&self, job: u64) -> Option<(&'a Placed, Region)> {
        let run = &self.runs[self.runs.partition_point(|run| run.first_job <= job) - 1];
        let (job, datasets) = (job - run.first_job, run.datasets.len() as u64);
        Some((run.datasets[(job % datasets) as usize], run.tiling.tile(run.tiles.start + job / datasets)?))
    }

    /// Fewer than the workers have, if their buffers would not fit in memory.
    pub fn threads(&self, workers: &Workers) -> usize {
        let largest = self.runs.iter().map(|run| run.tiling.bytes).max().unwrap_or(0).max(1);
        let bytes =
            |run: &Run| run.tiling.bytes.saturating_mul((run.tiles.end - run.tiles.start) * run.datasets.len() as u64);
        let total = self.runs.iter().map(bytes).fold(0, u64::saturating_add);
        let is_trifle = total < GOOD_TILE / 4 && self.count < 64 && !workers.storage_is_slow();
        let fitting = workers.budget().for_tiles() / BUFFERS_A_WORKER / largest;
        if is_trifle { 1 } else { workers.threads().min(fitting as usize).max(1) }
    }
}
