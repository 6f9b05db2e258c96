//! Cuts a file as FMS divides a domain.

use std::ops::Range;

use itertools::Itertools;

use super::super::{compressed, icebergs};
use super::{COUNT, DECOMPOSITION};
use crate::base::error::{Error, Result};
use crate::convention::cutting::{Cutter, FoundCutter, Share, Whole, position_x_fastest};
use crate::model::{Array, Part, Tree, path};

const AXES: [&str; 2] = ["x", "y"];
/// How the models begin the names of the dimensions along each axis, for files whose attributes do not say.
const PREFIXES: [[&str; 3]; 2] = [["x", "lon", "grid_x"], ["y", "lat", "grid_y"]];

struct FmsCutter<'a> {
    whole: &'a Whole<'a>,
    cells: [u64; 2],
    /// The dimensions that are cut, each with its axis and length. A staggered one may have a point more than the cells.
    dimensions: Vec<(&'a str, usize, u64)>,
}

/// Whether a whole file has the marks of FMS, or the dimensions of one of its models.
pub fn is_of_fms(file: &Part) -> bool {
    let is_marked = |name: &String| {
        file.attribute(name, "cartesian_axis").is_some()
            || ["/xaxis_1", "/xh", "/lonh", "/xt_ocean", "/grid_xt"].contains(&name.as_str())
    };
    file.dimensions.defined.keys().any(is_marked) || has_lists(file)
}

fn has_lists(file: &Part) -> bool {
    icebergs::is_of_fms(file) || compressed::dimensions(file).next().is_some()
}

fn axis_of(tree: &Tree, dimension: &str) -> Option<usize> {
    match ["cartesian_axis", "axis"].iter().find_map(|name| tree.attribute(dimension, name).and_then(Array::text)) {
        Some(stated) => AXES.iter().position(|axis| stated.eq_ignore_ascii_case(axis)),
        None => {
            let name = path::name(dimension).to_lowercase();
            PREFIXES.iter().position(|prefixes| prefixes.iter().any(|prefix| name.starts_with(prefix)))
        }
    }
}

pub fn cutter<'a>(whole: &'a Whole<'a>) -> FoundCutter<'a> {
    let tree = whole.file;
    if has_lists(whole.file) {
        return Err(whole.refusal("it lists land points or icebergs, which would have to be sorted by position"));
    }
    // The parts show which dimensions the model cuts.
    let was_cut = |name: &str| whole.parts.iter().any(|part| part.attribute(name, DECOMPOSITION).is_some());
    let may_be_cut = |name: &str| tree.dimensions.is_coordinate(name) && (whole.parts.is_empty() || was_cut(name));
    let fields = || tree.datasets().map(|(path, dataset)| (tree.dimensions.of(path), dataset.whole().cells()));
    // Fields are stored with x last and y before it.
    let by_position = |name: &str| {
        let mut horizontal = fields()
            .filter_map(|(names, _)| names.last_chunk::<2>())
            .filter(|pair| pair.iter().all(|name| was_cut(name)));
        horizontal.find_map(|pair| pair.iter().rev().position(|own| own == name))
    };
    let defined = tree.dimensions.defined.iter().filter(|(name, _)| may_be_cut(name));
    let mut dimensions = defined
        .filter_map(|(name, own)| Some((name.as_str(), axis_of(tree, name).or_else(|| by_position(name))?, own.length)))
        .collect_vec();
    let cells = |axis: usize| {
        let along = || dimensions.iter().filter(|dimension| dimension.1 == axis);
        let largest_field =
            |name: &str| fields().filter(|field| field.0.iter().any(|own| own == name)).map(|field| field.1).max();
        let &(.., length) =
            along().max_by_key(|dimension| (largest_field(dimension.0), dimension.2)).ok_or_else(|| {
                let error = whole.refusal(format_args!("no coordinate variable runs along {}", AXES[axis]));
                error.hint("FMS marks one with the attribute cartesian_axis or axis, whose value is X or Y")
            })?;
        Ok::<_, Error>(length - u64::from(along().any(|other| other.2 + 1 == length)))
    };
    let cells = [cells(0)?, cells(1)?];
    dimensions.retain(|&(_, axis, length)| (cells[axis]..=cells[axis] + 1).contains(&length));
    Ok(Box::new(FmsCutter { whole, cells, dimensions }))
}

/// The cells of a tile. Each takes its share of what is left, and the high end mirrors the low one where it can.
fn tile(cells: u64, tiles: u64, position: u64) -> Range<u64> {
    let is_mirrored = cells % 2 == tiles % 2 || tiles % 2 == 1 && tiles < cells / 2;
    if is_mirrored && position > (tiles - 1) / 2 {
        let mirror = tile(cells, tiles, tiles - 1 - position);
        return cells - mirror.end..cells - mirror.start;
    }
    let ends = 1 + u64::from(is_mirrored);
    (0..=position).fold(0..0, |before, done| {
        before.end..before.end + cells.saturating_sub(ends * before.end).div_ceil(tiles - ends * done)
    })
}

impl Cutter for FmsCutter<'_> {
    fn axes(&self) -> Vec<(String, u64)> {
        AXES.into_iter().map(String::from).zip(self.cells).collect()
    }

    fn objection(&self, axis: usize, ranks: u64) -> Option<String> {
        let cells = self.cells[axis];
        let is_empty = |position: u64| tile(cells, ranks, position).is_empty();
        (is_empty((ranks - 1) / 2) || is_empty(ranks - 1))
            .then(|| format!("FMS leaves one of {ranks} tiles empty along {}, which has {cells} cells", AXES[axis]))
    }

    /// As `mpp_define_layout` chooses.
    fn own_grid(&self, count: u64, _: &[Vec<u64>]) -> Option<Vec<u64>> {
        let ideal = (count as f64 * self.cells[0] as f64 / self.cells[1] as f64).sqrt().round() as u64;
        (1..=ideal.clamp(1, count)).rev().find(|&along| count.is_multiple_of(along)).map(|x| vec![x, count / x])
    }

    fn notes(&self, grid: &[u64]) -> Vec<String> {
        vec![format!("FMS reads these parts with both layout and io_layout = {},{}", grid[0], grid[1])]
    }

    fn file_name(&self, _: &[u64], rank: u64) -> String {
        format!("{}.{rank:04}", self.whole.name)
    }

    fn share(&self, grid: &[u64], rank: u64) -> Result<Share> {
        let (position, mut share) = (position_x_fastest(grid, rank), Share::default());
        for &(name, axis, length) in &self.dimensions {
            let cells = tile(self.cells[axis], grid[axis], position[axis]);
            // Both neighbours hold the staggered point between them.
            let points = cells.start..cells.end + length - self.cells[axis];
            share.set_integers(name, DECOMPOSITION, &[1, length, points.start + 1, points.end]);
            share.dimensions.insert(name.into(), points);
        }
        share.set_integers("/", COUNT, &[grid[0] * grid[1]]);
        if let Some(name) = self.whole.file.attribute("/", "filename") {
            share.set("/", "filename", name.with_text(&self.file_name(grid, rank)));
        }
        Ok(share)
    }
}
