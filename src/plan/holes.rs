//! Chooses the value of the cells that no part owns.

use super::{Draft, Placed};
use crate::base::error::{Error, Result};
use crate::base::land_value::LandValue;
use crate::convention::Placement;
use crate::model::{Array, Dataset, Datatype, Dims, Part};

/// `is_land` says that the holes are tiles which the code left out, and not lost ones.
pub fn fill_for(draft: &Draft, placed: &Placed, is_land: bool) -> Result<Array> {
    let path = draft.path(placed);
    if let Placement::Ordered(_) = placed.placement {
        // The records that a part lacks read as those of any netCDF variable that was not written.
        let merged = placed.dataset_in(&draft.tree);
        let fill = merged.creation.fill.clone().or_else(|| Array::netcdf_default_fill(&merged.datatype));
        return Ok(fill.unwrap_or_else(|| merged.fill()));
    }
    let pieces = placed.coverage().filter(|coverage| !coverage.holes.is_empty()).map(|coverage| &coverage.pieces[..]);
    let mut holders = pieces.into_iter().flatten().filter_map(|piece| {
        let part = &draft.set.parts[piece.part];
        Some((part, part.dataset(piece.source_path(path))?))
    });
    let Some((first, dataset)) = holders.next() else { return Ok(placed.hole_fill.clone()) };
    if !first.dimensions.defined.is_empty() {
        // A made-up coordinate would pass for a real one, so it stays missing.
        let is_land = is_land && first.dimensions.of(path) != [path];
        let choice = draft.set.options.land_value.filter(|_| is_land);
        if let Some(LandValue::Number(number)) = choice
            && matches!(*dataset.datatype, Datatype::Integer { .. } | Datatype::Float { .. })
        {
            return Array::zero(&dataset.datatype).with_numbers(&[number]).ok_or_else(|| {
                let datatype = &dataset.datatype;
                Error::usage(format_args!("--land-value {number:?} does not fit {path}, whose type is {datatype}"))
                    .hint("choose a number that every variable can hold, or --land-value fill")
            });
        }
        // Masks and restart fields name no missing value. The codes' own tools give them zeros on land, and netCDF's
        // default of 1e37 would crash the model that reads them.
        let zero = (is_land && choice != Some(LandValue::Fill)).then(|| Array::zero(&dataset.datatype));
        // A variable that was written without fill has no fill value in its file, but readers still mask the default.
        let default = || Array::netcdf_default_fill(&dataset.datatype).filter(|_| dataset.creation.fill.is_none());
        if let Some(fill) = missing_value(first, path, dataset).or(zero).or_else(default) {
            return Ok(fill);
        }
    }
    let fill = dataset.fill();
    match holders.find(|(_, other)| other.fill().data != fill.data) {
        Some((part, other)) => Err(part
            .conflict(format_args!("the fill value of {path}"), other.fill(), first, fill)
            .hint("the cells that no part holds would take it")),
        None => Ok(fill),
    }
}

/// The value that a netCDF variable's attributes give to missing cells, in its own type.
fn missing_value(part: &Part, path: &str, dataset: &Dataset) -> Option<Array> {
    let model = Array::zero(&dataset.datatype);
    ["_FillValue", "missing_value"].iter().find_map(|name| {
        let stated = part.attribute(path, name)?;
        if stated.datatype == model.datatype && stated.count() == 1 {
            return Some(Array { shape: Some(Dims::new()), ..stated.clone() });
        }
        // `missing_value` may be a list, and either may have another width or byte order than the variable.
        let as_integer = stated.integers().and_then(|values| Some(model.with_integers(values.get(..1)?)));
        let as_float = || Some(model.with_floats(stated.floats()?.get(..1)?));
        as_integer.or_else(as_float).filter(|value| value.datatype == model.datatype)
    })
}
