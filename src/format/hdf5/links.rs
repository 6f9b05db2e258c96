//! Lists the links of a group.

use std::ffi::{CString, c_char, c_int, c_void};

use hdf5_sys::h5::{H5_index_t::H5_INDEX_NAME, H5_iter_order_t::H5_ITER_NATIVE, herr_t};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5l::{H5L_info_t, H5Lget_val, H5Literate};
use hdf5_sys::h5p::H5P_DEFAULT;

use super::handle::{Id, buffer, call, check, from_buffer, unchecked};
use super::{Fault, compat};
use crate::base::text;
use crate::model::Kind;

pub const HARD: c_int = 0;
const SOFT: c_int = 1;
const EXTERNAL: c_int = 64;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupLink {
    order: Option<i64>,
    pub name: CString,
    pub class: c_int,
    /// The object's address for a hard link, and otherwise the size of the link's text.
    pub value: u64,
}

/// In creation order where the file knows it, and by name otherwise. With a fault, these are the links that could be
/// listed before it.
pub fn list(group: &Id) -> (Vec<GroupLink>, Option<Fault>) {
    unsafe extern "C" fn add(_: hid_t, name: *const c_char, info: *const H5L_info_t, links: *mut c_void) -> herr_t {
        // SAFETY: libhdf5 passes a C string, its record of the link, and the list that it was given below. The union
        // starts with the address of a hard link, and with the size of any other.
        unsafe {
            // A user-defined class is no value of the binding's enum.
            let class = (&raw const (*info).type_).cast::<c_int>().read();
            let size = || (&raw const (*info).u).cast::<usize>().read() as u64;
            let value = if class == HARD { compat::address_in(&(*info).u) } else { size() };
            let order = ((*info).corder_valid != 0).then_some((*info).corder);
            (*links.cast::<Vec<GroupLink>>()).push(GroupLink {
                order,
                name: std::ffi::CStr::from_ptr(name).to_owned(),
                class,
                value,
            });
        }
        0
    }
    let mut links: Vec<GroupLink> = Vec::new();
    let listed =
        unchecked!(H5Literate(group.0, H5_INDEX_NAME, H5_ITER_NATIVE, &mut 0, Some(add), (&raw mut links).cast()));
    links.sort_unstable();
    (links, check(listed).err())
}

impl GroupLink {
    /// Where a link that is not a hard one leads.
    pub fn target(&self, group: &Id) -> Result<Kind, Fault> {
        // The spare zeros terminate both strings, whatever the file holds.
        let mut text = buffer(self.value.saturating_add(3), 1)?;
        call!(H5Lget_val(group.0, self.name.as_ptr(), text.as_mut_ptr().cast(), self.value as usize, H5P_DEFAULT));
        let string_at = |at: usize| from_buffer(&text[at..]);
        match self.class {
            SOFT => Ok(Kind::SoftLink(string_at(0))),
            // A byte of flags, the file's name, and the object's path.
            EXTERNAL => {
                let file = string_at(1);
                Ok(Kind::ExternalLink { path: string_at(text::to_bytes(&file).len() + 2), file })
            }
            class => Err(format!("it is a link of the user-defined class {class}")),
        }
    }
}
