//! The corners of meshes and limits.

use itertools::{Itertools, izip};

use crate::base::error::Result;
use crate::convention::{Edit, Recipe, Set};
use crate::model::{HashSet, Part};

/// An attribute's name, then its name in older files.
pub type Spellings = [&'static str; 2];

pub const LOWER: Spellings = ["vsLowerBounds", "lowerBounds"];
pub const UPPER: Spellings = ["vsUpperBounds", "upperBounds"];

/// The name under which the part has the attribute, or else the present one.
pub fn name_in(part: &Part, object: &str, names: Spellings) -> &'static str {
    names.into_iter().find(|name| part.attribute(object, name).is_some()).unwrap_or(names[0])
}

#[derive(PartialEq)]
pub struct Bounds {
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
    /// The relative error of the type that they are stored in.
    pub rounding: f64,
}

impl Bounds {
    pub fn read(part: &Part, object: &str) -> Result<Self> {
        let [lower, upper] = [LOWER, UPPER].map(|names| name_in(part, object, names));
        let is_single = part.attribute(object, lower).is_some_and(|value| value.datatype.size() == 4);
        let rounding = if is_single { f32::EPSILON.into() } else { f64::EPSILON };
        Ok(Self { lower: part.floats(object, lower)?, upper: part.floats(object, upper)?, rounding })
    }

    /// The bounds of an object, if every part has the same.
    pub fn common(set: &Set, object: &str) -> Option<Self> {
        set.parts.iter().map(|part| Self::read(part, object).ok()).all_equal_value().ok()?
    }
}

/// Gives the object the box around its boxes in these parts. Each number is one that a part holds.
pub fn unite<'a>(set: &Set, object: &str, parts: impl Iterator<Item = &'a Part> + Clone, recipe: &mut Recipe) {
    let boxes = parts.clone().filter_map(|part| Bounds::read(part, object).ok());
    let falling: HashSet<usize> =
        boxes.flat_map(|bounds| izip!(bounds.lower, bounds.upper).positions(|(lower, upper)| lower > upper)).collect();
    for name in LOWER.into_iter().chain(UPPER) {
        let outer =
            |axis, a: f64, b: f64| if LOWER.contains(&name) != falling.contains(&axis) { a.min(b) } else { a.max(b) };
        let copies = parts.clone().filter_map(|part| part.attribute(object, name)).collect_vec();
        // Bounds that are not numbers, or not as many in each part, are left for the plan to refuse.
        let corners: Option<Vec<Vec<f64>>> = copies.iter().map(|copy| copy.floats()).collect();
        let corners = corners.filter(|corners| corners.iter().map(Vec::len).all_equal()).unwrap_or_default();
        let corner =
            corners.into_iter().reduce(|a, b| izip!(0.., a, b).map(|(axis, a, b)| outer(axis, a, b)).collect());
        let widest = copies.iter().rev().max_by_key(|copy| copy.datatype.size());
        if let Some((corner, widest)) = corner.zip(widest).filter(|_| set.agreed(object, name).is_err()) {
            recipe.edit(object, name, Edit::Set(widest.with_floats(&corner)));
        }
    }
}
