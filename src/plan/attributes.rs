//! Makes one set of attributes from those of all parts, dropping no difference in silence.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use smallvec::smallvec;

use super::references::Relocator;
use super::{Draft, RankRows};
use crate::base::error::{Error, Result};
use crate::convention::Edit;
use crate::model::{Array, Attribute, Data, Datatype, Holders, IndexMap, Object, PROVENANCE, Padding, Part, Value};

/// Text under these names says which dump a part is of, or what its values mean, so it must agree as a number must.
const IDENTIFYING: [&str; 7] = ["time", "date", "step", "cycle", "iteration", "units", "run_id"];
/// These change how a reader takes every value of a dataset, so all pieces have them or none does.
const INTERPRETING: [&str; 8] =
    ["scale_factor", "add_offset", "_FillValue", "missing_value", "units", "valid_min", "valid_max", "valid_range"];

#[derive(Default)]
pub struct MergedAttributes {
    /// For each object of the tree.
    pub by_object: Vec<Vec<Attribute>>,
    /// The attributes that keep one rank's value, each with its value in every part.
    pub differing: BTreeMap<String, Vec<Option<String>>>,
    /// Those of them that nothing says may differ.
    pub unexpected: Vec<String>,
}

/// `parts` are those of the set and then its companion.
pub fn merge(draft: &Draft, parts: &[Part], rank_rows: &RankRows) -> Result<MergedAttributes> {
    let (objects, mut merged) = (Holders::new(parts), MergedAttributes::default());
    for path in draft.tree.paths.iter() {
        let holders = match draft.recipe.outline.as_ref().and_then(|outline| outline.origins.get(path)) {
            Some(origins) => origins.iter().map(|&(part, object)| (part, &parts[part].objects[object])).collect(),
            None => objects.of(path).collect_vec(),
        };
        let edits = draft.recipe.edits.get(path).map_or(&[][..], Vec::as_slice);
        let mut merger =
            AttributeMerger { draft, parts, rank_rows, path, holders: &holders, edits, merged: &mut merged };
        let attributes = merger.all()?;
        if !holders.iter().map(|(_, object)| &object.comment).all_equal() {
            merger.record("(comment)", true, |part| parts[part].object(path)?.comment.as_deref().map(Into::into));
        }
        if path == "/" && !parts.iter().map(|part| &part.user_block).all_equal() {
            let text = |bytes: &[u8]| {
                bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)].escape_ascii().to_string()
            };
            merger.record("(user block)", true, |part| Some(text(&parts[part].user_block)));
        }
        merged.by_object.push(attributes);
    }
    Ok(merged)
}

/// Merges the attributes of one object.
struct AttributeMerger<'a> {
    draft: &'a Draft<'a>,
    parts: &'a [Part],
    rank_rows: &'a RankRows,
    path: &'a str,
    /// The parts that have the object, by index.
    holders: &'a [(usize, &'a Object)],
    edits: &'a [(String, Edit)],
    merged: &'a mut MergedAttributes,
}

impl AttributeMerger<'_> {
    fn all(&mut self) -> Result<Vec<Attribute>> {
        let mut by_name: IndexMap<&str, Vec<(usize, &Attribute)>> = IndexMap::default();
        for &(part, object) in self.holders {
            object
                .attributes
                .iter()
                .for_each(|attribute| by_name.entry(&attribute.name).or_default().push((part, attribute)));
        }
        for (name, _) in self.edits {
            by_name.entry(name).or_default();
        }
        if self.path == "/" {
            by_name.shift_remove(PROVENANCE);
        }
        // A rank without cells has not used what its attributes describe, as SWIFT's label of the filter shows.
        let ranked = self.holders.iter().filter(|holder| holder.0 < self.draft.set.parts.len());
        let with_cells = ranked.clone().filter(|holder| holder.1.dataset().is_none_or(|dataset| !dataset.is_empty()));
        let mut speakers = with_cells.map(|holder| holder.0).collect_vec();
        if speakers.is_empty() {
            speakers = ranked.map(|holder| holder.0).collect();
        }
        by_name.retain(|name, _| !self.draft.set.selector.drop_attr.name_attribute(self.path, name));
        let mut merged = Vec::new();
        for (name, copies) in by_name {
            if let Some(value) = self.one(name, &copies, &speakers)? {
                let first = copies.first().map(|copy| copy.1).filter(|first| first.value.datatype == value.datatype);
                let committed = first.and_then(|first| first.committed.clone());
                merged.push(Attribute { name: name.to_owned(), value: value.into(), committed });
            }
        }
        Ok(merged)
    }

    /// `speakers` are the parts whose text counts, in rank order.
    fn one(&mut self, name: &str, copies: &[(usize, &Attribute)], speakers: &[usize]) -> Result<Option<Array>> {
        let (path, per_rank) = (self.path, &self.draft.set.selector.per_rank);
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
        let mut copies = copies.iter().map(|(part, attribute)| (*part, &*attribute.value)).collect_vec();
        if copies[0].1.datatype.has_references() {
            relocated = self.relocated(name, &copies)?;
            copies = relocated.iter().map(|(part, value)| (*part, value)).collect();
            if name == "REFERENCE_LIST" {
                return Ok(attachments(&copies));
            }
        }
        let is_uniform = |copies: &[(usize, &Array)]| copies.iter().all(|copy| copy.1.means_same(copies[0].1));
        let all_agree = is_uniform(&copies);
        if must_stack || may_stack && !all_agree {
            return self.stack(name, &copies).map(Some);
        }
        let ranks = self.draft.set.parts.len();
        let ranked_copies = copies.partition_point(|copy| copy.0 < ranks);
        if all_agree && [0, self.holders.partition_point(|holder| holder.0 < ranks)].contains(&ranked_copies) {
            return Ok(Some(copies[0].1.clone()));
        }

        let is_text = copies.iter().all(|(_, value)| matches!(*value.datatype, Datatype::Text { .. }));
        let speaks = |copy: &&(usize, &Array)| copy.0 >= ranks || speakers.binary_search(&copy.0).is_ok();
        let mut deciding = copies.iter().filter(|copy| !is_text || speaks(copy)).copied().collect_vec();
        if deciding.is_empty() {
            deciding.clone_from(&copies);
        }
        let has_copy = |part: &usize| copies.binary_search_by_key(part, |copy| copy.0).is_ok();
        let lacking = speakers.iter().find(|part| !has_copy(part)).filter(|_| ranked_copies > 0);
        let (speakers_agree, is_expected) = (is_uniform(&deciding), matches!(edit, Some(Edit::Lowest)));
        if !speakers_agree && !is_expected && (!is_text || IDENTIFYING.contains(&name.to_lowercase().as_str())) {
            return Err(self.contradiction(name, &deciding));
        }
        if let Some(&part) = lacking.filter(|_| INTERPRETING.contains(&name) && !is_expected) {
            let (first, value) = deciding[0];
            let error = self.parts[part].conflict(format_args!("{path}@{name}"), "absent", &self.parts[first], value);
            return Err(error.hint("it would change the meaning of the values from the parts that lack it"));
        }
        let spelled = |value: &Array| {
            value.exact_texts().filter(|texts| texts.len() == 1).unwrap_or_else(|| value.spelled()).join(", ")
        };
        self.record(name, !is_expected && (!speakers_agree || lacking.is_some()), |part| {
            copies.binary_search_by_key(&part, |copy| copy.0).ok().map(|at| spelled(copies[at].1))
        });
        Ok(Some(deciding[0].1.clone()))
    }

    /// The part that most disagree with is the one at fault.
    fn contradiction(&self, name: &str, copies: &[(usize, &Array)]) -> Error {
        let first = copies[0];
        let other = copies.iter().copied().find(|copy| !copy.1.means_same(first.1)).unwrap_or(first);
        let first_is_odd = copies.iter().filter(|copy| copy.1.means_same(other.1)).count() * 2 > copies.len();
        let (odd, usual) = if first_is_odd { (first, other) } else { (other, first) };
        let error =
            self.parts[odd.0].conflict(format_args!("{}@{name}", self.path), odd.1, &self.parts[usual.0], usual.1);
        if INTERPRETING.contains(&name) {
            return error.hint("their values do not mean the same, so they cannot be joined");
        }
        error.hint(format_args!(
            "the parts may be from different steps or runs; if it is meant to differ, --per-rank {name} keeps it as an array by rank, and --drop-attr {name} leaves it out"
        ))
    }

    fn record(&mut self, name: &str, is_unexpected: bool, value_in: impl Fn(usize) -> Option<String>) {
        let key = format!("{}@{name}", self.path);
        self.merged.unexpected.extend(is_unexpected.then(|| key.clone()));
        self.merged.differing.insert(key, (0..self.parts.len()).map(value_in).collect());
    }

    fn relocated(&self, name: &str, copies: &[(usize, &Array)]) -> Result<Vec<(usize, Array)>> {
        let relocator = Relocator { parts: self.parts, tree: &self.draft.tree, placed: &self.draft.placed };
        let relocate = |&(part, value): &(usize, &Array)| {
            let mut value = value.clone();
            if let Data::Nested(values) = &mut value.data {
                values.iter_mut().try_for_each(|value| relocator.relocate(part, value))?;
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
        let (parts, what) = (self.draft.set.parts, format!("{}@{name}", self.path));
        if let Some((first, _)) = copies.iter().tuple_windows().find(|(a, b)| a.0 == b.0) {
            let fault = format_args!("several of its blocks have {what}, so it cannot be kept as an array by rank");
            return Err(self.parts[first.0].fault(fault).hint(format_args!("--drop-attr {name} leaves it out")));
        }
        if let Some(lacking) = (0..parts.len()).find(|&part| copies.get(part).is_none_or(|copy| copy.0 != part)) {
            return Err(
                parts[lacking].fault(format_args!("{what} is missing, so it cannot be kept as an array by rank"))
            );
        }
        let first = copies[0].1;
        let unknown = unknown_like(first);
        let mut values = vec![&unknown; self.rank_rows.count as usize];
        self.rank_rows.of_part.iter().zip(copies).for_each(|(&row, copy)| values[row as usize] = copy.1);
        let mut shape = first.shape.clone().unwrap_or(smallvec![0]);
        shape.insert(0, self.rank_rows.count);
        // libnetcdf cannot read an attribute with several axes.
        if !parts[0].dimensions.defined.is_empty() {
            shape = smallvec![shape.iter().product()];
        }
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
                    texts
                        .concat()
                        .iter()
                        .map(|text| Value::Bytes(crate::base::text::to_bytes(text)[..].into()))
                        .collect(),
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
            let (odd, value) = copies.iter().find(|copy| form(copy.1) != form(first)).unwrap_or(&copies[0]);
            self.parts[*odd]
                .conflict(&what, form(value), &parts[0], form(first))
                .hint("an array by rank needs one type and size")
        })?;
        Ok(Array { datatype, shape: Some(shape), data })
    }
}

/// What stands for the value of a missing rank: NaN where the type has one, and zeros or empty text otherwise.
fn unknown_like(model: &Array) -> Array {
    let not_numbers = model.with_floats(&vec![f64::NAN; model.count()]);
    let data = match &model.data {
        _ if not_numbers.datatype == model.datatype => not_numbers.data,
        Data::Flat(bytes) => Data::Flat(vec![0; bytes.len()]),
        Data::Nested(values) => Data::Nested(vec![Value::zero(&model.datatype); values.len()]),
    };
    Array { data, ..model.clone() }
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
