//! Chunked and variable-length datasets. Any member prepares them, but only the leader's libhdf5 has the file open.
//!
//! So the other members tell the leader the sizes of their chunks, and write the bytes where it says. Cells that
//! libhdf5 itself has to store are sent to the leader.

use std::borrow::Cow;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::relay::Relay;
use super::{Copier, Jobs, Sink, TileGrid};
use crate::base::error::Result;
use crate::base::progress;
use crate::base::team::{Phase, Team};
use crate::codec;
use crate::engine::gather::{Canvas, ReadPath, Scratch};
use crate::format::{NewChunk, Writer, has_filter, only_library_has};
use crate::model::{Data, Dataset, Dims, Region, Storage};
use crate::plan::Placed;

/// Larger batches cost more in fresh memory than they save in rounds.
const LARGEST_BATCH: u64 = 4 << 20;

/// The output as the leader has it open. The other members have `None`.
type Leader<'a> = Option<(&'a Writer<'a>, &'a Sink)>;

#[derive(Serialize, Deserialize)]
enum Packet<'a> {
    Chunk(
        NewChunk,
        #[serde(serialize_with = "serde_bytes::serialize", deserialize_with = "owned_bytes")] Cow<'a, [u8]>,
    ),
    Cells {
        object: usize,
        region: Region,
        cells: Data,
    },
}

fn owned_bytes<'de, 'a, D: serde::Deserializer<'de>>(from: D) -> Result<Cow<'a, [u8]>, D::Error> {
    serde_bytes::deserialize::<Vec<u8>, D>(from).map(Cow::Owned)
}

#[derive(Default)]
struct Buffers {
    tile: Vec<u8>,
    chunk: Vec<u8>,
    other: Vec<u8>,
    scratch: Scratch,
}

impl Copier<'_> {
    /// Returns the number of chunks that were copied as they were stored.
    pub(super) fn copy_chunks(&self, team: Team, leader: Leader) -> Result<u64> {
        let (by_owners, by_leader): (Vec<_>, Vec<_>) = (self.gather.plan.placed.iter())
            .filter(|placed| {
                let dataset = self.output.dataset(placed);
                matches!(dataset.storage, Storage::Chunks(_) | Storage::Indirect) && !dataset.is_empty()
            })
            .partition(|placed| team.size() > 1 && !self.needs_library(self.output.dataset(placed)));
        let raw_chunks = if by_owners.is_empty() { 0 } else { self.write_own_chunks(&by_owners, team, leader)? };
        Ok(raw_chunks + self.write_through_leader(&by_leader, team, leader)?)
    }

    /// Each batch of chunks gets pages of its own, since NFS writes whole cached pages.
    fn write_own_chunks(&self, datasets: &[&Placed], team: Team, leader: Leader) -> Result<u64> {
        let largest = |largest: &mut u64, size: u64| {
            *largest = size.max(*largest);
            Ok(())
        };
        let page_size = team.reduce(Phase::Chunks, || Ok(rustix::param::page_size() as u64), largest)?;
        let (jobs, relay, mut own_sink) = (self.share_of(datasets, team), Relay::new(self.batch_size()), None);
        let send = |packet: Packet, weight: u64| match (leader, packet) {
            (Some(leader), packet) => self.store(leader, &packet),
            (None, Packet::Chunk(chunk, bytes)) => relay.put((chunk, bytes.len()), &bytes, weight),
            (None, Packet::Cells { .. }) => unreachable!("these datasets need no libhdf5"),
        };
        let place = |chunks: &[(NewChunk, usize)]| {
            let Some((writer, _)) = leader else { unreachable!("only the leader receives") };
            writer.place_chunks(chunks, page_size).map_err(|cause| self.unwritable(cause))
        };
        let write = |bytes: &[u8], offset: u64| {
            let sink = match &mut own_sink {
                Some(sink) => sink,
                none => none.insert(self.open(false)?),
            };
            sink.file.write_all_at(bytes, offset).map_err(|cause| self.unwritable(cause))?;
            self.wrote(sink, bytes.len() as u64);
            Ok(())
        };
        let raw_chunks = relay.run(team, || self.prepare(&jobs, &|| relay.check_open(), &send), place, write)?;
        team.agree(Phase::Chunks, || own_sink.map_or(Ok(()), |sink| self.finish(sink, self.sync)))?;
        Ok(raw_chunks)
    }

    fn write_through_leader(&self, datasets: &[&Placed], team: Team, leader: Leader) -> Result<u64> {
        let (jobs, relay) = (self.share_of(datasets, team), Relay::new(self.batch_size()));
        let send = |packet: Packet, weight: u64| match leader {
            Some(leader) => self.store(leader, &packet),
            None => relay.put(packet.into_owned(), &[], weight),
        };
        let store = |packets: &[Packet]| {
            leader.map_or(Ok(()), |leader| packets.iter().try_for_each(|packet| self.store(leader, packet)))
        };
        relay.run(team, || self.prepare(&jobs, &|| relay.check_open(), &send), store, |_, ()| Ok(()))
    }

    fn batch_size(&self) -> u64 {
        LARGEST_BATCH.min(self.gather.plan.budget.for_tiles() / 16)
    }

    /// Whether libhdf5 has to store the cells of a dataset, apart from chunks that are copied as they are stored.
    fn needs_library(&self, dataset: &Dataset) -> bool {
        let filters = &dataset.creation.filters;
        let is_wanted = filters.iter().any(only_library_has) || self.gather.reader.read_path() == ReadPath::Library;
        dataset.creation.chunk.is_none() || !dataset.datatype.is_flat() || is_wanted && filters.iter().all(has_filter)
    }

    fn share_of<'p>(&self, datasets: &[&'p Placed], team: Team) -> Jobs<'p> {
        let mut jobs = Jobs::default();
        for placed in datasets {
            let grid = TileGrid::new(&self.gather.plan, placed, self.output.dataset(placed));
            jobs.add_share(placed, grid, team, self.progress);
        }
        jobs
    }

    /// Has the workers prepare all tiles, and returns how many chunks needed no decoding.
    fn prepare(
        &self,
        jobs: &Jobs,
        may_go_on: &(dyn Fn() -> Result<()> + Sync),
        send: &(dyn Fn(Packet, u64) -> Result<()> + Sync),
    ) -> Result<u64> {
        let raw_chunks = AtomicU64::new(0);
        self.workers.run(jobs.threads(self.workers), jobs.count(), |buffers, job| {
            progress::check(self.progress).and_then(|()| may_go_on())?;
            let Some((placed, tile)) = jobs.get(job) else { return Ok(()) };
            raw_chunks.fetch_add(self.prepare_tile(placed, &tile, buffers, send)?, Relaxed);
            self.progress.advanced(tile.cells() * self.output.dataset(placed).datatype.size() as u64);
            Ok(())
        })?;
        Ok(raw_chunks.into_inner())
    }

    fn store(&self, (writer, sink): (&Writer, &Sink), packet: &Packet) -> Result<()> {
        let stored = match packet {
            Packet::Chunk(chunk, bytes) => writer.write_chunk(chunk, bytes).map(|()| bytes.len() as u64),
            Packet::Cells { object, region, cells } => {
                let is_tuned = self.gather.reader.read_path() == ReadPath::Tuned;
                let write = if is_tuned { Writer::write_cells_tuned } else { Writer::write_cells };
                write(writer, *object, region, cells).map(|()| region.cells())
            }
        };
        stored.map(|bytes| self.wrote(sink, bytes)).map_err(|cause| self.unwritable(cause))
    }

    /// Sends a tile's chunks or cells, each with its size in memory, and returns how many chunks needed no decoding.
    fn prepare_tile(
        &self,
        placed: &Placed,
        tile: &Region,
        buffers: &mut Buffers,
        send: &dyn Fn(Packet, u64) -> Result<()>,
    ) -> Result<u64> {
        let (plan, object) = (&*self.gather.plan, placed.object);
        let dataset = self.output.dataset(placed);
        let (size, filters) = (dataset.datatype.size(), &dataset.creation.filters);
        let send_cells = |region: &Region, scratch: &mut Scratch| {
            let cells = self.gather.read(placed, region, scratch)?;
            let weight = if let Data::Nested(values) = &cells {
                values.iter().map(crate::model::Value::weight).sum()
            } else {
                region.cells() * size as u64
            };
            send(Packet::Cells { object, region: region.clone(), cells }, weight)
        };
        let send_chunk = |start: &Dims, skipped_filters, bytes: &[u8]| {
            let chunk = NewChunk { object, start: start.clone(), skipped_filters };
            send(Packet::Chunk(chunk, bytes.into()), (size_of::<NewChunk>() + bytes.len()) as u64)
        };
        let Some(shape) = &dataset.creation.chunk else { return send_cells(tile, &mut buffers.scratch).map(|()| 0) };

        let (mut raw_chunks, mut remaining) = (0, Vec::new());
        for chunk in tile.grid_boxes(shape) {
            let Some(cells) = chunk.intersection(tile).filter(|cells| !plan.is_blank(placed, cells, dataset)) else {
                continue;
            };
            match self.read_ready(placed, &cells, buffers)? {
                Some(skipped_filters) => {
                    send_chunk(&chunk.start, skipped_filters, &buffers.chunk).map(|()| raw_chunks += 1)?
                }
                None => remaining.push((chunk, cells)),
            }
        }
        // Whole rows of chunks are read with fewer calls than each by itself.
        let at_once = remaining.len() > 1 && remaining.len() as u64 == tile.on_grid(shape).cells();
        if !remaining.is_empty() && self.needs_library(dataset) {
            let regions = if at_once { vec![tile] } else { remaining.iter().map(|(_, cells)| cells).collect() };
            return regions
                .into_iter()
                .try_for_each(|cells| send_cells(cells, &mut buffers.scratch))
                .map(|()| raw_chunks);
        }
        let fill = dataset.fill();
        // Where the scan could not list a part's chunks, only the cells show that none was written.
        let is_unlisted = |(piece, _)| plan.piece_dataset(placed, piece).storage == Storage::UnlistedChunks;
        let may_be_blank = !dataset.creation.never_fills
            && placed.coverage().is_some_and(|coverage| coverage.touching(tile).into_iter().any(is_unlisted));
        let Buffers { tile: filled, chunk: bytes, scratch, .. } = buffers;
        if at_once {
            filled.resize(tile.cells() as usize * size, 0);
            self.gather.fill(placed, tile, &mut Canvas::new(filled, &tile.shape(), size), scratch)?;
        }
        for (chunk, cells) in remaining {
            bytes.resize(chunk.cells() as usize * size, 0);
            let mut canvas = Canvas::new(bytes, shape, size);
            // The padding shows if an unlimited axis grows.
            if cells != chunk {
                canvas.fill(shape, fill.bytes());
            }
            if at_once {
                canvas.copy_from(filled, tile, &cells)
            } else {
                self.gather.fill(placed, &cells, &mut canvas, scratch)?
            }
            if may_be_blank && bytes.chunks_exact(size).all(|cell| cell == fill.bytes()) {
                continue;
            }
            let skipped_filters = scratch.codec.encode(filters, bytes).map_err(|cause| self.unwritable(cause))?;
            send_chunk(&chunk.start, skipped_filters, bytes)?;
        }
        Ok(raw_chunks)
    }

    /// Reads a chunk that can go into the output as it is stored, and returns the mask of its skipped filters.
    fn read_ready(&self, placed: &Placed, cells: &Region, buffers: &mut Buffers) -> Result<Option<u32>> {
        let (plan, reader) = (&*self.gather.plan, &self.gather.reader);
        let output = &self.output.dataset(placed).creation;
        let can_recode = || output.filters.iter().all(|filter| has_filter(filter) && !codec::is_lossy(filter));
        let Some(copies) = self
            .output
            .raw_chunks(plan)
            .ready_chunk(placed, cells, output)
            .filter(|_| reader.read_path() == ReadPath::Tuned || !can_recode())
        else {
            return Ok(None);
        };
        let mut first = None;
        for (piece, start) in copies {
            let source = self.gather.source(placed, piece)?;
            let bytes = if first.is_none() { &mut buffers.chunk } else { &mut buffers.other };
            let Some(skipped) = reader.read_stored(source, &start, bytes)? else { return Ok(None) };
            source.check_stored(&start, skipped, bytes, &mut buffers.scratch.codec)?;
            // Copies that are stored differently may still hold the same cells.
            if first.replace(skipped).is_some_and(|known| known != skipped || buffers.chunk != buffers.other) {
                return Ok(None);
            }
        }
        Ok(first)
    }
}

impl Packet<'_> {
    fn into_owned(self) -> Packet<'static> {
        match self {
            Self::Chunk(chunk, bytes) => Packet::Chunk(chunk, bytes.into_owned().into()),
            Self::Cells { object, region, cells } => Packet::Cells { object, region, cells },
        }
    }
}
