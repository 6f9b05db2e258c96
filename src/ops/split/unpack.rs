//! Does once, through a temporary file, the work that each window onto a dataset would otherwise repeat: decoding
//! chunks that are much larger than a window, and sorting rows by id.

use std::path::Path;
use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::base::progress::Progress;
use crate::base::staging::Staged;
use crate::convention::cutting::Share;
use crate::engine::copy::{Scatter, Target, Vacancy};
use crate::engine::gather::{Gather, ReadPath};
use crate::model::{Extent, Part, Region};
use crate::ops::session::Session;
use crate::plan::{Placed, Plan};

/// A cell may be decoded this many times before a trip through the temporary file is cheaper.
const MOST_DECODINGS: u64 = 4;

/// The temporary file must outlive the plan. `share` is that of a typical rank, and `beside` a path in its folder.
pub fn unpack(plan: Plan, share: &Share, beside: &Path, session: &Session) -> Result<(Plan, Option<Staged>)> {
    let (mut vacancies, mut end) = (Vec::new(), 0);
    for (index, placed) in plan.placed.iter().enumerate() {
        let (path, dataset) = (plan.path(placed), plan.dataset(placed));
        let is_reordered = placed.ids.is_some() || placed.renumbering.is_some();
        if is_reordered && !dataset.datatype.is_flat() {
            let error = Error::inconsistent(format_args!("{path} is placed by id, and its elements vary in length"));
            return Err(error.hint(format_args!("merge the set and split the merged file, with --concat {path}")));
        } else if is_reordered || dataset.datatype.is_flat() && is_decoded_often(&plan, placed, share) {
            let extent = Extent { offset: end, length: dataset.bytes(), count: 1, stride: dataset.bytes() };
            vacancies.push(Vacancy { dataset: index, cells: dataset.whole(), extent });
            end = extent.end();
        }
    }
    if vacancies.is_empty() {
        return Ok((plan, None));
    }
    let offsets: Vec<_> = vacancies.iter().map(|vacancy| (vacancy.dataset, vacancy.extent.offset)).collect();
    vacancies.retain(|vacancy| !vacancy.cells.is_empty());
    let (staged, workers, progress): (_, _, &dyn Progress) =
        (Staged::private(beside)?, &session.workers, session.progress);
    let gather = Gather::new(Arc::new(plan), ReadPath::Tuned, workers).sorting_beside(beside, 1);
    let targets = &[Target { name: beside, temporary: &staged.path, vacancies }];
    Scatter { gather: &gather, workers, progress: &CancelOnly(progress), targets, will_sync: false }.run()?;
    let mut plan = Arc::into_inner({ gather }.plan).ok_or_else(|| Error::internal("the plan is still in use"))?;
    let status = staged.path.metadata().map_err(|cause| Error::unwritable(beside, cause))?;
    plan.read_from(Part { path: staged.path.clone(), stamp: (&status).into(), tree: plan.tree.clone() }, &offsets)?;
    Ok((plan, Some(staged)))
}

/// A sparse dataset does not count, since the temporary file would hold all its cells.
fn is_decoded_often(plan: &Plan, placed: &Placed, share: &Share) -> bool {
    let (window, dataset) = (share.window(&plan.tree, plan.path(placed)), plan.dataset(placed));
    let Some(coverage) = placed.coverage().filter(|_| window != dataset.whole()) else { return false };
    let decoded = coverage.touching(&window).into_iter().filter_map(|(piece, cells)| {
        let creation = &plan.piece_dataset(placed, piece).creation;
        let chunk = creation.chunk.as_ref().filter(|_| !creation.filters.is_empty())?;
        Some(placed.in_part(piece, &cells).on_grid(chunk).cells().saturating_mul(Region::whole(chunk).cells()))
    });
    let written = || plan.sources(placed).into_iter().flat_map(|source| source.written()).map(|cells| cells.cells());
    decoded.fold(0, u64::saturating_add) > window.cells().saturating_mul(MOST_DECODINGS)
        && written().fold(0, u64::saturating_add) >= dataset.whole().cells() / 2
}

/// Progress is counted in the bytes of the new parts, and these are none of them.
struct CancelOnly<'a>(&'a dyn Progress);

impl Progress for CancelOnly<'_> {
    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }
}
