//! Draws a layer of a decomposition in characters. Each interval between two cuts is one column, whatever its length.

use std::ops::Range;

use itertools::{Itertools, iproduct};

use super::decomposition::{Cells, Decomposition, Layer};

const WIDEST_TABLE: usize = 100;
const MOST_ROWS: usize = 16;
/// The columns and rows of the map that stands in for a table too large.
const MAP: (usize, usize) = (64, 24);
/// By the lines that meet at a point: up, down, left and right are the bits from 8 to 1.
const JUNCTIONS: [char; 16] = [' ', '─', '─', '─', '│', '┌', '┐', '┬', '│', '└', '┘', '┴', '│', '├', '┤', '┼'];
const HOLE: &str = "HOLE";

struct TextGrid<'a> {
    decomposition: &'a Decomposition,
    layer: &'a Layer,
    rows: Vec<u64>,
    columns: Vec<u64>,
}

pub fn lines(decomposition: &Decomposition, layer: &Layer) -> Vec<String> {
    let rows = layer.down.map_or(vec![0, 1], |axis| decomposition.edges(axis, Some(layer)));
    let grid = TextGrid { decomposition, layer, rows, columns: decomposition.edges(layer.across, Some(layer)) };
    grid.table().unwrap_or_else(|| grid.map())
}

impl TextGrid<'_> {
    /// The rows and the columns that begin in a box.
    fn rows_and_columns(&self, cells: &Cells) -> (Range<usize>, Range<usize>) {
        let along = |edges: &[u64], axis: usize| {
            edges.partition_point(|&edge| edge < cells.start[axis])
                ..edges.partition_point(|&edge| edge < cells.end[axis])
        };
        (self.layer.down.map_or(0..1, |axis| along(&self.rows, axis)), along(&self.columns, self.layer.across))
    }

    /// Each box with its label, in the order in which they cover each other.
    fn boxes(&self) -> impl Iterator<Item = (&Cells, String)> {
        let Decomposition { pieces, holes, overlaps, .. } = self.decomposition;
        let pieces = pieces.iter().sorted_by_key(|piece| &piece.cells.start);
        let owners = |ranks: &[u64]| ranks.iter().take(2).join("+") + if ranks.len() > 2 { "+" } else { "" };
        (pieces.map(|piece| (&piece.cells, piece.rank.to_string())))
            .chain(holes.iter().map(|hole| (hole, HOLE.to_owned())))
            .chain(overlaps.iter().map(move |overlap| (&overlap.cells, owners(&overlap.ranks))))
            .filter(|(cells, _)| self.layer.shows(cells))
    }

    /// Boxes with the ranks in them, if they fit.
    fn table(&self) -> Option<Vec<String>> {
        let (rows, columns, boxes) = (self.rows.len() - 1, self.columns.len() - 1, self.boxes().collect_vec());
        let digits = |edges: &[u64]| edges[edges.len() - 1].to_string().len();
        let width = boxes.iter().map(|(_, label)| label.len() + 2).max()?.max(digits(&self.columns));
        if rows > MOST_ROWS || columns * (width + 1) > WIDEST_TABLE {
            return None;
        }
        // With a rim of nothing, so that the outer border is a change of owner like any other.
        let mut owners = vec![vec![None; columns + 2]; rows + 2];
        for (cells, label) in &boxes {
            let (down, across) = self.rows_and_columns(cells);
            iproduct!(down, across).for_each(|(row, column)| owners[row + 1][column + 1] = Some(label.as_str()));
        }
        let margin = self.layer.down.map_or(0, |_| digits(&self.rows));
        let scale = self.columns.iter().map(|edge| format!("{edge:<width$}")).join(" ");
        let mut lines = vec![format!("{:margin$} {scale}", "")];
        for (row, (above, below)) in owners.iter().tuple_windows().enumerate() {
            let edge = self.layer.down.map_or(String::new(), |_| self.rows[row].to_string());
            let (mut border, mut inside) = (format!("{edge:>margin$} "), " ".repeat(margin + 1));
            for column in 0..=columns {
                let [a, b, c, d] = [above[column], above[column + 1], below[column], below[column + 1]];
                border.push(
                    JUNCTIONS[[a != b, c != d, a != c, b != d].iter().fold(0, |bits, &is| bits << 1 | usize::from(is))],
                );
                border += &(if b != d { "─" } else { " " }).repeat(width);
                let label = d.filter(|_| d != b && d != c || d == Some(HOLE)).unwrap_or_default();
                inside += &format!("{}{label:^width$}", if c != d { '│' } else { ' ' });
            }
            lines.push(border);
            lines.extend((row < rows).then_some(inside));
        }
        Some(lines)
    }

    /// A coarse map, in which one character may stand for several pieces. Holes and overlaps always show.
    fn map(&self) -> Vec<String> {
        let (rows, columns) = (self.rows.len() - 1, self.columns.len() - 1);
        let (width, height) = (columns.min(MAP.0), rows.min(MAP.1));
        let shrink = |rows_and_columns: Range<usize>, from: usize, to: usize| {
            rows_and_columns.start * to / from..(rows_and_columns.end * to).div_ceil(from)
        };
        let mut map = vec![vec!['·'; width]; height];
        let overlaps = self.decomposition.overlaps.iter().map(|overlap| (&overlap.cells, '+'));
        let faults = overlaps.chain(self.decomposition.holes.iter().map(|hole| (hole, 'X')));
        for (cells, mark) in faults.filter(|(cells, _)| self.layer.shows(cells)) {
            let (down, across) = self.rows_and_columns(cells);
            map[shrink(down, rows, height)]
                .iter_mut()
                .for_each(|row| row[shrink(across.clone(), columns, width)].fill(mark));
        }
        let legend = format!("{rows} x {columns} stretches between cuts: · owned, X hole, + overlap");
        map.into_iter().map(String::from_iter).chain([legend]).collect()
    }
}
