//! The calling thread's side of a call. It alone uses MPI and the caller's [`Progress`], and it never waits for the
//! file system or for another rank, so it is always free to notice a fault.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::line::{Order, RankState};
use super::watch::Watchdog;
use super::wire::Lane;
use super::{Job, given_up};
use crate::base::error::{Error, Result, caught};
use crate::base::progress::Progress;
use crate::base::report::Outcome;
use crate::base::staging::remove_owned;
use crate::base::team::Phase;
use crate::base::workers::lock;
use crate::model::HashSet;

/// MPI's own waits spin. Ours sleep, and the pauses grow while nothing happens.
const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(4);
/// Some transports move data only while both ends call MPI.
const LONGEST_PAUSE_WHILE_BUSY: Duration = Duration::from_micros(200);
/// A launcher follows its SIGTERM with SIGKILL within a second, so temporary files cannot wait long for a slow rank.
const PATIENCE_WHEN_CANCELLED: Duration = Duration::from_millis(200);
/// For each step of giving up: the others to hear of it and the pipeline to stop, then the files to go.
const PATIENCE_WHEN_BROKEN: Duration = Duration::from_secs(1);

/// A small control message. All but `Broken` go between rank 0 and one other rank.
#[derive(Serialize, Deserialize)]
enum Notice {
    /// Rank 0 answers each, and only then is the next sent, so that none pile up at a stopped rank.
    Heartbeat,
    CutShort {
        round: u64,
    },
    Cancel {
        by: usize,
    },
    Report(Box<Outcome>),
    /// Asks rank 0 to break the team.
    Trouble(Error),
    /// Its sender reports the error.
    Broken(Error),
    /// The last in each direction, so that no message outlives the call.
    Goodbye,
}

pub struct Switchboard<'a> {
    job: &'a mut Job,
    progress: &'a dyn Progress,
    state: Arc<RankState>,
    watch: Watchdog,
    awaits_beat: bool,
    has_ended: bool,
    has_said_goodbye: bool,
    /// Set if this rank has a fault of its own, and is waiting for rank 0 to announce it.
    is_in_trouble: bool,
    cancelled_at: Option<Instant>,
    /// The rank that has told us that the team is broken.
    announcer: Option<usize>,
}

impl<'a> Switchboard<'a> {
    pub fn new(job: &'a mut Job, progress: &'a dyn Progress, state: Arc<RankState>) -> Self {
        let watch = Watchdog::new(job.rank, job.peers.len(), job.timeout);
        let (awaits_beat, has_ended, has_said_goodbye, is_in_trouble, cancelled_at, announcer) = Default::default();
        Self {
            job,
            progress,
            state,
            watch,
            awaits_beat,
            has_ended,
            has_said_goodbye,
            is_in_trouble,
            cancelled_at,
            announcer,
        }
    }

    /// Serves the pipeline until all ranks are done. An error means that the team is broken.
    pub fn run(mut self, orders: &Receiver<Order>, messages: Sender<Vec<u8>>) -> Result<()> {
        let served = self.serve(orders, &messages);
        if self.cancelled_at.is_some() {
            self.tell_of_cancellation();
        }
        let Err(error) = served else { return Ok(()) };
        self.job.wire.is_broken = true;
        self.job.reporter = self.announcer.unwrap_or(self.job.rank);
        self.state.is_cancelled.store(true, Relaxed);
        drop(messages);
        if self.job.reports() {
            let (notice, me) = (encode(&Notice::Broken(error.clone()))?, self.job.rank);
            for rank in (0..self.job.peers.len()).filter(|&rank| rank != me) {
                let _ = self.job.wire.send(rank, Lane::Notice, &notice);
            }
        }
        wait_briefly(|| {
            self.has_ended |= orders.try_iter().any(|order| matches!(order, Order::Ended));
            self.job.wire.poll().is_err() || self.has_ended && !self.job.wire.is_busy()
        });
        let sweeper = self.sweep(self.job.reports());
        wait_briefly(|| sweeper.as_ref().is_none_or(JoinHandle::is_finished));
        Err(error)
    }

    fn serve(&mut self, orders: &Receiver<Order>, messages: &Sender<Vec<u8>>) -> Result<()> {
        let mut last_event = Instant::now();
        while !self.has_ended || self.job.wire.is_busy() || self.watch.listens_to().next().is_some() {
            let longest = if self.job.wire.is_busy() { LONGEST_PAUSE_WHILE_BUSY } else { LONGEST_PAUSE };
            let pause = (last_event.elapsed() / 8).clamp(SHORTEST_PAUSE, longest);
            for order in orders.recv_timeout(pause).into_iter().chain(orders.try_iter()) {
                self.obey(order)?;
                last_event = Instant::now();
            }
            let arrivals = self.job.wire.poll()?;
            if arrivals.data_has_moved {
                last_event = Instant::now();
            }
            for (from, lane, message) in arrivals.messages {
                self.watch.heard(from);
                match lane {
                    Lane::Data => _ = messages.send(message),
                    Lane::Notice => self.hear(from, postcard::from_bytes(&message).map_err(garbled)?)?,
                }
            }
            self.relay_progress()?;
            if self.watch.tick() {
                self.keep_watch()?;
            }
            if self.has_ended && !self.leads() && !self.is_in_trouble && !self.job.wire.is_busy() {
                self.tell(&Notice::Goodbye)?;
                self.has_said_goodbye = true;
            }
        }
        Ok(())
    }

    fn leads(&self) -> bool {
        self.job.rank == 0
    }

    fn obey(&mut self, order: Order) -> Result<()> {
        match order {
            Order::Send(to, message) => self.job.wire.send(to, Lane::Data, &message)?,
            Order::Receive(from) => self.job.wire.ask(from),
            Order::CutShort(round) => self.cut_short(round)?,
            Order::Found(sets) => self.call_back(|progress| progress.found(sets))?,
            Order::Planned(bytes) => self.call_back(|progress| progress.planned(bytes))?,
            Order::Report(outcome) => self.report(outcome)?,
            Order::Abandon(error) => self.trouble(error)?,
            Order::Ended => self.has_ended = true,
        }
        Ok(())
    }

    fn hear(&mut self, from: usize, notice: Notice) -> Result<()> {
        match notice {
            Notice::Heartbeat | Notice::Goodbye if self.leads() => {
                self.job.wire.send(from, Lane::Notice, &encode(&notice)?)?
            }
            _ => {}
        }
        match notice {
            Notice::Heartbeat => self.awaits_beat = false,
            Notice::Goodbye => self.watch.forget(from),
            Notice::CutShort { round } if self.leads() => self.cut_short(round)?,
            Notice::CutShort { round } => _ = self.state.failed_round.fetch_max(round, Relaxed),
            Notice::Cancel { by } => self.cancel(by)?,
            Notice::Report(outcome) => self.report(outcome)?,
            Notice::Trouble(error) => return Err(error),
            Notice::Broken(error) => {
                self.announcer = Some(from);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Rank 0 tells all others, and they tell rank 0.
    fn tell(&mut self, notice: &Notice) -> Result<()> {
        if self.has_said_goodbye {
            return Ok(());
        }
        let notice = encode(notice)?;
        self.watch.listens_to().try_for_each(|rank| self.job.wire.send(rank, Lane::Notice, &notice))
    }

    fn cut_short(&mut self, round: u64) -> Result<()> {
        let is_news = self.state.failed_round.fetch_max(round, Relaxed) < round;
        if is_news { self.tell(&Notice::CutShort { round }) } else { Ok(()) }
    }

    fn cancel(&mut self, by: usize) -> Result<()> {
        if self.job.cancelled_by.is_none() || by == self.job.rank {
            self.job.cancelled_by = Some(by);
        }
        if self.state.is_cancelled.swap(true, Relaxed) {
            return Ok(());
        }
        self.cancelled_at = Some(Instant::now());
        self.tell(&Notice::Cancel { by })
    }

    /// Not at the first notice: a signal to the whole job reaches this rank too, a moment later.
    fn tell_of_cancellation(&self) {
        if let Some(by) = self.job.cancelled_by.filter(|&by| by != self.job.rank) {
            (self.job.tell_of_cancellation)(by);
        }
    }

    /// Rank 0 also hears of the sets that other ranks merge by themselves.
    fn report(&mut self, mut outcome: Box<Outcome>) -> Result<()> {
        self.relay_progress()?;
        outcome.result = outcome.result.map_err(|error| self.job.or_cancelled(error));
        self.call_back(|progress| progress.finished(&outcome))?;
        let is_own_set = !self.leads() && *lock(&self.state.phase) == Phase::Sets;
        if is_own_set { self.tell(&Notice::Report(outcome)) } else { Ok(()) }
    }

    fn trouble(&mut self, error: Error) -> Result<()> {
        if self.leads() {
            return Err(error);
        }
        if std::mem::replace(&mut self.is_in_trouble, true) { Ok(()) } else { self.tell(&Notice::Trouble(error)) }
    }

    fn call_back(&mut self, call: impl FnOnce(&dyn Progress)) -> Result<()> {
        let called = caught(|| {
            if !self.is_in_trouble {
                call(self.progress);
            }
            Ok(())
        });
        called.or_else(|panic| self.trouble(panic.hint(format_args!("on {}", self.job.peers[self.job.rank]))))
    }

    fn relay_progress(&mut self) -> Result<()> {
        let advanced = self.state.advanced.swap(0, Relaxed);
        let mut is_cancelled = false;
        self.call_back(|progress| {
            if advanced > 0 {
                progress.advanced(advanced);
            }
            is_cancelled = progress.is_cancelled();
        })?;
        if self.cancelled_at.take_if(|at| at.elapsed() > PATIENCE_WHEN_CANCELLED).is_some() {
            // The signal may be the launcher's answer to the death of a rank, which could be rank 0.
            self.sweep(self.job.rank < 2);
            self.tell_of_cancellation();
        }
        if is_cancelled { self.cancel(self.job.rank) } else { Ok(()) }
    }

    fn keep_watch(&mut self) -> Result<()> {
        let (phase, seconds) = (*lock(&self.state.phase), self.job.timeout.as_secs_f64());
        if let Some(silent) = self.watch.silent() {
            let others =
                if silent.len() > 1 { format!(", nor have {} more ranks", silent.len() - 1) } else { String::new() };
            let rank = &self.job.peers[silent[0]];
            return Err(given_up(format_args!(
                "{rank} is stuck in the {phase} phase: it has not answered for {seconds} s{others}"
            )));
        }
        if !self.has_ended && self.watch.is_stalled(&self.state) {
            let rank = &self.job.peers[self.job.rank];
            let message =
                format_args!("{rank} is stuck in the {phase} phase: it has waited {seconds} s for the file system");
            self.trouble(given_up(message).hint("h5stitch doctor DIR tries out the file system"))?;
        }
        if self.leads() || std::mem::replace(&mut self.awaits_beat, true) {
            Ok(())
        } else {
            self.tell(&Notice::Heartbeat)
        }
    }

    /// Removes the temporary files of this rank, or of all, on a thread that may hang.
    fn sweep(&self, of_all: bool) -> Option<JoinHandle<()>> {
        let (folders, peers, me) = (lock(&self.state.folders).clone(), self.job.peers.clone(), self.job.rank);
        let sweep = move || {
            let chosen = peers.iter().filter(|peer| of_all || peer.rank == me);
            let owners: HashSet<(String, u32)> = chosen.map(|peer| (peer.host.clone(), peer.process)).collect();
            for folder in &folders {
                remove_owned(folder, |host, process, _| owners.contains(&(host.to_owned(), process)));
            }
        };
        thread::Builder::new().spawn(sweep).ok()
    }
}

fn wait_briefly(mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() && started.elapsed() < PATIENCE_WHEN_BROKEN {
        thread::sleep(LONGEST_PAUSE);
    }
}

fn encode(notice: &Notice) -> Result<Arc<Vec<u8>>> {
    postcard::to_stdvec(notice).map(Arc::new).map_err(garbled)
}

fn garbled(cause: postcard::Error) -> Error {
    Error::internal(format_args!("a message between ranks is garbled: {cause}"))
}
