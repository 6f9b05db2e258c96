//! Checks our copies of libhdf5's driver structs against the library that is linked.
//!
//! The structs change between releases, and a shared library may not be the one that we were built for. libhdf5's
//! in-memory driver shows their true layout without touching a file.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;

use hdf5_sys::h5f::{H5F_ACC_CREAT, H5F_ACC_RDWR};
use hdf5_sys::h5fd::{H5FDclose, H5FDget_vfd_handle, H5FDopen};
use hdf5_sys::h5p::{H5P_CLS_FILE_ACCESS, H5Pcreate, H5Pset_fapl_core};

use super::{DriverClass, DriverFile, FREE_LIST_MAP, UNDEFINED_ADDRESS};
use crate::format::hdf5::Fault;
use crate::format::hdf5::handle::{call, open, unchecked};

pub fn check() -> Result<(), Fault> {
    let (class, prefix_size) = in_memory_driver()?;
    if prefix_size <= offset_of!(DriverFile, backing) && is_class(&class) {
        return Ok(());
    }
    Err("the file drivers of this libhdf5 are not as h5stitch knows them; build h5stitch with its own libhdf5".into())
}

/// The bytes of that driver's `H5FD_class_t`, and a bound on the size of `H5FD_t`.
fn in_memory_driver() -> Result<(Vec<u8>, usize), Fault> {
    let access = open!(H5Pcreate(*H5P_CLS_FILE_ACCESS));
    call!(H5Pset_fapl_core(access.0, 1, 0));
    let file = unchecked!(H5FDopen(c"layout".as_ptr(), H5F_ACC_RDWR | H5F_ACC_CREAT, access.0, UNDEFINED_ADDRESS));
    if file.is_null() {
        return Err("libhdf5 cannot open a file in memory".into());
    }
    // SAFETY: in every release, an `H5FD_t` starts with a 64-bit identifier and a pointer to the driver's class. That
    // is no shorter than ours unless libhdf5 is older than the one that we were built for, which the loader refuses.
    let class = unsafe {
        let class = file.byte_add(8).cast::<*const u8>().read();
        std::slice::from_raw_parts(class, offset_of!(DriverClass, free_list_map) + size_of_val(&FREE_LIST_MAP)).to_vec()
    };
    // This driver's handle is the address of one of its own fields, which follow the `H5FD_t`.
    let mut own_field: *mut c_void = std::ptr::null_mut();
    call!(H5FDget_vfd_handle(file, access.0, &mut own_field));
    let prefix_size = own_field.addr().wrapping_sub(file.addr());
    call!(H5FDclose(file));
    Ok((class, prefix_size))
}

/// Whether the in-memory driver's values are where [`DriverClass`] has them. The last field fixes the size.
fn is_class(class: &[u8]) -> bool {
    let holds = |offset: usize, bytes: &[u8]| class.get(offset..).is_some_and(|field| field.starts_with(bytes));
    let callbacks = [
        offset_of!(DriverClass, open),
        offset_of!(DriverClass, close),
        offset_of!(DriverClass, compare),
        offset_of!(DriverClass, query),
        offset_of!(DriverClass, get_allocated),
        offset_of!(DriverClass, set_allocated),
        offset_of!(DriverClass, get_length),
        offset_of!(DriverClass, read),
        offset_of!(DriverClass, write),
        offset_of!(DriverClass, truncate),
    ];
    holds(offset_of!(DriverClass, largest_address), &(usize::MAX as u64 - 1).to_ne_bytes())
        && callbacks.iter().all(|&offset| !holds(offset, &0_usize.to_ne_bytes()))
        && holds(offset_of!(DriverClass, get_type_map), &[0; 3 * size_of::<usize>()])
        && holds(offset_of!(DriverClass, free_list_map), FREE_LIST_MAP.map(c_int::to_ne_bytes).as_flattened())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_with_one_more_field_is_refused() {
        let (class, _) = crate::format::hdf5::locked(in_memory_driver).unwrap();
        assert!(is_class(&class));
        for offset in (0..=offset_of!(DriverClass, free_list_map)).step_by(8) {
            assert!(!is_class(&[&class[..offset], &[1; 8], &class[offset..]].concat()), "a field at {offset}");
        }
    }
}
