//! `--skip`: the files that are to be left alone.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use crate::base::error::{Error, Result};
use crate::base::names::RealFolders;
use crate::base::text;

pub struct Skip {
    /// These match a run of names anywhere in a path.
    relative: Vec<Pattern>,
    /// These match from the root of the file system.
    absolute: Vec<Pattern>,
    working_folder: PathBuf,
    real: RealFolders,
}

impl Skip {
    pub fn new(globs: &[String]) -> Result<Self> {
        let (mut relative, mut absolute) = (Vec::new(), Vec::new());
        for glob in globs {
            let invalid = |cause: &str| Error::usage(format_args!("--skip '{glob}' is not a glob: {cause}"));
            let names: Vec<&str> = glob.split('/').filter(|name| !["", "."].contains(name)).collect();
            if names.is_empty() {
                return Err(invalid("it names no file"));
            }
            let (patterns, start) = if glob.starts_with('/') { (&mut absolute, "/") } else { (&mut relative, "**/") };
            // A name may have brackets of its own, so the text also stands for itself.
            for form in [names.join("/"), Pattern::escape(&names.join("/"))] {
                patterns.push(Pattern::new(&format!("{start}{form}")).map_err(|cause| invalid(cause.msg))?);
            }
        }
        let working_folder = std::env::current_dir().unwrap_or_default();
        Ok(Self { relative, absolute, working_folder, real: RealFolders::default() })
    }

    /// Whether a glob matches the file or one of the folders in its path. The working folder and those above it do not
    /// count for a relative glob, or `*restart*` would match every file of a run in `restart_test/`.
    pub fn matches(&mut self, file: &Path) -> bool {
        let below = file.strip_prefix(&self.working_folder).unwrap_or(file);
        covers(&self.relative, below)
            || !self.absolute.is_empty()
                && [self.working_folder.join(file), self.real.path(file)]
                    .iter()
                    .any(|path| covers(&self.absolute, path))
    }
}

fn covers(patterns: &[Pattern], file: &Path) -> bool {
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    patterns.iter().any(|pattern| {
        let mut named = file.ancestors().filter(|path| path.file_name().is_some());
        named.any(|path| pattern.matches_with(&text::from_path(path), options))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_matches_names_at_any_depth() {
        for (glob, file, is_skipped) in [
            ("*restart*", "restart.h5.0", true),
            ("*restart*", "/scratch/run/a/my_restart.h5.0", true),
            ("*restart*", "run/dump.h5.0", false),
            ("chk", "run/chk/10/u.h5.0", true),
            ("chk/", "./chk/u.h5.0", true),
            ("chk", "run/chk2/u.h5.0", false),
            ("chk*h5*", "chk/u.h5.0", false),
            (".*", "../run/u.h5.0", false),
            ("./a/*.h5.?", "run/a/u.h5.0", true),
            ("a/*.h5.?", "run/a/b/u.h5.0", false),
            ("a/**/u.*", "run/a/b/c/u.h5.0", true),
            ("/scratch/*/a", "/scratch/run/a/u.h5.0", true),
            ("/run", "/scratch/run/u.h5.0", false),
            ("a [1]", "a [1]/u.h5.0", true),
        ] {
            assert_eq!(Skip::new(&[glob.into()]).unwrap().matches(Path::new(file)), is_skipped, "{glob} {file}");
        }
    }

    #[test]
    fn the_working_folder_is_not_matched_by_its_name() {
        let folder = std::env::current_dir().unwrap();
        let mut skip = Skip::new(&[crate::base::names::file_name(&folder)]).unwrap();
        assert!(!skip.matches(&folder.join("u.h5.0")));
    }
}
