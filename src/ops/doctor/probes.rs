//! The probes. Every call that may reach the file system, closing and removing too, is made inside a probe.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustix::fs::{FlockOperation, fcntl_lock, flock};
use xxhash_rust::xxh3::xxh3_64;

use super::prober::{ProbeFiles, Prober};
use super::{Mount, Probe};
use crate::base::error::{Error, Result};
use crate::base::staging::remove_dead;
use crate::base::team::Phase;
use crate::base::{sys, text};

const BLOCK: u64 = 1 << 20;
/// What each rank writes into a shared file: no multiple of any page or sector.
const RECORD: u64 = 1000;

type Locker = fn(&File, FlockOperation) -> rustix::io::Result<()>;

const LOCKS: [(Probe, Probe, Locker); 2] = [
    (Probe::Fcntl, Probe::FcntlExcludes, |file, how| fcntl_lock(file, how)),
    (Probe::Flock, Probe::FlockExcludes, |file, how| flock(file, how)),
];

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

/// Returns the number of hosts, and their mounts.
pub fn run_all(prober: &mut Prober, folder: &Path, size: u64) -> Result<(usize, Vec<Mount>)> {
    let team = prober.team;
    let found = prober.run(Probe::Lookup, |files| match files.folder.join(".").canonicalize() {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        real => real.map(Some),
    })?;
    let places = team.collect(Phase::Probe, || {
        let path = match &found {
            Some(None) if team.leads() => {
                return Err(Error::usage(format_args!("{} is not a folder", folder.display())));
            }
            Some(Some(real)) => real.clone(),
            _ => std::path::absolute(folder).unwrap_or_default(),
        };
        Ok(vec![(sys::host_name(), Mount::holding(&path))])
    })?;
    if found.is_some() {
        probe_files(prober, size)?;
        let leads = team.leads();
        // Rank 0 also removes the files that a killed or hung run has left.
        prober
            .run(Probe::Remove, move |files| files.remove().map(|()| _ = leads.then(|| remove_dead(&files.folder))))?;
    }
    let hosts = places.iter().map(|(host, _)| host).unique().count();
    // NFS lists each client's own address among the options.
    let likeness = |mount: &Mount| {
        let options = mount.options.iter().filter(|option| !option.starts_with("clientaddr=")).cloned().collect();
        Mount { options, ..mount.clone() }
    };
    Ok((hosts, places.into_iter().filter_map(|(_, mount)| mount).unique_by(likeness).collect()))
}

fn probe_files(prober: &mut Prober, size: u64) -> Result<()> {
    // A file for each lock, since NFS turns one kind into the other, and one that hangs would block the next.
    let create = |files: &ProbeFiles| Ok((files.create()?, [files.create()?, files.create()?]));
    let Some((to_write, to_lock)) = prober.run(Probe::Create, create)? else { return Ok(()) };
    let mut working_locks = Vec::new();
    for ((probe, exclusion, locker), path) in LOCKS.into_iter().zip(to_lock) {
        let locked = prober.run(probe, move |_| {
            let file = open(&path)?;
            Ok(locker(&file, FlockOperation::LockExclusive).and_then(|()| locker(&file, FlockOperation::Unlock))?)
        })?;
        working_locks.extend(locked.map(|()| (exclusion, locker)));
    }
    probe_speed(prober, to_write, size)?;
    let leads = prober.team.leads();
    if prober.team.size() == 1 {
        return Ok(());
    }
    let Some(name) = prober.run(Probe::Shared, move |files| leads.then(|| files.create()).transpose())? else {
        return Ok(());
    };
    let shared = text::to_path(&prober.team.lead(Phase::Probe, || Ok(text::from_path(name.unwrap_or_default())))?);
    let path = shared.clone();
    if prober.run(Probe::Shared, move |_| open(&path).map(drop))?.is_some() {
        probe_visibility(prober, Probe::AlignedWrites, &shared, crate::engine::copy::OWNERSHIP_STEP)?;
        probe_visibility(prober, Probe::UnalignedWrites, &shared, RECORD)?;
        for (probe, locker) in working_locks {
            probe_exclusion(prober, probe, locker, &shared)?;
        }
    }
    Ok(())
}

/// Bytes that do not compress, and differ by seed.
fn noise(seed: u64, length: u64) -> Vec<u8> {
    let words = (0..length.div_ceil(8)).map(|index| xxh3_64(&(seed << 32 | index).to_le_bytes()));
    words.flat_map(u64::to_le_bytes).take(length as usize).collect()
}

fn probe_speed(prober: &mut Prober, path: PathBuf, size: u64) -> Result<()> {
    let ranks = prober.team.size() as u64;
    let (blocks, block) = ((size / ranks / BLOCK).max(1), noise(0, BLOCK));
    let mut seconds = 0.0;
    let mut record_speed = |prober: &mut Prober| {
        if let Some(finding) = prober.findings.last_mut() {
            seconds += finding.seconds;
            finding.bytes_per_second = Some((ranks * blocks * BLOCK) as f64 / seconds);
        }
    };
    let write = move |files: &ProbeFiles| {
        let mut file = open(&path)?;
        (0..blocks).try_for_each(|_| file.write_all(&block)).map(|()| files.hold(file))
    };
    if prober.run(Probe::Write, write)?.is_some() {
        record_speed(prober);
        if sync_held(prober, Probe::Sync)? {
            record_speed(prober);
        }
    }
    Ok(())
}

fn sync_held(prober: &mut Prober, probe: Probe) -> Result<bool> {
    let sync = |files: &ProbeFiles| files.take().and_then(|file| file.sync_all().and_then(|()| sys::close(file)));
    Ok(prober.run(probe, sync)?.is_some())
}

/// Each rank writes a record at its multiple of `stride`. Each step ends on all ranks before the next begins.
fn probe_visibility(prober: &mut Prober, probe: Probe, shared: &Path, stride: u64) -> Result<()> {
    let (rank, ranks) = (prober.team.member() as u64, prober.team.size() as u64);
    let (record, mut held) = (move |rank: u64| noise(1 + rank + stride, RECORD), [0; RECORD as usize]);
    let path = shared.to_owned();
    let resize =
        move |_: &ProbeFiles| if rank == 0 { open(&path)?.set_len((ranks - 1) * stride + RECORD) } else { Ok(()) };
    let path = shared.to_owned();
    // A client that has a page cached may write back all of it, over what others wrote meanwhile.
    let cache = move |files: &ProbeFiles| {
        open(&path).and_then(|file| file.read_at(&mut held, rank * stride).map(|_| files.hold(file)))
    };
    let write = move |files: &ProbeFiles| {
        let file = files.take()?;
        file.write_all_at(&record(rank), rank * stride).map(|()| files.hold(file))
    };
    let path = shared.to_owned();
    let read = move |_: &ProbeFiles| {
        let file = open(&path)?;
        let mut writers = if rank == 0 { 0..ranks } else { rank - 1..ranks.min(rank + 2) };
        writers.try_for_each(|writer| match file.read_at(&mut held, writer * stride)? {
            length if held[..length] == record(writer) => Ok(()),
            _ => Err(io::Error::other(format!("what rank {writer} wrote is not there"))),
        })
    };
    if prober.run(probe, resize)?.is_some()
        && prober.run(probe, cache)?.is_some()
        && prober.run(probe, write)?.is_some()
        && sync_held(prober, probe)?
    {
        prober.run(probe, read)?;
    }
    Ok(())
}

fn probe_exclusion(prober: &mut Prober, probe: Probe, locker: Locker, shared: &Path) -> Result<()> {
    use FlockOperation::NonBlockingLockExclusive;
    use rustix::io::Errno;
    let (leads, path) = (prober.team.leads(), shared.to_owned());
    let take = move |files: &ProbeFiles| {
        let file = open(&path)?;
        if leads {
            locker(&file, NonBlockingLockExclusive)?;
        }
        files.hold(file);
        Ok(())
    };
    let contend = move |files: &ProbeFiles| match leads {
        true => Ok(()),
        false => match locker(&files.take()?, NonBlockingLockExclusive) {
            Ok(()) => Err(io::Error::other("it got the lock that rank 0 holds")),
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(()),
            Err(cause) => Err(cause.into()),
        },
    };
    if prober.run(probe, take)?.is_some() {
        prober.run(probe, contend)?;
        prober.run(probe, move |files| if leads { files.take().map(drop) } else { Ok(()) })?;
    }
    Ok(())
}
