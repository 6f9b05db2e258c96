//! NEMO, and the XIOS server that writes its diagnostics. Root attributes give each part's box, as (x, y).

use itertools::Itertools;

use super::decomposition::{Decomposition, Spans, integers};
use super::halos::{self, Subdomain};
use super::{icebergs, xios};
use crate::base::error::Result;
use crate::convention::{Convention, Edit, Identity, Overlap, ReadDataset, Recipe, Set};
use crate::model::{Array, Part};

pub const COUNT: &str = "DOMAIN_number_total";
const FIRST: &str = "DOMAIN_position_first";
const IDS: &str = "DOMAIN_dimensions_ids";
/// These describe one part, as does every `DOMAIN_*`. The last four are XIOS's.
const OF_ONE_PART: [&str; 6] = ["file_name", "associate_file", "ibegin", "ni", "jbegin", "nj"];
/// Each XIOS server stamps its own file.
const OF_ONE_SERVER: [&str; 2] = ["timeStamp", "uuid"];

pub struct Nemo;

impl Convention for Nemo {
    fn name(&self) -> &'static str {
        "nemo"
    }

    fn recognises(&self, part: &Part) -> bool {
        part.attribute("/", FIRST).is_some()
            || xios::grids(part).next().is_some()
            || icebergs::rank_of_nemo_trajectories(part).is_some()
    }

    fn identify(&self, part: &Part, _: ReadDataset) -> Result<Identity> {
        if let Some(rank) = icebergs::rank_of_nemo_trajectories(part) {
            return Ok(Identity { rank: Some(rank), count: None });
        }
        if has_several_grids(part) {
            return Ok(Identity::default());
        }
        Ok(Identity { rank: Some(part.integer("/", "DOMAIN_number")?), count: Some(part.integer("/", COUNT)?) })
    }

    fn describe(&self, set: &Set) -> Result<Recipe> {
        let first = &set.parts[0];
        if set.parts.iter().all(|part| icebergs::rank_of_nemo_trajectories(part).is_some()) {
            let mut recipe = Recipe::default();
            recipe.evidence.code_gives_no_proof = true;
            icebergs::place_nemo(set, &mut recipe)?;
            return Ok(recipe);
        }
        let mut recipe =
            if set.parts.iter().all(has_several_grids) { xios::describe(set)? } else { describe_one_grid(set)? };
        // NEMO's count leaves out the subdomains that are all land. XIOS counts all its servers, although only those
        // with data write a file.
        recipe.evidence.omits_land = true;
        recipe.evidence.idle_ranks_write_no_file = first.attribute("/", "ibegin").is_some();

        let names = first.objects[0].attributes.iter().map(|attribute| attribute.name.as_str());
        recipe.drop_attributes("/", &names.filter(|name| name.starts_with("DOMAIN_")).collect_vec());
        recipe.drop_attributes("/", &OF_ONE_PART);
        OF_ONE_SERVER.iter().for_each(|name| recipe.edit("/", name, Edit::Lowest));
        for path in set.datasets() {
            for (name, sign) in [("valid_min", 1.0), ("valid_max", -1.0)] {
                if let Some(bound) = least(set, path, name, sign) {
                    // The bound says nothing of a part that lacks it, and readers would mask that part's values.
                    let is_in_all = set.holders(path).all(|(_, part, _)| part.attribute(path, name).is_some());
                    recipe.edit(path, name, if is_in_all { Edit::Set(bound.clone()) } else { Edit::Drop });
                }
            }
        }
        Ok(recipe)
    }
}

fn has_several_grids(part: &Part) -> bool {
    part.attribute("/", FIRST).is_none() && xios::grids(part).next().is_some()
}

fn describe_one_grid(set: &Set) -> Result<Recipe> {
    let boxes: Vec<[Subdomain; 2]> = set.parts.iter().map(extents).try_collect()?;
    let has_halos = boxes.as_flattened().iter().any(Subdomain::has_halo);
    let along = |axis: usize| {
        let mut extents = boxes.iter().map(|extents| extents[axis].clone()).collect_vec();
        if has_halos {
            halos::correct(&mut extents);
        }
        extents.iter().map(|extent| Some(extent.span())).collect()
    };
    let spans = Spans::from_iter(cut_dimensions(&set.parts[0])?.into_iter().zip([along(0), along(1)]));
    let has_bergs = set.parts.iter().any(icebergs::is_nemo_restart);
    let lists = Vec::from_iter(has_bergs.then_some(icebergs::NEMO_BERGS));
    let mut recipe = Decomposition { set, spans, overlap: Overlap::Equal }.recipe_beside_lists(&lists, |_, _| true)?;
    recipe.evidence.positions_need_all_parts = has_halos;
    if has_bergs {
        icebergs::place_nemo(set, &mut recipe)?;
    }
    Ok(recipe)
}

/// The paths of the dimensions along x and y.
fn cut_dimensions(part: &Part) -> Result<[&str; 2]> {
    // A tool that copies a part may renumber its dimensions and leave the ids stale, so NEMO's own names go first.
    let named = ["/x", "/y"];
    if named.iter().all(|path| part.dimensions.length(path).is_some()) {
        return Ok(named);
    }
    let (ids, paths) = (integers::<2>(part, "/", IDS)?, &part.dimensions.defined);
    match ids.map(|id| Some(paths.get_index(usize::try_from(id - 1).ok()?)?.0.as_str())) {
        [Some(x), Some(y)] if x != y => Ok([x, y]),
        _ => Err(part.fault(format_args!("/@{IDS} is {ids:?}, which are not two of its {} dimensions", paths.len()))),
    }
}

fn extents(part: &Part) -> Result<[Subdomain; 2]> {
    let pair = |name| integers::<2>(part, "/", name);
    let (total, first, last) = (pair("DOMAIN_size_global")?, pair(FIRST)?, pair("DOMAIN_position_last")?);
    let (low, high) = (pair("DOMAIN_halo_size_start")?, pair("DOMAIN_halo_size_end")?);
    Ok([0, 1].map(|n| Subdomain {
        stored: first[n] - 1..last[n],
        owned: first[n] - 1 + low[n]..last[n] - high[n],
        total: total[n],
    }))
}

/// The copy of an attribute whose number is the least when multiplied by `sign`.
fn least<'a>(set: &Set<'a>, path: &str, name: &str, sign: f64) -> Option<&'a Array> {
    let copies = set.parts.iter().filter_map(|part| part.attribute(path, name));
    let numbers = copies.filter_map(|copy| Some((copy, sign * copy.floats()?.into_iter().exactly_one().ok()?)));
    numbers.filter(|(_, number)| !number.is_nan()).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(copy, _)| copy)
}
