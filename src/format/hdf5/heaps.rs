//! Global heaps, the blocks in which HDF5 keeps variable-length data.
//!
//! A heap is a header and then its objects, each with a header of its own and padded to a multiple of 8 bytes.

use std::io;
use std::ops::Range;

use super::backing::Backing;

/// The signature and the version.
const START: &[u8; 8] = b"GCOL\x01\0\0\0";
/// libhdf5 reads this much of a heap before it knows the size, and refuses a smaller one.
pub const SMALLEST_HEAP: usize = 4096;
/// A reader loads a whole heap for any of its objects, so libhdf5 lets none grow beyond this.
const GOOD_HEAP: usize = 64 << 10;
/// Of the heap and of each object. Both have their size in the second half.
const HEADER: usize = 16;

/// Keeps from libhdf5 the damaged heaps on which it would loop for ever: it steps from each object to the next, and a
/// stretch of zeros, as a crash leaves, is a step of nothing.
///
/// Passes any `bytes`, just read from `offset`, that are not the start of such a heap.
pub fn check(backing: &Backing, offset: u64, bytes: &[u8]) -> io::Result<()> {
    if bytes.len() != SMALLEST_HEAP || !bytes.starts_with(&START[..5]) {
        return Ok(());
    }
    let (mut window, mut window_start) = (bytes.to_vec(), 0);
    let (end, mut at) = (size_in(bytes).min(backing.state().length.saturating_sub(offset)), HEADER as u64);
    while at + HEADER as u64 <= end {
        if at + HEADER as u64 > window_start + window.len() as u64 {
            window.resize((end - at).min(64 << 10) as usize, 0);
            window_start = at;
            backing.read(offset + at, &mut window, false)?;
        }
        let object = &window[(at - window_start) as usize..];
        let is_free_space = object.starts_with(&[0, 0]);
        let step = if is_free_space { size_in(object) } else { HEADER as u64 + size_in(object).next_multiple_of(8) };
        if step == 0 {
            return Err(io::Error::other(format!("its variable-length data is damaged at byte {}", offset + at)));
        }
        at += step;
    }
    Ok(())
}

/// The low half is enough for a heap, and is all that some files store.
fn size_in(header: &[u8]) -> u64 {
    u32::from_le_bytes([header[8], header[9], header[10], header[11]]).into()
}

/// The bytes that an object takes in a heap.
pub fn stored_size(object: &[u8]) -> usize {
    HEADER + object.len().next_multiple_of(8)
}

/// One heap in memory, from a file whose sizes have 8 bytes.
#[derive(Default)]
pub struct Heap {
    bytes: Vec<u8>,
    /// By index.
    objects: Vec<Option<Range<usize>>>,
}

impl Heap {
    /// Replaces this heap with the one at `offset`. If that is not a sound heap, it has no objects.
    pub fn load(&mut self, backing: &Backing, offset: u64) -> io::Result<()> {
        self.objects.clear();
        let (mut header, left) = ([0; HEADER], backing.state().length.saturating_sub(offset));
        backing.read(offset, &mut header, false)?;
        let size = whole_size_in(&header);
        if !header.starts_with(START) || !(SMALLEST_HEAP as u64..=left).contains(&size) {
            return Ok(());
        }
        self.bytes.resize(size as usize, 0);
        backing.read(offset, &mut self.bytes, false)?;
        if self.list_objects().is_none() {
            self.objects.clear();
        }
        Ok(())
    }

    fn list_objects(&mut self) -> Option<()> {
        let mut at = HEADER;
        while let Some(header) = self.bytes[at..].first_chunk::<HEADER>() {
            let (index, left) = (usize::from(u16::from_le_bytes([header[0], header[1]])), self.bytes.len() - at);
            let size = usize::try_from(whole_size_in(header)).ok().filter(|&size| size <= left)?;
            // Object 0 is the free space, which comes last. Its size counts its header.
            if index == 0 {
                return (size == left).then_some(());
            }
            if index >= self.objects.len() {
                self.objects.resize(2 * index, None);
            }
            self.objects[index] = Some(at + HEADER..at + HEADER + size);
            at += Some(HEADER + size.next_multiple_of(8)).filter(|&step| step <= left)?;
        }
        Some(())
    }

    pub fn object(&self, index: u32) -> Option<&[u8]> {
        Some(&self.bytes[self.objects.get(index as usize)?.clone()?])
    }
}

fn whole_size_in(header: &[u8; HEADER]) -> u64 {
    u64::from_le_bytes(header.as_chunks().0[1])
}

/// Packs objects into heaps that follow each other and have no free space.
pub struct Packer {
    bytes: Vec<u8>,
    /// Where the last heap starts.
    heap: usize,
    /// The objects in that heap.
    count: u16,
    /// The stored size of the objects that are still to come.
    left: usize,
}

impl Packer {
    /// `total` is the [`stored_size`] of all objects, and at least [`SMALLEST_HEAP`].
    pub fn new(total: usize) -> Self {
        let mut packer = Self { bytes: Vec::with_capacity(total + total / 64), heap: 0, count: 0, left: total };
        packer.start_heap();
        packer
    }

    /// Returns the offset of the object's heap among the packed bytes, and the object's index in that heap.
    pub fn add(&mut self, object: &[u8]) -> (u64, u16) {
        let (filled, size) = (self.bytes.len() - self.heap, stored_size(object));
        if filled + size > GOOD_HEAP && filled.min(self.left) >= SMALLEST_HEAP {
            self.end_heap();
            self.start_heap();
        }
        (self.count, self.left) = (self.count + 1, self.left - size);
        let end = self.bytes.len() + size;
        // The index is followed by a reference count and reserved bytes, which are all zero.
        self.bytes.extend_from_slice(&u64::from(self.count).to_le_bytes());
        self.bytes.extend_from_slice(&(object.len() as u64).to_le_bytes());
        self.bytes.extend_from_slice(object);
        self.bytes.resize(end, 0);
        (self.heap as u64, self.count)
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.end_heap();
        self.bytes
    }

    fn start_heap(&mut self) {
        (self.heap, self.count) = (self.bytes.len(), 0);
        self.bytes.extend_from_slice([*START, [0; 8]].as_flattened());
    }

    fn end_heap(&mut self) {
        let heap = &mut self.bytes[self.heap..];
        let size = heap.len() as u64;
        heap[START.len()..HEADER].copy_from_slice(&size.to_le_bytes());
    }
}
