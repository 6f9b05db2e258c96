//! Deletes the parts of a verified output.

use std::io::ErrorKind::NotFound;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use itertools::Itertools;

use super::decision::{self, Decision, DeletionFacts};
use super::hard_links::HardLinks;
use super::receipt::Receipt;
use super::set::SetMerge;
use super::{growth, only_copy};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::team::Phase;
use crate::base::{names, progress, staging, sys};
use crate::engine::verify::Scope;
use crate::model::{PROVENANCE, Part, Stamp};
use crate::ops::provenance::Provenance;
use crate::ops::session::Session;
use crate::ops::undo::Recorder;
use crate::plan::Plan;

/// An output that has been compared with the planned parts.
#[derive(Clone, Copy)]
pub struct Verified<'a> {
    pub output: &'a Path,
    /// Of the file that was compared.
    pub stamp: Stamp,
    pub record: &'a Provenance,
    pub scope: Scope,
}

/// The companion file, if it goes with the parts: it must be only a view of them, and not the output.
fn deletable_companion<'a>(plan: &'a Plan, output: &Path) -> Option<&'a Part> {
    plan.parts.get(plan.ranks.len()).filter(|companion| {
        !plan.companion_has_cells()
            && !sys::is_same_file(&companion.path, output)
            && companion.attribute("/", PROVENANCE).is_none()
    })
}

/// The output may be from a run that did not sync, and its folders may be new.
fn make_durable(output: &Path, session: &Session) -> Result<()> {
    staging::sync(output, output)?;
    let folder = names::real_folder(output);
    staging::sync(&folder, output)?;
    let device = |folder: &Path| folder.metadata().ok().map(|folder| folder.dev());
    let mut above = folder
        .ancestors()
        .skip(1)
        .take_while(|above| session.options.output_dir.is_some() && device(above) == device(&folder));
    above.try_for_each(|above| staging::sync(above, output))
}

impl SetMerge<'_> {
    /// `None` without `--delete-inputs`.
    pub fn judge_deletion(&self, plan: &Plan, scope: Scope, is_proved_by_record: bool) -> Result<Option<Decision>> {
        let output = &self.set.output;
        let judge = || {
            // A merged file in the companion's place is new, but says nothing about the simulation.
            let companion = plan.parts.get(plan.ranks.len());
            let companion = companion.filter(|file| file.attribute("/", PROVENANCE).is_none());
            let written = plan.ranked_parts().iter().chain(companion).collect_vec();
            let to_delete = plan.ranked_parts().iter().chain(deletable_companion(plan, output)).collect_vec();
            decision::decide(DeletionFacts {
                output,
                scope,
                is_proved_by_plan: plan.proved,
                is_proved_by_record,
                code_gives_no_proof: plan.code_gives_no_proof,
                refusal: plan.deletion_refusal.as_ref(),
                may_grow: growth::may_grow(&written, self.set, self.session),
                need: self.surroundings.needs.first_of(&to_delete, plan, output).as_deref(),
            })
        };
        let decision = self.session.options.delete_inputs.then(|| self.team.lead(Phase::Plan, judge)).transpose()?;
        decision
            .iter()
            .for_each(|decision| log::debug!("{}: the verdict on its parts is {decision:?}", output.display()));
        Ok(decision)
    }

    /// The indices of the plan's files that need an undo record before they are deleted or replaced.
    fn files_to_record(&self, plan: &Plan) -> Vec<usize> {
        let output = &self.set.output;
        let is_replaced =
            |file: &Part| sys::is_same_file(&file.path, output) && file.attribute("/", PROVENANCE).is_none();
        let loses_companion =
            deletable_companion(plan, output).is_some() || plan.parts.get(plan.ranks.len()).is_some_and(is_replaced);
        (0..plan.ranks.len() + usize::from(loses_companion)).collect()
    }

    /// The bytes that [`Self::record_undo`] will report as progress.
    pub fn bytes_to_record(&self, plan: &Plan, will_delete: bool) -> u64 {
        let files = if will_delete && !self.session.options.no_undo { self.files_to_record(plan) } else { Vec::new() };
        files.iter().map(|&file| plan.parts[file].stamp.size).sum()
    }

    /// Makes sure that the parts can be restored from `merged`, which is or will be the output. Returns the size of the
    /// undo record.
    pub fn record_undo(&self, plan: &Plan, merged: &Path, provenance: &Provenance) -> Result<u64> {
        if self.session.options.no_undo {
            return Ok(0);
        }
        let (doomed, output, session) = (&self.files_to_record(plan), &self.set.output, self.session);
        Recorder { plan, doomed, merged, output, provenance, session }.run(self.team).map_err(|error| {
            match error.kind() {
                ErrorKind::Output => {
                    error.hint("no part was deleted, since there is no undo record; --no-undo needs none")
                }
                _ => error,
            }
        })
    }

    /// Returns how many files it deleted.
    pub fn delete(&self, plan: &Plan, verified: Verified, hard_links: &HardLinks) -> Result<usize> {
        let (Verified { output, stamp, record, scope }, session) = (verified, self.session);
        make_durable(output, session)?;
        let unchanged = |part: &&Part| match part.path.metadata() {
            // Another job on the same set has got there first.
            Err(cause) if cause.kind() == NotFound => Ok(false),
            Err(cause) => Err(Error::unreadable(&part.path, cause)),
            Ok(file) => part.check_unchanged(hard_links.discount(&part.path, &file, part.stamp)).map(|()| true),
        };
        let delete = |part: &&Part| {
            progress::check(session.progress)?;
            match unchanged(part)?.then(|| std::fs::remove_file(&part.path)) {
                Some(Err(cause)) if cause.kind() != NotFound => {
                    let error =
                        Error::new(ErrorKind::Output, format_args!("cannot delete {part}: {cause}")).about(&part.path);
                    Err(error
                        .hint(format_args!("{} is whole; run the command again to finish deleting", output.display())))
                }
                removed => Ok(matches!(removed, Some(Ok(())))),
            }
        };
        // The last ranks go first: the rows of what an interruption leaves are then still in place, and can be verified.
        let ranked = plan.ranked_parts().iter().rev().collect_vec();
        let companion = Vec::from_iter(deletable_companion(plan, output));
        // This is asked first, while the parts can still show their file system.
        let removes_rank_folders =
            record.rank_folder_levels() > 0 && (session.options.finished || growth::are_at_rest(&ranked, output));
        session.workers.for_files(&[&ranked[..], &companion].concat(), unchanged)?;
        // The output's ctime is not compared, because the rename has changed it.
        let now = Stamp::from(&output.metadata().map_err(|cause| Error::unwritable(output, cause))?);
        if (Stamp { changed: stamp.changed, ..now }) != stamp {
            let error = Error::unwritable(output, "another program has changed or replaced it since it was verified");
            return Err(error.hint("no part was deleted; run the command again"));
        }
        only_copy::remember(record, output)?;
        let receipt = Receipt::of(output, now);
        if scope == Scope::Whole {
            receipt.write(plan.ranked_parts());
        }
        let deleted = [session.workers.for_files(&ranked, delete)?, session.workers.for_files(&companion, delete)?];
        if scope == Scope::Whole {
            receipt.discard()
        } else {
            receipt.discard_if_parts_are_gone()
        }
        self.surroundings.folders.remove_emptied(plan.ranked_parts(), record, removes_rank_folders);
        Ok(deleted.iter().flatten().filter(|&&deleted| deleted).count())
    }
}
