//! Removes the folders that held only a set's parts.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::base::names;
use crate::base::options::Options;
use crate::model::{HashSet, Part};
use crate::ops::provenance::Provenance;

/// The real paths of the folders among the inputs of a command that deletes.
#[derive(Default)]
pub struct NamedFolders(HashSet<PathBuf>);

impl NamedFolders {
    pub fn among(inputs: &[PathBuf], options: &Options) -> Self {
        let folders = inputs.iter().filter(|input| options.delete_inputs && input.is_dir());
        Self(folders.map(|folder| names::real(folder)).collect())
    }

    /// Removes the set's own folders if they are empty. A simulation writes each dump into the same rank folders, so
    /// those go only with `removes_rank_folders`.
    ///
    /// Only folders below a named one go. A rerun with a glob needs the folder to find that the set is done.
    pub fn remove_emptied(&self, parts: &[Part], record: &Provenance, removes_rank_folders: bool) {
        let levels = if removes_rank_folders { record.rank_folder_levels() } else { 0 };
        let firsts = parts.iter().map(|part| part.path.as_path()).unique_by(|part| names::folder_of(part));
        let working_folder = names::real(Path::new(""));
        for part in firsts {
            // Dedalus keeps h_s1_p3.h5 in h_s1.
            let folder = names::real_folder(part);
            let is_named_after_set = names::file_name(part).starts_with(&format!("{}_p", names::file_name(&folder)));
            for own in folder.ancestors().take(levels.max(is_named_after_set.into())) {
                let is_inside_run = own.ancestors().skip(1).any(|above| self.0.contains(above));
                // A folder that still holds anything cannot be removed.
                if !is_inside_run || self.0.contains(own) || own == working_folder || std::fs::remove_dir(own).is_err()
                {
                    break;
                }
            }
        }
    }
}
