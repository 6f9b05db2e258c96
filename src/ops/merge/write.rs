//! Writes a planned set to a temporary file, verifies that, and gives it the output's name.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::decision::Decision;
use super::delete::Verified;
use super::existing::{self, Existing};
use super::hard_links::HardLinks;
use super::only_copy;
use super::set::SetMerge;
use crate::base::error::{Error, Result};
use crate::base::options::Size;
use crate::base::report::{Report, Status};
use crate::base::staging::{self, Staged};
use crate::base::team::Phase;
use crate::base::{names, progress, sys, text};
use crate::engine::copy::Copier;
use crate::engine::gather::{Gather, ReadPath};
use crate::engine::verify::{Digests, Scope};
use crate::format::Output;
use crate::model::{PROVENANCE, Part, Stamp};
use crate::ops::provenance::{Provenance, RebasedLink};
use crate::plan::{Placed, Plan};

/// More than the bytes that the provenance gains after the format is chosen.
const LATE_PROVENANCE: u64 = 1 << 10;

/// A whole set that is ready to be written.
pub struct Prepared {
    pub plan: Arc<Plan>,
    pub rebased_links: BTreeMap<String, RebasedLink>,
    /// `None` without `--delete-inputs`.
    pub decision: Option<Decision>,
}

impl SetMerge<'_> {
    /// Sets `is_published` once the output has its name, whatever fails after that.
    pub fn write(
        &self,
        Prepared { plan, rebased_links, decision }: Prepared,
        existing: &Existing,
        hard_links: &HardLinks,
        is_published: &mut bool,
    ) -> Result<Report> {
        let (session, team, output) = (self.session, self.team, &self.set.output);
        let options = session.options;
        let deletes_parts = decision == Some(Decision::Delete);
        let (mut stored, mut record) = team.agree(Phase::Plan, || {
            let mut record = Provenance {
                deletes_parts: Some(deletes_parts),
                rebased_links,
                ..Provenance::new(&plan, output, session)
            };
            let stored = Output::new(&plan, options, record.attribute().value.bytes().len() as u64 + LATE_PROVENANCE)?;
            record.notes.extend(stored.note.clone());
            Ok((stored, record))
        })?;
        let mut report = record.report(output, Status::Planned);
        if let Some(Decision::Keep(reason)) = decision {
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
        let merging = (record.bytes / team.size() as u64).saturating_mul(1 + u64::from(record.verified));
        session
            .progress
            .planned(merging.saturating_add(self.bytes_to_record(&plan, deletes_parts) / team.size() as u64));
        let (workers, progress) = (&session.workers, session.progress);
        let gather = Gather::new(plan.clone(), ReadPath::of(options), workers).sorting_beside(output, team.size());
        let mut of_parts = None;
        // The cores would idle while the storage catches up. Whatever fails here is tried again in its turn.
        let mut while_syncing = || {
            gather.reader.rest(0);
            let digests = Digests { plan: &plan, workers, progress };
            of_parts = digests.of_parts(&stored.tree, team).ok();
        };
        let raw_chunks = Copier {
            gather: &gather,
            workers,
            progress,
            output: &stored,
            name: output,
            temporary: &temporary,
            sync: !options.no_sync,
        }
        .run(team, record.verified.then_some(&mut while_syncing))?;
        if plan.placed.iter().any(Placed::highest_rank_wins) {
            report.warnings.extend(gather.warning_of_outvoted(team.collect(Phase::Copy, || Ok(gather.outvoted()))?));
        }
        drop(gather);
        let verify = || {
            // Drop the cached pages, so that the verification reads what the storage holds.
            std::fs::File::open(&temporary).iter().for_each(sys::forget_cached);
            self.verify_with(of_parts.as_ref(), &plan, &temporary, Scope::Whole)
        };
        let verified = record.verified.then(verify).transpose()?;
        // The record comes before the name, which the output may take from a companion file.
        if deletes_parts {
            report.undo_bytes = self.record_undo(&plan, &temporary, &record)?;
        }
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

    fn check_output(&self, plan: &Plan, existing: &Existing) -> Result<()> {
        let Existing::Other { reason, whole_parts, is_only_copy } = existing else { return Ok(()) };
        let (output, options) = (&self.set.output, self.session.options);
        let inode = output.metadata().map_or(0, |file| Stamp::from(&file).inode);
        let input =
            plan.parts.iter().position(|part| part.stamp.inode == inode && sys::is_same_file(&part.path, output));
        // A companion stands in for the merged file, which is meant to take its place.
        let is_stand_in = input == Some(plan.ranks.len())
            && !plan.companion_has_cells()
            && plan.parts[plan.ranks.len()].attribute("/", PROVENANCE).is_none();
        if input.is_some_and(|index| index < plan.ranks.len()) {
            return Err(Error::unwritable(output, "it is one of the parts, and a part is never replaced"));
        } else if input.is_some() && !(options.include.is_empty() && options.exclude.is_empty()) {
            let error = Error::unwritable(output, "it holds objects that the parts lack, and some would be left out");
            return Err(error.hint("with --include or --exclude, choose another name with -o"));
        } else if *is_only_copy || !options.force && !is_stand_in {
            return Err(existing::refusal(output, reason, *is_only_copy));
        } else if whole_parts.is_some_and(|count| plan.shortfall.is_some() || !plan.proved && plan.ranks.len() < count)
        {
            let (name, found) = (output.display(), plan.ranks.len());
            let message = format!("{name} may hold a whole set, and these {found} parts may be only its remains");
            return Err(Error::incomplete(message).hint("it was not replaced; remove it yourself if you mean that"));
        }
        Ok(())
    }

    fn check_room(&self, needed: u64) -> Result<()> {
        let limit = match staging::free_space_for(&self.set.output) {
            Some(free) if free < needed => format!("and only {} of space is free", Size(free)),
            _ if needed > sys::file_size_limit() => "more than the limit on file size".into(),
            _ => return Ok(()),
        };
        Err(Error::unwritable(&self.set.output, format_args!("it needs {}, {limit}", Size(needed))))
    }

    fn stage(&self, plan: &Plan) -> Result<Staged> {
        let output = &self.set.output;
        if self.session.options.output_dir.is_some() {
            std::fs::create_dir_all(names::folder_of(output)).map_err(|cause| Error::unwritable(output, cause))?;
        }
        let status = |part: &Part| part.path.metadata().map_err(|cause| Error::unreadable(&part.path, cause));
        Staged::as_private_as(output, &self.session.workers.for_files(plan.ranked_parts(), status)?)
    }
}
