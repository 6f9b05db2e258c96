//! Dataspaces and selections.

use std::ptr::null;

use hdf5_sys::h5s::*;
use smallvec::smallvec;

use super::Fault;
use super::handle::{Id, call, open, unchecked};
use crate::model::{Dims, Region, Selection};

/// A space's shape and maximum shape; `None` for the null space.
pub fn extent(space: &Id) -> Result<Option<(Dims, Dims)>, Fault> {
    let axes = call!(H5Sget_simple_extent_ndims(space.0)) as usize;
    if axes == 0 && unchecked!(H5Sget_simple_extent_type(space.0)) == H5S_class_t::H5S_NULL {
        return Ok(None);
    }
    let (mut shape, mut max_shape): (Dims, Dims) = (smallvec![0; axes], smallvec![0; axes]);
    call!(H5Sget_simple_extent_dims(space.0, shape.as_mut_ptr(), max_shape.as_mut_ptr()));
    Ok(Some((shape, max_shape)))
}

pub fn create(shape: Option<&[u64]>, max_shape: Option<&[u64]>) -> Result<Id, Fault> {
    Ok(match shape {
        None => open!(H5Screate(H5S_class_t::H5S_NULL)),
        Some([]) => open!(H5Screate(H5S_class_t::H5S_SCALAR)),
        Some(shape) => {
            assert!(max_shape.is_none_or(|limits| limits.len() == shape.len()));
            open!(H5Screate_simple(shape.len() as _, shape.as_ptr(), max_shape.map_or(null(), <[_]>::as_ptr)))
        }
    })
}

/// The spaces in memory and in the file for a transfer of one region of a dataset.
pub fn for_transfer(dataset: &Id, region: &Region) -> Result<(Id, Id), Fault> {
    let in_file = open!(hdf5_sys::h5d::H5Dget_space(dataset.0));
    check_axes(&in_file, region.axes())?;
    if region.axes() > 0 {
        add_box(&in_file, H5S_seloper_t::H5S_SELECT_SET, region)?;
    }
    Ok((create(Some(&region.shape()), None)?, in_file))
}

/// libhdf5 reads as many coordinates as the space has axes, however many it is given.
pub fn check_axes(space: &Id, axes: usize) -> Result<(), Fault> {
    let actual = call!(H5Sget_simple_extent_ndims(space.0)) as usize;
    if actual == axes { Ok(()) } else { Err(format!("it has {actual} axes where {axes} were expected")) }
}

fn add_box(space: &Id, operation: H5S_seloper_t, region: &Region) -> Result<(), Fault> {
    assert_eq!(region.start.len(), region.end.len());
    check_axes(space, region.axes())?;
    let ones: Dims = smallvec![1; region.axes()];
    call!(H5Sselect_hyperslab(
        space.0,
        operation,
        region.start.as_ptr(),
        null(),
        ones.as_ptr(),
        region.shape().as_ptr()
    ));
    Ok(())
}

pub fn selection(space: &Id) -> Result<Selection, Fault> {
    let shape = extent(space)?.map(|(shape, _)| shape).unwrap_or_default();
    let axes = shape.len();
    Ok(match unchecked!(H5Sget_select_type(space.0)) {
        H5S_sel_type::H5S_SEL_ALL => Selection::Boxes(vec![Region::whole(&shape)]),
        H5S_sel_type::H5S_SEL_POINTS if axes > 0 => {
            let count = call!(H5Sget_select_elem_npoints(space.0)) as u64;
            let mut points = vec![0; count as usize * axes];
            call!(H5Sget_select_elem_pointlist(space.0, 0, count, points.as_mut_ptr()));
            Selection::Points(points.chunks(axes).map(Dims::from_slice).collect())
        }
        H5S_sel_type::H5S_SEL_HYPERSLABS if axes > 0 => {
            let count = call!(H5Sget_select_hyper_nblocks(space.0)) as u64;
            let mut corners = vec![0; count as usize * 2 * axes];
            call!(H5Sget_select_hyper_blocklist(space.0, 0, count, corners.as_mut_ptr()));
            let region = |corners: &[u64]| {
                let (first, last) = corners.split_at(axes);
                Region { start: Dims::from_slice(first), end: last.iter().map(|at| at + 1).collect() }
            };
            Selection::Boxes(corners.chunks(2 * axes).map(region).collect())
        }
        _ => Selection::Boxes(Vec::new()),
    })
}

pub fn select(space: &Id, selection: &Selection) -> Result<(), Fault> {
    match selection {
        Selection::Boxes(boxes) if boxes.iter().all(|region| region.axes() > 0) => {
            call!(H5Sselect_none(space.0));
            boxes.iter().try_for_each(|region| add_box(space, H5S_seloper_t::H5S_SELECT_OR, region))?;
        }
        Selection::Points(points) => {
            points.iter().try_for_each(|point| check_axes(space, point.len()))?;
            let flat: Vec<u64> = points.iter().flatten().copied().collect();
            call!(H5Sselect_elements(space.0, H5S_seloper_t::H5S_SELECT_SET, points.len(), flat.as_ptr()));
        }
        _ => {}
    }
    Ok(())
}

/// One past the last selected cell on each axis, if the selection is a bounded hyperslab.
pub fn selection_end(space: &Id) -> Option<Dims> {
    let axes = usize::try_from(unchecked!(H5Sget_simple_extent_ndims(space.0))).ok()?;
    let (mut first, mut last): (Dims, Dims) = (smallvec![0; axes], smallvec![0; axes]);
    let bounded = unchecked!(H5Sget_select_type(space.0)) == H5S_sel_type::H5S_SEL_HYPERSLABS
        && unchecked!(H5Sget_select_bounds(space.0, first.as_mut_ptr(), last.as_mut_ptr())) >= 0;
    last.iter().map(|at| at.checked_add(1)).collect::<Option<Dims>>().filter(|_| bounded)
}
