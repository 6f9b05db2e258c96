//! Finds the merged files in folders whose parts were deleted, and what cannot be restored there.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::base::error::Result;
use crate::base::progress::{self, Progress};
use crate::base::workers::Workers;
use crate::base::{names, text};
use crate::format::{Signature, signature};
use crate::model::HashSet;
use crate::ops::discover::Listing;
use crate::ops::provenance::Provenance;
use crate::ops::undo::{self, Label, Shelf};

/// A merged file to restore from, or with a warning one that is passed over.
pub struct Found {
    pub merged: PathBuf,
    pub warning: Option<String>,
}

enum Kind {
    Merged { label: Label, has_deleted_parts: bool, lacks_parts: bool },
    Unreadable,
    Foreign,
}

impl Kind {
    fn of(file: &Path) -> Self {
        match (signature(file) != Signature::Other).then(|| Provenance::read(file)) {
            Some(Ok(Some(provenance))) => {
                let shelf = Shelf::of(&provenance, file);
                let has_deleted_parts = provenance.deletes_parts == Some(true) || shelf.shows_deletion();
                let lacks_parts = !has_deleted_parts && !has_first_part(&provenance, &shelf.home);
                Self::Merged { label: shelf.label, has_deleted_parts, lacks_parts }
            }
            Some(Ok(None)) => Self::Foreign,
            None | Some(Err(_)) => Self::Unreadable,
        }
    }
}

/// Whether it is still where it was merged from, or has been moved along with the merged file.
fn has_first_part(provenance: &Provenance, home: &Path) -> bool {
    let folder = text::to_path(&provenance.folder);
    let own_folder = home.join(folder.file_name().unwrap_or_default());
    let first = provenance.parts.first().map(|part| text::to_path(&part.name));
    first.is_some_and(|first| [&folder, home, &own_folder].iter().any(|folder| folder.join(&first).exists()))
}

pub fn in_folders(listing: &Listing, workers: &Workers, progress: &dyn Progress) -> Result<Vec<Found>> {
    if listing.folders.is_empty() {
        return Ok(Vec::new());
    }
    let files = listing.found.iter().chain(&listing.named).collect_vec();
    let kinds = workers.for_files(&files, |file| progress::check(progress).map(|()| Kind::of(file)))?;
    let (mut found, mut claimed, mut claimed_names) = (Vec::new(), HashSet::default(), HashSet::default());
    let mut unreadable = Vec::new();
    for (file, kind) in files.into_iter().zip(&kinds) {
        match kind {
            Kind::Merged { label, has_deleted_parts, lacks_parts } => {
                claimed.insert(label);
                claimed_names.insert((names::folder_of(file), &label.name));
                let warning = format!("its parts are gone, and {}/ has no record of them", undo::FOLDER);
                if *has_deleted_parts || *lacks_parts {
                    found.push(Found { merged: file.clone(), warning: lacks_parts.then_some(warning) });
                }
            }
            Kind::Unreadable => unreadable.push(((names::folder_of(file), Label::name_for(file)), file)),
            Kind::Foreign => {}
        }
    }
    let unreadable = unreadable.into_iter().into_group_map();
    let homes = listing.found.iter().map(|file| names::folder_of(file));
    for home in homes.chain(listing.folders.iter().map(PathBuf::as_path)).unique() {
        for label in Label::all_in(home).filter(|label| !claimed.contains(label)) {
            if let Some(damaged) = unreadable.get(&(home, label.name.clone())) {
                found.extend(damaged.iter().map(|&file| Found { merged: file.clone(), warning: None }));
            // A merged file that replaces another leaves that one's record behind.
            } else if !claimed_names.contains(&(home, &label.name)) {
                let warning = "it has an undo record, but is gone or has lost its h5stitch attribute".into();
                found.push(Found { merged: home.join(text::to_path(&label.name)), warning: Some(warning) });
            }
        }
    }
    Ok(found)
}
