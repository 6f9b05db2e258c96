//! Where a file really is, however its path is spelled.

use std::path::{Path, PathBuf};

use crate::base::HashMap;

pub fn file_name(path: &Path) -> String {
    crate::base::text::from_path(path.file_name().unwrap_or_default())
}

/// The folder that a file is in.
pub fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The absolute path of a folder, with symbolic links resolved if the folder exists.
pub fn real(folder: &Path) -> PathBuf {
    let folder = Path::new(".").join(folder);
    folder.canonicalize().or_else(|_| std::path::absolute(&folder)).unwrap_or_default()
}

pub fn real_folder(file: &Path) -> PathBuf {
    real(folder_of(file))
}

/// The deepest folder that holds all of these, which must be [`real`] paths.
pub fn common_folder(folders: impl Iterator<Item = PathBuf>) -> PathBuf {
    let common = |a: PathBuf, b: PathBuf| a.iter().zip(&b).take_while(|(a, b)| a == b).map(|(a, _)| a).collect();
    folders.reduce(common).unwrap_or_default()
}

/// A cache of [`real`] folders, so that the file system is asked about each only once.
#[derive(Default)]
pub struct RealFolders(HashMap<PathBuf, PathBuf>);

impl RealFolders {
    pub fn folder_of(&mut self, file: &Path) -> &Path {
        self.0.entry(folder_of(file).to_owned()).or_insert_with(|| real_folder(file))
    }

    /// The file's name in its real folder. If the file itself is a symbolic link, it is not resolved.
    pub fn path(&mut self, file: &Path) -> PathBuf {
        self.folder_of(file).join(file.file_name().unwrap_or_default())
    }
}
