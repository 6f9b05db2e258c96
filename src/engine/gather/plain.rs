//! Finds the bytes of an array that a file holds without filters.

use std::ops::Range;

use itertools::izip;

use crate::model::{Dataset, Dims, Region, Storage, strides};

pub struct PlainArray {
    /// Where its first cell is in the file.
    offset: u64,
    /// The index of that cell in the dataset.
    origin: Dims,
    /// In bytes.
    pub strides: Dims,
    pub cell_size: u64,
}

impl PlainArray {
    /// The cells `stored` in row-major order, from `offset` in the file.
    pub fn new(offset: u64, stored: &Region, cell_size: u64) -> Self {
        let strides = strides(&stored.shape()).iter().map(|stride| stride * cell_size).collect();
        Self { offset, origin: stored.start.clone(), strides, cell_size }
    }

    /// The whole of a dataset, if it is contiguous or in records.
    pub fn of(dataset: &Dataset) -> Option<Self> {
        let mut array = Self::new(dataset.extent()?.offset, &dataset.whole(), dataset.datatype.size() as u64);
        if let Storage::Records { stride, .. } = dataset.storage {
            array.strides[0] = stride;
        }
        Some(array)
    }

    /// From the first byte of a region to its last.
    pub fn bytes_of(&self, region: &Region) -> Range<u64> {
        let steps =
            izip!(&self.strides, &self.origin, &region.start).map(|(stride, origin, at)| stride * (at - origin));
        let first = self.offset + steps.sum::<u64>();
        first..first + super::canvas::span(&self.strides, &region.shape(), self.cell_size)
    }
}
