//! Cuts the output's datasets into disjoint tiles, one job each.

use std::collections::BTreeSet;
use std::ops::Range;

use itertools::izip;
use smallvec::smallvec;

use crate::engine::gather::RowStrategy;
use crate::model::{Dataset, Dims, Region, Storage};
use crate::plan::{Placed, Plan};

/// Small enough to be written while it is still in the processor's cache.
pub const GOOD_TILE: u64 = 1 << 20;
const SMALLEST_TILE: u64 = 64 << 10;

/// The tiles of one dataset, numbered in the order in which to take them.
#[derive(PartialEq)]
pub struct TileGrid {
    whole: Region,
    cell_size: u64,
    tile: Dims,
    /// In tiles. A panel is finished before the next is begun, so that what its tiles share stays at hand.
    panel: Dims,
    /// Of a sparse dataset, the positions of the only tiles that may hold anything.
    listed: Option<Vec<Dims>>,
    /// The memory that a tile takes, or a chunk that it is read from if that is more.
    pub bytes: u64,
    /// How many such tiles fit in memory.
    pub at_once: u64,
    /// Whether decoded chunks may be kept from one tile to the next.
    pub shares_chunks: bool,
}

impl TileGrid {
    /// `output` gives the chunks, which tiles never cut. Without chunks, each tile is one stretch of the file.
    pub fn new(plan: &Plan, placed: &Placed, output: &Dataset) -> Self {
        Self::in_panels(plan, placed, output, &plan.dataset(placed).shape, with_copies(plan))
    }

    /// For tiles that are written just as they were filled, from parts without chunks to decode. Rows by id may need
    /// large tiles, so those may take all the memory.
    pub fn in_place(plan: &Plan, placed: &Placed, output: &Dataset) -> Self {
        let room = if placed.ids.is_some() { plan.budget.memory } else { with_copies(plan) };
        Self::in_panels(plan, placed, output, &plan.dataset(placed).shape, room)
    }

    /// For a variable of a classic file, in which no tile may span two records.
    pub fn in_slabs(plan: &Plan, placed: &Placed, has_records: bool) -> Self {
        let output = Dataset { storage: Storage::Reserved, ..plan.dataset(placed).clone() };
        let mut slab = output.shape.clone();
        if has_records {
            slab[0] = 1;
        }
        Self::in_panels(plan, placed, &output, &slab, with_copies(plan))
    }

    /// For reading through libhdf5, in which a file is slow to open: each panel has cells of only a few parts.
    pub fn by_parts(plan: &Plan, placed: &Placed, output: &Dataset) -> Self {
        const FEW_PARTS: u64 = 16;
        const SHORTEST_ROW: u64 = 4 << 10;
        let Some(coverage) = placed.coverage().filter(|coverage| coverage.pieces.len() as u64 > 4 * FEW_PARTS) else {
            return Self::new(plan, placed, output);
        };
        let (mut panel, mut parts) = (coverage.pieces[coverage.pieces.len() / 2].region.shape(), 1);
        for (axis, &length) in coverage.shape.iter().enumerate().rev() {
            let row = cells(&panel[axis..]).saturating_mul(output.datatype.size() as u64);
            let pieces = (FEW_PARTS / parts).max(SHORTEST_ROW.div_ceil(row)).min(length.div_ceil(panel[axis]));
            (panel[axis], parts) = (length.min(panel[axis] * pieces), parts * pieces);
            if panel[axis] < length {
                break;
            }
        }
        Self::in_panels(plan, placed, output, &panel, with_copies(plan))
    }

    /// `extent` is the largest panel, in cells, and `room` the memory for the tiles of all workers.
    fn in_panels(plan: &Plan, placed: &Placed, output: &Dataset, extent: &[u64], room: u64) -> Self {
        let whole = plan.dataset(placed).whole();
        let (weight, source_chunk) = survey(plan, placed, output);
        let budget = (room / plan.budget.threads as u64).max(SMALLEST_TILE);
        let mut unit = output.creation.chunk.clone().unwrap_or(smallvec![1; whole.axes()]);
        let rechunked = source_chunk.as_ref().filter(|_| output.creation.chunk.is_some());
        // Tiles much thinner than the parts' chunks would each need most of them.
        if let Some(source) = rechunked {
            for axis in (0..unit.len()).rev() {
                let most = (budget / weight / cells(&unit)).max(1);
                unit[axis] *= (source[axis].min(extent[axis]) / unit[axis]).clamp(1, most);
            }
        }
        // A tile grows until each piece in it is worth a read of its own, but there should be one for every worker.
        let good_read = plan.budget.good_read();
        let share = whole.cells().saturating_mul(weight) / plan.budget.cores as u64;
        let largest = budget.min(share.next_multiple_of(GOOD_TILE).max(GOOD_TILE));
        let pieces_cut = |bytes: u64| {
            let first = Region::whole(&grown(&unit, extent, bytes / weight)).intersection(&whole);
            let touched = placed.coverage().zip(first).map(|(coverage, first)| coverage.touching(&first));
            touched.into_iter().flatten().filter(|(piece, common)| piece.region != *common).count() as u64
        };
        let (least_tile, bucket) = match placed.ids.as_ref().map(|index| RowStrategy::choose(plan, placed, index)) {
            Some(RowStrategy::Direct { least_tile }) => (least_tile, 0),
            Some(RowStrategy::Sorted { bucket, .. }) => (0, bucket),
            None => (0, 0),
        };
        let mut bytes = GOOD_TILE.min(largest);
        while bytes < largest && (bytes < least_tile || pieces_cut(bytes) * good_read > bytes) {
            bytes = (2 * bytes).min(largest);
        }
        let tile = grown(&unit, extent, bytes / weight);
        let mut panel: Dims = izip!(extent, &tile).map(|(length, step)| length.div_ceil(*step).max(1)).collect();
        if let Some(source) = rechunked {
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
        let shares_chunks = source_chunk.is_some() || bucket > 0 || !output.creation.filters.is_empty();
        let bytes = cells(&tile).max(source_chunk.map_or(0, |chunk| cells(&chunk))).saturating_mul(weight).max(bucket);
        let listed = few_written(plan, placed, output, &tile);
        Self {
            whole,
            cell_size: output.datatype.size() as u64,
            tile,
            panel,
            listed,
            bytes,
            at_once: room / bytes.max(1),
            shares_chunks,
        }
    }

    /// Counts the numbers that the panels at the edges leave unused.
    pub fn count(&self) -> u64 {
        let panels = self.whole.on_grid(&self.tile).on_grid(&self.panel).cells();
        self.listed.as_ref().map_or(panels * Region::whole(&self.panel).cells(), |listed| listed.len() as u64)
    }

    /// The size of the cells that are in no tile, since they are blank.
    pub fn blank_bytes(&self) -> u64 {
        let tiles = || (0..self.count()).filter_map(|number| self.tile(number));
        self.listed.as_ref().map_or(0, |_| self.whole.cells() - tiles().map(|tile| tile.cells()).sum::<u64>())
            * self.cell_size
    }

    pub fn tile(&self, number: u64) -> Option<Region> {
        if let Some(listed) = &self.listed {
            return Region::grid_box(&listed[number as usize], &self.tile).intersection(&self.whole);
        }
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

/// The size for jobs that join small slabs, out of `total` bytes: each part's share should be worth a read of its own.
pub fn joined_size(plan: &Plan, total: u64) -> u64 {
    let wanted = plan.parts.len() as u64 * plan.budget.good_read();
    wanted.min(total.div_ceil(plan.budget.cores as u64)).max(GOOD_TILE).min(room_per_worker(plan))
}

/// The memory for each of a worker's buffers.
pub fn room_per_worker(plan: &Plan) -> u64 {
    plan.budget.for_one_tile().max(SMALLEST_TILE)
}

fn with_copies(plan: &Plan) -> u64 {
    plan.budget.for_one_tile() * plan.budget.threads as u64
}

fn cells(shape: &[u64]) -> u64 {
    Region::whole(shape).cells()
}

/// The positions of the tiles in which the parts or `output` have written anything, if those are few.
fn few_written(plan: &Plan, placed: &Placed, output: &Dataset, tile: &[u64]) -> Option<Vec<Dims>> {
    if !matches!(output.storage, Storage::Chunks(_) | Storage::Unallocated) {
        return None;
    }
    let (whole, mut positions) = (plan.dataset(placed).whole(), BTreeSet::new());
    let most = whole.on_grid(tile).cells() / 8;
    for cells in plan.written(placed, output)?.chain(output.written()).filter_map(|cells| cells.intersection(&whole)) {
        let touched = cells.on_grid(tile);
        if touched.cells() + positions.len() as u64 > most {
            return None;
        }
        positions.extend((0..touched.cells()).map(|index| touched.cell_at(index)));
    }
    Some(positions.into_iter().collect())
}

/// The most memory that a cell takes, and the box that holds any filtered chunk of the parts.
fn survey(plan: &Plan, placed: &Placed, output: &Dataset) -> (u64, Option<Dims>) {
    let (mut weight, mut largest) = (output.datatype.size() as u64, None::<Dims>);
    for (part, path) in placed.sources(plan.path(placed)) {
        let part = &plan.parts[part];
        let Some(source) = part.dataset(path) else { continue };
        weight = weight.max(source.cell_weight(part));
        let is_decoded = |chunk: &&Dims| !source.creation.filters.is_empty() && chunk.len() == output.shape.len();
        if let Some(chunk) = source.creation.chunk.as_ref().filter(is_decoded) {
            let largest = largest.get_or_insert_with(|| chunk.clone());
            izip!(largest, chunk).for_each(|(most, length)| *most = (*most).max(*length));
        }
    }
    (weight, largest)
}

/// Repeats a unit along the fastest axes, until it spans the extent or has about this many cells.
pub fn grown(unit: &[u64], extent: &[u64], most_cells: u64) -> Dims {
    let mut tile = Dims::from_slice(unit);
    for axis in (0..tile.len()).rev() {
        let (room, needed) = ((most_cells / cells(&tile)).max(1), extent[axis].div_ceil(tile[axis]).max(1));
        tile[axis] *= room.min(needed);
        if room < needed {
            break;
        }
    }
    tile
}
