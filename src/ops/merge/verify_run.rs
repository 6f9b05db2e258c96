//! Verifies every merged file of a run whose parts are still there, and accounts for the rest.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::only_copy::Deletion;
use crate::base::error::{Error, Result};
use crate::base::names::{self, RealFolders};
use crate::base::options::Options;
use crate::base::progress::{self, Progress};
use crate::base::report::{Outcome, Report, Status};
use crate::base::team::{Phase, Team};
use crate::base::text;
use crate::model::HashSet;
use crate::ops::discover::{self, FoundSet};
use crate::ops::provenance::{self, Provenance};
use crate::ops::session::Session;
use crate::ops::undo::Shelf;

/// What is to be done about one merged file, or about a set that has none.
#[derive(Serialize, Deserialize)]
struct Task {
    #[serde(with = "crate::base::text::path")]
    merged: PathBuf,
    action: Action,
}

#[derive(Serialize, Deserialize)]
enum Action {
    CompareWith(#[serde(with = "crate::base::text::paths")] Vec<PathBuf>),
    Leave { reason: String, report: Box<Report> },
    Fail(Error),
}

#[derive(Serialize, Deserialize)]
struct Agenda {
    tasks: Vec<Task>,
    #[serde(with = "crate::base::text::paths")]
    passed_over: Vec<PathBuf>,
}

pub fn verify_all(inputs: &[PathBuf], options: &Options, progress: &dyn Progress, team: Team) -> Result<Vec<Outcome>> {
    let session = team.agree(Phase::Discover, || Session::new(options, progress))?;
    let Agenda { tasks, passed_over } = team.lead(Phase::Discover, || Agenda::new(inputs, &session))?;
    progress.passed_over(&passed_over);
    if tasks.is_empty() {
        return Err(Error::incomplete("no merged file is among the inputs, so nothing was verified"));
    }
    progress.found(tasks.len());
    let compares_any = tasks.iter().any(|task| matches!(task.action, Action::CompareWith(_)));
    let options = &Options { output_dir: None, skip: Vec::new(), ..options.clone() };
    let finish = |Task { merged, action }| {
        let result = match action {
            Action::CompareWith(parts) => team.guarded(|| super::verify(&merged, &parts, options, progress, team)),
            Action::Leave { reason, report } if compares_any => {
                Ok(Report { warnings: vec![format!("not checked: {reason}")], notes: Vec::new(), ..*report })
            }
            // A call that has compared nothing must not pass for a success.
            Action::Leave { reason, .. } => Err(cannot_be_checked(&merged, &reason)),
            Action::Fail(error) => Err(error),
        };
        let outcome = Outcome { output: merged, result };
        progress.finished(&outcome);
        outcome
    };
    Ok(tasks.into_iter().map(finish).collect())
}

impl Agenda {
    fn new(inputs: &[PathBuf], session: &Session) -> Result<Self> {
        let run = discover::find_sets(inputs, session)?;
        let damaged = discover::damaged_files(&run, session)?;
        let examine = |set: &FoundSet| progress::check(session.progress).map(|()| action_for_merged_file(set));
        let actions = session.workers.for_files(&run.sets, examine)?;

        // Discovery does not know the parts of a file that was merged under another name, or with placement flags.
        let real = &mut RealFolders::default();
        let compared = actions.iter().flat_map(|action| match action {
            Some(Action::CompareWith(parts)) => &parts[..],
            _ => &[],
        });
        let accounted: HashSet<PathBuf> =
            compared.chain(damaged.iter().map(|set| &set.output)).map(|file| real.path(file)).collect();
        let mut is_accounted = |file: &PathBuf| accounted.contains(&real.path(file));
        let fail = |set: &FoundSet| Task { merged: set.output.clone(), action: Action::Fail(why_unchecked(set)) };
        let mut tasks = damaged.iter().map(fail).collect_vec();
        for (set, action) in run.sets.iter().zip(actions) {
            // The set of a stray part has that file in place of an output.
            let files = if set.parts.is_empty() { std::slice::from_ref(&set.output) } else { &set.parts };
            let action =
                action.or_else(|| (!files.iter().all(&mut is_accounted)).then(|| Action::Fail(why_unchecked(set))));
            tasks.extend(action.map(|action| Task { merged: set.output.clone(), action }));
        }
        tasks.sort_by_cached_key(|task| names::natural_order(&task.merged));
        Ok(Self { tasks, passed_over: run.passed_over.into_iter().filter(|file| !is_accounted(file)).collect() })
    }
}

/// `None` if the set has no file that h5stitch may have merged.
fn action_for_merged_file(set: &FoundSet) -> Option<Action> {
    let record = match Provenance::read(&set.output) {
        Ok(record) => record?,
        Err(_) if set.parts.is_empty() && set.fault.is_some() || set.output.symlink_metadata().is_err() => return None,
        Err(error) if set.parts.is_empty() => return Some(Action::Fail(error)),
        // The comparison tells a damaged file from one that is out of reach.
        Err(_) => return Some(Action::CompareWith(set.parts.clone())),
    };
    let were_deleted = Deletion::of(&record, &set.output) == Deletion::Presumed;
    let parts = remaining_parts(set, &record, were_deleted);
    let reason = match parts.len() {
        0 if were_deleted => "its parts were deleted".into(),
        0 => format!("its parts are neither beside it nor in {}", record.folder),
        left if were_deleted && left < record.count() => {
            format!("its parts were deleted, except for {left} of {}", record.count())
        }
        _ => return Some(Action::CompareWith(parts)),
    };
    Some(Action::Leave { reason, report: record.report(&set.output, Status::Unchecked).into() })
}

/// Parts that no merged file holds are the only copy of their data. A script that deletes the parts of a run once it is
/// verified must stop at them.
fn why_unchecked(set: &FoundSet) -> Error {
    let reason = match &set.fault {
        Some(fault) => return fault.clone(),
        None if set.output.exists() => "it exists, but h5stitch did not merge it",
        None => "its parts have not been merged",
    };
    cannot_be_checked(&set.output, reason).hint("merge the set, or leave it out with --skip")
}

fn cannot_be_checked(merged: &Path, reason: &str) -> Error {
    Error::incomplete(format_args!("{} cannot be checked: {reason}", merged.display())).about(merged)
}

/// The parts that lie with the merged file come first, so that a copy of a run is not checked against the original.
fn remaining_parts(set: &FoundSet, record: &Provenance, were_deleted: bool) -> Vec<PathBuf> {
    let found = set.parts.iter().filter(|part| part.exists()).cloned().collect_vec();
    if !found.is_empty() {
        return found;
    }
    let recorded_in = |folder: &Path| {
        let ranked = record.parts.iter().filter(|part| part.rank.is_some());
        let paths = ranked.map(|part| folder.join(text::to_path(&part.name)));
        // The merged file may have the name of a part in another folder, as with --as-file-0.
        paths.filter(|path| path.exists() && !Provenance::is_in(path)).collect_vec()
    };
    let beside = recorded_in(names::folder_of(&set.output));
    if !beside.is_empty() {
        return beside;
    }
    let mut original = recorded_in(&text::to_path(&record.folder));
    if were_deleted && !original.is_empty() {
        // Another simulation may since have written files of the same names there.
        let restored = Shelf::of(record, &set.output).restored();
        let merged: HashSet<&String> = record.parts.iter().map(|part| &part.fingerprint).collect();
        original.retain(|part| {
            let stamp = part.metadata().map(|file| provenance::fingerprint((&file).into()));
            stamp.is_ok_and(|stamp| merged.contains(&stamp) || restored.contains_key(&stamp))
        });
    }
    original
}
