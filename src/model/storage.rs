//! How and where a dataset's bytes are stored.

use serde::{Deserialize, Serialize};

use super::{Array, Dims};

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
    /// In a file that is yet to be written: contiguous, at an offset that its writer will choose.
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
