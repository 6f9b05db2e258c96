//! Finds the files of a run that are in no set and cannot be read. Each may be a merged file, and the only copy of its
//! data.

use std::path::PathBuf;

use itertools::Itertools;

use super::{FoundRun, FoundSet, Skip};
use crate::base::error::{Error, Result};
use crate::base::names::{self, RealFolders};
use crate::base::progress;
use crate::format::{Signature, signature};
use crate::model::HashSet;
use crate::ops::provenance::Provenance;
use crate::ops::session::Session;
use crate::ops::undo::Shelf;

/// Each such file as the output of a set without parts, whose fault is why it cannot be read.
pub fn damaged_files(run: &FoundRun, session: &Session) -> Result<Vec<FoundSet>> {
    let (real, mut skip) = (&mut RealFolders::default(), Skip::new(&session.options.skip)?);
    let in_sets: HashSet<PathBuf> =
        run.sets.iter().flat_map(|set| set.parts.iter().chain([&set.output])).map(|file| real.path(file)).collect();
    let others = run.files.iter().filter(|file| !in_sets.contains(&real.path(file)) && !skip.matches(file));
    let examine = |&file: &&PathBuf| {
        progress::check(session.progress)?;
        let may_be_merged = |_: &Error| {
            signature(file) != Signature::Other
                || file.extension().is_some_and(|extension| names::is_extension(&extension.to_string_lossy()))
                || Shelf::has_record_named_after(file)
        };
        let error = Provenance::read(file).err().filter(may_be_merged);
        Ok(error.map(|error| FoundSet { fault: Some(error), ..FoundSet::new(file.clone(), Vec::new()) }))
    };
    Ok(session.workers.for_files(&others.collect_vec(), examine)?.into_iter().flatten().collect())
}
