//! Deletes the parts of a verified output.

use std::io::ErrorKind::NotFound;
use std::path::Path;

use super::staging;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Kind, Part};
use crate::plan::Plan;
use crate::session::Session;
use crate::{names, progress, provenance, sys, text};

/// Refuses, before anything is written, a set whose parts could not be deleted safely.
pub fn check_allowed(plan: &Plan, proved_complete: bool, output: &Path) -> Result<()> {
    if !proved_complete {
        let message = format_args!(
            "{} cannot be proved complete: its parts state neither a count nor a global size",
            output.display()
        );
        return Err(Error::incomplete(message).hint("--delete-inputs then needs --expect-parts N"));
    }
    for (path, object) in plan.tree.entries() {
        let Kind::ExternalLink { file, .. } = &object.kind else { continue };
        let file = text::to_path(file);
        if let Some(part) = plan.parts.iter().find(|part| part.path.file_name() == file.file_name()) {
            return Err(
                part.fault(format_args!("{path} is a link into this part, and deleting it would break the link"))
            );
        }
    }
    Ok(())
}

/// Returns how many files it deleted.
pub fn delete_parts(plan: &Plan, output: &Path, session: &Session) -> Result<usize> {
    // The output may be from a run that did not sync, and its folders may be new.
    staging::sync(output, output)?;
    let folder = names::real_folder(output);
    staging::sync(&folder, output)?;
    if session.options.output_dir.is_some() {
        folder
            .ancestors()
            .skip(1)
            .take_while(|above| std::fs::File::open(above).is_ok())
            .try_for_each(|above| staging::sync(above, output))?;
    }
    // The last ranks go first: the rows of what an interruption leaves are then still in place, and can be verified.
    let is_input =
        |part: &&Part| !sys::is_same_file(&part.path, output) && part.attribute("/", provenance::ATTRIBUTE).is_none();
    let (ranked, companion) = plan.parts.split_at(plan.ranks.len());
    let parts: Vec<&Part> = ranked.iter().rev().chain(companion.iter().filter(is_input)).collect();
    let unchanged = |part: &&Part| match part.path.metadata() {
        // Another job on the same set has got there first.
        Err(cause) if cause.kind() == NotFound => Ok(false),
        Err(cause) => Err(Error::unreadable(&part.path, cause)),
        Ok(file) => part.check_unchanged((&file).into()).map(|()| true),
    };
    session.workers.for_files(&parts, unchanged)?;
    let deleted = session.workers.for_files(&parts, |part| {
        progress::check(session.progress)?;
        match unchanged(part)?.then(|| std::fs::remove_file(&part.path)) {
            Some(Err(cause)) if cause.kind() != NotFound => {
                let error =
                    Error::new(ErrorKind::Output, format_args!("cannot delete {part}: {cause}")).about(&part.path);
                Err(error.hint(format_args!("{} is whole; run the command again to finish deleting", output.display())))
            }
            removed => Ok(matches!(removed, Some(Ok(())))),
        }
    })?;
    Ok(deleted.into_iter().filter(|&deleted| deleted).count())
}
