//! What users call. Each operation finds its sets, and takes them through the layers below.

pub mod discover;
pub mod doctor;
pub mod inspect;
pub mod merge;
pub mod open;
pub mod provenance;
pub mod restore;
pub mod series;
pub mod session;
pub mod split;
mod suggest;
pub mod undo;
pub mod vtk;

use std::path::{Path, PathBuf};

pub fn paths(inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<PathBuf> {
    inputs.into_iter().map(|input| input.as_ref().to_owned()).collect()
}
