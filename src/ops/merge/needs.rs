//! Finds the files that other inputs need, so that they are not deleted.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::kept_scans::KeptScans;
use super::links;
use crate::base::error::Result;
use crate::base::names::RealFolders;
use crate::base::team::Team;
use crate::base::{progress, text};
use crate::format::{self, Dependency};
use crate::model::{HashMap, HashSet, Kind, Part, Storage};
use crate::ops::discover::FoundSet;
use crate::ops::session::Session;
use crate::plan::Plan;

/// Parts are scanned in batches of this many, so that memory does not grow with the run.
const BATCH: usize = 1024;

/// For the real path of each needed file, the inputs that need it.
#[derive(Default, Serialize, Deserialize)]
pub struct NeededFiles(HashMap<String, Vec<String>>);

impl NeededFiles {
    /// Looks into the inputs for virtual datasets, external links, external storage and symbolic links. `sets` are
    /// those that this command will merge, and `files` are all inputs, in those sets or not. Parts that had to be
    /// scanned are offered to `scans`.
    pub fn find(files: &[PathBuf], sets: &[FoundSet], scans: &mut KeptScans, session: &Session) -> Result<Self> {
        let deletable = sets.iter().filter(|set| !set.parts.is_empty()).collect_vec();
        if !session.options.delete_inputs || deletable.is_empty() {
            return Ok(Self::default());
        }
        let parts: HashSet<&PathBuf> = deletable.iter().flat_map(|set| &set.parts).collect();
        let outputs = sets.iter().map(|set| &set.output);
        // Each input, and whether it must be opened. One that names no other file may still be a symbolic link.
        let others = files.iter().chain(outputs).filter(|file| !parts.contains(file)).unique();
        let mut inputs = others.map(|file| (file, true)).collect_vec();
        // What the parts of a set need matters only to other sets.
        if deletable.len() > 1 {
            // The scan shares its work with helper processes, and shows that most parts name no other file.
            for batch in deletable.iter().flat_map(|set| &set.parts).collect_vec().chunks(BATCH) {
                let owned = batch.iter().map(|&path| path.clone()).collect_vec();
                let mut scanned = session.scan(&owned, "", Team::default()).unwrap_or_default().into_iter();
                for &path in batch {
                    let self_contained = scanned.next().filter(|part| !may_need_files(part));
                    inputs.push((path, self_contained.is_none()));
                    self_contained.into_iter().for_each(|part| scans.offer(part, &session.workers));
                }
            }
        }
        let needed = session.workers.for_files(&inputs, |&(file, is_opened)| {
            progress::check(session.progress)?;
            let named = if is_opened { named_files(file) } else { Vec::new() };
            let targets = links::symbolic_chain(file.clone()).skip(1);
            Ok(named.into_iter().flat_map(links::symbolic_chain).chain(targets).collect_vec())
        })?;
        let (mut needs, real) = (Self::default(), &mut RealFolders::default());
        for ((input, _), files) in inputs.into_iter().zip(needed) {
            for file in files {
                needs.0.entry(text::from_path(real.path(&file))).or_default().push(text::from_path(input));
            }
        }
        Ok(needs)
    }

    /// Says which input needs one of `files`, which are about to be deleted. The set's own files do not count, but the
    /// external links that its output has, or will have, do.
    pub fn first_of(&self, files: &[&Part], plan: &Plan, output: &Path) -> Option<String> {
        if self.0.is_empty() && links::external(&plan.tree).next().is_none() {
            return None;
        }
        let real = &mut RealFolders::default();
        let own = plan.parts.iter().map(|part| part.path.as_path()).chain([output]);
        let own: HashSet<PathBuf> = own.map(|file| real.path(file)).collect();
        let mut linked = HashMap::default();
        for (path, name) in links::external(&plan.tree) {
            // The output's folder may not exist yet, so the link is also followed from the part that has it.
            let original = plan.parts.iter().find_map(|part| match &part.object(path)?.kind {
                Kind::ExternalLink { file, .. } => Some(links::locate(file, &part.path)),
                _ => None,
            });
            let targets =
                original.flatten().into_iter().chain(links::locate(name, output)).flat_map(links::symbolic_chain);
            linked.extend(targets.map(|target| (real.path(&target), path)));
        }
        files.iter().find_map(|part| {
            let file = real.path(&part.path);
            if let Some(link) = linked.get(&file) {
                return Some(format!("{link} in {} is a link into {part}", output.display()));
            }
            let mut inputs = self.0.get(&text::from_path(file))?.iter().map(|input| text::to_path(input));
            let input = inputs.find(|input| !own.contains(&real.path(input)))?;
            Some(format!("{} needs {part}", input.display()))
        })
    }
}

fn may_need_files(part: &Part) -> bool {
    let may_be_elsewhere =
        |storage| matches!(storage, &Storage::Indirect | &Storage::External { .. } | &Storage::Broken(_));
    links::external(part).next().is_some() || part.datasets().any(|(_, dataset)| may_be_elsewhere(&dataset.storage))
}

/// The existing files that a file names.
fn named_files(referrer: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for dependency in format::dependencies(referrer).into_iter().unique() {
        match dependency {
            Dependency::Name(name) => files.extend(links::locate(&name, referrer)),
            Dependency::VirtualSource(pattern) => {
                let name =
                    |block: u64| pattern.split("%%").map(|text| text.replace("%b", &block.to_string())).join("%");
                let blocks = if name(0) == name(1) { 0..1 } else { 0..u64::MAX };
                files.extend(blocks.map_while(|block| links::locate(&name(block), referrer)));
            }
        }
    }
    files
}
