//! Unstructured meshes: each rank lists its own points, and cells that count those from 0.

use itertools::Itertools;

use super::{IndexOrder, TypedObjects, row_axis, text};
use crate::base::error::Result;
use crate::convention::{IndexTarget, Indices, Recipe, Set};
use crate::model::path;

/// The attributes that name the points: one table, or one list per axis.
pub const POINTS: [&str; 4] = ["vsPoints", "vsPoints0", "vsPoints1", "vsPoints2"];
/// The attributes that name a table of cells. Without one, the table's name is the same word in lower case.
pub const CELL_TABLES: [&str; 9] = [
    "vsLines",
    "vsPolygons",
    "vsTriangles",
    "vsQuadrilaterals",
    "vsPolyhedra",
    "vsTetrahedrals",
    "vsPyramids",
    "vsPrisms",
    "vsHexahedrals",
];
/// In these tables, each row starts with the number of its points.
const COUNTED_CELLS: [&str; 2] = ["vsPolygons", "vsPolyhedra"];
/// The global id of each point, by which VisIt joins the cells of different ranks.
const POINT_IDS: &str = "localToGlobalNodeMapping";

pub struct Unstructured {
    /// The datasets with a row for each point. There is at least one.
    points: Vec<String>,
    /// The tables of cells, each with whether its rows are counted.
    cells: Vec<(String, bool)>,
}

impl Unstructured {
    /// `None` if the mesh is of another kind, or has no points.
    pub fn find(set: &Set, mesh: &str) -> Option<Self> {
        text(set, mesh, "vsKind").filter(|kind| kind == "unstructured")?;
        let find = |name: &str| set.parts.iter().find_map(|part| part.follow(&path::resolve(mesh, name)));
        let mut names = POINTS.iter().filter_map(|name| text(set, mesh, name)).collect_vec();
        if names.is_empty() {
            names.push("points".into());
        }
        let mut points = names.iter().filter_map(|name| find(name)).collect_vec();
        points.first()?;
        points.extend(find(POINT_IDS));
        let cells = CELL_TABLES.iter().filter_map(|key| {
            let name = text(set, mesh, key).unwrap_or_else(|| key["vs".len()..].to_lowercase());
            Some((find(&name)?, COUNTED_CELLS.contains(key)))
        });
        Some(Self { points, cells: cells.collect() })
    }

    pub fn datasets(&self) -> impl Iterator<Item = &str> {
        self.points.iter().chain(self.cells.iter().map(|(table, _)| table)).map(String::as_str)
    }
}

impl TypedObjects<'_> {
    /// Points, cells and their variables are joined in rank order. A point that two ranks hold is there twice.
    pub(super) fn place_unstructured(
        &self,
        path: &str,
        mesh: &Unstructured,
        fields: &[&str],
        recipe: &mut Recipe,
    ) -> Result<()> {
        let (set, points) = (self.set, &mesh.points[0]);
        let is_unplaced = |dataset: &&str| self.datasets.contains(dataset);
        let is_unknown = |member: &&str| {
            path::parent(member) == Some(path) && !self.types.contains_key(member) && !mesh.datasets().contains(member)
        };
        if let Some(member) = self.datasets.iter().copied().find(is_unknown)
            && let Some((_, part, _)) = set.holders(member).nth(1)
        {
            let error = part.fault(format_args!("the mesh {path} cannot be joined: nothing says what {member} holds"));
            return Err(
                error.hint(format_args!("--concat or --replicated {member} places it; --exclude leaves it out"))
            );
        }
        for column in mesh.points.iter().map(String::as_str).filter(is_unplaced) {
            self.place_column(self.rows_of(column, path)?, self.rows_of(points, path)?, recipe)?;
        }
        for (table, rows_are_counted) in &mesh.cells {
            if *rows_are_counted && IndexOrder::of(set, path)?.components_first {
                return Err(set.parts[0].fault(format_args!("{table} cannot be joined in a compMajor index order")));
            }
            if is_unplaced(&table.as_str()) {
                self.place_column(self.rows_of(table, path)?, self.rows_of(table, path)?, recipe)?;
            }
            let into = IndexTarget::Dataset(points.clone());
            recipe.hold_indices(table, Indices { into, base: 0, no_index: None, rows_are_counted: *rows_are_counted });
        }
        for field in fields {
            let rows = match (text(set, field, "vsCentering").as_deref(), &mesh.cells[..]) {
                (None | Some("nodal"), _) | (_, []) => points,
                (Some("zonal"), [(table, _)]) => table,
                // Joined by rank, its rows would not follow the cells, which are joined table by table.
                (Some("zonal"), _) => {
                    let fault =
                        format_args!("{field} is zonal, and {path} does not say in which order its kinds of cell come");
                    return Err(set.parts[0].fault(fault).hint(format_args!("--exclude {field} merges the rest")));
                }
                (centering, _) => {
                    let centering = centering.unwrap_or_default();
                    let fault = format_args!("{field} is {centering}, and {path} does not say what its rows belong to");
                    return Err(set.parts[0]
                        .fault(fault)
                        .hint(format_args!("--concat {field} joins them as they are")));
                }
            };
            self.place_column((field, row_axis(set, field)?), self.rows_of(rows, path)?, recipe)?;
        }
        Ok(())
    }

    /// A dataset of a mesh, with the axis of its rows. The mesh's index order holds unless it has one of its own.
    fn rows_of<'p>(&self, dataset: &'p str, mesh: &str) -> Result<(&'p str, usize)> {
        let ordered = if text(self.set, dataset, "vsIndexOrder").is_some() { dataset } else { mesh };
        let has_components = self.set.holders(dataset).any(|(_, _, dataset)| dataset.shape.len() > 1);
        Ok((dataset, usize::from(IndexOrder::of(self.set, ordered)?.components_first && has_components)))
    }
}
