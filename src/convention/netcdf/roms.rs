//! UCLA ROMS, and CROCO where it writes UCLA's attribute too. Dimensions are known by their names.

mod cut;

use itertools::Itertools;

use super::decomposition::{Decomposition, Span, Spans, has_dimensions_of, integers};
use super::extract;
use crate::base::error::Result;
use crate::convention::cutting::{FoundCutter, ReadWhole, Whole};
use crate::convention::{Axis, Convention, Edit, Identity, Overlap, Placement, ReadDataset, Recipe, Set};
use crate::model::{Datatype, Part};

pub const PARTITION: &str = "partition";
const CROCO_PARTITION: &str = "partition_ucla";
/// The size of the grid. Older versions leave out the boundary cell at each end, and newer ones count it.
const GRID_SIZE: &str = "globaldims";
/// The size of the grid without its boundary, in newer versions.
const INTERIOR: [&str; 2] = ["global_x", "global_y"];
const INDEX_RANGE: &str = "c_grid_dynamic_range";
const PROCESS_GRID: &str = "ij_nodes";
const OF_ONE_PART: [&str; 4] = ["subdompos", "neighbors", "start_idx", "end_idx"];

const XI: usize = 0;
const ETA: usize = 1;
/// Each dimension's path, its direction, and whether its points lie between the cells' centres.
const DIMENSIONS: [(&str, usize, bool); 8] = [
    ("/xi_rho", XI, false),
    ("/xi_v", XI, false),
    ("/xi_u", XI, true),
    ("/xi_psi", XI, true),
    ("/eta_rho", ETA, false),
    ("/eta_u", ETA, false),
    ("/eta_v", ETA, true),
    ("/eta_psi", ETA, true),
];

pub struct Roms;

impl Convention for Roms {
    fn name(&self) -> &'static str {
        "roms"
    }

    fn recognises(&self, part: &Part) -> bool {
        // The extract file of a rank that no line crosses has only the time.
        let is_extract = || part.dataset("/ocean_time").is_some() || extract::variables(part).next().is_some();
        [PARTITION, CROCO_PARTITION].iter().any(|name| part.attribute("/", name).is_some())
            && (cut::has_grid(part) || is_extract())
    }

    fn identify(&self, part: &Part, _: ReadDataset) -> Result<Identity> {
        Partition::of(part).map(|partition| Identity { rank: Some(partition.rank), count: Some(partition.count) })
    }

    fn wrote_whole(&self, file: &Part) -> bool {
        cut::has_grid(file)
    }

    fn cutter<'a>(&self, whole: &'a Whole<'a>, read: ReadWhole) -> Option<FoundCutter<'a>> {
        Some(cut::cutter(whole, read))
    }

    fn describe(&self, set: &Set) -> Result<Recipe> {
        let partitions: Vec<Partition> = set.parts.iter().map(Partition::of).try_collect()?;
        let Partition { count, tiles, .. } = partitions[0];
        let omits_land = tiles > count;
        let interior = interior(set, &partitions)?;
        let spans = DIMENSIONS.iter().filter_map(|&(path, direction, is_staggered)| {
            let extents = extents(set, &partitions, path, direction, is_staggered);
            // Every variable takes the same length, which without a stated size is that of the farthest part.
            let reach = reach(&extents)?;
            let total = interior.map_or(reach, |cells| cells[direction] + 2 - i64::from(is_staggered));
            let span = |(offset, length)| Span { axis: Axis::at(offset, Some(total)), length };
            Some((path, extents.into_iter().map(|extent| extent.map(span)).collect()))
        });

        let last_start = [XI, ETA].map(|n| partitions.iter().map(|partition| partition.start[n]).max());
        let lines = extract::lines(set)?;
        let is_extract = !lines.is_empty();
        let owns = |path: &str, index: usize| match boundary(path, set.dimensions_of(path)) {
            _ if is_extract => has_dimensions_of(set, path, &set.parts[index]),
            Some((direction, Side::Low)) => partitions[index].start[direction] == 1,
            Some((direction, Side::High)) => Some(partitions[index].start[direction]) == last_start[direction],
            None => true,
        };
        let mut recipe =
            Decomposition { set, spans: Spans::from_iter(spans.chain(lines)), overlap: Overlap::Equal }.recipe(owns)?;
        recipe.evidence.omits_land = omits_land;
        let is_reached = |direction: usize| partitions.iter().any(|partition| partition.ends_grid[direction]);
        if is_extract {
            extract::complete(set, &mut recipe);
        } else if omits_land && interior.is_none() && !(is_reached(XI) && is_reached(ETA)) {
            let clause = "its last row or column of tiles has no file, and the parts do not state the size of the grid";
            recipe.evidence.report_loss(clause);
        }
        if set.parts[0].attribute("/", CROCO_PARTITION).is_some() {
            DIMENSIONS.iter().try_for_each(|(path, ..)| renumber_indices(set, path, &mut recipe))?;
            // CROCO names the files of the run, such as `his_file`, each with the rank's number.
            let names = set.parts[0].objects[0].attributes.iter().map(|attribute| &attribute.name);
            names.filter(|name| name.ends_with("_file")).for_each(|name| recipe.edit("/", name, Edit::Lowest));
        }
        recipe.drop_attributes("/", &[PARTITION, CROCO_PARTITION, GRID_SIZE, PROCESS_GRID]);
        recipe.drop_attributes("/", &OF_ONE_PART);
        Ok(recipe)
    }
}

/// What a part says of the set and of its place in it. Pairs are (xi, eta).
struct Partition {
    rank: i64,
    count: i64,
    /// The index of its first cell centre, from 1.
    start: [i64; 2],
    /// The cells of the whole grid without the boundary cell at each end, if the part leaves no doubt about them.
    interior: Option<[i64; 2]>,
    /// The size of the process grid. It exceeds the count if land tiles are left out.
    tiles: i64,
    /// Whether it may be the last tile in each direction.
    ends_grid: [bool; 2],
}

impl Partition {
    fn of(part: &Part) -> Result<Self> {
        let [rank, count, xi, eta] = integers(part, "/", PARTITION)?;
        if let Some(ucla) = part.attribute("/", CROCO_PARTITION) {
            let (tiles, ends_grid) = (xi * eta, [rank + 1 == xi, count + 1 == eta]);
            if ucla.count() == 4 {
                let [rank, count, xi, eta] = integers(part, "/", CROCO_PARTITION)?;
                return Ok(Self { rank, count, start: [xi, eta], interior: None, tiles, ends_grid });
            }
            let [rank, count, xi, eta, width, height] = integers(part, "/", CROCO_PARTITION)?;
            return Ok(Self { rank, count, start: [xi, eta], interior: Some([width, height]), tiles, ends_grid });
        }
        let pair = |name| part.attribute("/", name).map(|_| integers::<2>(part, "/", name)).transpose();
        let tiles = pair(PROCESS_GRID)?.map_or(count, |[xi, eta]| xi * eta);
        let [width, height] = INTERIOR.map(|name| part.attribute("/", name).map(|_| integers::<1>(part, "/", name)));
        let interior = width.transpose()?.zip(height.transpose()?).map(|([width], [height])| [width, height]);
        // Read as UCLA's, CROCO's first row has a count of 0, and its first column a rank 0 away from the corner.
        let is_in_place = rank > 0 || [xi, eta] == [1, 1] || tiles > count;
        if !(0..count).contains(&rank) || !is_in_place {
            let error = part.fault(format_args!(
                "/@{PARTITION} is {:?}, which is not UCLA ROMS's rank, count, xi start and eta start",
                [rank, count, xi, eta]
            ));
            return Err(error.hint(format_args!(
                "CROCO's attribute of that name holds no offsets; its parts need {CROCO_PARTITION}, which it writes when built with NCJOIN_UCLA"
            )));
        }
        let ends_grid = match (pair("subdompos")?, pair(PROCESS_GRID)?) {
            (Some(position), Some(grid)) => [XI, ETA].map(|direction| position[direction] + 1 >= grid[direction]),
            _ => [true; 2],
        };
        Ok(Self { rank, count, start: [xi, eta], interior, tiles, ends_grid })
    }
}

/// The cells of the whole grid without its boundary, if the parts state them.
fn interior(set: &Set, partitions: &[Partition]) -> Result<Option<[i64; 2]>> {
    let first = &set.parts[0];
    if let Some((part, other)) =
        set.parts.iter().zip(partitions).find(|(_, other)| other.interior != partitions[0].interior)
    {
        let [mine, theirs] = [other, &partitions[0]].map(|partition| match partition.interior {
            Some(cells) => format!("{cells:?}"),
            None => "not stated".into(),
        });
        return Err(part.conflict("the size of the grid", mine, first, theirs));
    }
    if partitions[0].interior.is_some() || first.attribute("/", GRID_SIZE).is_none() {
        return Ok(partitions[0].interior);
    }
    set.agreed("/", GRID_SIZE)?;
    let stated = integers::<2>(first, "/", GRID_SIZE)?;
    // Only the end of the last tile shows whether the size counts the boundary.
    let excesses = DIMENSIONS.iter().filter_map(|&(path, direction, is_staggered)| {
        let end = reach(&extents(set, partitions, path, direction, is_staggered))? + i64::from(is_staggered);
        partitions.iter().any(|partition| partition.ends_grid[direction]).then_some(end - stated[direction])
    });
    Ok(match excesses.max() {
        Some(0) => Some(stated.map(|cells| cells - 2)),
        Some(_) => Some(stated),
        None => None,
    })
}

/// The offset and the length of each part that has the dimension.
fn extents(
    set: &Set,
    partitions: &[Partition],
    path: &str,
    direction: usize,
    is_staggered: bool,
) -> Vec<Option<(i64, i64)>> {
    let extent = |(part, partition): (&Part, &Partition)| {
        let start = partition.start[direction];
        let offset = if start == 1 { 0 } else { start - 1 - i64::from(is_staggered) };
        Some((offset, i64::from(i32::try_from(part.dimensions.length(path)?).ok()?)))
    };
    set.parts.iter().zip(partitions).map(extent).collect()
}

fn reach(extents: &[Option<(i64, i64)>]) -> Option<i64> {
    extents.iter().flatten().map(|(offset, length)| offset + length).max()
}

/// CROCO's coordinate variables are indices that start again in each part. A run on one rank counts through the grid.
fn renumber_indices(set: &Set, path: &str, recipe: &mut Recipe) -> Result<()> {
    let Some(Placement::Blocks(blocks)) = recipe.placements.get(path) else { return Ok(()) };
    let (&[length], Some(first)) = (&blocks.shape[..], blocks.pieces.first()) else { return Ok(()) };
    let model = (set.read)(&set.parts[first.part], path)?;
    let Some(&start) = model.floats().unwrap_or_default().first() else { return Ok(()) };
    let indices = |count: u64| (0..count).map(|index| start + index as f64).collect_vec();
    for piece in blocks.pieces.iter() {
        if (set.read)(&set.parts[piece.part], path)?.floats() != Some(indices(piece.region.length(0))) {
            return Ok(());
        }
    }
    if let Some(range) = set.parts[first.part].attribute(path, INDEX_RANGE) {
        recipe.edit(path, INDEX_RANGE, Edit::Set(range.with_text(&format!("2:{}", length - 1))));
    }
    let whole = match model.integers().filter(|_| matches!(*model.datatype, Datatype::Integer { .. })) {
        Some(own) => model.with_integers(&(own[0]..).take(length as usize).collect_vec()),
        None => model.with_floats(&indices(length)),
    };
    recipe.place(path, Placement::Rebuilt(whole));
    Ok(())
}

enum Side {
    Low,
    High,
}

/// For a variable that lies along one edge of the grid, the direction across that edge and its side.
fn boundary(path: &str, dimensions: &[String]) -> Option<(usize, Side)> {
    let (across, side) = match path.rsplit_once('_')?.1 {
        "west" => (XI, Side::Low),
        "east" => (XI, Side::High),
        "south" => (ETA, Side::Low),
        "north" => (ETA, Side::High),
        _ => return None,
    };
    // A field such as `u_east`, the eastward velocity, covers the grid.
    let crosses =
        DIMENSIONS.iter().any(|(path, direction, _)| *direction == across && dimensions.iter().any(|own| own == path));
    (!crosses).then_some((across, side))
}
