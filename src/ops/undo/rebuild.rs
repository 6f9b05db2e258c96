//! Writes the files of parts from what a replay hands out. libhdf5 finds a place for chunks that are compressed anew.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::predict::Located;
use super::replay::Replay;
use super::table::Form;
use crate::base::error::{Error, Result};
use crate::base::staging::Staged;
use crate::base::workers::lock;
use crate::base::{progress, sys, text};
use crate::codec::Codec;
use crate::engine::gather::{PartDataset, ReadPath, Reader};
use crate::format::{AddressSpace, ChunkRewriter, scan};

/// Writing to storage starts whenever a part has gained this many bytes.
const WRITEBACK_STEP: u64 = 4 << 20;

/// An empty file that is to become a part.
pub struct PartBuilder<'a> {
    /// Its index in the group.
    pub part: usize,
    pub temporary: &'a Path,
    /// What to call it in messages.
    pub name: &'a Path,
}

/// A chunk whose new encoding does not take the place of the old one exactly.
struct Spooled {
    segment: usize,
    offset: u64,
    length: usize,
    skipped_filters: u32,
    checksum: u64,
}

/// Holds such chunks until their part has all its metadata, which libhdf5 needs to find them a place.
struct Spool {
    _staged: Staged,
    file: File,
    length: AtomicU64,
}

impl Replay<'_> {
    /// Writes parts, and tells `advanced` of their bytes. After an error the files hold nothing of use.
    pub fn build(&self, parts: &[PartBuilder], will_sync: bool, advanced: &(dyn Fn(u64) + Sync)) -> Result<()> {
        parts
            .chunks(self.predictor.most_open_parts())
            .try_for_each(|parts| self.build_at_once(parts, will_sync, advanced))
    }

    fn build_at_once(&self, parts: &[PartBuilder], will_sync: bool, advanced: &(dyn Fn(u64) + Sync)) -> Result<()> {
        let workers = self.predictor.workers;
        let files = workers.for_files(parts, |builder| {
            let open = || {
                let (file, bytes) =
                    (File::options().write(true).open(builder.temporary)?, self.entries[builder.part].bytes);
                sys::reserve(&file, bytes).and_then(|()| file.set_len(bytes)).map(|()| file)
            };
            open().map_err(|cause| Error::unwritable(builder.name, cause))
        })?;
        let encoded = parts.iter().find(|builder| self.is_encoded_anew(builder.part));
        let spool = encoded.map(Spool::beside).transpose()?;
        let spooled = parts.iter().map(|_| Mutex::new(Vec::new())).collect_vec();
        let written = parts.iter().map(|_| AtomicU64::new(0)).collect_vec();
        self.run(&parts.iter().map(|builder| builder.part).collect_vec(), |slot, offset, contents, located, codec| {
            let unwritable = |cause| Error::unwritable(parts[slot].name, cause);
            let length = located.map_or(contents.len() as u64, |located| located.segment.length);
            advanced(length);
            let mut chunk = Vec::new();
            if let Some((Located { index, segment, .. }, spool)) = located.zip(spool.as_ref())
                && let Form::EncodedChunk { pipeline, skipped_filters: skipped_before, .. } = segment.form
            {
                chunk.extend_from_slice(contents);
                let skipped_filters =
                    codec.encode(&self.table.pipelines[pipeline].filters(), &mut chunk).map_err(Error::internal)?;
                if (chunk.len() as u64, skipped_filters) != (length, skipped_before) {
                    let added = spool.add(index, &chunk, skipped_filters).map_err(unwritable)?;
                    lock(&spooled[slot]).push(added);
                    return Ok(());
                }
            }
            files[slot].write_all_at(if chunk.is_empty() { contents } else { &chunk }, offset).map_err(unwritable)?;
            if will_sync && written[slot].fetch_add(length, Relaxed) % WRITEBACK_STEP + length >= WRITEBACK_STEP {
                sys::start_writeback(&files[slot]);
            }
            Ok(())
        })?;
        for (builder, file) in parts.iter().zip(files) {
            if will_sync {
                sys::start_writeback(&file);
            }
            sys::close(file).map_err(|cause| Error::unwritable(builder.name, cause))?;
        }
        let Some(spool) = spool else { return Ok(()) };
        workers.run(self.threads_for_libhdf5(), parts.len() as u64, |(), slot| {
            let mut chunks = std::mem::take(&mut *lock(&spooled[slot as usize]));
            // In this order each chunk can use the room of those before it, and the result is the same every time.
            chunks.sort_by_key(|chunk| chunk.segment);
            if chunks.is_empty() { Ok(()) } else { self.place_chunks(&parts[slot as usize], &chunks, &spool) }
        })
    }

    /// Tries the one step of a restore that no checksum proves: libhdf5's update of a part. A copy of each part's
    /// metadata takes a chunk of zeros in each of its datasets. The copies are temporary files beside `name`.
    pub fn rehearse(&self, name: &Path) -> Result<()> {
        let parts = (0..self.entries.len()).filter(|&part| self.is_encoded_anew(part)).collect_vec();
        let rehearse = |&part: &usize| {
            let (staged, shown) = (Staged::private(name)?, text::to_path(&self.entries[part].name));
            let builder = &PartBuilder { part, temporary: &staged.path, name: &shown };
            let unwritable = |cause| Error::unwritable(&shown, cause);
            let file = File::options().write(true).open(&staged.path).map_err(unwritable)?;
            file.set_len(self.entries[part].bytes).map_err(unwritable)?;
            self.each_gap_of(part, 0, |offset, bytes| file.write_all_at(bytes, offset).map_err(unwritable))?;
            sys::close(file).map_err(unwritable)?;
            let (spool, codec) = (Spool::beside(builder)?, &mut Codec::default());
            let encoded = self.table.parts[part].segments.iter().enumerate().filter_map(|(index, segment)| {
                let Form::EncodedChunk { pipeline, .. } = segment.form else { return None };
                Some((pipeline, index, segment.size() as usize))
            });
            let mut chunks = Vec::new();
            for (pipeline, index, size) in encoded.unique_by(|(pipeline, ..)| *pipeline) {
                let (filters, mut chunk) = (self.table.pipelines[pipeline].filters(), vec![0; size]);
                let skipped_filters = codec.encode(&filters, &mut chunk).map_err(Error::internal)?;
                chunks.push(spool.add(index, &chunk, skipped_filters).map_err(unwritable)?);
            }
            self.place_chunks(builder, &chunks, &spool)
        };
        self.predictor.workers.map(self.threads_for_libhdf5(), &parts, rehearse).map(drop)
    }

    /// Updating a part takes up to three descriptors.
    fn threads_for_libhdf5(&self) -> usize {
        self.predictor.threads().min(self.predictor.workers.descriptors / 3).max(1)
    }

    /// Has libhdf5 store the chunks, and then looks for each where a reader will.
    fn place_chunks(&self, builder: &PartBuilder, chunks: &[Spooled], spool: &Spool) -> Result<()> {
        let failed = |cause: &dyn std::fmt::Display| Error::unwritable(builder.name, cause);
        let places = || {
            chunks.iter().filter_map(|chunk| match &self.table.parts[builder.part].segments[chunk.segment].form {
                Form::EncodedChunk { pipeline, start, .. } => {
                    Some((chunk, &self.table.pipelines[*pipeline].path, start))
                }
                _ => None,
            })
        };
        let end = AddressSpace::of(builder.temporary).map_err(|cause| failed(&cause))?.end;
        let (mut rewriter, mut bytes) =
            (ChunkRewriter::open(builder.temporary).map_err(|cause| failed(&cause))?, Vec::new());
        for (chunk, path, start) in places() {
            progress::check(self.predictor.progress)?;
            // libhdf5 stores a chunk's mask of skipped filters only when the chunk's length changes.
            if chunk.length as u64 == self.table.parts[builder.part].segments[chunk.segment].length {
                bytes.resize(chunk.length + 1, 0);
                rewriter.replace(path, start, chunk.skipped_filters, &bytes).map_err(|cause| failed(&cause))?;
            }
            bytes.resize(chunk.length, 0);
            spool.file.read_exact_at(&mut bytes, chunk.offset).map_err(|cause| failed(&cause))?;
            rewriter.replace(path, start, chunk.skipped_filters, &bytes).map_err(|cause| failed(&cause))?;
        }
        rewriter.close().map_err(|cause| failed(&cause))?;
        self.append_trailer(builder, end)?;
        let part = scan::one(builder.temporary).map_err(|error| failed(&error.message()))?;
        let reader = Reader::new(ReadPath::Tuned, self.predictor.workers);
        for (chunk, path, start) in places() {
            let found =
                PartDataset::find(0, &part, path).and_then(|source| reader.read_stored(source, start, &mut bytes));
            let skipped_filters = found.map_err(|error| failed(&error.message()))?;
            if (xxh3_64(&bytes), skipped_filters) != (chunk.checksum, Some(chunk.skipped_filters)) {
                return Err(failed(&format_args!("the chunk of {path} at {start:?} does not read back")));
            }
        }
        Ok(())
    }

    /// Puts back the bytes that followed HDF5's `end` in the part, which libhdf5 has dropped.
    fn append_trailer(&self, builder: &PartBuilder, end: u64) -> Result<()> {
        if end >= self.entries[builder.part].bytes {
            return Ok(());
        }
        let unwritable = |cause| Error::unwritable(builder.name, cause);
        let new_end = AddressSpace::of(builder.temporary).map_err(unwritable)?.end;
        let file = File::options().write(true).open(builder.temporary).map_err(unwritable)?;
        self.each_gap_of(builder.part, end, |offset, bytes| {
            file.write_all_at(bytes, new_end + (offset - end)).map_err(unwritable)
        })?;
        sys::close(file).map_err(unwritable)
    }
}

impl Spool {
    fn add(&self, segment: usize, chunk: &[u8], skipped_filters: u32) -> std::io::Result<Spooled> {
        let offset = self.length.fetch_add(chunk.len() as u64, Relaxed);
        self.file.write_all_at(chunk, offset)?;
        Ok(Spooled { segment, offset, length: chunk.len(), skipped_filters, checksum: xxh3_64(chunk) })
    }

    fn beside(builder: &PartBuilder) -> Result<Self> {
        let staged = Staged::private(builder.temporary.with_file_name("chunks").as_path())?;
        let file = File::options().read(true).write(true).open(&staged.path);
        Ok(Self {
            file: file.map_err(|cause| Error::unwritable(builder.name, cause))?,
            _staged: staged,
            length: 0.into(),
        })
    }
}
