//! Who the other ranks are, learnt at the start so that one can be named when it no longer answers.

use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::wire::Wire;
use crate::base::error::{Error, Result};
use crate::base::sys;

/// Room for the longest host name, and the rest.
const GREETING_SIZE: usize = 320;

#[derive(Serialize, Deserialize)]
pub struct Peer {
    version: String,
    pub rank: usize,
    pub host: String,
    pub process: u32,
    /// A hash of the set of CPUs that it may run on.
    cpus: u64,
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} ({})", self.rank, self.host)
    }
}

impl Peer {
    /// All ranks, in order. Collective.
    pub fn greet_all(wire: &Wire) -> Result<Vec<Self>> {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
        let cpus = xxh3_64(status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap_or("").as_bytes());
        let version = env!("CARGO_PKG_VERSION").to_owned();
        let me = Self { version, rank: wire.rank(), host: sys::host_name(), process: std::process::id(), cpus };
        let mut greeting = postcard::to_stdvec(&me).unwrap_or_default();
        greeting.resize(GREETING_SIZE, 0);
        let greetings = wire.exchange(&greeting);
        let read = |greeting| postcard::from_bytes(greeting).ok().filter(|peer: &Self| peer.version == me.version);
        let peers: Option<Vec<Self>> = greetings.chunks(GREETING_SIZE).map(read).collect();
        peers.ok_or_else(|| Error::usage("the ranks run different versions of h5stitch"))
    }

    /// How many other ranks run on this one's CPUs.
    pub fn neighbours(&self, peers: &[Self]) -> usize {
        peers.iter().filter(|peer| (&peer.host, peer.cpus) == (&self.host, self.cpus)).count() - 1
    }
}
