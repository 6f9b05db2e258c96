//! Splits one dump. No part gets its name until all are written and synced.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;

use super::refusals::{self, in_the_way};
use super::source::{PlannedDump, SplitInput};
use super::unpack::unpack;
use crate::base::error::{Error, Result};
use crate::base::options::{Format, Options, Size};
use crate::base::ranks::Ranks;
use crate::base::report::{Report, Status};
use crate::base::staging::{self, Created, Staged};
use crate::base::{names, progress, text};
use crate::convention::cutting::{Cutter, Whole, choose_grid};
use crate::convention::{Placement, Selector};
use crate::engine::copy::{Copier, Scatter, Target, Vacancy, slab_shape};
use crate::engine::gather::{Gather, ReadPath, Scratch};
use crate::format::{Output, conversion};
use crate::model::{Array, Part};
use crate::ops::provenance::Provenance;
use crate::ops::session::Session;
use crate::plan::{Placed, Plan};

/// A sync mostly waits.
const SYNCS_AT_ONCE: usize = 8;

pub struct SetSplit<'a> {
    pub dump: &'a SplitInput,
    /// Where the parts go.
    pub folder: &'a Path,
    pub ranks: &'a Ranks,
    pub session: &'a Session<'a>,
}

/// The new decomposition.
struct Cut<'a> {
    cutter: &'a dyn Cutter,
    grid: &'a [u64],
    /// By rank.
    paths: &'a [PathBuf],
}

impl SetSplit<'_> {
    pub fn run(&self) -> Result<Report> {
        let (started, session, options) = (Instant::now(), self.session, self.session.options);
        progress::check(session.progress)?;
        let PlannedDump { plan, convention, part_names, concat } = self.dump.plan(session)?;
        let plan = conversion::for_new_file(plan, options);
        let report = Provenance::new(&plan, self.dump.name(), session).report(self.dump.name(), Status::Split);

        // The cutter outlives this form of the plan, so it gets copies of what it looks at.
        let file = &Part { path: self.dump.name().to_owned(), stamp: plan.parts[0].stamp, tree: plan.tree.clone() };
        let is_in_parts = matches!(self.dump, SplitInput::Parts(_));
        let parts = &if is_in_parts { plan.ranked_parts().to_vec() } else { Vec::new() };
        let placements: crate::model::HashMap<String, Placement> = plan
            .placed
            .iter()
            .filter(|_| is_in_parts)
            .map(|placed| (plan.path(placed).into(), placed.placement.clone()))
            .collect();
        let (name, selector) =
            (&names::file_name(self.dump.name()), &Selector::new(&Options { concat, ..options.clone() })?);
        let whole = &Whole {
            file,
            name,
            parts,
            part_names: &part_names,
            placements: &placements,
            ranks: self.ranks,
            options,
            selector,
        };
        let gather = Gather::new(Arc::new(plan), ReadPath::Tuned, &session.workers);
        let cutter = session.conventions.cutter(&convention, whole, &|path| read_small(&gather, whole, path))?;
        let grid = choose_grid(&*cutter, whole)?;
        refusals::check_contents(&gather.plan, whole, &*cutter, &grid)?;
        refusals::check_folder(self.folder, &*cutter, &grid)?;
        let count: u64 = grid.iter().product();
        let paths =
            (0..count).map(|rank| self.folder.join(text::to_path(&cutter.file_name(&grid, rank)))).collect_vec();
        let cut = Cut { cutter: &*cutter, grid: &grid, paths: &paths };
        let bytes = self.check_room(&gather.plan, &cut)?;
        let notes = [report.notes.clone(), cutter.notes(&grid)].concat();
        let report = Report { convention, parts: paths.len(), process_grid: grid.clone(), bytes, notes, ..report };
        if options.dry_run {
            return Ok(Report { status: Status::Planned, ..report });
        }
        session.progress.planned(bytes);
        self.compare_copies(&gather)?;
        let plan = Arc::into_inner({ gather }.plan).ok_or_else(|| Error::internal("the plan is still in use"))?;
        let raw_chunks = self.write(plan, &cut)?;
        Ok(Report { raw_chunks, seconds: started.elapsed().as_secs_f64(), ..report })
    }

    /// Refuses parts that cannot fit. Returns the size of the cells of all parts.
    fn check_room(&self, plan: &Plan, cut: &Cut) -> Result<u64> {
        let (mut bytes, mut plain_bytes) = (0_u64, 0_u64);
        let is_plain = |placed: &Placed| plan.sources(placed).iter().all(|source| source.extent().is_some());
        let are_plain = plan.placed.iter().map(is_plain).collect_vec();
        for rank in 0..cut.paths.len() as u64 {
            progress::check(self.session.progress)?;
            let share = cut.cutter.share(cut.grid, rank)?;
            for (placed, &is_plain) in plan.placed.iter().zip(&are_plain) {
                let (path, dataset) = (plan.path(placed), plan.dataset(placed));
                let cells = if dataset.null || share.omitted.contains(path) {
                    0
                } else {
                    share.window(&plan.tree, path).cells()
                };
                let own = cells.saturating_mul(dataset.datatype.size() as u64);
                (bytes, plain_bytes) =
                    (bytes.saturating_add(own), plain_bytes.saturating_add(own * u64::from(is_plain)));
            }
        }
        match staging::free_space_for(&cut.paths[0]).filter(|_| !self.session.options.needs_chunks()) {
            Some(free) if free < plain_bytes => {
                let cause = format!("the parts need {}, and only {} of space is free", Size(plain_bytes), Size(free));
                Err(Error::unwritable(self.folder, cause))
            }
            _ => Ok(bytes),
        }
    }

    /// Reading a replicated dataset compares its copies. The new parts then take it from the first.
    fn compare_copies(&self, gather: &Gather) -> Result<()> {
        let (plan, workers) = (&gather.plan, &self.session.workers);
        let has_copies =
            |placed: &&Placed| placed.is_replicated() && placed.coverage().is_some_and(|all| all.pieces.len() > 1);
        let compare = |placed: &&Placed| {
            let (dataset, scratch) = (plan.dataset(placed), &mut Scratch::default());
            let whole = dataset.whole();
            let shape = slab_shape(&whole, plan.budget.for_one_tile() / dataset.cell_weight(&plan.parts[0]));
            whole.grid_boxes(&shape).filter_map(|tile| tile.intersection(&whole)).try_for_each(|tile| {
                progress::check(self.session.progress).and_then(|()| gather.read(placed, &tile, scratch).map(drop))
            })
        };
        workers.map(workers.threads(), &plan.placed.iter().filter(has_copies).collect_vec(), compare).map(drop)
    }

    /// Returns the number of chunks that were copied as they were stored.
    fn write(&self, plan: Plan, cut: &Cut) -> Result<u64> {
        let (session, workers, sync) = (self.session, &self.session.workers, !self.session.options.no_sync);
        let mut created = Created::default();
        created.folder(self.folder)?;
        staging::remove_dead(self.folder);
        let status = |part: &Part| part.path.metadata().map_err(|cause| Error::unreadable(&part.path, cause));
        let mut inputs = workers.for_files(plan.ranked_parts(), status)?;
        inputs.dedup_by_key(|input| (input.permissions(), std::os::unix::fs::MetadataExt::gid(input)));
        let typical = cut.cutter.share(cut.grid, cut.paths.len() as u64 / 2)?;
        let (plan, _unpacked) = unpack(plan, &typical, &cut.paths[0], session)?;

        let ranks = (0..cut.paths.len()).collect_vec();
        let threads = workers.threads().min(ranks.len());
        let begun = workers.map(threads, &ranks, |&rank| {
            progress::check(session.progress)?;
            let staged = Staged::as_private_as(&cut.paths[rank], &inputs)?;
            self.begin(&plan, cut, rank, &staged.path, threads).map(|begun| (staged, begun))
        })?;
        let (staged, begun): (Vec<Staged>, Vec<_>) = begun.into_iter().unzip();
        let raw_chunks = begun.iter().map(|(_, raw_chunks)| raw_chunks).sum();
        let targets = itertools::izip!(cut.paths, &staged, begun)
            .map(|(name, staged, (vacancies, _))| Target { name, temporary: &staged.path, vacancies })
            .collect_vec();
        let gather = Gather::new(Arc::new(plan), ReadPath::Tuned, workers);
        Scatter { gather: &gather, workers, progress: session.progress, targets: &targets, will_sync: sync }.run()?;
        gather.reader.rest(0);
        workers.map(workers.threads_hiding(SYNCS_AT_ONCE), if sync { &targets } else { &[] }, |target| {
            progress::check(session.progress).and_then(|()| staging::sync(target.temporary, target.name))
        })?;
        progress::check(session.progress)?;
        session.require_unchanged(gather.plan.ranked_parts())?;

        // Every part states the count, and rank 0 comes last, so what a kill leaves here never passes for a whole set.
        for (path, staged) in cut.paths.iter().zip(&staged).rev() {
            if !staged.publish(path, false)? {
                return Err(in_the_way(path));
            }
            created.files.push(path.clone());
        }
        created.keep(sync).map(|_| raw_chunks)
    }

    /// Writes a part except for its large plain datasets, on one of so many threads. Returns what it still lacks, and
    /// the number of chunks that were copied as they were stored.
    fn begin(
        &self,
        plan: &Plan,
        cut: &Cut,
        rank: usize,
        temporary: &Path,
        threads: usize,
    ) -> Result<(Vec<Vacancy>, u64)> {
        let (options, progress) = (self.session.options, self.session.progress);
        let (share, workers) = (cut.cutter.share(cut.grid, rank as u64)?, &self.session.workers.one_of(threads));
        // The attributes of the share are still to be given the form that classic netCDF stores.
        let format = plan.tree.classic.map_or(Format::Keep, Format::from);
        let window =
            conversion::for_new_file(plan.window(&share, workers.budget())?, &Options { format, ..Options::default() });
        let output = &Output::new(&window, options, 0)?;
        let gather = &Gather::new(Arc::new(window), ReadPath::Tuned, workers);
        let copier =
            Copier { gather, workers, progress, output, name: &cut.paths[rank], temporary, sync: !options.no_sync };
        let window = &gather.plan;
        let (scattered, raw_chunks) = copier.run_except(|placed| {
            let (path, is_large) = (window.path(placed), window.dataset(placed).bytes() >= plan.budget.good_read());
            is_large && !share.values.contains_key(path) && !share.zeroed.contains(path)
        })?;
        let vacancies = scattered.into_iter().filter_map(|(placed, extent)| {
            let (path, object) = (window.path(placed), plan.tree.paths.get_index_of(window.path(placed))?);
            let dataset = plan.placed.binary_search_by_key(&object, |placed| placed.object).ok()?;
            Some(Vacancy { dataset, cells: share.window(&plan.tree, path), extent })
        });
        Ok((vacancies.collect(), raw_chunks))
    }
}

/// The whole of one of the few datasets that describe a decomposition.
fn read_small(gather: &Gather, whole: &Whole, path: &str) -> Result<Array> {
    let placed = gather.plan.find(path).ok_or_else(|| whole.refusal(format_args!("{path} is missing")))?;
    let dataset = gather.plan.dataset(placed);
    if dataset.null || dataset.bytes() > gather.plan.budget.memory {
        return Err(whole.refusal(format_args!("{path} describes the decomposition, but is empty or far too large")));
    }
    let data = gather.read(placed, &dataset.whole(), &mut Scratch::default())?;
    Ok(Array { datatype: dataset.datatype.clone(), shape: Some(dataset.shape.clone()), data })
}
