//! Where the variables of a merged VizSchema file lie: on the mesh that each names, or on points of their own.

use itertools::{Itertools, izip};

use super::bounds::{Bounds, name_in};
use super::pieces::CELLS;
use super::unstructured::{CELL_TABLES, POINTS};
use super::{IndexOrder, objects_of_type};
use crate::convention::Set;
use crate::convention::geometry::{AxisRole, Cloud, Coordinates, DIRECTIONS, Geometry, NamedAxis, Time, number};
use crate::model::{Part, path};

const STAGGERED: &str = "its components are drawn at the nodes, although each lies half a cell away";

pub fn geometry(file: &Part) -> Option<Geometry> {
    let of_type = |kind| objects_of_type(file, kind).collect_vec();
    let (variables, species, meshes) = (of_type("variable"), of_type("variableWithMesh"), of_type("mesh"));
    variables.iter().chain(&species).chain(&meshes).next()?;
    let time = objects_of_type(file, "time").find_map(|group| number(file, group, "vsTime"));
    let mut geometry = Geometry { time: time.map(Time::Stated).unwrap_or_default(), ..Geometry::default() };
    let is_zonal = |variable: &str| file.text(variable, "vsCentering").as_deref() == Some("zonal");
    let on_mesh = |variable: &str| file.follow(&Set::beside(variable, &file.text(variable, "vsMesh")?));
    let mut users = variables.iter().filter_map(|&variable| Some((on_mesh(variable)?, variable))).into_group_map();
    for mesh in meshes.into_iter().chain(species) {
        let variables = users.remove(mesh).unwrap_or_default();
        if let Some(position) = position_columns(file, mesh) {
            let tables = position.iter().map(|(path, _)| path.as_str()).chain(variables).unique();
            let tables = tables.filter_map(|table| Some((table.to_owned(), table_axes(file, table)?))).collect_vec();
            let name = path::name(mesh).to_owned();
            geometry.clouds.push(Cloud {
                name,
                position,
                tables: tables.iter().map(|table| table.0.clone()).collect(),
            });
            geometry.axes.extend(tables);
            continue;
        }
        let has_both = !variables.iter().map(|variable| is_zonal(variable)).all_equal();
        let own_nodes = file.dataset(mesh).map(|_| mesh);
        for variable in variables.into_iter().chain(own_nodes) {
            let Some(mut axes) = field_axes(file, variable, mesh, is_zonal(variable)) else {
                geometry.obstacles.insert(variable.to_owned(), "its mesh is unstructured, or does not fit it");
                continue;
            };
            let on_grid = axes.iter_mut().filter(|axis| axis.role != AxisRole::Component);
            on_grid.filter(|_| has_both && is_zonal(variable)).for_each(|axis| axis.name += "_centre");
            geometry.axes.insert(variable.to_owned(), axes);
            geometry.obstacles.extend(own_nodes.map(|_| (variable.to_owned(), "its mesh is curvilinear")));
            if matches!(file.text(variable, "vsCentering").as_deref(), Some("edge" | "face")) {
                geometry.caveats.insert(variable.to_owned(), STAGGERED);
            }
        }
    }
    Some(geometry)
}

/// The columns that hold the positions, if the object is particles or an unstructured mesh without cells.
fn position_columns(file: &Part, object: &str) -> Option<Vec<(String, u64)>> {
    let width = |table: &str| {
        let axes = table_axes(file, table)?;
        Some(axes.iter().find(|axis| axis.role == AxisRole::Component).map_or(1, |columns| columns.length))
    };
    let integers = |name| file.attribute(object, name)?.integers();
    if file.text(object, "vsType").as_deref() == Some("variableWithMesh") {
        let leading =
            || Some((0..3.min(*integers("vsNumSpatialDims").or(integers("numSpatialDims"))?.first()?)).collect());
        let (columns, width): (Vec<i64>, _) = (integers("vsSpatialIndices").or_else(leading)?, width(object)?);
        let column = |at: i64| Some((object.to_owned(), u64::try_from(at).ok().filter(|&at| at < width)?));
        return columns.into_iter().take(3).map(column).collect();
    }
    let names = POINTS.iter().filter_map(|name| file.text(object, name)).pad_using(1, |_| "points".into());
    let tables: Vec<String> = names.map(|name| file.follow(&path::resolve(object, &name))).collect::<Option<_>>()?;
    let has_cells = CELL_TABLES.iter().any(|key| {
        let name = file.text(object, key).unwrap_or_else(|| key["vs".len()..].to_lowercase());
        file.follow(&path::resolve(object, &name)).is_some()
    });
    let columns = tables.iter().flat_map(|table| (0..width(table).unwrap_or(0)).map(|column| (table.clone(), column)));
    (file.text(object, "vsKind").as_deref() == Some("unstructured") && !has_cells).then(|| columns.take(3).collect())
}

fn table_axes(file: &Part, table: &str) -> Option<Vec<NamedAxis>> {
    match (&file.dataset(table)?.shape[..], IndexOrder::in_part(file, table).ok()?.components_first) {
        (&[rows], _) => Some(vec![NamedAxis::particles(rows)]),
        (&[rows, columns], false) => Some(vec![NamedAxis::particles(rows), components(file, table, columns)]),
        (&[columns, rows], true) => Some(vec![components(file, table, columns), NamedAxis::particles(rows)]),
        _ => None,
    }
}

fn components(file: &Part, variable: &str, length: u64) -> NamedAxis {
    let text = file.text(variable, "vsLabels").unwrap_or_default();
    let labels = text.split(',').map(|label| label.trim().to_owned()).filter(|label| !label.is_empty()).collect_vec();
    let fit = labels.len() as u64 == length && labels.iter().all_unique();
    let coordinates = if fit { Coordinates::Labels { labels } } else { Coordinates::Unknown };
    NamedAxis { coordinates, ..NamedAxis::components(length) }
}

fn field_axes(file: &Part, variable: &str, mesh: &str, centred: bool) -> Option<Vec<NamedAxis>> {
    let (shape, lines) = (&file.dataset(variable)?.shape, mesh_lines(file, mesh, centred)?);
    let places = IndexOrder::in_part(file, variable).ok()?.axes(lines.len(), shape.len())?;
    let mut axes = shape.iter().map(|&length| components(file, variable, length)).collect_vec();
    for (direction, (place, coordinates)) in izip!(places, lines).enumerate().take(DIRECTIONS.len()) {
        axes[place] = match coordinates {
            Coordinates::Unknown => NamedAxis::new(["i", "j", "k"][direction], shape[place], AxisRole::Other),
            known => NamedAxis::in_space(direction, shape[place], known),
        };
    }
    Some(axes)
}

/// The coordinates along each axis of a mesh. Those of a structured mesh cannot be given axis by axis.
fn mesh_lines(file: &Part, mesh: &str, centred: bool) -> Option<Vec<Coordinates>> {
    match file.text(mesh, "vsKind").as_deref() {
        Some("uniform" | "uniformCartesian") => {
            let cells = file.integers(mesh, name_in(file, mesh, CELLS)).ok()?;
            let Bounds { lower, upper, .. } = Bounds::read(file, mesh).ok()?;
            let line = |(cells, origin, end): (i64, f64, f64)| Coordinates::Even {
                origin,
                step: (end - origin) / cells.max(1) as f64,
                centred,
            };
            Some(izip!(cells, lower, upper).map(line).collect())
        }
        Some("rectilinear") => {
            let name = |axis| file.text(mesh, &format!("vsAxis{axis}")).unwrap_or_else(|| format!("axis{axis}"));
            let paths = (0..3).map_while(|axis| file.follow(&path::resolve(mesh, &name(axis))));
            Some(paths.map(|path| Coordinates::Listed { path, centred }).collect())
        }
        Some("structured") | None => Some(vec![Coordinates::Unknown; file.dataset(mesh)?.shape.len().max(2) - 1]),
        Some(_) => None,
    }
}
