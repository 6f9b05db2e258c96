//! Reading a set without merging it.

use std::ffi::{c_char, c_int, c_void};

use h5stitch::Result;
use h5stitch::open::{Number, Set, Slice};
use serde_json::json;

use crate::arguments::{Call, items, items_mut, present, text};
use crate::status::{conclude, usage};

/// The most axes that a dataset can have.
pub const H5STITCH_MAX_AXES: usize = 32;

/// A buffer of bytes, which receives the elements in the type and byte order of the file.
pub const H5STITCH_BYTES: c_int = 0;
/// A buffer of `float`. Numbers of any stored type are rounded to it.
pub const H5STITCH_FLOAT32: c_int = 1;
/// A buffer of `double`, likewise.
pub const H5STITCH_FLOAT64: c_int = 2;
/// A buffer of `int32_t`. A stored number that it cannot hold exactly is an error.
pub const H5STITCH_INT32: c_int = 3;
/// A buffer of `int64_t`, likewise.
pub const H5STITCH_INT64: c_int = 4;
/// A buffer of `uint32_t`, likewise.
pub const H5STITCH_UINT32: c_int = 5;
/// A buffer of `uint64_t`, likewise.
pub const H5STITCH_UINT64: c_int = 6;

/// An open set. Many threads can read it at once, and it holds no open file between reads.
#[allow(non_camel_case_types)]
pub struct h5stitch_set(Set);

/// Calls `$numbers` with the buffer as a slice of its type, or evaluates `$bytes`.
macro_rules! with_buffer {
    ($kind:expr, $buffer:expr, $length:expr, |$to:ident| $bytes:expr, $numbers:expr) => {
        with_buffer!(@ $kind, $buffer, $length, $to, H5STITCH_BYTES u8 $bytes, H5STITCH_FLOAT32 f32 $numbers,
            H5STITCH_FLOAT64 f64 $numbers, H5STITCH_INT32 i32 $numbers, H5STITCH_INT64 i64 $numbers,
            H5STITCH_UINT32 u32 $numbers, H5STITCH_UINT64 u64 $numbers)
    };
    (@ $kind:expr, $buffer:expr, $length:expr, $to:ident, $($name:ident $element:ident $fill:expr),*) => {
        match $kind {
            // SAFETY: the header requires `length` elements of this type at `buffer`, apart from other arguments.
            $($name => unsafe { items_mut($buffer.cast::<$element>(), $length, "buffer") }.and_then(|$to| $fill),)*
            other => Err(usage(format_args!("{other} is not a type such as H5STITCH_FLOAT64"))),
        }
    };
}

/// Opens all inputs as one set, and proves it as a merge does. `*set` is NULL after a failure. The report has the
/// `convention`, the number of `parts`, `proved_complete` and `missing`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5stitch_open(
    inputs: *const *const c_char,
    count: usize,
    options: *const c_char,
    set: *mut *mut h5stitch_set,
) -> c_int {
    conclude(|| {
        present(set, "set")?;
        // SAFETY: `set` is aligned and not null, and the header requires it to be writable.
        unsafe { set.write(std::ptr::null_mut()) };
        // SAFETY: the header requires `count` strings at `inputs`, and a string or NULL for `options`.
        let (inputs, options) = unsafe { Call::new(inputs, count, options) }?.with_helper()?;
        let opened = h5stitch::open(inputs, &options, &())?;
        let report = json!({
            "convention": opened.convention(),
            "parts": opened.parts().len(),
            "proved_complete": opened.proved_complete(),
            "missing": opened.missing(),
        });
        // SAFETY: `set` is aligned and not null, and the header requires it to be writable.
        unsafe { set.write(Box::into_raw(Box::new(h5stitch_set(opened)))) };
        Ok(report)
    })
}

/// Frees a set from `h5stitch_open`, which no thread may use any more. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5stitch_close(set: *mut h5stitch_set) {
    if !set.is_null() {
        // SAFETY: the header requires a set from `h5stitch_open` that is not yet closed and not in use.
        drop(unsafe { Box::from_raw(set) });
    }
}

/// Gives the number of axes of a dataset, and its global shape with the slowest axis first. `shape` has room for
/// `H5STITCH_MAX_AXES` lengths. The report describes the type of its elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5stitch_shape(
    set: *const h5stitch_set,
    dataset: *const c_char,
    axes: *mut usize,
    shape: *mut u64,
) -> c_int {
    conclude(|| {
        // SAFETY: the header requires an open set, and a string for `dataset`.
        let dataset = unsafe { opened(set) }?.dataset(unsafe { text(dataset, "dataset") }?)?;
        let lengths = dataset.shape();
        // SAFETY: the header requires `axes` to be writable.
        unsafe { items_mut(axes, 1, "axes") }?[0] = lengths.len();
        // SAFETY: the header requires room for `H5STITCH_MAX_AXES` lengths, which is HDF5's own limit.
        unsafe { items_mut(shape, lengths.len(), "shape") }?.copy_from_slice(lengths);
        Ok(dataset.datatype())
    })
}

/// Reads cells of a dataset in row-major order, touching only the parts that hold them.
///
/// `start`, `count` and `step` have one number for each of the first `axes` axes, and later axes are read whole. Any of
/// the three may be NULL: from 0, as many as fit, in steps of 1. `buffer` has exactly `length` elements of `type`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5stitch_read(
    set: *const h5stitch_set,
    dataset: *const c_char,
    axes: usize,
    start: *const u64,
    count: *const u64,
    step: *const u64,
    r#type: c_int,
    buffer: *mut c_void,
    length: usize,
) -> c_int {
    conclude(|| {
        // SAFETY: the header requires an open set, and a string for `dataset`.
        let dataset = unsafe { opened(set) }?.dataset(unsafe { text(dataset, "dataset") }?)?;
        if axes > H5STITCH_MAX_AXES {
            return Err(usage(format_args!("no dataset has {axes} axes")));
        }
        let numbers =
            // SAFETY: the header requires `axes` numbers in each list that is not NULL.
            |given: *const u64| unsafe { items(given, if given.is_null() { 0 } else { axes }, "the selection") };
        let (start, count, step) = (numbers(start)?, numbers(count)?, numbers(step)?);
        let slice = |axis| {
            let at = |numbers: &[u64]| numbers.get(axis).copied();
            Slice { start: at(start).unwrap_or(0), count: at(count), step: at(step).unwrap_or(1) }
        };
        let slices: Vec<Slice> = (0..axes).map(slice).collect();
        with_buffer!(r#type, buffer, length, |to| dataset.read_bytes(&slices, to, &()), {
            dataset.read_numbers(&slices, to, &())
        })
    })
}

/// Reads an attribute of the group or dataset `object`, as the merged file would have it. `buffer` has exactly
/// `length` elements of `type`. Text needs no buffer: with `H5STITCH_BYTES` and a length of 0, it is the report.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5stitch_attribute(
    set: *const h5stitch_set,
    object: *const c_char,
    name: *const c_char,
    r#type: c_int,
    buffer: *mut c_void,
    length: usize,
) -> c_int {
    conclude(|| {
        // SAFETY: the header requires strings for `object` and `name`.
        let (object, name) = unsafe { (text(object, "object")?, text(name, "name")?) };
        // SAFETY: the header requires an open set.
        let (value, name) = (unsafe { opened(set) }?.object(object)?.attribute(name)?, format!("{object}@{name}"));
        if let (H5STITCH_BYTES, 0, Ok(strings)) = (r#type, length, value.strings()) {
            return Ok(Some(strings));
        }
        let bytes = || value.bytes().ok_or_else(|| usage(format_args!("{name} has no fixed size")));
        with_buffer!(r#type, buffer, length, |to| copy(bytes()?, to, &name), copy(&value.numbers()?, to, &name))?;
        Ok(None)
    })
}

/// # Safety
/// Unless it is null, `set` comes from `h5stitch_open` and is not closed during `'a`.
unsafe fn opened<'a>(set: *const h5stitch_set) -> Result<&'a Set> {
    // SAFETY: the caller promises one live `h5stitch_set`, which is only read.
    unsafe { items(set, 1, "set") }.map(|set| &set[0].0)
}

fn copy<T: Number>(from: &[T], to: &mut [T], name: &str) -> Result<()> {
    if from.len() != to.len() {
        return Err(usage(format_args!("{name} has {} elements, but the buffer holds {}", from.len(), to.len())));
    }
    to.copy_from_slice(from);
    Ok(())
}
