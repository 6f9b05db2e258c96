//! Turns files, globs, folders and `@list`s into files.

use std::path::{Component, Path, PathBuf};

use itertools::Itertools;

use crate::error::{Error, Result};
use crate::workers::Workers;
use crate::{names, text};

pub const DEEPEST_FOLDER: usize = 64;

#[derive(Default)]
pub struct Listing {
    /// Named one by one or by a glob. They need not exist.
    pub named: Vec<PathBuf>,
    /// Found in folders.
    pub found: Vec<PathBuf>,
    /// The names and globs that match nothing.
    pub unmatched: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
    /// The folders that the inputs start from.
    bases: Vec<PathBuf>,
}

impl Listing {
    pub fn new(inputs: &[PathBuf], workers: &Workers) -> Result<Self> {
        let inputs: Vec<PathBuf> = inputs.iter().map(|input| read_list(input)).flatten_ok().try_collect()?;
        if inputs.is_empty() {
            return Err(Error::incomplete("no input was given"));
        }
        workers.probe(&inputs);
        let mut listing = Self::default();
        for (input, is_folder) in
            inputs.iter().zip(workers.for_files(&inputs, |input| Ok(input.metadata().map(|file| file.is_dir())))?)
        {
            match is_folder {
                Ok(true) => listing.add_folder(input)?,
                Err(_) if is_glob(input) => listing.add_glob(input, workers)?,
                other => {
                    listing.unmatched.extend(other.is_err().then(|| input.clone()));
                    listing.bases.push(names::folder_of(input).to_owned());
                    listing.named.push(input.clone());
                }
            }
        }
        workers.probe(&listing.found);
        Ok(listing)
    }

    fn add_folder(&mut self, folder: &Path) -> Result<()> {
        self.bases.push(folder.to_owned());
        self.folders.push(folder.to_owned());
        walk(folder, DEEPEST_FOLDER, &mut self.found)
    }

    fn add_glob(&mut self, glob: &Path, workers: &Workers) -> Result<()> {
        let pattern = glob.to_string_lossy();
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let matches = glob::glob_with(&pattern, options)
            .map_err(|cause| Error::usage(format_args!("'{pattern}' is not a glob: {cause}")))?;
        let matches: Vec<PathBuf> =
            matches.try_collect().map_err(|cause: glob::GlobError| Error::unreadable(cause.path(), cause.error()))?;
        self.unmatched.extend(matches.is_empty().then(|| glob.to_owned()));
        self.bases.push(fixed_folder(glob));
        workers.probe(&matches);
        for (path, is_folder) in matches.iter().zip(workers.for_files(&matches, |path| Ok(path.is_dir()))?) {
            if is_folder { self.add_folder(path)? } else { self.named.push(path.clone()) }
        }
        Ok(())
    }

    /// The deepest folder that holds all inputs.
    pub fn root(&self) -> PathBuf {
        let bases = self.bases.iter().dedup().map(|base| names::real_folder(&base.join("x")));
        let common = |a: PathBuf, b: PathBuf| {
            a.components().zip(b.components()).take_while(|(a, b)| a == b).map(|(a, _)| a).collect()
        };
        bases.reduce(common).unwrap_or_default()
    }
}

pub fn is_glob(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

/// The folder that a name or a glob starts from.
pub fn fixed_folder(glob: &Path) -> PathBuf {
    let fixed: PathBuf =
        names::folder_of(glob).components().take_while(|step: &Component| !is_glob(step.as_ref())).collect();
    if fixed.as_os_str().is_empty() { ".".into() } else { fixed }
}

/// `@file` stands for the lines of that file, and `@-` for those of standard input.
fn read_list(input: &Path) -> Result<Vec<PathBuf>> {
    let Some(list) = text::from_path(input).strip_prefix('@').filter(|_| !input.exists()).map(text::to_path) else {
        return Ok(vec![input.to_owned()]);
    };
    let bytes = std::fs::read(if list == Path::new("-") { Path::new("/dev/stdin") } else { &list });
    let lines = text::from_bytes(&bytes.map_err(|cause| Error::unreadable(&list, cause))?);
    Ok(lines.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim().is_empty()).map(text::to_path).collect())
}

/// Lists the files under a folder, without hidden ones. Links to folders are not followed.
pub fn walk(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    let unreadable = |cause| Error::unreadable(folder, cause);
    for entry in std::fs::read_dir(folder).map_err(unreadable)?.collect_vec() {
        let entry = entry.map_err(unreadable)?;
        let path = entry.path();
        match entry.file_type() {
            _ if entry.file_name().as_encoded_bytes().starts_with(b".") || entry.file_name() == "lost+found" => {}
            Ok(kind) if kind.is_dir() && depth > 0 => walk(&path, depth - 1, files)?,
            Ok(kind) if kind.is_file() || kind.is_symlink() && !path.is_dir() => files.push(path),
            _ => {}
        }
    }
    Ok(())
}
