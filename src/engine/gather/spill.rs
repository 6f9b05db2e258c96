//! Keeps bytes for later: in memory while an allowance lasts, and then in a file that has no name.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use crate::base::error::{Error, Result};
use crate::base::staging::Staged;
use crate::base::workers::lock;

pub struct Spill {
    /// The output, in whose folder the file is made.
    beside: PathBuf,
    file: OnceLock<Result<File>>,
    room: Mutex<Room>,
}

struct Room {
    memory: u64,
    /// The byte ranges of the file that are no longer in use.
    free: Vec<Range<u64>>,
    file_length: u64,
}

/// Gives its room back when it is dropped.
pub struct Kept {
    spill: Arc<Spill>,
    place: Place,
}

enum Place {
    Memory(Vec<u8>),
    File(Range<u64>),
}

impl Spill {
    pub fn new(beside: &Path, memory: u64) -> Arc<Self> {
        let room = Mutex::new(Room { memory, free: Vec::new(), file_length: 0 });
        Arc::new(Self { beside: beside.to_owned(), file: OnceLock::new(), room })
    }

    pub fn keep(self: &Arc<Self>, bytes: Vec<u8>) -> Result<Kept> {
        let (mut room, length) = (lock(&self.room), bytes.len() as u64);
        if let Some(left) = room.memory.checked_sub(length) {
            room.memory = left;
            return Ok(Kept { spill: self.clone(), place: Place::Memory(bytes) });
        }
        let extent = match room.free.iter().rposition(|free| free.end - free.start >= length) {
            Some(fitting) => room.free.swap_remove(fitting),
            None => {
                room.file_length += length;
                room.file_length - length..room.file_length
            }
        };
        drop(room);
        self.file()?.write_all_at(&bytes, extent.start).map_err(|cause| self.failure(cause))?;
        Ok(Kept { spill: self.clone(), place: Place::File(extent) })
    }

    /// A merged file that is only being verified may lie in a folder that cannot be written.
    fn file(&self) -> Result<&File> {
        let elsewhere = |error| Staged::nameless(&std::env::temp_dir().join("spill")).map_err(|_| error);
        self.file.get_or_init(|| Staged::nameless(&self.beside).or_else(elsewhere)).as_ref().map_err(Error::clone)
    }

    fn failure(&self, cause: std::io::Error) -> Error {
        Error::unwritable(&self.beside, format_args!("the temporary file for sorting rows by id: {cause}"))
            .hint("with more --memory, less of it is needed")
    }
}

impl Kept {
    pub fn read(&self, range: Range<usize>, to: &mut Vec<u8>) -> Result<()> {
        to.resize(range.len(), 0);
        match &self.place {
            Place::Memory(bytes) => to.copy_from_slice(&bytes[range]),
            Place::File(extent) => {
                let read = self.spill.file()?.read_exact_at(to, extent.start + range.start as u64);
                read.map_err(|cause| self.spill.failure(cause))?
            }
        }
        Ok(())
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        let mut room = lock(&self.spill.room);
        match &self.place {
            Place::Memory(bytes) => room.memory += bytes.len() as u64,
            Place::File(extent) => room.free.push(extent.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_outgrows_the_memory_goes_to_a_file_whose_room_is_used_again() {
        let folder = tempfile::tempdir().unwrap();
        let spill = Spill::new(&folder.path().join("out.h5"), 4);
        let keep = |byte: u8| spill.keep(vec![byte, byte + 1, byte + 2]).unwrap();
        let [first, second, third] = [10, 20, 30].map(keep);
        drop(second);
        let mut read = Vec::new();
        for (kept, expected) in [(&first, [11, 12]), (&keep(40), [41, 42]), (&third, [31, 32])] {
            kept.read(1..3, &mut read).unwrap();
            assert_eq!(read, expected);
        }
        assert_eq!(spill.file().unwrap().metadata().unwrap().len(), 6);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
