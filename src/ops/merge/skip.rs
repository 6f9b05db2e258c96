//! Finds the sets that are left alone although nothing is wrong with them.

use std::path::PathBuf;

use itertools::Itertools;

use super::decision::MAY_GROW;
use super::set::SetMerge;
use crate::base::error::{Error, Result};
use crate::base::report::{Outcome, Report, Status};
use crate::base::team::{Phase, Team};
use crate::base::{progress, sys};
use crate::format::scan;
use crate::model::{PROVENANCE, Part};
use crate::ops::session::Session;

const NOT_INCLUDED: &str = "--include matches no object of this set";

/// Whether `--include` chooses among the sets.
pub fn selects_sets(run: &SetMerge) -> bool {
    run.surroundings.is_whole_run && !run.session.options.include.is_empty()
}

/// The report of a set that is to be left alone. This comes before planning, since such a set need not be sound: the
/// ranks of a running simulation may be one record apart.
pub fn check(run: &SetMerge, parts: &[Part]) -> Result<Option<Report>> {
    let (session, output) = (run.session, &run.set.output);
    let find_reason = || {
        let is_unmatched = selects_sets(run) && !parts.iter().any(|part| session.includes_any_of(part));
        let may_replace_live_file = !session.options.finished && output.exists();
        let companion = (is_unmatched || may_replace_live_file).then(|| session.companion(parts)).flatten();
        if is_unmatched && !companion.as_ref().is_some_and(|file| session.includes_any_of(file)) {
            return Some(NOT_INCLUDED.to_owned());
        }
        let companion = companion
            .filter(|file| sys::is_same_file(&file.path, output) && file.attribute("/", PROVENANCE).is_none())?;
        super::growth::may_grow(&parts.iter().chain([&companion]).collect_vec(), run.set, session)
            .then(|| format!("the merge would replace {companion}, and {MAY_GROW}"))
    };
    if parts.is_empty() {
        return Ok(None);
    }
    let reason = run.team.lead(Phase::Plan, || Ok(find_reason()))?;
    Ok(reason.map(|reason| Report {
        convention: session.conventions.detect(parts).map_or("", |convention| convention.name()).into(),
        parts: parts.len(),
        notes: vec![reason],
        ..Report::empty(output, Status::Skipped)
    }))
}

/// Refuses an `--include` that matches nothing in the whole run, which is most likely a typing error. `files` are all
/// inputs, and only the leader needs them.
pub fn require_a_match(outcomes: &[Outcome], files: &[PathBuf], session: &Session, team: Team) -> Result<()> {
    let reports = || outcomes.iter().map(|outcome| outcome.result.as_ref().ok());
    let is_unmatched = |report: Option<&Report>| report.is_some_and(|report| report.notes == [NOT_INCLUDED]);
    let is_done = |report: Option<&Report>| report.is_some_and(|report| report.status == Status::AlreadyMerged);
    if !reports().any(is_unmatched) || !reports().all(|report| is_unmatched(report) || is_done(report)) {
        return Ok(());
    }
    team.lead(Phase::Check, || {
        // The match may be in a set that was merged earlier, or in another shard.
        let done = outcomes.iter().filter(|outcome| is_done(outcome.result.as_ref().ok()));
        let elsewhere = if session.options.shard.is_some() { files } else { &[] };
        for file in done.map(|outcome| &outcome.output).chain(elsewhere) {
            progress::check(session.progress)?;
            if scan::one(file).is_ok_and(|part| session.includes_any_of(&part)) {
                return Ok(());
            }
        }
        Err(Error::usage("--include matches no object of any set"))
    })
}
