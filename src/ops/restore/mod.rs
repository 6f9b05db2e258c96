//! Writes deleted parts again, from their merged file and its undo record.

mod set;

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::base::error::{Error, Result, caught};
use crate::base::names::{self, RealFolders};
use crate::base::options::Options;
use crate::base::progress::{self, Progress};
use crate::base::report::Outcome;
use crate::base::workers::Workers;
use crate::format::{Signature, signature};
use crate::ops::discover::Listing;
use crate::ops::provenance::Provenance;
use crate::ops::undo::Shelf;

pub fn restore(inputs: &[PathBuf], options: &Options, progress: &dyn Progress) -> Result<Vec<Outcome>> {
    options.check()?;
    let workers = &Workers::new(options);
    let listing = Listing::new(inputs, workers)?;
    if let Some(fault) = listing.faults.first() {
        return Err(fault.clone());
    } else if let Some(glob) = listing.globs.iter().find(|glob| glob.matches_nothing) {
        return Err(Error::incomplete(format_args!("no file matches {}", glob.text.display())));
    }
    let is_wanted = |file: &PathBuf| progress::check(progress).map(|()| has_deleted_parts(file));
    let wanted = workers.for_files(&listing.found, is_wanted)?;
    let found = listing.found.iter().zip(wanted).filter_map(|(file, is_wanted)| is_wanted.then_some(file));
    let real = &mut RealFolders::default();
    let mut files = listing.named.iter().chain(found).unique_by(|file| real.path(file)).collect_vec();
    if files.is_empty() {
        return Err(Error::incomplete("no merged file whose parts were deleted is among the inputs"));
    }
    files.sort_by_cached_key(|file| names::natural_order(file));
    progress.found(files.len());
    let root = listing.root();
    let restore_one = |merged: &PathBuf| {
        let folder = match &options.output_dir {
            Some(top) => top.join(names::real_folder(merged).strip_prefix(&root).unwrap_or(Path::new(""))),
            None => Shelf::home_of(merged),
        };
        let result = caught(|| set::SetRestore { merged, folder: &folder, options, workers, progress }.run());
        let outcome = Outcome { output: merged.clone(), result };
        progress.finished(&outcome);
        outcome
    };
    Ok(files.into_iter().map(restore_one).collect())
}

/// Whether a file that was found in a folder calls for a restore, or for an error because none is possible.
fn has_deleted_parts(file: &Path) -> bool {
    match (signature(file) != Signature::Other).then(|| Provenance::read(file)) {
        Some(Ok(Some(provenance))) => {
            provenance.deletes_parts == Some(true) || Shelf::of(&provenance, file).shows_deletion()
        }
        Some(Ok(None)) => false,
        None | Some(Err(_)) => Shelf::has_record_named_after(file),
    }
}
