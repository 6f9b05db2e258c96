//! Follows the names by which one file refers to another, and keeps a merged file's external links working.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use crate::base::{names, text};
use crate::model::{Kind, Tree};
use crate::ops::provenance::RebasedLink;
use crate::plan::Plan;

/// Linux gives up after this many symbolic links.
const MOST_SYMBOLIC_LINKS: usize = 40;

/// The file that libhdf5 opens for a name in `referrer`. It tries an absolute name as it is, and then looks beside the
/// referrer, beside the file that the referrer is a symbolic link to, and in the working folder.
pub fn locate(name: &str, referrer: &Path) -> Option<PathBuf> {
    let name = text::to_path(name);
    if name.is_absolute() && name.exists() {
        return Some(name);
    }
    let relative = if name.is_absolute() { Path::new(name.file_name()?) } else { &name };
    locate_beside(relative, referrer).or_else(|| relative.exists().then(|| relative.to_owned()))
}

fn locate_beside(relative: &Path, referrer: &Path) -> Option<PathBuf> {
    let beside = |file: &Path| Some(names::folder_of(file).join(relative)).filter(|place| place.exists());
    beside(referrer).or_else(|| beside(&referrer.canonicalize().ok()?))
}

/// A path, and then each path that symbolic links lead to from it.
pub fn symbolic_chain(path: PathBuf) -> impl Iterator<Item = PathBuf> {
    let follow = |link: &PathBuf| Some(names::folder_of(link).join(link.read_link().ok()?));
    std::iter::successors(Some(path), follow).take(MOST_SYMBOLIC_LINKS + 1)
}

/// The path of each external link in a tree, with the name of its target file.
pub fn external(tree: &Tree) -> impl Iterator<Item = (&str, &str)> {
    tree.entries().filter_map(|(path, object)| match &object.kind {
        Kind::ExternalLink { file, .. } => Some((path, file.as_str())),
        _ => None,
    })
}

/// The relative links that need another text to reach the same file from the output's folder, by their paths.
pub fn to_rebase(plan: &Plan, output: &Path) -> BTreeMap<String, RebasedLink> {
    let rebase = |(path, name): (&str, &str)| {
        let relative = Some(text::to_path(name)).filter(|name| name.is_relative())?;
        let referrer = &plan.parts.iter().find(|part| part.object(path).is_some())?.path;
        let folder = resolved(names::folder_of(output));
        if resolved(names::folder_of(referrer)) == folder && !referrer.is_symlink() {
            return None;
        }
        let target = match locate_beside(&relative, referrer) {
            Some(target) => target,
            // The name is relative to the folder in which the simulation ran, and the output lies there.
            None if folder.join(&relative).exists() => return None,
            None => names::folder_of(referrer).join(&relative),
        };
        let target = resolved(names::folder_of(&target)).join(target.file_name()?);
        let in_output = text::from_path(relative_path(&folder, &target));
        (in_output != name).then(|| (path.to_owned(), RebasedLink { in_parts: name.to_owned(), in_output }))
    };
    external(&plan.tree).filter_map(rebase).collect()
}

/// The plan whose links have the text that they have, or will have, in the output.
pub fn rebased(mut plan: Plan, links: &BTreeMap<String, RebasedLink>) -> Plan {
    for (path, link) in links {
        if let Some(index) = plan.tree.paths.get_index_of(path)
            && let Kind::ExternalLink { file, .. } = &mut plan.tree.objects[index].kind
            && *file == link.in_parts
        {
            file.clone_from(&link.in_output);
        }
    }
    plan
}

/// A folder from the root, without symbolic links or `..`, even if its last steps are still to be created.
fn resolved(folder: &Path) -> PathBuf {
    let mut resolved = names::real(Path::new(""));
    for step in folder.components() {
        if step == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(step);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
}

/// The way from a folder to a file. Both must be [`resolved`].
fn relative_path(folder: &Path, file: &Path) -> PathBuf {
    let shared = folder.components().zip(file.components()).take_while(|(a, b)| a == b).count();
    let up = folder.components().skip(shared).map(|_| Component::ParentDir);
    up.chain(file.components().skip(shared)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_way_from_a_folder_to_a_file() {
        for (folder, file, way) in [
            ("/run", "/run/table.h5", "table.h5"),
            ("/run", "/run/id0/table.h5", "id0/table.h5"),
            ("/merged/run", "/run/table.h5", "../../run/table.h5"),
            ("/run/a", "/run/ab/table.h5", "../ab/table.h5"),
        ] {
            assert_eq!(relative_path(Path::new(folder), Path::new(file)), Path::new(way));
        }
    }
}
