//! Turns a record and its merged file into the bytes of parts, and tells whether a file has those bytes.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::file::{Blobs, Entry, Record};
use super::predict::{Located, Predictor, Tools};
use super::table::{Form, Gap, Segment, Table, checksum};
use crate::base::error::{Error, Result};
use crate::base::staging::Staged;
use crate::base::workers::lock;
use crate::base::{progress, sys};
use crate::codec::Codec;
use crate::engine::gather::{PartDataset, ReadPath, Reader};
use crate::format::{ChunkRewriter, scan};

/// Writing to storage starts whenever a part has gained this many bytes.
const WRITEBACK_STEP: u64 = 4 << 20;

/// One group of a record.
pub struct Replay<'a> {
    predictor: &'a Predictor<'a>,
    pub entries: &'a [Entry],
    table: Table,
    blobs: Blobs,
    pages: Vec<Vec<Gap>>,
}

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

/// Reads the contents of a segment from a part. The inner error means that a chunk does not decode.
pub fn read_contents(
    table: &Table,
    segment: &Segment,
    file: &File,
    tools: &mut Tools,
) -> std::io::Result<Result<(), String>> {
    tools.buffer.resize(segment.length as usize, 0);
    file.read_exact_at(&mut tools.buffer, segment.offset)?;
    let Form::EncodedChunk { pipeline, skipped_filters, .. } = segment.form else { return Ok(Ok(())) };
    let filters = table.pipelines[pipeline].filters();
    Ok(tools.codec.decode(&filters, skipped_filters, &mut tools.buffer, segment.size() as usize))
}

impl<'a> Replay<'a> {
    pub fn new(predictor: &'a Predictor<'a>, record: &'a Record, group: usize) -> Result<Self> {
        let group = &record.groups[group];
        let (table, blobs) = record.load(group)?;
        Ok(Self { predictor, entries: &group.parts, pages: table.gaps(), table, blobs })
    }

    /// Whether the part comes back with other bytes for the same values.
    pub fn is_encoded_anew(&self, part: usize) -> bool {
        self.table.parts[part].segments.iter().any(Segment::is_encoded)
    }

    /// Whether a file is the recorded part.
    pub fn is_held_by(&self, part: usize, path: &Path) -> Result<bool> {
        let unreadable = |cause| Error::unreadable(path, cause);
        let (file, metadata) = sys::open_to_read(path).map_err(unreadable)?;
        if metadata.len() != self.entries[part].bytes {
            return Ok(false);
        }
        let (mut sum, tools) = (0_u64, &mut Tools::default());
        for gap in self.pages.iter().flatten().filter(|gap| gap.part == part) {
            progress::check(self.predictor.progress)?;
            tools.buffer.resize(gap.in_page.len(), 0);
            file.read_exact_at(&mut tools.buffer, gap.offset).map_err(unreadable)?;
            sum = sum.wrapping_add(checksum(gap.offset, &tools.buffer));
        }
        for segment in &self.table.parts[part].segments {
            progress::check(self.predictor.progress)?;
            if read_contents(&self.table, segment, &file, tools).map_err(unreadable)?.is_err() {
                return Ok(false);
            }
            sum = sum.wrapping_add(checksum(segment.offset, &tools.buffer));
        }
        Ok(sum == self.entries[part].checksum)
    }

    /// Checks that these parts can be restored, and writes nothing.
    pub fn check(&self, parts: &[usize]) -> Result<()> {
        self.run(parts, |_, _, _, _, _| Ok(()))
    }

    /// Hands out the contents of these parts, each with the index of its part among them, its offset, and its segment
    /// if it is one. Fails at the end unless each part had the right checksum.
    fn run(
        &self,
        parts: &[usize],
        take: impl Fn(usize, u64, &[u8], Option<Located>, &mut Codec) -> Result<()> + Sync,
    ) -> Result<()> {
        let (predictor, sums) = (self.predictor, parts.iter().map(|_| AtomicU64::new(0)).collect_vec());
        let mut slots = vec![None; self.entries.len()];
        parts.iter().enumerate().for_each(|(slot, &part)| slots[part] = Some(slot));
        let emit = |part: usize, offset, contents: &[u8], located: Option<Located>, codec: &mut Codec| {
            let Some(slot) = slots[part] else { return Ok(()) };
            sums[slot].fetch_add(checksum(offset, contents), Relaxed);
            take(slot, offset, contents, located, codec)
        };
        predictor.workers.run(predictor.threads(), self.pages.len() as u64, |codec: &mut Codec, page| {
            progress::check(predictor.progress)?;
            let gaps = &self.pages[page as usize];
            let Some(last) = gaps.last().filter(|_| gaps.iter().any(|gap| slots[gap.part].is_some())) else {
                return Ok(());
            };
            let bytes = self.blobs.get_exactly(self.table.pages[page as usize], last.in_page.end)?;
            gaps.iter().try_for_each(|gap| emit(gap.part, gap.offset, &bytes[gap.in_page.clone()], None, codec))
        })?;
        predictor.each_segment(&self.table, parts.iter().copied(), |located, contents, Tools { codec, .. }| {
            let segment = located.segment;
            segment.patch.iter().try_for_each(|&patch| self.blobs.apply_patch(segment, patch, contents, codec))?;
            emit(located.part, segment.offset, contents, Some(located), codec)
        })?;
        let mut entries = parts.iter().map(|&part| &self.entries[part]).zip(sums);
        entries.find(|(entry, sum)| entry.checksum != sum.load(Relaxed)).map_or(Ok(()), |(entry, _)| {
            Err(predictor.changed(format_args!("it no longer gives {} the recorded checksum", entry.name)))
        })
    }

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
                    let (offset, length) = (spool.length.fetch_add(chunk.len() as u64, Relaxed), chunk.len());
                    let checksum = xxh3_64(&chunk);
                    lock(&spooled[slot]).push(Spooled { segment: index, offset, length, skipped_filters, checksum });
                    return spool.file.write_all_at(&chunk, offset).map_err(unwritable);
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
        workers.run(self.predictor.threads(), parts.len() as u64, |(), slot| {
            let mut chunks = std::mem::take(&mut *lock(&spooled[slot as usize]));
            // In this order each chunk can use the room of those before it, and the result is the same every time.
            chunks.sort_by_key(|chunk| chunk.segment);
            if chunks.is_empty() { Ok(()) } else { self.place_chunks(&parts[slot as usize], &chunks, &spool) }
        })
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
        let (mut rewriter, mut bytes) =
            (ChunkRewriter::open(builder.temporary).map_err(|cause| failed(&cause))?, Vec::new());
        for (chunk, path, start) in places() {
            progress::check(self.predictor.progress)?;
            bytes.resize(chunk.length, 0);
            spool.file.read_exact_at(&mut bytes, chunk.offset).map_err(|cause| failed(&cause))?;
            rewriter.replace(path, start, chunk.skipped_filters, &bytes).map_err(|cause| failed(&cause))?;
        }
        rewriter.close().map_err(|cause| failed(&cause))?;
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
}

impl Spool {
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
