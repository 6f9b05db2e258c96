//! Keeps the user's flags from parting a variable from its dimensions, which libnetcdf would misread or not open.

use super::dimensions::{self, TIES, Variable};
use crate::convention::{Placement, Recipe, Selector};
use crate::error::{Error, Result};
use crate::model::HashSet;

/// `--include` brings a variable's dimensions along, but not those of a coordinate variable with several axes.
pub fn check_included(selector: &Selector, variables: &[Variable]) -> Result<()> {
    let mut kept = HashSet::default();
    for variable in variables.iter().filter(|variable| selector.include.cover(variable.path)) {
        kept.insert(variable.path);
        if !variable.dimensions.contains(&variable.path) {
            kept.extend(&variable.dimensions);
        }
    }
    for Variable { path, dimensions, .. } in variables.iter().filter(|variable| kept.contains(variable.path)) {
        if let Some(dimension) = dimensions.iter().find(|dimension| !kept.contains(*dimension)) {
            return Err(Error::usage(format_args!("{dimension} is a netCDF dimension of {path}: --include it too")));
        }
    }
    Ok(())
}

/// `is_cut` says whether any of the variable's dimensions is decomposed.
pub fn follow(selector: &Selector, variable: &Variable, is_cut: bool, recipe: &mut Recipe) -> Result<()> {
    let path = variable.path;
    let is_joined = |path| matches!(selector.placement(path), Some(Placement::Rows { .. }));
    let is_stacked = |path| matches!(selector.placement(path), Some(Placement::PerRank));
    if is_stacked(path) && !variable.dimensions.contains(&path) {
        // libnetcdf makes up dimensions for a dataset that has none.
        recipe.drop_attributes(path, &TIES);
        return Ok(());
    }
    if is_cut && selector.placement(path).is_some() {
        return Err(Error::usage(format_args!("{path} is placed by its netCDF dimensions, so no flag can place it")));
    }
    let is_wanted = selector.include.is_empty() || selector.include.cover(path);
    for (axis, &dimension) in variable.dimensions.iter().enumerate().filter(|_| is_wanted) {
        let is_fixed = !dimensions::is_unlimited(variable.dataset, axis);
        let rule = if selector.exclude.cover(dimension) {
            "--exclude can leave it out only with all its variables"
        } else if is_stacked(dimension) {
            "--per-rank cannot add an axis to it"
        } else if is_fixed && is_joined(dimension) != (axis == 0 && is_joined(path)) {
            "--concat must join it and all its variables, or none"
        } else {
            continue;
        };
        return Err(Error::usage(format_args!("{dimension} is a netCDF dimension of {path}: {rule}")));
    }
    Ok(())
}
