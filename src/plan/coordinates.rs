//! Fills in an evenly spaced coordinate variable where a whole row or column of tiles is land.
//!
//! No part holds those values, and readers cannot select or plot along an axis that has missing ones.

use itertools::{Itertools, izip};

use super::{Coverage, Draft};
use crate::base::error::Result;
use crate::convention::Set;
use crate::model::{Array, Data, Datatype, HashMap};

/// Any two values are evenly spaced.
const FEWEST_KNOWN: usize = 3;
/// An axis is built in memory, and a damaged attribute can state any length for it.
const LONGEST_AXIS: u64 = 1 << 24;

#[derive(Default)]
pub struct CoordinatesOnLand {
    /// One for each coordinate variable that has holes.
    pub notes: Vec<String>,
    /// By their index in the tree, the bytes that the filled variables would have with missing values on land.
    pub unfilled: HashMap<usize, Vec<u8>>,
}

/// All holes of the set must be land.
pub fn fill_across_land(draft: &mut Draft) -> Result<CoordinatesOnLand> {
    let (mut notes, mut unfilled) = (Vec::new(), HashMap::default());
    for placed in &mut draft.placed {
        let path = draft.tree.paths[placed.object].as_str();
        let Some((coverage, _)) = placed.grid() else { continue };
        if coverage.holes.is_empty() || draft.set.dimensions_of(path) != [path] {
            continue;
        }
        let holes = crate::base::words::listed(coverage.holes.iter());
        match completed(draft.set, path, coverage)? {
            Some(whole) => {
                notes.push(format!("{path} is evenly spaced, so its values on land are filled in: {holes}"));
                unfilled.insert(placed.object, with_holes(&whole, coverage, &placed.hole_fill));
                placed.rebuild(whole);
            }
            None => notes.push(format!("{path} is not evenly spaced, so its values on land are missing: {holes}")),
        }
    }
    Ok(CoordinatesOnLand { notes, unfilled })
}

fn with_holes(whole: &Array, coverage: &Coverage, fill: &Array) -> Vec<u8> {
    let (mut bytes, size) = (whole.bytes().to_vec(), whole.datatype.size());
    for index in coverage.holes.iter().flat_map(|hole| hole.start[0]..hole.end[0]) {
        bytes[index as usize * size..][..size].copy_from_slice(fill.bytes());
    }
    bytes
}

/// The whole axis, with the parts' own bits wherever they hold a value.
fn completed(set: &Set, path: &str, coverage: &Coverage) -> Result<Option<Array>> {
    if coverage.shape[0] > LONGEST_AXIS {
        return Ok(None);
    }
    let mut stored: Vec<Option<Vec<u8>>> = vec![None; coverage.shape[0] as usize];
    let (mut known, mut model) = (Vec::new(), None);
    for piece in coverage.pieces.iter() {
        let own = (set.read)(&set.parts[piece.part], piece.source_path(path))?;
        let Some(numbers) = own.floats() else { return Ok(None) };
        let values = izip!(numbers, own.bytes().chunks(own.datatype.size())).skip(piece.skip[0] as usize);
        for (index, (number, bytes)) in (piece.region.start[0]..piece.region.end[0]).zip(values) {
            match &mut stored[index as usize] {
                // Copying the pieces reports which parts disagree.
                Some(earlier) if earlier != bytes => return Ok(None),
                Some(_) => {}
                slot => {
                    *slot = Some(bytes.to_vec());
                    known.push((index as f64, number));
                }
            }
        }
        model = Some(own);
    }
    let is_integer = |model: &Array| matches!(*model.datatype, Datatype::Integer { .. });
    let line = model.and_then(|model| {
        let line = straight_line(&known, is_integer(&model))?;
        model.with_numbers(&(0..stored.len()).map(|index| line(index as f64)).collect_vec())
    });
    Ok(line.map(|line| {
        let values = izip!(&stored, line.bytes().chunks(line.datatype.size()));
        let bytes = values.flat_map(|(own, computed)| own.as_deref().unwrap_or(computed)).copied().collect();
        Array { data: Data::Flat(bytes), ..line }
    }))
}

/// The value at each index, if the pairs of index and value lie on one line to within rounding.
fn straight_line(known: &[(f64, f64)], is_exact: bool) -> Option<impl Fn(f64) -> f64 + use<>> {
    let (&first, &last) = known.iter().minmax_by(|a, b| a.0.total_cmp(&b.0)).into_option()?;
    let step = (last.1 - first.1) / (last.0 - first.0);
    let line = move |index: f64| first.1 + (index - first.0) * step;
    // A double may hold values that were computed in single precision, or by adding up the steps.
    let is_single = known.iter().all(|&(_, value)| f64::from(value as f32) == value);
    let precision = if is_single { 2.0 * f64::from(f32::EPSILON) } else { 4096.0 * f64::EPSILON };
    let rounding = if is_exact { 0.0 } else { precision * first.1.abs().max(last.1.abs()) };
    let tolerance = rounding.min(step.abs() / 100.0);
    let is_on_line = |&(index, value): &(f64, f64)| (value - line(index)).abs() <= tolerance;
    (known.len() >= FEWEST_KNOWN && step != 0.0 && known.iter().all(is_on_line)).then_some(line)
}
