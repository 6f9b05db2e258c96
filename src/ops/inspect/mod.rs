//! Shows how a set is decomposed, what is wrong with it and how it would be merged. Nothing here writes.

mod decomposition;
mod drawing;
mod ghosts;
mod overview;
mod picture;
mod summary;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use decomposition::{Cells, Decomposition, Overlap, Piece};
pub use ghosts::{GhostCheck, GhostFault, Side};
use itertools::Itertools;
pub use picture::svg;
use serde::Serialize;
#[doc(hidden)]
pub use summary::text;

pub use crate::convention::PlacementKind as Placement;

use crate::base::error::{Error, ErrorKind, Result, caught};
use crate::base::names;
use crate::base::options::{Operation, Options};
use crate::base::progress::{self, Progress};
use crate::base::report::Missing;
use crate::base::team::Team;
use crate::codec;
use crate::format::{self, Output, scan};
use crate::model::Storage;
use crate::ops::discover::{self, FoundSet};
use crate::ops::provenance::Provenance;
use crate::ops::session::Session;
use crate::plan::{Placed, Plan};

/// What there is to see of one set, or of a merged file. It displays as a report with a drawing.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// The merged file, which need not exist.
    #[serde(with = "crate::base::text::path")]
    pub output: PathBuf,
    /// The [name of its time series](crate::series::Series::name). `None` if it was not found as a dump of a run.
    pub series: Option<String>,
    /// The convention that places the pieces. `None` without parts, or if they cannot be placed.
    pub convention: Option<String>,
    /// The step or time of the dump, if the convention knows it.
    pub step: Option<String>,
    /// In rank order, where that is known.
    pub parts: Vec<PartSummary>,
    /// False if a lost last rank would not show.
    pub proved_complete: bool,
    /// What the set lacks.
    pub missing: Missing,
    /// The attributes, as `/object@name`, that differ by rank and would be recorded.
    pub differing: Vec<String>,
    /// What may be wrong with the set although it can be merged.
    pub warnings: Vec<String>,
    /// How the merged file would differ from the parts on purpose: land, outer ghost cells and dropped objects.
    pub notes: Vec<String>,
    /// The objects that a layout's rule leaves out.
    pub dropped: Vec<String>,
    /// As the merged file would have them.
    pub datasets: Vec<DatasetSummary>,
    /// Each distinct way in which the datasets are cut.
    pub decompositions: Vec<Decomposition>,
    /// The result of [`Options::check_ghosts`].
    pub ghosts: Option<GhostCheck>,
    /// The text of a layout file, from [`Options::suggest_layout`].
    pub suggested_layout: Option<String>,
    /// The record in the merged file, if that exists.
    pub provenance: Option<Provenance>,
    /// Why a merge would refuse the set, or else that ghosts disagree with their owners.
    pub error: Option<Error>,
}

/// One file of a set.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PartSummary {
    /// Where it is.
    #[serde(with = "crate::base::text::path")]
    pub path: PathBuf,
    /// `None` for a companion file, and if the set cannot be placed.
    pub rank: Option<u64>,
}

/// One dataset of the merged file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct DatasetSummary {
    /// Its path in the file.
    pub path: String,
    /// Its global shape.
    pub shape: Vec<u64>,
    /// Its type, in words.
    pub datatype: String,
    /// The size of its cells, uncompressed.
    pub bytes: u64,
    /// How the pieces make the whole.
    pub placement: Placement,
    /// How the cells would get into the file. `None` if there is no way.
    pub route: Option<Route>,
    /// Its chunk shape, if it has chunks.
    pub chunks: Option<Vec<u64>>,
    /// The names of its filters.
    pub filters: Vec<String>,
    /// An index into [`Inspection::decompositions`].
    pub decomposition: Option<usize>,
}

/// How the cells of a dataset get into the merged file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Route {
    /// Straight to their place in a contiguous dataset.
    Direct,
    /// In chunks that are copied as they are stored.
    RawChunks,
    /// In chunks, of which some or all are put together anew.
    Rechunked,
    /// Through libhdf5, which is slower.
    Libhdf5,
    /// There are none, or none was ever written.
    Empty,
}

/// Finds the sets and the merged files among the inputs as [`merge_all`](crate::merge_all) does, and describes each.
/// If there is none, all inputs are taken as one set. A faulty set has an [`error`](Inspection::error).
///
/// # Errors
/// If the options are wrong, an input cannot be listed, or `progress` cancels the call.
pub fn inspect(
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Vec<Inspection>> {
    options.check_for(Operation::Inspect)?;
    let (inputs, session) = (crate::ops::paths(inputs), Session::new(options, progress)?);
    let mut run = discover::find_sets(&inputs, &session)?;
    let (series, sets) = if run.sets.len() == run.stray_parts {
        (vec![None], vec![discover::named_set(&inputs, &session)?])
    } else {
        let damaged = discover::damaged_files(&run, &session)?;
        run.passed_over.retain(|file| damaged.iter().all(|set| set.output != *file));
        run.sets.extend(damaged);
        progress.passed_over(&run.passed_over);
        (overview::series_names(&run.sets, &run.root, &session), run.sets)
    };
    progress.found(sets.len());
    let one = |(set, series): (&FoundSet, Option<String>)| {
        let mut inspection = Inspection { output: set.output.clone(), series, ..Inspection::default() };
        inspection.error = caught(|| inspection.examine(set, &session)).err();
        progress::check(progress).map(|()| inspection)
    };
    sets.iter().zip(series).map(one).collect()
}

impl Inspection {
    /// The size of all datasets, uncompressed.
    fn bytes(&self) -> u64 {
        self.datasets.iter().map(|dataset| dataset.bytes).fold(0, u64::saturating_add)
    }

    /// Fills in as much as can be known, even if it then returns an error.
    fn examine(&mut self, set: &FoundSet, session: &Session) -> Result<()> {
        let record = Provenance::read(&set.output);
        let damage = record.as_ref().err().filter(|_| set.output.is_file());
        let damage = damage.map(|error| format!("only the parts hold its data: {}", error.message()));
        self.provenance = record.ok().flatten();
        let is_left = |part: &&PathBuf| self.provenance.is_none() || part.exists();
        let parts = set.parts.iter().filter(is_left).cloned().collect_vec();
        self.parts = parts.iter().map(|path| PartSummary { path: path.clone(), rank: None }).collect();
        if parts.is_empty() && (self.provenance.is_some() || set.fault.is_some()) {
            return set.fault.clone().map_or(Ok(()), Err);
        }
        if let [only] = &parts[..] {
            // It may be a merged file whose record is damaged, or of a later format.
            Provenance::read(only)?;
        }
        if session.options.suggest_layout {
            self.suggested_layout = Some(super::suggest::layout(&parts, &names::file_name(&set.output), session)?);
            return Ok(());
        }
        let (plan, unreadable) = plan_readable(&parts, set, session)?;
        let plan = format::conversion::for_new_file(plan, session.options);
        let storable = Output::new(&plan, session.options, 0);
        self.describe(&plan, storable.as_ref().ok());
        self.warnings.extend(damage);
        let plan = Arc::new(plan);
        if session.options.check_ghosts {
            self.ghosts = Some(ghosts::check(&plan, session)?);
        }
        let shortfall = plan.refusal(session.options);
        unreadable.or(shortfall).or(set.fault.clone()).map_or(storable.map(drop), Err)?;
        self.ghosts.as_ref().map_or(Ok(()), |ghosts| ghosts.require_agreement(&self.output))
    }

    fn describe(&mut self, plan: &Plan, output: Option<&Output>) {
        (self.convention, self.step) = (Some(plan.convention.into()), plan.step.clone());
        (self.proved_complete, self.missing) = (plan.proved, plan.missing.clone());
        (self.warnings, self.notes, self.dropped) = (plan.warnings.clone(), plan.notes.clone(), plan.dropped.clone());
        self.notes.extend(output.and_then(|output| output.note.clone()));
        self.differing = plan.differing.keys().cloned().collect();
        self.parts = (plan.parts.iter().enumerate())
            .map(|(index, part)| PartSummary { path: part.path.clone(), rank: plan.ranks.get(index).copied() })
            .collect();
        let mut known = crate::model::HashMap::default();
        for placed in &plan.placed {
            let (dataset, placement) =
                (output.map_or(plan.dataset(placed), |output| output.dataset(placed)), placed.placement.kind());
            let is_cut = matches!(placement, Placement::Block | Placement::Rows) && !dataset.is_empty();
            let decomposition = placed.coverage().filter(|_| is_cut).map(|coverage| {
                *known.entry(Arc::as_ptr(coverage)).or_insert_with(|| {
                    self.decompositions.push(Decomposition::new(plan.path(placed), coverage, &plan.ranks));
                    self.decompositions.len() - 1
                })
            });
            self.datasets.push(DatasetSummary {
                path: plan.path(placed).into(),
                shape: dataset.shape.to_vec(),
                datatype: dataset.datatype.to_string(),
                bytes: dataset.bytes(),
                placement,
                route: output.map(|output| route(plan, output, placed)),
                chunks: dataset.creation.chunk.as_ref().map(|chunk| chunk.to_vec()),
                filters: dataset.creation.filters.iter().map(codec::name).collect(),
                decomposition,
            });
        }
        let domain = plan.domain.iter().filter(|domain| !known.contains_key(&Arc::as_ptr(domain)));
        self.decompositions.extend(domain.map(|domain| Decomposition::new("the grid", domain, &plan.ranks)));
    }
}

/// If some parts cannot be read, the plan is of the others, so that the hole can be drawn. It comes with the error.
fn plan_readable(parts: &[PathBuf], set: &FoundSet, session: &Session) -> Result<(Plan, Option<Error>)> {
    let name = &names::file_name(&set.output);
    match session.plan(parts, name, &set.siblings, Team::default()) {
        Err(error) if error.kind() == ErrorKind::Incomplete => {
            let keep =
                |part: &PathBuf| progress::check(session.progress).map(|()| scan::one(part).ok().map(|part| part.path));
            let readable = session.workers.for_files(parts, keep)?.into_iter().flatten().collect_vec();
            let plan = session.plan(&readable, name, &set.siblings, Team::default()).map_err(|_| error.clone())?;
            Ok((plan, Some(error)))
        }
        plan => Ok((plan?, None)),
    }
}

fn route(plan: &Plan, output: &Output, placed: &Placed) -> Route {
    let dataset = output.dataset(placed);
    let needs_library = |dataset: &crate::model::Dataset| {
        matches!(dataset.storage, Storage::Indirect | Storage::External { .. })
            || !dataset.datatype.is_flat()
            || dataset.creation.filters.iter().any(format::only_library_has)
    };
    let mut sources = plan.sources(placed).into_iter();
    match dataset.storage {
        _ if dataset.is_empty() => Route::Empty,
        Storage::Unallocated => Route::Empty,
        Storage::Chunks(_) if output.raw_chunks(plan).share_lined_up(placed, &dataset.creation) == 1.0 => {
            Route::RawChunks
        }
        _ if needs_library(dataset) || sources.any(needs_library) => Route::Libhdf5,
        Storage::Chunks(_) => Route::Rechunked,
        _ => Route::Direct,
    }
}
