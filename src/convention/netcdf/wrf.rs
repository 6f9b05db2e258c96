//! WRF and WPS with `io_form` 102. Root attributes give each rank's patch, but neither its rank nor a count.

use itertools::Itertools;

use super::decomposition::{Decomposition, Span, Spans, integers};
use crate::base::error::Result;
use crate::convention::{Axis, Convention, Edit, Overlap, Recipe, Set};
use crate::model::Part;

/// The names that go with one horizontal direction.
struct Direction {
    /// How the names of its attributes begin.
    prefix: &'static str,
    /// Its letter in a variable's `MemoryOrder`.
    letter: char,
    centres: &'static str,
    faces: &'static str,
    /// The finer grid of WRF-Fire.
    subgrid: &'static str,
}

const DIRECTIONS: [Direction; 2] = [
    Direction {
        prefix: "SOUTH-NORTH",
        letter: 'Y',
        centres: "/south_north",
        faces: "/south_north_stag",
        subgrid: "/south_north_subgrid",
    },
    Direction {
        prefix: "WEST-EAST",
        letter: 'X',
        centres: "/west_east",
        faces: "/west_east_stag",
        subgrid: "/west_east_subgrid",
    },
];

/// WPS lists the four corners of a patch, clockwise from the south-west, for one staggered grid after another.
const CORNERS: [&str; 2] = ["corner_lats", "corner_lons"];

pub struct Wrf;

impl Convention for Wrf {
    fn name(&self) -> &'static str {
        "wrf"
    }

    fn recognises(&self, part: &Part) -> bool {
        // A region that was cut from a whole file still has the attributes of the whole domain.
        let is_cutting = || {
            let patches = DIRECTIONS.iter().map(|direction| Some((direction, direction.patch(part, false).ok()?)));
            patches.collect::<Option<Vec<_>>>().is_some_and(|patches| {
                patches.iter().all(|(_, patch)| patch.length == patch.total)
                    && patches.iter().any(|(direction, patch)| {
                        part.dimensions.length(direction.centres).is_some_and(|found| found as i64 != patch.length)
                    })
            })
        };
        part.attribute("/", "WEST-EAST_PATCH_START_UNSTAG").is_some() && !is_cutting()
    }

    fn describe(&self, set: &Set) -> Result<Recipe> {
        let (mut spans, mut cells) = (Spans::default(), Vec::new());
        for direction in &DIRECTIONS {
            let [centres, faces] = [false, true].map(|is_staggered| {
                set.parts.iter().map(|part| direction.patch(part, is_staggered)).collect::<Result<Vec<_>>>()
            });
            let (centres, faces) = (centres?, faces?);
            spans.insert(direction.centres, centres.iter().map(|patch| Some(patch.span())).collect());
            spans.insert(direction.faces, faces.iter().map(|patch| Some(patch.span())).collect());
            let refined = set.parts.iter().zip(&faces).map(|(part, patch)| {
                let points = i32::try_from(part.dimensions.length(direction.subgrid)?).ok()?;
                Some(patch.refined(i64::from(points) / patch.length).span())
            });
            spans.insert(direction.subgrid, refined.collect());
            cells.push(centres);
        }
        let owns = |path: &str, index: usize| {
            let order = set.parts[index].text(path, "MemoryOrder").unwrap_or_default();
            // A lateral boundary array has an order such as "XSZ". Only the patches on that edge fill it.
            DIRECTIONS.iter().zip(&cells).all(|(direction, patches)| {
                match order.strip_prefix(direction.letter).and_then(|rest| rest.chars().next()) {
                    Some('S') => patches[index].touches(false),
                    Some('E') => patches[index].touches(true),
                    _ => true,
                }
            })
        };
        let mut recipe = Decomposition { set, spans, overlap: Overlap::Equal }.recipe(owns)?;

        // Patches never overlap, so one that does is left from a run on another number of ranks.
        let boxes = (0..set.parts.len()).map(|index| {
            let patches = || cells.iter().map(|patches| patches[index]);
            let shape = patches().map(|patch| patch.length.unsigned_abs()).collect();
            Ok((index, shape, patches().map(|patch| patch.span().axis).collect()))
        });
        let domain = set.assemble("the domain", Overlap::Equal, boxes)?;
        (recipe.evidence.exclusive, recipe.evidence.domain) = (Some(domain.clone()), Some(domain));

        for (direction, is_staggered) in DIRECTIONS.iter().cartesian_product([false, true]) {
            let whole = [1, direction.patch(&set.parts[0], is_staggered)?.total];
            for (name, index) in direction.bounds(is_staggered).iter().zip(whole) {
                if let Some(own) = set.parts[0].attribute("/", name) {
                    recipe.edit("/", name, Edit::Set(own.with_integers(&[index])));
                }
            }
        }
        for name in CORNERS {
            if let Some(own) = set.parts[0].attribute("/", name) {
                let whole = corners_of_domain(set, name, &cells).map(|values| own.with_floats(&values));
                recipe.edit("/", name, whole.map_or(Edit::Drop, Edit::Set));
            }
        }
        Ok(recipe)
    }
}

/// Takes each entry of one of [`CORNERS`] from the patch in that corner. `None` if such a patch is missing. `cells` has
/// the patches of all parts for each of [`DIRECTIONS`].
fn corners_of_domain(set: &Set, name: &str, cells: &[Vec<Patch>]) -> Option<Vec<f64>> {
    // Whether a corner is in the north, and whether it is in the east.
    let clockwise = [[false, false], [true, false], [true, true], [false, true]];
    let in_corner = |corner: [bool; 2]| {
        let touches = |index: &usize| cells.iter().zip(corner).all(|(patches, is_end)| patches[*index].touches(is_end));
        set.parts[(0..set.parts.len()).find(touches)?].attribute("/", name)?.floats()
    };
    let copies: Vec<Vec<f64>> = clockwise.into_iter().map(in_corner).collect::<Option<_>>()?;
    (0..copies[0].len()).map(|entry| copies[entry % 4].get(entry).copied()).collect()
}

impl Direction {
    /// The attributes that hold the first and the last index of a patch, from 1.
    fn bounds(&self, is_staggered: bool) -> [String; 2] {
        let grid = if is_staggered { "STAG" } else { "UNSTAG" };
        ["START", "END"].map(|end| format!("{}_PATCH_{end}_{grid}", self.prefix))
    }

    fn patch(&self, part: &Part, is_staggered: bool) -> Result<Patch> {
        let [start, end] = self.bounds(is_staggered);
        let ([first], [last]) = (integers(part, "/", &start)?, integers(part, "/", &end)?);
        if last < first {
            return Err(part.fault(format_args!("/@{end} is {last}, which is less than /@{start}, {first}")));
        }
        let [faces] = integers(part, "/", &format!("{}_GRID_DIMENSION", self.prefix))?;
        Ok(Patch { start: first - 1, length: last - first + 1, total: faces - i64::from(!is_staggered) })
    }
}

/// A rank's points along one direction, from 0.
#[derive(Clone, Copy)]
struct Patch {
    start: i64,
    length: i64,
    total: i64,
}

impl Patch {
    fn span(self) -> Span {
        Span { axis: Axis::at(self.start, Some(self.total)), length: self.length }
    }

    /// Whether it lies on the domain's last edge, or else on its first.
    fn touches(self, is_end: bool) -> bool {
        if is_end { self.start + self.length == self.total } else { self.start == 0 }
    }

    fn refined(self, ratio: i64) -> Self {
        Self { start: self.start * ratio, length: self.length * ratio, total: self.total * ratio }
    }
}
