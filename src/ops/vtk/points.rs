//! Makes a scene of particles or other points without cells.

use super::scene::{self, Components, Place, Scene, SceneArray, Support, array_name};
use crate::convention::geometry::{AxisRole, Cloud, Coordinates, NamedAxis};
use crate::model::{Dataset, path};
use crate::ops::open::Set;

/// A dataset with a row for each point.
struct Table<'a> {
    path: &'a str,
    dataset: &'a Dataset,
    axes: &'a [NamedAxis],
}

impl<'a> Table<'a> {
    fn find(path: &'a str, set: &'a Set) -> Option<Self> {
        let dataset = set.tree().dataset(path).filter(|dataset| scene::is_drawable(dataset))?;
        Some(Self { path, dataset, axes: set.geometry().axes.get(path)? })
    }

    fn axis(&self, role: AxisRole) -> Option<(usize, &'a NamedAxis)> {
        self.axes.iter().enumerate().find(|(_, axis)| axis.role == role)
    }

    fn rows(&self) -> Option<u64> {
        self.axis(AxisRole::Row).map(|(_, rows)| rows.length)
    }

    /// One of its columns, as one component of an array.
    fn column(&self, column: u64, component: u64) -> Components {
        let whole = self.dataset.whole();
        let cells = self.axis(AxisRole::Component).map(|(axis, _)| whole.with_axis(axis, column, column + 1));
        let (path, shape) = (self.path.to_owned(), self.dataset.shape.clone());
        Components {
            path,
            shape,
            cells: cells.unwrap_or(whole),
            has_records: false,
            components: component..component + 1,
        }
    }
}

pub fn scene(cloud: &Cloud, set: &Set) -> Option<Scene> {
    let first = Table::find(&cloud.position.first()?.0, set)?;
    let count = first.rows()?;
    let find = |path| Table::find(path, set).filter(|table| table.rows() == Some(count));
    let mut sources = Vec::new();
    for (component, (path, column)) in (0..).zip(&cloud.position) {
        sources.push(find(path)?.column(*column, component));
    }
    let datatype = first.dataset.datatype.clone();
    let mut arrays = vec![SceneArray { name: String::new(), place: Place::Positions, datatype, width: 3, sources }];
    for table in cloud.tables.iter().filter_map(|path| find(path)) {
        let name = path::name(table.path);
        if cloud.position.iter().all(|(path, _)| path != table.path) {
            arrays.push(SceneArray::whole(name, Place::OnPoints, table.path, table.dataset, table.axes));
            continue;
        }
        // A table that holds the positions has other quantities in its other columns.
        let Some((_, columns)) = table.axis(AxisRole::Component) else { continue };
        for column in (0..columns.length).filter(|&column| !cloud.position.contains(&(table.path.to_owned(), column))) {
            let name = match &columns.coordinates {
                Coordinates::Labels { labels } => array_name(&labels[column as usize]),
                _ => array_name(&format!("{name}_{column}")),
            };
            let (datatype, sources) = (table.dataset.datatype.clone(), vec![table.column(column, 0)]);
            arrays.push(SceneArray { name, place: Place::OnPoints, datatype, width: 1, sources });
        }
    }
    Some(Scene { label: array_name(&cloud.name), support: Support::Points { count }, arrays })
}
