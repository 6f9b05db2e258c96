//! A libhdf5 file driver over files that we opened.
//!
//! It takes no file lock, whatever `HDF5_USE_FILE_LOCKING` says; it serves reads from what was fetched outside
//! libhdf5's lock; it lets a worker move cells itself once libhdf5 has said where they are; and it lets us choose where
//! a chunk goes.

mod layout;

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_ulong, c_void};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use hdf5_sys::h5::herr_t;
use hdf5_sys::h5ac::{H5AC__CURR_CACHE_CONFIG_VERSION, H5AC_cache_config_t};
use hdf5_sys::h5c::H5C_cache_decr_mode;
use hdf5_sys::h5f::{H5F_ACC_RDONLY, H5F_ACC_RDWR, H5F_ACC_TRUNC, H5F_libver_t, H5Fcreate, H5Fopen};
use hdf5_sys::h5fd::H5FDregister;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::{
    H5P_CLS_FILE_ACCESS, H5Pcreate, H5Pget_mdc_config, H5Pset_driver, H5Pset_libver_bounds, H5Pset_mdc_config,
};

use super::Fault;
use super::backing::{Backing, Role};
use super::handle::{Id, call, check, open, to_c, unchecked};
use crate::base::{sys, text};

thread_local! {
    /// The file that the running call opens. Any other name is a source of a virtual dataset.
    static OFFERED: RefCell<Option<(CString, Arc<Backing>)>> = const { RefCell::new(None) };
    /// Why a source of a virtual dataset could not be opened or read during the running call.
    static SOURCE_FAULT: RefCell<Option<Fault>> = const { RefCell::new(None) };
}

/// Fails if `calls` could not read a source of a virtual dataset. libhdf5 itself may just give fill values for it.
pub fn watching_sources<T>(calls: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    SOURCE_FAULT.set(None);
    let result = calls();
    SOURCE_FAULT.take().map_or(result, Err)
}

fn note_source_fault(path: &Path, cause: &io::Error) {
    SOURCE_FAULT.set(Some(format!("its virtual source {} cannot be read: {cause}", path.display())));
}

fn open_source(path: PathBuf) -> Option<Arc<Backing>> {
    match sys::open_to_read(&path) {
        Ok((_, file)) => Some(Arc::new(Backing::new(Role::VirtualSource(path, (&file).into()), file.len()))),
        // libhdf5 looks for each source in several folders.
        Err(_) if !path.is_file() => None,
        Err(cause) => {
            note_source_fault(&path, &cause);
            None
        }
    }
}

pub fn open_file(path: &Path, backing: &Arc<Backing>) -> Result<Id, Fault> {
    static ACCESS: OnceLock<Result<Id, Fault>> = OnceLock::new();
    let access = ACCESS.get_or_init(input_access_list).as_ref()?;
    offer(path, backing, |name| unchecked!(H5Fopen(name.as_ptr(), H5F_ACC_RDONLY, access.0)))
}

pub fn open_to_update(path: &Path, backing: &Arc<Backing>) -> Result<Id, Fault> {
    let access = access_list()?;
    offer(path, backing, |name| unchecked!(H5Fopen(name.as_ptr(), H5F_ACC_RDWR, access.0)))
}

/// The format is that of HDF5 1.8, which every reader in use opens and which allows attributes over 64 KiB.
/// libhdf5 goes beyond it only for the types that it lacks.
pub fn create_file(path: &Path, backing: &Arc<Backing>, creation: &Id) -> Result<Id, Fault> {
    let access = access_list()?;
    call!(H5Pset_libver_bounds(access.0, H5F_libver_t::H5F_LIBVER_V18, hdf5_sys::h5f::H5F_LIBVER_LATEST));
    offer(path, backing, |name| unchecked!(H5Fcreate(name.as_ptr(), H5F_ACC_TRUNC, creation.0, access.0)))
}

fn offer(path: &Path, backing: &Arc<Backing>, open: impl FnOnce(&CStr) -> hid_t) -> Result<Id, Fault> {
    let name = to_c(&text::from_path(path))?;
    OFFERED.set(Some((name.clone(), backing.clone())));
    let file = Id::new(open(&name));
    OFFERED.set(None);
    file.map_err(|fault| backing.explain(fault))
}

fn access_list() -> Result<Id, Fault> {
    static DRIVER: OnceLock<Result<hid_t, Fault>> = OnceLock::new();
    let register =
        || layout::check().and_then(|()| check(unchecked!(H5FDregister(std::ptr::from_ref(&class()).cast()))));
    let driver = DRIVER.get_or_init(register).clone()?;
    let access = open!(H5Pcreate(*H5P_CLS_FILE_ACCESS));
    call!(H5Pset_driver(access.0, driver, std::ptr::null()));
    super::compat::allow_narrow_numbers(&access)?;
    Ok(access)
}

/// Many inputs are open at once, and each would fill 2 MiB of cache with heaps that are read once. So the cache starts
/// small, and grows soon where cells alternate between heaps.
fn input_access_list() -> Result<Id, Fault> {
    // SAFETY: zero is a valid value of each number, flag and enum in the struct.
    let (access, mut cache) = (access_list()?, unsafe { std::mem::zeroed::<H5AC_cache_config_t>() });
    cache.version = H5AC__CURR_CACHE_CONFIG_VERSION;
    call!(H5Pget_mdc_config(access.0, &mut cache));
    (cache.initial_size, cache.min_size, cache.max_size) = (320 << 10, 320 << 10, 8 << 20);
    // A heap may well rest for some of these short epochs, so the cache never shrinks.
    (cache.epoch_length, cache.decr_mode) = (200, H5C_cache_decr_mode::H5C_decr__off);
    (cache.lower_hr_threshold, cache.increment) = (0.98, 4.0);
    call!(H5Pset_mdc_config(access.0, &cache));
    Ok(access)
}

/// libhdf5's `H5FD_t`, followed by what is ours.
#[repr(C)]
struct DriverFile {
    /// Room to spare for the fields that libhdf5 fills in.
    public: [u64; 32],
    backing: Arc<Backing>,
}

type Unused = *const c_void;

/// libhdf5's `H5FD_class_t`.
#[repr(C)]
struct DriverClass {
    #[cfg(hdf5_1_14)]
    version_and_value: [c_uint; 2],
    name: *const c_char,
    largest_address: u64,
    close_degree: c_int,
    /// From `terminate` to `dxpl_free`.
    superblock_and_properties: [Unused; 11],
    open: unsafe extern "C" fn(*const c_char, c_uint, hid_t, u64) -> *mut DriverFile,
    close: unsafe extern "C" fn(*mut DriverFile) -> herr_t,
    compare: extern "C" fn(&DriverFile, &DriverFile) -> c_int,
    query: extern "C" fn(Option<&DriverFile>, Option<&mut c_ulong>) -> herr_t,
    get_type_map: Unused,
    allocate: extern "C" fn(&DriverFile, c_int, hid_t, u64) -> u64,
    free: Unused,
    get_allocated: extern "C" fn(&DriverFile, c_int) -> u64,
    set_allocated: extern "C" fn(&DriverFile, c_int, u64) -> herr_t,
    get_length: extern "C" fn(&DriverFile, c_int) -> u64,
    get_handle: Unused,
    read: unsafe extern "C" fn(&DriverFile, c_int, hid_t, u64, usize, *mut u8) -> herr_t,
    write: unsafe extern "C" fn(&DriverFile, c_int, hid_t, u64, usize, *const u8) -> herr_t,
    #[cfg(hdf5_1_14)]
    vectors_and_selections: [Unused; 4],
    flush: Unused,
    truncate: extern "C" fn(&DriverFile, hid_t, bool) -> herr_t,
    lock_and_unlock: [Unused; 2],
    #[cfg(hdf5_1_14)]
    delete_and_control: [Unused; 2],
    free_list_map: [c_int; 7],
}

const LARGEST_ADDRESS: u64 = i64::MAX as u64;
const UNDEFINED_ADDRESS: u64 = u64::MAX;

/// Values of `H5FD_mem_t`.
const SUPERBLOCK: c_int = 1;
const RAW_DATA: c_int = 3;
/// Keeps metadata and raw data apart, as libhdf5's own drivers do.
const FREE_LIST_MAP: [c_int; 7] = [SUPERBLOCK, SUPERBLOCK, SUPERBLOCK, RAW_DATA, RAW_DATA, SUPERBLOCK, SUPERBLOCK];

fn class() -> DriverClass {
    const NONE: Unused = std::ptr::null();
    DriverClass {
        // Driver numbers from 256 to 511 are free for private use.
        #[cfg(hdf5_1_14)]
        version_and_value: [1, 405],
        name: c"h5stitch".as_ptr(),
        largest_address: LARGEST_ADDRESS,
        close_degree: hdf5_sys::h5f::H5F_close_degree_t::H5F_CLOSE_WEAK as c_int,
        superblock_and_properties: [NONE; 11],
        open: open_handle,
        close,
        compare,
        query,
        get_type_map: NONE,
        allocate,
        free: NONE,
        get_allocated,
        set_allocated,
        get_length,
        get_handle: NONE,
        read,
        write,
        #[cfg(hdf5_1_14)]
        vectors_and_selections: [NONE; 4],
        flush: NONE,
        truncate,
        lock_and_unlock: [NONE; 2],
        #[cfg(hdf5_1_14)]
        delete_and_control: [NONE; 2],
        free_list_map: FREE_LIST_MAP,
    }
}

unsafe extern "C" fn open_handle(
    name: *const c_char,
    _flags: c_uint,
    _access: hid_t,
    _largest: u64,
) -> *mut DriverFile {
    // SAFETY: libhdf5 passes the name as a C string.
    let name = unsafe { CStr::from_ptr(name) };
    let backing = match OFFERED.with_borrow(Clone::clone) {
        Some((offered, backing)) if *offered == *name => Some(backing),
        _ => open_source(text::to_path(&text::from_bytes(name.to_bytes()))),
    };
    backing.map_or(std::ptr::null_mut(), |backing| Box::into_raw(Box::new(DriverFile { public: [0; 32], backing })))
}

unsafe extern "C" fn close(handle: *mut DriverFile) -> herr_t {
    // SAFETY: `open_handle` made this box, and libhdf5 closes a file once.
    drop(unsafe { Box::from_raw(handle) });
    0
}

/// Each opening stands alone, so that none sees what libhdf5 cached of an earlier state of the file.
extern "C" fn compare(a: &DriverFile, b: &DriverFile) -> c_int {
    Arc::as_ptr(&a.backing).cmp(&Arc::as_ptr(&b.backing)) as c_int
}

extern "C" fn query(handle: Option<&DriverFile>, features: Option<&mut c_ulong>) -> herr_t {
    const AGGREGATE_AND_ACCUMULATE_METADATA: c_ulong = 0x01 | 0x06;
    const SIEVE_RAW_DATA: c_ulong = 0x08;
    const AGGREGATE_RAW_DATA: c_ulong = 0x10;
    const FOR_ANY_OUTPUT: c_ulong = AGGREGATE_AND_ACCUMULATE_METADATA | SIEVE_RAW_DATA;

    if let Some(features) = features {
        *features = match handle.map(|handle| &handle.backing.role) {
            // Space for an aggregated chunk would not come from `allocate`.
            Some(Role::Output(_)) if handle.is_some_and(|handle| handle.backing.is_shared) => FOR_ANY_OUTPUT,
            Some(Role::Output(_)) => FOR_ANY_OUTPUT | AGGREGATE_RAW_DATA,
            Some(Role::VirtualSource(..)) => SIEVE_RAW_DATA,
            // The sieve would read under the lock.
            Some(Role::Input(_)) | None => 0,
        };
    }
    0
}

extern "C" fn allocate(handle: &DriverFile, kind: c_int, _transfer: hid_t, size: u64) -> u64 {
    let (backing, end) = (&handle.backing, get_allocated(handle, kind));
    let chosen = backing.state().next_chunk.take_if(|_| kind == RAW_DATA);
    let fits = end.saturating_add(size) <= LARGEST_ADDRESS;
    chosen.unwrap_or_else(|| if fits { backing.allocate(size, 1) } else { UNDEFINED_ADDRESS })
}

extern "C" fn get_allocated(handle: &DriverFile, _kind: c_int) -> u64 {
    handle.backing.allocated.load(Relaxed)
}

extern "C" fn set_allocated(handle: &DriverFile, _kind: c_int, end: u64) -> herr_t {
    handle.backing.allocated.store(end, Relaxed);
    0
}

extern "C" fn get_length(handle: &DriverFile, _kind: c_int) -> u64 {
    handle.backing.state().length
}

unsafe extern "C" fn read(
    handle: &DriverFile,
    kind: c_int,
    _transfer: hid_t,
    at: u64,
    size: usize,
    to: *mut u8,
) -> herr_t {
    if size == 0 || kind == RAW_DATA && handle.backing.defer_read(at, to.addr(), size) {
        return 0;
    }
    if let Some(reads) = &mut handle.backing.state().reads {
        reads.all.push(at..at + size as u64);
        // libhdf5 passes off global heaps as raw data.
        reads.of_heaps.extend((kind == RAW_DATA).then(|| at..at + size as u64));
    }
    // SAFETY: libhdf5 lends us room for `size` bytes. They may be uninitialised, so they are cleared first.
    let bytes = unsafe {
        to.write_bytes(0, size);
        std::slice::from_raw_parts_mut(to, size)
    };
    let backing = &handle.backing;
    let failure =
        backing.read(at, bytes, kind != RAW_DATA).and_then(|()| super::heaps::check(backing, at, bytes)).err();
    failure.map_or(0, |cause| {
        if let Role::VirtualSource(path, _) = &backing.role {
            note_source_fault(path, &cause);
        }
        backing.state().failure.get_or_insert(cause);
        -1
    })
}

unsafe extern "C" fn write(
    handle: &DriverFile,
    _kind: c_int,
    _transfer: hid_t,
    at: u64,
    size: usize,
    from: *const u8,
) -> herr_t {
    if size > 0 {
        // SAFETY: libhdf5 passes `size` bytes to be written.
        handle.backing.write(at, unsafe { std::slice::from_raw_parts(from, size) });
    }
    0
}

extern "C" fn truncate(handle: &DriverFile, _transfer: hid_t, _closing: bool) -> herr_t {
    if handle.backing.is_output() {
        handle.backing.set_length(handle.backing.allocated.load(Relaxed));
    }
    0
}
