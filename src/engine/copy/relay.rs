//! Carries what the members of a team prepare to its leader, while their workers go on preparing.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::base::error::{Error, ErrorKind, Result, caught};
use crate::base::team::{Message, Phase, Team};
use crate::base::workers::lock;

/// Where a member's workers put their items.
pub struct Relay<T> {
    /// The bytes that make a batch. While one is on its way, the next may fill.
    batch: u64,
    state: Mutex<RelayState<T>>,
    changed: Condvar,
}

struct RelayState<T> {
    items: Vec<T>,
    bytes: u64,
    /// The workers' result, once they have ended.
    outcome: Option<Result<u64>>,
    is_closed: bool,
}

impl<T: Message + Send> Relay<T> {
    pub fn new(batch: u64) -> Self {
        let state = RelayState { items: Vec::new(), bytes: 0, outcome: None, is_closed: false };
        Self { batch, state: Mutex::new(state), changed: Condvar::new() }
    }

    /// Waits for room.
    pub fn put(&self, item: T, bytes: u64) -> Result<()> {
        let mut state = self.wait_until(|state| state.bytes < self.batch || state.is_closed);
        state.items.push(item);
        state.bytes += bytes;
        if state.bytes >= self.batch {
            self.changed.notify_all();
        }
        drop(state);
        self.check_open()
    }

    /// Fails once any member has failed.
    pub fn check_open(&self) -> Result<()> {
        if lock(&self.state).is_closed { Err(Error::new(ErrorKind::Cancelled, "another rank failed")) } else { Ok(()) }
    }

    /// Runs `prepare` on every member, and `store` on the leader for each item that was put. Returns the sum of what
    /// `prepare` returned.
    pub fn run(
        &self,
        team: Team,
        prepare: impl FnOnce() -> Result<u64> + Send,
        store: impl Fn(&T) -> Result<()>,
    ) -> Result<u64> {
        if team.size() == 1 {
            return team.agree(Phase::Chunks, prepare);
        }
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let outcome = caught(prepare);
                self.update(|state| state.outcome = Some(outcome));
            });
            let total = self.rounds(team, store);
            self.update(|state| state.is_closed = true);
            total
        })
    }

    fn rounds(&self, team: Team, store: impl Fn(&T) -> Result<()>) -> Result<u64> {
        let mut others_are_busy = true;
        loop {
            let hand_over = || {
                // The leader has no batch of its own, and waits for its workers only when all others have finished.
                let must_not_wait = team.leads() && others_are_busy;
                let mut state =
                    self.wait_until(|state| must_not_wait || state.bytes >= self.batch || state.outcome.is_some());
                state.bytes = 0;
                self.changed.notify_all();
                Ok((std::mem::take(&mut state.items), state.outcome.clone().transpose()?))
            };
            let fold = |(busy, total): &mut (Vec<bool>, u64), (items, outcome): (Vec<T>, Option<u64>)| {
                busy.push(outcome.is_none());
                *total += outcome.unwrap_or(0);
                items.iter().try_for_each(&store)
            };
            let (busy, total) = team.reduce(Phase::Chunks, hand_over, fold)?;
            if !busy.contains(&true) {
                return Ok(total);
            }
            others_are_busy = busy[1..].contains(&true);
        }
    }

    fn wait_until(&self, is_ready: impl Fn(&RelayState<T>) -> bool) -> MutexGuard<'_, RelayState<T>> {
        self.changed.wait_while(lock(&self.state), |state| !is_ready(state)).unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut RelayState<T>)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }
}
