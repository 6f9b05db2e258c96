//! `--vtk`: small VTKHDF files that point into merged files, so that ParaView opens them.

mod image;
mod layout;
mod points;
mod scene;

use std::fs::File;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use layout::Shot;
use scene::{Scene, Scenes};

use crate::base::error::{Error, Result};
use crate::base::names::{self, Name, RealFolders};
use crate::base::report::{Outcome, Report, Status};
use crate::base::staging::{self, Staged};
use crate::base::{progress, text, words};
use crate::format::{self, Signature, View};
use crate::model::{Array, HashMap, HashSet, VIEW_OF};
use crate::ops::open::Set;
use crate::ops::provenance::Provenance;
use crate::ops::series::{self, Dump, Series};
use crate::ops::session::Session;

/// What the user is told about the views of a file or a series.
#[derive(Default)]
struct Remarks {
    notes: Vec<String>,
    warnings: Vec<String>,
    /// The names of the views that were written.
    written: Vec<String>,
}

impl Remarks {
    fn add_to(&self, report: &mut Report) {
        report.notes.extend_from_slice(&self.notes);
        report.warnings.extend_from_slice(&self.warnings);
    }
}

fn has_output(report: &Report) -> bool {
    matches!(report.status, Status::Merged | Status::AlreadyMerged)
}

/// Writes the views of a merged file, and says so in its report.
pub fn add_to_file(mut report: Report, session: &Session) -> Result<Report> {
    if session.options.dry_run || !has_output(&report) {
        return Ok(report);
    }
    let (file, mut remarks) = (&report.output, Remarks::default());
    match scenes_of(file, session)? {
        Err(cause) => remarks.warnings.push(format!("no VTKHDF file was written: {cause}")),
        Ok(scenes) => {
            remarks.warnings.extend(scenes.omissions());
            remarks.notes.extend(scenes.caveats.iter().cloned());
            write_all(&names::file_name(file), names::folder_of(file), &[(file, scenes)], &mut remarks, session)?;
        }
    }
    remarks.add_to(&mut report);
    Ok(report)
}

/// Writes a view of each time series that these sets belong to, with the dumps that were merged earlier. What there is
/// to say about a series goes into the outcome of its last set.
pub fn add_to_run(mut outcomes: Vec<Outcome>, session: &Session) -> Vec<Outcome> {
    let real = &mut RealFolders::default();
    let is_merged = |outcome: &Outcome| !session.options.dry_run && outcome.result.as_ref().is_ok_and(has_output);
    let merged: HashMap<PathBuf, usize> =
        outcomes.iter().positions(is_merged).map(|index| (real.path(&outcomes[index].output), index)).collect();
    let keys: HashSet<String> = merged.keys().map(|file| Name::new(file).series()).collect();
    let folders = merged.keys().map(|file| names::folder_of(file)).unique();
    let beside = folders.flat_map(|folder| std::fs::read_dir(folder).into_iter().flatten().flatten());
    let alike = beside.map(|entry| entry.path()).filter(|file| keys.contains(&Name::new(file).series()));
    let dumps = alike.filter(|file| Provenance::is_in(file)).map(Dump::merged).collect();
    for series in series::group(dumps, Path::new("/"), session).iter().filter(|series| series.dumps.len() > 1) {
        let Some(&last) = series.dumps.iter().rev().find_map(|dump| merged.get(dump.path())) else { continue };
        let remarks = add_to_series(series, session).unwrap_or_else(|error| Remarks {
            warnings: vec![format!("no VTKHDF file joins the dumps of its series: {}", error.message())],
            ..Remarks::default()
        });
        outcomes[last].result.iter_mut().for_each(|report| remarks.add_to(report));
    }
    outcomes
}

/// A view holds the coordinates, sizes and times of its file, so it does not follow when a merge replaces that.
pub fn warn_of_earlier_view(mut report: Report) -> Report {
    let name = names::file_name(&report.output);
    let view = view_name(&name, None);
    if report.status == Status::Merged && shows(&report.output.with_file_name(text::to_path(&view)), &name) {
        report.warnings.push(format!("{view} describes an earlier {name}; run again with --vtk"));
    }
    report
}

fn add_to_series(series: &Series, session: &Session) -> Result<Remarks> {
    let name = names::file_name(&text::to_path(&series.name));
    let folder = names::common_folder(series.dumps.iter().map(|dump| names::folder_of(dump.path()).to_owned()));
    let mut remarks = write_series(series, &name, &folder, session)?;
    // An earlier view that was not replaced would show today's cells at the places and times of their predecessors.
    for path in std::fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let own_name = names::file_name(&path);
        let is_named_alike = own_name.ends_with(".vtkhdf") && own_name.starts_with(&view_stem(&name));
        if is_named_alike && !remarks.written.contains(&own_name) && shows(&path, &name) {
            std::fs::remove_file(&path).map_err(|cause| Error::unwritable(&path, cause))?;
            remarks.warnings.push(format!("{own_name} was removed, since it no longer shows its series"));
        }
    }
    Ok(remarks)
}

fn write_series(series: &Series, name: &str, folder: &Path, session: &Session) -> Result<Remarks> {
    let (mut dumps, mut remarks, mut units) = (Vec::new(), Remarks::default(), Vec::new());
    for (position, (dump, clock)) in series.timeline_in(session)?.into_iter().enumerate() {
        progress::check(session.progress)?;
        // Each file has already said why it cannot be shown.
        let Ok(mut scenes) = scenes_of(dump.path(), session)? else { return Ok(remarks) };
        if let [unknown @ None] = &mut scenes.times[..] {
            *unknown = Some(dump.number().unwrap_or(position as u64) as f64);
        }
        units.push(clock?.units);
        dumps.push((dump.path(), scenes));
    }
    let times = dumps.iter().flat_map(|(_, scenes)| &scenes.times);
    let are_in_order =
        times.clone().all(Option::is_some) && times.tuple_windows().all(|(earlier, later)| earlier < later);
    if are_in_order && units.iter().all_equal() {
        write_all(name, folder, &dumps, &mut remarks, session)?;
    } else if dumps.iter().any(|(_, scenes)| !scenes.all.is_empty()) {
        remarks
            .warnings
            .push("no VTKHDF file joins the dumps of its series: their times do not increase on one scale".into());
    }
    Ok(remarks)
}

/// The inner error says why nothing in the file can be shown.
fn scenes_of(file: &Path, session: &Session) -> Result<Result<Scenes, &'static str>> {
    if !matches!(format::signature(file), Signature::Hdf5 { .. }) {
        return Ok(Err("it cannot point into classic netCDF; --format netcdf4 writes a file into which it can"));
    }
    Scenes::of(&Set::of_whole_file(file, session)?).map(Ok)
}

/// Writes one file for each mesh or cloud of these dumps. `name` is that of the merged file or of the series.
fn write_all(
    name: &str,
    folder: &Path,
    dumps: &[(impl AsRef<Path>, Scenes)],
    remarks: &mut Remarks,
    session: &Session,
) -> Result<()> {
    let relative = |file: &Path| text::from_path(file.strip_prefix(folder).unwrap_or(file));
    let scenes: Vec<&Scene> =
        dumps.iter().flat_map(|(_, scenes)| &scenes.all).unique_by(|scene| &scene.label).collect();
    for &model in &scenes {
        let shots = dumps.iter().map(|(file, scenes)| Shot {
            file: relative(file.as_ref()),
            times: &scenes.times,
            scene: scenes.all.iter().find(|scene| scene.label == model.label),
        });
        let label = (!model.is_main_among(&scenes)).then_some(model.label.as_str());
        let (own_name, files) = (view_name(name, label), dumps.iter().map(|(file, _)| file.as_ref()));
        let path = folder.join(text::to_path(&own_name));
        match layout::view(model, &shots.collect_vec()) {
            Err(cause) => remarks.warnings.push(format!("{own_name} was not written: {cause}")),
            Ok(_) if !session.options.force && path.symlink_metadata().is_ok() && !shows(&path, name) => remarks
                .warnings
                .push(format!("{own_name} was not written: another file has that name; --force replaces it")),
            Ok(mut view) => {
                view.annotate("/", VIEW_OF, Array::from_text(name));
                publish(&view, &path, files, session)?;
                remarks.written.push(own_name);
            }
        }
    }
    let written = &remarks.written;
    remarks.notes.extend((!written.is_empty()).then(|| format!("ParaView opens {}", words::listed(written.iter()))));
    Ok(())
}

/// `0.vtkhdf` for `0.h5`, `E_series.vtkhdf` for `E_*.h5`, and `snap.PartType1.vtkhdf` with a label.
fn view_name(source: &str, label: Option<&str>) -> String {
    [Some(view_stem(source).as_str()), label, Some("vtkhdf")].into_iter().flatten().join(".")
}

fn view_stem(source: &str) -> String {
    let stem = source.rsplit_once('.').filter(|(_, end)| names::is_extension(end)).map_or(source, |(stem, _)| stem);
    match stem.find('*').zip(stem.rfind('*')) {
        Some((first, last)) => format!("{}series{}", &stem[..first], &stem[last + 1..]),
        None => stem.to_owned(),
    }
}

/// Whether `path` is a view of the file or series of this name.
fn shows(path: &Path, source: &str) -> bool {
    let shown = || format::root_attribute(path, VIEW_OF).ok()??.text();
    path.is_file() && shown().as_deref() == Some(source)
}

fn publish<'a>(view: &View, path: &Path, sources: impl Iterator<Item = &'a Path>, session: &Session) -> Result<()> {
    let status = |file: &Path| file.metadata().map_err(|cause| Error::unreadable(file, cause));
    let staged = Staged::as_private_as(path, &sources.map(status).collect::<Result<Vec<_>>>()?)?;
    let file = File::options().read(true).write(true).open(&staged.path);
    let file = file.map_err(|cause| Error::unwritable(path, cause))?;
    view.write(&staged.path, file).map_err(|cause| Error::unwritable(path, cause))?;
    if !session.options.no_sync {
        staging::sync(&staged.path, path)?;
    }
    staged.publish(path, true).map(drop)
}
