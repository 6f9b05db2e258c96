//! Looks for the readings of integer attributes as offsets under which the pieces of a dataset fill a box exactly.

use itertools::{Itertools, iproduct};

use crate::base::options::AxisOrder;
use crate::model::{Dims, HashSet, Part, Region, path};

/// The test of a tiling visits every corner of every piece.
pub const MOST_AXES: usize = 6;
const MOST_GHOST_LAYERS: i64 = 8;
/// The ghosts on both sides of a piece, and a shared plane.
pub const MOST_EXCESS: i64 = 2 * MOST_GHOST_LAYERS + 1;
const MOST_COMBINATIONS: usize = 256;

pub struct IntegerAttribute<'a> {
    pub object: &'a str,
    /// Empty if the numbers are the cells of `object`, a small dataset.
    pub name: &'a str,
    /// Its value in each part.
    pub values: Vec<Option<Vec<i64>>>,
}

impl IntegerAttribute<'_> {
    pub fn is_dataset(&self) -> bool {
        self.name.is_empty()
    }

    pub fn short_name(&self) -> &str {
        if self.is_dataset() { path::name(self.object) } else { self.name }
    }

    /// As a layout file names it.
    pub fn source(&self) -> String {
        if self.is_dataset() { self.object.into() } else { format!("{}@{}", self.object, self.name) }
    }
}

pub struct OffsetGuess<'a> {
    pub dataset: &'a str,
    /// One attribute that is an array, or one scalar attribute per axis.
    pub offsets: Vec<&'a IntegerAttribute<'a>>,
    pub order: AxisOrder,
    pub axes: Vec<usize>,
    /// The layers that a piece has beyond its own cells, on both sides together.
    pub excess: i64,
    /// The numbers count ranks of a process grid, not cells.
    pub is_on_grid: bool,
    pub base: i64,
    /// The global shape on those axes.
    pub shape: Vec<i64>,
}

pub fn find<'a>(parts: &'a [Part], differing: &'a [IntegerAttribute<'a>]) -> Vec<OffsetGuess<'a>> {
    let mut found = Vec::new();
    for object in differing.iter().map(|attribute| attribute.object).unique() {
        let Some(probe) = SampleDataset::largest(parts, object) else { continue };
        let attributes = differing.iter().filter(|attribute| attribute.object == object).collect_vec();
        // Ghosts are assumed only where nothing fits without them.
        let mut by_ghost = (0..=MOST_GHOST_LAYERS).map(|ghost| probe.tilings(&attributes, 2 * ghost));
        found.extend(by_ghost.find(|tilings| !tilings.is_empty()).unwrap_or_default());
    }
    found
}

/// The readings of any of the numbers for one dataset, with as few layers beyond its cells as will fit.
pub fn find_for<'a>(
    parts: &'a [Part],
    dataset: &'a str,
    differing: &'a [IntegerAttribute<'a>],
    is_on_grid: bool,
) -> Vec<OffsetGuess<'a>> {
    let Some(probe) = SampleDataset::new(parts, dataset) else { return Vec::new() };
    let (probe, numbers) = (SampleDataset { is_on_grid, ..probe }, differing.iter().collect_vec());
    let mut by_excess = (0..=if is_on_grid { 0 } else { MOST_EXCESS }).map(|excess| probe.tilings(&numbers, excess));
    let mut found = by_excess.find(|tilings| !tilings.is_empty()).unwrap_or_default();
    // On one axis, every rank number is a coordinate.
    found.retain(|guess| !is_on_grid || guess.axes.len() > 1);
    found
}

/// A part's position under a reading, in the order of the dataset's axes.
pub fn position(offsets: &[&IntegerAttribute], order: AxisOrder, part: usize) -> Option<Vec<i64>> {
    let lists: Option<Vec<_>> = offsets.iter().map(|offset| offset.values[part].as_deref()).collect();
    let mut position = lists?.concat();
    if order == AxisOrder::Fortran {
        position.reverse();
    }
    Some(position)
}

/// The dataset that the numbers are tried on.
struct SampleDataset<'a> {
    dataset: &'a str,
    /// The parts that have cells of it, and their shapes.
    shapes: Vec<(usize, &'a Dims)>,
    is_on_grid: bool,
}

impl<'a> SampleDataset<'a> {
    /// The largest dataset under the object, or else in the file.
    fn largest(parts: &'a [Part], object: &str) -> Option<Self> {
        let model = parts.iter().max_by_key(|part| part.stamp.size)?;
        let (dataset, _) = model.datasets().max_by_key(|(path, dataset)| {
            (path::ancestors(path).contains(&object), dataset.shape.len(), dataset.whole().cells())
        })?;
        Self::new(parts, dataset)
    }

    fn new(parts: &'a [Part], dataset: &'a str) -> Option<Self> {
        let holders = parts.iter().enumerate().filter_map(|(index, part)| Some((index, part.dataset(dataset)?)));
        let shapes =
            holders.filter(|(_, piece)| !piece.is_empty()).map(|(index, piece)| (index, &piece.shape)).collect_vec();
        let axes = shapes.first()?.1.len();
        let is_fit = shapes.len() > 1 && axes <= MOST_AXES && shapes.iter().all(|(_, shape)| shape.len() == axes);
        is_fit.then_some(Self { dataset, shapes, is_on_grid: false })
    }

    fn tilings(&self, attributes: &[&'a IntegerAttribute<'a>], excess: i64) -> Vec<OffsetGuess<'a>> {
        let (first, all_axes) = (self.shapes[0].0, self.shapes[0].1.len());
        let count = |attribute: &IntegerAttribute| attribute.values[first].as_ref().map_or(0, Vec::len);
        let arrays = attributes.iter().filter(|attribute| count(attribute) > 1).flat_map(|&attribute| {
            let starts = 0..(all_axes + 1).saturating_sub(count(attribute));
            let axes = starts.map(move |start| (start..start + count(attribute)).collect_vec());
            iproduct!(axes, [AxisOrder::C, AxisOrder::Fortran]).map(move |(axes, order)| (vec![attribute], axes, order))
        });
        let fits_axis = |attribute: &'a IntegerAttribute<'a>, axis: usize| {
            let pieces = self.pieces(&[attribute], &[axis], AxisOrder::C, excess);
            pieces.is_some_and(|(pieces, _)| filled_box(&pieces.into_iter().unique().collect_vec()).is_some())
        };
        let by_axis = (0..all_axes).map(|axis| {
            let fitting = attributes.iter().filter(|attribute| fits_axis(attribute, axis));
            fitting.map(|&attribute| Some((attribute, axis))).chain([None]).collect_vec()
        });
        let scalars = by_axis.multi_cartesian_product().take(MOST_COMBINATIONS).map(|choice| {
            let (offsets, axes) = choice.into_iter().flatten().unzip();
            (offsets, axes, AxisOrder::C)
        });
        let tilings = arrays.chain(scalars).filter_map(|(offsets, axes, order): (Vec<_>, Vec<_>, _)| {
            let (pieces, base) = self.pieces(&offsets, &axes, order, excess)?;
            let is_whole = |axis: usize| self.shapes.iter().map(|(_, shape)| shape[axis]).all_equal();
            let fits = !axes.is_empty() && (0..all_axes).all(|axis| axes.contains(&axis) || is_whole(axis));
            let shape = filled_box(&pieces).filter(|_| fits)?.iter().map(|&length| length as i64).collect();
            Some(OffsetGuess {
                dataset: self.dataset,
                offsets,
                order,
                axes,
                excess,
                is_on_grid: self.is_on_grid,
                base,
                shape,
            })
        });
        tilings.collect()
    }

    /// The pieces under one reading, and the index base that puts them at the origin.
    fn pieces(
        &self,
        offsets: &[&IntegerAttribute],
        axes: &[usize],
        order: AxisOrder,
        excess: i64,
    ) -> Option<(Vec<Region>, i64)> {
        let position = |part: usize| position(offsets, order, part).filter(|position| position.len() == axes.len());
        let positions: Vec<_> = self.shapes.iter().map(|(part, _)| position(*part)).collect::<Option<_>>()?;
        let base = positions.iter().flatten().copied().min().filter(|base| (0..=1).contains(base))?;
        let piece = |(position, (_, shape)): (&Vec<i64>, &(usize, &Dims))| {
            let start: Dims = position.iter().map(|at| (at - base) as u64).collect();
            let owned =
                |&axis: &usize| shape[axis].checked_sub(excess as u64).filter(|cells| (1..1 << 62).contains(cells));
            Some(Region::at(&start, &axes.iter().map(owned).collect::<Option<Dims>>()?))
        };
        let pieces: Vec<Region> = positions.iter().zip(&self.shapes).map(piece).collect::<Option<_>>()?;
        if self.is_on_grid {
            // The ranks of one slab of the grid are equally wide.
            let has_even_slabs = |axis: usize| {
                let slabs = pieces.iter().map(|piece| (piece.start[axis], piece.length(axis))).unique();
                slabs.map(|slab| slab.0).all_unique()
            };
            let ranks = pieces.iter().map(|piece| Region::at(&piece.start, &vec![1; axes.len()])).collect();
            return (0..axes.len()).all(has_even_slabs).then_some((ranks, base));
        }
        // With enough ghosts any rank number would pass for the offset of a single cell.
        (excess == 0 || pieces.iter().any(|piece| piece.cells() > 1)).then_some((pieces, base))
    }
}

/// The shape of the box at the origin that the pieces fill without overlap, if they do.
///
/// If all corners but the box's own pair off, each cell is covered an odd number of times; equal volumes make it once.
fn filled_box(pieces: &[Region]) -> Option<Dims> {
    let reach = |axis: usize| pieces.iter().map(|piece| piece.end[axis]).max().unwrap_or(0);
    let whole = Region::whole(&(0..pieces.first()?.axes()).map(reach).collect::<Dims>());
    let cells = pieces.iter().try_fold(0_u64, |cells, piece| cells.checked_add(piece.cells()))?;
    if cells != whole.cells() {
        return None;
    }
    let mut unpaired = HashSet::default();
    for (piece, sides) in iproduct!(pieces.iter().chain([&whole]), 0..1_u32 << whole.axes()) {
        let corner: Dims =
            (0..piece.axes()).map(|axis| [&piece.start, &piece.end][(sides >> axis & 1) as usize][axis]).collect();
        if !unpaired.remove(&corner) {
            unpaired.insert(corner);
        }
    }
    unpaired.is_empty().then_some(whole.end)
}
