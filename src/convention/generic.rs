//! The convention for a code that has none yet.

use super::{Axis, Convention, Identity, Overlap, Placement, ReadDataset, Recipe, Set};
use crate::error::Result;
use crate::model::Part;

pub struct Generic;

impl Convention for Generic {
    fn name(&self) -> &'static str {
        "generic"
    }

    fn recognises(&self, part: &Part) -> bool {
        part.attribute("/", "global_offset").is_some()
    }

    fn identify(&self, part: &Part, _: ReadDataset) -> Result<Identity> {
        Ok(Identity { rank: part.optional_integer("/", "rank")?, count: part.optional_integer("/", "nranks")? })
    }

    fn describe(&self, set: &Set) -> Result<Recipe> {
        let mut recipe = Recipe::default();
        for path in set.datasets() {
            let blocks = set.blocks(path, Overlap::Equal, |_, part, _| {
                let ghosts = [part.optional_integer("/", "ghost")?.unwrap_or(0); 2];
                let place = part.integers("/", "global_offset")?.into_iter().zip(part.integers("/", "global_shape")?);
                Ok(Some(place.map(|(offset, total)| Axis::Split { offset, ghosts, total: Some(total) }).collect()))
            })?;
            recipe.place(path, Placement::Blocks(blocks));
        }
        recipe.drop_attributes("/", &["global_offset", "ghost", "rank", "nranks"]);
        Ok(recipe)
    }
}
