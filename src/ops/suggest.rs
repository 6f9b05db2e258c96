//! Helps with a set whose layout is unknown. It tries placements only to suggest them, and never merges on one.

use std::path::PathBuf;

use crate::base::error::{Error, Result};
use crate::base::names;
use crate::base::options::Options;
use crate::base::team::Team;
use crate::convention::{DraftInput, GENERIC, is_coordinate};
use crate::model::Part;
use crate::ops::session::Session;
use crate::plan::{Placed, Plan, Siblings};

/// Adds `--by-coordinates` to the error for an unknown layout, if it would place the parts.
pub fn offer_coordinates(error: Error, parts: &[Part], session: &Session) -> Error {
    if session.options.by_coordinates || !have_tiling_coordinates(parts, session) {
        return error;
    }
    error.hint("the tiles fit together by their coordinate variables; --by-coordinates places them so")
}

fn have_tiling_coordinates(parts: &[Part], session: &Session) -> bool {
    // The count stands in for the names, which need not number the tiles.
    let expect_parts = Some(parts.len() as u64);
    let options = Options { by_coordinates: true, expect_parts, convention: None, ..session.options.clone() };
    let plan_with = |trial: Session| trial.plan_scanned(parts.to_vec(), "", &Siblings::default(), Team::default());
    let is_tiled = |plan: Plan| {
        let is_cut_coordinate =
            |placed: &Placed| placed.grid().is_some() && is_coordinate(&parts[0], plan.path(placed));
        plan.shortfall.is_none() && plan.placed.iter().any(is_cut_coordinate)
    };
    parts[0].paths.iter().any(|path| is_coordinate(&parts[0], path))
        && Session::new(&options, session.progress).and_then(plan_with).is_ok_and(is_tiled)
}

/// The text of a layout file for one set.
pub fn layout(paths: &[PathBuf], name: &str, session: &Session) -> Result<String> {
    let mut parts = session.scan(paths, name, Team::default())?;
    if parts.is_empty() {
        return Err(Error::incomplete(format_args!("no part of {name} was found")));
    }
    parts.sort_by_cached_key(|part| names::natural_order(&part.path));
    let convention = session.conventions.detect(&parts).ok().map(|convention| convention.name());
    let survey = DraftInput {
        parts: &parts,
        read: &|part, path| session.read_whole(part, path),
        has_tiling_coordinates: have_tiling_coordinates(&parts, session),
        known_convention: convention.filter(|name| *name != GENERIC),
    };
    survey.draft()
}
