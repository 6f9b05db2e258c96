//! Carpet: each dataset is one box of one refinement level, stored [z][y][x], with its own `origin` and `delta`.

use itertools::Itertools;

use super::{Coordinates, DIRECTIONS, Geometry, NamedAxis};
use crate::model::{HashMap, Part};

pub fn describe(file: &Part) -> Option<Geometry> {
    file.object("/Parameters and Global Attributes")?;
    let (mut geometry, mut first_places) = (Geometry::default(), HashMap::default());
    for (path, dataset) in file.datasets() {
        let numbers = |name| file.attribute(path, name)?.floats().filter(|numbers| numbers.len() == 3);
        // Planes and lines do not say in their attributes which directions they span.
        let (Some(origin), Some(delta), 3) = (numbers("origin"), numbers("delta"), dataset.shape.len()) else {
            continue;
        };
        let is_of_box = |word: &&str| ["m=", "rl=", "c="].iter().any(|key| word.starts_with(key));
        let suffix = path.split(' ').filter(is_of_box).map(|word| format!("_{}", word.replace('=', ""))).join("");
        let iteration = path.split(' ').find_map(|word| word.strip_prefix("it=")).unwrap_or_default();
        let axis = |(direction, &length): (usize, &u64)| {
            let nodes = Coordinates::Even { origin: origin[direction], step: delta[direction], centred: false };
            let axis =
                NamedAxis::in_space(direction, length, nodes).named(format!("{}{suffix}", DIRECTIONS[direction]));
            // A box may follow a star or a black hole.
            let has_moved = *first_places.entry(axis.name.clone()).or_insert_with(|| axis.clone()) != axis;
            if has_moved { NamedAxis { name: format!("{}_it{iteration}", axis.name), ..axis } } else { axis }
        };
        geometry.axes.insert(path.to_owned(), dataset.shape.iter().rev().enumerate().map(axis).rev().collect());
        geometry.obstacles.insert(path.to_owned(), "it is one box of a refined mesh");
    }
    Some(geometry)
}
