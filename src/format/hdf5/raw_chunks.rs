//! Finds the chunks of the parts that can go into the output as they are stored.

use crate::codec;
use crate::convention::Piece;
use crate::model::{Creation, Dims, Region, Storage};
use crate::plan::{Placed, Plan};

#[derive(Clone, Copy)]
pub struct RawChunks<'a> {
    pub plan: &'a Plan,
    /// Whether a chunk that is compressed at another level than the output's does not count.
    pub levels_matter: bool,
}

impl RawChunks<'_> {
    /// The global cells of a piece that are stored in chunks which fit the output's as they are.
    pub fn lined_up(&self, placed: &Placed, piece: &Piece, output: &Creation) -> Option<Region> {
        let (source, shape, chunk) =
            (self.plan.piece_dataset(placed, piece), &self.plan.dataset(placed).shape, output.chunk.as_ref()?);
        let is_raw =
            matches!(source.storage, Storage::Chunks(_) | Storage::UnlistedChunks) && source.datatype.is_flat();
        if !is_raw
            || placed.renumbering.is_some()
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

    /// The pieces that hold an output chunk ready, each with the chunk's start in its dataset. `cells` are the
    /// chunk's, without padding. `None` unless all their owners do.
    pub fn ready_chunk<'p>(
        &self,
        placed: &'p Placed,
        cells: &Region,
        output: &Creation,
    ) -> Option<Vec<(&'p Piece, Dims)>> {
        let coverage = placed.coverage().filter(|coverage| !coverage.overlap.is_reduced())?;
        let ready = |(piece, _): (&'p Piece, Region)| {
            self.lined_up(placed, piece, output)?.contains(cells).then(|| (piece, placed.in_part(piece, cells).start))
        };
        coverage.touching(cells).into_iter().map(ready).collect::<Option<Vec<_>>>().filter(|copies| !copies.is_empty())
    }

    /// The fraction of the pieces' cells that lie in chunks which fit the output's.
    pub fn share_lined_up(&self, placed: &Placed, output: &Creation) -> f64 {
        let Some(coverage) = placed.coverage().filter(|coverage| !coverage.overlap.is_reduced()) else {
            return 0.0;
        };
        let cells = |region: &Region| u128::from(region.cells());
        let all: u128 = coverage.pieces.iter().map(|piece| cells(&piece.region)).sum();
        let lined_up: u128 = coverage
            .pieces
            .iter()
            .filter_map(|piece| self.lined_up(placed, piece, output))
            .map(|region| cells(&region))
            .sum();
        if lined_up == all { 1.0 } else { lined_up as f64 / all as f64 }
    }
}
