//! Narrows a plan to one rank's share of the global arrays, so that the engine writes that part as it would a merged
//! file.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::placed::shallow;
use super::{Coverage, Placed, Plan};
use crate::base::error::{Error, Result};
use crate::base::workers::Budget;
use crate::convention::cutting::Share;
use crate::convention::{Blocks, Overlap, Piece, Placement};
use crate::model::{
    Attribute, Dataset, Dimensions, HashMap, Kind, Object, PROVENANCE, Part, Region, Storage, Tree, UNLIMITED,
};

/// By the index of a part and the path of a dataset, the cells that are read from it.
type Reads<'a> = BTreeMap<usize, HashMap<&'a str, Vec<Region>>>;

impl Plan {
    /// Copies of a replicated dataset are not compared, since every window would compare them again. No dataset may be
    /// placed by id or renumbered.
    pub fn window(&self, share: &Share, budget: Budget) -> Result<Self> {
        let (mut tree, mut reads, mut narrowed) = (self.tree_of(share), Reads::new(), Vec::new());
        for placed in &self.placed {
            let path = self.path(placed);
            let Some(object) = tree.paths.get_index_of(path) else { continue };
            let window = share.window(&self.tree, path);
            let is_replaced = share.values.contains_key(path) || share.zeroed.contains(path);
            let coverage = placed.coverage().filter(|_| !is_replaced);
            let touching = match coverage {
                Some(coverage) if placed.is_replicated() => Vec::from_iter(
                    coverage.pieces.first().and_then(|piece| Some((piece, piece.region.intersection(&window)?))),
                ),
                _ => coverage.map(|coverage| coverage.touching(&window)).unwrap_or_default(),
            };
            for (piece, cells) in &touching {
                let regions = reads.entry(piece.part).or_default().entry(piece.source_path(path)).or_default();
                regions.push(placed.in_part(piece, cells));
            }
            narrowed.push((placed, object, window, touching));
        }
        let new_index: HashMap<usize, usize> = reads.keys().copied().zip(0..).collect();
        let mut all = Vec::new();
        for (placed, object, window, touching) in narrowed {
            let (path, origin) = (self.path(placed), Region::whole(&window.shape()).start);
            let Kind::Dataset(dataset) = &mut tree.objects[object].kind else { continue };
            resize(dataset, &window);
            let mut own = Placed::zeros(object, dataset);
            if let Some(values) = share.values.get(path) {
                if values.datatype != dataset.datatype {
                    return Err(Error::inconsistent(format_args!(
                        "{path} of type {} cannot hold {values}",
                        dataset.datatype
                    )));
                }
                own.rebuild(values.clone());
            } else if let Placement::Rebuilt(values) = &placed.placement {
                own.rebuild(values.cells_in(&window));
                own.reverses_bytes = placed.reverses_bytes;
            } else if let Some(coverage) = placed.coverage().filter(|_| !share.zeroed.contains(path)) {
                let pieces = touching.into_iter().map(|(piece, cells)| Piece {
                    part: new_index[&piece.part],
                    source: piece.source.clone(),
                    region: cells.moved(&window.start, &origin),
                    skip: cells.moved(&piece.region.start, &piece.skip).start,
                });
                let blocks = Blocks {
                    shape: window.shape(),
                    shape_is_stated: true,
                    pieces: pieces.collect(),
                    overlap: coverage.overlap,
                };
                own.coverage = Some(cover(&blocks)?);
                own.placement = if placed.is_stacked() { Placement::PerRank } else { Placement::Blocks(blocks) };
                (own.hole_fill, own.reverses_bytes) = (placed.hole_fill.clone(), placed.reverses_bytes);
            }
            all.push(own);
        }
        let parts = reads.iter().map(|(&part, reads)| pruned(&self.parts[part], reads)).collect_vec();
        Ok(Self {
            ranks: (0..parts.len() as u64).collect(),
            parts,
            tree,
            placed: all,
            budget,
            ..self.without_contents()
        })
    }

    /// The tree with the objects, attributes and dimensions of a share. The datasets still have their whole shapes.
    fn tree_of(&self, share: &Share) -> Tree {
        let kept = self.tree.entries().filter(|(path, _)| !share.omitted.contains(*path));
        let (paths, objects) = kept.map(|(path, object)| (path.to_owned(), object.clone())).unzip();
        let mut dimensions = Dimensions::clone(&self.tree.dimensions);
        dimensions.defined.retain(|name, _| !share.omitted.contains(name));
        dimensions.of_variable.retain(|path, _| !share.omitted.contains(path));
        for (name, dimension) in &mut dimensions.defined {
            dimension.length = share.dimensions.get(name).map_or(dimension.length, |own| own.end - own.start);
        }
        let mut tree = with_objects(&self.tree, objects);
        (tree.paths, tree.dimensions) = (Arc::new(paths), Arc::new(dimensions));
        let no_provenance = ("/".into(), PROVENANCE.into(), None);
        for (object, name, value) in share.attributes.iter().chain([&no_provenance]) {
            let Some(object) = tree.paths.get_index_of(object).map(|index| &mut tree.objects[index]) else { continue };
            let mut attributes = object.attributes.to_vec();
            let place = attributes.iter().position(|old| old.name == *name);
            let new = value.clone().map(|value| Attribute { name: name.clone(), value: value.into(), committed: None });
            attributes.splice(place.map_or(attributes.len()..attributes.len(), |at| at..at + 1), new);
            object.attributes = attributes.into();
        }
        tree
    }

    fn without_contents(&self) -> Self {
        Self {
            convention: self.convention,
            parts: Vec::new(),
            ranks: Vec::new(),
            tree: with_objects(&self.tree, Vec::new()),
            placed: Vec::new(),
            domain: None,
            step: None,
            differing: BTreeMap::new(),
            proved: self.proved,
            positions_need_all_parts: false,
            code_gives_no_proof: false,
            missing: Default::default(),
            shortfall: None,
            deletion_refusal: None,
            warnings: Vec::new(),
            notes: Vec::new(),
            dropped: Vec::new(),
            unfilled_coordinates: HashMap::default(),
            advice_on_overlap: self.advice_on_overlap,
            budget: self.budget,
        }
    }

    /// Takes some datasets from a file that holds their cells contiguously and in the byte order of the output. Each
    /// is given by its index in [`Self::placed`], with its offset. The file's tree is ignored.
    pub fn read_from(&mut self, mut file: Part, datasets: &[(usize, u64)]) -> Result<()> {
        file.tree = self.tree.clone();
        for &(index, offset) in datasets {
            let placed = &mut self.placed[index];
            let Kind::Dataset(dataset) = &mut file.tree.objects[placed.object].kind else { continue };
            (dataset.storage, dataset.creation) = (Storage::Contiguous(offset), Arc::default());
            let pieces = Vec::from_iter((!dataset.is_empty()).then(|| Piece::whole(self.parts.len(), &dataset.shape)));
            let blocks = Blocks {
                shape: dataset.shape.clone(),
                shape_is_stated: true,
                pieces: pieces.into(),
                overlap: Overlap::Equal,
            };
            *placed = Placed { coverage: Some(cover(&blocks)?), ..Placed::zeros(placed.object, dataset) };
        }
        self.parts.push(file);
        Ok(())
    }
}

fn cover(blocks: &Blocks) -> Result<Arc<Coverage>> {
    Coverage::new(blocks).map(Arc::new).ok_or_else(|| Error::internal("the pieces of a window overlap irregularly"))
}

/// A finite limit holds only on an axis that is not cut.
fn resize(dataset: &mut Dataset, window: &Region) {
    for (axis, limit) in dataset.max_shape.iter_mut().flatten().enumerate() {
        if *limit != UNLIMITED && window.length(axis) != dataset.shape[axis] {
            *limit = window.length(axis);
        }
    }
    dataset.shape = window.shape();
}

fn with_objects(tree: &Tree, objects: Vec<Object>) -> Tree {
    let Tree { user_block, paths, dimensions, .. } = tree;
    Tree { user_block: user_block.clone(), paths: paths.clone(), dimensions: dimensions.clone(), objects, ..*tree }
}

/// A copy of a part that lists only the chunks that are read, so that a window costs no more than its own cells.
fn pruned(part: &Part, reads: &HashMap<&str, Vec<Region>>) -> Part {
    let prune = |(path, object): (&str, &Object)| {
        let Some(dataset) = object.dataset() else { return object.clone() };
        let (Storage::Chunks(chunks), Some(shape)) = (&dataset.storage, &dataset.creation.chunk) else {
            return object.clone();
        };
        let regions = reads.get(path).map_or(&[][..], Vec::as_slice);
        let touched = regions.iter().map(|cells| cells.on_grid(shape).cells()).fold(0, u64::saturating_add);
        if touched >= chunks.len() as u64 {
            return object.clone();
        }
        let boxes = regions.iter().flat_map(|cells| cells.grid_boxes(shape));
        let listed = boxes.filter_map(|chunk| dataset.stored_chunk(&chunk.start).copied());
        let storage = Storage::Chunks(listed.sorted_by_key(|chunk| chunk.index).dedup().collect());
        let (attributes, comment) = (object.attributes.clone(), object.comment.clone());
        Object { kind: Kind::Dataset(Dataset { storage, ..shallow(dataset) }), attributes, comment, ..*object }
    };
    Part { path: part.path.clone(), stamp: part.stamp, tree: with_objects(part, part.entries().map(prune).collect()) }
}
