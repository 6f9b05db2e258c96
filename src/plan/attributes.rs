//! Makes one set of attributes from those of all parts, dropping no difference in silence.

use std::sync::Arc;

use itertools::Itertools;
use smallvec::smallvec;

use super::Plan;
use crate::convention::{Edit, Recipe, Selector};
use crate::error::Result;
use crate::model::{Array, Attribute, Data, Datatype, Holders, IndexMap, Object, Padding, Value};
use crate::provenance;

pub fn merge(plan: &mut Plan, recipe: &Recipe, selector: &Selector) -> Result<()> {
    let objects = Holders::new(&plan.parts);
    for (index, path) in plan.tree.paths.clone().iter().enumerate() {
        let holders = objects.of(path).collect_vec();
        let edits = recipe.edits.get(path).map_or(&[][..], Vec::as_slice);
        let mut merger = Merger { plan, path, edits, selector, differing: Vec::new() };
        let attributes = merger.all(&holders)?;
        if !holders.iter().map(|(_, object)| &object.comment).all_equal() {
            merger.record("(comment)", |part| plan.parts[part].object(path)?.comment.as_deref().map(Into::into));
        }
        if path == "/" && !plan.parts.iter().map(|part| &part.user_block).all_equal() {
            let text = |bytes: &[u8]| {
                bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)].escape_ascii().to_string()
            };
            merger.record("(user block)", |part| Some(text(&plan.parts[part].user_block)));
        }
        let differing = merger.differing;
        plan.differing.extend(differing);
        plan.tree.objects[index].attributes = attributes.into();
    }
    Ok(())
}

struct Merger<'a> {
    plan: &'a Plan,
    path: &'a str,
    edits: &'a [(String, Edit)],
    selector: &'a Selector,
    differing: Vec<(String, Vec<Option<String>>)>,
}

impl Merger<'_> {
    fn all(&mut self, holders: &[(usize, &Object)]) -> Result<Vec<Attribute>> {
        let mut by_name: IndexMap<&str, Vec<(usize, &Attribute)>> = IndexMap::default();
        for &(part, object) in holders {
            object
                .attributes
                .iter()
                .for_each(|attribute| by_name.entry(&attribute.name).or_default().push((part, attribute)));
        }
        for (name, _) in self.edits {
            by_name.entry(name).or_default();
        }
        if self.path == "/" {
            by_name.shift_remove(provenance::ATTRIBUTE);
        }
        let (mut merged, ranked) = (Vec::new(), holders.partition_point(|holder| holder.0 < self.plan.ranks.len()));
        for (name, copies) in by_name {
            if let Some(value) = self.one(name, &copies, ranked)? {
                let first = copies.first().map(|copy| copy.1).filter(|first| first.value.datatype == value.datatype);
                let committed = first.and_then(|first| first.committed.clone());
                merged.push(Attribute { name: name.to_owned(), value, committed });
            }
        }
        Ok(merged)
    }

    /// `holders` is the number of ranks that have the object.
    fn one(&mut self, name: &str, copies: &[(usize, &Attribute)], holders: usize) -> Result<Option<Array>> {
        let (path, per_rank) = (self.path, &self.selector.per_rank);
        let edit = self.edits.iter().find(|edit| edit.0 == name).map(|edit| &edit.1);
        // A glob that names the attribute always stacks it; one that only covers its object does if it differs.
        let may_stack = per_rank.cover_attribute(path, name);
        let must_stack = may_stack && !per_rank.cover(path) || matches!(edit, Some(Edit::PerRank));
        match edit {
            Some(Edit::Set(value)) if !must_stack || copies.is_empty() => return Ok(Some(value.clone())),
            Some(Edit::Drop) if !must_stack => return Ok(None),
            _ if copies.is_empty() => return Ok(None),
            _ => {}
        }
        let relocated;
        let mut copies = copies.iter().map(|(part, attribute)| (*part, &attribute.value)).collect_vec();
        if copies[0].1.datatype.has_references() {
            relocated = self.relocated(name, &copies)?;
            copies = relocated.iter().map(|(part, value)| (*part, value)).collect();
            if name == "REFERENCE_LIST" {
                return Ok(attachments(&copies));
            }
        }
        let (first, value) = copies[0];
        let odd = copies.iter().find(|(_, other)| !std::ptr::eq(*other, value) && !other.means_same(value));
        let is_in_all_or_none = [0, holders].contains(&copies.partition_point(|copy| copy.0 < self.plan.ranks.len()));
        let may_differ = || {
            matches!(edit, Some(Edit::Lowest))
                || copies.iter().all(|(_, value)| matches!(*value.datatype, Datatype::Text { .. }))
        };
        match odd {
            _ if must_stack || may_stack && odd.is_some() => self.stack(name, &copies).map(Some),
            None if is_in_all_or_none => Ok(Some(value.clone())),
            Some(&(part, other)) if !may_differ() => {
                let parts = &self.plan.parts;
                // The part that most disagree with is the one at fault.
                let first_is_odd = copies.iter().filter(|copy| copy.1.means_same(other)).count() * 2 > copies.len();
                let ((odd, mine), (usual, theirs)) =
                    if first_is_odd { ((first, value), (part, other)) } else { ((part, other), (first, value)) };
                let error = parts[odd].conflict(format_args!("{path}@{name}"), mine, &parts[usual], theirs);
                Err(error.hint(format_args!("the parts may be from different steps or runs; if it is meant to differ, --per-rank {name} keeps it as an array by rank")))
            }
            _ => {
                let spelled = |value: &Array| {
                    value.exact_texts().filter(|texts| texts.len() == 1).unwrap_or_else(|| value.spelled()).join(", ")
                };
                self.record(name, |part| {
                    copies.binary_search_by_key(&part, |copy| copy.0).ok().map(|at| spelled(copies[at].1))
                });
                Ok(Some(value.clone()))
            }
        }
    }

    fn record(&mut self, name: &str, value_in: impl Fn(usize) -> Option<String>) {
        self.differing.push((format!("{}@{name}", self.path), (0..self.plan.parts.len()).map(value_in).collect()));
    }

    fn relocated(&self, name: &str, copies: &[(usize, &Array)]) -> Result<Vec<(usize, Array)>> {
        let relocate = |&(part, value): &(usize, &Array)| {
            let mut value = value.clone();
            if let Data::Nested(values) = &mut value.data {
                values.iter_mut().try_for_each(|value| self.plan.relocate(part, value))?;
                if name == "DIMENSION_LIST" {
                    values.iter_mut().for_each(detach_lost_scales);
                }
            }
            Ok((part, value))
        };
        copies.iter().map(relocate).collect()
    }

    /// The values of all ranks, along a new first axis.
    fn stack(&self, name: &str, copies: &[(usize, &Array)]) -> Result<Array> {
        let (parts, what) = (self.plan.ranked_parts(), format!("{}@{name}", self.path));
        if let Some(lacking) = (0..parts.len()).find(|&part| copies.get(part).is_none_or(|copy| copy.0 != part)) {
            return Err(
                parts[lacking].fault(format_args!("{what} is missing, so it cannot be kept as an array by rank"))
            );
        }
        let values = copies[..parts.len()].iter().map(|copy| copy.1).collect_vec();
        let first = values[0];
        let mut shape = first.shape.clone().unwrap_or(smallvec![0]);
        shape.insert(0, parts.len() as u64);
        let same_type = values.iter().map(|value| &value.datatype).all_equal();
        let stacked = if !values.iter().map(|value| value.count()).all_equal() {
            None
        } else if same_type && first.datatype.is_flat() {
            Some((first.datatype.clone(), Data::Flat(values.iter().flat_map(|value| value.bytes()).copied().collect())))
        } else if same_type {
            Some((
                first.datatype.clone(),
                Data::Nested(values.iter().flat_map(|value| value.values()).cloned().collect()),
            ))
        } else if let Some(texts) = values.iter().map(|value| value.exact_texts()).collect::<Option<Vec<_>>>() {
            let datatype = Datatype::Text { size: None, padding: Padding::NullTerminated, utf8: true };
            Some((
                Arc::new(datatype),
                Data::Nested(
                    texts.concat().iter().map(|text| Value::Bytes(crate::text::to_bytes(text)[..].into())).collect(),
                ),
            ))
        } else {
            let integers = values
                .iter()
                .map(|value| value.integers().filter(|_| matches!(*value.datatype, Datatype::Integer { .. })));
            integers
                .collect::<Option<Vec<_>>>()
                .map(|all| first.with_integers(&all.concat()))
                .map(|all| (all.datatype, all.data))
        };
        let (datatype, data) = stacked.ok_or_else(|| {
            let form = |value: &Array| format!("{} of {}", value.count(), value.datatype);
            let odd = values.iter().position(|value| form(value) != form(first)).unwrap_or(0);
            parts[odd]
                .conflict(&what, form(values[odd]), &parts[0], form(first))
                .hint("an array by rank needs one type and size")
        })?;
        Ok(Array { datatype, shape: Some(shape), data })
    }
}

/// A scale's list of the datasets that it is attached to: those of any part, if they are in the output.
fn attachments(copies: &[(usize, &Array)]) -> Option<Array> {
    let first = copies[0].1;
    let entries = copies.iter().filter(|copy| copy.1.datatype == first.datatype).flat_map(|copy| copy.1.values());
    let entries = entries.filter(|entry| !entry.targets().is_empty()).unique().cloned().collect_vec();
    let shape = Some(smallvec![entries.len() as u64]);
    (!entries.is_empty()).then(|| Array { datatype: first.datatype.clone(), shape, data: Data::Nested(entries) })
}

fn detach_lost_scales(axis: &mut Value) {
    if let Value::List(scales) = axis {
        scales.retain(|scale| *scale != Value::Null);
        if scales.is_empty() {
            *axis = Value::Null;
        }
    }
}
