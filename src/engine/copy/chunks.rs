//! Chunked and variable-length datasets. Any member prepares them, and the leader, whose libhdf5 has the file open,
//! stores them.

use std::borrow::Cow;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::relay::Relay;
use super::{Copier, Jobs, Sink, TileGrid};
use crate::base::error::Result;
use crate::base::progress;
use crate::base::team::Team;
use crate::codec;
use crate::engine::gather::{Canvas, ReadPath, Scratch};
use crate::format::{Writer, has_filter, only_library_has};
use crate::model::{Data, Dims, Region, Storage};
use crate::plan::Placed;

/// Larger messages cost more in fresh memory than they save in rounds.
const LARGEST_BATCH: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
enum Packet<'a> {
    Chunk {
        object: usize,
        start: Dims,
        skipped_filters: u32,
        #[serde(serialize_with = "serde_bytes::serialize", deserialize_with = "owned_bytes")]
        bytes: Cow<'a, [u8]>,
    },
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
    pub(super) fn copy_chunks(&self, team: Team, leader: Option<(&Writer, &Sink)>) -> Result<u64> {
        let (plan, mut jobs) = (&*self.gather.plan, Jobs::default());
        for placed in &plan.placed {
            let dataset = self.output.dataset(placed);
            if matches!(dataset.storage, Storage::Chunks(_) | Storage::Indirect) && !dataset.is_empty() {
                jobs.add_share(placed, TileGrid::new(plan, placed, dataset), team, self.progress);
            }
        }
        let relay = Relay::new(LARGEST_BATCH.min(plan.budget.for_tiles() / 16));
        let send = |packet: Packet, weight: u64| match leader {
            Some(leader) => self.store(leader, &packet),
            None => relay.put(packet.into_owned(), weight),
        };
        let prepare = || {
            let raw_chunks = AtomicU64::new(0);
            self.workers.run(jobs.threads(self.workers), jobs.count(), |buffers, job| {
                progress::check(self.progress).and_then(|()| relay.check_open())?;
                let Some((placed, tile)) = jobs.get(job) else { return Ok(()) };
                raw_chunks.fetch_add(self.prepare_tile(placed, &tile, buffers, &send)?, Relaxed);
                self.progress.advanced(tile.cells() * self.output.dataset(placed).datatype.size() as u64);
                Ok(())
            })?;
            Ok(raw_chunks.into_inner())
        };
        relay.run(team, prepare, |packet| leader.map_or(Ok(()), |leader| self.store(leader, packet)))
    }

    fn store(&self, (writer, sink): (&Writer, &Sink), packet: &Packet) -> Result<()> {
        let stored = match packet {
            Packet::Chunk { object, start, skipped_filters, bytes } => {
                writer.write_chunk(*object, start, *skipped_filters, bytes).map(|()| bytes.len() as u64)
            }
            Packet::Cells { object, region, cells } => {
                writer.write_cells(*object, region, cells).map(|()| region.cells())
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
            send(
                Packet::Chunk { object, start: start.clone(), skipped_filters, bytes: bytes.into() },
                bytes.len() as u64,
            )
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
        let needs_library = filters.iter().any(only_library_has);
        let has_all_filters = || filters.iter().all(has_filter);
        if !dataset.datatype.is_flat()
            || (needs_library || self.gather.reader.read_path() == ReadPath::Library) && has_all_filters()
        {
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
            Self::Chunk { object, start, skipped_filters, bytes } => {
                Packet::Chunk { object, start, skipped_filters, bytes: bytes.into_owned().into() }
            }
            Self::Cells { object, region, cells } => Packet::Cells { object, region, cells },
        }
    }
}
