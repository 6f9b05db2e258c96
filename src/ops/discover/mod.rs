//! Finds the sets among the inputs, and names their outputs.

mod clocks;
mod damaged;
mod evidence;
mod family;
mod finished;
mod grouping;
mod inputs;
mod leftovers;
mod rank_folders;
mod siblings;
mod skip;
mod survey;
mod tile_folders;

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

pub use clocks::is_clock;
pub use damaged::damaged_files;
pub use inputs::Listing;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
pub use siblings::step_key;
pub use skip::Skip;
pub use survey::{Survey, is_whole_or_damaged, survey, with_witness};

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::names::{self, Numbering, RealFolders};
use crate::base::{text, words};
use crate::format::{Signature, root_attribute, signature};
use crate::model::{HashMap, HashSet, VIEW_OF};
use crate::ops::provenance::Provenance;
use crate::ops::session::Session;
use crate::plan::Siblings;

/// The files of one dump, and the name of their merged file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FoundSet {
    #[serde(with = "crate::base::text::path")]
    pub output: PathBuf,
    /// Empty if only the merged file is left.
    #[serde(with = "crate::base::text::paths")]
    pub parts: Vec<PathBuf>,
    pub siblings: Siblings,
    /// Where to find the newest dump of its series in its folder, unless it is that dump: a part, then the output.
    #[serde(with = "crate::base::text::paths")]
    pub newest_of_series: Vec<PathBuf>,
    /// Why it cannot be merged, where discovery already shows that.
    pub fault: Option<Error>,
}

/// What the inputs of a whole run hold.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FoundRun {
    pub sets: Vec<FoundSet>,
    /// Every file among the inputs, in a set or not, and in any shard. Only the leader of a team has this list.
    #[serde(skip)]
    pub files: Vec<PathBuf>,
    /// The HDF5 and netCDF files that are neither in a set nor merged from one.
    #[serde(with = "crate::base::text::paths")]
    pub passed_over: Vec<PathBuf>,
    /// How many of `sets` are only errors about files that declare themselves parts but belong to no set.
    pub stray_parts: usize,
    /// How many of `files` were left alone for `--skip`.
    pub skipped: usize,
    /// The deepest folder that holds all inputs.
    #[serde(with = "crate::base::text::path")]
    pub root: PathBuf,
}

impl FoundSet {
    pub fn new(output: PathBuf, parts: Vec<PathBuf>) -> Self {
        Self { output, parts, siblings: Siblings::default(), newest_of_series: Vec::new(), fault: None }
    }

    /// Stands for an input that yields nothing, so that it fails the run but does not stop it.
    fn failed(error: Error) -> Self {
        let input = error.file().map(Path::to_owned).unwrap_or_default();
        Self { fault: Some(error), ..Self::new(input, Vec::new()) }
    }
}

/// Takes all inputs as one set. A folder stands for the one set in it, or for all its HDF5 files if it has no set.
pub fn one_set(inputs: &[PathBuf], output: &Path, session: &Session) -> Result<FoundSet> {
    let Listing { mut named, mut found, globs, folders, faults, .. } = Listing::new(inputs, &session.workers)?;
    faults.into_iter().next().map_or(Ok(()), Err)?;
    let mut skip = Skip::new(&session.options.skip)?;
    if output.exists() && skip.matches(output) {
        return Err(output_is_skipped(output));
    }
    named.retain(|file| !skip.matches(file) && !is_view(file));
    found.retain(|file| !skip.matches(file) && !is_view(file));
    // On a rerun, a glob may match the output, or nothing since its parts have been deleted.
    let record = Provenance::read(output).ok().flatten();
    let merged = record.as_ref().map(Provenance::file_names).unwrap_or_default();
    if let Some(glob) =
        globs.iter().find(|glob| glob.matches_nothing && !merged.iter().any(|name| glob.matches_name(name)))
    {
        return Err(nothing_matches(&glob.text));
    }
    if !found.is_empty() {
        let (mut sets, others) = grouping::group(found, session, &|_| output.to_owned())?;
        if sets.len() > 1 {
            let names = sets.iter().take(3).map(|set| set.output.display()).format(", ");
            let message = format!("the inputs hold {} sets ({names}), but one is needed here", sets.len());
            return Err(Error::usage(message).hint("name the parts of one; `h5stitch merge` without -o takes them all"));
        }
        if sets.is_empty() {
            let is_part = |path: &PathBuf| signature(path) != Signature::Other && !Provenance::is_in(path);
            named.extend(others.into_iter().filter(is_part));
        } else {
            let real = &mut RealFolders::default();
            let taken: HashSet<PathBuf> = named.iter().map(|file| real.path(file)).collect();
            let others = others.into_iter().filter(|file| !taken.contains(&real.path(file))).collect();
            session.progress.passed_over(&leftovers::examine(others, &sets, session)?.passed_over);
            named.append(&mut sets[0].parts);
        }
    }
    if record.is_some() {
        named.retain(|path| path.file_name() != output.file_name() || !crate::base::sys::is_same_file(path, output));
    }
    // With no part left, only the place of the inputs shows that this output is theirs. The run may have been moved.
    if let Some(record) = record.filter(|_| !named.iter().any(|part| part.exists())) {
        let first = record.parts.first().map(|part| text::to_path(&record.folder).join(text::to_path(&part.name)));
        let known_places = [first.unwrap_or_default(), names::real_folder(output)];
        let of_globs = globs.iter().flat_map(|glob| &glob.folders);
        let places =
            folders.iter().chain(of_globs).map(PathBuf::as_path).chain(named.iter().map(|part| names::folder_of(part)));
        if !places.dedup().map(names::real).any(|place| known_places.iter().any(|known| known.starts_with(&place))) {
            return Err(no_set(inputs).hint(format_args!("{} was merged from {}", output.display(), record.folder)));
        }
    }
    Ok(FoundSet::new(output.to_owned(), named))
}

/// As [`one_set`], with the name that the merged file would have beside its parts.
pub fn named_set(inputs: &[PathBuf], session: &Session) -> Result<FoundSet> {
    let parts = one_set(inputs, Path::new(""), session)?.parts;
    let first = parts.first().ok_or_else(|| no_set(inputs))?;
    let name = names::Name::new(first);
    if evidence::ends_in_count_and_rank(&name) {
        return Ok(FoundSet::new(name.without_rank(&name.numbers[name.numbers.len() - 2..]), parts));
    }
    let numbering = Numbering::find(&parts.iter().map(PathBuf::as_path).collect_vec(), session.pattern.as_deref());
    let unnumbered = || if parts.len() == 1 { first.clone() } else { first.with_file_name("merged.h5") };
    Ok(FoundSet::new(numbering.map_or_else(unnumbered, |numbering| numbering.merged_name()), parts))
}

/// As [`find_sets`], but there must be one, and only this shard's are returned.
pub fn all_sets(inputs: &[PathBuf], session: &Session) -> Result<FoundRun> {
    let (options, mut run) = (session.options, find_sets(inputs, session)?);
    if run.sets.is_empty() {
        let advice =
            "-o FILE takes the inputs as one set and says what stands against it; --pattern says how parts are named";
        session.progress.passed_over(&run.passed_over);
        let skipped = (run.skipped > 0).then(|| format!("--skip matches {}", words::count(run.skipped, "file")));
        return Err(skipped.iter().fold(no_set(inputs), Error::hint).hint(advice));
    }
    // Sets are dealt out by a hash and not by position, since the listing changes while other shards merge and delete.
    if let Some(shard) = options.shard {
        let real = &mut RealFolders::default();
        run.sets.retain(|set| {
            let below = options.output_dir.as_ref().and_then(|folder| set.output.strip_prefix(folder).ok());
            let place = below.map_or_else(|| real.path(&set.output), Path::to_owned);
            xxhash_rust::xxh3::xxh3_64(place.as_os_str().as_encoded_bytes()) % shard.count == shard.index
        });
    }
    Ok(run)
}

/// Every set among the inputs, and every merged file whose parts are gone, in the order of their names.
pub fn find_sets(inputs: &[PathBuf], session: &Session) -> Result<FoundRun> {
    let listing = Listing::new(inputs, &session.workers)?;
    let mirror = session.options.output_dir.as_ref().map(|folder| (folder, listing.root()));
    let output_path = |beside_parts: &Path| {
        let Some((folder, root)) = &mirror else { return beside_parts.to_owned() };
        let below = names::real_folder(beside_parts).strip_prefix(root).map(Path::to_owned).unwrap_or_default();
        let output = folder.join(below).join(beside_parts.file_name().unwrap_or_default());
        let is_numbered = session.options.as_file_0 && output.extension().is_some_and(|extension| extension == "hdf5");
        if is_numbered { output.with_extension("0.hdf5") } else { output }
    };
    let tidy = |path: &PathBuf| path.components().filter(|step| *step != Component::CurDir).collect::<PathBuf>();
    let real = &mut RealFolders::default();
    let files = listing.named.iter().chain(&listing.found).map(tidy).unique_by(|path| real.path(path)).collect_vec();
    let mut skip = Skip::new(&session.options.skip)?;
    let (skipped, wanted): (Vec<PathBuf>, Vec<PathBuf>) = files.iter().cloned().partition(|file| skip.matches(file));
    let (sets_beside_parts, mut others) = grouping::group(wanted, session, &output_path)?;
    let mut sets = sets_beside_parts.clone();
    for set in &mut sets {
        let beside_parts = std::mem::take(&mut set.output);
        set.output = output_path(&beside_parts);
        // A merge replaces or deletes the companion file, which has the name of the output beside the parts.
        if let Some(file) = [&set.output, &beside_parts].into_iter().find(|file| skip.matches(file) && file.exists()) {
            set.fault = Some(output_is_skipped(file));
        }
    }
    mark_collisions(&mut sets, real);

    let in_no_set: HashSet<&PathBuf> = others.iter().filter(|_| !listing.absent.is_empty()).collect();
    let absent = listing.absent.iter().filter(|name| in_no_set.contains(&tidy(name))).collect_vec();
    let finished = finished::find(&listing, &others, &sets, session)?;
    siblings::compare(&mut sets, &finished.outputs, session)?;

    let outputs = sets.iter().map(|set| &set.output).chain(finished.outputs.iter().map(|(output, _)| output));
    let outputs: HashSet<PathBuf> = outputs.map(|output| real.path(output)).collect();
    others.retain(|file| !outputs.contains(&real.path(file)));
    let leftovers = leftovers::examine(others, &sets_beside_parts, session)?;

    // A merged file whose parts are skipped must not pass for one whose parts are gone.
    let skipped: HashSet<PathBuf> = skipped.iter().map(|file| real.path(file)).collect();
    let has_skipped_part = |record: &Provenance| {
        let mut parts = record.parts.iter().map(|part| text::to_path(&record.folder).join(text::to_path(&part.name)));
        !skipped.is_empty() && parts.any(|part| skipped.contains(&part))
    };
    let done = finished.outputs.iter().filter(|(output, record)| !skip.matches(output) && !has_skipped_part(record));
    sets.extend(done.map(|(output, _)| FoundSet::new(tidy(output), Vec::new())));

    let unmatched = absent.into_iter().chain(finished.unmatched_globs.iter().map(|glob| &glob.text));
    let stray_parts = leftovers.stray_parts.len();
    let faults = unmatched.map(|input| nothing_matches(input)).chain(listing.faults.iter().cloned());
    sets.extend(faults.chain(leftovers.stray_parts).map(FoundSet::failed));
    sets.sort_by_cached_key(|set| names::natural_order(&set.output));
    sets.iter().for_each(|set| log::debug!("{} is made from {} of the inputs", set.output.display(), set.parts.len()));
    Ok(FoundRun {
        sets,
        files,
        passed_over: leftovers.passed_over,
        stray_parts,
        skipped: skipped.len(),
        root: listing.root(),
    })
}

/// Whether `--vtk` wrote the file. On a rerun, the glob or the folder of the parts may hold it.
fn is_view(file: &Path) -> bool {
    file.extension().is_some_and(|end| end == "vtkhdf") && matches!(root_attribute(file, VIEW_OF), Ok(Some(_)))
}

fn output_is_skipped(file: &Path) -> Error {
    Error::new(ErrorKind::Output, format_args!("--skip matches {}, but not the parts of its set", file.display()))
        .about(file)
        .hint("skip the parts as well, or neither")
}

fn nothing_matches(input: &Path) -> Error {
    Error::incomplete(format_args!("no file matches {}", input.display())).about(input)
}

fn no_set(inputs: &[PathBuf]) -> Error {
    let (first, more) =
        (inputs.iter().take(3).map(|input| input.display()), if inputs.len() > 3 { ", ..." } else { "" });
    Error::incomplete(format_args!("no set of parts was found in {}{more}", first.format(", ")))
}

/// Refuses the sets whose output would be another set's output, or one of its parts.
fn mark_collisions(sets: &mut [FoundSet], real: &mut RealFolders) {
    let mut writers: HashMap<PathBuf, Vec<usize>> = HashMap::default();
    for (index, set) in sets.iter().enumerate() {
        writers.entry(real.path(&set.output)).or_default().push(index);
    }
    let mut faults = BTreeMap::new();
    for (set, part) in sets.iter().flat_map(|set| set.parts.iter().map(move |part| (set, part))) {
        for &writer in writers.get(&real.path(part)).into_iter().flatten() {
            faults.insert(writer, format!("it is a part of {}", set.output.display()));
        }
    }
    for claimants in writers.values().filter(|claimants| claimants.len() > 1) {
        let firsts = claimants.iter().take(2).map(|&index| sets[index].parts[0].display()).join(" and ");
        faults
            .extend(claimants.iter().map(|&index| (index, format!("the sets of {firsts} would both have that name"))));
    }
    for (index, cause) in faults {
        let error =
            Error::new(ErrorKind::Output, format_args!("cannot write {}: {cause}", sets[index].output.display()));
        sets[index].fault = Some(error.hint("merge each by itself with -o"));
    }
}
