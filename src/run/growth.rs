//! Tells whether a simulation may still add records to a set, and whether it has only done that since a merge.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use itertools::{Itertools, izip};

use super::staging::Staged;
use crate::error::Result;
use crate::gather::{Canvas, Gather, PartDataset, ReadPath, Scratch, Unit};
use crate::model::{Array, Dataset, Dims, Kind, Object, Part, Region, Value};
use crate::plan::{Placed, Plan};
use crate::session::Session;
use crate::team::{Phase, Team};
use crate::{names, progress, provenance};

/// A set that nothing has written to for this many seconds is taken to be finished.
const DAY: i64 = 24 * 60 * 60;

/// Whether an axis of any dataset is unlimited, or shorter than its maximum.
pub fn has_room_for_records(parts: &[&Part]) -> bool {
    let has_room = |dataset: &Dataset| (0..dataset.shape.len()).any(|axis| can_grow(dataset, axis));
    parts.iter().any(|part| part.datasets().any(|(_, dataset)| has_room(dataset)))
}

fn can_grow(dataset: &Dataset, axis: usize) -> bool {
    dataset.max_shape.as_ref().is_some_and(|limits| limits[axis] > dataset.shape[axis])
}

/// Whether no part was modified in the last day. It is false if the time cannot be learnt.
pub fn are_at_rest(parts: &[&Part], output: &Path) -> bool {
    parts.iter().max_by_key(|part| part.stamp.modified).is_some_and(|newest| {
        file_system_time(&newest.path, output).is_some_and(|now| now.saturating_sub(newest.stamp.modified.0) >= DAY)
    })
}

/// The time that a part's file system gives to a new file. A file server's clock may be far from this node's.
fn file_system_time(part: &Path, output: &Path) -> Option<i64> {
    let device = part.metadata().ok()?.dev();
    // The part's folder may be read-only, and the part may be a symbolic link to another file system.
    let places = [part.to_owned(), output.to_owned(), part.canonicalize().ok()?];
    places.iter().find_map(|place| {
        let probe = Staged::create(&names::folder_of(place).join("clock")).ok()?;
        probe.path.metadata().ok().filter(|file| file.dev() == device).map(|file| file.mtime())
    })
}

/// Whether the parts have gained records since `old` was merged, and still hold all that it holds.
pub fn has_only_gained_records(plan: &Arc<Plan>, old: &Part, session: &Session, team: Team) -> Result<bool> {
    if !is_longer_but_alike(plan, old) {
        return Ok(false);
    }
    let workers = &session.workers;
    let compare_share = || {
        let gather = Gather::new(plan.clone(), ReadPath::Checking, workers);
        let scratch = &mut Scratch::default();
        for (turn, placed) in plan.placed.iter().enumerate() {
            let source = PartDataset::find(plan.parts.len(), old, plan.path(placed))?;
            if source.dataset.is_empty() {
                continue;
            }
            let (whole, shape) = (source.dataset.whole(), tile_shape(source.dataset, old, workers.memory / 8));
            let grid = whole.on_grid(&shape);
            for index in team.share(grid.cells(), turn) {
                progress::check(session.progress)?;
                let Some(cells) = Region::grid_box(&grid.cell_at(index), &shape).intersection(&whole) else { continue };
                let is_same = if source.dataset.is_blank(&cells) && plan.is_blank(placed, &cells, source.dataset) {
                    true
                } else if source.dataset.datatype.is_flat() {
                    are_cells_equal::<u8>(&gather, placed, source, &cells, scratch)?
                } else {
                    are_cells_equal::<Value>(&gather, placed, source, &cells, scratch)?
                };
                if !is_same {
                    return Ok(vec![false]);
                }
            }
        }
        Ok(vec![true])
    };
    Ok(team.collect(Phase::Verify, compare_share)?.into_iter().all(|is_same| is_same))
}

/// Whether the plan has the objects and attributes of the old output, with more records in some datasets.
fn is_longer_but_alike(plan: &Plan, old: &Part) -> bool {
    let pairs: Option<Vec<_>> = old.entries().map(|(path, was)| Some((path, was, plan.tree.object(path)?))).collect();
    let Some(pairs) = pairs.filter(|pairs| pairs.len() == plan.tree.objects.len()) else { return false };
    // The old and the new length of each axis that has grown.
    let mut lengths = Vec::new();
    for (_, was, is) in &pairs {
        match (&was.kind, &is.kind) {
            (Kind::Dataset(was), Kind::Dataset(is)) => {
                if (&was.datatype, was.shape.len(), was.null) != (&is.datatype, is.shape.len(), is.null) {
                    return false;
                }
                for (axis, (&before, &after)) in izip!(&was.shape, &is.shape).enumerate() {
                    if after > before && can_grow(was, axis) {
                        lengths.push((before as i64, after as i64));
                    } else if after != before {
                        return false;
                    }
                }
            }
            (Kind::Group { .. }, Kind::Group { .. }) => {}
            (was, is) if was == is => {}
            _ => return false,
        }
    }
    let lengths = lengths.into_iter().unique().collect_vec();
    !lengths.is_empty()
        && old.user_block == plan.tree.user_block
        && pairs.iter().all(|(path, was, is)| keeps_attributes(path, was, is, &lengths))
}

/// An attribute may only have changed if it counts the records, as Dedalus's `writes` does, or as the name does that
/// libnetcdf gives to a dimension without a variable.
fn keeps_attributes(path: &str, was: &Object, is: &Object, lengths: &[(i64, i64)]) -> bool {
    let count = |value: &Array| match value.text() {
        Some(text) => text.strip_prefix("This is a netCDF dimension")?.split(['.', ' ']).next_back()?.parse().ok(),
        None => value.integers()?.into_iter().exactly_one().ok(),
    };
    let mut attributes = was.attributes.iter().filter(|old| (path, old.name.as_str()) != ("/", provenance::ATTRIBUTE));
    was.comment == is.comment
        && attributes.all(|old| {
            is.attribute(&old.name).is_some_and(|new| {
                *new == old.value || count(&old.value).zip(count(new)).is_some_and(|counts| lengths.contains(&counts))
            })
        })
}

/// Whole chunks, joined along the fastest axes first, up to about `bytes`.
fn tile_shape(dataset: &Dataset, holder: &Part, bytes: u64) -> Dims {
    let mut shape = dataset.creation.chunk.clone().unwrap_or_else(|| dataset.shape.iter().map(|_| 1).collect());
    for axis in (0..shape.len()).rev() {
        let so_far = Region::whole(&shape).cells().saturating_mul(dataset.cell_weight(holder)).max(1);
        shape[axis] *= (bytes / so_far).clamp(1, dataset.shape[axis].div_ceil(shape[axis]));
    }
    shape
}

fn are_cells_equal<U: Unit>(
    gather: &Gather,
    placed: &Placed,
    old: PartDataset,
    cells: &Region,
    scratch: &mut Scratch,
) -> Result<bool> {
    let held: Vec<U> = gather.reader.read_new(old, cells, Some(&old.dataset.whole()), scratch)?;
    let mut wanted = vec![U::default(); held.len()];
    let canvas = &mut Canvas::new(&mut wanted, &cells.shape(), U::width(&old.dataset.datatype));
    gather.fill(placed, cells, canvas, scratch)?;
    Ok(held == wanted || gather.first_difference(placed, cells, &held, &wanted).is_none())
}
