//! One dump of a run, in whichever form it is on disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::grouping;
use crate::base::error::Result;
use crate::base::names::{self, Name, RealFolders};
use crate::base::options::{Operation, Options};
use crate::base::progress::{self, Progress};
use crate::format::{Signature, signature};
use crate::model::{HashMap, HashSet, Stamp};
use crate::ops::discover::{self, FoundSet};
use crate::ops::open::Set;
use crate::ops::provenance::{self, Provenance};
use crate::ops::session::Session;

/// Names such as `out_10_fields.h5` all look as if they were of one step, and each dump must not keep all the others.
const MOST_WITNESSES: usize = 16;

/// A set of parts, its merged file, or both.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dump {
    set: Arc<FoundSet>,
    /// The other dumps of its step, which may prove a set of particles complete.
    witnesses: Vec<Arc<FoundSet>>,
    /// The number in its name that counts the time.
    number: Option<u64>,
}

impl Dump {
    /// A dump of which only the merged file is wanted.
    pub(crate) fn merged(file: PathBuf) -> Self {
        Self::of(FoundSet::new(file, Vec::new()))
    }

    /// A dump that has no witnesses.
    pub(crate) fn of(set: FoundSet) -> Self {
        Self { set: set.into(), witnesses: Vec::new(), number: None }
    }

    pub(super) fn numbered(self, number: Option<u64>) -> Self {
        Self { number, ..self }
    }

    /// The absolute path that its merged file has, or would have.
    pub fn path(&self) -> &Path {
        &self.set.output
    }

    /// The number in its name that counts the time, if just one does.
    pub fn number(&self) -> Option<u64> {
        self.number
    }

    /// Proves the dump and opens it. It may have been merged since it was found.
    ///
    /// # Errors
    /// As [`open`](crate::open()).
    pub fn open(&self, options: &Options, progress: &dyn Progress) -> Result<Set> {
        options.check_for(Operation::Open)?;
        self.open_in(&Session::new(options, progress)?)
    }

    pub(crate) fn open_in(&self, session: &Session) -> Result<Set> {
        if self.reads_merged_file() {
            return Set::of_whole_file(self.path(), session);
        }
        self.set.fault.clone().map_or(Ok(()), Err)?;
        Set::of_parts(&discover::with_witness(&self.set, &self.witnesses, session)?, session)
    }

    /// The files that would be read. There is at least one.
    pub(super) fn files(&self) -> Result<&[PathBuf]> {
        match self.reads_merged_file() {
            true => Ok(std::slice::from_ref(&self.set.output)),
            false => self.set.fault.clone().map_or(Ok(&self.set.parts), Err),
        }
    }

    /// The merged file is the quicker to open. It is used unless the parts may hold something else or something more.
    pub(crate) fn reads_merged_file(&self) -> bool {
        if self.set.parts.is_empty() {
            return true;
        }
        let (Ok(Some(record)), Ok(merged)) = (Provenance::read(self.path()), self.path().metadata()) else {
            return false;
        };
        let status = |part: &PathBuf| Some((names::file_name(part), Stamp::from(&part.metadata().ok()?)));
        let present = self.set.parts.iter().filter_map(status).collect_vec();
        if present.len() < record.count() {
            // What an interrupted deletion has left. If the run was moved since, only sizes and times still tell.
            let recorded: HashSet<(&str, u64)> = record
                .parts
                .iter()
                .map(|part| (part.name.rsplit('/').next().unwrap_or_default(), part.bytes))
                .collect();
            let merged_at = Stamp::from(&merged).modified;
            return present
                .iter()
                .all(|(name, part)| recorded.contains(&(name, part.size)) && part.modified <= merged_at);
        }
        let recorded: HashSet<&str> = record.parts.iter().map(|part| part.fingerprint.as_str()).collect();
        let leaves_out =
            Options::default().or_shaped_as(&record.options).leaves_out() || record.missing.reason.is_some();
        !leaves_out && present.iter().all(|(_, part)| recorded.contains(provenance::fingerprint(*part).as_str()))
    }
}

/// The dumps among the inputs, and the deepest folder that holds the inputs.
pub fn find_dumps(inputs: &[PathBuf], session: &Session) -> Result<(Vec<Dump>, PathBuf)> {
    let discover::Survey { mut sets, others, root } = discover::survey(inputs, session)?;
    // The host may change its working folder between reads.
    let real = &mut RealFolders::default();
    for set in &mut sets {
        set.output = real.path(&set.output);
        set.parts.iter_mut().for_each(|part| *part = real.path(part));
    }
    let outputs: HashSet<&PathBuf> = sets.iter().map(|set| &set.output).collect();
    let others =
        others.iter().map(|file| real.path(file)).filter(|file| !outputs.contains(file)).unique().collect_vec();
    let counts = session.workers.for_files(&others, |file| {
        progress::check(session.progress)?;
        Ok(match Provenance::read(file) {
            Ok(record) => record.map(|record| record.count()),
            Err(_) => Provenance::is_in(file).then_some(0),
        })
    })?;

    let key = |file: &Path| Name::new(file).series();
    let merged = others.iter().zip(&counts).filter_map(|(file, count)| Some((key(file), (*count)?)));
    let in_parts = sets.iter().map(|set| (key(&set.output), set.parts.len()));
    let most_parts: HashMap<String, usize> = in_parts.chain(merged).into_grouping_map().max().into_iter().collect();
    sets.iter_mut().for_each(|set| set.siblings.most_parts = most_parts[&key(&set.output)]);
    // A file that another program merged counts if it is named like the dumps, or if there are no others. Anything else
    // beside a run is more likely to be its input.
    let are_dumps = session.workers.for_files(&others.iter().zip(counts).collect_vec(), |&(file, count)| {
        progress::check(session.progress)?;
        let is_whole = || discover::is_whole_or_damaged(file, session);
        // A dump that is not even HDF5 any more must fail when it is read, and not drop out of its series.
        let is_named_alike = most_parts.contains_key(&key(file));
        Ok(count.is_some()
            || is_named_alike && (signature(file) == Signature::Other || is_whole())
            || most_parts.is_empty() && is_whole())
    })?;
    let whole = others.iter().zip(are_dumps).filter(|(_, is_dump)| *is_dump);
    sets.extend(whole.map(|(file, _)| FoundSet::new(file.clone(), Vec::new())));

    let sets = sets.into_iter().map(Arc::new).collect_vec();
    let by_step = sets.iter().into_group_map_by(|set| discover::step_key(&set.output));
    let dump = |set: &Arc<FoundSet>| {
        let of_step = by_step[&discover::step_key(&set.output)].iter().filter(|other| other.output != set.output);
        let witnesses = of_step.filter(|_| !set.parts.is_empty()).take(MOST_WITNESSES).map(|&other| other.clone());
        Dump { set: set.clone(), witnesses: witnesses.collect(), number: None }
    };
    let dumps = sets.iter().map(dump).collect_vec();
    let may_be_parts = most_parts.is_empty() && !grouping::differ_in_time(&dumps, session);
    Ok((if may_be_parts { Vec::new() } else { dumps }, root))
}

/// The one dump that the inputs stand for, under the name of its parts or of its merged file.
pub fn only_dump(inputs: &[PathBuf], session: &Session) -> Option<Dump> {
    match (find_dumps(inputs, session), inputs) {
        (Ok((dumps, _)), _) => dumps.into_iter().exactly_one().ok(),
        (Err(_), [_]) => named_dumps(inputs, session)?.0.pop(),
        (Err(_), _) => None,
    }
}

/// As [`find_dumps`], if each input is the name that a merged file has or will have.
pub fn named_dumps(inputs: &[PathBuf], session: &Session) -> Option<(Vec<Dump>, PathBuf)> {
    let folders = inputs.iter().map(|input| names::folder_of(input).to_owned()).unique().collect_vec();
    let (mut dumps, root) = find_dumps(&folders, session).ok()?;
    let real = &mut RealFolders::default();
    let mut wanted: HashSet<PathBuf> = inputs.iter().map(|input| real.path(input)).collect();
    dumps.retain(|dump| wanted.remove(dump.path()));
    wanted.is_empty().then_some((dumps, root))
}
