//! A set as a convention sees it, and the checks that all conventions share.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use itertools::{Itertools, izip};
use smallvec::SmallVec;

use super::{Blocks, Overlap, Piece, Placement, ReadDataset};
use crate::base::error::Result;
use crate::base::options::Options;
use crate::base::workers::Workers;
use crate::model::path::{self, Globs};
use crate::model::{Array, Dataset, Dims, HashSet, Holders, IndexSet, Part};

/// The user's choices by glob, which hold under every convention.
#[derive(Clone, Debug)]
pub struct Selector {
    pub include: Globs,
    pub exclude: Globs,
    pub per_rank: Globs,
    pub concat: Globs,
    pub replicated: Globs,
    pub drop_attr: Globs,
}

impl Selector {
    pub fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            include: Globs::new(&options.include)?,
            exclude: Globs::new(&options.exclude)?,
            per_rank: Globs::new(&options.per_rank)?,
            concat: Globs::new(&options.concat)?,
            replicated: Globs::new(&options.replicated)?,
            drop_attr: Globs::new(&options.drop_attr)?,
        })
    }

    /// The placement that a flag gives the dataset.
    pub fn placement(&self, path: &str) -> Option<Placement> {
        let choices = [
            (&self.per_rank, Placement::PerRank),
            (&self.replicated, Placement::Replicated),
            (&self.concat, Placement::Rows { axis: 0 }),
        ];
        choices.into_iter().find(|(globs, _)| globs.cover(path)).map(|(_, placement)| placement)
    }
}

/// Where a piece lies along one axis of its dataset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    /// Not decomposed: every part has the same length.
    Whole,
    Split {
        /// The global index, from 0, of the first owned cell.
        offset: i64,
        /// The layers to drop at the low and the high end.
        ghosts: [i64; 2],
        /// The global length, if the part states it.
        total: Option<i64>,
    },
}

impl Axis {
    /// A piece without ghosts.
    pub fn at(offset: i64, total: Option<i64>) -> Self {
        Self::Split { offset, ghosts: [0, 0], total }
    }
}

/// One entry an axis of the dataset. Trailing axes that are left out are whole.
pub type Axes = SmallVec<[Axis; 4]>;

pub struct Set<'a> {
    /// In rank order, with no rank twice.
    pub parts: &'a [Part],
    /// The rank of each part. Where neither files nor names give one, its position.
    pub ranks: &'a [u64],
    pub objects: Holders<'a>,
    pub companion: Option<&'a Part>,
    /// The file name of the output.
    pub output_name: &'a str,
    pub options: &'a Options,
    pub selector: &'a Selector,
    pub read: ReadDataset<'a>,
    pub workers: &'a Workers,
    /// Most datasets of a set are cut alike, and then share one list of pieces.
    pub known_pieces: RefCell<HashSet<Arc<[Piece]>>>,
}

impl<'a> Set<'a> {
    /// The path of every object that any part has, in the parts' order.
    pub fn paths(&self) -> IndexSet<&'a str> {
        self.objects.paths().collect()
    }

    /// The datasets for the convention to place: all but those that a flag has placed or excluded.
    pub fn datasets(&self) -> impl Iterator<Item = &'a str> {
        self.objects.paths().filter(|path| {
            self.holders(path).next().is_some()
                && self.selector.placement(path).is_none()
                && !self.selector.exclude.cover(path)
        })
    }

    /// The parts that have a dataset, each with its index.
    pub fn holders(&self, path: &str) -> impl Iterator<Item = (usize, &'a Part, &'a Dataset)> {
        self.objects.of(path).filter_map(|(index, object)| Some((index, &self.parts[index], object.dataset()?)))
    }

    /// The dimensions of a variable, as the first part that gives it any has them.
    pub fn dimensions_of(&self, variable: &str) -> &'a [String] {
        let mut lists = self.holders(variable).map(|(_, part, _)| part.dimensions.of(variable));
        lists.find(|names| !names.is_empty()).unwrap_or_default()
    }

    /// An attribute that must say the same in every part that has it.
    pub fn agreed(&self, object: &str, name: &str) -> Result<Option<&'a Array>> {
        let mut values =
            self.objects.of(object).filter_map(|(part, found)| Some((&self.parts[part], found.attribute(name)?)));
        let Some((first, expected)) = values.next() else { return Ok(None) };
        match values.find(|(_, value)| !value.means_same(expected)) {
            Some((part, value)) => Err(part.conflict(format_args!("{object}@{name}"), value, first, expected)),
            None => Ok(Some(expected)),
        }
    }

    /// Places a dataset in blocks. `locate` is asked about each part that has cells of it, by the part's index, and
    /// answers `None` if the part owns none of them.
    pub fn blocks(
        &self,
        path: &str,
        overlap: Overlap,
        mut locate: impl FnMut(usize, &'a Part, &'a Dataset) -> Result<Option<Axes>>,
    ) -> Result<Blocks> {
        // An empty dataset says something only if all are empty: codes write them with any shape.
        let all_empty = self.holders(path).all(|(_, _, dataset)| dataset.is_empty());
        let holders = self.holders(path).filter(|(_, _, dataset)| all_empty || !dataset.is_empty());
        let located = holders.filter_map(|(index, part, dataset)| {
            locate(index, part, dataset).map(|axes| Some((index, dataset.shape.clone(), axes?))).transpose()
        });
        self.assemble(path, overlap, located)
    }

    /// Builds blocks from each part's index, local shape and axes. `what` names them in errors.
    pub fn assemble(
        &self,
        what: &str,
        overlap: Overlap,
        located: impl Iterator<Item = Result<(usize, Dims, Axes)>>,
    ) -> Result<Blocks> {
        self.assemble_from(what, overlap, located.map_ok(|(index, local, axes)| (index, None, local, axes)))
    }

    /// As [`Self::assemble`], with the [source](Piece::source) of each piece after its part's index.
    pub fn assemble_from(
        &self,
        what: &str,
        overlap: Overlap,
        located: impl Iterator<Item = Result<(usize, Option<Arc<str>>, Dims, Axes)>>,
    ) -> Result<Blocks> {
        let mut pieces = Vec::new();
        let mut first: Option<(&Part, Dims)> = None;
        let mut totals: SmallVec<[Option<(&Part, u64)>; 4]> = SmallVec::new();
        let mut is_split = false;
        for entry in located {
            let (index, source, local, mut axes) = entry?;
            let part = &self.parts[index];
            let (other, expected) = first.get_or_insert_with(|| (part, local.clone()));
            if expected.len() != local.len() {
                return Err(part.conflict(format_args!("the shape of {what}"), Shape(&local), other, Shape(expected)));
            }
            if axes.len() > local.len() {
                return Err(part.fault(format_args!(
                    "{what} has {} axes but is placed on {}",
                    local.len(),
                    axes.len()
                )));
            }
            axes.resize(local.len(), Axis::Whole);
            totals.resize(local.len(), None);
            let mut piece = Piece { source, ..Piece::whole(index, &local) };
            for (axis, &place) in axes.iter().enumerate() {
                is_split |= place != Axis::Whole;
                let total = cut(&mut piece, axis, place).map_err(|fault| {
                    part.fault(format_args!("{what} of shape {} {fault} on axis {axis}", Shape(&local)))
                })?;
                match (totals[axis], total) {
                    (Some((other, known)), Some(total)) if known != total => {
                        let scope = if place == Axis::Whole { "length" } else { "global length" };
                        return Err(part.conflict(
                            format_args!("the {scope} of {what} on axis {axis}"),
                            total,
                            other,
                            known,
                        ));
                    }
                    (None, Some(total)) => totals[axis] = Some((part, total)),
                    _ => {}
                }
            }
            if !piece.region.is_empty() {
                pieces.push(piece);
            }
        }
        let reach = |axis: usize| pieces.iter().map(|piece| piece.region.end[axis]).max().unwrap_or(0);
        let shape: Dims =
            (0..totals.len()).map(|axis| totals[axis].map_or_else(|| reach(axis), |total| total.1)).collect();
        if let Some(piece) =
            pieces.iter().find(|piece| izip!(&piece.region.end, &shape).any(|(end, total)| end > total))
        {
            let (cells, shape) = (&piece.region, Shape(&shape));
            return Err(self.parts[piece.part]
                .fault(format_args!("cells {cells} of {what} lie outside its global shape {shape}"))
                .hint("check the index base, the axis order and the ghost layers"));
        }
        let shape_is_stated = is_split && totals.iter().all(Option::is_some);
        Ok(Blocks { shape, shape_is_stated, pieces: self.shared(pieces), overlap })
    }

    pub fn shared(&self, pieces: Vec<Piece>) -> Arc<[Piece]> {
        let mut known = self.known_pieces.borrow_mut();
        known.get(pieces.as_slice()).cloned().unwrap_or_else(|| {
            let pieces: Arc<[Piece]> = pieces.into();
            known.insert(pieces.clone());
            pieces
        })
    }

    /// The path that a name in one of `object`'s attributes stands for.
    pub fn beside(object: &str, name: &str) -> String {
        path::resolve(path::parent(object).unwrap_or("/"), name)
    }
}

/// Narrows a piece that spans its part's dataset to what it owns on one axis. Returns the global length if known.
fn cut(piece: &mut Piece, axis: usize, place: Axis) -> Result<Option<u64>, String> {
    let length = piece.region.end[axis];
    let Axis::Split { offset, ghosts, total } = place else { return Ok(Some(length)) };
    let count = |value: i64, name: &str| u64::try_from(value).map_err(|_| format!("has the negative {name} {value}"));
    let (low, high) = (count(ghosts[0], "ghost width")?, count(ghosts[1], "ghost width")?);
    let owned = match length {
        0 => 0,
        _ => {
            length.checked_sub(low + high).ok_or_else(|| format!("is thinner than its {low} + {high} ghost layers"))?
        }
    };
    let start = count(offset, "offset")?;
    let end = start.checked_add(owned).filter(|&end| end <= i64::MAX as u64);
    piece.region =
        piece.region.with_axis(axis, start, end.ok_or_else(|| format!("has the impossible offset {offset}"))?);
    piece.skip[axis] = low;
    total.map(|total| count(total, "global length")).transpose()
}

/// Shows a shape as NumPy does.
pub struct Shape<'a>(pub &'a [u64]);

impl fmt::Display for Shape<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({})", self.0.iter().format(", "))
    }
}
