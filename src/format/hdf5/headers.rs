//! Spares libhdf5 the datasets that it has described before.
//!
//! Opening and closing datasets is most of a scan, and ranks with pieces of one size write the very same object
//! headers. Where libhdf5 took all that it said of a dataset from its header, the same bytes at the same place in
//! another file mean the same. The bytes are compared, never interpreted.

use std::ops::Range;

use hdf5_sys::h5f::{H5F_info2_t, H5Fget_info2};

use super::handle::{Id, call};
use super::input::{Input, Stretch};
use super::{Fault, compat};
use crate::model::{HashMap, Object, Storage};

/// The start of the superblock has the sizes of addresses, and says whether there is an extension.
const SUPERBLOCK: u64 = 28;
/// An uneven decomposition of three axes has this many sizes of piece.
const VARIANTS: usize = 8;
const MOST_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct KnownHeaders {
    by_address: HashMap<u64, Vec<KnownHeader>>,
    bytes: usize,
}

struct KnownHeader {
    stretches: Vec<Stretch>,
    object: Object,
    /// Where its cells end. In a shorter file, libhdf5 is asked and finds the fault.
    end: u64,
}

impl KnownHeaders {
    pub fn recall(&self, input: &Input, address: u64) -> Option<Object> {
        let holds = |stretch| input.holds(stretch);
        let mut variants = self.by_address.get(&address)?.iter().rev();
        let known = variants.find(|known| known.end <= input.stamp.size && known.stretches.iter().all(holds))?;
        Some(known.object.clone())
    }

    /// `reads` are those of object headers that libhdf5 made to open `id`. The object must not point to another.
    pub fn learn(&mut self, input: &Input, id: &Id, object: &Object, reads: &[Range<u64>]) -> Result<(), Fault> {
        let Some(dataset) = object.dataset() else { return Ok(()) };
        let Storage::Contiguous(offset) = dataset.storage else { return Ok(()) };
        // Variable-length values lie in a heap, and an extension may hold shared messages or newer copies of headers.
        if !object.attributes.iter().all(|attribute| attribute.value.datatype.is_flat()) || has_extension(id)? {
            return Ok(());
        }
        let Some(spans) = compat::header_size(id)?.and_then(|size| spans(input.base + object.address, size, reads))
        else {
            return Ok(());
        };
        let spans = spans.into_iter().chain(std::iter::once(input.base..input.base + SUPERBLOCK));
        let Some(stretches) = spans.map(|span| Some((span.start, input.bytes(&span)?))).collect() else {
            return Ok(());
        };
        if self.bytes > MOST_BYTES {
            *self = Self::default();
        }
        let weight = |known: &KnownHeader| known.stretches.iter().map(|stretch| stretch.1.len()).sum::<usize>();
        let known = KnownHeader { stretches, object: object.clone(), end: offset + dataset.bytes() };
        let variants = self.by_address.entry(object.address).or_default();
        self.bytes += weight(&known);
        variants.push(known);
        if variants.len() > VARIANTS {
            self.bytes -= weight(&variants.remove(0));
        }
        Ok(())
    }
}

/// Where the chunks of the header at `start` lie. libhdf5 guesses the length of the first, and reads the others exactly.
fn spans(start: u64, (chunks, total): (usize, u64), reads: &[Range<u64>]) -> Option<Vec<Range<u64>>> {
    let (first, others) = reads.split_at(reads.len().checked_sub(chunks.checked_sub(1)?)?);
    let end = start + total.checked_sub(others.iter().map(|read| read.end - read.start).sum())?;
    let is_read = first.first()?.start == start && first.len() <= 2 && end <= first.last()?.end;
    is_read.then(|| std::iter::once(start..end).chain(others.iter().cloned()).collect())
}

fn has_extension(id: &Id) -> Result<bool, Fault> {
    // SAFETY: the struct holds only integers.
    let mut file: H5F_info2_t = unsafe { std::mem::zeroed() };
    call!(H5Fget_info2(id.0, &mut file));
    Ok(file.super_.super_ext_size > 0)
}
