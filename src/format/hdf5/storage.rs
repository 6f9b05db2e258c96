//! Finds where a dataset's bytes are.

use std::sync::Arc;

use hdf5_sys::h5d::*;
use hdf5_sys::h5p::*;
use hdf5_sys::h5z::H5Z_FLAG_OPTIONAL;
use smallvec::smallvec;

use super::handle::{Id, call, from_buffer, open, unchecked};
use super::{Fault, Input, sources, values};
use crate::model::{Array, Creation, Dataset, Dims, Filter, Region, Storage};

/// Fills in a dataset's creation properties and storage, and says whether the order of its attributes is tracked.
///
/// # Safety
/// `dataset` has the shape of the dataset `id`, and its type describes `type_id`.
pub unsafe fn describe(id: &Id, type_id: &Id, input: &Input, dataset: &mut Dataset) -> Result<bool, Fault> {
    let offset = contiguous_offset(id, dataset, input)?;
    let properties = open!(H5Dget_create_plist(id.0));
    // SAFETY: the caller promises that the types agree.
    let fill = unsafe { fill_value(&properties, type_id, dataset)? };
    let mut creation = Creation { fill, ..Creation::default() };
    dataset.storage = match unchecked!(H5Pget_layout(properties.0)) {
        H5D_layout_t::H5D_CHUNKED => {
            let mut chunk: Dims = smallvec![0; dataset.shape.len()];
            let axes = call!(H5Pget_chunk(properties.0, chunk.len() as _, chunk.as_mut_ptr()));
            let bytes = Region::whole(&chunk).cells().saturating_mul(dataset.datatype.size() as u64);
            if axes as usize != chunk.len() || bytes == 0 || bytes > u32::MAX.into() {
                return Err(format!("its chunks of shape {chunk:?} are damaged, or larger than 4 GiB"));
            }
            creation.filters = (0..call!(H5Pget_nfilters(properties.0)))
                .map(|n| filter(&properties, n as _))
                .collect::<Result<_, _>>()?;
            let mut options = 0;
            call!(H5Pget_chunk_opts(properties.0, &mut options));
            let edges_unfiltered = options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS != 0;
            let storage = if edges_unfiltered { Storage::Indirect } else { list_chunks(id, dataset, &chunk, input)? };
            creation.chunk = Some(chunk);
            storage
        }
        _ if dataset.is_empty() && dataset.max_shape.is_none() => Storage::Unallocated,
        H5D_layout_t::H5D_VIRTUAL => {
            sources::check_virtual(&properties, &input.path).map_or_else(Storage::Broken, |()| Storage::Indirect)
        }
        H5D_layout_t::H5D_CONTIGUOUS if call!(H5Pget_external_count(properties.0)) > 0 => {
            let found = sources::find_external(&properties, &input.path, dataset.bytes());
            found.map_or_else(Storage::Broken, |beside_part| Storage::External { beside_part })
        }
        H5D_layout_t::H5D_CONTIGUOUS if address(id, input).is_none() => Storage::Unallocated,
        _ => offset.map_or(Storage::Indirect, Storage::Contiguous),
    };
    if creation.fill.is_some() && !matches!(dataset.storage, Storage::Contiguous(_)) {
        let mut fill_time = H5D_FILL_TIME_IFSET;
        call!(H5Pget_fill_time(properties.0, &mut fill_time));
        creation.never_fills = fill_time == H5D_FILL_TIME_NEVER;
    }
    dataset.creation = Arc::new(creation);
    orders_attributes(&properties)
}

pub fn orders_attributes(properties: &Id) -> Result<bool, Fault> {
    let mut order = 0;
    call!(H5Pget_attr_creation_order(properties.0, &mut order));
    Ok(order & H5P_CRT_ORDER_TRACKED != 0)
}

/// Behind a user block, the "undefined" offset of a dataset without storage wraps round to just before its end.
fn address(id: &Id, input: &Input) -> Option<u64> {
    Some(unchecked!(H5Dget_offset(id.0))).filter(|offset| (input.base..u64::MAX).contains(offset))
}

fn contiguous_offset(id: &Id, dataset: &Dataset, input: &Input) -> Result<Option<u64>, Fault> {
    let bytes = dataset.bytes();
    let is_plain = || bytes > 0 && dataset.datatype.is_flat() && unchecked!(H5Dget_storage_size(id.0)) == bytes;
    let offset = address(id, input).filter(|_| is_plain());
    offset.map(|offset| check_inside(offset, bytes, input).map(|()| offset)).transpose()
}

fn check_inside(offset: u64, bytes: u64, input: &Input) -> Result<(), Fault> {
    let (end, size) = (offset.saturating_add(bytes), input.stamp.size);
    if end <= size { Ok(()) } else { Err(format!("the file is cut short at {size} bytes, and the data ends at {end}")) }
}

/// # Safety
/// The type of `dataset` describes `type_id`.
unsafe fn fill_value(properties: &Id, type_id: &Id, dataset: &Dataset) -> Result<Option<Array>, Fault> {
    let mut state = H5D_FILL_VALUE_DEFAULT;
    call!(H5Pfill_value_defined(properties.0, &mut state));
    if state != H5D_FILL_VALUE_USER_DEFINED || dataset.datatype.has_references() {
        return Ok(None);
    }
    let read = |to| Ok(_ = call!(H5Pget_fill_value(properties.0, type_id.0, to)));
    // SAFETY: libhdf5 writes one element of `type_id`.
    let data = unsafe { values::read(&dataset.datatype, 1, None, read)? };
    Ok(Some(Array { datatype: dataset.datatype.clone(), shape: Some(Dims::new()), data }))
}

fn filter(properties: &Id, index: u32) -> Result<Filter, Fault> {
    // libhdf5 takes a larger capacity for an uninitialised variable.
    const MOST_PARAMETERS: usize = 256;
    let (mut flags, mut count, mut name) = (0, MOST_PARAMETERS, [0_u8; 257]);
    let mut parameters = vec![0; MOST_PARAMETERS];
    let (to, length) = (parameters.as_mut_ptr(), name.len() - 1);
    let id = call!(H5Pget_filter2(
        properties.0,
        index,
        &mut flags,
        &mut count,
        to,
        length,
        name.as_mut_ptr().cast(),
        std::ptr::null_mut()
    ));
    // libhdf5 works out the parameters of n-bit anew for each dataset, and those of a compound type are many.
    if count > MOST_PARAMETERS && id != hdf5_sys::h5z::H5Z_FILTER_NBIT {
        return Err(format!("its filter {id} has {count} parameters, and libhdf5 hands out {MOST_PARAMETERS}"));
    }
    parameters.truncate(count);
    parameters.shrink_to_fit();
    Ok(Filter { id: id as u32, name: from_buffer(&name), parameters, optional: flags & H5Z_FLAG_OPTIONAL != 0 })
}

/// Before 1.14 there is no iterator, and before 1.14.4 its addresses leave out the user block.
#[cfg(not(hdf5_1_14_4))]
fn list_chunks(_: &Id, _: &Dataset, _: &[u64], _: &Input) -> Result<Storage, Fault> {
    Ok(Storage::UnlistedChunks)
}

#[cfg(hdf5_1_14_4)]
fn list_chunks(id: &Id, dataset: &Dataset, chunk: &[u64], input: &Input) -> Result<Storage, Fault> {
    use std::ffi::{c_int, c_uint, c_void};

    use crate::model::{StoredChunk, UNLIMITED, chunk_index};

    struct Table<'a>(&'a [u64], &'a [u64], Vec<StoredChunk>);
    unsafe extern "C" fn add(
        start: *const u64,
        skipped_filters: c_uint,
        offset: u64,
        size: u64,
        table: *mut c_void,
    ) -> c_int {
        // SAFETY: this is the table that was given to the iterator, and nothing else uses it meanwhile.
        let Table(shape, chunk, chunks) = unsafe { &mut *table.cast::<Table>() };
        // SAFETY: libhdf5 passes one coordinate per axis.
        let start = unsafe { std::slice::from_raw_parts(start, shape.len()) };
        if start.iter().zip(*shape).all(|(at, length)| at < length) {
            chunks.push(StoredChunk { index: chunk_index(shape, chunk, start), offset, size, skipped_filters });
        }
        0
    }

    // The newer formats index a dataset with one unlimited axis in an array that has this axis first, and the
    // iterator does not put it back.
    let mut index = H5D_CHUNK_IDX_BTREE;
    call!(H5Dget_chunk_index_type(id.0, &mut index));
    let unlimited = dataset.max_shape.iter().flatten().enumerate().filter(|(_, limit)| **limit == UNLIMITED);
    if index != H5D_CHUNK_IDX_BTREE && matches!(itertools::Itertools::exactly_one(unlimited), Ok((1.., _))) {
        return Ok(Storage::UnlistedChunks);
    }
    let mut table = Table(&dataset.shape, chunk, Vec::new());
    call!(H5Dchunk_iter(id.0, H5P_DEFAULT, Some(add), (&raw mut table).cast()));
    let mut chunks = table.2;
    chunks.iter().try_for_each(|stored| check_inside(stored.offset, stored.size, input))?;
    chunks.sort_unstable_by_key(|stored| stored.index);
    if chunks.windows(2).any(|pair| pair[0].index == pair[1].index) {
        return Err("its index of chunks is damaged: it lists one twice".into());
    }
    chunks.shrink_to_fit();
    Ok(Storage::Chunks(chunks))
}
