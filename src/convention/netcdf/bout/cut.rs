//! Cuts BOUT++ files into equal blocks. As with boutdata's `redistribute`, a guard cell is a copy of the neighbour in
//! index space, which BOUT++ replaces when it starts. The guard cells at targets are boundary values, and are kept.

use itertools::Itertools;

use super::{Cut, DIMENSIONS, INTERIOR, Mesh, POSITION, PROCESSES, SLICE_INDEX, Scalars, X, Y};
use crate::base::error::Result;
use crate::convention::cutting::{Cutter, FoundCutter, ReadWhole, Share, Whole, position_x_fastest};
use crate::model::{Array, Part, path};

/// The root attribute by which a file shows that it is no part.
pub const SQUASHED: &str = "squashoutput_version";
const RANK: &str = "/MYPE";
const COUNT: &str = "/NPES";

struct BoutCutter<'a> {
    whole: &'a Whole<'a>,
    /// The mesh of the run that wrote the file.
    old: Mesh,
    /// The y indices at which a row of processes must begin, each with its name.
    breaks: Vec<(String, i64)>,
    /// The scalars that describe a process, as the whole file has them.
    scalars: Vec<(&'static str, Array)>,
    /// Each FieldPerp, with its y index as the attribute stores it.
    slices: Vec<(&'a str, &'a Array)>,
    /// The values by rank that a merge has kept, and their dimension.
    of_old_ranks: Vec<&'a str>,
}

pub fn describes_mesh(file: &Part) -> bool {
    [PROCESSES[X], INTERIOR[X], INTERIOR[Y]].iter().all(|path| file.dataset(path).is_some())
}

pub fn cutter<'a>(whole: &'a Whole<'a>, read: ReadWhole) -> FoundCutter<'a> {
    let tree = whole.file;
    let stated = Scalars { part: tree, read: &|_, path| read(path) };
    let old = Mesh::of(stated)?;
    if old.axes.len() > 2 {
        return Err(whole.refusal("its run was decomposed along z"));
    }
    for (name, cut) in DIMENSIONS.iter().zip(&old.axes) {
        let needed = cut.start(cut.processes);
        if let Some(length) = tree.dimensions.length(name).filter(|&length| length as i64 != needed) {
            let error = whole.refusal(format_args!("{name} has {length} points, and {needed} with all boundary cells"));
            return Err(error.hint("split the parts themselves, or squash them with xguards and yguards=include_upper"));
        }
    }
    let is_double_null = old.axes[Y].upper_target.is_some();
    let mut breaks = Vec::new();
    for name in ["jyseps1_1", "jyseps2_2", "jyseps2_1", "jyseps1_2"].iter().take(if is_double_null { 4 } else { 2 }) {
        breaks.extend(stated.optional(&format!("/{name}"))?.map(|last| (format!("{name} + 1"), last + 1)));
    }
    breaks.extend(old.axes[Y].upper_target.map(|row| ("ny_inner".into(), row * old.axes[Y].interior)));
    let rewritten = [PROCESSES, INTERIOR, POSITION].into_iter().flat_map(|paths| [paths[X], paths[Y]]);
    let rewritten = rewritten.chain([RANK, COUNT]).filter(|path| tree.dataset(path).is_some());
    let scalars = rewritten.map(|path| read(path).map(|value| (path, value))).try_collect()?;
    let slices = tree.datasets().filter_map(|(path, _)| Some((path, tree.attribute(path, SLICE_INDEX)?))).collect();
    let stacks = tree.dimensions.of_variable.iter().filter(|(path, names)| {
        path.trim_end_matches('_').ends_with("_by_rank") && names[0].trim_end_matches('_') == "/rank"
    });
    let of_old_ranks = stacks.flat_map(|(path, names)| [names[0].as_str(), path]).unique().collect();
    Ok(Box::new(BoutCutter { whole, old, breaks, scalars, slices, of_old_ranks }))
}

impl BoutCutter<'_> {
    fn cells(&self, axis: usize) -> i64 {
        self.old.axes[axis].processes * self.old.axes[axis].interior
    }

    fn cut(&self, axis: usize, processes: u64) -> Cut {
        let (old, processes) = (self.old.axes[axis], processes as i64);
        let interior = self.cells(axis) / processes;
        Cut { processes, interior, upper_target: old.upper_target.map(|row| row * old.interior / interior), ..old }
    }
}

impl Cutter for BoutCutter<'_> {
    fn axes(&self) -> Vec<(String, u64)> {
        [X, Y].map(|axis| (path::name(DIMENSIONS[axis]).into(), self.cells(axis) as u64)).into()
    }

    fn objection(&self, axis: usize, ranks: u64) -> Option<String> {
        let (cells, Cut { interior, guards, .. }) = (self.cells(axis), self.cut(axis, ranks));
        let [along, processes, block] = [DIMENSIONS, PROCESSES, INTERIOR].map(|paths| path::name(paths[axis]));
        if cells % ranks as i64 != 0 {
            return Some(format!("{processes} = {ranks} does not divide the {cells} cells along {along}"));
        } else if ranks > 1 && interior < guards {
            return Some(format!("{block} would be {interior}, which is less than the {guards} guard cells"));
        }
        let is_inside_block = |at: i64| axis == Y && (0..cells).contains(&at) && at % interior != 0;
        let (name, at) = self.breaks.iter().find(|(_, at)| is_inside_block(*at))?;
        Some(format!("{block} would be {interior}, which does not divide {name} = {at}, where the mesh has a cut"))
    }

    /// BOUT++ prefers square blocks.
    fn own_grid(&self, count: u64, valid: &[Vec<u64>]) -> Option<Vec<u64>> {
        let ideal = (self.cells(X) as f64 * count as f64 / self.cells(Y) as f64).sqrt();
        let distance = |grid: &Vec<u64>| (grid[X] as f64 - ideal).abs();
        valid.iter().min_by(|a, b| distance(a).total_cmp(&distance(b))).cloned()
    }

    fn notes(&self, grid: &[u64]) -> Vec<String> {
        let left_out = self.of_old_ranks.iter().filter(|path| self.whole.file.dataset(path).is_some());
        let left_out = left_out.map(|path| format!("{path} describes the old ranks, and is left out"));
        left_out.chain([format!("BOUT++ reads these parts with NXPE = {}", grid[X])]).collect()
    }

    fn file_name(&self, _: &[u64], rank: u64) -> String {
        self.whole.name_with_inner_rank(&rank.to_string())
    }

    fn share(&self, grid: &[u64], rank: u64) -> Result<Share> {
        let (position, mut share) = (position_x_fastest(grid, rank), Share::default());
        let mut numbers = vec![(RANK, rank as i64), (COUNT, (grid[X] * grid[Y]) as i64)];
        for axis in [X, Y] {
            let (cut, at) = (self.cut(axis, grid[axis]), position[axis] as i64);
            let has_boundary_below = at == 0 || Some(at) == cut.upper_target;
            let start = (cut.start(at) - if has_boundary_below { 0 } else { cut.guards }) as u64;
            share.dimensions.insert(DIMENSIONS[axis].into(), start..start + cut.span(at).length as u64);
            numbers.extend([(PROCESSES[axis], cut.processes), (INTERIOR[axis], cut.interior), (POSITION[axis], at)]);
        }
        for (path, number) in numbers {
            let old = self.scalars.iter().find(|scalar| scalar.0 == path);
            share.values.extend(old.map(|(_, old)| (path.into(), old.with_integers(&[number]))));
        }
        let (rows, row) = (self.cut(Y, grid[Y]), position[Y] as i64);
        for &(path, index) in &self.slices {
            // A slice that lies nowhere is merged from the first row.
            let y = self.whole.file.integer(path, SLICE_INDEX)?.clamp(0, rows.start(rows.processes) - 1);
            if !(rows.start(row)..rows.start(row + 1)).contains(&y) {
                share.zeroed.insert(path.into());
                share.set(path, SLICE_INDEX, index.with_integers(&[-1]));
            }
        }
        share.omitted.extend(self.of_old_ranks.iter().map(ToString::to_string));
        share.remove("/", SQUASHED);
        Ok(share)
    }
}
