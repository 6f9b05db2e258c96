//! netCDF's named dimensions, and the variables that lie on them.

use serde::{Deserialize, Serialize};

use super::IndexMap;

/// The dimensions of a file. A plain HDF5 file has none.
///
/// A dimension is named by a path, like an object. The dataset at that path, if there is one, is its coordinate variable.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Dimensions {
    /// In the order of their ids.
    pub defined: IndexMap<String, Dimension>,
    /// For each variable that is not a scalar, the dimension of each of its axes.
    pub of_variable: IndexMap<String, Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dimension {
    /// For an unlimited dimension, the length of its longest variable.
    pub length: u64,
    pub is_unlimited: bool,
}

impl Dimensions {
    pub fn length(&self, dimension: &str) -> Option<u64> {
        self.defined.get(dimension).map(|dimension| dimension.length)
    }

    /// The dimensions of a variable. Empty for a scalar, and for a dataset that netCDF did not write.
    pub fn of(&self, variable: &str) -> &[String] {
        self.of_variable.get(variable).map_or(&[], Vec::as_slice)
    }

    /// Whether the variable gives the coordinates of its first dimension.
    pub fn is_coordinate(&self, variable: &str) -> bool {
        self.of(variable).first().is_some_and(|first| first == variable)
    }

    /// Whether the variable's first dimension is unlimited.
    pub fn has_records(&self, variable: &str) -> bool {
        self.of(variable).first().and_then(|first| self.defined.get(first)).is_some_and(|first| first.is_unlimited)
    }

    /// In words, the first way in which these are not the `expected` dimensions. Their order does not count.
    pub fn first_difference(&self, expected: &Self) -> Option<String> {
        let spell = |dimension: Option<&Dimension>| match dimension {
            Some(Dimension { length, is_unlimited: true }) => format!("unlimited with {length} records"),
            Some(Dimension { length, .. }) => format!("{length} long"),
            None => "absent".into(),
        };
        let mut names = expected.defined.keys().chain(self.defined.keys());
        if let Some(name) = names.find(|name| self.defined.get(*name) != expected.defined.get(*name)) {
            let [held, wanted] = [self, expected].map(|side| spell(side.defined.get(name)));
            return Some(format!("the dimension {name} is {held}, but should be {wanted}"));
        }
        let mut variables = expected.of_variable.keys().chain(self.of_variable.keys());
        let path = variables.find(|path| self.of(path) != expected.of(path))?;
        Some(format!("{path} lies on {:?}, but should lie on {:?}", self.of(path), expected.of(path)))
    }
}

/// The order of the dimensions counts, since NEMO names them by id.
impl PartialEq for Dimensions {
    fn eq(&self, other: &Self) -> bool {
        self.defined.as_slice() == other.defined.as_slice() && self.of_variable == other.of_variable
    }
}

impl Eq for Dimensions {}
