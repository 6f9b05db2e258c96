//! Decides when a rank is stuck.
//!
//! A stopped process or a lost node falls silent, which its peers notice. A rank that hangs in the file system
//! still answers, but notices itself that it does no work.

use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::line::RankState;

const LONGEST_BEAT: Duration = Duration::from_millis(250);

pub struct Watchdog {
    rank: usize,
    timeout: Duration,
    /// How often each rank asks rank 0 for a sign of life, and so gives one.
    beat: Duration,
    /// Stands still while this process does, so that a suspended job does not time out when it is resumed.
    now: Duration,
    last_tick: Instant,
    last_beat: Duration,
    last_work: Duration,
    cpu_time: Option<u64>,
    /// For each rank that this one listens to.
    last_heard: Vec<Option<Duration>>,
}

impl Watchdog {
    pub fn new(rank: usize, size: usize, timeout: Duration) -> Self {
        let last_heard = (0..size).map(|other| ((rank == 0) != (other == 0)).then_some(Duration::ZERO)).collect();
        let (beat, [now, last_beat, last_work]) = (LONGEST_BEAT.min(timeout / 8), [Duration::ZERO; 3]);
        Self { rank, timeout, beat, now, last_tick: Instant::now(), last_beat, last_work, cpu_time: None, last_heard }
    }

    /// Advances the clock, and says whether a heartbeat is due.
    pub fn tick(&mut self) -> bool {
        let before = std::mem::replace(&mut self.last_tick, Instant::now());
        self.now += (self.last_tick - before).min(LONGEST_BEAT);
        let is_due = self.now - self.last_beat >= self.beat;
        if is_due {
            self.last_beat = self.now;
        }
        is_due
    }

    pub fn heard(&mut self, rank: usize) {
        self.last_heard[rank] = self.last_heard[rank].and(Some(self.now));
    }

    pub fn forget(&mut self, rank: usize) {
        self.last_heard[rank] = None;
    }

    pub fn listens_to(&self) -> impl Iterator<Item = usize> {
        self.last_heard.iter().enumerate().filter_map(|(rank, heard)| heard.map(|_| rank))
    }

    /// The ranks that no longer answer, once one of them has been silent for too long.
    pub fn silent(&self) -> Option<Vec<usize>> {
        let silent_for =
            |span| self.listens_to().filter(move |&rank| self.last_heard[rank] < self.now.checked_sub(span));
        // Each rank gives the lower ones time to speak first, so that only one reports that rank 0 is gone.
        let turn = 3 * self.beat * self.rank.saturating_sub(1) as u32;
        silent_for(self.timeout.saturating_add(turn)).next().map(|_| silent_for(self.timeout / 2).collect())
    }

    /// Whether this rank's pipeline has, for too long, neither finished a step, nor computed, nor waited for others.
    pub fn is_stalled(&mut self, state: &RankState) -> bool {
        let before = std::mem::replace(&mut self.cpu_time, cpu_time(state));
        if state.has_worked.swap(false, Relaxed) || state.is_waiting.load(Relaxed) || self.cpu_time != before {
            self.last_work = self.now;
        }
        self.now - self.last_work > self.timeout
    }
}

/// The clock ticks that the pipeline's thread has used: `utime` and `stime` of proc_pid_stat(5).
fn cpu_time(state: &RankState) -> Option<u64> {
    let mut line = [0; 1024];
    let length = state.thread_statistics.get()?.read_at(&mut line, 0).ok()?;
    let statistics = String::from_utf8_lossy(&line[..length]);
    statistics.rsplit_once(") ")?.1.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u64>().ok()).sum()
}
