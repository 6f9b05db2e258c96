//! Confirms datasets by reading each file once, from front to back, whatever the decomposition.
//!
//! The parts and the merged file are each read in blocks of their own. A fragment is what a block of a piece has in
//! common with a block of the merged file, so both sides meet the same fragments, in different orders. Each is hashed
//! to 128 bits together with its place. The parts add their hashes and the merged file subtracts its own, which
//! leaves zero if all are equal. Nothing here is shared with the copy but the plan and the codecs.

use std::ops::Range;
use std::sync::Mutex;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use super::blocks::{Block, BlockReader, FileDataset, block_shape};
use crate::base::error::Result;
use crate::base::progress::{self, Progress};
use crate::base::team::{Phase, Team};
use crate::base::workers::{Workers, lock};
use crate::codec::{self, Codec};
use crate::convention::{Overlap, Piece};
use crate::format::{KnownReads, OpenFile, PartFile, RawChunks};
use crate::model::{Dataset, Dims, HashMap, Part, Region, Storage, Tree, reverse_each};
use crate::plan::{Coverage, Placed, Plan};

/// Enough that opening a file costs little beside reading it.
const JOB_BYTES: u64 = 8 << 20;
/// A worker holds a block as stored, the block decoded, a filter's spare buffer and a fragment.
const BUFFERS_PER_WORKER: u64 = 4;

pub struct Digests<'a> {
    pub plan: &'a Plan,
    pub workers: &'a Workers,
    pub progress: &'a dyn Progress,
}

/// What one member's share of the parts adds to the balance of each object of the plan's tree.
pub struct PartDigests(Vec<Balance>);

/// A dataset that digests can confirm.
struct Candidate<'a> {
    placed: &'a Placed,
    coverage: &'a Coverage,
    merged: &'a Dataset,
    /// Whether the merged file should have the very chunks of the parts, so that only one side needs decoding.
    is_stored_alike: bool,
}

/// Some blocks of one dataset, numbered in row-major order.
struct Task {
    candidate: usize,
    /// An index into the candidate's pieces, or `None` for the merged file.
    piece: Option<u32>,
    blocks: Range<u64>,
    block_bytes: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Balance {
    difference: u128,
    /// Something could not be read, or a hole has the wrong value.
    is_in_doubt: bool,
}

#[derive(Default)]
struct Buffers {
    block: Block,
    fragment: Vec<u8>,
    codec: Codec,
}

impl Balance {
    fn add(&mut self, other: Self) {
        self.difference = self.difference.wrapping_add(other.difference);
        self.is_in_doubt |= other.is_in_doubt;
    }
}

impl Digests<'_> {
    /// Does the parts' half of the work early. If the merged file then has other chunks than `output`, nothing matches.
    pub fn of_parts(&self, output: &Tree, team: Team) -> Result<PartDigests> {
        self.balance_share(&self.candidates(output), None, true, team).map(PartDigests)
    }

    /// For the datasets that suit digests, by their index in the tree, whether they were found equal. The others need
    /// not differ: a chunk may only be compressed in another way. Every member of the team gets the same answer.
    pub fn confirm(&self, merged: &Part, of_parts: Option<&PartDigests>, team: Team) -> Result<HashMap<usize, bool>> {
        let candidates = self.candidates(merged);
        let add = |all: &mut Vec<Balance>, more: Vec<Balance>| {
            all.resize(more.len(), Balance::default());
            all.iter_mut().zip(more).for_each(|(total, more)| total.add(more));
            Ok(())
        };
        let share = || {
            let mut balances = self.balance_share(&candidates, Some(merged), of_parts.is_none(), team)?;
            of_parts.map_or(Ok(()), |early| add(&mut balances, early.0.clone())).map(|()| balances)
        };
        let balances = team.reduce(Phase::Verify, share, add)?;
        let objects = candidates.iter().map(|candidate| candidate.placed.object);
        Ok(objects.map(|object| (object, balances[object] == Balance::default())).collect())
    }

    fn candidates<'a>(&'a self, merged: &'a Tree) -> Vec<Candidate<'a>> {
        let candidate = |placed| self.candidate(placed, merged.dataset(self.plan.path(placed))?);
        self.plan.placed.iter().filter_map(candidate).collect()
    }

    /// `None` if the cells are computed from those of the parts, are mostly unwritten, or need libhdf5's filters.
    fn candidate<'a>(&'a self, placed: &'a Placed, dataset: &'a Dataset) -> Option<Candidate<'a>> {
        let plan = self.plan;
        let coverage = placed.coverage().filter(|coverage| !coverage.overlap.is_reduced())?;
        if dataset.is_empty() || !dataset.datatype.is_flat() || placed.renumbering.is_some() {
            return None;
        }
        let is_readable = |dataset: &Dataset| {
            dataset.creation.filters.iter().all(codec::is_ours)
                && !matches!(dataset.storage, Storage::Broken(_))
                && (dataset.chunk_bytes() as u64) <= plan.budget.memory / BUFFERS_PER_WORKER
        };
        let mut written = 0_u64;
        for piece in coverage.pieces.iter() {
            let source = Some(plan.piece_dataset(placed, piece)).filter(|source| is_readable(source))?;
            written = written.saturating_add(piece.region.cells().min(match &source.storage {
                Storage::Unallocated => 0,
                Storage::Chunks(chunks) => (chunks.len() * (source.chunk_bytes() / source.datatype.size())) as u64,
                _ => u64::MAX,
            }));
        }
        let is_stored_alike = !dataset.creation.filters.is_empty()
            && coverage.overlap == Overlap::Equal
            && !placed.reverses_bytes
            && RawChunks { plan, levels_matter: true }.share_lined_up(placed, &dataset.creation) == 1.0;
        let is_dense = written >= dataset.whole().cells().div_ceil(8);
        (is_dense && is_readable(dataset)).then_some(Candidate { placed, coverage, merged: dataset, is_stored_alike })
    }

    /// What this member's share of the merged file, of the parts or of both adds to the balance of each object.
    fn balance_share(
        &self,
        candidates: &[Candidate],
        merged: Option<&Part>,
        with_parts: bool,
        team: Team,
    ) -> Result<Vec<Balance>> {
        let balances = Mutex::new(vec![Balance::default(); self.plan.tree.objects.len()]);
        let (mut of_merged, mut tasks_by_file) =
            (Vec::new(), Vec::from_iter(self.plan.parts.iter().map(|_| Vec::new())));
        for (index, candidate) in candidates.iter().enumerate() {
            let size = candidate.merged.datatype.size();
            if merged.is_some() {
                of_merged.extend(Task::all(index, None, &candidate.merged.whole(), &self.merged_step(candidate), size));
            }
            for (number, piece) in (0..).zip(candidate.coverage.pieces.iter()).filter(|_| with_parts) {
                let (owned, step) = (to_local(piece, &piece.region), self.piece_step(candidate, piece));
                tasks_by_file[piece.part].extend(Task::all(index, Some(number), &owned, &step, size));
            }
        }
        let sides = [in_jobs(&of_merged).collect_vec(), tasks_by_file.iter().flat_map(|all| in_jobs(all)).collect()];
        let [of_merged, of_parts] = [0, 1].map(|side| {
            let share = team.share(sides[side].len() as u64, side);
            &sides[side][share.start as usize..share.end as usize]
        });
        // The merged file comes from the storage and the parts often from the page cache. Taking their jobs in turn,
        // on more threads than cores, fills the waits for one with work on the other.
        let jobs = (of_merged.iter().enumerate().map(|(index, job)| (index * of_parts.len(), *job)))
            .merge_by(of_parts.iter().enumerate().map(|(index, job)| (index * of_merged.len(), *job)), |a, b| {
                a.0 <= b.0
            })
            .map(|(_, job)| job)
            .collect_vec();
        let tasks = || jobs.iter().copied().flatten();
        let largest_block = tasks().map(|task| task.block_bytes).max().unwrap_or(1);
        let threads = (self.workers.threads().max(self.workers.threads_hiding(self.workers.cores + 2)) as u64)
            .min(self.workers.memory / (BUFFERS_PER_WORKER * largest_block + PartFile::MEMORY))
            .min(if self.workers.storage_is_slow() { u64::MAX } else { tasks().map(Task::cost).sum::<u64>() >> 20 });

        let (opened, known) = (merged.and_then(|merged| OpenFile::open(merged).ok()), KnownReads::default());
        self.workers.run(threads.max(1) as usize, jobs.len() as u64, |buffers: &mut Buffers, job| {
            let job = jobs[job as usize];
            let first = &candidates[job[0].candidate];
            let mut reader = match job[0].piece {
                None => opened.clone().map(BlockReader::of_merged),
                Some(piece) => {
                    let part = &self.plan.parts[first.coverage.pieces[piece as usize].part];
                    PartFile::open(part, &known).ok().map(BlockReader::of_part)
                }
            };
            let mut found = Vec::with_capacity(job.len());
            for task in job {
                progress::check(self.progress)?;
                let candidate = &candidates[task.candidate];
                // The comparison of cells will meet a failure again, and knows whom to blame for it.
                let difference = reader.as_mut().and_then(|reader| match task.piece {
                    Some(piece) => self.sum_piece(candidate, piece, task.blocks.clone(), reader, buffers),
                    None => self
                        .sum_merged(candidate, merged?, task.blocks.clone(), reader, buffers)
                        .map(u128::wrapping_neg),
                });
                found.push(Balance { difference: difference.unwrap_or(0), is_in_doubt: difference.is_none() });
            }
            let mut balances = lock(&balances);
            job.iter()
                .zip(found)
                .for_each(|(task, found)| balances[candidates[task.candidate].placed.object].add(found));
            Ok(())
        })?;
        Ok(std::mem::take(&mut lock(&balances)))
    }

    fn merged_step(&self, candidate: &Candidate) -> Dims {
        block_shape(candidate.merged, false, self.plan.budget)
    }

    /// The shape of a piece's blocks, with as many axes as the merged dataset has.
    fn piece_step(&self, candidate: &Candidate, piece: &Piece) -> Dims {
        let mut step = block_shape(self.plan.piece_dataset(candidate.placed, piece), true, self.plan.budget);
        if candidate.placed.is_stacked() {
            step.insert(0, 1);
        }
        step
    }

    fn sum_piece(
        &self,
        candidate: &Candidate,
        number: u32,
        blocks: Range<u64>,
        reader: &mut BlockReader,
        Buffers { block, fragment, codec }: &mut Buffers,
    ) -> Option<u128> {
        let (plan, pieces) = (self.plan, &candidate.coverage.pieces);
        let piece = &pieces[number as usize];
        let source = FileDataset::find(&plan.parts[piece.part], piece.source_path(plan.path(candidate.placed)))?;
        let (step, merged_step) = (self.piece_step(candidate, piece), self.merged_step(candidate));
        let (owned, filters) = (to_local(piece, &piece.region), &source.dataset.creation.filters);
        let checks_codecs = !filters.is_empty()
            && (number == 0 || *filters != plan.piece_dataset(candidate.placed, &pieces[0]).creation.filters);
        let (grid, mut sum) = (owned.on_grid(&step), 0_u128);
        for index in blocks {
            let bounds = Region::grid_box(&grid.cell_at(index), &step);
            let local = bounds.intersection(&owned)?;
            let global = local.moved(&piece.skip, &piece.region.start);
            if candidate.is_stored_alike {
                reader.read_stored(source, &bounds, block)?;
                sum = sum.wrapping_add(block.hash_as_stored(seed(number, &global)));
                continue;
            }
            reader.read_cells(source, &bounds, checks_codecs && index == 0, block, codec)?;
            for cells in global.grid_boxes(&merged_step).filter_map(|other| other.intersection(&global)) {
                candidate.for_each_claim(number, cells, |cells| {
                    let bytes = block.cells(&to_local(piece, cells), fragment);
                    sum = sum.wrapping_add(xxh3_128_with_seed(bytes, seed(number, cells)));
                });
            }
        }
        Some(sum)
    }

    fn sum_merged(
        &self,
        candidate: &Candidate,
        file: &Part,
        blocks: Range<u64>,
        reader: &mut BlockReader,
        Buffers { block, fragment, codec }: &mut Buffers,
    ) -> Option<u128> {
        let &Candidate { placed, coverage, is_stored_alike, .. } = candidate;
        let merged = FileDataset::find(file, self.plan.path(placed))?;
        let (whole, size) = (merged.dataset.whole(), merged.dataset.datatype.size());
        let step = self.merged_step(candidate);
        let (grid, mut sum) = (whole.on_grid(&step), 0_u128);
        for index in blocks {
            let bounds = Region::grid_box(&grid.cell_at(index), &step);
            let inside = bounds.intersection(&whole)?;
            let zones = coverage.zones(&inside);
            let owners = zones.iter().flat_map(|(_, owners)| *owners).copied().sorted_unstable().dedup();
            if is_stored_alike {
                reader.read_stored(merged, &bounds, block)?;
                sum = owners.fold(sum, |sum, number| sum.wrapping_add(block.hash_as_stored(seed(number, &inside))));
                // Equal bytes are not enough: they must also decode.
                block.decode(merged.dataset, codec)?;
            } else {
                reader.read_cells(merged, &bounds, index == 0, block, codec)?;
                if placed.reverses_bytes {
                    reverse_each(block.bytes_mut(), size);
                }
                for number in owners {
                    let piece = &coverage.pieces[number as usize];
                    let local = to_local(piece, &piece.region.intersection(&inside)?);
                    for other in local.grid_boxes(&self.piece_step(candidate, piece)) {
                        let cells = other.intersection(&local)?.moved(&piece.skip, &piece.region.start);
                        candidate.for_each_claim(number, cells, |cells| {
                            let bytes = block.cells(cells, fragment);
                            sum = sum.wrapping_add(xxh3_128_with_seed(bytes, seed(number, cells)));
                        });
                    }
                }
            }
            for (hole, _) in zones.iter().filter(|(_, owners)| owners.is_empty()) {
                // All cells are equal if the bytes repeat after one cell.
                let bytes = block.cells(hole, fragment);
                if bytes[..size] != *placed.hole_fill.bytes() || bytes[size..] != bytes[..bytes.len() - size] {
                    return None;
                }
            }
            self.progress.advanced(inside.cells() * size as u64);
        }
        Some(sum)
    }
}

impl Candidate<'_> {
    /// Visits those of a piece's `cells` in which its values count: all but a shared plane that it leaves to another.
    fn for_each_claim(&self, piece: u32, cells: Region, mut visit: impl FnMut(&Region)) {
        if self.coverage.overlap == Overlap::Equal {
            return visit(&cells);
        }
        for (zone, owners) in self.coverage.zones(&cells) {
            if self.coverage.rivals(&zone, owners).contains(&piece) {
                visit(&zone);
            }
        }
    }
}

impl Task {
    /// For all blocks of the shape `step` that have any of these cells.
    fn all(
        candidate: usize,
        piece: Option<u32>,
        cells: &Region,
        step: &[u64],
        cell_size: usize,
    ) -> impl Iterator<Item = Self> {
        let block_bytes = step.iter().product::<u64>() * cell_size as u64;
        let (count, each) = (cells.on_grid(step).cells(), (JOB_BYTES / block_bytes).max(1));
        let ranges = (0..count).step_by(each as usize).map(move |first| first..count.min(first + each));
        ranges.map(move |blocks| Self { candidate, piece, blocks, block_bytes })
    }

    /// In bytes. Even the smallest block takes some calls to find.
    fn cost(&self) -> u64 {
        (self.blocks.end - self.blocks.start) * (self.block_bytes + (4 << 10))
    }
}

/// Cuts the tasks of one file into jobs.
fn in_jobs(mut tasks: &[Task]) -> impl Iterator<Item = &[Task]> {
    std::iter::from_fn(move || {
        let mut cost = 0;
        let last = tasks.iter().position(|task| {
            cost += task.cost();
            cost >= JOB_BYTES
        });
        let job = tasks.split_off(..last.map_or(tasks.len(), |last| last + 1))?;
        Some(job).filter(|job| !job.is_empty())
    })
}

fn to_local(piece: &Piece, cells: &Region) -> Region {
    cells.moved(&piece.region.start, &piece.skip)
}

/// Ties a hash to a piece and to a place in the global array, so that the right values elsewhere do not pass.
fn seed(piece: u32, cells: &Region) -> u64 {
    xxh3_64_with_seed(bytemuck::cast_slice(&cells.start), piece.into())
}
