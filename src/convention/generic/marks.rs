//! What one part says about the placement of a dataset, before the dataset's shape is looked at.

use std::fmt;

use itertools::Itertools;
use smallvec::SmallVec;

use super::lookup::{Lookup, Numbers, Site, depth};
use crate::base::error::Result;
use crate::base::options::AxisOrder;
use crate::convention::layout::{GHOST_FLAGS, GLOBAL_IDS, OWNER_RANKS, PositionKind, Rule, SharedPlane};
use crate::convention::{Placement, PlacementKind, Winner};

pub struct Mark {
    /// `None` for a block, whose placement takes the spans of all parts.
    pub placement: Option<Placement>,
    /// What is stated of a block.
    pub spans: StatedAxes,
    /// The shape of the whole, if the object that bears the mark of rows states one.
    pub stated_shape: Option<Vec<i64>>,
    /// How far below the root the object that bears the mark is.
    pub depth: usize,
    /// The size of the process grid, if the rank's place in it is the position.
    pub rank_count: Option<u64>,
}

pub type StatedAxes = SmallVec<[StatedAxis; 3]>;

/// What is stated of a block on one axis.
#[derive(Clone, Copy)]
pub struct StatedAxis {
    /// The dataset's axis.
    pub axis: usize,
    /// From 0, in cells or in ranks of the process grid.
    pub position: i64,
    pub ghosts: Option<[i64; 2]>,
    /// The cells that the part owns, and those of the whole.
    pub local: Option<i64>,
    pub total: Option<i64>,
    /// The dataset has one plane more than it has cells.
    pub is_nodal: bool,
}

impl Mark {
    /// Whether two parts place a dataset in the same way, each at its own position.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.placement == other.placement
            && self.spans.len() == other.spans.len()
            && self.rank_count == other.rank_count
    }

    /// The fewest axes that a dataset needs to be placed so.
    pub fn axes(&self) -> usize {
        self.spans.len().max(1)
    }

    fn of_rows(placement: Placement, stated_shape: Option<Vec<i64>>, depth: usize) -> Self {
        Self { placement: Some(placement), spans: StatedAxes::new(), stated_shape, depth, rank_count: None }
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.placement {
            Some(Placement::Rows { axis }) => write!(f, "rows along axis {axis}"),
            Some(Placement::ById { ids, winner: None }) => write!(f, "by the ids in {ids}"),
            Some(Placement::ById { ids, winner: Some(Winner::Owner(marks) | Winner::GhostFlag(marks)) }) => {
                write!(f, "by the ids in {ids} with {marks}")
            }
            _ => match self.rank_count {
                Some(ranks) => write!(f, "a block in a grid of {ranks} ranks"),
                None => write!(f, "a block with {} offsets", self.spans.len()),
            },
        }
    }
}

/// The placements that the part has the numbers for, each with its depth and whether the user named its source.
pub fn candidate_placements(rule: &Rule, at: Site) -> impl Iterator<Item = ((usize, bool), PlacementKind)> {
    let ids = match rule.global_ids {
        Some(_) => Some((0, true)),
        None => at.inherited(GLOBAL_IDS).map(|(object, _)| (depth(object), false)),
    };
    let [block, rows] =
        [&rule.position, &rule.concat_axis].map(|source| at.depth_of(source).map(|depth| (depth, source.is_required)));
    let all = [(block, PlacementKind::Block), (rows, PlacementKind::Rows), (ids, PlacementKind::ById)];
    all.into_iter().filter_map(|(nearness, method)| Some((nearness?, method)))
}

impl Mark {
    /// `None` if nothing places the dataset.
    pub fn read(rule: &Rule, at: Lookup, path: &str, rank: u64) -> Result<Option<Self>> {
        let method = match (rule.method, candidate_placements(rule, *at).max_set_by_key(|offer| offer.0).as_slice()) {
            (Some(method), _) | (None, &[(_, method)]) => method,
            (None, []) => return Ok(None),
            (None, _) => {
                let fault = at.part.fault(format_args!("{path} is placed in two ways by attributes of one object"));
                return Err(
                    fault.hint("keep one of global_offset, concat_axis and global_ids, or choose with --layout")
                );
            }
        };
        match method {
            PlacementKind::Rows => rows(rule, at, path).map(Some),
            PlacementKind::ById => by_id(rule, at, path).map(Some),
            _ => block(rule, at, path, rank).map(Some),
        }
    }
}

fn rows(rule: &Rule, at: Lookup, path: &str) -> Result<Mark> {
    let (axis, depth) = match at.numbers(&rule.concat_axis)? {
        None => return Ok(Mark::of_rows(Placement::Rows { axis: 0 }, None, 0)),
        Some(Numbers { values, depth, .. }) => match *values {
            [axis @ 0..32] => (axis as usize, depth),
            _ => {
                let fault = format_args!("the concat_axis of {path} is {values:?}, not one axis counted from 0");
                return Err(at.part.fault(fault));
            }
        },
    };
    Ok(Mark::of_rows(Placement::Rows { axis }, stated_shape(rule, at, depth)?, depth))
}

/// The global shape of rows. One that is inherited from a higher group than the mark belongs to a grid instead.
fn stated_shape(rule: &Rule, at: Lookup, depth: usize) -> Result<Option<Vec<i64>>> {
    let shape = (at.depth_of(&rule.global_shape) == Some(depth)).then(|| at.numbers(&rule.global_shape)).transpose()?;
    Ok(shape.flatten().map(|shape| shape.values.to_vec()))
}

fn by_id(rule: &Rule, at: Lookup, path: &str) -> Result<Mark> {
    let (ids, depth) = match &rule.global_ids {
        Some(ids) => (Some(at.resolve(ids)), 0),
        None => (at.named_dataset(GLOBAL_IDS)?, at.inherited(GLOBAL_IDS).map_or(0, |(object, _)| depth(object))),
    };
    let ids = ids.ok_or_else(|| at.part.fault(format_args!("{path} is placed by id, but has no {GLOBAL_IDS}")))?;
    let named = |at: Site| match (at.named_dataset(OWNER_RANKS)?, at.named_dataset(GHOST_FLAGS)?) {
        (Some(_), Some(_)) => Err(at.part.fault(format_args!("{path} has both {OWNER_RANKS} and {GHOST_FLAGS}"))),
        (owners, flags) => Ok(owners.map(Winner::Owner).or(flags.map(Winner::GhostFlag))),
    };
    let winner = match &rule.winner {
        Some(Winner::Owner(owners)) => Some(Winner::Owner(at.resolve(owners))),
        Some(Winner::GhostFlag(flags)) => Some(Winner::GhostFlag(at.resolve(flags))),
        None => named(*at)?.or(named(Site { object: &ids, ..*at })?),
    };
    let shape = if rule.global_ids.is_some() { None } else { stated_shape(rule, at, depth)? };
    Ok(Mark::of_rows(Placement::ById { ids, winner }, shape, depth))
}

/// Replaces the shape of a process grid by the rank's coordinates in it, and returns the number of ranks.
fn locate_rank(rule: &Rule, at: Lookup, rank: u64, grid: &mut Numbers) -> Result<u64> {
    let (shape, base) = (grid.values.clone(), i64::from(rule.index_base));
    let size = shape.iter().try_fold(1_i64, |size, &length| size.checked_mul(length).filter(|_| length > 0));
    let size = size.ok_or_else(|| at.part.fault(format_args!("a process grid cannot have the shape {shape:?}")))?;
    let mut rest = (rank as i64).saturating_sub(base);
    if !(0..size).contains(&rest) {
        let error = at.part.fault(format_args!("its rank {rank} lies outside the process grid {shape:?}"));
        return Err(error.hint("index_base says whether the ranks count from 0 or from 1"));
    }
    for nth in 0..shape.len() {
        let axis = if rule.rank_order == AxisOrder::Fortran { nth } else { shape.len() - 1 - nth };
        (grid.values[axis], rest) = (rest % shape[axis] + base, rest / shape[axis]);
    }
    if !rule.grid_axes.is_empty() {
        let chosen = rule.grid_axes.iter().map(|&axis| grid.values.get(axis).copied()).collect::<Option<_>>();
        let misfit = || {
            at.part.fault(format_args!("the process grid {shape:?} lacks one of the grid_axes {:?}", rule.grid_axes))
        };
        grid.values = chosen.ok_or_else(misfit)?;
    }
    Ok(size.unsigned_abs())
}

fn block(rule: &Rule, at: Lookup, path: &str, rank: u64) -> Result<Mark> {
    let mut position = at.numbers(&rule.position)?.ok_or_else(|| {
        at.part.fault(format_args!("{path} is placed as a block, but has neither global_offset nor grid_coords"))
    })?;
    let is_by_rank = rule.position_kind == PositionKind::ProcessGrid;
    let rank_count = is_by_rank.then(|| locate_rank(rule, at, rank, &mut position)).transpose()?;
    let count = position.values.len();
    let misfit = |key: &str, values: &dyn fmt::Debug| {
        let position = &position.values;
        at.part.fault(format_args!(
            "{path} has the position {position:?}, and {key} {values:?} does not fit its {count} axes"
        ))
    };
    let one_per_axis = |key: &str, numbers: Option<Numbers>| match numbers {
        Some(numbers) if numbers.values.len() != count => Err(misfit(key, &numbers.values)),
        numbers => Ok(numbers.map(|numbers| numbers.values)),
    };
    // A shape from a higher group than the offset belongs to another grid if its number of axes differs.
    let is_ours = |shape: &Numbers| shape.values.len() == count || shape.depth >= position.depth;
    let total = one_per_axis("global_shape", at.numbers(&rule.global_shape)?.filter(is_ours))?;
    let local = one_per_axis("local_shape", at.numbers(&rule.local_shape)?)?;
    let ghosts: Option<SmallVec<[[i64; 2]; 3]>> = match at.numbers(&rule.ghost)? {
        None => None,
        Some(Numbers { values, columns, depth }) => Some(match columns {
            None if values.len() == 1 => smallvec::smallvec![[values[0]; 2]; count],
            None if values.len() == count => values.iter().map(|&layers| [layers; 2]).collect(),
            None | Some(2)
                if values.len() == 2 * count
                    && (columns.is_some() || rule.ghost.is_required || depth >= position.depth) =>
            {
                values.as_chunks().0.into()
            }
            _ => return Err(misfit("ghost", &values).hint("ghost is one number, one per axis, or a pair per axis")),
        }),
    };
    if !rule.axes.is_empty() && rule.axes.len() != count {
        return Err(misfit("the list of axes", &rule.axes));
    }
    if let SharedPlane::ByAxis(flags) = &rule.shared_plane
        && flags.len() != count
    {
        return Err(misfit("shared_plane", flags));
    }
    let span = |nth: usize| {
        let listed = if rule.axis_order == AxisOrder::Fortran { count - 1 - nth } else { nth };
        StatedAxis {
            axis: rule.axes.get(nth).copied().unwrap_or(nth),
            position: position.values[listed].saturating_sub(rule.index_base.into()),
            ghosts: ghosts.as_ref().map(|ghosts| ghosts[listed]),
            local: local.as_ref().map(|local| local[listed]),
            total: total.as_ref().map(|total| total[listed]),
            is_nodal: match &rule.shared_plane {
                SharedPlane::All(is_nodal) => *is_nodal,
                SharedPlane::ByAxis(flags) => flags[listed],
            },
        }
    };
    Ok(Mark {
        placement: None,
        spans: (0..count).map(span).collect(),
        stated_shape: None,
        depth: position.depth,
        rank_count,
    })
}
