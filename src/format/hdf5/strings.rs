//! Moves variable-length strings in bulk, outside libhdf5's lock.
//!
//! In a file, such a string is a [`Descriptor`] that points into a heap. libhdf5 follows the descriptors one at a time.
//! Here it only copies them, whatever the dataset's layout and filters, and we read and write the heaps.

use std::ffi::c_void;
use std::io;
use std::sync::OnceLock;

use hdf5_sys::h5::herr_t;
use hdf5_sys::h5d::{H5D_layout_t, H5Dget_create_plist};
use hdf5_sys::h5f::H5Fget_create_plist;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::{H5Pget_layout, H5Pget_sizes};
use hdf5_sys::h5t::{H5T_cdata_t, H5T_cmd_t, H5T_pers_t, H5Tequal, H5Tget_size, H5Tregister};
use smallvec::SmallVec;

use super::backing::Backing;
use super::handle::{Id, call, open, unchecked};
use super::heaps::{self, Heap, Packer};
use super::{Fault, locked, types};
use crate::model::{Datatype, Padding, Value};

/// For fewer strings, libhdf5 is faster, since it caches heaps between calls.
pub const FEWEST_STRINGS: u64 = 256;

/// A string as its dataset stores it. The numbers are little-endian, and all zeros stand for a string never set.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Descriptor {
    length: [u8; 4],
    /// Counted from the end of the user block.
    heap: [u8; 8],
    index: [u8; 4],
}

static DESCRIPTOR_TYPE: OnceLock<Result<Id, Fault>> = OnceLock::new();

/// The type in memory with which libhdf5 reads and writes the descriptors themselves. Call it under the lock.
pub fn descriptor_type() -> Result<&'static Id, Fault> {
    let register = || {
        let opaque = types::build(&Datatype::Opaque { size: size_of::<Descriptor>(), tag: "h5stitch string".into() })?;
        let text = types::build(&Datatype::Text { size: None, padding: Padding::NullTerminated, utf8: false })?;
        for (from, to) in [(&text, &opaque), (&opaque, &text)] {
            call!(H5Tregister(H5T_pers_t::H5T_PERS_SOFT, c"h5stitch".as_ptr(), from.0, to.0, Some(keep_bytes)));
        }
        Ok(opaque)
    };
    DESCRIPTOR_TYPE.get_or_init(register).as_ref().map_err(Clone::clone)
}

/// A conversion that changes nothing. It declines all types but ours, since a host may share our libhdf5.
extern "C" fn keep_bytes(
    from: hid_t,
    to: hid_t,
    request: *mut H5T_cdata_t,
    _count: usize,
    _stride: usize,
    _background_stride: usize,
    _elements: *mut c_void,
    _background: *mut c_void,
    _transfer: hid_t,
) -> herr_t {
    // SAFETY: libhdf5 passes its record of this conversion.
    if unsafe { (*request).command } != H5T_cmd_t::H5T_CONV_INIT {
        return 0;
    }
    let Some(Ok(ours)) = DESCRIPTOR_TYPE.get() else { return -1 };
    // SAFETY: libhdf5 checks identifiers itself, and lets a callback call it.
    let is_ours =
        unsafe { H5Tget_size(from) == H5Tget_size(to) && (H5Tequal(from, ours.0) > 0 || H5Tequal(to, ours.0) > 0) };
    if is_ours { 0 } else { -1 }
}

/// Whether a dataset of strings has [`Descriptor`]s that point into its own file.
pub fn has_descriptors(file: &Id, dataset: &Id) -> Result<bool, Fault> {
    locked(|| {
        let (of_file, of_dataset) = (open!(H5Fget_create_plist(file.0)), open!(H5Dget_create_plist(dataset.0)));
        let (mut address_size, mut length_size) = (0, 0);
        call!(H5Pget_sizes(of_file.0, &mut address_size, &mut length_size));
        let is_virtual = unchecked!(H5Pget_layout(of_dataset.0)) == H5D_layout_t::H5D_VIRTUAL;
        Ok((address_size, length_size) == (8, 8) && !is_virtual)
    })
}

/// The strings that descriptors point to, in a file with a user block of `base` bytes. `None` if any is not there.
pub fn follow(descriptors: &[Descriptor], backing: &Backing, base: u64) -> io::Result<Option<Vec<Value>>> {
    let mut by_heap: Vec<(u64, usize)> = descriptors.iter().map(|one| u64::from_le_bytes(one.heap)).zip(0..).collect();
    by_heap.sort_by_key(|&(address, _)| address);
    let (mut values, mut heap) = (vec![Value::Null; descriptors.len()], Heap::default());
    for cells in by_heap.chunk_by(|a, b| a.0 == b.0).filter(|cells| cells[0].0 != 0) {
        heap.load(backing, base.saturating_add(cells[0].0))?;
        for &(_, cell) in cells {
            let [length, index] = [descriptors[cell].length, descriptors[cell].index].map(u32::from_le_bytes);
            let Some(text) = heap.object(index).filter(|text| text.len() == length as usize) else { return Ok(None) };
            // libhdf5 hands out C strings, which end at the first null.
            values[cell] = Value::Bytes(SmallVec::from_slice(&text[..memchr::memchr(0, text).unwrap_or(text.len())]));
        }
    }
    Ok(Some(values))
}

/// Strings as heaps, with a descriptor for each.
pub struct Packed {
    pub heaps: Vec<u8>,
    descriptors: Vec<Descriptor>,
}

impl Packed {
    /// `None` unless the values are strings, and fill a heap.
    pub fn new(values: &[Value]) -> Option<Self> {
        let stored_size = |value: &Value| match value {
            Value::Bytes(text) if u32::try_from(text.len()).is_ok() => Some(heaps::stored_size(text)),
            Value::Null => Some(0),
            _ => None,
        };
        let total = values.iter().map(stored_size).sum::<Option<usize>>()?;
        let mut packer = (total >= heaps::SMALLEST_HEAP).then(|| Packer::new(total))?;
        let pack = |value: &Value| {
            let Value::Bytes(text) = value else { return Descriptor::default() };
            let (heap, index) = packer.add(text);
            let [length, index] = [text.len() as u32, index.into()].map(u32::to_le_bytes);
            Descriptor { length, heap: heap.to_le_bytes(), index }
        };
        let descriptors = values.iter().map(pack).collect();
        Some(Self { heaps: packer.finish(), descriptors })
    }

    /// The descriptors, once the heaps are at `address`.
    pub fn descriptors(mut self, address: u64) -> Vec<Descriptor> {
        for descriptor in self.descriptors.iter_mut().filter(|descriptor| descriptor.index != [0; 4]) {
            descriptor.heap = (address + u64::from_le_bytes(descriptor.heap)).to_le_bytes();
        }
        self.descriptors
    }
}
