//! Where each rank's time went. Every figure is a difference on one rank's own clock.

use std::time::{Duration, Instant};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::peers::Peer;
use crate::base::team::Phase;

/// The time that one rank spent in a call.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RankDurations {
    /// Its rank in the communicator.
    pub rank: usize,
    /// The name of its host.
    pub host: String,
    /// By the name of the phase, in the order in which they began, and summed over all sets.
    pub phases: IndexMap<String, Seconds>,
}

/// The time that one rank spent in one phase.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Seconds {
    /// On its own work, with the reads and writes.
    pub working: f64,
    /// Waiting for other ranks, or for their messages to arrive.
    pub waiting: f64,
}

pub struct Stopwatch {
    phase: Phase,
    since: Instant,
    phases: IndexMap<Phase, Seconds>,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { phase: Phase::default(), since: Instant::now(), phases: IndexMap::new() }
    }

    pub fn enter(&mut self, phase: Phase) {
        self.stop_working();
        self.phase = phase;
    }

    pub fn stop_working(&mut self) {
        self.phases.entry(self.phase).or_default().working += self.lap().as_secs_f64();
    }

    pub fn stop_waiting(&mut self) {
        self.phases.entry(self.phase).or_default().waiting += self.lap().as_secs_f64();
    }

    pub fn read(&self, me: &Peer) -> RankDurations {
        let phases = self.phases.iter().map(|(phase, seconds)| (phase.to_string(), *seconds)).collect();
        RankDurations { rank: me.rank, host: me.host.clone(), phases }
    }

    fn lap(&mut self) -> Duration {
        let before = std::mem::replace(&mut self.since, Instant::now());
        self.since - before
    }
}
