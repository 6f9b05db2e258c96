//! Reads a box of one part's dataset, however it is stored.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::ahead::ReadAhead;
use super::cache::{ChunkCache, Handles};
use super::canvas::{Canvas, Unit, span};
use super::plain::PlainArray;
use crate::base::error::{Error, Result};
use crate::base::options::Options;
use crate::base::workers::Workers;
use crate::codec::{self, Codec};
use crate::format::{OpenDataset, OpenFile};
use crate::model::{Array, Data, Dataset, Part, Region, Storage, Value, chunk_index};

/// What libhdf5 takes for each open file.
const FILE_IN_LIBRARY: u64 = 640 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadPath {
    /// From the addresses that the scan found, with our own codecs, wherever that is possible.
    Tuned,
    /// From where an [`OpenFile`] finds the cells, for verifying. libhdf5 decodes on one thread, so of the chunks that
    /// our codecs can decode it is given only each dataset's first.
    Checking,
    /// Through an [`OpenFile`] alone.
    Library,
}

impl ReadPath {
    pub fn of(options: &Options) -> Self {
        if options.through_libhdf5 { Self::Library } else { Self::Tuned }
    }
}

/// A dataset in a part.
#[derive(Clone, Copy)]
pub struct PartDataset<'a> {
    /// Tells this part from the others that the same reader reads.
    pub key: usize,
    pub part: &'a Part,
    pub object: usize,
    pub dataset: &'a Dataset,
}

impl<'a> PartDataset<'a> {
    pub fn find(key: usize, part: &'a Part, path: &str) -> Result<Self> {
        let found = part.paths.get_index_of(path).and_then(|object| Some((object, part.objects[object].dataset()?)));
        let (object, dataset) = found.ok_or_else(|| part.fault(format_args!("there is no dataset {path}")))?;
        Ok(Self { key, part, object, dataset })
    }

    pub fn unreadable(&self, cause: impl fmt::Display) -> Error {
        Error::unreadable(&self.part.path, format_args!("{}: {cause}", self.part.paths[self.object]))
    }

    pub fn corrupt(&self, start: &[u64], cause: impl fmt::Display) -> Error {
        self.unreadable(format_args!("the chunk at {start:?} is corrupt: {cause}"))
    }

    /// Looks for damage in the chunk at `start`, as it is stored.
    pub fn check_stored(&self, start: &[u64], skipped: u32, chunk: &[u8], codec: &mut Codec) -> Result<()> {
        let checked = codec.check_stored(&self.dataset.creation.filters, skipped, chunk, self.dataset.chunk_bytes());
        checked.map_err(|cause| self.corrupt(start, cause))
    }
}

/// One worker's buffers.
#[derive(Default)]
pub struct Scratch {
    bytes: Data,
    pub(super) ahead: ReadAhead,
    pub codec: Codec,
}

pub struct Reader {
    read_path: ReadPath,
    files: Handles<usize, File>,
    files_in_library: Handles<usize, OpenFile>,
    datasets: Handles<(usize, usize), OpenDataset>,
    chunks: ChunkCache,
    /// Reading this many unwanted bytes costs about as much as one more call.
    pub cheap_gap: u64,
    /// The most that is read at once into a worker's buffer.
    largest_read: u64,
}

impl Reader {
    pub fn new(read_path: ReadPath, workers: &Workers) -> Self {
        let memory = workers.budget().for_chunks();
        let for_files = memory / if read_path == ReadPath::Tuned { 16 } else { 3 };
        let in_library = (workers.descriptors / 8).min((for_files / FILE_IN_LIBRARY) as usize);
        let (cheap_gap, largest_read) =
            if workers.storage_is_slow() { (256 << 10, 2 << 20) } else { (4 << 10, 256 << 10) };
        Self {
            read_path,
            files: Handles::new(workers.descriptors / 2),
            files_in_library: Handles::new(in_library),
            datasets: Handles::new(in_library),
            chunks: ChunkCache::new(memory - for_files),
            cheap_gap,
            largest_read,
        }
    }

    pub fn read_path(&self) -> ReadPath {
        self.read_path
    }

    /// Closes all files, and keeps at most `kept` bytes of decoded chunks.
    pub fn rest(&self, kept: u64) {
        self.datasets.close_all();
        self.files_in_library.close_all();
        self.files.close_all();
        self.chunks.shrink_to(kept);
    }

    /// Copies the cells `region` of the source to `to`. The caller will in time ask for each cell of `owned` once;
    /// if it cannot say that, decoded chunks stay until room is needed.
    pub fn read<U: Unit>(
        &self,
        source: PartDataset,
        region: &Region,
        owned: Option<&Region>,
        to: &mut Canvas<U>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let dataset = source.dataset;
        if let Some(array) = PlainArray::of(dataset).filter(|_| self.read_path == ReadPath::Tuned) {
            return self.read_plain(source, &array, region, to, scratch);
        }
        match (&dataset.storage, &dataset.creation.chunk, self.read_path) {
            (Storage::Broken(cause), ..) => return Err(source.unreadable(cause)),
            (Storage::Unallocated, _, ReadPath::Tuned) => {
                to.fill(&region.shape(), U::of(&dataset.unwritten_value().data))
            }
            (_, Some(shape), _) => {
                for chunk in region.grid_boxes(shape) {
                    let Some(wanted) = chunk.intersection(region) else { continue };
                    self.read_chunk(source, &chunk, &wanted, owned, &mut to.narrowed(region, &wanted), scratch)?;
                }
            }
            _ => to.take_from(U::from_data(self.read_in_library(source, region)?), region),
        }
        Ok(())
    }

    /// The cells `region` of the source, in a buffer of their own.
    pub fn read_new<U: Unit>(
        &self,
        source: PartDataset,
        region: &Region,
        owned: Option<&Region>,
        scratch: &mut Scratch,
    ) -> Result<Vec<U>> {
        let (width, dataset) = (U::width(&source.dataset.datatype), source.dataset);
        let is_plain = self.read_path == ReadPath::Tuned && dataset.datatype.is_flat()
            || matches!(dataset.storage, Storage::Broken(_));
        if !is_plain && dataset.creation.chunk.is_none() {
            return self.read_in_library(source, region).map(U::from_data);
        }
        let mut units = vec![U::default(); region.cells() as usize * width];
        self.read(source, region, owned, &mut Canvas::new(&mut units, &region.shape(), width), scratch)?;
        Ok(units)
    }

    fn read_plain<U: Unit>(
        &self,
        source: PartDataset,
        array: &PlainArray,
        region: &Region,
        to: &mut Canvas<U>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (shape, strides, stretch) = (region.shape(), &array.strides, array.bytes_of(region));
        let (first, spanned) = (stretch.start, stretch.end - stretch.start);
        if let Some(held) = scratch.ahead.get(source.key, stretch).and_then(U::from_bytes) {
            to.copy_strided(&shape, held, strides);
            return Ok(());
        }
        if spanned == region.cells() * array.cell_size
            && let Some(bytes) = to.contiguous(&shape).and_then(U::as_bytes)
        {
            return self.read_bytes(source, first, bytes);
        }
        // Halves are cut across the slowest axis, until what is left is small and the gap between them is too.
        if let Some(axis) = shape.iter().position(|&length| length > 1) {
            let gap = strides[axis] - span(&strides[axis + 1..], &shape[axis + 1..], array.cell_size);
            if spanned > self.largest_read || gap > self.cheap_gap {
                let middle = region.start[axis] + shape[axis] / 2;
                let halves = [
                    region.with_axis(axis, region.start[axis], middle),
                    region.with_axis(axis, middle, region.end[axis]),
                ];
                return halves.iter().try_for_each(|half| {
                    self.read_plain(source, array, half, &mut to.narrowed(region, half), scratch)
                });
            }
        }
        let bytes = scratch.bytes();
        bytes.resize(bytes.len().max(spanned as usize), 0);
        self.read_bytes(source, first, &mut bytes[..spanned as usize])?;
        to.copy_strided(&shape, U::of(&scratch.bytes), strides);
        Ok(())
    }

    fn read_chunk<U: Unit>(
        &self,
        source: PartDataset,
        chunk: &Region,
        wanted: &Region,
        owned: Option<&Region>,
        to: &mut Canvas<U>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (dataset, filters) = (source.dataset, &source.dataset.creation.filters);
        let is_first = chunk.start.iter().all(|&at| at == 0);
        let by_codec = (self.read_path == ReadPath::Tuned
            || self.read_path == ReadPath::Checking && !is_first && !filters.is_empty())
            && dataset.datatype.is_flat()
            && dataset.storage != Storage::Indirect
            && filters.iter().all(codec::is_ours);
        let bytes = chunk.cells() * dataset.cell_weight(source.part);
        // Our codecs give a chunk with its padding; libhdf5 gives only what is inside the dataset.
        let held = if by_codec {
            chunk.clone()
        } else {
            chunk.intersection(&dataset.whole()).unwrap_or_else(|| wanted.clone())
        };
        let decode = |scratch: &mut Scratch| {
            if by_codec {
                return self.decode(source, chunk, scratch);
            }
            // libhdf5's scale-offset filter takes a zeroed chunk for one of zeros.
            let mut stored = Vec::new();
            if filters.iter().any(|filter| filter.id == codec::SCALE_OFFSET)
                && dataset.storage != Storage::Indirect
                && let Some(skipped) = self.read_stored(source, &chunk.start, &mut stored)?
            {
                source.check_stored(&chunk.start, skipped, &stored, &mut scratch.codec)?;
            }
            self.read_in_library(source, &held)
        };
        let needed = owned.map_or(u64::MAX, |owned| owned.intersection(chunk).map_or(0, |common| common.cells()));
        match dataset.stored_chunk(&chunk.start) {
            None if self.read_path == ReadPath::Tuned && dataset.is_blank(wanted) => {
                to.fill(&wanted.shape(), U::of(&dataset.unwritten_value().data))
            }
            Some(stored) if by_codec && filters.is_empty() && stored.size == bytes => {
                let array = PlainArray::new(stored.offset, chunk, to.width() as u64);
                self.read_plain(source, &array, wanted, to, scratch)?
            }
            _ if !by_codec && filters.is_empty() => {
                to.take_from(U::from_data(self.read_in_library(source, wanted)?), wanted)
            }
            _ if needed <= wanted.cells() => {
                scratch.bytes = decode(scratch)?;
                to.copy_from(U::of(&scratch.bytes), &held, wanted);
            }
            _ => {
                let key = (source.key, source.object, chunk_index(&dataset.shape, &chunk.shape(), &chunk.start));
                let cells = self.chunks.get(key, bytes, needed, wanted.cells(), || decode(scratch))?;
                to.copy_from(U::of(&cells), &held, wanted);
            }
        }
        Ok(())
    }

    /// The cells of a chunk, in the scratch's buffer.
    fn decode(&self, source: PartDataset, chunk: &Region, scratch: &mut Scratch) -> Result<Data> {
        let (dataset, mut bytes) = (source.dataset, std::mem::take(scratch.bytes()));
        let Some(skipped) = self.read_stored(source, &chunk.start, &mut bytes)? else {
            return Ok(Data::Flat(dataset.unwritten_value().bytes().repeat(chunk.cells() as usize)));
        };

        let decoded = scratch.codec.decode(&dataset.creation.filters, skipped, &mut bytes, dataset.chunk_bytes());
        decoded.map(|()| Data::Flat(bytes)).map_err(|cause| source.corrupt(&chunk.start, cause))
    }

    /// Reads the chunk at `start` as it is stored, and returns the mask of its skipped filters. `None` if it was
    /// never written.
    pub fn read_stored(&self, source: PartDataset, start: &[u64], to: &mut Vec<u8>) -> Result<Option<u32>> {
        if self.read_path != ReadPath::Tuned || source.dataset.storage == Storage::UnlistedChunks {
            let unreadable = |cause| source.unreadable(format_args!("the chunk at {start:?}: {cause}"));
            return self.in_library(source)?.read_chunk(start, to, &unreadable);
        }
        let Some(stored) = source.dataset.stored_chunk(start) else { return Ok(None) };
        to.resize(stored.size as usize, 0);
        self.read_bytes(source, stored.offset, to).map(|()| Some(stored.skipped_filters))
    }

    pub(super) fn read_bytes(&self, source: PartDataset, offset: u64, to: &mut [u8]) -> Result<()> {
        let path = &source.part.path;
        let file = self.files.get(source.key, || {
            let (file, metadata) =
                crate::base::sys::open_to_read(path).map_err(|cause| Error::unreadable(path, cause))?;
            source.part.check_unchanged((&metadata).into()).map(|()| file)
        })?;
        file.read_exact_at(to, offset).map_err(|cause| match cause.kind() {
            std::io::ErrorKind::UnexpectedEof => source.unreadable("the file was cut short while it was being read"),
            _ => source.unreadable(cause),
        })
    }

    fn read_in_library(&self, source: PartDataset, region: &Region) -> Result<Data> {
        let read = if self.read_path == ReadPath::Tuned { OpenDataset::read_tuned } else { OpenDataset::read };
        read(&*self.in_library(source)?, region, &|cause| {
            let lacking = source.dataset.creation.filters.iter().find(|filter| !crate::format::has_filter(filter));
            source.unreadable(lacking.map_or_else(
                || format!("cells {region}: {cause}"),
                |filter| format!("there is no codec for {}", codec::name(filter)),
            ))
        })
    }

    fn in_library(&self, source: PartDataset) -> Result<Arc<OpenDataset>> {
        self.datasets.get((source.key, source.object), || {
            let file = self.files_in_library.get(source.key, || OpenFile::open(source.part))?;
            file.dataset(source.part, source.object, &|cause| source.unreadable(cause))
        })
    }
}

impl Scratch {
    fn bytes(&mut self) -> &mut Vec<u8> {
        if let Data::Nested(_) = self.bytes {
            self.bytes = Data::default();
        }
        let Data::Flat(bytes) = &mut self.bytes else { unreachable!("it was just made flat") };
        bytes
    }
}

/// The whole of a dataset, for the few that planning has to look into.
pub fn read_whole(part: &Part, path: &str, workers: &Workers) -> Result<Array> {
    let source = PartDataset::find(0, part, path)?;
    let (dataset, reader, scratch) = (source.dataset, Reader::new(ReadPath::Tuned, workers), &mut Scratch::default());
    if dataset.bytes() > workers.memory.max(part.most_bytes()) {
        return Err(part.fault(format_args!("{path} describes the decomposition, but is far larger than the file")));
    }
    let whole = dataset.whole();
    let data = match (dataset.is_empty(), dataset.datatype.is_flat()) {
        (true, true) => Data::default(),
        (true, false) => Data::Nested(Vec::new()),
        (false, true) => Data::Flat(reader.read_new(source, &whole, Some(&whole), scratch)?),
        (false, false) => Data::Nested(reader.read_new::<Value>(source, &whole, Some(&whole), scratch)?),
    };
    Ok(Array { datatype: dataset.datatype.clone(), shape: (!dataset.null).then(|| dataset.shape.clone()), data })
}
