//! How and where a dataset's bytes are stored.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Array, Dataset, Dims};
use crate::base::options::Format;

/// The maximum length of an axis that can grow without end.
pub const UNLIMITED: u64 = u64::MAX;

/// The properties that a dataset was created with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Creation {
    /// The fill value, if one was set. The default is zero.
    pub fill: Option<Array>,
    /// Whether it has a fill value but the fill time "never", so that unwritten cells do not read as that value.
    pub never_fills: bool,
    pub chunk: Option<Dims>,
    /// In the order in which they are applied on writing.
    pub filters: Vec<Filter>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub id: u32,
    pub name: String,
    pub parameters: Vec<u32>,
    /// Whether a writer may skip the filter for a chunk.
    pub optional: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Storage {
    /// All cells in row-major order, from this offset in the file.
    Contiguous(u64),
    /// A record variable of classic netCDF. The cells at each index of the first axis are contiguous, and begin `stride`
    /// bytes after those at the index before.
    Records { offset: u64, stride: u64 },
    /// In a file that is yet to be written: contiguous or in records, at an offset that its writer will choose.
    Reserved,
    /// Never written: every cell reads as the fill value.
    Unallocated,
    /// The chunks that exist, sorted by index.
    Chunks(Vec<StoredChunk>),
    /// Chunks that libhdf5 hands out one by one but cannot be trusted to list.
    UnlistedChunks,
    /// Only libhdf5 can read it, as with compact and virtual storage.
    Indirect,
    /// In raw files, whose names are relative to the part's folder or else to the working one.
    External { beside_part: bool },
    /// Virtual or external, with a source that cannot be read for this reason.
    Broken(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredChunk {
    /// The chunk's place in the row-major order of the dataset's chunk grid.
    pub index: u64,
    pub offset: u64,
    pub size: u64,
    /// A set bit marks a filter that was not applied.
    pub skipped_filters: u32,
}

/// The [index](StoredChunk::index) of the chunk that holds a cell.
pub fn chunk_index(shape: &[u64], chunk: &[u64], cell: &[u64]) -> u64 {
    let axes = itertools::izip!(shape, chunk, cell);
    axes.fold(0, |index, (length, step, at)| index * length.div_ceil(*step) + at / step)
}

/// The bytes of a dataset that is stored without chunks: `count` runs of `length` bytes, in row-major order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// Where the first run begins in the file.
    pub offset: u64,
    pub length: u64,
    pub count: u64,
    /// From the start of one run to that of the next.
    pub stride: u64,
}

impl Extent {
    /// Where the last run ends.
    pub fn end(&self) -> u64 {
        let before_last = self.count.saturating_sub(1).saturating_mul(self.stride);
        self.offset.saturating_add(before_last).saturating_add(self.length)
    }
}

impl Dataset {
    /// Where its bytes are in a scanned file, if it is contiguous or in records.
    pub fn extent(&self) -> Option<Extent> {
        match self.storage {
            Storage::Contiguous(offset) => {
                Some(Extent { offset, length: self.bytes(), count: 1, stride: self.bytes() })
            }
            Storage::Records { offset, stride } => {
                let count = *self.shape.first()?;
                Some(Extent { offset, length: self.bytes().checked_div(count)?, count, stride })
            }
            _ => None,
        }
    }
}

/// The versions of classic netCDF. Each holds all that those before it hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ClassicVersion {
    Cdf1 = 1,
    /// 64-bit offsets.
    Cdf2 = 2,
    /// 64-bit sizes, and unsigned and 64-bit integers.
    Cdf5 = 5,
}

impl ClassicVersion {
    pub const ALL: [Self; 3] = [Self::Cdf1, Self::Cdf2, Self::Cdf5];

    /// The first bytes of a file.
    pub fn magic(self) -> [u8; 4] {
        [b'C', b'D', b'F', self as u8]
    }

    pub fn of_magic(start: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|version| start.starts_with(&version.magic()))
    }

    pub fn asked_by(format: Format) -> Option<Self> {
        Self::ALL.into_iter().find(|&version| Format::from(version) == format)
    }
}

impl From<ClassicVersion> for Format {
    fn from(version: ClassicVersion) -> Self {
        match version {
            ClassicVersion::Cdf1 => Self::Cdf1,
            ClassicVersion::Cdf2 => Self::Cdf2,
            ClassicVersion::Cdf5 => Self::Cdf5,
        }
    }
}

impl fmt::Display for ClassicVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CDF-{}", *self as u8)
    }
}
