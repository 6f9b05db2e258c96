//! Renumbers the datasets that hold indices into another's rows, such as the connectivity of a mesh.

use std::sync::Arc;

use super::{Coverage, Placed, placed};
use crate::base::error::{Error, Result};
use crate::convention::{IdIndex, IndexTarget, Indices, Recipe};
use crate::model::{Dataset, IntegerType, Part, Region, Tree};

/// Gives each dataset of indices its [`Renumbering`], once all datasets are placed.
pub fn renumber(recipe: &Recipe, parts: &[Part], tree: &Tree, all: &mut [Placed]) -> Result<()> {
    for at in 0..all.len() {
        let (path, dataset) = (&tree.paths[all[at].object], all[at].dataset_in(tree));
        // An array by rank keeps each rank's own numbers.
        let Some(indices) = recipe.indices.get(path).filter(|_| !dataset.is_empty() && !all[at].is_stacked()) else {
            continue;
        };
        let holder = &parts[all[at].sources(path).first().map_or(0, |source| source.0)];
        let target = match &indices.into {
            IndexTarget::Order(order) => MergedRows::ById(order.clone()),
            IndexTarget::Dataset(target) => match placed::find(tree, all, target) {
                Some(placed) => MergedRows::of(placed, target, parts).ok_or_else(|| {
                    holder.fault(format_args!("{path} holds indices into {target}, which is not merged as rows"))
                })?,
                None if holder.dataset(target).is_some() => {
                    let error = Error::usage(format_args!("{path} holds indices into {target}, which is left out"));
                    return Err(error.hint("keep both, or leave out both"));
                }
                None => return Err(holder.fault(format_args!("{path} holds indices into {target}, which is missing"))),
            },
        };
        all[at].renumbering = Some(Renumbering::new(indices, target, path, dataset, holder)?);
    }
    Ok(())
}

/// Turns the indices in a part's dataset into those of the merged file.
pub struct Renumbering {
    /// What the indices point into, for messages.
    target_name: String,
    target: MergedRows,
    integer: IntegerType,
    base: u64,
    no_index: Option<i128>,
    /// Whether each row starts with the number of its indices, so that only whole rows can be renumbered.
    pub rows_are_counted: bool,
}

/// Where each part's rows of a dataset are in the merged file.
enum MergedRows {
    ById(Arc<IdIndex>),
    /// By the part's index.
    Shifted {
        parts: Vec<Shift>,
        rows: u64,
    },
}

/// The part's rows `first..end` are the merged rows from `to` on. A block's ghost rows count, if they are in the domain.
#[derive(Clone, Copy, Default)]
struct Shift {
    first: u64,
    end: u64,
    to: u64,
}

impl MergedRows {
    /// `None` unless each part has whole rows of the dataset, which is at `path`.
    fn of(placed: &Placed, path: &str, parts: &[Part]) -> Option<Self> {
        match &placed.ids {
            Some(index) => Some(Self::ById(index.clone())),
            None if placed.is_stacked() => None,
            None => Self::of_blocks(placed.coverage()?, placed.row_axis(), path, parts),
        }
    }

    fn of_blocks(blocks: &Coverage, axis: usize, path: &str, parts: &[Part]) -> Option<Self> {
        let (rows, whole) = (*blocks.shape.get(axis)?, Region::whole(&blocks.shape));
        let mut shifts = vec![Shift::default(); parts.len()];
        for piece in blocks.pieces.iter() {
            let stored = *parts[piece.part].dataset(piece.source_path(path))?.shape.get(axis)?;
            if piece.region.with_axis(axis, 0, rows) != whole || shifts[piece.part].end > 0 {
                return None;
            }
            let (start, skip) = (piece.region.start[axis], piece.skip[axis]);
            let (first, to) = (skip.saturating_sub(start), start.saturating_sub(skip));
            shifts[piece.part] = Shift { first, end: stored.min(first + rows - to), to };
        }
        Some(Self::Shifted { parts: shifts, rows })
    }

    fn count(&self) -> u64 {
        match self {
            Self::ById(index) => index.rows,
            Self::Shifted { rows, .. } => *rows,
        }
    }
}

impl Renumbering {
    /// For the merged dataset at `path`. `holder` is the part to blame if its type cannot hold the indices.
    fn new(indices: &Indices, target: MergedRows, path: &str, dataset: &Dataset, holder: &Part) -> Result<Self> {
        let (target_name, datatype, base) =
            (indices.into.name().to_owned(), &dataset.datatype, u64::from(indices.base));
        let fault = |cause: String| holder.fault(format_args!("{path} holds indices into {target_name}, but {cause}"));
        let integer =
            IntegerType::of(datatype).ok_or_else(|| fault(format!("its type is {datatype}, not an integer")))?;
        if indices.rows_are_counted && dataset.shape.len() != 2 {
            return Err(fault(format!("it has {} axes instead of a row for each cell", dataset.shape.len())));
        }
        let (rows, no_index) = (target.count(), indices.no_index);
        if rows + base > integer.largest().saturating_add(1) {
            let error = fault(format!("its type {datatype} cannot count the {rows} merged rows"));
            return Err(error.hint("have the code write wider integers"));
        }
        if let Some(mark) = no_index.filter(|mark| (base.into()..i128::from(rows + base)).contains(mark)) {
            return Err(fault(format!("{mark}, which stands for no index, is also one of the {rows} merged rows")));
        }
        Ok(Self { target_name, target, integer, base, no_index, rows_are_counted: indices.rows_are_counted })
    }

    /// Renumbers the cells `region` of the dataset at `path` in a part, which has this index in the set.
    pub fn apply(&self, index: usize, part: &Part, path: &str, region: &Region, cells: &mut [u8]) -> Result<()> {
        let (outcome, valid) = match &self.target {
            MergedRows::ById(ids) => {
                let places = ids.places_of(index);
                (self.replace(region, cells, |row| Some(places.get(row as usize)?.row())), 0..places.len() as u64)
            }
            MergedRows::Shifted { parts, .. } => {
                let Shift { first, end, to } = parts[index];
                (self.replace(region, cells, |row| (first..end).contains(&row).then(|| row - first + to)), first..end)
            }
        };
        outcome.map_err(|(position, value)| {
            let (cell, target) = (region.cell_at(position as u64), &self.target_name);
            if self.rows_are_counted && cell.last() == Some(&0) {
                return part.fault(format_args!("{path}{cell:?} counts {value} indices, which its row cannot hold"));
            }
            let rows = match valid.is_empty() {
                true => format!("the part has no row of {target}"),
                false => {
                    format!("its rows of {target} are {} to {}", valid.start + self.base, valid.end - 1 + self.base)
                }
            };
            let error = part.fault(format_args!("the index {value} in {path}{cell:?} is out of range: {rows}"));
            error.hint(format_args!("indices must count the part's own rows, from {}", self.base))
        })
    }

    /// Fails with the position and the value of the first cell that is out of range.
    fn replace(
        &self,
        region: &Region,
        cells: &mut [u8],
        merged_row: impl Fn(u64) -> Option<u64>,
    ) -> Result<(), (usize, i128)> {
        let (integer, size) = (self.integer, self.integer.size);
        let (base, no_index) = (self.base, self.no_index);
        let merged = |value: i128| match u64::try_from(value - i128::from(base)).ok().and_then(&merged_row) {
            Some(row) => Ok(Some(row + base)),
            None if Some(value) == no_index => Ok(None),
            None => Err(value),
        };
        let replace_all = |first: usize, cells: &mut [u8]| {
            integer.try_replace(cells, merged).map_err(|(position, value)| (first + position, value))
        };
        if !self.rows_are_counted {
            return replace_all(0, cells);
        }
        let width = region.length(region.axes() - 1) as usize;
        cells.chunks_exact_mut(width * size).enumerate().try_for_each(|(number, row)| {
            let (count, indices) = row.split_at_mut(size);
            let count = integer.first(count).unwrap_or(0);
            let used = usize::try_from(count).ok().filter(|&used| used < width).ok_or((number * width, count))?;
            replace_all(number * width + 1, &mut indices[..used * size])
        })
    }
}
