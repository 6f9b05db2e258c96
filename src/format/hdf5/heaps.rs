//! Keeps from libhdf5 the damaged heaps of variable-length data on which it would loop for ever.
//!
//! It steps from each object of a heap to the next, and a stretch of zeros, as a crash leaves, is a step of nothing.

use std::io;

use super::backing::Backing;

/// libhdf5 reads this much of a heap before it knows the size.
const FIRST_READ: usize = 4096;
/// Of the heap and of each object. Both have their size in the second half.
const HEADER: usize = 16;

/// Passes any `bytes`, just read from `offset`, that are not the start of such a heap.
pub fn check(backing: &Backing, offset: u64, bytes: &[u8]) -> io::Result<()> {
    if bytes.len() != FIRST_READ || !bytes.starts_with(b"GCOL\x01") {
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
