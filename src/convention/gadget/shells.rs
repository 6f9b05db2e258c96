//! SWIFT's light-cone maps: each file of a shell holds a run of the pixels of every HEALPix map.

use crate::base::error::Result;
use crate::convention::{Edit, Placement, Recipe, RowCount, Set};
use crate::model::Part;

pub const SHELL: &str = "/Shell";
pub const FILES: &str = "nr_files_per_shell";
const PIXELS: &str = "number_of_pixels";

pub fn is_shell(part: &Part) -> bool {
    part.attribute(SHELL, FILES).is_some()
}

pub fn describe(set: &Set) -> Result<Recipe> {
    let mut recipe = Recipe::default();
    for path in set.datasets() {
        let Some((_, part, _)) = set.holders(path).find(|(_, part, _)| part.attribute(path, PIXELS).is_some()) else {
            continue;
        };
        let rows = part.integer(path, PIXELS)?.try_into().unwrap_or(0);
        recipe.evidence.row_counts.push(RowCount { path: path.to_owned(), axis: 0, rows });
        recipe.place(path, Placement::Rows { axis: 0 });
    }
    if let Some(model) = set.agreed(SHELL, FILES)? {
        recipe.edit(SHELL, FILES, Edit::Set(model.with_integers(&[1])));
    }
    [SHELL, "/Units", "/InternalCodeUnits"].iter().for_each(|description| recipe.need("/", description));
    Ok(recipe)
}
