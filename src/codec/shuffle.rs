//! The byte shuffle: the first byte of every element, then the second of every element, and so on.

/// Spreads elements of `size` bytes over byte planes.
pub fn scatter(from: &[u8], size: usize, to: &mut Vec<u8>) {
    let count = prepare(from, size, to);
    for (byte, plane) in to[..count * size].chunks_exact_mut(count.max(1)).enumerate() {
        // A shift of whole words vectorises; picking every n-th byte does not.
        macro_rules! by_words {
            ($word:ty) => {
                for (to, &element) in plane.iter_mut().zip(from.as_chunks().0) {
                    *to = (<$word>::from_le_bytes(element) >> (8 * byte)) as u8;
                }
            };
        }
        match size {
            2 => by_words!(u16),
            4 => by_words!(u32),
            8 => by_words!(u64),
            _ => plane.iter_mut().zip(from.chunks_exact(size)).for_each(|(to, element)| *to = element[byte]),
        }
    }
}

/// The inverse of [`scatter`].
pub fn gather(from: &[u8], size: usize, to: &mut Vec<u8>) {
    let count = prepare(from, size, to);
    match size {
        2 => interleave::<2>(from, count, to),
        4 => interleave::<4>(from, count, to),
        8 => interleave::<8>(from, count, to),
        _ => {
            for (byte, plane) in from[..count * size].chunks_exact(count.max(1)).enumerate() {
                to.chunks_exact_mut(size).zip(plane).for_each(|(element, from)| element[byte] = *from);
            }
        }
    }
}

fn interleave<const SIZE: usize>(from: &[u8], count: usize, to: &mut [u8]) {
    let planes: [&[u8]; SIZE] = std::array::from_fn(|byte| &from[byte * count..]);
    for (index, element) in to.as_chunks_mut::<SIZE>().0[..count].iter_mut().enumerate() {
        // This loop vectorises whether or not the optimiser inlines closures.
        for byte in 0..SIZE {
            element[byte] = planes[byte][..count][index];
        }
    }
}

/// Sizes the result, copies the bytes beyond the last whole element, and returns the number of elements.
fn prepare(from: &[u8], size: usize, to: &mut Vec<u8>) -> usize {
    let count = from.len() / size;
    to.resize(from.len(), 0);
    to[count * size..].copy_from_slice(&from[count * size..]);
    count
}
