//! Compares a merged file with its parts, bit for bit.
//!
//! libhdf5, or a plain reader of classic netCDF, finds the cells on both sides, so a wrong address cannot hide itself.
//! [`digests`] confirm most datasets in one pass over each file. The rest, and any that they do not confirm, are
//! gathered anew and compared cell by cell, which also names the first difference.

mod blocks;
mod digests;

use std::sync::Arc;

pub use digests::{Digests, PartDigests};

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::progress::{self, Progress};
use crate::base::team::{Phase, Team};
use crate::base::workers::Workers;
use crate::codec;
use crate::convention::{Overlap, Shape};
use crate::engine::copy::{Jobs, TileGrid};
use crate::engine::gather::{Canvas, Gather, PartDataset, ReadPath, Scratch, Unit};
use crate::format::{RawChunks, has_filter, only_library_has};
use crate::model::{Attribute, Dataset, HashMap, HashSet, IndexMap, Kind, Object, Part, Region, UNLIMITED, Value};
use crate::plan::{Placed, Plan, describe};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Scope {
    /// The plan is of the whole set, and the file must be just what it describes.
    Whole,
    /// The plan is of what an interrupted deletion left, and its cells must be in the file. Rows, sums and shared
    /// planes cannot be placed without the other parts, so they are passed over if the whole set was verified
    /// against this very file.
    Remains { was_verified: bool },
}

/// Scans the file that is to be compared. `name` is what to call it in messages.
pub fn scan_merged(file: &std::path::Path, name: &std::path::Path) -> Result<Part> {
    crate::format::scan::one(file).map_err(|error| {
        let kind = if error.is_io_failure() { ErrorKind::Output } else { ErrorKind::Mismatch };
        Error::new(kind, error.message()).about(name)
    })
}

pub struct Verifier<'a> {
    pub plan: &'a Arc<Plan>,
    pub merged: &'a Part,
    /// What to call the merged file in messages.
    pub name: &'a std::path::Path,
    pub scope: Scope,
    /// The attributes, as `/object@name`, that the merged file records as differing by rank.
    pub recorded_by_rank: &'a HashSet<String>,
    pub workers: &'a Workers,
    pub progress: &'a dyn Progress,
}

impl Verifier<'_> {
    /// Every member of the team compares a share, and all get the same result.
    pub fn run(&self, of_parts: Option<&PartDigests>, team: Team) -> Result<()> {
        team.agree(Phase::Verify, || match self.scope {
            Scope::Whole => self.compare_trees(),
            Scope::Remains { was_verified: false } => self.find_remains(),
            Scope::Remains { was_verified: true } => Ok(()),
        })?;
        let digests = Digests { plan: self.plan, workers: self.workers, progress: self.progress };
        let digested = match self.scope {
            Scope::Whole => digests.confirm(self.merged, of_parts, team)?,
            Scope::Remains { .. } => HashMap::default(),
        };
        team.agree(Phase::Verify, || self.compare_unconfirmed(&digested, team))
    }

    /// `digested` says, by index in the tree, whether digests have confirmed a dataset that they were tried on.
    fn compare_unconfirmed(&self, digested: &HashMap<usize, bool>, team: Team) -> Result<()> {
        let (plan, mut jobs) = (&**self.plan, Jobs::default());
        // The digests have already counted their datasets as done.
        let progress_of = |placed: &Placed| if digested.contains_key(&placed.object) { &() } else { self.progress };
        let is_open = |placed: &&Placed| self.is_compared(placed) && digested.get(&placed.object) != Some(&true);
        for placed in plan.placed.iter().filter(is_open) {
            log::debug!("{} is verified cell by cell", plan.path(placed));
            let (expected, path) = (plan.dataset(placed), plan.path(placed));
            let fits = |actual: &&Dataset| {
                actual.datatype == expected.datatype
                    && actual.shape.len() == expected.shape.len()
                    && actual.whole().contains(&expected.whole())
            };
            let actual = self
                .merged
                .dataset(path)
                .filter(fits)
                .ok_or_else(|| self.differs(format_args!("{path} is missing, or of another type or shape")))?;
            jobs.add_share(placed, TileGrid::by_parts(plan, placed, actual), team, progress_of(placed));
        }
        let gather =
            Gather::new(self.plan.clone(), ReadPath::Checking, self.workers).sorting_beside(self.name, team.size());
        self.workers.run(jobs.threads(self.workers), jobs.count(), |scratch, job| {
            progress::check(self.progress)?;
            let Some((placed, tile)) = jobs.get(job) else { return Ok(()) };
            self.compare_tile(&gather, placed, &tile, scratch)?;
            progress_of(placed).advanced(tile.cells() * plan.dataset(placed).datatype.size() as u64);
            Ok(())
        })
    }

    fn is_compared(&self, placed: &Placed) -> bool {
        let stands_alone = !placed.is_joined()
            && !placed.is_stacked()
            && placed.renumbering.is_none()
            && !self.plan.positions_need_all_parts
            && placed.coverage().is_some_and(|coverage| coverage.overlap == Overlap::Equal);
        !self.plan.dataset(placed).is_empty() && (stands_alone || self.scope != Scope::Remains { was_verified: true })
    }

    fn compare_trees(&self) -> Result<()> {
        let (expected, actual) = (&self.plan.tree, &self.merged.tree);
        if let Some(extra) = actual.paths.iter().find(|path| !expected.paths.contains(*path)) {
            return Err(self.differs(format_args!("{extra} is in no part")));
        }
        if let Some(difference) = actual.dimensions.first_difference(&expected.dimensions) {
            return Err(self.differs(difference));
        }
        for (path, object) in expected.entries() {
            let found = actual.object(path).ok_or_else(|| self.differs(format_args!("{path} is missing")))?;
            let form = |object: &Object| match &object.kind {
                Kind::Dataset(dataset) if dataset.null => format!("a null dataset of {}", dataset.datatype),
                Kind::Dataset(dataset) => format!("{} of shape {}", dataset.datatype, Shape(&dataset.shape)),
                other => describe(other),
            };
            if form(found) != form(object) || found.comment != object.comment {
                return Err(self.differs(format_args!(
                    "{path} is {}, but the parts make it {}, or its comment differs",
                    form(found),
                    form(object)
                )));
            }
            let [wanted, held] = [object, found].map(|object| {
                object
                    .attributes
                    .iter()
                    .map(|attribute| (&attribute.name, &attribute.value))
                    .collect::<IndexMap<_, _>>()
            });
            for &name in wanted.keys().chain(held.keys()) {
                let (wanted, held) = (wanted.get(name), held.get(name));
                if wanted != held && (path, name.as_str()) != ("/", crate::model::PROVENANCE) {
                    let [wanted, held] = [wanted, held]
                        .map(|value| value.map_or("absent".into(), |value| format!("{value} ({})", value.datatype)));
                    let holder = self
                        .plan
                        .parts
                        .iter()
                        .find(|part| part.attribute(path, name).is_some())
                        .unwrap_or(&self.plan.parts[0]);
                    return Err(self
                        .differs(format_args!("{path}@{name} is {held}, but {holder} makes it {wanted}"))
                        .about(&holder.path));
                }
            }
        }
        self.plan.placed.iter().try_for_each(|placed| self.compare_properties(placed))?;
        if expected.user_block == actual.user_block { Ok(()) } else { Err(self.differs("the user block is another")) }
    }

    /// Compares what a reader sees of a dataset besides its cells: its exact type, fill value and maximum shape.
    fn compare_properties(&self, placed: &Placed) -> Result<()> {
        let (path, expected) = (self.plan.path(placed), self.plan.dataset(placed));
        let actual = self.merged.dataset(path).filter(|actual| actual.datatype == expected.datatype);
        let actual = actual.ok_or_else(|| self.differs(format_args!("{path} is of another type")))?;
        let (held, wanted) = (actual.fill(), expected.fill());
        // Files of the first release have the value of their land as the fill value. A file that we are writing now
        // does not have its name yet.
        let has_fill_of_land = self.merged.path == self.name && held.data == placed.hole_fill.data;
        if held.data != wanted.data && !has_fill_of_land {
            return Err(self.differs(format_args!("the fill value of {path} is {held}, but the parts have {wanted}")));
        }
        if actual.max_shape != expected.max_shape {
            let [held, wanted] = [actual, expected].map(describe_max_shape);
            return Err(
                self.differs(format_args!("the maximum shape of {path} is {held}, but the parts make it {wanted}"))
            );
        }
        Ok(())
    }

    /// Looks for the objects of a few parts, and for the attributes that the other parts have no bearing on.
    fn find_remains(&self) -> Result<()> {
        for (path, object) in self.plan.tree.entries() {
            let found = self.merged.object(path).ok_or_else(|| self.differs(format_args!("{path} is missing")))?;
            for Attribute { name, value, .. } in object.attributes.iter() {
                let is_kept = self
                    .plan
                    .parts
                    .iter()
                    .all(|part| part.attribute(path, name).is_some_and(|own| own.means_same(value)));
                let what = format!("{path}@{name}");
                if is_kept
                    && !self.recorded_by_rank.contains(&what)
                    && !found.attribute(name).is_some_and(|held| held.means_same(value))
                {
                    return Err(self.differs(format_args!("{what} is not {value}")));
                }
            }
        }
        Ok(())
    }

    fn compare_tile(&self, gather: &Gather, placed: &Placed, tile: &Region, scratch: &mut Scratch) -> Result<()> {
        let merged = PartDataset::find(self.plan.parts.len(), self.merged, self.plan.path(placed))?;
        let actual = merged.dataset;
        let mut remaining = Vec::new();
        let chunks =
            actual.creation.chunk.as_ref().map_or_else(|| vec![tile.clone()], |shape| tile.grid_boxes(shape).collect());
        for cells in chunks.iter().filter_map(|chunk| chunk.intersection(tile)) {
            let is_blank = actual.is_blank(&cells) && self.plan.is_blank(placed, &cells, actual);
            if !is_blank && !self.is_stored_alike(gather, placed, merged, &cells, scratch)? {
                remaining.push(cells);
            }
        }
        if remaining.len() == chunks.len() {
            remaining = vec![tile.clone()];
        }
        remaining.iter().try_for_each(|cells| match actual.datatype.is_flat() {
            true => self.compare_cells::<u8>(gather, placed, merged, cells, scratch),
            false => self.compare_cells::<Value>(gather, placed, merged, cells, scratch),
        })
    }

    /// Whether a chunk has the same bytes in the file as in its parts. That needs no codec, but where there is one,
    /// the chunk must also decode.
    fn is_stored_alike(
        &self,
        gather: &Gather,
        placed: &Placed,
        merged: PartDataset,
        cells: &Region,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let creation = &merged.dataset.creation;
        let is_decoded_by_library =
            creation.filters.iter().any(only_library_has) && creation.filters.iter().all(has_filter);
        let raw_chunks = RawChunks { plan: self.plan, levels_matter: false };
        let Some(copies) = raw_chunks.ready_chunk(placed, cells, creation).filter(|_| !is_decoded_by_library) else {
            return Ok(false);
        };
        let (mut held, mut wanted) = (Vec::new(), Vec::new());
        let Some(skipped) =
            gather.reader.read_stored(merged, &cells.start, &mut held).map_err(|error| self.damaged(&error))?
        else {
            return Ok(false);
        };
        for (piece, start) in &copies {
            if gather.reader.read_stored(gather.source(placed, piece)?, start, &mut wanted)? != Some(skipped)
                || wanted != held
            {
                return Ok(false);
            }
        }
        if creation.filters.iter().all(codec::is_ours) {
            let size = merged.dataset.chunk_bytes();
            let source = gather.source(placed, copies[0].0)?;
            scratch
                .codec
                .decode(&creation.filters, skipped, &mut held, size)
                .map_err(|cause| source.corrupt(&copies[0].1, cause))?;
        }
        Ok(true)
    }

    fn compare_cells<U: Unit>(
        &self,
        gather: &Gather,
        placed: &Placed,
        merged: PartDataset,
        cells: &Region,
        scratch: &mut Scratch,
    ) -> Result<()> {
        // A corrupt chunk that was copied is the fault of its part.
        let mut held: Vec<U> = gather
            .reader
            .read_new(merged, cells, Some(&merged.dataset.whole()), scratch)
            .map_err(|error| gather.read(placed, cells, scratch).err().unwrap_or_else(|| self.damaged(&error)))?;
        // Files of the first release have missing coordinates on land, and still hold all that their parts do.
        if let Some(unfilled) = self.plan.unfilled_coordinates.get(&placed.object)
            && self.merged.path == self.name
            && let Some(held) = U::as_bytes(&mut held)
            && unfilled[cells.start[0] as usize * merged.dataset.datatype.size()..].starts_with(held)
        {
            return Ok(());
        }
        let is_whole = self.scope == Scope::Whole;
        let mut wanted = if is_whole { vec![U::default(); held.len()] } else { held.clone() };
        let canvas = &mut Canvas::new(&mut wanted, &cells.shape(), U::width(&merged.dataset.datatype));
        if is_whole {
            gather.fill(placed, cells, canvas, scratch)?
        } else {
            gather.fill_owned(placed, cells, canvas, scratch)?
        }
        let Some((cell, [held, wanted])) =
            (held != wanted).then(|| gather.first_difference(placed, cells, &held, &wanted)).flatten()
        else {
            return Ok(());
        };
        let one = Region::at(&cell, &vec![1; cell.len()]);
        let owner = match (placed.coverage(), &placed.ids) {
            (Some(coverage), _) if !coverage.overlap.is_reduced() => {
                coverage.zones(&one).first().and_then(|(_, owners)| {
                    coverage.rivals(&one, owners).first().map(|&piece| coverage.pieces[piece as usize].part)
                })
            }
            (_, Some(index)) => index.copies_of(cell[placed.row_axis()]).last().map(|copy| copy.0),
            _ => None,
        };
        let (path, owner) = (self.plan.path(placed), owner.map(|part| &self.plan.parts[part]));
        let source = owner.map_or("the parts make it".into(), |part| format!("{part} has"));
        let error = self.differs(format_args!("{path}{cell:?} is {held}, but {source} {wanted}"));
        Err(owner.iter().fold(error, |error, part| error.about(&part.path)))
    }

    fn differs(&self, how: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Mismatch, format_args!("{} differs from its parts: {how}", self.name.display()))
            .about(self.name)
    }

    /// The error for a merged file that cannot be read. A failed system call says nothing about its contents.
    fn damaged(&self, error: &Error) -> Error {
        if error.is_io_failure() {
            return Error::new(ErrorKind::Output, error.message()).about(self.name);
        }
        self.differs(error.message())
    }
}

fn describe_max_shape(dataset: &Dataset) -> String {
    let limits = dataset.max_shape.as_deref().unwrap_or(&dataset.shape).iter();
    let limits = limits.map(|&limit| if limit == UNLIMITED { "unlimited".into() } else { limit.to_string() });
    format!("({})", limits.collect::<Vec<_>>().join(", "))
}
