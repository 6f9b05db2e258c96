//! Scans many parts at once.
//!
//! libhdf5 scans one file at a time in a process. So threads read ahead of it, and helper processes, where the
//! caller has named a program for them, each bring a libhdf5 of their own.

mod helper;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use helper::Helper;
pub use helper::serve_scans;

use crate::base::error::Result;
use crate::base::options::Options;
use crate::base::progress::{self, Progress};
use crate::base::workers::{Workers, lock};
use crate::format::hdf5::{Opened, Scanner};
use crate::format::{Signature, classic, signature};
use crate::model::{PackedParts, Part, SharedValues};

const LARGEST_BATCH: usize = 64;
/// A helper takes about as long to start as this many parts take to scan.
const PARTS_WORTH_A_HELPER: usize = 48;
const DESCRIPTORS_PER_HELPER: usize = 8;

/// The places where a batch of parts can be scanned.
pub struct Scanners {
    command: Vec<OsString>,
    fewest_parts: usize,
    pool: Mutex<HelperPool>,
    here: Mutex<Scanner>,
}

struct HelperPool {
    idle: Vec<Helper>,
    may_start: usize,
    scanning_here: usize,
    parts_asked_for: usize,
}

impl Scanners {
    pub fn new(options: &Options, workers: &Workers) -> Self {
        let (command, fewest_parts) =
            (options.scan_helper.clone(), options.scan_helper_parts.unwrap_or(PARTS_WORTH_A_HELPER));
        let may_start =
            if command.is_empty() { 0 } else { (workers.cores - 1).min(workers.descriptors / DESCRIPTORS_PER_HELPER) };
        let pool = HelperPool { idle: Vec::new(), may_start, scanning_here: 0, parts_asked_for: 0 };
        Self { command, fewest_parts, pool: Mutex::new(pool), here: Mutex::default() }
    }

    /// The parts in the order of their paths, or the error of the first that cannot be read.
    pub fn scan(&self, paths: &[PathBuf], workers: &Workers, progress: &dyn Progress) -> Result<Vec<Part>> {
        let slow = workers.storage_is_slow();
        let are_many = {
            let mut pool = lock(&self.pool);
            pool.parts_asked_for += paths.len();
            pool.parts_asked_for >= self.fewest_parts
        };
        let threads = if slow || are_many { workers.threads() } else { 1 };
        // On slow storage, every thread should be waiting for a file of its own.
        let batch = if slow {
            1
        } else {
            paths.len().div_ceil(if threads > 1 { 4 * threads } else { 1 }).clamp(1, LARGEST_BATCH)
        };
        // Classic headers need no libhdf5, so threads scan them as fast as helpers would.
        let is_classic = |path: &PathBuf| matches!(signature(path), Signature::ClassicNetcdf(_));
        let may_use_helpers = are_many && !self.command.is_empty() && !paths.first().is_some_and(is_classic);
        let (first, values) = (Mutex::new(None), Mutex::new(SharedValues::default()));
        let batches = workers.map(threads, &paths.chunks(batch).collect::<Vec<_>>(), |paths| {
            progress::check(progress)?;
            let mut packed = self.scan_batch(paths, may_use_helpers)?;
            packed.share_values(&mut lock(&values));
            let mut parts = packed.unpack();
            let model: Part = lock(&first).get_or_insert_with(|| parts[0].clone()).clone();
            parts.iter_mut().for_each(|part| part.share_with(&model));
            Ok(parts)
        })?;
        Ok(batches.into_iter().flatten().collect())
    }

    fn scan_batch(&self, paths: &[PathBuf], may_use_helper: bool) -> Result<PackedParts> {
        // A helper that fails is dropped, and its batch is scanned here.
        if let Some(mut helper) = may_use_helper.then(|| self.take_helper()).flatten()
            && let Ok(parts) = helper.scan(paths)
        {
            lock(&self.pool).idle.push(helper);
            return parts;
        }
        lock(&self.pool).scanning_here += 1;
        let parts = scan_here(&self.here, paths);
        lock(&self.pool).scanning_here -= 1;
        parts
    }

    /// None while this process's libhdf5 is free.
    fn take_helper(&self) -> Option<Helper> {
        let mut pool = lock(&self.pool);
        if pool.scanning_here == 0 {
            return None;
        }
        pool.idle.pop().or_else(|| {
            pool.may_start = pool.may_start.checked_sub(1)?;
            drop(pool);
            Helper::start(&self.command).ok()
        })
    }
}

fn scan_here(scanner: &Mutex<Scanner>, paths: &[PathBuf]) -> Result<PackedParts> {
    let scan = |path: &PathBuf| {
        let likely = lock(scanner).likely_metadata();
        scan_opened(scanner, path, Opened::reading_ahead(path, &likely)?)
    };
    paths.iter().map(scan).collect()
}

/// Scans one file.
pub fn one(path: &Path) -> Result<Part> {
    scan_opened(&Mutex::default(), path, Opened::new(path)?)
}

fn scan_opened(scanner: &Mutex<Scanner>, path: &Path, opened: Opened) -> Result<Part> {
    match opened {
        Opened::Hdf5(input) => lock(scanner).scan(input),
        Opened::ClassicNetcdf(file, stamp) => classic::Input { path, file, stamp }.scan(),
    }
}
