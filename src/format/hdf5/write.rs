//! An output file while libhdf5 has it open.

use std::ffi::c_void;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use hdf5_sys::h5d::{H5Dopen2, H5Dwrite, H5Dwrite_chunk};
use hdf5_sys::h5p::H5P_DEFAULT;
use serde::{Deserialize, Serialize};

use super::backing::{Backing, Role};
use super::handle::{Id, call, check, open, to_c, unchecked};
use super::strings::Packed;
use super::{Fault, driver, filters, locked, read, skeleton, space, strings, types, values};
use crate::base::sys;
use crate::model::{Data, Dataset, Datatype, Dims, IndexMap, Region, Tree};

const MOST_OPEN_DATASETS: usize = 64;

/// Which chunk of the output some filtered bytes are.
#[derive(Clone, Serialize, Deserialize)]
pub struct NewChunk {
    /// The dataset's index in the tree.
    pub object: usize,
    pub start: Dims,
    pub skipped_filters: u32,
}

pub struct Writer<'a> {
    /// By index in the tree. Declared before the file, so that they close first.
    datasets: Mutex<IndexMap<usize, Id>>,
    file: Id,
    backing: Arc<Backing>,
    tree: &'a Tree,
}

impl<'a> Writer<'a> {
    /// Writes the tree's skeleton into an empty file. Also returns the offset of each contiguous dataset's cells.
    /// `is_shared` allows [`Self::place_chunks`].
    pub fn create(path: &Path, file: File, tree: &'a Tree, is_shared: bool) -> Result<(Self, Vec<Option<u64>>), Fault> {
        if is_shared {
            // Reading ahead could cache our pages in one folio with another node's, and NFS writes folios whole.
            sys::forbid_read_ahead(&file);
        }
        let mut backing = Backing::new(Role::Output(file), 0);
        backing.is_shared = is_shared;
        let backing = Arc::new(backing);
        let file = locked(|| driver::create_file(path, &backing, &skeleton::file_properties(tree)?))?;
        let writer = Self { datasets: Mutex::default(), file, backing, tree };
        let offsets = writer.checked(|| {
            if !tree.user_block.is_empty() {
                writer.backing.write(0, &tree.user_block);
            }
            skeleton::create(&writer.file, &super::netcdf4::with_scales(tree))
        })?;
        Ok((writer, offsets))
    }

    /// Stores a chunk that is already filtered. libhdf5 only finds it a place: the bytes are
    /// written after its lock is released.
    pub fn write_chunk(&self, chunk: &NewChunk, bytes: &[u8]) -> Result<(), Fault> {
        self.index_chunk(chunk, bytes, None)?.map_or(Ok(()), |offset| self.write_at(offset, bytes))
    }

    /// Enters chunks of the given sizes in the file, one after the other on pages that hold nothing else, and returns
    /// the offset at which their bytes are to be written.
    ///
    /// This has to come before all writing of cells, which may free space that libhdf5 would then use for a chunk.
    pub fn place_chunks(&self, chunks: &[(NewChunk, usize)], page_size: u64) -> Result<u64, Fault> {
        let sizes = chunks.iter().map(|(_, size)| *size);
        let first = self.backing.allocate(sizes.clone().sum::<usize>() as u64, page_size);
        // These bytes are never touched, and so take no memory.
        let (stand_in, mut offset) = (vec![0; sizes.max().unwrap_or(0)], first);
        for (chunk, size) in chunks {
            if self.index_chunk(chunk, &stand_in[..*size], Some(offset))? != Some(offset) {
                return Err("libhdf5 did not put a chunk where it was told to; merge without MPI".into());
            }
            offset += *size as u64;
        }
        Ok(first)
    }

    /// Has libhdf5 do all but write the chunk's bytes, and returns where they belong.
    fn index_chunk(&self, chunk: &NewChunk, bytes: &[u8], offset: Option<u64>) -> Result<Option<u64>, Fault> {
        self.with_dataset(chunk.object, |id, dataset| {
            assert_eq!(chunk.start.len(), dataset.shape.len());
            self.backing.state().deferred_write = Some(((bytes.as_ptr().addr(), bytes.len()), None));
            self.backing.state().next_chunk = offset;
            let (start, size, from) = (chunk.start.as_ptr(), bytes.len(), bytes.as_ptr().cast());
            let written =
                check(unchecked!(H5Dwrite_chunk(id.0, H5P_DEFAULT, chunk.skipped_filters, start, size, from)));
            let mut state = self.backing.state();
            state.next_chunk = None;
            let deferred = state.deferred_write.take();
            written.map(|_| deferred.and_then(|(_, place)| place))
        })
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.backing.with_file(|file| file.write_all_at(bytes, offset)).map_err(|cause| cause.to_string())
    }

    pub fn write_cells(&self, object: usize, region: &Region, cells: &Data) -> Result<(), Fault> {
        self.with_dataset(object, |id, dataset| {
            let type_id = types::build(&dataset.datatype)?;
            values::write(&dataset.datatype, cells, region.cells(), &self.file, |from| {
                write_region(id, &type_id, region, from)
            })
        })
    }

    /// As [`Self::write_cells`], but strings are put in heaps by us, outside libhdf5's lock.
    pub fn write_cells_tuned(&self, object: usize, region: &Region, cells: &Data) -> Result<(), Fault> {
        // libhdf5 stores a fill value once for each cell, and frees that only if it writes the cell itself.
        let holds_strings = self.tree.objects[object].dataset().is_some_and(|dataset| {
            matches!(*dataset.datatype, Datatype::Text { size: None, .. }) && dataset.creation.fill.is_none()
        });
        let packed = match cells {
            Data::Nested(values) if holds_strings && values.len() as u64 == region.cells() => Packed::new(values),
            _ => None,
        };
        let Some(packed) = packed else { return self.write_cells(object, region, cells) };
        let offset = self.backing.allocate(packed.heaps.len() as u64, 1);
        self.write_at(offset, &packed.heaps)?;
        let descriptors = packed.descriptors(offset - self.tree.user_block.len() as u64);
        self.with_dataset(object, |id, _| {
            write_region(id, strings::descriptor_type()?, region, descriptors.as_ptr().cast())
        })
    }

    fn with_dataset<T>(&self, object: usize, work: impl FnOnce(&Id, &Dataset) -> Result<T, Fault>) -> Result<T, Fault> {
        let path = &self.tree.paths[object];
        self.checked(|| {
            let dataset = self.tree.objects[object].dataset().ok_or("it is not a dataset")?;
            let mut open = crate::base::workers::lock(&self.datasets);
            if !open.contains_key(&object) {
                if open.len() >= MOST_OPEN_DATASETS {
                    open.shift_remove_index(0).map_or(Ok(()), |(_, id)| id.close())?;
                }
                let access = read::access_list(dataset)?;
                open.insert(
                    object,
                    open!(H5Dopen2(self.file.0, to_c(path)?.as_ptr(), access.as_ref().map_or(H5P_DEFAULT, |id| id.0))),
                );
            }
            work(&open[&object], dataset).map_err(|fault| format!("{path}: {fault}"))
        })
    }

    /// A failed write to the file explains whatever else went wrong.
    fn checked<T>(&self, calls: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        let result = locked(calls);
        self.backing.state().failure.as_ref().map_or(result, |cause| Err(cause.to_string()))
    }

    /// Writes the rest of the metadata, and closes this descriptor of the file.
    pub fn close(self) -> Result<(), Fault> {
        let mut datasets = self.datasets.into_inner().unwrap_or_else(PoisonError::into_inner).into_values();
        let closed = datasets.try_for_each(Id::close).and_then(|()| self.file.close());
        self.backing.close_output(closed)
    }
}

/// `from` holds the region's cells, as elements of `type_id`.
fn write_region(dataset: &Id, type_id: &Id, region: &Region, from: *const c_void) -> Result<(), Fault> {
    let (in_memory, in_file) = space::for_transfer(dataset, region)?;
    filters::without_plugins(
        || Ok(_ = call!(H5Dwrite(dataset.0, type_id.0, in_memory.0, in_file.0, H5P_DEFAULT, from))),
    )
}
