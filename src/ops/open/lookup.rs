//! Decides whether the inputs of `open` stand for parts or for their merged file.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Set;
use crate::base::error::{ErrorKind, Result};
use crate::base::names::Name;
use crate::format::scan;
use crate::ops::provenance::Provenance;
use crate::ops::session::Session;
use crate::ops::{discover, series};

/// A glob that catches more forms of name than this is not one for a set and its merged file.
const MOST_FORMS: usize = 4;

pub fn open(inputs: &[PathBuf], session: &Session) -> Result<Set> {
    let found = discover::named_set(inputs, session);
    let files = found.as_ref().map_or(&[][..], |found| &found.parts);
    let mut forms = files.iter().unique_by(|file| Name::new(file).skeleton()).take(MOST_FORMS);
    if forms.any(|file| Provenance::is_in(file)) {
        if let [merged] = files {
            return Set::of_whole_file(merged, session);
        } else if let Some(dump) = series::only_dump(inputs, session) {
            return dump.open_in(session);
        }
    }
    let of_parts = found.as_ref().map_err(Clone::clone).and_then(|found| Set::of_parts(found, session));
    of_parts.or_else(|error| match (error.kind(), files) {
        (ErrorKind::Inconsistent, [file]) if was_never_a_part(file, session) => Set::of_whole_file(file, session),
        (ErrorKind::Incomplete, _) => match series::only_dump(inputs, session) {
            Some(dump) if dump.reads_merged_file() || !files.iter().any(|file| file.exists()) => dump.open_in(session),
            _ => Err(error),
        },
        _ => Err(error),
    })
}

/// Another program may have merged it. A part of an unknown layout must not pass for the whole.
fn was_never_a_part(file: &Path, session: &Session) -> bool {
    Name::new(file).evident_rank().is_none()
        && scan::one(file).is_ok_and(|file| session.conventions.detect(&[file]).is_err())
        && discover::is_whole_or_damaged(file, session)
}
