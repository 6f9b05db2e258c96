//! The user's choice of what land holds.

use std::fmt;
use std::str::FromStr;

use crate::base::error::{Error, Result};

/// What the cells of a tile hold if the code left it out as all land, written `fill` or a number.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum LandValue {
    /// The variable's `_FillValue` or `missing_value`, or else netCDF's default fill value.
    Fill,
    /// This number, in each variable's own type.
    Number(f64),
}

impl FromStr for LandValue {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match (text, text.parse()) {
            ("fill", _) => Ok(Self::Fill),
            (_, Ok(number)) => Ok(Self::Number(number)),
            _ => Err(Error::usage(format_args!("the land value is fill or a number, not '{text}'"))),
        }
    }
}

impl fmt::Display for LandValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fill => f.write_str("fill"),
            Self::Number(number) => write!(f, "{number:?}"),
        }
    }
}
