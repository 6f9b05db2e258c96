//! Selections of cells, and the way between their own indices and those of the dataset.

use std::ops::Range;

use itertools::izip;

use crate::base::error::{Error, Result};
use crate::model::{Dims, Region};

/// The indices that are selected on one axis. A selection has one slice an axis, slowest axis first, and takes the
/// axes that it leaves out whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    /// The first index, from 0.
    pub start: u64,
    /// The number of indices, or `None` for as many as fit.
    pub count: Option<u64>,
    /// The distance between them, at least 1.
    pub step: u64,
}

impl Slice {
    /// The whole axis.
    pub const ALL: Self = Self { start: 0, count: None, step: 1 };

    /// One index. The axis stays, with a length of 1.
    pub fn at(index: u64) -> Self {
        Self { start: index, count: Some(1), step: 1 }
    }

    /// Every `step`th of these indices.
    pub fn step_by(self, step: u64) -> Self {
        let count = self.count.map(|count| count.div_ceil(step.max(1)));
        Self { count, step: self.step.saturating_mul(step), ..self }
    }
}

impl From<Range<u64>> for Slice {
    fn from(range: Range<u64>) -> Self {
        Self { start: range.start, count: Some(range.end.saturating_sub(range.start)), step: 1 }
    }
}

/// A selection that fits its dataset. *Picks* are indices into the result, and *cells* into the dataset.
pub struct Lattice {
    start: Dims,
    pub step: Dims,
    /// Of the result.
    pub shape: Dims,
}

impl Lattice {
    pub fn new(slices: &[Slice], path: &str, shape: &[u64]) -> Result<Self> {
        let refusal = |why: String| Error::usage(format_args!("{path} has the shape {shape:?}, but {why}"));
        if slices.len() > shape.len() {
            return Err(refusal(format!("the selection has {} axes", slices.len())));
        }
        let mut lattice = Self { start: Dims::new(), step: Dims::new(), shape: Dims::new() };
        for (axis, &length) in shape.iter().enumerate() {
            let Slice { start, count, step } = slices.get(axis).copied().unwrap_or(Slice::ALL);
            if step == 0 {
                return Err(Error::usage(format_args!("the step on axis {axis} of {path} is 0")));
            }
            let room = length.saturating_sub(start).div_ceil(step);
            let count = count.unwrap_or(room);
            if count > room || start > length {
                return Err(refusal(format!("axis {axis} is asked for {count} cells from {start} in steps of {step}")));
            }
            lattice.start.push(start);
            lattice.step.push(if count > 1 { step } else { 1 });
            lattice.shape.push(count);
        }
        Ok(lattice)
    }

    pub fn whole(&self) -> Region {
        Region::whole(&self.shape)
    }

    /// The smallest box of cells around some picks, of which there is at least one.
    pub fn bounds(&self, picks: &Region) -> Region {
        let start = izip!(&self.start, &self.step, &picks.start).map(|(first, step, at)| first + at * step).collect();
        let ends = izip!(&self.start, &self.step, &picks.end);
        Region { start, end: ends.map(|(first, step, end)| first + (end - 1) * step + 1).collect() }
    }

    /// The picks in a box of cells that lies within the bounds of the whole.
    pub fn picks(&self, cells: &Region) -> Region {
        let next_pick = |corner: &Dims| {
            izip!(&self.start, &self.step, corner).map(|(first, step, at)| (at - first).div_ceil(*step)).collect()
        };
        Region { start: next_pick(&cells.start), end: next_pick(&cells.end) }
    }
}
