//! Writes deleted parts again, from their merged file and its undo record.

mod search;
mod set;

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::base::error::{Error, Result, caught};
use crate::base::names::{self, RealFolders};
use crate::base::options::Options;
use crate::base::progress::Progress;
use crate::base::report::{Outcome, Report, Status};
use crate::base::workers::Workers;
use crate::ops::discover::Listing;
use search::Found;

pub fn restore(inputs: &[PathBuf], options: &Options, progress: &dyn Progress) -> Result<Vec<Outcome>> {
    options.check()?;
    let workers = &Workers::new(options);
    let listing = Listing::new(inputs, workers)?;
    if let Some(fault) = listing.faults.first() {
        return Err(fault.clone());
    } else if let Some(glob) = listing.globs.iter().find(|glob| glob.matches_nothing) {
        return Err(Error::incomplete(format_args!("no file matches {}", glob.text.display())));
    }
    let named = listing.named.iter().map(|file| Found { merged: file.clone(), warning: None });
    let (found, real) = (search::in_folders(&listing, workers, progress)?, &mut RealFolders::default());
    let mut files = named.chain(found).unique_by(|file| real.path(&file.merged)).collect_vec();
    files.sort_by_cached_key(|file| names::natural_order(&file.merged));
    if files.iter().all(|file| file.warning.is_some()) {
        let error = Error::incomplete("no merged file with an undo record is among the inputs");
        let hint = files.iter().find_map(|file| Some(format!("{}: {}", file.merged.display(), file.warning.as_ref()?)));
        return Err(hint.into_iter().fold(error, Error::hint));
    }
    progress.found(files.len());
    let root = listing.root();
    let restore_one = |Found { merged, warning }| {
        let below_root =
            |top: &PathBuf| top.join(names::real_folder(&merged).strip_prefix(&root).unwrap_or(Path::new("")));
        let folder = options.output_dir.as_ref().map(below_root);
        let set = set::SetRestore { merged: &merged, folder: folder.as_deref(), options, workers, progress };
        let result = match warning {
            Some(warning) => Ok(Report { warnings: vec![warning], ..Report::empty(&merged, Status::Skipped) }),
            None => caught(|| set.run()),
        };
        let outcome = Outcome { output: merged, result };
        progress.finished(&outcome);
        outcome
    };
    Ok(files.into_iter().map(restore_one).collect())
}
