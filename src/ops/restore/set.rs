//! Restores the parts of one merged file. None gets its name until all are written, checked and synced.

use std::fs::{File, Permissions};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use itertools::Itertools;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::options::{Options, Size};
use crate::base::progress::{self, Progress};
use crate::base::report::{Report, Status};
use crate::base::staging::{self, Created, Staged};
use crate::base::workers::Workers;
use crate::base::{names, sys, text, words};
use crate::format::scan;
use crate::model::HashMap;
use crate::ops::provenance::{Provenance, fingerprint};
use crate::ops::undo::{self, Entry, PartBuilder, Predictor, Replay, Shelf, Shelved};

/// A sync mostly waits.
const SYNCS_AT_ONCE: usize = 8;

pub struct SetRestore<'a> {
    pub merged: &'a Path,
    /// Where the parts go, if not beside the undo folder.
    pub folder: Option<&'a Path>,
    pub options: &'a Options,
    pub workers: &'a Workers,
    pub progress: &'a dyn Progress,
}

struct Wanted<'a> {
    /// The indices of its record and of its group.
    group: (usize, usize),
    part: usize,
    entry: &'a Entry,
    path: PathBuf,
    /// Whether a file has its name.
    exists: bool,
}

impl SetRestore<'_> {
    pub fn run(&self) -> Result<Report> {
        let (started, merged) = (Instant::now(), self.merged);
        progress::check(self.progress)?;
        let foreign = || Error::inconsistent(format_args!("{} was not merged by h5stitch", merged.display()));
        let provenance = Provenance::read(merged)?.ok_or_else(|| foreign().about(merged))?;
        let shelf = Shelf::of(&provenance, merged);
        let shelved = shelf.read()?;
        let mut report = provenance.report(merged, Status::Restored);
        (report.warnings, report.notes) = Default::default();
        let wanted = self.choose(&provenance, &shelf, &shelved, &mut report)?;
        if self.folder.is_none() && !sys::is_same_file(&shelf.home, names::folder_of(merged)) {
            report
                .notes
                .push(format!("it is a link, and the parts are beside its target, in {}", shelf.home.display()));
        }
        let scanned = scan::one(merged)?;
        let predictor = &Predictor::new(&scanned, merged, self.workers, self.progress);
        let replay = |alike: &[&Wanted]| Replay::new(predictor, &shelved.records[alike[0].group.0], alike[0].group.1);

        let mut to_build = Vec::new();
        for alike in wanted.iter().collect_vec().chunk_by(|a, b| a.group == b.group) {
            match alike.iter().any(|part| part.exists) {
                true => to_build.extend(self.without_present(alike, &replay(alike)?, predictor)?),
                false => to_build.extend(alike),
            }
        }
        report.bytes = to_build.iter().map(|part| part.entry.bytes).sum();
        check_room(self.folder(&shelf), report.bytes)?;
        self.progress.planned(report.bytes);

        let mut created = Created::default();
        for folder in to_build.iter().map(|part| names::folder_of(&part.path)).unique() {
            created.folder(folder)?;
            staging::remove_dead(folder);
        }
        let staged = self.workers.for_files(&to_build, |part| Staged::private(&part.path))?;
        let mut temporaries = staged.iter();
        for alike in to_build.chunk_by(|a, b| a.group == b.group) {
            let builders = alike.iter().zip(&mut temporaries);
            let builders =
                builders.map(|(part, file)| PartBuilder { part: part.part, temporary: &file.path, name: &part.path });
            replay(alike)?
                .build(&builders.collect_vec(), !self.options.no_sync, &|bytes| self.progress.advanced(bytes))?;
        }
        let built = to_build.into_iter().zip(&staged).collect_vec();
        self.workers.map(self.workers.threads_hiding(SYNCS_AT_ONCE), &built, |(part, file)| self.finish(part, file))?;
        self.publish(&built, &mut created)?;
        report.restored = created.keep(!self.options.no_sync)?;

        let before: HashMap<_, _> = provenance.parts.iter().map(|part| (part.rank, &part.fingerprint)).collect();
        let known = shelf.restored();
        let pairs = wanted.iter().filter_map(|part| {
            Some((fingerprint((&part.path.metadata().ok()?).into()), before.get(&part.entry.rank)?.to_string()))
        });
        shelf.note_restored(pairs.filter(|(now, before)| now != before && !known.contains_key(now)));
        Ok(Report { verified: true, seconds: started.elapsed().as_secs_f64(), ..report })
    }

    fn folder<'f>(&'f self, shelf: &'f Shelf) -> &'f Path {
        self.folder.unwrap_or(&shelf.home)
    }

    /// The parts that were asked for, in the order of their groups.
    fn choose<'s>(
        &self,
        provenance: &Provenance,
        shelf: &Shelf,
        shelved: &'s Shelved,
        report: &mut Report,
    ) -> Result<Vec<Wanted<'s>>> {
        let (name, ranks) = (self.merged.display(), &self.options.rank);
        if shelved.newest.is_empty() {
            let error = Error::incomplete(format_args!("{name} has no undo record")).about(self.merged);
            return Err(error.hint(format_args!("looked for {}", shelf.record_path(1).display())).hint(format_args!(
                "--delete-inputs writes one, except with --no-undo; if the file was moved, move {}/ with it",
                undo::FOLDER
            )));
        }
        if let Some(rank) = ranks.iter().find(|&&rank| provenance.parts.iter().all(|part| part.rank != Some(rank))) {
            return Err(Error::usage(format_args!("{name} has no part of rank {rank}")).about(self.merged));
        }
        let is_asked_for = |rank: Option<u64>| ranks.is_empty() || rank.is_some_and(|rank| ranks.contains(&rank));
        let asked_for = provenance.parts.iter().filter_map(|part| part.rank).filter(|&rank| is_asked_for(Some(rank)));
        let lost = asked_for.filter(|&rank| !shelved.newest.contains_key(&Some(rank))).collect_vec();
        if !lost.is_empty() {
            let message = format!("the undo record of {name} lacks rank {}", words::listed(lost.iter()));
            return Err(Error::incomplete(message).about(self.merged).hint("--rank restores the others"));
        }
        let mut wanted = Vec::new();
        for (_, &at @ (record, group, part)) in shelved.newest.iter().filter(|(rank, _)| is_asked_for(**rank)) {
            let entry = shelved.entry(at);
            let path = self.folder(shelf).join(text::to_path(&entry.name));
            if entry.replaced && (self.options.output_dir.is_none() || sys::is_same_file(&path, self.merged)) {
                report
                    .notes
                    .push(format!("the merged file replaced {}, which only --output-dir brings back", entry.name));
            } else {
                wanted.push(Wanted {
                    group: (record, group),
                    part,
                    entry,
                    exists: path.symlink_metadata().is_ok(),
                    path,
                });
            }
        }
        wanted.sort_by_key(|wanted| (wanted.group, wanted.part));
        Ok(wanted)
    }

    /// Leaves out the parts that are there already, as after an interruption. Another file of such a name is an error.
    fn without_present<'w>(
        &self,
        parts: &[&'w Wanted<'w>],
        replay: &Replay,
        predictor: &Predictor,
    ) -> Result<Vec<&'w Wanted<'w>>> {
        let kept = self.workers.map(predictor.threads(), parts, |&part| match part.exists {
            false => Ok(Some(part)),
            true if !part.path.is_file() => Err(in_the_way(&part.path)),
            true if replay.is_held_by(part.part, &part.path)? => Ok(None),
            // An earlier restore may have written it, which only a comparison with a new one can show.
            true if replay.is_encoded_anew(part.part) => Ok(Some(part)),
            true => Err(in_the_way(&part.path)),
        })?;
        Ok(kept.into_iter().flatten().collect())
    }

    /// Gives a written part its time and mode, and syncs it.
    fn finish(&self, part: &Wanted, staged: &Staged) -> Result<()> {
        progress::check(self.progress)?;
        if part.exists {
            let is_same =
                are_identical(&part.path, &staged.path).map_err(|cause| Error::unreadable(&part.path, cause))?;
            return if is_same { Ok(()) } else { Err(in_the_way(&part.path)) };
        }
        let finish = || {
            let file = File::options().write(true).open(&staged.path)?;
            // Some file systems keep neither, and the data matters more.
            let _ = time(part.entry.modified).map(|time| file.set_modified(time));
            let _ = file.set_permissions(Permissions::from_mode(part.entry.mode & 0o777));
            if !self.options.no_sync {
                file.sync_all()?;
            }
            sys::close(file)
        };
        finish().map_err(|cause| Error::unwritable(&part.path, cause))
    }

    fn publish(&self, built: &[(&Wanted, &Staged)], created: &mut Created) -> Result<()> {
        progress::check(self.progress)?;
        // The first ranks come first, so that an interruption leaves what an interrupted deletion would.
        for (part, staged) in built.iter().filter(|(part, _)| !part.exists).sorted_by_key(|(part, _)| part.entry.rank) {
            if !staged.publish(&part.path, false)? {
                return Err(in_the_way(&part.path));
            }
            created.files.push(part.path.clone());
        }
        Ok(())
    }
}

fn check_room(folder: &Path, needed: u64) -> Result<()> {
    match staging::free_space_for(&folder.join("part")) {
        Some(free) if free < needed => {
            let cause = format!("the parts need {}, and only {} of space is free", Size(needed), Size(free));
            Err(Error::unwritable(folder, cause))
        }
        _ => Ok(()),
    }
}

fn in_the_way(path: &Path) -> Error {
    let error = Error::new(ErrorKind::Output, format_args!("{} exists, and is not the deleted part", path.display()));
    error.about(path).hint("nothing was restored; move it away, or choose another folder with --output-dir")
}

fn time((seconds, nanoseconds): (i64, i64)) -> Option<SystemTime> {
    let (epoch, whole) = (SystemTime::UNIX_EPOCH, Duration::from_secs(seconds.unsigned_abs()));
    let second = if seconds < 0 { epoch.checked_sub(whole) } else { epoch.checked_add(whole) };
    second?.checked_add(Duration::from_nanos(nanoseconds.try_into().ok()?))
}

fn are_identical(a: &Path, b: &Path) -> std::io::Result<bool> {
    let (a, mut b, mut theirs) = (File::open(a)?, File::open(b)?, Vec::new());
    if a.metadata()?.len() != b.metadata()?.len() {
        return Ok(false);
    }
    let mut a = BufReader::with_capacity(256 << 10, a);
    while let ours @ [_, ..] = a.fill_buf()? {
        theirs.resize(ours.len(), 0);
        b.read_exact(&mut theirs)?;
        if ours != theirs {
            return Ok(false);
        }
        a.consume(theirs.len());
    }
    Ok(true)
}
