//! Checks the sources of virtual and external datasets. libhdf5 reads a missing one as fill values, without a word.

use std::path::{Path, PathBuf};

use hdf5_sys::h5d::{H5D_layout_t, H5Dget_create_plist, H5Dget_space, H5Dopen2};
use hdf5_sys::h5p::*;
use hdf5_sys::h5s::{H5S_sel_type, H5Sget_select_npoints, H5Sget_select_type};

use super::handle::{Id, call, fetch_string, from_buffer, open, to_c, unchecked};
use super::{Fault, Input, space};
use crate::base::{names, text};
use crate::model::{HashMap, Region};

const DEEPEST_SOURCE: usize = 8;

pub fn check_virtual(properties: &Id, file: &Path) -> Result<(), Fault> {
    check_mappings(properties, file, &mut HashMap::default(), 0)
}

/// The shape of each source that was found whole, by file and path.
type Checked = HashMap<(PathBuf, String), Region>;

fn check_mappings(properties: &Id, holder: &Path, checked: &mut Checked, depth: usize) -> Result<(), Fault> {
    if depth > DEEPEST_SOURCE {
        return Err("its virtual sources lead round in a circle".into());
    }
    let mut count = 0;
    call!(H5Pget_virtual_count(properties.0, &mut count));
    for index in 0..count {
        let name = fetch_string(|to, size| unchecked!(H5Pget_virtual_filename(properties.0, index, to, size)))?;
        let path = fetch_string(|to, size| unchecked!(H5Pget_virtual_dsetname(properties.0, index, to, size)))?;
        let target = open!(H5Pget_virtual_vspace(properties.0, index));
        // A name with a block number stands for as many sources as there are, so the first one must exist.
        let numbered = [&name, &path].iter().any(|text| text.contains("%b"));
        let [name, path] = [name, path].map(|text| text.replace("%b", "0").replace("%%", "%"));
        let wanted = unchecked!(H5Sget_select_npoints(target.0));
        if wanted == 0 {
            continue;
        }
        let fault = |cause: Fault| format!("its virtual source {path} in {name} cannot be read: {cause}");
        let key = (locate(&name, holder).ok_or_else(|| fault("there is no such file".into()))?, path.clone());
        if !checked.contains_key(&key) {
            let whole = check_source(&key.0, &path, checked, depth).map_err(fault)?;
            checked.insert(key.clone(), whole);
        }
        let (whole, taken) = (&checked[&key], open!(H5Pget_virtual_srcspace(properties.0, index)));
        let too_small = match space::selection_end(&taken) {
            _ if wanted < 0 || numbered => false,
            Some(end) => end.len() != whole.axes() || !whole.contains(&Region::whole(&end)),
            None => {
                unchecked!(H5Sget_select_type(taken.0)) == H5S_sel_type::H5S_SEL_ALL && whole.cells() < wanted as u64
            }
        };
        if too_small {
            return Err(fault(format!("it holds only the cells {whole}")));
        }
    }
    Ok(())
}

fn check_source(file: &Path, path: &str, checked: &mut Checked, depth: usize) -> Result<Region, Fault> {
    let source = Input::open(file).map_err(|error| error.message().to_owned())?.open_in_library()?;
    let dataset = open!(H5Dopen2(source.0, to_c(path)?.as_ptr(), H5P_DEFAULT));
    let properties = open!(H5Dget_create_plist(dataset.0));
    if unchecked!(H5Pget_layout(properties.0)) == H5D_layout_t::H5D_VIRTUAL {
        check_mappings(&properties, file, checked, depth + 1)?;
    }
    let (shape, _) = space::extent(&open!(H5Dget_space(dataset.0)))?.ok_or("it holds nothing")?;
    Ok(Region::whole(&shape))
}

/// Looks where libhdf5 does: at an absolute name, then beside the file that holds the mapping, then in the
/// working folder.
fn locate(name: &str, holder: &Path) -> Option<PathBuf> {
    if name == "." {
        return Some(holder.to_owned());
    }
    let name = text::to_path(name);
    let relative = if name.is_absolute() { Path::new(name.file_name()?) } else { &name };
    let places = [
        name.is_absolute().then(|| name.clone()),
        Some(holder.with_file_name(relative)),
        ran_here(holder).then(|| relative.into()),
    ];
    places.into_iter().flatten().find(|place| place.exists())
}

/// In a working folder that is not above the part, a file of the name that it gives would be another run's.
fn ran_here(part: &Path) -> bool {
    names::real_folder(part).starts_with(names::real(Path::new("")))
}

/// Checks that the raw files hold `bytes` in all, and says whether their names are relative to the part's folder.
/// libhdf5 takes them to be relative to the working one, which is rarely where the simulation ran.
pub fn find_external(properties: &Id, part: &Path, bytes: u64) -> Result<bool, Fault> {
    let check = |folder: &Path| {
        let mut left = bytes;
        for index in 0..call!(H5Pget_external_count(properties.0)) {
            let (name, offset, size) = external_file(properties, index)?;
            let (file, needed) = (folder.join(text::to_path(&name)), size.min(left));
            let fault =
                |cause: &dyn std::fmt::Display| format!("its external file {} cannot be read: {cause}", file.display());
            if needed > 0 {
                let length = crate::base::sys::open_to_read(&file).map_err(|cause| fault(&cause))?.1.len();
                if length < offset.saturating_add(needed) {
                    return Err(fault(&format_args!("it is cut short at {length} bytes")));
                }
            }
            left -= needed;
        }
        Ok(())
    };
    let is_here = || ran_here(part) && check(Path::new("")).is_ok();
    check(names::folder_of(part)).map(|()| true).or_else(|fault: Fault| is_here().then_some(false).ok_or(fault))
}

/// The name of one of a dataset's raw files, and the offset and size of the bytes in it.
pub fn external_file(properties: &Id, index: i32) -> Result<(String, u64, u64), Fault> {
    let (mut name, mut offset, mut size) = ([0_u8; 4096], 0, 0);
    call!(H5Pget_external(properties.0, index as _, name.len(), name.as_mut_ptr().cast(), &mut offset, &mut size));
    Ok((from_buffer(&name), offset as u64, size))
}
