//! Takes one set from its names to a published file.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::delete;
use super::existing::{self, Existing, Merged};

use super::staging::{self, Staged};
use crate::copy::Copier;
use crate::discover::FoundSet;
use crate::error::{Error, ErrorKind, Result};
use crate::gather::{Gather, Route};
use crate::model::Stamp;
use crate::options::Size;
use crate::plan::Plan;
use crate::provenance::{self, Provenance};
use crate::report::{Report, Status};
use crate::session::Session;
use crate::team::{Phase, Team};
use crate::verify::{self, Scope, Verifier};
use crate::{names, progress, sys, text};

pub struct SetRun<'a> {
    pub set: &'a FoundSet,
    pub session: &'a Session<'a>,
    pub team: Team<'a>,
}

impl SetRun<'_> {
    pub fn merge(&self) -> Result<Report> {
        let started = Instant::now();
        self.set.fault.clone().map_or(Ok(()), Err)?;
        let examine = || {
            self.team.lead(Phase::Check, || {
                progress::check(self.session.progress).and_then(|()| existing::examine(self.set, self.session))
            })
        };
        let (mut result, mut parts_left) = match examine()? {
            Existing::Merged(merged) => (self.resume(&merged), merged.parts.len()),
            existing => {
                let mut is_ours = false;
                (self.write(&existing, &mut is_ours), if is_ours { self.set.parts.len() } else { usize::MAX })
            }
        };
        // Another job on the same set may have published it, or deleted parts, under our hands.
        while result.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::Output | ErrorKind::Incomplete))
            && let Ok(Existing::Merged(merged)) = examine()
            && merged.parts.len() < parts_left
        {
            (result, parts_left) = (self.resume(&merged), merged.parts.len());
        }
        result.map(|report| Report { seconds: started.elapsed().as_secs_f64(), ..report })
    }

    fn name(&self) -> String {
        names::file_name(&self.set.output)
    }

    /// Finishes with a set whose output exists.
    fn resume(&self, merged: &Merged) -> Result<Report> {
        let (mut report, &Merged { ref parts, untouched, scope, .. }) = (merged.report.clone(), merged);
        let (options, output) = (self.session.options, &self.set.output);
        if parts.is_empty() || untouched && (options.dry_run || !options.verify && !options.delete_inputs) {
            return Ok(report);
        }
        let plan = Arc::new(self.session.plan(parts, &self.name(), &self.set.siblings, self.team)?);
        if scope == Scope::Whole {
            self.session.require_whole(&plan)?;
        }
        if options.delete_inputs {
            delete::check_allowed(&plan, report.proved_complete, output)?;
        }
        self.session.progress.planned(plan.bytes() / self.team.size() as u64);
        let explain = |error: Error| match (error.kind(), scope) {
            (ErrorKind::Mismatch, _) if !untouched => {
                existing::refusal(output, ", and its parts have been rewritten since it was merged")
                    .hint(error.message())
            }
            (ErrorKind::Mismatch, Scope::Remains { was_verified: false }) => error
                .hint("it has changed, or what is left of the set is too little to place")
                .hint("no part was deleted"),
            _ => error,
        };
        let verified = self.verify(&plan, output, scope).map_err(explain)?;
        report.verified = true;
        if options.delete_inputs && !options.dry_run {
            report.deleted = self
                .team
                .lead(Phase::Publish, || delete::delete_parts(&plan, output, verified, scope, self.session))?;
        }
        Ok(report)
    }

    /// Sets `is_published` once the output has its name, whatever fails after that.
    fn write(&self, existing: &Existing, is_published: &mut bool) -> Result<Report> {
        let (session, team, output) = (self.session, self.team, &self.set.output);
        let options = session.options;
        let mut plan = session.plan(&self.set.parts, &self.name(), &self.set.siblings, team)?;
        let record = team.agree(Phase::Plan, || {
            self.check_complete(&plan).map_err(|error| match existing {
                Existing::Other { reason, whole_parts: Some(_) } => {
                    error.hint(format_args!("{} exists{reason}", output.display()))
                }
                _ => error,
            })?;
            plan.choose_storage(options)?;
            Ok(Provenance::new(&plan, output, session))
        })?;
        let (mut staged, least_size) = (None, plan.least_size());
        let temporary = team.lead(Phase::Skeleton, || {
            self.check_output(&plan, existing).and_then(|()| self.check_room(least_size))?;
            Ok(if options.dry_run { String::new() } else { text::from_path(&staged.insert(self.stage(&plan)?).path) })
        })?;
        if options.dry_run {
            return Ok(record.report(output, Status::Planned));
        }

        let (temporary, mut tree, plan) = (text::to_path(&temporary), plan.tree.clone(), Arc::new(plan));
        tree.objects[0].attributes = tree.objects[0].attributes.iter().cloned().chain([record.attribute()]).collect();
        session.progress.planned((record.bytes / team.size() as u64).saturating_mul(1 + u64::from(record.verified)));
        let (workers, progress) = (&session.workers, session.progress);
        let gather = Gather::new(plan.clone(), Route::of(options), workers);
        let raw_chunks = Copier {
            gather: &gather,
            workers,
            progress,
            output,
            temporary: &temporary,
            least_size,
            sync: !options.no_sync,
        }
        .run(&tree, team)?;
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
            if is_named { Ok(()) } else { Err(existing::refusal(output, "")) }
        })?;
        *is_published = true;
        let deleted = team.lead(Phase::Publish, || match verified.filter(|_| options.delete_inputs) {
            Some(verified) => delete::delete_parts(&plan, output, verified, Scope::Whole, session),
            None if options.no_sync => Ok(0),
            None => staging::sync(names::folder_of(output), output).map(|()| 0),
        })?;
        let (warnings, notes) = (plan.warnings.clone(), plan.notes.clone());
        let report = record.report(output, Status::Merged);
        Ok(Report { raw_chunks, verified: record.verified, deleted, warnings, notes, ..report })
    }

    fn check_complete(&self, plan: &Plan) -> Result<()> {
        let options = self.session.options;
        self.session.require_whole(plan)?;
        if options.delete_inputs { delete::check_allowed(plan, plan.proved, &self.set.output) } else { Ok(()) }
    }

    fn check_output(&self, plan: &Plan, existing: &Existing) -> Result<()> {
        let output = &self.set.output;
        if let Existing::Other { reason, whole_parts } = existing {
            let inode = output.metadata().map_or(0, |file| Stamp::from(&file).inode);
            let input =
                plan.parts.iter().position(|part| part.stamp.inode == inode && sys::is_same_file(&part.path, output));
            // A companion stands in for the merged file, which is meant to take its place.
            let is_stand_in = input == Some(plan.ranks.len())
                && !plan.companion_has_cells()
                && plan.parts[plan.ranks.len()].attribute("/", provenance::ATTRIBUTE).is_none();
            if input.is_some_and(|index| index < plan.ranks.len()) {
                return Err(Error::unwritable(output, "it is one of the parts, and a part is never replaced"));
            } else if input.is_some()
                && !(self.session.options.include.is_empty() && self.session.options.exclude.is_empty())
            {
                let error =
                    Error::unwritable(output, "it holds objects that the parts lack, and some would be left out");
                return Err(error.hint("with --include or --exclude, choose another name with -o"));
            } else if !self.session.options.force && !is_stand_in {
                return Err(existing::refusal(output, reason));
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
        let free =
            names::folder_of(output).ancestors().find_map(sys::free_space).or_else(|| sys::free_space(Path::new(".")));
        match free.filter(|&free| free < needed) {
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
        Staged::as_private_as(output, &plan.parts[0].path)
    }

    /// Compares a file, which is or will be the output, with the planned parts. Returns which file that was.
    pub fn verify(&self, plan: &Arc<Plan>, file: &Path, scope: Scope) -> Result<Stamp> {
        let (workers, progress, name) = (&self.session.workers, self.session.progress, self.set.output.as_path());
        self.team.agree(Phase::Verify, || {
            let differs = |message: &str| Error::new(ErrorKind::Mismatch, message).about(name);
            let merged = verify::scan_merged(file, name)?;
            Verifier { plan, merged: &merged, name, scope, workers, progress }.run(self.team)?;
            let record =
                merged.attribute("/", provenance::ATTRIBUTE).and_then(|value| Provenance::of(value, name).ok());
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
