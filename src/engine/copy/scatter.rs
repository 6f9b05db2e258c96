//! Writes windows onto the global arrays into many files.
//!
//! A window has only a short stretch of each row of its array. So where its file holds it as plain bytes, the array is
//! read once, tile by tile, and each tile is handed out to the files whose windows it touches.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use itertools::Itertools;

use super::{Copier, WRITEBACK_STEP};
use crate::base::error::{Error, Result};
use crate::base::progress::{self, Progress};
use crate::base::sys;
use crate::base::team::Team;
use crate::base::workers::Workers;
use crate::convention::{Blocks, Overlap, Piece};
use crate::engine::gather::{Canvas, Gather, Scratch};
use crate::format::Writer;
use crate::model::{Dims, Extent, Region};
use crate::plan::{Coverage, Placed};

/// Small enough to be handed out while it is still in the processor's cache.
const SMALLEST_TILE: u64 = 1 << 20;

/// Plain bytes that a file still lacks.
pub struct Vacancy {
    /// The index of the dataset among those of the plan.
    pub dataset: usize,
    /// In the global array.
    pub cells: Region,
    pub extent: Extent,
}

pub struct Target<'a> {
    /// The final name, for messages.
    pub name: &'a Path,
    pub temporary: &'a Path,
    pub vacancies: Vec<Vacancy>,
}

impl Copier<'_> {
    /// As [`Self::run`] without a team and without a sync, but leaves out the plain datasets that `is_scattered`
    /// chooses. Returns those with their extents, and the number of chunks that were copied as they were stored.
    pub fn run_except(&self, is_scattered: impl Fn(&Placed) -> bool) -> Result<(Vec<(&Placed, Extent)>, u64)> {
        let (plan, tree, sink) = (&*self.gather.plan, &self.output.tree, self.open(false)?);
        let write =
            |bytes: &[u8], offset| sink.file.write_all_at(bytes, offset).map_err(|cause| self.unwritable(cause));
        let (extents, raw_chunks) = if let Some(version) = tree.classic {
            let skeleton = self.output.classic_skeleton(version).map_err(|cause| self.unwritable(cause))?;
            let sized =
                sys::reserve(&sink.file, skeleton.file_length).and_then(|()| sink.file.set_len(skeleton.file_length));
            sized.map_err(|cause| self.unwritable(cause)).and_then(|()| write(&skeleton.header, 0))?;
            (plan.placed.iter().zip(skeleton.extents).collect_vec(), 0)
        } else {
            let (writer, offsets) = Writer::create(self.temporary, self.open(true)?.file, tree, false)
                .map_err(|cause| self.unwritable(cause))?;
            sys::reserve(&sink.file, super::spans::end(tree, &offsets).max(1))
                .map_err(|cause| self.unwritable(cause))?;
            let raw_chunks = self.copy_chunks(Team::default(), Some((&writer, &sink)))?;
            writer.close().map_err(|cause| self.unwritable(cause))?;
            let extent = |placed: &Placed| {
                let length = plan.dataset(placed).bytes();
                offsets[placed.object].map(|offset| Extent { offset, length, count: 1, stride: length })
            };
            (plan.placed.iter().filter_map(|placed| Some((placed, extent(placed)?))).collect(), raw_chunks)
        };
        let (mut scattered, scratch) = (Vec::new(), &mut Scratch::default());
        for (placed, extent) in extents.into_iter().filter(|(_, extent)| extent.count * extent.length > 0) {
            let dataset = plan.dataset(placed);
            // Classic netCDF pads each slab with the fill value.
            let padding = extent.length.next_multiple_of(4).min(extent.stride) - extent.length;
            let padding = dataset.fill().bytes().repeat(padding as usize / dataset.datatype.size());
            for slab in (0..extent.count).filter(|_| !padding.is_empty()) {
                write(&padding, extent.offset + slab * extent.stride + extent.length)?;
            }
            if is_scattered(placed) {
                scattered.push((placed, extent));
                continue;
            }
            let (whole, size) = (dataset.whole(), dataset.datatype.size());
            for tile in whole.grid_boxes(&slab_shape(&whole, SMALLEST_TILE / size as u64)) {
                let Some(tile) = tile.intersection(&whole) else { continue };
                let mut bytes = vec![0; tile.cells() as usize * size];
                self.gather.fill(placed, &tile, &mut Canvas::new(&mut bytes, &tile.shape(), size), scratch)?;
                write_within(&sink.file, extent, whole.index_of(&tile.start) * size as u64, &bytes)
                    .map_err(|cause| self.unwritable(cause))?;
                self.progress.advanced(bytes.len() as u64);
            }
        }
        if self.sync && scattered.is_empty() {
            sys::start_writeback(&sink.file);
        }
        self.finish(sink, false).map(|()| (scattered, raw_chunks))
    }
}

/// Writes bytes that begin `start` bytes into a dataset.
fn write_within(file: &File, extent: Extent, mut start: u64, mut bytes: &[u8]) -> std::io::Result<()> {
    while !bytes.is_empty() {
        let (slab, within) = (start / extent.length, start % extent.length);
        let (now, later) = bytes.split_at(bytes.len().min((extent.length - within) as usize));
        file.write_all_at(now, extent.offset + slab * extent.stride + within)?;
        (start, bytes) = (start + now.len() as u64, later);
    }
    Ok(())
}

/// The largest shape of at most so many cells that is one stretch of the array, and so of every window onto it.
pub fn slab_shape(whole: &Region, most_cells: u64) -> Dims {
    let (mut shape, mut room) = (whole.shape(), most_cells);
    for length in shape.iter_mut().rev() {
        let full = (*length).max(1);
        (*length, room) = (full.min(room).max(1), room / full);
    }
    shape
}

/// The windows onto one dataset. The part of a piece is an index into `vacancies`.
struct Windows<'a> {
    placed: &'a Placed,
    coverage: Coverage,
    /// Each with the index of its target.
    vacancies: Vec<(usize, &'a Vacancy)>,
    tile: Dims,
    first_job: u64,
}

pub struct Scatter<'a> {
    pub gather: &'a Gather,
    pub workers: &'a Workers,
    pub progress: &'a dyn Progress,
    pub targets: &'a [Target<'a>],
    /// Whether a sync will follow, for which write-back had better start early.
    pub will_sync: bool,
}

impl Scatter<'_> {
    pub fn run(&self) -> Result<()> {
        let (plan, targets) = (&*self.gather.plan, self.targets);
        let open = |target: &Target| {
            File::options().write(true).open(target.temporary).map_err(|cause| Error::unwritable(target.name, cause))
        };
        // With too many files to keep open, each is opened for every write, which must then be larger to pay off.
        let stay_open = targets.len() <= self.workers.descriptors / 2;
        let (datasets, jobs) = self.windows(plan.budget.good_read() * if stay_open { 4 } else { 16 })?;
        let files: Vec<File> = targets.iter().filter(|_| stay_open && jobs > 0).map(open).try_collect()?;
        let totals =
            targets.iter().map(|target| target.vacancies.iter().map(|own| own.extent.count * own.extent.length).sum());
        let unwritten = totals.map(AtomicU64::new).collect_vec();
        let write = |index: usize, extent: Extent, start: u64, bytes: &[u8]| {
            let opened = files.is_empty().then(|| open(&targets[index])).transpose()?;
            let file = opened.as_ref().unwrap_or_else(|| &files[index]);
            let unwritable = |cause| Error::unwritable(targets[index].name, cause);
            write_within(file, extent, start, bytes).map_err(unwritable)?;
            let before = unwritten[index].fetch_sub(bytes.len() as u64, Relaxed);
            let steps = |bytes: u64| bytes.div_ceil(WRITEBACK_STEP / 4);
            if self.will_sync && steps(before) != steps(before - bytes.len() as u64) {
                sys::start_writeback(file);
            }
            self.progress.advanced(bytes.len() as u64);
            opened.map_or(Ok(()), sys::close).map_err(unwritable)
        };
        self.workers.run(
            self.workers.threads(),
            jobs,
            |(filled, cut, scratch): &mut (Vec<u8>, Vec<u8>, Scratch), job| {
                progress::check(self.progress)?;
                let windows = &datasets[datasets.partition_point(|windows| windows.first_job <= job) - 1];
                let dataset = plan.dataset(windows.placed);
                let (whole, size) = (dataset.whole(), dataset.datatype.size());
                let position = whole.on_grid(&windows.tile).cell_at(job - windows.first_job);
                let Some(tile) = Region::grid_box(&position, &windows.tile).intersection(&whole) else { return Ok(()) };
                let filled = room_for(filled, tile.cells() as usize * size);
                self.gather.fill(windows.placed, &tile, &mut Canvas::new(filled, &tile.shape(), size), scratch)?;
                for (window, cells) in windows.coverage.touching(&tile) {
                    let length = cells.cells() as usize * size;
                    let first = tile.index_of(&cells.start) as usize * size;
                    let last: Dims = cells.end.iter().map(|end| end - 1).collect();
                    let bytes = if (tile.index_of(&last) as usize + 1) * size - first == length {
                        &filled[first..][..length]
                    } else {
                        Canvas::new(room_for(cut, length), &cells.shape(), size).copy_from(filled, &tile, &cells);
                        &cut[..length]
                    };
                    let (target, vacancy) = windows.vacancies[window.part];
                    write(target, vacancy.extent, vacancy.cells.index_of(&cells.start) * size as u64, bytes)?;
                }
                Ok(())
            },
        )?;
        let mut open = files.into_iter().zip(targets);
        open.try_for_each(|(file, target)| sys::close(file).map_err(|cause| Error::unwritable(target.name, cause)))
    }

    /// Also counts the tiles. They grow until each window in one gets `good_write` bytes of it.
    fn windows(&self, good_write: u64) -> Result<(Vec<Windows<'_>>, u64)> {
        let (plan, mut all, mut jobs) = (&*self.gather.plan, Vec::new(), 0);
        let vacancies = self.targets.iter().enumerate().flat_map(|(index, target)| {
            target.vacancies.iter().map(move |vacancy| (vacancy.dataset, (index, vacancy)))
        });
        for (dataset, vacancies) in vacancies.into_group_map().into_iter().sorted_by_key(|group| group.0) {
            let placed = &plan.placed[dataset];
            let (whole, size) = (plan.dataset(placed).whole(), plan.dataset(placed).datatype.size() as u64);
            let pieces = vacancies
                .iter()
                .enumerate()
                .map(|(part, (_, vacancy))| Piece { region: vacancy.cells.clone(), ..Piece::whole(part, &whole.end) });
            let blocks = Blocks {
                shape: whole.shape(),
                shape_is_stated: true,
                pieces: pieces.collect(),
                overlap: Overlap::Equal,
            };
            let coverage = Coverage::new(&blocks).ok_or_else(|| Error::internal("the windows overlap irregularly"))?;
            let largest = plan.budget.for_one_tile();
            let has_small_writes = |bytes: u64| {
                let touched = coverage.touching(&Region::whole(&slab_shape(&whole, bytes / size)));
                touched.iter().map(|(_, cells)| cells.cells() * size).max().is_some_and(|most| most < good_write)
            };
            let mut bytes = SMALLEST_TILE.min(largest);
            while bytes < largest && has_small_writes(bytes) {
                bytes = largest.min(2 * bytes);
            }
            let tile = slab_shape(&whole, bytes / size);
            let tiles = whole.on_grid(&tile).cells();
            all.push(Windows { placed, coverage, vacancies, tile, first_job: jobs });
            jobs += tiles;
        }
        Ok((all, jobs))
    }
}

fn room_for(buffer: &mut Vec<u8>, length: usize) -> &mut [u8] {
    if buffer.len() < length {
        *buffer = sys::large_buffer(length);
    }
    &mut buffer[..length]
}
