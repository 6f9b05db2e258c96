//! The processes that share a merge: one, or the ranks of an MPI job.
//!
//! The pipeline is written once, as phases. Every phase ends with all members knowing its result, panics included,
//! so they all leave by the same way and none is left waiting.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Discover,
    /// Looking at an output that already exists.
    Check,
    Scan,
    Plan,
    Skeleton,
    /// Copying what libhdf5 has to place: chunks and variable-length data.
    Chunks,
    Close,
    /// Copying contiguous data.
    Copy,
    Verify,
    Publish,
    /// Merging whole sets, each member its own.
    Sets,
}

/// Carries messages between the members. Member 0 leads. An error here means that the team is broken.
pub trait Transport {
    fn member(&self) -> usize;

    fn size(&self) -> usize;

    /// The leader is handed every member's message, its own too, one at a time and in order.
    fn gather(&self, phase: Phase, message: Vec<u8>, receive: &mut dyn FnMut(Vec<u8>)) -> Result<()>;

    /// Returns the leader's message on every member.
    fn broadcast(&self, phase: Phase, message: Vec<u8>) -> Result<Vec<u8>>;
}

#[derive(Clone, Copy, Default)]
pub struct Team<'a>(Option<&'a dyn Transport>);

pub trait Message: Serialize + DeserializeOwned {}
impl<T: Serialize + DeserializeOwned> Message for T {}

impl<'a> Team<'a> {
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

    /// This member's stretch of `count` items. `turn` moves the odd ones on to other members.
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
        let (mine, mut answer) = (caught(work), Ok(A::default()));
        let mut add = |result: Result<T>| {
            if let Ok(so_far) = &mut answer
                && let Err(error) = result.and_then(|value| caught(|| fold(so_far, value)))
            {
                answer = Err(error);
            }
        };
        let Some(transport) = self.0 else {
            add(mine);
            return answer;
        };
        transport.gather(phase, encode(mine), &mut |message| add(decode(&message)))?;
        decode(&transport.broadcast(phase, encode(answer))?)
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
            if all.is_empty() {
                *all = items
            } else {
                all.extend(items)
            }
            Ok(())
        })
    }
}

/// Turns a panic into an error.
pub fn caught<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::new(
            ErrorKind::Internal,
            format_args!("h5stitch failed unexpectedly: {}", text.unwrap_or("a panic")),
        ))
    })
}

fn encode<T: Message>(result: Result<T>) -> Vec<u8> {
    postcard::to_stdvec(&result).unwrap_or_default()
}

fn decode<T: Message>(message: &[u8]) -> Result<T> {
    postcard::from_bytes::<Result<T>>(message).map_err(|_| out_of_step())?
}

fn out_of_step() -> Error {
    Error::new(ErrorKind::Internal, "the ranks are out of step; do all run the same build of h5stitch?")
}
