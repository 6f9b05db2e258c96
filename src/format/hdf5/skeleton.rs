//! Creates a tree's groups, links, attributes and datasets, without the datasets' cells.

use hdf5_sys::h5a::{H5Acreate2, H5Awrite};
use hdf5_sys::h5d::*;
use hdf5_sys::h5g::H5Gcreate2;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5l::{H5Lcreate_external, H5Lcreate_hard, H5Lcreate_soft};
use hdf5_sys::h5o::{H5Olink, H5Oopen};
use hdf5_sys::h5p::*;
use hdf5_sys::h5t::{H5T_CSET_ASCII, H5T_CSET_UTF8, H5Tcommit_anon};
use hdf5_sys::h5z::{H5Z_FLAG_MANDATORY, H5Z_FLAG_OPTIONAL};

use super::handle::{Id, call, open, to_c, unchecked};
use super::{Fault, filters, space, types, values};
use crate::model::{Attribute, Dataset, Datatype, HashMap, Kind, Object, Region, Storage, Tree};

const TRACKED_AND_INDEXED: u32 = H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED;

/// The properties of the file, which are also those of its root group.
pub fn file_properties(tree: &Tree) -> Result<Id, Fault> {
    let properties = properties(*H5P_CLS_FILE_CREATE, &tree.objects[0])?;
    call!(H5Pset_userblock(properties.0, tree.user_block.len() as u64));
    Ok(properties)
}

/// Returns the file offset of each object's cells, where they are contiguous.
pub fn create(file: &Id, tree: &Tree) -> Result<Vec<Option<u64>>, Fault> {
    let mut skeleton = Skeleton { file, committed: HashMap::default(), built: Vec::new() };
    // A committed type may be used before its turn to be named comes.
    for (path, object) in tree.entries() {
        if let Kind::Datatype(datatype) = &object.kind {
            let id = types::build(datatype)?;
            call!(H5Tcommit_anon(file.0, id.0, properties(*H5P_CLS_DATATYPE_CREATE, object)?.0, H5P_DEFAULT));
            skeleton.committed.insert(path, (datatype, id));
        }
    }
    let has_references = |object: &Object| object.attributes.iter().any(|a| a.value.datatype.has_references());
    let mut offsets = Vec::new();
    for (path, object) in tree.entries() {
        let mut create = || {
            let Some(id) = skeleton.object(path, object)? else { return Ok(None) };
            if !has_references(object) {
                skeleton.annotate(&id, object)?;
            }
            let contiguous = object.dataset().is_some_and(|dataset| dataset.storage == Storage::Reserved);
            let offset = contiguous.then(|| unchecked!(H5Dget_offset(id.0)));
            id.close().map(|()| offset)
        };
        offsets.push(create().map_err(|fault| format!("{path}: {fault}"))?);
    }
    for (path, object) in tree.entries().filter(|(_, object)| has_references(object)) {
        let id = open!(H5Oopen(file.0, to_c(path)?.as_ptr(), H5P_DEFAULT));
        skeleton.annotate(&id, object).map_err(|fault| format!("{path}: {fault}"))?;
    }
    Ok(offsets)
}

struct Skeleton<'a> {
    file: &'a Id,
    /// By path, or by label if they have no name.
    committed: HashMap<&'a str, (&'a Datatype, Id)>,
    /// The last few types that were built.
    built: Vec<(&'a Datatype, Id)>,
}

impl<'a> Skeleton<'a> {
    /// Returns the object, unless this is only a link.
    fn object(&mut self, path: &str, object: &'a Object) -> Result<Option<Id>, Fault> {
        let (name, naming) = (to_c(path)?, naming(*H5P_CLS_LINK_CREATE, path)?);
        let (file, name, link) = (self.file.0, name.as_ptr(), naming.as_ref().map_or(H5P_DEFAULT, |id| id.0));
        match &object.kind {
            Kind::Group { .. } if path == "/" => return Ok(Some(open!(H5Oopen(file, name, H5P_DEFAULT)))),
            Kind::Group { .. } => {
                let properties = properties(*H5P_CLS_GROUP_CREATE, object)?;
                return Ok(Some(open!(H5Gcreate2(file, name, link, properties.0, H5P_DEFAULT))));
            }
            Kind::Dataset(dataset) => {
                let space = space::create((!dataset.null).then_some(&dataset.shape), dataset.max_shape.as_deref())?;
                let type_id = self.type_id(&dataset.datatype, dataset.committed.as_deref())?;
                let properties = self.dataset_properties(object, dataset, type_id)?;
                let create =
                    || Id::new(unchecked!(H5Dcreate2(file, name, type_id, space.0, link, properties.0, H5P_DEFAULT)));
                return filters::without_plugins(create).map(Some);
            }
            Kind::Datatype(_) => {
                call!(H5Olink(self.committed[path].1.0, file, name, link, H5P_DEFAULT));
                return Ok(Some(open!(H5Oopen(file, name, H5P_DEFAULT))));
            }
            Kind::HardLink(first) => call!(H5Lcreate_hard(file, to_c(first)?.as_ptr(), file, name, link, H5P_DEFAULT)),
            Kind::SoftLink(target) => call!(H5Lcreate_soft(to_c(target)?.as_ptr(), file, name, link, H5P_DEFAULT)),
            Kind::ExternalLink { file: other, path } => {
                call!(H5Lcreate_external(to_c(other)?.as_ptr(), to_c(path)?.as_ptr(), file, name, link, H5P_DEFAULT))
            }
        };
        Ok(None)
    }

    /// Valid until the next call.
    fn type_id(&mut self, datatype: &'a Datatype, committed: Option<&'a str>) -> Result<hid_t, Fault> {
        if let Some(label) = committed.filter(|label| !self.committed.contains_key(label)) {
            let id = types::build(datatype)?;
            call!(H5Tcommit_anon(self.file.0, id.0, H5P_DEFAULT, H5P_DEFAULT));
            self.committed.insert(label, (datatype, id));
        }
        let mut known = committed.map(|label| &self.committed[label]).into_iter().chain(&self.built);
        if let Some((_, id)) = known.find(|(known, _)| *known == datatype) {
            return Ok(id.0);
        }
        self.built.truncate(8);
        self.built.insert(0, (datatype, types::build(datatype)?));
        Ok(self.built[0].1.0)
    }

    fn dataset_properties(&self, object: &Object, dataset: &Dataset, type_id: hid_t) -> Result<Id, Fault> {
        let properties = properties(*H5P_CLS_DATASET_CREATE, object)?;
        if let Some(fill) = &dataset.creation.fill {
            let set = |from| Ok(_ = call!(H5Pset_fill_value(properties.0, type_id, from)));
            values::write(&dataset.datatype, &fill.data, 1, self.file, set)?;
        }
        if let Some(chunk) = &dataset.creation.chunk {
            call!(H5Pset_chunk(properties.0, chunk.len() as _, chunk.as_ptr()));
        }
        for filter in &dataset.creation.filters {
            let flags = if filter.optional { H5Z_FLAG_OPTIONAL } else { H5Z_FLAG_MANDATORY };
            let (id, parameters) = (filter.id as _, &filter.parameters);
            filters::without_plugins(|| {
                Ok::<_, Fault>(call!(H5Pset_filter(properties.0, id, flags, parameters.len(), parameters.as_ptr())))
            })?;
        }
        // Only contiguous storage is allocated now: early allocation would write every filtered chunk.
        let is_contiguous = dataset.storage == Storage::Reserved;
        if is_contiguous {
            call!(H5Pset_alloc_time(properties.0, H5D_ALLOC_TIME_EARLY));
        }
        if is_contiguous || dataset.creation.never_fills {
            call!(H5Pset_fill_time(properties.0, H5D_FILL_TIME_NEVER));
        }
        Ok(properties)
    }

    fn annotate(&mut self, id: &Id, object: &'a Object) -> Result<(), Fault> {
        if let Some(comment) = &object.comment {
            #[allow(deprecated, reason = "the parts have the comment, so the output does")]
            let set = hdf5_sys::h5o::H5Oset_comment;
            call!(set(id.0, to_c(comment)?.as_ptr()));
        }
        object
            .attributes
            .iter()
            .try_for_each(|a| self.attribute(id, a).map_err(|fault| format!("attribute {}: {fault}", a.name)))
    }

    fn attribute(&mut self, object: &Id, Attribute { name, value, committed }: &'a Attribute) -> Result<(), Fault> {
        let (space, naming) = (space::create(value.shape.as_deref(), None)?, naming(*H5P_CLS_ATTRIBUTE_CREATE, name)?);
        let (type_id, properties) =
            (self.type_id(&value.datatype, committed.as_deref())?, naming.as_ref().map_or(H5P_DEFAULT, |id| id.0));
        let id = open!(H5Acreate2(object.0, to_c(name)?.as_ptr(), type_id, space.0, properties, H5P_DEFAULT));
        let count = value.shape.as_ref().map_or(0, |shape| Region::whole(shape).cells());
        values::write(&value.datatype, &value.data, count, self.file, |from| {
            Ok(_ = call!(H5Awrite(id.0, type_id, from)))
        })?;
        id.close()
    }
}

/// netCDF appends only to files whose creation order is indexed as well as tracked.
fn properties(class: hid_t, object: &Object) -> Result<Id, Fault> {
    let properties = open!(H5Pcreate(class));
    call!(H5Pset_obj_track_times(properties.0, 0));
    if object.ordered_attributes {
        call!(H5Pset_attr_creation_order(properties.0, TRACKED_AND_INDEXED));
    }
    if object.kind == (Kind::Group { ordered_links: true }) {
        call!(H5Pset_link_creation_order(properties.0, TRACKED_AND_INDEXED));
    }
    Ok(properties)
}

/// Properties that mark a name as UTF-8, unless it is ASCII.
fn naming(class: hid_t, name: &str) -> Result<Option<Id>, Fault> {
    if name.is_ascii() {
        return Ok(None);
    }
    let properties = open!(H5Pcreate(class));
    let is_utf8 = crate::base::text::to_bytes(name) == name.as_bytes();
    call!(H5Pset_char_encoding(properties.0, if is_utf8 { H5T_CSET_UTF8 } else { H5T_CSET_ASCII }));
    Ok(Some(properties))
}
