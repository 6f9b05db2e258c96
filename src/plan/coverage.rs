//! Which pieces own which cells.
//!
//! A k-d tree cuts the array at the pieces' faces until each zone is owned whole by the same pieces. That finds every
//! hole and overlap without comparing each piece with every other, and later finds the pieces of a tile.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use crate::convention::{Blocks, Overlap, Piece};
use crate::model::{Dims, Region};

pub struct Coverage {
    pub shape: Dims,
    pub pieces: Arc<[Piece]>,
    pub overlap: Overlap,
    /// The cells that no piece owns. A sum has none.
    pub holes: Vec<Region>,
    nodes: Vec<Node>,
    /// The lists of the leaves, end to end.
    owners: Vec<u32>,
}

enum Node {
    /// The lower side is the next node.
    Cut {
        axis: usize,
        at: u64,
        upper: usize,
    },
    Zone(Range<usize>),
}

impl Coverage {
    /// `None` if the pieces overlap so irregularly that the tree would outgrow them by far.
    pub fn new(blocks: &Blocks) -> Option<Self> {
        let Blocks { shape, pieces, overlap, .. } = blocks.clone();
        let (whole, all) = (Region::whole(&shape), (0..pieces.len() as u32).collect());
        let mut coverage = Self { shape, pieces, overlap, holes: Vec::new(), nodes: Vec::new(), owners: Vec::new() };
        if !whole.is_empty() {
            coverage.split(whole, Vec::new(), all)?;
        }
        (0..coverage.shape.len()).rev().for_each(|axis| join_along(axis, &mut coverage.holes));
        Some(coverage)
    }

    fn region(&self, piece: u32) -> &Region {
        &self.pieces[piece as usize].region
    }

    /// `owners` hold all of the zone, and `partial` some of it.
    fn split(&mut self, zone: Region, mut owners: Vec<u32>, mut partial: Vec<u32>) -> Option<()> {
        if self.owners.len() + self.nodes.len() > 256 * self.pieces.len() + (1 << 22) {
            return None;
        }
        owners.extend(partial.extract_if(.., |piece| self.pieces[*piece as usize].region.contains(&zone)));
        let cut = (0..zone.axes()).filter_map(|axis| self.median_cut(&zone, &partial, axis)).min();
        // A sum needs only a short list of candidates, and its windows may overlap in any way.
        let helps = |&(larger_side, ..): &(usize, usize, u64)| {
            !self.overlap.is_reduced() || partial.len() > 8 && larger_side < partial.len() * 3 / 4
        };
        let Some((_, axis, at)) = cut.filter(helps) else {
            owners.extend(partial);
            owners.sort_unstable();
            self.holes.extend((owners.is_empty() && !self.overlap.is_reduced()).then_some(zone));
            self.nodes.push(Node::Zone(self.owners.len()..self.owners.len() + owners.len()));
            self.owners.extend(owners);
            return Some(());
        };
        let below = partial.iter().copied().filter(|&piece| self.region(piece).start[axis] < at).collect();
        partial.retain(|&piece| self.region(piece).end[axis] > at);
        let node = self.nodes.len();
        self.nodes.push(Node::Zone(0..0));
        self.split(zone.with_axis(axis, zone.start[axis], at), owners.clone(), below)?;
        self.nodes[node] = Node::Cut { axis, at, upper: self.nodes.len() };
        self.split(zone.with_axis(axis, at, zone.end[axis]), owners, partial)
    }

    /// The middle one of the faces inside the zone, after the number of pieces on its fuller side and the axis.
    fn median_cut(&self, zone: &Region, pieces: &[u32], axis: usize) -> Option<(usize, usize, u64)> {
        let spans = pieces.iter().map(|&piece| [self.region(piece).start[axis], self.region(piece).end[axis]]);
        let mut faces =
            spans.clone().flatten().filter(|&at| zone.start[axis] < at && at < zone.end[axis]).collect_vec();
        let middle = faces.len().checked_sub(1)? / 2;
        let at = *faces.select_nth_unstable(middle).1;
        let (below, above) = spans.fold((0, 0), |(below, above), [start, end]| {
            (below + usize::from(start < at), above + usize::from(end > at))
        });
        Some((below.max(above), axis, at))
    }

    /// Cuts a region into zones, each with the pieces that own it, as indices in rank order. For a sum, these are
    /// only the pieces that may touch it.
    pub fn zones(&self, region: &Region) -> Vec<(Region, &[u32])> {
        let mut zones = Vec::new();
        let mut waiting = Vec::from_iter((!region.is_empty() && !self.nodes.is_empty()).then(|| (0, region.clone())));
        while let Some((node, cells)) = waiting.pop() {
            match self.nodes[node] {
                Node::Zone(ref owners) => zones.push((cells, &self.owners[owners.clone()])),
                Node::Cut { axis, at, .. } if cells.end[axis] <= at => waiting.push((node + 1, cells)),
                Node::Cut { axis, at, upper } if cells.start[axis] >= at => waiting.push((upper, cells)),
                Node::Cut { axis, at, upper } => {
                    waiting.push((upper, cells.with_axis(axis, at, cells.end[axis])));
                    waiting.push((node + 1, cells.with_axis(axis, cells.start[axis], at)));
                }
            }
        }
        zones
    }

    /// The pieces with cells in a region, in rank order, each with those cells.
    pub fn touching(&self, region: &Region) -> Vec<(&Piece, Region)> {
        let pieces = self.zones(region).into_iter().flat_map(|(_, owners)| owners).sorted_unstable().dedup();
        pieces
            .filter_map(|&piece| Some((&self.pieces[piece as usize], self.region(piece).intersection(region)?)))
            .collect()
    }

    /// Those owners of a zone whose values count, and so must be equal.
    pub fn rivals(&self, zone: &Region, owners: &[u32]) -> Vec<u32> {
        let mut rivals = owners.to_vec();
        if self.overlap == Overlap::SharedPlane {
            for (axis, &plane) in zone.start.iter().enumerate() {
                let span = |piece: u32| (self.region(piece).start[axis], self.region(piece).end[axis]);
                let Some(reach) =
                    rivals.iter().map(|&piece| span(piece)).filter(|span| span.0 == plane).map(|span| span.1).max()
                else {
                    continue;
                };
                rivals.retain(|&piece| span(piece).1 > plane + 1 || span(piece) == (plane, reach));
            }
        }
        rivals
    }

    /// Two pieces that have some cells in common, but neither all of them nor only a shared plane.
    pub fn first_overlap(&self) -> Option<(&Piece, &Piece)> {
        let touch = |a: &Region, b: &Region| {
            (0..a.axes()).any(|axis| a.start[axis] < b.start[axis] && a.end[axis] == b.start[axis] + 1)
        };
        let zones = self.zones(&Region::whole(&self.shape));
        let mut pairs = zones
            .iter()
            .flat_map(|(_, owners)| owners.iter().map(|&piece| &self.pieces[piece as usize]).tuple_windows());
        pairs.find(|(Piece { region: a, .. }, Piece { region: b, .. })| {
            a != b && !(self.overlap == Overlap::SharedPlane && (touch(a, b) || touch(b, a)))
        })
    }

    pub fn piece_of(&self, part: usize) -> Option<&Piece> {
        self.pieces.binary_search_by_key(&part, |piece| piece.part).ok().map(|index| &self.pieces[index])
    }
}

/// Joins the boxes that follow each other on one axis and are alike on the others.
fn join_along(axis: usize, boxes: &mut Vec<Region>) {
    boxes.sort_by_cached_key(|cells| {
        let Region { start, end } = cells.with_axis(axis, 0, 0);
        (start, end, cells.start[axis])
    });
    boxes.dedup_by(|next, joined| {
        let follows = joined.with_axis(axis, joined.end[axis], next.end[axis]) == *next;
        joined.end[axis] = if follows { next.end[axis] } else { joined.end[axis] };
        follows
    });
    boxes.sort_by(|a, b| a.start.cmp(&b.start));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zones_agree_with_a_cell_by_cell_count() {
        let mut draws = (0_u64..).map(|n| xxhash_rust::xxh3::xxh3_64(&n.to_le_bytes()));
        let mut below = |limit: u64| draws.next().unwrap() % limit;
        for _ in 0..200 {
            let shape: Dims = (0..=below(3)).map(|_| 1 + below(7)).collect();
            let piece = |part| {
                let start: Dims = shape.iter().map(|&length| below(length)).collect();
                let end = shape.iter().zip(&start).map(|(length, at)| at + 1 + below(length - at)).collect();
                Piece { part, source: None, skip: start.clone(), region: Region { start, end } }
            };
            let pieces: Arc<[Piece]> = (0..6).map(piece).collect();
            let blocks =
                Blocks { shape: shape.clone(), shape_is_stated: true, pieces: pieces.clone(), overlap: Overlap::Equal };
            let (coverage, whole) = (Coverage::new(&blocks).unwrap(), Region::whole(&shape));
            let zones = coverage.zones(&whole);
            for cell in (0..whole.cells()).map(|index| Region::at(&whole.cell_at(index), &vec![1; shape.len()])) {
                let owners = (0..6).filter(|&piece| pieces[piece as usize].region.contains(&cell)).collect_vec();
                let found = zones.iter().filter(|(zone, _)| zone.contains(&cell)).exactly_one().unwrap();
                assert_eq!(found.1, owners);
                assert_eq!(coverage.holes.iter().any(|hole| hole.contains(&cell)), owners.is_empty());
            }
        }
    }
}
