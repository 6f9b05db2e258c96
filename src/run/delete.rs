//! Deletes the parts of a verified output.

use std::fs::File;
use std::io::ErrorKind::NotFound;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use itertools::Itertools;

use super::receipt::Receipt;
use super::staging;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{HashMap, Kind, Part, Stamp};
use crate::plan::Plan;
use crate::session::Session;
use crate::verify::Scope;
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
    let links = plan.tree.entries().filter_map(|(path, object)| match &object.kind {
        Kind::ExternalLink { file, .. } => Some((names::file_name(&text::to_path(file)), path)),
        _ => None,
    });
    let links: HashMap<String, &str> = links.collect();
    match plan.parts.iter().find_map(|part| Some((part, links.get(&names::file_name(&part.path))?))) {
        Some((part, path)) => {
            Err(part.fault(format_args!("{path} is a link into this part, and deleting it would break the link")))
        }
        None => Ok(()),
    }
}

/// The output may be from a run that did not sync, and its folders may be new.
fn make_durable(output: &Path, session: &Session) -> Result<()> {
    staging::sync(output, output)?;
    let folder = names::real_folder(output);
    staging::sync(&folder, output)?;
    let device =
        |folder: &Path| File::open(folder).and_then(|folder| folder.metadata()).ok().map(|folder| folder.dev());
    let mut above = folder
        .ancestors()
        .skip(1)
        .take_while(|above| session.options.output_dir.is_some() && device(above) == device(&folder));
    above.try_for_each(|above| staging::sync(above, output))
}

/// Returns how many files it deleted. `verified` is the file that was compared with the parts.
pub fn delete_parts(plan: &Plan, output: &Path, verified: Stamp, scope: Scope, session: &Session) -> Result<usize> {
    make_durable(output, session)?;
    let unchanged = |part: &&Part| match part.path.metadata() {
        // Another job on the same set has got there first.
        Err(cause) if cause.kind() == NotFound => Ok(false),
        Err(cause) => Err(Error::unreadable(&part.path, cause)),
        Ok(file) => part.check_unchanged((&file).into()).map(|()| true),
    };
    let delete = |part: &&Part| {
        progress::check(session.progress)?;
        match unchanged(part)?.then(|| std::fs::remove_file(&part.path)) {
            Some(Err(cause)) if cause.kind() != NotFound => {
                let error =
                    Error::new(ErrorKind::Output, format_args!("cannot delete {part}: {cause}")).about(&part.path);
                Err(error.hint(format_args!("{} is whole; run the command again to finish deleting", output.display())))
            }
            removed => Ok(matches!(removed, Some(Ok(())))),
        }
    };
    // The last ranks go first: the rows of what an interruption leaves are then still in place, and can be verified.
    let ranked = plan.ranked_parts().iter().rev().collect_vec();
    let is_input = |part: &&Part| {
        !plan.companion_has_cells()
            && !sys::is_same_file(&part.path, output)
            && part.attribute("/", provenance::ATTRIBUTE).is_none()
    };
    let companion = plan.parts[ranked.len()..].iter().filter(is_input).collect_vec();
    session.workers.for_files(&[&ranked[..], &companion].concat(), unchanged)?;
    // Not by its time of change, which naming it has moved.
    let now = Stamp::from(&output.metadata().map_err(|cause| Error::unwritable(output, cause))?);
    if (Stamp { changed: verified.changed, ..now }) != verified {
        let error = Error::unwritable(output, "another program has changed or replaced it since it was verified");
        return Err(error.hint("no part was deleted; run the command again"));
    }
    let receipt = Receipt::of(output, now);
    if scope == Scope::Whole {
        receipt.write(plan.ranked_parts());
    }
    let deleted = [session.workers.for_files(&ranked, delete)?, session.workers.for_files(&companion, delete)?];
    if scope == Scope::Whole {
        receipt.discard()
    } else {
        receipt.discard_if_spent()
    }
    Ok(deleted.iter().flatten().filter(|&&deleted| deleted).count())
}
