//! Owned identifiers, checked calls and C strings.

use std::ffi::{CStr, CString, c_char, c_uint, c_void};

use hdf5_sys::h5::herr_t;
use hdf5_sys::h5e::{H5E_DEFAULT, H5E_WALK_UPWARD, H5E_error2_t, H5Ewalk2};
use hdf5_sys::h5i::{H5Idec_ref, hid_t};

use super::{Fault, locked};
use crate::base::text;

/// Calls a libhdf5 function and gives its return value.
///
/// This macro and the two that build on it stand for an `unsafe` block. Each pointer in the call must be null where
/// libhdf5 allows that, or point to a live value, a terminated string, or a buffer of the size that the call uses.
macro_rules! unchecked {
    ($call:expr) => {{
        assert!($crate::format::hdf5::HOLDS_LOCK.get(), "libhdf5 was called without its lock");
        // SAFETY: this thread holds libhdf5's lock, libhdf5 checks identifiers itself, and the pointers are as the
        // macro's documentation requires.
        unsafe { $call }
    }};
}

/// As [`unchecked`], but returns early if the call fails.
macro_rules! call {
    ($call:expr) => {
        $crate::format::hdf5::handle::check($crate::format::hdf5::handle::unchecked!($call))?
    };
}

/// As [`call`], for a function that returns a new identifier.
macro_rules! open {
    ($call:expr) => {
        $crate::format::hdf5::handle::Id::new($crate::format::hdf5::handle::unchecked!($call))?
    };
}
pub(super) use {call, open, unchecked};

/// An identifier that is closed when dropped.
#[derive(Debug)]
pub struct Id(pub hid_t);

impl Id {
    /// Takes what an opening or creating call returned.
    pub fn new(returned: hid_t) -> Result<Self, Fault> {
        check(returned).map(Self)
    }

    /// A second handle, which keeps the object open after this one is dropped.
    pub fn share(&self) -> Result<Self, Fault> {
        locked(|| check(unchecked!(hdf5_sys::h5i::H5Iinc_ref(self.0)))).map(|_| Self(self.0))
    }

    /// Closes it and reports a failure, which matters for whatever was written.
    pub fn close(self) -> Result<(), Fault> {
        let id = std::mem::ManuallyDrop::new(self).0;
        locked(|| check(unchecked!(H5Idec_ref(id)))).map(drop)
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        locked(|| unchecked!(H5Idec_ref(self.0)));
    }
}

/// Turns a negative return value into the innermost message of libhdf5's error stack.
pub fn check<T: PartialOrd + Default>(returned: T) -> Result<T, Fault> {
    unsafe extern "C" fn keep_first(_: c_uint, error: *const H5E_error2_t, message: *mut c_void) -> herr_t {
        // SAFETY: libhdf5 passes an entry of its stack, and the pointer that `check` gave it.
        let (description, message) = unsafe { ((*error).desc, &mut *message.cast::<Option<Fault>>()) };
        if message.is_none() && !description.is_null() {
            // SAFETY: a description that is not null is a C string.
            *message = Some(unsafe { from_c(description) });
        }
        0
    }
    if returned >= T::default() {
        return Ok(returned);
    }
    let mut message: Option<Fault> = None;
    unchecked!(H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, Some(keep_first), (&raw mut message).cast()));
    Err(message.unwrap_or_else(|| "libhdf5 gave no reason".into()))
}

pub fn to_c(name: &str) -> Result<CString, Fault> {
    CString::new(text::to_bytes(name)).map_err(|_| format!("the name {name:?} contains a null character"))
}

/// # Safety
/// `name` points to a terminated string.
pub unsafe fn from_c(name: *const c_char) -> String {
    // SAFETY: the caller promises it.
    text::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes())
}

/// The text before the first null in a buffer that libhdf5 has filled.
pub fn from_buffer(buffer: &[u8]) -> String {
    text::from_bytes(CStr::from_bytes_until_nul(buffer).map_or(buffer, CStr::to_bytes))
}

/// The string from a function that fills a buffer of a given size and returns the full length.
pub fn fetch_string(fetch: impl Fn(*mut c_char, usize) -> isize) -> Result<String, Fault> {
    let length = check(fetch(std::ptr::null_mut(), 0))? as usize;
    if length == 0 {
        return Ok(String::new());
    }
    let mut buffer = vec![0_u8; length + 1];
    check(fetch(buffer.as_mut_ptr().cast(), buffer.len()))?;
    Ok(from_buffer(&buffer))
}

/// A zeroed buffer whose size came from a file, and so may be absurd.
pub fn buffer(count: u64, size: usize) -> Result<Vec<u8>, Fault> {
    let bytes = usize::try_from(count).unwrap_or(usize::MAX).saturating_mul(size);
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(bytes).map_err(|_| format!("there is no memory for {count} elements of {size} bytes"))?;
    buffer.resize(bytes, 0);
    Ok(buffer)
}
