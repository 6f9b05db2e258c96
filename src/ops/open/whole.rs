//! Plans a merged file as a set of one part, so that it is read as its parts were.

use std::path::Path;

use crate::base::error::Result;
use crate::base::names;
use crate::base::options::Options;
use crate::convention::{Convention, Recipe, Selector, Set};
use crate::format::scan;
use crate::model::{PROVENANCE, Part};
use crate::ops::provenance::Provenance;
use crate::ops::session::Session;
use crate::plan::{Context, Plan, Siblings};

/// Leaves every object as it is.
struct Whole;

impl Convention for Whole {
    fn name(&self) -> &'static str {
        "none"
    }

    fn recognises(&self, _: &Part) -> bool {
        true
    }

    fn describe(&self, _: &Set) -> Result<Recipe> {
        Ok(Recipe::default())
    }
}

/// Of the options, only `include`, `exclude` and `drop_attr` apply: the pieces are in place already.
pub fn plan(file: &Path, session: &Session) -> Result<(Plan, Option<Provenance>)> {
    let part = scan::one(file)?;
    let record = part.attribute("/", PROVENANCE).map(|value| Provenance::of(value, file)).transpose()?;
    let Options { include, exclude, drop_attr, .. } = session.options.clone();
    let options = Options { include, exclude, drop_attr, ..Options::default() };
    let context = Context {
        convention: &Whole,
        options: &options,
        selector: &Selector::new(&options)?,
        pattern: None,
        output_name: &names::file_name(file),
        read: &|part, path| session.read_whole(part, path),
        budget: session.workers.budget(),
        workers: &session.workers,
        siblings: &Siblings::default(),
    };
    let mut plan = Plan::new(vec![part], None, context)?;
    plan.proved = record.as_ref().is_some_and(|record| record.proved_complete);
    plan.missing = record.as_ref().map(|record| record.missing.clone()).unwrap_or_default();
    Ok((plan, record))
}
