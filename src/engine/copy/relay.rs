//! Carries what the members of a team prepare to its leader in batches, while their workers go on preparing.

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
    /// The bytes that belong to the items but stay with this member.
    kept: Vec<u8>,
    bytes: u64,
    /// The workers' result, once they have ended.
    outcome: Option<Result<u64>>,
    is_closed: bool,
}

/// What the leader answers to one batch of each member.
#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Answer<R> {
    replies: Vec<R>,
    are_busy: Vec<bool>,
    total: u64,
}

impl<T: Message + Send> Relay<T> {
    pub fn new(batch: u64) -> Self {
        let state = RelayState { items: Vec::new(), kept: Vec::new(), bytes: 0, outcome: None, is_closed: false };
        Self { batch, state: Mutex::new(state), changed: Condvar::new() }
    }

    /// Waits for room. `bytes` is the memory that the item and `kept` take.
    pub fn put(&self, item: T, kept: &[u8], bytes: u64) -> Result<()> {
        let mut state = self.wait_until(|state| state.bytes < self.batch || state.is_closed);
        state.items.push(item);
        state.kept.extend_from_slice(kept);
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

    /// Runs `prepare` on every member, and `receive` on the leader for each batch of items. If the batch's member kept
    /// any bytes, it then runs `settle` with those and the leader's reply. Returns the sum of what `prepare` returned.
    pub fn run<R: Message + Default>(
        &self,
        team: Team,
        prepare: impl FnOnce() -> Result<u64> + Send,
        receive: impl Fn(&[T]) -> Result<R>,
        settle: impl FnMut(&[u8], R) -> Result<()>,
    ) -> Result<u64> {
        if team.size() == 1 {
            return team.agree(Phase::Chunks, prepare);
        }
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let outcome = caught(prepare);
                self.update(|state| state.outcome = Some(outcome));
            });
            let total = self.rounds(team, receive, settle);
            self.update(|state| state.is_closed = true);
            total
        })
    }

    fn rounds<R: Message + Default>(
        &self,
        team: Team,
        receive: impl Fn(&[T]) -> Result<R>,
        mut settle: impl FnMut(&[u8], R) -> Result<()>,
    ) -> Result<u64> {
        let (mut others_are_busy, mut kept, mut reply) = (true, Vec::new(), R::default());
        loop {
            let hand_over = || {
                // Settling the last batch is work of this round, so that all members hear if it fails.
                if !kept.is_empty() {
                    settle(&kept, reply)?;
                    kept.clear();
                }
                // The leader has no batch of its own, and waits for its workers only when all others have finished.
                let must_not_wait = team.leads() && others_are_busy;
                let mut state =
                    self.wait_until(|state| must_not_wait || state.bytes >= self.batch || state.outcome.is_some());
                state.bytes = 0;
                std::mem::swap(&mut state.kept, &mut kept);
                self.changed.notify_all();
                let outcome = state.outcome.clone().transpose()?;
                Ok((std::mem::take(&mut state.items), outcome.filter(|_| kept.is_empty())))
            };
            let fold = |answer: &mut Answer<R>, (items, outcome): (Vec<T>, Option<u64>)| {
                answer.are_busy.push(outcome.is_none());
                answer.total += outcome.unwrap_or(0);
                answer.replies.push(if items.is_empty() { R::default() } else { receive(&items)? });
                Ok(())
            };
            let Answer { mut replies, are_busy, total } = team.reduce(Phase::Chunks, hand_over, fold)?;
            if !are_busy.contains(&true) {
                return Ok(total);
            }
            (others_are_busy, reply) = (are_busy[1..].contains(&true), replies.swap_remove(team.member()));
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
