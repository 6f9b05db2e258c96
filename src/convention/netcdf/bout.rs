//! BOUT++ dumps and restarts. Scalar variables describe the process grid, and every field has guard cells.

mod cut;

use itertools::Itertools;

use super::decomposition::{Decomposition, Span, Spans};
use crate::base::error::Result;
use crate::convention::cutting::{FoundCutter, ReadWhole, Whole};
use crate::convention::{Axes, Axis, Convention, Edit, Identity, Overlap, Placement, ReadDataset, Recipe, Set};
use crate::model::Part;

const X: usize = 0;
const Y: usize = 1;
const DIMENSIONS: [&str; 3] = ["/x", "/y", "/z"];
const PROCESSES: [&str; 3] = ["/NXPE", "/NYPE", "/NZPE"];
const POSITION: [&str; 3] = ["/PE_XIND", "/PE_YIND", "/PE_ZIND"];
const INTERIOR: [&str; 3] = ["/MXSUB", "/MYSUB", "/MZSUB"];
const GUARDS: [&str; 3] = ["/MXG", "/MYG", "/MZG"];
/// Where a FieldPerp lies along y. It is negative on the ranks that do not hold it.
const SLICE_INDEX: &str = "yindex_global";
/// These scalars hold the time and the number of the latest output.
const LATEST_OUTPUT: [&str; 2] = ["/tt", "/hist_hi"];
/// With the variables above, these say which run, mesh and time a part is of.
const IDENTIFYING: [&str; 16] = [
    "/BOUT_VERSION",
    "/run_id",
    "/run_restart_from",
    "/t_array",
    "/iteration",
    "/nx",
    "/ny",
    "/nz",
    "/MZ",
    "/ny_inner",
    "/ixseps1",
    "/ixseps2",
    "/jyseps1_1",
    "/jyseps1_2",
    "/jyseps2_1",
    "/jyseps2_2",
];

pub struct Bout;

impl Convention for Bout {
    fn name(&self) -> &'static str {
        "bout"
    }

    fn recognises(&self, part: &Part) -> bool {
        cut::describes_mesh(part) && part.attribute("/", cut::SQUASHED).is_none()
    }

    fn identify(&self, part: &Part, read: ReadDataset) -> Result<Identity> {
        let scalars = Scalars { part, read };
        let processes = scalars.processes()?;
        let count = processes.iter().try_fold(1_i64, |count, &along| count.checked_mul(along));
        let count = count.ok_or_else(|| part.fault(format_args!("its process grid {processes:?} is impossible")))?;
        // `MYPE` is of no use, since boutdata's `redistribute` leaves it at 0. Old versions state no position.
        if part.dataset(POSITION[X]).is_none() {
            return Ok(Identity { rank: None, count: Some(count) });
        }
        let mut rank = 0;
        for (path, along) in POSITION.into_iter().zip(processes).rev() {
            let position = scalars.optional(path)?.unwrap_or(0);
            if !(0..along).contains(&position) {
                return Err(part.fault(format_args!("{path} is {position}, but that axis has {along} processes")));
            }
            rank = rank * along + position;
        }
        Ok(Identity { rank: Some(rank), count: Some(count) })
    }

    fn rewrites_parts(&self) -> bool {
        true
    }

    fn follows_records(&self, path: &str) -> bool {
        LATEST_OUTPUT.contains(&path)
    }

    fn wrote_whole(&self, file: &Part) -> bool {
        cut::describes_mesh(file)
    }

    fn cutter<'a>(&self, whole: &'a Whole<'a>, read: ReadWhole) -> Option<FoundCutter<'a>> {
        Some(cut::cutter(whole, read))
    }

    fn describe(&self, set: &Set) -> Result<Recipe> {
        let mesh = Mesh::of(Scalars { part: &set.parts[0], read: set.read })?;
        let positions = set.ranks.iter().map(|&rank| mesh.position(rank)).collect_vec();
        let spans = mesh.axes.iter().enumerate().map(|(axis, cut)| {
            (DIMENSIONS[axis], positions.iter().map(|position| Some(cut.span(position[axis]))).collect())
        });
        let rows = positions.iter().map(|position| position[Y]).collect_vec();
        let slices: Vec<Slice> =
            set.datasets().filter_map(|path| Slice::find(set, path, &rows, &mesh).transpose()).try_collect()?;
        let owns = |path: &str, index: usize| {
            slices.iter().find(|slice| slice.path == path).is_none_or(|slice| rows[index] == slice.row.unwrap_or(0))
        };
        let mut recipe = Decomposition { set, spans: Spans::from_iter(spans), overlap: Overlap::Equal }.recipe(owns)?;

        // The parts that an interrupted deletion leaves cannot tell what the merged file took from the others.
        let is_remnant = (set.parts.len() as i64) < mesh.processes.iter().product() && !set.options.allow_missing;
        for &Slice { path, row } in &slices {
            match rows.iter().position(|&own| Some(own) == row) {
                Some(holder) => {
                    for name in [SLICE_INDEX, "cell_location", "direction_y", "direction_z"] {
                        let value = set.parts[holder].attribute(path, name);
                        value.into_iter().for_each(|value| recipe.edit(path, name, Edit::Set(value.clone())));
                    }
                }
                None if is_remnant => recipe.place(path, Placement::Drop),
                None => {}
            }
        }
        let uncut = set.datasets().filter(|path| !recipe.placements.contains_key(*path)).collect_vec();
        for path in uncut.into_iter().filter(|path| !must_agree(set, path)) {
            if is_remnant && set.ranks[0] > 0 {
                recipe.place(path, Placement::Drop);
            } else if describes_process(path) {
                take_from_first(set, path, &mut recipe)?;
            } else if differs_by_rank(set, path)? {
                take_from_first(set, path, &mut recipe)?;
                recipe.keep_by_rank(set, path);
            }
        }
        Ok(recipe)
    }
}

fn must_agree(set: &Set, path: &str) -> bool {
    [&IDENTIFYING[..], &LATEST_OUTPUT, &PROCESSES, &INTERIOR, &GUARDS].iter().any(|paths| paths.contains(&path))
        || ["/has_", "/use_"].iter().any(|build_option| path.starts_with(build_option))
        || set.parts[0].dimensions.is_coordinate(path)
}

/// Whether the variable is a process's position or one of its timers, which are no results of the simulation.
fn describes_process(path: &str) -> bool {
    POSITION.contains(&path) || ["/MYPE", "/wall_time", "/wtime"].contains(&path) || path.starts_with("/wtime_")
}

fn differs_by_rank(set: &Set, path: &str) -> Result<bool> {
    let copies = set.holders(path).map(|(_, part, _)| (set.read)(part, path));
    copies.process_results(|mut copies| !copies.all_equal())
}

/// boutdata and xBOUT expect rank 0's value of whatever is not a field.
fn take_from_first(set: &Set, path: &str, recipe: &mut Recipe) -> Result<()> {
    let first = set.holders(path).next().map(|(index, ..)| index);
    let blocks = set.blocks(path, Overlap::Equal, |index, _, _| Ok((Some(index) == first).then(Axes::new)))?;
    recipe.place(path, Placement::Blocks(blocks));
    Ok(())
}

/// The scalar variables of a part.
#[derive(Clone, Copy)]
struct Scalars<'a> {
    part: &'a Part,
    read: ReadDataset<'a>,
}

impl Scalars<'_> {
    /// Values are kept to 32 bits, so that products of two cannot overflow.
    fn optional(self, path: &str) -> Result<Option<i64>> {
        if self.part.dataset(path).is_none() {
            return Ok(None);
        }
        let value = (self.read)(self.part, path)?;
        match value.integers().as_deref() {
            Some(&[number]) if i32::try_from(number).is_ok() => Ok(Some(number)),
            _ => Err(self.part.fault(format_args!("{path} is {value}, not one integer of 32 bits"))),
        }
    }

    fn at_least(self, path: &str, least: i64) -> Result<i64> {
        match self.optional(path)? {
            Some(number) if number >= least => Ok(number),
            Some(number) => Err(self.part.fault(format_args!("{path} is {number}, but must be at least {least}"))),
            None => Err(self.part.fault(format_args!("{path} is missing"))),
        }
    }

    fn processes(self) -> Result<[i64; 3]> {
        let [x, y, z] = PROCESSES;
        let along_z = if self.part.dataset(z).is_some() { self.at_least(z, 1)? } else { 1 };
        Ok([self.at_least(x, 1)?, self.at_least(y, 1)?, along_z])
    }
}

struct Mesh {
    processes: [i64; 3],
    /// x and y, and z if it is decomposed.
    axes: Vec<Cut>,
}

impl Mesh {
    fn of(scalars: Scalars) -> Result<Self> {
        let processes = scalars.processes()?;
        let cut = |axis: usize| -> Result<Cut> {
            let (interior, guards) = (scalars.at_least(INTERIOR[axis], 1)?, scalars.at_least(GUARDS[axis], 0)?);
            Ok(Cut { processes: processes[axis], interior, guards, upper_target: None })
        };
        let mut axes: Vec<Cut> = (0..if processes[2] > 1 { 3 } else { 2 }).map(cut).try_collect()?;
        if scalars.optional("/jyseps2_1")? != scalars.optional("/jyseps1_2")? {
            let (inner, Cut { interior, processes, .. }) = (scalars.at_least("/ny_inner", 1)?, axes[Y]);
            if inner % interior != 0 || inner / interior >= processes {
                return Err(scalars.part.fault(format_args!(
                    "the mesh is a double null, but /ny_inner, {inner}, does not lie between two rows of {interior} cells"
                )));
            }
            axes[Y].upper_target = Some(inner / interior);
        }
        Ok(Self { processes, axes })
    }

    /// x varies fastest.
    fn position(&self, rank: u64) -> [i64; 3] {
        let (rank, [x, y, _]) = (rank as i64, self.processes);
        [rank % x, rank / x % y, rank / x / y]
    }
}

/// How one axis is divided. Guard cells are kept where they are boundary cells, and not copies of a neighbour's.
#[derive(Clone, Copy)]
struct Cut {
    processes: i64,
    interior: i64,
    guards: i64,
    /// In a double null, the first process beyond the upper target, which is a boundary on both of its sides.
    upper_target: Option<i64>,
}

impl Cut {
    /// The merged index of the first cell that a process supplies. Past the last process it is the merged length.
    fn start(self, position: i64) -> i64 {
        let at_target = self.upper_target.map_or(0, |target| (position - target).signum() + 1);
        let boundaries = i64::from(position > 0) + i64::from(position >= self.processes);
        // The lower boundary of the process beyond the target is its own, so only one lies before it.
        position.saturating_mul(self.interior).saturating_add((boundaries + at_target) * self.guards)
    }

    fn span(self, position: i64) -> Span {
        let is_boundary = |edge: i64| edge == 0 || edge == self.processes || Some(edge) == self.upper_target;
        let ghosts = [position, position + 1].map(|edge| if is_boundary(edge) { 0 } else { self.guards });
        let axis = Axis::Split { offset: self.start(position), ghosts, total: Some(self.start(self.processes)) };
        Span { axis, length: self.interior + 2 * self.guards }
    }
}

/// A FieldPerp: an x-z slice that every rank writes, although only one row of processes holds it.
struct Slice<'a> {
    path: &'a str,
    /// `None` if no part holds it.
    row: Option<i64>,
}

impl<'a> Slice<'a> {
    /// `rows` are the positions of the parts along y.
    fn find(set: &Set, path: &'a str, rows: &[i64], mesh: &Mesh) -> Result<Option<Self>> {
        if set.holders(path).next().is_none_or(|(_, part, _)| part.attribute(path, SLICE_INDEX).is_none()) {
            return Ok(None);
        }
        let mut claims = Vec::new();
        for (index, part, _) in set.holders(path) {
            let y = part.integer(path, SLICE_INDEX)?;
            claims.extend((y >= 0).then_some((part, rows[index], y)));
        }
        // A neighbour may have the slice in its guard cells too.
        let is_own =
            |&(_, row, y): &(&Part, i64, i64)| (mesh.axes[Y].start(row)..mesh.axes[Y].start(row + 1)).contains(&y);
        if claims.iter().any(is_own) {
            claims.retain(is_own);
        }
        if let Some((first, other)) = claims.iter().tuple_windows().find(|(a, b)| (a.1, a.2) != (b.1, b.2)) {
            let error = other.0.conflict(format_args!("{path}@{SLICE_INDEX}"), other.2, first.0, first.2);
            return Err(error
                .hint(format_args!("a FieldPerp must lie in one row of processes; --exclude {path} leaves it out")));
        }
        Ok(Some(Self { path, row: claims.first().map(|claim| claim.1) }))
    }
}
