//! Moves references from a part to the merged file.

use super::{Placed, Plan, placed};
use crate::base::error::Result;
use crate::model::{Dims, Part, Region, Selection, Tree, Value};

impl Plan {
    pub fn relocate(&self, part: usize, value: &mut Value) -> Result<()> {
        Relocator { parts: &self.parts, tree: &self.tree, placed: &self.placed }.relocate(part, value)
    }
}

pub struct Relocator<'a> {
    pub parts: &'a [Part],
    pub tree: &'a Tree,
    pub placed: &'a [Placed],
}

impl Relocator<'_> {
    /// Makes the references in a value from one part hold in the merged file. A reference to an object that is left
    /// out becomes null, and one to cells of a piece moves with the piece.
    pub fn relocate(&self, part: usize, value: &mut Value) -> Result<()> {
        let reference = match value {
            Value::List(values) => return values.iter_mut().try_for_each(|value| self.relocate(part, value)),
            Value::Reference(reference) if self.tree.paths.contains(&reference.path) => reference,
            Value::Reference(_) => {
                *value = Value::Null;
                return Ok(());
            }
            Value::Null | Value::Bytes(_) => return Ok(()),
        };
        let Some(placed) = placed::find(self.tree, self.placed, &reference.path) else { return Ok(()) };
        let piece = placed.coverage().and_then(|coverage| coverage.piece_of(part));
        let whole = Region::whole(self.tree.dataset(&reference.path).map_or(&[], |dataset| &dataset.shape));
        let move_cell = |cell: &mut Dims, is_end: bool| {
            let piece = piece?;
            if placed.is_stacked() {
                cell.insert(0, is_end.into());
            }
            for (axis, at) in cell.iter_mut().enumerate() {
                let end = *whole.end.get(axis)?;
                *at = at
                    .checked_add(piece.region.start[axis])?
                    .checked_sub(piece.skip[axis])
                    .filter(|&at| at < end + u64::from(is_end))?;
            }
            Some(())
        };
        let moved = match &mut reference.selection {
            Selection::Boxes(boxes) => boxes
                .iter_mut()
                .try_for_each(|cells| move_cell(&mut cells.start, false).and(move_cell(&mut cells.end, true))),
            Selection::Points(points) => points.iter_mut().try_for_each(|cell| move_cell(cell, false)),
            Selection::Object | Selection::Attribute(_) => Some(()),
        };
        moved.ok_or_else(|| {
            self.parts[part].fault(format_args!(
                "a region reference selects cells of {} that have no place in the whole",
                reference.path
            ))
        })
    }
}
