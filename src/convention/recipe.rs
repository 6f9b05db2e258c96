//! A convention's answer: all that the later stages know about the code that wrote the parts.

use std::sync::Arc;

use crate::model::{Array, Dims, HashMap, Region};

#[derive(Debug, Default)]
pub struct Recipe {
    /// By the object's path. A dataset that is not listed is replicated.
    pub placements: HashMap<String, Placement>,
    /// By the object's path, then the attribute's name. An attribute that is not listed must agree between parts,
    /// unless it is text.
    pub edits: HashMap<String, Vec<(String, Edit)>>,
    /// By the dataset's path: the one element that holes take, in the dataset's type, if not its own fill value.
    pub fills: HashMap<String, Array>,
    /// How the ranks divide the grid, where no dataset shows it. It must be covered as a dataset must.
    pub domain: Option<Blocks>,
    /// The ranks' cells, where no two may share one, since rows or sums would then hold its contents twice.
    pub exclusive: Option<Blocks>,
    /// The convention vouches that every part is here, as with masked land: holes are expected, and take the fill value.
    pub masked: bool,
    /// A rank without cells writes no file, so a number skipped between two ranks is a loss only if it leaves a hole.
    pub idle_ranks_are_absent: bool,
    /// Evidence that a part is lost, besides rank numbers and holes, as a clause: "the parts hold 7 of 9 particles".
    pub shortfall: Option<String>,
    /// The datasets of rows, in rank order or by id, whose whole length the parts state.
    pub row_counts: Vec<RowCount>,
    /// Advice to print if the set turns out incomplete.
    pub advice: Option<String>,
    /// The step or time of the dump, for display.
    pub step: Option<String>,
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
    /// Stacked in rank order along a new first axis.
    PerRank,
    /// These values replace those of the parts.
    Rebuilt(Array),
    /// Left out, with all that it contains, because it only describes the decomposition.
    Drop,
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
    /// The cells, in the global array.
    pub region: Region,
    /// Where the first of them is in the part's dataset.
    pub skip: Dims,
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
