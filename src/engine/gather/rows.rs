//! Gathers rows that are placed by id straight from the parts, and reads the indices that point into rows.

use std::ops::Range;

use itertools::{Itertools, izip};

use super::{Canvas, Gather, PartDataset, Scratch, Unit};
use crate::base::error::{Error, Result};
use crate::base::sys;
use crate::base::words::listed;
use crate::base::workers::lock;
use crate::convention::{IdIndex, Place, RowSource};
use crate::model::{Array, Data, Dims, Region};
use crate::plan::{Placed, Renumbering};

/// The most bytes that are read from a part at once. They are moved on while they are in the processor's cache.
pub const LARGEST_READ: u64 = 256 << 10;

/// A scattered row's place is fetched so many rows ahead, which hides the wait for memory.
const LOOKAHEAD: usize = 48;

/// Consecutive rows of one part.
pub struct Span {
    /// The part's position in the index.
    pub position: usize,
    pub rows: Range<usize>,
}

impl Gather {
    pub(super) fn paint_rows<U: Unit>(
        &self,
        placed: &Placed,
        index: &IdIndex,
        region: &Region,
        to: &mut Canvas<U>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        if let Some(sorter) = &self.sorter
            && let Some(buckets) = sorter.buckets_of(&self.plan, placed, index)
        {
            return sorter.paint(self, placed, &buckets, region, to, scratch);
        }
        if let Some(units) = to.contiguous(&region.shape()) {
            return self.scatter_parts(placed, index, region, units, scratch);
        }
        let mut units = vec![U::default(); region.cells() as usize * to.width()];
        self.scatter_parts(placed, index, region, &mut units, scratch)?;
        to.copy_from(&units, region, region);
        Ok(())
    }

    /// Fills `units`, which are just the cells `region`, from each part that has any of its rows.
    pub(super) fn scatter_parts<U: Unit>(
        &self,
        placed: &Placed,
        index: &IdIndex,
        region: &Region,
        units: &mut [U],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (dataset, axis) = (self.plan.dataset(placed), placed.row_axis());
        let wanted = region.start[axis]..region.end[axis];
        let layers = region.shape()[..axis].iter().product::<u64>() as usize;
        let layer_units = units.len() / layers;
        let row_units = layer_units / region.length(axis) as usize;
        let row_bytes = dataset.shape[axis + 1..].iter().product::<u64>() * dataset.datatype.size() as u64;
        let most_skipped = (self.reader.cheap_gap / row_bytes.max(1)) as usize;
        let longest = (LARGEST_READ / (row_bytes * layers as u64).max(1)).max(1) as usize;
        let mut read = Vec::new();
        for (position, of_part) in index.parts.iter().enumerate() {
            for rows in of_part.spans_in(&wanted, most_skipped, longest) {
                let (places, span) = (&of_part.places[rows.clone()], Span { position, rows });
                self.read_span(placed, index, &span, region, &mut read, scratch)?;
                let layers = izip!(read.chunks(places.len() * row_units), units.chunks_mut(layer_units));
                for (layer, (from, to)) in layers.enumerate() {
                    let Some(odd) = self.settle(placed, places, from, to, &wanted) else { continue };
                    let row = places[odd].row();
                    let cells = one_layer(region, axis, layer as u64).with_axis(axis, row, row + 1);
                    let theirs = &to[(row - wanted.start) as usize * row_units..][..row_units];
                    let mine = (of_part.part, &from[odd * row_units..][..row_units]);
                    let error = self.disagreement(placed, &cells, (index.owner(row).unwrap_or(mine.0), theirs), mine);
                    return Err(self.with_id(error, index, of_part.part, (span.rows.start + odd) as u64));
                }
            }
        }
        Ok(())
    }

    /// What each part has of a region that spans all rows of a dataset that is placed by id. Nothing for any other.
    pub(super) fn shares_of_all_rows(&self, placed: &Placed, region: &Region) -> Vec<(PartDataset<'_>, Region)> {
        let axis = placed.row_axis();
        let sources = match &placed.ids {
            Some(index) if region.length(axis) == index.rows => placed.sources(self.plan.path(placed)),
            _ => Vec::new(),
        };
        let shares = sources.into_iter().filter_map(move |(part, path)| {
            let source = PartDataset::find(part, &self.plan.parts[part], path).ok()?;
            Some((source, region.with_axis(axis, 0, u64::MAX).intersection(&source.dataset.whole())?))
        });
        shares.collect()
    }

    /// Moves each row of `from` to its place in `to`, which holds the merged `rows`. Returns the position of the first
    /// copy that contradicts an earlier one, unless the placement lets it win.
    pub(super) fn settle<U: Unit>(
        &self,
        placed: &Placed,
        places: &[Place],
        from: &[U],
        to: &mut [U],
        rows: &Range<u64>,
    ) -> Option<usize> {
        let (last_wins, mut differs) = (placed.highest_rank_wins(), false);
        let stopped = scatter(places, from, to, rows, || {
            differs = true;
            last_wins
        });
        if differs && last_wins {
            lock(&self.outvoted).insert(placed.object);
        }
        stopped
    }

    /// Reads rows of a part, with their indices renumbered. On the other axes it takes the cells of `region`.
    pub(super) fn read_span<U: Unit>(
        &self,
        placed: &Placed,
        index: &IdIndex,
        span: &Span,
        region: &Region,
        to: &mut Vec<U>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (plan, axis, of_part) = (&*self.plan, placed.row_axis(), &index.parts[span.position]);
        let local = region.with_axis(axis, span.rows.start as u64, span.rows.end as u64);
        let (shape, width) = (local.shape(), U::width(&plan.dataset(placed).datatype));
        to.resize(local.cells() as usize * width, U::default());
        let path = match placed.row_source(span.position) {
            None => plan.path(placed),
            Some(RowSource::Dataset(path)) => path,
            Some(RowSource::Constant(value)) => {
                Canvas::new(to, &shape, width).fill(&shape, U::of(&value.data));
                return Ok(());
            }
        };
        let source = PartDataset::find(of_part.part, &plan.parts[of_part.part], path)?;
        let (whole, mut canvas) = (source.dataset.whole(), Canvas::new(to, &shape, width));
        // A part may have fewer records than the others.
        let stored = local.intersection(&whole);
        if stored.as_ref() != Some(&local) {
            canvas.fill(&shape, U::of(&placed.hole_fill.data));
        }
        if let Some(stored) = stored {
            // A chunk whose rows are all wanted now need not be kept.
            let owned = (region.length(axis) == index.rows).then_some(&whole);
            self.reader.read(source, &stored, owned, &mut canvas.narrowed(&local, &stored), scratch)?;
        }
        if source.dataset.datatype.has_references() {
            U::as_values(to).iter_mut().try_for_each(|value| plan.relocate(source.key, value))?;
        }
        let (Some(renumbering), Some(mut rest)) = (&placed.renumbering, U::as_bytes(to)) else { return Ok(()) };
        // A ghost cell may point beyond the rows of its part, and is not used.
        let runs = of_part.places[span.rows.clone()].chunk_by(|a, b| a.is_ghost() == b.is_ghost());
        let (row_bytes, mut first) = (rest.len() / span.rows.len(), local.start[axis]);
        for run in runs {
            let (cells, end) =
                (rest.split_off_mut(..run.len() * row_bytes).unwrap_or_default(), first + run.len() as u64);
            if !run[0].is_ghost() {
                renumbering.apply(source.key, source.part, path, &local.with_axis(axis, first, end), cells)?;
            }
            first = end;
        }
        Ok(())
    }

    /// The cells `local` of a part's dataset of indices, as the merged file has them.
    pub(super) fn read_renumbered(
        &self,
        renumbering: &Renumbering,
        source: PartDataset,
        local: &Region,
        scratch: &mut Scratch,
    ) -> Result<Data> {
        let whole = source.dataset.whole();
        let read = match local.axes().checked_sub(1).filter(|_| renumbering.rows_are_counted) {
            Some(last) => local.with_axis(last, 0, whole.end[last]),
            None => local.clone(),
        };
        let mut bytes = self.reader.read_new::<u8>(source, &read, Some(&whole), scratch)?;
        renumbering.apply(source.key, source.part, &source.part.paths[source.object], &read, &mut bytes)?;
        if read != *local {
            let size = source.dataset.datatype.size();
            let rows = std::mem::replace(&mut bytes, vec![0; local.cells() as usize * size]);
            Canvas::new(&mut bytes, &local.shape(), size).copy_from(&rows, &read, local);
        }
        Ok(Data::Flat(bytes))
    }

    /// Adds to a disagreement the id that both copies have.
    fn with_id(&self, error: Error, index: &IdIndex, part: usize, row: u64) -> Error {
        let id = || -> Result<Array> {
            let ids = PartDataset::find(part, &self.plan.parts[part], &index.path)?;
            let cell = ids.dataset.whole().with_axis(0, row, row + 1);
            let data = Data::Flat(self.reader.read_new(ids, &cell, None, &mut Scratch::default())?);
            Ok(Array { datatype: ids.dataset.datatype.clone(), shape: Some(Dims::new()), data })
        };
        id().iter().fold(error, |error, id: &Array| {
            error.hint(format_args!(
                "both hold the id {id}; name an owner or ghost-flag dataset to say which copy counts"
            ))
        })
    }

    /// The datasets in which a higher rank's copy of a row has replaced another value, by their index in the tree.
    pub fn outvoted(&self) -> Vec<usize> {
        lock(&self.outvoted).iter().copied().collect()
    }

    /// The warning for what all members of a team have found [outvoted](Self::outvoted).
    pub fn warning_of_outvoted(&self, objects: Vec<usize>) -> Option<String> {
        let paths = objects.into_iter().sorted().dedup().map(|object| &self.plan.tree.paths[object]).collect_vec();
        (!paths.is_empty()).then(|| {
            format!("copies of shared nodes differ, and the highest rank's value is kept: {}", listed(paths.iter()))
        })
    }
}

/// The cells of a region that have one index on each axis before `axis`, such as one time step.
fn one_layer(region: &Region, axis: usize, layer: u64) -> Region {
    let mut cells = region.clone();
    let outer = Region { start: region.start[..axis].into(), end: region.end[..axis].into() };
    for (axis, at) in outer.cell_at(layer).into_iter().enumerate() {
        cells = cells.with_axis(axis, at, at + 1);
    }
    cells
}

/// Moves each row of `from` to its place in `to`, which holds the `rows`. For a repeated row that differs from what is
/// there, `may_replace` says whether to go on. If not, its position is returned.
pub fn scatter<U: Unit>(
    places: &[Place],
    from: &[U],
    to: &mut [U],
    rows: &Range<u64>,
    may_replace: impl FnMut() -> bool,
) -> Option<usize> {
    #[inline(always)]
    fn with_length<U: Unit>(
        length: usize,
        places: &[Place],
        (from, to): (&[U], &mut [U]),
        rows: Range<u64>,
        mut may_replace: impl FnMut() -> bool,
    ) -> Option<usize> {
        for (position, place) in places.iter().enumerate() {
            if let Some(later) = places.get(position + LOOKAHEAD) {
                sys::prefetch(to, (later.row().wrapping_sub(rows.start) as usize).wrapping_mul(length));
            }
            if place.is_in(&rows) {
                let row = &from[position * length..][..length];
                let slot = &mut to[(place.row() - rows.start) as usize * length..][..length];
                if place.is_repeat() && slot != row && !may_replace() {
                    return Some(position);
                }
                slot.clone_from_slice(row);
            }
        }
        None
    }
    // With its length known, a short row is one move and not a call.
    match to.len() / (rows.end - rows.start) as usize {
        4 => with_length(4, places, (from, to), rows.clone(), may_replace),
        8 => with_length(8, places, (from, to), rows.clone(), may_replace),
        length => with_length(length, places, (from, to), rows.clone(), may_replace),
    }
}
