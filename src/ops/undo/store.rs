//! The files that the folder `h5stitch-undo` holds for one merged file.
//!
//! A record is never changed. If it does not cover the parts that a later command deletes, that command adds another.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind::{AlreadyExists, NotADirectory, NotFound};
use std::io::Write;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::file::{Entry, Record};
use crate::base::error::{Error, Result};
use crate::base::staging::{self, Staged};
use crate::base::{names, text};
use crate::model::HashMap;
use crate::ops::provenance::Provenance;

pub const FOLDER: &str = "h5stitch-undo";
/// Someone may have removed a damaged record. Listing the folder for each set would make a run's time quadratic.
const MOST_MISSING_RECORDS: usize = 2;

/// Where the records of one merged file are.
pub struct Shelf {
    /// The merged file's folder.
    pub home: PathBuf,
    pub label: Label,
    ranks: usize,
}

/// The start of the names of a merged file's records. It follows from the provenance, so it survives a rename and
/// applies to no other file that takes the name.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Label {
    /// It tells a person what the records belong to.
    pub name: String,
    id: u64,
}

impl Label {
    fn of(provenance: &Provenance) -> Self {
        let parts: String = provenance.parts.iter().map(|part| part.fingerprint.as_str()).collect();
        let options = serde_json::json!(provenance.options);
        let id = xxhash_rust::xxh3::xxh3_64(format!("{parts}{options}").as_bytes());
        Self { name: shortened(&provenance.output), id }
    }

    /// The name that the label of this merged file has, unless the file was renamed.
    pub fn name_for(file: &Path) -> String {
        shortened(&names::file_name(file))
    }

    /// Those of the records that lie beside the files of a folder.
    pub fn all_in(home: &Path) -> impl Iterator<Item = Self> + use<> {
        let parse = |entry: std::fs::DirEntry| {
            let file = text::from_path(entry.file_name());
            let (_, id, name) = file.strip_suffix(".undo")?.rsplitn(3, '.').collect_tuple()?;
            Some(Self { name: name.into(), id: u64::from_str_radix(id, 16).ok()? })
        };
        std::fs::read_dir(home.join(FOLDER)).into_iter().flatten().flatten().filter_map(parse)
    }
}

/// The records of a merged file, and the newest entry for each rank.
#[derive(Default)]
pub struct Shelved {
    pub records: Vec<Record>,
    /// The indices of a record, of a group in it, and of a part in that.
    pub newest: BTreeMap<Option<u64>, (usize, usize, usize)>,
}

impl Shelved {
    pub fn entry(&self, (record, group, part): (usize, usize, usize)) -> &Entry {
        &self.records[record].groups[group].parts[part]
    }
}

impl Shelf {
    pub fn of(provenance: &Provenance, merged: &Path) -> Self {
        let shelf = Self { home: Self::home_of(merged), label: Label::of(provenance), ranks: provenance.count() };
        if shelf.home == names::folder_of(merged) || shelf.shows_deletion() {
            return shelf;
        }
        // The file may have gone to an archive, and left a link and its records behind.
        let beside_link = Self { home: names::folder_of(merged).into(), label: shelf.label.clone(), ..shelf };
        if beside_link.shows_deletion() { beside_link } else { shelf }
    }

    /// The merged file may be named through a symbolic link.
    pub fn home_of(merged: &Path) -> PathBuf {
        let file = if merged.is_symlink() { merged.canonicalize().ok() } else { None };
        names::folder_of(file.as_deref().unwrap_or(merged)).to_owned()
    }

    /// Whether any record is named after this file, whose provenance may be unreadable.
    pub fn has_record_named_after(file: &Path) -> bool {
        let name = Label::name_for(file);
        Label::all_in(&Self::home_of(file)).any(|label| label.name == name)
    }

    fn file(&self, suffix: &str) -> PathBuf {
        let Label { name, id } = &self.label;
        self.home.join(FOLDER).join(text::to_path(&format!("{name}.{id:016x}.{suffix}")))
    }

    /// They count from 1.
    pub fn record_path(&self, number: usize) -> PathBuf {
        self.file(&format!("{number}.undo"))
    }

    /// The numbers of the records that exist.
    fn numbers(&self) -> Vec<usize> {
        let (mut numbers, mut next) = (Vec::new(), 1);
        while let Some(found) = (next..=next + MOST_MISSING_RECORDS).find(|&number| self.record_path(number).exists()) {
            numbers.push(found);
            next = found + 1;
        }
        numbers
    }

    fn record_paths(&self) -> Vec<PathBuf> {
        self.numbers().into_iter().map(|number| self.record_path(number)).collect()
    }

    /// Whether a deletion of the parts has begun, or may have.
    pub fn shows_deletion(&self) -> bool {
        [self.record_path(1), self.file("deleted")].iter().any(|path| may_exist(path)) || !self.numbers().is_empty()
    }

    pub fn read(&self) -> Result<Shelved> {
        let mut shelved = Shelved::default();
        for path in self.record_paths().iter().rev() {
            let record = match Record::open(path) {
                Ok(record) => record,
                // Later records have taken its place.
                Err(_) if shelved.newest.keys().flatten().count() >= self.ranks => continue,
                Err(error) => return Err(error),
            };
            for (group, parts) in record.groups.iter().map(|group| &group.parts).enumerate() {
                for (part, entry) in parts.iter().enumerate() {
                    shelved.newest.entry(entry.rank).or_insert((shelved.records.len(), group, part));
                }
            }
            shelved.records.push(record);
        }
        Ok(shelved)
    }

    /// Gives a finished record the next name, durably. Returns that name.
    pub fn add(&self, record: &Staged) -> Result<PathBuf> {
        self.create_folder()?;
        let mut number = self.numbers().last().map_or(1, |last| last + 1);
        loop {
            let path = self.record_path(number);
            if record.publish(&path, false)? {
                return self.sync_folders().map(|()| path);
            }
            number += 1;
        }
    }

    /// Makes sure that the records are on storage, since they may have been copied here. Returns their size.
    pub fn sync(&self) -> Result<u64> {
        let paths = self.record_paths();
        paths.iter().try_for_each(|path| staging::sync(path, path))?;
        self.sync_folders()?;
        Ok(paths.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum())
    }

    /// Leaves word of a deletion that has no record.
    pub fn mark_deleted(&self) -> Result<()> {
        let marker = self.file("deleted");
        self.create_folder()?;
        File::create(&marker).map_err(|cause| Error::unwritable(&marker, cause))?;
        self.sync_folders()
    }

    /// Notes the fingerprints of restored parts, each with the one that the provenance has for that part. If this fails,
    /// later commands only take the parts for new files.
    pub fn note_restored(&self, fingerprints: impl Iterator<Item = (String, String)>) {
        let lines: String = fingerprints.map(|(now, merged)| now + " " + &merged + "\n").collect();
        let file = File::options().append(true).create(true).open(self.file("restored"));
        let _ = file.and_then(|mut file| file.write_all(lines.as_bytes()));
    }

    /// What [`Self::note_restored`] has been told.
    pub fn restored(&self) -> HashMap<String, String> {
        let lines = std::fs::read_to_string(self.file("restored")).unwrap_or_default();
        lines.lines().filter_map(|line| line.split_once(' ')).map(|(now, merged)| (now.into(), merged.into())).collect()
    }

    fn create_folder(&self) -> Result<()> {
        let folder = self.home.join(FOLDER);
        match std::fs::create_dir(&folder) {
            Err(cause) if cause.kind() != AlreadyExists => Err(Error::unwritable(&folder, cause)),
            _ => Ok(()),
        }
    }

    fn sync_folders(&self) -> Result<()> {
        let folder = self.home.join(FOLDER);
        [&folder, &self.home].into_iter().try_for_each(|synced| staging::sync(synced, &folder))
    }
}

fn may_exist(path: &Path) -> bool {
    path.symlink_metadata().map_or_else(|cause| ![NotFound, NotADirectory].contains(&cause.kind()), |_| true)
}

fn shortened(output: &str) -> String {
    output.chars().filter(|&c| c != '/' && c != '\0').take(48).collect()
}
