//! Turns files, globs, folders and `@list`s into files.

use std::fs::DirEntry;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Component, Path, PathBuf};

use itertools::Itertools;

use crate::base::error::{Error, Result};
use crate::base::workers::Workers;
use crate::base::{names, text};
use crate::ops::undo;

const DEEPEST_FOLDER: usize = 64;
/// The suffixes of backup copies, which must not be taken for parts.
const SPARE_COPIES: [&str; 5] = ["~", ".bak", ".old", ".orig", ".tmp"];

#[derive(Default)]
pub struct Listing {
    /// Named one by one or by a glob. They need not exist.
    pub named: Vec<PathBuf>,
    /// Found in folders.
    pub found: Vec<PathBuf>,
    /// The names, other than globs, of files that do not exist.
    pub absent: Vec<PathBuf>,
    pub globs: Vec<Glob>,
    pub folders: Vec<PathBuf>,
    /// One error for each folder that could not be listed.
    pub faults: Vec<Error>,
    /// The folders that the inputs start from.
    bases: Vec<PathBuf>,
}

pub struct Glob {
    pub text: PathBuf,
    /// The folders in which its last component was looked for.
    pub folders: Vec<PathBuf>,
    pub matches_nothing: bool,
    last: GlobComponent,
}

/// One component of a glob. The `glob` crate's own walk would pass over names that are not UTF-8.
struct GlobComponent {
    text: String,
    pattern: Option<glob::Pattern>,
}

impl GlobComponent {
    fn new(component: Component) -> Self {
        let text = text::from_path(component);
        // As in a shell, `**` within a name is `*`, and a bracket that is never closed stands for itself.
        let single: String = text.chars().dedup_by(|a, b| (*a, *b) == ('*', '*')).collect();
        let pattern = glob::Pattern::new(&single).or_else(|_| glob::Pattern::new(&single.replace('[', "[[]")));
        Self { pattern: pattern.ok(), text }
    }

    /// A name may have brackets of its own, so the text also stands for itself.
    fn matches(&self, name: &str) -> bool {
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        name == self.text || self.pattern.as_ref().is_some_and(|pattern| pattern.matches_with(name, options))
    }
}

impl Glob {
    pub fn matches_name(&self, name: &str) -> bool {
        self.last.matches(name)
    }
}

impl Listing {
    pub fn new(inputs: &[PathBuf], workers: &Workers) -> Result<Self> {
        let inputs: Vec<PathBuf> = inputs.iter().map(|input| read_list(input)).flatten_ok().try_collect()?;
        if inputs.is_empty() {
            return Err(Error::incomplete("no input was given"));
        }
        workers.probe(&inputs);
        let mut listing = Self::default();
        let kinds = workers.for_files(&inputs, |input| Ok(input.metadata().map(|file| file.is_dir())))?;
        for (input, is_folder) in inputs.iter().zip(kinds) {
            match is_folder {
                Ok(true) => listing.add_folder(input),
                Err(_) if is_glob(input) => listing.add_glob(input, workers)?,
                other => {
                    listing.absent.extend(other.is_err().then(|| input.clone()));
                    listing.bases.push(names::folder_of(input).to_owned());
                    listing.named.push(input.clone());
                }
            }
        }
        workers.probe(&listing.found);
        Ok(listing)
    }

    /// The files in a folder, and with `is_deep` those below it, as far as they can be listed.
    pub fn files_in(folder: &Path, is_deep: bool) -> Vec<PathBuf> {
        let mut listing = Self::default();
        listing.walk(folder, if is_deep { DEEPEST_FOLDER } else { 0 }, &mut Vec::new());
        listing.found
    }

    fn add_folder(&mut self, folder: &Path) {
        self.bases.push(folder.to_owned());
        self.folders.push(folder.to_owned());
        self.walk(folder, DEEPEST_FOLDER, &mut Vec::new());
    }

    fn add_glob(&mut self, glob: &Path, workers: &Workers) -> Result<()> {
        let components = glob.components().collect_vec();
        let (mut folders, mut matches) = (Vec::new(), vec![PathBuf::new()]);
        for &component in &components {
            folders = std::mem::take(&mut matches);
            folders.iter().for_each(|folder| self.follow(folder, component, &mut matches));
        }
        workers.probe(&matches);
        let kinds = workers.for_files(&matches, |path| Ok(path.symlink_metadata().ok().map(|_| path.is_dir())))?;
        let fixed: PathBuf =
            components[..components.len() - 1].iter().take_while(|component| !is_glob(component.as_ref())).collect();
        self.bases.push(fixed);
        let (last, matches_nothing) =
            (GlobComponent::new(components[components.len() - 1]), kinds.iter().all(Option::is_none));
        self.globs.push(Glob { text: glob.to_owned(), folders, matches_nothing, last });
        for (path, is_folder) in matches.into_iter().zip(kinds) {
            match is_folder {
                Some(true) => self.add_folder(&path),
                Some(false) => self.named.push(path),
                None => {}
            }
        }
        Ok(())
    }

    /// Adds what one component of a glob leads to from a folder.
    fn follow(&mut self, folder: &Path, component: Component, matches: &mut Vec<PathBuf>) {
        if component.as_os_str() == "**" {
            let mut below = Self::default();
            below.walk(folder, DEEPEST_FOLDER, matches);
            self.faults.append(&mut below.faults);
        } else if is_glob(component.as_ref()) {
            let (component, names) =
                (GlobComponent::new(component), self.entries(folder).into_iter().map(|entry| entry.file_name()));
            matches
                .extend(names.filter(|name| component.matches(&text::from_path(name))).map(|name| folder.join(name)));
        } else {
            matches.push(folder.join(component));
        }
    }

    /// Lists the files and the folders under a folder, without hidden ones. Links to folders are not followed.
    fn walk(&mut self, folder: &Path, depth: usize, folders: &mut Vec<PathBuf>) {
        if folder.ends_with(undo::FOLDER) {
            return;
        }
        folders.push(folder.to_owned());
        // The folder is closed before those below it are opened.
        let entries =
            self.entries(folder).into_iter().map(|entry| (entry.file_name(), entry.file_type())).collect_vec();
        for (name, kind) in entries {
            let (path, name) = (folder.join(&name), name.to_string_lossy());
            match kind {
                _ if name.starts_with('.') || name == "lost+found" => {}
                Ok(kind) if kind.is_dir() && depth > 0 => self.walk(&path, depth - 1, folders),
                _ if SPARE_COPIES.iter().any(|suffix| name.ends_with(suffix)) => {}
                Ok(kind) if kind.is_file() || kind.is_symlink() && !path.is_dir() => self.found.push(path),
                _ => {}
            }
        }
    }

    fn entries(&mut self, folder: &Path) -> Vec<DirEntry> {
        let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
        std::fs::read_dir(folder).and_then(Iterator::collect).unwrap_or_else(|cause| {
            self.faults
                .extend((![NotFound, NotADirectory].contains(&cause.kind())).then(|| Error::unreadable(folder, cause)));
            Vec::new()
        })
    }

    /// The deepest folder that holds all inputs.
    pub fn root(&self) -> PathBuf {
        names::common_folder(self.bases.iter().dedup().map(|base| names::real(base)))
    }
}

fn is_glob(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

/// `@file` stands for the lines of that file, and `@-` for those of standard input.
fn read_list(input: &Path) -> Result<Vec<PathBuf>> {
    let Some(list) = text::from_path(input).strip_prefix('@').filter(|_| !input.exists()).map(text::to_path) else {
        return Ok(vec![input.to_owned()]);
    };
    let bytes = std::fs::read(if list == Path::new("-") { Path::new("/dev/stdin") } else { &list });
    let bytes = bytes.map_err(|cause| Error::unreadable(&list, cause))?;
    // Without a byte-order mark, the lines are the very bytes of the names.
    let lines = match encoding_rs::Encoding::for_bom(&bytes) {
        Some((encoding, _)) => encoding.decode_with_bom_removal(&bytes).0.into_owned(),
        None => text::from_bytes(&bytes),
    };
    if lines.contains('\0') {
        return Err(Error::usage(format_args!("{} is not a list of names, one per line", list.display())).about(&list));
    }
    Ok(lines.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).map(listed_name).collect())
}

/// Fortran pads its lines with blanks. They belong to the name only if there is such a file.
fn listed_name(line: &str) -> PathBuf {
    let (exact, trimmed) = (text::to_path(line), line.trim());
    if trimmed.len() == line.len() || exact.exists() { exact } else { text::to_path(trimmed) }
}
