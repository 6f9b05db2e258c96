//! Makes sure that files can be restored before they are deleted.

use std::fs::File;
use std::io::ErrorKind::NotFound;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use itertools::{Itertools, izip};

use super::describe::{Describer, Draft};
use super::file::{Blobs, Entry, Group, Record};
use super::predict::{Located, Predictor};
use super::replay::{Replay, read_contents};
use super::store::Shelf;
use super::table::{Table, checksum};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::names::{self, Name, RealFolders};
use crate::base::staging::Staged;
use crate::base::team::{Phase, Team};
use crate::base::workers::lock;
use crate::base::{progress, sys, text};
use crate::engine::verify::scan_merged;
use crate::format::AddressSpace;
use crate::model::{HashMap, Part};
use crate::ops::provenance::Provenance;
use crate::ops::session::Session;
use crate::plan::Plan;

pub struct Recorder<'a> {
    pub plan: &'a Plan,
    /// The indices of the plan's files that are about to be deleted or replaced.
    pub doomed: &'a [usize],
    /// The file that is, or will be, the output.
    pub merged: &'a Path,
    pub output: &'a Path,
    pub provenance: &'a Provenance,
    pub session: &'a Session<'a>,
}

impl Recorder<'_> {
    /// Leaves a record on storage that has been shown to restore the files, and returns its size.
    pub fn run(&self, team: Team) -> Result<u64> {
        let (shelf, Session { workers, progress, .. }) = (Shelf::of(self.provenance, self.merged), self.session);
        let merged = team.agree(Phase::Record, || scan_merged(self.merged, self.output))?;
        let predictor = &Predictor::new(&merged, self.output, workers, *progress);
        let files = team.lead(Phase::Record, || self.entries(&shelf))?;
        let is_on_record = || match self.are_on_record(&files, &shelf, predictor) {
            Err(error) if error.kind() == ErrorKind::Cancelled => Err(error),
            Ok(true) => shelf.sync().map(Some),
            _ => Ok(None),
        };
        if let Some(bytes) = team.lead(Phase::Record, is_on_record)? {
            progress.advanced(files.iter().map(|(_, entry)| entry.bytes).sum::<u64>() / team.size() as u64);
            return Ok(bytes);
        }
        // Each member records a share of the files by itself, and the leader joins the results.
        let (name, mut own) = (shelf.record_path(1), None);
        let shares = team.collect(Phase::Record, || {
            let describer = Describer::new(self.plan, &merged);
            let mut files = files.iter().collect_vec();
            files.sort_by_cached_key(|(part, _)| describer.position(*part));
            let share = team.share(files.len() as u64, 0);
            let mine = &files[share.start as usize..share.end as usize];
            let staged = self.stage(if team.leads() { &files } else { mine }, &shelf)?;
            let blobs = Blobs::create(&staged.path, &name)?;
            let groups = self.record_share(mine, &describer, predictor, &blobs)?;
            let path = text::from_path(&staged.path);
            own = Some((staged, if team.leads() { Some(blobs) } else { blobs.close().map(|()| None)? }));
            Ok(vec![(path, groups)])
        })?;
        team.lead(Phase::Record, || {
            let Some((staged, Some(blobs))) = own.take() else {
                return Err(Error::internal("the leader has no record"));
            };
            let mut all = Vec::new();
            for (member, (path, groups)) in shares.into_iter().enumerate() {
                progress::check(*progress)?;
                let start = if member == 0 { 0 } else { blobs.append_file(&text::to_path(&path))? };
                all.extend(groups.into_iter().map(|group| Group { start, ..group }));
            }
            blobs.finish(all)?;
            self.read_back(&staged.path, predictor).map_err(|error| match error.kind() {
                ErrorKind::Cancelled => error,
                _ => Error::unwritable(&name, error.message()),
            })?;
            self.session.require_unchanged(files.iter().map(|(part, _)| &self.plan.parts[*part]))?;
            let path = shelf.add(&staged)?;
            path.metadata().map(|file| file.len()).map_err(|cause| Error::unwritable(&path, cause))
        })
    }

    /// The files that another job has not deleted yet, each with its entry but for the checksum.
    fn entries(&self, shelf: &Shelf) -> Result<Vec<(usize, Entry)>> {
        let known: HashMap<PathBuf, Option<u64>> =
            self.provenance.parts.iter().map(|part| (text::to_path(&part.name), part.rank)).collect();
        let real = &mut RealFolders::default();
        // What an interruption has left of a set shows neither the set's folder nor, always, the ranks.
        let identify = |&index: &usize| {
            let path = real.path(&self.plan.parts[index].path);
            let rank_from = |root: &Path| known.get(path.strip_prefix(root).ok()?).copied();
            let found = path.ancestors().skip(1).filter_map(|root| Some((root.to_owned(), rank_from(root)?))).last();
            let (root, rank) = found.unwrap_or((names::folder_of(&path).into(), self.plan.ranks.get(index).copied()));
            (index, path, root, rank)
        };
        let files = self.doomed.iter().map(identify).collect_vec();
        let (common, home) =
            (names::common_folder(files.iter().map(|file| file.2.clone()).dedup()), names::real(&shelf.home));
        let base = match files.first() {
            Some((_, path, ..)) if !common.starts_with(&home) => with_own_folder(&common, path),
            _ => home,
        };
        let output = real.path(self.output);
        let entries = self.session.workers.for_files(&files, |(index, path, _, rank)| {
            let part = &self.plan.parts[*index];
            let mode = match part.path.metadata() {
                Err(cause) if cause.kind() == NotFound => return Ok(None),
                found => found.map_err(|cause| Error::unreadable(&part.path, cause))?.mode() & 0o777,
            };
            let name = text::from_path(path.strip_prefix(&base).unwrap_or(path));
            let (bytes, modified, replaced) = (part.stamp.size, part.stamp.modified, *path == output);
            Ok(Some((*index, Entry { name, rank: *rank, bytes, mode, modified, checksum: 0, replaced })))
        })?;
        if !entries.iter().flatten().map(|(_, entry)| entry.rank).all_unique() {
            return Err(Error::inconsistent(format_args!("two parts of {} have one rank", self.output.display())));
        }
        Ok(entries.into_iter().flatten().collect())
    }

    /// Whether the records that exist restore these files from the merged file as it is now.
    fn are_on_record(&self, files: &[(usize, Entry)], shelf: &Shelf, predictor: &Predictor) -> Result<bool> {
        let (shelved, mut groups) = (shelf.read()?, std::collections::BTreeMap::<_, Vec<_>>::new());
        let outside = |entry: &Entry| (names::file_name(&text::to_path(&entry.name)), entry.mode, entry.modified);
        for (index, entry) in files {
            let found = shelved.newest.get(&entry.rank).filter(|&&at| outside(shelved.entry(at)) == outside(entry));
            let Some(&(record, group, part)) = found else { return Ok(false) };
            groups.entry((record, group)).or_default().push((part, &self.plan.parts[*index].path));
        }
        for ((record, group), parts) in groups {
            let replay = Replay::new(predictor, &shelved.records[record], group)?;
            let held =
                predictor.workers.map(predictor.threads(), &parts, |(part, path)| replay.is_held_by(*part, path))?;
            if held.contains(&false) {
                return Ok(false);
            }
            replay.check(&parts.iter().map(|(part, _)| *part).collect_vec())?;
        }
        Ok(true)
    }

    /// A record holds some of the parts' data, so it is as private as they are.
    fn stage(&self, files: &[&(usize, Entry)], shelf: &Shelf) -> Result<Staged> {
        let metadata = self.session.workers.for_files(files, |(index, _)| {
            let path = &self.plan.parts[*index].path;
            path.metadata().map_err(|cause| Error::unreadable(path, cause))
        })?;
        Staged::as_private_as(&shelf.home.join(super::FOLDER), &metadata)
    }

    fn record_share(
        &self,
        mut files: &[&(usize, Entry)],
        describer: &Describer,
        predictor: &Predictor,
        blobs: &Blobs,
    ) -> Result<Vec<Group>> {
        let mut groups = Vec::new();
        while !files.is_empty() {
            let (mut draft, mut parts, mut entries) = (Draft::default(), Vec::new(), Vec::new());
            while parts.len() < predictor.most_open_parts()
                && draft.weight < predictor.workers.memory / 8
                && let Some((index, entry)) = files.split_off_first()
            {
                let may_grow = || AddressSpace::of(&self.plan.parts[*index].path).is_ok_and(|space| space.is_wide);
                describer.add(*index, may_grow, &mut draft);
                parts.push(&self.plan.parts[*index]);
                entries.push(entry.clone());
            }
            let mut table = draft.finish();
            let checksums = record_group(&mut table, &parts, predictor, blobs)?;
            izip!(&mut entries, checksums).for_each(|(entry, checksum)| entry.checksum = checksum);
            let stored = blobs.put_table(&table)?;
            if blobs.table(stored)? != table {
                return Err(Error::internal("a table of the undo record does not read back"));
            }
            groups.push(Group { start: 0, table: stored, parts: entries });
        }
        Ok(groups)
    }

    /// Checks that the storage holds the record, and that libhdf5 can update each part that will need it.
    fn read_back(&self, path: &Path, predictor: &Predictor) -> Result<()> {
        let record = Record::open(path)?;
        for index in 0..record.groups.len() {
            let replay = Replay::new(predictor, &record, index)?;
            replay.check_blobs()?;
            replay.rehearse(&path.with_file_name("rehearsal"))?;
        }
        Ok(())
    }
}

/// The folder that the names of parts start from, so that they keep a set's own folder, as in `h_s1/h_s1_p3.h5`.
fn with_own_folder(common: &Path, part: &Path) -> PathBuf {
    let name = Name::new(part);
    let merged = name.evident_rank().map(|rank| name.without_rank(&[rank]));
    merged.as_deref().map(names::folder_of).filter(|above| common.starts_with(above)).unwrap_or(common).to_owned()
}

/// Stores the pages and patches of a table, and returns the checksum of each part.
///
/// This is also the proof: every byte of a part is compared with what a restore will make of the merged file and of the
/// blobs as they read back.
fn record_group(table: &mut Table, parts: &[&Part], predictor: &Predictor, blobs: &Blobs) -> Result<Vec<u64>> {
    let Predictor { workers, progress, .. } = *predictor;
    let files: Vec<File> = workers.for_files(parts, |part| {
        let (file, metadata) = sys::open_to_read(&part.path).map_err(|cause| Error::unreadable(&part.path, cause))?;
        part.check_unchanged((&metadata).into()).map(|()| file)
    })?;
    let sums = parts.iter().map(|_| AtomicU64::new(0)).collect_vec();
    let unproved = || Error::internal("the undo record does not give back what was put in");
    table.pages = workers.map(predictor.threads(), &table.gaps(), |gaps| {
        progress::check(progress)?;
        let mut page = vec![0; gaps.last().map_or(0, |gap| gap.in_page.end)];
        for gap in gaps {
            let bytes = &mut page[gap.in_page.clone()];
            let read = files[gap.part].read_exact_at(bytes, gap.offset);
            read.map_err(|cause| Error::unreadable(&parts[gap.part].path, cause))?;
            sums[gap.part].fetch_add(checksum(gap.offset, bytes), Relaxed);
        }
        progress.advanced(page.len() as u64);
        let blob = blobs.put(&page)?;
        if blobs.get_exactly(blob, page.len())? == page { Ok(blob) } else { Err(unproved()) }
    })?;
    let patches = Mutex::new(Vec::new());
    predictor.each_segment(table, 0..parts.len(), |Located { part, index, segment }, predicted, tools| {
        let path = &parts[part].path;
        read_contents(table, segment, &files[part], tools).map_err(|cause| Error::unreadable(path, cause))?.map_err(
            |cause| Error::unreadable(path, format_args!("the chunk at byte {} is corrupt: {cause}", segment.offset)),
        )?;
        let contents = &tools.buffer[..];
        sums[part].fetch_add(checksum(segment.offset, contents), Relaxed);
        progress.advanced(segment.length);
        if contents == predicted {
            return Ok(());
        }
        // The terms of a sum, for one, may be further from the merged values than from zero.
        let differing = izip!(contents, &*predicted).filter(|(a, b)| a != b).count();
        let is_unmapped =
            !segment.mappings.is_empty() && contents.iter().filter(|&&byte| byte != 0).count() <= differing;
        if is_unmapped {
            predicted.fill(0);
        }
        let patch = blobs.put_patch(segment, contents, predicted, &mut tools.codec)?;
        blobs.apply_patch(segment, patch, predicted, &mut tools.codec)?;
        lock(&patches).push((part, index, patch, is_unmapped));
        if contents == predicted { Ok(()) } else { Err(unproved()) }
    })?;
    for (part, index, patch, is_unmapped) in lock(&patches).drain(..) {
        let segment = &mut table.parts[part].segments[index];
        segment.patch = Some(patch);
        if is_unmapped {
            segment.mappings.clear();
        }
    }
    Ok(sums.into_iter().map(AtomicU64::into_inner).collect())
}
