//! UCLA ROMS, and CROCO where it writes UCLA's attribute too. Dimensions are known by their names.

use itertools::Itertools;

use super::decomposition::{Decomposition, Span, Spans, integers, is_counted};
use super::dimensions::{self, Variable};
use crate::convention::{Axis, Convention, Identity, Overlap, ReadDataset, Recipe, Set};
use crate::error::Result;
use crate::model::Part;

pub const PARTITION: &str = "partition";
const CROCO_PARTITION: &str = "partition_ucla";
const INTERIOR: &str = "globaldims";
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
        [PARTITION, CROCO_PARTITION].iter().any(|name| part.attribute("/", name).is_some())
            && DIMENSIONS.iter().any(|(path, ..)| dimensions::length(part, path).is_some())
    }

    fn identify(&self, part: &Part, _: ReadDataset) -> Result<Identity> {
        Partition::of(part).map(|partition| Identity { rank: Some(partition.rank), count: Some(partition.count) })
    }

    fn describe(&self, set: &Set) -> Result<Recipe> {
        let partitions: Vec<Partition> = set.parts.iter().map(Partition::of).try_collect()?;
        let spans = DIMENSIONS.iter().filter_map(|&(path, direction, is_staggered)| {
            Some((path, spans(set, &partitions, path, direction, is_staggered)?))
        });
        let Partition { count, tiles, .. } = partitions[0];
        let masked = tiles > count && is_counted(set, count);

        let last_start = [XI, ETA].map(|n| partitions.iter().map(|partition| partition.start[n]).max());
        let owns = |variable: &Variable, index: usize| match boundary(variable) {
            Some((direction, Side::Low)) => partitions[index].start[direction] == 1,
            Some((direction, Side::High)) => Some(partitions[index].start[direction]) == last_start[direction],
            None => true,
        };
        let decomposition = Decomposition { set, spans: Spans::from_iter(spans), overlap: Overlap::Equal, masked };
        let mut recipe = decomposition.recipe(owns)?;
        let is_reached = |direction: usize| partitions.iter().any(|partition| partition.ends_grid[direction]);
        if masked && partitions[0].interior.is_none() && !(is_reached(XI) && is_reached(ETA)) {
            recipe.shortfall = Some(
                "its last row or column of tiles has no file, and the parts do not state the size of the grid".into(),
            );
        }
        recipe.drop_attributes("/", &[PARTITION, CROCO_PARTITION, INTERIOR, PROCESS_GRID]);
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
    /// The cells of the whole grid, without the boundary cell at each end.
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
        let (interior, tiles) = (pair(INTERIOR)?, pair(PROCESS_GRID)?.map_or(count, |[xi, eta]| xi * eta));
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
        Ok(Self { rank, count, start: [xi, eta], interior, tiles, ends_grid: [true; 2] })
    }
}

/// Where each part lies along a dimension, unless none has it.
fn spans(
    set: &Set,
    partitions: &[Partition],
    path: &str,
    direction: usize,
    is_staggered: bool,
) -> Option<Vec<Option<Span>>> {
    let shift = i64::from(is_staggered);
    let extent = |(part, partition): (&Part, &Partition)| {
        let start = partition.start[direction];
        let offset = if start == 1 { 0 } else { start - 1 - shift };
        Some((offset, i64::from(i32::try_from(dimensions::length(part, path)?).ok()?)))
    };
    let extents = set.parts.iter().zip(partitions).map(extent).collect_vec();
    // The count proves the set whole, so the farthest part may give the length. Every variable then has the same.
    let reach = extents.iter().flatten().map(|(offset, length)| offset + length).max()?;
    let span = |(extent, partition): (Option<(i64, i64)>, &Partition)| {
        let total = partition.interior.map_or(reach, |interior| interior[direction] + 2 - shift);
        extent.map(|(offset, length)| Span { axis: Axis::at(offset, Some(total)), length })
    };
    Some(extents.into_iter().zip(partitions).map(span).collect())
}

enum Side {
    Low,
    High,
}

/// For a variable that lies along one edge of the grid, the direction across that edge and its side.
fn boundary(variable: &Variable) -> Option<(usize, Side)> {
    let (across, side) = match variable.path.rsplit_once('_')?.1 {
        "west" => (XI, Side::Low),
        "east" => (XI, Side::High),
        "south" => (ETA, Side::Low),
        "north" => (ETA, Side::High),
        _ => return None,
    };
    // A field such as `u_east`, the eastward velocity, covers the grid.
    let crosses =
        DIMENSIONS.iter().any(|(path, direction, _)| *direction == across && variable.dimensions.contains(path));
    (!crosses).then_some((across, side))
}
