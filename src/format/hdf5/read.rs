//! Reads cells and chunks through libhdf5.

use std::ffi::c_void;
use std::sync::Arc;

use hdf5_sys::h5d::{
    H5D_CHUNK_CACHE_NSLOTS_DEFAULT, H5D_CHUNK_CACHE_W0_DEFAULT, H5Dget_space, H5Dget_type, H5Dopen2, H5Dread,
};
use hdf5_sys::h5p::{H5P_CLS_DATASET_ACCESS, H5P_DEFAULT, H5Pcreate, H5Pset_chunk_cache, H5Pset_efile_prefix};
use hdf5_sys::h5t::H5Tequal;

use super::backing::DeferredRead;
use super::handle::{Id, buffer, call, open, to_c};
use super::references::Targets;
use super::strings::Descriptor;
use super::{Fault, Input, compat, driver, locked, space, strings, types, values};
use crate::base::error::{Error, Result};
use crate::model::{Data, Dataset, Datatype, HashMap, Kind, Object, Part, Region, Storage};

pub struct OpenFile {
    id: Id,
    input: Input,
    /// The path of the object at each address, if any dataset holds references.
    paths: HashMap<u64, String>,
}

pub struct OpenDataset {
    id: Id,
    type_id: Id,
    datatype: Arc<Datatype>,
    file: Arc<OpenFile>,
    /// Whether libhdf5 only copies its bytes from this file.
    is_plain: bool,
    is_contiguous: bool,
}

impl OpenFile {
    pub fn open(part: &Part) -> Result<Arc<Self>> {
        let input = Input::open(&part.path)?;
        part.check_unchanged(input.stamp).and_then(|()| Self::new(part, input))
    }

    /// `input` is the part's file.
    pub fn new(part: &Part, input: Input) -> Result<Arc<Self>> {
        let id = locked(|| input.open_in_library()).map_err(|fault| input.unreadable(fault))?;
        let mut paths = HashMap::default();
        if part.datasets().any(|(_, dataset)| dataset.datatype.has_references()) {
            let objects = part
                .entries()
                .filter(|(_, o)| matches!(o.kind, Kind::Group { .. } | Kind::Dataset(_) | Kind::Datatype(_)));
            paths.extend(objects.map(|(path, object)| (object.address, path.to_owned())));
        }
        Ok(Arc::new(Self { id, input, paths }))
    }

    pub(super) fn input(&self) -> &Input {
        &self.input
    }

    /// Notes in an error about this file whether the system has refused to read it.
    pub fn blame(&self, error: Error) -> Error {
        error.with_io_failure(self.input.backing.read_has_failed())
    }

    pub fn dataset(self: &Arc<Self>, path: &str, object: &Object, dataset: &Dataset) -> Result<OpenDataset, Fault> {
        // Fetches its header now, so that no other worker waits for the storage.
        self.input.backing.read(self.input.base + object.address, &mut [0], true).map_err(|cause| cause.to_string())?;
        locked(|| {
            let access = access_list(dataset)?;
            let id = open!(H5Dopen2(self.id.0, to_c(path)?.as_ptr(), access.as_ref().map_or(H5P_DEFAULT, |id| id.0)));
            let (stored_type, datatype) = (open!(H5Dget_type(id.0)), dataset.datatype.clone());
            let type_id = types::build(&datatype)?;
            let is_plain = matches!(dataset.storage, Storage::Contiguous(_) | Storage::Chunks(_))
                && dataset.creation.filters.is_empty()
                && datatype.is_flat()
                && call!(H5Tequal(stored_type.0, type_id.0)) > 0;
            let is_contiguous = matches!(dataset.storage, Storage::Contiguous(_));
            Ok(OpenDataset { id, type_id, datatype, file: self.clone(), is_plain, is_contiguous })
        })
    }
}

/// Chunks are moved whole and cached by us, so libhdf5 need keep none.
pub(super) fn access_list(dataset: &Dataset) -> Result<Option<Id>, Fault> {
    let beside_part = dataset.storage == Storage::External { beside_part: true };
    if dataset.creation.chunk.is_none() && !beside_part {
        return Ok(None);
    }
    let access = open!(H5Pcreate(*H5P_CLS_DATASET_ACCESS));
    call!(H5Pset_chunk_cache(access.0, H5D_CHUNK_CACHE_NSLOTS_DEFAULT, 0, H5D_CHUNK_CACHE_W0_DEFAULT.into()));
    if beside_part {
        call!(H5Pset_efile_prefix(access.0, c"${ORIGIN}".as_ptr()));
    }
    Ok(Some(access))
}

impl OpenDataset {
    pub fn file(&self) -> &OpenFile {
        &self.file
    }

    pub(super) fn id(&self) -> &Id {
        &self.id
    }

    fn transfer(&self, region: &Region, to: *mut u8) -> Result<(), Fault> {
        let (in_memory, in_file) = space::for_transfer(&self.id, region)?;
        Ok(_ = call!(H5Dread(self.id.0, self.type_id.0, in_memory.0, in_file.0, H5P_DEFAULT, to.cast())))
    }

    /// Fills `to` with cells of a flat type. Returns the reads that went straight there.
    pub fn read_flat(&self, region: &Region, to: &mut [u8]) -> Result<Vec<DeferredRead>, Fault> {
        assert!(self.datatype.is_flat() && to.len() as u64 == region.cells() * self.datatype.size() as u64);
        // With the fill time "never", libhdf5 leaves the memory of unwritten cells as it is.
        if !self.is_contiguous {
            to.fill(0);
        }
        let backing = &self.file.input.backing;
        if self.is_plain {
            return backing.read_unlocked(to, |to| self.transfer(region, to));
        }
        let read = locked(|| driver::watching_sources(|| self.transfer(region, to.as_mut_ptr())));
        read.map(|()| Vec::new()).map_err(|fault| backing.explain(fault))
    }

    pub fn read(&self, region: &Region) -> Result<Data, Fault> {
        if self.datatype.is_flat() {
            let mut bytes = buffer(region.cells(), self.datatype.size())?;
            return self.read_flat(region, &mut bytes).map(|_| Data::Flat(bytes));
        }
        let targets = Targets { file: &self.file.id, paths: &self.file.paths };
        let read = |to: *mut c_void| locked(|| driver::watching_sources(|| self.transfer(region, to.cast())));
        // SAFETY: `type_id` was built from `datatype`, and the space in memory has the region's cells.
        let cells = unsafe { values::read(&self.datatype, region.cells(), Some(targets), read) };
        cells.map_err(|fault| self.file.input.backing.explain(fault))
    }

    /// As [`Self::read`], but strings are taken from their heaps by us. Whatever is amiss there is left to libhdf5.
    pub fn read_tuned(&self, region: &Region) -> Result<Data, Fault> {
        let are_many_strings =
            matches!(*self.datatype, Datatype::Text { size: None, .. }) && region.cells() >= strings::FEWEST_STRINGS;
        if !are_many_strings || !strings::has_descriptors(&self.file.id, &self.id)? {
            return self.read(region);
        }
        let (input, mut descriptors) = (&self.file.input, vec![Descriptor::default(); region.cells() as usize]);
        let transferred = locked(|| {
            let (type_id, (in_memory, in_file)) = (strings::descriptor_type()?, space::for_transfer(&self.id, region)?);
            let to = descriptors.as_mut_ptr().cast();
            Ok(_ = call!(H5Dread(self.id.0, type_id.0, in_memory.0, in_file.0, H5P_DEFAULT, to)))
        });
        transferred.map_err(|fault| input.backing.explain(fault))?;
        let values = strings::follow(&descriptors, &input.backing, input.base).map_err(|cause| cause.to_string())?;
        values.map_or_else(|| self.read(region), |values| Ok(Data::Nested(values)))
    }

    /// Reads the chunk at `start` as stored, and returns the mask of its skipped filters. `None` if it was never written.
    pub fn read_chunk(&self, start: &[u64], chunk: &mut Vec<u8>) -> Result<Option<u32>, Fault> {
        locked(|| space::check_axes(&open!(H5Dget_space(self.id.0)), start.len()))?;
        // SAFETY: the number of axes was just checked.
        let Some(size) = locked(|| unsafe { compat::chunk_size(&self.id, start) })? else { return Ok(None) };
        match size <= chunk.capacity() as u64 {
            true => chunk.resize(size as usize, 0),
            false => *chunk = buffer(size, 1)?,
        }
        let mut skipped = 0;
        // SAFETY: `to` will be the start of `chunk`, which has the size that libhdf5 stated.
        let transfer =
            |to| unsafe { compat::read_chunk(&self.id, start, to, size as usize) }.map(|mask| skipped = mask);
        self.file.input.backing.read_unlocked(chunk, transfer)?;
        Ok(Some(skipped))
    }
}
