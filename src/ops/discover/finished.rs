//! Finds the merged files whose parts are gone, so that a rerun can tell "all done" from "nothing there".

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::FoundSet;
use super::inputs::{Glob, Listing};
use crate::base::error::Result;
use crate::base::names::{self, Name, RealFolders};
use crate::base::{progress, text};
use crate::model::{HashMap, HashSet};
use crate::ops::provenance::Provenance;
use crate::ops::session::Session;

/// Among more files than this, only those that are named like HDF5 or netCDF files are opened.
const MOST_FILES_OF_ANY_NAME: usize = 1000;

pub struct Finished<'a> {
    pub outputs: Vec<(PathBuf, Provenance)>,
    /// The globs that match no file, and none that was merged either.
    pub unmatched_globs: Vec<&'a Glob>,
}

/// `others` are the inputs that are in no set.
pub fn find<'a>(
    listing: &'a Listing,
    others: &[PathBuf],
    sets: &[FoundSet],
    session: &Session,
) -> Result<Finished<'a>> {
    let real = &mut RealFolders::default();
    let mut seen: HashSet<PathBuf> = sets.iter().map(|set| real.path(&set.output)).collect();
    let nearby = nearby_files(listing, session.options.output_dir.as_deref());
    let files = others.iter().map(|path| (path.clone(), true)).chain(nearby.into_iter().map(|path| (path, false)));
    let mut files = files.filter(|(path, _)| seen.insert(real.path(path))).collect_vec();
    if files.len() > MOST_FILES_OF_ANY_NAME {
        files.retain(|(path, _)| Name::new(path).suggests_hdf5_or_netcdf());
    }
    let read =
        |(path, _): &(PathBuf, bool)| progress::check(session.progress).map(|()| Provenance::read(path).ok().flatten());
    let records = session.workers.for_files(&files, read)?;

    let folders: HashSet<PathBuf> = listing.folders.iter().map(|folder| names::real(folder)).collect();
    let mut globs: HashMap<PathBuf, Vec<usize>> = HashMap::default();
    for (index, glob) in listing.globs.iter().enumerate() {
        glob.folders.iter().for_each(|folder| globs.entry(names::real(folder)).or_default().push(index));
    }
    // The globs that would match a part if it were still there. The run may have been moved since.
    let globs_of = |output_folder: &Path, record: &Provenance, part: &str| {
        let (recorded, beside_output) =
            (text::to_path(&record.folder).join(text::to_path(part)), output_folder.join(text::to_path(part)));
        let places = [Some(recorded), session.options.output_dir.is_none().then_some(beside_output)];
        let tried = places.iter().flatten().filter_map(|part| globs.get(part.parent()?)).flatten().copied();
        tried.filter(|&glob| listing.globs[glob].matches_name(part.rsplit('/').next().unwrap_or(part))).collect_vec()
    };
    let mut is_unmatched = listing.globs.iter().map(|glob| glob.matches_nothing).collect_vec();
    let mut outputs = Vec::new();
    for ((path, is_input), record) in files.into_iter().zip(records) {
        let Some(record) = record else { continue };
        let matching = record.parts.first().map(|first| globs_of(real.folder_of(&path), &record, &first.name));
        let matching = matching.unwrap_or_default();
        matching.iter().for_each(|&glob| is_unmatched[glob] = false);
        if is_input
            || !matching.is_empty()
            || text::to_path(&record.folder).ancestors().any(|above| folders.contains(above))
        {
            outputs.push((path, record));
        }
    }
    // Only the first part of each record was tried so far, but a glob may match only later ranks.
    if is_unmatched.contains(&true) {
        for (path, record) in &outputs {
            let folder = real.folder_of(path);
            record
                .parts
                .iter()
                .flat_map(|part| globs_of(folder, record, &part.name))
                .for_each(|glob| is_unmatched[glob] = false);
        }
    }
    let unmatched_globs = listing
        .globs
        .iter()
        .zip(is_unmatched)
        .filter_map(|(glob, is_unmatched)| is_unmatched.then_some(glob))
        .collect();
    Ok(Finished { outputs, unmatched_globs })
}

/// The files in the places where outputs of these inputs would be.
fn nearby_files(listing: &Listing, output_dir: Option<&Path>) -> Vec<PathBuf> {
    if let Some(folder) = output_dir {
        return Listing::files_in(folder, true);
    }
    let of_globs = listing.globs.iter().flat_map(|glob| &glob.folders).map(PathBuf::as_path);
    // The parts in `id3` or `h_s1` are merged one level up.
    let is_numbered = |folder: &&Path| {
        folder.as_os_str().as_encoded_bytes().iter().rfind(|&&byte| byte != b'/').is_some_and(u8::is_ascii_digit)
    };
    let above = of_globs
        .clone()
        .chain(listing.folders.iter().map(PathBuf::as_path))
        .filter(is_numbered)
        .filter_map(Path::parent);
    of_globs.chain(above).unique().flat_map(|folder| Listing::files_in(folder, false)).collect()
}
