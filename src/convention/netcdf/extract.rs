//! UCLA ROMS's extract files: values along lines of points, such as the boundaries of a child grid. A rank defines
//! only the lines that cross it, and each variable says which stretch of its line it holds.

use super::decomposition::{Span, Spans, integers};
use crate::base::error::Result;
use crate::convention::{Axis, Recipe, Set};
use crate::model::Part;

/// The first point of the stretch from 1, the number of its points, and that of the whole line's.
const STRETCH: [&str; 3] = ["start", "count", "dsize"];

/// The variables of a part that lie on a line, each with the dimension along that line.
pub fn variables(part: &Part) -> impl Iterator<Item = (&str, &str)> {
    let on_lines = part.entries().filter(|(_, object)| STRETCH.iter().all(|name| object.attribute(name).is_some()));
    on_lines.filter_map(|(path, _)| Some((path, part.dimensions.of(path).last()?.as_str())))
}

/// Where each part lies along each line. There are none in other files.
pub fn lines<'a>(set: &Set<'a>) -> Result<Spans<'a>> {
    let mut lines = Spans::default();
    for (index, part) in set.parts.iter().enumerate() {
        for (path, line) in variables(part) {
            let [start, count, size] = STRETCH.map(|name| integers::<1>(part, path, name).map(|[number]| number));
            let span = Span { axis: Axis::at(start? - 1, Some(size?)), length: count? };
            let known = lines.entry(line).or_insert_with(|| vec![None; set.parts.len()])[index].get_or_insert(span);
            if (known.axis, known.length) != (span.axis, span.length) {
                return Err(
                    part.fault(format_args!("{path} states another stretch of {line} than the variables before it"))
                );
            }
        }
    }
    Ok(lines)
}

pub fn complete(set: &Set, recipe: &mut Recipe) {
    set.parts.iter().flat_map(variables).for_each(|(path, _)| recipe.drop_attributes(path, &STRETCH));
    // A line may leave the grid, and a short one lies in one part alone.
    (recipe.evidence.omits_land, recipe.evidence.checks_own_datasets) = (true, true);
}
