//! Converts flat elements from one type to another, as a read through libhdf5 would.

use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5t::H5Tconvert;

use super::handle::{buffer, call};
use super::{Fault, locked, types};
use crate::model::Datatype;

/// Numbers beyond the range of `to` are clamped.
pub fn convert(from: &Datatype, to: &Datatype, elements: &[u8]) -> Result<Vec<u8>, Fault> {
    assert!(from.is_flat() && to.is_flat());
    let count = elements.len() / from.size();
    let mut memory = buffer(count as u64, from.size().max(to.size()))?;
    let mut background = buffer(count as u64, to.size())?;
    memory[..elements.len()].copy_from_slice(elements);
    locked(|| {
        let (from, to) = (types::build(from)?, types::build(to)?);
        call!(H5Tconvert(from.0, to.0, count, memory.as_mut_ptr().cast(), background.as_mut_ptr().cast(), H5P_DEFAULT));
        Ok::<_, Fault>(())
    })?;
    memory.truncate(count * to.size());
    Ok(memory)
}
