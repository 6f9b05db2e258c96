//! Groups files into sets. Their names suggest the sets, and their contents confirm them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use itertools::Itertools;

use super::family::{Family, OutputPath};
use super::rank_folders::FolderRank;
use super::{FoundSet, tile_folders};
use crate::base::error::{Error, Result};
use crate::base::names::{self, Name};
use crate::base::{progress, text};
use crate::ops::provenance::Provenance;
use crate::ops::session::Session;

/// Returns the sets, each with the path that its merged file would have beside its parts, and the files in no set.
pub fn group(files: Vec<PathBuf>, session: &Session, output_path: OutputPath) -> Result<(Vec<FoundSet>, Vec<PathBuf>)> {
    let mut groups = Groups::default();
    let names = files.iter().sorted_by_cached_key(|path| names::natural_order(path)).map(|path| Name::new(path));
    match &session.pattern {
        Some(pattern) => {
            names.for_each(|name| groups.add(&name, pattern.find_rank(&name), false));
            groups.remove_outputs(session)?;
        }
        None => {
            let rest = groups.add_tile_folders(names, session)?;
            let rest = groups.add_rank_folders(rest.into_iter(), session, output_path)?;
            groups.add_families(rest, session, output_path)?;
        }
    }
    Ok((groups.sets.into_values().collect(), groups.others))
}

#[derive(Default)]
struct Groups {
    /// By output and by the form of the parts' names. Parts that are named in different ways are different sets, even
    /// if their outputs have the same name.
    sets: BTreeMap<(String, String), FoundSet>,
    others: Vec<PathBuf>,
}

impl Groups {
    /// `rank` is where the name shows its rank, or `None` if the file is not a part.
    fn add(&mut self, name: &Name, rank: Option<Vec<Range<usize>>>, is_ambiguous: bool) {
        let Some(output) = rank.map(|rank| name.without_rank(&rank)) else { return self.others.push(name.path()) };
        let key = (text::from_path(&output), name.skeleton());
        let new =
            || FoundSet { fault: is_ambiguous.then(|| ambiguous_rank(name)), ..FoundSet::new(output, Vec::new()) };
        self.sets.entry(key).or_insert_with(new).parts.push(name.path());
    }

    /// Adds the tiles that lie in a folder per process, and returns all other names.
    fn add_tile_folders(&mut self, names: impl Iterator<Item = Name>, session: &Session) -> Result<Vec<Name>> {
        let (tiles, mut rest): (Vec<_>, Vec<_>) = names.partition(|name| tile_folders::places(name).is_some());
        let families = families(tiles, |name| name.replacing(tile_folders::places(name).iter().flatten(), "\0"));
        let found = session.workers.for_files(&families, |names| {
            progress::check(session.progress)?;
            Ok(tile_folders::find_sets(names))
        })?;
        for (names, sets) in families.into_iter().zip(found) {
            match sets {
                Some(sets) => {
                    let key = |set: &FoundSet| (text::from_path(&set.output), names[0].text.clone());
                    self.sets.extend(sets.into_iter().map(|set| (key(&set), set)));
                }
                None => rest.extend(names),
            }
        }
        Ok(rest)
    }

    /// Adds the parts whose folders are numbered by rank, and returns all other names.
    fn add_rank_folders(
        &mut self,
        names: impl Iterator<Item = Name>,
        session: &Session,
        output_path: OutputPath,
    ) -> Result<Vec<Name>> {
        let (in_folders, mut rest): (Vec<_>, Vec<_>) = names.partition(|name| name.folder_number().is_some());
        let families =
            families(in_folders, |name| name.replacing(name.folder_number().iter().chain(name.file_numbers()), "\0"));
        let ranks = session.workers.for_files(&families, |names| {
            progress::check(session.progress)?;
            Ok(FolderRank::find(&Family { names, session, output_path }))
        })?;
        for (names, rank) in families.into_iter().zip(ranks) {
            match rank {
                Some(rank) => names.iter().for_each(|name| self.add(name, Some(rank.places(name)), false)),
                None => rest.extend(names),
            }
        }
        Ok(rest)
    }

    fn add_families(&mut self, names: Vec<Name>, session: &Session, output_path: OutputPath) -> Result<()> {
        let families = families(names, |name| name.replacing(&name.rank_candidates(), "\0"));
        let ranks = session.workers.for_files(&families, |names| {
            progress::check(session.progress)?;
            Ok(Family { names, session, output_path }.find_rank())
        })?;
        for (names, rank) in families.iter().zip(ranks) {
            for name in names {
                let places = rank.as_ref().map(|rank| name.rank_candidates()[rank.numbers.clone()].to_vec());
                self.add(name, places, rank.as_ref().is_some_and(|rank| rank.is_ambiguous));
            }
        }
        Ok(())
    }

    /// A pattern may match the outputs of an earlier run as well as parts.
    fn remove_outputs(&mut self, session: &Session) -> Result<()> {
        let first_parts = self.sets.values().map(|set| &set.parts[0]).collect_vec();
        let are_outputs = session.workers.for_files(&first_parts, |part| Ok(Provenance::is_in(part)))?;
        for (set, _) in self.sets.values_mut().zip(are_outputs).filter(|(_, is_output)| *is_output) {
            self.others.extend(set.parts.extract_if(.., |part| Provenance::is_in(part)));
        }
        self.sets.retain(|_, set| !set.parts.is_empty());
        Ok(())
    }
}

/// Groups the names that have the same key, in the order of the keys.
fn families(names: Vec<Name>, key: impl Fn(&Name) -> String) -> Vec<Vec<Name>> {
    let families = names.into_iter().into_group_map_by(key);
    families.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).map(|(_, names)| names).collect()
}

fn ambiguous_rank(name: &Name) -> Error {
    let path = name.path();
    Error::inconsistent(format_args!("more than one number in {} could be the rank, or none", path.display()))
        .about(&path)
        .hint("the files state neither rank nor step; say which is which, as in --pattern 'base_{rank}_{step}.h5'")
}
