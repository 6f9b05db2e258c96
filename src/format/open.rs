//! A file of either format, opened to find its values without the offsets of the scan.

use std::sync::Arc;

use super::{classic, hdf5};
use crate::base::error::{Error, Result};
use crate::model::{Data, Part, Region};

/// Makes the error for a dataset that cannot be read, from the cause.
type Unreadable<'a> = &'a dyn Fn(String) -> Error;

pub enum OpenFile {
    Hdf5(Arc<hdf5::OpenFile>),
    Classic(Arc<classic::OpenFile>),
}

pub enum OpenDataset {
    Hdf5(hdf5::OpenDataset),
    Classic(classic::OpenVariable),
}

impl OpenFile {
    pub fn open(part: &Part) -> Result<Self> {
        match part.classic {
            Some(_) => classic::OpenFile::open(part).map(Self::Classic),
            None => hdf5::OpenFile::open(part).map(Self::Hdf5),
        }
    }

    /// `object` is the index of a dataset in the part that was opened.
    pub fn dataset(&self, part: &Part, object: usize, unreadable: Unreadable) -> Result<OpenDataset> {
        let (path, object) = (&part.paths[object], &part.objects[object]);
        let dataset = object.dataset().ok_or_else(|| unreadable("it is not a dataset".into()))?;
        match self {
            Self::Hdf5(file) => file
                .dataset(path, object, dataset)
                .map(OpenDataset::Hdf5)
                .map_err(|cause| file.blame(unreadable(cause))),
            Self::Classic(file) => file.variable(path).map(OpenDataset::Classic).map_err(unreadable),
        }
    }
}

impl OpenDataset {
    pub fn read(&self, region: &Region, unreadable: Unreadable) -> Result<Data> {
        match self {
            Self::Hdf5(dataset) => dataset.read(region).map_err(|cause| dataset.file().blame(unreadable(cause))),
            Self::Classic(variable) => (variable.read(region).map(Data::Flat))
                .map_err(|cause| unreadable(cause.to_string()).with_io_failure(cause.raw_os_error().is_some())),
        }
    }

    /// The chunk at `start` as stored, with the mask of its skipped filters. `None` if there is no such chunk.
    pub fn read_chunk(&self, start: &[u64], unreadable: Unreadable) -> Result<Option<(u32, Vec<u8>)>> {
        let Self::Hdf5(dataset) = self else { return Ok(None) };
        dataset.read_chunk(start).map_err(|cause| dataset.file().blame(unreadable(cause)))
    }
}
