//! Looks for the readings of integer attributes as offsets under which the pieces of a dataset fill a box exactly.

use itertools::{Itertools, iproduct};

use crate::base::options::AxisOrder;
use crate::model::{Dims, HashSet, Part, Region, path};

/// The test of a tiling visits every corner of every piece.
pub const MOST_AXES: usize = 6;
const MOST_GHOST_LAYERS: i64 = 8;
const MOST_COMBINATIONS: usize = 256;

pub struct IntegerAttribute<'a> {
    pub object: &'a str,
    pub name: &'a str,
    /// Its value in each part.
    pub values: Vec<Option<Vec<i64>>>,
}

pub struct OffsetGuess<'a> {
    pub dataset: &'a str,
    /// One attribute that is an array, or one scalar attribute per axis.
    pub offsets: Vec<&'a IntegerAttribute<'a>>,
    pub order: AxisOrder,
    pub axes: Vec<usize>,
    pub ghost: i64,
    pub base: i64,
    /// The global shape on those axes.
    pub shape: Vec<i64>,
}

pub fn find<'a>(parts: &'a [Part], differing: &'a [IntegerAttribute<'a>]) -> Vec<OffsetGuess<'a>> {
    let mut found = Vec::new();
    for object in differing.iter().map(|attribute| attribute.object).unique() {
        let Some(probe) = SampleDataset::new(parts, object) else { continue };
        let attributes = differing.iter().filter(|attribute| attribute.object == object).collect_vec();
        // Ghosts are assumed only where nothing fits without them.
        let mut by_ghost = (0..=MOST_GHOST_LAYERS).map(|ghost| probe.tilings(&attributes, ghost));
        found.extend(by_ghost.find(|tilings| !tilings.is_empty()).unwrap_or_default());
    }
    found
}

/// The dataset that the attributes of one object are tried on.
struct SampleDataset<'a> {
    dataset: &'a str,
    /// The parts that have cells of it, and their shapes.
    shapes: Vec<(usize, &'a Dims)>,
}

impl<'a> SampleDataset<'a> {
    /// The largest dataset under the object, or else in the file.
    fn new(parts: &'a [Part], object: &str) -> Option<Self> {
        let model = parts.iter().max_by_key(|part| part.stamp.size)?;
        let (dataset, piece) = model.datasets().max_by_key(|(path, dataset)| {
            (path::ancestors(path).contains(&object), dataset.shape.len(), dataset.whole().cells())
        })?;
        let holders = parts.iter().enumerate().filter_map(|(index, part)| Some((index, part.dataset(dataset)?)));
        let shapes =
            holders.filter(|(_, piece)| !piece.is_empty()).map(|(index, piece)| (index, &piece.shape)).collect_vec();
        let axes = piece.shape.len();
        let is_fit = shapes.len() > 1 && axes <= MOST_AXES && shapes.iter().all(|(_, shape)| shape.len() == axes);
        is_fit.then_some(Self { dataset, shapes })
    }

    fn tilings(&self, attributes: &[&'a IntegerAttribute<'a>], ghost: i64) -> Vec<OffsetGuess<'a>> {
        let (first, all_axes) = (self.shapes[0].0, self.shapes[0].1.len());
        let count = |attribute: &IntegerAttribute| attribute.values[first].as_ref().map_or(0, Vec::len);
        let arrays = attributes.iter().filter(|attribute| count(attribute) > 1).flat_map(|&attribute| {
            let starts = 0..(all_axes + 1).saturating_sub(count(attribute));
            let axes = starts.map(move |start| (start..start + count(attribute)).collect_vec());
            iproduct!(axes, [AxisOrder::C, AxisOrder::Fortran]).map(move |(axes, order)| (vec![attribute], axes, order))
        });
        let fits_axis = |attribute: &'a IntegerAttribute<'a>, axis: usize| {
            let pieces = self.pieces(&[attribute], &[axis], AxisOrder::C, ghost);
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
            let (pieces, base) = self.pieces(&offsets, &axes, order, ghost)?;
            let is_whole = |axis: usize| self.shapes.iter().map(|(_, shape)| shape[axis]).all_equal();
            let fits = !axes.is_empty() && (0..all_axes).all(|axis| axes.contains(&axis) || is_whole(axis));
            let shape = filled_box(&pieces).filter(|_| fits)?.iter().map(|&length| length as i64).collect();
            Some(OffsetGuess { dataset: self.dataset, offsets, order, axes, ghost, base, shape })
        });
        tilings.collect()
    }

    /// The pieces under one reading, and the index base that puts them at the origin.
    fn pieces(
        &self,
        offsets: &[&IntegerAttribute],
        axes: &[usize],
        order: AxisOrder,
        ghost: i64,
    ) -> Option<(Vec<Region>, i64)> {
        let position = |part: usize| {
            let lists: Option<Vec<_>> = offsets.iter().map(|offset| offset.values[part].as_deref()).collect();
            let mut position = lists?.concat();
            if order == AxisOrder::Fortran {
                position.reverse();
            }
            (position.len() == axes.len()).then_some(position)
        };
        let positions: Vec<_> = self.shapes.iter().map(|(part, _)| position(*part)).collect::<Option<_>>()?;
        let base = positions.iter().flatten().copied().min().filter(|base| (0..=1).contains(base))?;
        let piece = |(position, (_, shape)): (&Vec<i64>, &(usize, &Dims))| {
            let start: Dims = position.iter().map(|at| (at - base) as u64).collect();
            let owned =
                |&axis: &usize| shape[axis].checked_sub(2 * ghost as u64).filter(|cells| (1..1 << 62).contains(cells));
            Some(Region::at(&start, &axes.iter().map(owned).collect::<Option<Dims>>()?))
        };
        let pieces: Vec<Region> = positions.iter().zip(&self.shapes).map(piece).collect::<Option<_>>()?;
        // With enough ghosts any rank number would pass for the offset of a single cell.
        (ghost == 0 || pieces.iter().any(|piece| piece.cells() > 1)).then_some((pieces, base))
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
