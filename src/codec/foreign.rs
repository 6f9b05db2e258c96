//! LZF and Blosc, whose crates offer only their C functions.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};

use super::Fault;

pub fn lzf_decompress(from: &[u8], to: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
    to.resize(limit.min(u32::MAX as usize), 0);
    let length = u32::try_from(from.len()).ok().filter(|&length| length > 0).ok_or("its LZF stream is empty")?;
    // SAFETY: both lengths are those of the buffers, and the input is not empty.
    let size =
        unsafe { lzf_sys::lzf_decompress(from.as_ptr().cast(), length, to.as_mut_ptr().cast(), to.len() as u32) };
    to.truncate(size as usize);
    if size > 0 { Ok(()) } else { Err("its LZF stream is damaged".into()) }
}

/// False if the data would not shrink.
pub fn lzf_compress(from: &[u8], to: &mut Vec<u8>) -> bool {
    let Ok(length) = u32::try_from(from.len()) else { return false };
    to.resize(from.len(), 0);
    // SAFETY: both buffers are `length` bytes long.
    let size = unsafe { lzf_sys::lzf_compress(from.as_ptr().cast(), length, to.as_mut_ptr().cast(), length) };
    to.truncate(size as usize);
    size > 0
}

fn blosc_compressor(parameters: &[u32]) -> Option<&'static CStr> {
    match parameters.get(6) {
        None | Some(0) => Some(c"blosclz"),
        Some(1) => Some(c"lz4"),
        Some(2) => Some(c"lz4hc"),
        Some(4) => Some(c"zlib"),
        Some(5) => Some(c"zstd"),
        _ => None,
    }
}

pub fn blosc_has_compressor(parameters: &[u32]) -> bool {
    blosc_compressor(parameters).is_some()
}

pub fn blosc_decompress(from: &[u8], to: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
    let mut size = 0;
    // SAFETY: the call reads no further than the length it is given.
    let valid = unsafe { blosc_src::blosc_cbuffer_validate(from.as_ptr().cast(), from.len(), &mut size) } == 0;
    if valid && size <= limit {
        to.resize(size, 0);
        // SAFETY: validation makes decompression safe, and `to` has the stated size.
        let written = unsafe { blosc_src::blosc_decompress_ctx(from.as_ptr().cast(), to.as_mut_ptr().cast(), size, 1) };
        if usize::try_from(written) == Ok(size) {
            return Ok(());
        }
    }
    Err("its Blosc stream is damaged".into())
}

/// False if Blosc cannot take the data.
pub fn blosc_compress(from: &[u8], parameters: &[u32], to: &mut Vec<u8>) -> bool {
    let Some(compressor) = blosc_compressor(parameters) else { return false };
    let parameter = |index: usize, default: u32| parameters.get(index).copied().unwrap_or(default);
    let (element, level, shuffle) = (parameter(2, 1).max(1), parameter(4, 5).min(9), parameter(5, 1).min(2));
    to.resize(from.len() + blosc_src::BLOSC_MAX_OVERHEAD as usize, 0);
    // SAFETY: both lengths are those of the buffers.
    let size = unsafe {
        let (source, target) = (from.as_ptr().cast(), to.as_mut_ptr().cast());
        let (level, shuffle, name) = (level as c_int, shuffle as c_int, compressor.as_ptr());
        blosc_src::blosc_compress_ctx(
            level,
            shuffle,
            element as usize,
            from.len(),
            source,
            target,
            to.len(),
            name,
            0,
            1,
        )
    };
    to.truncate(size.max(0) as usize);
    size > 0
}
