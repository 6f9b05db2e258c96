//! What a recipe says of rows that a convention orders itself, and of datasets that point into rows.

use std::sync::Arc;

use super::IdIndex;
use crate::model::{Array, Dims};

/// Rows in an order that the convention has worked out. Of the copies of a row, the highest rank's counts.
#[derive(Clone, Debug, PartialEq)]
pub struct OrderedRows {
    pub axis: usize,
    pub order: Arc<IdIndex>,
    /// Of the merged dataset. A part may be shorter on the axes before that of the rows.
    pub shape: Dims,
    /// One for each part of the order.
    pub sources: Arc<[RowSource]>,
}

/// Where a part has the values of its rows.
#[derive(Debug, PartialEq)]
pub enum RowSource {
    /// In its dataset at this path.
    Dataset(Arc<str>),
    /// Nowhere: each cell has this value.
    Constant(Arc<Array>),
}

/// Says that a dataset holds indices into its part's rows of something, as the connectivity of a mesh does.
#[derive(Debug)]
pub struct Indices {
    pub into: IndexTarget,
    /// The index of the first row.
    pub base: u8,
    /// A value that points to no row, and stays as it is.
    pub no_index: Option<i128>,
    /// Whether each row of the dataset starts with the number of its indices, and has padding after them.
    pub rows_are_counted: bool,
}

#[derive(Debug)]
pub enum IndexTarget {
    /// The rows of the dataset at this path, however it is placed.
    Dataset(String),
    Order(Arc<IdIndex>),
}

impl IndexTarget {
    pub fn name(&self) -> &str {
        match self {
            Self::Dataset(path) => path,
            Self::Order(order) => &order.path,
        }
    }
}
