//! Replaces chunks in an existing file.

use std::path::Path;

use hdf5_sys::h5d::{H5Dget_space, H5Dopen2, H5Dwrite_chunk};
use hdf5_sys::h5f::{H5F_ACC_RDWR, H5Fopen};
use hdf5_sys::h5p::{H5P_CLS_FILE_ACCESS, H5P_DEFAULT, H5Pcreate};

use super::handle::{Id, call, open, to_c};
use super::{Fault, compat, locked, space};
use crate::base::text;

pub struct ChunkRewriter {
    /// The dataset that was last written to. Declared before the file, so that it closes first.
    dataset: Option<(String, Id)>,
    file: Id,
}

impl ChunkRewriter {
    pub fn open(path: &Path) -> Result<Self, Fault> {
        locked(|| {
            let access = open!(H5Pcreate(*H5P_CLS_FILE_ACCESS));
            #[cfg(hdf5_1_14)]
            call!(hdf5_sys::h5p::H5Pset_file_locking(access.0, false as _, true as _));
            compat::allow_narrow_numbers(&access)?;
            let file = open!(H5Fopen(to_c(&text::from_path(path))?.as_ptr(), H5F_ACC_RDWR, access.0));
            Ok(Self { dataset: None, file })
        })
    }

    /// Stores a chunk that is already filtered, in place of the one at `start`.
    pub fn replace(&mut self, path: &str, start: &[u64], skipped_filters: u32, bytes: &[u8]) -> Result<(), Fault> {
        locked(|| {
            self.dataset.take_if(|(open, _)| open != path).map_or(Ok(()), |(_, id)| id.close())?;
            let (_, id) = match &mut self.dataset {
                Some(open) => open,
                none => none.insert((path.into(), open!(H5Dopen2(self.file.0, to_c(path)?.as_ptr(), H5P_DEFAULT)))),
            };
            space::check_axes(&open!(H5Dget_space(id.0)), start.len())?;
            call!(H5Dwrite_chunk(
                id.0,
                H5P_DEFAULT,
                skipped_filters,
                start.as_ptr(),
                bytes.len(),
                bytes.as_ptr().cast()
            ));
            Ok(())
        })
    }

    pub fn close(self) -> Result<(), Fault> {
        self.dataset.map_or(Ok(()), |(_, id)| id.close()).and_then(|()| self.file.close())
    }
}
