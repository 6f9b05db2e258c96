//! The reverse of a recipe: what each rank of a new decomposition holds of the global arrays.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use itertools::{Itertools, izip};

use super::{Placement, Selector};
use crate::base::error::{Error, Result};
use crate::base::options::Options;
use crate::base::ranks::Ranks;
use crate::model::{Array, Bits, Datatype, HashMap, HashSet, Part, Region, Tree};

/// How far from a refused number of ranks a valid one is looked for.
const FARTHEST_COUNT: usize = 10_000;

/// The dump that is to be cut.
pub struct Whole<'a> {
    /// Its merged file, whether or not that exists.
    pub file: &'a Part,
    /// The name of that file, without a folder.
    pub name: &'a str,
    /// The parts that it is read from. Empty if it is read from a whole file.
    pub parts: &'a [Part],
    /// The names that its parts have or had.
    pub part_names: &'a [PathBuf],
    /// How the parts make each dataset. Empty if it is read from a whole file.
    pub placements: &'a HashMap<String, Placement>,
    pub ranks: &'a Ranks,
    pub options: &'a Options,
    pub selector: &'a Selector,
}

impl Whole<'_> {
    pub fn refusal(&self, reason: impl std::fmt::Display) -> Error {
        Error::inconsistent(format_args!("{} cannot be split: {reason}", self.name))
    }

    /// The name with a rank before its extension, as in `ocean.3.nc`.
    pub fn name_with_inner_rank(&self, rank: &str) -> String {
        let (stem, extension) = self.name.split_at(self.name.rfind(".nc").unwrap_or(self.name.len()));
        format!("{stem}.{rank}{extension}")
    }
}

/// One code's way of decomposing a dump. A process grid has one number for each of its [axes](Self::axes).
pub trait Cutter: Sync {
    /// The name of each axis of the process grid, and its cells.
    fn axes(&self) -> Vec<(String, u64)>;

    /// Why the code cannot run with so many ranks along an axis. They are never more than its cells.
    fn objection(&self, _axis: usize, _ranks: u64) -> Option<String> {
        None
    }

    /// The grid that the code picks for a number of ranks, if it has a rule. `valid` are those that it could run on.
    fn own_grid(&self, _count: u64, _valid: &[Vec<u64>]) -> Option<Vec<u64>> {
        None
    }

    /// What the user must know to run on this grid.
    fn notes(&self, _grid: &[u64]) -> Vec<String> {
        Vec::new()
    }

    fn file_name(&self, grid: &[u64], rank: u64) -> String;

    fn share(&self, grid: &[u64], rank: u64) -> Result<Share>;
}

/// Reads a small dataset of the whole.
pub type ReadWhole<'a> = &'a (dyn Fn(&str) -> Result<Array> + Sync);

pub type FoundCutter<'a> = Result<Box<dyn Cutter + 'a>>;

/// How one rank's part differs from the whole file. Everything is named by its path.
#[derive(Default)]
pub struct Share {
    /// The indices that it has of the netCDF dimensions that are cut.
    pub dimensions: HashMap<String, Range<u64>>,
    /// Its cells of the datasets that are cut without netCDF dimensions.
    pub windows: HashMap<String, Region>,
    /// The datasets and dimensions that it lacks.
    pub omitted: HashSet<String>,
    /// The datasets that hold these values in place of the whole file's.
    pub values: HashMap<String, Array>,
    /// The datasets that hold only zeros.
    pub zeroed: HashSet<String>,
    /// Each object with an attribute's name and its new value. `None` removes the attribute.
    pub attributes: Vec<(String, String, Option<Array>)>,
}

impl Share {
    pub fn set(&mut self, object: &str, name: &str, value: Array) {
        self.attributes.push((object.into(), name.into(), Some(value)));
    }

    /// They are stored in 32 bits if they fit, as the codes store them.
    pub fn set_integers(&mut self, object: &str, name: &str, values: &[u64]) {
        let narrow = Array::zero(&Arc::new(Datatype::Integer { bits: Bits::full(4, false), signed: true }));
        let array = narrow.with_integers(&values.iter().map(|&value| value as i64).collect_vec());
        self.set(object, name, Array { shape: Some(smallvec::smallvec![values.len() as u64]), ..array });
    }

    pub fn remove(&mut self, object: &str, name: &str) {
        self.attributes.push((object.into(), name.into(), None));
    }

    /// Its cells of a dataset of the whole file.
    pub fn window(&self, tree: &Tree, path: &str) -> Region {
        let mut cells = Region::whole(tree.dataset(path).map_or(&[], |dataset| &dataset.shape));
        for (axis, name) in tree.dimensions.of(path).iter().enumerate() {
            if let Some(indices) = self.dimensions.get(name) {
                // A variable may lag behind its unlimited dimension.
                let length = cells.end[axis];
                cells = cells.with_axis(axis, indices.start.min(length), indices.end.min(length));
            }
        }
        self.windows.get(path).cloned().unwrap_or(cells)
    }
}

/// The cells at a position among so many ranks, of which the first ones take what is left over.
pub fn even_share(cells: u64, ranks: u64, position: u64) -> Range<u64> {
    let start = |position: u64| position * (cells / ranks) + position.min(cells % ranks);
    start(position)..start(position + 1)
}

/// A rank's coordinates in a process grid whose first axis varies fastest.
pub fn position_x_fastest(grid: &[u64], rank: u64) -> Vec<u64> {
    grid.iter().scan(rank, |rest, &along| Some(std::mem::replace(rest, *rest / along) % along)).collect()
}

/// The process grid for the ranks that were asked for, or why the code could not run on them.
pub fn choose_grid(cutter: &dyn Cutter, whole: &Whole) -> Result<Vec<u64>> {
    let (grids, ranks) = (Grids { cutter, axes: cutter.axes() }, whole.ranks);
    let refusal = |reason: String, nearest: Vec<Vec<u64>>| {
        let nearest = nearest.into_iter().unique().map(Ranks).map(|grid| format!("{grid} ({})", grid.count()));
        let nearest = Some(nearest.format(", ").to_string()).filter(|list| !list.is_empty());
        let hint = nearest.map(|list| format!("the nearest valid grids, with their numbers of ranks: {list}"));
        let error = Error::usage(format_args!("{} cannot be split for {ranks} ranks: {reason}", whole.name));
        hint.iter().fold(error, Error::hint)
    };
    if let [count] = ranks.0[..] {
        return grids.for_count(count).map_err(|reason| refusal(reason, grids.near_count(count)));
    }
    let mut grid = ranks.0.clone();
    if grid.iter().skip(grids.axes.len()).any(|&along| along > 1) {
        let reason = format!("it is decomposed only along {}", grids.axes.iter().map(|axis| &axis.0).format(" and "));
        return Err(refusal(reason, grids.near_count(ranks.count())));
    }
    grid.resize(grids.axes.len(), 1);
    match grids.first_objection(&grid) {
        Some(reason) => Err(refusal(reason, grids.near_grid(&grid))),
        None => Ok(grid),
    }
}

/// The process grids that a code can run on.
struct Grids<'a> {
    cutter: &'a dyn Cutter,
    axes: Vec<(String, u64)>,
}

impl Grids<'_> {
    fn objection(&self, axis: usize, ranks: u64) -> Option<String> {
        match &self.axes[axis] {
            (name, cells) if ranks > 1.max(*cells) => Some(format!("{name} has only {cells} cells for {ranks} ranks")),
            _ => self.cutter.objection(axis, ranks),
        }
    }

    fn first_objection(&self, grid: &[u64]) -> Option<String> {
        grid.iter().enumerate().find_map(|(axis, &ranks)| self.objection(axis, ranks))
    }

    /// The valid ways to lay so many ranks along the axes from `axis` on.
    fn valid(&self, count: u64, axis: usize) -> Vec<Vec<u64>> {
        if axis + 1 == self.axes.len() {
            return Vec::from_iter(self.objection(axis, count).is_none().then(|| vec![count]));
        }
        let small = (1..=count.isqrt()).filter(|&factor| count.is_multiple_of(factor));
        let factors = small.flat_map(|factor| [factor, count / factor]).sorted().dedup();
        let starting_with =
            |first: u64| self.valid(count / first, axis + 1).into_iter().map(move |rest| [vec![first], rest].concat());
        factors.filter(|&first| self.objection(axis, first).is_none()).flat_map(starting_with).collect()
    }

    /// The code's own choice, or else the grid whose blocks have the least surface.
    fn for_count(&self, count: u64) -> Result<Vec<u64>, String> {
        let valid = self.valid(count, 0);
        if let Some(own) = self.cutter.own_grid(count, &valid) {
            let refusal = |reason| format!("the code would lay them out as {}, but {reason}", Ranks(own.clone()));
            return self.first_objection(&own).map(refusal).map_or(Ok(own), Err);
        }
        let surface = |grid: &Vec<u64>| -> f64 {
            izip!(grid, &self.axes).map(|(&ranks, (_, cells))| ranks as f64 / *cells as f64).sum()
        };
        valid.into_iter().rev().min_by(|a, b| surface(a).total_cmp(&surface(b))).ok_or_else(|| {
            let along_one = (0..self.axes.len()).filter_map(|axis| self.objection(axis, count));
            format!("no grid of that size fits; along one axis alone, {}", along_one.format("; "))
        })
    }

    /// A grid of this many ranks, and those of the nearest smaller and larger counts.
    fn near_count(&self, count: u64) -> Vec<Vec<u64>> {
        let largest = |axis: usize| self.neighbours(axis, count)[0].unwrap_or(1);
        let most = (0..self.axes.len()).map(largest).fold(1, u64::saturating_mul);
        let same = self.for_count(count).ok().or_else(|| self.valid(count, 0).pop());
        let smaller = (1..count.min(most.saturating_add(1))).rev().take(FARTHEST_COUNT);
        let first_valid = |counts: &mut dyn Iterator<Item = u64>| counts.filter_map(|n| self.for_count(n).ok()).next();
        let larger = &mut (count + 1..).take(FARTHEST_COUNT);
        [same, first_valid(&mut { smaller }), first_valid(larger)].into_iter().flatten().collect()
    }

    /// The nearest valid numbers of ranks along an axis: one that is not larger, and one that is not smaller.
    fn neighbours(&self, axis: usize, ranks: u64) -> [Option<u64>; 2] {
        let (cells, is_valid) = (self.axes[axis].1.max(1), |ranks: &u64| self.objection(axis, *ranks).is_none());
        [(1..=ranks.min(cells)).rev().find(is_valid), (ranks..=cells).take(FARTHEST_COUNT).find(is_valid)]
    }

    fn near_grid(&self, grid: &[u64]) -> Vec<Vec<u64>> {
        let each = grid.iter().enumerate().map(|(axis, &ranks)| self.neighbours(axis, ranks)).collect_vec();
        let on_side = |side: usize| each.iter().map(|pair| pair[side].or(pair[1 - side])).collect::<Option<_>>();
        [on_side(0), on_side(1), self.for_count(grid.iter().product()).ok()].into_iter().flatten().collect()
    }
}
