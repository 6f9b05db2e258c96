//! Finds the datasets that a layout says hold indices into another's rows.

use crate::convention::layout::Layout;
use crate::convention::{IndexTarget, Indices, Recipe, Set};
use crate::model::Datatype;

pub fn note(set: &Set, layout: &Layout, recipe: &mut Recipe) {
    for path in set.objects.paths() {
        let rule = &layout.rules[layout.rule_for(path)];
        let Some((target, (_, part, dataset))) = rule.indices_into.as_ref().zip(set.holders(path).next()) else {
            continue;
        };
        let target = Set::beside(path, target);
        let into = IndexTarget::Dataset(set.parts.iter().find_map(|part| part.follow(&target)).unwrap_or(target));
        // netCDF's conventions for meshes pad a cell that has fewer points with the fill value.
        let fill = || part.attribute(path, "_FillValue")?.wide_integers()?.first().copied();
        // An unsigned type stores -1 as its largest value, which TOML cannot spell for 64 bits.
        let stored = |mark: i64| match *dataset.datatype {
            Datatype::Integer { signed: false, bits } if mark < 0 && bits.size <= 8 => {
                i128::from(mark) + (1_i128 << (8 * bits.size))
            }
            _ => i128::from(mark),
        };
        let no_index = rule.no_index.map(stored).or_else(fill);
        recipe.hold_indices(path, Indices { into, base: rule.index_base, no_index, rows_are_counted: false });
    }
}
