//! Compares each ghost cell with the cell that it is a copy of.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use itertools::{Itertools, izip};
use serde::Serialize;

use super::{Cells, Placement};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::progress;
use crate::base::workers::lock;
use crate::convention::Piece;
use crate::engine::gather::{Gather, ReadPath, Scratch, Unit};
use crate::model::{Dims, IndexMap, Region, Value};
use crate::ops::session::Session;
use crate::plan::{Coverage, Placed, Plan};

/// The most that is compared at once.
const TILE: u64 = 1 << 20;

/// How the ghost cells of a set compare with their owners, bit for bit.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct GhostCheck {
    /// The ghost cells that were compared.
    pub compared: u64,
    /// Those that could not be, since they lie outside the global shape or in a hole.
    pub unowned: u64,
    /// By dataset, rank and side.
    pub faults: Vec<GhostFault>,
}

/// One rank's ghosts, on one face, edge or corner, that disagree with one neighbour.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GhostFault {
    /// The path of the dataset.
    pub dataset: String,
    /// The rank that holds the ghosts.
    pub rank: u64,
    /// Where they are: one side for a face, and more for an edge or a corner.
    pub sides: Vec<Side>,
    /// The rank that owns the cells.
    pub owner: u64,
    /// The smallest box around the cells that differ.
    pub cells: Cells,
    /// How many differ.
    pub differing: u64,
    /// The global index of one of them.
    pub example: Vec<u64>,
    /// Its value in the ghost layer.
    pub ghost_value: String,
    /// Its value in the owner.
    pub owner_value: String,
}

/// One end of a piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Side {
    /// The axis of the dataset, from 0.
    pub axis: usize,
    /// Whether it is the end with the higher indices.
    pub high: bool,
}

impl fmt::Display for GhostFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dataset, rank, owner, cells, differing, example, ghost_value, owner_value, .. } = self;
        let end = |side: &Side| if side.high { "high" } else { "low" };
        let place = match &self.sides[..] {
            [side] => format!("{} face of axis {}", end(side), side.axis),
            sides => {
                format!("corner ({})", sides.iter().map(|side| format!("axis {} {}", side.axis, end(side))).join(", "))
            }
        };
        write!(f, "{dataset}: rank {rank}, {place}: {differing} in {cells}; ")?;
        write!(f, "{example:?} is {ghost_value}, but rank {owner} has {owner_value}")
    }
}

impl GhostCheck {
    pub(super) fn require_agreement(&self, output: &Path) -> Result<()> {
        let Some(first) = self.faults.iter().min_by_key(|fault| fault.sides.len()) else { return Ok(()) };
        let message = format_args!("ghost cells of {} disagree with their owners: {first}", output.display());
        let error = Error::new(ErrorKind::Mismatch, message);
        Err(match first.sides.len() {
            1 => error.hint(
                "a merge drops ghosts and is not affected; the halo exchange is broken, or ran before the last update",
            ),
            _ => error.hint("all faces agree; many codes never exchange edges and corners"),
        })
    }
}

pub(super) fn check(plan: &Arc<Plan>, session: &Session) -> Result<GhostCheck> {
    let blocks = plan.placed.iter().filter(|placed| placed.placement.kind() == Placement::Block);
    let pieces = blocks.filter_map(|placed| Some((placed, &**placed.coverage()?)));
    let pieces =
        pieces.flat_map(|(placed, coverage)| coverage.pieces.iter().map(move |piece| (placed, coverage, piece)));
    let gather = &Gather::new(plan.clone(), ReadPath::Tuned, &session.workers);
    let halos = pieces.map(|(placed, coverage, piece)| Halo { gather, session, placed, coverage, piece });
    let halos = halos.filter(|halo| halo.cells() > 0).collect_vec();
    session.progress.planned(halos.iter().map(Halo::bytes).fold(0, u64::saturating_add));
    let mut found = GhostCheck::default();
    let results = Mutex::new(Vec::new());
    session.workers.run(session.workers.threads(), halos.len() as u64, |scratch, index| {
        let result = halos[index as usize].check(scratch)?;
        session.progress.advanced(halos[index as usize].bytes());
        lock(&results).push((index as usize, result));
        Ok(())
    })?;
    for (index, (compared, faults)) in lock(&results).drain(..).sorted_by_key(|(index, _)| *index) {
        found.compared += compared;
        found.unowned = found.unowned.saturating_add(halos[index].cells() - compared);
        found.faults.extend(faults);
    }
    Ok(found)
}

/// The ghosts around one piece.
struct Halo<'a> {
    gather: &'a Gather,
    session: &'a Session<'a>,
    placed: &'a Placed,
    coverage: &'a Coverage,
    piece: &'a Piece,
}

impl Halo<'_> {
    fn stored(&self) -> &crate::model::Dataset {
        self.gather.plan.piece_dataset(self.placed, self.piece)
    }

    fn cells(&self) -> u64 {
        self.stored().whole().cells() - self.piece.region.cells()
    }

    fn bytes(&self) -> u64 {
        self.cells().saturating_mul(self.stored().datatype.size() as u64)
    }

    /// The global cells of each face, edge and corner that is inside the global shape.
    fn sides(&self) -> impl Iterator<Item = (Vec<Side>, Region)> {
        let Piece { region, skip, .. } = self.piece;
        let stretches = (0..region.axes()).map(|axis| {
            let (start, end) = (region.start[axis], region.end[axis]);
            let reach = (start + (self.stored().shape[axis] - skip[axis])).min(self.coverage.shape[axis]);
            let all =
                [(None, start..end), (Some(false), start.saturating_sub(skip[axis])..start), (Some(true), end..reach)];
            let all = all.into_iter().filter(|(_, stretch)| !stretch.is_empty());
            all.map(move |(high, stretch)| (high.map(|high| Side { axis, high }), stretch))
        });
        // The first is the piece itself.
        stretches.multi_cartesian_product().skip(1).map(|axes| {
            let (start, end) = axes.iter().map(|(_, stretch)| (stretch.start, stretch.end)).unzip();
            (axes.iter().filter_map(|axis| axis.0).collect(), Region { start, end })
        })
    }

    /// Also returns how many cells it compared.
    fn check(&self, scratch: &mut Scratch) -> Result<(u64, Vec<GhostFault>)> {
        let (mut compared, mut faults) = (0, Vec::new());
        let mut room = TILE / self.stored().cell_weight(&self.gather.plan.parts[self.piece.part]).max(1);
        let mut tile: Dims = self.stored().shape.clone();
        for length in tile.iter_mut().rev() {
            *length = (*length).min(room).max(1);
            room /= *length;
        }
        for (sides, ghosts) in self.sides() {
            let mut by_owner: IndexMap<u32, GhostFault> = IndexMap::default();
            for (zone, owners) in self.coverage.zones(&ghosts) {
                let Some(&owner) = self.coverage.rivals(&zone, owners).first() else { continue };
                for cells in zone.grid_boxes(&tile).filter_map(|tile| tile.intersection(&zone)) {
                    progress::check(self.session.progress)?;
                    compared += cells.cells();
                    let compare =
                        if self.stored().datatype.is_flat() { Self::compare::<u8> } else { Self::compare::<Value> };
                    let Some(fault) = compare(self, &sides, &self.coverage.pieces[owner as usize], &cells, scratch)?
                    else {
                        continue;
                    };
                    let known = by_owner.entry(owner).or_insert_with(|| GhostFault { differing: 0, ..fault.clone() });
                    known.differing += fault.differing;
                    widen(&mut known.cells, &fault.cells.start, &fault.cells.end);
                }
            }
            faults.extend(by_owner.into_values());
        }
        Ok((compared, faults))
    }

    fn compare<U: Unit>(
        &self,
        sides: &[Side],
        owner: &Piece,
        cells: &Region,
        scratch: &mut Scratch,
    ) -> Result<Option<GhostFault>> {
        let Self { gather, placed, piece, .. } = *self;
        let ghosts: Vec<U> = gather.read_piece(placed, piece, cells, scratch)?;
        let owned: Vec<U> = gather.read_piece(placed, owner, cells, scratch)?;
        let difference =
            (ghosts != owned).then(|| gather.first_difference_of_pieces(placed, cells, &ghosts, &owned)).flatten();
        let Some((example, [ghost_value, owner_value])) = difference else { return Ok(None) };
        let (width, mut differing) = (U::width(&self.stored().datatype), 0);
        let mut around = Cells { start: example.to_vec(), end: example.to_vec() };
        for index in ghosts.chunks(width).zip(owned.chunks(width)).positions(|(ghost, owned)| ghost != owned) {
            let cell = cells.cell_at(index as u64);
            widen(&mut around, &cell, &cell.iter().map(|at| at + 1).collect::<Dims>());
            differing += 1;
        }
        Ok(Some(GhostFault {
            dataset: gather.plan.path(placed).into(),
            rank: gather.plan.ranks[piece.part],
            sides: sides.to_vec(),
            owner: gather.plan.ranks[owner.part],
            cells: around,
            differing,
            example: example.to_vec(),
            ghost_value: ghost_value.to_string(),
            owner_value: owner_value.to_string(),
        }))
    }
}

fn widen(cells: &mut Cells, start: &[u64], end: &[u64]) {
    izip!(&mut cells.start, start).for_each(|(mine, other)| *mine = (*mine).min(*other));
    izip!(&mut cells.end, end).for_each(|(mine, other)| *mine = (*mine).max(*other));
}
