//! The union of the parts' objects, less those that are left out.

use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::convention::{Placement, Recipe, Selector, Set};
use crate::model::{HashSet, IndexMap, Kind, Object, Part, Tree, Value, path};

/// Each object is still as the first part that has it holds it.
pub fn unite(parts: &[Part], recipe: &Recipe, selector: &Selector) -> Result<Tree> {
    let is_dropped =
        |path: &str| matches!(recipe.placements.get(path), Some(Placement::Drop)) && selector.placement(path).is_none();
    let is_left_out =
        |path: &str| path != "/" && (path::ancestors(path).any(is_dropped) || selector.exclude.cover(path));
    let mut union: IndexMap<&str, (&Part, &Object)> = IndexMap::default();
    for part in parts {
        for (path, object) in part.entries() {
            let (first, known) = *union.entry(path).or_insert((part, object));
            if !is_alike(&known.kind, &object.kind) && !is_left_out(path) {
                let error = part.conflict(path, describe(&object.kind), first, describe(&known.kind));
                return Err(error.hint(format_args!("--exclude {path} leaves it out")));
            }
        }
    }
    for (stack, source) in &recipe.stacks {
        union.extend(union.get(source.as_str()).map(|&holder| (stack.as_str(), holder)));
    }
    union.retain(|path, _| !is_left_out(path));
    if !selector.include.is_empty() {
        if !union.keys().any(|path| selector.include.cover(path)) {
            return Err(Error::usage("--include matches no object of the parts"));
        }
        let included = included(&union, recipe, selector);
        union.retain(|path, _| included.contains(*path));
    }
    for (path, (_, object)) in &union {
        if let Kind::HardLink(first) = &object.kind
            && !union.contains_key(first.as_str())
        {
            let error = Error::usage(format_args!("{path} is another name of {first}, which is left out"));
            return Err(error.hint("keep both names, or leave out both"));
        }
    }
    Ok(Tree {
        user_block: parts[0].user_block.clone(),
        paths: Arc::new(union.keys().map(|&path| path.to_owned()).collect()),
        objects: union.values().map(|(_, object)| (*object).clone()).collect(),
        dimensions: Arc::default(),
        classic: parts.iter().filter_map(|part| part.classic).max(),
        uncounted_records: 0,
    })
}

/// What the globs name, and what that needs: its groups, the objects that it links to, its types, its scales, its
/// coordinates, and what the convention says that readers look for.
fn included<'a>(
    union: &IndexMap<&'a str, (&'a Part, &'a Object)>,
    recipe: &Recipe,
    selector: &Selector,
) -> HashSet<String> {
    let (mut included, mut needed_before) = (HashSet::default(), HashSet::default());
    let mut waiting: Vec<&str> = union.keys().copied().filter(|path| selector.include.cover(path)).collect();
    while let Some(path) = waiting.pop() {
        let Some((part, object)) = union.get(path).filter(|_| included.insert(path.to_owned())) else { continue };
        waiting.extend(path::parent(path));
        waiting.extend(part.dimensions.of(path).iter().map(String::as_str));
        // CF's attributes list further variables by name.
        for list in ["coordinates", "bounds", "grid_mapping"].iter().filter_map(|name| part.text(path, name)) {
            let named = list.split_whitespace().map(|name| Set::beside(path, name));
            waiting.extend(named.filter_map(|named| Some(*union.get_key_value(named.as_str())?.0)));
        }
        for needed in recipe.needs.get(path).into_iter().flatten().filter(|needed| needed_before.insert(*needed)) {
            waiting.extend(union.keys().filter(|member| path::ancestors(member).any(|above| above == needed)));
        }
        match &object.kind {
            Kind::HardLink(first) => waiting.push(first),
            Kind::SoftLink(_) => {
                waiting.extend(part.follow(path).and_then(|to| Some(*union.get_key_value(to.as_str())?.0)))
            }
            Kind::Dataset(dataset) => waiting.extend(dataset.committed.as_deref()),
            _ => {}
        }
        waiting.extend(
            object.attribute("DIMENSION_LIST").iter().flat_map(|scales| scales.values()).flat_map(Value::targets),
        );
    }
    included
}

fn is_alike(a: &Kind, b: &Kind) -> bool {
    matches!((a, b), (Kind::Group { .. }, Kind::Group { .. }) | (Kind::Dataset(_), Kind::Dataset(_))) || a == b
}

pub fn describe(kind: &Kind) -> String {
    match kind {
        Kind::Group { .. } => "a group".into(),
        Kind::Dataset(_) => "a dataset".into(),
        Kind::Datatype(datatype) => format!("the type {datatype}"),
        Kind::HardLink(first) => format!("another name of {first}"),
        Kind::SoftLink(target) => format!("a link to {target}"),
        Kind::ExternalLink { file, path } => format!("a link to {path} in {file}"),
    }
}
