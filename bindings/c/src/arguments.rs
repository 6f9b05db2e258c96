//! Pointers from C as Rust values. A null or misaligned pointer is an error, and any other is trusted.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use h5stitch::{Options, Result};
use serde_json::{Map, Value};

use crate::status::usage;

/// What every call on parts is given.
pub struct Call<'a> {
    pub inputs: Vec<&'a Path>,
    pub named: Map<String, Value>,
}

impl<'a> Call<'a> {
    /// # Safety
    /// `inputs` is as for [`items`], and each of its elements and `options` are as for [`path`].
    pub unsafe fn new(inputs: *const *const c_char, count: usize, options: *const c_char) -> Result<Self> {
        // SAFETY: the caller promises `count` pointers at `inputs`.
        let inputs = unsafe { items(inputs, count, "inputs") }?;
        // SAFETY: the caller promises that each is null or a string.
        let inputs = inputs.iter().map(|&input| unsafe { path(input, "an input") });
        // SAFETY: the caller promises that `options` is null or a string.
        let options = if options.is_null() { "" } else { unsafe { text(options, "options") }? };
        let named: Map<String, Value> = toml::de::ValueDeserializer::parse(&format!("{{{options}\n}}"))
            .and_then(serde::Deserialize::deserialize)
            .map_err(|cause| {
                let cause = cause.message();
                usage(format_args!("the options are not a list such as verify = true, compress = 'none': {cause}"))
            })?;
        // JSON turns a number that is not finite into null, which would pass for the default.
        if let Some((name, _)) = named.iter().find(|(_, value)| value.is_null()) {
            return Err(usage(format_args!("the option {name} takes nan and inf only in quotes, as in 'nan'")));
        }
        Ok(Self { inputs: inputs.collect::<Result<_>>()?, named })
    }

    pub fn with_helper(self) -> Result<(Vec<&'a Path>, Options)> {
        let mut options = Options::from_named(self.named)?;
        options.scan_helper.extend(command().into_iter().flat_map(|command| [command.into(), "scan-helper".into()]));
        Ok((self.inputs, options))
    }
}

/// The command that was installed with this library: beside it or in `../bin`, and with the same owner.
fn command() -> Option<PathBuf> {
    // SAFETY: `Dl_info` holds only pointers, so zeros are a valid value. `dladdr` leaves the name null, or points it at
    // a string that lasts as long as this library is loaded.
    let library = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(command as *const libc::c_void, &mut found);
        path(found.dli_fname, "the library").ok()?.canonicalize().ok()?
    };
    let owner = library.metadata().ok()?.uid();
    let places = ["h5stitch", "../bin/h5stitch"].map(|place| library.with_file_name(place));
    places.into_iter().find(|place| place.symlink_metadata().is_ok_and(|file| file.is_file() && file.uid() == owner))
}

pub fn present<T>(pointer: *const T, name: &str) -> Result<()> {
    match (pointer.is_null(), pointer.is_aligned()) {
        (true, _) => Err(usage(format_args!("{name} is NULL"))),
        (_, false) => Err(usage(format_args!("{name} is not aligned for its type"))),
        _ => Ok(()),
    }
}

fn check_array<T>(pointer: *const T, count: usize, name: &str) -> Result<()> {
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(usage(format_args!("{name} cannot have {count} elements")));
    }
    present(pointer, name)
}

/// # Safety
/// Unless it is null, `pointer` leads to `count` elements that do not change during `'a`.
pub unsafe fn items<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_array(pointer, count, name)?;
    // SAFETY: null, alignment and size were just checked, and the caller promises the elements.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count) })
}

/// # Safety
/// Unless it is null, `pointer` leads to `count` writable elements that nothing else uses during `'a`.
pub unsafe fn items_mut<'a, T>(pointer: *mut T, count: usize, name: &str) -> Result<&'a mut [T]> {
    if count == 0 {
        return Ok(&mut []);
    }
    check_array(pointer, count, name)?;
    // SAFETY: null, alignment and size were just checked, and the caller promises sole use of the elements.
    Ok(unsafe { std::slice::from_raw_parts_mut(pointer, count) })
}

/// # Safety
/// Unless it is null, `pointer` leads to a string that ends in a null character and does not change during `'a`.
pub unsafe fn path<'a>(pointer: *const c_char, name: &str) -> Result<&'a Path> {
    present(pointer, name)?;
    // SAFETY: the pointer is not null, so the caller promises a string.
    Ok(OsStr::from_bytes(unsafe { CStr::from_ptr(pointer) }.to_bytes()).as_ref())
}

/// # Safety
/// As for [`path`].
pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller promises what `path` needs.
    unsafe { path(pointer, name) }?.to_str().ok_or_else(|| usage(format_args!("{name} is not UTF-8")))
}
