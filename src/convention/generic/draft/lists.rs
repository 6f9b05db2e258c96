//! Looks for signs that joining the rows of a dataset as they are would give a wrong result.

use itertools::{Itertools, izip};

use super::{DraftInput, LARGEST_COMPARED, Treatment};
use crate::base::error::Result;
use crate::model::{Array, Datatype};

/// Neighbours are searched for up to this many common rows.
const MOST_SHARED_ROWS: usize = 16;

impl<'a> DraftInput<'a> {
    /// What the dataset may be instead of a plain list along `axis`. `others` are those that it may point into.
    pub(super) fn doubt_about_rows(
        &self,
        path: &str,
        axis: usize,
        others: &[(&'a str, Treatment<'a>)],
    ) -> Result<Option<Treatment<'a>>> {
        if let Some((into, base)) = self.target_of_indices(path, axis, others)? {
            return Ok(Some(Treatment::Indices { axis, into, base }));
        }
        Ok((axis == 0 && self.neighbours_overlap(path)?).then_some(Treatment::Overlapping))
    }

    /// A dataset into whose upper half the largest value points in every part, and the base of the indices.
    fn target_of_indices(
        &self,
        path: &str,
        axis: usize,
        others: &[(&'a str, Treatment<'a>)],
    ) -> Result<Option<(&'a str, u8)>> {
        let pieces = self.pieces(path);
        let held = || pieces.iter().enumerate().filter_map(|(part, piece)| Some((part, (*piece)?)));
        if !held().all(|(_, piece)| matches!(*piece.datatype, Datatype::Integer { .. })) {
            return Ok(None);
        }
        // Any of the pieces shows the pattern, so only the smallest is read if all are large.
        let smallest = held().map(|(_, piece)| piece.bytes()).min().unwrap_or(0);
        let limit = smallest.clamp(LARGEST_COMPARED, 16 * LARGEST_COMPARED);
        let mut largest = Vec::new();
        for (part, piece) in held().filter(|(_, piece)| piece.bytes() <= limit) {
            let values = (self.read)(&self.parts[part], path)?.integers();
            largest.push((part, piece, values.into_iter().flatten().max().unwrap_or(-1)));
        }
        let lists = others.iter().filter_map(|&(other, treatment)| match treatment {
            Treatment::Rows { axis } => Some((other, axis)),
            Treatment::Unknown | Treatment::NotCompared | Treatment::PerRank => Some((other, 0)),
            _ => None,
        });
        let fits = lists.filter_map(|(other, other_axis)| {
            let (mut base, mut unused, mut is_own_column) = (0, 0_i64, true);
            for &(part, piece, value) in &largest {
                let rows = *self.parts[part].dataset(other)?.shape.get(other_axis)? as i64;
                if !(rows / 2..=rows).contains(&value) {
                    return None;
                }
                base |= u8::from(value == rows);
                unused = unused.saturating_add(rows - value);
                is_own_column &= piece.shape.len() == 1 && piece.shape[axis] as i64 == rows;
            }
            // One number for each row of the same table is more likely a tag.
            (!is_own_column).then_some((other, base, unused))
        });
        Ok(fits.min_by_key(|&(other, _, unused)| (other == path, unused)).map(|(other, base, _)| (other, base)))
    }

    /// Whether each piece starts with the last rows of the one before, as with ghost layers or a shared plane.
    fn neighbours_overlap(&self, path: &str) -> Result<bool> {
        let (mut before, mut overlap): (Option<Array>, bool) = (None, false);
        for (part, piece) in izip!(self.parts, self.pieces(path)) {
            let Some(piece) = piece else { continue };
            if piece.bytes() > LARGEST_COMPARED || !piece.datatype.is_number() {
                return Ok(false);
            }
            let values = (self.read)(part, path)?;
            if let Some(before) = &before {
                let (low, high) = (before.bytes(), values.bytes());
                let row = (high.len() / piece.shape[0] as usize).max(1);
                let mut starts = (1..=MOST_SHARED_ROWS).filter_map(|rows| high.get(..rows * row));
                // Values that recur anyway, such as the mass of each particle, show nothing.
                overlap = starts.any(|start| low.ends_with(start))
                    && low.chunks(row).filter(|other| *other == &high[..row]).exactly_one().is_ok();
                if !overlap {
                    break;
                }
            }
            before = Some(values);
        }
        Ok(overlap)
    }
}
