//! How a call ends: a status for the caller, and a message and a report kept for its thread.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::path::PathBuf;
use std::sync::OnceLock;

use h5stitch::{Error, ErrorKind, Outcome, Progress, Result};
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
    static PASSED_OVER: RefCell<CString> = RefCell::new(c"[]".into());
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

/// The HDF5 and netCDF files that a merge or an inspection found in no set, as a JSON list of paths. It is of the same
/// call as the message, and lasts as long.
#[unsafe(no_mangle)]
pub extern "C" fn h5stitch_passed_over() -> *const c_char {
    PASSED_OVER.try_with(|files| files.borrow().as_ptr()).unwrap_or(c"[]".as_ptr())
}

/// Lets the Fortran module refuse an argument as any other call does.
///
/// cbindgen:ignore
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5stitch_refuse(message: *const c_char) -> c_int {
    // SAFETY: the Fortran module, which is the only caller, ends the message with a null character.
    conclude::<()>(|| Err(usage(unsafe { crate::arguments::text(message, "message") }?)))
}

/// Keeps the files that a call passes over.
#[derive(Default)]
struct PassedOver(OnceLock<Vec<String>>);

impl Progress for PassedOver {
    fn passed_over(&self, files: &[PathBuf]) {
        self.0.get_or_init(|| files.iter().map(|file| file.to_string_lossy().into()).collect());
    }
}

/// Runs a call that may have both a fault and a report. No panic gets out.
pub fn record<T: Serialize>(call: impl FnOnce(&dyn Progress) -> Result<(Option<Error>, T)>) -> c_int {
    let progress = PassedOver::default();
    let ended = h5stitch::caught(|| call(&progress).map(|(fault, report)| (fault, json!(report).to_string())));
    let (fault, report) = ended.unwrap_or_else(|error| (Some(error), "null".into()));
    let passed_over = json!(progress.0.into_inner().unwrap_or_default()).to_string();
    // No text has a null character. In an exit handler the thread's storage is gone, and only the status is left.
    let message = fault.as_ref().map_or_else(String::new, Error::to_string);
    for (kept, text) in [(&MESSAGE, message), (&REPORT, report), (&PASSED_OVER, passed_over)] {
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
    conclude_watched(|_| call())
}

pub fn conclude_watched<T: Serialize>(call: impl FnOnce(&dyn Progress) -> Result<T>) -> c_int {
    record(|progress| call(progress).map(|report| (None, report)))
}

pub fn conclude_all(call: impl FnOnce(&dyn Progress) -> Result<Vec<Outcome>>) -> c_int {
    record(|progress| {
        let outcomes = call(progress)?;
        let fault = outcomes.iter().find_map(|outcome| outcome.result.as_ref().err().cloned());
        Ok((fault, outcomes.iter().map(Outcome::to_json).collect::<Vec<_>>()))
    })
}

pub fn usage(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Usage, message)
}
