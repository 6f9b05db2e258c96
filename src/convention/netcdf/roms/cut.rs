//! Cuts a ROMS or CROCO file as `partit` does, which is how the model divides its grid.

use std::ops::Range;

use itertools::Itertools;

use super::{CROCO_PARTITION, DIMENSIONS, ETA, INDEX_RANGE, PARTITION, Side, XI, boundary};
use crate::base::error::Result;
use crate::convention::cutting::{Cutter, FoundCutter, ReadWhole, Share, Whole, position_x_fastest};
use crate::model::{Array, Tree};

const AXES: [&str; 2] = ["xi", "eta"];

struct RomsCutter<'a> {
    whole: &'a Whole<'a>,
    /// The cells without the boundary cell at each end.
    interior: [u64; 2],
    is_croco: bool,
    /// CROCO's coordinate variables that only count the points, and start again in each part.
    indices: Vec<(&'static str, Array)>,
}

pub fn has_grid(tree: &Tree) -> bool {
    DIMENSIONS.iter().any(|(path, ..)| tree.dimensions.length(path).is_some())
}

pub fn cutter<'a>(whole: &'a Whole<'a>, read: ReadWhole) -> FoundCutter<'a> {
    let tree = whole.file;
    let interior = |direction: usize| {
        let along = DIMENSIONS.iter().filter(|dimension| dimension.1 == direction);
        let cells = along.filter_map(|&(path, _, is_staggered)| {
            Some((tree.dimensions.length(path)? + u64::from(is_staggered)).saturating_sub(2))
        });
        let axis = AXES[direction];
        cells.dedup().exactly_one().map_err(|mut others| match others.next() {
            Some(_) => whole.refusal(format_args!("its dimensions along {axis} do not belong to one grid")),
            None => whole.refusal(format_args!("it has no dimension such as {axis}_rho")),
        })
    };
    let interior = [interior(XI)?, interior(ETA)?];
    let names_croco = |text: &str| text.to_lowercase().contains("croco");
    let is_croco = match whole.parts.first() {
        Some(part) => part.attribute("/", CROCO_PARTITION).is_some(),
        None => {
            tree.dataset("/scrum_time").is_some()
                || DIMENSIONS.iter().any(|(path, ..)| tree.attribute(path, INDEX_RANGE).is_some())
                || tree.attribute("/", "type").and_then(Array::text).is_some_and(|text| names_croco(&text))
                || names_croco(whole.name)
        }
    };
    let mut indices = Vec::new();
    for (path, ..) in DIMENSIONS.into_iter().filter(|(path, ..)| is_croco && tree.dimensions.of(path) == [*path]) {
        let values = read(path)?;
        if values.floats().is_some_and(|all| all.iter().tuple_windows().all(|(a, b)| a + 1.0 == *b)) {
            indices.push((path, values));
        }
    }
    Ok(Box::new(RomsCutter { whole, interior, is_croco, indices }))
}

/// The interior cells of a tile. All tiles are equally long, except that the first and the last lose the excess.
fn tile(cells: u64, tiles: u64, position: u64) -> Range<u64> {
    let length = cells.div_ceil(tiles);
    let edge = |position: u64| (position * length).saturating_sub((tiles * length - cells) / 2).min(cells);
    edge(position)..edge(position + 1)
}

impl Cutter for RomsCutter<'_> {
    fn axes(&self) -> Vec<(String, u64)> {
        AXES.into_iter().map(String::from).zip(self.interior).collect()
    }

    fn objection(&self, axis: usize, ranks: u64) -> Option<String> {
        let (name, cells) = (AXES[axis], self.interior[axis]);
        tile(cells, ranks, ranks - 1).is_empty().then(|| {
            let length = cells.div_ceil(ranks);
            format!("with {ranks} tiles of {length} cells, the {cells} cells along {name} leave the last one empty")
        })
    }

    fn notes(&self, grid: &[u64]) -> Vec<String> {
        let code = if self.is_croco { "CROCO" } else { "ROMS" };
        vec![format!("{code} reads these parts with NP_XI = {} and NP_ETA = {}", grid[XI], grid[ETA])]
    }

    fn file_name(&self, grid: &[u64], rank: u64) -> String {
        let width = (grid[XI] * grid[ETA] - 1).to_string().len();
        self.whole.name_with_inner_rank(&format!("{rank:0width$}"))
    }

    fn share(&self, grid: &[u64], rank: u64) -> Result<Share> {
        let (tree, position, mut share) = (self.whole.file, position_x_fastest(grid, rank), Share::default());
        let is_first = |direction: usize| position[direction] == 0;
        let is_last = |direction: usize| position[direction] + 1 == grid[direction];
        // The tiles at the edges also hold the boundary cell.
        let centres = [XI, ETA].map(|direction| {
            let cells = tile(self.interior[direction], grid[direction], position[direction]);
            cells.start + u64::from(!is_first(direction))..cells.end + 1 + u64::from(is_last(direction))
        });
        for (path, direction, is_staggered) in DIMENSIONS {
            let (Range { start, end }, shift) = (centres[direction].clone(), u64::from(is_staggered));
            share.dimensions.insert(path.into(), start.saturating_sub(shift)..end - shift);
        }
        let is_elsewhere = |path: &&str| match boundary(path, tree.dimensions.of(path)) {
            Some((direction, Side::Low)) => !is_first(direction),
            Some((direction, Side::High)) => !is_last(direction),
            None => false,
        };
        share.omitted = tree.datasets().map(|(path, _)| path).filter(is_elsewhere).map(String::from).collect();
        for (path, whole) in &self.indices {
            let length = share.dimensions[*path].clone().count();
            let own = whole.floats().and_then(|all| whole.with_numbers(&all[..length]));
            share.values.extend(own.map(|own| (path.to_string(), own)));
            if let Some(range) = tree.attribute(path, INDEX_RANGE) {
                share.set(path, INDEX_RANGE, range.with_text(&format!("2:{}", length - 1)));
            }
        }
        let place = [rank, grid[XI] * grid[ETA], centres[XI].start + 1, centres[ETA].start + 1];
        if self.is_croco {
            share.set_integers("/", PARTITION, &[&position, grid].concat());
            share.set_integers("/", CROCO_PARTITION, &[&place[..], &self.interior].concat());
        } else {
            share.set_integers("/", PARTITION, &place);
        }
        Ok(share)
    }
}
