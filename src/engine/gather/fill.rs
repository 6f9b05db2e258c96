//! Puts the pieces that touch a region together, as their placement says.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

use itertools::Itertools;

use super::sorter::Sorter;
use super::{Canvas, PartDataset, ReadPath, Reader, Scratch, Unit};
use crate::base::error::{Error, Result};
use crate::base::workers::Workers;
use crate::convention::{Piece, Placement};
use crate::model::{Array, Data, Dims, Region, Value, sum};
use crate::plan::{Coverage, Placed, Plan};

/// The global arrays of a planned set.
pub struct Gather {
    pub plan: Arc<Plan>,
    pub reader: Reader,
    pub(super) sorter: Option<Sorter>,
    /// The datasets in which copies of a row differed, where that is allowed, by their index in the tree.
    pub(super) outvoted: Mutex<BTreeSet<usize>>,
}

/// Cells that several pieces own, and what the first of those holds.
struct Contest<U> {
    cells: Region,
    rivals: Vec<u32>,
    first: Option<(usize, Vec<U>)>,
}

impl Gather {
    pub fn new(plan: Arc<Plan>, read_path: ReadPath, workers: &Workers) -> Self {
        Self { plan, reader: Reader::new(read_path, workers), sorter: None, outvoted: Mutex::default() }
    }

    /// For going through whole datasets, which a team of so many members shares. Rows with scattered ids are then
    /// sorted, through a temporary file beside the output if need be.
    pub fn sorting_beside(self, output: &Path, members: usize) -> Self {
        Self { sorter: Some(Sorter::new(&self.plan, output, members)), ..self }
    }

    /// The cells `region` of a dataset, with the fill value in its holes.
    pub fn read(&self, placed: &Placed, region: &Region, scratch: &mut Scratch) -> Result<Data> {
        if self.plan.dataset(placed).datatype.is_flat() {
            self.read_as::<u8>(placed, region, scratch)
        } else {
            self.read_as::<Value>(placed, region, scratch)
        }
    }

    fn read_as<U: Unit>(&self, placed: &Placed, region: &Region, scratch: &mut Scratch) -> Result<Data> {
        let width = U::width(&self.plan.dataset(placed).datatype);
        let mut units = vec![U::default(); region.cells() as usize * width];
        self.fill(placed, region, &mut Canvas::new(&mut units, &region.shape(), width), scratch)?;
        Ok(U::into_data(units))
    }

    /// Writes every cell of `region` to `to`.
    pub fn fill<U: Unit>(
        &self,
        placed: &Placed,
        region: &Region,
        to: &mut Canvas<U>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        if let Some(records) = placed.written_records.filter(|&records| records < region.end[0]) {
            to.fill(&region.shape(), U::of(&self.plan.dataset(placed).fill().data));
            let written = region.with_axis(0, region.start[0], records.max(region.start[0]));
            return if written.is_empty() { Ok(()) } else { self.fill(placed, &written, to, scratch) };
        }
        if let Some(coverage) = placed.coverage()
            && !coverage.holes.is_empty()
        {
            let holes = coverage.zones(region).into_iter().filter(|(_, owners)| owners.is_empty());
            holes.for_each(|(hole, _)| to.narrowed(region, &hole).fill(&hole.shape(), U::of(&placed.hole_fill.data)));
        }
        self.paint(placed, region, to, scratch)?;
        if placed.reverses_bytes {
            to.reverse_bytes(&region.shape());
        }
        Ok(())
    }

    /// As [`Self::fill`], but leaves the holes as they are.
    pub fn fill_owned<U: Unit>(
        &self,
        placed: &Placed,
        region: &Region,
        to: &mut Canvas<U>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let end = placed.written_records.map(|records| records.clamp(region.start[0], region.end[0]));
        let region = &end.map_or_else(|| region.clone(), |end| region.with_axis(0, region.start[0], end));
        if !placed.reverses_bytes || region.is_empty() {
            return self.paint(placed, region, to, scratch);
        }
        // What the holes hold is reversed twice.
        to.reverse_bytes(&region.shape());
        self.paint(placed, region, to, scratch)?;
        to.reverse_bytes(&region.shape());
        Ok(())
    }

    /// As [`Self::fill_owned`], in the byte order of the parts.
    fn paint<U: Unit>(
        &self,
        placed: &Placed,
        region: &Region,
        to: &mut Canvas<U>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        match (placed.coverage(), &placed.ids, &placed.placement) {
            _ if region.is_empty() => Ok(()),
            (Some(coverage), ..) => match coverage.overlap.reduction() {
                Some(reduction) => self.reduce_pieces(placed, coverage, reduction, region, to, scratch),
                None => self.paint_pieces(placed, coverage, region, to, scratch),
            },
            (_, Some(index), _) => self.paint_rows(placed, index, region, to, scratch),
            (.., Placement::Rebuilt(array)) => {
                to.copy_from(U::of(&array.data), &self.plan.dataset(placed).whole(), region);
                Ok(())
            }
            (.., other) => unreachable!("{other:?} has pieces or ids"),
        }
    }

    pub fn source(&self, placed: &Placed, piece: &Piece) -> Result<PartDataset<'_>> {
        PartDataset::find(piece.part, &self.plan.parts[piece.part], piece.source_path(self.plan.path(placed)))
    }

    /// The global cells `region` as one piece holds them.
    pub fn read_piece<U: Unit>(
        &self,
        placed: &Placed,
        piece: &Piece,
        region: &Region,
        scratch: &mut Scratch,
    ) -> Result<Vec<U>> {
        let (local, owned) = (placed.in_part(piece, region), placed.in_part(piece, &piece.region));
        let source = self.source(placed, piece)?;
        if let Some(renumbering) = &placed.renumbering {
            return self.read_renumbered(renumbering, source, &local, scratch).map(U::from_data);
        }
        let mut units = self.reader.read_new(source, &local, Some(&owned), scratch)?;
        if source.dataset.datatype.has_references() {
            U::as_values(&mut units).iter_mut().try_for_each(|value| self.plan.relocate(source.key, value))?;
        }
        Ok(units)
    }

    fn paint_pieces<U: Unit>(
        &self,
        placed: &Placed,
        coverage: &Coverage,
        region: &Region,
        to: &mut Canvas<U>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let mut contests: Vec<Contest<U>> = Vec::new();
        // Each piece, with a contest that it is a rival in. A piece is read once, however its neighbours cut it.
        let mut visits: Vec<(u32, Option<usize>)> = Vec::new();
        for (cells, owners) in coverage.zones(region) {
            match owners {
                [] => {}
                [only] => visits.push((*only, None)),
                _ => {
                    let rivals = coverage.rivals(&cells, owners);
                    visits.extend(rivals.iter().map(|&rival| (rival, Some(contests.len()))));
                    contests.push(Contest { cells, rivals, first: None });
                }
            }
        }
        visits.sort_unstable();
        let is_changed = self.plan.dataset(placed).datatype.has_references() || placed.renumbering.is_some();
        for visits in visits.chunk_by(|a, b| a.0 == b.0) {
            let piece = &coverage.pieces[visits[0].0 as usize];
            let Some(common) = piece.region.intersection(region) else { continue };
            let mut canvas = to.narrowed(region, &common);
            if visits.iter().all(|visit| visit.1.is_none()) && !is_changed {
                let (local, owned) = (placed.in_part(piece, &common), placed.in_part(piece, &piece.region));
                let canvas = &mut if placed.is_stacked() { canvas.without_first_axis() } else { canvas };
                self.reader.read(self.source(placed, piece)?, &local, Some(&owned), canvas, scratch)?;
                continue;
            }
            let units = self.read_piece::<U>(placed, piece, &common, scratch)?;
            if visits[0].1.is_none() {
                canvas.copy_from(&units, &common, &common);
            }
            for contest in visits.iter().filter_map(|visit| visit.1) {
                let Contest { cells, first, .. } = &mut contests[contest];
                let mut cut = Vec::new();
                if *cells != common {
                    cut.resize(cells.cells() as usize * canvas.width(), U::default());
                    Canvas::new(&mut cut, &cells.shape(), canvas.width()).copy_from(&units, &common, cells);
                }
                let mine = if *cells == common { &units } else { &cut };
                match first {
                    None => *first = Some((piece.part, mine.clone())),
                    Some((other, theirs)) if theirs != mine => {
                        return Err(self.disagreement(placed, cells, (*other, theirs), (piece.part, mine)));
                    }
                    Some(_) => {}
                }
            }
        }
        for Contest { cells, first, rivals } in contests {
            let (_, units) = first.unwrap_or_else(|| unreachable!("each of {rivals:?} was visited"));
            to.narrowed(region, &cells).copy_from(&units, &cells, &cells);
        }
        Ok(())
    }

    fn reduce_pieces<U: Unit>(
        &self,
        placed: &Placed,
        coverage: &Coverage,
        reduction: sum::Reduction,
        region: &Region,
        to: &mut Canvas<U>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (path, datatype) = (self.plan.path(placed), &self.plan.type_in_parts(placed));
        let reduce =
            reduction.for_type(datatype).unwrap_or_else(|| unreachable!("the plan refuses to reduce {datatype}"));
        to.fill(&region.shape(), U::of(&Array::zero(datatype).data));
        let pieces = coverage.touching(region);
        let missing = coverage.pieces.first().and_then(|piece| {
            sum::missing_value(&self.plan.parts[piece.part], piece.source.as_deref().unwrap_or(path), datatype)
        });
        // Applies a step to the cells for which a piece has a value. False if any step fails.
        let apply = |to: &mut Canvas<U>, common: &Region, terms: Vec<U>, step: sum::Reduce| {
            let (terms, mut fits, mut used) = (U::into_data(terms), true, 0);
            to.narrowed(region, common).combine(&common.shape(), U::of(&terms), |totals, row| {
                let terms = &u8::of(&terms)[used..][..row.len()];
                fits &= U::as_bytes(totals).is_some_and(|totals| match missing.as_ref().map(Array::bytes) {
                    None => step(totals, terms),
                    Some(mark) => (totals.chunks_mut(mark.len()).zip(terms.chunks(mark.len())))
                        .all(|(total, term)| term == mark || step(total, term)),
                });
                used += row.len();
            });
            fits
        };
        if let Some(mark) = &missing {
            for (_, common) in &pieces {
                to.narrowed(region, common).fill(&common.shape(), U::of(&mark.data));
            }
        }
        // A cell that has a value in some piece starts as zero in a sum, and otherwise as that value.
        if missing.is_some() || reduction != sum::Reduction::Sum {
            for (piece, common) in &pieces {
                apply(to, common, self.read_piece::<U>(placed, piece, common, scratch)?, reduction.start());
                if common == region && missing.is_none() {
                    break;
                }
            }
        }
        for (piece, common) in pieces {
            let fits = apply(to, &common, self.read_piece::<U>(placed, piece, &common, scratch)?, reduce);
            if !fits {
                return Err(self.plan.parts[piece.part]
                    .fault(format_args!("adding its {path} overflows {datatype} in cells {common}")));
            }
        }
        Ok(())
    }

    /// The first cell at which two arrays of `cells` differ, and the value of each there.
    pub fn first_difference<U: Unit>(
        &self,
        placed: &Placed,
        cells: &Region,
        a: &[U],
        b: &[U],
    ) -> Option<(Dims, [Array; 2])> {
        let datatype = &self.plan.dataset(placed).datatype;
        let width = U::width(datatype);
        let (index, pair) = a.chunks(width).zip(b.chunks(width)).find_position(|(a, b)| a != b)?;
        let value = |units: &[U]| Array {
            datatype: datatype.clone(),
            shape: Some(Dims::new()),
            data: U::into_data(units.to_vec()),
        };
        Some((cells.cell_at(index as u64), [pair.0, pair.1].map(value)))
    }

    /// As [`Self::first_difference`], for arrays in the byte order of the parts.
    pub fn first_difference_of_pieces<U: Unit>(
        &self,
        placed: &Placed,
        cells: &Region,
        a: &[U],
        b: &[U],
    ) -> Option<(Dims, [Array; 2])> {
        let (cell, values) = self.first_difference(placed, cells, a, b)?;
        Some((cell, values.map(|value| Array { datatype: self.plan.type_in_parts(placed), ..value })))
    }

    pub(super) fn disagreement<U: Unit>(
        &self,
        placed: &Placed,
        cells: &Region,
        first: (usize, &[U]),
        second: (usize, &[U]),
    ) -> Error {
        let (cell, [theirs, mine]) = self
            .first_difference_of_pieces(placed, cells, first.1, second.1)
            .unwrap_or_else(|| unreachable!("they differ"));
        let path = self.plan.path(placed);
        let what = if cell.is_empty() { path.to_owned() } else { format!("{path}{cell:?}") };
        let error = self.plan.parts[second.0].conflict(what, mine, &self.plan.parts[first.0], theirs);
        self.plan.advice_on_conflict(placed).iter().fold(error, Error::hint)
    }
}
