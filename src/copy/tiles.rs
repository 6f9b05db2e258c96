//! Cuts the output's datasets into disjoint tiles, one job each.

use std::ops::Range;

use itertools::izip;
use smallvec::smallvec;

use crate::model::{Dataset, Dims, Region};
use crate::plan::{Origin, Placed, Plan};
use crate::workers::Workers;

/// Small enough to be written while it is still in the processor's cache.
const GOOD_TILE: u64 = 1 << 20;
const SMALLEST_TILE: u64 = 64 << 10;
/// A worker may hold a tile, a piece's share of it, and a copy to compare or compress.
const BUFFERS_A_WORKER: u64 = 3;

/// The tiles of one dataset, numbered in the order in which to take them.
pub struct Tiling {
    whole: Region,
    tile: Dims,
    /// In tiles. A panel is finished before the next is begun, so that the chunks which its tiles share stay cached.
    panel: Dims,
    /// The memory that a tile takes, or a chunk that it is read from if that is more.
    bytes: u64,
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
            let cut = |coverage: &std::sync::Arc<crate::plan::Coverage>| {
                first.as_ref().map_or(0, |first| {
                    coverage.touching(first).iter().filter(|(piece, common)| piece.region != *common).count()
                })
            };
            placed.coverage().map_or(0, cut) as u64
        };
        while bytes < largest && (matches!(placed.origin, Origin::ById(_)) || shares(bytes) * good_read > bytes) {
            bytes = (2 * bytes).min(largest);
        }
        if let Origin::ById(_) = placed.origin {
            // Each row also takes an entry of the index.
            let row = cells(&whole.end[1..]).max(1) * weight;
            bytes = (bytes as f64 * row as f64 / (row as f64 + 8.0)) as u64;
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
        let bytes = cells(&tile).max(filtered_chunk.map_or(0, |chunk| cells(&chunk))).saturating_mul(weight);
        Self { whole, tile, panel, bytes }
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
    /// Each with the number of its first job.
    runs: Vec<(u64, &'a Placed, Tiling, Range<u64>)>,
    count: u64,
}

impl<'a> Jobs<'a> {
    pub fn add(&mut self, placed: &'a Placed, tiling: Tiling, tiles: Range<u64>) {
        if !tiles.is_empty() {
            let first = self.count;
            self.count += tiles.end - tiles.start;
            self.runs.push((first, placed, tiling, tiles));
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn get(&self, job: u64) -> Option<(&'a Placed, Region)> {
        let (first, placed, tiling, tiles) = &self.runs[self.runs.partition_point(|run| run.0 <= job) - 1];
        Some((placed, tiling.tile(tiles.start + job - first)?))
    }

    /// Fewer than the workers have, if their buffers would not fit in memory.
    pub fn threads(&self, workers: &Workers) -> usize {
        let largest = self.runs.iter().map(|run| run.2.bytes).max().unwrap_or(0).max(1);
        let total = self
            .runs
            .iter()
            .fold(0_u64, |total, run| total.saturating_add(run.2.bytes.saturating_mul(run.3.end - run.3.start)));
        let is_trifle = total < GOOD_TILE / 4 && self.count < 64 && !workers.storage_is_slow();
        let fitting = workers.budget().for_tiles() / BUFFERS_A_WORKER / largest;
        if is_trifle { 1 } else { workers.threads().min(fitting as usize).max(1) }
    }
}
