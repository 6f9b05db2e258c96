//! Works out which datasets lie on the grid that one reading of the positions gives, and with which keys.

use std::fmt::Write;

use itertools::{Itertools, iproduct};

use super::DraftInput;
use super::text::{list, quoted};
use crate::base::error::Result;
use crate::base::options::AxisOrder;
use crate::convention::generic::tiling::{self, IntegerAttribute, OffsetGuess};
use crate::model::{Dataset, IndexMap, IndexSet, path};

/// More readings than this would not help the user to choose.
const MOST_READINGS: usize = 4;

/// A part's position and its number of cells, on each axis of the grid.
type Tile = [(i64, i64)];

/// One way in which numbers in the parts place a dataset. Its lists follow the dataset's axes.
pub struct Reading<'a> {
    pub guess: OffsetGuess<'a>,
    /// The attributes that state the global shape: one array, or a number per axis.
    stated_shape: Vec<&'a IntegerAttribute<'a>>,
    /// The [`Tile`] of each part that has cells.
    tiles: Vec<Option<Vec<(i64, i64)>>>,
}

/// An axis of the grid, as one dataset lies along it.
#[derive(Clone, Copy)]
struct FittedAxis {
    of_grid: usize,
    of_dataset: usize,
    /// The layers beyond the tile's cells: its ghosts on both sides, and a shared plane if the number is odd.
    excess: i64,
    /// Only the last tile has the plane that ends the domain.
    has_last_plane: bool,
}

impl<'a> Reading<'a> {
    /// The different ways in which the pieces of `sample` fit together.
    pub fn all(
        survey: &DraftInput<'a>,
        sample: &'a str,
        differing: &'a [IntegerAttribute<'a>],
        constant: &'a [IntegerAttribute<'a>],
        is_on_grid: bool,
    ) -> Vec<Self> {
        let pieces = survey.pieces(sample);
        let read = |guess: OffsetGuess<'a>| {
            let tile = |(part, piece): (usize, &Option<&Dataset>)| {
                let cells = guess.axes.iter().map(|&axis| Some(piece.as_ref()?.shape[axis] as i64 - guess.excess));
                let position = tiling::position(&guess.offsets, guess.order, part)?;
                position.into_iter().zip(cells).map(|(at, cells)| Some((at, cells?))).collect()
            };
            let tiles = pieces.iter().enumerate().map(tile).collect();
            Self { stated_shape: stated_shape(&guess, constant), tiles, guess }
        };
        let readings = tiling::find_for(survey.parts, sample, differing, is_on_grid).into_iter().map(read);
        // Any numbering of the parts would pass for the offsets of single cells.
        let readings = readings.filter(|reading| reading.tiles.iter().flatten().flatten().any(|axis| axis.1 > 1));
        // A global shape that fits is evidence for one reading over another.
        let likeliest = readings.max_set_by_key(|reading| reading.stated_shape.len() == 1).into_iter();
        let effect = |reading: &Self| {
            let from_base = |tile: &Vec<(i64, i64)>| tile.iter().map(|axis| axis.0 - reading.guess.base).collect_vec();
            (reading.guess.axes.clone(), reading.tiles.iter().flatten().map(from_base).collect_vec())
        };
        likeliest.unique_by(effect).take(MOST_READINGS).collect()
    }

    /// The datasets that it places, by the keys of their rule.
    pub fn rules(&self, survey: &DraftInput, datasets: &IndexSet<&'a str>) -> Result<IndexMap<String, Vec<&'a str>>> {
        let mut rules: IndexMap<String, Vec<&str>> = IndexMap::default();
        for &path in datasets {
            if let Some(axes) = self.fit(survey, path)? {
                rules.entry(self.keys(survey, path, &axes)).or_default().push(path);
            }
        }
        Ok(rules)
    }

    /// The number of datasets that lie on all axes of the grid.
    pub fn support(&self, survey: &DraftInput, datasets: &IndexSet<&str>) -> Result<usize> {
        let is_full =
            |axes: &Option<Vec<FittedAxis>>| axes.as_ref().is_some_and(|axes| axes.len() == self.guess.axes.len());
        datasets.iter().map(|path| self.fit(survey, path)).process_results(|fits| fits.filter(is_full).count())
    }

    /// `None` unless the dataset lies on the grid in just one way.
    fn fit(&self, survey: &DraftInput, path: &str) -> Result<Option<Vec<FittedAxis>>> {
        let (pieces, grid_axes) = (survey.pieces(path), self.guess.axes.len());
        let pairs = pieces.iter().zip(&self.tiles).filter(|(piece, tile)| piece.is_some() || tile.is_some());
        let pairs: Option<Vec<_>> =
            pairs.map(|(piece, tile)| Some((&piece.as_ref()?.shape[..], &tile.as_ref()?[..]))).collect();
        let is_position = self.guess.offsets.iter().any(|numbers| numbers.is_dataset() && numbers.object == path);
        let Some(pairs) = pairs.filter(|_| !is_position) else { return Ok(None) };
        let Ok(rank @ ..=tiling::MOST_AXES) = pairs.iter().map(|pair| pair.0.len()).all_equal_value() else {
            return Ok(None);
        };
        let is_even = |axis: usize| pairs.iter().map(|pair| pair.0[axis]).all_equal();
        let is_like_sample = pieces
            .iter()
            .zip(survey.pieces(self.guess.dataset))
            .all(|(own, sample)| own.map(|own| &own.shape) == sample.map(|sample| &sample.shape));
        for count in (1..=grid_axes.min(rank)).rev() {
            let choices = iproduct!((0..grid_axes).combinations(count), (0..rank).combinations(count).collect_vec());
            let choices = choices.filter(|(_, own)| match is_like_sample {
                true => *own == self.guess.axes,
                false => (0..rank).all(|axis| own.contains(&axis) || is_even(axis)),
            });
            let fit_axes = |(of_grid, own): (Vec<usize>, Vec<usize>)| {
                of_grid.into_iter().zip(own).map(|(of_grid, own)| self.fit_axis(&pairs, of_grid, own)).collect()
            };
            let mut fits: Vec<Vec<FittedAxis>> = choices.filter_map(fit_axes).collect();
            // Even pieces fit by chance, and a dataset on only some axes has copies: their values must bear it out.
            if !fits.is_empty() && !is_like_sample && (count < grid_axes || (0..rank).all(is_even)) {
                let contents = survey.contents(path)?;
                fits.retain(|axes| contents.as_ref().map_or(count == grid_axes, |hashes| self.bears_out(axes, hashes)));
            }
            if !fits.is_empty() {
                return Ok(fits.into_iter().exactly_one().ok());
            }
        }
        Ok(None)
    }

    /// `pairs` has each part's shape of the dataset, and its tile.
    fn fit_axis(&self, pairs: &[(&[u64], &Tile)], of_grid: usize, of_dataset: usize) -> Option<FittedAxis> {
        let last = pairs.iter().map(|pair| pair.1[of_grid].0).max()?;
        let is_even = pairs.iter().map(|pair| pair.0[of_dataset]).all_equal();
        [false, true].into_iter().find_map(|has_last_plane| {
            let excess = pairs.iter().map(|(shape, tile)| {
                shape[of_dataset] as i64 - tile[of_grid].1 - i64::from(has_last_plane && tile[of_grid].0 == last)
            });
            let excess = { excess }.all_equal_value().ok()?;
            let is_usual = [0, self.guess.excess / 2].contains(&(excess / 2));
            let is_plausible = (0..=tiling::MOST_EXCESS).contains(&excess) && (is_usual || !is_even);
            (is_plausible && !(has_last_plane && excess % 2 == 1)).then_some(FittedAxis {
                of_grid,
                of_dataset,
                excess,
                has_last_plane,
            })
        })
    }

    /// Whether pieces at one place on these axes are equal, and, if they have one shape, not all pieces are.
    fn bears_out(&self, axes: &[FittedAxis], hashes: &[Option<u64>]) -> bool {
        let place = |tile: &Vec<(i64, i64)>| axes.iter().map(|axis| tile[axis.of_grid].0).collect_vec();
        let pieces = self.tiles.iter().zip(hashes).filter_map(|(tile, hash)| Some((place(tile.as_ref()?), (*hash)?)));
        let distinct = pieces.unique().collect_vec();
        distinct.iter().map(|piece| &piece.0).all_unique() && !distinct.iter().map(|piece| piece.1).all_equal()
    }

    fn keys(&self, survey: &DraftInput, path: &str, axes: &[FittedAxis]) -> String {
        let (guess, count) = (&self.guess, self.guess.axes.len());
        let is_reversed = guess.order == AxisOrder::Fortran && axes.len() == count;
        let listed = if is_reversed { axes.iter().rev().collect_vec() } else { axes.iter().collect() };
        let spell = |numbers: &IntegerAttribute| {
            // Each dataset may have an attribute of that name for itself.
            let is_on_dataset = survey.parts.iter().any(|part| part.dataset(numbers.object).is_some());
            let is_own = is_on_dataset && survey.parts.iter().any(|part| part.attribute(path, numbers.name).is_some());
            if is_own && axes.len() == count && !numbers.name.contains(['/', '@']) {
                numbers.name.into()
            } else {
                numbers.source()
            }
        };
        let sources = |all: &[&IntegerAttribute]| match all {
            [whole] if axes.len() == count => quoted(&spell(whole)),
            [array] => list(listed.iter().map(|axis| {
                let element = if guess.order == AxisOrder::Fortran { count - 1 - axis.of_grid } else { axis.of_grid };
                quoted(&format!("{}[{element}]", spell(array)))
            })),
            _ => list(listed.iter().map(|axis| quoted(&spell(all[axis.of_grid])))),
        };
        let mut keys = String::new();
        let mut key = |name: &str, value: String| _ = writeln!(keys, "{name} = {value}");
        key(if guess.is_on_grid { "grid_coords" } else { "global_offset" }, sources(&guess.offsets));
        let is_sized = !self.stated_shape.is_empty() && !axes.iter().any(|axis| axis.has_last_plane);
        key("global_shape", if is_sized { sources(&self.stated_shape) } else { "false".into() });
        key("ghost", list(listed.iter().map(|axis| axis.excess / 2)));
        key("shared_plane", list(listed.iter().map(|axis| axis.excess % 2 == 1)));
        key("index_base", guess.base.to_string());
        key("axes", list(axes.iter().map(|axis| axis.of_dataset)));
        if is_reversed {
            key("axis_order", quoted("fortran"));
        }
        keys
    }

    /// In words, how the positions are read.
    pub fn summary(&self) -> String {
        let OffsetGuess { dataset, offsets, axes, shape, is_on_grid, order, .. } = &self.guess;
        let names = offsets.iter().map(|numbers| numbers.source()).join(", ");
        let (unit, name) = (if *is_on_grid { "ranks" } else { "cells" }, path::name(dataset));
        let order = if *order == AxisOrder::Fortran { ", listed fastest first" } else { "" };
        format!(
            "With {names} on the axes {axes:?}{order}, the pieces of {name} fill {} {unit}.",
            shape.iter().join(" x ")
        )
    }
}

fn stated_shape<'a>(guess: &OffsetGuess, constant: &'a [IntegerAttribute<'a>]) -> Vec<&'a IntegerAttribute<'a>> {
    let holding =
        |&length: &i64| constant.iter().filter(move |numbers| numbers.values[0].as_deref() == Some(&[length]));
    // Among several numbers of the same value, one may be anything else.
    let by_axis = || guess.shape.iter().map(|length| holding(length).exactly_one().ok()).collect::<Option<Vec<_>>>();
    let array = crate::convention::generic::suggest::stated_shape(guess, constant).filter(|_| guess.shape.len() > 1);
    array.map(|array| vec![array]).or_else(by_axis).filter(|_| !guess.is_on_grid).unwrap_or_default()
}
