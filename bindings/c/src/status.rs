//! How a call ends: a status for the caller, and a message and a report kept for its thread.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};

use h5stitch::{Error, ErrorKind, Outcome, Result};
use serde::Serialize;
use serde_json::json;

/// Done, or already done.
pub const H5STITCH_OK: c_int = 0;
/// The output could not be written, or exists.
pub const H5STITCH_OUTPUT: c_int = 1;
/// The arguments are wrong.
pub const H5STITCH_USAGE: c_int = 2;
/// A part is missing, cut short, changed or unreadable, or none was found.
pub const H5STITCH_INCOMPLETE: c_int = 3;
/// The parts contradict each other, or their layout is unknown.
pub const H5STITCH_INCONSISTENT: c_int = 4;
/// Verification found a difference.
pub const H5STITCH_MISMATCH: c_int = 5;
/// A fault in h5stitch, or an MPI rank that stopped answering.
pub const H5STITCH_INTERNAL: c_int = 6;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
    static REPORT: RefCell<CString> = RefCell::new(c"null".into());
}

/// What went wrong in this thread's last call that returned a status, or "". It lasts until the next such call.
#[unsafe(no_mangle)]
pub extern "C" fn h5stitch_message() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// What that call did, as JSON, or "null". It lasts as long as the message.
#[unsafe(no_mangle)]
pub extern "C" fn h5stitch_report() -> *const c_char {
    REPORT.try_with(|report| report.borrow().as_ptr()).unwrap_or(c"null".as_ptr())
}

/// Lets the Fortran module refuse an argument as any other call does.
///
/// cbindgen:ignore
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5stitch_refuse(message: *const c_char) -> c_int {
    conclude::<()>(|| Err(usage(unsafe { crate::arguments::text(message, "message") }?)))
}

/// Runs a call that may have both a fault and a report. No panic gets out.
pub fn record<T: Serialize>(call: impl FnOnce() -> Result<(Option<Error>, T)>) -> c_int {
    let ended = h5stitch::caught(|| call().map(|(fault, report)| (fault, json!(report).to_string())));
    let (fault, report) = ended.unwrap_or_else(|error| (Some(error), "null".into()));
    // Neither has a null character. In an exit handler the thread's storage is gone, and only the status is left.
    let message = fault.as_ref().map_or_else(String::new, Error::to_string);
    for (kept, text) in [(&MESSAGE, message), (&REPORT, report)] {
        let _ = kept.try_with(|kept| kept.replace(CString::new(text).unwrap_or_default()));
    }
    match fault.as_ref().map(Error::kind) {
        None => H5STITCH_OK,
        Some(ErrorKind::Output) => H5STITCH_OUTPUT,
        Some(ErrorKind::Usage) => H5STITCH_USAGE,
        Some(ErrorKind::Incomplete) => H5STITCH_INCOMPLETE,
        Some(ErrorKind::Inconsistent) => H5STITCH_INCONSISTENT,
        Some(ErrorKind::Mismatch) => H5STITCH_MISMATCH,
        Some(_) => H5STITCH_INTERNAL,
    }
}

pub fn conclude<T: Serialize>(call: impl FnOnce() -> Result<T>) -> c_int {
    record(|| call().map(|report| (None, report)))
}

pub fn conclude_all(call: impl FnOnce() -> Result<Vec<Outcome>>) -> c_int {
    record(|| {
        let outcomes = call()?;
        let fault = outcomes.iter().find_map(|outcome| outcome.result.as_ref().err().cloned());
        Ok((fault, outcomes.iter().map(Outcome::to_json).collect::<Vec<_>>()))
    })
}

pub fn usage(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Usage, message)
}
