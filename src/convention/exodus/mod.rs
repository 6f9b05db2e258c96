//! Exodus II, as SEACAS, Sierra, Albany and MOOSE write it: a finite-element mesh in netCDF, with global ids in maps.
//!
//! The merged file has the order that SEACAS's epu gives it. Blocks and sets may change their positions, and a
//! variable's name holds that position, so the convention writes an [`Outline`] of the whole file.

mod database;
mod entities;
mod numbering;
mod schema;
mod variables;
mod whole;

use database::Database;

use super::{Convention, Edit, Identity, Outline, ReadDataset, Recipe, Set};
use crate::base::error::{Error, Result};
use crate::base::names;
use crate::model::{Kind, Part};

pub struct Exodus;

impl Convention for Exodus {
    fn name(&self) -> &'static str {
        "exodus"
    }

    fn recognises(&self, part: &Part) -> bool {
        is_named_as_exodus_part(part) || is_exodus(part) && stated_identity(part).count > Some(1)
    }

    /// The name comes first, as it does for the codes that read the parts.
    fn identify(&self, part: &Part, _: ReadDataset) -> Result<Identity> {
        if !is_exodus(part) {
            return Err(part.fault("it is not an Exodus file: it has no floating_point_word_size"));
        }
        Ok(identity_in_name(part).unwrap_or_else(|| stated_identity(part)))
    }

    fn wrote_whole(&self, file: &Part) -> bool {
        file.attribute("/", "floating_point_word_size").is_some()
    }

    fn describe(&self, set: &Set) -> Result<Recipe> {
        let mut recipe = Recipe::default();
        let mut outline = Outline::like(&set.parts[0]);
        recipe.evidence.checks_own_datasets = true;
        for path in set.objects.paths() {
            match set.objects.of(path).next() {
                Some((_, object)) if object.dataset().is_none() => {
                    outline.add(path, object);
                    // A netCDF-4 file may hold a further mesh in each group.
                    if let Kind::Group { .. } = object.kind {
                        edit_attributes(set, path, &mut recipe);
                        variables::describe(&Database { set, group: path }, &mut outline, &mut recipe)?;
                    }
                }
                _ => {}
            }
        }
        if let Some(path) = outline.file.paths.iter().find(|path| set.selector.placement(path).is_some()) {
            return Err(Error::usage(format_args!("{path} is part of an Exodus mesh, so no flag can place it")));
        }
        Ok(Recipe { outline: Some(outline), ..recipe })
    }
}

fn is_exodus(part: &Part) -> bool {
    ["floating_point_word_size", "floating point word size"].iter().any(|name| part.attribute("/", name).is_some())
}

/// Whether this is an Exodus file whose name ends in the number of parts and its rank, as `out.e.16.03` does.
pub fn is_named_as_exodus_part(part: &Part) -> bool {
    is_exodus(part) && identity_in_name(part).is_some()
}

fn identity_in_name(part: &Part) -> Option<Identity> {
    let (count, rank) = names::Name::new(&part.path).count_and_rank()?;
    Some(Identity { rank: Some(rank as i64), count: Some(count as i64) })
}

/// Only some libraries state the rank or the count inside the file.
fn stated_identity(part: &Part) -> Identity {
    match part.attribute("/", "processor_info").and_then(|info| info.integers()).as_deref() {
        Some(&[count, rank]) => Identity { rank: Some(rank), count: Some(count) },
        _ => Identity { rank: None, count: part.dimensions.length("/num_processors").map(|count| count as i64) },
    }
}

fn edit_attributes(set: &Set, group: &str, recipe: &mut Recipe) {
    recipe
        .drop_attributes(group, &["processor_info", "nemesis_file_version", "nemesis_api_version", schema::LAST_TIME]);
    // nem_spread gives the mesh's title only to rank 0.
    for name in ["title", "version", "api_version"] {
        recipe.edit(group, name, Edit::Lowest);
    }
    let lengths = set.parts.iter().filter_map(|part| part.attribute(group, "maximum_name_length"));
    if let Some(longest) = lengths.max_by_key(|length| length.integers()) {
        recipe.edit(group, "maximum_name_length", Edit::Set(longest.clone()));
    }
}
