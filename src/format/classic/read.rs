//! Reads values for verification. It takes the header afresh and has its own arithmetic for offsets, so an error in
//! the addresses of the scan or of the copy cannot hide itself.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use itertools::Itertools;

use super::header::{Header, Variable};
use super::{Fault, Input};
use crate::base::error::{Error, Result};
use crate::base::sys;
use crate::model::{Dims, HashMap, Part, Region};

/// Runs of bytes are read with one call if they are at most this far apart.
const LARGEST_GAP: u64 = 4 << 10;
const LARGEST_JOINED_READ: u64 = 256 << 10;

pub struct OpenFile {
    file: File,
    /// By path, where each variable begins and the bytes that one step along each axis takes.
    variables: HashMap<String, Addressing>,
}

#[derive(Clone)]
pub(super) struct Addressing {
    begin: u64,
    element: u64,
    steps: Dims,
}

pub struct OpenVariable {
    file: Arc<OpenFile>,
    addressing: Addressing,
}

impl OpenFile {
    pub fn open(part: &Part) -> Result<Arc<Self>> {
        let (file, metadata) = sys::open_to_read(&part.path)
            .map_err(|cause| Error::unreadable(&part.path, &cause).with_io_failure(cause.raw_os_error().is_some()))?;
        let input = Input { path: &part.path, file, stamp: (&metadata).into() };
        part.check_unchanged(input.stamp)?;
        Ok(Arc::new(Self { variables: addressing(&input.header()?), file: input.file }))
    }

    pub fn variable(self: &Arc<Self>, path: &str) -> Result<OpenVariable, Fault> {
        let addressing = self.variables.get(path).ok_or("the header does not list it")?.clone();
        Ok(OpenVariable { file: self.clone(), addressing })
    }
}

pub(super) fn addressing(header: &Header) -> HashMap<String, Addressing> {
    let lengths =
        |variable: &Variable| variable.dimensions.iter().map(|&id| header.dimensions[id].length).collect_vec();
    let step = |variable: &Variable, axis: usize| {
        variable.element.size() * lengths(variable)[axis + 1..].iter().product::<u64>()
    };
    let record_variables = header.variables.iter().filter(|variable| lengths(variable).first() == Some(&0));
    let record = match record_variables.map(|variable| step(variable, 0)).collect_vec()[..] {
        [lone] => lone,
        ref slabs => slabs.iter().map(|slab| slab.div_ceil(4) * 4).sum(),
    };
    let of = |variable: &Variable| {
        let axes = lengths(variable).into_iter().enumerate();
        let steps = axes.map(|(axis, length)| if length == 0 { record } else { step(variable, axis) }).collect();
        (header.path_of(variable), Addressing { begin: variable.begin, element: variable.element.size(), steps })
    };
    header.variables.iter().map(of).collect()
}

impl OpenVariable {
    pub fn read(&self, region: &Region) -> io::Result<Vec<u8>> {
        let mut values = vec![0; (region.cells() * self.addressing.element) as usize];
        self.read_into(region, &mut values).map(|()| values)
    }

    /// `values` has just the size of the region's.
    pub fn read_into(&self, region: &Region, values: &mut [u8]) -> io::Result<()> {
        let Addressing { begin, element, ref steps } = self.addressing;
        // The fastest axes make one run of bytes, for as long as each step lands right after the run so far.
        let (mut run, mut outer_axes) = (element, region.axes());
        while outer_axes > 0 && steps[outer_axes - 1] == run {
            outer_axes -= 1;
            run *= region.length(outer_axes);
        }
        let (mut cell, mut offsets, mut spare) = (region.start.clone(), Vec::new(), Vec::new());
        let mut rest = values;
        for _ in 0..rest.len() as u64 / run.max(1) {
            let offset = begin + cell.iter().zip(steps).map(|(at, step)| at * step).sum::<u64>();
            if let (Some(first), Some(last)) = (offsets.first(), offsets.last())
                && (offset - last - run > LARGEST_GAP || offset + run - first > LARGEST_JOINED_READ)
            {
                let to;
                (to, rest) = rest.split_at_mut(offsets.len() * run as usize);
                self.read_runs(&offsets, to, &mut spare)?;
                offsets.clear();
            }
            offsets.push(offset);
            for axis in (0..outer_axes).rev() {
                cell[axis] += 1;
                if cell[axis] < region.end[axis] {
                    break;
                }
                cell[axis] = region.start[axis];
            }
        }
        self.read_runs(&offsets, rest, &mut spare)
    }

    /// Fills `to` with runs of equal length from these offsets, with one call.
    fn read_runs(&self, offsets: &[u64], to: &mut [u8], spare: &mut Vec<u8>) -> io::Result<()> {
        let &[first, .., last] = offsets else {
            return offsets.first().map_or(Ok(()), |&only| self.file.file.read_exact_at(to, only));
        };
        let run = to.len() / offsets.len();
        spare.resize((last - first) as usize + run, 0);
        self.file.file.read_exact_at(spare, first)?;
        for (to, offset) in to.chunks_exact_mut(run).zip(offsets) {
            to.copy_from_slice(&spare[(offset - first) as usize..][..run]);
        }
        Ok(())
    }
}
