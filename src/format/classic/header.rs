//! What the header of a classic file says, and where that puts the data.

use itertools::Itertools;

use super::types::Type;
use crate::model::{ClassicVersion, Extent};

pub const DIMENSION_LIST: u32 = 10;
pub const VARIABLE_LIST: u32 = 11;
pub const ATTRIBUTE_LIST: u32 = 12;
/// Names, attribute values and slabs are padded to a multiple of this many bytes.
pub const ALIGNMENT: u64 = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub(super) version: ClassicVersion,
    pub(super) records: u64,
    pub(super) dimensions: Vec<Dimension>,
    pub(super) attributes: Vec<Attribute>,
    pub(super) variables: Vec<Variable>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dimension {
    pub name: String,
    /// 0 marks the record dimension.
    pub length: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attribute {
    pub name: String,
    pub element: Type,
    /// Big-endian, without padding.
    pub values: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub name: String,
    /// Indices into [`Header::dimensions`].
    pub dimensions: Vec<usize>,
    pub attributes: Vec<Attribute>,
    pub element: Type,
    /// The offset of its data, or of its slab in the first record.
    pub begin: u64,
}

/// The bytes of a count, a length or a dimension id.
pub fn count_width(version: ClassicVersion) -> usize {
    if version == ClassicVersion::Cdf5 { 8 } else { 4 }
}

/// The bytes of an offset in the file.
pub fn offset_width(version: ClassicVersion) -> usize {
    if version == ClassicVersion::Cdf1 { 4 } else { 8 }
}

/// Sizes saturate, so that those of a damaged header are merely too large.
pub fn padded(bytes: u64) -> u64 {
    bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(u64::MAX)
}

impl Header {
    pub(super) fn has_records(&self, variable: &Variable) -> bool {
        variable.dimensions.first().is_some_and(|&first| self.dimensions[first].length == 0)
    }

    pub(super) fn record_variables(&self) -> impl Iterator<Item = &Variable> {
        self.variables.iter().filter(|variable| self.has_records(variable))
    }

    /// The bytes of a fixed-size variable or of one record of a record variable, without padding.
    pub(super) fn slab_size(&self, variable: &Variable) -> u64 {
        let lengths = variable.dimensions.iter().map(|&id| self.dimensions[id].length.max(1));
        lengths.fold(variable.element.size(), u64::saturating_mul)
    }

    /// The records of a lone record variable have no padding.
    pub(super) fn record_size(&self) -> u64 {
        let slabs = self.record_variables().map(|variable| self.slab_size(variable));
        slabs.exactly_one().unwrap_or_else(|slabs| slabs.map(padded).fold(0, u64::saturating_add))
    }

    /// Where the first record begins, if there is any record variable.
    pub(super) fn records_begin(&self) -> Option<u64> {
        self.record_variables().map(|variable| variable.begin).min()
    }

    /// Where the data of each variable lies.
    pub fn extents(&self) -> Vec<Extent> {
        let record_size = self.record_size();
        let extent = |variable: &Variable| {
            let (offset, length) = (variable.begin, self.slab_size(variable));
            let (count, stride) =
                if self.has_records(variable) { (self.records, record_size) } else { (1, padded(length)) };
            Extent { offset, length, count, stride }
        };
        self.variables.iter().map(extent).collect()
    }
}
