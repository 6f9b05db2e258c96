//! Gadget and the codes that took its format, AREPO, GIZMO and SWIFT: a table of rows for each type of particle.
//!
//! Their catalogues, merger trees and light cones have further tables, which the same header counts.

mod shells;
mod tables;

use std::path::PathBuf;

use itertools::{Itertools, izip};

use super::{Convention, Edit, Identity, Placement, ReadDataset, Recipe, Set, Shape};
use crate::base::error::Result;
use crate::base::text;
use crate::model::{Array, Part, path};

const HEADER: &str = "/Header";
/// The number of files, as snapshots and as all other outputs name it.
const FILES: [&str; 2] = ["NumFilesPerSnapshot", "NumFiles"];
const OFFSETS: &str = "/Offsets";
const COUNTS: &str = "NumPart_ThisFile";
const TOTALS: &str = "NumPart_Total";
const HIGH_WORDS: &str = "NumPart_Total_HighWord";

pub struct Gadget;

impl Convention for Gadget {
    fn name(&self) -> &'static str {
        "gadget"
    }

    fn recognises(&self, part: &Part) -> bool {
        let has = |name: &str| part.attribute(HEADER, name).is_some();
        let counts_rows = || has(COUNTS) || tables::counted_in(std::slice::from_ref(part)).next().is_some();
        FILES.into_iter().any(has) && counts_rows() || shells::is_shell(part)
    }

    fn identify(&self, part: &Part, _: ReadDataset) -> Result<Identity> {
        let count = match FILES.into_iter().find(|name| part.attribute(HEADER, name).is_some()) {
            None if shells::is_shell(part) => part.integer(shells::SHELL, shells::FILES)?,
            name => part.integer(HEADER, name.unwrap_or(FILES[0]))?,
        };
        Ok(Identity { rank: part.optional_integer(HEADER, "ThisFile")?, count: Some(count) })
    }

    /// SWIFT writes a virtual `snap.hdf5` beside `snap.0.hdf5`. It would dangle once the parts are deleted.
    fn companion(&self, part: &Part) -> Option<PathBuf> {
        let name = text::from_path(part.path.file_name()?);
        let (stem, rank) = name.strip_suffix(".hdf5")?.rsplit_once('.')?;
        let is_swift_part = virtual_flag(part) == Some(0) && rank.parse::<u64>().is_ok();
        is_swift_part.then(|| part.path.with_file_name(text::to_path(&format!("{stem}.hdf5"))))
    }

    fn takes_companion(&self, found: Option<&Part>) -> bool {
        found.and_then(virtual_flag) == Some(1)
    }

    fn describe(&self, set: &Set) -> Result<Recipe> {
        let (first, mut recipe) = (&set.parts[0], Recipe::default());
        if shells::is_shell(first) {
            return shells::describe(set);
        }
        refuse_indexes_by_file(set)?;
        // First, since the counts of a part from another snapshot would hide the cause.
        if !set.selector.per_rank.cover_attribute(HEADER, "Time") {
            recipe.step = set.agreed(HEADER, "Time")?.map(Array::to_string);
        }
        let tables = tables::counted_in(set.parts).collect_vec();
        tables.iter().try_for_each(|table| table.describe(set, &mut recipe))?;
        let has_particles = tables.is_empty() || set.parts.iter().any(|part| part.attribute(HEADER, COUNTS).is_some());
        let counts = if has_particles { Counts::read(set)? } else { Counts::none(set) };
        counts.check_totals(set, &mut recipe)?;
        counts.check_stored(set, &mut recipe);
        recipe.evidence.checks_own_datasets = true;
        // Readers look for the header, the units and the cosmology beside the particles.
        let is_description = |path: &&str| path::parent(path) == Some("/") && particle_type(path).is_none();
        let descriptions = set.objects.paths().filter(is_description).filter(|path| !is_catalogue_table(path));
        let descriptions = descriptions.filter(|path| tables.iter().all(|table| table.group != *path));
        descriptions.for_each(|path| recipe.need("/", path));
        if tables.iter().any(|table| table.group == "/Group") && !set.output_name.ends_with(".0.hdf5") {
            let advice =
                "illustris_python and yt look for a name in .0.hdf5, which --as-file-0 gives it in --output-dir";
            recipe.notes.push(advice.into());
        }
        for path in set.datasets() {
            if let Some(kind) = particle_type(path) {
                let rows = counts.in_part.iter().map(|counts| counts.get(kind).copied().unwrap_or(0));
                check_rows(path, COUNTS, izip!(set.parts, rows), &mut recipe)?;
                recipe.place(path, Placement::Rows { axis: 0 });
            } else if let Some(group) = path.strip_prefix("/Cells/OffsetsInFile") {
                counts.rebuild_cells(set, group, &mut recipe)?;
            }
        }
        let mut rewrite = |object: &str, name: &str, values: &[i64]| {
            if let Some(model) = set.parts.iter().find_map(|part| part.attribute(object, name)) {
                recipe.edit(object, name, Edit::Set(model.with_integers(values)));
            }
        };
        rewrite(HEADER, COUNTS, &counts.held);
        FILES.iter().for_each(|name| rewrite(HEADER, name, &[1]));
        rewrite(HEADER, "ThisFile", &[0]);
        if virtual_flag(first).is_some() {
            rewrite(HEADER, "Virtual", &[0]);
        }
        for (kind, &held) in counts.held.iter().enumerate() {
            rewrite(&format!("/PartType{kind}"), "NumberOfParticles", &[held]);
        }
        Ok(recipe)
    }
}

/// An index that says which file holds what would point at the wrong rows of the merged file.
fn refuse_indexes_by_file(set: &Set) -> Result<()> {
    const HASH_TABLE: &str = "/HashTable";
    let is_kept = |path: &&str| path::ancestors(path).contains(&HASH_TABLE) && !set.selector.exclude.cover(path);
    let holder = set.objects.paths().filter(is_kept).find_map(|path| set.holders(path).next());
    let Some((_, part, _)) = holder.filter(|_| set.parts.len() > 1) else { return Ok(()) };
    let fault = format_args!("EAGLE's hash table {HASH_TABLE} describes each file, and would be stale in a merged one");
    let advice = format_args!("--exclude {HASH_TABLE} merges the rest, which read_eagle then cannot read");
    Err(part.fault(fault).hint(advice))
}

/// Every column must have each part's count of rows, or a row would mix the values of different objects.
fn check_rows<'a>(
    path: &str,
    count_name: &str,
    counts: impl Iterator<Item = (&'a Part, i64)>,
    recipe: &mut Recipe,
) -> Result<()> {
    for (part, count) in counts {
        match part.dataset(path) {
            None if count > 0 => recipe.evidence.report_loss(format_args!("{path} is missing from {part}")),
            Some(dataset) if dataset.shape.first().map_or(0, |&rows| rows as i64) != count => {
                let shape = Shape(&dataset.shape);
                let error =
                    part.fault(format_args!("{path} has the shape {shape}, but {count_name} says {count} rows"));
                return Err(error.hint(format_args!("--concat {path} joins the pieces as they are")));
            }
            _ => {}
        }
    }
    Ok(())
}

fn virtual_flag(part: &Part) -> Option<i64> {
    part.integer(HEADER, "Virtual").ok()
}

fn is_catalogue_table(path: &str) -> bool {
    ["/Group", "/Groups", "/Subhalo", OFFSETS].contains(&path)
}

/// K, for `/PartTypeK` and all that it contains.
fn particle_type(path: &str) -> Option<usize> {
    path.strip_prefix("/PartType")?.split('/').next()?.parse().ok()
}

/// Counts in the header. Some codes store unsigned counts in a signed type, where they wrap.
fn read_counts(part: &Part, name: &str) -> Result<Vec<i64>> {
    let is_narrow = part.attribute(HEADER, name).is_some_and(|value| value.datatype.size() == 4);
    let unwrapped = |count: i64| if is_narrow && count < 0 { count + (1 << 32) } else { count };
    let counts = part.integers(HEADER, name)?.into_iter().map(unwrapped).collect_vec();
    match counts.iter().all(|&count| count >= 0) {
        true => Ok(counts),
        false => Err(part.fault(format_args!("{HEADER}@{name} is {counts:?}, and a count cannot be negative"))),
    }
}

struct Counts {
    /// By part, then by type.
    in_part: Vec<Vec<i64>>,
    /// By type.
    held: Vec<i64>,
}

impl Counts {
    /// For an output that has no particles.
    fn none(set: &Set) -> Self {
        Self { in_part: vec![Vec::new(); set.parts.len()], held: Vec::new() }
    }

    fn read(set: &Set) -> Result<Self> {
        let in_part: Vec<Vec<i64>> = set.parts.iter().map(|part| read_counts(part, COUNTS)).try_collect()?;
        let mut held = vec![0_i64; in_part[0].len()];
        for (part, counts) in izip!(set.parts, &in_part) {
            if counts.len() != held.len() {
                return Err(part.conflict("the number of particle types", counts.len(), &set.parts[0], held.len()));
            }
            izip!(&mut held, counts).for_each(|(held, &count)| *held = held.saturating_add(count));
        }
        Ok(Self { in_part, held })
    }

    fn check_totals(&self, set: &Set, recipe: &mut Recipe) -> Result<()> {
        let first = &set.parts[0];
        if set.agreed(HEADER, TOTALS)?.is_none() {
            return Ok(());
        }
        let high = first.attribute(HEADER, HIGH_WORDS).map_or(Ok(Vec::new()), |_| read_counts(first, HIGH_WORDS))?;
        for (kind, (low, &held)) in izip!(read_counts(first, TOTALS)?, &self.held).enumerate() {
            let high = high.get(kind).copied().filter(|_| low < 1 << 32).unwrap_or(0);
            let total = low.saturating_add(high.saturating_mul(1 << 32));
            // SWIFT counts a type in the totals even if none of its fields is written.
            let is_unwritten = held == 0 && first.attribute(HEADER, "SelectOutput").is_some();
            if held > total {
                let fault = format_args!("{TOTALS} is {total} for PartType{kind}, but the parts hold {held}");
                return Err(first.fault(fault).hint("is one of the parts a copy of another, or from another run?"));
            } else if held < total && !is_unwritten {
                let loss = format_args!("the parts hold {held} of the {total} particles of PartType{kind}");
                recipe.evidence.report_loss(loss);
            }
        }
        Ok(())
    }

    /// A snapshot stores the particles that it counts. A catalogue of halos only borrows the snapshot's header.
    fn check_stored(&self, set: &Set, recipe: &mut Recipe) {
        if set.objects.paths().any(is_catalogue_table) {
            return;
        }
        let datasets = set.objects.paths().filter(|path| set.holders(path).next().is_some());
        let stored = datasets.filter_map(particle_type).unique().collect_vec();
        for (kind, held) in self.held.iter().enumerate().filter(|(kind, held)| **held > 0 && !stored.contains(kind)) {
            let clause = format_args!("{HEADER} counts {held} particles of PartType{kind}, but no part stores any");
            recipe.evidence.report_loss(clause);
        }
    }

    /// SWIFT's index of where each cell's particles are, for the type whose group is `group`.
    fn rebuild_cells(&self, set: &Set, group: &str, recipe: &mut Recipe) -> Result<()> {
        let Some(kind) = particle_type(group) else { return Ok(()) };
        let paths = ["OffsetsInFile", "Files", "Counts"].map(|table| format!("/Cells/{table}{group}"));
        let [offsets, files, counts] = paths.each_ref().map(|path| read_replicated(set, path));
        let ((offsets, mut moved), (files, owners), (counts, mut kept)) = (offsets?, files?, counts?);
        if [owners.len(), kept.len()] != [moved.len(); 2] {
            return Err(set.parts[0].fault(format_args!("{} differ in length", paths.iter().format(", "))));
        }
        let mut starts = vec![0_i64];
        for counts in &self.in_part {
            starts.push(starts[starts.len() - 1].saturating_add(counts.get(kind).copied().unwrap_or(0)));
        }
        for (offset, &owner, count) in izip!(&mut moved, &owners, &mut kept) {
            (*offset, *count) = match set.ranks.binary_search(&(owner as u64)) {
                Ok(part) => (offset.saturating_add(starts[part]), *count),
                // The cells of a lost part must not point at another's particles.
                Err(_) => (0, 0),
            };
        }
        let rebuilt =
            [offsets.with_integers(&moved), files.with_integers(&vec![0; owners.len()]), counts.with_integers(&kept)];
        izip!(&paths, rebuilt).for_each(|(path, table)| recipe.place(path, Placement::Rebuilt(table)));
        Ok(())
    }
}

/// A table of integers that every part has alike. The plan does not compare what a convention rebuilds.
fn read_replicated(set: &Set, path: &str) -> Result<(Array, Vec<i64>)> {
    let read = |part: &Part| match part.dataset(path) {
        Some(_) => (set.read)(part, path),
        None => Err(part.fault(format_args!("{path} is missing"))),
    };
    let (first, table) = (&set.parts[0], read(&set.parts[0])?);
    for part in &set.parts[1..] {
        let other = read(part)?;
        if !other.means_same(&table) {
            return Err(part.conflict(path, other, first, &table));
        }
    }
    let values = table.integers().ok_or_else(|| first.fault(format_args!("{path} does not hold whole numbers")))?;
    Ok((table, values))
}
