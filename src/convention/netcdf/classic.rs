//! Tells the parts among classic netCDF files, so that they are refused with a remedy and not passed over.

use super::{fms, nemo, roms};

/// Whether the start of a classic netCDF file shows it to be one of several parts.
pub fn is_marked_as_part(header: &[u8]) -> bool {
    let integer = |name| first_integer(header, name);
    match integer(fms::COUNT).or_else(|| integer(nemo::COUNT)) {
        Some(count) => count != 1,
        None => integer(fms::DECOMPOSITION).or_else(|| integer(roms::PARTITION)).is_some(),
    }
}

/// The first value of an attribute of type `int`.
fn first_integer(header: &[u8], name: &str) -> Option<i32> {
    const NC_INT: u32 = 4;
    // An attribute is its name's length, its name padded to 4 bytes, its type, its length and its values.
    let mut start = [&(name.len() as u32).to_be_bytes(), name.as_bytes()].concat();
    start.resize(start.len().next_multiple_of(4), 0);
    start.extend(NC_INT.to_be_bytes());
    let length_size = if header.starts_with(b"CDF\x05") { 8 } else { 4 };
    let values = header.windows(start.len()).position(|bytes| bytes == start)? + start.len() + length_size;
    Some(i32::from_be_bytes(*header.get(values..)?.first_chunk()?))
}
