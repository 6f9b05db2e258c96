//! Lines up the pieces of a mesh along one axis.

use itertools::Itertools;

use crate::base::error::Result;
use crate::model::Part;

/// How far, in cells, a coordinate may be from a node and still be that node.
const NEAR: f64 = 0.01;
/// Beyond this, rounding could move a piece by a whole cell.
const MAX_TOLERANCE: f64 = 0.4;

/// What one part says about its piece of a mesh along one axis.
pub struct Segment<'a> {
    pub part: &'a Part,
    pub start_cell: i64,
    pub cells: i64,
    pub nodes: Nodes,
}

#[derive(PartialEq)]
pub enum Nodes {
    /// Evenly spaced between bounds, which are stored with this relative error.
    Even {
        lower: f64,
        upper: f64,
        rounding: f64,
    },
    /// Ascending.
    Listed(Vec<f64>),
    Unknown,
}

/// Where a coordinate lies, seen from a piece's first node.
#[derive(Clone, Copy)]
pub enum Distance {
    Cells {
        count: f64,
        tolerance: f64,
    },
    /// Outside the listed nodes, by an unknown number of cells.
    Outside,
    /// Among the listed nodes, but none of them.
    Between,
    Unknown,
}

impl Distance {
    fn is_near(self, cells: i64) -> bool {
        matches!(self, Self::Cells { count, tolerance } if (count - cells as f64).abs() <= tolerance)
    }

    pub fn whole(self) -> Option<i64> {
        let Self::Cells { count, tolerance } = self else { return None };
        Some(count.round() as i64).filter(|&cells| tolerance < MAX_TOLERANCE && self.is_near(cells))
    }
}

impl Segment<'_> {
    /// The coordinates of the first and the last node.
    pub fn ends(&self) -> [f64; 2] {
        match &self.nodes {
            &Nodes::Even { lower, upper, .. } => [lower, upper],
            Nodes::Listed(nodes) => [nodes[0], nodes[nodes.len() - 1]],
            Nodes::Unknown => [0.0; 2],
        }
    }

    pub fn distance_to(&self, point: f64) -> Distance {
        match &self.nodes {
            Nodes::Even { lower, .. } if *lower == point => Distance::Cells { count: 0.0, tolerance: 0.0 },
            &Nodes::Even { lower, upper, rounding } => {
                let width = (upper - lower) / self.cells as f64;
                let count = (point - lower) / width;
                // The error of the width counts once for each length of the piece.
                let error = rounding * lower.abs().max(upper.abs()).max(point.abs()) / width.abs();
                Distance::Cells { count, tolerance: NEAR + error * (1.0 + count.abs() / self.cells as f64) }
            }
            Nodes::Listed(nodes) => {
                let above = nodes.partition_point(|&node| node < point).clamp(1, nodes.len().max(2) - 1);
                let (low, high) = (nodes[above - 1], *nodes.get(above).unwrap_or(&nodes[0]));
                let is_at = |node: f64| (point - node).abs() <= NEAR * (high - low);
                match [(above - 1, low), (above, high)].into_iter().find(|&(_, node)| is_at(node)) {
                    Some((index, _)) => Distance::Cells { count: index as f64, tolerance: 0.0 },
                    None if low < point && point < high => Distance::Between,
                    None => Distance::Outside,
                }
            }
            Nodes::Unknown => Distance::Unknown,
        }
    }

    /// Whether its cells are as wide as another piece's, as far as the two can show.
    fn is_spaced_like(&self, other: &Self) -> bool {
        let (Nodes::Even { .. }, [lower, upper]) = (&self.nodes, other.ends()) else { return true };
        let moved = self.ends()[0] + (upper - lower);
        self.nodes == other.nodes && self.cells == other.cells || self.distance_to(moved).is_near(other.cells)
    }
}

/// The pieces' places along one axis.
pub struct MeshAxis {
    /// One for each span, from the lowest.
    pub offsets: Vec<i64>,
    pub cells: i64,
    /// The spans that begin first and end last.
    pub outermost: [usize; 2],
    /// The coordinates of the last place where neighbours share no node and nothing says how many lie between.
    pub unknown_gap: Option<[f64; 2]>,
    /// Whether any neighbours share a node.
    pub shares_nodes: bool,
}

impl MeshAxis {
    /// Each piece is measured from a neighbour, so rounding in the coordinates does not add up along the axis.
    pub fn new(spans: &[Segment], by_start_cell: bool, what: &str) -> Result<Self> {
        let order = (0..spans.len()).sorted_by(|&a, &b| {
            let by_place = match by_start_cell {
                true => spans[a].start_cell.cmp(&spans[b].start_cell),
                false => spans[a].ends()[0].total_cmp(&spans[b].ends()[0]),
            };
            // Nothing can be measured from a piece without cells.
            by_place.then((spans[a].cells == 0).cmp(&(spans[b].cells == 0)))
        });
        let first = order.as_slice()[0];
        let mut line = Self {
            offsets: vec![0; spans.len()],
            cells: spans[first].cells,
            outermost: [first; 2],
            unknown_gap: None,
            shares_nodes: false,
        };
        for index in order.skip(1) {
            let (span, behind) = (&spans[index], &spans[line.outermost[1]]);
            let step = match by_start_cell {
                true => stated_step(behind, span, what)?,
                false => measured_step(behind, span, what)?.unwrap_or_else(|| {
                    line.unknown_gap = Some([behind.ends()[1], span.ends()[0]]);
                    behind.cells + 1
                }),
            };
            if !behind.is_spaced_like(span) {
                let width = |span: &Segment| (span.ends()[1] - span.ends()[0]) / span.cells as f64;
                let what = format_args!("the cell width of {what}");
                return Err(span.part.conflict(what, width(span), behind.part, width(behind)));
            }
            line.shares_nodes |= step > 0 && step <= behind.cells;
            line.offsets[index] = line.offsets[line.outermost[1]].saturating_add(step);
            let end = line.offsets[index].saturating_add(span.cells);
            if end > line.cells {
                (line.cells, line.outermost[1]) = (end, index);
            }
        }
        Ok(line)
    }
}

/// The cells from one piece's start to the next one's, by their start cells, checked against their coordinates.
fn stated_step(behind: &Segment, span: &Segment, what: &str) -> Result<i64> {
    let step = span.start_cell.saturating_sub(behind.start_cell);
    let fits = match behind.distance_to(span.ends()[0]) {
        Distance::Outside => step > behind.cells && span.ends()[0] > behind.ends()[1],
        Distance::Unknown => true,
        distance => distance.is_near(step),
    };
    if fits {
        return Ok(step);
    }
    Err(span.part.fault(format_args!(
        "{what} starts at cell {} and coordinate {:?}, which does not fit {}, where cells {} to {} span {:?}",
        span.start_cell,
        span.ends()[0],
        behind.part,
        behind.start_cell,
        behind.start_cell.saturating_add(behind.cells),
        behind.ends()
    )))
}

/// The cells between two starts, from their coordinates alone. `None` if they cannot tell.
fn measured_step(behind: &Segment, span: &Segment, what: &str) -> Result<Option<i64>> {
    let distance = behind.distance_to(span.ends()[0]);
    let cause = match (distance, distance.whole()) {
        (_, Some(step)) => return Ok(Some(step)),
        (Distance::Outside, _) => return Ok(None),
        (Distance::Cells { tolerance, .. }, _) if tolerance >= MAX_TOLERANCE => {
            "too imprecise to count cells from".into()
        }
        (Distance::Cells { count, .. }, _) => format!("{count:.3} cells, not a whole number, from"),
        _ => "between two nodes of".into(),
    };
    let error =
        span.part.fault(format_args!("{what} starts at {:?}, which is {cause} {}", span.ends()[0], behind.part));
    Err(error.hint("the parts have no differing vsStartCell, so their coordinates must place them"))
}
