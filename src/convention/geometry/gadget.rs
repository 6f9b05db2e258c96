//! Gadget and its relatives: each top-level group of particles or halos is a table.

use itertools::Itertools;

use super::{AxisRole, Cloud, Geometry, NamedAxis, Time, number};
use crate::model::{Part, path};

/// The start of a group's path, what its rows are, and the datasets that may hold their positions.
const TABLES: [(&str, &str, &[&str]); 3] = [
    ("/PartType", "particle", &["Coordinates"]),
    ("/Group", "group", &["GroupPos", "Centres"]),
    ("/Subhalo", "subhalo", &["SubhaloPos"]),
];

pub fn describe(file: &Part) -> Option<Geometry> {
    ["NumFilesPerSnapshot", "NumFiles"].iter().find_map(|name| file.attribute("/Header", name))?;
    let time = number(file, "/Header", "Time").map(Time::Stated).unwrap_or_default();
    let mut geometry = Geometry { time, ..Geometry::default() };
    for group in file.paths.iter().filter(|group| path::parent(group) == Some("/")) {
        let Some(&(_, row, positions)) = TABLES.iter().find(|table| group.starts_with(table.0)) else { continue };
        let members = file.datasets().filter(|(path, _)| path::ancestors(path).skip(1).contains(&group.as_str()));
        let mut tables = Vec::new();
        for (path, dataset) in members {
            let Some((&rows, columns)) = dataset.shape.split_first() else { continue };
            let columns = columns.iter().map(|&length| NamedAxis::components(length));
            let axes = [NamedAxis::new(row, rows, AxisRole::Row)].into_iter().chain(columns);
            geometry.axes.insert(path.to_owned(), axes.collect());
            tables.push(path.to_owned());
        }
        let is_position = |path: &String| file.dataset(path).is_some_and(|rows| matches!(rows.shape[..], [_, 3]));
        if let Some(path) = positions.iter().map(|name| path::join(group, name)).find(is_position) {
            let position = (0..3).map(|column| (path.clone(), column)).collect();
            geometry.clouds.push(Cloud { name: path::name(group).into(), position, tables });
        }
    }
    Some(geometry)
}
