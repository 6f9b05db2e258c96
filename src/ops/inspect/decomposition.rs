//! Who owns which cells, as plain data, and the flat layers in which that is drawn.

use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use crate::model::Region;
use crate::plan::Coverage;

/// How the ranks divide one or more datasets of the same shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Decomposition {
    /// The first dataset that is cut in this way, or "the grid" if only attributes show it.
    pub name: String,
    /// The global shape.
    pub shape: Vec<u64>,
    /// In rank order, without ghosts.
    pub pieces: Vec<Piece>,
    /// What no rank owns.
    pub holes: Vec<Cells>,
    /// What several ranks own, and so must hold alike. A plane that the convention gives to one of them is not listed.
    pub overlaps: Vec<Overlap>,
}

/// A box of global cells.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Cells {
    /// The first index on each axis.
    pub start: Vec<u64>,
    /// One past the last.
    pub end: Vec<u64>,
}

/// The cells that one rank owns.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Piece {
    /// The owner.
    pub rank: u64,
    /// Its cells.
    #[serde(flatten)]
    pub cells: Cells,
}

/// Cells that several ranks own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Overlap {
    /// The owners.
    pub ranks: Vec<u64>,
    /// The cells.
    #[serde(flatten)]
    pub cells: Cells,
}

impl Cells {
    pub(super) fn new(region: &Region) -> Self {
        Self { start: region.start.to_vec(), end: region.end.to_vec() }
    }
}

impl fmt::Display for Cells {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Region { start: self.start.as_slice().into(), end: self.end.as_slice().into() }.fmt(f)
    }
}

/// A plane through a decomposition.
#[derive(Clone)]
pub(super) struct Layer {
    /// The axis that runs down, unless only one is cut.
    pub down: Option<usize>,
    pub across: usize,
    /// Each further axis that is cut, with the index at which the plane lies.
    at: Vec<(usize, u64)>,
}

impl Layer {
    /// For slabs, the same plane with the longest axis that is not cut as its second one.
    pub fn with_two_axes(&self, shape: &[u64]) -> Option<Self> {
        let uncut = (0..shape.len()).rev().filter(|&axis| axis != self.across).max_by_key(|&axis| shape[axis]);
        let other = self.down.or(uncut)?;
        Some(Self { down: Some(other.min(self.across)), across: other.max(self.across), at: self.at.clone() })
    }

    pub fn shows(&self, cells: &Cells) -> bool {
        self.at.iter().all(|&(axis, at)| (cells.start[axis]..cells.end[axis]).contains(&at))
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.down.iter().try_for_each(|down| write!(f, "axis {down} down, "))?;
        write!(f, "axis {} across", self.across)?;
        self.at.iter().try_for_each(|(axis, at)| write!(f, ", at {at} on axis {axis}"))
    }
}

impl Decomposition {
    pub(super) fn new(name: &str, coverage: &Coverage, ranks: &[u64]) -> Self {
        let rank = |piece: u32| ranks[coverage.pieces[piece as usize].part];
        let shared = coverage.zones(&Region::whole(&coverage.shape)).into_iter().filter(|zone| zone.1.len() > 1);
        let overlaps = shared.filter_map(|(zone, owners)| {
            let rivals = coverage.rivals(&zone, owners);
            (rivals.len() > 1)
                .then(|| Overlap { ranks: rivals.into_iter().map(rank).collect(), cells: Cells::new(&zone) })
        });
        let piece =
            |piece: &crate::convention::Piece| Piece { rank: ranks[piece.part], cells: Cells::new(&piece.region) };
        Self {
            name: name.into(),
            shape: coverage.shape.to_vec(),
            pieces: coverage.pieces.iter().map(piece).collect(),
            holes: coverage.holes.iter().map(Cells::new).collect(),
            overlaps: overlaps.collect(),
        }
    }

    /// The holes and the overlaps.
    pub(super) fn faults(&self) -> impl Iterator<Item = &Cells> + Clone {
        self.holes.iter().chain(self.overlaps.iter().map(|overlap| &overlap.cells))
    }

    /// The indices at which the owner changes along an axis, with both ends.
    pub(super) fn edges(&self, axis: usize, layer: Option<&Layer>) -> Vec<u64> {
        let shown = |cells: &&Cells| layer.is_none_or(|layer| layer.shows(cells));
        // A piece's end is another's start or a fault's edge, unless it is on a plane that the next piece wins.
        let starts = self.pieces.iter().map(|piece| &piece.cells).filter(shown).map(|cells| cells.start[axis]);
        let faults = self.faults().filter(shown).flat_map(|cells| [cells.start[axis], cells.end[axis]]);
        starts.chain(faults).chain([0, self.shape[axis]]).sorted_unstable().dedup().collect()
    }

    /// The decomposed axes. Those with the most cuts come last.
    pub(super) fn cut_axes(&self) -> Vec<usize> {
        let cuts = (0..self.shape.len()).map(|axis| (self.edges(axis, None).len(), axis));
        cuts.filter(|&(edges, _)| edges > 2).sorted().map(|(_, axis)| axis).collect()
    }

    /// Up to `most` layers, with those through `marks` and faults preferred, and how many there are in all.
    pub(super) fn layers(&self, marks: &[&Cells], most: usize) -> (Vec<Layer>, usize) {
        let mut others = self.cut_axes();
        let Some(last) = others.pop().or(self.shape.len().checked_sub(1)) else { return (Vec::new(), 0) };
        let (down, across) = others.pop().map_or((None, last), |other| (Some(other.min(last)), other.max(last)));
        others.sort_unstable();
        let boxes = marks.iter().copied().chain(self.faults()).chain(self.pieces.iter().map(|piece| &piece.cells));
        let places = boxes.map(|cells| others.iter().map(|&axis| (axis, cells.start[axis])).collect_vec()).unique();
        let places = places.collect_vec();
        (places.iter().take(most).sorted().map(|at| Layer { down, across, at: at.clone() }).collect(), places.len())
    }

    pub(super) fn caption(&self) -> String {
        let count = crate::base::words::count;
        let faults = [(self.holes.len(), "hole"), (self.overlaps.len(), "overlap")];
        let faults =
            faults.iter().filter(|fault| fault.0 > 0).map(|&(number, noun)| format!(", {}", count(number, noun)));
        let (name, shape) = (crate::base::text::printable(&self.name), self.shape.iter().format(" x "));
        format!("{name}: {shape} in {}{}", count(self.pieces.len(), "piece"), faults.collect::<String>())
    }
}

/// Those that are worth drawing, with their indices: first those that are cut along most axes, and of them the faulty.
pub(super) fn by_interest(decompositions: &[Decomposition]) -> Vec<(usize, &Decomposition)> {
    let axes = decompositions.iter().map(|cut| cut.cut_axes().len()).collect_vec();
    let most = axes.iter().max();
    // A whole row of ranks holds the same stretch of a coordinate, which is no fault.
    let is_worth_drawing = |&(index, cut): &(usize, &Decomposition)| {
        Some(&axes[index]) == most || cut.overlaps.is_empty() || !cut.holes.is_empty()
    };
    let key = |&(index, cut): &(usize, &Decomposition)| (std::cmp::Reverse(axes[index]), cut.faults().next().is_none());
    decompositions.iter().enumerate().filter(is_worth_drawing).sorted_by_key(key).collect()
}
