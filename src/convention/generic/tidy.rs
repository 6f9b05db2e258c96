//! Takes out of the merged file what only described the parts.

use std::sync::Arc;

use itertools::Itertools;

use crate::convention::layout::{GHOST, GHOST_FLAGS, GLOBAL_IDS, Layout, Location, NumberSource, OWNER_RANKS, Rule};
use crate::convention::{Edit, Placement, PlacementKind, Recipe, Set};
use crate::model::{HashSet, Object, path};

/// Settles the attributes and datasets that the layout names by path, so that they are not placed as data.
pub fn settle_sources(set: &Set, layout: &Layout, recipe: &mut Recipe) {
    let mut settle = |source, object, is_per_part| settle_source(set, layout, source, object, is_per_part, recipe);
    [&layout.rank, &layout.nranks].into_iter().for_each(|source| settle(source, "/", true));
    settle(&layout.step, "/", false);
    for path in set.objects.paths().filter(|path| set.holders(path).next().is_some()) {
        let rule = &layout.rules[layout.rule_for(path)];
        rule.per_part_sources().into_iter().for_each(|source| settle(source, path, true));
        settle(&rule.global_shape, path, false);
    }
}

/// Drops the inherited attributes that have placed a dataset. One that has placed nothing may mean something else, so
/// it stays, and if it differs by rank the provenance records it.
pub fn drop_used_marks(
    set: &Set,
    layout: &Layout,
    used: &HashSet<(String, usize, PlacementKind)>,
    recipe: &mut Recipe,
) {
    let methods = [PlacementKind::Block, PlacementKind::Rows, PlacementKind::ById];
    let names = layout.rules.iter().flat_map(|rule| methods.map(|method| mark_names(rule, method))).flatten();
    let names: HashSet<&str> = names.collect();
    for path in set.objects.paths() {
        let lists = set.objects.of(path).map(|(_, object)| &object.attributes).dedup_by(|a, b| Arc::ptr_eq(a, b));
        let marks = lists.flat_map(|list| list.iter()).filter_map(|attribute| names.get(attribute.name.as_str()));
        for name in marks.unique() {
            if !recipe.edits.get(path).is_some_and(|edits| edits.iter().any(|edit| edit.0 == **name)) {
                recipe.edit(path, name, Edit::Lowest);
            }
        }
    }
    for (object, rule, method) in used {
        for name in mark_names(&layout.rules[*rule], *method) {
            for bearer in path::ancestors(object) {
                recipe.edit(bearer, name, Edit::Drop);
                // The nearest attribute hides those further up.
                let mut copies = set.objects.of(bearer).map(|(_, copy)| copy).peekable();
                let has_cells = |copy: &&Object| copy.dataset().is_none_or(|dataset| !dataset.is_empty());
                let is_there = copies.peek().is_some();
                if is_there && copies.filter(has_cells).all(|copy| copy.attribute(name).is_some()) {
                    break;
                }
            }
        }
    }
}

/// The inherited attributes that a rule uses up when it places a dataset in this way.
fn mark_names(rule: &Rule, method: PlacementKind) -> Vec<&str> {
    let sources: &[&NumberSource] = match method {
        PlacementKind::ById => return vec![GLOBAL_IDS, OWNER_RANKS, GHOST_FLAGS],
        PlacementKind::Rows => &[&rule.concat_axis],
        _ => &[&rule.position, &rule.local_shape, &rule.ghost],
    };
    let inherited = sources.iter().flat_map(|source| source.places()).filter_map(|place| match place {
        (Location::Inherited(name), None) => Some(name.as_str()),
        _ => None,
    });
    // Layers that the user states take the place of the attribute.
    let overrules_ghost =
        method == PlacementKind::Block && rule.ghost.is_required && rule.ghost.places().next().is_none();
    inherited.chain(overrules_ghost.then_some(GHOST)).collect()
}

/// `is_per_part` means that the source describes only a part, so that the merged file must not have it.
fn settle_source(
    set: &Set,
    layout: &Layout,
    source: &NumberSource,
    object: &str,
    is_per_part: bool,
    recipe: &mut Recipe,
) {
    let resolve = |target: &str| {
        let path = Set::beside(object, target);
        set.parts[0].follow(&path).unwrap_or(path)
    };
    for (place, element) in source.places() {
        // The other elements of an array may be anything, so they must agree or be accounted for.
        let is_per_part = is_per_part && element.is_none();
        match place {
            Location::Inherited(name) if is_per_part && object == "/" => recipe.edit(object, name, Edit::Drop),
            Location::Attribute { object, name } if is_per_part => recipe.edit(&resolve(object), name, Edit::Drop),
            Location::Dataset(path) => {
                let path = resolve(path);
                let method = layout.rules[layout.rule_for(&path)].method;
                let is_ruled =
                    matches!(method, Some(PlacementKind::PerRank | PlacementKind::Replicated | PlacementKind::Drop));
                // A dataset that one rule uses up stays dropped, though another takes only an element of it.
                let is_settled = is_ruled || !is_per_part && recipe.placements.contains_key(&path);
                if !is_settled && set.holders(&path).next().is_some() {
                    recipe.place(&path, if is_per_part { Placement::Drop } else { Placement::Replicated });
                }
            }
            _ => {}
        }
    }
}

/// Drops the groups and links that a rule drops, unless something in them is kept.
pub fn drop_groups(set: &Set, layout: &Layout, recipe: &mut Recipe) {
    let (dropped, kept): (Vec<&str>, Vec<&str>) = set.paths().into_iter().partition(|path| {
        layout.rules[layout.rule_for(path)].method == Some(PlacementKind::Drop)
            && set.selector.placement(path).is_none()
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
