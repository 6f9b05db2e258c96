//! Accounts for the HDF5 and netCDF files that are in no set, so that none is passed over in silence.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{FoundSet, evidence};
use crate::base::error::{Error, Result};
use crate::base::names::{self, Name, RealFolders};
use crate::base::options::Options;
use crate::base::{progress, sys, words};
use crate::convention::{Conventions, Identity};
use crate::format::scan;
use crate::format::{Signature, signature};
use crate::model::{HashMap, Part, VIEW_OF};
use crate::ops::session::Session;

#[derive(Default)]
pub struct Leftovers {
    /// The HDF5 and netCDF files that are neither merged files nor the companions of a set.
    pub passed_over: Vec<PathBuf>,
    /// For those of them that declare themselves parts: one error for all files whose names differ only in numbers.
    pub stray_parts: Vec<Error>,
}

enum Kind {
    /// A merged file, a view of one, a companion, or a file in another format.
    Accounted,
    Whole,
    /// It holds the reason to think so.
    StrayPart(String),
}

/// `files` are in none of `sets`.
pub fn examine(mut files: Vec<PathBuf>, sets: &[FoundSet], session: &Session) -> Result<Leftovers> {
    files.sort_by_cached_key(|path| names::natural_order(path));
    let generic = Conventions::new(&Options { convention: Some("generic".into()), ..Options::default() })?;
    // A companion has the name that the merged file would have beside its parts.
    let real = &mut RealFolders::default();
    let owners: HashMap<PathBuf, &FoundSet> = sets.iter().map(|set| (real.path(&set.output), set)).collect();
    let with_owners = files.iter().map(|file| (file, owners.get(&real.path(file)))).collect_vec();
    let kinds = session.workers.for_files(&with_owners, |(file, owner)| {
        progress::check(session.progress)?;
        let is_companion = owner.is_some_and(|set| is_companion(file, set, session));
        Ok(if is_companion { Kind::Accounted } else { kind(file, &generic, session) })
    })?;

    let (mut passed_over, mut strays) = (Vec::new(), Vec::new());
    for (file, kind) in files.iter().zip(kinds).filter(|(_, kind)| !matches!(kind, Kind::Accounted)) {
        passed_over.push(file.clone());
        if let Kind::StrayPart(reason) = kind {
            strays.push((Name::new(file).skeleton(), file, reason));
        }
    }
    let alike = strays.chunk_by(|a, b| a.0 == b.0);
    let stray_parts = alike.map(|files| stray_part(files[0].1, &files[0].2, files.len() - 1)).collect();
    Ok(Leftovers { passed_over, stray_parts })
}

fn is_companion(file: &Path, set: &FoundSet, session: &Session) -> bool {
    let Some(Ok(part)) = set.parts.first().map(|part| scan::one(part)) else { return false };
    let convention = session.conventions.detect(std::slice::from_ref(&part));
    convention
        .ok()
        .and_then(|convention| convention.companion(&part))
        .is_some_and(|path| sys::is_same_file(&path, file))
}

fn kind(file: &Path, generic: &Conventions, session: &Session) -> Kind {
    match signature(file) {
        Signature::Other => Kind::Accounted,
        Signature::Hdf5 { .. } | Signature::ClassicNetcdf(_) => match scan::one(file) {
            Ok(part) if evidence::is_output(&part) || part.attribute("/", VIEW_OF).is_some() => Kind::Accounted,
            Ok(part) => why_a_part(part, generic, session).map_or(Kind::Whole, Kind::StrayPart),
            Err(_) => Kind::Whole,
        },
    }
}

fn why_a_part(part: Part, generic: &Conventions, session: &Session) -> Option<String> {
    let recognised = evidence::identity(&part, session);
    // In a file that places nothing, `rank` or `nranks` alone may mean something else, so both must be there.
    let unplaced = || {
        let convention = generic.detect(std::slice::from_ref(&part)).ok()?;
        let identity = convention.identify(&part, &|part, path| session.read_whole(part, path)).ok()?;
        (identity.rank.is_some() && identity.count > Some(1)).then_some(identity)
    };
    match recognised.or_else(unplaced)? {
        Identity { rank: Some(rank), count: Some(count @ 2..), .. } => Some(format!("it is rank {rank} of {count}")),
        Identity { count: Some(count @ 2..), .. } => Some(format!("it is one of {count} parts")),
        Identity { rank: Some(rank @ 1..), count: None, .. } => Some(format!("it is rank {rank}")),
        _ => {
            let plan = session.plan_sample(vec![part]).ok()?;
            (evidence::is_distributed(&plan) && plan.shortfall.is_some())
                .then(|| "it holds only a piece of its arrays".into())
        }
    }
}

fn stray_part(file: &Path, reason: &str, others_alike: usize) -> Error {
    let mut error = Error::incomplete(format_args!("{} belongs to no set, although {reason}", file.display()));
    if others_alike > 0 {
        error =
            error.hint(format_args!("the same goes for {} with such names", words::count(others_alike, "more file")));
    }
    error
        .about(file)
        .hint("merge its set with -o, say how parts are named with --pattern, or leave it alone with --skip")
}
