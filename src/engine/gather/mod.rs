//! Fills a region of a global array from the parts: the one operation behind merging, splitting and reading.
//!
//! Verification uses it only for the datasets that digests do not confirm.

mod ahead;
mod cache;
mod canvas;
mod fill;
mod plain;
mod reader;
mod rows;
mod sorter;
mod spill;

pub use canvas::{Canvas, Unit};
pub use fill::Gather;
pub use reader::{PartDataset, ReadPath, Reader, Scratch, read_whole};
pub use sorter::RowStrategy;
