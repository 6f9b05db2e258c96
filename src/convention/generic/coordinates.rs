//! Places tiles by the values of their coordinate variables: netCDF's, or HDF5's dimension scales.

use itertools::{Itertools, izip};

use crate::base::error::Result;
use crate::convention::layout::Layout;
use crate::convention::{Axes, Axis, Blocks, Overlap, Placement, Recipe, Set};
use crate::model::{Array, Datatype, IndexMap, Part, path};

/// A lost tile of even one point about doubles the step between its neighbours.
const STEP_OF_A_GAP: f64 = 1.75;
/// Two tiles that compute their shared point in different ways leave a step far smaller than this.
const STEP_OF_ROUNDING: f64 = 0.01;

/// For each axis of a dataset, the path of its dimension, which is that of the coordinate variable if there is one.
pub fn dimensions_of<'a>(part: &'a Part, path: &'a str) -> Vec<Option<&'a str>> {
    match (part.dimensions.of(path), part.attribute(path, "DIMENSION_LIST")) {
        ([], Some(scales)) => scales.values().iter().map(|axis| axis.targets().first().copied()).collect(),
        ([], None) if part.text(path, "CLASS").is_some_and(|class| class == "DIMENSION_SCALE") => vec![Some(path)],
        (names, _) => names.iter().map(|name| Some(name.as_str())).collect(),
    }
}

pub fn is_coordinate(part: &Part, path: &str) -> bool {
    let is_numbers = |datatype: &Datatype| matches!(datatype, Datatype::Integer { .. } | Datatype::Float { .. });
    part.dataset(path).is_some_and(|dataset| dataset.shape.len() == 1 && is_numbers(&dataset.datatype))
        && dimensions_of(part, path) == [Some(path)]
}

/// Places each variable that lies on a coordinate which differs between the parts, unless a rule places it.
pub fn place(set: &Set, layout: &Layout, recipe: &mut Recipe) -> Result<()> {
    let is_free = |path: &&str| layout.rules[layout.rule_for(path)].method.is_none();
    let mut cuts: IndexMap<&str, Cut> = IndexMap::default();
    for path in set.objects.paths().filter(|path| is_free(path) && set.selector.placement(path).is_none()) {
        if set.holders(path).any(|(_, part, _)| is_coordinate(part, path)) {
            cuts.extend(Cut::read(set, path, recipe)?.map(|cut| (path, cut)));
        }
    }
    for (&path, cut) in cuts.iter().filter(|(path, _)| set.parts.iter().any(|part| part.dimensions.is_coordinate(path)))
    {
        recipe.dimension_lengths.insert(path.to_owned(), cut.length.unsigned_abs());
    }
    for path in set.datasets().filter(is_free) {
        let dimensions =
            set.holders(path).map(|(_, part, _)| dimensions_of(part, path)).find(|names| !names.is_empty());
        let on_axis = |name: Option<&str>| cuts.get_key_value(name?);
        let cuts = dimensions.unwrap_or_default().into_iter().map(on_axis).collect_vec();
        if cuts.iter().all(Option::is_none) || recipe.placements.contains_key(path) {
            continue;
        }
        let blocks = set.blocks(path, Overlap::Equal, |index, part, dataset| {
            let locate = |(cut, &length): (&Option<(&&str, &Cut)>, &u64)| match cut {
                None => Ok(Axis::Whole),
                Some((name, cut)) => match cut.tiles[index] {
                    Some((offset, points)) if points == length => Ok(Axis::at(offset, Some(cut.length))),
                    _ => Err(part.fault(format_args!("{path} has {length} points along {name}, but {name} has not"))),
                },
            };
            izip!(&cuts, &dataset.shape).map(locate).collect::<Result<Axes>>().map(Some)
        })?;
        // Only the parts that are there make up the coordinates, so their length proves nothing.
        recipe.place(path, Placement::Blocks(Blocks { shape_is_stated: false, ..blocks }));
    }
    recipe.evidence.positions_need_all_parts = true;
    Ok(())
}

/// A coordinate that is spread over the parts.
struct Cut {
    length: i64,
    /// For each part that has points of it, their offset and their number.
    tiles: Vec<Option<(i64, u64)>>,
}

/// One value of a coordinate.
#[derive(Clone, Copy)]
struct Point {
    /// It sorts as the value does, and is exact for integers of 64 bits too.
    key: i128,
    value: f64,
}

impl Cut {
    /// `None` if all parts have the same values.
    fn read(set: &Set, path: &str, recipe: &mut Recipe) -> Result<Option<Self>> {
        let read = |(index, part, _)| Ok((index, part, (set.read)(part, path)?));
        let copies: Vec<(usize, &Part, Array)> = set.holders(path).map(read).collect::<Result<_>>()?;
        let (_, first, model) = &copies[0];
        let Some((_, other, values)) = copies.iter().find(|copy| !copy.2.means_same(model)) else { return Ok(None) };
        if is_time(first, path) {
            return Err(other.conflict(path, values, first, model).hint("the parts are from different steps"));
        }
        let mut tiles = Vec::new();
        for (index, part, values) in copies.iter().filter(|copy| copy.2.count() > 0) {
            let points =
                points(values).ok_or_else(|| part.fault(format_args!("{path} is {values}, not coordinates")))?;
            tiles.push((*index, *part, points));
        }
        // Tiles of one point have no direction of their own, so the order of the parts gives it.
        let falls_by_part = || tiles.iter().map(|(.., points)| points[0].key).unique().is_sorted_by(|a, b| a > b);
        let falls_in_tile = tiles.iter().find_map(|(.., points)| Some(points.get(1)?.key < points[0].key));
        let is_descending = falls_in_tile.unwrap_or_else(falls_by_part);
        for (_, part, points) in &mut tiles {
            points.iter_mut().filter(|_| is_descending).for_each(|point| point.key = -point.key);
            if !points.is_sorted_by(|a, b| a.key < b.key) {
                let trend = if is_descending { "decrease" } else { "increase" };
                return Err(part.fault(format_args!("{path} does not {trend} throughout, so it cannot place the tile")));
            }
        }
        let distinct = tiles.iter().flat_map(|tile| &tile.2).copied().unique_by(|point| point.key);
        let whole = distinct.sorted_unstable_by_key(|point| point.key).collect_vec();
        let mut cut = Self { length: whole.len() as i64, tiles: vec![None; set.parts.len()] };
        // Whether a tile has both the point at an index and the one before.
        let mut is_inside_tile = vec![false; whole.len()];
        for (index, part, points) in &tiles {
            let offset = whole.partition_point(|point| point.key < points[0].key);
            if let Some((_, stray)) = izip!(points, &whole[offset..]).find(|(own, merged)| own.key != merged.key) {
                let fault =
                    format_args!("another part has {path} = {}, which lies between its own points", stray.value);
                return Err(part
                    .fault(fault)
                    .hint("tiles must lie on one grid, with the same bits for a shared point"));
            }
            is_inside_tile[offset + 1..offset + points.len()].fill(true);
            cut.tiles[*index] = Some((offset as i64, points.len() as u64));
        }
        let step = |to: usize| Some((whole.get(to)?.value - whole[to.checked_sub(1)?].value).abs());
        for seam in (1..whole.len()).filter(|&at| !is_inside_tile[at]) {
            let beside = [step(seam - 1), step(seam + 1)].into_iter().flatten();
            let Some(((least, most), width)) = beside.minmax().into_option().zip(step(seam)) else { continue };
            let (low, high) = (whole[seam - 1].value, whole[seam].value);
            if width < STEP_OF_ROUNDING * least {
                let fault = format_args!("one tile ends at {path} = {low} and the next starts at {high}");
                return Err(first.fault(fault).hint("a point that two tiles share must have the same bits in both"));
            }
            // A grid may be uneven, and then the user's count of parts shows that none is lost.
            if width > STEP_OF_A_GAP * most && set.options.expect_parts.is_none() {
                recipe.evidence.report_loss(format_args!("{path} jumps from {low} to {high} between two tiles"));
                recipe.advice_on_loss =
                    Some("if the grid is that uneven, give the number of tiles with --expect-parts".into());
            }
        }
        Ok(Some(cut))
    }
}

/// Files of different steps must not pass for the tiles of one.
fn is_time(part: &Part, path: &str) -> bool {
    path::STEP_WORDS.contains(&path::name(path).to_lowercase().as_str())
        || part.text(path, "units").is_some_and(|units| units.contains(" since "))
        || part.text(path, "axis").is_some_and(|axis| axis == "T")
}

/// `None` unless all values are finite numbers.
fn points(values: &Array) -> Option<Vec<Point>> {
    let floats = values.floats().filter(|floats| floats.iter().all(|value| value.is_finite()))?;
    let ordered_bits = |value: &f64| i128::from(value.abs().to_bits()) * if *value < 0.0 { -1 } else { 1 };
    let keys = match *values.datatype {
        Datatype::Integer { .. } => values.wide_integers()?,
        _ => floats.iter().map(ordered_bits).collect(),
    };
    Some(izip!(keys, floats).map(|(key, value)| Point { key, value }).collect())
}
