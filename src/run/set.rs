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
use crate::options::Size;
use crate::plan::Plan;
use crate::provenance::{self, Provenance};
use crate::report::{Report, Status};
use crate::session::Session;
use crate::team::{Phase, Team};
use crate::verify::{Scope, Verifier};
use crate::{names, progress, scan, sys, text};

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
        let mut is_ours = false;
        let (mut result, mut parts_left) = match examine()? {
            Existing::Merged(merged) => (self.resume(&merged), merged.parts.len()),
            absent @ Existing::Absent => (self.write(&absent, &mut is_ours), usize::MAX),
            other => (self.write(&other, &mut is_ours), 0),
        };
        // Another job on the same set may have published it, or deleted parts, under our hands.
        while !is_ours
            && result.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::Output | ErrorKind::Incomplete))
            && let Ok(Existing::Merged(merged)) = examine()
            && merged.parts.len() < parts_left
        {
            (result, parts_left) = (self.resume(&merged), merged.parts.len());
        }
        result.map(|report| Report { seconds: started.elapsed().as_secs_f64(), ..report })
    }

    fn name(&self) -> String {
        provenance::file_name(&self.set.output)
    }

    /// Finishes with a set whose output exists.
    fn resume(&self, merged: &Merged) -> Result<Report> {
        let (mut report, &Merged { ref parts, untouched, scope, .. }) = (merged.report.clone(), merged);
        let (options, output) = (self.session.options, &self.set.output);
        if parts.is_empty() || untouched && (options.dry_run || !options.verify && !options.delete_inputs) {
            return Ok(report);
        }
        let plan = Arc::new(self.session.plan(parts, &self.name(), self.team)?);
        if options.delete_inputs {
            delete::check_allowed(&plan, report.proved_complete, output)?;
        }
        self.verify(&plan, output, scope).map_err(|error| match (error.kind(), scope) {
            (ErrorKind::Mismatch, _) if !untouched => existing::refusal(output, ", and its parts have been rewritten since it was merged").hint(error.message()),
            (ErrorKind::Mismatch, Scope::Remains { was_verified: false }) => {
                error.hint("it was not verified while the set was whole, and what is left may be too little to place; no part was deleted")
            }
            _ => error,
        })?;
        report.verified = true;
        if options.delete_inputs && !options.dry_run {
            report.deleted = self.team.lead(Phase::Publish, || delete::delete_parts(&plan, output, self.session))?;
        }
        Ok(report)
    }

    /// Sets `is_published` once the output has its name, whatever fails after that.
    fn write(&self, existing: &Existing, is_published: &mut bool) -> Result<Report> {
        let (session, team, output) = (self.session, self.team, &self.set.output);
        let options = session.options;
        let mut plan = session.plan(&self.set.parts, &self.name(), team)?;
        let record = team.agree(Phase::Plan, || {
            self.check_complete(&plan)?;
            plan.choose_storage(options)?;
            Ok(Provenance::new(&plan, output, options))
        })?;
        let mut staged = None;
        let temporary = team.lead(Phase::Skeleton, || {
            self.check_output(&plan, existing)?;
            Ok(if options.dry_run { String::new() } else { text::from_path(&staged.insert(self.stage()?).path) })
        })?;
        if options.dry_run {
            return Ok(record.report(output, Status::Planned));
        }

        let (temporary, mut tree, plan) = (text::to_path(&temporary), plan.tree.clone(), Arc::new(plan));
        tree.objects[0].attributes = tree.objects[0].attributes.iter().cloned().chain([record.attribute()]).collect();
        session.progress.planned(record.bytes / team.size() as u64);
        let (workers, progress) = (&session.workers, session.progress);
        let gather =
            Gather::new(plan.clone(), if options.through_libhdf5 { Route::Library } else { Route::Tuned }, workers);
        let raw_chunks =
            Copier { gather: &gather, workers, progress, output, temporary: &temporary, sync: !options.no_sync }
                .run(&tree, team)?;
        drop(gather);
        if record.verified {
            std::fs::File::open(&temporary).iter().for_each(sys::forget_cached);
            self.verify(&plan, &temporary, Scope::Whole)?;
        }
        team.lead(Phase::Publish, || {
            progress::check(progress)?;
            session.require_unchanged(&plan.parts)?;
            let replace = !matches!(existing, Existing::Absent);
            let is_named = staged.map_or(Ok(false), |staged| staged.publish(output, replace))?;
            if is_named { Ok(()) } else { Err(existing::refusal(output, "")) }
        })?;
        *is_published = true;
        let deleted = team.lead(Phase::Publish, || match (options.delete_inputs, options.no_sync) {
            (true, _) => delete::delete_parts(&plan, output, session),
            (false, false) => staging::sync(names::folder_of(output), output).map(|()| 0),
            (false, true) => Ok(0),
        })?;
        Ok(Report { raw_chunks, verified: record.verified, deleted, ..record.report(output, Status::Merged) })
    }

    fn check_complete(&self, plan: &Plan) -> Result<()> {
        let (options, found, siblings) = (self.session.options, plan.ranks.len(), self.set.sibling_parts);
        self.session.require_whole(plan)?;
        if !plan.proved && found < siblings && !options.allow_missing {
            let message = format_args!(
                "{} may be incomplete: it has {found} parts where other dumps have {siblings}, and they state no count",
                self.name()
            );
            return Err(Error::incomplete(message)
                .hint(format_args!("if {found} is right, merge it with --expect-parts {found}")));
        }
        if options.delete_inputs { delete::check_allowed(plan, plan.proved, &self.set.output) } else { Ok(()) }
    }

    fn check_output(&self, plan: &Plan, existing: &Existing) -> Result<()> {
        let output = &self.set.output;
        if let Existing::Other { reason, whole_parts } = existing {
            let inode = output.metadata().map_or(0, |file| crate::model::Stamp::from(&file).inode);
            let input =
                plan.parts.iter().position(|part| part.stamp.inode == inode && sys::is_same_file(&part.path, output));
            // A companion stands in for the merged file, which is meant to take its place.
            let is_stand_in = input == Some(plan.ranks.len())
                && plan.parts[plan.ranks.len()].attribute("/", provenance::ATTRIBUTE).is_none();
            if input.is_some_and(|index| index < plan.ranks.len()) {
                return Err(Error::unwritable(output, "it is one of the parts, and a part is never replaced"));
            } else if !self.session.options.force && !is_stand_in {
                return Err(existing::refusal(output, reason));
            } else if let Some(count) =
                whole_parts.filter(|&count| plan.shortfall.is_some() || !plan.proved && plan.ranks.len() < count)
            {
                let message = format_args!(
                    "{} holds a whole set of {count} parts, and these {} may be only its remains",
                    output.display(),
                    plan.ranks.len()
                );
                return Err(Error::incomplete(message).hint("it was not replaced; remove it yourself if you mean that"));
            }
        }
        let needed = plan.least_size();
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

    fn stage(&self) -> Result<Staged> {
        let output = &self.set.output;
        if self.session.options.output_dir.is_some() {
            std::fs::create_dir_all(names::folder_of(output)).map_err(|cause| Error::unwritable(output, cause))?;
        }
        Staged::create(output)
    }

    /// Compares a file, which is or will be the output, with the planned parts.
    pub fn verify(&self, plan: &Arc<Plan>, file: &Path, scope: Scope) -> Result<()> {
        let (workers, progress, name) = (&self.session.workers, self.session.progress, self.set.output.as_path());
        progress.planned(plan.bytes() / self.team.size() as u64);
        self.team.agree(Phase::Verify, || {
            let merged =
                scan::one(file).map_err(|error| Error::new(ErrorKind::Mismatch, error.message()).about(name))?;
            Verifier { plan, merged: &merged, name, scope, workers, progress }.run(self.team)
        })
    }
}
