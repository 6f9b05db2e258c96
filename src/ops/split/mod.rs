//! Cuts whole files, or sets of parts, into parts for another number of ranks.

mod refusals;
mod set;
mod source;
mod unpack;

use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result, caught};
use crate::base::names;
use crate::base::options::Options;
use crate::base::progress::Progress;
use crate::base::report::Outcome;
use crate::ops::session::Session;
use crate::plan::MOST_PARTS;

pub fn split(inputs: &[PathBuf], options: &Options, progress: &dyn Progress) -> Result<Vec<Outcome>> {
    let (Some(ranks), Some(top)) = (&options.ranks, &options.output_dir) else {
        return Err(Error::usage("split needs --ranks and --output-dir"));
    };
    if ranks.count() > MOST_PARTS as u64 {
        return Err(Error::usage(format_args!("--ranks {ranks} is beyond the limit of {MOST_PARTS} parts")));
    }
    let session = &Session::new(options, progress)?;
    let (dumps, root) = source::find(inputs, session)?;
    progress.found(dumps.len());
    let split_one = |dump: &source::SplitInput| {
        let folder = &top.join(names::real_folder(dump.name()).strip_prefix(&root).unwrap_or(Path::new("")));
        let result = caught(|| set::SetSplit { dump, folder, ranks, session }.run());
        let outcome = Outcome { output: dump.name().to_owned(), result };
        progress.finished(&outcome);
        outcome
    };
    Ok(dumps.iter().map(split_one).collect())
}
