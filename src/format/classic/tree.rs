//! Translates between a header and the model, which shows a classic file as it shows the same file in netCDF-4.

use std::sync::Arc;

use itertools::Itertools;
use smallvec::smallvec;

use super::Fault;
use super::header::{self, Header, Variable};
use super::types::{self, Type};
use crate::model::{
    Array, Attribute, ClassicVersion, Creation, Data, Dataset, Datatype, Dimension, Dimensions, Dims, IndexSet, Kind,
    Object, Storage, Tree, UNLIMITED, Value, path,
};
use crate::plan::describe;

/// In netCDF-4 and in the model, a dimension has the path of its coordinate variable. Any other variable of that name
/// gets this prefix.
const NOT_A_COORDINATE: &str = "_nc4_non_coord_";

impl Header {
    pub(super) fn path_of(&self, variable: &Variable) -> String {
        let is_namesake = |dimension: &header::Dimension| dimension.name == variable.name;
        let is_coordinate = variable.dimensions.first().is_some_and(|&first| is_namesake(&self.dimensions[first]));
        let prefix = if !is_coordinate && self.dimensions.iter().any(is_namesake) { NOT_A_COORDINATE } else { "" };
        ["/", prefix, &variable.name].concat()
    }

    pub(super) fn into_tree(mut self) -> Result<Tree, Fault> {
        let names = self.dimensions.iter().map(|dimension| &dimension.name);
        if let Some(name) = names.chain(self.variables.iter().map(|v| &v.name)).find(|name| name.contains('/')) {
            return Err(format!("the name {name} has a slash, which netCDF does not allow"));
        }
        let mut dimensions = Dimensions::default();
        for header::Dimension { name, length } in &self.dimensions {
            let is_unlimited = *length == 0;
            let dimension = Dimension { length: if is_unlimited { self.records } else { *length }, is_unlimited };
            if dimensions.defined.insert(["/", name].concat(), dimension).is_some() {
                return Err(format!("it has two dimensions named {name}"));
            }
        }
        let mut paths = IndexSet::from_iter(["/".to_owned()]);
        let root_attributes = attributes(std::mem::take(&mut self.attributes))?;
        let mut objects = vec![object(Kind::Group { ordered_links: true }, root_attributes)];
        for (index, extent) in self.extents().into_iter().enumerate() {
            let attributes = attributes(std::mem::take(&mut self.variables[index].attributes))?;
            let variable = &self.variables[index];
            let (path, has_records, datatype) =
                (self.path_of(variable), self.has_records(variable), variable.element.datatype());
            let axes = variable.dimensions.iter().filter_map(|&id| dimensions.defined.get_index(id));
            let (names, shape): (Vec<String>, Dims) = axes.map(|(name, axis)| (name.clone(), axis.length)).unzip();
            let dataset = Dataset {
                datatype: datatype.clone(),
                committed: None,
                max_shape: has_records.then(|| [&[UNLIMITED], &shape[1..]].concat().into()),
                shape,
                null: false,
                creation: Arc::new(Creation { fill: Some(fill_value(datatype, &attributes)), ..Creation::default() }),
                storage: match extent.count {
                    0 => Storage::Unallocated,
                    _ if has_records => Storage::Records { offset: extent.offset, stride: extent.stride },
                    _ => Storage::Contiguous(extent.offset),
                },
            };
            objects.push(object(Kind::Dataset(dataset), attributes));
            if !names.is_empty() {
                dimensions.of_variable.insert(path.clone(), names);
            }
            if !paths.insert(path) {
                return Err(format!("it has two variables named {}", variable.name));
            }
        }
        let (paths, dimensions, classic) = (Arc::new(paths), Arc::new(dimensions), Some(self.version));
        Ok(Tree { user_block: Vec::new(), paths, objects, dimensions, classic, uncounted_records: 0 })
    }

    /// The header for a tree, with a variable for each object after the root. Refuses what no version can hold.
    pub fn of(tree: &Tree, version: ClassicVersion) -> Result<Self, Fault> {
        if !tree.user_block.is_empty() {
            return Err("the parts have a user block".into());
        }
        let variables = tree.entries().skip(1).map(|(path, object)| variable(tree, path, object)).try_collect()?;
        let defined = &tree.dimensions.defined;
        let unlimited = defined.iter().filter(|(_, dimension)| dimension.is_unlimited).collect_vec();
        if let [(first, _), (second, _), ..] = unlimited[..] {
            return Err(format!("both {} and {} are unlimited dimensions", path::name(first), path::name(second)));
        }
        let dimension = |(path, dimension): (&String, &Dimension)| match (path::name(path).to_owned(), dimension) {
            (name, Dimension { is_unlimited: true, .. }) => Ok(header::Dimension { name, length: 0 }),
            (name, Dimension { length: 0, .. }) => Err(format!("the fixed dimension {name} is empty")),
            (name, &Dimension { length, .. }) => Ok(header::Dimension { name, length }),
        };
        Ok(Self {
            version,
            records: unlimited.first().map_or(0, |(_, dimension)| dimension.length),
            dimensions: defined.iter().map(dimension).try_collect()?,
            attributes: header_attributes("", &tree.objects[0])?,
            variables,
        })
    }
}

fn object(kind: Kind, attributes: Arc<[Attribute]>) -> Object {
    Object { kind, attributes, ordered_attributes: true, comment: None, address: 0 }
}

fn attributes(stored: Vec<header::Attribute>) -> Result<Arc<[Attribute]>, Fault> {
    let names = stored.iter().map(|attribute| &attribute.name).sorted_unstable();
    match names.tuple_windows().find(|(a, b)| a == b) {
        Some((name, _)) => Err(format!("one of its lists of attributes has {name} twice")),
        None => Ok(stored.into_iter().map(header::Attribute::into_model).collect()),
    }
}

fn variable(tree: &Tree, path: &str, object: &Object) -> Result<Variable, Fault> {
    let (defined, name) = (&tree.dimensions.defined, path::name(path));
    let name =
        name.strip_prefix(NOT_A_COORDINATE).filter(|bare| defined.contains_key(&["/", bare].concat())).unwrap_or(name);
    let Some(dataset) = object.dataset() else { return Err(format!("{name} is {}", describe(&object.kind))) };
    let element = Type::of(&dataset.datatype).ok_or_else(|| format!("{name} is of type {}", dataset.datatype))?;
    let axes = tree.dimensions.of(path).iter().filter_map(|name| defined.get_full(name)).collect_vec();
    if axes.len() != dataset.shape.len() || dataset.null {
        return Err(format!("{name} does not lie on netCDF dimensions"));
    }
    for (axis, (&(_, along, dimension), &length)) in axes.iter().zip(&dataset.shape).enumerate() {
        let along = path::name(along);
        if dimension.is_unlimited && axis > 0 {
            return Err(format!("the unlimited dimension {along} is not the first of {name}"));
        } else if length != dimension.length {
            return Err(format!("{name} has only {length} of the {} records along {along}", dimension.length));
        }
    }
    let (dimensions, attributes) = (axes.iter().map(|axis| axis.0).collect(), header_attributes(name, object)?);
    Ok(Variable { name: name.to_owned(), dimensions, attributes, element, begin: 0 })
}

fn header_attributes(owner: &str, object: &Object) -> Result<Vec<header::Attribute>, Fault> {
    if object.comment.is_some() {
        return Err(format!("/{owner} has an HDF5 comment"));
    }
    let stored = |attribute: &Attribute| {
        let Attribute { name, value, .. } = attribute;
        header::Attribute::of(attribute)
            .ok_or_else(|| format!("the attribute {owner}:{name} holds {} of {}", value.count(), value.datatype))
    };
    object.attributes.iter().map(stored).collect()
}

impl header::Attribute {
    /// `None` unless it is one text or a list of numbers.
    fn of(Attribute { name, value, .. }: &Attribute) -> Option<Self> {
        let (element, values) = match (&*value.datatype, value.values()) {
            _ if value.shape.as_ref().is_some_and(|shape| shape.len() > 1) => return None,
            (Datatype::Text { .. }, _) if value.count() > 1 => return None,
            (Datatype::Text { .. }, [Value::Bytes(text)]) => (Type::CHAR, text.to_vec()),
            (Datatype::Text { .. }, _) => (Type::CHAR, value.bytes().to_vec()),
            (numbers, _) => (Type::of(numbers)?, value.with_byte_order(true).bytes().to_vec()),
        };
        Some(Self { name: name.clone(), element, values })
    }

    pub(super) fn into_model(self) -> Attribute {
        let count = self.values.len() as u64 / self.element.size();
        let (datatype, shape) = match self.element {
            element if count == 0 => (element.datatype().clone(), None),
            Type::CHAR => (Arc::new(types::text(self.values.len())), Some(Dims::new())),
            element => (element.datatype().clone(), Some(smallvec![count])),
        };
        Attribute {
            name: self.name,
            value: Array { datatype, shape, data: Data::Flat(self.values) }.into(),
            committed: None,
        }
    }
}

/// The attribute as it reads from a classic file, if that can hold it.
pub fn stored_attribute(attribute: &Attribute) -> Option<Attribute> {
    header::Attribute::of(attribute).map(header::Attribute::into_model)
}

/// The type as it reads from a classic file, if that can hold it.
pub fn stored_type(datatype: &Datatype) -> Option<Arc<Datatype>> {
    Type::of(datatype).map(|element| element.datatype().clone())
}

/// What libnetcdf fills a variable with.
pub fn fill_value(datatype: &Arc<Datatype>, attributes: &[Attribute]) -> Array {
    let stated = attributes.iter().find(|attribute| attribute.name == "_FillValue").map(|attribute| &*attribute.value);
    match stated.filter(|value| value.datatype == *datatype && value.count() == 1) {
        Some(value) => Array { shape: Some(Dims::new()), ..value.clone() },
        None => Array::netcdf_default_fill(datatype).unwrap_or_else(|| Array::zero(datatype)),
    }
}
