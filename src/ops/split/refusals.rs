//! Refuses a split whose parts would lose cells, point to wrong ones, or mix with those of another split.

use std::path::Path;

use itertools::{Itertools, izip};

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::text;
use crate::convention::cutting::{Cutter, Whole};
use crate::model::{Data, HashSet, Selection, Value};
use crate::plan::{MOST_PARTS, Plan};

/// Checks that the contents keep their meaning when they are cut for this process grid.
pub fn check_contents(plan: &Plan, whole: &Whole, cutter: &dyn Cutter, grid: &[u64]) -> Result<()> {
    let (tree, mut cut) = (&plan.tree, HashSet::default());
    for (axis, &ranks) in grid.iter().enumerate().filter(|(_, ranks)| **ranks > 1) {
        let row = (0..grid.len()).map(|other| if other == axis { ranks } else { 1 }).collect_vec();
        let ends = [cutter.share(&row, 0)?, cutter.share(&row, ranks - 1)?];
        for (path, _) in tree.datasets() {
            let [first, last] = ends.each_ref().map(|share| share.window(tree, path));
            let moving = izip!(&first.start, &last.start).filter(|(first, last)| first != last).count();
            // The parts would hold only the blocks on its diagonal.
            if moving > 1 {
                let along = &cutter.axes()[axis].0;
                let error = whole.refusal(format_args!("{path} has two dimensions along {along}"));
                return Err(error.hint(format_args!("give {along} one rank, or leave it out with --exclude {path}")));
            }
            cut.extend((moving == 1).then_some(path));
        }
    }
    let mut renumbered = plan.placed.iter().filter(|placed| placed.renumbering.is_some() && !cut.is_empty());
    if let Some(path) = renumbered.next().map(|placed| plan.path(placed)) {
        let error = whole.refusal(format_args!("{path} holds indices of rows, which would go to other ranks"));
        return Err(error.hint("a mesh needs its code's own partitioner"));
    }
    for (path, object) in tree.entries() {
        for attribute in object.attributes.iter() {
            let Data::Nested(values) = &attribute.value.data else { continue };
            if let Some(target) = values.iter().flat_map(region_targets).find(|target| cut.contains(target)) {
                let name = format!("{path}@{}", attribute.name);
                let error = whole.refusal(format_args!("{name} refers to a region of {target}, which is cut"));
                return Err(error.hint(format_args!("--drop-attr {name} leaves it out")));
            }
        }
    }
    Ok(())
}

fn region_targets(value: &Value) -> Vec<&str> {
    match value {
        Value::List(values) => values.iter().flat_map(region_targets).collect(),
        Value::Reference(to) if matches!(to.selection, Selection::Boxes(_) | Selection::Points(_)) => vec![&to.path],
        _ => Vec::new(),
    }
}

/// Checks that the folder holds no part of this dump, whatever its rank and however many digits that has.
pub fn check_folder(folder: &Path, cutter: &dyn Cutter, grid: &[u64]) -> Result<()> {
    let [first, second] = [0, 1].map(|rank| cutter.file_name(grid, rank));
    let Some(digit) = izip!(first.bytes(), second.bytes()).position(|(a, b)| a != b) else { return Ok(()) };
    let (before, after) = (first[..digit].trim_end_matches('0'), &first[digit + 1..]);
    let is_part = |name: &String| {
        let rank = name.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
        // A larger number is a date.
        rank.and_then(|rank| rank.parse::<usize>().ok()).is_some_and(|rank| rank < MOST_PARTS)
    };
    let names = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|file| text::from_path(file.file_name()));
    names.filter(is_part).min().map_or(Ok(()), |name| Err(in_the_way(&folder.join(text::to_path(&name)))))
}

pub fn in_the_way(path: &Path) -> Error {
    let message = format_args!("{} exists, and split neither replaces parts nor adds to them", path.display());
    let error = Error::new(ErrorKind::Output, message).about(path);
    error.hint("nothing was written; choose another folder with --output-dir")
}
