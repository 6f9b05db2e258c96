//! Finds the dumps among the inputs, and plans each as its merged file.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::base::error::{Error, Result};
use crate::base::names::{self, Name};
use crate::base::options::Options;
use crate::base::team::Team;
use crate::base::text;
use crate::convention::{Convention, Conventions};
use crate::format::{Signature, scan, signature};
use crate::ops::discover::{self, FoundSet};
use crate::ops::open::whole;
use crate::ops::provenance::Provenance;
use crate::ops::session::Session;
use crate::plan::Plan;

pub enum SplitInput {
    Parts(FoundSet),
    Whole(PathBuf),
}

/// A planned dump.
pub struct PlannedDump {
    pub plan: Plan,
    /// The name of its code's convention.
    pub convention: String,
    /// The names that its parts have or had.
    pub part_names: Vec<PathBuf>,
    /// The globs of the datasets that hold rows, by the flags or else by those of the merge.
    pub concat: Vec<String>,
}

/// Also returns the deepest folder that holds all inputs.
pub fn find(inputs: &[PathBuf], session: &Session) -> Result<(Vec<SplitInput>, PathBuf)> {
    // A convention that the user names would claim whole files as its parts.
    let options = Options { convention: None, ..session.options.clone() };
    let detecting = &Session::new(&options, session.progress)?;
    let survey = discover::survey(inputs, detecting)?;
    // These flags make the generic convention recognise any file.
    let (concat, replicated, per_rank) = Default::default();
    let by_marks = &Conventions::new(&Options { concat, replicated, per_rank, ..options.clone() })?;
    let (mut dumps, mut strays) = (Vec::new(), Vec::new());
    for file in survey.others.into_iter().filter(|file| inputs.contains(file) || signature(file) != Signature::Other) {
        if !Provenance::is_in(&file) && is_part(&file, by_marks) {
            strays.push(file);
        } else if !survey.sets.iter().any(|set| crate::base::sys::is_same_file(&set.output, &file)) {
            dumps.push(SplitInput::Whole(file));
        }
    }
    // Planning says what stands against the files that look like parts but make no set.
    let strays = strays.into_iter().into_group_map_by(|file| Name::new(file).skeleton()).into_values();
    let strays = strays.map(|parts| FoundSet::new(without_rank(&parts[0]), parts));
    dumps.extend(survey.sets.into_iter().chain(strays).map(SplitInput::Parts));
    if dumps.is_empty() {
        return Err(Error::incomplete("no HDF5 or netCDF file is among the inputs"));
    }
    dumps.sort_by_cached_key(|dump| names::natural_order(dump.name()));
    Ok((dumps, survey.root))
}

fn is_part(file: &Path, conventions: &Conventions) -> bool {
    let name = Name::new(file);
    // A whole BOUT++ file keeps all that describes a process, and differs from a part only by its name and size.
    let is_marked = |found: &dyn Convention| found.name() != "bout" || !name.file_numbers().is_empty();
    name.evident_rank().is_some() || scan::one(file).is_ok_and(|file| conventions.detect(&[file]).is_ok_and(is_marked))
}

/// A run on one rank may still number its file, as in `BOUT.restart.0.nc`.
fn without_rank(part: &Path) -> PathBuf {
    let name = Name::new(part);
    let zero = || name.file_numbers().last().filter(|number| name.value(number) == 0).cloned();
    name.evident_rank().or_else(zero).map_or_else(|| part.to_owned(), |rank| name.without_rank(&[rank]))
}

impl SplitInput {
    /// The whole file, or the name that a merge would give it.
    pub fn name(&self) -> &Path {
        match self {
            Self::Parts(set) => &set.output,
            Self::Whole(file) => file,
        }
    }

    pub fn plan(&self, session: &Session) -> Result<PlannedDump> {
        let mut concat = session.options.concat.clone();
        let file = match self {
            Self::Whole(file) => file,
            Self::Parts(set) => {
                set.fault.clone().map_or(Ok(()), Err)?;
                let plan = session.plan(&set.parts, &names::file_name(&set.output), &set.siblings, Team::default())?;
                session.require_whole(&plan)?;
                return Ok(PlannedDump {
                    convention: plan.convention.into(),
                    plan,
                    part_names: set.parts.clone(),
                    concat,
                });
            }
        };
        let (mut plan, record) = whole::plan(file, session)?;
        if let Some(reason) = plan.missing.reason.as_ref().filter(|_| !session.options.allow_missing) {
            let error =
                Error::incomplete(format_args!("{} was merged from an incomplete set: {reason}", file.display()));
            return Err(error.about(file).hint("nothing was written; --allow-missing splits it with its holes"));
        }
        // What the plan says of its one file as a set does not apply. What the merge said still does.
        plan.proved |= record.is_none();
        plan.warnings = record.as_ref().map(|record| record.warnings.clone()).unwrap_or_default();
        let recorded = record.as_ref().map(|record| record.convention.clone());
        let convention = session.options.convention.clone().or(recorded);
        let convention = convention.unwrap_or_else(|| session.conventions.of_whole_file(&plan.parts[0]).into());
        if let Some(record) = record.as_ref().filter(|_| concat.is_empty()) {
            let globs = record.options.get("concat").and_then(|globs| globs.as_array()).into_iter().flatten();
            concat.extend(globs.filter_map(|glob| glob.as_str()).map(String::from));
        }
        let parts = record.iter().flat_map(|record| &record.parts);
        Ok(PlannedDump { plan, convention, part_names: parts.map(|part| text::to_path(&part.name)).collect(), concat })
    }
}
