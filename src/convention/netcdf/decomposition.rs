//! Places every variable, given where each part lies along the dimensions that are cut.

use itertools::Itertools;

use super::dimensions::{self, Variable};
use super::flags;
use crate::convention::{Axes, Axis, Edit, Overlap, Placement, Recipe, Set};
use crate::error::Result;
use crate::model::{Array, IndexMap, Part};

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
    /// Every part is there, so cells that none holds are land.
    pub masked: bool,
}

/// Whether the set has as many parts as they state, and as the user expects.
pub fn is_counted(set: &Set, stated: i64) -> bool {
    let found = set.parts.len() as u64;
    u64::try_from(stated) == Ok(found) && set.options.expect_parts.is_none_or(|expected| expected == found)
}

/// An attribute of exactly `N` integers. They are kept to 32 bits, as netCDF's `int`, so sums of them cannot overflow.
pub fn integers<const N: usize>(part: &Part, object: &str, name: &str) -> Result<[i64; N]> {
    let values = part.integers(object, name)?;
    let fitting = <[i64; N]>::try_from(&values[..]).ok().filter(|all| all.iter().all(|&n| i32::try_from(n).is_ok()));
    fitting.ok_or_else(|| part.fault(format_args!("{object}@{name} is {values:?}, not {N} integers of 32 bits")))
}

impl Decomposition<'_> {
    /// `owns` says whether the part at an index has a share of a decomposed variable.
    pub fn recipe(&self, owns: impl Fn(&Variable, usize) -> bool) -> Result<Recipe> {
        let mut recipe = Recipe { masked: self.masked, ..Recipe::default() };
        let paths = self.set.paths().into_iter().filter(|path| !self.set.selector.exclude.cover(path));
        let variables: Vec<_> = paths.filter_map(|path| Variable::find(self.set, path).transpose()).try_collect()?;
        flags::check_included(self.set.selector, &variables)?;
        dimensions::settle_ids(self.set, &variables, &mut recipe);
        for variable in variables {
            let path = variable.path;
            let spans = variable.dimensions.iter().map(|name| self.spans.get(name).map(Vec::as_slice)).collect_vec();
            let is_cut = spans.iter().any(Option::is_some);
            flags::follow(self.set.selector, &variable, is_cut, &mut recipe)?;
            if self.set.selector.placement(path).is_some() {
                continue;
            }
            // The plan lets text differ, but values in other units or from another epoch must not be joined.
            self.set.agreed(path, "units")?;
            self.check_records(&variable, |index| !is_cut || owns(&variable, index))?;
            if is_cut {
                self.place(&variable, &spans, |index| owns(&variable, index), &mut recipe)?;
            }
        }
        Ok(recipe)
    }

    /// The plan would pass over a part with no record at all, and take its cells for land.
    fn check_records(&self, variable: &Variable, owns: impl Fn(usize) -> bool) -> Result<()> {
        let &Variable { path, part, dataset, .. } = variable;
        let is_records = |axis: &usize| dimensions::is_unlimited(dataset, *axis) && !dimensions::is_bare(part, path);
        for axis in (0..dataset.shape.len()).filter(is_records) {
            let owners = self.set.holders(path).filter(|holder| owns(holder.0));
            let counts = owners.filter_map(|(_, part, dataset)| Some((part, *dataset.shape.get(axis)?)));
            if let Some(((short, fewest), (long, most))) = counts.minmax_by_key(|count| count.1).into_option()
                && fewest < most
            {
                let error = short.conflict(format_args!("the number of records of {path}"), fewest, long, most);
                return Err(error.hint(
                    "the run is still writing, or stopped in the middle of a record; `ncks -d` cuts the parts to the records that all have",
                ));
            }
        }
        Ok(())
    }

    /// `spans` has an entry for each axis of the variable.
    fn place(
        &self,
        variable: &Variable,
        spans: &[Option<&[Option<Span>]>],
        owns: impl Fn(usize) -> bool,
        recipe: &mut Recipe,
    ) -> Result<()> {
        let (set, path) = (self.set, variable.path);
        let blocks = set.blocks(path, self.overlap, |index, part, dataset| {
            let locate = |(axis, spans): (usize, &Option<&[Option<Span>]>)| {
                let (Some(spans), dimension) = (spans, variable.dimensions[axis]) else { return Ok(Axis::Whole) };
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
            owns(index).then(|| spans.iter().enumerate().map(locate).collect::<Result<Axes>>()).transpose()
        })?;

        // Behind a mask, a part that lacks the variable would pass for land.
        let lacks = |&(index, part): &(usize, &Part)| {
            owns(index) && part.dataset(path).is_none_or(|dataset| dataset.is_empty() && !blocks.pieces.is_empty())
        };
        if self.masked
            && let Some((_, part)) = set.parts.iter().enumerate().find(lacks)
        {
            recipe.shortfall.get_or_insert_with(|| format!("{path} is missing from {part}"));
        }
        match variable.part.attribute(path, "NAME").zip(blocks.shape.first()) {
            Some((name, &length)) if dimensions::is_bare(variable.part, path) => {
                recipe.edit(path, "NAME", Edit::Set(name.with_text(&dimensions::bare_name(length))));
            }
            // Masks and restart fields name no missing value. The codes' own tools give them zeros on land, and
            // netCDF's default of 1e37 would crash the model that reads them. A coordinate stays missing.
            _ => {
                let land =
                    (self.masked && variable.dimensions != [path]).then(|| Array::zero(&variable.dataset.datatype));
                recipe.fills.extend(variable.missing_value().or(land).map(|fill| (path.to_owned(), fill)));
            }
        }
        recipe.place(path, Placement::Blocks(blocks));
        Ok(())
    }
}
