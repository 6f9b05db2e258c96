//! The processes that share a merge: one, or the ranks of an MPI job.
//!
//! The pipeline is written once, as phases. Every phase ends with all members knowing its result, panics included,
//! so they all leave by the same way and none is left waiting.

mod folders;
mod phase;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

pub use phase::Phase;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::error::{Error, ErrorKind, Result, caught};

/// Carries messages between the members. Member 0 leads.
pub trait Transport {
    fn member(&self) -> usize;

    fn size(&self) -> usize;

    /// What to call a member in messages.
    fn name(&self, member: usize) -> String;

    fn enter(&self, phase: Phase);

    /// Does not wait.
    fn send(&self, to: usize, message: Arc<Vec<u8>>);

    /// An error means that the team is broken.
    fn receive(&self, from: usize) -> Result<Vec<u8>>;

    /// This member has failed, so the others need not finish their work of this phase.
    fn cut_short(&self);

    /// Breaks the team, for a fault that the members cannot agree on.
    fn abandon(&self, error: Error);

    /// Where to look for the temporary files of a member that cannot remove its own.
    fn writes_in(&self, folders: Vec<PathBuf>);
}

#[derive(Clone, Copy, Default)]
pub struct Team<'a>(Option<&'a dyn Transport>);

pub trait Message: Serialize + DeserializeOwned {}
impl<T: Serialize + DeserializeOwned> Message for T {}

impl<'a> Team<'a> {
    #[cfg(feature = "mpi")]
    pub fn new(transport: &'a dyn Transport) -> Self {
        Self((transport.size() > 1).then_some(transport))
    }

    pub fn member(self) -> usize {
        self.0.map_or(0, Transport::member)
    }

    pub fn size(self) -> usize {
        self.0.map_or(1, Transport::size)
    }

    pub fn leads(self) -> bool {
        self.member() == 0
    }

    /// This member's range of `count` items. `turn` rotates which members get the remainder.
    pub fn share(self, count: u64, turn: usize) -> std::ops::Range<u64> {
        let edge = |member: usize| (u128::from(count) * member as u128).div_ceil(self.size() as u128) as u64;
        let member = (self.member() + turn) % self.size();
        edge(member)..edge(member + 1)
    }

    /// Every member works, the leader folds their results into one answer, and every member gets that.
    pub fn reduce<T: Message, A: Message + Default>(
        self,
        phase: Phase,
        work: impl FnOnce() -> Result<T>,
        mut fold: impl FnMut(&mut A, T) -> Result<()>,
    ) -> Result<A> {
        self.0.inspect(|transport| transport.enter(phase));
        let started = Instant::now();
        let mine = caught(work);
        log::debug!("a step of the {phase} phase took {:.6} s", started.elapsed().as_secs_f64());
        let mut add = |answer: Result<A>, result: Result<T>| match (answer, result) {
            (Ok(mut so_far), result) => caught(|| fold(&mut so_far, result?)).map(|()| so_far),
            // A member that was cut short is not the cause.
            (Err(first), Err(other)) if first.kind() == ErrorKind::Cancelled => Err(other),
            (failed, _) => failed,
        };
        let Some(transport) = self.0 else { return add(Ok(A::default()), mine) };
        if mine.is_err() {
            transport.cut_short();
        }
        // The answer goes down a binary tree, since it may be large and the members many.
        let pass_on = |message: &Arc<Vec<u8>>| {
            let children = (1..=2).map(|child| 2 * self.member() + child).filter(|&child| child < self.size());
            children.for_each(|child| transport.send(child, message.clone()));
        };
        if self.leads() {
            let mut answer = add(Ok(A::default()), mine);
            // One at a time, so that the leader's memory does not grow with the team.
            for member in 1..self.size() {
                let result: Result<T> = decode(transport, phase, member, &transport.receive(member)?)?;
                answer = add(answer, result.map_err(|error| error.hint(format_args!("on {}", transport.name(member)))));
            }
            pass_on(&encode(transport, phase, &answer)?);
            answer
        } else {
            transport.send(0, encode(transport, phase, &mine)?);
            drop(mine);
            let message = Arc::new(transport.receive((self.member() - 1) / 2)?);
            pass_on(&message);
            decode(transport, phase, 0, &message)?
        }
    }

    /// Runs several phases. A panic between two of them leaves this member out of step, so it breaks the team.
    pub fn guarded<T>(self, phases: impl FnOnce() -> Result<T>) -> Result<T> {
        caught(|| Ok(phases())).unwrap_or_else(|panic| {
            Err(match self.0 {
                Some(transport) => broken(transport, panic.hint(format_args!("on {}", transport.name(self.member())))),
                None => panic,
            })
        })
    }

    /// Every member works and keeps its own result, unless any has failed.
    pub fn agree<T>(self, phase: Phase, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut mine = None;
        self.reduce(phase, || work().map(|value| mine = Some(value)), |(), ()| Ok(()))?;
        mine.ok_or_else(out_of_step)
    }

    /// The leader works, and every member gets its result.
    pub fn lead<T: Message>(self, phase: Phase, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let keep = |answer: &mut Option<T>, value: Option<T>| {
            *answer = answer.take().or(value);
            Ok(())
        };
        self.reduce(phase, || self.leads().then(work).transpose(), keep)?.ok_or_else(out_of_step)
    }

    /// Every member works, and gets the items of all, in the members' order.
    pub fn collect<T: Message>(self, phase: Phase, work: impl FnOnce() -> Result<Vec<T>>) -> Result<Vec<T>> {
        self.reduce(phase, work, |all: &mut Vec<T>, items| {
            all.extend(items);
            Ok(())
        })
    }
}

fn encode<T: Message>(transport: &dyn Transport, phase: Phase, result: &Result<T>) -> Result<Arc<Vec<u8>>> {
    postcard::to_stdvec(&(phase, result)).map(Arc::new).map_err(|cause| {
        let message = format_args!("the result of the {phase} phase cannot be sent: {cause}");
        broken(transport, Error::internal(message))
    })
}

/// The inner result is the member's. The outer is an error if the message is not of this phase.
fn decode<T: Message>(transport: &dyn Transport, phase: Phase, from: usize, message: &[u8]) -> Result<Result<T>> {
    match postcard::take_from_bytes::<(Phase, Result<T>)>(message) {
        Ok(((theirs, result), [])) if theirs == phase => Ok(result),
        _ => {
            let error = out_of_step().hint(format_args!("{} is not in the {phase} phase", transport.name(from)));
            Err(broken(transport, error))
        }
    }
}

fn broken(transport: &dyn Transport, error: Error) -> Error {
    transport.abandon(error.clone());
    error
}

fn out_of_step() -> Error {
    Error::internal("the ranks are out of step; do all run the same build of h5stitch?")
}
