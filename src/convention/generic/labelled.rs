//! Joins the blocks of a dataset where a file holds several, each under a path with a [label](Layout::merged_path).

use std::sync::Arc;

use itertools::Itertools;
use smallvec::smallvec;

use super::blocks::{self, StatedBlock};
use super::lookup::{Lookup, Site};
use super::marks::Mark;
use super::placer::RulePlacer;
use crate::base::error::{Error, Result};
use crate::base::names::natural_order;
use crate::convention::layout::Layout;
use crate::convention::{Axes, Axis, Blocks, Edit, Outline, Overlap, Placement, PlacementKind, Recipe, Set};
use crate::model::{Dataset, HashSet, IndexMap, Kind, Object, Part, path};

/// One of a part's datasets that make up a merged one.
#[derive(Clone, Copy)]
struct Block<'a> {
    part: usize,
    path: &'a str,
    dataset: &'a Dataset,
}

/// Whether the object of the parts is to be in the merged file under some name.
fn is_kept(set: &Set, recipe: &Recipe, path: &str) -> bool {
    let is_dropped = |path: &str| recipe.placements.get(path) == Some(&Placement::Drop);
    path == "/" || !set.selector.exclude.cover(path) && !path::ancestors(path).any(is_dropped)
}

/// Places each merged dataset that has labelled blocks.
pub fn place<'a>(set: &Set<'a>, layout: &Layout, placer: &mut RulePlacer, recipe: &mut Recipe) -> Result<()> {
    let mut all: IndexMap<String, Vec<Block>> = IndexMap::default();
    for path in set.objects.paths().filter(|path| layout.label_of(path).is_some() && is_kept(set, recipe, path)) {
        for (part, _, dataset) in set.holders(path) {
            all.entry(layout.merged_path(path).into_owned()).or_default().push(Block { part, path, dataset });
        }
    }
    all.retain(|merged, _| !set.selector.exclude.cover(merged));
    let mut columns = Vec::new();
    for (merged, blocks) in &mut all {
        if let Some(part) = set.holders(merged).map(|holder| holder.1).next().or((merged == "/").then(|| &set.parts[0]))
        {
            let block = blocks[0].path;
            return Err(part.fault(format_args!("without its block_label, {block} would take the place of {merged}")));
        }
        blocks.sort_by_cached_key(|block| (block.part, natural_order(block.path.as_ref())));
        let (placed, kind) = place_one(set, layout, placer, merged, blocks)?;
        recipe.evidence.places_by_rank |= kind == PlacementKind::Rows;
        recipe.evidence.positions_need_all_parts |= kind == PlacementKind::Rows;
        recipe.place(merged, Placement::Blocks(placed));
        columns.extend((kind != PlacementKind::Replicated).then_some((merged.as_str(), &blocks[..], kind)));
    }
    lost_block(set, layout, &columns).into_iter().for_each(|clause| recipe.evidence.report_loss(clause));
    Ok(())
}

fn place_one(
    set: &Set,
    layout: &Layout,
    placer: &mut RulePlacer,
    merged: &str,
    blocks: &[Block],
) -> Result<(Blocks, PlacementKind)> {
    let rule_index = layout.rule_for(blocks[0].path);
    let rule = &layout.rules[rule_index];
    let unsupported =
        |what: &str| Error::usage(format_args!("{merged} has several blocks in a part, so it cannot {what}"));
    if rule.indices_into.is_some() {
        return Err(unsupported("hold indices"));
    }
    let mut with_cells = blocks.iter().filter(|block| !block.dataset.is_empty()).collect_vec();
    if with_cells.is_empty() {
        with_cells.push(&blocks[0]);
    }
    let assemble = |overlap, axes: &mut dyn FnMut(&Dataset) -> Axes| {
        let located = with_cells
            .iter()
            .map(|block| Ok((block.part, Some(block.path.into()), block.dataset.shape.clone(), axes(block.dataset))));
        set.assemble_from(merged, overlap, located)
    };
    let copies = || {
        let advice = "it has no placement, so it must be the same in all blocks";
        let copies = assemble(Overlap::Equal, &mut |_| Axes::new()).map_err(|error| error.hint(advice))?;
        Ok((copies, PlacementKind::Replicated))
    };
    let rows = |axis: usize| {
        let mut end = 0_i64;
        let joined = assemble(Overlap::Equal, &mut |dataset| {
            let mut axes: Axes = smallvec![Axis::Whole; axis];
            axes.push(Axis::at(end, None));
            end = end.saturating_add_unsigned(dataset.shape.get(axis).copied().unwrap_or(0));
            axes
        });
        Ok((joined?, PlacementKind::Rows))
    };
    let flagged = set.selector.placement(merged).or_else(|| set.selector.placement(blocks[0].path));
    match flagged.as_ref().map(Placement::kind).or(rule.method) {
        Some(PlacementKind::PerRank) => return Err(unsupported("be kept by rank")),
        Some(PlacementKind::Replicated) => return copies(),
        Some(PlacementKind::Rows) if flagged.is_some() => return rows(0),
        _ => {}
    }
    if let Some((overlap, kind)) = rule.reducing_overlap().zip(rule.method).filter(|_| rule.position.terms.is_empty()) {
        return Ok((assemble(overlap, &mut |_| Axes::new())?, kind));
    }
    if with_cells[0].dataset.shape.is_empty() || with_cells[0].dataset.is_empty() {
        return copies();
    }
    let read_mark = |block: &&Block| {
        let group = path::parent(block.path).unwrap_or("/");
        let site = Site { part: &set.parts[block.part], object: block.path, group };
        let at = Lookup { site, read: set.read, read_before: &placer.read_before[block.part] };
        Mark::read(rule, at, block.path, set.ranks[block.part])
    };
    let marks: Vec<Option<Mark>> = with_cells.iter().map(read_mark).try_collect()?;
    let Some((first, model)) = with_cells.iter().zip(&marks).find_map(|(block, mark)| Some((block, mark.as_ref()?)))
    else {
        return copies();
    };
    let mut stated = Vec::new();
    for (block, mark) in with_cells.iter().zip(&marks) {
        let Some(mark) = mark.as_ref().filter(|mark| mark.agrees_with(model)) else {
            let (other, part) = (first.path, &set.parts[first.part]);
            return Err(
                set.parts[block.part].fault(format_args!("{} is not placed as {other} of {part} is", block.path))
            );
        };
        let source = Some(Arc::from(block.path));
        stated.push(StatedBlock { index: block.part, source, dataset: block.dataset, spans: &mark.spans });
    }
    let (placed, kind) = match model.placement {
        Some(Placement::Rows { axis }) => rows(axis)?,
        Some(_) => return Err(unsupported("be placed by id")),
        None if first.dataset.shape.len() < model.axes() => return copies(),
        None => (blocks::place(set, merged, rule, &stated)?, PlacementKind::Block),
    };
    placer.rank_count = placer.rank_count.max(model.rank_count);
    placer.used_marks.extend(with_cells.iter().map(|block| (block.path.to_owned(), rule_index, kind)));
    Ok((placed, kind))
}

/// The datasets of a group that are placed alike must have the same blocks. Otherwise the last block of one could be
/// lost without a hole, or its rows could slip against the others'.
fn lost_block(set: &Set, layout: &Layout, columns: &[(&str, &[Block], PlacementKind)]) -> Option<String> {
    let mut tables: IndexMap<_, Vec<_>> = IndexMap::default();
    for &(merged, blocks, kind) in columns {
        tables.entry((path::parent(merged), layout.rule_for(blocks[0].path), kind)).or_default().push((merged, blocks));
    }
    tables.values().find_map(|columns| {
        let with_cells = columns.iter().flat_map(|column| column.1).filter(|block| !block.dataset.is_empty());
        let needed = with_cells.map(|block| (block.part, layout.label_of(block.path))).unique().collect_vec();
        columns.iter().find_map(|(merged, blocks)| {
            let held: HashSet<_> = blocks.iter().map(|block| (block.part, layout.label_of(block.path))).collect();
            let (part, label) = needed.iter().find(|block| !held.contains(block))?;
            Some(format!("{merged} is missing from the block {} of {}", (*label)?, set.parts[*part]))
        })
    })
}

/// A soft link as it must be once it and its target have lost their labels. `None` for all that can stay as it is.
fn relinked(layout: &Layout, path: &str, object: &Object) -> Option<Object> {
    let Kind::SoftLink(target) = &object.kind else { return None };
    let target = path::resolve(path::parent(path)?, target);
    layout.label_of(path).or(layout.label_of(&target))?;
    Some(Object { kind: Kind::SoftLink(layout.merged_path(&target).into_owned()), ..object.clone() })
}

/// Lays out the merged file without the labels. The attributes of a block's group move to the group that takes its
/// contents. This comes last, since it moves the edits of attributes too.
pub fn outline(set: &Set, layout: &Layout, recipe: &mut Recipe) -> Result<()> {
    if !set.objects.paths().any(|path| layout.label_of(path).is_some()) {
        return Ok(());
    }
    if let Some(part) = set.parts.iter().find(|part| !part.dimensions.defined.is_empty()) {
        return Err(part.fault("it is a netCDF file, whose dimensions a block_label cannot join"));
    }
    let mut outline = Outline::like(&set.parts[0]);
    let mut first_holders: Vec<&Part> = Vec::new();
    for (index, part) in set.parts.iter().enumerate() {
        for (at, (path, object)) in part.entries().enumerate() {
            let merged = layout.merged_path(path);
            if !is_kept(set, recipe, path) || merged != "/" && set.selector.exclude.cover(&merged) {
                continue;
            }
            let relinked = relinked(layout, path, object);
            let object = relinked.as_ref().unwrap_or(object);
            outline.add(&merged, object);
            first_holders.resize(outline.file.objects.len(), part);
            outline.origins.entry(merged.to_string()).or_default().push((index, at));
            let Some(slot) = outline.file.paths.get_index_of(&*merged) else { continue };
            let known = &mut outline.file.tree.objects[slot];
            match (&known.kind, &object.kind) {
                // The group `/rho` gives way to the dataset that its members `/rho/0` and `/rho/1` make.
                (Kind::Group { .. }, Kind::Dataset(_)) if merged != path => *known = object.clone(),
                (Kind::Dataset(_), Kind::Group { .. }) if recipe.placements.contains_key(&*merged) => {}
                (Kind::Group { .. }, Kind::Group { .. }) | (Kind::Dataset(_), Kind::Dataset(_)) => {}
                (known, own) if known == own => {}
                _ => return Err(part.fault(format_args!("{path} is unlike {merged} of {}", first_holders[slot]))),
            }
        }
    }
    let lies_in_dataset =
        |path: &&String| path::parent(path).is_some_and(|group| outline.file.dataset(group).is_some());
    if let Some(path) = outline.file.paths.iter().find(lies_in_dataset) {
        let error = Error::inconsistent(format_args!("{path} lies in a group whose blocks make one dataset"));
        return Err(error.hint(format_args!("--exclude {path} leaves it out")));
    }
    let mut edits = std::mem::take(&mut recipe.edits);
    let in_order = set.objects.paths().filter_map(|path| Some((path, edits.remove(path)?)));
    let moved = in_order.flat_map(|(path, edits)| edits.into_iter().map(move |edit| (path, edit)));
    // A mark that one block has used up is dropped, even if an empty block has left it unused.
    for (path, (name, edit)) in moved.sorted_by_key(|(_, (_, edit))| !matches!(edit, Edit::Lowest)) {
        recipe.edit(&layout.merged_path(path), &name, edit);
    }
    recipe.outline = Some(outline);
    Ok(())
}
