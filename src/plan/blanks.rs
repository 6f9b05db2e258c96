//! Finds the cells that no part wrote, which the output need not store.

use super::{Coverage, Placed, Plan};
use crate::convention::Piece;
use crate::model::{Dataset, Region};

impl Plan {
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
    let coverage = placed.coverage().filter(|_| placed.renumbering.is_none())?;
    let is_zero = || output.unwritten_value().bytes().iter().all(|&byte| byte == 0);
    (!coverage.overlap.is_reduced() || is_zero()).then_some(coverage)
}

/// Whether the cells that no part holds need not be written. Land may have another value than the fill value.
fn holes_are_blank(placed: &Placed, output: &Dataset) -> bool {
    let hole_fill = placed.hole_fill.with_byte_order(output.datatype.is_big_endian());
    !output.creation.never_fills && hole_fill.data == output.fill().data
}
