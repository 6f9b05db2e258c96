//! References, between addresses in one file and paths that hold in any.

use hdf5_sys::h5d::{H5Dget_space, H5Dopen2};
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5r::*;

use super::handle::{Id, call, open, to_c};
use super::{Fault, space};
use crate::model::{HashMap, Reference, ReferenceKind, Selection, Value};

#[cfg(hdf5_1_12)]
const KINDS: (H5R_type_t, H5R_type_t) = (H5R_OBJECT1, H5R_DATASET_REGION1);
#[cfg(not(hdf5_1_12))]
const KINDS: (H5R_type_t, H5R_type_t) = (H5R_OBJECT, H5R_DATASET_REGION);

/// A file, and the path of the object at each address in it.
#[derive(Clone, Copy)]
pub struct Targets<'a> {
    pub file: &'a Id,
    pub paths: &'a HashMap<u64, String>,
}

/// A reference whose object has no name any more becomes null: there is nothing to point to.
///
/// # Safety
/// `element` is a reference of this kind that libhdf5 has read into memory, and it is not used again.
pub unsafe fn take(kind: ReferenceKind, element: &[u8], targets: Targets) -> Result<Value, Fault> {
    if element.iter().all(|&byte| byte == 0) {
        return Ok(Value::Null);
    }
    let (file, raw) = (targets.file.0, element.as_ptr());
    let (address, selection) = match kind {
        ReferenceKind::Object => (u64::from_ne_bytes(element.as_chunks().0[0]), Selection::Object),
        ReferenceKind::Region => super::locked(|| {
            let object = open!(H5Rdereference2(file, H5P_DEFAULT, KINDS.1, raw.cast()));
            let region = open!(H5Rget_region(file, KINDS.1, raw.cast()));
            Ok::<_, Fault>((super::compat::locate(&object)?.1, space::selection(&region)?))
        })?,
        // SAFETY: the caller promises a live reference, and gives it up.
        ReferenceKind::Any => super::locked(|| unsafe {
            let found = any::take(element, targets.file);
            release(element);
            found
        })?,
    };
    let path = targets.paths.get(&address).cloned();
    Ok(path.map_or(Value::Null, |path| Value::Reference(Box::new(Reference { path, selection }))))
}

pub fn put(kind: ReferenceKind, reference: &Reference, file: &Id, element: &mut [u8]) -> Result<(), Fault> {
    let path = to_c(&reference.path)?;
    let region = match &reference.selection {
        Selection::Object | Selection::Attribute(_) => None,
        selection => {
            let dataset = open!(H5Dopen2(file.0, path.as_ptr(), H5P_DEFAULT));
            let region = open!(H5Dget_space(dataset.0));
            space::select(&region, selection)?;
            Some(region)
        }
    };
    // The element may be a member of a packed compound, and libhdf5 expects alignment.
    let mut aligned = [0_u64; 8];
    match (kind, region) {
        (ReferenceKind::Any, region) => any::create(file, &path, &reference.selection, region, &mut aligned)?,
        (_, None) => _ = call!(H5Rcreate(aligned.as_mut_ptr().cast(), file.0, path.as_ptr(), KINDS.0, -1)),
        (_, Some(region)) => {
            _ = call!(H5Rcreate(aligned.as_mut_ptr().cast(), file.0, path.as_ptr(), KINDS.1, region.0))
        }
    }
    element.copy_from_slice(&aligned.map(u64::to_ne_bytes).as_flattened()[..element.len()]);
    Ok(())
}

pub use any::release;

/// The references that 1.12 added.
#[cfg(hdf5_1_12)]
mod any {
    use super::*;
    use crate::format::hdf5::compat::locate;
    use crate::format::hdf5::handle::{fetch_string, unchecked};

    fn aligned(element: &[u8]) -> H5R_ref_t {
        assert_eq!(element.len(), size_of::<H5R_ref_t>());
        // SAFETY: the element is long enough, and the type is a union of plain bytes.
        unsafe { element.as_ptr().cast::<H5R_ref_t>().read_unaligned() }
    }

    /// # Safety
    /// `element` is a reference from libhdf5 that has not been released.
    pub unsafe fn take(element: &[u8], file: &Id) -> Result<(u64, Selection), Fault> {
        let reference = &mut aligned(element);
        let (holder, address) = locate(&open!(H5Ropen_object(reference, H5P_DEFAULT, H5P_DEFAULT)))?;
        if holder != locate(file)?.0 {
            return Err("it holds a reference into another file".into());
        }
        let selection = match unchecked!(H5Rget_type(reference)) {
            H5R_ATTR => {
                Selection::Attribute(fetch_string(|to, size| unchecked!(H5Rget_attr_name(reference, to, size)))?)
            }
            H5R_DATASET_REGION1 | H5R_DATASET_REGION2 => {
                space::selection(&open!(H5Ropen_region(reference, H5P_DEFAULT, H5P_DEFAULT)))?
            }
            _ => Selection::Object,
        };
        Ok((address, selection))
    }

    pub fn create(
        file: &Id,
        path: &std::ffi::CStr,
        selection: &Selection,
        region: Option<Id>,
        to: &mut [u64; 8],
    ) -> Result<(), Fault> {
        let (file, path, to) = (file.0, path.as_ptr(), to.as_mut_ptr().cast());
        match (selection, region) {
            (Selection::Attribute(name), _) => call!(H5Rcreate_attr(file, path, to_c(name)?.as_ptr(), H5P_DEFAULT, to)),
            (_, Some(region)) => call!(H5Rcreate_region(file, path, region.0, H5P_DEFAULT, to)),
            (_, None) => call!(H5Rcreate_object(file, path, H5P_DEFAULT, to)),
        };
        Ok(())
    }

    /// Frees what libhdf5 holds for a reference in memory.
    ///
    /// # Safety
    /// As for [`take`].
    pub unsafe fn release(element: &[u8]) {
        unchecked!(H5Rdestroy(&mut aligned(element)));
    }
}

/// An older libhdf5 opens no dataset or attribute of this type.
#[cfg(not(hdf5_1_12))]
mod any {
    use super::*;

    pub unsafe fn take(_: &[u8], _: &Id) -> Result<(u64, Selection), Fault> {
        crate::format::hdf5::compat::any_reference_type().map(|_| (0, Selection::Object))
    }

    pub fn create(_: &Id, _: &std::ffi::CStr, _: &Selection, _: Option<Id>, _: &mut [u64; 8]) -> Result<(), Fault> {
        crate::format::hdf5::compat::any_reference_type().map(drop)
    }

    pub unsafe fn release(_: &[u8]) {}
}
