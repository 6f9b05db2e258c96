//! Reads cells and chunks through libhdf5.

use std::sync::Arc;

use hdf5_sys::h5d::{H5D_CHUNK_CACHE_NSLOTS_DEFAULT, H5D_CHUNK_CACHE_W0_DEFAULT, H5Dopen2, H5Dread};
use hdf5_sys::h5p::{H5P_CLS_DATASET_ACCESS, H5P_DEFAULT, H5Pcreate, H5Pset_chunk_cache, H5Pset_efile_prefix};

use super::handle::{Id, call, open, to_c};
use super::references::Targets;
use super::{Fault, Input, compat, locked, space, types, values};
use crate::error::{Error, Result};
use crate::model::{Data, Dataset, Datatype, HashMap, Kind, Part, Region, Storage};

pub struct OpenFile {
    id: Id,
    /// The path of the object at each address, if any dataset holds references.
    paths: HashMap<u64, String>,
}

pub struct OpenDataset {
    id: Id,
    type_id: Id,
    datatype: Arc<Datatype>,
    file: Arc<OpenFile>,
}

impl OpenFile {
    pub fn open(part: &Part) -> Result<Arc<Self>> {
        let input = Input::open(&part.path, &[])?;
        part.check_unchanged(input.stamp)?;
        let id = locked(|| input.open_in_library()).map_err(|fault| Error::unreadable(&part.path, fault))?;
        let mut paths = HashMap::default();
        if part.datasets().any(|(_, dataset)| dataset.datatype.has_references()) {
            let objects = part
                .entries()
                .filter(|(_, o)| matches!(o.kind, Kind::Group { .. } | Kind::Dataset(_) | Kind::Datatype(_)));
            paths.extend(objects.map(|(path, object)| (object.address, path.to_owned())));
        }
        Ok(Arc::new(Self { id, paths }))
    }

    pub fn dataset(self: &Arc<Self>, path: &str, dataset: &Dataset) -> Result<OpenDataset, Fault> {
        locked(|| {
            let access = access_list(dataset)?;
            let id = open!(H5Dopen2(self.id.0, to_c(path)?.as_ptr(), access.0));
            Ok(OpenDataset {
                id,
                type_id: types::build(&dataset.datatype)?,
                datatype: dataset.datatype.clone(),
                file: self.clone(),
            })
        })
    }
}

/// Chunks are moved whole and cached by us, so libhdf5 need keep none.
pub(super) fn access_list(dataset: &Dataset) -> Result<Id, Fault> {
    let access = open!(H5Pcreate(*H5P_CLS_DATASET_ACCESS));
    if dataset.creation.chunk.is_some() {
        call!(H5Pset_chunk_cache(access.0, H5D_CHUNK_CACHE_NSLOTS_DEFAULT, 0, H5D_CHUNK_CACHE_W0_DEFAULT.into()));
    }
    if dataset.storage == (Storage::External { beside_part: true }) {
        call!(H5Pset_efile_prefix(access.0, c"${ORIGIN}".as_ptr()));
    }
    Ok(access)
}

impl OpenDataset {
    pub fn read(&self, region: &Region) -> Result<Data, Fault> {
        let targets = Targets { file: &self.file.id, paths: &self.file.paths };
        values::read(&self.datatype, region.cells(), Some(targets), |to| {
            locked(|| {
                let (in_memory, in_file) = space::for_transfer(&self.id, region)?;
                call!(H5Dread(self.id.0, self.type_id.0, in_memory.0, in_file.0, H5P_DEFAULT, to));
                Ok(())
            })
        })
    }

    /// The chunk at `start` as stored, with the mask of its skipped filters. `None` if it was never written.
    pub fn read_chunk(&self, start: &[u64]) -> Result<Option<(u32, Vec<u8>)>, Fault> {
        locked(|| compat::read_chunk(&self.id, start))
    }
}
