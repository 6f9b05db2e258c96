//! Dedalus: each task has a time axis, and then a block whose place is in the task's attributes.

use std::path::{Path, PathBuf};

use itertools::izip;

use super::{Axes, Axis, Blocks, Convention, Identity, Overlap, Placement, ReadDataset, Recipe, Set, Shape};
use crate::base::error::Result;
use crate::base::{names, text};
use crate::model::{Array, Dataset, Part, Storage};

/// The names of a piece's start and shape in Dedalus 2 and in Dedalus 3.
const VERSION_2: [&str; 2] = ["start", "count"];
const VERSION_3: [&str; 2] = ["local_start", "local_shape"];
pub const TIMES: &str = "/scales/sim_time";

pub struct Dedalus;

impl Convention for Dedalus {
    fn name(&self) -> &'static str {
        "dedalus"
    }

    fn recognises(&self, part: &Part) -> bool {
        is_version_3(part) || has_task_with(part, VERSION_2[0]) && part.attribute("/", "mpi_size").is_some()
    }

    fn identify(&self, part: &Part, _: ReadDataset) -> Result<Identity> {
        Ok(Identity { rank: part.optional_integer("/", "mpi_rank")?, count: part.optional_integer("/", "mpi_size")? })
    }

    /// Dedalus 3 keeps the scales, and all attributes but placement, in a virtual file beside the folder of parts.
    fn companion(&self, part: &Part) -> Option<PathBuf> {
        if !is_version_3(part) {
            return None;
        }
        let folder = names::folder_of(&part.path);
        let above = if folder.file_name().is_some() { folder.with_file_name("") } else { folder.join("..") };
        let name = set_name(&part.path).or_else(|| names::real_folder(&part.path).file_name().map(text::from_path))?;
        Some(above.join(text::to_path(&format!("{name}.h5"))))
    }

    fn describe(&self, set: &Set) -> Result<Recipe> {
        let mut recipe = Recipe::default();
        check_one_set(set)?;
        let mut records = None;
        for path in set.datasets().filter(|path| is_task(path)) {
            let blocks = set.blocks(path, Overlap::Equal, |_, part, dataset| {
                let axes = locate(part, path, dataset)?;
                if !dataset.is_empty() {
                    let (first, task, count) = *records.get_or_insert((part, path, dataset.shape[0]));
                    if dataset.shape[0] != count {
                        let (mine, theirs) = (format!("{} ({path})", dataset.shape[0]), format!("{count} ({task})"));
                        let error = part.conflict("the number of writes", mine, first, theirs);
                        return Err(error.hint("is one from another set, or did the run stop while it was writing?"));
                    }
                }
                Ok(Some(axes))
            })?;
            if let Some((companion, task)) =
                set.companion.and_then(|companion| Some((companion, companion.dataset(path)?)))
                && let Some(piece) = blocks.pieces.first().filter(|_| task.shape.get(1..) != blocks.shape.get(1..))
            {
                let what = format_args!("the whole shape of {path}");
                let error = set.parts[piece.part].conflict(what, Shape(&blocks.shape), companion, Shape(&task.shape));
                return Err(error.hint("is the virtual file from another run?"));
            }
            recipe.place(path, Placement::Blocks(blocks));
        }
        for path in set.paths().into_iter().filter(|path| is_task(path)) {
            recipe.drop_attributes(path, &[VERSION_2, VERSION_3, ["ext_mesh", "ext_coords"]].concat());
            recipe.drop_attributes(path, &["global_shape"]);
        }
        recipe.drop_attributes("/", &["mpi_rank", "mpi_size"]);
        recipe.need("/", "/scales");
        // A rank omits the tasks of which it has no cells, and every task states its whole shape.
        recipe.evidence.checks_own_datasets = true;
        let header = set.companion.unwrap_or(&set.parts[0]);
        recipe.step = header.attribute("/", "set_number").map(Array::to_string);
        if let Some((part, _, count)) = records {
            check_writes(header, part, count, &mut recipe)?;
            set.companion.inspect(|companion| place_lost_tasks(set, companion, count, &mut recipe));
        }
        Ok(recipe)
    }
}

pub fn is_task(path: &str) -> bool {
    path.starts_with("/tasks/")
}

fn has_task_with(part: &Part, name: &str) -> bool {
    let has_both = |path| [name, "global_shape"].iter().all(|name| part.attribute(path, name).is_some());
    part.object("/tasks").is_some() && part.datasets().any(|(path, _)| is_task(path) && has_both(path))
}

fn is_version_3(part: &Part) -> bool {
    has_task_with(part, VERSION_3[0])
}

/// `h_s1` for the part `h_s1_p3.h5`.
fn set_name(part: &Path) -> Option<String> {
    let stem = text::from_path(part.file_stem()?);
    let (name, rank) = stem.rsplit_once("_p")?;
    rank.parse::<u64>().is_ok().then(|| name.to_owned())
}

/// The parts of Dedalus 3 hold no time, so only their names show that they are of different sets.
fn check_one_set(set: &Set) -> Result<()> {
    let named = set.parts.iter().filter(|part| part.attribute("/", "set_number").is_none());
    let mut named = named.filter_map(|part| Some((part, set_name(&part.path)?)));
    let Some((first, expected)) = named.next() else { return Ok(()) };
    match named.find(|(_, name)| *name != expected) {
        Some((part, name)) => Err(part.conflict("the set", name, first, expected)),
        None => Ok(()),
    }
}

fn locate(part: &Part, path: &str, dataset: &Dataset) -> Result<Axes> {
    let [start, count] = if part.attribute(path, VERSION_3[0]).is_some() { VERSION_3 } else { VERSION_2 };
    let (starts, counts) = (part.integers(path, start)?, part.integers(path, count)?);
    let totals = part.integers(path, "global_shape")?;
    let fits = [starts.len() + 1, totals.len() + 1] == [dataset.shape.len(); 2]
        && dataset.shape[1..].iter().map(|&length| length as i64).eq(counts.iter().copied());
    if !fits {
        return Err(part.fault(format_args!(
            "{path} has the shape {}, which is not a time axis and {counts:?} cells at {starts:?} of {totals:?}",
            Shape(&dataset.shape)
        )));
    }
    let space = izip!(starts, totals).map(|(start, total)| Axis::at(start, Some(total)));
    Ok([Axis::Whole].into_iter().chain(space).collect())
}

/// Dedalus adds a write's time first and its tasks after, so a run that was stopped may have one time too many.
fn check_writes(header: &Part, part: &Part, records: u64, recipe: &mut Recipe) -> Result<()> {
    match header.dataset(TIMES).and_then(|times| times.shape.first().copied()) {
        Some(times) if times > records => {
            recipe
                .evidence
                .report_loss(format_args!("the parts hold {records} of the {times} writes that {header} lists"));
        }
        // Tasks are created with one blank record.
        Some(times) if times.max(1) < records => {
            return Err(part.conflict("the number of writes", records, header, times));
        }
        _ => {}
    }
    Ok(())
}

/// A virtual task that no part holds is a hole. Read from the virtual file, it would pass for zeros.
fn place_lost_tasks(set: &Set, companion: &Part, records: u64, recipe: &mut Recipe) {
    for (path, dataset) in companion.datasets().filter(|(path, _)| is_task(path)) {
        let is_virtual = matches!(dataset.storage, Storage::Indirect | Storage::Broken(_));
        if is_virtual && !dataset.shape.is_empty() && set.holders(path).next().is_none() {
            let mut shape = dataset.shape.clone();
            shape[0] = records;
            let blocks =
                Blocks { shape, shape_is_stated: true, pieces: set.shared(Vec::new()), overlap: Overlap::Equal };
            recipe.place(path, Placement::Blocks(blocks));
        }
    }
}
