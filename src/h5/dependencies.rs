//! Lists the other files that a file needs: the targets of its external links, its virtual sources and its raw files.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::sync::Arc;

use hdf5_sys::h5::{H5_index_t::H5_INDEX_NAME, H5_iter_order_t::H5_ITER_NATIVE, herr_t};
use hdf5_sys::h5d::{H5D_layout_t, H5Dget_create_plist};
use hdf5_sys::h5g::H5Gopen2;
use hdf5_sys::h5i::{H5I_type_t, H5Iget_type, hid_t};
use hdf5_sys::h5l::{H5L_info_t, H5L_type_t, H5Lget_val, H5Literate};
use hdf5_sys::h5p::*;

use super::backing::{Backing, Role};
use super::handle::{Id, buffer, call, fetch_string, from_c, open};
use super::input::HEAD;
use super::{Fault, compat, driver, locked};
use crate::model::HashSet;
use crate::sys;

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
        match unsafe { H5Iget_type(object.0) } {
            H5I_type_t::H5I_DATASET => found.extend(storage_files(&object).unwrap_or_default()),
            H5I_type_t::H5I_GROUP => {
                for link in links(&object) {
                    match link {
                        Link::Hard { address } => waiting.extend(seen.insert(address).then_some(address)),
                        Link::External { name, text_size } => found.extend(linked_file(&object, &name, text_size)),
                    }
                }
            }
            _ => {}
        }
    }
    Ok(found)
}

enum Link {
    Hard { address: u64 },
    External { name: CString, text_size: usize },
}

/// The hard and external links of a group, as far as they can be listed.
fn links(group: &Id) -> Vec<Link> {
    unsafe extern "C" fn add(_: hid_t, name: *const c_char, info: *const H5L_info_t, links: *mut c_void) -> herr_t {
        unsafe {
            let links = &mut *links.cast::<Vec<Link>>();
            // A user-defined class is no value of the binding's enum.
            let class = (&raw const (*info).type_).cast::<c_int>().read();
            if class == H5L_type_t::H5L_TYPE_HARD as c_int {
                links.push(Link::Hard { address: compat::address_in(&(*info).u) });
            } else if class == H5L_type_t::H5L_TYPE_EXTERNAL as c_int {
                let text_size = (&raw const (*info).u).cast::<usize>().read();
                links.push(Link::External { name: CStr::from_ptr(name).to_owned(), text_size });
            }
        }
        0
    }
    let mut links: Vec<Link> = Vec::new();
    unsafe { H5Literate(group.0, H5_INDEX_NAME, H5_ITER_NATIVE, &mut 0, Some(add), (&raw mut links).cast()) };
    links
}

/// The file that an external link leads to.
fn linked_file(group: &Id, name: &CStr, text_size: usize) -> Result<Dependency, Fault> {
    // The text is a byte of flags and then the file's name, which the spare zeros terminate in any case.
    let mut text = buffer((text_size as u64).saturating_add(2), 1)?;
    call!(H5Lget_val(group.0, name.as_ptr(), text.as_mut_ptr().cast(), text_size, H5P_DEFAULT));
    Ok(Dependency::Name(unsafe { from_c(text[1..].as_ptr().cast()) }))
}

/// The other files that hold a dataset's cells.
fn storage_files(dataset: &Id) -> Result<Vec<Dependency>, Fault> {
    let properties = open!(H5Dget_create_plist(dataset.0));
    let mut files = Vec::new();
    if unsafe { H5Pget_layout(properties.0) } == H5D_layout_t::H5D_VIRTUAL {
        let mut count = 0;
        call!(H5Pget_virtual_count(properties.0, &mut count));
        for index in 0..count {
            let name = fetch_string(|to, size| unsafe { H5Pget_virtual_filename(properties.0, index, to, size) })?;
            // A dot stands for the file itself.
            if name != "." {
                files.push(Dependency::VirtualSource(name));
            }
        }
    }
    for index in 0..call!(H5Pget_external_count(properties.0)) {
        let (mut name, mut offset, mut size) = ([0; 4097], 0, 0);
        call!(H5Pget_external(properties.0, index as _, name.len() - 1, name.as_mut_ptr(), &mut offset, &mut size));
        files.push(Dependency::Name(unsafe { from_c(name.as_ptr()) }));
    }
    Ok(files)
}
