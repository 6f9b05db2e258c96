//! Everything that calls libhdf5.
//!
//! libhdf5 is not thread-safe, so each call but `H5free_memory` is made inside [`locked`]. The `unsafe` blocks here
//! rely on that, on identifiers being live while an [`Id`](handle::Id) owns them, and on buffers being sized from the
//! type and space.

#![allow(unsafe_code)]

mod backing;
mod compat;
mod convert;
mod dependencies;
mod driver;
mod filters;
mod handle;
mod headers;
mod heaps;
mod input;
mod netcdf4;
mod read;
mod references;
mod scan;
mod skeleton;
mod sources;
mod space;
mod storage;
mod types;
mod values;
mod walk;
mod write;

pub use convert::convert;
pub use dependencies::{Dependency, dependencies};
pub use filters::{has_filter, only_library_has};
pub use input::{Input, Signature, signature};
pub use read::{OpenDataset, OpenFile};
pub use scan::Scanner;
pub use walk::root_attribute;
pub use write::Writer;

/// Why libhdf5 refused, for the caller to put beside the names of the file and the object.
pub type Fault = String;

/// Runs `calls` under the lock that the `hdf5` crate takes, so that a host which uses that crate stays safe.
fn locked<T>(calls: impl FnOnce() -> T) -> T {
    static REGISTER: std::sync::Once = std::sync::Once::new();
    hdf5::sync::sync(|| {
        REGISTER.call_once(filters::register);
        calls()
    })
}
