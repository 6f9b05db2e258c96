//! Takes one set from its names to a published file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;

use super::delete::{self, Verified};
use super::existing::{self, Existing, Merged};
use super::folders::NamedFolders;
use super::hard_links::HardLinks;
use super::kept_scans::KeptScans;
use super::needs::Needs;
use super::only_copy::{self, Deletion};
use super::verdict::{self, Facts, Verdict};
use super::{growth, links, skip};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::options::Size;
use crate::base::report::{Report, Status};
use crate::base::staging::{self, Staged};
use crate::base::team::{Phase, Team};
use crate::base::{names, progress, sys, text};
use crate::engine::copy::Copier;
use crate::engine::gather::{Gather, ReadPath};
use crate::engine::verify::{self, Scope, Verifier};
use crate::format::Output;
use crate::model::{PROVENANCE, Part, Stamp};
use crate::ops::discover::FoundSet;
use crate::ops::provenance::{Provenance, RebasedLink};
use crate::ops::session::Session;
use crate::plan::Plan;

/// What the other inputs of the command mean for a set.
#[derive(Default)]
pub struct Surroundings {
    pub needs: Needs,
    /// Only the leader of a team has any.
    pub scans: KeptScans,
    pub folders: NamedFolders,
    /// False if the command names one output.
    pub is_whole_run: bool,
}

/// A whole set that is ready to be written.
struct Prepared {
    plan: Arc<Plan>,
    rebased_links: BTreeMap<String, RebasedLink>,
    /// `None` without `--delete-inputs`.
    verdict: Option<Verdict>,
}

pub struct SetRun<'a> {
    pub set: &'a FoundSet,
    pub surroundings: &'a Surroundings,
    pub session: &'a Session<'a>,
    pub team: Team<'a>,
}

impl SetRun<'_> {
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
                return result.map(|report| Report { seconds: started.elapsed().as_secs_f64(), ..report });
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
        // Another job on the same set may have published it, or deleted parts, under our hands.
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
        let plan = links::rebased(plan, &record.rebased_links);
        if scope == Scope::Whole {
            session.require_whole(&plan)?;
            report.proved_complete |= plan.proved;
            report.notes.clone_from(&plan.notes);
            // If an earlier --expect-parts proved the set, the warning that a proof is lacking would be wrong.
            if plan.proved == report.proved_complete {
                report.warnings.clone_from(&plan.warnings);
            }
        }
        let verdict = self.judge_deletion(&plan, scope, report.proved_complete)?;
        let plan = Arc::new(plan);
        if !untouched && scope == Scope::Whole && deletion != Deletion::Presumed {
            let old = team.agree(Phase::Verify, || verify::scan_merged(output, output))?;
            if record.first_unlike(&plan).is_none() && growth::has_only_gained_records(&plan, &old, session, team)? {
                let prepared = Prepared { plan, rebased_links: record.rebased_links, verdict };
                return self.write(prepared, &Existing::Outgrown, hard_links, &mut false);
            }
        }
        if let Some(Verdict::Keep(reason)) = &verdict {
            report.notes.push(reason.clone());
            if untouched && !options.verify {
                return Ok(report);
            }
        }
        session.progress.planned(plan.bytes() / team.size() as u64);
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
        if verdict == Some(Verdict::Delete) && !options.dry_run {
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
        let plan = links::rebased(plan, &rebased_links);
        let verdict = session.require_whole(&plan).and_then(|()| self.judge_deletion(&plan, Scope::Whole, false));
        let verdict = verdict.map_err(|error| match existing {
            Existing::Other { reason, whole_parts: Some(_), .. } => {
                error.hint(format_args!("{} exists{reason}", output.display()))
            }
            _ => error,
        })?;
        self.write(Prepared { plan: Arc::new(plan), rebased_links, verdict }, existing, hard_links, is_published)
    }

    /// Sets `is_published` once the output has its name, whatever fails after that.
    fn write(
        &self,
        Prepared { plan, rebased_links, verdict }: Prepared,
        existing: &Existing,
        hard_links: &HardLinks,
        is_published: &mut bool,
    ) -> Result<Report> {
        let (session, team, output) = (self.session, self.team, &self.set.output);
        let options = session.options;
        let deletes_parts = verdict == Some(Verdict::Delete);
        let (mut stored, mut record) = team.agree(Phase::Plan, || {
            let record = Provenance::new(&plan, output, session);
            Ok((
                Output::new(&plan, options)?,
                Provenance { deletes_parts: Some(deletes_parts), rebased_links, ..record },
            ))
        })?;
        let mut report = record.report(output, Status::Planned);
        if let Some(Verdict::Keep(reason)) = verdict {
            report.notes.push(reason);
        }
        let mut staged = None;
        let temporary = team.lead(Phase::Skeleton, || {
            self.check_output(&plan, existing).and_then(|()| self.check_room(stored.least_size))?;
            Ok(if options.dry_run { String::new() } else { text::from_path(&staged.insert(self.stage(&plan)?).path) })
        })?;
        if options.dry_run {
            return Ok(report);
        }

        record.output_folder_inode = only_copy::folder_inode(&text::to_path(&temporary));
        let (temporary, root) = (text::to_path(&temporary), &mut stored.tree.objects[0]);
        root.attributes = root.attributes.iter().cloned().chain([record.attribute()]).collect();
        session.progress.planned((record.bytes / team.size() as u64).saturating_mul(1 + u64::from(record.verified)));
        let (workers, progress) = (&session.workers, session.progress);
        let gather = Gather::new(plan.clone(), ReadPath::of(options), workers);
        let raw_chunks = Copier {
            gather: &gather,
            workers,
            progress,
            output: &stored,
            name: output,
            temporary: &temporary,
            sync: !options.no_sync,
        }
        .run(team)?;
        drop(gather);
        let verify = || {
            // So that it shows what the storage holds.
            std::fs::File::open(&temporary).iter().for_each(sys::forget_cached);
            self.verify(&plan, &temporary, Scope::Whole)
        };
        let verified = record.verified.then(verify).transpose()?;
        team.lead(Phase::Publish, || {
            progress::check(progress)?;
            session.require_unchanged(&plan.parts)?;
            let replace = options.force || !matches!(existing, Existing::Absent);
            let is_named = staged.map_or(Ok(false), |staged| staged.publish(output, replace))?;
            if is_named { Ok(()) } else { Err(existing::refusal(output, "", false)) }
        })?;
        *is_published = true;
        let deleted = team.lead(Phase::Publish, || match verified.filter(|_| deletes_parts) {
            Some(stamp) => {
                self.delete(&plan, Verified { output, stamp, record: &record, scope: Scope::Whole }, hard_links)
            }
            None if options.no_sync => Ok(0),
            None => staging::sync(names::folder_of(output), output).map(|()| 0),
        })?;
        Ok(Report { status: Status::Merged, raw_chunks, verified: record.verified, deleted, ..report })
    }

    /// Whether the simulation may still add records to these files.
    pub fn may_grow(&self, files: &[&Part]) -> bool {
        !self.session.options.finished
            && growth::has_room_for_records(files)
            && !growth::has_been_succeeded(files, self.set, self.session)
            && !growth::are_at_rest(files, &self.set.output)
    }

    /// `None` without `--delete-inputs`.
    fn judge_deletion(&self, plan: &Plan, scope: Scope, is_proved_by_record: bool) -> Result<Option<Verdict>> {
        let output = &self.set.output;
        let judge = || {
            // A merged file in the companion's place is new, but says nothing about the simulation.
            let companion = plan.parts.get(plan.ranks.len());
            let companion = companion.filter(|file| file.attribute("/", PROVENANCE).is_none());
            let written = plan.ranked_parts().iter().chain(companion).collect_vec();
            let doomed = plan.ranked_parts().iter().chain(delete::spent_companion(plan, output)).collect_vec();
            verdict::decide(Facts {
                output,
                scope,
                is_proved_by_plan: plan.proved,
                is_proved_by_record,
                refusal: plan.deletion_refusal.as_ref(),
                may_grow: self.may_grow(&written),
                need: self.surroundings.needs.first_of(&doomed, plan, output).as_deref(),
            })
        };
        let verdict = self.session.options.delete_inputs.then(|| self.team.lead(Phase::Plan, judge)).transpose()?;
        verdict.iter().for_each(|verdict| log::debug!("{}: the verdict on its parts is {verdict:?}", output.display()));
        Ok(verdict)
    }

    fn delete(&self, plan: &Plan, verified: Verified, hard_links: &HardLinks) -> Result<usize> {
        let (parts, record) = (plan.ranked_parts(), verified.record);
        // This is asked first, while the parts can still show their file system.
        let removes_rank_folders = record.rank_folder_levels() > 0
            && (self.session.options.finished || growth::are_at_rest(&parts.iter().collect_vec(), verified.output));
        let deleted = delete::delete_parts(plan, verified, hard_links, self.session)?;
        self.surroundings.folders.remove_emptied(parts, record, removes_rank_folders);
        Ok(deleted)
    }

    fn check_output(&self, plan: &Plan, existing: &Existing) -> Result<()> {
        let output = &self.set.output;
        if let Existing::Other { reason, whole_parts, is_only_copy } = existing {
            let inode = output.metadata().map_or(0, |file| Stamp::from(&file).inode);
            let input =
                plan.parts.iter().position(|part| part.stamp.inode == inode && sys::is_same_file(&part.path, output));
            // A companion stands in for the merged file, which is meant to take its place.
            let is_stand_in = input == Some(plan.ranks.len())
                && !plan.companion_has_cells()
                && plan.parts[plan.ranks.len()].attribute("/", PROVENANCE).is_none();
            if input.is_some_and(|index| index < plan.ranks.len()) {
                return Err(Error::unwritable(output, "it is one of the parts, and a part is never replaced"));
            } else if input.is_some()
                && !(self.session.options.include.is_empty() && self.session.options.exclude.is_empty())
            {
                let error =
                    Error::unwritable(output, "it holds objects that the parts lack, and some would be left out");
                return Err(error.hint("with --include or --exclude, choose another name with -o"));
            } else if *is_only_copy || !self.session.options.force && !is_stand_in {
                return Err(existing::refusal(output, reason, *is_only_copy));
            } else if whole_parts
                .is_some_and(|count| plan.shortfall.is_some() || !plan.proved && plan.ranks.len() < count)
            {
                let (name, found) = (output.display(), plan.ranks.len());
                let message = format!("{name} may hold a whole set, and these {found} parts may be only its remains");
                return Err(Error::incomplete(message).hint("it was not replaced; remove it yourself if you mean that"));
            }
        }
        Ok(())
    }

    fn check_room(&self, needed: u64) -> Result<()> {
        let output = &self.set.output;
        match staging::free_space_for(output).filter(|&free| free < needed) {
            Some(free) => Err(Error::unwritable(
                output,
                format_args!("it needs {}, and only {} of space is free", Size(needed), Size(free)),
            )),
            None if needed > sys::file_size_limit() => Err(Error::unwritable(
                output,
                format_args!("it needs {}, more than the limit on file size", Size(needed)),
            )),
            None => Ok(()),
        }
    }

    fn stage(&self, plan: &Plan) -> Result<Staged> {
        let output = &self.set.output;
        if self.session.options.output_dir.is_some() {
            std::fs::create_dir_all(names::folder_of(output)).map_err(|cause| Error::unwritable(output, cause))?;
        }
        let status = |part: &Part| part.path.metadata().map_err(|cause| Error::unreadable(&part.path, cause));
        Staged::as_private_as(output, &self.session.workers.for_files(plan.ranked_parts(), status)?)
    }

    /// Compares a file, which is or will be the output, with the planned parts. Returns which file that was.
    pub fn verify(&self, plan: &Arc<Plan>, file: &Path, scope: Scope) -> Result<Stamp> {
        let (workers, progress, name) = (&self.session.workers, self.session.progress, self.set.output.as_path());
        self.team.agree(Phase::Verify, || {
            let differs = |message: &str| Error::new(ErrorKind::Mismatch, message).about(name);
            let merged = verify::scan_merged(file, name)?;
            let record = merged.attribute("/", PROVENANCE).and_then(|value| Provenance::of(value, name).ok());
            let recorded_by_rank = &record.iter().flat_map(|record| record.differing.keys().cloned()).collect();
            Verifier { plan, merged: &merged, name, scope, recorded_by_rank, workers, progress }.run(self.team)?;
            match record.as_ref().filter(|_| scope == Scope::Whole).and_then(|record| record.first_unlike(plan)) {
                Some(attribute) => Err(differs(&format!(
                    "{} differs from its parts: {attribute} is not as it records by rank",
                    name.display()
                ))),
                None => Ok(merged.stamp),
            }
        })
    }
}
