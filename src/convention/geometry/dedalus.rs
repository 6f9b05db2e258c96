//! Dedalus: each task has records, then its components, then axes with dimension scales.

use super::{AxisRole, Coordinates, Geometry, NamedAxis, Time, plain};
use crate::convention::dedalus::{TIMES, is_task};
use crate::model::Part;

/// The scales that have a value for each write.
const CLOCKS: [&str; 6] = ["sim_time", "world_time", "wall_time", "timestep", "iteration", "write_number"];

pub fn describe(file: &Part) -> Option<Geometry> {
    let &count = file.object("/tasks").and(file.dataset(TIMES))?.shape.first()?;
    let time = Time::Records { dimension: "time".into(), count, times: Some(TIMES.into()) };
    let mut geometry = Geometry { time, fields_group: Some("/tasks"), ..Geometry::default() };
    let coordinates = Coordinates::Listed { path: TIMES.into(), centred: false };
    let records = NamedAxis { coordinates, ..NamedAxis::new("time", count, AxisRole::Time) };
    for (path, dataset) in file.datasets().filter(|(_, dataset)| dataset.shape.first() == Some(&count)) {
        if is_task(path) || path.strip_prefix("/scales/").is_some_and(|name| CLOCKS.contains(&name)) {
            let mut axes = plain::axes(file, path, dataset);
            axes[0] = records.clone();
            // `grid_space` has an entry for each axis in space, and these come last.
            let in_space = file.attribute(path, "grid_space").map_or(axes.len(), |flags| flags.count());
            let components = axes.len().saturating_sub(in_space + 1);
            axes[1..=components].iter_mut().for_each(|axis| *axis = NamedAxis::components(axis.length));
            geometry.axes.insert(path.to_owned(), axes);
        }
    }
    Some(geometry)
}
