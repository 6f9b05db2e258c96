//! Cholla: blocks without ghosts, placed by attributes of the root, and the images and particles made from them.

mod cut;

use itertools::izip;
use smallvec::smallvec;

use super::{Axes, Axis, Blocks, Convention, Identity, Overlap, Placement, ReadDataset, Recipe, Set, Shape};
use crate::base::error::Result;
use crate::convention::cutting::{FoundCutter, ReadWhole, Whole};
use crate::model::{Array, Dataset, Part, path};

const PARTICLES: &str = "n_particles_local";
/// For each axis of a rotated projection: the start and end of a rank's window, and the size of the image.
const WINDOW: [[&str; 3]; 2] = [["nx_min", "nx_max", "nxr"], ["nz_min", "nz_max", "nzr"]];
/// The endings of images, each with the axes that it shows and the one that it looks along.
pub const PLANES: [(&str, [usize; 2], usize); 3] = [("_xy", [0, 1], 2), ("_xz", [0, 2], 1), ("_yz", [1, 2], 0)];

pub struct Cholla;

impl Convention for Cholla {
    fn name(&self) -> &'static str {
        "cholla"
    }

    fn recognises(&self, part: &Part) -> bool {
        ["dims", "dims_local", "offset"].iter().all(|name| part.attribute("/", name).is_some())
    }

    fn identify(&self, part: &Part, _: ReadDataset) -> Result<Identity> {
        let grid = part.attribute("/", "nprocs").map(|_| part.integers("/", "nprocs")).transpose()?;
        Ok(Identity { rank: None, count: grid.map(|grid| grid.into_iter().fold(1, i64::saturating_mul)) })
    }

    fn wrote_whole(&self, file: &Part) -> bool {
        cut::is_snapshot(file)
    }

    fn cutter<'a>(&self, whole: &'a Whole<'a>, _: ReadWhole) -> Option<FoundCutter<'a>> {
        Some(cut::cutter(whole))
    }

    fn describe(&self, set: &Set) -> Result<Recipe> {
        let (grid, mut recipe) = (RankGrid::read(set)?, Recipe::default());
        let domain = grid.domain()?;
        let mut are_slices = None;
        for path in set.datasets() {
            let axes = set.holders(path).map(|(_, _, dataset)| dataset.shape.len()).max().unwrap_or(0);
            let holds_particles = axes == 1 && set.parts.iter().any(|part| part.attribute("/", PARTICLES).is_some());
            let placement = if holds_particles {
                check_particles(set, path)?;
                Placement::Rows { axis: 0 }
            } else if path.ends_with("_xzr") {
                Placement::Blocks(windows(set, path)?)
            } else if let Some(&(_, shown, normal)) = PLANES.iter().find(|plane| axes == 2 && path.ends_with(plane.0)) {
                let is_slice = are_slices.map_or_else(|| holds_slices(set), Ok)?;
                are_slices = Some(is_slice);
                Placement::Blocks(grid.image(path, shown, is_slice.then_some(normal))?)
            } else {
                Placement::Blocks(grid.field(path)?)
            };
            recipe.place(path, placement);
            // Every rank writes every dataset, and one that is lost from a sum would leave no hole.
            let is_idle = |part: &Part| holds_particles && part.integer("/", PARTICLES).is_ok_and(|count| count == 0);
            if let Some(part) = set.parts.iter().find(|part| part.dataset(path).is_none() && !is_idle(part)) {
                recipe.evidence.report_loss(format_args!("{path} is missing from {part}"));
            }
        }
        let has_rows = |part: &Part| part.datasets().any(|(_, dataset)| dataset.shape.len() == 1);
        if let Some(part) =
            set.parts.iter().find(|part| part.integer("/", PARTICLES).unwrap_or(0) > 0 && !has_rows(part))
        {
            recipe.evidence.report_loss(format_args!("{part} counts particles in {PARTICLES}, but stores none"));
        }
        // yt takes `nprocs` to mean that the dump is still in parts.
        recipe.drop_attributes("/", &["dims_local", "offset", "nprocs", PARTICLES]);
        WINDOW.iter().for_each(|names| recipe.drop_attributes("/", &names[..2]));
        let step = set.parts[0].attribute("/", "n_step").map(Array::to_string);
        (recipe.evidence.exclusive, recipe.evidence.domain) = (Some(domain.clone()), Some(domain));
        Ok(Recipe { step, ..recipe })
    }
}

/// The cells that one rank computes. Runs in one and two dimensions still have three of each number.
struct RankBlock {
    offset: [i64; 3],
    cells: [i64; 3],
    total: [i64; 3],
}

struct RankGrid<'a> {
    set: &'a Set<'a>,
    /// One for each part.
    blocks: Vec<RankBlock>,
}

impl<'a> RankGrid<'a> {
    fn read(set: &'a Set<'a>) -> Result<Self> {
        let block = |part: &Part| {
            let triple = |name: &str| {
                let values = part.integers("/", name)?;
                let sound = <[i64; 3]>::try_from(&values[..]).ok().filter(|all| all.iter().all(|&value| value >= 0));
                sound.ok_or_else(|| part.fault(format_args!("/@{name} is {values:?}, not three counts of cells")))
            };
            Ok(RankBlock { offset: triple("offset")?, cells: triple("dims_local")?, total: triple("dims")? })
        };
        Ok(Self { set, blocks: set.parts.iter().map(block).collect::<Result<_>>()? })
    }

    fn domain(&self) -> Result<Blocks> {
        let located = self.blocks.iter().enumerate().map(|(index, block)| {
            let axes = izip!(block.offset, block.total).map(|(offset, total)| Axis::at(offset, Some(total)));
            Ok((index, block.cells.iter().map(|&cells| cells as u64).collect(), axes.collect()))
        });
        self.set.assemble("the grid", Overlap::Equal, located)
    }

    /// Where a dataset lies, given the axis of the grid that each of its own follows.
    fn locate(&self, index: usize, path: &str, dataset: &Dataset, axes: &[usize], faces: bool) -> Result<Axes> {
        let block = &self.blocks[index];
        let place = |(&axis, &length): (&usize, &u64)| {
            let extra =
                (length as i64).checked_sub(block.cells[axis]).filter(|&more| more == 0 || more == 1 && faces)?;
            Some(Axis::at(block.offset[axis], Some(block.total[axis].saturating_add(extra))))
        };
        let fits = dataset.shape.len() == axes.len();
        izip!(axes, &dataset.shape).map(place).collect::<Option<_>>().filter(|_| fits).ok_or_else(|| {
            let (shape, cells) = (Shape(&dataset.shape), block.cells);
            self.set.parts[index].fault(format_args!("{path} has the shape {shape}, but dims_local is {cells:?}"))
        })
    }

    fn field(&self, path: &str) -> Result<Blocks> {
        let on_faces = path::name(path).starts_with("magnetic_");
        let overlap = if on_faces { Overlap::SharedPlane } else { Overlap::Equal };
        self.set.blocks(path, overlap, |index, _, dataset| {
            self.locate(index, path, dataset, &[0, 1, 2][..dataset.shape.len().min(3)], on_faces).map(Some)
        })
    }

    /// A slice through the middle of an axis, or else a projection. Ranks that a slice misses write zeros.
    fn image(&self, path: &str, shown: [usize; 2], sliced: Option<usize>) -> Result<Blocks> {
        let overlap = if sliced.is_some() { Overlap::Equal } else { Overlap::Sum };
        let blocks = self.set.blocks(path, overlap, |index, _, dataset| {
            let RankBlock { offset, cells, total } = self.blocks[index];
            let counts = sliced.is_none_or(|axis| (0..cells[axis]).contains(&(total[axis] / 2 - offset[axis])));
            Ok(Some(self.locate(index, path, dataset, &shown, false)?).filter(|_| counts))
        })?;
        // The parts at hand may all miss the slice.
        let total = self.blocks[0].total;
        Ok(Blocks { shape: smallvec![total[shown[0]] as u64, total[shown[1]] as u64], ..blocks })
    }
}

/// Slices and projections have the same attributes and share dataset names. The file's name tells them apart or, if
/// it was changed, that only slices have momenta and only projections a temperature.
fn holds_slices(set: &Set) -> Result<bool> {
    let of = |part: &Part| {
        let name = part.path.file_name().unwrap_or_default().to_string_lossy();
        let has = |dataset| part.dataset(dataset).is_some();
        match (name.contains("_slice"), name.contains("_proj")) {
            (is_slice, is_projection) if is_slice != is_projection && !has("/mx_xy") => Ok(is_slice),
            _ if has("/mx_xy") || has("/T_xy") => Ok(has("/mx_xy")),
            _ => Err(part
                .fault("it may hold slices, which are placed, or projections, which are summed")
                .hint("give the parts the names that Cholla does, such as 0_slice.h5.0 or 0_proj.h5.0")),
        }
    };
    let (first, spell) = (of(&set.parts[0])?, |is_slice| if is_slice { "slices" } else { "projections" });
    for part in &set.parts[1..] {
        if of(part)? != first {
            return Err(part.conflict("the kind of output", spell(!first), &set.parts[0], spell(first)));
        }
    }
    Ok(first)
}

/// A rotated projection: each rank adds its window to the image.
fn windows(set: &Set, path: &str) -> Result<Blocks> {
    set.blocks(path, Overlap::Sum, |_, part, dataset| {
        let mut axes = Axes::new();
        for (axis, names) in WINDOW.iter().enumerate() {
            let [start, end, total] = [0, 1, 2].map(|which| part.integer("/", names[which]));
            let (start, end) = (start?, end?);
            if dataset.shape.len() != 2 || end.saturating_sub(start) != dataset.shape[axis] as i64 {
                let (shape, [low, high, _]) = (Shape(&dataset.shape), names);
                return Err(
                    part.fault(format_args!("{path} has the shape {shape}, but {low} is {start} and {high} {end}"))
                );
            }
            axes.push(Axis::at(start, Some(total?)));
        }
        Ok(Some(axes))
    })
}

fn check_particles(set: &Set, path: &str) -> Result<()> {
    set.holders(path).try_for_each(|(_, part, dataset)| match part.integer("/", PARTICLES)? {
        count if count == dataset.shape.first().map_or(0, |&rows| rows as i64) => Ok(()),
        count => {
            Err(part.fault(format_args!("{path} has the shape {}, but {PARTICLES} is {count}", Shape(&dataset.shape))))
        }
    })
}
