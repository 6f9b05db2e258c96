//! Copies boxes of cells between arrays in memory.

use itertools::izip;
use smallvec::SmallVec;

use crate::model::{Data, Datatype, Dims, Region, Value, reverse_each, strides};

/// What cells are made of in memory: bytes for flat types, and one [`Value`] for the others.
pub trait Unit: Clone + Default + PartialEq + Send + Sync + 'static {
    /// How many make one cell.
    fn width(datatype: &Datatype) -> usize;
    fn of(data: &Data) -> &[Self];
    fn into_data(units: Vec<Self>) -> Data;
    fn from_data(data: Data) -> Vec<Self>;
    fn from_bytes(bytes: &[u8]) -> Option<&[Self]>;
    fn as_bytes(units: &mut [Self]) -> Option<&mut [u8]>;
    fn as_values(units: &mut [Self]) -> &mut [Value];
}

impl Unit for u8 {
    fn width(datatype: &Datatype) -> usize {
        datatype.size()
    }

    fn of(data: &Data) -> &[u8] {
        if let Data::Flat(bytes) = data { bytes } else { &[] }
    }

    fn into_data(bytes: Vec<u8>) -> Data {
        Data::Flat(bytes)
    }

    fn from_data(data: Data) -> Vec<u8> {
        if let Data::Flat(bytes) = data { bytes } else { Vec::new() }
    }

    fn from_bytes(bytes: &[u8]) -> Option<&[u8]> {
        Some(bytes)
    }

    fn as_bytes(bytes: &mut [u8]) -> Option<&mut [u8]> {
        Some(bytes)
    }

    fn as_values(_: &mut [u8]) -> &mut [Value] {
        &mut []
    }
}

impl Unit for Value {
    fn width(_: &Datatype) -> usize {
        1
    }

    fn of(data: &Data) -> &[Value] {
        if let Data::Nested(values) = data { values } else { &[] }
    }

    fn into_data(values: Vec<Value>) -> Data {
        Data::Nested(values)
    }

    fn from_data(data: Data) -> Vec<Value> {
        if let Data::Nested(values) = data { values } else { Vec::new() }
    }

    fn from_bytes(_: &[u8]) -> Option<&[Value]> {
        None
    }

    fn as_bytes(_: &mut [Value]) -> Option<&mut [u8]> {
        None
    }

    fn as_values(values: &mut [Value]) -> &mut [Value] {
        values
    }
}

/// A box inside a row-major array, to be written. It starts at the first of `units`.
pub struct Canvas<'a, U> {
    units: &'a mut [U],
    /// In units.
    strides: Dims,
    width: usize,
}

impl<'a, U: Unit> Canvas<'a, U> {
    /// The whole of an array of this shape, with `width` units a cell.
    pub fn new(units: &'a mut [U], shape: &[u64], width: usize) -> Self {
        Self { units, strides: unit_strides(shape, width), width }
    }

    /// The same array with this many units from one index of the first axis to the next, as records have.
    pub fn with_first_stride(mut self, stride: u64) -> Self {
        self.strides[0] = stride;
        self
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// The canvas for `inner`, where this one is for `outer`.
    pub fn narrowed(&mut self, outer: &Region, inner: &Region) -> Canvas<'_, U> {
        let first = offset(&self.strides, &outer.start, &inner.start);
        Canvas { units: &mut self.units[first..], strides: self.strides.clone(), width: self.width }
    }

    /// The same cells, for a box that lacks the first axis.
    pub fn without_first_axis(mut self) -> Self {
        self.strides.remove(0);
        self
    }

    /// The units of a box of this shape, if they lie in one piece.
    pub fn contiguous(&mut self, shape: &[u64]) -> Option<&mut [U]> {
        let units = shape.iter().product::<u64>() * self.width as u64;
        (span(&self.strides, shape, self.width as u64) == units).then(|| &mut self.units[..units as usize])
    }

    /// Copies a box of this shape that starts at the first of `from`, in an array with these strides.
    pub fn copy(&mut self, shape: &[u64], from: &[U], from_strides: &[u64]) {
        self.copy_strided(shape, from, &from_strides.iter().map(|stride| stride * self.width as u64).collect::<Dims>());
    }

    /// As [`Self::copy`], with strides in units. Records need not be a whole number of cells apart.
    pub fn copy_strided(&mut self, shape: &[u64], from: &[U], from_strides: &[u64]) {
        Rows::new(shape, &self.strides, from_strides, self.width).each_line(|line, to, at| {
            let (to, from) = (&mut self.units[to..], &from[at..]);
            // With its length known, a short row is one move and not a call.
            match line.length {
                1 => line.copy::<U, 1>(to, from),
                2 => line.copy::<U, 2>(to, from),
                4 => line.copy::<U, 4>(to, from),
                8 => line.copy::<U, 8>(to, from),
                16 => line.copy::<U, 16>(to, from),
                _ => line.rows(to, from, line.length, <[U]>::clone_from_slice),
            }
        });
    }

    /// Calls `apply` with each row of the box here and the same row of the array `from`, which is just that box.
    pub fn combine(&mut self, shape: &[u64], from: &[U], mut apply: impl FnMut(&mut [U], &[U])) {
        let rows = Rows::new(shape, &self.strides, &unit_strides(shape, self.width), self.width);
        rows.each_line(|line, to, at| line.rows(&mut self.units[to..], &from[at..], line.length, &mut apply));
    }

    /// Changes the byte order of every cell of a box of this shape.
    pub fn reverse_bytes(&mut self, shape: &[u64]) {
        if shape.contains(&0) {
            return;
        }
        Rows::new(shape, &self.strides, &self.strides, self.width).each_line(|line, to, _| {
            for row in 0..line.count {
                if let Some(bytes) = U::as_bytes(&mut self.units[to + row * line.to_step..][..line.length]) {
                    reverse_each(bytes, self.width);
                }
            }
        });
    }

    /// Sets every cell of a box of this shape.
    pub fn fill(&mut self, shape: &[u64], cell: &[U]) {
        Rows::new(shape, &self.strides, &self.strides, self.width).each_line(|line, to, _| {
            for row in 0..line.count {
                let row = &mut self.units[to + row * line.to_step..][..line.length];
                row[..cell.len()].clone_from_slice(cell);
                let mut done = cell.len();
                while done < row.len() {
                    let (filled, rest) = row.split_at_mut(done);
                    let more = done.min(rest.len());
                    rest[..more].clone_from_slice(&filled[..more]);
                    done += more;
                }
            }
        });
    }

    /// Takes an array that is just the cells `region`. Values that own memory are moved where that is simple.
    pub fn take_from(&mut self, mut from: Vec<U>, region: &Region) {
        match self.contiguous(&region.shape()).filter(|_| std::mem::needs_drop::<U>()) {
            Some(units) => units.swap_with_slice(&mut from),
            None => self.copy_from(&from, region, region),
        }
    }

    /// Copies the cells `inner` from an array that holds the cells `outer`.
    pub fn copy_from(&mut self, from: &[U], outer: &Region, inner: &Region) {
        let from_strides = unit_strides(&outer.shape(), self.width);
        self.copy_strided(&inner.shape(), &from[offset(&from_strides, &outer.start, &inner.start)..], &from_strides);
    }
}

fn unit_strides(shape: &[u64], width: usize) -> Dims {
    strides(shape).iter().map(|stride| stride * width as u64).collect()
}

/// How many units after `origin` the cell `at` is.
fn offset(strides: &[u64], origin: &[u64], at: &[u64]) -> usize {
    izip!(strides, origin, at).map(|(stride, origin, at)| stride * (at - origin)).sum::<u64>() as usize
}

/// The units from the first of a box to its last, in an array with these strides and `width` units per cell.
pub fn span(strides: &[u64], shape: &[u64], width: u64) -> u64 {
    width + izip!(strides, shape).map(|(stride, length)| stride * (length - 1)).sum::<u64>()
}

/// A box as lines of rows, each row contiguous on both sides and as long as it can be. All numbers are in units.
struct Rows {
    line: Line,
    /// The count and both steps of each further axis, the fastest first.
    outer: SmallVec<[(usize, usize, usize); 4]>,
}

#[derive(Clone, Copy)]
struct Line {
    length: usize,
    count: usize,
    to_step: usize,
    from_step: usize,
}

impl Rows {
    fn new(shape: &[u64], to_strides: &[u64], from_strides: &[u64], width: usize) -> Self {
        let mut length = width;
        let mut axes: SmallVec<[(usize, usize, usize); 4]> = SmallVec::new();
        for (&count, &to, &from) in izip!(shape, to_strides, from_strides).rev().filter(|axis| *axis.0 > 1) {
            let (count, to, from) = (count as usize, to as usize, from as usize);
            match axes.last_mut() {
                None if to == length && from == length => length *= count,
                Some(inner) if to == inner.0 * inner.1 && from == inner.0 * inner.2 => inner.0 *= count,
                _ => axes.push((count, to, from)),
            }
        }
        let (count, to_step, from_step) = if axes.is_empty() { (1, length, length) } else { axes.remove(0) };
        Self { line: Line { length, count, to_step, from_step }, outer: axes }
    }

    fn each_line(&self, mut visit: impl FnMut(Line, usize, usize)) {
        let mut position: SmallVec<[usize; 4]> = smallvec::smallvec![0; self.outer.len()];
        let (mut to, mut from) = (0, 0);
        'lines: loop {
            visit(self.line, to, from);
            for (at, &(count, to_step, from_step)) in position.iter_mut().zip(&self.outer) {
                (*at, to, from) = (*at + 1, to + to_step, from + from_step);
                if *at < count {
                    continue 'lines;
                }
                (*at, to, from) = (0, to - count * to_step, from - count * from_step);
            }
            return;
        }
    }
}

impl Line {
    #[inline(always)]
    fn rows<U>(self, to: &mut [U], from: &[U], length: usize, mut apply: impl FnMut(&mut [U], &[U])) {
        for row in 0..self.count {
            apply(&mut to[row * self.to_step..][..length], &from[row * self.from_step..][..length]);
        }
    }

    fn copy<U: Clone, const LENGTH: usize>(self, to: &mut [U], from: &[U]) {
        self.rows(to, from, LENGTH, <[U]>::clone_from_slice);
    }
}
