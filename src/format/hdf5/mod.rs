//! Everything that calls libhdf5. `input` also opens the files of every format, and tells which format they have.
//!
//! libhdf5 is not thread-safe, so it is called only inside [`locked`]. The macros in `handle` assert that.

#![allow(unsafe_code)]

mod backing;
mod compat;
mod convert;
mod dependencies;
mod descriptions;
mod driver;
mod filters;
mod handle;
mod headers;
mod heaps;
mod input;
mod links;
pub mod netcdf4;
mod policy;
mod raw_chunks;
mod read;
mod references;
mod replay;
mod rewrite;
mod scan;
mod skeleton;
mod sources;
mod space;
mod storage;
mod strings;
mod superblock;
mod types;
mod values;
mod view;
mod walk;
mod write;

use std::cell::Cell;
use std::sync::Once;

pub use convert::convert;
pub use dependencies::{Dependency, dependencies};
pub use filters::{has_filter, only_library_has};
pub use input::{Input, Opened, Signature, signature};
pub use netcdf4::with_scales;
pub use policy::StoragePolicy;
pub use raw_chunks::RawChunks;
pub use read::{OpenDataset, OpenFile};
pub use replay::KnownReads;
pub use rewrite::ChunkRewriter;
pub use scan::Scanner;
pub use superblock::AddressSpace;
pub use view::{Mapping, View, ViewDataset};
pub use walk::root_attribute;
pub use write::{NewChunk, Writer};

/// Why libhdf5 refused, for the caller to put beside the names of the file and the object.
pub type Fault = String;

thread_local! {
    static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) };
}

/// Runs `calls` under the lock that the `hdf5` crate takes, so that a host which uses that crate stays safe.
fn locked<T>(calls: impl FnOnce() -> T) -> T {
    /// Restores the flag even after a panic.
    struct HeldBefore(bool);
    impl Drop for HeldBefore {
        fn drop(&mut self) {
            HOLDS_LOCK.set(self.0);
        }
    }
    static REGISTER: Once = Once::new();
    hdf5::sync::sync(|| {
        let _held_before = HeldBefore(HOLDS_LOCK.replace(true));
        REGISTER.call_once(filters::register);
        calls()
    })
}
