//! A file of either format, opened to find its values without the offsets of the scan.

use std::sync::Arc;

use super::{KnownReads, classic, hdf5};
use crate::base::error::{Error, Result};
use crate::model::{Data, Part, Region};

/// Makes the error for a dataset that cannot be read, from the cause.
type Unreadable<'a> = &'a dyn Fn(String) -> Error;

#[derive(Clone)]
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
            Self::Classic(variable) => {
                variable.read(region).map(Data::Flat).map_err(|cause| failed(unreadable, &cause))
            }
        }
    }

    /// As [`Self::read`], with our own code in place of libhdf5's where that is faster.
    pub fn read_tuned(&self, region: &Region, unreadable: Unreadable) -> Result<Data> {
        let Self::Hdf5(dataset) = self else { return self.read(region, unreadable) };
        dataset.read_tuned(region).map_err(|cause| dataset.file().blame(unreadable(cause)))
    }

    /// As [`Self::read`] for a flat type, into memory of just the size of the cells.
    pub fn read_flat(&self, region: &Region, to: &mut [u8], unreadable: Unreadable) -> Result<()> {
        match self {
            Self::Hdf5(dataset) => {
                dataset.read_flat(region, to).map(drop).map_err(|cause| dataset.file().blame(unreadable(cause)))
            }
            Self::Classic(variable) => variable.read_into(region, to).map_err(|cause| failed(unreadable, &cause)),
        }
    }

    /// Reads the chunk at `start` as stored, and returns the mask of its skipped filters. `None` if there is no such
    /// chunk.
    pub fn read_chunk(&self, start: &[u64], to: &mut Vec<u8>, unreadable: Unreadable) -> Result<Option<u32>> {
        let Self::Hdf5(dataset) = self else { return Ok(None) };
        dataset.read_chunk(start, to).map_err(|cause| dataset.file().blame(unreadable(cause)))
    }
}

fn failed(unreadable: Unreadable, cause: &std::io::Error) -> Error {
    unreadable(cause.to_string()).with_io_failure(cause.raw_os_error().is_some())
}

/// One of many parts that are alike. libhdf5 opens it only if it has a dataset whose like is not known.
pub struct PartFile<'a> {
    part: &'a Part,
    known: &'a KnownReads,
    /// `None` for a classic file.
    input: Option<hdf5::Input>,
    opened: Option<OpenFile>,
}

impl<'a> PartFile<'a> {
    /// About the memory that one takes, with libhdf5's share.
    pub const MEMORY: u64 = 1 << 20;

    pub fn open(part: &'a Part, known: &'a KnownReads) -> Result<Self> {
        let input = part.classic.is_none().then(|| hdf5::Input::open(&part.path)).transpose()?;
        input.iter().try_for_each(|input| part.check_unchanged(input.stamp))?;
        Ok(Self { part, known, input, opened: None })
    }

    pub fn opened(&mut self) -> Result<&OpenFile> {
        let opened = match (self.opened.take(), &self.input) {
            (Some(opened), _) => opened,
            (None, Some(input)) => OpenFile::Hdf5(hdf5::OpenFile::new(self.part, input.clone())?),
            (None, None) => OpenFile::open(self.part)?,
        };
        Ok(self.opened.insert(opened))
    }

    /// Fills `to` with all cells of the flat dataset at this index.
    pub fn read_whole(&mut self, index: usize, to: &mut [u8]) -> Result<()> {
        let (part, known) = (self.part, self.known);
        let (path, object) = (&part.paths[index], &part.objects[index]);
        let unreadable = &|cause| Error::unreadable(&part.path, format_args!("{path}: {cause}"));
        let dataset = object.dataset().ok_or_else(|| unreadable("it is not a dataset".into()))?;
        if let Some(input) = &self.input
            && known.replay(input, object, to).map_err(|cause| failed(unreadable, &cause))?
        {
            return Ok(());
        }
        match self.opened()? {
            OpenFile::Hdf5(file) => known.record(file, (path, object, dataset), to).map_err(unreadable),
            file => file.dataset(part, index, unreadable)?.read_flat(&dataset.whole(), to, unreadable),
        }
    }
}
