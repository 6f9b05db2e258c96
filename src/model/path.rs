//! Paths of objects inside a file, and globs over them. Paths are absolute, and the root is `/`.

use crate::base::error::{Error, Result};

pub fn join(group: &str, name: &str) -> String {
    [group.trim_end_matches('/'), name].join("/")
}

pub fn parent(path: &str) -> Option<&str> {
    let (group, name) = path.rsplit_once('/')?;
    (!name.is_empty()).then_some(if group.is_empty() { "/" } else { group })
}

pub fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The path itself, then each group above it up to the root.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| parent(path))
}

/// What `target` names when it is read in `group`.
pub fn resolve(group: &str, target: &str) -> String {
    let start = if target.starts_with('/') { "/" } else { group };
    target.split('/').fold(start.to_owned(), |path, step| match step {
        "" | "." => path,
        ".." => parent(&path).unwrap_or("/").to_owned(),
        _ => join(&path, step),
    })
}

/// The names that a step's time or number has, as an attribute or in the name of its group.
pub const STEP_WORDS: [&str; 6] = ["step", "timestep", "time", "cycle", "iteration", "iter"];

/// Whether an object's name is such a word and a number, as in `Step#2` or `cycle_10`.
pub fn is_named_like_a_step(path: &str) -> bool {
    let name = name(path).to_lowercase();
    let word = name.trim_end_matches(|c: char| !c.is_alphabetic());
    STEP_WORDS.contains(&word) && word != name
}

/// Globs as users write them: one with a slash is a path from the root, one without is a name in any group.
#[derive(Clone, Debug, Default)]
pub struct Globs(Vec<glob::Pattern>);

impl Globs {
    pub fn new(globs: &[impl AsRef<str>]) -> Result<Self> {
        let compile = |glob: &str| {
            let rooted = if glob.contains('/') { join("/", glob.trim_matches('/')) } else { glob.to_owned() };
            glob::Pattern::new(&rooted).map_err(|cause| Error::usage(format_args!("'{glob}' is not a glob: {cause}")))
        };
        globs.iter().map(|glob| compile(glob.as_ref())).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a glob matches the object or a group above it.
    pub fn cover(&self, path: &str) -> bool {
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        self.0.iter().any(|glob| {
            let rooted = glob.as_str().starts_with('/');
            ancestors(path).any(|path| match rooted {
                true => glob.matches_with(path, options),
                false => path != "/" && glob.matches(name(path)),
            })
        })
    }

    /// As [`Self::cover_attribute`], but a glob that only matches the object does not count.
    pub fn name_attribute(&self, object: &str, name: &str) -> bool {
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        self.0.iter().any(|glob| match glob.as_str().starts_with('/') {
            true => [join(object, name), format!("{object}@{name}")].iter().any(|it| glob.matches_with(it, options)),
            false => glob.matches(name) || glob.matches(&format!("{}@{name}", self::name(object))),
        })
    }

    /// Whether a glob matches an attribute, written `name`, `/object/name` or `/object@name`.
    pub fn cover_attribute(&self, object: &str, name: &str) -> bool {
        !self.is_empty() && (self.cover(&join(object, name)) || self.cover(&format!("{object}@{name}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_names_paths_and_contents() {
        let covers = |glob, path| Globs::new(&[glob]).unwrap().cover(path);
        assert!(covers("rho*", "/fields/rho_e"));
        assert!(covers("fields", "/fields/rho"));
        assert!(covers("fields/*", "/fields/rho"));
        assert!(!covers("/rho", "/fields/rho"));
        assert!(!covers("/*o", "/fields/rho"));
    }

    #[test]
    fn targets_resolve_against_their_group() {
        assert_eq!(resolve("/a/b", "../mesh"), "/a/mesh");
        assert_eq!(resolve("/a/b", "/mesh/"), "/mesh");
        assert_eq!(resolve("/", "./mesh"), "/mesh");
    }
}
