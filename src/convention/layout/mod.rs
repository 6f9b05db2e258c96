//! Where a code stores its placement: the generic attributes, as a layout file and then the flags change them.

mod file;
mod label;
mod source;

use std::borrow::Cow;

pub use file::SharedPlane;
use file::{LayoutFile, RuleKeys};
use itertools::Itertools;
use label::BlockLabel;
pub use source::{Location, NamePattern, NumberSource, Term};

use super::{Overlap, PlacementKind, Winner};
use crate::base::error::{Error, Result};
use crate::base::options::{AxisOrder, Options};
use crate::model::path::Globs;

pub const GHOST: &str = "ghost";
/// The attributes that name a dataset, where the others hold numbers.
pub const GLOBAL_IDS: &str = "global_ids";
pub const OWNER_RANKS: &str = "owner_ranks";
pub const GHOST_FLAGS: &str = "ghost_flags";

pub struct Layout {
    pub rank: NumberSource,
    pub nranks: NumberSource,
    pub step: NumberSource,
    /// The code adds to the same files, or overwrites them, for as long as it runs.
    pub parts_grow: bool,
    pub by_coordinates: bool,
    block_label: Option<BlockLabel>,
    pub drop_attributes: Globs,
    pub per_rank_attributes: Globs,
    /// The first that matches applies. The last is for all other datasets.
    pub rules: Vec<Rule>,
    /// The hash of the layout file, if there is one.
    pub hash: Option<u64>,
}

/// What the numbers of a rule's position are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PositionKind {
    /// An offset in cells.
    Offset,
    /// Coordinates in a process grid.
    GridCoords,
    /// The shape of a process grid, in which the rank gives the coordinates.
    ProcessGrid,
}

#[derive(Clone)]
pub struct Rule {
    globs: Globs,
    /// Without one, the marks nearest to the dataset decide.
    pub method: Option<PlacementKind>,
    pub position: NumberSource,
    pub position_kind: PositionKind,
    /// In C's order, the rank runs fastest along the axis that the process grid lists last.
    pub rank_order: AxisOrder,
    /// The axes of the process grid that the dataset has, as that lists them. Empty means all.
    pub grid_axes: Vec<usize>,
    pub global_shape: NumberSource,
    pub local_shape: NumberSource,
    pub ghost: NumberSource,
    pub keep_outer_ghosts: bool,
    pub offset_includes_ghost: bool,
    pub shared_plane: SharedPlane,
    pub index_base: u8,
    pub axis_order: AxisOrder,
    /// The decomposed axes. Empty means the leading ones.
    pub axes: Vec<usize>,
    pub concat_axis: NumberSource,
    /// Without these, the attributes name the datasets.
    pub global_ids: Option<String>,
    pub winner: Option<Winner>,
    /// The dataset whose rows the values count, from `index_base`.
    pub indices_into: Option<String>,
    pub no_index: Option<i64>,
}

impl Layout {
    pub fn new(options: &Options) -> Result<Self> {
        let (file, hash) = options.layout.as_deref().map(LayoutFile::read).transpose()?.unzip();
        let file = file.unwrap_or_default();
        let defaults = file.defaults.map(toml::Spanned::into_inner).unwrap_or_default();
        let others = Rule::generic().with(defaults).with(flags(options)?);
        let mut rules = file.datasets.into_iter().map(|keys| others.clone().with(keys.into_inner())).collect_vec();
        rules.push(others);
        Ok(Self {
            rank: file.rank.unwrap_or_else(|| NumberSource::by_default("rank")),
            nranks: file.nranks.unwrap_or_else(|| NumberSource::by_default("nranks")),
            step: file.step,
            parts_grow: file.parts_grow,
            by_coordinates: file.by_coordinates || options.by_coordinates,
            block_label: file.block_label,
            drop_attributes: file.drop_attributes,
            per_rank_attributes: file.per_rank_attributes,
            rules,
            hash,
        })
    }

    /// The index of the rule for an object of the parts.
    pub fn rule_for(&self, path: &str) -> usize {
        let merged = self.merged_path(path);
        self.rules.iter().position(|rule| rule.globs.cover(&merged)).unwrap_or(self.rules.len() - 1)
    }

    /// The text that tells one of a part's blocks from the others, if the path has any.
    pub fn label_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        Some(&path[self.block_label.as_ref()?.find(path)?])
    }

    /// The path without its block's label.
    pub fn merged_path<'a>(&self, path: &'a str) -> Cow<'a, str> {
        self.block_label.as_ref().map_or(path.into(), |label| label.remove(path))
    }
}

impl Rule {
    fn generic() -> Self {
        Self {
            globs: Globs::default(),
            method: None,
            position: NumberSource::by_default("global_offset"),
            position_kind: PositionKind::Offset,
            rank_order: AxisOrder::C,
            grid_axes: Vec::new(),
            global_shape: NumberSource::by_default("global_shape"),
            local_shape: NumberSource::default(),
            ghost: NumberSource::by_default(GHOST),
            keep_outer_ghosts: false,
            offset_includes_ghost: false,
            shared_plane: SharedPlane::All(false),
            index_base: 0,
            axis_order: AxisOrder::C,
            axes: Vec::new(),
            concat_axis: NumberSource::by_default("concat_axis"),
            global_ids: None,
            winner: None,
            indices_into: None,
            no_index: None,
        }
    }

    fn with(mut self, keys: RuleKeys) -> Self {
        macro_rules! replace {
            ($($key:ident),*) => { $(self.$key = keys.$key.unwrap_or(self.$key);)* };
        }
        replace!(global_shape, local_shape, ghost, offset_includes_ghost, shared_plane);
        replace!(index_base, axis_order, axes, concat_axis, keep_outer_ghosts, rank_order, grid_axes);
        (self.globs, self.method) = (keys.globs, keys.placement);
        (self.position, self.position_kind) = match (keys.global_offset, keys.grid_coords, keys.process_grid) {
            (Some(offset), ..) => (offset, PositionKind::Offset),
            (_, Some(coords), _) => (coords, PositionKind::GridCoords),
            (.., Some(shape)) => (shape, PositionKind::ProcessGrid),
            // The terms of a sum are whole, unless its own rule says where they lie.
            _ if self.reducing_overlap().is_some() => (NumberSource::default(), PositionKind::Offset),
            _ => (self.position, self.position_kind),
        };
        (self.indices_into, self.no_index) = (keys.indices_into, keys.no_index);
        self.global_ids = keys.global_ids.or(self.global_ids);
        self.winner = keys.owner_ranks.map(Winner::Owner).or(keys.ghost_flags.map(Winner::GhostFlag)).or(self.winner);
        self
    }

    /// Whether the position counts ranks of a process grid, not cells.
    pub fn is_on_grid(&self) -> bool {
        self.position_kind != PositionKind::Offset
    }

    /// Whether any of its numbers come from the dataset's own path.
    pub fn reads_dataset_path(&self) -> bool {
        let mut terms =
            self.per_part_sources().into_iter().chain([&self.global_shape]).flat_map(|source| &source.terms);
        terms.any(|term| matches!(term, Term::Named(name) if name.is_of_dataset))
    }

    /// `Some` for a sum, a minimum or a maximum.
    pub fn reducing_overlap(&self) -> Option<Overlap> {
        self.method?.reducing_overlap()
    }

    /// The sources that describe only a part, and would be wrong in the merged file.
    pub fn per_part_sources(&self) -> [&NumberSource; 4] {
        [&self.position, &self.local_shape, &self.ghost, &self.concat_axis]
    }

    pub fn places(&self) -> impl Iterator<Item = &Location> {
        self.per_part_sources()
            .into_iter()
            .chain([&self.global_shape])
            .flat_map(NumberSource::places)
            .map(|(place, _)| place)
    }
}

/// The first of the given flags that only the generic convention heeds.
pub fn own_flag(options: &Options) -> Option<&'static str> {
    let given = [
        ("--layout", options.layout.is_some()),
        ("--by-coordinates", options.by_coordinates),
        ("--offset-attr", options.offset_attr.is_some()),
        ("--shape-attr", options.shape_attr.is_some()),
        ("--ghost", !options.ghost.is_empty()),
        ("--keep-outer-ghosts", options.keep_outer_ghosts),
        ("--axes", !options.axes.is_empty()),
        ("--axis-order", options.axis_order.is_some()),
    ];
    given.into_iter().find(|flag| flag.1).map(|flag| flag.0)
}

fn flags(options: &Options) -> Result<RuleKeys> {
    let source = |flag: &str, text: &Option<String>| {
        let terms = text.as_ref().map(|text| text.split(',').map(str::parse).try_collect()).transpose();
        terms.map(|terms| terms.map(NumberSource::of)).map_err(|fault| Error::usage(format_args!("{flag}: {fault}")))
    };
    let layers = options.ghost.iter().map(|&layers| Term::Number(layers.try_into().unwrap_or(i64::MAX)));
    let keys = RuleKeys {
        global_offset: source("--offset-attr", &options.offset_attr)?,
        global_shape: source("--shape-attr", &options.shape_attr)?,
        ghost: (!options.ghost.is_empty()).then(|| NumberSource::of(layers.collect())),
        keep_outer_ghosts: options.keep_outer_ghosts.then_some(true),
        index_base: options.index_base,
        axis_order: options.axis_order,
        axes: (!options.axes.is_empty()).then(|| options.axes.clone()),
        ..RuleKeys::default()
    };
    keys.check(false).map_err(Error::usage)?;
    Ok(keys)
}
