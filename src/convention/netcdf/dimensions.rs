//! How netCDF-4 keeps dimensions in HDF5: each is a dimension scale, which is also its coordinate variable if it has one.

use itertools::Itertools;

use crate::convention::{Edit, Recipe, Set};
use crate::error::Result;
use crate::model::{Array, Dataset, Dims, HashMap, IndexSet, Object, Part, UNLIMITED};

/// The attributes that tie a variable to its dimensions.
pub const TIES: [&str; 3] = [SCALES, COORDINATES, ID];
const SCALES: &str = "DIMENSION_LIST";
const COORDINATES: &str = "_Netcdf4Coordinates";
const ID: &str = "_Netcdf4Dimid";
const WITHOUT_VARIABLE: &str = "This is a netCDF dimension but not a netCDF variable.";

fn is_scale(object: &Object) -> bool {
    object.attribute("CLASS").and_then(Array::text).is_some_and(|class| class == "DIMENSION_SCALE")
}

/// The length of the dimension at this path, if it is one.
pub fn length(part: &Part, path: &str) -> Option<u64> {
    part.object(path).filter(|object| is_scale(object))?.dataset()?.shape.first().copied()
}

pub fn is_unlimited(dataset: &Dataset, axis: usize) -> bool {
    dataset.max_shape.as_ref().is_some_and(|limits| limits.get(axis) == Some(&UNLIMITED))
}

/// Whether the dataset only stands for a dimension, and holds no values.
pub fn is_bare(part: &Part, path: &str) -> bool {
    part.text(path, "NAME").is_some_and(|name| name.starts_with(WITHOUT_VARIABLE))
}

/// The `NAME` of a dimension without a variable.
pub fn bare_name(length: u64) -> String {
    format!("{WITHOUT_VARIABLE}{length:10}")
}

/// The path of each dimension by its id. As in libnetcdf, one that states no id takes the next in creation order.
pub fn by_id(part: &Part) -> HashMap<i64, &str> {
    let mut next = 0_i64;
    let numbered = part.entries().filter(|(_, object)| is_scale(object)).map(|(path, _)| {
        let id = part.integer(path, ID).unwrap_or(next);
        next = next.max(id.saturating_add(1));
        (id, path)
    });
    numbered.collect()
}

/// Numbers the dimensions anew if the parts disagree, as when each rank defines them as it needs them.
pub fn settle_ids(set: &Set, variables: &[Variable], recipe: &mut Recipe) {
    let known = set.parts.iter().flat_map(by_id).unique().collect_vec();
    if known.iter().map(|pair| pair.0).all_unique() && known.iter().map(|pair| pair.1).all_unique() {
        return;
    }
    let stated = |path, name| set.objects.of(path).find_map(|(_, object)| object.attribute(name));
    let scales = variables.iter().filter(|variable| length(variable.part, variable.path).is_some());
    let scales: IndexSet<&str> = scales.map(|variable| variable.path).collect();
    let model = variables.iter().find_map(|variable| stated(variable.path, ID).or(stated(variable.path, COORDINATES)));
    for Variable { path, dimensions, .. } in variables {
        let ids = dimensions.iter().filter_map(|path| Some(scales.get_index_of(path)? as i64)).collect_vec();
        if let Some(list) = stated(path, COORDINATES) {
            recipe.edit(path, COORDINATES, Edit::Set(list.with_integers(&ids)));
        }
        // libnetcdf gives some other variables the id of their first dimension.
        let own = scales.get_index_of(path).map(|id| id as i64).or(stated(path, ID).and(ids.first().copied()));
        if let Some((id, model)) = own.zip(model) {
            recipe.edit(path, ID, Edit::Set(Array { shape: Some(Dims::new()), ..model.with_integers(&[id]) }));
        }
    }
}

/// A dataset as netCDF sees it.
pub struct Variable<'a> {
    pub path: &'a str,
    /// The part that describes it. The plan checks that the others tie it to the same dimensions.
    pub part: &'a Part,
    pub dataset: &'a Dataset,
    /// The path of each axis's dimension. Empty for a dataset that netCDF did not write.
    pub dimensions: Vec<&'a str>,
}

impl<'a> Variable<'a> {
    /// `None` if the object is no dataset.
    pub fn find(set: &Set<'a>, path: &'a str) -> Result<Option<Self>> {
        // A rank that has nothing of a variable may hold a scalar in its place.
        let Some((_, part, dataset)) = set.holders(path).min_by_key(|holder| holder.2.shape.is_empty()) else {
            return Ok(None);
        };
        let dimensions = match (length(part, path), part.attribute(path, SCALES)) {
            (Some(_), _) if dataset.shape.len() == 1 => Some(vec![path]),
            // A scale cannot have scales, so a coordinate variable of several axes lists ids.
            (Some(_), _) => {
                let paths = by_id(part);
                part.integers(path, COORDINATES)?.iter().map(|id| paths.get(id).copied()).collect()
            }
            (None, Some(scales)) => scales.values().iter().map(|axis| axis.targets().last().copied()).collect(),
            (None, None) => return Ok(Some(Self { path, part, dataset, dimensions: Vec::new() })),
        };
        let dimensions = dimensions
            .filter(|dimensions| dimensions.len() == dataset.shape.len())
            .ok_or_else(|| part.fault(format_args!("{path} has an axis without a netCDF dimension")))?;
        Ok(Some(Self { path, part, dataset, dimensions }))
    }

    /// The value that its attributes give to missing cells, in its own type.
    pub fn missing_value(&self) -> Option<Array> {
        let model = Array::zero(&self.dataset.datatype);
        ["_FillValue", "missing_value"].iter().find_map(|name| {
            let stated = self.part.attribute(self.path, name)?;
            if stated.datatype == model.datatype && stated.count() == 1 {
                return Some(stated.clone());
            }
            // `missing_value` may be a list, and either may have another width or byte order than the variable.
            let as_integer = stated.integers().and_then(|values| Some(model.with_integers(values.get(..1)?)));
            let as_float = || Some(model.with_floats(stated.floats()?.get(..1)?));
            as_integer.or_else(as_float).filter(|value| value.datatype == model.datatype)
        })
    }
}
