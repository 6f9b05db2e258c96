//! Finds the MITgcm sets whose tiles lie in one folder per process, as in `mnc_0002/grid.t003.nc`.
//!
//! Each process takes the next free number for its folder. So the numbers do not follow the ranks, and a later run in
//! the same place goes on counting.

use std::ops::Range;
use std::path::PathBuf;

use itertools::Itertools;

use super::FoundSet;
use super::evidence::samples;
use crate::base::names::{self, Name};
use crate::convention::MitgcmProcesses;
use crate::format::scan;

/// The numbers in which the names of one set differ: those of the folder, then the tile's. `None` for other names.
pub fn places(name: &Name) -> Option<Vec<Range<usize>>> {
    let (mut places, tile) = (name.serial_folder_numbers(), name.tile_number()?);
    places.push(tile);
    (places.len() > 1).then_some(places)
}

/// The sets among names that differ only in their [`places`], or `None` if the folders are not those of processes.
/// The names are in natural order.
pub fn find_sets(names: &[Name]) -> Option<Vec<FoundSet>> {
    let folders = names.chunk_by(|a, b| a.path().parent() == b.path().parent()).collect_vec();
    let processes = processes_of(names).filter(|processes| processes.count > 1)?;
    let runs = split_into_runs(&folders);
    if runs.is_none() && folders.iter().any(|tiles| tiles.len() as u64 > processes.tiles_each) {
        return None;
    }
    let set = |output: PathBuf, tiles: &[&[Name]]| {
        FoundSet::new(output, tiles.iter().copied().flatten().map(Name::path).collect())
    };
    Some(match runs {
        // Several runs have written this name, as all do `grid`. Each merged file goes in its run's first folder.
        Some(runs) => {
            let beside = |name: &Name| name.without_rank(&Vec::from_iter(name.tile_number()));
            runs.into_iter().map(|run| set(beside(&run[0][0]), run)).collect()
        }
        None => vec![set(names[0].without_rank(&places(&names[0])?), &folders)],
    })
}

/// `None` unless the files are MITgcm's tiles.
pub fn processes_of(names: &[Name]) -> Option<MitgcmProcesses> {
    samples(names).find_map(|name| MitgcmProcesses::of_tile(&scan::one(&name.path()).ok()?))
}

/// The folders of each run, if there are several runs and all are whole. Otherwise a tile of one run could take the
/// place of one that another has lost.
fn split_into_runs<'a>(mut folders: &'a [&'a [Name]]) -> Option<Vec<&'a [&'a [Name]]>> {
    let mut runs = Vec::new();
    while let Some(first) = folders.first() {
        let processes = processes_of(first)?;
        let run;
        (run, folders) = folders.split_at_checked(usize::try_from(processes.count).ok()?)?;
        let is_whole = run.iter().all(|tiles| tiles.len() as u64 == processes.tiles_each)
            && run.iter().copied().flatten().map(|name| names::file_name(&name.path())).all_unique();
        runs.push(is_whole.then_some(run)?);
    }
    (runs.len() > 1).then_some(runs)
}
