//! Finds a part's copies of a few merged rows without a pass over all its ids.

use std::ops::Range;

use itertools::Itertools;

use super::PartRows;

/// How many of a part's rows a bucket holds on average.
const BUCKET: u64 = 16;
/// Looking up more than one row in so many takes longer than a pass over all.
const LARGEST_SHARE: usize = 32;

/// A part's rows, in buckets by their merged rows.
#[derive(Debug, PartialEq)]
pub struct Lookup {
    /// The number of merged rows that a bucket spans.
    width: u64,
    /// Where each bucket starts in `rows`, and then where the last one ends.
    starts: Vec<u32>,
    rows: Vec<u32>,
}

impl PartRows {
    /// Takes 4 bytes for each row. That pays for a reader, which may want any few rows, but not for a merge.
    pub fn prepare_lookup(&self) {
        let Ok(count) = u32::try_from(self.places.len()) else { return };
        self.lookup.get_or_init(|| {
            let spanned = self.reach.end - self.reach.start;
            let width = spanned.div_ceil(u64::from(count).div_ceil(BUCKET).max(1)).max(1);
            let copies = || (0..count).zip(&self.places).filter(|(_, place)| !place.is_ghost());
            let buckets = copies().map(|(_, place)| ((place.row() - self.reach.start) / width) as u32).collect_vec();
            let mut starts = vec![0; spanned.div_ceil(width) as usize + 1];
            buckets.iter().for_each(|&bucket| starts[bucket as usize] += 1);
            // Each entry becomes the end of its bucket, and moves to the start as the bucket is filled.
            (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
            let mut rows = vec![0; buckets.len()];
            for ((local, _), &bucket) in copies().zip(&buckets) {
                starts[bucket as usize] -= 1;
                rows[starts[bucket as usize] as usize] = local;
            }
            Lookup { width, starts, rows }
        });
    }

    /// The part's rows that are copies of the `wanted` ones, ascending. `None` unless the lookup is prepared and they
    /// are few. `wanted` must touch the part's reach.
    pub(super) fn look_up(&self, wanted: &Range<u64>) -> Option<Vec<usize>> {
        let Lookup { width, starts, rows } = self.lookup.get()?;
        let first = wanted.start.saturating_sub(self.reach.start) / width;
        let end = (wanted.end.min(self.reach.end) - self.reach.start).div_ceil(*width);
        let near = &rows[starts[first as usize] as usize..starts[end as usize] as usize];
        let found = near.iter().map(|&local| local as usize).filter(|&local| self.places[local].is_in(wanted));
        (near.len() <= rows.len() / LARGEST_SHARE + 4 * BUCKET as usize).then(|| found.sorted_unstable().collect())
    }
}
