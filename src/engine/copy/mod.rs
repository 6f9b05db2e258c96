//! Writes a planned set into one file or, through `scatter`, into the parts of a split.
//!
//! An HDF5 file gets its skeleton, then what libhdf5 has to place, then the contiguous data. A classic netCDF file is
//! written from front to back.

mod chunks;
mod classic;
mod jobs;
mod relay;
mod scatter;
mod spans;
mod tiles;

use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use jobs::Jobs;
pub use scatter::{Scatter, Target, Vacancy, slab_shape};
pub use spans::OWNERSHIP_STEP;
pub use tiles::{GOOD_TILE, TileGrid, grown};

use crate::base::error::{Error, Result};
use crate::base::progress::Progress;
use crate::base::sys;
use crate::base::team::{Phase, Team};
use crate::base::workers::Workers;
use crate::engine::gather::Gather;
use crate::format::{Output, Writer};
use crate::model::Dataset;

/// The bytes after which write-back is started again.
const WRITEBACK_STEP: u64 = 8 << 20;
/// The bytes after which a streamed output's written pages are dropped again.
const FORGET_STEP: u64 = 64 << 20;

pub struct Copier<'a> {
    pub gather: &'a Gather,
    pub workers: &'a Workers,
    pub progress: &'a dyn Progress,
    pub output: &'a Output,
    /// The final name, for messages.
    pub name: &'a Path,
    /// The empty file to write, which the leader has created.
    pub temporary: &'a Path,
    pub sync: bool,
}

/// A descriptor of the output.
struct Sink {
    file: File,
    written: AtomicU64,
    /// Whether the output is too large to wait in the page cache, where it would only push out the parts.
    is_streamed: bool,
}

impl Copier<'_> {
    /// Returns the number of chunks that were copied as they were stored. `while_syncing` may be called during the
    /// last sync.
    pub fn run(&self, team: Team, while_syncing: Option<&mut dyn FnMut()>) -> Result<u64> {
        if let Some(version) = self.output.tree.classic {
            return self.run_classic(version, team, while_syncing).map(|()| 0);
        }
        let (tree, mut leader) = (&self.output.tree, None);
        let offsets: Vec<Option<u64>> = team.lead(Phase::Skeleton, || {
            let (sink, for_library) = (self.open(false)?, self.open(true)?.file);
            let (writer, offsets) = Writer::create(self.temporary, for_library, tree, team.size() > 1)
                .map_err(|cause| self.unwritable(cause))?;
            // libhdf5 cuts the file to its true length when it closes it.
            let length = spans::end(tree, &offsets).max(self.output.least_size);
            sys::reserve(&sink.file, length).map_err(|cause| self.unwritable(cause))?;
            leader = Some((writer, sink));
            Ok(offsets)
        })?;
        let raw_chunks = self.copy_chunks(team, leader.as_ref().map(|(writer, sink)| (writer, sink)))?;
        // A little contiguous data, such as the axes of a compressed grid, is not worth sharing.
        let contiguous = tree.objects.iter().zip(&offsets).filter_map(|(object, offset)| offset.and(object.dataset()));
        let is_little = contiguous.map(Dataset::bytes).fold(0, u64::saturating_add) <= OWNERSHIP_STEP;
        let writers = if is_little { Team::default() } else { team };
        // NFS writes whole cached pages, and contiguous data shares pages with metadata, which has to land first.
        let sink = team.agree(Phase::Close, || {
            let Some((writer, sink)) = leader else { return Ok(None) };
            writer.close().map_err(|cause| self.unwritable(cause))?;
            if writers.size() > 1 { self.finish(sink, true).map(|()| None) } else { Ok(Some(sink)) }
        })?;
        team.agree(Phase::Copy, || {
            if is_little && !team.leads() {
                return Ok(());
            }
            let sink = sink.map_or_else(|| self.open(false), Ok)?;
            self.copy_spans(writers, &offsets, &sink)?;
            self.finish_last(sink, while_syncing)
        })?;
        Ok(raw_chunks)
    }

    fn open(&self, also_to_read: bool) -> Result<Sink> {
        let file = File::options()
            .write(true)
            .read(also_to_read)
            .open(self.temporary)
            .map_err(|cause| self.unwritable(cause))?;
        Ok(Sink {
            file,
            written: AtomicU64::new(0),
            is_streamed: self.output.least_size > self.workers.largest_cached_output,
        })
    }

    fn wrote(&self, sink: &Sink, bytes: u64) {
        let before = sink.written.fetch_add(bytes, Relaxed);
        let passes = |step: u64| before / step != (before + bytes) / step;
        if (self.sync || sink.is_streamed) && passes(WRITEBACK_STEP) {
            sys::start_writeback(&sink.file);
        }
        if sink.is_streamed && passes(FORGET_STEP) {
            sys::forget_cached(&sink.file);
        }
    }

    fn finish_last(&self, sink: Sink, while_syncing: Option<&mut dyn FnMut()>) -> Result<()> {
        let Some(other_work) = while_syncing.filter(|_| self.sync && self.output.least_size >= WRITEBACK_STEP) else {
            return self.finish(sink, self.sync);
        };
        let synced = std::thread::scope(|scope| {
            let syncing = std::thread::Builder::new().spawn_scoped(scope, || sink.file.sync_all()).ok()?;
            other_work();
            syncing.join().ok()
        });
        let is_synced = synced.transpose().map_err(|cause| self.unwritable(cause))?.is_some();
        self.finish(sink, !is_synced)
    }

    fn finish(&self, sink: Sink, sync: bool) -> Result<()> {
        let synced = if sync { sink.file.sync_all() } else { Ok(()) };
        synced.and_then(|()| sys::close(sink.file)).map_err(|cause| self.unwritable(cause))
    }

    fn unwritable(&self, cause: impl std::fmt::Display) -> Error {
        Error::unwritable(self.name, cause)
    }
}
