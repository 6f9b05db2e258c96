//! Scans many parts at once.
//!
//! libhdf5 scans one file at a time in a process. So threads read ahead of it, and helper processes, where the
//! caller has named a program for them, each bring a libhdf5 of their own.

mod helper;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Mutex;

use helper::Helper;
pub use helper::serve_scans;

use crate::error::Result;
use crate::h5::{Input, Scanner};
use crate::model::Part;
use crate::options::Options;
use crate::progress::{self, Progress};
use crate::workers::{Workers, lock};

/// The first part is learnt, the second shows where values differ, and the third may have a twin.
const TRIAL: usize = 3;
const LARGEST_BATCH: usize = 64;
/// A helper takes about as long to start as this many parts take to scan.
const PARTS_WORTH_A_HELPER: usize = 48;
const DESCRIPTORS_A_HELPER: usize = 8;

/// The places where a batch of parts can be scanned.
pub struct Scanners {
    command: Vec<OsString>,
    fewest_parts: usize,
    state: Mutex<State>,
    here: Mutex<Scanner>,
}

struct State {
    idle: Vec<Helper>,
    may_start: usize,
    scanning_here: usize,
    /// As of the last batch that was scanned here.
    needs_library: bool,
    parts_asked_for: usize,
}

impl Scanners {
    pub fn new(options: &Options, workers: &Workers) -> Self {
        let (command, fewest_parts) =
            (options.scan_helper.clone(), options.scan_helper_parts.unwrap_or(PARTS_WORTH_A_HELPER));
        let may_start =
            if command.is_empty() { 0 } else { (workers.cores - 1).min(workers.descriptors / DESCRIPTORS_A_HELPER) };
        let state = State { idle: Vec::new(), may_start, scanning_here: 0, needs_library: true, parts_asked_for: 0 };
        // Verifying compares with the scanned attributes, so it could not show a wrong twin.
        let is_checking = options.verify || options.delete_inputs || options.through_libhdf5;
        let here = Mutex::new(if is_checking { Scanner::default() } else { Scanner::with_twins() });
        Self { command, fewest_parts, state: Mutex::new(state), here }
    }

    /// The parts in the order of their paths, or the error of the first that cannot be read.
    pub fn scan(&self, paths: &[PathBuf], workers: &Workers, progress: &dyn Progress) -> Result<Vec<Part>> {
        let slow = workers.storage_is_slow();
        let (is_first, are_many) = {
            let asked = &mut lock(&self.state).parts_asked_for;
            (std::mem::replace(asked, *asked + paths.len()) == 0, *asked >= self.fewest_parts)
        };
        let threads = if slow || are_many { workers.threads() } else { 1 };
        // The first few parts show whether helpers are needed.
        let (trial, paths) = paths.split_at(if is_first && !slow && are_many { TRIAL.min(paths.len()) } else { 0 });
        let trial = if trial.is_empty() { Vec::new() } else { self.scan_batch(trial, false, slow)? };
        // On slow storage, every thread should be waiting for a file of its own.
        let batch = if slow {
            1
        } else {
            paths.len().div_ceil(if threads > 1 { 4 * threads } else { 1 }).clamp(1, LARGEST_BATCH)
        };
        let first = Mutex::new(trial.first().cloned());
        let batches = workers.map(threads, &paths.chunks(batch).collect::<Vec<_>>(), |paths| {
            progress::check(progress)?;
            let mut parts = self.scan_batch(paths, are_many, slow)?;
            let model: Part = lock(&first).get_or_insert_with(|| parts[0].clone()).clone();
            parts.iter_mut().for_each(|part| part.share_with(&model));
            Ok(parts)
        })?;
        Ok(trial.into_iter().chain(batches.into_iter().flatten()).collect())
    }

    fn scan_batch(&self, paths: &[PathBuf], may_use_helper: bool, storage_is_slow: bool) -> Result<Vec<Part>> {
        // A helper that fails is dropped, and its batch is scanned here.
        if let Some(mut helper) = may_use_helper.then(|| self.take_helper()).flatten()
            && let Ok(parts) = helper.scan(paths)
        {
            lock(&self.state).idle.push(helper);
            return parts;
        }
        lock(&self.state).scanning_here += 1;
        let parts = scan_here(&self.here, paths, storage_is_slow);
        let needs_library = lock(&self.here).needs_library();
        let mut state = lock(&self.state);
        (state.scanning_here, state.needs_library) = (state.scanning_here - 1, needs_library);
        parts
    }

    /// None while this process's libhdf5 is free, or is not needed.
    fn take_helper(&self) -> Option<Helper> {
        let mut state = lock(&self.state);
        if state.scanning_here == 0 || !state.needs_library {
            return None;
        }
        state.idle.pop().or_else(|| {
            state.may_start = state.may_start.checked_sub(1)?;
            drop(state);
            Helper::start(&self.command).ok()
        })
    }
}

fn scan_here(scanner: &Mutex<Scanner>, paths: &[PathBuf], storage_is_slow: bool) -> Result<Vec<Part>> {
    let mut parts = Vec::with_capacity(paths.len());
    for path in paths {
        let likely = lock(scanner).likely_metadata(storage_is_slow);
        let input = Input::reading_ahead(path, &likely)?;
        parts.push(lock(scanner).scan(input, parts.last())?);
    }
    Ok(parts)
}

/// Scans one file.
pub fn one(path: &std::path::Path) -> Result<Part> {
    Scanner::default().scan(Input::open(path)?, None)
}
