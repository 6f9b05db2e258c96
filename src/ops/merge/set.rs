//! Decides whether one set is merged anew, resumed or left alone.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::decision::Decision;
use super::delete::Verified;
use super::existing::{self, Existing, Merged};
use super::folders::NamedFolders;
use super::hard_links::HardLinks;
use super::kept_scans::KeptScans;
use super::needs::NeededFiles;
use super::only_copy::Deletion;
use super::write::Prepared;
use super::{growth, links, skip};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::report::Report;
use crate::base::team::{Phase, Team};
use crate::base::{names, progress};
use crate::engine::verify::{self, PartDigests, Scope, Verifier};
use crate::format::conversion;
use crate::model::{PROVENANCE, Part, Stamp};
use crate::ops::discover::FoundSet;
use crate::ops::provenance::Provenance;
use crate::ops::session::Session;
use crate::ops::vtk;
use crate::plan::Plan;

/// What the other inputs of the command mean for a set.
#[derive(Default)]
pub struct Surroundings {
    pub needs: NeededFiles,
    /// Only the leader of a team has any.
    pub scans: KeptScans,
    pub folders: NamedFolders,
    /// False if the command names one output.
    pub is_whole_run: bool,
}

pub struct SetMerge<'a> {
    pub set: &'a FoundSet,
    pub surroundings: &'a Surroundings,
    pub session: &'a Session<'a>,
    pub team: Team<'a>,
}

impl SetMerge<'_> {
    pub fn merge(&self) -> Result<Report> {
        let started = Instant::now();
        let is_deleting = self.session.options.delete_inputs;
        loop {
            let watched = if is_deleting && self.team.leads() { &self.set.parts[..] } else { &[] };
            let hard_links = HardLinks::of(watched, &self.session.workers);
            let result = self.attempt(&hard_links);
            // A part seems to have changed when another job deletes a hard link to it.
            let may_have_changed = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Incomplete);
            if !(is_deleting && may_have_changed && self.team.lead(Phase::Check, || Ok(hard_links.are_fewer()))?) {
                let report = Report { seconds: started.elapsed().as_secs_f64(), ..result? };
                return match self.session.options.vtk {
                    true => self.team.lead(Phase::Publish, || vtk::add_to_file(report, self.session)),
                    false => Ok(vtk::warn_of_earlier_view(report)),
                };
            }
        }
    }

    fn attempt(&self, hard_links: &HardLinks) -> Result<Report> {
        if let Some(fault) = &self.set.fault {
            let may_be_skipped = skip::selects_sets(self) && !self.set.parts.is_empty();
            let parts = may_be_skipped.then(|| self.scan(&self.set.parts).ok()).flatten();
            let skipped = parts.map(|parts| skip::check(self, &parts)).transpose()?.flatten();
            return skipped.ok_or_else(|| fault.clone());
        }
        let examine = || {
            self.team.lead(Phase::Check, || {
                progress::check(self.session.progress).and_then(|()| existing::examine(self.set, self.session))
            })
        };
        let (mut result, mut parts_left) = match examine()? {
            Existing::Merged(merged) => (self.resume(&merged, hard_links), merged.parts.len()),
            existing => {
                let mut is_ours = false;
                let result = self.merge_anew(&existing, hard_links, &mut is_ours);
                (result, if is_ours { self.set.parts.len() } else { usize::MAX })
            }
        };
        // Another job on the same set may have published it or deleted parts in the meantime.
        while result.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::Output | ErrorKind::Incomplete))
            && let Ok(Existing::Merged(merged)) = examine()
            && merged.parts.len() < parts_left
        {
            (result, parts_left) = (self.resume(&merged, hard_links), merged.parts.len());
        }
        result
    }

    fn name(&self) -> String {
        names::file_name(&self.set.output)
    }

    fn scan(&self, parts: &[PathBuf]) -> Result<Vec<Part>> {
        let kept = (self.team.size() == 1).then(|| self.surroundings.scans.take(parts, &self.session.workers));
        kept.flatten().map_or_else(|| self.session.scan(parts, &self.name(), self.team), Ok)
    }

    /// Finishes with a set whose output exists.
    fn resume(&self, merged: &Merged, hard_links: &HardLinks) -> Result<Report> {
        let (mut report, &Merged { ref parts, untouched, scope, deletion, .. }) = (merged.report.clone(), merged);
        let (session, team, output) = (self.session, self.team, &self.set.output);
        let options = session.options;
        if parts.is_empty() || untouched && (options.dry_run || !options.verify && !options.delete_inputs) {
            return Ok(report);
        }
        let plan = session.plan_scanned(self.scan(parts)?, &self.name(), &self.set.siblings, team)?;
        let record = team.agree(Phase::Plan, || {
            Provenance::read(output)?.ok_or_else(|| existing::refusal(output, ", and has just been replaced", false))
        })?;
        let plan = conversion::for_existing_file(links::rebased(plan, &record.rebased_links), output);
        if scope == Scope::Whole {
            session.require_whole(&plan)?;
            report.proved_complete |= plan.proved;
            report.notes.clone_from(&plan.notes);
            // If an earlier --expect-parts proved the set, the warning that a proof is lacking would be wrong.
            if plan.proved == report.proved_complete {
                report.warnings.clone_from(&plan.warnings);
            }
        }
        let decision = self.judge_deletion(&plan, scope, report.proved_complete)?;
        let plan = Arc::new(plan);
        if !untouched && scope == Scope::Whole && deletion != Deletion::Presumed {
            let old = team.agree(Phase::Verify, || verify::scan_merged(output, output))?;
            if record.first_unlike(&plan).is_none() && growth::has_only_gained_records(&plan, &old, session, team)? {
                let prepared = Prepared { plan, rebased_links: record.rebased_links, decision };
                return self.write(prepared, &Existing::Outgrown, hard_links, &mut false);
            }
        }
        if let Some(Decision::Keep(reason)) = &decision {
            report.notes.push(reason.clone());
            if untouched && !options.verify {
                return Ok(report);
            }
        }
        let will_delete = decision == Some(Decision::Delete) && !options.dry_run;
        session.progress.planned((plan.bytes() + self.bytes_to_record(&plan, will_delete)) / team.size() as u64);
        let explain = |error: Error| match (error.kind(), scope) {
            (ErrorKind::Mismatch, _) if !untouched => {
                let reason = ", and its parts have been rewritten since it was merged";
                existing::refusal(output, reason, deletion != Deletion::Never).hint(error.message())
            }
            (ErrorKind::Mismatch, Scope::Remains { was_verified: false }) => error
                .hint("it has changed, or what is left of the set is too little to place")
                .hint("no part was deleted"),
            _ => error,
        };
        let stamp = self.verify(&plan, output, scope).map_err(explain)?;
        report.verified = true;
        if will_delete {
            report.undo_bytes = self.record_undo(&plan, output, &record)?;
            let verified = Verified { output, stamp, record: &record, scope };
            report.deleted = team.lead(Phase::Publish, || self.delete(&plan, verified, hard_links))?;
        }
        Ok(report)
    }

    /// Merges a set that has no output of its own yet, unless it is to be left alone.
    fn merge_anew(&self, existing: &Existing, hard_links: &HardLinks, is_published: &mut bool) -> Result<Report> {
        let (session, team, output) = (self.session, self.team, &self.set.output);
        let parts = self.scan(&self.set.parts)?;
        if let Some(skipped) = skip::check(self, &parts)? {
            return Ok(skipped);
        }
        let plan = session.plan_scanned(parts, &self.name(), &self.set.siblings, team)?;
        let rebased_links = team.agree(Phase::Plan, || Ok(links::to_rebase(&plan, output)))?;
        let plan = conversion::for_new_file(links::rebased(plan, &rebased_links), session.options);
        let decision = session.require_whole(&plan).and_then(|()| self.judge_deletion(&plan, Scope::Whole, false));
        let decision = decision.map_err(|error| match existing {
            Existing::Other { reason, whole_parts: Some(_), .. } => {
                error.hint(format_args!("{} exists{reason}", output.display()))
            }
            _ => error,
        })?;
        self.write(Prepared { plan: Arc::new(plan), rebased_links, decision }, existing, hard_links, is_published)
    }

    /// Compares a file, which is or will be the output, with the planned parts. Returns which file that was.
    pub fn verify(&self, plan: &Arc<Plan>, file: &Path, scope: Scope) -> Result<Stamp> {
        self.verify_with(None, plan, file, scope)
    }

    /// As [`Self::verify`], where the parts may have been digested already.
    pub fn verify_with(
        &self,
        of_parts: Option<&PartDigests>,
        plan: &Arc<Plan>,
        file: &Path,
        scope: Scope,
    ) -> Result<Stamp> {
        let (workers, progress, name) = (&self.session.workers, self.session.progress, self.set.output.as_path());
        let merged = self.team.agree(Phase::Verify, || verify::scan_merged(file, name))?;
        let record = merged.attribute("/", PROVENANCE).and_then(|value| Provenance::of(value, name).ok());
        let recorded_by_rank = &record.iter().flat_map(|record| record.differing.keys().cloned()).collect();
        Verifier { plan, merged: &merged, name, scope, recorded_by_rank, workers, progress }
            .run(of_parts, self.team)?;
        let record = record.as_ref().filter(|_| scope == Scope::Whole);
        let Some(attribute) = record.and_then(|record| record.first_unlike(plan)) else { return Ok(merged.stamp) };
        let message = format!("{} differs from its parts: {attribute} is not as it records by rank", name.display());
        Err(Error::new(ErrorKind::Mismatch, message).about(name))
    }
}
