//! Messages of any length between ranks. No call here waits for another rank, so none can hang.

// MPI keeps pointers to buffers after a call has returned.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::Arc;

use mpi::ffi::{self, MPI_Comm, MPI_Request};
use mpi::point_to_point::Status;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{AsRaw, Communicator, CommunicatorCollectives, Equivalence, FromRaw};

use crate::base::error::{Error, Result};
use crate::model::{HashMap, HashSet};

/// MPI counts in 32 bits, so a message goes as pieces of this size and then one that is shorter.
/// Joining pieces costs a copy, so a piece is larger than any batch of chunks.
pub const PIECE: usize = if cfg!(test) { 1 << 20 } else { 256 << 20 };

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Small, and taken from any rank as soon as it comes.
    Notice,
    /// Stays with its sender until it is asked for.
    Data,
}

pub struct Wire {
    communicator: ManuallyDrop<SimpleCommunicator>,
    sending: Vec<(MPI_Request, Lane, Arc<Vec<u8>>)>,
    /// In the order of their arrival.
    receiving: Vec<(MPI_Request, (usize, Lane), Vec<u8>)>,
    partial: HashMap<(usize, Lane), Vec<u8>>,
    wanted: Option<usize>,
    /// Once set, messages may be left over, and MPI could hand them to the next user of the communicator's number.
    pub is_broken: bool,
}

/// What one look at the wire has found.
#[derive(Default)]
pub struct Arrivals {
    pub messages: Vec<(usize, Lane, Vec<u8>)>,
    pub data_has_moved: bool,
}

impl Wire {
    /// Duplicates the communicator, so that our messages and the caller's cannot meet. Collective.
    ///
    /// # Safety
    /// The handle is that of a live communicator, or null.
    pub unsafe fn new(handle: MPI_Comm) -> Result<Self> {
        if !mpi::is_initialized() || mpi::is_finalized() {
            return Err(Error::usage("MPI is not initialised, or has been finalised"));
        }
        let (mut is_between_groups, mut duplicate) = (0, MaybeUninit::uninit());
        // SAFETY: MPI is running, the handle is valid once it is not null, and the duplicate is ours to free.
        let communicator = unsafe {
            if handle == ffi::RSMPI_COMM_NULL {
                return Err(Error::usage("the communicator is MPI_COMM_NULL"));
            }
            checked(ffi::MPI_Comm_test_inter(handle, &mut is_between_groups))?;
            if is_between_groups != 0 {
                return Err(Error::usage("an intercommunicator cannot share a merge"));
            }
            checked(ffi::MPI_Comm_dup(handle, duplicate.as_mut_ptr()))?;
            ManuallyDrop::new(SimpleCommunicator::from_raw(duplicate.assume_init()))
        };
        let (sending, receiving, partial) = Default::default();
        Ok(Self { communicator, sending, receiving, partial, wanted: None, is_broken: false })
    }

    pub fn rank(&self) -> usize {
        self.communicator.rank() as usize
    }

    /// Every rank's bytes, which are equally many, in turn. Collective.
    pub fn exchange(&self, mine: &[u8]) -> Vec<u8> {
        let mut all = vec![0; mine.len() * self.communicator.size() as usize];
        self.communicator.all_gather_into(mine, &mut all[..]);
        all
    }

    pub fn send(&mut self, to: usize, lane: Lane, message: &Arc<Vec<u8>>) -> Result<()> {
        for start in (0..=message.len()).step_by(PIECE) {
            let (piece, mut request) = (&message[start..message.len().min(start + PIECE)], MaybeUninit::uninit());
            // SAFETY: the bytes are kept in `sending`, unchanged, until the request is complete.
            unsafe {
                let (bytes, count, kind) = (piece.as_ptr().cast(), piece.len() as c_int, ffi::RSMPI_UINT8_T);
                let (to, tag, communicator) = (to as c_int, lane as c_int, self.communicator.as_raw());
                checked(ffi::MPI_Isend(bytes, count, kind, to, tag, communicator, request.as_mut_ptr()))?;
                self.sending.push((request.assume_init(), lane, message.clone()));
            }
        }
        Ok(())
    }

    /// Lets in the next message of data from this rank.
    pub fn ask(&mut self, from: usize) {
        self.wanted = Some(from);
    }

    pub fn is_busy(&self) -> bool {
        !self.sending.is_empty() || !self.receiving.is_empty()
    }

    /// Lets MPI make progress, and returns the messages that are now whole.
    pub fn poll(&mut self) -> Result<Arrivals> {
        while self.accept(None, Lane::Notice)?.is_some() {}
        while let Some(from) = self.wanted
            && let Some(length) = self.accept(Some(from), Lane::Data)?
        {
            self.wanted = (length == PIECE).then_some(from);
        }
        let (mut arrivals, mut failure) = (Arrivals::default(), Ok(()));
        let mut is_complete = |request: &mut MPI_Request, lane: Lane| {
            let mut flag = 0;
            // SAFETY: the request is live, and is dropped once it is complete.
            let code = unsafe { ffi::MPI_Test(request, &mut flag, ffi::RSMPI_STATUS_IGNORE) };
            failure = failure.clone().and(checked(code));
            arrivals.data_has_moved |= flag != 0 && lane == Lane::Data;
            flag != 0
        };
        self.sending.retain_mut(|(request, lane, _)| !is_complete(request, *lane));
        let mut held_up = HashSet::default();
        self.receiving.retain_mut(|(request, origin, piece)| {
            if held_up.contains(origin) || !is_complete(request, origin.1) {
                held_up.insert(*origin);
                return true;
            }
            let (is_last, mut message) = (piece.len() < PIECE, self.partial.remove(origin).unwrap_or_default());
            if message.is_empty() {
                message = std::mem::take(piece)
            } else {
                message.append(piece)
            }
            match is_last {
                true => arrivals.messages.push((origin.0, origin.1, message)),
                false => _ = self.partial.insert(*origin, message),
            }
            false
        });
        failure.map(|()| arrivals)
    }

    /// Starts to receive a piece, if one is waiting, and returns its length.
    fn accept(&mut self, from: Option<usize>, lane: Lane) -> Result<Option<usize>> {
        let (communicator, tag) = (self.communicator.as_raw(), lane as c_int);
        let (mut is_waiting, mut status, mut request) = (0, MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: the status is read only once it is set. No other thread uses the communicator, so the receive
        // matches what the probe found. The buffer is kept in `receiving`, untouched, until the request is complete.
        unsafe {
            let source = from.map_or(ffi::RSMPI_ANY_SOURCE, |rank| rank as c_int);
            // A probe may only fetch a message, and leave it for the next to find.
            for _ in 0..2 {
                checked(ffi::MPI_Iprobe(source, tag, communicator, &mut is_waiting, status.as_mut_ptr()))?;
            }
            if is_waiting == 0 {
                return Ok(None);
            }
            let status = Status::from_raw(status.assume_init());
            let (source, count) = (status.source_rank(), status.count(u8::equivalent_datatype()));
            let mut piece = vec![0_u8; count as usize];
            let (buffer, kind) = (piece.as_mut_ptr().cast(), ffi::RSMPI_UINT8_T);
            checked(ffi::MPI_Irecv(buffer, count, kind, source, tag, communicator, request.as_mut_ptr()))?;
            self.receiving.push((request.assume_init(), (source as usize, lane), piece));
            Ok(Some(count as usize))
        }
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        if self.is_broken || self.is_busy() {
            // MPI may still use the buffers.
            std::mem::forget((std::mem::take(&mut self.sending), std::mem::take(&mut self.receiving)));
        } else if !mpi::is_finalized() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.communicator) }
        }
    }
}

/// Calls return errors only if the caller's communicator was set up for that.
fn checked(code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::internal(format_args!("an MPI call failed with code {code}"))) }
}
