//! Tells whether a simulation may still add records to a set, and whether it has only done that since a merge.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use itertools::{Itertools, izip};

use crate::base::error::Result;
use crate::base::staging::Staged;
use crate::base::team::{Phase, Team};
use crate::base::{names, progress};
use crate::engine::gather::{Canvas, Gather, PartDataset, ReadPath, Scratch, Unit};
use crate::format::scan;
use crate::model::{Array, Dataset, Dims, Kind, Object, PROVENANCE, Part, Region, Value, path};
use crate::ops::discover::{self, FoundSet};
use crate::ops::session::Session;
use crate::plan::{Placed, Plan};

/// A set that nothing has written to for this many seconds is taken to be finished.
const DAY: i64 = 24 * 60 * 60;

/// Whether the simulation may still add records to these files.
pub fn may_grow(files: &[&Part], set: &FoundSet, session: &Session) -> bool {
    let are_rewritten = || {
        let convention = files.first().and_then(|&file| session.conventions.detect(std::slice::from_ref(file)).ok());
        convention.is_some_and(|convention| convention.rewrites_parts())
    };
    !session.options.finished
        && (has_room_for_records(files) || are_rewritten())
        && !has_been_succeeded(files, set, session)
        && !are_at_rest(files, &set.output)
}

/// Whether an axis of any dataset is unlimited or shorter than its maximum, or the parts keep a group for each step.
fn has_room_for_records(parts: &[&Part]) -> bool {
    let has_room = |dataset: &Dataset| (0..dataset.shape.len()).any(|axis| can_grow(dataset, axis));
    let holds_step = |path: &str| path::ancestors(path).skip(1).any(path::is_named_like_a_step);
    parts.iter().any(|part| part.datasets().any(|(path, dataset)| has_room(dataset) || holds_step(path)))
}

fn can_grow(dataset: &Dataset, axis: usize) -> bool {
    dataset.max_shape.as_ref().is_some_and(|limits| limits[axis] > dataset.shape[axis])
}

/// Whether the simulation has gone on from these files to the newest dump of their set's series.
///
/// Names that differ only in a number may also be faces of a cubed sphere, nested grids or output at two frequencies,
/// which all grow at once. So the other dump must be younger, and its records must begin after ours end.
fn has_been_succeeded(files: &[&Part], set: &FoundSet, session: &Session) -> bool {
    let newest = &set.newest_of_series;
    let is_in_same_folder = newest.last().is_some_and(|output| output.parent() == set.output.parent());
    let Some(other) = newest.iter().find_map(|path| scan::one(path).ok()) else { return false };
    let times = |file: &Part, path: &str| session.read_whole(file, path).ok().and_then(|values| values.floats());
    let ends_before_other = |(file, path): (&Part, &str)| {
        let (mine, theirs) = (times(file, path).unwrap_or_default(), times(&other, path).unwrap_or_default());
        mine.last().zip(theirs.first()).is_some_and(|(last, first)| last < first)
    };
    let is_time = |file: &Part, path: &str, dataset: &Dataset| {
        dataset.shape.len() == 1
            && can_grow(dataset, 0)
            && (file.dimensions.is_coordinate(path) || discover::is_clock(path::name(path)))
    };
    let clocks = files[0].datasets().filter(|(path, dataset)| is_time(files[0], path, dataset) && !dataset.is_empty());
    let mut clocks = clocks.map(|(path, _)| (files[0], path)).peekable();
    // Without a time to compare, the other must lie beside this one and have been begun after its last write.
    let was_begun_later = || {
        let ended = files.iter().filter_map(|file| file.path.metadata().and_then(|file| file.modified()).ok()).max();
        let begun = other.path.metadata().and_then(|file| file.created());
        is_in_same_folder && begun.ok().zip(ended).is_none_or(|(begun, ended)| ended <= begun)
    };
    files.iter().all(|file| file.stamp.modified <= other.stamp.modified)
        && if clocks.peek().is_some() { clocks.any(ends_before_other) } else { was_begun_later() }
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
    let (workers, convention) = (&session.workers, session.conventions.detect(&plan.parts)?);
    let compare_share = || {
        let gather = Gather::new(plan.clone(), ReadPath::Checking, workers).sorting_beside(&old.path, team.size());
        let scratch = &mut Scratch::default();
        for (turn, placed) in plan.placed.iter().enumerate() {
            let source = PartDataset::find(plan.parts.len(), old, plan.path(placed))?;
            if source.dataset.is_empty() || convention.follows_records(plan.path(placed)) {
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
    let mut attributes = was.attributes.iter().filter(|old| (path, old.name.as_str()) != ("/", PROVENANCE));
    was.comment == is.comment
        && attributes.all(|old| {
            is.attribute(&old.name).is_some_and(|new| {
                *new == *old.value || count(&old.value).zip(count(new)).is_some_and(|counts| lengths.contains(&counts))
            })
        })
}

/// Whole chunks, joined along the fastest axes first, up to about `bytes`.
fn tile_shape(dataset: &Dataset, file: &Part, bytes: u64) -> Dims {
    let mut shape = dataset.creation.chunk.clone().unwrap_or_else(|| dataset.shape.iter().map(|_| 1).collect());
    for axis in (0..shape.len()).rev() {
        let so_far = Region::whole(&shape).cells().saturating_mul(dataset.cell_weight(file)).max(1);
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
