//! Translates between named dimensions and the dimension scales in which netCDF-4 stores them.
//!
//! Each dimension is a dataset that is marked as a scale: its coordinate variable, or else a placeholder without
//! values. Attributes tie the variables to their scales. The model has neither the placeholders nor those attributes,
//! so the merged file gets ties that fit its own dimensions, whatever the parts had.

use std::borrow::Cow;
use std::sync::Arc;

use itertools::Itertools;
use smallvec::smallvec;

use super::Fault;
use crate::model::{
    Array, Attribute, Bits, Creation, Data, Dataset, Datatype, Dimension, Dimensions, Dims, FloatFields, HashMap,
    IndexMap, Kind, Member, Object, Padding, Reference, ReferenceKind, Selection, Storage, Tree, UNLIMITED, Value,
    path,
};

const CLASS: &str = "CLASS";
const NAME: &str = "NAME";
const SCALES: &str = "DIMENSION_LIST";
const USERS: &str = "REFERENCE_LIST";
const OWN_ID: &str = "_Netcdf4Dimid";
const IDS: &str = "_Netcdf4Coordinates";
const CLASSIC_MODEL: &str = "_nc3_strict";
/// The root attributes that libnetcdf keeps for itself.
const FILE_MARKS: [&str; 2] = ["_NCProperties", CLASSIC_MODEL];
const SCALE_CLASS: &str = "DIMENSION_SCALE";
const PLACEHOLDER_NAME: &str = "This is a netCDF dimension but not a netCDF variable.";
const INT: Datatype = Datatype::Integer { bits: Bits::full(4, false), signed: true };

/// Whether an attribute only describes a netCDF-4 file as such.
pub fn is_file_mark(name: &str) -> bool {
    FILE_MARKS.contains(&name)
}

/// Whether an attribute of a classic file is left over from a netCDF-4 file, and would mislead libnetcdf in a new one.
pub fn is_stale_mark(name: &str) -> bool {
    is_file_mark(name) || [OWN_ID, IDS].contains(&name)
}

/// The root attribute of a file that keeps to the classic model.
pub fn classic_model_mark() -> Attribute {
    let value = Array { shape: Some(Dims::new()), ..integers([1].into_iter()) };
    Attribute { name: CLASSIC_MODEL.into(), value: value.into(), committed: None }
}

fn is_scale(object: &Object) -> bool {
    object.dataset().is_some()
        && object.attribute(CLASS).and_then(Array::text).is_some_and(|class| class == SCALE_CLASS)
}

fn is_placeholder(object: &Object) -> bool {
    let name = || object.attribute(NAME).and_then(Array::text);
    is_scale(object) && name().is_some_and(|name| name.starts_with(PLACEHOLDER_NAME))
}

/// Whether something in the file shows that a netCDF library wrote it. Plain HDF5 files have dimension scales too.
fn has_netcdf_marks(tree: &Tree) -> bool {
    FILE_MARKS.iter().any(|name| tree.attribute("/", name).is_some())
        || tree.objects.iter().any(|object| object.attribute(OWN_ID).is_some() || is_placeholder(object))
}

/// Old versions of libnetcdf left no mark. They did track the creation order, and tied every axis to a scale that
/// bears its own name.
fn looks_like_old_netcdf(tree: &Tree) -> bool {
    let is_tied = |(path, object): (&str, &Object)| match object.dataset() {
        Some(_) if is_scale(object) => {
            object.attribute(NAME).and_then(Array::text).as_deref() == Some(path::name(path))
        }
        Some(dataset) => dataset.shape.is_empty() || object.attribute(SCALES).is_some(),
        None => true,
    };
    tree.objects[0].kind == Kind::Group { ordered_links: true } && tree.entries().all(is_tied)
}

/// Takes the dimensions of a netCDF-4 file out of its scales. Any other tree stays as it is.
pub fn from_scales(tree: Tree) -> Result<Tree, Fault> {
    if !tree.objects.iter().any(is_scale) {
        return Ok(tree);
    }
    let dimensions = if has_netcdf_marks(&tree) {
        read_dimensions(&tree)?
    } else {
        match looks_like_old_netcdf(&tree).then(|| read_dimensions(&tree)) {
            Some(Ok(dimensions)) => dimensions,
            _ => return Ok(tree),
        }
    };
    let without_ties = |(path, mut object): (String, Object)| {
        let ties: &[&str] = if is_scale(&object) { &[CLASS, NAME, USERS, OWN_ID, IDS] } else { &[SCALES, OWN_ID, IDS] };
        let others = object.attributes.iter().filter(|attribute| !ties.contains(&attribute.name.as_str()));
        object.attributes = others.cloned().collect();
        (path, object)
    };
    let entries = Arc::unwrap_or_clone(tree.paths).into_iter().zip(tree.objects);
    let (paths, objects) = entries.filter(|(_, object)| !is_placeholder(object)).map(without_ties).unzip();
    Ok(Tree { paths: Arc::new(paths), objects, dimensions: Arc::new(dimensions), ..tree })
}

fn read_dimensions(tree: &Tree) -> Result<Dimensions, Fault> {
    // As in libnetcdf, a dimension that states no id takes the next one in creation order.
    let mut next_id = 0_i64;
    let mut scales = Vec::new();
    for (path, object) in tree.entries().filter(|(_, object)| is_scale(object)) {
        let stated = object.attribute(OWN_ID).and_then(|id| id.integers()?.first().copied());
        let id = stated.unwrap_or(next_id);
        next_id = next_id.max(id.saturating_add(1));
        let scale = object.dataset().filter(|scale| !scale.shape.is_empty());
        let scale = scale.ok_or_else(|| format!("its netCDF dimension {path} has no length"))?;
        let is_unlimited = scale.max_shape.as_ref().is_some_and(|limits| limits[0] == UNLIMITED);
        let length = if is_unlimited { 0 } else { scale.shape[0] };
        scales.push((id, path, Dimension { length, is_unlimited }));
    }
    scales.sort_by_key(|&(id, ..)| id);
    let by_id: HashMap<i64, &str> = scales.iter().map(|&(id, path, _)| (id, path)).collect();
    let defined = scales.iter().map(|&(_, path, dimension)| (path.to_owned(), dimension)).collect();
    let mut dimensions = Dimensions { defined, of_variable: IndexMap::default() };

    for (path, object) in tree.entries().filter(|(_, object)| !is_placeholder(object)) {
        let Some(dataset) = object.dataset().filter(|dataset| !dataset.shape.is_empty()) else { continue };
        let names: Option<Vec<&str>> = match (is_scale(object), object.attribute(SCALES)) {
            (true, _) if dataset.shape.len() == 1 => Some(vec![path]),
            (false, Some(scales)) => scales.values().iter().map(|axis| axis.targets().last().copied()).collect(),
            (false, None) if object.attribute(IDS).is_none() => continue,
            // A scale cannot have scales, so a coordinate variable with several axes lists ids. So does every variable
            // of a file that was created with NC_NODIMSCALE_ATTACH, as Exodus's are.
            _ => (object.attribute(IDS).and_then(Array::integers))
                .and_then(|ids| ids.iter().map(|id| by_id.get(id).copied()).collect()),
        };
        let lacks_dimension = || format!("{path} has an axis without a netCDF dimension");
        let names = names.filter(|names| names.len() == dataset.shape.len()).ok_or_else(lacks_dimension)?;
        for (&name, &length) in names.iter().zip(&dataset.shape) {
            let dimension = dimensions.defined.get_mut(name).ok_or_else(lacks_dimension)?;
            if dimension.is_unlimited {
                dimension.length = dimension.length.max(length);
            }
        }
        dimensions.of_variable.insert(path.to_owned(), names.into_iter().map(str::to_owned).collect());
    }
    Ok(dimensions)
}

/// The tree as libhdf5 must store it. Placeholders come last, so every other object keeps its index.
pub fn with_scales(tree: &Tree) -> Cow<'_, Tree> {
    let dimensions = &*tree.dimensions;
    if dimensions.defined.is_empty() {
        return Cow::Borrowed(tree);
    }
    let mut stored = Tree { dimensions: Arc::default(), ..tree.clone() };
    for (path, &dimension) in &dimensions.defined {
        if Arc::make_mut(&mut stored.paths).insert(path.clone()) {
            stored.objects.push(placeholder(dimension));
        }
    }
    let mut users: HashMap<&str, Vec<Value>> = HashMap::default();
    for (variable, names) in dimensions.of_variable.iter().filter(|(path, _)| !dimensions.is_coordinate(path)) {
        for (axis, name) in (0_i32..).zip(names) {
            let entry = vec![reference(variable), Value::Bytes(axis.to_le_bytes()[..].into())];
            users.entry(name).or_default().push(Value::List(entry));
        }
    }
    for (index, (path, object)) in stored.paths.iter().zip(&mut stored.objects).enumerate() {
        let (names, mut ties) = (dimensions.of(path), Vec::new());
        if !names.is_empty() {
            ties.push((IDS, integers(names.iter().filter_map(|name| dimensions.defined.get_index_of(name)))));
        }
        if let Some((id, _, dimension)) = dimensions.defined.get_full(path) {
            let name = match index < tree.objects.len() {
                true => path::name(path).to_owned(),
                false => format!("{PLACEHOLDER_NAME}{:10}", placeholder_length(*dimension)),
            };
            let id = Array { shape: Some(Dims::new()), ..integers([id].into_iter()) };
            ties.extend([(CLASS, terminated(SCALE_CLASS)), (NAME, terminated(&name)), (OWN_ID, id)]);
            ties.extend(users.remove(path.as_str()).map(|users| (USERS, list(user_type(), users))));
        } else if !names.is_empty() {
            let scales = names.iter().map(|name| Value::List(vec![reference(name)])).collect();
            ties.push((SCALES, list(Datatype::Sequence(Box::new(Datatype::Reference(ReferenceKind::Object))), scales)));
        }
        let ties =
            ties.into_iter().map(|(name, value)| Attribute { name: name.into(), value: value.into(), committed: None });
        object.attributes = ties.chain(object.attributes.iter().cloned()).collect();
    }
    Cow::Owned(stored)
}

/// libnetcdf never extends the placeholder of an unlimited dimension.
fn placeholder_length(dimension: Dimension) -> u64 {
    if dimension.is_unlimited { 0 } else { dimension.length }
}

fn placeholder(dimension: Dimension) -> Object {
    let dataset = Dataset {
        datatype: Arc::new(Datatype::Float { bits: Bits::full(4, true), fields: FloatFields::F32 }),
        committed: None,
        shape: smallvec![placeholder_length(dimension)],
        max_shape: dimension.is_unlimited.then(|| [UNLIMITED].into()),
        null: false,
        creation: Arc::new(Creation { chunk: dimension.is_unlimited.then(|| smallvec![1]), ..Creation::default() }),
        storage: Storage::Unallocated,
    };
    Object {
        kind: Kind::Dataset(dataset),
        attributes: Arc::default(),
        ordered_attributes: true,
        comment: None,
        address: 0,
    }
}

fn reference(path: &str) -> Value {
    Value::Reference(Box::new(Reference { path: path.to_owned(), selection: Selection::Object }))
}

/// An entry of a scale's list of the datasets that use it.
fn user_type() -> Datatype {
    let member = |name: &str, offset, datatype| Member { name: name.into(), offset, datatype };
    let members = vec![member("dataset", 0, Datatype::Reference(ReferenceKind::Object)), member("dimension", 8, INT)];
    Datatype::Compound { size: 16, members }
}

fn list(datatype: Datatype, values: Vec<Value>) -> Array {
    Array { datatype: Arc::new(datatype), shape: Some(smallvec![values.len() as u64]), data: Data::Nested(values) }
}

fn integers(values: impl Iterator<Item = usize>) -> Array {
    let bytes = values.flat_map(|value| (value as i32).to_le_bytes()).collect_vec();
    Array { datatype: Arc::new(INT), shape: Some(smallvec![bytes.len() as u64 / 4]), data: Data::Flat(bytes) }
}

fn terminated(text: &str) -> Array {
    let bytes = [crate::base::text::to_bytes(text), vec![0]].concat();
    let datatype = Datatype::Text { size: Some(bytes.len()), padding: Padding::NullTerminated, utf8: false };
    Array { datatype: Arc::new(datatype), shape: Some(Dims::new()), data: Data::Flat(bytes) }
}
