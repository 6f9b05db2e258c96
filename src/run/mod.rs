//! Merges and verifies sets: the calls that the library offers, for one process or a team.

mod delete;
mod existing;
mod receipt;
mod set;
mod staging;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use set::SetRun;
#[cfg(feature = "mpi")]
pub use staging::remove_owned;
pub use staging::{Staged, abandon, remove_dead};

use crate::discover::{self, FoundRun, FoundSet};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::progress::Progress;
use crate::provenance::Provenance;
use crate::report::{Outcome, Report, Status};
use crate::session::Session;
use crate::team::{Phase, Team};
use crate::verify::Scope;
use crate::{names, scan};

/// A set below this size is over before several threads could share it well.
const SMALL_SET: u64 = 64 << 20;
/// Small sets spend much of their time waiting for their syncs.
const SETS_SYNCING_AT_ONCE: usize = 8;

pub fn merge(
    inputs: &[PathBuf],
    output: &Path,
    options: &Options,
    progress: &dyn Progress,
    team: Team,
) -> Result<Report> {
    let session = team.agree(Phase::Discover, || Session::new(options, progress))?;
    let set = team.lead(Phase::Discover, || {
        if options.output_dir.is_some() || options.shard.is_some() {
            return Err(Error::usage("--output-dir and --shard are for whole runs, and cannot go with one output"));
        }
        let set = discover::one_set(inputs, output, &session)?;
        remove_dead_files(std::slice::from_ref(&set), options);
        Ok(set)
    })?;
    if !options.dry_run {
        team.require_shared([set.output.as_path()])?;
    }
    SetRun { set: &set, session: &session, team }.merge()
}

pub fn merge_all(inputs: &[PathBuf], options: &Options, progress: &dyn Progress, team: Team) -> Result<Vec<Outcome>> {
    let session = team.agree(Phase::Discover, || Session::new(options, progress))?;
    let FoundRun { sets, passed_over, .. } = team.lead(Phase::Discover, || {
        discover::all_sets(inputs, &session).inspect(|run| remove_dead_files(&run.sets, options))
    })?;
    progress.passed_over(&passed_over);
    if !options.dry_run {
        team.require_shared(sets.iter().map(|set| set.output.as_path()))?;
    }
    progress.found(sets.len());
    if team.size() > 1 && sets.iter().filter(|set| !set.parts.is_empty()).count() < 2 * team.size() {
        return Ok(sets.iter().map(|set| run(set, &session, team)).collect());
    }
    let mine =
        sets.iter().sorted_by_key(|set| set.parts.is_empty()).skip(team.member()).step_by(team.size()).collect_vec();
    let mut outcomes = team.collect(Phase::Sets, || run_alone(&mine, &session))?;
    outcomes.sort_by_cached_key(|outcome| names::natural_order(&outcome.output));
    Ok(outcomes)
}

/// Runs small sets side by side with a thread each, and then the large ones in turn with all threads.
fn run_alone(sets: &[&FoundSet], session: &Session) -> Result<Vec<Outcome>> {
    let workers = &session.workers;
    let size = |set: &&FoundSet| {
        Ok(set
            .parts
            .first()
            .and_then(|part| part.metadata().ok())
            .map_or(0, |file| file.len())
            .saturating_mul(set.parts.len() as u64))
    };
    let (mut small, mut large) = (Vec::new(), Vec::new());
    for (set, size) in sets.iter().zip(workers.for_files(sets, size)?) {
        if size < SMALL_SET && sets.len() >= 2 * workers.cores { small.push(*set) } else { large.push(*set) }
    }
    let at_once =
        workers.threads().max(workers.threads_hiding(if session.options.no_sync { 1 } else { SETS_SYNCING_AT_ONCE }));
    let at_once =
        at_once.min(workers.descriptors / 16).min((workers.memory / (8 << 20)) as usize).clamp(1, small.len().max(1));
    let mut narrow = session.clone();
    narrow.workers = if at_once > 1 { workers.one_of(at_once) } else { workers.clone() };
    let mut outcomes = workers.map(at_once, &small, |set| Ok(run(set, &narrow, Team::default())))?;
    outcomes.extend(large.iter().map(|set| run(set, session, Team::default())));
    Ok(outcomes)
}

fn run(set: &FoundSet, session: &Session, team: Team) -> Outcome {
    let outcome =
        Outcome { output: set.output.clone(), result: team.guarded(|| SetRun { set, session, team }.merge()) };
    session.progress.finished(&outcome);
    outcome
}

fn remove_dead_files(sets: &[FoundSet], options: &Options) {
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
    let record = team.agree(Phase::Check, || {
        if merged.exists() { Ok(Provenance::read(merged).ok().flatten()) } else { scan::one(merged).map(|_| None) }
    })?;
    let mut options = record.as_ref().map_or_else(|| options.clone(), |record| options.or_shaped_as(&record.options));
    options.verify = true;
    options.allow_missing |= record.as_ref().is_some_and(|record| record.missing.reason.is_some());
    let whole = record.as_ref().filter(|record| record.proved_complete && !options.allow_missing);
    options.expect_parts = options.expect_parts.or(whole.map(|record| record.count() as u64));
    let session = team.agree(Phase::Discover, || Session::new(&options, progress))?;
    let set = team.lead(Phase::Discover, || discover::one_set(inputs, merged, &session))?;
    let name = record.map_or_else(|| names::file_name(merged), |record| record.output);
    let plan = Arc::new(session.plan(&set.parts, &name, &set.siblings, team)?);
    plan.refusal(&options).map_or(Ok(()), Err)?;
    progress.planned(plan.bytes() / team.size() as u64);
    SetRun { set: &set, session: &session, team }.verify(&plan, merged, Scope::Whole)?;
    let report = Provenance::new(&plan, merged, &session).report(merged, Status::Verified);
    Ok(Report { verified: true, seconds: started.elapsed().as_secs_f64(), ..report })
}
