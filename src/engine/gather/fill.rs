//! Puts the pieces that touch a region together, as their placement says.

use std::sync::Arc;

use itertools::Itertools;

use super::{Canvas, PartDataset, ReadPath, Reader, Scratch, Unit};
use crate::base::error::{Error, Result};
use crate::base::workers::Workers;
use crate::convention::{Overlap, Piece, Placement};
use crate::model::{Array, Data, Dims, Region, Value, sum};
use crate::plan::{Coverage, IdIndex, Placed, Plan, Row};

/// The global arrays of a planned set.
pub struct Gather {
    pub plan: Arc<Plan>,
    pub reader: Reader,
}

/// Cells that several pieces own, and what the first of those holds.
struct Contest<U> {
    cells: Region,
    rivals: Vec<u32>,
    first: Option<(usize, Vec<U>)>,
}

impl Gather {
    pub fn new(plan: Arc<Plan>, read_path: ReadPath, workers: &Workers) -> Self {
        Self { plan, reader: Reader::new(read_path, workers) }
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
        if let Some(coverage) = placed.coverage()
            && !coverage.holes.is_empty()
        {
            let holes = coverage.zones(region).into_iter().filter(|(_, owners)| owners.is_empty());
            holes.for_each(|(hole, _)| to.narrowed(region, &hole).fill(&hole.shape(), U::of(&placed.hole_fill.data)));
        }
        self.fill_owned(placed, region, to, scratch)
    }

    /// As [`Self::fill`], but leaves the holes as they are.
    pub fn fill_owned<U: Unit>(
        &self,
        placed: &Placed,
        region: &Region,
        to: &mut Canvas<U>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        match (placed.coverage(), &placed.ids, &placed.placement) {
            _ if region.is_empty() => Ok(()),
            (Some(coverage), ..) if coverage.overlap == Overlap::Sum => {
                self.add_pieces(placed, coverage, region, to, scratch)
            }
            (Some(coverage), ..) => self.paint_pieces(placed, coverage, region, to, scratch),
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
        self.read_part(self.source(placed, piece)?, &local, Some(&owned), scratch)
    }

    fn read_part<U: Unit>(
        &self,
        source: PartDataset,
        local: &Region,
        owned: Option<&Region>,
        scratch: &mut Scratch,
    ) -> Result<Vec<U>> {
        let mut units = self.reader.read_new(source, local, owned, scratch)?;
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
        let has_references = self.plan.dataset(placed).datatype.has_references();
        for visits in visits.chunk_by(|a, b| a.0 == b.0) {
            let piece = &coverage.pieces[visits[0].0 as usize];
            let Some(common) = piece.region.intersection(region) else { continue };
            let mut canvas = to.narrowed(region, &common);
            if visits.iter().all(|visit| visit.1.is_none()) && !has_references {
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

    fn add_pieces<U: Unit>(
        &self,
        placed: &Placed,
        coverage: &Coverage,
        region: &Region,
        to: &mut Canvas<U>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (path, datatype) = (self.plan.path(placed), &self.plan.dataset(placed).datatype);
        let add = sum::adder(datatype).unwrap_or_else(|| unreachable!("the plan refuses to add {datatype}"));
        to.fill(&region.shape(), U::of(&Array::zero(datatype).data));
        for (piece, common) in coverage.touching(region) {
            let terms = U::into_data(self.read_piece::<U>(placed, piece, &common, scratch)?);
            let (mut fits, mut used) = (true, 0);
            to.narrowed(region, &common).combine(&common.shape(), U::of(&terms), |totals, row| {
                fits &= U::as_bytes(totals).is_some_and(|totals| add(totals, &u8::of(&terms)[used..][..row.len()]));
                used += row.len();
            });
            if !fits {
                return Err(self.plan.parts[piece.part]
                    .fault(format_args!("adding its {path} overflows {datatype} in cells {common}")));
            }
        }
        Ok(())
    }

    fn paint_rows<U: Unit>(
        &self,
        placed: &Placed,
        index: &IdIndex,
        region: &Region,
        to: &mut Canvas<U>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        const LARGEST_READ: u64 = 256 << 10;
        let dataset = self.plan.dataset(placed);
        let row_bytes = (dataset.bytes() / dataset.shape[0]).max(1);
        let (most_skipped, most_read) = (self.reader.cheap_gap / row_bytes, LARGEST_READ / row_bytes);
        let (row, width) = (region.with_axis(0, 0, 1), to.width());
        let row_units = row.cells() as usize * width;
        // Rows are gathered in one piece, even if `to` is a box in a wider array.
        let mut spare = Vec::new();
        let units = match to.contiguous(&region.shape()) {
            Some(units) => units,
            None => {
                spare.resize(region.cells() as usize * width, U::default());
                &mut spare
            }
        };
        for (part, rows) in index.rows_in(region.start[0]..region.end[0]) {
            let source = PartDataset::find(part, &self.plan.parts[part], self.plan.path(placed))?;
            let mut rows = &rows[..];
            while let Some(first) = rows.first() {
                let is_apart = |pair: &[Row]| {
                    pair[1].local - pair[0].local > most_skipped + 1 || pair[1].local - first.local >= most_read
                };
                let run;
                (run, rows) = rows.split_at(rows.windows(2).position(is_apart).map_or(rows.len(), |last| last + 1));
                let span = region.with_axis(0, first.local, run[run.len() - 1].local + 1);
                let read = self.read_part::<U>(source, &span, None, scratch)?;
                for &copy in run {
                    let mine = &read[(copy.local - first.local) as usize * row_units..][..row_units];
                    let slot = &mut units[(copy.global() - region.start[0]) as usize * row_units..][..row_units];
                    if !copy.is_repeat() {
                        slot.clone_from_slice(mine);
                    } else if slot != mine {
                        let cells = region.with_axis(0, copy.global(), copy.global() + 1);
                        let first = (index.owner(copy.global()).unwrap_or(part), &*slot);
                        let id = self.id_of(index, part, copy)?;
                        return Err(self.disagreement(placed, &cells, first, (part, mine)).hint(format_args!(
                            "both hold the id {id}; name an owner or ghost-flag dataset to say which copy counts"
                        )));
                    }
                }
            }
        }
        if !spare.is_empty() {
            to.copy_from(&spare, region, region);
        }
        Ok(())
    }

    fn id_of(&self, index: &IdIndex, part: usize, row: Row) -> Result<Array> {
        let ids = PartDataset::find(part, &self.plan.parts[part], &index.path)?;
        let cell = ids.dataset.whole().with_axis(0, row.local, row.local + 1);
        let data = Data::Flat(self.reader.read_new(ids, &cell, None, &mut Scratch::default())?);
        Ok(Array { datatype: ids.dataset.datatype.clone(), shape: Some(Dims::new()), data })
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

    fn disagreement<U: Unit>(
        &self,
        placed: &Placed,
        cells: &Region,
        first: (usize, &[U]),
        second: (usize, &[U]),
    ) -> Error {
        let (cell, [theirs, mine]) =
            self.first_difference(placed, cells, first.1, second.1).unwrap_or_else(|| unreachable!("they differ"));
        let path = self.plan.path(placed);
        let what = if cell.is_empty() { path.to_owned() } else { format!("{path}{cell:?}") };
        let error = self.plan.parts[second.0].conflict(what, mine, &self.plan.parts[first.0], theirs);
        self.plan.advice_on_conflict(placed).iter().fold(error, Error::hint)
    }
}
