//! What a read or an attribute yields.

use std::ops::Range;
use std::sync::Arc;

use itertools::izip;

use super::number::{self, Number};
use super::{Datatype, datatype};
use crate::base::error::{Error, Result};
use crate::model::{self, Data, Datatype as Stored, Selection};

/// Elements in row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array(model::Array);

/// An element of a type with [no fixed size](Datatype::size), or a member of such an element.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// A string, a member of a fixed size, or a whole sequence of elements of a fixed size.
    Bytes(Vec<u8>),
    /// The fields of a compound, or the elements of an array or a sequence.
    List(Vec<Value>),
    /// A reference, or `None` for a null one.
    Reference(Option<Reference>),
}

/// What a reference points to in the set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    /// The object.
    pub path: String,
    /// The attribute of that object, for a reference to one.
    pub attribute: Option<String>,
    /// The boxes of global cells, each with one range an axis, for a reference to a region.
    pub boxes: Option<Vec<Vec<Range<u64>>>>,
}

impl Array {
    pub(crate) fn standard(mut array: model::Array) -> Result<Self> {
        let (from, to) = (array.datatype.clone(), datatype::standard(&array.datatype));
        if *from != to {
            match &mut array.data {
                Data::Flat(bytes) => *bytes = datatype::convert(&from, &to, bytes)?,
                Data::Nested(values) => values.iter_mut().try_for_each(|value| make_standard(value, &from))?,
            }
            array.datatype = Arc::new(to);
        }
        Ok(Self(array))
    }

    /// The length of each axis. It is empty for a scalar, and `None` for HDF5's null space, which holds nothing.
    pub fn shape(&self) -> Option<&[u64]> {
        self.0.shape.as_deref()
    }

    /// The type of the elements.
    pub fn datatype(&self) -> Datatype {
        Datatype::of(&self.0.datatype)
    }

    /// The bytes of the elements, if they have a fixed size.
    pub fn bytes(&self) -> Option<&[u8]> {
        self.0.datatype.is_flat().then(|| self.0.bytes())
    }

    /// The elements, if they have no fixed size. Otherwise there are none.
    pub fn values(&self) -> impl ExactSizeIterator<Item = Value> {
        self.0.values().iter().map(|value| Value::of(value, &self.0.datatype))
    }

    /// The elements as numbers.
    ///
    /// # Errors
    /// If they are not numbers that [`T` can hold](Number).
    pub fn numbers<T: Number>(&self) -> Result<Vec<T>> {
        let bytes = number::convert::<T>(&self.0, "the array")?;
        Ok(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
    }

    /// The elements of a fixed or variable string type, less trailing white space. Bytes that are not UTF-8 become
    /// U+FFFD.
    ///
    /// # Errors
    /// If they are not strings.
    pub fn strings(&self) -> Result<Vec<String>> {
        self.0.texts().ok_or_else(|| Error::usage(format_args!("the array holds {}, not strings", self.0.datatype)))
    }
}

/// The type of each item in the list of a compound, an array or a sequence.
fn item_type(datatype: &Stored, index: usize) -> &Stored {
    match datatype {
        Stored::Compound { members, .. } => &members[index].datatype,
        Stored::Array { base, .. } | Stored::Sequence(base) => base,
        other => other,
    }
}

fn make_standard(value: &mut model::Value, stored: &Stored) -> Result<()> {
    match value {
        model::Value::List(items) => {
            items.iter_mut().enumerate().try_for_each(|(index, item)| make_standard(item, item_type(stored, index)))
        }
        model::Value::Bytes(bytes) => {
            let element = if stored.is_flat() { stored } else { item_type(stored, 0) };
            datatype::convert(element, &datatype::standard(element), bytes).map(|converted| *bytes = converted.into())
        }
        _ => Ok(()),
    }
}

impl Value {
    fn of(value: &model::Value, datatype: &Stored) -> Self {
        match (value, datatype) {
            (model::Value::Bytes(bytes), _) => Self::Bytes(bytes.to_vec()),
            (model::Value::List(items), _) => Self::List(
                items.iter().enumerate().map(|(index, item)| Self::of(item, item_type(datatype, index))).collect(),
            ),
            (model::Value::Reference(reference), _) => Self::Reference(Some(Reference::of(reference))),
            (model::Value::Null, Stored::Reference(_)) => Self::Reference(None),
            (model::Value::Null, Stored::Sequence(base)) if !base.is_flat() => Self::List(Vec::new()),
            (model::Value::Null, _) => Self::Bytes(Vec::new()),
        }
    }
}

impl Reference {
    fn of(reference: &model::Reference) -> Self {
        let spans = |cells: &model::Region| izip!(&cells.start, &cells.end).map(|(&start, &end)| start..end).collect();
        let point = |cell: &model::Dims| cell.iter().map(|&at| at..at + 1).collect();
        let (attribute, boxes) = match &reference.selection {
            Selection::Object => (None, None),
            Selection::Attribute(name) => (Some(name.clone()), None),
            Selection::Boxes(boxes) => (None, Some(boxes.iter().map(spans).collect())),
            Selection::Points(points) => (None, Some(points.iter().map(point).collect())),
        };
        Self { path: reference.path.clone(), attribute, boxes }
    }
}
