//! Reads a dataset block by block, from where the format's own reader finds it and not from where the scan did.

use smallvec::smallvec;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::base::error::Error;
use crate::base::workers::Budget;
use crate::codec::Codec;
use crate::engine::copy::{GOOD_TILE, grown};
use crate::format::{OpenDataset, OpenFile, PartFile};
use crate::model::{Dataset, Dims, Part, Region, Storage, strides};

/// A dataset of a part or of the merged file.
#[derive(Clone, Copy)]
pub struct FileDataset<'a> {
    file: &'a Part,
    object: usize,
    pub dataset: &'a Dataset,
}

impl<'a> FileDataset<'a> {
    pub fn find(file: &'a Part, path: &str) -> Option<Self> {
        let object = file.paths.get_index_of(path)?;
        Some(Self { file, object, dataset: file.objects[object].dataset()? })
    }

    /// A region without the first axis, if that only numbers the ranks.
    fn own_axes(&self, region: &Region) -> Region {
        let first = region.axes() - self.dataset.shape.len();
        Region { start: region.start[first..].into(), end: region.end[first..].into() }
    }
}

/// A block is a chunk, or else a slab that is contiguous in the dataset. A part's small dataset is a single block.
pub fn block_shape(dataset: &Dataset, is_in_part: bool, budget: Budget) -> Dims {
    let bytes = GOOD_TILE.min(budget.for_one_tile().max(GOOD_TILE / 16));
    let creation = &dataset.creation;
    match &creation.chunk {
        _ if is_in_part && creation.filters.is_empty() && dataset.bytes() <= bytes => dataset.shape.clone(),
        Some(chunk) => chunk.clone(),
        None => {
            let one_cell: Dims = smallvec![1; dataset.shape.len()];
            grown(&one_cell, &dataset.shape, bytes / dataset.datatype.size() as u64)
        }
    }
}

/// The block that was read last.
#[derive(Default)]
pub struct Block {
    bytes: Vec<u8>,
    /// For a chunk as it is stored, the mask of its skipped filters. `None` if `bytes` are cells.
    skipped_filters: Option<u32>,
    /// The first cell, and how many bytes apart the neighbours along each axis are.
    origin: Dims,
    strides: Dims,
    cell_size: u64,
}

impl Block {
    fn describe(&mut self, dataset: &Dataset, cells: &Region, skipped_filters: Option<u32>) {
        self.cell_size = dataset.datatype.size() as u64;
        self.strides = strides(&cells.shape()).iter().map(|stride| stride * self.cell_size).collect();
        (self.origin, self.skipped_filters) = (cells.start.clone(), skipped_filters);
    }

    fn room_for(&mut self, dataset: &Dataset, cells: &Region) -> &mut [u8] {
        self.describe(dataset, cells, None);
        self.bytes.resize((cells.cells() * self.cell_size) as usize, 0);
        &mut self.bytes
    }

    pub fn hash_as_stored(&self, seed: u64) -> u128 {
        xxh3_128_with_seed(&self.bytes, seed ^ self.skipped_filters.map_or(u64::MAX, u64::from))
    }

    pub fn decode(&mut self, dataset: &Dataset, codec: &mut Codec) -> Option<()> {
        let Some(skipped) = self.skipped_filters.take() else { return Some(()) };
        codec.decode(&dataset.creation.filters, skipped, &mut self.bytes, dataset.chunk_bytes()).ok()
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// Some of its cells in row-major order. They are copied to `spare` unless they are contiguous.
    pub fn cells<'a>(&'a self, cells: &Region, spare: &'a mut Vec<u8>) -> &'a [u8] {
        fn append(to: &mut Vec<u8>, from: &[u8], shape: &[u64], strides: &[u64], run: usize) {
            let starts = (0..shape[0]).map(|index| (index * strides[0]) as usize);
            match shape.len() {
                1 => starts.for_each(|at| to.extend_from_slice(&from[at..at + run])),
                _ => starts.for_each(|at| append(to, &from[at..], &shape[1..], &strides[1..], run)),
            }
        }
        let steps = (0..cells.axes()).map(|axis| (cells.start[axis] - self.origin[axis]) * self.strides[axis]);
        let (from, shape) = (&self.bytes[steps.sum::<u64>() as usize..], cells.shape());
        let (mut run, mut outer_axes) = (self.cell_size, shape.len());
        while outer_axes > 0 && (self.strides[outer_axes - 1] == run || shape[outer_axes - 1] == 1) {
            outer_axes -= 1;
            run *= shape[outer_axes];
        }
        if outer_axes == 0 {
            return &from[..run as usize];
        }
        spare.clear();
        append(spare, from, &shape[..outer_axes], &self.strides, run as usize);
        spare
    }
}

enum File<'a> {
    Merged(OpenFile),
    Part(PartFile<'a>),
}

/// Reads blocks of one file. Its methods give `None` for any failure.
pub struct BlockReader<'a> {
    /// The dataset that is open, with its index in the file's tree.
    dataset: Option<(usize, OpenDataset)>,
    file: File<'a>,
    /// The dataset and the cells that the block holds. Many small pieces of one dataset may all lie in there.
    held: Option<(usize, Region)>,
}

impl<'a> BlockReader<'a> {
    pub fn of_merged(file: OpenFile) -> Self {
        Self { dataset: None, file: File::Merged(file), held: None }
    }

    pub fn of_part(file: PartFile<'a>) -> Self {
        Self { dataset: None, file: File::Part(file), held: None }
    }

    /// Reads the chunk with these bounds as it is stored, or else the cells that stand for an unwritten one.
    pub fn read_stored(&mut self, source: FileDataset, bounds: &Region, block: &mut Block) -> Option<()> {
        self.held = None;
        let start = source.own_axes(bounds).start;
        let skipped = self.open(source)?.read_chunk(&start, &mut block.bytes, &Error::internal).ok()?;
        if skipped.is_none() {
            block.bytes = source.dataset.unwritten_value().bytes().repeat(bounds.cells() as usize);
        }
        block.describe(source.dataset, bounds, skipped);
        Some(())
    }

    /// Reads the cells of the block with these bounds. With `checks_codecs`, libhdf5 decodes them.
    pub fn read_cells(
        &mut self,
        source: FileDataset,
        bounds: &Region,
        checks_codecs: bool,
        block: &mut Block,
        codec: &mut Codec,
    ) -> Option<()> {
        let (dataset, own_bounds) = (source.dataset, source.own_axes(bounds));
        if self.held.take().is_some_and(|(object, held)| object == source.object && held == *bounds) {
            self.held = Some((source.object, bounds.clone()));
            return Some(());
        }
        let is_whole = own_bounds.end == dataset.shape && own_bounds.cells() == dataset.whole().cells();
        let is_chunk = dataset.creation.chunk == Some(own_bounds.shape()) && dataset.storage != Storage::Indirect;
        if let File::Part(file) = &mut self.file
            && is_whole
            && dataset.creation.filters.is_empty()
        {
            file.read_whole(source.object, block.room_for(dataset, bounds)).ok()?;
        } else if is_chunk && !checks_codecs {
            self.read_stored(source, bounds, block)?;
            block.decode(dataset, codec)?;
        } else {
            // Reading ghost cells too costs less than reading around them.
            let mut inside = bounds.clone();
            inside.end.iter_mut().rev().zip(dataset.shape.iter().rev()).for_each(|(end, most)| *end = *most.min(end));
            self.open(source)?
                .read_flat(&source.own_axes(&inside), block.room_for(dataset, &inside), &Error::internal)
                .ok()?;
        }
        self.held = Some((source.object, bounds.clone()));
        Some(())
    }

    fn open(&mut self, source: FileDataset) -> Option<&OpenDataset> {
        if self.dataset.as_ref().is_none_or(|(object, _)| *object != source.object) {
            let file = match &mut self.file {
                File::Merged(file) => file,
                File::Part(file) => file.opened().ok()?,
            };
            self.dataset = Some((source.object, file.dataset(source.file, source.object, &Error::internal).ok()?));
        }
        self.dataset.as_ref().map(|(_, dataset)| dataset)
    }
}
