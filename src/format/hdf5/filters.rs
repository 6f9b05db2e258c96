//! Lends our codecs to libhdf5, which has no plugins to rely on when it is built in.

use std::ffi::{CStr, c_uint, c_void};

use hdf5_sys::h5::{H5allocate_memory, H5free_memory};
use hdf5_sys::h5z::{H5Z_CLASS_T_VERS, H5Z_FLAG_REVERSE, H5Z_class2_t, H5Zfilter_avail, H5Zregister};

use super::handle::unchecked;
use super::locked;
use crate::codec::{self, Codec};
use crate::model::Filter;

unsafe extern "C" {
    fn H5PLget_loading_state(mask: *mut c_uint) -> hdf5_sys::h5::herr_t;
    fn H5PLset_loading_state(mask: c_uint) -> hdf5_sys::h5::herr_t;
}

/// A plugin brings a libhdf5 of its own, and may rewrite the parameters that raw chunks depend on.
pub fn without_plugins<T>(calls: impl FnOnce() -> T) -> T {
    let mut mask = 0;
    unchecked!(H5PLget_loading_state(&mut mask));
    unchecked!(H5PLset_loading_state(0));
    let result = calls();
    unchecked!(H5PLset_loading_state(mask));
    result
}

/// Whether data in this filter can be read and written, by us or by libhdf5.
pub fn has_filter(filter: &Filter) -> bool {
    codec::is_ours(filter) || filter.id != codec::BLOSC && locked(|| is_registered(filter.id))
}

fn is_registered(id: u32) -> bool {
    without_plugins(|| unchecked!(H5Zfilter_avail(id as _)) > 0)
}

pub fn register() {
    register_one::<{ codec::LZF }>(c"lzf");
    register_one::<{ codec::BLOSC }>(c"blosc");
    register_one::<{ codec::ZSTD }>(c"zstd");
}

fn register_one<const ID: u32>(name: &'static CStr) {
    let class = H5Z_class2_t {
        version: H5Z_CLASS_T_VERS as _,
        id: ID as _,
        encoder_present: 1,
        decoder_present: 1,
        name: name.as_ptr(),
        can_apply: None,
        set_local: None,
        filter: Some(run::<ID>),
    };
    // A host that shares our libhdf5 keeps the filters that it registered.
    if !is_registered(ID) {
        unchecked!(H5Zregister(std::ptr::from_ref(&class).cast()));
    }
}

/// Replaces `buffer` with its filtered contents and returns their size, or 0 on failure.
unsafe extern "C" fn run<const ID: u32>(
    flags: c_uint,
    count: usize,
    parameters: *const c_uint,
    size: usize,
    capacity: *mut usize,
    buffer: *mut *mut c_void,
) -> usize {
    // LZF alone does not state its size in its stream; it cannot shrink data by more than this.
    const LZF_BEST_RATIO: usize = 100;
    // SAFETY: libhdf5 passes `count` parameters.
    let parameters = if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(parameters, count) } };
    // SAFETY: libhdf5 passes a buffer that holds `size` bytes.
    let mut chunk = unsafe { std::slice::from_raw_parts((*buffer).cast::<u8>(), size) }.to_vec();
    let mut codec = Codec::default();
    let done = if flags & H5Z_FLAG_REVERSE == 0 {
        codec.apply(ID, parameters, &mut chunk, 1) == Ok(true)
    } else if ID == codec::LZF {
        let stated = parameters.get(2).map_or(size, |&bytes| bytes as usize + 1024);
        [stated, size * LZF_BEST_RATIO].iter().any(|&limit| codec.undo(ID, parameters, &mut chunk, limit).is_ok())
    } else {
        codec.undo(ID, parameters, &mut chunk, u32::MAX as usize).is_ok()
    };
    // SAFETY: the call takes no pointer, and whoever runs a filter holds libhdf5's lock.
    let result = if done { unsafe { H5allocate_memory(chunk.len(), 0) } } else { std::ptr::null_mut() };
    if result.is_null() {
        return 0;
    }
    // SAFETY: `result` has room for the chunk. A filter owns the buffer that it is given, and may replace it.
    unsafe {
        result.cast::<u8>().copy_from_nonoverlapping(chunk.as_ptr(), chunk.len());
        H5free_memory(buffer.replace(result));
        *capacity = chunk.len();
    }
    chunk.len()
}

/// Whether libhdf5 can run a filter that we have no codec for.
pub fn only_library_has(filter: &Filter) -> bool {
    !codec::is_ours(filter) && has_filter(filter)
}
