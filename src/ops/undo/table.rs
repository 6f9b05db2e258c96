//! The table that says where each byte of a group of parts comes from.
//!
//! These types are stored with postcard, so a change to a field or to the order of variants is a new format.

use std::ops::Range;

use itertools::izip;
use serde::{Deserialize, Serialize};

use super::file::Blob;
use crate::model::{Dims, Filter, Region};

/// The bytes between segments are joined across the parts, which have much in common, and cut into pages of this size.
pub const PAGE: u64 = 1 << 20;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// Paths in the merged file.
    pub datasets: Vec<String>,
    pub pipelines: Vec<Pipeline>,
    pub orders: Vec<RowOrder>,
    pub parts: Vec<PartMap>,
    pub pages: Vec<Blob>,
}

/// A filtered dataset of a part.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pipeline {
    pub path: String,
    /// The id and the parameters of each.
    pub filters: Vec<(u32, Vec<u32>)>,
}

/// The merged row of each row of a part. It is stored as differences, which are small if the rows are nearly in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<i64>", into = "Vec<i64>")]
pub struct RowOrder(pub Vec<u64>);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct PartMap {
    pub bytes: u64,
    /// In the order of the file, and disjoint.
    pub segments: Vec<Segment>,
}

/// Bytes of a part that hold an array in row-major order.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub offset: u64,
    pub length: u64,
    pub shape: Dims,
    pub element_size: usize,
    /// `None` unless the elements are plain numbers.
    pub big_endian: Option<bool>,
    pub form: Form,
    /// Cells that no mapping covers are predicted to be zero.
    pub mappings: Vec<Mapping>,
    /// The exclusive or of the contents and their prediction, unless they are equal.
    pub patch: Option<Blob>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Form {
    Plain,
    /// A filtered chunk that the merged file stores in the same bytes. Those bytes are its contents.
    CopiedChunk {
        dataset: usize,
        start: Dims,
    },
    /// A filtered chunk whose contents are its cells. No compressor promises the same bytes again.
    EncodedChunk {
        pipeline: usize,
        start: Dims,
        skipped_filters: u32,
    },
}

/// A box of a merged dataset that is a box of a segment. Their last axes correspond, and any others have length 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mapping {
    pub dataset: usize,
    pub from: Region,
    pub to: Region,
    /// A row order and an axis. Along that axis, `from` selects entries of the order.
    pub order: Option<(usize, usize)>,
}

/// Bytes of a part that lie between its segments, and where they are in their page.
pub struct Gap {
    pub part: usize,
    pub offset: u64,
    pub in_page: Range<usize>,
}

impl From<Vec<i64>> for RowOrder {
    fn from(steps: Vec<i64>) -> Self {
        let mut row = 0_u64;
        let advance = |step| {
            row = row.wrapping_add_signed(step);
            row
        };
        Self(steps.into_iter().map(advance).collect())
    }
}

impl From<RowOrder> for Vec<i64> {
    fn from(order: RowOrder) -> Self {
        let mut last = 0;
        order.0.into_iter().map(|row| row.wrapping_sub(std::mem::replace(&mut last, row)) as i64).collect()
    }
}

impl Pipeline {
    pub fn filters(&self) -> Vec<Filter> {
        let filter = |(id, parameters)| Filter { id, name: String::new(), parameters, optional: true };
        self.filters.iter().cloned().map(filter).collect()
    }
}

impl Segment {
    /// The size of its contents.
    pub fn size(&self) -> u64 {
        match self.form {
            Form::CopiedChunk { .. } => self.length,
            _ => Region::whole(&self.shape).cells().saturating_mul(self.element_size as u64),
        }
    }

    pub fn is_encoded(&self) -> bool {
        matches!(self.form, Form::EncodedChunk { .. })
    }
}

impl Mapping {
    pub fn has_matching_boxes(&self) -> bool {
        let (from, to) = (self.from.shape(), self.to.shape());
        izip!(from.iter().rev(), to.iter().rev()).all(|(from, to)| from == to) && self.from.cells() == self.to.cells()
    }

    /// The pairs of an axis of `from` and the same axis of `to`.
    pub fn axes(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        izip!((0..self.from.axes()).rev(), (0..self.to.axes()).rev())
    }
}

impl Table {
    /// The gaps that make up each page.
    pub fn gaps(&self) -> Vec<Vec<Gap>> {
        let (mut pages, mut joined) = (Vec::<Vec<Gap>>::new(), 0);
        for (part, map) in self.parts.iter().enumerate() {
            let starts = std::iter::once(0).chain(map.segments.iter().map(|segment| segment.offset + segment.length));
            for (mut offset, end) in starts.zip(map.segments.iter().map(|segment| segment.offset).chain([map.bytes])) {
                while offset < end {
                    let (page, at) = ((joined / PAGE) as usize, joined % PAGE);
                    let length = (end - offset).min(PAGE - at);
                    pages.resize_with(page + 1, Vec::new);
                    pages[page].push(Gap { part, offset, in_page: at as usize..(at + length) as usize });
                    (offset, joined) = (offset + length, joined + length);
                }
            }
        }
        pages
    }

    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        let patches = self.parts.iter().flat_map(|part| &part.segments).filter_map(|segment| segment.patch);
        self.pages.iter().copied().chain(patches)
    }

    /// Whether every index and box is in range, and the segments and pages give each byte of each part once.
    pub fn is_sound(&self) -> bool {
        let mut between = 0_u64;
        for part in &self.parts {
            let mut end = 0;
            for segment in &part.segments {
                if segment.offset < end || !self.is_sound_segment(segment) {
                    return false;
                }
                between = between.saturating_add(segment.offset - end);
                end = segment.offset.saturating_add(segment.length);
            }
            let Some(tail) = part.bytes.checked_sub(end) else { return false };
            between = between.saturating_add(tail);
        }
        between.div_ceil(PAGE) == self.pages.len() as u64
    }

    fn is_sound_segment(&self, segment: &Segment) -> bool {
        let is_box = |region: &Region| region.start.len() == region.end.len() && !region.is_empty();
        let is_sound_mapping = |mapping: &Mapping| {
            let Mapping { dataset, from, to, order } = mapping;
            *dataset < self.datasets.len()
                && is_box(from)
                && is_box(to)
                && to.axes() == segment.shape.len()
                && Region::whole(&segment.shape).contains(to)
                && mapping.has_matching_boxes()
                && order.is_none_or(|(order, axis)| {
                    let rows = self.orders.get(order).zip(from.end.get(axis));
                    from.axes() == to.axes() && rows.is_some_and(|(rows, &end)| end <= rows.0.len() as u64)
                })
        };
        let is_sound_form = match &segment.form {
            Form::Plain => segment.size() == segment.length,
            Form::CopiedChunk { dataset, .. } => *dataset < self.datasets.len() && segment.mappings.is_empty(),
            Form::EncodedChunk { pipeline, start, .. } => {
                *pipeline < self.pipelines.len() && start.len() == segment.shape.len()
            }
        };
        is_sound_form
            && (1..=u32::MAX.into()).contains(&segment.size())
            && segment.mappings.iter().all(is_sound_mapping)
    }
}

/// A part's checksum is the wrapping sum of these for its segments and gaps, so that they can be taken in any order.
pub fn checksum(offset: u64, contents: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(contents, offset)
}
