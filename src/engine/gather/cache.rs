//! What workers share: open files, and decoded chunks that more than one tile needs.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, OnceLock};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::base::error::Result;
use crate::base::workers::lock;
use crate::model::{Data, HashMap, IndexMap};

/// Keeps at most so many things open.
pub struct Handles<K, V> {
    capacity: usize,
    /// Each with its last use, and the count of uses.
    open: Mutex<(IndexMap<K, Used<V>>, u64)>,
}

type Used<V> = (Arc<V>, u64);

impl<K: Hash + Eq, V> Handles<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity: capacity.max(1), open: Mutex::default() }
    }

    pub fn get(&self, key: K, open: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        {
            let (handles, clock) = &mut *lock(&self.open);
            *clock += 1;
            if let Some((found, last_use)) = handles.get_mut(&key) {
                *last_use = *clock;
                return Ok(found.clone());
            }
        }
        let opened = Arc::new(open()?);
        let mut guard = lock(&self.open);
        let (handles, clock) = &mut *guard;
        // Tiles visit the parts in cycles, for which closing the very oldest is the worst choice. So a few are drawn.
        let draw = |turn| (xxh3_64_with_seed(&clock.to_le_bytes(), turn) % self.capacity as u64) as usize;
        let oldest = (handles.len() >= self.capacity).then(|| (0..4).map(draw).min_by_key(|&index| handles[index].1));
        let closed = oldest.flatten().map(|index| handles.swap_remove_index(index));
        let replaced = handles.insert(key, (opened.clone(), *clock));
        drop(guard);
        drop((closed, replaced));
        Ok(opened)
    }

    pub fn close_all(&self) {
        let open = std::mem::take(&mut lock(&self.open).0);
        drop(open);
    }
}

/// A part, an object in it, and a chunk of that.
pub type ChunkKey = (usize, usize, u64);

/// Holds a decoded chunk until all its cells are used, or until room is needed.
pub struct ChunkCache {
    capacity: u64,
    state: Mutex<CachedChunks>,
}

#[derive(Default)]
struct CachedChunks {
    entries: HashMap<ChunkKey, CachedChunk>,
    by_last_use: BTreeMap<u64, ChunkKey>,
    clock: u64,
    bytes: u64,
}

struct CachedChunk {
    cells: Arc<OnceLock<Result<Arc<Data>>>>,
    bytes: u64,
    unused_cells: u64,
    last_use: u64,
}

impl ChunkCache {
    pub fn new(capacity: u64) -> Self {
        Self { capacity, state: Mutex::default() }
    }

    /// Returns a chunk of `bytes` that will be asked for `wanted` cells in all, of which `used` now.
    pub fn get(
        &self,
        key: ChunkKey,
        bytes: u64,
        wanted: u64,
        used: u64,
        decode: impl FnOnce() -> Result<Data>,
    ) -> Result<Arc<Data>> {
        let cells = {
            let state = &mut *lock(&self.state);
            let new = || CachedChunk { cells: Arc::default(), bytes, unused_cells: wanted, last_use: 0 };
            let mut entry = state.remove(&key).unwrap_or_else(new);
            let cells = entry.cells.clone();
            entry.unused_cells = entry.unused_cells.saturating_sub(used);
            if entry.unused_cells > 0 {
                state.shrink_to(self.capacity.saturating_sub(bytes));
                state.clock += 1;
                state.bytes += bytes;
                state.by_last_use.insert(state.clock, key);
                state.entries.insert(key, CachedChunk { last_use: state.clock, ..entry });
            }
            cells
        };
        cells.get_or_init(|| decode().map(Arc::new)).clone()
    }

    pub fn shrink_to(&self, bytes: u64) {
        lock(&self.state).shrink_to(bytes);
    }
}

impl CachedChunks {
    fn shrink_to(&mut self, bytes: u64) {
        while self.bytes > bytes
            && let Some((_, &oldest)) = self.by_last_use.first_key_value()
        {
            self.remove(&oldest);
        }
    }

    fn remove(&mut self, key: &ChunkKey) -> Option<CachedChunk> {
        let entry = self.entries.remove(key)?;
        self.by_last_use.remove(&entry.last_use);
        self.bytes -= entry.bytes;
        Some(entry)
    }
}
