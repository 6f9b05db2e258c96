//! GFDL's Flexible Modeling System: MOM, SIS and FV3. Each coordinate variable says how its dimension is cut.

mod cut;

use itertools::Itertools;

use super::decomposition::{Decomposition, Span, Spans, has_dimensions_of, integers, split_rank};
use super::{compressed, icebergs};
use crate::base::error::Result;
use crate::base::names;
use crate::convention::cutting::{FoundCutter, ReadWhole, Whole};
use crate::convention::{Axis, Convention, Edit, Identity, Overlap, ReadDataset, Recipe, Set};
use crate::model::Part;

pub const COUNT: &str = "NumFilesInSet";
pub const DECOMPOSITION: &str = "domain_decomposition";

pub struct Fms;

impl Convention for Fms {
    fn name(&self) -> &'static str {
        "fms"
    }

    fn recognises(&self, part: &Part) -> bool {
        // Lists without a count look the same once they are merged, so only the name shows a part.
        let is_list = || icebergs::is_of_fms(part) || compressed::dimensions(part).next().is_some();
        part.attribute("/", COUNT).is_some()
            || part.objects.iter().any(|object| object.attribute(DECOMPOSITION).is_some())
            || split_rank(&names::file_name(&part.path), '.').is_some() && is_list()
    }

    fn identify(&self, part: &Part, _: ReadDataset) -> Result<Identity> {
        Ok(Identity { rank: None, count: count(part)? })
    }

    fn wrote_whole(&self, file: &Part) -> bool {
        cut::is_of_fms(file)
    }

    fn cutter<'a>(&self, whole: &'a Whole<'a>, _: ReadWhole) -> Option<FoundCutter<'a>> {
        Some(cut::cutter(whole))
    }

    fn describe(&self, set: &Set) -> Result<Recipe> {
        let mut spans = Spans::default();
        for path in set.paths() {
            if set.parts.iter().any(|part| part.attribute(path, DECOMPOSITION).is_some()) {
                spans.insert(path, set.parts.iter().map(|part| span(part, path)).try_collect()?);
            }
        }
        // All tiles of a restart carry the checksum of the whole field, and nothing else tells its dumps apart.
        for path in set.datasets() {
            set.agreed(path, "checksum").map_err(|error| error.hint("the parts may be from different restarts"))?;
        }
        // In a symmetric domain, both neighbours write the staggered point between them.
        let decomposition = Decomposition { set, spans, overlap: Overlap::SharedPlane };
        // In regional output, a rank defines only the fields of which it has points, and only their axes.
        let is_regional = count(&set.parts[0])?.is_none();
        let owns = |path: &str, index: usize| !is_regional || has_dimensions_of(set, path, &set.parts[index]);
        let has_bergs = set.parts.iter().any(icebergs::is_of_fms);
        let land = land_dimensions(&decomposition)?;
        let lists = land.iter().copied().chain(has_bergs.then_some(icebergs::FMS_BERGS)).collect_vec();
        let mut recipe = decomposition.recipe_beside_lists(&lists, owns)?;
        land.iter().try_for_each(|dimension| compressed::place(set, dimension, &mut recipe))?;
        // On its unstructured grid, `fms2_io` states no count and numbers the files from 1.
        recipe.evidence.ranks_count_from_one = is_regional && !land.is_empty();
        recipe.evidence.code_gives_no_proof = is_regional && !lists.is_empty();
        if has_bergs {
            icebergs::place_fms(set, &mut recipe)?;
        }
        // Newer writers count the land tiles too.
        (recipe.evidence.omits_land, recipe.evidence.idle_ranks_write_no_file) = (true, true);

        decomposition.spans.keys().for_each(|dimension| recipe.edit(dimension, DECOMPOSITION, Edit::Drop));
        recipe.edit("/", COUNT, Edit::Drop);
        if let Some(name) = set.parts[0].attribute("/", "filename") {
            recipe.edit("/", "filename", Edit::Set(name.with_text(set.output_name)));
        }
        recipe.advice_on_loss = set.options.expect_parts.is_none().then(|| {
            "if the run left out land tiles, --expect-parts with the number of files that it wrote tells them from lost ones".into()
        });
        Ok(recipe)
    }
}

/// The compressed dimensions whose points are shared out among the parts.
fn land_dimensions<'a>(decomposition: &Decomposition<'a>) -> Result<Vec<&'a str>> {
    let (set, spans) = (decomposition.set, &decomposition.spans);
    let mut land = Vec::new();
    for dimension in set.parts.iter().flat_map(compressed::dimensions).unique() {
        // Beside tiled fields, each part may hold a whole list. Without them, equal lists are copies of one part.
        if spans.is_empty() || !spans.contains_key(dimension) && !compressed::is_replicated(set, dimension)? {
            land.push(dimension);
        }
    }
    Ok(land)
}

/// Regional output states 0, for "unknown".
fn count(part: &Part) -> Result<Option<i64>> {
    Ok(part.optional_integer("/", COUNT)?.filter(|&count| count != 0))
}

fn span(part: &Part, dimension: &str) -> Result<Option<Span>> {
    if part.attribute(dimension, DECOMPOSITION).is_none() {
        return Ok(None);
    }
    let [global_first, global_last, first, last] = integers(part, dimension, DECOMPOSITION)?;
    let axis = Axis::at(first - global_first, Some(global_last - global_first + 1));
    Ok(Some(Span { axis, length: last - first + 1 }))
}
