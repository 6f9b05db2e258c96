//! Carpet, the mesh refinement of the Einstein Toolkit: each component of a level is a dataset with a name of its own.
//!
//! Readers put the components together themselves, so the merged file is the union of the parts' objects.

use itertools::Itertools;

use super::{Convention, Edit, Identity, ReadDataset, Recipe, Set};
use crate::base::error::Result;
use crate::model::{HashMap, Part};

const METADATA: &str = "/Parameters and Global Attributes";
const FILES: &str = "nioprocs";

pub struct Carpet;

impl Convention for Carpet {
    fn name(&self) -> &'static str {
        "carpet"
    }

    fn recognises(&self, part: &Part) -> bool {
        part.attribute(METADATA, FILES).is_some()
    }

    fn identify(&self, part: &Part, _: ReadDataset) -> Result<Identity> {
        Ok(Identity { rank: None, count: Some(part.integer(METADATA, FILES)?) })
    }

    /// Each iteration adds datasets to the same files.
    fn rewrites_parts(&self) -> bool {
        true
    }

    fn describe(&self, set: &Set) -> Result<Recipe> {
        let mut recipe = Recipe::default();
        recipe.evidence.checks_own_datasets = true;
        recipe.need("/", METADATA);
        if let Some(model) = set.agreed(METADATA, FILES)? {
            recipe.edit(METADATA, FILES, Edit::Set(model.with_integers(&[1])));
        }
        let mut components = Vec::new();
        for (path, component) in set.objects.paths().filter_map(|path| Some((path, Component::named(path)?))) {
            let mut holders = set.holders(path);
            let Some((index, first, _)) = holders.next() else { continue };
            if let Some((_, second, _)) = holders.next() {
                let error = second.fault(format_args!("it holds {path}, and so does {first}"));
                return Err(error.hint("one rank writes each component: is one of them a copy, or from another run?"));
            }
            components.push((index, component));
        }
        recipe.evidence.loss = stopped_early(set, &components);
        Ok(recipe)
    }
}

/// What the name `THORN::variable it=8 tl=0 rl=2 c=3` says.
struct Component<'a> {
    variable: &'a str,
    iteration: u64,
    level: Option<u64>,
}

impl<'a> Component<'a> {
    /// `None` without a component number, as for an array of which every rank has a copy.
    fn named(path: &'a str) -> Option<Self> {
        let number = |key: &str| path.split(' ').find_map(|word| word.strip_prefix(key)?.parse::<u64>().ok());
        number("c=")?;
        Some(Self { variable: path.split(' ').next()?, iteration: number("it=")?, level: number("rl=") })
    }
}

/// Finds a part that lacks the last output of a variable, on a level of which it held a component in its own last.
fn stopped_early(set: &Set, components: &[(usize, Component)]) -> Option<String> {
    let mut last_of_level: HashMap<_, u64> = HashMap::default();
    let mut last_in_part: HashMap<_, u64> = HashMap::default();
    for (part, Component { variable, iteration, level }) in components {
        let lasts =
            [last_of_level.entry((variable, level)).or_default(), last_in_part.entry((variable, part)).or_default()];
        lasts.into_iter().for_each(|last| *last = (*last).max(*iteration));
    }
    let lagging = components.iter().filter_map(|(part, Component { variable, iteration, level })| {
        let last = last_of_level[&(variable, level)];
        (*iteration == last_in_part[&(variable, part)] && *iteration < last)
            .then_some((part, variable, iteration, last))
    });
    let (&part, variable, own, last) = lagging.sorted().next()?;
    Some(format!("{variable} ends at iteration {own} in {}, but at {last} in other parts", set.parts[part]))
}
