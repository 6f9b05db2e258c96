//! Turns each dataset's placement into its global shape and the origin of its cells.

use std::sync::Arc;

use smallvec::smallvec;

use super::Coverage;
use super::indices::Renumbering;
use crate::base::error::{Error, Result};
use crate::convention::{Axis, Blocks, IdIndex, Overlap, Piece, Placement, Recipe, RowSource, Set, Shape, Winner};
use crate::model::sum::Reduction;
use crate::model::{Array, Dataset, Dims, HashMap, Kind, Part, Region, Storage, Tree, UNLIMITED};

const MOST_AXES: usize = 32;
const LARGEST_DATASET: u64 = 1 << 50;

/// A dataset of the merged file.
pub struct Placed {
    /// Its index in the tree.
    pub object: usize,
    pub placement: Placement,
    /// Which pieces own which cells, unless the dataset is placed by id or rebuilt.
    pub(super) coverage: Option<Arc<Coverage>>,
    /// Where each row goes, if it is placed by id.
    pub ids: Option<Arc<IdIndex>>,
    /// If it holds indices, its cells differ from those of the parts, and their bytes cannot be passed on.
    pub renumbering: Option<Renumbering>,
    /// In the byte order of the parts, as all values of a placement are.
    pub hole_fill: Array,
    /// Whether the merged file has the other byte order, as between classic netCDF and netCDF-4.
    pub reverses_bytes: bool,
    /// How many records the parts have written, if the merged variable has more. The rest hold its fill value.
    pub written_records: Option<u64>,
}

impl Placed {
    /// A dataset of zeros that comes from no part.
    pub fn zeros(object: usize, dataset: &Dataset) -> Self {
        let blocks =
            Blocks { shape: dataset.shape.clone(), shape_is_stated: true, pieces: [].into(), overlap: Overlap::Equal };
        let coverage = Coverage::new(&blocks).map(Arc::new);
        Self {
            object,
            placement: Placement::Replicated,
            coverage,
            ids: None,
            renumbering: None,
            hole_fill: Array::zero(&dataset.datatype),
            reverses_bytes: false,
            written_records: None,
        }
    }

    /// Replaces the parts' values with an array of the same type and shape.
    pub(super) fn rebuild(&mut self, whole: Array) {
        (self.placement, self.coverage) = (Placement::Rebuilt(whole), None);
    }

    pub fn is_stacked(&self) -> bool {
        matches!(self.placement, Placement::PerRank)
    }

    pub fn is_replicated(&self) -> bool {
        matches!(self.placement, Placement::Replicated)
    }

    /// Whether it is rows, in rank order or by id.
    pub fn is_joined(&self) -> bool {
        matches!(self.placement, Placement::Rows { .. } | Placement::ById { .. } | Placement::Ordered(_))
    }

    /// The axis along which it is joined, or else the first.
    pub fn row_axis(&self) -> usize {
        match &self.placement {
            Placement::Rows { axis } => *axis,
            Placement::Ordered(rows) => rows.axis,
            _ => 0,
        }
    }

    /// Where the part at a position of [`Self::ids`] has its rows. `None` stands for the dataset's own path.
    pub fn row_source(&self, position: usize) -> Option<&RowSource> {
        if let Placement::Ordered(rows) = &self.placement { rows.sources.get(position) } else { None }
    }

    /// Whether copies of a row may differ.
    pub fn highest_rank_wins(&self) -> bool {
        matches!(self.placement, Placement::Ordered(_))
    }

    pub fn coverage(&self) -> Option<&Arc<Coverage>> {
        self.coverage.as_ref()
    }

    /// The coverage of blocks that ought to fill their array, and whether the parts state its shape.
    pub fn grid(&self) -> Option<(&Arc<Coverage>, bool)> {
        match &self.placement {
            Placement::Blocks(blocks) if !blocks.overlap.is_reduced() => {
                Some((self.coverage()?, blocks.shape_is_stated))
            }
            _ => None,
        }
    }

    /// The dataset in the plan's tree, or in a copy of that.
    pub fn dataset_in<'a>(&self, tree: &'a Tree) -> &'a Dataset {
        tree.objects[self.object].dataset().unwrap_or_else(|| unreachable!("only datasets are placed"))
    }

    /// Where some global cells of a piece are in its part's dataset.
    pub fn in_part(&self, piece: &Piece, cells: &Region) -> Region {
        let mut local = cells.moved(&piece.region.start, &piece.skip);
        if self.is_stacked() {
            local.start.remove(0);
            local.end.remove(0);
        }
        local
    }

    /// The datasets that it has cells from, each as the index of a part and a path. `path` is its own.
    pub fn sources<'a>(&'a self, path: &'a str) -> Vec<(usize, &'a str)> {
        let pieces = self.coverage.iter().flat_map(|coverage| coverage.pieces.iter());
        let by_id = self.ids.iter().flat_map(|index| index.parts.iter().enumerate());
        let by_id = by_id.filter_map(|(position, rows)| match self.row_source(position) {
            None => Some((rows.part, path)),
            Some(RowSource::Dataset(source)) => Some((rows.part, &**source)),
            Some(RowSource::Constant(_)) => None,
        });
        pieces.map(|piece| (piece.part, piece.source_path(path))).chain(by_id).collect()
    }
}

pub fn find<'a>(tree: &Tree, placed: &'a [Placed], path: &str) -> Option<&'a Placed> {
    let object = tree.paths.get_index_of(path)?;
    placed.binary_search_by_key(&object, |placed| placed.object).ok().map(|index| &placed[index])
}

/// The rows of the arrays that are kept by rank.
pub struct RankRows {
    /// By the part's index.
    pub of_part: Vec<u64>,
    pub count: u64,
}

impl RankRows {
    pub fn by_position(parts: usize) -> Self {
        Self { of_part: (0..parts as u64).collect(), count: parts as u64 }
    }

    /// With a row for each of the `missing` runs of ranks too. `None` if there are none, or absurdly many.
    pub fn by_rank(ranks: &[u64], missing: &[[u64; 2]], first_rank: u64) -> Option<Self> {
        let count = missing.last()?[1].max(*ranks.last()?) + 1 - first_rank;
        (count <= super::MOST_PARTS as u64)
            .then(|| Self { of_part: ranks.iter().map(|rank| rank - first_rank).collect(), count })
    }
}

pub struct DatasetResolver<'a> {
    set: &'a Set<'a>,
    /// The set's parts, then its companion.
    parts: &'a [Part],
    recipe: &'a Recipe,
    rank_rows: &'a RankRows,
    /// By the address of the shared list of pieces.
    coverages: HashMap<(usize, Dims, Overlap), Arc<Coverage>>,
    indices: HashMap<(String, Option<Winner>), Arc<IdIndex>>,
}

impl<'a> DatasetResolver<'a> {
    pub fn new(set: &'a Set<'a>, parts: &'a [Part], recipe: &'a Recipe, rank_rows: &'a RankRows) -> Self {
        Self { set, parts, recipe, rank_rows, coverages: HashMap::default(), indices: HashMap::default() }
    }

    /// Also gives the tree's datasets their global shapes.
    pub fn place_all(&mut self, tree: &mut Tree) -> Result<Vec<Placed>> {
        let mut all = Vec::new();
        for (object, path) in tree.paths.iter().enumerate() {
            let Kind::Dataset(dataset) = &mut tree.objects[object].kind else { continue };
            let placement = self.placement(path);
            let mut placed = Placed {
                object,
                placement,
                coverage: None,
                ids: None,
                renumbering: None,
                hole_fill: dataset.fill(),
                reverses_bytes: false,
                written_records: None,
            };
            let shape = self.locate_cells(path, &mut placed)?;
            *dataset = self.merged_dataset(path, &placed, shape, dataset)?;
            placed.hole_fill = dataset.fill();
            all.push(placed);
        }
        Ok(all)
    }

    fn placement(&self, path: &str) -> Placement {
        match self.set.selector.placement(path).or_else(|| self.recipe.placements.get(path).cloned()) {
            Some(placement @ (Placement::Rebuilt(_) | Placement::Blocks(_) | Placement::Ordered(_))) => placement,
            Some(Placement::Drop) | None => Placement::Replicated,
            // Only the companion file has it.
            _ if self.set.holders(self.recipe.source_of(path)).next().is_none() => Placement::Replicated,
            Some(placement) => placement,
        }
    }

    /// Works out where the dataset's cells come from, and returns its global shape.
    fn locate_cells(&mut self, path: &str, placed: &mut Placed) -> Result<Dims> {
        let (set, whole) = (self.set, |_, _, _| Ok(Some(smallvec![])));
        let blocks = match &placed.placement {
            Placement::Rebuilt(array) => return Ok(array.shape.clone().unwrap_or_default()),
            Placement::Blocks(blocks) => blocks.clone(),
            Placement::Ordered(rows) => {
                placed.ids = Some(rows.order.clone());
                return Ok(rows.shape.clone());
            }
            Placement::PerRank if self.recipe.stacks.contains_key(path) => {
                let source = self.recipe.source_of(path);
                self.stack(set.blocks(source, Overlap::Equal, whole)?, Some(source.into()))
            }
            _ if set.holders(path).next().is_none() => self.in_companion(path),
            Placement::Replicated | Placement::Drop => {
                let mut advice = String::from("it has no placement, so it must be the same in all parts");
                advice += &match set.dimensions_of(path).first() {
                    Some(name) => format!("; --concat with every variable on {name} joins the pieces in rank order"),
                    None => format!("; --concat {path} joins the pieces in rank order"),
                };
                set.blocks(path, Overlap::Equal, whole).map_err(|error| error.hint(advice))?
            }
            Placement::Rows { axis } => self.rows(path, *axis)?,
            Placement::PerRank => self.stack(set.blocks(path, Overlap::Equal, whole)?, None),
            Placement::ById { ids, winner } => {
                let (index, shape) = self.by_id(path, ids, winner)?;
                placed.ids = Some(index);
                return Ok(shape);
            }
        };
        placed.coverage = Some(self.cover(path, &blocks)?);
        Ok(blocks.shape)
    }

    fn in_companion(&self, path: &str) -> Blocks {
        let part = self.parts.len() - 1;
        let shape = self.parts[part].dataset(path).map(|dataset| dataset.shape.clone()).unwrap_or_default();
        let piece = Piece::whole(part, &shape);
        let pieces = self.set.shared(Vec::from_iter((!piece.region.is_empty()).then_some(piece)));
        Blocks { shape, shape_is_stated: false, pieces, overlap: Overlap::Equal }
    }

    fn rows(&self, path: &str, axis: usize) -> Result<Blocks> {
        // Where no part has a row, one of them gives the shape.
        let model = self
            .set
            .holders(path)
            .min_by_key(|(_, _, dataset)| (dataset.is_empty(), std::cmp::Reverse(dataset.shape.len())));
        let mut offset = 0_i64;
        self.set.blocks(path, Overlap::Equal, |index, part, dataset| {
            if dataset.is_empty() && model.is_some_and(|model| model.0 != index) {
                return Ok(None);
            }
            let rows = dataset.shape.get(axis).ok_or_else(|| {
                part.fault(format_args!(
                    "{path} of shape {} has no axis {axis} to be joined along",
                    Shape(&dataset.shape)
                ))
            })?;
            let mut axes: crate::convention::Axes = smallvec![Axis::Whole; axis];
            axes.push(Axis::at(offset, None));
            offset = offset.saturating_add_unsigned(*rows);
            Ok(Some(axes))
        })
    }

    fn stack(&self, mut blocks: Blocks, source: Option<Arc<str>>) -> Blocks {
        let lift = |piece: &Piece| {
            let (mut piece, row) = (piece.clone(), self.rank_rows.of_part[piece.part]);
            piece.region.start.insert(0, row);
            piece.region.end.insert(0, row + 1);
            piece.skip.insert(0, 0);
            piece.source.clone_from(&source);
            piece
        };
        blocks.shape.insert(0, self.rank_rows.count);
        Blocks { pieces: self.set.shared(blocks.pieces.iter().map(lift).collect()), ..blocks }
    }

    fn by_id(&mut self, path: &str, ids: &str, winner: &Option<Winner>) -> Result<(Arc<IdIndex>, Dims)> {
        let key = (ids.to_owned(), winner.clone());
        if !self.indices.contains_key(&key) {
            self.indices.insert(key.clone(), Arc::new(IdIndex::new(self.set, ids, winner.as_ref())?));
        }
        let (index, Blocks { mut shape, pieces, .. }) = (self.indices[&key].clone(), self.rows(path, 0)?);
        let mut rows = vec![(0, 0); self.parts.len()];
        pieces.iter().for_each(|piece| rows[piece.part].0 = piece.region.length(0));
        index.parts.iter().for_each(|ids| rows[ids.part].1 = ids.places.len() as u64);
        if let Some((part, (rows, count))) = self.parts.iter().zip(rows).find(|(_, (rows, count))| rows != count) {
            return Err(part.fault(format_args!("{path} has {rows} rows, but {ids} has {count} ids")));
        }
        shape[0] = index.rows;
        Ok((index, shape))
    }

    pub fn cover(&mut self, what: &str, blocks: &Blocks) -> Result<Arc<Coverage>> {
        let key = (Arc::as_ptr(&blocks.pieces).addr(), blocks.shape.clone(), blocks.overlap);
        if let Some(known) = self.coverages.get(&key) {
            return Ok(known.clone());
        }
        let coverage = Coverage::new(blocks).ok_or_else(|| {
            Error::inconsistent(format_args!("the pieces of {what} overlap too irregularly to be a decomposition"))
        })?;
        Ok(self.coverages.entry(key).or_insert(Arc::new(coverage)).clone())
    }

    /// Checks that the pieces are of one type, and describes the whole. `first` stands in if there is no piece.
    fn merged_dataset(&self, path: &str, placed: &Placed, shape: Dims, first: &Dataset) -> Result<Dataset> {
        let holder = |(index, source): (usize, &str)| {
            let part = &self.parts[index];
            Ok((part, part.dataset(source).ok_or_else(|| part.fault(format_args!("there is no dataset {source}")))?))
        };
        let holders: Vec<(&Part, &Dataset)> = placed.sources(path).into_iter().map(holder).collect::<Result<_>>()?;
        let model = holders.first().map_or(first, |holder| holder.1);
        for &(part, dataset) in &holders {
            if !Arc::ptr_eq(&dataset.datatype, &model.datatype) && dataset.datatype != model.datatype {
                return Err(part.conflict(
                    format_args!("the type of {path}"),
                    &dataset.datatype,
                    holders[0].0,
                    &model.datatype,
                ));
            }
            if let Storage::Broken(cause) = &dataset.storage {
                return Err(Error::unreadable(&part.path, format_args!("{path}: {cause}")));
            }
        }
        let mut merged = Dataset {
            max_shape: None,
            shape,
            storage: Storage::Unallocated,
            null: model.null && !placed.is_stacked(),
            ..shallow(model)
        };
        if let Placement::Rebuilt(array) = &placed.placement
            && array.datatype != model.datatype
        {
            (merged.datatype, merged.committed, merged.creation) = (array.datatype.clone(), None, Arc::default());
        }
        if model.null && placed.is_stacked() {
            merged.shape[0] = 0;
        }
        // An axis that can grow in any part can in the whole. A finite limit holds only if the axis is not cut.
        let mut max_shape = merged.shape.clone();
        let others = self.set.holders(path).map(|holder| holder.2).chain([model]);
        for dataset in
            others.filter(|dataset| dataset.shape.len() + usize::from(placed.is_stacked()) == merged.shape.len())
        {
            let limits = dataset.max_shape.as_deref().unwrap_or_default().iter().zip(&dataset.shape).rev();
            for ((&limit, local), (max, global)) in limits.zip(max_shape.iter_mut().zip(&merged.shape).rev()) {
                *max = if limit == UNLIMITED || local == global { limit.max(*max) } else { *max };
            }
        }
        merged.max_shape = (max_shape != merged.shape).then(|| max_shape.as_slice().into());
        let fault = if merged.shape.len() > MOST_AXES {
            format!("would have more than {MOST_AXES} axes")
        } else if merged.bytes() > LARGEST_DATASET || merged.shape.iter().any(|&length| length > LARGEST_DATASET) {
            format!("would have the shape {}, which is beyond the limit of 1 PiB", Shape(&merged.shape))
        } else if let Some(reduction) = placed.coverage().and_then(|coverage| coverage.overlap.reduction())
            && reduction.for_type(&merged.datatype).is_none()
        {
            let verb = if reduction == Reduction::Sum { "summed" } else { "compared by size" };
            format!("is to be {verb}, which its type {} does not allow", merged.datatype)
        } else {
            return Ok(merged);
        };
        Err(holders.last().map_or(&self.parts[0], |holder| holder.0).fault(format_args!("{path} {fault}")))
    }
}

/// A copy without the table of chunks.
pub(super) fn shallow(dataset: &Dataset) -> Dataset {
    let Dataset { datatype, committed, shape, max_shape, null, creation, .. } = dataset;
    let (datatype, committed, shape, max_shape) =
        (datatype.clone(), committed.clone(), shape.clone(), max_shape.clone());
    Dataset {
        datatype,
        committed,
        shape,
        max_shape,
        null: *null,
        creation: creation.clone(),
        storage: Storage::Unallocated,
    }
}
