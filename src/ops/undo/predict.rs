//! Reads from the merged file what it predicts for each segment. Recording and restoring both go through here.
//!
//! A row of the merged file crosses several parts. So segments are taken in the merged file's order, in batches of
//! neighbours, and each stretch of that file is read once.

use std::fmt::Display;

use itertools::{Itertools, izip};

use super::table::{Form, Mapping, PAGE, Segment, Table};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::progress::{self, Progress};
use crate::base::workers::Workers;
use crate::codec::Codec;
use crate::engine::gather::{Canvas, PartDataset, ReadPath, Reader, Scratch};
use crate::model::{Datatype, Dims, Part, Region, strides};

/// A batch ends with the first row of parts that takes it beyond this size.
const SMALL_BATCH: u64 = 512 << 10;

pub const REPACKED: &str = "the parts need the chunks as they were stored; if the file was repacked, use the original";

pub struct Predictor<'a> {
    pub merged: &'a Part,
    pub workers: &'a Workers,
    pub progress: &'a dyn Progress,
    /// What to call the merged file in messages.
    pub name: &'a std::path::Path,
    reader: Reader,
}

/// A segment, and where the table has it.
#[derive(Clone, Copy)]
pub struct Located<'t> {
    pub part: usize,
    pub index: usize,
    pub segment: &'t Segment,
}

/// What a visitor may use as it likes.
#[derive(Default)]
pub struct Tools {
    pub buffer: Vec<u8>,
    pub codec: Codec,
}

#[derive(Default)]
struct Buffers {
    /// One for each segment of the batch.
    predicted: Vec<Vec<u8>>,
    /// Cells of the merged file.
    window: Vec<u8>,
    scratch: Scratch,
}

/// A mapping, with the index in its batch of the segment that has it.
type Wanted<'t> = (&'t Mapping, usize);

/// Whether a type is big-endian, if reversing its bytes gives the same number in the other order.
pub fn byte_order(datatype: &Datatype) -> Option<bool> {
    match datatype {
        Datatype::Integer { bits, .. } | Datatype::Float { bits, .. } => Some(bits.big_endian),
        _ => None,
    }
}

impl<'a> Predictor<'a> {
    pub fn new(merged: &'a Part, name: &'a std::path::Path, workers: &'a Workers, progress: &'a dyn Progress) -> Self {
        Self { merged, workers, progress, name, reader: Reader::new(ReadPath::Tuned, workers) }
    }

    /// As many as have the memory for a page, its compressor and a small batch.
    pub fn threads(&self) -> usize {
        self.workers.threads().min((self.workers.memory / (8 * PAGE)) as usize).max(1)
    }

    /// How many parts may be open at once.
    pub fn most_open_parts(&self) -> usize {
        (self.workers.descriptors / 2).clamp(1, 256)
    }

    /// Calls `visit` with each segment of these parts and its prediction, from several threads.
    pub fn each_segment(
        &self,
        table: &Table,
        parts: impl Iterator<Item = usize>,
        visit: impl Fn(Located, &mut [u8], &mut Tools) -> Result<()> + Sync,
    ) -> Result<()> {
        let locate = |part: usize| {
            table.parts[part].segments.iter().enumerate().map(move |(index, segment)| Located { part, index, segment })
        };
        let mut segments = parts.flat_map(locate).collect_vec();
        segments
            .sort_by_key(|located| located.segment.mappings.first().map(|first| (first.dataset, &first.from.start)));
        let batches = self.batches(&segments);
        self.workers.run(self.threads(), batches.len() as u64, |(buffers, tools): &mut (Buffers, Tools), index| {
            progress::check(self.progress)?;
            let batch = batches[index as usize];
            self.predict(table, batch, buffers)?;
            izip!(batch, &mut buffers.predicted).try_for_each(|(located, predicted)| visit(*located, predicted, tools))
        })
    }

    fn largest_batch(&self) -> u64 {
        // A window may be twice as large as its batch.
        self.workers.budget().for_tiles() / 3 / self.threads() as u64
    }

    fn batches<'s, 't>(&self, mut segments: &'s [Located<'t>]) -> Vec<&'s [Located<'t>]> {
        let weight = |segment: &Segment| {
            let rows = segment.mappings.iter().filter_map(|mapping| Some(mapping.from.length(mapping.order?.1)));
            segment.size() + rows.sum::<u64>() * size_of::<(u64, u32, u32)>() as u64
        };
        let share_reads = |a: &Segment, b: &Segment| {
            a.mappings.first().zip(b.mappings.first()).is_some_and(|(a, b)| {
                let slow_axes = a.order.map_or(a.from.axes().saturating_sub(1), |(_, axis)| axis);
                let is_row = slow_axes > 0 || a.order.is_some();
                is_row && a.dataset == b.dataset && a.from.start.get(..slow_axes) == b.from.start.get(..slow_axes)
            })
        };
        let mut batches = Vec::new();
        while !segments.is_empty() {
            let mut bytes = 0;
            let ends_after = |(last, next): (&Located, &Located)| {
                bytes += weight(last.segment);
                bytes + weight(next.segment) > self.largest_batch()
                    || bytes >= SMALL_BATCH && !share_reads(last.segment, next.segment)
            };
            let count = segments.iter().tuple_windows().position(ends_after).map_or(segments.len(), |last| last + 1);
            batches.extend(segments.split_off(..count));
        }
        batches
    }

    fn predict(&self, table: &Table, batch: &[Located], buffers: &mut Buffers) -> Result<()> {
        buffers.predicted.resize_with(batch.len(), Vec::new);
        let mut wanted = Vec::new();
        for (slot, (Located { segment, .. }, predicted)) in izip!(batch, &mut buffers.predicted).enumerate() {
            if !matches!(&segment.mappings[..], [only] if only.to.shape() == segment.shape) {
                predicted.clear();
            }
            if let Form::CopiedChunk { dataset, start } = &segment.form {
                self.read_chunk(&table.datasets[*dataset], start, predicted)?;
            }
            predicted.resize(segment.size() as usize, 0);
            predicted.shrink_to(2 * predicted.len());
            wanted.extend(segment.mappings.iter().map(|mapping| (mapping, slot)));
        }
        wanted.sort_by_key(|(mapping, _)| (mapping.dataset, &mapping.from.start));
        let kind = |(mapping, slot): &Wanted| {
            let Segment { element_size, big_endian, .. } = *batch[*slot].segment;
            (mapping.dataset, mapping.from.axes(), mapping.order.map(|(_, axis)| axis), element_size, big_endian)
        };
        for alike in wanted.chunk_by(|a, b| kind(a) == kind(b)) {
            let (dataset, axes, row_axis, size, big_endian) = kind(&alike[0]);
            let source = self.dataset(&table.datasets[dataset], axes)?;
            let datatype = &source.dataset.datatype;
            if !datatype.is_flat() || datatype.size() != size {
                return Err(self.changed(format_args!("{} has another type", table.datasets[dataset])));
            }
            let is_swapped = byte_order(datatype).zip(big_endian).is_some_and(|(theirs, ours)| theirs != ours);
            let source = &MergedValues { predictor: self, source, size, is_swapped };
            match row_axis {
                None => source.copy_boxes(alike, batch, buffers)?,
                Some(axis) => {
                    let across = |(mapping, _): &Wanted| mapping.from.with_axis(axis, 0, 1);
                    for rows in alike.iter().copied().into_group_map_by(across).values() {
                        source.copy_rows(table, rows, axis, batch, buffers)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn dataset(&self, path: &str, axes: usize) -> Result<PartDataset<'a>> {
        let found = PartDataset::find(0, self.merged, path).ok().filter(|found| found.dataset.shape.len() == axes);
        found.ok_or_else(|| self.changed(format_args!("{path} is missing, or has another shape")))
    }

    fn read_chunk(&self, path: &str, start: &[u64], to: &mut Vec<u8>) -> Result<()> {
        let source = self.dataset(path, start.len())?;
        let is_inside = izip!(start, &source.dataset.shape).all(|(at, length)| at < length);
        if is_inside && source.dataset.creation.chunk.is_some() && self.reader.read_stored(source, start, to)?.is_some()
        {
            return Ok(());
        }
        Err(self.changed(format_args!("{path} has no chunk at {start:?}")).hint(REPACKED))
    }

    /// The error for a merged file that is not as it was recorded.
    pub fn changed(&self, how: impl Display) -> Error {
        let message = format_args!("{} has changed since its parts were deleted: {how}", self.name.display());
        Error::new(ErrorKind::Mismatch, message).about(self.name)
    }
}

/// A merged dataset, read in the byte order of the parts.
struct MergedValues<'a> {
    predictor: &'a Predictor<'a>,
    source: PartDataset<'a>,
    size: usize,
    is_swapped: bool,
}

impl MergedValues<'_> {
    fn read(&self, region: &Region, to: &mut Vec<u8>, scratch: &mut Scratch) -> Result<()> {
        if !self.source.dataset.whole().contains(region) {
            let path = &self.source.part.paths[self.source.object];
            return Err(self.predictor.changed(format_args!("{path} lacks the cells {region}")));
        }
        to.resize(region.cells() as usize * self.size, 0);
        let canvas = &mut Canvas::new(to, &region.shape(), self.size);
        self.predictor.reader.read(self.source, region, None, canvas, scratch)?;
        if self.is_swapped {
            to.chunks_exact_mut(self.size).for_each(<[u8]>::reverse);
        }
        Ok(())
    }

    /// Copies the cells `from` of a window onto the cells `to` of a segment.
    fn copy(&self, (cells, window): (&[u8], &Region), from: &Region, to: &Region, shape: &[u64], target: &mut [u8]) {
        let mut steps: Dims = to.start.iter().map(|_| 1).collect();
        izip!(steps.iter_mut().rev(), strides(&window.shape()).iter().rev()).for_each(|(step, stride)| *step = *stride);
        let first = window.index_of(&from.start) as usize * self.size;
        let mut canvas = Canvas::new(target, shape, self.size);
        canvas.narrowed(&Region::whole(shape), to).copy(&to.shape(), &cells[first..], &steps);
    }

    /// Boxes that fill at least half of the box around them share one read.
    fn copy_boxes(&self, mut wanted: &[Wanted], batch: &[Located], buffers: &mut Buffers) -> Result<()> {
        let Buffers { predicted, window: cells, scratch } = buffers;
        while let [(first, slot), rest @ ..] = wanted {
            let (mut window, mut used, mut count) = (first.from.clone(), first.from.cells(), 1);
            for (Mapping { from, .. }, _) in rest {
                let start = izip!(&window.start, &from.start).map(|(a, b)| *a.min(b)).collect();
                let wider = Region { start, end: izip!(&window.end, &from.end).map(|(a, b)| *a.max(b)).collect() };
                if wider.cells() > 2 * (used + from.cells()) {
                    break;
                }
                (window, used, count) = (wider, used + from.cells(), count + 1);
            }
            if count == 1 && first.to.shape() == batch[*slot].segment.shape {
                self.read(&window, &mut predicted[*slot], scratch)?;
            } else {
                self.read(&window, cells, scratch)?;
                for (Mapping { from, to, .. }, slot) in &wanted[..count] {
                    self.copy((cells, &window), from, to, &batch[*slot].segment.shape, &mut predicted[*slot]);
                }
            }
            wanted = &wanted[count..];
        }
        Ok(())
    }

    /// Gathers rows that differ only along `axis`, in the order of the merged file.
    fn copy_rows(
        &self,
        table: &Table,
        wanted: &[Wanted],
        axis: usize,
        batch: &[Located],
        Buffers { predicted, window: cells, scratch }: &mut Buffers,
    ) -> Result<()> {
        let mut rows = Vec::new();
        for (which, (Mapping { from, order, .. }, _)) in wanted.iter().enumerate() {
            let order = order.map_or(&[][..], |(order, _)| &table.orders[order].0);
            let mine = &order[from.start[axis] as usize..from.end[axis] as usize];
            rows.extend(izip!(mine, 0_u32..).map(|(&merged, local)| (merged, which as u32, local)));
        }
        rows.sort_unstable_by_key(|row| row.0);
        let across = wanted[0].0.from.with_axis(axis, 0, 1);
        let bytes = across.cells() * self.size as u64;
        let (most, gap) = ((SMALL_BATCH / bytes).max(1), self.predictor.reader.cheap_gap / bytes + 1);
        // Where each mapping starts in its segment, if a row is one stretch of bytes on both sides.
        let start_of_rows = |(Mapping { to, .. }, slot): &Wanted| {
            let shape = &batch[*slot].segment.shape;
            let is_stretch = (0..axis).all(|slow| to.length(slow) == 1) && to.shape()[axis + 1..] == shape[axis + 1..];
            is_stretch.then(|| Region::whole(shape).index_of(&to.start) as usize * self.size)
        };
        let starts = wanted.iter().map(start_of_rows).collect_vec();
        for run in rows.chunk_by(|a, b| b.0 - a.0 <= gap && a.0 / most == b.0 / most) {
            let window = across.with_axis(axis, run[0].0, run[run.len() - 1].0.saturating_add(1));
            self.read(&window, cells, scratch)?;
            for &(merged, which, local) in run {
                let ((mapping, slot), bytes) = (wanted[which as usize], bytes as usize);
                if let Some(start) = starts[which as usize] {
                    let row = &cells[(merged - run[0].0) as usize * bytes..][..bytes];
                    predicted[slot][start + local as usize * bytes..][..bytes].copy_from_slice(row);
                } else {
                    let at = mapping.to.start[axis] + u64::from(local);
                    let (from, to) =
                        (across.with_axis(axis, merged, merged + 1), mapping.to.with_axis(axis, at, at + 1));
                    self.copy((cells, &window), &from, &to, &batch[slot].segment.shape, &mut predicted[slot]);
                }
            }
        }
        Ok(())
    }
}
