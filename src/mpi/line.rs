//! The pipeline's side of a call: a [`Transport`] and a [`Progress`] that pass everything to the switchboard.
//!
//! It borrows nothing from the caller, so the call can return while the pipeline is stuck in the file system.

use std::cell::RefCell;
use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};

use super::durations::{RankDurations, Stopwatch};
use super::peers::Peer;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::progress::Progress;
use crate::base::report::Outcome;
use crate::base::team::{Phase, Transport};
use crate::base::workers::lock;

/// What the pipeline asks of the switchboard.
pub enum Order {
    Send(usize, Arc<Vec<u8>>),
    Receive(usize),
    CutShort(u64),
    Found(usize),
    Planned(u64),
    Report(Box<Outcome>),
    Abandon(Error),
    Ended,
}

/// What both threads see of one rank.
pub struct RankState {
    pub orders: Sender<Order>,
    pub phase: Mutex<Phase>,
    /// Counts the phases, and so is the same on all ranks for the same phase.
    pub round: AtomicU64,
    pub failed_round: AtomicU64,
    pub is_cancelled: AtomicBool,
    pub is_waiting: AtomicBool,
    /// Set by each step of work, and cleared by the switchboard.
    pub has_worked: AtomicBool,
    /// The kernel's account of the pipeline's thread.
    pub thread_statistics: OnceLock<File>,

    pub advanced: AtomicU64,
    pub folders: Mutex<Vec<PathBuf>>,
}

impl RankState {
    pub fn new(orders: Sender<Order>) -> Self {
        let (phase, round, failed_round, is_cancelled, is_waiting, has_worked) = Default::default();
        let (thread_statistics, advanced, folders) = Default::default();
        Self {
            orders,
            phase,
            round,
            failed_round,
            is_cancelled,
            is_waiting,
            has_worked,
            thread_statistics,
            advanced,
            folders,
        }
    }

    /// Nobody listens once the team is broken.
    pub fn order(&self, order: Order) {
        let _ = self.orders.send(order);
    }
}

impl Progress for RankState {
    fn found(&self, sets: usize) {
        self.order(Order::Found(sets));
    }

    fn planned(&self, bytes: u64) {
        self.order(Order::Planned(bytes));
    }

    fn advanced(&self, bytes: u64) {
        self.advanced.fetch_add(bytes, Relaxed);
    }

    fn finished(&self, outcome: &Outcome) {
        self.order(Order::Report(Box::new(outcome.clone())));
    }

    fn is_cancelled(&self) -> bool {
        self.has_worked.store(true, Relaxed);
        self.is_cancelled.load(Relaxed) || self.failed_round.load(Relaxed) == self.round.load(Relaxed)
    }
}

pub struct PipelineTransport {
    rank: usize,
    peers: Arc<[Peer]>,
    state: Arc<RankState>,
    /// Closed when the team breaks.
    messages: Receiver<Vec<u8>>,
    stopwatch: RefCell<Stopwatch>,
}

impl PipelineTransport {
    /// To be called on the pipeline's thread.
    pub fn new(rank: usize, peers: Arc<[Peer]>, state: Arc<RankState>, messages: Receiver<Vec<u8>>) -> Self {
        if let Ok(statistics) = File::open("/proc/thread-self/stat") {
            state.thread_statistics.get_or_init(|| statistics);
        }
        // Round 0 stands for "none has failed".
        state.round.store(1, Relaxed);
        Self { rank, peers, state, messages, stopwatch: Stopwatch::start().into() }
    }

    pub fn durations(&self) -> RankDurations {
        self.stopwatch.borrow().read(&self.peers[self.rank])
    }

    fn wait(&self, order: Order) -> Result<Vec<u8>> {
        self.stopwatch.borrow_mut().stop_working();
        self.state.is_waiting.store(true, Relaxed);
        self.state.order(order);
        let message = self.messages.recv();
        self.state.has_worked.store(true, Relaxed);
        self.state.is_waiting.store(false, Relaxed);
        self.stopwatch.borrow_mut().stop_waiting();
        message.map_err(|_| Error::new(ErrorKind::Cancelled, "the job has been given up"))
    }
}

impl Transport for PipelineTransport {
    fn member(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.peers.len()
    }

    fn name(&self, member: usize) -> String {
        self.peers[member].to_string()
    }

    fn enter(&self, phase: Phase) {
        self.stopwatch.borrow_mut().enter(phase);
        *lock(&self.state.phase) = phase;
        self.state.round.fetch_add(1, Relaxed);
    }

    fn send(&self, to: usize, message: Arc<Vec<u8>>) {
        self.state.order(Order::Send(to, message));
    }

    fn receive(&self, from: usize) -> Result<Vec<u8>> {
        self.wait(Order::Receive(from))
    }

    fn cut_short(&self) {
        self.state.order(Order::CutShort(self.state.round.load(Relaxed)));
    }

    /// Waits until the team is broken, so that nothing is sent that another rank could take for its phase.
    fn abandon(&self, error: Error) {
        let _ = self.wait(Order::Abandon(error));
    }

    fn writes_in(&self, folders: Vec<PathBuf>) {
        *lock(&self.state.folders) = folders;
    }
}
