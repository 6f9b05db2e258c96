//! Cuts any file into even blocks, and marks them with the attributes that need no layout.

use std::path::{Path, PathBuf};

use itertools::{Itertools, izip};

use crate::base::error::Result;
use crate::base::names::{self, Numbering};
use crate::base::words;
use crate::convention::Placement;
use crate::convention::cutting::{Cutter, FoundCutter, Share, Whole, even_share};
use crate::convention::layout::{GHOST, GLOBAL_IDS};
use crate::model::{Array, Dataset, HashSet, Region, path};

const OFFSET: &str = "global_offset";
const SHAPE: &str = "global_shape";
const CONCAT_AXIS: &str = "concat_axis";

struct GenericCutter<'a> {
    whole: &'a Whole<'a>,
    /// The axes of the fields that are decomposed, and the cells along each.
    axes: Vec<usize>,
    cells: Vec<u64>,
    /// The netCDF dimensions of those axes, if the fields have any.
    dimensions: Vec<&'a str>,
    datasets: Vec<(&'a str, &'a Dataset, Role)>,
    /// The objects above a dataset that is whole in each part, and would be misplaced by an offset that it inherits.
    above_copies: HashSet<&'a str>,
    numbering: Option<Numbering>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Block,
    Rows { axis: usize },
    Copy,
}

/// The nearest object that states a global shape for this one, and that shape.
fn stated_shape<'a>(whole: &Whole, object: &'a str) -> Option<(&'a str, Vec<u64>)> {
    let lengths = |value: &Array| {
        value.integers()?.into_iter().map(|length| u64::try_from(length).ok()).collect::<Option<Vec<_>>>()
    };
    path::ancestors(object).find_map(|bearer| Some((bearer, lengths(whole.file.attribute(bearer, SHAPE)?)?)))
}

/// What the flags or the parts say that a dataset is.
fn known_role(whole: &Whole, path: &str, dataset: &Dataset) -> Option<Role> {
    let flagged = whole.selector.placement(path);
    if dataset.shape.is_empty() {
        return Some(Role::Copy);
    }
    Some(match flagged.as_ref().or(whole.placements.get(path))? {
        Placement::Blocks(_) => Role::Block,
        &Placement::Rows { axis } => Role::Rows { axis },
        Placement::ById { .. } => Role::Rows { axis: 0 },
        _ => Role::Copy,
    })
}

pub fn cutter<'a>(whole: &'a Whole<'a>) -> FoundCutter<'a> {
    let tree = whole.file;
    let candidates = tree.datasets().filter(|(path, dataset)| {
        !dataset.is_empty() && known_role(whole, path, dataset).is_none_or(|role| role == Role::Block)
    });
    let has_stated_shape = |path: &str, dataset: &Dataset| {
        stated_shape(whole, path).is_some_and(|(_, shape)| !shape.is_empty() && dataset.shape.starts_with(&shape))
    };
    let model = candidates.max_by_key(|(path, dataset)| (has_stated_shape(path, dataset), dataset.whole().cells()));
    let (mut axes, mut cells, mut dimensions) = (Vec::new(), Vec::new(), Vec::new());
    if let Some((path, dataset)) = model {
        let (first, asked) = (usize::from(tree.dimensions.has_records(path)), whole.ranks.0.len());
        let stated =
            stated_shape(whole, path).filter(|_| has_stated_shape(path, dataset)).map(|(_, shape)| shape.len());
        let count = if asked > 1 { asked.max(stated.unwrap_or(0)) } else { stated.unwrap_or(3) };
        axes = match &whole.options.axes[..] {
            [] => (first.min(dataset.shape.len() - 1)..dataset.shape.len()).take(count).collect(),
            given => given.to_vec(),
        };
        let lengths = axes.iter().map(|&axis| dataset.shape.get(axis).copied()).collect::<Option<Vec<_>>>();
        cells = lengths.ok_or_else(|| whole.refusal(format_args!("{path} lacks one of the axes {axes:?}")))?;
        dimensions = axes.iter().filter_map(|&axis| Some(tree.dimensions.of(path).get(axis)?.as_str())).collect();
        // The largest field may be staggered, and then has a point more than the grid has cells.
        for (_, other) in
            tree.datasets().filter(|(_, other)| dimensions.is_empty() && other.shape.len() == dataset.shape.len())
        {
            let shortfall = |axis: usize| dataset.shape[axis].checked_sub(other.shape[axis]);
            if stated.is_none() && axes.iter().all(|&axis| shortfall(axis).is_some_and(|fewer| fewer <= 1)) {
                izip!(&mut cells, &axes).for_each(|(cells, &axis)| *cells = other.shape[axis].clamp(1, *cells));
            }
        }
    }
    let names = whole.part_names.iter().map(|part| PathBuf::from(part.file_name().unwrap_or_default())).collect_vec();
    let numbering = Numbering::find(&names.iter().map(PathBuf::as_path).collect_vec(), None)
        .filter(|numbering| numbering.merged_name() == Path::new(whole.name));
    let (datasets, above_copies) = Default::default();
    let mut cutter = GenericCutter { whole, axes, cells, dimensions, datasets, above_copies, numbering };
    cutter.datasets = tree.datasets().map(|(path, dataset)| (path, dataset, cutter.role(path, dataset))).collect();
    if cutter.datasets.iter().all(|dataset| dataset.2 == Role::Copy) {
        return Err(whole.refusal("it has no dataset to cut"));
    }
    cutter.check_for_old_marks()?;
    let copies = cutter
        .datasets
        .iter()
        .filter(|(_, dataset, role)| *role == Role::Copy && dataset.shape.len() >= cutter.axes.len());
    cutter.above_copies = copies.flat_map(|copy| path::ancestors(copy.0)).collect();
    Ok(Box::new(cutter))
}

impl GenericCutter<'_> {
    fn role(&self, path: &str, dataset: &Dataset) -> Role {
        let names = self.whole.file.dimensions.of(path);
        if names.iter().any(|name| self.dimensions.contains(&name.as_str())) {
            return Role::Block;
        }
        let has_axes =
            names.is_empty() && !self.axes.is_empty() && self.axes.iter().all(|&axis| axis < dataset.shape.len());
        let is_on_grid =
            || izip!(&self.axes, &self.cells).all(|(&axis, &cells)| (cells..=cells + 1).contains(&dataset.shape[axis]));
        let states_shape =
            || stated_shape(self.whole, path).is_some_and(|(_, shape)| dataset.shape.starts_with(&shape));
        match known_role(self.whole, path, dataset) {
            Some(Role::Block) if !has_axes => Role::Copy,
            Some(role) => role,
            None if has_axes && (is_on_grid() || states_shape()) => Role::Block,
            None => Role::Copy,
        }
    }

    /// Attributes of these names that stay in the whole file would misplace the cells of the new parts.
    fn check_for_old_marks(&self) -> Result<()> {
        for &(path, _, role) in self.datasets.iter().filter(|(_, dataset, _)| !dataset.shape.is_empty()) {
            let nearest = |name: &'static str| {
                path::ancestors(path).find_map(|bearer| Some((bearer, name, self.whole.file.attribute(bearer, name)?)))
            };
            let is_zero = |value: &Array| value.integers().is_some_and(|all| all.iter().all(|&layers| layers == 0));
            let ghost = nearest(GHOST).filter(|(.., layers)| role == Role::Block && !is_zero(layers));
            if let Some((bearer, name, _)) = [OFFSET, CONCAT_AXIS, GLOBAL_IDS].into_iter().find_map(nearest).or(ghost) {
                let error = self.whole.refusal(format_args!("{bearer}@{name} would misplace {path} in the new parts"));
                return Err(error.hint(format_args!("--drop-attr {name} leaves it out")));
            }
        }
        Ok(())
    }

    /// A dataset on another grid is cut evenly by itself.
    fn block(&self, dataset: &Dataset, grid: &[u64], position: &[u64]) -> Region {
        izip!(&self.axes, &self.cells, grid, position).fold(dataset.whole(), |block, (&axis, &cells, &ranks, &at)| {
            let shared_plane = u64::from(dataset.shape[axis] == cells + 1);
            let own = even_share(dataset.shape[axis] - shared_plane, ranks, at);
            block.with_axis(axis, own.start, own.end + shared_plane)
        })
    }

    /// The offset goes beside the global shape, where the code has it, unless that would misplace another dataset.
    fn mark(&self, path: &str, dataset: &Dataset, start: &[u64], share: &mut Share) {
        let marked =
            if self.dimensions.is_empty() { self.axes.iter().max().map_or(0, |last| last + 1) } else { start.len() };
        match stated_shape(self.whole, path) {
            Some((bearer, shape)) if dataset.shape.starts_with(&shape) && shape.len() >= marked.min(start.len()) => {
                let is_safe = self.dimensions.is_empty() && !self.above_copies.contains(bearer);
                share.set_integers(if is_safe { bearer } else { path }, OFFSET, &start[..shape.len()]);
            }
            stated => {
                let marked = marked.min(start.len());
                share.set_integers(path, OFFSET, &start[..marked]);
                if stated.is_some() {
                    share.set_integers(path, SHAPE, &dataset.shape[..marked]);
                }
            }
        }
    }
}

impl Cutter for GenericCutter<'_> {
    /// Rows alone can go to any number of ranks.
    fn axes(&self) -> Vec<(String, u64)> {
        let axes = izip!(&self.axes, &self.cells).map(|(axis, &cells)| (format!("axis {axis}"), cells)).collect_vec();
        if axes.is_empty() { vec![("its rows".into(), u32::MAX.into())] } else { axes }
    }

    fn notes(&self, _: &[u64]) -> Vec<String> {
        let arrays = || self.datasets.iter().filter(|(_, dataset, _)| !dataset.shape.is_empty());
        let copies = arrays().filter(|array| array.2 == Role::Copy).map(|array| array.0).collect_vec();
        let rows = arrays().filter(|array| matches!(array.2, Role::Rows { .. })).map(|array| array.0).collect_vec();
        let lists = [("whole in each part", copies), ("shared out by rows, whatever their positions", rows)];
        let lists = lists.into_iter().filter(|(_, paths)| !paths.is_empty());
        lists.map(|(how, paths)| format!("{how}: {}", words::listed(paths.iter()))).collect()
    }

    fn file_name(&self, _: &[u64], rank: u64) -> String {
        let as_before = self.numbering.as_ref().map(|numbering| names::file_name(&numbering.path_of(rank)));
        as_before.unwrap_or_else(|| format!("{}.{rank}", self.whole.name))
    }

    fn share(&self, grid: &[u64], rank: u64) -> Result<Share> {
        let (tree, ranks, mut share) = (self.whole.file, Region::whole(grid), Share::default());
        let position = ranks.cell_at(rank);
        for (name, &cells, &along, &at) in izip!(&self.dimensions, &self.cells, grid, &position) {
            share.dimensions.insert(name.to_string(), even_share(cells, along, at));
        }
        for &(path, dataset, role) in &self.datasets {
            match role {
                Role::Block => {
                    if self.dimensions.is_empty() {
                        share.windows.insert(path.into(), self.block(dataset, grid, &position));
                    }
                    self.mark(path, dataset, &share.window(tree, path).start, &mut share);
                }
                Role::Rows { axis } => {
                    let rows = even_share(dataset.shape[axis], ranks.cells(), rank);
                    share.windows.insert(path.into(), dataset.whole().with_axis(axis, rows.start, rows.end));
                    share.dimensions.extend(tree.dimensions.of(path).get(axis).map(|name| (name.clone(), rows)));
                    share.set_integers(path, CONCAT_AXIS, &[axis as u64]);
                }
                // Its own global shape would not fit the offset that it inherits.
                Role::Copy if !dataset.shape.is_empty() && tree.attribute(path, SHAPE).is_some() => {
                    self.mark(path, dataset, &dataset.whole().start, &mut share)
                }
                Role::Copy => {}
            }
        }
        for (name, number) in [("rank", rank), ("nranks", ranks.cells())] {
            let scalar = Array { shape: Some(Default::default()), ..Array::from_integers(&[number as i64]) };
            if tree.classic.is_some() { share.set_integers("/", name, &[number]) } else { share.set("/", name, scalar) }
        }
        Ok(share)
    }
}
