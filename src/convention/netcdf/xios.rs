//! XIOS files with several grids. They lack `DOMAIN_*`: the root attributes `ibegin_G`, `ni_G`, `jbegin_G` and `nj_G`
//! give a server's box of each grid G.

use itertools::Itertools;

use super::decomposition::{Decomposition, Span, Spans, has_dimensions_of, integers};
use crate::base::error::Result;
use crate::convention::{Axis, Overlap, Recipe, Set};
use crate::model::Part;

/// Along x and then y, the attributes for the first index and for the length, without the name of their grid.
const BOX: [[&str; 2]; 2] = [["ibegin", "ni"], ["jbegin", "nj"]];

/// The grids of which a part has a box.
pub fn grids(part: &Part) -> impl Iterator<Item = &str> {
    let names = part.objects[0].attributes.iter().filter_map(|attribute| attribute.name.strip_prefix("ibegin_"));
    names.filter(|grid| BOX.as_flattened().iter().all(|key| part.attribute("/", &format!("{key}_{grid}")).is_some()))
}

pub fn describe(set: &Set) -> Result<Recipe> {
    let (mut spans, mut of_one_part) = (Spans::default(), Vec::new());
    for (grid, holder) in
        set.parts.iter().flat_map(|part| grids(part).map(move |grid| (grid, part))).unique_by(|found| found.0)
    {
        for (dimension, keys) in dimensions(holder, grid)?.into_iter().zip(BOX) {
            let [begin, length] = keys.map(|key| format!("{key}_{grid}"));
            spans.insert(dimension, along(set, &begin, &length)?);
            of_one_part.extend([begin, length]);
        }
    }
    // A server omits a grid of which it has nothing.
    let decomposition = Decomposition { set, spans, overlap: Overlap::Equal };
    let mut recipe = decomposition.recipe(|path, index| has_dimensions_of(set, path, &set.parts[index]))?;
    recipe.drop_attributes("/", &of_one_part.iter().map(String::as_str).collect_vec());
    recipe.evidence.code_gives_no_proof = true;
    Ok(recipe)
}

/// The paths of a grid's dimensions along x and y.
fn dimensions<'a>(part: &'a Part, grid: &str) -> Result<[&'a str; 2]> {
    let (defined, suffix) = (&part.dimensions.defined, format!("_{grid}"));
    let named = |stem: &str| Some(defined.get_key_value(&format!("/{stem}{suffix}"))?.0.as_str());
    // The user may choose other names. XIOS still appends the grid's, and defines x first.
    let renamed = || defined.keys().map(String::as_str).filter(|name| name.ends_with(&suffix)).next_tuple();
    let found = named("x").zip(named("y")).or(named("lon").zip(named("lat"))).or_else(renamed);
    found
        .map(Into::into)
        .ok_or_else(|| part.fault(format_args!("it has /@ibegin{suffix}, but no dimensions of the grid {grid}")))
}

fn along(set: &Set, begin: &str, length: &str) -> Result<Vec<Option<Span>>> {
    let extent =
        |part: &Part| -> Result<_> { Ok((integers::<1>(part, "/", begin)?[0], integers::<1>(part, "/", length)?[0])) };
    let extents: Vec<_> =
        set.parts.iter().map(|part| part.attribute("/", begin).map(|_| extent(part)).transpose()).try_collect()?;
    // XIOS 1 counts from 1, and a zoom starts anywhere. The lowest box shows where, unless a file before it is lost.
    let is_gapless = set.ranks.iter().copied().eq(0..set.ranks.len() as u64);
    let origin = extents.iter().flatten().map(|extent| extent.0).min().filter(|_| is_gapless).unwrap_or(0);
    let span = |(begin, length)| Span { axis: Axis::at(begin - origin, None), length };
    Ok(extents.into_iter().map(|extent| extent.map(span)).collect())
}
