//! Proves that a path leads every member to the same folder.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{Phase, Team};
use crate::base::error::{Error, Result};
use crate::base::names::folder_of;
use crate::base::staging::Staged;
use crate::base::text;

impl Team<'_> {
    /// Refuses outputs whose folder is local to a node. Device numbers differ between nodes, so the proof is that all
    /// members see a file that the leader has just created.
    pub fn require_shared<'p>(self, outputs: impl IntoIterator<Item = &'p Path>) -> Result<()> {
        let Some(transport) = self.0 else { return Ok(()) };
        let outputs = outputs.into_iter().unique_by(|output| folder_of(output)).collect_vec();
        transport.writes_in(outputs.iter().map(|output| folder_of(output).to_owned()).collect());
        let mut markers = Vec::new();
        let names: Vec<(usize, String)> = self.lead(Phase::Check, || {
            let folders = outputs.iter().map(|output| nearest_folder(output)).enumerate();
            // Where no file can be created, a merge has either nothing to write or an error of its own.
            markers = (folders.unique_by(|(_, folder)| folder.clone()))
                .filter_map(|(index, folder)| Some((index, Staged::create(&folder.join("shared")).ok()?)))
                .collect();
            Ok(markers.iter().map(|(index, marker)| (*index, text::from_path(&marker.path))).collect())
        })?;
        self.agree(Phase::Check, || {
            names.iter().try_for_each(|(index, name)| match text::to_path(name).metadata() {
                Ok(_) => Ok(()),
                Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {
                    let [me, leader] = [self.member(), 0].map(|member| transport.name(member));
                    let cause = format_args!("it is not the same file for {me} as for {leader}");
                    Err(Error::unwritable(outputs[*index], cause).hint("choose a folder that all nodes share"))
                }
                Err(cause) => Err(Error::unwritable(outputs[*index], cause)),
            })
        })
    }
}

/// The output's folder or, if that is still to be created, the one that will hold it.
fn nearest_folder(output: &Path) -> PathBuf {
    folder_of(output).ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new(".")).to_owned()
}
