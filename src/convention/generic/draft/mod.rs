//! Drafts a layout file from what the parts hold.
//!
//! What the parts show is written as keys. What they leave open is written as comments, so that a merge with the draft
//! is refused until the user has decided.

mod fit;
mod lists;
mod text;

use std::hash::{DefaultHasher, Hash, Hasher};

use fit::Reading;
use itertools::Itertools;

use super::coordinates;
use super::suggest::integer_attributes;
use super::tiling::{self, IntegerAttribute};
use crate::base::error::Result;
use crate::convention::ReadDataset;
use crate::model::{Array, Dataset, Datatype, Dims, HashSet, IndexMap, IndexSet, Part, path};

/// Pieces up to this size are read, to see whether they are copies.
const LARGEST_COMPARED: u64 = 16 << 20;
/// So many small datasets are tried as positions, and so many kinds of dataset are tried as grids.
const MOST_TRIED: usize = 16;
/// A dataset of one size with up to this many cells is taken for a rank's own statistics.
const MOST_CELLS_BY_RANK: u64 = 16;
/// A row of a list has up to this many components, as a tensor does.
const MOST_COMPONENTS: u64 = 9;

/// What a draft is made from.
pub struct DraftInput<'a> {
    /// In the order of their names.
    pub parts: &'a [Part],
    pub read: ReadDataset<'a>,
    /// Whether the coordinate variables place the tiles.
    pub has_tiling_coordinates: bool,
    /// The convention that already recognises the parts.
    pub known_convention: Option<&'a str>,
}

/// What to do with the datasets that no reading places.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Treatment<'a> {
    Rows {
        axis: usize,
    },
    /// Rows whose values may count the rows of another dataset.
    Indices {
        axis: usize,
        into: &'a str,
        base: u8,
    },
    /// Each piece starts with the rows that end the one before.
    Overlapping,
    PerRank,
    /// They differ, and nothing shows where they lie.
    Unknown,
    /// They have one shape and are too large to compare now.
    NotCompared,
    /// They are named like the time, but differ.
    DifferingClock,
}

/// The readings that fit one kind of dataset.
struct Grid<'a> {
    readings: Vec<Reading<'a>>,
    /// For each reading, the datasets that it places, by the keys of their rule.
    rules: Vec<IndexMap<String, Vec<&'a str>>>,
}

impl Grid<'_> {
    /// Coordinates in a process grid do not show ghost layers, so they always leave something open.
    fn is_decided(&self) -> bool {
        matches!(&self.readings[..], [only] if !only.guess.is_on_grid)
    }
}

struct Draft<'a> {
    survey: &'a DraftInput<'a>,
    datasets: IndexSet<&'a str>,
    constant: &'a [IntegerAttribute<'a>],
    rank: Option<&'a IntegerAttribute<'a>>,
    grids: Vec<Grid<'a>>,
    others: IndexMap<Treatment<'a>, Vec<&'a str>>,
}

impl<'a> DraftInput<'a> {
    /// The text of the layout file. There must be a part.
    pub fn draft(&self) -> Result<String> {
        let datasets: IndexSet<&str> =
            self.parts.iter().flat_map(|part| part.datasets().map(|found| found.0)).collect();
        let (mut differing, constant) = integer_attributes(self.parts);
        differing.extend(self.small_integer_datasets(&datasets)?);
        let lies_on_coordinates = |path: &str| {
            let mut holders = self.parts.iter().filter(|part| part.dataset(path).is_some());
            let is_given = |part: &Part| {
                coordinates::dimensions_of(part, path)
                    .iter()
                    .flatten()
                    .any(|name| coordinates::is_coordinate(part, name))
            };
            self.has_tiling_coordinates && holders.next().is_some_and(is_given)
        };
        let mut open: IndexSet<&str> = datasets.iter().copied().filter(|path| !lies_on_coordinates(path)).collect();
        let grids = self.grids(&mut open, &differing, &constant)?;
        let mut draft =
            Draft { survey: self, datasets, constant: &constant, rank: None, grids, others: IndexMap::default() };
        let ranks = differing.iter().filter(|numbers| self.is_rank(numbers) && !draft.is_position(numbers));
        draft.rank = ranks.min_by_key(|numbers| !numbers.short_name().to_lowercase().ends_with("rank"));
        let mut treatments = Vec::new();
        for path in open {
            let is_itself = |numbers: &IntegerAttribute| numbers.is_dataset() && numbers.object == path;
            let is_used = draft.rank.into_iter().chain(draft.positions()).any(is_itself);
            if let Some(treatment) = self.treatment(path, &draft.grids)?.filter(|_| !is_used) {
                treatments.push((path, treatment));
            }
        }
        for &(path, treatment) in &treatments {
            let doubt = match treatment {
                Treatment::Rows { axis } => self.doubt_about_rows(path, axis, &treatments)?,
                _ => None,
            };
            draft.others.entry(doubt.unwrap_or(treatment)).or_default().push(path);
        }
        Ok(draft.to_string())
    }

    /// The dataset in each part that has cells of it.
    fn pieces(&self, path: &str) -> Vec<Option<&'a Dataset>> {
        self.parts.iter().map(|part| part.dataset(path).filter(|dataset| !dataset.is_empty())).collect()
    }

    /// A hash of each part's piece. `None` if one is too large to read.
    fn contents(&self, path: &str) -> Result<Option<Vec<Option<u64>>>> {
        let pieces = self.pieces(path);
        if pieces.iter().flatten().any(|piece| piece.bytes() > LARGEST_COMPARED) {
            return Ok(None);
        }
        let hash = |values: Array| {
            let mut hasher = DefaultHasher::new();
            (&values.shape, values.bytes(), values.values()).hash(&mut hasher);
            hasher.finish()
        };
        let read = |(part, piece): (&Part, Option<_>)| piece.map(|_| (self.read)(part, path).map(hash)).transpose();
        self.parts.iter().zip(pieces).map(read).collect::<Result<_>>().map(Some)
    }

    /// Those that differ between the parts, and so may hold a position or a rank.
    fn small_integer_datasets(&self, datasets: &IndexSet<&'a str>) -> Result<Vec<IntegerAttribute<'a>>> {
        let is_small = |piece: &Option<&Dataset>| {
            piece.is_some_and(|piece| {
                matches!(*piece.datatype, Datatype::Integer { .. }) && piece.whole().cells() <= tiling::MOST_AXES as u64
            })
        };
        let mut found = Vec::new();
        for &object in datasets.iter().filter(|path| self.pieces(path).iter().all(is_small)).take(4 * MOST_TRIED) {
            let values: Vec<_> =
                self.parts.iter().map(|part| Ok((self.read)(part, object)?.integers())).collect::<Result<_>>()?;
            found.extend((!values.iter().all_equal()).then_some(IntegerAttribute { object, name: "", values }));
        }
        found.truncate(MOST_TRIED);
        Ok(found)
    }

    /// Finds the readings of the largest datasets first, and takes all that they place out of `open`.
    fn grids(
        &self,
        open: &mut IndexSet<&'a str>,
        differing: &'a [IntegerAttribute<'a>],
        constant: &'a [IntegerAttribute<'a>],
    ) -> Result<Vec<Grid<'a>>> {
        let shapes = |path: &&str| self.pieces(path).into_iter().map(|piece| Some(&piece?.shape)).collect_vec();
        let size = |path: &&str| {
            self.pieces(path).iter().flatten().map(|piece| (piece.shape.len(), piece.whole().cells())).max()
        };
        let is_array = |path: &&str| size(path).is_some_and(|(_, cells)| cells > 1);
        let samples = open
            .iter()
            .copied()
            .filter(is_array)
            .unique_by(shapes)
            .sorted_by_cached_key(|path| std::cmp::Reverse(size(path)));
        let (samples, mut grids) = (samples.take(MOST_TRIED).collect_vec(), Vec::new());
        for (is_on_grid, sample) in [false, true].into_iter().cartesian_product(samples) {
            if !open.contains(sample) {
                continue;
            }
            let mut readings = Reading::all(self, sample, differing, constant, is_on_grid);
            // An axis of components may pass for one of the grid, but not in the datasets that lack it.
            if readings.len() > 1 {
                let support: Vec<usize> = readings.iter().map(|reading| reading.support(self, open)).try_collect()?;
                let best = support.into_iter().zip(readings).max_set_by_key(|(support, _)| *support);
                readings = best.into_iter().map(|(_, reading)| reading).collect();
            }
            let rules: Vec<_> = readings.iter().map(|reading| reading.rules(self, open)).try_collect()?;
            let placed: HashSet<&str> = rules.iter().flat_map(IndexMap::values).flatten().copied().collect();
            open.retain(|path| !placed.contains(path));
            grids.extend((!placed.is_empty()).then_some(Grid { readings, rules }));
        }
        Ok(grids)
    }

    /// Whether it counts the parts from 0 or 1, and either follows their names or is called a rank.
    fn is_rank(&self, numbers: &IntegerAttribute) -> bool {
        let single = |values: &Option<Vec<i64>>| values.iter().flatten().copied().exactly_one().ok();
        let Some(ranks) = numbers.values.iter().map(single).collect::<Option<Vec<i64>>>() else { return false };
        let name = numbers.short_name().to_lowercase();
        [0, 1].into_iter().any(|first| ranks.iter().copied().sorted().eq(first..first + ranks.len() as i64))
            && !is_named_like_time(&name)
            && (ranks.is_sorted() || name.ends_with("rank"))
    }

    /// `None` for copies, which need no rule.
    fn treatment(&self, path: &str, grids: &[Grid]) -> Result<Option<Treatment<'a>>> {
        let shapes: Vec<&Dims> = self.pieces(path).into_iter().flatten().map(|piece| &piece.shape).collect();
        let Some(model) = shapes.first().filter(|_| shapes.len() > 1) else { return Ok(None) };
        if !shapes.iter().map(|shape| shape.len()).all_equal() {
            return Ok(Some(Treatment::Unknown));
        }
        let uneven = (0..model.len()).filter(|&axis| !shapes.iter().map(|shape| shape[axis]).all_equal()).collect_vec();
        Ok(Some(match uneven[..] {
            [] => match self.contents(path)? {
                None => Treatment::NotCompared,
                Some(hashes) if hashes.iter().flatten().all_equal() => return Ok(None),
                Some(_) if is_step_word(path::name(path)) => Treatment::DifferingClock,
                Some(_) if model.iter().product::<u64>() > MOST_CELLS_BY_RANK => Treatment::Unknown,
                Some(_) if shapes.len() < self.parts.len() => Treatment::Unknown,
                Some(_) => Treatment::PerRank,
            },
            // Tiles that are uneven on one axis only would pass for a list too.
            [axis]
                if grids.iter().any(Grid::is_decided)
                    || axis == 0 && model[1..].iter().product::<u64>() <= MOST_COMPONENTS =>
            {
                Treatment::Rows { axis }
            }
            _ => Treatment::Unknown,
        }))
    }
}

impl<'a> Draft<'a> {
    fn positions(&self) -> impl Iterator<Item = &'a IntegerAttribute<'a>> {
        self.grids.iter().flat_map(|grid| &grid.readings).flat_map(|reading| reading.guess.offsets.iter().copied())
    }

    fn is_position(&self, numbers: &IntegerAttribute) -> bool {
        self.positions().any(|position| std::ptr::eq(position, numbers))
    }
}

/// Whether a name is just a word for the step, as `time` and `istep` are and `wall_time` is not.
fn is_step_word(name: &str) -> bool {
    let name = name.to_lowercase();
    let is_word = |stem: &str| stem == "t" || path::STEP_WORDS.contains(&stem);
    is_word(&name) || name.strip_prefix(['n', 'i']).is_some_and(is_word)
}

fn is_named_like_time(name: &str) -> bool {
    is_step_word(name) || path::STEP_WORDS.iter().any(|word| name.to_lowercase().contains(word))
}
