//! The C interface. `include/h5stitch.h` is generated from this crate, comments included.

#![allow(unsafe_code)]
#![warn(clippy::undocumented_unsafe_blocks)]
#![allow(clippy::missing_safety_doc, reason = "the header states once what pointers must be")]

mod arguments;
mod job;
mod set;
mod status;

use std::ffi::{c_char, c_int};

use arguments::{Call, path};
use status::{conclude, conclude_all, conclude_watched};

/// The version of the library, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn h5stitch_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Merges all inputs, as one set, into `output`. The name then holds a whole file, or is as it was.
///
/// If `output` is NULL, every set among the inputs is merged beside its parts or under `output_dir`. A bad set does
/// not stop the others, and the status is that of the first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5stitch_merge(
    inputs: *const *const c_char,
    count: usize,
    output: *const c_char,
    options: *const c_char,
) -> c_int {
    // SAFETY: the header requires `count` strings at `inputs`, and a string or NULL for `options`.
    let call = || unsafe { Call::new(inputs, count, options) }.and_then(Call::with_helper);
    if output.is_null() {
        return conclude_all(|progress| {
            call().and_then(|(inputs, options)| h5stitch::merge_all(inputs, &options, progress))
        });
    }
    conclude_watched(|progress| {
        let (inputs, options) = call()?;
        // SAFETY: the header requires a string for `output`.
        h5stitch::merge(inputs, unsafe { path(output, "output") }?, &options, progress)
    })
}

/// Compares a merged file with its parts, bit for bit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5stitch_verify(
    merged: *const c_char,
    inputs: *const *const c_char,
    count: usize,
    options: *const c_char,
) -> c_int {
    conclude(|| {
        // SAFETY: the header requires `count` strings at `inputs`, and a string or NULL for `options`.
        let (inputs, options) = unsafe { Call::new(inputs, count, options) }?.with_helper()?;
        // SAFETY: the header requires a string for `merged`.
        h5stitch::verify(unsafe { path(merged, "merged") }?, inputs, &options, &())
    })
}

/// Compares every merged file among the inputs with its parts. One that cannot be compared has the status "unchecked" in
/// `h5stitch_report`. The status is that of the first file that fails, or `H5STITCH_INCOMPLETE` if none was compared.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5stitch_verify_all(
    inputs: *const *const c_char,
    count: usize,
    options: *const c_char,
) -> c_int {
    conclude_all(|progress| {
        // SAFETY: the header requires `count` strings at `inputs`, and a string or NULL for `options`.
        let (inputs, options) = unsafe { Call::new(inputs, count, options) }?.with_helper()?;
        h5stitch::verify_all(inputs, &options, progress)
    })
}

/// Writes deleted parts again, from the merged files among the inputs and their undo records. They go beside each merged
/// file or under `output_dir`, and no file is replaced. The status is that of the first set that fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5stitch_restore(inputs: *const *const c_char, count: usize, options: *const c_char) -> c_int {
    conclude_all(|progress| {
        // SAFETY: the header requires `count` strings at `inputs`, and a string or NULL for `options`.
        let (inputs, options) = unsafe { Call::new(inputs, count, options) }?.with_helper()?;
        h5stitch::restore(inputs, &options, progress)
    })
}

/// Cuts the whole files and the sets of parts among the inputs into parts for `ranks`, under `output_dir`. Both options
/// are required, and no file is replaced. The status is that of the first dump that fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5stitch_split(inputs: *const *const c_char, count: usize, options: *const c_char) -> c_int {
    conclude_all(|progress| {
        // SAFETY: the header requires `count` strings at `inputs`, and a string or NULL for `options`.
        let (inputs, options) = unsafe { Call::new(inputs, count, options) }?.with_helper()?;
        h5stitch::split(inputs, &options, progress)
    })
}

/// Describes each set among the inputs in `h5stitch_report`, and writes nothing. The status is that of the first
/// faulty set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5stitch_inspect(inputs: *const *const c_char, count: usize, options: *const c_char) -> c_int {
    status::record(|progress| {
        // SAFETY: the header requires `count` strings at `inputs`, and a string or NULL for `options`.
        let (inputs, options) = unsafe { Call::new(inputs, count, options) }?.with_helper()?;
        let sets = h5stitch::inspect(inputs, &options, progress)?;
        Ok((sets.iter().find_map(|set| set.error.clone()), sets))
    })
}
