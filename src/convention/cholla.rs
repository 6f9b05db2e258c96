//! Cholla: blocks without ghosts, placed by attributes of the root.

use super::{Axis, Convention, Identity, Overlap, Placement, ReadDataset, Recipe, Set};
use crate::error::Result;
use crate::model::Part;

pub struct Cholla;

impl Convention for Cholla {
    fn name(&self) -> &'static str {
        "cholla"
    }

    fn recognises(&self, part: &Part) -> bool {
        ["dims", "dims_local", "offset"].iter().all(|name| part.attribute("/", name).is_some())
    }

    fn identify(&self, part: &Part, _: ReadDataset) -> Result<Identity> {
        let grid = part.attribute("/", "nprocs").map(|_| part.integers("/", "nprocs")).transpose()?;
        Ok(Identity { rank: None, count: grid.map(|grid| grid.into_iter().fold(1, i64::saturating_mul)) })
    }

    fn describe(&self, set: &Set) -> Result<Recipe> {
        let mut recipe = Recipe::default();
        for path in set.datasets() {
            let blocks = set.blocks(path, Overlap::Equal, |_, part, _| {
                let place = part.integers("/", "offset")?.into_iter().zip(part.integers("/", "dims")?);
                Ok(Some(place.map(|(offset, total)| Axis::at(offset, Some(total))).collect()))
            })?;
            recipe.place(path, Placement::Blocks(blocks));
        }
        recipe.drop_attributes("/", &["dims_local", "offset", "nprocs"]);
        Ok(recipe)
    }
}
