//! The iceberg restarts and trajectories of FMS and NEMO. Each rank lists its own bergs along the record dimension,
//! and the lists are joined in rank order.

use super::decomposition::{split_rank, variables_on};
use crate::base::error::Result;
use crate::base::names;
use crate::convention::{Placement, Recipe, Set};
use crate::model::Part;

pub const FMS_BERGS: &str = "/i";
pub const NEMO_BERGS: &str = "/n";
/// A scalar that counts the bergs in the file. It has the name of their dimension, which netCDF-4 stores with a prefix.
const FMS_COUNTERS: [&str; 2] = ["/i", "/_nc4_non_coord_i"];
/// The number that a rank gave to the last berg that it calved.
const NEMO_COUNTER: &str = "/kount";

fn is_record_dimension(part: &Part, dimension: &str) -> bool {
    part.dimensions.defined.get(dimension).is_some_and(|found| found.is_unlimited)
}

/// Whether the part is of FMS's bergs, the bonds between them, or the trajectories of either.
pub fn is_of_fms(part: &Part) -> bool {
    part.attribute("/", "file_format_major_version").is_some() && is_record_dimension(part, FMS_BERGS)
}

/// A restart without bergs lacks their dimension, but has the counter.
pub fn is_nemo_restart(part: &Part) -> bool {
    part.dimensions.of(NEMO_COUNTER) == ["/k"]
}

/// The rank of a part of NEMO's trajectories. They have no attributes, so only the name shows it, after the dates.
pub fn rank_of_nemo_trajectories(part: &Part) -> Option<i64> {
    if part.dimensions.of("/iceberg_number") != [NEMO_BERGS, "/k"] || !is_record_dimension(part, NEMO_BERGS) {
        return None;
    }
    let name = names::file_name(&part.path);
    let (dates, rank) = split_rank(name.strip_suffix(".nc")?, '_')?;
    dates.ends_with(|last: char| last.is_ascii_digit()).then_some(rank)
}

fn join(set: &Set, bergs: &str, recipe: &mut Recipe) {
    variables_on(set, bergs).for_each(|(path, axis)| recipe.place(path, Placement::Rows { axis }));
}

pub fn place_fms(set: &Set, recipe: &mut Recipe) -> Result<()> {
    join(set, FMS_BERGS, recipe);
    let bergs: u64 = set.parts.iter().filter_map(|part| part.dimensions.length(FMS_BERGS)).sum();
    for path in set.datasets().filter(|path| FMS_COUNTERS.contains(path)) {
        if let Some((_, part, _)) = set.holders(path).find(|(.., counter)| counter.shape.is_empty()) {
            recipe.place(path, Placement::Rebuilt((set.read)(part, path)?.with_integers(&[bergs as i64])));
        }
    }
    // Every rank writes a restart, but only those that have had bergs write trajectories.
    recipe.evidence.ranks_without_rows_write_no_file = set
        .parts
        .iter()
        .all(|part| ["time_axis", super::fms::COUNT].iter().all(|name| part.attribute("/", name).is_none()));
    Ok(())
}

pub fn place_nemo(set: &Set, recipe: &mut Recipe) -> Result<()> {
    join(set, NEMO_BERGS, recipe);
    // NEMO notices that one counter cannot be every rank's, and then works out new ones from the bergs' numbers.
    if set.datasets().any(|path| path == NEMO_COUNTER)
        && let Some((_, first, _)) = set.holders(NEMO_COUNTER).next()
    {
        recipe.place(NEMO_COUNTER, Placement::Rebuilt((set.read)(first, NEMO_COUNTER)?));
        recipe.notes.push(format!("{NEMO_COUNTER} counts each rank's own bergs, and the first rank's value is kept"));
    }
    Ok(())
}
