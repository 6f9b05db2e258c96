//! The file that a plan is written to: its format, and the storage of its datasets.

use super::RawChunks;
use super::classic::{Fault, Header};
use super::hdf5::StoragePolicy;
use crate::base::error::{Error, Result};
use crate::base::options::{Compress, Format, Options};
use crate::model::{ClassicVersion, Dataset, Extent, Kind, Storage, Tree};
use crate::plan::{Placed, Plan};

pub struct Output {
    /// The plan's tree, with the storage of each dataset.
    pub tree: Tree,
    /// About the least that it takes on disk.
    pub least_size: u64,
    /// Why it does not have the classic version of the parts.
    pub note: Option<String>,
    /// Whether chunks are compressed anew if the parts have them at another level.
    levels_matter: bool,
}

/// All that a classic file holds besides its data, and where that goes.
pub struct ClassicSkeleton {
    pub header: Vec<u8>,
    /// For each dataset, in the order of the tree.
    pub extents: Vec<Extent>,
    pub file_length: u64,
}

impl Output {
    /// Refuses a plan that the format cannot hold, or that would need a codec which we lack. `spare` is the size of
    /// the root attributes that are still to be added.
    pub fn new(plan: &Plan, options: &Options, spare: u64) -> Result<Self> {
        if let Some(version) = plan.tree.classic {
            return Self::classic(plan.tree.clone(), version, options, spare);
        }
        let levels_matter = options.compress != Compress::Keep;
        let policy = StoragePolicy { plan, raw_chunks: RawChunks { plan, levels_matter } };
        let tree = policy.apply(options)?;
        Ok(Self { least_size: policy.least_size(&tree), tree, note: None, levels_matter })
    }

    /// Takes the first version from `first` on that holds the tree, unless the options name one.
    fn classic(mut tree: Tree, first: ClassicVersion, options: &Options, spare: u64) -> Result<Self> {
        let first = ClassicVersion::asked_by(options.format).unwrap_or(first);
        let length_in = |version| Header::of(&tree, version)?.lay_out(spare);
        let (version, least_size, note) = match length_in(first) {
            Ok(length) => (first, length, None),
            Err(fault) => {
                let mut later = ClassicVersion::ALL.into_iter().filter(|&version| version > first);
                match later.find_map(|version| Some((version, length_in(version).ok()?))) {
                    Some((version, length)) if options.format == Format::Keep => {
                        (version, length, Some(format!("written as {version}, since {first} cannot hold it: {fault}")))
                    }
                    fitting => {
                        let flag = fitting.map_or(Format::Netcdf4, |(version, _)| version.into());
                        let error = Error::usage(format_args!("{first} cannot hold this set: {fault}"));
                        return Err(error.hint(format_args!("--format {flag} can hold it")));
                    }
                }
            }
        };
        tree.classic = Some(version);
        for object in &mut tree.objects {
            if let Kind::Dataset(dataset) = &mut object.kind {
                dataset.storage = Storage::Reserved;
            }
        }
        Ok(Self { tree, least_size, note, levels_matter: false })
    }

    pub fn classic_skeleton(&self, version: ClassicVersion) -> Result<ClassicSkeleton, Fault> {
        let mut header = Header::of(&self.tree, version)?;
        let file_length = header.lay_out(0)?;
        Ok(ClassicSkeleton { header: header.encode(), extents: header.extents(), file_length })
    }

    pub fn dataset(&self, placed: &Placed) -> &Dataset {
        placed.dataset_in(&self.tree)
    }

    pub fn raw_chunks<'a>(&self, plan: &'a Plan) -> RawChunks<'a> {
        RawChunks { plan, levels_matter: self.levels_matter }
    }
}
