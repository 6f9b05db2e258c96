//! Cholla: one uniform grid of cells, stored [x][y][z], with its lower corner in `bounds` and its spacing in `dx`.

use itertools::{Itertools, izip};

use super::{AxisRole, Cloud, Coordinates, DIRECTIONS, Geometry, NamedAxis, Time, number};
use crate::convention::cholla::PLANES;
use crate::model::Part;

struct Grid {
    cells: [f64; 3],
    corner: [f64; 3],
    spacing: [f64; 3],
}

pub fn describe(file: &Part) -> Option<Geometry> {
    let triple = |name| <[f64; 3]>::try_from(file.attribute("/", name)?.floats()?).ok();
    let grid = Grid { cells: triple("dims")?, corner: triple("bounds")?, spacing: triple("dx")? };
    let time = number(file, "/", "t").map(Time::Stated).unwrap_or_default();
    let mut geometry = Geometry { time, ..Geometry::default() };
    let position = DIRECTIONS.map(|direction| (format!("/pos_{direction}"), 0));
    let (has_particles, mut tables) = (position.iter().all(|(path, _)| file.dataset(path).is_some()), Vec::new());
    for (path, dataset) in file.datasets() {
        let plane = PLANES.iter().find(|plane| dataset.shape.len() == 2 && path.ends_with(plane.0));
        let axes = match (&dataset.shape[..], plane) {
            (&[rows], _) if has_particles => {
                tables.push(path.to_owned());
                Some(vec![NamedAxis::particles(rows)])
            }
            (&[width, height], _) if path.ends_with("_xzr") => {
                geometry.obstacles.insert(path.to_owned(), "it is a rotated projection");
                Some(vec![NamedAxis::new("xr", width, AxisRole::Other), NamedAxis::new("zr", height, AxisRole::Other)])
            }
            (shape, Some(&(_, shown, normal))) => {
                // A slice goes through this cell. A projection has no place along its line of sight, so any will do.
                let mut anchor = [0.0; 3];
                anchor[normal] =
                    grid.corner[normal] + ((grid.cells[normal] / 2.0).floor() + 0.5) * grid.spacing[normal];
                geometry.anchors.insert(path.to_owned(), anchor);
                izip!(shown, shape).map(|(direction, &length)| grid.axis(direction, length)).collect()
            }
            (shape, None) => {
                shape.iter().enumerate().map(|(direction, &length)| grid.axis(direction, length)).collect()
            }
        };
        geometry.axes.extend(axes.map(|axes| (path.to_owned(), axes)));
    }
    if has_particles {
        geometry.clouds.push(Cloud { name: "particles".into(), position: position.into_iter().collect_vec(), tables });
    }
    Some(geometry)
}

impl Grid {
    /// An axis with one value more than there are cells lies on their faces, as a magnetic field does.
    fn axis(&self, direction: usize, length: u64) -> Option<NamedAxis> {
        let extra = length as f64 - self.cells.get(direction)?;
        let (origin, step) = (self.corner[direction], self.spacing[direction]);
        let axis = NamedAxis::in_space(direction, length, Coordinates::Even { origin, step, centred: extra == 0.0 });
        match extra {
            0.0 => Some(axis),
            1.0 => Some(axis.named(format!("{}_face", DIRECTIONS[direction]))),
            _ => None,
        }
    }
}
