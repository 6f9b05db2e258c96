//! Sorts rows whose ids are scattered over more than a tile, in time that is linear in their number.
//!
//! Each tile would otherwise read all parts again. Instead, the merged rows are cut into *buckets*. The parts are read
//! once, in *batches*, and each batch is kept with its rows grouped by bucket. A bucket is then put together from its
//! share of each batch. A dataset with axes before its rows is sorted one *layer*, such as one time step, at a time.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use itertools::Itertools;

use super::cache::ChunkCache;
use super::rows::{LARGEST_READ, Span, scatter};
use super::spill::{Kept, Spill};
use super::{Canvas, Gather, Scratch, Unit};
use crate::base::error::{Error, Result};
use crate::base::workers::lock;
use crate::convention::{IdIndex, Place};
use crate::model::{Data, Dims, HashMap, Region, chunk_index};
use crate::plan::{Placed, Plan};

/// A bucket of this size is put together in the processor's cache.
const GOOD_BUCKET: u64 = 512 << 10;
const LARGEST_GOOD_BATCH: u64 = 4 << 20;
/// Buckets and batches grow with the data, so that a bucket's share of a batch has about this many bytes.
const GOOD_SHARE: u64 = 8 << 10;
/// An uncompressed row of this size is worth a read of its own, and needs no sorting.
const WIDE_ROW: u64 = 32 << 10;
/// The bytes that say where in its bucket a row goes, and whether it is a repeat.
const LABEL: usize = size_of::<u32>();

/// How a dataset that is placed by id is best gathered.
pub enum RowStrategy {
    /// Straight from the parts, in tiles of at least this many bytes if memory allows.
    Direct { least_tile: u64 },
    /// Through a [`Sorter`], in buckets of about this many bytes.
    Sorted { bucket: u64, row_bytes: u64 },
}

impl RowStrategy {
    pub fn choose(plan: &Plan, placed: &Placed, index: &IdIndex) -> Self {
        let (dataset, axis) = (plan.dataset(placed), placed.row_axis());
        let (mut weight, mut rows_in_chunk) = (dataset.datatype.size() as u64, 1);
        for (part, path) in placed.sources(plan.path(placed)) {
            let Some(source) = plan.parts[part].dataset(path) else { continue };
            weight = weight.max(source.cell_weight(&plan.parts[part]));
            let chunk = source.creation.chunk.as_ref().filter(|_| !source.creation.filters.is_empty());
            rows_in_chunk = rows_in_chunk.max(chunk.map_or(1, |chunk| chunk[axis]));
        }
        let row_bytes = dataset.shape[axis + 1..].iter().product::<u64>().saturating_mul(weight).max(1);
        let [layer, spread] = [index.rows, index.spread(rows_in_chunk)].map(|rows| rows.saturating_mul(row_bytes));
        // A part's rows are read once for each tile that they are spread over.
        let tile = plan.budget.for_one_tile();
        if spread <= tile || row_bytes > tile || row_bytes >= WIDE_ROW && rows_in_chunk == 1 {
            return Self::Direct { least_tile: layer.min(spread.saturating_mul(4)) };
        }
        Self::Sorted { bucket: layer.saturating_mul(GOOD_SHARE).isqrt().max(GOOD_BUCKET), row_bytes }
    }
}

pub struct Sorter {
    spill: Arc<Spill>,
    /// The number of processes that share the work.
    members: u64,
    /// By the dataset's index in the tree. `None` if it needs no sorting.
    buckets: Mutex<HashMap<usize, Option<Arc<Buckets>>>>,
    /// Those that are in use, by dataset and number.
    sections: Mutex<HashMap<(usize, u64), Arc<Section>>>,
    /// A bucket is kept until the tiles have taken all its cells.
    finished: ChunkCache,
}

/// How one dataset is cut for sorting.
pub struct Buckets {
    index: Arc<IdIndex>,
    /// The shape of a bucket: a power of two of whole rows, in one layer.
    bucket: Dims,
    /// The shape of a [`Section`].
    section: Dims,
    row_bytes: u64,
    batches: Vec<Vec<Span>>,
}

/// The buckets that are sorted together: a layer, or the share of it that one member of a team is likely to need.
struct Section {
    cells: Region,
    batches: Vec<OnceLock<Result<Batch>>>,
    next_batch: AtomicUsize,
    used_cells: AtomicU64,
}

/// Rows of the parts, grouped by bucket and otherwise in their order.
struct Batch {
    labels: Kept,
    cells: Kept,
    /// For each bucket and for the end, the number of rows and of bytes of `cells` before it.
    starts: Vec<(usize, usize)>,
}

impl Sorter {
    pub fn new(plan: &Plan, beside: &Path, members: usize) -> Self {
        // Tiles of sorted rows are small, which leaves most of their memory free.
        let memory = plan.budget.for_tiles();
        Self {
            spill: Spill::new(beside, memory / 2),
            members: members as u64,
            buckets: Mutex::default(),
            sections: Mutex::default(),
            finished: ChunkCache::new((memory / 4).max(4 * GOOD_BUCKET)),
        }
    }

    /// `None` if the dataset is better read straight from the parts.
    pub fn buckets_of(&self, plan: &Plan, placed: &Placed, index: &IdIndex) -> Option<Arc<Buckets>> {
        let cut = || {
            let RowStrategy::Sorted { bucket: bytes, row_bytes } = RowStrategy::choose(plan, placed, index) else {
                return None;
            };
            let (shape, axis) = (&plan.dataset(placed).shape, placed.row_axis());
            let with_rows =
                |rows| (0..axis).map(|_| 1).chain([rows]).chain(shape[axis + 1..].iter().copied()).collect();
            let bucket_rows = 1 << (bytes / row_bytes).max(1).ilog2();
            let sections = self.members.div_ceil(shape[..axis].iter().product());
            let batch = (plan.budget.for_one_tile() / 2).min(LARGEST_GOOD_BATCH).max(bytes);
            Some(Arc::new(Buckets {
                index: placed.ids.clone()?,
                bucket: with_rows(bucket_rows),
                section: with_rows(index.rows.div_ceil(sections).next_multiple_of(bucket_rows)),
                row_bytes,
                batches: batches(index, (batch / row_bytes).max(1), (LARGEST_READ / row_bytes).max(1)),
            }))
        };
        lock(&self.buckets).entry(placed.object).or_insert_with(cut).clone()
    }

    pub fn paint<U: Unit>(
        &self,
        gather: &Gather,
        placed: &Placed,
        buckets: &Buckets,
        region: &Region,
        to: &mut Canvas<U>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let whole = gather.plan.dataset(placed).whole();
        let sort = Sort { gather, placed, buckets, axis: placed.row_axis(), spill: &self.spill };
        for bucket in region.grid_boxes(&buckets.bucket).filter_map(|bucket| bucket.intersection(&whole)) {
            let Some(wanted) = bucket.intersection(region) else { continue };
            let number = |shape: &Dims| chunk_index(&whole.end, shape, &bucket.start);
            let key = (placed.object, number(&buckets.section));
            let new = || Arc::new(Section::holding(&bucket, buckets, &whole));
            let section = lock(&self.sections).entry(key).or_insert_with(new).clone();
            let batches = sort.read_batches::<U>(&section, scratch)?;
            let bytes = bucket.length(sort.axis) * buckets.row_bytes;
            let join = || sort.join_bucket::<U>(&section, &batches, &bucket, scratch);
            let bucket_key = (0, placed.object, number(&buckets.bucket));
            let cells = self.finished.get(bucket_key, bytes, bucket.cells(), wanted.cells(), join)?;
            to.narrowed(region, &wanted).copy_from(U::of(&cells), &bucket, &wanted);
            if section.used_cells.fetch_add(wanted.cells(), Relaxed) + wanted.cells() >= section.cells.cells() {
                lock(&self.sections).remove(&key);
            }
        }
        Ok(())
    }
}

impl Section {
    fn holding(bucket: &Region, buckets: &Buckets, whole: &Region) -> Self {
        let cells = Region::grid_box(&bucket.on_grid(&buckets.section).start, &buckets.section);
        Self {
            cells: cells.intersection(whole).unwrap_or(cells),
            batches: buckets.batches.iter().map(|_| OnceLock::new()).collect(),
            next_batch: AtomicUsize::new(0),
            used_cells: AtomicU64::new(0),
        }
    }
}

/// Cuts the rows of all parts, in order, into batches of `rows`, and those into spans of at most `longest`.
fn batches(index: &IdIndex, rows: u64, longest: u64) -> Vec<Vec<Span>> {
    let (mut batches, mut room) = (Vec::<Vec<Span>>::new(), 0);
    for (position, of_part) in index.parts.iter().enumerate() {
        let mut first = 0;
        while first < of_part.places.len() {
            if room == 0 {
                batches.push(Vec::new());
                room = rows as usize;
            }
            let length = (of_part.places.len() - first).min(room).min(longest as usize);
            batches.last_mut().into_iter().for_each(|batch| batch.push(Span { position, rows: first..first + length }));
            (first, room) = (first + length, room - length);
        }
    }
    batches
}

/// The two passes over one dataset.
struct Sort<'a> {
    gather: &'a Gather,
    placed: &'a Placed,
    buckets: &'a Buckets,
    axis: usize,
    spill: &'a Arc<Spill>,
}

impl Sort<'_> {
    fn rows_of(&self, cells: &Region) -> Range<u64> {
        cells.start[self.axis]..cells.end[self.axis]
    }

    fn units_in_row<U: Unit>(&self) -> usize {
        let dataset = self.gather.plan.dataset(self.placed);
        dataset.shape[self.axis + 1..].iter().product::<u64>() as usize * U::width(&dataset.datatype)
    }

    /// Every worker that needs the section helps to read it, and then waits for the batches that others have taken.
    fn read_batches<'s, U: Unit>(&self, section: &'s Section, scratch: &mut Scratch) -> Result<Vec<&'s Batch>> {
        let mut read = |number: usize| {
            let group = || self.group_batch::<U>(&self.buckets.batches[number], &section.cells, scratch);
            section.batches[number].get_or_init(group).as_ref().map_err(Error::clone)
        };
        let untaken = std::iter::repeat_with(|| section.next_batch.fetch_add(1, Relaxed));
        for number in untaken.take_while(|&number| number < section.batches.len()) {
            read(number)?;
        }
        (0..section.batches.len()).map(read).collect()
    }

    fn group_batch<U: Unit>(&self, spans: &[Span], section: &Region, scratch: &mut Scratch) -> Result<Batch> {
        let (index, rows, row_units) = (&*self.buckets.index, self.rows_of(section), self.units_in_row::<U>());
        let places = |span: &Span| &index.parts[span.position].places[span.rows.clone()];
        let shift = self.buckets.bucket[self.axis].ilog2();
        let bucket_of = |place: Place| ((place.row() - rows.start) >> shift) as usize;

        let mut starts = vec![0; (rows.end - rows.start).div_ceil(1 << shift) as usize + 1];
        let copies = spans.iter().flat_map(places).filter(|place| place.is_in(&rows));
        copies.for_each(|&place| starts[bucket_of(place) + 1] += 1);
        (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        let (count, mut next) = (starts[starts.len() - 1], starts.clone());
        let (mut labels, mut units) = (vec![[0; LABEL]; count], vec![U::default(); count * row_units]);
        let (layer, mut read, mut slots) = (section.with_axis(self.axis, 0, index.rows), Vec::new(), Vec::new());
        for span in spans.iter().filter(|span| places(span).iter().any(|place| place.is_in(&rows))) {
            self.gather.read_span(self.placed, index, span, &layer, &mut read, scratch)?;
            slots.clear();
            slots.extend_from_slice(places(span));
            for place in &mut slots {
                if !place.is_in(&rows) {
                    *place = Place::NOWHERE;
                    continue;
                }
                let slot = &mut next[bucket_of(*place)];
                let in_bucket = (place.row() & ((1 << shift) - 1)) as u32;
                labels[*slot] = (in_bucket << 1 | u32::from(place.is_repeat())).to_ne_bytes();
                *place = Place::new(*slot as u64, false);
                *slot += 1;
            }
            scatter(&slots, &read, &mut units, &(0..count as u64), || true);
        }

        let (bytes, offsets) = match U::into_data(units) {
            Data::Flat(bytes) => (bytes, starts.iter().map(|rows| rows * row_units).collect()),
            Data::Nested(values) => {
                let (mut bytes, mut offsets) = (Vec::new(), vec![0]);
                for (first, end) in starts.iter().tuple_windows() {
                    let share = &values[first * row_units..end * row_units];
                    bytes = postcard::to_extend(share, bytes).map_err(Error::internal)?;
                    offsets.push(bytes.len());
                }
                (bytes, offsets)
            }
        };
        Ok(Batch {
            labels: self.spill.keep(labels.into_flattened())?,
            cells: self.spill.keep(bytes)?,
            starts: starts.into_iter().zip(offsets).collect(),
        })
    }

    fn join_bucket<U: Unit>(
        &self,
        section: &Section,
        batches: &[&Batch],
        bucket: &Region,
        scratch: &mut Scratch,
    ) -> Result<Data> {
        let (rows, is_flat) = (self.rows_of(bucket), self.gather.plan.dataset(self.placed).datatype.is_flat());
        let number = ((rows.start - section.cells.start[self.axis]) / self.buckets.bucket[self.axis]) as usize;
        let mut units = vec![U::default(); (rows.end - rows.start) as usize * self.units_in_row::<U>()];
        let (mut labels, mut places, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
        for batch in batches {
            let (first, end) = (batch.starts[number], batch.starts[number + 1]);
            batch.labels.read(first.0 * LABEL..end.0 * LABEL, &mut labels)?;
            batch.cells.read(first.1..end.1, &mut bytes)?;
            let share = match is_flat {
                true => Data::Flat(std::mem::take(&mut bytes)),
                false => Data::Nested(postcard::from_bytes(&bytes).map_err(Error::internal)?),
            };
            places.clear();
            places.extend(labels.as_chunks().0.iter().map(|&label| {
                let label = u32::from_ne_bytes(label);
                Place::new(rows.start + u64::from(label >> 1), label & 1 == 1)
            }));
            if self.gather.settle(self.placed, &places, U::of(&share), &mut units, &rows).is_some() {
                // A batch does not know the parts of its rows, so the direct way has to name them.
                self.gather.scatter_parts(self.placed, &self.buckets.index, bucket, &mut units, scratch)?;
                break;
            }
            if let Data::Flat(buffer) = share {
                bytes = buffer;
            }
        }
        Ok(U::into_data(units))
    }
}
