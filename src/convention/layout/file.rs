//! The layout file. Users keep these beside their data, so a key never changes its meaning within a version.

use std::fmt;
use std::io::Read;
use std::path::Path;

use itertools::Itertools;
use serde::Deserialize;
use serde::de::{DeserializeOwned, Error as _};
use toml::{Spanned, Value};

use super::{BlockLabel, NumberSource};
use crate::base::error::{Error, Result};
use crate::base::options::AxisOrder;
use crate::convention::PlacementKind;
use crate::model::path::Globs;

const VERSION: i64 = 1;
const BUILT_IN: [(&str, &str); 1] = [("ipic3d", include_str!("../../../examples/layouts/ipic3d.toml"))];
const LARGEST_FILE: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LayoutFile {
    version: i64,
    pub rank: Option<NumberSource>,
    pub nranks: Option<NumberSource>,
    pub step: NumberSource,
    pub parts_grow: bool,
    pub by_coordinates: bool,
    pub block_label: Option<BlockLabel>,
    #[serde(deserialize_with = "globs")]
    pub drop_attributes: Globs,
    #[serde(deserialize_with = "globs")]
    pub per_rank_attributes: Globs,
    pub defaults: Option<Spanned<RuleKeys>>,
    pub datasets: Vec<Spanned<RuleKeys>>,
}

/// The keys of `[defaults]` and of each `[[datasets]]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of keys")]
pub struct RuleKeys {
    #[serde(rename = "match", deserialize_with = "globs")]
    pub globs: Globs,
    pub placement: Option<PlacementKind>,
    pub global_offset: Option<NumberSource>,
    pub grid_coords: Option<NumberSource>,
    pub process_grid: Option<NumberSource>,
    pub rank_order: Option<AxisOrder>,
    pub grid_axes: Option<Vec<usize>>,
    pub global_shape: Option<NumberSource>,
    pub local_shape: Option<NumberSource>,
    pub ghost: Option<NumberSource>,
    pub keep_outer_ghosts: Option<bool>,
    pub offset_includes_ghost: Option<bool>,
    pub shared_plane: Option<SharedPlane>,
    pub index_base: Option<u8>,
    pub axis_order: Option<AxisOrder>,
    pub axes: Option<Vec<usize>>,
    pub concat_axis: Option<NumberSource>,
    pub global_ids: Option<String>,
    pub owner_ranks: Option<String>,
    pub ghost_flags: Option<String>,
    pub indices_into: Option<String>,
    pub no_index: Option<i64>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected true, false, or a list with one of them for each axis")]
pub enum SharedPlane {
    All(bool),
    ByAxis(Vec<bool>),
}

impl LayoutFile {
    /// Also returns the hash of its text, since a pipe cannot be read again.
    pub fn read(path: &Path) -> Result<(Self, u64)> {
        let unreadable = |cause: &dyn fmt::Display| {
            Error::usage(format_args!("cannot read the layout {}: {cause}", path.display())).about(path)
        };
        let mut bytes = Vec::new();
        // The user's own file wins, but a run's folder may well be named after the code.
        if let Some((_, text)) = BUILT_IN.iter().find(|(name, _)| path.as_os_str() == *name && !path.is_file()) {
            bytes.extend(text.bytes());
        } else {
            let read = std::fs::File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
            let names = BUILT_IN.iter().map(|layout| layout.0).join(", ");
            read.map_err(|cause| unreadable(&cause).hint(format_args!("give a file, or a built-in layout: {names}")))?;
        }
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(unreadable(&"it is larger than 1 MiB"));
        }
        Self::parse(&bytes).map(|file| (file, xxhash_rust::xxh3::xxh3_64(&bytes))).map_err(|(at, cause)| {
            let line = 1 + bytes.iter().take(at).filter(|&&byte| byte == b'\n').count();
            Error::usage(format_args!("{}, line {line}: {cause:.500}", path.display())).about(path)
        })
    }

    /// A fault comes with its position in bytes.
    fn parse(bytes: &[u8]) -> Result<Self, (usize, String)> {
        #[derive(Deserialize)]
        struct Head {
            version: Option<Spanned<i64>>,
        }

        let text = str::from_utf8(bytes).map_err(|cause| {
            (cause.valid_up_to(), "this is not UTF-8 text, as TOML must be; save it as UTF-8".into())
        })?;
        // The version comes first: a later one may have keys that this one lacks.
        if let Some(version) = from_toml::<Head>(text)?.version.filter(|version| *version.get_ref() != VERSION) {
            let fault = format!("the layout has version {version}, but this h5stitch reads version {VERSION}");
            return Err((version.span().start, fault));
        }
        let file: Self = from_toml(text)?;
        if file.version != VERSION {
            return Err((0, format!("a layout begins with `version = {VERSION}`")));
        }
        let tables =
            file.defaults.iter().map(|keys| (keys, false)).chain(file.datasets.iter().map(|keys| (keys, true)));
        for (keys, is_rule) in tables {
            let (own, defaults) = (keys.get_ref(), file.defaults.as_ref().map(Spanned::get_ref));
            own.check(is_rule).map_err(|fault| (keys.span().start, fault))?;
            let inherits_grid = defaults.is_some_and(|defaults| defaults.process_grid.is_some())
                && own.global_offset.is_none()
                && own.grid_coords.is_none();
            let describes_grid = is_rule && (own.rank_order.is_some() || own.grid_axes.is_some());
            if describes_grid && own.process_grid.is_none() && !inherits_grid {
                return Err((keys.span().start, "`rank_order` and `grid_axes` need `process_grid`".into()));
            }
        }
        Ok(file)
    }
}

impl RuleKeys {
    pub fn check(&self, is_rule: bool) -> Result<(), String> {
        macro_rules! first_given {
            ($($key:ident),*) => { None$(.or(self.$key.as_ref().map(|_| stringify!($key))))* };
        }
        let position = first_given!(global_offset, grid_coords, process_grid);
        let of_blocks = position
            .or(first_given!(global_shape, local_shape, ghost, offset_includes_ghost, shared_plane))
            .or(first_given!(index_base).filter(|_| self.indices_into.is_none()))
            .or(first_given!(axis_order, axes, keep_outer_ghosts, rank_order, grid_axes));
        let (of_rows, of_ids) = (first_given!(concat_axis), first_given!(global_ids, owner_ranks, ghost_flags));
        let idle = match self.placement {
            None => None,
            Some(PlacementKind::Block) => of_rows.or(of_ids),
            Some(kind) if kind.reducing_overlap().is_some() && position.is_some() => of_rows.or(of_ids),
            Some(PlacementKind::Rows) => of_blocks.or(of_ids),
            Some(PlacementKind::ById) => of_blocks.or(of_rows),
            Some(_) => of_blocks.or(of_rows).or(of_ids),
        };
        let fault = if is_rule && (self.globs.is_empty() || self.placement.is_none()) {
            "each [[datasets]] needs `match` and `placement`"
        } else if !is_rule && (!self.globs.is_empty() || self.placement.is_some()) {
            "`match` and `placement` belong in [[datasets]], not in [defaults]"
        } else if let Some(key) = idle {
            return Err(format!("`{key}` has no meaning with the placement of this [[datasets]]"));
        } else if self.global_offset.is_some() && self.grid_coords.is_some() {
            "`global_offset` and `grid_coords` both give the position; keep one"
        } else if self.process_grid.is_some() && (self.global_offset.is_some() || self.grid_coords.is_some()) {
            "`process_grid` gives the position by itself, without `global_offset` or `grid_coords`"
        } else if self.grid_axes.as_ref().is_some_and(|axes| axes.is_empty() || !axes.iter().all_unique()) {
            "`grid_axes` must name at least one axis, and none twice"
        } else if self.owner_ranks.is_some() && self.ghost_flags.is_some() {
            "`owner_ranks` and `ghost_flags` both say which copy counts; keep one"
        } else if self.indices_into.is_some()
            && !matches!(self.placement, Some(PlacementKind::Rows | PlacementKind::ById | PlacementKind::Block))
        {
            "`indices_into` goes in a [[datasets]] whose placement is rows, by_id or block"
        } else if self.no_index.is_some() && self.indices_into.is_none() {
            "`no_index` needs `indices_into`"
        } else if self.index_base.is_some_and(|base| base > 1) {
            "`index_base` is 0 or 1"
        } else if self.axes.as_ref().is_some_and(|axes| axes.is_empty() || !axes.iter().all_unique()) {
            "the list of axes must name at least one, and none twice"
        } else {
            return Ok(());
        };
        Err(fault.into())
    }
}

fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T, (usize, String)> {
    toml::from_str(text).map_err(|error| {
        (error.span().map_or(0, |span| span.start), error.message().replacen("unknown field", "unknown key", 1))
    })
}

/// One glob, or a list of them.
fn globs<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Globs, D::Error> {
    let value = Value::deserialize(from)?;
    let list = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
    let texts: Option<Vec<&str>> = list.iter().map(Value::as_str).collect();
    Globs::new(&texts.ok_or_else(|| D::Error::custom("expected a glob in quotes, or a list of them"))?)
        .map_err(D::Error::custom)
}
