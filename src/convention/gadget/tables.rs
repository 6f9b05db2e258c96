//! The tables of catalogues, merger trees and light cones, whose rows the header counts as it counts particles.
//!
//! Indices such as `GroupFirstSub` and `ParticleFirst` already count through all files, so rows are only joined.

use itertools::{Itertools, izip};

use super::{HEADER, OFFSETS, check_rows, read_counts};
use crate::base::error::Result;
use crate::convention::{Edit, Placement, Recipe, Set};
use crate::model::{Part, path};

pub struct Table {
    pub group: &'static str,
    /// The attributes of the header that count the rows in one file, and in all.
    count: &'static str,
    total: &'static str,
}

/// Codes count the particles of their groups even if they do not list them.
const OPTIONAL_GROUP: &str = "/IDs";

const TABLES: [Table; 9] = [
    Table { group: "/Group", count: "Ngroups_ThisFile", total: "Ngroups_Total" },
    Table { group: "/Subhalo", count: "Nsubgroups_ThisFile", total: "Nsubgroups_Total" },
    Table { group: "/Subhalo", count: "Nsubhalos_ThisFile", total: "Nsubhalos_Total" },
    Table { group: OPTIONAL_GROUP, count: "Nids_ThisFile", total: "Nids_Total" },
    Table { group: "/TreeTable", count: "Ntrees_ThisFile", total: "Ntrees_Total" },
    Table { group: "/TreeHalos", count: "Nhalos_ThisFile", total: "Nhalos_Total" },
    Table { group: "/HealPixHashTable", count: "Npix_ThisFile", total: "Npix_Total" },
    Table { group: "/Maps", count: "NpixLocal", total: "NpixTotal" },
    Table { group: "/Groups", count: "NumGroups_ThisFile", total: "NumGroups_Total" },
];

/// The tables that the header of any of these parts counts.
pub fn counted_in(parts: &[Part]) -> impl Iterator<Item = &'static Table> {
    TABLES.iter().filter(|table| parts.iter().any(|part| part.attribute(HEADER, table.count).is_some()))
}

impl Table {
    pub fn describe(&self, set: &Set, recipe: &mut Recipe) -> Result<()> {
        let Self { group, count, total } = *self;
        // The first Illustris run has further columns, such as `/Offsets/Group_SnapByType`.
        let (first, offsets) = (&set.parts[0], format!("{OFFSETS}{group}_"));
        let is_column =
            |column: &&str| path::ancestors(column).skip(1).contains(&group) || column.starts_with(&offsets);
        let in_part: Vec<i64> = set.parts.iter().map(|part| read_count(part, count)).try_collect()?;
        let held = in_part.iter().copied().fold(0, i64::saturating_add);
        if set.agreed(HEADER, total)?.is_some() {
            let stated = read_count(first, total)?;
            if held > stated {
                let fault = format_args!("{total} is {stated}, but {count} adds up to {held}");
                return Err(first.fault(fault).hint("is one of the parts a copy of another, or from another run?"));
            } else if held < stated {
                recipe.evidence.report_loss(format_args!("the parts hold {held} of the {stated} rows of {group}"));
            }
        }
        let is_stored = set.objects.paths().filter(is_column).any(|column| set.holders(column).next().is_some());
        if held > 0 && !is_stored && group != OPTIONAL_GROUP {
            recipe.evidence.report_loss(format_args!("{HEADER} counts {held} rows of {group}, but no part stores any"));
        }
        for column in set.datasets().filter(is_column) {
            check_rows(column, count, izip!(set.parts, in_part.iter().copied()), recipe)?;
            recipe.place(column, Placement::Rows { axis: 0 });
        }
        if let Some(model) = first.attribute(HEADER, count) {
            recipe.edit(HEADER, count, Edit::Set(model.with_integers(&[held])));
        }
        // It also lists the row at which each file starts.
        let starts = format!("FileOffsets_{}", path::name(group));
        if let Some(model) = first.attribute(HEADER, &starts) {
            recipe.edit(HEADER, &starts, Edit::Set(model.with_integers(&[0])));
        }
        Ok(())
    }
}

fn read_count(part: &Part, name: &str) -> Result<i64> {
    match *read_counts(part, name)? {
        [count] => Ok(count),
        ref counts => Err(part.fault(format_args!("{HEADER}@{name} is {counts:?}, not one number"))),
    }
}
