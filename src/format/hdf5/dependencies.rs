//! Lists the other files that a file needs: the targets of its external links, its virtual sources and its raw files.

use std::path::Path;
use std::sync::Arc;

use hdf5_sys::h5d::{H5D_layout_t, H5Dget_create_plist};
use hdf5_sys::h5g::H5Gopen2;
use hdf5_sys::h5i::{H5I_type_t, H5Iget_type};
use hdf5_sys::h5p::*;

use super::backing::{Backing, Role};
use super::handle::{Id, call, fetch_string, open, unchecked};
use super::input::HEAD;
use super::{Fault, compat, driver, links, locked, sources};
use crate::base::sys;
use crate::model::{HashSet, Kind};

/// The name of a needed file, as the file that needs it spells it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dependency {
    Name(String),
    /// The source of a virtual dataset, in which `%b` stands for 0, 1, 2 and so on, and `%%` for a percent sign.
    VirtualSource(String),
}

/// What a file needs, as far as it can be read: a damaged file still needs what its sound objects name. A file that
/// is marked as open for writing is read too. A file that is not HDF5 needs nothing.
pub fn dependencies(path: &Path) -> Vec<Dependency> {
    let Ok((file, metadata)) = sys::open_to_read(path) else { return Vec::new() };
    let backing = Arc::new(Backing::new(Role::Input(file), metadata.len()));
    // This only reads ahead, outside the lock. libhdf5 meets the same error if it matters.
    let _ = backing.fetch(0..HEAD);
    locked(|| walk(&driver::open_file(path, &backing)?)).unwrap_or_default()
}

/// Visits each object once, by its address.
fn walk(file: &Id) -> Result<Vec<Dependency>, Fault> {
    let root = compat::locate(&open!(H5Gopen2(file.0, c"/".as_ptr(), H5P_DEFAULT)))?.1;
    let (mut waiting, mut seen, mut found) = (vec![root], HashSet::from_iter([root]), Vec::new());
    while let Some(address) = waiting.pop() {
        let Ok(object) = compat::open_at(file, address) else { continue };
        match unchecked!(H5Iget_type(object.0)) {
            H5I_type_t::H5I_DATASET => found.extend(storage_files(&object).unwrap_or_default()),
            H5I_type_t::H5I_GROUP => {
                for link in links::list(&object).0 {
                    if link.class == links::HARD {
                        waiting.extend(seen.insert(link.value).then_some(link.value));
                    } else if let Ok(Kind::ExternalLink { file, .. }) = link.target(&object) {
                        found.push(Dependency::Name(file));
                    }
                }
            }
            _ => {}
        }
    }
    Ok(found)
}

/// The other files that hold a dataset's cells.
fn storage_files(dataset: &Id) -> Result<Vec<Dependency>, Fault> {
    let properties = open!(H5Dget_create_plist(dataset.0));
    let mut files = Vec::new();
    if unchecked!(H5Pget_layout(properties.0)) == H5D_layout_t::H5D_VIRTUAL {
        let mut count = 0;
        call!(H5Pget_virtual_count(properties.0, &mut count));
        for index in 0..count {
            let name = fetch_string(|to, size| unchecked!(H5Pget_virtual_filename(properties.0, index, to, size)))?;
            // A dot stands for the file itself.
            if name != "." {
                files.push(Dependency::VirtualSource(name));
            }
        }
    }
    for index in 0..call!(H5Pget_external_count(properties.0)) {
        files.push(Dependency::Name(sources::external_file(&properties, index)?.0));
    }
    Ok(files)
}
