//! Reads a file's tree, types and attributes through libhdf5.

use std::ffi::{CString, c_char, c_void};
use std::sync::Arc;

use hdf5_sys::h5::{H5_index_t::H5_INDEX_NAME, H5_iter_order_t::H5_ITER_NATIVE, herr_t};
use hdf5_sys::h5a::*;
use hdf5_sys::h5d::{H5Dget_space, H5Dget_type};
use hdf5_sys::h5g::{H5Gget_create_plist, H5Gopen2};
use hdf5_sys::h5i::{H5I_type_t, H5Iget_type, hid_t};
use hdf5_sys::h5o::H5Oget_comment;
use hdf5_sys::h5p::{H5P_CRT_ORDER_TRACKED, H5P_DEFAULT, H5Pget_link_creation_order};
use hdf5_sys::h5t::H5Tcommitted;

use super::descriptions::{KnownDescriptions, Targets as KnownTargets, end_of_cells};
use super::handle::{Id, buffer, call, fetch_string, open, to_c, unchecked};
use super::headers::{self, Metadata};
use super::references::Targets;
use super::types::KnownTypes;
use super::{Fault, Input, compat, links, locked, space, storage, values};
use crate::base::error::Result;
use crate::base::text;
use crate::model::{Array, Attribute, Dataset, HashMap, IndexSet, Kind, Object, Region, Storage, Tree, path};

const DEEPEST_GROUP: usize = 256;
/// So many objects are kept open until their references can be read. Opening a dataset again costs more than its attributes.
const MOST_KEPT_OPEN: usize = 256;
const MOST_BYTES: u64 = 1 << 60;
const LARGEST_ELEMENT: usize = 64 << 20;

/// What earlier files have shown.
#[derive(Default)]
pub struct KnownObjects {
    types: KnownTypes,
    descriptions: KnownDescriptions,
}

pub fn describe(input: &Input, KnownObjects { types, descriptions }: &mut KnownObjects) -> Result<Tree, Fault> {
    descriptions.begin_file();
    input.backing.state().reads = Some(Default::default());
    locked(|| {
        let mut walk = Walk {
            input,
            file: &input.open_in_library()?,
            types,
            descriptions,
            described: Vec::new(),
            described_bytes: 0,
            recalled: Vec::new(),
            paths: IndexSet::default(),
            objects: Vec::new(),
            by_address: HashMap::default(),
            unnamed_types: HashMap::default(),
            unfinished: Vec::new(),
        };
        walk.all()?;
        let mut user_block = buffer(input.base, 1)?;
        input.backing.read(0, &mut user_block, false).map_err(|cause| cause.to_string())?;
        let tree = Tree {
            user_block,
            paths: Arc::new(walk.paths),
            objects: walk.objects,
            dimensions: Arc::default(),
            classic: None,
            uncounted_records: 0,
        };
        super::netcdf4::from_scales(tree)
    })
}

/// One attribute of the root group, without scanning the rest.
pub fn root_attribute(input: &Input, name: &str) -> Result<Option<Array>> {
    let found = locked(|| {
        let (file, name) = (input.open_in_library()?, to_c(name)?);
        if call!(H5Aexists(file.0, name.as_ptr())) == 0 {
            return Ok(None);
        }
        let attribute = open!(H5Aopen(file.0, name.as_ptr(), H5P_DEFAULT));
        let type_id = open!(H5Aget_type(attribute.0));
        let datatype = KnownTypes::default().describe(&type_id)?;
        // SAFETY: `datatype` was just made from `type_id`.
        unsafe { read_attribute(&attribute, &type_id, datatype, None) }.map(Some)
    });
    found.map_err(|fault: Fault| input.unreadable(fault))
}

struct Walk<'a> {
    input: &'a Input,
    file: &'a Id,
    types: &'a mut KnownTypes,
    descriptions: &'a mut KnownDescriptions,
    /// The datasets that libhdf5 has described, by index, with what it read for them.
    described: Vec<(usize, Metadata)>,
    described_bytes: usize,
    /// The datasets that an earlier file has described and that refer to other objects.
    recalled: Vec<(usize, KnownTargets)>,
    paths: IndexSet<String>,
    objects: Vec<Object>,
    by_address: HashMap<u64, String>,
    /// The label of each committed type without a name, by address.
    unnamed_types: HashMap<u64, Box<str>>,
    /// The objects that point to others, by reference or by committed type. They are finished once all have a path.
    unfinished: Vec<(usize, Option<Id>)>,
}

impl Walk<'_> {
    fn all(&mut self) -> Result<(), Fault> {
        let root = open!(H5Gopen2(self.file.0, c"/".as_ptr(), H5P_DEFAULT));
        self.visit("/".into(), &root, compat::locate(&root)?.1, 0)?;
        for (index, targets) in std::mem::take(&mut self.recalled) {
            if !targets.iter().all(|(address, path)| self.by_address.get(address) == Some(path)) {
                self.objects[index].attributes = Arc::default();
                self.unfinished.push((index, None));
            }
        }
        self.take_reads();
        for (index, kept_open) in std::mem::take(&mut self.unfinished) {
            let (path, address) = (self.paths[index].clone(), self.objects[index].address);
            let id = kept_open.map_or_else(|| compat::open_at(self.file, address), Ok)?;
            let known = self.objects[index].attributes.to_vec();
            self.objects[index].attributes =
                self.attributes(&path, &id, known, None).map_err(|fault| format!("{path}{fault}"))?;
            if self.objects[index].dataset().is_some() {
                let committed =
                    self.committed(&open!(H5Dget_type(id.0)), &path).map_err(|fault| format!("{path}: {fault}"))?;
                if let Kind::Dataset(dataset) = &mut self.objects[index].kind {
                    dataset.committed = committed;
                }
            }
            // The rest of its attributes may have taken further reads.
            let reads = self.take_reads();
            if let Ok(found) = self.described.binary_search_by_key(&index, |(index, _)| *index)
                && !self.described[found].1.extend(self.input, &reads)
            {
                self.described.remove(found);
            }
        }
        let described = self.described.drain(..).map(|(index, metadata)| (&self.objects[index], metadata));
        self.descriptions.learn(self.input, described, &self.by_address);
        Ok(())
    }

    /// The reads that libhdf5 has made since the last call.
    fn take_reads(&self) -> Vec<std::ops::Range<u64>> {
        self.input.backing.state().reads.as_mut().map(|reads| std::mem::take(&mut reads.all)).unwrap_or_default()
    }

    fn visit(&mut self, path: String, id: &Id, address: u64, depth: usize) -> Result<(), Fault> {
        let mut points_elsewhere = false;
        let (kind, ordered_attributes) = self.kind(id, &mut points_elsewhere).map_err(|f| format!("{path}: {f}"))?;
        let attributes = self
            .attributes(&path, id, Vec::new(), Some(&mut points_elsewhere))
            .map_err(|fault| format!("{path}{fault}"))?;
        let comment = fetch_string(|to, size| unchecked!(H5Oget_comment(id.0, to, size)))?;
        let comment = Some(comment.into_boxed_str()).filter(|comment| !comment.is_empty());
        let (links, fault) = if matches!(kind, Kind::Group { .. }) { links::list(id) } else { (Vec::new(), None) };
        if let Some(fault) = fault {
            return Err(format!("{path}: {fault}"));
        }
        if points_elsewhere {
            // An open virtual dataset would keep its sources open too.
            let is_plain = matches!(&kind, Kind::Dataset(dataset) if matches!(dataset.storage, Storage::Contiguous(_) | Storage::Chunks(_)));
            let kept_open = (is_plain && self.unfinished.len() < MOST_KEPT_OPEN).then(|| id.share()).transpose()?;
            self.unfinished.push((self.objects.len(), kept_open));
        }
        let object = Object { kind, attributes, ordered_attributes, comment, address };
        if self.described_bytes < headers::MOST_BYTES && end_of_cells(&object).is_some() {
            let metadata = Metadata::of(self.input, id, address, &self.take_reads());
            let metadata = metadata.map_err(|fault| format!("{path}: {fault}"))?;
            self.described_bytes += metadata.as_ref().map_or(0, Metadata::bytes);
            self.described.extend(metadata.map(|metadata| (self.objects.len(), metadata)));
        }
        self.by_address.insert(address, path.clone());
        self.add(path.clone(), object)?;
        if depth >= DEEPEST_GROUP && !links.is_empty() {
            return Err(format!("its groups are nested more than {DEEPEST_GROUP} deep"));
        }
        for link in links {
            let member = path::join(&path, &text::from_bytes(link.name.to_bytes()));
            let kind = match link.class {
                links::HARD => match self.by_address.get(&link.value) {
                    Some(first) => Kind::HardLink(first.clone()),
                    None => {
                        self.visit_member(member, link.value, depth + 1)?;
                        continue;
                    }
                },
                _ => link.target(id).map_err(|fault| format!("{member}: {fault}"))?,
            };
            self.add(
                member,
                Object { kind, attributes: Arc::default(), ordered_attributes: false, comment: None, address: 0 },
            )?;
        }
        Ok(())
    }

    fn visit_member(&mut self, path: String, address: u64, depth: usize) -> Result<(), Fault> {
        if let Some((object, targets)) = self.descriptions.recall(self.input, address) {
            self.recalled.extend((!targets.is_empty()).then_some((self.objects.len(), targets)));
            self.by_address.insert(address, path.clone());
            return self.add(path, object);
        }
        self.take_reads();
        let id = compat::open_at(self.file, address).map_err(|fault| format!("{path}: {fault}"))?;
        self.visit(path, &id, address, depth)
    }

    fn add(&mut self, path: String, object: Object) -> Result<(), Fault> {
        self.objects.push(object);
        if self.paths.insert(path) { Ok(()) } else { Err("a group lists one name twice".into()) }
    }

    /// Also says whether the order of the object's attributes is tracked.
    fn kind(&mut self, id: &Id, points_elsewhere: &mut bool) -> Result<(Kind, bool), Fault> {
        match unchecked!(H5Iget_type(id.0)) {
            H5I_type_t::H5I_GROUP => {
                let (properties, mut order) = (open!(H5Gget_create_plist(id.0)), 0);
                call!(H5Pget_link_creation_order(properties.0, &mut order));
                let kind = Kind::Group { ordered_links: order & H5P_CRT_ORDER_TRACKED != 0 };
                Ok((kind, storage::orders_attributes(&properties)?))
            }
            H5I_type_t::H5I_DATASET => {
                let type_id = open!(H5Dget_type(id.0));
                *points_elsewhere |= call!(H5Tcommitted(type_id.0)) > 0;
                let extent = space::extent(&open!(H5Dget_space(id.0)))?;
                let null = extent.is_none();
                let (shape, max_shape) = extent.unwrap_or_default();
                let mut dataset = Dataset {
                    datatype: self.types.describe(&type_id)?,
                    committed: None,
                    max_shape: (max_shape != shape).then(|| max_shape.as_slice().into()),
                    shape,
                    null,
                    creation: Arc::default(),
                    storage: Storage::Unallocated,
                };
                if dataset.datatype.size() > LARGEST_ELEMENT {
                    return Err(format!(
                        "its elements of {} bytes are beyond the limit of 64 MiB",
                        dataset.datatype.size()
                    ));
                }
                if dataset.bytes() > MOST_BYTES {
                    return Err(format!("its shape {:?} is impossibly large", dataset.shape));
                }
                // SAFETY: the shape and the type were just read from `id` and `type_id`.
                let ordered = unsafe { storage::describe(id, &type_id, self.input, &mut dataset)? };
                Ok((Kind::Dataset(dataset), ordered))
            }
            _ => {
                let properties = open!(hdf5_sys::h5t::H5Tget_create_plist(id.0));
                Ok((Kind::Datatype(self.types.describe(id)?), storage::orders_attributes(&properties)?))
            }
        }
    }

    /// With `points_elsewhere`, gives up at the first attribute that needs another object's path, and sets it.
    /// `attributes` are those that an earlier call has read.
    fn attributes(
        &mut self,
        path: &str,
        object: &Id,
        mut attributes: Vec<Attribute>,
        mut points_elsewhere: Option<&mut bool>,
    ) -> Result<Arc<[Attribute]>, Fault> {
        let names = attribute_names(object).map_err(|fault| format!(": {fault}"))?;
        for name in names.into_iter().skip(attributes.len()) {
            let shown = text::from_bytes(name.to_bytes());
            let mut read = || {
                let id = open!(H5Aopen(object.0, name.as_ptr(), H5P_DEFAULT));
                let type_id = open!(H5Aget_type(id.0));
                let datatype = self.types.describe(&type_id)?;
                let needs_paths = datatype.has_references() || call!(H5Tcommitted(type_id.0)) > 0;
                if let (true, Some(flag)) = (needs_paths, &mut points_elsewhere) {
                    **flag = true;
                    return Ok(None);
                }
                let committed = if needs_paths { self.committed(&type_id, &format!("{path}@{shown}"))? } else { None };
                let targets = Targets { file: self.file, paths: &self.by_address };
                // SAFETY: `datatype` was made from `type_id` above.
                let value = unsafe { read_attribute(&id, &type_id, datatype, Some(targets))? };
                Ok::<_, Fault>(Some((value, committed)))
            };
            match read().map_err(|fault| format!("@{shown}: {fault}"))? {
                Some((value, committed)) => attributes.push(Attribute { name: shown, value: value.into(), committed }),
                None => break,
            }
        }
        Ok(attributes.into())
    }

    /// The path of a committed type. One without a name is labelled after its first `user`, as it is in other parts.
    fn committed(&mut self, type_id: &Id, user: &str) -> Result<Option<Box<str>>, Fault> {
        if call!(H5Tcommitted(type_id.0)) == 0 {
            return Ok(None);
        }
        let address = compat::locate(type_id)?.1;
        if let Some(path) = self.by_address.get(&address) {
            return Ok(Some(path.as_str().into()));
        }
        if !attribute_names(type_id)?.is_empty() {
            return Err("its committed type has attributes, which cannot be kept unless the type has a name".into());
        }
        Ok(Some(self.unnamed_types.entry(address).or_insert_with(|| format!("the type of {user}").into()).clone()))
    }
}

/// # Safety
/// `datatype` describes `type_id`.
unsafe fn read_attribute(
    id: &Id,
    type_id: &Id,
    datatype: Arc<crate::model::Datatype>,
    targets: Option<Targets>,
) -> Result<Array, Fault> {
    let shape = space::extent(&open!(H5Aget_space(id.0)))?.map(|(shape, _)| shape);
    let count = shape.as_ref().map_or(0, |shape| Region::whole(shape).cells());
    let read = |to| Ok(_ = call!(H5Aread(id.0, type_id.0, to)));
    // SAFETY: libhdf5 writes the attribute's `count` elements, of `type_id`.
    let data = unsafe { values::read(&datatype, count, targets, read)? };
    Ok(Array { datatype, shape, data })
}

/// In creation order where the file knows it, and by name otherwise.
fn attribute_names(object: &Id) -> Result<Vec<CString>, Fault> {
    type Names = Vec<(Option<u32>, CString)>;
    unsafe extern "C" fn add(_: hid_t, name: *const c_char, info: *const H5A_info_t, names: *mut c_void) -> herr_t {
        // SAFETY: libhdf5 passes a C string, its record of the attribute, and the list that it was given below.
        let (name, info, names) = unsafe { (std::ffi::CStr::from_ptr(name), &*info, &mut *names.cast::<Names>()) };
        names.push(((info.corder_valid != 0).then_some(info.corder), name.to_owned()));
        0
    }
    let mut names = Names::new();
    call!(H5Aiterate2(object.0, H5_INDEX_NAME, H5_ITER_NATIVE, &mut 0, Some(add), (&raw mut names).cast()));
    names.sort_unstable();
    Ok(names.into_iter().map(|(_, name)| name).collect())
}
