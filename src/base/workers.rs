//! The threads, memory and descriptors that a call may use.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::options::Options;
use crate::base::sys;

const DEFAULT_MEMORY: u64 = 512 << 20;
/// Enough calls in flight to hide a network's latency.
const THREADS_ON_SLOW_STORAGE: usize = 32;
/// A worker may hold a part, the same part in libhdf5, and a virtual source of it.
const DESCRIPTORS_PER_THREAD: usize = 4;

#[derive(Clone)]
pub struct Workers {
    /// The threads that can compute at once.
    pub cores: usize,
    threads_are_fixed: bool,
    pub memory: u64,
    pub descriptors: usize,
    /// An output beyond this size cannot wait in the page cache.
    pub largest_cached_output: u64,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// A private pool, so that the calling program's global one is neither blocked nor relied on.
    pool: Mutex<Option<Arc<ThreadPool>>>,
    slow_storage: AtomicBool,
}

/// What the size of tiles depends on. Members of a team share tiles by number, so they must all cut by one budget.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Budget {
    /// Of all members together.
    pub cores: usize,
    pub threads: usize,
    pub memory: u64,
    pub storage_is_slow: bool,
}

impl Budget {
    /// The memory for decoded chunks.
    pub fn for_chunks(self) -> u64 {
        self.memory / 2
    }

    pub fn for_tiles(self) -> u64 {
        self.memory - self.for_chunks()
    }

    /// The largest tile of one worker, which may also hold a piece's share of it, and a copy to compare or compress.
    pub fn for_one_tile(self) -> u64 {
        self.for_tiles() / 3 / self.threads as u64
    }

    /// The least that is worth a read of its own.
    pub fn good_read(self) -> u64 {
        if self.storage_is_slow { 2 << 20 } else { 32 << 10 }
    }

    /// The budget that suits both members.
    pub fn shared_with(self, other: Self) -> Self {
        Self {
            cores: self.cores + other.cores,
            threads: self.threads.max(other.threads),
            memory: self.memory.min(other.memory),
            storage_is_slow: self.storage_is_slow || other.storage_is_slow,
        }
    }
}

/// A panic ends the whole call, so what a poisoned lock guards is never relied on.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Workers {
    pub fn new(options: &Options) -> Self {
        let asked = options.memory.map_or(DEFAULT_MEMORY, |size| size.0);
        let (sharers, limit) = (options.neighbours + 1, sys::memory_limit());
        Self {
            cores: options
                .threads
                .unwrap_or_else(|| (std::thread::available_parallelism().map_or(1, usize::from) / sharers).max(1)),
            threads_are_fixed: options.threads.is_some(),
            memory: limit.map_or(asked, |limit| asked.min(limit / 4 / sharers as u64)),
            // The other half is for the host, for outputs, and for the sockets of helper processes.
            descriptors: (sys::free_descriptors() / 2).clamp(1, 1 << 14) as usize,
            // By default, Linux starts to write once a tenth of the memory waits for that.
            largest_cached_output: sys::physical_memory().min(limit.unwrap_or(u64::MAX)) / 10,
            shared: Arc::default(),
        }
    }

    /// The same shares, for work that has a pool of its own.
    pub fn with_new_pool(&self) -> Self {
        Self { shared: Arc::default(), ..self.clone() }
    }

    /// Times the opening of a few files, to learn whether workers will mostly wait.
    pub fn probe(&self, paths: &[PathBuf]) {
        let is_slow = |path: &PathBuf| {
            let start = Instant::now();
            let _ = sys::open_to_read(path).and_then(|(mut file, _)| std::io::Read::read(&mut file, &mut [0]));
            start.elapsed() > Duration::from_micros(250)
        };
        if paths.len() > 1 && !self.storage_is_slow() && paths.iter().rev().take(3).all(is_slow) {
            self.shared.slow_storage.store(true, Relaxed);
        }
    }

    pub fn budget(&self) -> Budget {
        Budget {
            cores: self.cores,
            threads: self.threads(),
            memory: self.memory,
            storage_is_slow: self.storage_is_slow(),
        }
    }

    pub fn storage_is_slow(&self) -> bool {
        self.shared.slow_storage.load(Relaxed)
    }

    pub fn threads(&self) -> usize {
        self.threads_hiding(if self.storage_is_slow() { THREADS_ON_SLOW_STORAGE } else { 1 })
    }

    /// How many threads to use so that `waits` blocking calls can be in flight at once.
    pub fn threads_hiding(&self, waits: usize) -> usize {
        let wanted = if self.threads_are_fixed { self.cores } else { self.cores.max(waits) };
        wanted.min(self.descriptors / DESCRIPTORS_PER_THREAD).max(1)
    }

    /// The share of one of `count` threads that each work alone.
    pub fn one_of(&self, count: usize) -> Self {
        let (memory, descriptors) = (self.memory / count as u64, (self.descriptors / count).max(1));
        Self { cores: 1, threads_are_fixed: true, memory, descriptors, ..self.clone() }
    }

    /// Has up to `threads` threads, the caller's among them, take the numbers below `count` in order, each with a
    /// state of its own. They stop early at an error.
    pub fn run<S: Default>(
        &self,
        threads: usize,
        count: u64,
        work: impl Fn(&mut S, u64) -> Result<()> + Sync,
    ) -> Result<()> {
        let (next, failed, failure) = (AtomicU64::new(0), AtomicBool::new(false), Mutex::new(None));
        let worker = || {
            let mut state = S::default();
            while !failed.load(Relaxed) {
                let index = next.fetch_add(1, Relaxed);
                if index >= count {
                    break;
                }
                if let Err(error) = work(&mut state, index) {
                    failed.store(true, Relaxed);
                    // The lowest number's error is reported, so that it does not depend on timing.
                    let mut failure = lock(&failure);
                    failure.take_if(|(other, _)| index < *other);
                    failure.get_or_insert((index, error));
                }
            }
        };
        match threads.min(count as usize).saturating_sub(1) {
            0 => worker(),
            others => self.pool(others)?.in_place_scope(|scope| {
                (0..others).for_each(|_| scope.spawn(|_| worker()));
                worker();
            }),
        }
        let failure = lock(&failure).take();
        failure.map_or(Ok(()), |(_, error)| Err(error))
    }

    /// The results, in the order of the items.
    pub fn map<I: Sync, T: Send>(
        &self,
        threads: usize,
        items: &[I],
        work: impl Fn(&I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let results: Vec<Mutex<Option<T>>> = items.iter().map(|_| Mutex::default()).collect();
        self.run(threads, items.len() as u64, |(), index| {
            *lock(&results[index as usize]) = Some(work(&items[index as usize])?);
            Ok(())
        })?;
        Ok(results.iter().filter_map(|result| lock(result).take()).collect())
    }

    /// As [`Self::map`], for one quick system call per file. A few such calls on a local disk are not worth a thread.
    pub fn for_files<I: Sync, T: Send>(&self, items: &[I], call: impl Fn(&I) -> Result<T> + Sync) -> Result<Vec<T>> {
        self.map(if self.storage_is_slow() || items.len() > 256 { self.threads() } else { 1 }, items, call)
    }

    fn pool(&self, threads: usize) -> Result<Arc<ThreadPool>> {
        let mut pool = lock(&self.shared.pool);
        if let Some(pool) = pool.as_ref().filter(|pool| pool.current_num_threads() >= threads) {
            return Ok(pool.clone());
        }
        let built = ThreadPoolBuilder::new().num_threads(threads).thread_name(|n| format!("h5stitch-{n}")).build();
        let built = built.map_err(|cause| Error::internal(format_args!("cannot start {threads} threads: {cause}")))?;
        Ok(pool.insert(Arc::new(built)).clone())
    }
}
