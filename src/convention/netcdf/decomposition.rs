//! Places every variable, given where each part lies along the dimensions that are cut.

use itertools::Itertools;

use crate::base::error::Result;
use crate::convention::{Axes, Axis, Overlap, Placement, Recipe, Set};
use crate::model::{IndexMap, Part};

/// Where a part lies along a dimension.
#[derive(Clone, Copy)]
pub struct Span {
    pub axis: Axis,
    /// The length that the part's variables must have, halos included.
    pub length: i64,
}

/// By the dimension's path, the span of each part that has the dimension.
pub type Spans<'a> = IndexMap<&'a str, Vec<Option<Span>>>;

pub struct Decomposition<'a> {
    pub set: &'a Set<'a>,
    pub spans: Spans<'a>,
    pub overlap: Overlap,
}

/// An attribute of exactly `N` integers. They are kept to 32 bits, as netCDF's `int`, so sums of them cannot overflow.
pub fn integers<const N: usize>(part: &Part, object: &str, name: &str) -> Result<[i64; N]> {
    let values = part.integers(object, name)?;
    let fitting = <[i64; N]>::try_from(&values[..]).ok().filter(|all| all.iter().all(|&n| i32::try_from(n).is_ok()));
    fitting.ok_or_else(|| part.fault(format_args!("{object}@{name} is {values:?}, not {N} integers of 32 bits")))
}

/// The variables on a dimension, each with the axis on which it has that dimension.
pub fn variables_on<'a>(set: &'a Set, dimension: &'a str) -> impl Iterator<Item = (&'a str, usize)> {
    set.datasets()
        .filter_map(move |path| Some((path, set.dimensions_of(path).iter().position(|name| name == dimension)?)))
}

/// Whether a part defines all dimensions of a variable. Some codes define only those of which a rank has points.
pub fn has_dimensions_of(set: &Set, variable: &str, part: &Part) -> bool {
    set.dimensions_of(variable).iter().all(|name| part.dimensions.defined.contains_key(name))
}

/// The number at the end of a text, if it has the four or more digits that FMS and NEMO give a rank, and what precedes it.
pub fn split_rank(text: &str, separator: char) -> Option<(&str, i64)> {
    let (before, digits) = text.rsplit_once(separator)?;
    let is_rank = digits.len() >= 4 && digits.bytes().all(|byte| byte.is_ascii_digit());
    Some((before, digits.parse().ok().filter(|_| is_rank)?))
}

impl Decomposition<'_> {
    /// `owns` says whether the part at an index has a share of the decomposed variable at a path.
    pub fn recipe(&self, owns: impl Fn(&str, usize) -> bool) -> Result<Recipe> {
        self.recipe_beside_lists(&[], owns)
    }

    /// As [`Self::recipe`], but leaves the variables on `lists` to the caller. Those dimensions count things such as
    /// icebergs, of which each part has any number.
    pub fn recipe_beside_lists(&self, lists: &[&str], owns: impl Fn(&str, usize) -> bool) -> Result<Recipe> {
        let mut recipe = Recipe::default();
        for (&dimension, spans) in &self.spans {
            if let Some(Span { axis: Axis::Split { total: Some(total), .. }, .. }) = spans.iter().flatten().next() {
                recipe.dimension_lengths.insert(dimension.to_owned(), total.unsigned_abs());
            }
        }
        let is_in_list = |path: &str| self.set.dimensions_of(path).iter().any(|name| lists.contains(&name.as_str()));
        for path in self.set.datasets().filter(|path| !is_in_list(path)) {
            let is_cut = self.set.dimensions_of(path).iter().any(|name| self.spans.contains_key(name.as_str()));
            self.check_records(path, |index| !is_cut || owns(path, index))?;
            if is_cut {
                self.place(path, |index| owns(path, index), &mut recipe)?;
            }
        }
        Ok(recipe)
    }

    /// The plan would pass over a part with no record at all, and take its cells for land.
    fn check_records(&self, path: &str, owns: impl Fn(usize) -> bool) -> Result<()> {
        for (axis, name) in self.set.dimensions_of(path).iter().enumerate() {
            let has_records = |part: &Part| part.dimensions.defined.get(name).is_some_and(|found| found.is_unlimited);
            let owners = self.set.holders(path).filter(|&(index, part, _)| owns(index) && has_records(part));
            let counts = owners.filter_map(|(_, part, dataset)| Some((part, *dataset.shape.get(axis)?)));
            if let Some(((short, fewest), (long, most))) = counts.minmax_by_key(|count| count.1).into_option()
                && fewest < most
            {
                let error = short.conflict(format_args!("the number of records of {path}"), fewest, long, most);
                return Err(error.hint("is the run still writing, or did it stop in the middle of a record?"));
            }
        }
        Ok(())
    }

    fn place(&self, path: &str, owns: impl Fn(usize) -> bool, recipe: &mut Recipe) -> Result<()> {
        let (set, dimensions) = (self.set, self.set.dimensions_of(path));
        let spans = dimensions.iter().map(|name| self.spans.get(name.as_str())).collect_vec();
        let blocks = set.blocks(path, self.overlap, |index, part, dataset| {
            let locate = |axis: usize| {
                let (Some(spans), dimension) = (spans[axis], &dimensions[axis]) else { return Ok(Axis::Whole) };
                let span = spans[index].ok_or_else(|| {
                    part.fault(format_args!("it does not say where it lies along {dimension}, as other parts do"))
                })?;
                match dataset.shape.get(axis).copied().unwrap_or(0) {
                    found if i64::try_from(found) == Ok(span.length) => Ok(span.axis),
                    found => Err(part.fault(format_args!(
                        "{path} has {found} points along {dimension}, but the decomposition gives this part {}",
                        span.length
                    ))),
                }
            };
            owns(index).then(|| (0..dimensions.len()).map(locate).collect::<Result<Axes>>()).transpose()
        })?;

        // The hole that a part without the variable leaves would pass for land.
        let lacks = |&(index, part): &(usize, &Part)| {
            owns(index) && part.dataset(path).is_none_or(|dataset| dataset.is_empty() && !blocks.pieces.is_empty())
        };
        if let Some((_, part)) = set.parts.iter().enumerate().find(lacks) {
            recipe.evidence.report_loss(format_args!("{path} is missing from {part}"));
        }
        recipe.place(path, Placement::Blocks(blocks));
        Ok(())
    }
}
