//! Reads and writes files. The layers above see only what this module exports, never a format's own code.
//!
//! | To | A format provides |
//! |---|---|
//! | Be recognised | A [`Signature`] |
//! | Be scanned | A [`Tree`] that says where the bytes of each dataset lie |
//! | Be verified | An [`OpenFile`], which finds the values without the offsets of the scan |
//! | Be written | The storage of an [`Output`], and a [`Writer`] for all that is not plain bytes at an offset |

mod hdf5;
pub mod scan;

pub use self::hdf5::ChunkRewriter;
pub use self::hdf5::{
    Dependency, OpenDataset, OpenFile, RawChunks, Signature, Writer, convert, dependencies, has_filter,
    only_library_has, root_attribute, signature, with_scales,
};
pub use self::hdf5::{Mapping, View, ViewDataset};
use crate::base::error::Result;
use crate::base::options::{Compress, Options};
use crate::model::{Dataset, Tree};
use crate::plan::{Placed, Plan};

/// The file that a plan is written to.
pub struct Output {
    /// The plan's tree, with the storage of each dataset.
    pub tree: Tree,
    /// About the least that it takes on disk.
    pub least_size: u64,
    /// Whether chunks are compressed anew if the parts have them at another level.
    levels_matter: bool,
}

impl Output {
    /// Refuses a plan that the format cannot hold, or that would need a codec which we lack.
    pub fn new(plan: &Plan, options: &Options) -> Result<Self> {
        let levels_matter = options.compress != Compress::Keep;
        let policy = hdf5::StoragePolicy { plan, raw_chunks: RawChunks { plan, levels_matter } };
        let tree = policy.apply(options)?;
        Ok(Self { least_size: policy.least_size(&tree), tree, levels_matter })
    }

    pub fn dataset(&self, placed: &Placed) -> &Dataset {
        placed.dataset_in(&self.tree)
    }

    pub fn raw_chunks<'a>(&self, plan: &'a Plan) -> RawChunks<'a> {
        RawChunks { plan, levels_matter: self.levels_matter }
    }
}
