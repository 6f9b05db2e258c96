//! The variables that each part holds whole: tables of blocks and sets, names, times and global values.

use super::database::{Database, PartVariable, names_in};
use super::entities::{Entities, Entity};
use super::schema::{Family, LAST_TIME};
use crate::base::error::Result;
use crate::convention::{Edit, Recipe, Shape};
use crate::model::{Array, Data, Datatype, path};

/// A table with a row for each entity. Flags are united. Otherwise the first part that fills in a row gives it.
pub fn table<'a>(database: &Database<'a>, entities: &Entities, sources: &[PartVariable<'a>]) -> Result<Array> {
    let first = sources[0];
    let (name, datatype) = (path::name(first.path), &first.dataset.datatype);
    let are_flags = name.ends_with("_status") || name == entities.family.truth_table;
    let is_text = matches!(**datatype, Datatype::Text { .. });
    let is_blank = |row: &[u8]| if is_text { row[0] == 0 } else { row.iter().all(|&byte| byte == 0) };
    let (mut bytes, mut shape) = (Vec::new(), first.dataset.shape.clone());
    database.read_each(sources, |source, array| {
        let [mine, theirs] = [source, &first].map(|side| (&side.dataset.datatype, &side.dataset.shape[1..]));
        if mine != theirs || !datatype.is_flat() {
            let [mine, theirs] = [mine, theirs].map(|(datatype, shape)| format!("{} of {datatype}", Shape(shape)));
            return Err(source.part.conflict(format_args!("a row of {}", source.path), mine, first.part, theirs));
        }
        let width = (array.bytes().len() / source.dataset.shape[0].max(1) as usize).max(1);
        bytes.resize(bytes.len().max(width * entities.list.len()), 0);
        for (position, row) in (1..).zip(array.bytes().chunks(width)) {
            let Some(index) = entities.index_of(source.index, position) else { continue };
            let merged = &mut bytes[index * width..][..width];
            if are_flags {
                merged.iter_mut().zip(row).for_each(|(all, own)| *all |= own);
            } else if is_blank(merged) && !is_blank(row) {
                merged.copy_from_slice(row);
            }
        }
        Ok(())
    })?;
    shape[0] = entities.list.len() as u64;
    bytes.resize(shape.iter().product::<u64>() as usize * datatype.size(), 0);
    Ok(Array { datatype: datatype.clone(), shape: Some(shape), data: Data::Flat(bytes) })
}

/// Whether a part's truth table says that an entity has the variable whose values have this name.
pub fn truth_table_lists(
    database: &Database,
    family: &Family,
    entity: &Entity,
    part: usize,
    name: &str,
) -> Result<bool> {
    let Some(source) = database.source(part, family.truth_table) else { return Ok(false) };
    let table = (database.set.read)(source.part, source.path)?;
    let flag = || {
        let row = entity.shares.iter().find(|share| share.part == part)?.position - 1;
        // The first number in a name such as `vals_elem_var3eb2` is that of the variable.
        let variable: usize = name.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok())?;
        let width = *source.dataset.shape.get(1)? as usize;
        table.integers()?.get(row * width + variable.checked_sub(1).filter(|&column| column < width)?).copied()
    };
    Ok(flag().is_some_and(|flag| flag != 0))
}

/// The times of the part that has the most steps. The others must have the same, and are incomplete with fewer.
pub fn times<'a>(database: &Database<'a>, sources: &[PartVariable<'a>], recipe: &mut Recipe) -> Result<Array> {
    let (longest, times) = fullest(database, sources)?;
    database.read_each(sources, |source, own| {
        if !times.bytes().starts_with(own.bytes()) {
            let [mine, theirs] = [&own, &times].map(Array::spelled);
            let (step, (mine, theirs)) = (1..)
                .zip(mine.into_iter().zip(theirs))
                .find(|(_, pair)| pair.0 != pair.1)
                .unwrap_or_else(|| (1, (own.datatype.to_string(), times.datatype.to_string())));
            let error = source.part.conflict(format_args!("the time of step {step}"), mine, longest.part, theirs);
            return Err(error.hint("are they from different runs?"));
        }
        if own.count() < times.count() {
            let (part, held, all) = (source.part, own.count(), times.count());
            recipe.evidence.report_loss(format_args!("{part} has {held} of the {all} time steps"));
        }
        Ok(())
    })?;
    note_unfinished_step(database, &times, recipe);
    Ok(times)
}

/// A restart passes over the steps after the last finished one, so the merged file says which that is, if it matters.
fn note_unfinished_step(database: &Database, times: &Array, recipe: &mut Recipe) {
    let stated = database.set.parts.iter().filter_map(|part| part.attribute(database.group, LAST_TIME));
    let stated = stated.filter_map(|value| Some((times.with_floats(&value.floats()?).floats()?.pop()?, value)));
    let last = times.floats().and_then(|mut times| times.pop());
    if let Some((_, earliest)) = stated.filter(|(time, _)| Some(*time) < last).min_by(|a, b| a.0.total_cmp(&b.0)) {
        recipe.edit(database.group, LAST_TIME, Edit::Set(earliest.clone()));
        let warning = "the last time step may be unfinished, since it comes after";
        recipe.warn(&format!("{}@{LAST_TIME}", database.group), warning);
    }
}

/// A variable that does not depend on the mesh. The lowest rank gives the records of its history and the global
/// values. Anything else must agree, since a name means the same only at the same position.
pub fn common<'a>(
    database: &Database<'a>,
    path: &str,
    sources: &[PartVariable<'a>],
    recipe: &mut Recipe,
) -> Result<Array> {
    let name = path::name(path);
    if ["qa_records", "info_records"].contains(&name) {
        return (database.set.read)(sources[0].part, sources[0].path);
    }
    let (mut first, mut kept) = fullest(database, sources)?;
    let is_text = matches!(*kept.datatype, Datatype::Text { size: Some(1), .. });
    let is_blank = |array: &Array| is_text && names_in(array).iter().all(|name| name.is_empty());
    database.read_each(sources, |source, own| {
        let is_alike = own.shape == kept.shape;
        if is_alike && is_blank(&kept) {
            (first, kept) = (*source, own);
        } else if own.means_same(&kept) || is_text && names_in(&own) == names_in(&kept) || is_alike && is_blank(&own) {
            return Ok(());
        } else if name.starts_with("vals_") {
            recipe.warn(path, "these differ by rank, and the first rank's values are kept");
        } else {
            let spell = |array: &Array| match is_text {
                true => format!(
                    "{:.200}",
                    format!("{:?}", names_in(array).into_iter().map(String::from_utf8_lossy).collect::<Vec<_>>())
                ),
                false => array.to_string(),
            };
            let error = source.part.conflict(path, spell(&own), first.part, spell(&kept));
            return Err(error.hint("are they from different runs?"));
        }
        Ok(())
    })?;
    Ok(kept)
}

/// The first of the copies that have the most cells.
fn fullest<'a>(database: &Database<'a>, sources: &[PartVariable<'a>]) -> Result<(PartVariable<'a>, Array)> {
    let fullest = sources.iter().min_by_key(|source| std::cmp::Reverse(source.dataset.whole().cells()));
    let source = *fullest.unwrap_or(&sources[0]);
    Ok((source, (database.set.read)(source.part, source.path)?))
}
