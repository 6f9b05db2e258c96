//! Cuts a snapshot of Cholla's fields into the blocks from which its ranks restart.

use itertools::{Itertools, izip};

use super::PLANES;
use crate::base::error::Result;
use crate::convention::cutting::{Cutter, FoundCutter, Share, Whole, even_share, position_x_fastest};
use crate::model::{Part, Region, path};

const AXES: [&str; 3] = ["x", "y", "z"];

struct ChollaCutter<'a> {
    whole: &'a Whole<'a>,
    cells: [u64; 3],
    /// Early versions number their ranks with z fastest, and later ones with x fastest.
    is_z_fastest: bool,
}

/// A build without MPI writes no offset.
pub fn is_snapshot(file: &Part) -> bool {
    ["dims", "n_step", "gamma"].iter().all(|name| file.attribute("/", name).is_some())
}

pub fn cutter<'a>(whole: &'a Whole<'a>) -> FoundCutter<'a> {
    let stated = whole.file.integers("/", "dims")?;
    let cells =
        stated.iter().map(|&cells| u64::try_from(cells).ok().filter(|&cells| cells > 0)).collect::<Option<Vec<_>>>();
    let cells: [u64; 3] = cells
        .and_then(|cells| cells.try_into().ok())
        .ok_or_else(|| whole.refusal(format_args!("/@dims is {stated:?}, not three counts of cells")))?;
    let has_particles = whole.file.dataset("/pos_x").is_some();
    for (path, dataset) in whole.file.datasets() {
        let (axes, most_extra) = (dataset.shape.len(), u64::from(path::name(path).starts_with("magnetic_")));
        let is_image = path.ends_with("_xzr") || axes == 2 && PLANES.iter().any(|plane| path.ends_with(plane.0));
        let fits = izip!(&dataset.shape, cells).all(|(length, cells)| (cells..=cells + most_extra).contains(length));
        if is_image || !fits || axes > 3 || cells[axes..].iter().any(|&cells| cells > 1) || has_particles && axes == 1 {
            let error = whole.refusal(format_args!("{path} is not a field of the grid {cells:?}"));
            return Err(error.hint("only Cholla's fields can be split, not its particles, slices or projections"));
        }
    }
    let offsets: Vec<Vec<i64>> = whole.parts.iter().map(|part| part.integers("/", "offset")).try_collect()?;
    let is_z_fastest = offsets.is_sorted() && !offsets.is_sorted_by_key(|offset| offset.iter().rev().collect_vec());
    Ok(Box::new(ChollaCutter { whole, cells, is_z_fastest }))
}

fn greatest_prime_factor(number: u64) -> u64 {
    let smallest = (2..=number.isqrt()).find(|&factor| number.is_multiple_of(factor));
    smallest.map_or(number, |factor| greatest_prime_factor(number / factor))
}

impl Cutter for ChollaCutter<'_> {
    fn axes(&self) -> Vec<(String, u64)> {
        AXES.into_iter().map(String::from).zip(self.cells).collect()
    }

    fn objection(&self, axis: usize, ranks: u64) -> Option<String> {
        (ranks > 1 && self.cells[axis] / ranks < 2).then(|| {
            format!("a block would be one cell thick along {}, which Cholla takes for a missing axis", AXES[axis])
        })
    }

    fn own_grid(&self, count: u64, _: &[Vec<u64>]) -> Option<Vec<u64>> {
        let first = greatest_prime_factor(count);
        let second = greatest_prime_factor(count / first);
        // A power of two is dealt out to the axes in turn.
        let dealt = |power: u64, axes: u32| (0..axes).map(move |axis| 1 << ((power.ilog2() + axis) / axes));
        let mut grid = match self.cells {
            [_, 1, 1] => vec![count, 1, 1],
            [_, _, 1] => vec![first, count / first, 1],
            _ if first == 2 => dealt(count, 3).collect(),
            _ if second == 2 => dealt(count / first, 2).chain([first]).collect(),
            _ => vec![first, second, count / first / second],
        };
        grid.sort_by(|a, b| b.cmp(a));
        if self.cells[2] > self.cells[0] {
            grid.swap(0, 2);
        }
        Some(grid)
    }

    fn notes(&self, grid: &[u64]) -> Vec<String> {
        let is_own = self.own_grid(grid.iter().product(), &[]).as_deref() == Some(grid);
        let settings = izip!(AXES, grid).map(|(axis, ranks)| format!("n_proc_{axis}={ranks}")).join(" ");
        let other_grid = (!is_own).then(|| format!("Cholla would choose another grid, so it must be given {settings}"));
        let order_matters = self.whole.parts.is_empty() && grid.iter().filter(|&&ranks| ranks > 1).count() > 1;
        let order = "ranks count with x fastest; for an early Cholla, which counts with z fastest, split its parts";
        other_grid.into_iter().chain(order_matters.then(|| order.into())).collect()
    }

    fn file_name(&self, _: &[u64], rank: u64) -> String {
        format!("{}.{rank}", self.whole.name)
    }

    fn share(&self, grid: &[u64], rank: u64) -> Result<Share> {
        let position = match self.is_z_fastest {
            true => Region::whole(grid).cell_at(rank).to_vec(),
            false => position_x_fastest(grid, rank),
        };
        let spans = izip!(self.cells, grid, position).map(|(cells, &ranks, at)| even_share(cells, ranks, at));
        let (start, end) = spans.map(|span| (span.start, span.end)).unzip();
        let (block, mut share) = (Region { start, end }, Share::default());
        for (path, dataset) in self.whole.file.datasets() {
            // Both neighbours hold the face between them.
            let end = izip!(&dataset.shape, self.cells, &block.end).map(|(length, cells, end)| end + length - cells);
            let start = block.start[..dataset.shape.len()].into();
            share.windows.insert(path.into(), Region { start, end: end.collect() });
        }
        share.set_integers("/", "dims_local", &block.shape());
        share.set_integers("/", "offset", &block.start);
        share.set_integers("/", "nprocs", grid);
        Ok(share)
    }
}
