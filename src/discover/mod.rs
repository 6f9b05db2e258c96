//! Finds the sets among the inputs, and names their outputs.

mod confirm;
mod inputs;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use inputs::Listing;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::h5::{Signature, signature};
use crate::model::{HashMap, HashSet};
use crate::names::{self, Name};
use crate::provenance::{self, Provenance};
use crate::session::Session;

/// The files of one dump, and the name of their merged file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FoundSet {
    #[serde(with = "crate::text::path")]
    pub output: PathBuf,
    /// Empty if only the merged file is left.
    #[serde(with = "crate::text::paths")]
    pub parts: Vec<PathBuf>,
    /// The most parts that any dump of the same series has.
    pub sibling_parts: usize,
    /// Why it cannot be merged, where the names already show that.
    pub fault: Option<Error>,
}

impl FoundSet {
    fn new(output: PathBuf, parts: Vec<PathBuf>) -> Self {
        Self { output, parts, sibling_parts: 0, fault: None }
    }
}

/// All inputs as one set. Of a folder, that is its one set, or else its HDF5 files.
pub fn one_set(inputs: &[PathBuf], output: &Path, session: &Session) -> Result<FoundSet> {
    let Listing { mut named, found, unmatched, .. } = Listing::new(inputs, &session.workers)?;
    if let Some(glob) = unmatched.iter().find(|name| inputs::is_glob(name)).filter(|_| !output.exists()) {
        return Err(nothing_matches(glob));
    }
    let mut set = FoundSet::new(output.to_owned(), Vec::new());
    if !found.is_empty() {
        let (sets, others) = confirm::group(found, session, &|_| output.to_owned())?;
        if sets.len() > 1 {
            let names = sets.keys().take(3).map(|output| output.display()).format(", ");
            let error =
                Error::usage(format_args!("the inputs hold {} sets ({names}), but one is needed here", sets.len()));
            return Err(error.hint("name the parts of one; to merge them all, leave out -o"));
        }
        let is_part =
            |path: &PathBuf| signature(path) != Signature::Other && !matches!(Provenance::read(path), Ok(Some(_)));
        named.extend(sets.into_values().next().unwrap_or_else(|| others.into_iter().filter(is_part).collect()));
    }
    // A rerun's glob may match what the first run wrote.
    let is_output = |path: &PathBuf| path.file_name() == output.file_name() && crate::sys::is_same_file(path, output);
    if named.iter().any(is_output) && matches!(Provenance::read(output), Ok(Some(_))) {
        named.retain(|path| !is_output(path));
    }
    set.parts = named;
    Ok(set)
}

/// Every set among the inputs, and every merged file whose parts are gone, in the order of their names.
pub fn all_sets(inputs: &[PathBuf], session: &Session) -> Result<Vec<FoundSet>> {
    let (options, listing) = (session.options, Listing::new(inputs, &session.workers)?);
    let root = listing.root();
    let target = |beside_parts: &Path| match &options.output_dir {
        Some(folder) => {
            let below = names::real_folder(beside_parts).strip_prefix(&root).map(Path::to_owned).unwrap_or_default();
            folder.join(below).join(beside_parts.file_name().unwrap_or_default())
        }
        None => beside_parts.to_owned(),
    };
    let tidy =
        |path: &PathBuf| path.components().filter(|step| *step != std::path::Component::CurDir).collect::<PathBuf>();
    let files = listing.named.iter().chain(&listing.found).map(tidy).unique().collect_vec();
    let (groups, mut others) = confirm::group(files, session, &target)?;
    let mut sets = groups
        .into_iter()
        .flat_map(|(beside_parts, parts)| split_collisions(target(&beside_parts), parts))
        .collect_vec();

    let finished = finished_outputs(&listing, &mut others, &sets, session)?;
    for name in &listing.unmatched {
        let glob = glob::Pattern::new(&provenance::file_name(name)).ok();
        let is_listed =
            |part: &str| part == provenance::file_name(name) || glob.as_ref().is_some_and(|glob| glob.matches(part));
        let is_in_set = sets.iter().any(|set| set.parts.contains(&tidy(name)));
        if !is_in_set && !finished.iter().any(|(_, record)| record.parts.iter().any(|part| is_listed(&part.0))) {
            sets.push(FoundSet { fault: Some(nothing_matches(name)), ..FoundSet::new(name.clone(), Vec::new()) });
        }
    }
    let series = |output: &Path| Name::new(output).skeleton();
    let counts = sets
        .iter()
        .map(|set| (series(&set.output), set.parts.len()))
        .chain(finished.iter().map(|(output, record)| (series(output), record.count())));
    let most: std::collections::HashMap<String, usize> = counts.into_grouping_map().max();
    sets.extend(finished.into_iter().map(|(output, _)| FoundSet::new(output, Vec::new())));
    if sets.is_empty() {
        let error = Error::incomplete(format_args!(
            "no set of parts was found in {}",
            inputs.iter().take(3).map(|input| input.display()).format(", ")
        ));
        return Err(error.hint(
            "-o FILE takes the inputs as one set and says what stands against it; --pattern says how parts are named",
        ));
    }
    sets.iter_mut().for_each(|set| set.sibling_parts = most.get(&series(&set.output)).copied().unwrap_or(0));
    mark_collisions(&mut sets);
    sets.sort_by_cached_key(|set| names::natural_order(&set.output));
    // By a hash, not by position: the listing changes while other shards merge and delete.
    let shard_of = |set: &FoundSet, count| {
        let real = names::real_folder(&set.output);
        let place =
            options.output_dir.as_ref().and_then(|folder| set.output.strip_prefix(folder).ok()).map(Path::to_owned);
        let place = place.unwrap_or_else(|| real.join(set.output.file_name().unwrap_or_default()));
        xxhash_rust::xxh3::xxh3_64(place.as_os_str().as_encoded_bytes()) % count
    };
    sets.retain(|set| options.shard.is_none_or(|shard| shard_of(set, shard.count) == shard.index));
    Ok(sets)
}

fn nothing_matches(input: &Path) -> Error {
    Error::incomplete(format_args!("no file matches {}", input.display())).about(input)
}

/// Parts that are named in different ways are different sets, even if their merged names are the same.
fn split_collisions(output: PathBuf, parts: Vec<PathBuf>) -> Vec<FoundSet> {
    let by_form = parts.into_iter().into_group_map_by(|part| Name::new(part).skeleton()).into_iter().sorted();
    by_form.map(|(_, parts)| FoundSet::new(output.clone(), parts)).collect()
}

fn mark_collisions(sets: &mut [FoundSet]) {
    let mut owners: HashMap<PathBuf, Vec<usize>> = HashMap::default();
    for (index, set) in sets.iter().enumerate() {
        owners.entry(set.output.clone()).or_default().push(index);
    }
    let mut faults = BTreeMap::new();
    for set in sets.iter() {
        for part in &set.parts {
            for &writer in owners.get(part).into_iter().flatten() {
                faults.insert(writer, format!("it is a part of {}", set.output.display()));
            }
        }
    }
    for rivals in owners.values().filter(|rivals| rivals.len() > 1) {
        let firsts =
            rivals.iter().filter_map(|&index| sets[index].parts.first()).map(|part| part.display()).join(" and ");
        faults.extend(rivals.iter().map(|&index| (index, format!("the sets of {firsts} would both have that name"))));
    }
    for (index, cause) in faults {
        let error =
            Error::new(ErrorKind::Output, format_args!("cannot write {}: {cause}", sets[index].output.display()));
        sets[index].fault = Some(error.hint("merge each by itself with -o"));
    }
}

/// The merged files among the inputs, or under the output folder, whose parts are gone.
fn finished_outputs(
    listing: &Listing,
    others: &mut Vec<PathBuf>,
    sets: &[FoundSet],
    session: &Session,
) -> Result<Vec<(PathBuf, Provenance)>> {
    let output_dir = session.options.output_dir.as_ref();
    // These listings only look for earlier outputs, so a folder that is not there holds none.
    match output_dir {
        Some(folder) => _ = inputs::walk(folder, inputs::DEEPEST_FOLDER, others),
        None => listing
            .unmatched
            .iter()
            .map(|name| inputs::fixed_folder(name))
            .unique()
            .for_each(|folder| _ = inputs::walk(&folder, 0, others)),
    }
    let real = |path: &Path| names::real_folder(path).join(path.file_name().unwrap_or_default());
    let mut seen: HashSet<PathBuf> = sets.iter().map(|set| real(&set.output)).collect();
    let candidates =
        others.iter().filter(|path| Name::new(path).has_hdf5_extension() || others.len() < 1000).collect_vec();
    let records = session.workers.for_files(&candidates, |path| Ok(Provenance::read(path).ok().flatten()))?;
    let root = listing.root();
    let is_from_inputs =
        |record: &Provenance| output_dir.is_none() || crate::text::to_path(&record.folder).starts_with(&root);
    let finished = candidates
        .into_iter()
        .zip(records)
        .filter_map(|(path, record)| Some((path.clone(), record.filter(is_from_inputs)?)));
    Ok(finished.filter(|(path, _)| seen.insert(real(path))).collect())
}
