//! Takes out of the merged file what only described the parts.

use itertools::Itertools;

use crate::convention::layout::{GHOST, GHOST_FLAGS, GLOBAL_IDS, Layout, Method, OWNER_RANKS, Place, Source};
use crate::convention::{Edit, Placement, Recipe, Set};
use crate::model::{HashSet, path};

/// Settles the attributes and datasets that hold the placement, so that they are not placed as data.
pub fn settle_sources(set: &Set, layout: &Layout, recipe: &mut Recipe) {
    let mut settler = Settler { set, layout, recipe };
    [&layout.rank, &layout.nranks].into_iter().for_each(|source| settler.settle(source, "/", true));
    settler.settle(&layout.step, "/", false);
    let mut done = HashSet::default();
    for path in set.paths() {
        let index = layout.rule_for(path);
        let rule = &layout.rules[index];
        if set.holders(path).next().is_some() {
            rule.spent_sources().into_iter().for_each(|source| settler.settle(source, path, true));
            settler.settle(&rule.global_shape, path, false);
        }
        let inherited = rule.spent_sources().into_iter().flat_map(Source::places).filter_map(|place| match place {
            (Place::Inherited(name), None) => Some(name.as_str()),
            _ => None,
        });
        // Layers that the user states take the place of the attribute.
        let ghost = (rule.ghost.is_required && rule.ghost.places().next().is_none()).then_some(GHOST);
        let names = inherited.chain(ghost).chain([GLOBAL_IDS, OWNER_RANKS, GHOST_FLAGS]).collect_vec();
        for object in path::ancestors(path).take_while(|object| done.insert((index, *object))) {
            settler.recipe.drop_attributes(object, &names);
        }
    }
}

struct Settler<'a> {
    set: &'a Set<'a>,
    layout: &'a Layout,
    recipe: &'a mut Recipe,
}

impl Settler<'_> {
    fn settle(&mut self, source: &Source, object: &str, is_spent: bool) {
        let resolve = |target: &str| {
            let path = Set::beside(object, target);
            self.set.parts[0].follow(&path).unwrap_or(path)
        };
        for (place, element) in source.places() {
            // The other elements of an array may be anything, so they must agree or be accounted for.
            let is_spent = is_spent && element.is_none();
            match place {
                Place::Inherited(name) if is_spent => self.recipe.edit(object, name, Edit::Drop),
                Place::Attribute { object, name } if is_spent => self.recipe.edit(&resolve(object), name, Edit::Drop),
                Place::Dataset(path) => {
                    let path = resolve(path);
                    let method = self.layout.rules[self.layout.rule_for(&path)].method;
                    let is_ruled = matches!(method, Some(Method::PerRank | Method::Replicated | Method::Drop));
                    // A dataset that one rule uses up stays dropped, though another takes only an element of it.
                    let is_settled = is_ruled || !is_spent && self.recipe.placements.contains_key(&path);
                    if !is_settled && self.set.holders(&path).next().is_some() {
                        self.recipe.place(&path, if is_spent { Placement::Drop } else { Placement::Replicated });
                    }
                }
                _ => {}
            }
        }
    }
}

/// Drops the groups and links that a rule drops, unless something in them is kept.
pub fn drop_groups(set: &Set, layout: &Layout, recipe: &mut Recipe) {
    let (dropped, kept): (Vec<&str>, Vec<&str>) = set.paths().into_iter().partition(|path| {
        layout.rules[layout.rule_for(path)].method == Some(Method::Drop) && set.selector.placement(path).is_none()
    });
    let needed: HashSet<&str> = kept.into_iter().flat_map(path::ancestors).chain(["/"]).collect();
    dropped.into_iter().filter(|path| !needed.contains(path)).for_each(|path| recipe.place(path, Placement::Drop));
}

/// Applies the layout's lists of attributes.
pub fn edit_attributes(set: &Set, layout: &Layout, recipe: &mut Recipe) {
    let lists = [(&layout.drop_attributes, Edit::Drop), (&layout.per_rank_attributes, Edit::PerRank)];
    for (globs, edit) in lists.into_iter().filter(|(globs, _)| !globs.is_empty()) {
        let mut seen = HashSet::default();
        for (path, object) in set.parts.iter().flat_map(|part| part.entries()) {
            for name in object.attributes.iter().map(|attribute| attribute.name.as_str()) {
                if seen.insert((path, name)) && globs.cover_attribute(path, name) {
                    recipe.edit(path, name, edit.clone());
                }
            }
        }
    }
}
