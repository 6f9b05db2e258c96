//! VizSchema, as VORPAL, VSim and Puffin write it: objects say what they are in `vsType`, and fields name their mesh.

mod bounds;
mod geometry;
mod line;
mod mesh;
mod pieces;
mod unstructured;

use std::sync::Arc;

pub use geometry::geometry;
use itertools::{Itertools, izip};
use mesh::Mesh;
use unstructured::Unstructured;

use super::{Convention, Edit, Placement, Recipe, Set};
use crate::base::error::Result;
use crate::model::{Array, IndexMap, IndexSet, Part, path};

/// Text that decides how cells are read. The plan would only record a difference in it.
const DEFINING: [&str; 6] = ["vsType", "vsKind", "vsMesh", "vsIndexOrder", "vsCentering", "vsLabels"];
/// The running count of particles, rank by rank.
const ROW_ENDS: &str = "ptclEnds";

pub struct VizSchema;

impl Convention for VizSchema {
    fn name(&self) -> &'static str {
        "vizschema"
    }

    fn recognises(&self, part: &Part) -> bool {
        let mut types = part.objects.iter().filter_map(|object| object.attribute("vsType")?.text());
        types.any(|name| ["variable", "variableWithMesh", "mesh"].contains(&name.as_str()))
    }

    fn describe(&self, set: &Set) -> Result<Recipe> {
        let (objects, mut recipe) = (TypedObjects::find(set)?, Recipe::default());
        // First, since a part from another step would otherwise be refused for where a moving window has put it.
        for group in objects.of_type("time") {
            for name in ["vsTime", "vsStep"] {
                if !set.selector.per_rank.cover_attribute(group, name) {
                    recipe.step = set.agreed(group, name)?.map(Array::to_string).or(recipe.step.take());
                }
            }
        }
        objects.check_alike()?;
        objects.of_type("limits").for_each(|group| bounds::unite(set, group, set.parts.iter(), &mut recipe));
        objects.of_type("runInfo").for_each(|group| keep_lowest(set, group, &mut recipe));
        objects.drop_domain_names(&mut recipe);
        objects.list_needs(&mut recipe);
        recipe.evidence.checks_own_datasets = objects.types.keys().any(|path| text(set, path, "vsMD").is_some());
        objects.place_fields(&mut recipe)?;
        objects.place_particles(&mut recipe)?;
        Ok(recipe)
    }
}

fn objects_of_type<'a>(part: &'a Part, wanted: &str) -> impl Iterator<Item = &'a str> {
    part.paths.iter().map(String::as_str).filter(move |path| part.text(path, "vsType").as_deref() == Some(wanted))
}

/// Whether the file holds a variable on a mesh, and no particles.
pub fn holds_vizschema_field(part: &Part) -> bool {
    let has = |kind| objects_of_type(part, kind).next().is_some();
    has("variable") && has("mesh") && !has("variableWithMesh")
}

/// The step, as a recipe gives it, if the part holds particles.
pub fn step_of_vizschema_particles(part: &Part) -> Option<String> {
    objects_of_type(part, "variableWithMesh").next()?;
    let clocks =
        objects_of_type(part, "time").flat_map(|group| ["vsTime", "vsStep"].map(|name| part.attribute(group, name)));
    clocks.flatten().last().map(Array::to_string)
}

/// The objects that have a `vsType`.
struct TypedObjects<'a> {
    set: &'a Set<'a>,
    types: IndexMap<&'a str, String>,
    /// Those that no flag has placed.
    datasets: IndexSet<&'a str>,
}

impl<'a> TypedObjects<'a> {
    fn find(set: &'a Set<'a>) -> Result<Self> {
        let mut types = IndexMap::default();
        for path in set.paths() {
            let Some(name) = text(set, path, "vsType") else { continue };
            if !set.selector.exclude.cover(path) {
                let defining = DEFINING.iter().filter(|name| !set.selector.per_rank.cover_attribute(path, name));
                // C codes leave stray bytes after the end of a string, which no reader sees.
                let differs = |name: &&&str| !set.parts.iter().filter_map(|part| part.text(path, name)).all_equal();
                defining.filter(differs).try_for_each(|name| set.agreed(path, name).map(drop))?;
            }
            types.insert(path, name);
        }
        Ok(Self { set, types, datasets: set.datasets().collect() })
    }

    fn of_type(&self, wanted: &str) -> impl Iterator<Item = &'a str> {
        self.types.iter().filter(move |(_, name)| *name == wanted).map(|(path, _)| *path)
    }

    fn datasets_of_type(&self, wanted: &str) -> impl Iterator<Item = &'a str> {
        self.of_type(wanted).filter(|path| self.datasets.contains(path))
    }

    /// The object that an attribute names, and its type.
    fn named_by(&self, object: &str, attribute: &str) -> Option<(&'a str, &str)> {
        let target = Set::beside(object, &text(self.set, object, attribute)?);
        let target = self.set.parts.iter().find_map(|part| part.follow(&target))?;
        self.types.get_key_value(target.as_str()).map(|(path, name)| (*path, name.as_str()))
    }

    /// Each field and species has files of its own, so `ions1_5.h5` and `ions2_5.h5` are not two ranks.
    fn check_alike(&self) -> Result<()> {
        let set = self.set;
        let data = self.datasets_of_type("variable").chain(self.datasets_of_type("variableWithMesh"));
        let (shared, lone): (Vec<&str>, Vec<&str>) =
            data.partition(|path| set.holders(path).nth(1).is_some() || text(set, path, "vsMD").is_some());
        let held = |part: &Part, paths: &[&'a str]| paths.iter().copied().find(|path| part.dataset(path).is_some());
        let unshared = set.parts.iter().filter(|part| held(part, &shared).is_none());
        let mut strangers = unshared.filter_map(|part| Some((part, held(part, &lone)?)));
        match strangers.nth(usize::from(shared.is_empty())) {
            Some((part, path)) => Err(part
                .fault(format_args!("it holds {path}, and no variable that another part has"))
                .hint("is it the dump of another field or species?")),
            None => Ok(()),
        }
    }

    /// `vsMD` joins objects into one for display. It stays only where the merged file still has several to join.
    fn drop_domain_names(&self, recipe: &mut Recipe) {
        let named = self.types.keys().filter_map(|&path| Some((text(self.set, path, "vsMD")?, path)));
        for members in named.into_group_map().values().filter(|members| members.len() == 1) {
            recipe.edit(members[0], "vsMD", Edit::Drop);
        }
    }

    /// A viewer needs a variable's mesh, and the groups that give its limits and its time.
    fn list_needs(&self, recipe: &mut Recipe) {
        for kind in ["time", "limits", "runInfo"] {
            self.of_type(kind).for_each(|group| recipe.need("/", group));
        }
        for &path in self.types.keys() {
            self.named_by(path, "vsMesh").into_iter().for_each(|(mesh, _)| recipe.need(path, mesh));
        }
        for mesh in self.of_type("mesh") {
            pieces::axis_datasets(self.set, mesh).iter().for_each(|dataset| recipe.need(mesh, dataset));
            let unstructured = Unstructured::find(self.set, mesh);
            unstructured.iter().flat_map(Unstructured::datasets).for_each(|dataset| recipe.need(mesh, dataset));
        }
        self.of_type("variableWithMesh").for_each(|species| recipe.need(species, &Set::beside(species, ROW_ENDS)));
    }

    fn place_fields(&self, recipe: &mut Recipe) -> Result<()> {
        let set = self.set;
        let mut fields: IndexMap<&str, Vec<&str>> = self.of_type("mesh").map(|mesh| (mesh, Vec::new())).collect();
        for field in self.datasets_of_type("variable") {
            match self.named_by(field, "vsMesh") {
                Some((mesh, "mesh")) => fields[mesh].push(field),
                Some((species, "variableWithMesh")) => {
                    self.place_column((field, row_axis(set, field)?), (species, row_axis(set, species)?), recipe)?
                }
                _ => {
                    if let Some((_, part, _)) = set.holders(field).nth(1) {
                        let error = part.fault(format_args!("{field}@vsMesh names no mesh in the file"));
                        return Err(error.hint(format_args!("--replicated {field} takes it as whole in every part")));
                    }
                }
            }
        }
        fields.retain(|mesh, fields| !fields.is_empty() || !set.selector.exclude.cover(mesh));
        let only_limits = self.of_type("limits").exactly_one().ok().filter(|_| fields.len() == 1);
        let has_particles = self.datasets_of_type("variableWithMesh").next().is_some();
        let (mut has_blocks, mut hides_gaps) = (false, false);
        for (&path, fields) in &fields {
            if let Some(mesh) = Unstructured::find(set, path) {
                self.place_unstructured(path, &mesh, fields, recipe)?;
                continue;
            }
            let mut named = fields.iter().chain([&path]).filter_map(|object| self.named_by(object, "vsLimits"));
            let limits = named.next().map(|(limits, _)| limits).or(only_limits);
            let Some(mesh) = Mesh::read(set, path, limits, &self.datasets)? else { continue };
            mesh.describe(fields, &self.datasets, recipe)?;
            if mesh.is_split() && has_particles && set.options.expect_parts.is_none() {
                recipe.evidence.exclusive = Some(mesh.domain()?);
            }
            has_blocks |= mesh.is_split();
            hides_gaps |= mesh.hides_gaps();
        }
        recipe.evidence.idle_ranks_write_no_file = has_blocks && !hides_gaps && !has_particles;
        Ok(())
    }

    /// A variable on particles, points or cells has a row for each, or its values would belong to others. Both
    /// datasets come with the axis of their rows.
    fn place_column(
        &self,
        (path, axis): (&str, usize),
        (species, theirs): (&str, usize),
        recipe: &mut Recipe,
    ) -> Result<()> {
        recipe.place(path, Placement::Rows { axis });
        for part in self.set.parts {
            let (rows, particles) = (rows_in(part, path, axis), rows_in(part, species, theirs));
            if rows != particles && part.dataset(path).is_none() {
                recipe.evidence.report_loss(format_args!("{path} is missing from {part}"));
            } else if rows != particles {
                let error = part.fault(format_args!("{path} has {rows} rows, but {species} has {particles}"));
                return Err(error.hint(format_args!("--concat {path} joins the pieces as they are")));
            }
        }
        Ok(())
    }

    fn place_particles(&self, recipe: &mut Recipe) -> Result<()> {
        let set = self.set;
        let species = self.datasets_of_type("variableWithMesh").collect_vec();
        let in_group = species.iter().counts_by(|species| path::parent(species));
        for &path in &species {
            let axis = row_axis(set, path)?;
            recipe.place(path, Placement::Rows { axis });
            let table = Set::beside(path, ROW_ENDS);
            let has_table = self.datasets.contains(table.as_str()) && in_group[&path::parent(path)] == 1;

            let mut total = 0_i64;
            let ends = set.parts.iter().map(|part| {
                total = total.saturating_add_unsigned(rows_in(part, path, axis));
                total
            });
            let ends = ends.collect_vec();
            let rebuilt = |stated: &Array, recipe: &mut Recipe| {
                let table = stated.integers().unwrap_or_default();
                match table.iter().max() {
                    Some(&most) if most > total => {
                        recipe.evidence.report_loss(format_args!("the parts hold {total} of the {most} rows of {path}"))
                    }
                    Some(&most) if most > 0 && table.len() == ends.len() && table.is_sorted() && table != ends => {
                        let odd = izip!(&table, &ends).position(|(stated, held)| stated != held).unwrap_or(0);
                        let fault =
                            format_args!("its rows of {path} end at {}, but {ROW_ENDS} says {}", ends[odd], table[odd]);
                        return Err(set.parts[odd].fault(fault).hint("is it a copy of another part?"));
                    }
                    _ => {}
                }
                Ok(stated.with_integers(&ends))
            };
            let in_attributes =
                set.parts.iter().filter_map(|part| part.attribute(path, ROW_ENDS).cloned()).collect_vec();
            let holders = set.holders(&table).filter(|_| has_table);
            let in_datasets: Vec<Array> = holders.map(|(_, part, _)| (set.read)(part, &table)).try_collect()?;
            if let Some(stated) = in_attributes.last() {
                let ends = rebuilt(stated, recipe)?;
                recipe.edit(path, ROW_ENDS, Edit::Set(ends));
            }
            if let Some(stated) = in_datasets.last() {
                let ends = rebuilt(stated, recipe)?;
                recipe.place(&table, Placement::Rebuilt(ends));
            }
            let counts = [in_attributes, in_datasets].map(|tables| ranks_in(&tables, set.parts.len()));
            recipe.evidence.rank_count = counts.into_iter().fold(recipe.evidence.rank_count, Option::max);
        }
        Ok(())
    }
}

/// The number of ranks, if each part that has a table of row ends has the same one, with an entry for every rank.
fn ranks_in(tables: &[Array], parts: usize) -> Option<u64> {
    let first = tables.first()?;
    let is_full = first.count() >= parts.max(2)
        && first.integers().is_some_and(|ends| ends.is_sorted())
        && tables.iter().all(|table| table.means_same(first));
    is_full.then_some(first.count() as u64)
}

/// The text of an attribute in the first part that has it.
fn text(set: &Set, object: &str, name: &str) -> Option<String> {
    set.parts.iter().find_map(|part| part.text(object, name))
}

fn keep_lowest(set: &Set, group: &str, recipe: &mut Recipe) {
    let lists = set.parts.iter().filter_map(|part| Some(&part.object(group)?.attributes));
    let names = lists.dedup_by(|a, b| Arc::ptr_eq(a, b)).flat_map(|list| list.iter().map(|attribute| &attribute.name));
    names.unique().for_each(|name| recipe.edit(group, name, Edit::Lowest));
}

fn rows_in(part: &Part, path: &str, axis: usize) -> u64 {
    part.dataset(path).filter(|rows| !rows.is_empty()).and_then(|rows| rows.shape.get(axis).copied()).unwrap_or(0)
}

fn row_axis(set: &Set, path: &str) -> Result<usize> {
    let axes = set.holders(path).map(|(_, _, dataset)| dataset.shape.len()).max().unwrap_or(0);
    Ok(usize::from(IndexOrder::of(set, path)?.components_first && axes > 1))
}

/// How the axes of a dataset map to those of its mesh.
#[derive(Clone, Copy)]
struct IndexOrder {
    components_first: bool,
    reversed: bool,
}

impl IndexOrder {
    fn of(set: &Set, path: &str) -> Result<Self> {
        let stating = set.parts.iter().find(|part| part.text(path, "vsIndexOrder").is_some());
        Self::in_part(stating.unwrap_or(&set.parts[0]), path)
    }

    fn in_part(part: &Part, path: &str) -> Result<Self> {
        let (components_first, reversed) = match part.text(path, "vsIndexOrder").as_deref() {
            None | Some("compMinorC") => (false, false),
            Some("compMinorF") => (false, true),
            Some("compMajorC") => (true, false),
            Some("compMajorF") => (true, true),
            Some(name) => {
                return Err(part.fault(format_args!(
                    "{path}@vsIndexOrder is '{name}', not compMinorC, compMinorF, compMajorC or compMajorF"
                )));
            }
        };
        Ok(Self { components_first, reversed })
    }

    /// For each axis of the mesh, the dataset's. `None` unless it has those and at most one more, for components.
    fn axes(self, in_mesh: usize, in_dataset: usize) -> Option<Vec<usize>> {
        let components = in_dataset.checked_sub(in_mesh).filter(|&more| more <= 1)?;
        let first = if self.components_first { components } else { 0 };
        Some((0..in_mesh).map(|axis| first + if self.reversed { in_mesh - 1 - axis } else { axis }).collect())
    }
}
