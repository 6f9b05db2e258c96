//! FMS's land files, which are "compressed by gathering" in CF's words: a dimension lists only the points that exist,
//! and its coordinate variable holds the index of each in the whole grid. The parts' points are sorted by that index.

use std::sync::Arc;

use itertools::Itertools;
use smallvec::smallvec;

use super::decomposition::variables_on;
use crate::base::error::Result;
use crate::convention::{Axes, Axis, IdIndex, OrderedRows, Overlap, Place, Placement, Recipe, RowSource, Set};
use crate::model::Part;

/// The paths of a part's compressed dimensions.
pub fn dimensions(part: &Part) -> impl Iterator<Item = &str> {
    let names = part.dimensions.defined.keys().map(String::as_str);
    names.filter(|name| part.dimensions.of(name) == [*name] && part.attribute(name, "compress").is_some())
}

/// Whether all parts hold the same points of a dimension.
pub fn is_replicated(set: &Set, dimension: &str) -> Result<bool> {
    let copies = set.holders(dimension).map(|(_, part, _)| (set.read)(part, dimension));
    copies.process_results(|mut copies| copies.all_equal())
}

/// Places every variable on a compressed dimension.
pub fn place(set: &Set, dimension: &str, recipe: &mut Recipe) -> Result<()> {
    let order = Arc::new(order(set, dimension)?);
    for (path, axis) in variables_on(set, dimension) {
        if recipe.placements.contains_key(path) {
            return Err(set.parts[0].fault(format_args!("{path} lies on two compressed dimensions")));
        }
        let placement = if order.rows > 0 {
            Placement::Ordered(sorted(set, path, axis, &order)?)
        } else if let Some((_, part, _)) = set.holders(path).find(|(.., dataset)| !dataset.is_empty()) {
            // A fixed dimension cannot be empty, so the point that stands in for none is kept once.
            Placement::Rebuilt((set.read)(part, path)?)
        } else {
            Placement::Rows { axis }
        };
        recipe.place(path, placement);
    }
    Ok(())
}

/// Where each part's points go. A rank without points writes one with a negative index, which goes nowhere.
fn order(set: &Set, dimension: &str) -> Result<IdIndex> {
    let (mut points, mut places) = (Vec::new(), vec![Vec::new(); set.parts.len()]);
    for (position, part, _) in set.holders(dimension).filter(|(.., dataset)| !dataset.is_empty()) {
        let indices = (set.read)(part, dimension)?.integers();
        let indices = indices.ok_or_else(|| part.fault(format_args!("{dimension} must hold whole numbers")))?;
        let own = indices.iter().enumerate().filter(|(_, index)| **index >= 0);
        let before = points.len();
        points.extend(own.map(|(local, &index)| (index, position, local)));
        if points.len() > before {
            places[position] = vec![Place::NOWHERE; indices.len()];
        }
    }
    points.sort_unstable();
    if let Some((first, second)) = points.iter().tuple_windows().find(|(a, b)| a.0 == b.0) {
        let fault = format_args!("it holds the point {} of {dimension}, and so does {}", first.0, set.parts[first.1]);
        return Err(set.parts[second.1].fault(fault).hint("is one of them a copy, or from another run?"));
    }
    for (row, &(_, position, local)) in (0..).zip(&points) {
        places[position][local] = Place::new(row, false);
    }
    Ok(IdIndex::of_places(dimension, places, points.len() as u64))
}

fn sorted(set: &Set, path: &str, axis: usize, order: &Arc<IdIndex>) -> Result<OrderedRows> {
    for rows in &order.parts {
        let (part, expected) = (&set.parts[rows.part], rows.places.len());
        let found = part.dataset(path).and_then(|dataset| dataset.shape.get(axis).copied()).unwrap_or(0);
        if found != expected as u64 {
            return Err(part.fault(format_args!("{path} has {found} points, but {} has {expected}", order.path)));
        }
    }
    // As blocks, the pieces are checked for equal lengths on all other axes.
    let mut axes: Axes = smallvec![Axis::Whole; axis];
    axes.push(Axis::at(0, None));
    let with_points = order.parts.iter().filter_map(|rows| Some((rows.part, set.parts[rows.part].dataset(path)?)));
    let located = with_points.map(|(position, dataset)| Ok((position, dataset.shape.clone(), axes.clone())));
    let mut shape = set.assemble(path, Overlap::Equal, located)?.shape;
    shape[axis] = order.rows;
    let source: Arc<str> = path.into();
    let sources = order.parts.iter().map(|_| RowSource::Dataset(source.clone())).collect();
    Ok(OrderedRows { axis, order: order.clone(), shape, sources })
}
