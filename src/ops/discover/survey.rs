//! A quick look at a run for a reader, which proves each set only when it needs it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use super::inputs::Listing;
use super::skip::Skip;
use super::{FoundSet, finished, grouping, leftovers, nothing_matches, siblings};
use crate::base::error::Result;
use crate::base::names::RealFolders;
use crate::ops::session::Session;

pub struct Survey {
    /// Nothing is known yet of their siblings.
    pub sets: Vec<FoundSet>,
    /// The files in no set, and the merged files whose deleted parts a glob would have matched.
    pub others: Vec<PathBuf>,
    /// The deepest folder that holds all inputs.
    pub root: PathBuf,
}

pub fn survey(inputs: &[PathBuf], session: &Session) -> Result<Survey> {
    let listing = Listing::new(inputs, &session.workers)?;
    listing.faults.first().cloned().or(listing.absent.first().map(|file| nothing_matches(file))).map_or(Ok(()), Err)?;
    let (mut skip, mut real) = (Skip::new(&session.options.skip)?, RealFolders::default());
    let files = listing.named.iter().chain(&listing.found).unique_by(|file| real.path(file));
    let files = files.filter(|file| !skip.matches(file)).cloned().collect();
    let (sets, mut others) = grouping::group(files, session, &Path::to_owned)?;
    if listing.globs.iter().any(|glob| glob.matches_nothing) {
        let finished = finished::find(&listing, &[], &sets, session)?;
        finished.unmatched_globs.first().map_or(Ok(()), |glob| Err(nothing_matches(&glob.text)))?;
        others.extend(finished.outputs.into_iter().map(|(file, _)| file).filter(|file| !skip.matches(file)));
    }
    Ok(Survey { sets, others, root: listing.root() })
}

/// The set, with the field among `others` that proves it if it is particles.
pub fn with_witness(set: &FoundSet, others: &[Arc<FoundSet>], session: &Session) -> Result<FoundSet> {
    let mut sets = [set].into_iter().chain(others.iter().map(Arc::as_ref)).cloned().collect_vec();
    siblings::compare(&mut sets, &[], session)?;
    let mut proved = set.clone();
    proved.siblings.field_of_step = sets[0].siblings.field_of_step.take();
    Ok(proved)
}

/// Whether an HDF5 or netCDF file shows no sign of being a part.
pub fn is_whole_or_damaged(file: &Path, session: &Session) -> bool {
    leftovers::examine(vec![file.to_owned()], &[], session)
        .is_ok_and(|found| !found.passed_over.is_empty() && found.stray_parts.is_empty())
}
