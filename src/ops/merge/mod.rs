//! Merges and verifies sets: the calls that the library offers, for one process or a team.

mod decision;
mod delete;
mod existing;
mod folders;
mod growth;
mod hard_links;
mod kept_scans;
mod links;
mod needs;
mod only_copy;
#[cfg(test)]
mod planted_faults;
mod receipt;
mod schedule;
mod set;
mod skip;
mod verify_run;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use folders::NamedFolders;
use itertools::Itertools;
use kept_scans::KeptScans;
use needs::NeededFiles;
use set::{SetMerge, Surroundings};
pub use verify_run::verify_all;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::names;
use crate::base::options::Options;
use crate::base::progress::Progress;
use crate::base::report::{Outcome, Report, Status};
use crate::base::staging::remove_dead;
use crate::base::team::{Phase, Team};
use crate::engine::verify::Scope;
use crate::ops::discover::{self, FoundRun, FoundSet};
use crate::ops::provenance::Provenance;
use crate::ops::session::Session;
use crate::ops::vtk;

pub fn merge(
    inputs: &[PathBuf],
    output: &Path,
    options: &Options,
    progress: &dyn Progress,
    team: Team,
) -> Result<Report> {
    let session = team.agree(Phase::Discover, || Session::new(options, progress))?;
    let mut scans = KeptScans::default();
    let (set, needs) = team.lead(Phase::Discover, || {
        if options.output_dir.is_some() || options.shard.is_some() {
            return Err(Error::usage("--output-dir and --shard are for whole runs, and cannot go with one output"));
        }
        let set = discover::one_set(inputs, output, &session)?;
        remove_stale_temporaries(std::slice::from_ref(&set), options);
        // A folder may hold other files beside the set.
        let folders = inputs.iter().filter(|input| options.delete_inputs && input.is_dir()).cloned().collect_vec();
        let files = if folders.is_empty() { Vec::new() } else { discover::find_sets(&folders, &session)?.files };
        let needs = NeededFiles::find(&files, std::slice::from_ref(&set), &mut scans, &session)?;
        Ok((set, needs))
    })?;
    if !options.dry_run {
        team.require_shared([set.output.as_path()])?;
    }
    let surroundings =
        &Surroundings { needs, scans, folders: NamedFolders::among(inputs, options), is_whole_run: false };
    SetMerge { set: &set, surroundings, session: &session, team }.merge()
}

pub fn merge_all(inputs: &[PathBuf], options: &Options, progress: &dyn Progress, team: Team) -> Result<Vec<Outcome>> {
    let session = team.agree(Phase::Discover, || Session::new(options, progress))?;
    let (mut files, mut scans) = (Vec::new(), KeptScans::default());
    let (FoundRun { sets, passed_over, .. }, needs) = team.lead(Phase::Discover, || {
        let mut run = discover::all_sets(inputs, &session)?;
        remove_stale_temporaries(&run.sets, options);
        files = std::mem::take(&mut run.files);
        let needs = NeededFiles::find(&files, &run.sets, &mut scans, &session)?;
        Ok((run, needs))
    })?;
    progress.passed_over(&passed_over);
    if !options.dry_run {
        team.require_shared(sets.iter().map(|set| set.output.as_path()))?;
    }
    progress.found(sets.len());
    let surroundings = Surroundings { needs, scans, folders: NamedFolders::among(inputs, options), is_whole_run: true };
    let outcomes = schedule::merge_sets(&sets, &surroundings, &session, team)?;
    skip::require_a_match(&outcomes, &files, &session, team)?;
    match options.vtk {
        true => team.lead(Phase::Publish, || Ok(vtk::add_to_run(outcomes, &session))),
        false => Ok(outcomes),
    }
}

fn remove_stale_temporaries(sets: &[FoundSet], options: &Options) {
    if !options.dry_run {
        sets.iter().map(|set| names::folder_of(&set.output)).unique().for_each(remove_dead);
    }
}

pub fn verify(
    merged: &Path,
    inputs: &[PathBuf],
    options: &Options,
    progress: &dyn Progress,
    team: Team,
) -> Result<Report> {
    let started = std::time::Instant::now();
    // Whatever keeps the file from being read shows below, as a difference.
    let record = team.agree(Phase::Check, || match Provenance::read(merged) {
        Err(error) if !merged.exists() => Err(error),
        Err(error) if error.is_io_failure() => Err(Error::new(ErrorKind::Output, error.message()).about(merged)),
        record => Ok(record.ok().flatten()),
    })?;
    let mut options = record.as_ref().map_or_else(|| options.clone(), |record| options.or_shaped_as(&record.options));
    options.verify = true;
    options.allow_missing |= record.as_ref().is_some_and(|record| record.missing.reason.is_some());
    let whole = record.as_ref().filter(|record| record.proved_complete && !options.allow_missing);
    options.expect_parts = options.expect_parts.or(whole.map(|record| record.count() as u64));
    let session = team.agree(Phase::Discover, || Session::new(&options, progress))?;
    let set = team.lead(Phase::Discover, || discover::one_set(inputs, merged, &session))?;
    let name = record.as_ref().map_or_else(|| names::file_name(merged), |record| record.output.clone());
    let plan = session.plan(&set.parts, &name, &set.siblings, team)?;
    let plan = links::rebased(plan, &record.map(|record| record.rebased_links).unwrap_or_default());
    let plan = Arc::new(crate::format::conversion::for_existing_file(plan, merged));
    plan.refusal(&options).map_or(Ok(()), Err)?;
    progress.planned(plan.bytes() / team.size() as u64);
    let run = SetMerge { set: &set, surroundings: &Surroundings::default(), session: &session, team };
    run.verify(&plan, merged, Scope::Whole)?;
    let report = Provenance::new(&plan, merged, &session).report(merged, Status::Verified);
    Ok(Report { verified: true, seconds: started.elapsed().as_secs_f64(), ..report })
}
