//! Deletes the parts of a verified output.

use std::fs::File;
use std::io::ErrorKind::NotFound;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use itertools::Itertools;

use super::hard_links::HardLinks;
use super::only_copy;
use super::receipt::Receipt;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::staging;
use crate::base::{names, progress, sys};
use crate::engine::verify::Scope;
use crate::model::{PROVENANCE, Part, Stamp};
use crate::ops::provenance::Provenance;
use crate::ops::session::Session;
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
pub fn spent_companion<'a>(plan: &'a Plan, output: &Path) -> Option<&'a Part> {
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
    let device =
        |folder: &Path| File::open(folder).and_then(|folder| folder.metadata()).ok().map(|folder| folder.dev());
    let mut above = folder
        .ancestors()
        .skip(1)
        .take_while(|above| session.options.output_dir.is_some() && device(above) == device(&folder));
    above.try_for_each(|above| staging::sync(above, output))
}

/// Returns how many files it deleted.
pub fn delete_parts(plan: &Plan, verified: Verified, hard_links: &HardLinks, session: &Session) -> Result<usize> {
    let Verified { output, stamp, record, scope } = verified;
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
                Err(error.hint(format_args!("{} is whole; run the command again to finish deleting", output.display())))
            }
            removed => Ok(matches!(removed, Some(Ok(())))),
        }
    };
    // The last ranks go first: the rows of what an interruption leaves are then still in place, and can be verified.
    let ranked = plan.ranked_parts().iter().rev().collect_vec();
    let companion = Vec::from_iter(spent_companion(plan, output));
    session.workers.for_files(&[&ranked[..], &companion].concat(), unchanged)?;
    // Not by its time of change, which naming it has moved.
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
        receipt.discard_if_spent()
    }
    Ok(deleted.iter().flatten().filter(|&&deleted| deleted).count())
}
