//! HDF5's Fletcher-32: over big-endian words, stored little-endian after the data.

use super::Fault;

const SIZE: usize = 4;

fn fletcher32(data: &[u8]) -> u32 {
    // The carry goes round, so a multiple of 65535 gives 65535, not zero.
    let fold = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 0xffff + 1 };
    let (mut low, mut high) = (0, 0);
    for block in data.chunks(1 << 20) {
        let (words, odd) = block.as_chunks::<2>();
        for word in words.iter().copied().chain(odd.first().map(|&last| [last, 0])) {
            low += u64::from(u16::from_be_bytes(word));
            high += low;
        }
        (low, high) = (fold(low), fold(high));
    }
    (high << 16 | low) as u32
}

pub fn append(chunk: &mut Vec<u8>) {
    chunk.extend(fletcher32(chunk).to_le_bytes());
}

/// Returns the data without its checksum.
pub fn check(chunk: &[u8]) -> Result<&[u8], Fault> {
    let (data, &stored) = chunk.split_last_chunk::<SIZE>().ok_or("it is shorter than its checksum")?;
    let [a, b, c, d] = fletcher32(data).to_le_bytes();
    // Before 1.6.3, libhdf5 swapped the bytes of each half.
    if stored == [a, b, c, d] || stored == [b, a, d, c] { Ok(data) } else { Err("its checksum is wrong".into()) }
}

pub fn strip(chunk: &mut Vec<u8>) -> Result<(), Fault> {
    check(chunk)?;
    chunk.truncate(chunk.len() - SIZE);
    Ok(())
}
