//! Replaces chunks in an existing file.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use hdf5_sys::h5d::{H5Dget_space, H5Dopen2, H5Dwrite_chunk};
use hdf5_sys::h5p::H5P_DEFAULT;

use super::backing::{Backing, Role};
use super::handle::{Id, call, open, to_c};
use super::{Fault, driver, locked, space};

pub struct ChunkRewriter {
    /// The dataset that was last written to. Declared before the file, so that it closes first.
    dataset: Option<(String, Id)>,
    file: Id,
    backing: Arc<Backing>,
}

impl ChunkRewriter {
    pub fn open(path: &Path) -> Result<Self, Fault> {
        let file = File::options().read(true).write(true).open(path).map_err(|cause| cause.to_string())?;
        let length = file.metadata().map_err(|cause| cause.to_string())?.len();
        let backing = Arc::new(Backing::new(Role::Output(file), length));
        Ok(Self { dataset: None, file: locked(|| driver::open_to_update(path, &backing))?, backing })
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
        .map_err(|fault| self.backing.explain(fault))
    }

    pub fn close(self) -> Result<(), Fault> {
        let closed = self.dataset.map_or(Ok(()), |(_, id)| id.close()).and_then(|()| self.file.close());
        self.backing.close_output(closed)
    }
}
