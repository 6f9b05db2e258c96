//! Chooses each dataset's layout, chunk shape and filters.

mod sparse;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use itertools::{Itertools, izip};

use self::sparse::SparseCells;
use super::RawChunks;
use crate::base::error::{Error, Result};
use crate::base::options::{Chunks, Compress, Options};
use crate::codec;
use crate::convention::Shape;
use crate::format::hdf5::has_filter;
use crate::model::{Creation, Dataset, Dims, Kind, Region, Storage, Tree, UNLIMITED};
use crate::plan::{Placed, Plan};

/// What libhdf5's default chunk cache holds.
const GOOD_CHUNK: u64 = 1 << 20;
/// Below this, the cost of finding a chunk rivals that of reading it.
const TINY_CHUNK: u64 = 32 << 10;
const MOST_CHUNKS: u64 = 1 << 28;

pub struct StoragePolicy<'a> {
    pub plan: &'a Plan,
    pub raw_chunks: RawChunks<'a>,
}

impl StoragePolicy<'_> {
    /// The plan's tree with the storage of each dataset. Refuses what would need a codec that we lack.
    pub fn apply(&self, options: &Options) -> Result<Tree> {
        let mut tree = self.plan.tree.clone();
        for placed in &self.plan.placed {
            let (creation, storage) = self.storage_of(placed, options)?;
            self.check_codecs(placed, &creation)?;
            log::debug!("{} is stored as {storage:?} with chunks {:?}", self.plan.path(placed), creation.chunk);
            if let Kind::Dataset(dataset) = &mut tree.objects[placed.object].kind {
                (dataset.creation, dataset.storage) = (Arc::new(creation), storage);
            }
        }
        Ok(tree)
    }

    fn storage_of(&self, placed: &Placed, options: &Options) -> Result<(Creation, Storage)> {
        let (dataset, sources) = (self.plan.dataset(placed), self.plan.sources(placed));
        let (size, is_flat) = (dataset.datatype.size() as u64, dataset.datatype.is_flat());
        let mut creation = Creation {
            fill: dataset.creation.fill.clone(),
            never_fills: !sources.is_empty() && sources.iter().all(|source| source.creation.never_fills),
            ..usual_creation(&sources, dataset).unwrap_or(&dataset.creation).clone()
        };
        if placed.is_stacked() {
            creation.chunk.iter_mut().for_each(|chunk| chunk.insert(0, 1));
        }
        creation.chunk.take_if(|chunk| chunk.len() != dataset.shape.len());
        let as_written = Dataset { creation: Arc::new(creation.clone()), ..dataset.clone() };
        let is_unallocated = sources.iter().all(|source| source.storage == Storage::Unallocated)
            && self.plan.is_blank(placed, &dataset.whole(), &as_written);
        let has_cells = !dataset.is_empty() && !dataset.shape.is_empty() && !is_unallocated;
        let asked = if let Chunks::Shape(shape) = &options.chunks {
            Some(shape).filter(|shape| has_cells && shape.len() == dataset.shape.len())
        } else {
            None
        };
        match options.compress {
            Compress::None => creation.filters.clear(),
            Compress::Deflate(level) if has_cells && is_flat => {
                creation.filters = codec::shuffle_and_deflate(size as usize, level)
            }
            Compress::Zstd(level) if has_cells && is_flat => {
                creation.filters = codec::shuffle_and_zstd(size as usize, level)
            }
            _ => {}
        }
        let sparse = has_cells.then(|| SparseCells::find(self.plan, placed, &as_written)).flatten();
        let may_compress = has_cells
            && is_flat
            && options.compress == Compress::Keep
            && !creation.filters.iter().any(codec::compresses);
        let needs_chunks = creation.chunk.is_some()
            || !creation.filters.is_empty()
            || asked.is_some()
            || dataset.max_shape.is_some()
            || sparse.is_some()
            || may_compress && sparse::needs_compression(dataset.whole().cells(), &sources);
        if dataset.shape.is_empty() || !needs_chunks {
            let storage = match is_unallocated || dataset.is_empty() {
                true => Storage::Unallocated,
                false if is_flat && !options.through_libhdf5 => Storage::Reserved,
                false => Storage::Indirect,
            };
            return Ok((Creation { chunk: None, filters: Vec::new(), ..creation }, storage));
        }

        let mut chunk = match asked {
            Some(shape) => Dims::from_slice(shape),
            None => self.choose_chunk(placed, &creation, &options.chunks, sparse.as_ref()),
        };
        let limits = dataset.max_shape.as_deref().unwrap_or(&dataset.shape);
        izip!(&mut chunk, limits).for_each(|(length, limit)| *length = (*length).min(*limit).max(1));
        let bytes = u32::try_from(Region::whole(&chunk).cells().saturating_mul(size));
        let count = match &sparse {
            Some(sparse) if asked.is_none() => sparse.chunks_needed(&chunk),
            _ => dataset.whole().on_grid(&chunk).cells(),
        };
        let (Ok(bytes), ..=MOST_CHUNKS) = (bytes, count) else {
            let (path, shape, chunk) = (self.plan.path(placed), Shape(&dataset.shape), Shape(&chunk));
            let message = format!(
                "{path} of shape {shape} cannot have chunks of {chunk}: the limits are 4 GiB a chunk and {MOST_CHUNKS} chunks"
            );
            return Err(if asked.is_some() { Error::usage(message) } else { Error::inconsistent(message) });
        };
        let stored_cells = sparse.map_or(dataset.whole().cells(), |sparse| sparse.cells_needed(&chunk));
        if may_compress && sparse::needs_compression(stored_cells, &sources) {
            add_deflate(&mut creation, size);
        }
        creation.chunk = Some(chunk);
        // A lossy filter stays only if it need not run again. Deflate then makes up for it.
        if creation.filters.iter().any(codec::is_lossy) && self.raw_chunks.share_lined_up(placed, &creation) < 1.0 {
            creation.filters.retain(|filter| !codec::is_lossy(filter));
            if !creation.filters.iter().any(codec::compresses) {
                add_deflate(&mut creation, size);
            }
        }
        for filter in &mut creation.filters {
            codec::set_chunk_size(filter, bytes);
            // libhdf5 creates a dataset with a filter that it cannot run only if that is optional.
            filter.optional |= !is_flat || !has_filter(filter);
        }
        Ok((creation, Storage::Chunks(Vec::new())))
    }

    /// The parts' chunk shape, improved unless that would cost more than it gains.
    fn choose_chunk(&self, placed: &Placed, creation: &Creation, wish: &Chunks, sparse: Option<&SparseCells>) -> Dims {
        let dataset = self.plan.dataset(placed);
        let lined_up = self.raw_chunks.share_lined_up(placed, creation);
        let must_pass =
            creation.filters.iter().any(|filter| !has_filter(filter) || codec::is_lossy(filter) && lined_up == 1.0);
        let best_if_dense = match &creation.chunk {
            Some(chunk) if *wish == Chunks::Keep || must_pass || dataset.is_empty() => return chunk.clone(),
            Some(chunk) => self.improved_chunk(placed, chunk.clone(), creation, lined_up),
            None if self.plan.tree.dimensions.has_records(self.plan.path(placed)) => by_records(dataset),
            None => halved(&dataset.shape, dataset.datatype.size() as u64),
        };
        let Some(sparse) = sparse.filter(|sparse| !sparse.suit(&best_if_dense)) else { return best_if_dense };
        match creation.chunk.clone() {
            // Chunks that line up take no more space than in the parts, and fill values compress to almost nothing.
            Some(chunk) if lined_up == 1.0 || creation.filters.iter().any(codec::compresses) => chunk,
            inherited => sparse.shrink(inherited.unwrap_or(best_if_dense)),
        }
    }

    /// Joins tiny chunks, and evens out those that are mostly padding at the edges.
    fn improved_chunk(&self, placed: &Placed, mut chunk: Dims, creation: &Creation, lined_up: f64) -> Dims {
        let dataset = self.plan.dataset(placed);
        let bytes = |chunk: &Dims| Region::whole(chunk).cells().saturating_mul(dataset.datatype.size() as u64);
        let may_be_sparse = || self.plan.sources(placed).iter().any(|source| source.storage == Storage::UnlistedChunks);
        let is_tiny = bytes(&chunk) < TINY_CHUNK && dataset.bytes() >= GOOD_CHUNK && !may_be_sparse();
        while is_tiny && bytes(&chunk) <= GOOD_CHUNK / 2 {
            // Records along an unlimited axis are read and added one at a time, so that axis grows last.
            let is_record =
                |axis: usize| chunk[axis] == 1 && dataset.max_shape.as_ref().is_some_and(|max| max[axis] == UNLIMITED);
            let can_grow = (0..chunk.len())
                .filter(|&axis| chunk[axis] < dataset.shape[axis] && !(is_record(axis) && bytes(&chunk) >= TINY_CHUNK));
            let Some(axis) = can_grow.max_by_key(|&axis| (!is_record(axis), dataset.shape[axis].div_ceil(chunk[axis])))
            else {
                break;
            };
            chunk[axis] *= 2;
        }
        // Where chunks are rewritten anyway, even lengths leave the least padding at the edges.
        let padding = dataset.whole().on_grid(&chunk).cells() as f64 * bytes(&chunk) as f64 - dataset.bytes() as f64;
        let padding_counts = padding > 0.02 * dataset.bytes() as f64 && padding > TINY_CHUNK as f64;
        if is_tiny || padding_counts && (lined_up < 0.25 || creation.filters.is_empty()) {
            izip!(&mut chunk, &dataset.shape)
                .for_each(|(step, length)| *step = length.div_ceil(length.div_ceil(*step)));
        }
        chunk
    }

    fn check_codecs(&self, placed: &Placed, output: &Creation) -> Result<()> {
        let path = self.plan.path(placed);
        for (index, source_path) in placed.sources(path) {
            let part = &self.plan.parts[index];
            let Some(source) = part.dataset(source_path) else { continue };
            let Some((position, filter)) = source.creation.filters.iter().find_position(|filter| !has_filter(filter))
            else {
                continue;
            };
            let piece = placed.coverage().and_then(|coverage| coverage.piece_of(index));
            let passes = piece
                .is_some_and(|piece| self.raw_chunks.lined_up(placed, piece, output).as_ref() == Some(&piece.region));
            let is_unused = matches!(&source.storage, Storage::Chunks(chunks) if chunks.iter().all(|chunk| chunk.skipped_filters >> position & 1 == 1));
            if !passes && !is_unused {
                let cause = format_args!(
                    "{path} uses {}, for which there is no codec, and its chunks do not fit the output's",
                    codec::name(filter)
                );
                let advice = format_args!(
                    "chunks that line up are copied as they are, without --compress and --chunks; else convert the parts with h5repack, or --exclude {path}"
                );
                return Err(Error::unreadable(&part.path, cause).hint(advice));
            }
        }
        Ok(())
    }

    /// About the least that the output can take on disk.
    pub fn least_size(&self, tree: &Tree) -> u64 {
        let size = |placed: &Placed| {
            let output = placed.dataset_in(tree);
            let stored = |piece: &crate::convention::Piece| {
                let source = self.plan.piece_dataset(placed, piece);
                let bytes = match &source.storage {
                    _ if !codec::interchangeable(&source.creation.filters, &output.creation.filters)
                        && !output.creation.filters.is_empty() =>
                    {
                        0
                    }
                    Storage::Contiguous(_) | Storage::Records { .. } => source.bytes(),
                    Storage::Chunks(chunks) => chunks.iter().map(|chunk| chunk.size).sum::<u64>().min(source.bytes()),
                    _ => 0,
                };
                bytes as f64 * piece.region.cells() as f64 / source.whole().cells() as f64
            };
            match (&output.storage, placed.coverage()) {
                (Storage::Unallocated, _) => 0,
                (Storage::Chunks(_), Some(coverage)) => {
                    let owned: f64 = coverage.pieces.iter().map(|piece| piece.region.cells() as f64).sum();
                    let copies = (owned / output.whole().cells().max(1) as f64).max(1.0);
                    (coverage.pieces.iter().map(stored).sum::<f64>() / copies) as u64
                }
                _ if output.creation.filters.is_empty() => output.bytes(),
                _ => 0,
            }
        };
        self.plan.placed.iter().map(size).fold(0, u64::saturating_add)
    }
}

fn add_deflate(creation: &mut Creation, cell_size: u64) {
    creation.filters.retain(|filter| filter.id != codec::SHUFFLE);
    creation.filters.splice(..0, codec::shuffle_and_deflate(cell_size as usize, 4));
}

/// The chunking that most cells have, among the filtered pieces if there are any.
fn usual_creation<'a>(sources: &[&'a Dataset], output: &Dataset) -> Option<&'a Creation> {
    let mut kinds: Vec<(&Creation, u64)> = Vec::new();
    for source in sources.iter().filter(|source| source.creation.chunk.is_some()) {
        let creation = &*source.creation;
        // Scale-offset bakes the fill value into its chunks, so they would read wrongly under another.
        let has_scale_offset = creation.filters.iter().any(|filter| filter.id == codec::SCALE_OFFSET);
        if has_scale_offset && creation.fill != output.creation.fill {
            continue;
        }
        // Irregular pieces can each have a chunk shape of their own, and then none is better than another.
        match kinds.iter().position(|(known, _)| {
            known.chunk == creation.chunk && codec::interchangeable(&known.filters, &creation.filters)
        }) {
            Some(kind) => kinds[kind].1 = kinds[kind].1.saturating_add(source.bytes()),
            None if kinds.len() < 64 => kinds.push((creation, source.bytes())),
            None => {}
        }
    }
    let merit = |(creation, bytes): &(&Creation, u64)| {
        (creation.filters.iter().any(|filter| !has_filter(filter)), !creation.filters.is_empty(), *bytes)
    };
    kinds.into_iter().rev().max_by_key(merit).map(|kind| kind.0)
}

/// Records are read and added one at a time, so a chunk spans several only if they are tiny.
fn by_records(dataset: &Dataset) -> Dims {
    let (size, mut shape) = (dataset.datatype.size() as u64, dataset.shape.clone());
    let record = Region::whole(&shape[1..]).cells().saturating_mul(size).max(1);
    shape[0] = TINY_CHUNK.div_ceil(record).min(shape[0]);
    halved(&shape, size)
}

/// Halves the longest axis until a chunk is of a good size.
fn halved(shape: &[u64], element: u64) -> Dims {
    let mut chunk: Dims = shape.iter().map(|&length| length.max(1)).collect();
    while Region::whole(&chunk).cells().saturating_mul(element) > GOOD_CHUNK
        && let Some(longest) = chunk.iter_mut().rev().max().filter(|length| **length > 1)
    {
        *longest = longest.div_ceil(2);
    }
    chunk
}
