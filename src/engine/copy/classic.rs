//! Writes a classic netCDF file from front to back. Each job fills one stretch of it in memory and writes that with
//! one call.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use itertools::Itertools;

use super::spans::{OWNERSHIP_STEP, owned_bytes};
use super::tiles::{self, TileGrid};
use super::{Copier, Sink};
use crate::base::error::Result;
use crate::base::team::{Phase, Team};
use crate::base::{progress, sys};
use crate::engine::gather::{Canvas, Scratch};
use crate::model::{ClassicVersion, Extent, Region};
use crate::plan::{Placed, Plan};

/// A variable of the output.
struct Variable<'a> {
    placed: &'a Placed,
    extent: Extent,
    has_records: bool,
    /// No tile spans two records.
    tiles: TileGrid,
}

/// The fixed-size variables, which are laid out like a single record, or the record variables.
struct Section<'a> {
    /// In the order of the file.
    variables: Vec<Variable<'a>>,
    records: u64,
    /// More than 1 only if a record is a single step.
    records_per_job: u64,
    /// The jobs that make up one record.
    steps: Vec<Step>,
}

enum Step {
    /// The whole slabs of these variables.
    Slabs(Range<usize>),
    /// One of the tiles of a large slab.
    Tile { variable: usize, number: u64 },
}

/// A stretch of the file, and the cells that it holds.
struct Job<'a> {
    bytes: Range<u64>,
    contents: Vec<(&'a Variable<'a>, Region)>,
}

impl Copier<'_> {
    pub(super) fn run_classic(
        &self,
        version: ClassicVersion,
        team: Team,
        while_syncing: Option<&mut dyn FnMut()>,
    ) -> Result<()> {
        let is_shared = team.size() > 1 && self.output.least_size > OWNERSHIP_STEP;
        let mut leader_sink = None;
        let (extents, length): (Vec<Extent>, u64) = team.lead(Phase::Skeleton, || {
            let skeleton = self.output.classic_skeleton(version).map_err(|cause| self.unwritable(cause))?;
            let sink = self.open(false)?;
            sys::reserve(&sink.file, skeleton.file_length)
                .and_then(|()| sink.file.set_len(skeleton.file_length))
                .and_then(|()| sink.file.write_all_at(&skeleton.header, 0))
                .map_err(|cause| self.unwritable(cause))?;
            // NFS writes whole cached pages, so the header must have landed before another node opens the file.
            if is_shared {
                self.finish(sink, true)?
            } else {
                leader_sink = Some(sink)
            }
            Ok((skeleton.extents, skeleton.file_length))
        })?;
        team.agree(Phase::Copy, || {
            if !is_shared && !team.leads() {
                return Ok(());
            }
            let sink = leader_sink.map_or_else(|| self.open(false), Ok)?;
            let owned = owned_bytes(if is_shared { team } else { Team::default() }, length);
            let plan = &*self.gather.plan;
            let variables = plan.placed.iter().zip(extents).filter(|(_, extent)| extent.count > 0);
            let (records, fixed) = variables
                .map(|(placed, extent)| Variable::new(plan, placed, extent))
                .partition(|variable| variable.has_records);
            for variables in [fixed, records] {
                self.copy_section(&Section::new(plan, variables), &owned, &sink)?;
            }
            self.finish_last(sink, while_syncing)
        })
    }

    fn copy_section(&self, section: &Section, owned: &Range<u64>, sink: &Sink) -> Result<()> {
        let plan = &*self.gather.plan;
        let first = first_number(section.jobs(), |number| section.job(plan, number).bytes.end > owned.start);
        let end = first_number(section.jobs(), |number| section.job(plan, number).bytes.start >= owned.end);
        let fitting = section.variables.iter().map(|variable| variable.tiles.at_once).min().unwrap_or(1);
        let threads = self.workers.threads().min(fitting as usize).max(1);
        self.workers.run(threads, end.saturating_sub(first), |(buffer, scratch): &mut (Vec<u8>, Scratch), number| {
            progress::check(self.progress)?;
            let job = section.job(plan, first + number);
            let length = (job.bytes.end - job.bytes.start) as usize;
            if buffer.len() < length {
                *buffer = sys::large_buffer(length);
            }
            let cell_bytes = self.fill_job(&job, &mut buffer[..length], scratch)?;
            let (start, end) = (job.bytes.start.max(owned.start), job.bytes.end.min(owned.end));
            let mine = &buffer[(start - job.bytes.start) as usize..(end - job.bytes.start) as usize];
            sink.file.write_all_at(mine, start).map_err(|cause| self.unwritable(cause))?;
            self.wrote(sink, end - start);
            // A job that two members share counts for the one that writes its start.
            self.progress.advanced(if start == job.bytes.start { cell_bytes } else { 0 });
            Ok(())
        })
    }

    /// Returns the size of the cells, which is that of the job less its padding.
    fn fill_job(&self, job: &Job, buffer: &mut [u8], scratch: &mut Scratch) -> Result<u64> {
        let plan = &*self.gather.plan;
        let wanted = job.contents.iter().map(|(variable, cells)| (variable.placed, cells)).collect_vec();
        self.gather.read_ahead(&wanted, tiles::room_per_worker(plan), scratch)?;
        let mut cell_bytes = 0;
        for (variable, cells) in &job.contents {
            let (dataset, Extent { length, stride, .. }) = (plan.dataset(variable.placed), variable.extent);
            let (size, bytes) = (dataset.datatype.size(), variable.bytes_of(plan, cells));
            let to = &mut buffer[(bytes.start - job.bytes.start) as usize..(bytes.end - job.bytes.start) as usize];
            let mut canvas = Canvas::new(to, &cells.shape(), size);
            if variable.has_records {
                canvas = canvas.with_first_stride(stride);
            }
            self.gather.fill(variable.placed, cells, &mut canvas, scratch)?;
            cell_bytes += cells.cells() * size as u64;

            // The format pads each slab with the fill value.
            let (padding, fill) = (variable.padding() as usize, dataset.fill());
            if padding > 0 && (bytes.end - variable.extent.offset - 1) % stride >= length {
                let padding_bytes = fill.bytes().repeat(padding / size);
                for slab_end in (padding..=to.len()).rev().step_by(stride as usize) {
                    to[slab_end - padding..slab_end].copy_from_slice(&padding_bytes);
                }
            }
        }
        Ok(cell_bytes)
    }
}

impl<'a> Variable<'a> {
    fn new(plan: &Plan, placed: &'a Placed, extent: Extent) -> Self {
        let has_records = plan.tree.dimensions.has_records(plan.path(placed));
        Self { placed, extent, has_records, tiles: TileGrid::in_slabs(plan, placed, has_records) }
    }

    fn tiles_per_slab(&self) -> u64 {
        self.tiles.count() / self.extent.count
    }

    /// The bytes after each slab.
    fn padding(&self) -> u64 {
        self.extent.length.next_multiple_of(4).min(self.extent.stride) - self.extent.length
    }

    /// From the first of these cells to the last, with the padding if that ends a slab.
    fn bytes_of(&self, plan: &Plan, cells: &Region) -> Range<u64> {
        let (dataset, Extent { offset, length, stride, .. }) = (plan.dataset(self.placed), self.extent);
        let size = dataset.datatype.size() as u64;
        let first = dataset.whole().index_of(&cells.start) * size;
        let last = first + cells.cells() * size - 1;
        let position = |byte: u64| offset + byte / length * stride + byte % length;
        position(first)..position(last) + 1 + if (last + 1).is_multiple_of(length) { self.padding() } else { 0 }
    }
}

impl<'a> Section<'a> {
    fn new(plan: &Plan, variables: Vec<Variable<'a>>) -> Self {
        let records = variables.first().map_or(0, |first| first.extent.count);
        let record_size: u64 = variables.iter().map(|variable| variable.extent.length + variable.padding()).sum();
        let job_size = tiles::joined_size(plan, records * record_size);
        let (mut steps, mut joined) = (Vec::new(), 0);
        for (index, variable) in variables.iter().enumerate() {
            let length = variable.extent.length + variable.padding();
            match (variable.tiles_per_slab(), steps.last_mut()) {
                (1, Some(Step::Slabs(slabs))) if joined + length <= job_size => {
                    (slabs.end, joined) = (index + 1, joined + length)
                }
                (1, _) => {
                    steps.push(Step::Slabs(index..index + 1));
                    joined = length;
                }
                (tiles, _) => steps.extend((0..tiles).map(|number| Step::Tile { variable: index, number })),
            }
        }
        let records_per_job = if steps.len() == 1 { (job_size / record_size).max(1) } else { 1 };
        Self { variables, records, records_per_job, steps }
    }

    fn jobs(&self) -> u64 {
        self.records.div_ceil(self.records_per_job) * self.steps.len() as u64
    }

    fn job(&self, plan: &Plan, number: u64) -> Job<'_> {
        let steps = self.steps.len() as u64;
        let first = number / steps * self.records_per_job;
        let contents: Vec<_> = match &self.steps[(number % steps) as usize] {
            Step::Slabs(slabs) => {
                let end = self.records.min(first + self.records_per_job);
                let cells = |variable: &Variable| {
                    let whole = plan.dataset(variable.placed).whole();
                    if variable.has_records { whole.with_axis(0, first, end) } else { whole }
                };
                self.variables[slabs.clone()].iter().map(|variable| (variable, cells(variable))).collect()
            }
            &Step::Tile { variable, number } => {
                let variable = &self.variables[variable];
                let tile = variable.tiles.tile(first * variable.tiles_per_slab() + number);
                vec![(variable, tile.unwrap_or_else(|| unreachable!("the tiles of a slab leave no number unused")))]
            }
        };
        let bytes = |(variable, cells): &(&Variable, Region)| variable.bytes_of(plan, cells);
        Job { bytes: bytes(&contents[0]).start..bytes(&contents[contents.len() - 1]).end, contents }
    }
}

/// The first number below `count` that passes a test which all later ones pass too, or else `count`.
fn first_number(count: u64, passes: impl Fn(u64) -> bool) -> u64 {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        if passes(middle) { high = middle } else { low = middle + 1 }
    }
    low
}
