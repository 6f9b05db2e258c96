//! Reads and writes files. The layers above see only what this module exports, never a format's own code.
//!
//! | To | A format provides |
//! |---|---|
//! | Be recognised | A [`Signature`] |
//! | Be scanned | A [`Tree`](crate::model::Tree) that says where the bytes of each dataset lie |
//! | Be verified | An [`OpenFile`], which finds the values without the offsets of the scan |
//! | Be written | The storage of an [`Output`], and a [`Writer`] or a header for all that is not plain bytes at an offset |
//!
//! Formats share no trait. Each is a case of `Signature` and `Opened`, which are in `hdf5::input`, and of the enums in
//! `open`. The plan, the copy and some operations also tell them apart, by `Signature` or by `Tree::classic`.

mod classic;
pub mod conversion;
mod hdf5;
mod open;
mod output;
pub mod scan;

use std::path::Path;

use self::hdf5::Opened;
pub use self::hdf5::{AddressSpace, ChunkRewriter};
pub use self::hdf5::{
    Dependency, KnownReads, NewChunk, RawChunks, Signature, Writer, convert, dependencies, has_filter,
    only_library_has, signature, with_scales,
};
pub use self::hdf5::{Mapping, View, ViewDataset};
pub use self::open::{OpenDataset, OpenFile, PartFile};
pub use self::output::Output;
use crate::base::error::Result;
use crate::model::Array;
#[cfg(feature = "cli")]
pub use ::hdf5::library_version as libhdf5_version;

/// One attribute of the root group, without scanning the rest.
pub fn root_attribute(path: &Path, name: &str) -> Result<Option<Array>> {
    match Opened::new(path)? {
        Opened::Hdf5(input) => hdf5::root_attribute(&input, name),
        Opened::ClassicNetcdf(file, stamp) => classic::Input { path, file, stamp }.root_attribute(name),
    }
}
