//! Finds the output's chunks that need no work: those that a part holds ready, and those that hold nothing.

use super::{Coverage, Placed, Plan};
use crate::codec;
use crate::convention::{Overlap, Piece};
use crate::model::{Creation, Dataset, Dims, Region, Storage};

impl Plan {
    pub fn piece_dataset(&self, placed: &Placed, piece: &Piece) -> &Dataset {
        self.parts[piece.part].dataset(self.path(placed)).unwrap_or_else(|| unreachable!("placing checks every piece"))
    }

    /// The global cells of a piece that are stored in chunks which fit the output's as they are.
    pub fn lined_up(&self, placed: &Placed, piece: &Piece, output: &Creation) -> Option<Region> {
        let (source, shape, chunk) =
            (self.piece_dataset(placed, piece), &self.dataset(placed).shape, output.chunk.as_ref()?);
        let is_raw =
            matches!(source.storage, Storage::Chunks(_) | Storage::UnlistedChunks) && source.datatype.is_flat();
        if !is_raw
            || source.creation.chunk != output.chunk
            || !codec::interchangeable(&source.creation.filters, &output.filters)
        {
            return None;
        }
        if self.levels_matter
            && source.creation.filters.iter().zip(&output.filters).any(|(a, b)| a.parameters != b.parameters)
        {
            return None;
        }
        let mut cells = piece.region.clone();
        for (axis, &step) in chunk.iter().enumerate() {
            if cells.start[axis] % step != piece.skip[axis] % step {
                return None;
            }
            // A last chunk is padded, so it fits only where both the part's dataset and the whole end.
            let ends_both =
                cells.end[axis] == shape[axis] && piece.skip[axis] + cells.length(axis) == source.shape[axis];
            cells.start[axis] = cells.start[axis].next_multiple_of(step);
            cells.end[axis] -= if ends_both { 0 } else { cells.end[axis] % step };
        }
        Some(cells).filter(|cells| !cells.is_empty())
    }

    /// The parts that hold an output chunk ready, each with the chunk's start in its dataset. `cells` are the
    /// chunk's, without padding. `None` unless all their owners do.
    pub fn ready_chunk(&self, placed: &Placed, cells: &Region, output: &Creation) -> Option<Vec<(usize, Dims)>> {
        let coverage = placed.coverage().filter(|coverage| coverage.overlap != Overlap::Sum)?;
        let ready = |(piece, _): (&Piece, Region)| {
            self.lined_up(placed, piece, output)?
                .contains(cells)
                .then(|| (piece.part, placed.in_part(piece, cells).start))
        };
        coverage.touching(cells).into_iter().map(ready).collect::<Option<Vec<_>>>().filter(|copies| !copies.is_empty())
    }

    /// Boxes outside which the dataset [is blank](Self::is_blank). `None` where that is not known.
    pub fn written(&self, placed: &Placed, output: &Dataset) -> Option<impl Iterator<Item = Region>> {
        let coverage = coverage_with_blanks(placed, output)?;
        let holes = if holes_are_blank(placed, output) { &[] } else { &coverage.holes[..] };
        let blank = output.unwritten_value().data;
        let of_pieces = coverage.pieces.iter().flat_map(move |piece| {
            let (source, owned) = (self.piece_dataset(placed, piece), placed.in_part(piece, &piece.region));
            let boxes = source.written().chain((source.unwritten_value().data != blank).then(|| source.whole()));
            boxes.filter_map(move |cells| {
                let mut cells = cells.intersection(&owned)?;
                if placed.is_stacked() {
                    cells.start.insert(0, 0);
                    cells.end.insert(0, 1);
                }
                Some(cells.moved(&piece.skip, &piece.region.start))
            })
        });
        Some(of_pieces.chain(holes.iter().cloned()))
    }

    /// Whether no part wrote any of these cells, and they read rightly from `output` without being written there.
    pub fn is_blank(&self, placed: &Placed, cells: &Region, output: &Dataset) -> bool {
        let Some(coverage) = coverage_with_blanks(placed, output) else { return false };
        let is_unwritten = |(piece, common): &(&Piece, Region)| {
            let source = self.piece_dataset(placed, piece);
            source.is_blank(&placed.in_part(piece, common))
                && source.unwritten_value().data == output.unwritten_value().data
        };
        let has_hole = || coverage.zones(cells).iter().any(|(_, owners)| owners.is_empty());
        coverage.touching(cells).iter().all(is_unwritten) && (holes_are_blank(placed, output) || !has_hole())
    }
}

/// The dataset's pieces, if cells that are blank in all of them are blank in the output. In a sum that takes zeros.
fn coverage_with_blanks<'a>(placed: &'a Placed, output: &Dataset) -> Option<&'a Coverage> {
    let coverage = placed.coverage()?;
    let is_zero = || output.unwritten_value().bytes().iter().all(|&byte| byte == 0);
    (coverage.overlap != Overlap::Sum || is_zero()).then_some(coverage)
}

/// Whether the cells that no part holds need not be written. Land may have another value than the fill value.
fn holes_are_blank(placed: &Placed, output: &Dataset) -> bool {
    !output.creation.never_fills && placed.hole_fill.data == output.fill().data
}
