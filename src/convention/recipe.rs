//! A convention's answer: all that the later stages know about the code that wrote the parts.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{IndexTarget, Indices, OrderedRows, Outline};
use crate::model::sum::Reduction;
use crate::model::{Array, Dims, HashMap, IndexMap, IndexSet, Region};

#[derive(Debug, Default)]
pub struct Recipe {
    /// By the object's path. A dataset that is not listed is replicated.
    pub placements: HashMap<String, Placement>,
    /// Further datasets, each with the path of the parts' dataset whose copies it stacks by rank.
    pub stacks: IndexMap<String, String>,
    /// By the dataset's path, those whose values are renumbered.
    pub indices: HashMap<String, Indices>,
    /// The merged file's objects and dimensions, if they are not the union of the parts'.
    pub outline: Option<Outline>,
    /// By the object's path, then the attribute's name. An attribute that is not listed must agree between parts,
    /// unless it is text.
    pub edits: HashMap<String, Vec<(String, Edit)>>,
    /// The merged lengths of the dimensions that the convention cuts, even if no variable lies on them.
    pub dimension_lengths: HashMap<String, u64>,
    /// By the object's path, the objects without which a reader cannot use it. `--include` keeps them, with all that
    /// they contain. What the root needs is always kept.
    pub needs: HashMap<String, Vec<String>>,
    pub evidence: Evidence,
    /// How the merged file differs from the parts on purpose, where the placements do not show it.
    pub notes: Vec<String>,
    /// What may be wrong although the set can be merged, each with the objects of which it is said.
    pub warnings: IndexMap<&'static str, IndexSet<String>>,
    /// Advice to print if the set turns out incomplete.
    pub advice_on_loss: Option<String>,
    /// Advice to print if two blocks disagree about a cell that both own.
    pub advice_on_overlap: Option<&'static str>,
    /// The step or time of the dump, for display.
    pub step: Option<String>,
}

/// What a convention knows about whether the set is whole. It only reports: the plan judges.
#[derive(Debug, Default)]
pub struct Evidence {
    /// How the ranks divide the grid, where no dataset shows it. It must be covered as a dataset must.
    pub domain: Option<Blocks>,
    /// The ranks' cells, where no two may share one, since rows or sums would then hold its contents twice.
    pub exclusive: Option<Blocks>,
    /// The number of ranks, where something other than a part's [identity](super::Identity) gives it.
    pub rank_count: Option<u64>,
    /// The datasets of rows, in rank order or by id, whose whole length the parts state.
    pub row_counts: Vec<RowCount>,
    /// A sign that something is lost, besides rank numbers and holes, as a clause: "the parts hold 7 of 9 particles".
    pub loss: Option<String>,
    /// A rank without cells writes no file, though a stated count may include it.
    pub idle_ranks_write_no_file: bool,
    /// A rank without rows writes no file, so the numbers may skip any rank, and dumps differ in their number of parts.
    pub ranks_without_rows_write_no_file: bool,
    /// The code never states a count or a size in such files, so a sound run has them unproved.
    pub code_gives_no_proof: bool,
    /// The first part may be number 1.
    pub ranks_count_from_one: bool,
    /// The code may leave out the tiles that are all land.
    pub omits_land: bool,
    /// The tiles that are left out keep their numbers, so a gap in the ranks does not show which part is lost.
    pub ranks_skip_land: bool,
    /// The first part is always number 1.
    pub has_no_rank_zero: bool,
    /// The convention has itself checked that each part has the datasets that it should have.
    pub checks_own_datasets: bool,
    /// Blocks are placed by the numbers of their ranks, so those must be known.
    pub places_by_rank: bool,
    /// A block's position depends on the other parts, so a few parts by themselves would be placed elsewhere.
    pub positions_need_all_parts: bool,
    /// Unless the parts state their ranks, nothing in them tells ranks from the steps of one rank.
    pub rows_may_be_steps: bool,
}

impl Evidence {
    /// Only the first loss is kept.
    pub fn report_loss(&mut self, clause: impl std::fmt::Display) {
        self.loss.get_or_insert_with(|| clause.to_string());
    }
}

#[derive(Debug)]
pub struct RowCount {
    pub path: String,
    pub axis: usize,
    pub rows: u64,
}

impl Recipe {
    pub fn place(&mut self, path: &str, placement: Placement) {
        self.placements.insert(path.to_owned(), placement);
    }

    /// Adds a dataset beside `path` that holds every rank's copy of it.
    pub fn keep_by_rank(&mut self, set: &super::Set, path: &str) {
        let mut stack = format!("{path}_by_rank");
        while set.objects.of(&stack).next().is_some() {
            stack.push('_');
        }
        self.notes.push(format!("{path} differs by rank: it has the first rank's values, and {stack} has all"));
        self.place(&stack, Placement::PerRank);
        self.need(path, &stack);
        self.stacks.insert(stack, path.to_owned());
    }

    /// The path in the parts of the dataset that a merged one is made from.
    pub fn source_of<'a>(&'a self, path: &'a str) -> &'a str {
        self.stacks.get(path).map_or(path, String::as_str)
    }

    pub fn hold_indices(&mut self, path: &str, indices: Indices) {
        if let IndexTarget::Dataset(target) = &indices.into {
            self.need(path, target);
        }
        self.indices.insert(path.to_owned(), indices);
    }

    pub fn warn(&mut self, object: &str, warning: &'static str) {
        self.warnings.entry(warning).or_default().insert(object.to_owned());
    }

    pub fn need(&mut self, object: &str, needed: &str) {
        self.needs.entry(object.to_owned()).or_default().push(needed.to_owned());
    }

    /// A later edit of an attribute replaces an earlier one.
    pub fn edit(&mut self, object: &str, attribute: &str, edit: Edit) {
        let edits = self.edits.entry(object.to_owned()).or_default();
        edits.retain(|(name, _)| name != attribute);
        edits.push((attribute.to_owned(), edit));
    }

    pub fn drop_attributes(&mut self, object: &str, names: &[&str]) {
        names.iter().for_each(|name| self.edit(object, name, Edit::Drop));
    }
}

/// How the pieces of a dataset make the whole. Conventions choose it, and the plan and the engine carry it out.
#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    /// Whole in each part that has it. The copies must be equal.
    Replicated,
    Blocks(Blocks),
    /// Joined along this axis in rank order.
    Rows {
        axis: usize,
    },
    /// Rows sorted by the ids in the dataset at this path, each id once.
    ById {
        ids: String,
        winner: Option<Winner>,
    },
    /// Rows in an order that the convention has worked out.
    Ordered(OrderedRows),
    /// Stacked in rank order along a new first axis.
    PerRank,
    /// These values replace those of the parts.
    Rebuilt(Array),
    /// Left out, with all that it contains, because it only describes the decomposition.
    Drop,
}

/// The name of a placement, as layout files and inspections spell it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PlacementKind {
    /// Each piece at its offset, less its ghosts.
    Block,
    /// Joined in rank order.
    Rows,
    /// Rows sorted by id, each id once.
    ById,
    /// Added up.
    Sum,
    /// The least of the pieces' values for each cell.
    Min,
    /// The greatest of them.
    Max,
    /// The same in every part.
    Replicated,
    /// Stacked by rank along a new axis.
    PerRank,
    /// Left out.
    Drop,
    /// Worked out anew, since it describes the decomposition.
    #[serde(skip_deserializing)]
    Rebuilt,
}

impl PlacementKind {
    /// For a sum, a minimum or a maximum, what its overlaps mean.
    pub(crate) fn reducing_overlap(self) -> Option<Overlap> {
        match self {
            Self::Sum => Some(Overlap::Sum),
            Self::Min => Some(Overlap::Min),
            Self::Max => Some(Overlap::Max),
            _ => None,
        }
    }
}

impl Placement {
    pub fn kind(&self) -> PlacementKind {
        match self {
            Self::Blocks(Blocks { overlap: Overlap::Sum, .. }) => PlacementKind::Sum,
            Self::Blocks(Blocks { overlap: Overlap::Min, .. }) => PlacementKind::Min,
            Self::Blocks(Blocks { overlap: Overlap::Max, .. }) => PlacementKind::Max,
            Self::Blocks(_) => PlacementKind::Block,
            Self::Rows { .. } => PlacementKind::Rows,
            Self::ById { .. } | Self::Ordered(_) => PlacementKind::ById,
            Self::Replicated => PlacementKind::Replicated,
            Self::PerRank => PlacementKind::PerRank,
            Self::Rebuilt(_) => PlacementKind::Rebuilt,
            Self::Drop => PlacementKind::Drop,
        }
    }
}

/// The dataset that says which copy of an id counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Winner {
    /// Holds the rank that owns each row.
    Owner(String),
    /// Is not zero for each row that is a ghost.
    GhostFlag(String),
}

/// Pieces at known offsets. [`Set::blocks`](super::Set::blocks) builds and checks them.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocks {
    pub shape: Dims,
    /// Whether the parts state the shape. If not, it is the pieces' bounding box, and may hide a lost part.
    pub shape_is_stated: bool,
    /// In rank order, without the empty ones.
    pub pieces: Arc<[Piece]>,
    pub overlap: Overlap,
}

/// The cells of a dataset that one part owns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Piece {
    /// An index into the set's parts.
    pub part: usize,
    /// The path of the part's dataset that holds the cells. `None` stands for the merged dataset's own path, so that
    /// all datasets which are cut alike can share one list of pieces.
    pub source: Option<Arc<str>>,
    /// The cells, in the global array.
    pub region: Region,
    /// Where the first of them is in the part's dataset.
    pub skip: Dims,
}

impl Piece {
    /// All cells of a part's dataset, at the origin.
    pub fn whole(part: usize, shape: &[u64]) -> Self {
        Self { part, source: None, region: Region::whole(shape), skip: smallvec::smallvec![0; shape.len()] }
    }

    pub fn source_path<'a>(&'a self, merged_path: &'a str) -> &'a str {
        self.source.as_deref().unwrap_or(merged_path)
    }
}

/// What it means when pieces own the same cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Overlap {
    /// They must hold the same bits.
    Equal,
    /// Where a piece's last plane is another's first, the piece that starts there wins. Otherwise as `Equal`.
    SharedPlane,
    /// They are added in rank order, onto zeros. Cells that no piece owns are zeros, not holes.
    Sum,
    /// The least value counts. Otherwise as `Sum`.
    Min,
    /// The greatest value counts. Otherwise as `Sum`.
    Max,
}

impl Overlap {
    pub fn reduction(self) -> Option<Reduction> {
        match self {
            Self::Equal | Self::SharedPlane => None,
            Self::Sum => Some(Reduction::Sum),
            Self::Min => Some(Reduction::Min),
            Self::Max => Some(Reduction::Max),
        }
    }

    /// Whether a cell's value is computed from all its pieces, and not copied from one.
    pub fn is_reduced(self) -> bool {
        self.reduction().is_some()
    }
}

#[derive(Clone, Debug)]
pub enum Edit {
    Drop,
    /// Replaces the attribute in its place, or adds it.
    Set(Array),
    /// Known to differ by rank: the lowest rank's value is kept, and the others are recorded in the provenance.
    Lowest,
    /// Kept as an array by rank.
    PerRank,
}
