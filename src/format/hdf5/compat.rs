//! The calls that differ between the versions of libhdf5 that a system may have.

use hdf5_sys::h5::{herr_t, hsize_t};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::{h5d, h5o};

use super::Fault;
use super::handle::{Id, call, check, open, unchecked};

unsafe extern "C" {
    fn H5Dget_chunk_storage_size(dataset: hid_t, start: *const hsize_t, size: *mut hsize_t) -> herr_t;
}

/// The number of an object's file, and the address of its header.
pub fn locate(object: &Id) -> Result<(u64, u64), Fault> {
    // SAFETY: zero is a valid value of each field.
    let mut info: h5o::H5O_info_t = unsafe { std::mem::zeroed() };
    #[cfg(hdf5_1_12)]
    let address = {
        call!(h5o::H5Oget_info3(object.0, &mut info, h5o::H5O_INFO_BASIC));
        // SAFETY: libhdf5 has just filled in the token.
        unsafe { address_in(&info.token) }
    };
    #[cfg(not(hdf5_1_12))]
    let address = {
        call!(h5o::H5Oget_info2(object.0, &mut info, h5o::H5O_INFO_BASIC));
        info.addr
    };
    Ok((info.fileno, address))
}

/// Reads an address, or a token: in native files that is an address in little-endian bytes.
///
/// # Safety
/// The first eight bytes of `token` are initialised.
pub unsafe fn address_in<T>(token: &T) -> u64 {
    const { assert!(size_of::<T>() >= 8) };
    // SAFETY: the token is long enough, and bytes need no alignment.
    let bytes = unsafe { std::ptr::from_ref(token).cast::<[u8; 8]>().read() };
    if cfg!(hdf5_1_12) { u64::from_le_bytes(bytes) } else { u64::from_ne_bytes(bytes) }
}

pub fn open_at(file: &Id, address: u64) -> Result<Id, Fault> {
    #[cfg(hdf5_1_12)]
    return Ok(open!(h5o::H5Oopen_by_token(
        file.0,
        std::mem::transmute::<[u8; 16], h5o::H5O_token_t>(u128::from(address).to_le_bytes())
    )));
    #[cfg(not(hdf5_1_12))]
    Ok(open!(h5o::H5Oopen_by_addr(file.0, address)))
}

/// The size of a chunk as stored. `None` if it was never written.
///
/// # Safety
/// `start` has one entry per axis of the dataset.
pub unsafe fn chunk_size(dataset: &Id, start: &[u64]) -> Result<Option<u64>, Fault> {
    let mut size = 0;
    match check(unchecked!(H5Dget_chunk_storage_size(dataset.0, start.as_ptr(), &mut size))) {
        Err(fault) if !fault.contains("not allocated") && !fault.contains("isn't defined") => Err(fault),
        _ => Ok(Some(size).filter(|&size| size > 0)),
    }
}

/// Reads a chunk of this [size](chunk_size) as stored, and returns the mask of its skipped filters.
///
/// # Safety
/// `start` has one entry per axis of the dataset, and `to` has room for the chunk.
pub unsafe fn read_chunk(dataset: &Id, start: &[u64], to: *mut u8, mut _size: usize) -> Result<u32, Fault> {
    let mut skipped = 0;
    #[cfg(hdf5_2)]
    call!(h5d::H5Dread_chunk2(dataset.0, H5P_DEFAULT, start.as_ptr(), &mut skipped, to.cast(), &mut _size));
    #[cfg(not(hdf5_2))]
    call!(h5d::H5Dread_chunk1(dataset.0, H5P_DEFAULT, start.as_ptr(), &mut skipped, to.cast()));
    Ok(skipped)
}

#[cfg(hdf5_2)]
pub fn complex_type(base: &Id) -> Result<Id, Fault> {
    unsafe extern "C" {
        fn H5Tcomplex_create(base: hid_t) -> hid_t;
    }
    Ok(open!(H5Tcomplex_create(base.0)))
}

#[cfg(not(hdf5_2))]
pub fn complex_type(_base: &Id) -> Result<Id, Fault> {
    Err("native complex numbers need libhdf5 2.0".into())
}

/// The type of the references that 1.12 added.
pub fn any_reference_type() -> Result<Id, Fault> {
    #[cfg(hdf5_1_12)]
    return Ok(open!(hdf5_sys::h5t::H5Tcopy(*hdf5_sys::h5t::H5T_STD_REF)));
    #[cfg(not(hdf5_1_12))]
    Err("these references need libhdf5 1.12".into())
}

/// Since 1.14.4, libhdf5 takes a number that leaves half its bits unused for damage. Users of n-bit write those.
#[cfg(hdf5_1_14_4)]
pub fn allow_narrow_numbers(access: &Id) -> Result<(), Fault> {
    const UNUSUAL_NUMBER_OF_UNUSED_BITS: u64 = 1;
    unsafe extern "C" {
        fn H5Pset_relax_file_integrity_checks(access: hid_t, checks: u64) -> herr_t;
    }
    call!(H5Pset_relax_file_integrity_checks(access.0, UNUSUAL_NUMBER_OF_UNUSED_BITS));
    Ok(())
}

#[cfg(not(hdf5_1_14_4))]
pub fn allow_narrow_numbers(_access: &Id) -> Result<(), Fault> {
    Ok(())
}

/// The number of chunks of an object's header, and their total size.
#[cfg(hdf5_1_12)]
pub fn header_size(object: &Id) -> Result<(usize, u64), Fault> {
    /// `H5O_native_info_t`, whose fields the binding hides. The sizes are those of the object's index and heap, then
    /// of its attributes'.
    #[repr(C)]
    struct Info(h5o::H5O_hdr_info_t, [[u64; 2]; 2]);
    // SAFETY: the struct holds only integers.
    let mut info: Info = unsafe { std::mem::zeroed() };
    call!(h5o::H5Oget_native_info(object.0, (&raw mut info).cast(), h5o::H5O_NATIVE_INFO_HDR));
    Ok((info.0.nchunks as usize, info.0.space.total))
}

#[cfg(not(hdf5_1_12))]
pub fn header_size(object: &Id) -> Result<(usize, u64), Fault> {
    // SAFETY: zero is a valid value of each field.
    let mut info: h5o::H5O_info_t = unsafe { std::mem::zeroed() };
    call!(h5o::H5Oget_info2(object.0, &mut info, h5o::H5O_INFO_HDR));
    Ok((info.hdr.nchunks as usize, info.hdr.space.total))
}
