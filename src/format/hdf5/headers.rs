//! Spares libhdf5 the datasets that it has met before.
//!
//! Opening datasets is most of the work on small parts, and ranks with pieces of one size write the very same
//! metadata. What libhdf5 says of a dataset follows from the bytes that it read for it: the object header, the index
//! of chunks, and the storage of attributes. So the same bytes at the same places in another file mean the same. The
//! bytes are compared, never interpreted.

use std::ops::Range;

use hdf5_sys::h5f::{H5F_info2_t, H5Fget_info2};

use super::handle::{Id, call};
use super::input::{Input, Stretch};
use super::{Fault, compat};
use crate::model::HashMap;

/// The start of the superblock has the sizes of addresses, and says whether there is an extension.
const SUPERBLOCK: u64 = 28;
/// An uneven decomposition of three axes has this many sizes of piece.
const VARIANTS: usize = 8;
const MOST_BYTES_OF_ONE: u64 = 256 << 10;
pub const MOST_BYTES: usize = 8 << 20;

/// The bytes that libhdf5 read for one dataset.
pub struct Metadata {
    address: u64,
    stretches: Vec<Stretch>,
}

impl Metadata {
    /// `reads` are all that libhdf5 has made since before it opened `id`, whose header is at `address`. `None` if they
    /// may not tell the whole story.
    pub fn of(input: &Input, id: &Id, address: u64, reads: &[Range<u64>]) -> Result<Option<Self>, Fault> {
        // Earlier reads only led to the object. An extension may hold shared messages or newer copies of headers.
        let first = reads.iter().position(|read| read.start == input.base + address);
        let (Some(first), false) = (first, has_extension(id)?) else { return Ok(None) };
        let Some(mut spans) = without_overshoot(&reads[first..], compat::header_size(id)?) else { return Ok(None) };
        spans.push(input.base..input.base + SUPERBLOCK);
        Ok(stretches(input, &spans).map(|stretches| Self { address, stretches }))
    }

    pub fn bytes(&self) -> usize {
        self.stretches.iter().map(|stretch| stretch.1.len()).sum()
    }

    /// Adds later reads for the same dataset. False if they are too many.
    pub fn extend(&mut self, input: &Input, reads: &[Range<u64>]) -> bool {
        stretches(input, reads).map(|more| self.stretches.extend(more)).is_some()
    }
}

/// The bytes in these spans, unless they are too many to keep.
pub fn stretches(input: &Input, spans: &[Range<u64>]) -> Option<Vec<Stretch>> {
    if spans.iter().map(|span| span.end - span.start).sum::<u64>() > MOST_BYTES_OF_ONE {
        return None;
    }
    spans.iter().map(|span| Some((span.start, input.bytes(span)?))).collect()
}

/// What was found out about datasets, by their metadata.
pub struct KnownHeaders<T> {
    by_address: HashMap<u64, Vec<Known<T>>>,
    bytes: usize,
}

struct Known<T> {
    stretches: Vec<Stretch>,
    finding: T,
    bytes: usize,
}

impl<T> Default for KnownHeaders<T> {
    fn default() -> Self {
        Self { by_address: HashMap::default(), bytes: 0 }
    }
}

impl<T> KnownHeaders<T> {
    /// The findings whose metadata this file has at `address` too, the newest first.
    pub fn recall<'a>(&'a self, input: &'a Input, address: u64) -> impl Iterator<Item = &'a T> {
        let variants = self.by_address.get(&address).into_iter().flatten().rev();
        variants.filter(|known| input.holds(&known.stretches)).map(|known| &known.finding)
    }

    /// `weight` is about the memory that the finding takes.
    pub fn learn(&mut self, metadata: Metadata, finding: T, weight: usize) {
        if self.bytes > MOST_BYTES {
            *self = Self::default();
        }
        let (bytes, Metadata { address, stretches }) = (weight + metadata.bytes(), metadata);
        let variants = self.by_address.entry(address).or_default();
        self.bytes += bytes;
        variants.push(Known { stretches, finding, bytes });
        if variants.len() > VARIANTS {
            self.bytes -= variants.remove(0).bytes;
        }
    }
}

/// libhdf5 guesses the length of a header's first chunk, and so may read a neighbour's bytes with it. It goes on
/// from there if the guess was short, then reads the other chunks exactly, and only then anything else.
fn without_overshoot(reads: &[Range<u64>], (chunks, total): (usize, u64)) -> Option<Vec<Range<u64>>> {
    let mut spans = reads.to_vec();
    let others = reads.get(1..chunks)?;
    if reads.get(1).is_none_or(|second| second.start != reads[0].end) {
        let length = total.checked_sub(others.iter().map(|read| read.end - read.start).sum())?;
        spans[0].end = Some(reads[0].start + length).filter(|&end| end <= reads[0].end)?;
    }
    Some(spans)
}

fn has_extension(id: &Id) -> Result<bool, Fault> {
    // SAFETY: the struct holds only integers.
    let mut file: H5F_info2_t = unsafe { std::mem::zeroed() };
    call!(H5Fget_info2(id.0, &mut file));
    Ok(file.super_.super_ext_size > 0)
}
