//! Opens a file and reads ahead, outside libhdf5's lock.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backing::{Backing, Role};
use super::handle::Id;
use super::{Fault, driver};
use crate::base::error::{Error, Result};
use crate::base::sys;
use crate::model::{ClassicVersion, Stamp};

/// The head of a file is read in one call. It holds all the metadata of a small part.
pub(super) const HEAD: u64 = 64 << 10;

/// An offset in a file, and the bytes there.
pub(super) type Stretch = (u64, Vec<u8>);

/// An HDF5 file, ready for libhdf5.
#[derive(Clone)]
pub struct Input {
    pub(super) path: PathBuf,
    pub stamp: Stamp,
    pub(super) backing: Arc<Backing>,
    /// The size of the user block.
    pub(super) base: u64,
}

/// What a file's first bytes say that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signature {
    Hdf5 { base: u64, open_for_writing: bool },
    ClassicNetcdf(ClassicVersion),
    Other,
}

/// A file of a format that we read.
pub enum Opened {
    Hdf5(Input),
    ClassicNetcdf(File, Stamp),
}

impl Opened {
    pub fn new(path: &Path) -> Result<Self> {
        Self::reading_ahead(path, std::slice::from_ref(&(0..HEAD)))
    }

    /// `likely` is where the metadata may be.
    pub fn reading_ahead(path: &Path, likely: &[Range<u64>]) -> Result<Self> {
        let unreadable =
            |cause: std::io::Error| Error::unreadable(path, &cause).with_io_failure(cause.raw_os_error().is_some());
        let (file, metadata) = sys::open_to_read(path).map_err(unreadable)?;
        let backing = Backing::new(Role::Input(file), metadata.len());
        likely.iter().try_for_each(|span| backing.fetch(span.clone())).map_err(unreadable)?;
        let base = match sniff(&backing).map_err(unreadable)? {
            Signature::Hdf5 { base, open_for_writing: false } => base,
            Signature::Hdf5 { .. } => {
                let error = Error::unreadable(path, "it is marked as open for writing");
                return Err(error.hint(
                    "if the program that wrote it has ended, it did not close the file; `h5clear -s` removes the mark",
                ));
            }
            Signature::ClassicNetcdf(_) => {
                let Role::Input(file) = backing.role else { unreachable!("it was just opened as an input") };
                return Ok(Self::ClassicNetcdf(file, Stamp::from(&metadata)));
            }
            Signature::Other if metadata.len() == 0 => return Err(Error::unreadable(path, "it is empty")),
            Signature::Other => return Err(Error::unreadable(path, "it is not an HDF5 or netCDF file")),
        };

        Ok(Self::Hdf5(Input { path: path.to_owned(), stamp: Stamp::from(&metadata), backing: Arc::new(backing), base }))
    }
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        match Opened::new(path)? {
            Opened::Hdf5(input) => Ok(input),
            Opened::ClassicNetcdf(..) => Err(Error::unreadable(path, "it is classic netCDF, which is not HDF5")),
        }
    }

    /// The error for a fault that libhdf5 found in this file.
    pub(super) fn unreadable(&self, fault: Fault) -> Error {
        Error::unreadable(&self.path, self.backing.explain(fault)).with_io_failure(self.backing.read_has_failed())
    }

    /// A stretch of metadata. `None` if it cannot be read, which libhdf5 will find too.
    pub(super) fn bytes(&self, span: &Range<u64>) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (span.end - span.start) as usize];
        self.backing.read(span.start, &mut bytes, true).ok().map(|()| bytes)
    }

    pub(super) fn holds(&self, stretches: &[Stretch]) -> bool {
        stretches.iter().all(|(offset, bytes)| self.backing.holds(*offset, bytes))
    }

    pub(super) fn open_in_library(&self) -> Result<Id, Fault> {
        driver::open_file(&self.path, &self.backing).map_err(|fault| match fault.contains("truncated file") {
            true => format!("it is cut short at {} bytes ({fault})", self.stamp.size),
            false => fault,
        })
    }
}

/// What a file is, without libhdf5. A file that cannot be read is [`Signature::Other`].
pub fn signature(path: &Path) -> Signature {
    let sniffed =
        sys::open_to_read(path).and_then(|(file, metadata)| sniff(&Backing::new(Role::Input(file), metadata.len())));
    sniffed.unwrap_or(Signature::Other)
}

/// The superblock is at 0, or behind a user block of 512 bytes times a power of two.
fn sniff(backing: &Backing) -> std::io::Result<Signature> {
    let length = backing.state().length;
    let mut start = [0; 24];
    for base in std::iter::once(0).chain((9..63).map(|power| 1 << power)).take_while(|&base| base < length) {
        backing.read(base, &mut start, false)?;
        if start.starts_with(b"\x89HDF\r\n\x1a\n") {
            // libhdf5 checks these flags only in the newest superblock, and only when it locks files. Version 1.6 left
            // both low bits set in every file.
            let flags = if start[8] < 2 { start[20] } else { start[11] };
            return Ok(Signature::Hdf5 { base, open_for_writing: flags & 0b11 == 0b01 });
        }
        if base == 0
            && let Some(version) = ClassicVersion::of_magic(&start)
        {
            return Ok(Signature::ClassicNetcdf(version));
        }
    }
    Ok(Signature::Other)
}
