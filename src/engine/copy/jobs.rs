//! Numbers the tiles of all datasets, in the order in which workers take them.

use std::ops::Range;
use std::sync::Arc;

use super::tiles::{GOOD_TILE, TileGrid};
use crate::base::progress::Progress;
use crate::base::team::Team;
use crate::base::workers::Workers;
use crate::model::Region;
use crate::plan::Placed;

#[derive(Default)]
pub struct Jobs<'a> {
    runs: Vec<TileRun<'a>>,
    count: u64,
    /// How many datasets the team has shared.
    shares: usize,
}

/// The same tiles of some datasets, taken tile by tile, so that a part serves them all while it is open.
struct TileRun<'a> {
    first_job: u64,
    datasets: Vec<&'a Placed>,
    grid: TileGrid,
    tiles: Range<u64>,
}

impl<'a> Jobs<'a> {
    pub fn add(&mut self, placed: &'a Placed, grid: TileGrid, tiles: Range<u64>) {
        let first_job = self.count;
        self.count += tiles.end - tiles.start;
        let parts = |placed: &Placed| placed.coverage().map(Arc::as_ptr);
        match self.runs.last_mut() {
            Some(run)
                if !grid.shares_chunks
                    && (&run.grid, &run.tiles, parts(run.datasets[0])) == (&grid, &tiles, parts(placed)) =>
            {
                run.datasets.push(placed)
            }
            _ if tiles.is_empty() => {}
            _ => self.runs.push(TileRun { first_job, datasets: vec![placed], grid, tiles }),
        }
    }

    /// Adds this member's share of a dataset. What it need not visit counts as done.
    pub fn add_share(&mut self, placed: &'a Placed, grid: TileGrid, team: Team, progress: &dyn Progress) {
        progress.advanced(grid.blank_bytes() / team.size() as u64);
        let share = team.share(grid.count(), self.shares);
        self.shares += 1;
        self.add(placed, grid, share);
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn get(&self, job: u64) -> Option<(&'a Placed, Region)> {
        let run = &self.runs[self.runs.partition_point(|run| run.first_job <= job) - 1];
        let (job, datasets) = (job - run.first_job, run.datasets.len() as u64);
        Some((run.datasets[(job % datasets) as usize], run.grid.tile(run.tiles.start + job / datasets)?))
    }

    /// Fewer than the workers have, if their buffers would not fit in memory.
    pub fn threads(&self, workers: &Workers) -> usize {
        let bytes = |run: &TileRun| {
            run.grid.bytes.saturating_mul((run.tiles.end - run.tiles.start) * run.datasets.len() as u64)
        };
        let total = self.runs.iter().map(bytes).fold(0, u64::saturating_add);
        let is_trifle = total < GOOD_TILE / 4 && self.count < 64 && !workers.storage_is_slow();
        let fitting = self.runs.iter().map(|run| run.grid.at_once).min().unwrap_or(1);
        if is_trifle { 1 } else { workers.threads().min(fitting as usize).max(1) }
    }
}
