//! The file of an undo record: a header, compressed blobs, and the place of the blob that is its index.

use std::fmt::Display;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::table::{Segment, Table};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::{sys, text};
use crate::codec::{Codec, SHUFFLE};

const MAGIC: &[u8; 14] = b"h5stitch-undo\n";
const FORMAT: u16 = 1;
const HEADER: u64 = 16;
const TRAILER: u64 = 24;
const ZSTD_LEVEL: i32 = 1;

/// One zstd frame.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blob {
    /// From the [start](Group::start) of its group.
    offset: u64,
    length: u64,
    checksum: u64,
}

/// Parts that lie side by side in the merged file, and share a table.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub start: u64,
    pub table: Blob,
    pub parts: Vec<Entry>,
}

/// One recorded file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Its path from the folder that it is restored to.
    pub name: String,
    /// A companion file has none.
    pub rank: Option<u64>,
    pub bytes: u64,
    pub mode: u32,
    /// Seconds and nanoseconds.
    pub modified: (i64, i64),
    pub checksum: u64,
    /// Whether the merged file took its name.
    pub replaced: bool,
}

#[derive(Serialize, Deserialize)]
struct Index {
    groups: Vec<Group>,
}

pub struct Record {
    pub path: PathBuf,
    pub groups: Vec<Group>,
}

/// The blobs of one group.
pub struct Blobs {
    file: File,
    length: AtomicU64,
    start: u64,
    /// What to call the file in messages.
    name: PathBuf,
}

impl Record {
    pub fn open(path: &Path) -> Result<Self> {
        let blobs = Blobs::open(path, 0)?;
        let (mut header, mut trailer) = ([0; HEADER as usize], [[0; 8]; 3]);
        let length = blobs.length.load(Relaxed);
        if length < HEADER + TRAILER {
            return Err(blobs.damaged("it is cut short"));
        }
        blobs.read(0, &mut header)?;
        blobs.read(length - TRAILER, trailer.as_flattened_mut())?;
        match u16::from_le_bytes([header[14], header[15]]) {
            _ if !header.starts_with(MAGIC) => return Err(blobs.damaged("it does not begin as one does")),
            FORMAT => {}
            other => return Err(Error::unreadable(path, format_args!("its format {other} needs a later h5stitch"))),
        }
        let [offset, length, checksum] = trailer.map(u64::from_le_bytes);
        let index = serde_json::from_slice(&blobs.get(Blob { offset, length, checksum })?);
        let Index { groups } = index.map_err(|cause| blobs.damaged(cause))?;
        let escapes = |entry: &&Entry| {
            text::to_bytes(&entry.name).split(|&byte| byte == b'/').any(|step| matches!(step, b"" | b"." | b".."))
        };
        if let Some(entry) = groups.iter().flat_map(|group| &group.parts).find(escapes) {
            return Err(blobs.damaged(format_args!("the name '{}' leads out of the folder", entry.name)));
        }
        Ok(Self { path: path.to_owned(), groups })
    }

    pub fn load(&self, group: &Group) -> Result<(Table, Blobs)> {
        let blobs = Blobs::open(&self.path, group.start)?;
        let table = blobs.table(group.table)?;
        if !table.parts.iter().map(|part| part.bytes).eq(group.parts.iter().map(|part| part.bytes)) {
            return Err(blobs.damaged("a table does not fit its index"));
        }
        Ok((table, blobs))
    }
}

impl Blobs {
    fn open(path: &Path, start: u64) -> Result<Self> {
        let (file, metadata) = sys::open_to_read(path).map_err(|cause| Error::unreadable(path, cause))?;
        Ok(Self { file, length: metadata.len().into(), start, name: path.to_owned() })
    }

    /// Begins a record in an empty file.
    pub fn create(path: &Path, name: &Path) -> Result<Self> {
        let file = File::options().read(true).write(true).open(path).map_err(|cause| Error::unwritable(name, cause))?;
        let blobs = Self { file, length: 0.into(), start: 0, name: name.to_owned() };
        blobs.append(&[&MAGIC[..], &FORMAT.to_le_bytes()].concat())?;
        Ok(blobs)
    }

    /// Appends what another process has written, and returns where that starts.
    pub fn append_file(&self, path: &Path) -> Result<u64> {
        let start = self.length.load(Relaxed);
        let copy = || {
            (&self.file).seek(SeekFrom::Start(start))?;
            std::io::copy(&mut File::open(path)?, &mut &self.file)
        };
        self.length.fetch_add(copy().map_err(|cause| self.unwritable(cause))?, Relaxed);
        Ok(start)
    }

    /// Ends the record with its index and syncs it.
    pub fn finish(self, groups: Vec<Group>) -> Result<()> {
        let index = serde_json::to_vec(&Index { groups }).map_err(Error::internal)?;
        let Blob { offset, length, checksum } = self.put(&index)?;
        self.append([offset, length, checksum].map(u64::to_le_bytes).as_flattened())?;
        self.file.sync_all().map_err(|cause| self.unwritable(cause))?;
        // The check that follows must read what the storage holds.
        sys::forget_cached(&self.file);
        self.close()
    }

    pub fn close(self) -> Result<()> {
        sys::close(self.file).map_err(|cause| Error::unwritable(&self.name, cause))
    }

    pub fn put(&self, bytes: &[u8]) -> Result<Blob> {
        let frame = zstd::bulk::compress(bytes, ZSTD_LEVEL).map_err(|cause| self.unwritable(cause))?;
        Ok(Blob { offset: self.append(&frame)?, length: frame.len() as u64, checksum: xxh3_64(&frame) })
    }

    pub fn get(&self, blob: Blob) -> Result<Vec<u8>> {
        zstd::decode_all(&self.frame(blob)?[..]).map_err(|cause| self.damaged(cause))
    }

    /// As [`Self::get`], for a blob whose size is known.
    pub fn get_exactly(&self, blob: Blob, size: usize) -> Result<Vec<u8>> {
        let bytes = zstd::bulk::decompress(&self.frame(blob)?, size).map_err(|cause| self.damaged(cause))?;
        if bytes.len() == size { Ok(bytes) } else { Err(self.damaged("a blob is too short")) }
    }

    /// The blob as it is stored, after a look at its checksum.
    pub fn frame(&self, blob: Blob) -> Result<Vec<u8>> {
        let offset = self.start.saturating_add(blob.offset);
        if offset.saturating_add(blob.length) > self.length.load(Relaxed) {
            return Err(self.damaged("it is cut short"));
        }
        let mut frame = vec![0; blob.length as usize];
        self.read(offset, &mut frame)?;
        if xxh3_64(&frame) != blob.checksum {
            return Err(self.damaged(format_args!("the bytes at {offset} have the wrong checksum")));
        }
        Ok(frame)
    }

    pub fn put_table(&self, table: &Table) -> Result<Blob> {
        self.put(&postcard::to_stdvec(table).map_err(Error::internal)?)
    }

    pub fn table(&self, blob: Blob) -> Result<Table> {
        let table = postcard::from_bytes(&self.get(blob)?).ok().filter(Table::is_sound);
        table.ok_or_else(|| self.damaged("a table contradicts itself"))
    }

    /// Stores what turns `predicted` into `contents`. Shuffling puts together the high bytes, which mostly agree.
    pub fn put_patch(&self, segment: &Segment, contents: &[u8], predicted: &[u8], codec: &mut Codec) -> Result<Blob> {
        let mut patch = contents.iter().zip(predicted).map(|(a, b)| a ^ b).collect();
        codec.apply(SHUFFLE, &[segment.element_size as u32], &mut patch, 1).map_err(Error::internal)?;
        self.put(&patch)
    }

    pub fn apply_patch(&self, segment: &Segment, patch: Blob, predicted: &mut [u8], codec: &mut Codec) -> Result<()> {
        let mut patch = self.get_exactly(patch, predicted.len())?;
        codec.undo(SHUFFLE, &[segment.element_size as u32], &mut patch, predicted.len()).map_err(Error::internal)?;
        predicted.iter_mut().zip(patch).for_each(|(byte, change)| *byte ^= change);
        Ok(())
    }

    fn append(&self, bytes: &[u8]) -> Result<u64> {
        let offset = self.length.fetch_add(bytes.len() as u64, Relaxed);
        self.file.write_all_at(bytes, offset).map(|()| offset).map_err(|cause| self.unwritable(cause))
    }

    fn read(&self, offset: u64, to: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(to, offset).map_err(|cause| Error::unreadable(&self.name, cause))
    }

    fn unwritable(&self, cause: impl Display) -> Error {
        Error::unwritable(&self.name, cause)
    }

    fn damaged(&self, how: impl Display) -> Error {
        let message = format_args!("the undo record {} is damaged: {how}", self.name.display());
        Error::new(ErrorKind::Incomplete, message).about(&self.name)
    }
}
