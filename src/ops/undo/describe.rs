//! Works out from a plan where the merged file should have the bytes of each part. Nothing here touches a file.

use std::collections::BTreeMap;

use itertools::{Itertools, izip};

use super::predict::byte_order;
use super::table::{Form, Mapping, PartMap, Pipeline, RowOrder, Segment, Table};
use crate::codec;
use crate::convention::{IdIndex, Piece, RowSource};
use crate::model::{Dataset, Dims, HashMap, IndexMap, IndexSet, Part, Region, Storage, StoredChunk};
use crate::plan::{Placed, Plan};

/// Small enough for a segment and its neighbours to stay in the processor's cache.
const LARGEST_SLAB: u64 = 256 << 10;
/// Fewer bytes than this cost less to keep than to describe.
const SMALLEST_SEGMENT: u64 = 64;

/// What a part gives to a merged dataset.
#[derive(Clone)]
enum Contribution<'a> {
    Piece(&'a Piece),
    /// The rows of the part's dataset at this path.
    Rows(&'a IdIndex, &'a str),
}

pub struct Describer<'a> {
    plan: &'a Plan,
    merged: &'a Part,
    /// By the index of the part.
    shares: Vec<Vec<(&'a Placed, Contribution<'a>)>>,
}

/// A table under construction.
#[derive(Default)]
pub struct Draft {
    datasets: IndexSet<String>,
    pipelines: IndexSet<Pipeline>,
    orders: Vec<RowOrder>,
    parts: Vec<PartMap>,
    /// About the memory that it takes.
    pub weight: u64,
}

impl Draft {
    pub fn finish(self) -> Table {
        let (datasets, pipelines) = (self.datasets.into_iter().collect(), self.pipelines.into_iter().collect());
        Table { datasets, pipelines, orders: self.orders, parts: self.parts, pages: Vec::new() }
    }
}

impl<'a> Describer<'a> {
    pub fn new(plan: &'a Plan, merged: &'a Part) -> Self {
        let mut shares = vec![Vec::new(); plan.parts.len()];
        for placed in &plan.placed {
            for piece in placed.coverage().iter().flat_map(|coverage| coverage.pieces.iter()) {
                shares[piece.part].push((placed, Contribution::Piece(piece)));
            }
            if let Some(index) = &placed.ids {
                for (position, rows) in index.parts.iter().enumerate() {
                    let source = match placed.row_source(position) {
                        None => plan.path(placed),
                        Some(RowSource::Dataset(source)) => source,
                        Some(RowSource::Constant(_)) => continue,
                    };
                    shares[rows.part].push((placed, Contribution::Rows(index, source)));
                }
            }
        }
        Self { plan, merged, shares }
    }

    /// Where a part's largest piece starts. In this order, parts that share the rows of the merged file come together.
    pub fn position(&self, part: usize) -> Option<&'a Dims> {
        let pieces = self.shares[part].iter().filter_map(|(placed, share)| match share {
            Contribution::Piece(piece) if !placed.is_replicated() => Some(*piece),
            _ => None,
        });
        pieces.max_by_key(|piece| piece.region.cells()).map(|piece| &piece.region.start)
    }

    /// `may_grow` says whether the part can take chunks that come out larger when they are compressed anew.
    pub fn add(&self, index: usize, may_grow: impl FnOnce() -> bool, draft: &mut Draft) {
        let part = &self.plan.parts[index];
        let mut segments = Vec::new();
        for (path, mappings) in self.mappings(index, draft) {
            let Some(dataset) = part.dataset(path) else { continue };
            self.add_segments(path, dataset, mappings, draft, &mut segments);
        }
        // A few compressed coordinates are not worth a restored part that differs in its bytes.
        let encoded: u64 = segments.iter().filter(|segment| segment.is_encoded()).map(|segment| segment.length).sum();
        let keeps_encoded = encoded <= part.stamp.size / 200 || !may_grow();
        segments.retain(|segment| segment.length >= SMALLEST_SEGMENT && !(keeps_encoded && segment.is_encoded()));
        segments.sort_by_key(|segment| segment.offset);
        let mut end = 0;
        segments.retain(|segment| {
            let fits = end <= segment.offset && segment.offset + segment.length <= part.stamp.size;
            end = if fits { segment.offset + segment.length } else { end };
            fits
        });
        draft.weight += (segments.len() * (size_of::<Segment>() + size_of::<Mapping>())) as u64;
        draft.parts.push(PartMap { bytes: part.stamp.size, segments });
    }

    /// By the path of each dataset of the part, the mappings onto the whole of it.
    fn mappings(&self, index: usize, draft: &mut Draft) -> IndexMap<&'a str, Vec<Mapping>> {
        let (mut all, mut orders) = (IndexMap::<_, Vec<_>>::default(), HashMap::default());
        for (placed, share) in &self.shares[index] {
            let path = self.plan.path(placed);
            let source = match share {
                Contribution::Piece(piece) => piece.source_path(path),
                Contribution::Rows(_, source) => source,
            };
            let Some((own, merged)) = self.plan.parts[index].dataset(source).zip(self.merged.dataset(path)) else {
                continue;
            };
            let is_flat = own.datatype.is_flat() && merged.datatype.is_flat();
            if !is_flat || own.is_empty() || own.datatype.size() != merged.datatype.size() {
                continue;
            }
            let (from, to, order) = match share {
                Contribution::Piece(piece) => (piece.region.clone(), placed.in_part(piece, &piece.region), None),
                Contribution::Rows(ids, _) => {
                    let order = *orders.entry(std::ptr::from_ref(*ids)).or_insert_with(|| {
                        let places = ids.places_of(index);
                        draft.orders.push(RowOrder(places.iter().map(|place| place.row()).collect()));
                        draft.weight += size_of_val(places) as u64;
                        draft.orders.len() - 1
                    });
                    let axis = placed.row_axis();
                    if !self.can_gather(&draft.orders[order], axis, own, merged) {
                        continue;
                    }
                    (own.whole(), own.whole(), Some((order, axis)))
                }
            };
            let is_inside = |region: &Region, dataset: &Dataset| {
                region.axes() == dataset.shape.len() && !region.is_empty() && dataset.whole().contains(region)
            };
            let mapping = Mapping { dataset: draft.datasets.insert_full(path.into()).0, from, to, order };
            let is_in_merged = order.is_some() || is_inside(&mapping.from, merged);
            if is_in_merged && is_inside(&mapping.to, own) && mapping.has_matching_boxes() {
                all.entry(source).or_default().push(mapping);
            }
        }
        for (source, mappings) in &mut all {
            if let [mapping @ Mapping { order: None, .. }] = &mut mappings[..]
                && let Some(own) = self.plan.parts[index].dataset(source)
                && let Some(merged) = self.merged.dataset(&draft.datasets[mapping.dataset])
            {
                take_in_ghosts(mapping, &merged.shape, &own.shape);
            }
        }
        all
    }

    /// Whether the merged dataset has all these rows, within reach. Each batch of rows that are scattered over a
    /// compressed dataset decodes all of it, so the time for one far beyond the memory would grow with its square.
    fn can_gather(&self, order: &RowOrder, axis: usize, own: &Dataset, merged: &Dataset) -> bool {
        let Some((first, last)) = order.0.iter().minmax().into_option() else { return false };
        let fits = own.shape.len() == merged.shape.len()
            && own.shape.get(axis) == Some(&(order.0.len() as u64))
            && merged.whole().contains(&own.whole().with_axis(axis, *first, last + 1));
        let is_within_reach = || {
            let row = merged.datatype.size() as u64 * merged.shape[axis + 1..].iter().product::<u64>();
            let spanned = last - first;
            spanned * row <= 8 * self.plan.budget.memory || spanned <= 8 * order.0.len() as u64
        };
        fits && (merged.creation.filters.is_empty() || is_within_reach())
    }

    fn add_segments(
        &self,
        path: &str,
        own: &Dataset,
        mappings: Vec<Mapping>,
        draft: &mut Draft,
        to: &mut Vec<Segment>,
    ) {
        let (element_size, big_endian) = (own.datatype.size(), byte_order(&own.datatype));
        let segment = |offset, length, shape: &[u64], form, mappings| Segment {
            offset,
            length,
            shape: shape.into(),
            element_size,
            big_endian,
            form,
            mappings,
            patch: None,
        };
        let add_plain = |offset: u64, shape: &[u64], mappings: Vec<Mapping>, to: &mut Vec<Segment>| {
            let (whole, size) = (Region::whole(shape), element_size as u64);
            for (slab, mappings) in distribute(mappings, &slab_shape(shape, size)) {
                let Some(slab) = slab.intersection(&whole) else { continue };
                let offset = offset + whole.index_of(&slab.start) * size;
                to.push(segment(offset, slab.cells() * size, &slab.shape(), Form::Plain, mappings));
            }
        };
        match (&own.storage, &own.creation.chunk) {
            (&Storage::Contiguous(offset), _) => add_plain(offset, &own.shape, mappings, to),
            (&Storage::Records { offset, stride }, _) => {
                let shape = own.whole().with_axis(0, 0, 1).shape();
                // Tiny records would each be dropped, after taking far more memory than they have bytes.
                if own.bytes() / own.shape[0] >= SMALLEST_SEGMENT {
                    for (record, mappings) in distribute(mappings, &shape) {
                        add_plain(offset + record.start[0] * stride, &shape, mappings, to);
                    }
                }
            }
            (Storage::Chunks(_), Some(shape)) => {
                for (chunk, mappings) in distribute(mappings, shape) {
                    let Some(stored) = own.stored_chunk(&chunk.start) else { continue };
                    let filters = &own.creation.filters;
                    if filters.is_empty() {
                        add_plain(stored.offset, shape, mappings, to);
                    } else if let Some(form) = self.copied_chunk(own, stored, &mappings, draft) {
                        to.push(segment(stored.offset, stored.size, shape, form, Vec::new()));
                    } else if filters.iter().all(codec::is_ours) {
                        let filters = filters.iter().map(|filter| (filter.id, filter.parameters.clone())).collect();
                        let pipeline = draft.pipelines.insert_full(Pipeline { path: path.into(), filters }).0;
                        let skipped_filters = stored.skipped_filters;
                        let form = Form::EncodedChunk { pipeline, start: chunk.start, skipped_filters };
                        to.push(segment(stored.offset, stored.size, shape, form, mappings));
                    }
                }
            }
            _ => {}
        }
    }

    /// The form of a chunk that the merged file seems to store as it is.
    fn copied_chunk(&self, own: &Dataset, stored: &StoredChunk, mappings: &[Mapping], draft: &Draft) -> Option<Form> {
        let [Mapping { dataset, from, to, order: None }] = mappings else { return None };
        let merged = self.merged.dataset(&draft.datasets[*dataset])?;
        let is_lined_up = merged.creation.chunk == own.creation.chunk
            && izip!(&from.start, &to.start, own.creation.chunk.as_ref()?)
                .all(|(from, to, step)| *to == 0 && from % step == 0)
            && codec::interchangeable(&own.creation.filters, &merged.creation.filters);
        let copy = is_lined_up.then(|| merged.stored_chunk(&from.start))??;
        let cells = Region::at(&from.start, merged.creation.chunk.as_ref()?).intersection(&merged.whole())?;
        (copy.size == stored.size && cells == *from)
            .then(|| Form::CopiedChunk { dataset: *dataset, start: from.start.clone() })
    }
}

/// Widens a mapping as far as both arrays go. Ghost cells mostly repeat their owners, and then need no patch.
fn take_in_ghosts(mapping: &mut Mapping, merged_shape: &[u64], own_shape: &[u64]) {
    for (outer, own) in mapping.axes() {
        let Mapping { from, to, .. } = mapping;
        let below = from.start[outer].min(to.start[own]);
        let above = (merged_shape[outer] - from.end[outer]).min(own_shape[own] - to.end[own]);
        (from.start[outer], from.end[outer]) = (from.start[outer] - below, from.end[outer] + above);
        (to.start[own], to.end[own]) = (to.start[own] - below, to.end[own] + above);
    }
}

/// Cuts mappings along a grid of boxes. Returns each box that any touches, with mappings onto that box.
fn distribute(mappings: Vec<Mapping>, step: &[u64]) -> impl Iterator<Item = (Region, Vec<Mapping>)> + use<> {
    let mut boxes = BTreeMap::<Dims, Vec<Mapping>>::new();
    for mapping in &mappings {
        for cell in mapping.to.grid_boxes(step) {
            let Some(to) = cell.intersection(&mapping.to) else { continue };
            let mut from = mapping.from.clone();
            for (outer, own) in mapping.axes() {
                from.start[outer] += to.start[own] - mapping.to.start[own];
                from.end[outer] = from.start[outer] + to.length(own);
            }
            let to = to.moved(&cell.start, &vec![0; step.len()]);
            let cut = boxes.entry(cell.start).or_insert_with(|| Vec::with_capacity(1));
            cut.push(Mapping { from, to, ..*mapping });
        }
    }
    let step = Dims::from_slice(step);
    boxes.into_iter().map(move |(start, mappings)| (Region::at(&start, &step), mappings))
}

/// Boxes of this shape are contiguous in an array. Their thickness is a power of two, so that parts of slightly
/// different widths are still cut at the same planes.
fn slab_shape(shape: &[u64], element_size: u64) -> Dims {
    let (mut slab, mut room) = (Dims::from_slice(shape), (LARGEST_SLAB / element_size).max(1));
    for length in slab.iter_mut().rev() {
        (*length, room) = if *length <= room { (*length, room / *length) } else { (1 << room.ilog2(), 1) };
    }
    slab
}
