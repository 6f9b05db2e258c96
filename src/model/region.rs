//! Boxes of cells.

use std::fmt;

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

/// One number an axis, slowest axis first.
pub type Dims = SmallVec<[u64; 4]>;

/// How many cells apart the neighbours along each axis are, in an array of this shape.
pub fn strides(shape: &[u64]) -> Dims {
    let mut strides: Dims = smallvec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// The cells from `start` up to `end` on every axis. With no axes it is the one cell of a scalar.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Region {
    pub start: Dims,
    pub end: Dims,
}

impl Region {
    pub fn whole(shape: &[u64]) -> Self {
        Self { start: smallvec![0; shape.len()], end: Dims::from_slice(shape) }
    }

    pub fn at(start: &[u64], shape: &[u64]) -> Self {
        Self { start: Dims::from_slice(start), end: izip!(start, shape).map(|(at, length)| at + length).collect() }
    }

    pub fn axes(&self) -> usize {
        self.start.len()
    }

    pub fn length(&self, axis: usize) -> u64 {
        self.end[axis] - self.start[axis]
    }

    pub fn shape(&self) -> Dims {
        izip!(&self.start, &self.end).map(|(start, end)| end - start).collect()
    }

    pub fn cells(&self) -> u64 {
        izip!(&self.start, &self.end).fold(1, |cells, (start, end)| cells.saturating_mul(end - start))
    }

    pub fn is_empty(&self) -> bool {
        izip!(&self.start, &self.end).any(|(start, end)| start >= end)
    }

    pub fn contains(&self, other: &Self) -> bool {
        (0..self.axes()).all(|axis| self.start[axis] <= other.start[axis] && other.end[axis] <= self.end[axis])
    }

    pub fn intersection(&self, other: &Self) -> Option<Self> {
        let start = izip!(&self.start, &other.start).map(|(a, b)| *a.max(b)).collect();
        let end = izip!(&self.end, &other.end).map(|(a, b)| *a.min(b)).collect();
        Some(Self { start, end }).filter(|common| !common.is_empty())
    }

    /// The same box with one axis set to `start..end`.
    pub fn with_axis(&self, axis: usize, start: u64, end: u64) -> Self {
        let mut region = self.clone();
        (region.start[axis], region.end[axis]) = (start, end);
        region
    }

    /// The same cells in a frame where the point `from` is called `to`.
    pub fn moved(&self, from: &[u64], to: &[u64]) -> Self {
        let shift = |corner: &Dims| izip!(corner, from, to).map(|(at, from, to)| at + to - from).collect();
        Self { start: shift(&self.start), end: shift(&self.end) }
    }

    /// The position of a cell in the row-major order of this box.
    pub fn index_of(&self, cell: &[u64]) -> u64 {
        (0..self.axes()).fold(0, |index, axis| index * self.length(axis) + cell[axis] - self.start[axis])
    }

    /// The inverse of [`Self::index_of`].
    pub fn cell_at(&self, mut index: u64) -> Dims {
        let mut cell = self.start.clone();
        for axis in (0..self.axes()).rev() {
            cell[axis] += index % self.length(axis);
            index /= self.length(axis);
        }
        cell
    }

    /// The positions, in a grid of boxes of shape `step` from the origin, of the boxes that this one touches.
    pub fn on_grid(&self, step: &[u64]) -> Self {
        let start = izip!(&self.start, step).map(|(at, step)| at / step).collect();
        Self { start, end: izip!(&self.end, step).map(|(at, step)| at.div_ceil(*step)).collect() }
    }

    /// The grid's box at a position.
    pub fn grid_box(position: &[u64], step: &[u64]) -> Self {
        Self::at(&izip!(position, step).map(|(at, step)| at * step).collect::<Dims>(), step)
    }

    /// The grid's boxes that this one touches, whole and in row-major order.
    pub fn grid_boxes<'a>(&self, step: &'a [u64]) -> impl Iterator<Item = Self> + use<'a> {
        let grid = self.on_grid(step);
        let count = if self.is_empty() { 0 } else { grid.cells() };
        (0..count).map(move |index| Self::grid_box(&grid.cell_at(index), step))
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", izip!(&self.start, &self.end).map(|(start, end)| format!("{start}:{end}")).format(", "))
    }
}
