//! Gives each named dimension its merged length, so that libnetcdf reads the whole of every variable.

use std::sync::Arc;

use itertools::Itertools;

use super::{Draft, Placed};
use crate::base::error::{Error, ErrorKind, Result};
use crate::convention::{Piece, Placement};
use crate::model::{Dataset, Dimension, Dimensions, HashMap, IndexMap, Part, UNLIMITED, path};

/// The dimensions of the merged file.
pub fn merge(draft: &Draft) -> Result<Dimensions> {
    if let Some(outline) = &draft.recipe.outline {
        return Ok(outline.dimensions_for(&draft.tree));
    }
    let distinct = draft.set.parts.iter().dedup_by(|a, b| Arc::ptr_eq(&a.dimensions, &b.dimensions));
    let mut in_parts: IndexMap<&str, Vec<(&Part, Dimension)>> = IndexMap::default();
    for part in distinct {
        for (name, &dimension) in &part.dimensions.defined {
            in_parts.entry(name).or_default().push((part, dimension));
        }
    }
    if in_parts.is_empty() {
        return Ok(Dimensions::default());
    }
    let stated =
        draft.recipe.dimension_lengths.iter().map(|(name, &length)| (name.clone(), Need { length, variable: None }));
    let mut merger = Merger { draft, needs: stated.collect(), cuts: HashMap::default(), merged: Dimensions::default() };
    // Stacked variables come last, since they give way where another variable needs another length.
    for placed in draft.placed.iter().sorted_by_key(|placed| placed.is_stacked()) {
        merger.add_variable(placed)?;
    }
    let Merger { needs, mut merged, .. } = merger;

    let mut used = std::mem::take(&mut merged.defined);
    let selector = draft.set.selector;
    for (name, copies) in in_parts {
        let is_wanted = (selector.include.is_empty() || selector.include.cover(name))
            && !selector.exclude.cover(name)
            && path::parent(name).is_some_and(|group| draft.tree.object(group).is_some())
            && draft.tree.object(name).is_none();
        // A dimension without variables holds no data, so it goes if the parts do not agree on it.
        let unused = || {
            let common = || copies.iter().map(|copy| copy.1.length).all_equal_value().ok();
            let length = needs.get(name).map(|need| need.length).or_else(common);
            let is_unlimited = copies[0].1.is_unlimited;
            Some(Dimension { length: if is_unlimited { 0 } else { length? }, is_unlimited }).filter(|_| is_wanted)
        };
        merged.defined.extend(used.shift_remove(name).or_else(unused).map(|dimension| (name.to_owned(), dimension)));
    }
    merged.defined.extend(used);
    Ok(merged)
}

/// The length that a dimension must have, and the first variable that needs it, unless the convention says so.
struct Need<'a> {
    length: u64,
    variable: Option<&'a str>,
}

struct Merger<'a> {
    draft: &'a Draft<'a>,
    needs: HashMap<String, Need<'a>>,
    /// For each dimension, the first variable on it that is cut in each way, with its axis.
    cuts: HashMap<String, Vec<(&'a Placed, usize)>>,
    merged: Dimensions,
}

impl<'a> Merger<'a> {
    fn add_variable(&mut self, placed: &'a Placed) -> Result<()> {
        let (path, set) = (self.draft.path(placed), self.draft.set);
        let Some(dataset) = self.draft.tree.objects[placed.object].dataset() else { return Ok(()) };
        let mut names = set.dimensions_of(self.draft.recipe.source_of(path)).to_vec();
        self.check_same_dimensions(path, &names)?;
        if names.len() + usize::from(placed.is_stacked()) != dataset.shape.len() || dataset.shape.is_empty() {
            return Ok(());
        }
        if placed.is_stacked() {
            if names.first().is_some_and(|first| first == path) {
                return Err(Error::usage(format_args!(
                    "{path} is a netCDF dimension: --per-rank cannot add an axis to it"
                )));
            }
            for (name, &length) in names.iter_mut().zip(&dataset.shape[1..]) {
                if self.needs.get(name).is_some_and(|need| need.length != length) {
                    *name = self.new_name(&format!("{name}_local"));
                }
            }
            names.insert(0, self.new_name("/rank"));
        }
        for (axis, name) in names.iter().enumerate() {
            self.add_axis(placed, axis, name)?;
        }
        self.merged.of_variable.insert(path.to_owned(), names);
        Ok(())
    }

    fn check_same_dimensions(&self, path: &str, names: &[String]) -> Result<()> {
        let holders = || self.draft.set.holders(path).map(|(_, part, dataset)| (part, dataset));
        // A rank that has nothing of a variable may hold a scalar in its place.
        let odd = holders().find(|(part, dataset)| !dataset.shape.is_empty() && part.dimensions.of(path) != names);
        match odd.zip(holders().find(|(part, _)| part.dimensions.of(path) == names)) {
            Some(((part, _), (usual, _))) => {
                let [mine, theirs] = [part.dimensions.of(path), names].map(|names| format!("({})", names.join(", ")));
                Err(part.conflict(format_args!("the list of dimensions of {path}"), mine, usual, theirs))
            }
            None => Ok(()),
        }
    }

    fn add_axis(&mut self, placed: &'a Placed, axis: usize, name: &str) -> Result<()> {
        let (path, dataset) = (self.draft.path(placed), placed.dataset_in(&self.draft.tree));
        let length = dataset.shape[axis];
        let is_unlimited = dataset.max_shape.as_ref().is_some_and(|limits| limits[axis] == UNLIMITED);
        let dimension = self.merged.defined.entry(name.to_owned()).or_insert(Dimension { length, is_unlimited });
        dimension.length = dimension.length.max(length);
        // netCDF-4 extends a variable only when it is written, so one may lag behind its unlimited dimension.
        let lags_in = |(_, part, own): (usize, &Part, &Dataset)| {
            own.shape.get(axis) == Some(&length) && part.dimensions.length(name) > Some(length)
        };
        if is_unlimited && self.draft.set.holders(path).all(lags_in) {
            return Ok(());
        }
        let need = self.needs.entry(name.to_owned()).or_insert(Need { length, variable: None });
        if need.length != length {
            let (other, needed) = (need.variable.unwrap_or("the decomposition"), need.length);
            let message =
                format!("{path} needs the netCDF dimension {name} to be {length} long, but {other} needs {needed}");
            return Err(self.conflict([path, other], &message));
        }
        need.variable.get_or_insert(path);
        if placed.is_stacked() || matches!(placed.placement, Placement::Rebuilt(_)) || dataset.is_empty() {
            return Ok(());
        }
        let cuts = self.cuts.entry(name.to_owned()).or_default();
        let address = |placed: &Placed| (placed.coverage().map(Arc::as_ptr), placed.ids.as_ref().map(Arc::as_ptr));
        if cuts.iter().any(|&(other, its_axis)| (address(other), its_axis) == (address(placed), axis)) {
            return Ok(());
        }
        let unlike = cuts.iter().find(|&&other| !are_placed_alike((placed, axis), other)).map(|other| other.0);
        cuts.push((placed, axis));
        unlike.map_or(Ok(()), |other| {
            let other = self.draft.path(other);
            let message = format!(
                "{path} and {other} would put one part's values at different places on the netCDF dimension {name}"
            );
            Err(self.conflict([path, other], &message))
        })
    }

    fn conflict(&self, variables: [&str; 2], message: &str) -> Error {
        let is_from_flag = variables.iter().any(|path| self.draft.set.selector.placement(path).is_some());
        let kind = if is_from_flag { ErrorKind::Usage } else { ErrorKind::Inconsistent };
        Error::new(kind, message).hint("all variables on one dimension must be placed alike along it")
    }

    /// A name that the parts use for nothing else.
    fn new_name(&self, wanted: &str) -> String {
        let is_taken = |name: &String| {
            self.draft.tree.object(name).is_some()
                || self.draft.set.parts.iter().any(|part| part.dimensions.defined.contains_key(name))
        };
        let mut name = wanted.to_owned();
        while is_taken(&name) {
            name.push('_');
        }
        name
    }
}

/// Whether values that share an index on one axis of two variables in a part still share one in the merged file.
fn are_placed_alike((a, a_axis): (&Placed, usize), (b, b_axis): (&Placed, usize)) -> bool {
    let ids = |placed: &Placed, axis: usize| placed.ids.as_ref().filter(|_| axis == placed.row_axis()).map(Arc::as_ptr);
    let (Some(mine), Some(theirs)) = (a.coverage(), b.coverage()) else { return ids(a, a_axis) == ids(b, b_axis) };
    let is_joined = a.placement == Placement::Rows { axis: a_axis } || b.placement == Placement::Rows { axis: b_axis };
    // The index in the merged file of the part's own index 0.
    let origin = |piece: &Piece, axis: usize| i128::from(piece.region.start[axis]) - i128::from(piece.skip[axis]);
    mine.pieces.iter().all(|piece| match theirs.piece_of(piece.part) {
        Some(other) => origin(piece, a_axis) == origin(other, b_axis),
        // Rows that only one of the two has would be paired with those of another rank.
        None => !is_joined,
    })
}
