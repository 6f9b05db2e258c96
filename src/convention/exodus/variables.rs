//! Gives each variable its merged name, and places it by its dimensions.

use std::sync::Arc;

use itertools::{Itertools, izip};

use super::database::{Database, PartVariable};
use super::entities::{Entities, Entity};
use super::numbering::{self, MergedOrder};
use super::schema::{self, ELEMENT_SETS, NODE_SETS, SIDE_SETS, TIMES, split_number};
use super::whole;
use crate::base::error::Result;
use crate::convention::{IdIndex, IndexTarget, Indices, OrderedRows, Outline, Placement, Recipe, RowSource, Shape};
use crate::model::{Array, Dimension, Dims, IndexMap, path};

/// A variable of the merged file.
struct Variable<'a> {
    dimensions: Vec<String>,
    /// The index of its family and of its entity in that, if it belongs to a block or a set.
    entity: Option<(usize, usize)>,
    sources: Vec<PartVariable<'a>>,
}

struct Mesh<'a> {
    database: &'a Database<'a>,
    /// Of the nodes and of the elements.
    numberings: [MergedOrder<'a>; 2],
    families: [Entities; 4],
}

/// Adds the variables and the dimensions of one mesh to the outline.
pub fn describe<'a>(database: &'a Database<'a>, outline: &mut Outline, recipe: &mut Recipe) -> Result<()> {
    check_supported(database)?;
    let nodes = numbering::nodes(database)?;
    let (elements, blocks) = numbering::elements(database, &nodes.order)?;
    let families = [
        blocks,
        Entities::node_sets(database, &NODE_SETS, &nodes.order)?,
        Entities::element_sets(database, &SIDE_SETS, &elements.order)?,
        Entities::element_sets(database, &ELEMENT_SETS, &elements.order)?,
    ];
    let mesh = Mesh { database, numberings: [nodes, elements], families };
    for MergedOrder { maps, order, number_map } in &mesh.numberings {
        let dimension = database.path(maps.count);
        if order.rows > 0 {
            outline.define(&dimension, Dimension { length: order.rows, is_unlimited: false });
        }
        if let Some((model, ids)) = number_map {
            let variable = Variable { dimensions: vec![dimension], entity: None, sources: vec![*model] };
            let path = database.path(maps.number_map);
            variable.add_to(outline, &path, &[order.rows])?;
            recipe.place(&path, Placement::Rebuilt(ids.clone()));
            recipe.need(database.group, &path);
        }
    }
    for (path, variable) in mesh.variables()? {
        let Some((placement, shape)) = mesh.place(&path, &variable, recipe)? else { continue };
        variable.add_to(outline, &path, &shape)?;
        recipe.place(&path, placement);
        if !path::name(&path).starts_with("vals_") {
            recipe.need(database.group, &path);
        }
    }
    mesh.keep_unused_dimensions(outline);
    Ok(())
}

fn check_supported(database: &Database) -> Result<()> {
    for (index, part) in database.set.parts.iter().enumerate() {
        if let Some((_, what)) = schema::UNSUPPORTED.iter().find(|(name, _)| database.length(index, name) > 0) {
            return Err(part.fault(format_args!("it has {what}, which cannot be merged")));
        }
        // Each row takes memory in an index, even if the file stores nothing of it.
        let mut dimensions = part.dimensions.defined.iter();
        if let Some((name, dimension)) = dimensions.find(|(_, dimension)| dimension.length > part.most_bytes()) {
            return Err(part.fault(format_args!("{name} is {}, far more than the file can hold", dimension.length)));
        }
    }
    Ok(())
}

impl<'a> Mesh<'a> {
    /// By merged path, in the order in which the parts first have them.
    fn variables(&self) -> Result<IndexMap<String, Variable<'a>>> {
        let mut variables: IndexMap<String, Variable> = IndexMap::default();
        for (index, part) in self.database.set.parts.iter().enumerate() {
            for (path, dataset) in part.datasets().filter(|(path, _)| path::parent(path) == Some(self.database.group)) {
                let source = PartVariable { index, part, path, dataset };
                let Some((merged, variable)) = self.as_merged(source) else { continue };
                match variables.get_mut(&merged) {
                    Some(known) if known.dimensions != variable.dimensions => {
                        let [mine, theirs] =
                            [&variable, &*known].map(|side| format!("({})", side.dimensions.join(", ")));
                        let what = format_args!("the list of dimensions of {merged}");
                        return Err(part.conflict(what, mine, known.sources[0].part, theirs));
                    }
                    Some(known) => known.sources.push(source),
                    None => _ = variables.insert(merged, variable),
                }
            }
        }
        Ok(variables)
    }

    /// A part's variable under the names that it has in the merged file. `None` if it is left out.
    fn as_merged(&self, source: PartVariable<'a>) -> Option<(String, Variable<'a>)> {
        let (name, mut dimensions) = (path::name(source.path), source.part.dimensions.of(source.path).to_vec());
        let is_per_rank = |dimension: &String| schema::is_per_rank_dimension(path::name(dimension));
        if schema::is_per_rank_variable(name) || dimensions.iter().any(is_per_rank) {
            return None;
        }
        let owner = self.families.iter().enumerate().find_map(|(number, Entities { family, .. })| {
            let by_name =
                split_number(name).filter(|(stem, _)| *stem == family.reductions).map(|(_, position)| position);
            Some((number, by_name.or_else(|| dimensions.iter().find_map(|name| family.position_in(path::name(name))))?))
        });
        let Some((number, position)) = owner else {
            return Some((source.path.to_owned(), Variable { dimensions, entity: None, sources: vec![source] }));
        };
        let entities = &self.families[number];
        let index = entities.index_of(source.index, position)?;
        let renamed = |path: &str| match split_number(path) {
            Some((stem, own)) if own == position => format!("{stem}{}", index + 1),
            _ => path.to_owned(),
        };
        for dimension in dimensions.iter_mut().filter(|name| entities.family.position_in(path::name(name)).is_some()) {
            *dimension = renamed(dimension);
        }
        Some((renamed(source.path), Variable { dimensions, entity: Some((number, index)), sources: vec![source] }))
    }

    fn entity(&self, variable: &Variable) -> Option<(&Entities, &Entity)> {
        variable.entity.map(|(number, index)| (&self.families[number], &self.families[number].list[index]))
    }

    /// The order of the rows along a dimension that each rank has a share of.
    fn order_along(&self, dimension: &str, variable: &Variable) -> Option<&Arc<IdIndex>> {
        let name = path::name(dimension);
        if let Some(numbering) = self.numberings.iter().find(|numbering| numbering.maps.count == name) {
            return Some(&numbering.order);
        }
        let ((Entities { family, .. }, entity), (stem, _)) = self.entity(variable).zip(split_number(name))?;
        (stem == family.members)
            .then_some(&entity.members)
            .or((Some(stem) == family.factors).then_some(&entity.factors))
    }

    /// The placement and the merged shape. `None` if nothing is left of the variable.
    fn place(&self, path: &str, variable: &Variable<'a>, recipe: &mut Recipe) -> Result<Option<(Placement, Dims)>> {
        let mut dimensions = variable.dimensions.iter().enumerate();
        if let Some((axis, order)) = dimensions.find_map(|(axis, name)| Some((axis, self.order_along(name, variable)?)))
        {
            let rows = self.place_rows(path, variable, axis, order, recipe)?;
            return Ok(rows
                .map(|rows| (rows.shape.clone(), rows))
                .map(|(shape, rows)| (Placement::Ordered(rows), shape)));
        }
        let counts = |entities: &&Entities| {
            variable.dimensions.first().is_some_and(|name| path::name(name) == entities.family.count)
        };
        let array = match self.families.iter().find(counts) {
            Some(entities) if entities.list.is_empty() => return Ok(None),
            Some(entities) => whole::table(self.database, entities, &variable.sources)?,
            None if path::name(path) == TIMES => whole::times(self.database, &variable.sources, recipe)?,
            None => whole::common(self.database, path, &variable.sources, recipe)?,
        };
        let shape = array.shape.clone().unwrap_or_default();
        Ok(Some((Placement::Rebuilt(array), shape)))
    }

    fn place_rows(
        &self,
        path: &str,
        variable: &Variable<'a>,
        axis: usize,
        order: &Arc<IdIndex>,
        recipe: &mut Recipe,
    ) -> Result<Option<OrderedRows>> {
        let with_rows =
            variable.sources.iter().filter(|source| !order.places_of(source.index).is_empty()).collect_vec();
        let Some(&fullest) = with_rows.iter().min_by_key(|source| std::cmp::Reverse(&source.dataset.shape[..axis]))
        else {
            return Ok(None);
        };
        let is_in_time = fullest.part.dimensions.defined[&fullest.part.dimensions.of(fullest.path)[0]].is_unlimited;
        let mut shape = fullest.dataset.shape.clone();
        let mut sources = Vec::new();
        for rows in &order.parts {
            let Ok(found) = with_rows.binary_search_by_key(&rows.part, |source| source.index) else {
                let value = self.stand_in(path, variable, rows.part, recipe)?;
                sources.push(RowSource::Constant(Arc::new(value)));
                continue;
            };
            let PartVariable { part, path: own, dataset, .. } = *with_rows[found];
            shape[axis] = rows.places.len() as u64;
            let skipped = usize::from(is_in_time && axis > 0);
            if dataset.shape[skipped..] != shape[skipped..] {
                let (held, needed) = (Shape(&dataset.shape), Shape(&shape));
                return Err(
                    part.fault(format_args!("{own} has the shape {held}, but needs {needed} to fit {}", fullest.part))
                );
            } else if dataset.shape != shape {
                let (held, all) = (dataset.shape[0], shape[0]);
                recipe.evidence.report_loss(format_args!("{part} has {held} of the {all} time steps of {own}"));
            }
            sources.push(RowSource::Dataset(own.into()));
        }
        shape[axis] = order.rows;
        if let Some((entities, _)) = self.entity(variable)
            && split_number(path::name(path)).is_some_and(|(stem, _)| stem == entities.family.indices)
        {
            let into = IndexTarget::Order(entities.target.clone());
            recipe.hold_indices(path, Indices { into, base: 1, no_index: None, rows_are_counted: false });
        }
        Ok(Some(OrderedRows { axis, order: order.clone(), shape, sources: sources.into() }))
    }

    /// The value for the rows of a part that lacks the variable.
    fn stand_in(&self, path: &str, variable: &Variable, part: usize, recipe: &mut Recipe) -> Result<Array> {
        let (name, datatype) = (path::name(path), &variable.sources[0].dataset.datatype);
        let (zero, holder) = (Array::zero(datatype), &self.database.set.parts[part]);
        let one = zero.with_floats(&[1.0]);
        if name.starts_with("dist_fact_") && one.datatype == *datatype {
            return Ok(one);
        }
        if let Some((entities, entity)) = self.entity(variable).filter(|_| name.starts_with("vals_"))
            && !whole::truth_table_lists(self.database, entities.family, entity, part, name)?
        {
            recipe.warn(path, "these are not defined on every rank, and are 0 on the others");
            return Ok(zero);
        }
        recipe.evidence.report_loss(format_args!("{holder} lacks its share of {path}"));
        Ok(Array::netcdf_default_fill(datatype).unwrap_or(zero))
    }

    /// The library looks up some dimensions that no variable lies on, such as `num_dim`.
    fn keep_unused_dimensions(&self, outline: &mut Outline) {
        let is_kept = |name: &str| {
            let is_of_family =
                |entities: &Entities| name == entities.family.count || entities.family.position_in(name).is_some();
            !schema::is_per_rank_dimension(name) && !self.families.iter().any(is_of_family)
        };
        let distinct = self.database.set.parts.iter().dedup_by(|a, b| Arc::ptr_eq(&a.dimensions, &b.dimensions));
        for (path, &dimension) in distinct.flat_map(|part| &part.dimensions.defined) {
            if path::parent(path) == Some(self.database.group) && is_kept(path::name(path)) {
                outline.define(path, dimension);
            }
        }
    }
}

impl Variable<'_> {
    fn add_to(&self, outline: &mut Outline, path: &str, shape: &[u64]) -> Result<()> {
        let PartVariable { part, path: own, .. } = self.sources[0];
        for (name, own, &length) in izip!(&self.dimensions, part.dimensions.of(own), shape) {
            let is_unlimited = part.dimensions.defined[own].is_unlimited;
            let known = outline.define(name, Dimension { length, is_unlimited });
            if known.is_unlimited {
                known.length = known.length.max(length);
            } else if known.length != length {
                let needed = known.length;
                return Err(part
                    .fault(format_args!("{path} needs {name} to be {length} long, but other parts make it {needed}")));
            }
        }
        let origins = self.sources.iter().map(|source| (source.index, source.part, source.path));
        outline.add_variable(path, self.dimensions.clone(), origins);
        Ok(())
    }
}
