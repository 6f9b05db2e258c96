//! The file under our libhdf5 driver.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use super::{Fault, locked};
use crate::base::sys;
use crate::model::Stamp;

/// Metadata is read in blocks of this size, so that neighbouring headers cost one call.
pub const BLOCK: u64 = 16 << 10;
const MOST_BLOCKS: usize = 256;
const JOINED_READ: u64 = 1 << 20;

#[derive(Debug)]
pub enum Role {
    Input(File),
    /// A source of a virtual dataset. libhdf5 keeps all sources open at once, so they hold no descriptor between reads.
    VirtualSource(PathBuf, Stamp),
    Output(File),
}

#[derive(Debug)]
pub struct Backing {
    pub role: Role,
    /// Whether other processes write chunks into this output.
    pub is_shared: bool,
    /// The end of the space that has been given out. It changes only under libhdf5's lock.
    pub allocated: AtomicU64,
    state: Mutex<BackingState>,
    read_has_failed: AtomicBool,
}

/// An offset in the file, and the stretch of the caller's memory to fill from there.
pub type DeferredRead = (u64, Range<usize>);

/// The reads that libhdf5 has made, but for the deferred ones.
#[derive(Debug, Default)]
pub struct ReadLog {
    pub all: Vec<Range<u64>>,
    pub of_heaps: Vec<Range<u64>>,
}

#[derive(Debug, Default)]
pub struct BackingState {
    pub length: u64,
    /// Stretches of a read-only file that are in memory, by offset.
    pub fetched: Vec<(u64, Vec<u8>)>,
    /// The offsets of the fetched stretches that libhdf5 has asked for.
    pub used: Vec<u64>,
    /// Kept only while it is wanted.
    pub reads: Option<ReadLog>,
    /// Memory that the caller will read into itself, and then each file offset with the stretch of it to fill.
    deferred_reads: Option<(Range<usize>, Vec<DeferredRead>)>,
    /// The first call that failed.
    pub failure: Option<io::Error>,
    /// The address and length in memory of bytes that the caller will write itself, and then their file offset.
    pub deferred_write: Option<((usize, usize), Option<u64>)>,
    /// The offset to give libhdf5 when it next asks for space for raw data.
    pub next_chunk: Option<u64>,
}

impl BackingState {
    fn fetched_at(&mut self, offset: u64, length: usize) -> Option<&[u8]> {
        let (start, found) = self.fetched.iter().find_map(|(start, bytes)| {
            Some((*start, bytes.get(offset.checked_sub(*start)? as usize..)?.get(..length)?))
        })?;
        if start > 0 && self.used.len() < MOST_BLOCKS && !self.used.contains(&start) {
            self.used.push(start);
        }
        Some(found)
    }
}

impl Backing {
    pub fn new(role: Role, length: u64) -> Self {
        Self {
            role,
            is_shared: false,
            allocated: AtomicU64::new(0),
            state: Mutex::new(BackingState { length, ..BackingState::default() }),
            read_has_failed: AtomicBool::new(false),
        }
    }

    pub fn is_output(&self) -> bool {
        matches!(self.role, Role::Output(_))
    }

    /// Whether the system has ever refused a read.
    pub fn read_has_failed(&self) -> bool {
        self.read_has_failed.load(Relaxed)
    }

    pub fn with_file(&self, call: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        match &self.role {
            Role::Input(file) | Role::Output(file) => call(file),
            Role::VirtualSource(path, stamp) => {
                let (file, metadata) = sys::open_to_read(path)?;
                if Stamp::from(&metadata) != *stamp {
                    return Err(io::Error::other("it changed while it was being read"));
                }
                call(&file)
            }
        }
    }

    fn read_from_file(&self, offset: u64, to: &mut [u8]) -> io::Result<()> {
        self.with_file(|file| file.read_exact_at(to, offset)).inspect_err(|cause| {
            self.read_has_failed.fetch_or(cause.raw_os_error().is_some(), Relaxed);
        })
    }

    pub fn state(&self) -> MutexGuard<'_, BackingState> {
        crate::base::workers::lock(&self.state)
    }

    /// A failed call of the system is the cause of whatever libhdf5 then reports.
    pub fn explain(&self, fault: Fault) -> Fault {
        self.state().failure.take().map_or(fault, |cause| cause.to_string())
    }

    /// Reads a stretch ahead of libhdf5, which then need not wait for it under its lock.
    pub fn fetch(&self, Range { start: offset, end }: Range<u64>) -> io::Result<()> {
        let mut state = self.state();
        let mut bytes = vec![0; end.min(state.length).saturating_sub(offset) as usize];
        self.read_from_file(offset, &mut bytes)?;
        if state.fetched.len() >= MOST_BLOCKS {
            state.fetched.swap_remove(MOST_BLOCKS - 1);
        }
        state.fetched.push((offset, bytes));
        Ok(())
    }

    /// Bytes beyond the end of the file read as zeros, as libhdf5 expects.
    pub fn read(&self, offset: u64, to: &mut [u8], is_metadata: bool) -> io::Result<()> {
        let present = self.state().length.saturating_sub(offset).min(to.len() as u64);
        let (to, beyond) = to.split_at_mut(present as usize);
        beyond.fill(0);
        if self.read_fetched(offset, to) {
            return Ok(());
        }
        if is_metadata && !self.is_output() && present <= BLOCK / 2 {
            let start = offset - offset % (BLOCK / 2);
            self.fetch(start..start + BLOCK)?;
            if self.read_fetched(offset, to) {
                return Ok(());
            }
        }
        self.read_from_file(offset, to)
    }

    fn read_fetched(&self, offset: u64, to: &mut [u8]) -> bool {
        self.state().fetched_at(offset, to.len()).map(|found| to.copy_from_slice(found)).is_some()
    }

    /// Whether the file has these bytes of metadata at this offset.
    pub fn holds(&self, offset: u64, bytes: &[u8]) -> bool {
        let fetched = self.state().fetched_at(offset, bytes.len()).map(|found| found == bytes);
        fetched.unwrap_or_else(|| {
            let mut held = vec![0; bytes.len()];
            self.read(offset, &mut held, true).is_ok() && held == bytes
        })
    }

    /// Notes a read of cells for [`Self::read_unlocked`], if it goes straight to the memory of that call.
    pub fn defer_read(&self, offset: u64, address: usize, length: usize) -> bool {
        let Some((memory, reads)) = &mut self.state().deferred_reads else { return false };
        let is_inside = memory.start <= address && address + length <= memory.end;
        reads.extend(is_inside.then(|| (offset, address - memory.start..address - memory.start + length)));
        is_inside
    }

    /// Lets libhdf5 say which bytes go where in `to`, and reads them once its lock is released. `transfer` must do
    /// nothing with those bytes, as a filter or a conversion would. Returns the reads.
    pub fn read_unlocked(
        &self,
        to: &mut [u8],
        transfer: impl FnOnce(*mut u8) -> Result<(), Fault>,
    ) -> Result<Vec<DeferredRead>, Fault> {
        let (transferred, deferred) = locked(|| {
            self.state().deferred_reads = Some((to.as_ptr().addr()..to.as_ptr().addr() + to.len(), Vec::new()));
            (transfer(to.as_mut_ptr()), self.state().deferred_reads.take())
        });
        transferred.map_err(|fault| self.explain(fault))?;
        let reads = deferred.map(|deferred| deferred.1).unwrap_or_default();
        self.read_all(&reads, to).map(|()| reads).map_err(|cause| cause.to_string())
    }

    /// Short reads that lie close together share a call.
    pub fn read_all(&self, reads: &[DeferredRead], to: &mut [u8]) -> io::Result<()> {
        let end = |(offset, span): &DeferredRead| offset + span.len() as u64;
        let are_close = |a: &DeferredRead, b: &DeferredRead| {
            (end(a)..end(a) + BLOCK).contains(&b.0) && a.0 / JOINED_READ == end(b) / JOINED_READ
        };
        let mut joined = Vec::new();
        for run in reads.chunk_by(are_close) {
            let (start, first) = &run[0];
            let length = (end(&run[run.len() - 1]) - start) as usize;
            let follows = |pair: &[DeferredRead]| end(&pair[0]) == pair[1].0 && pair[0].1.end == pair[1].1.start;
            if run.windows(2).all(follows) {
                self.read(*start, &mut to[first.start..][..length], false)?;
                continue;
            }
            joined.resize(length, 0);
            self.read(*start, &mut joined, false)?;
            for (offset, span) in run {
                to[span.clone()].copy_from_slice(&joined[(offset - start) as usize..][..span.len()]);
            }
        }
        Ok(())
    }

    /// Takes space at the end of an output, and returns its offset. Both ends are at multiples of `alignment`.
    pub fn allocate(&self, length: u64, alignment: u64) -> u64 {
        locked(|| {
            let start = self.allocated.load(Relaxed).next_multiple_of(alignment);
            self.allocated.store(start + length.next_multiple_of(alignment), Relaxed);
            start
        })
    }

    /// A failure is kept for the caller, not passed to libhdf5, which cannot close a file after one.
    pub fn write(&self, offset: u64, bytes: &[u8]) {
        let state = &mut *self.state();
        state.length = state.length.max(offset + bytes.len() as u64);
        match &mut state.deferred_write {
            Some((memory, place)) if *memory == (bytes.as_ptr().addr(), bytes.len()) => *place = Some(offset),
            _ if state.failure.is_some() => {}
            _ => state.failure = self.with_file(|file| file.write_all_at(bytes, offset)).err(),
        }
    }

    /// Closes an output that libhdf5 has closed with the given result. A failed write explains whatever went wrong.
    pub fn close_output(self: Arc<Self>, closed: Result<(), Fault>) -> Result<(), Fault> {
        self.state().failure.as_ref().map_or(closed, |cause| Err(cause.to_string()))?;
        match Arc::into_inner(self).map(|backing| backing.role) {
            Some(Role::Output(file)) => sys::close(file).map_err(|cause| cause.to_string()),
            _ => Err("libhdf5 still has it open".into()),
        }
    }

    pub fn set_length(&self, length: u64) {
        let mut state = self.state();
        if state.failure.is_none() {
            state.failure = self.with_file(|file| file.set_len(length)).err();
        }
        state.length = length;
    }
}
