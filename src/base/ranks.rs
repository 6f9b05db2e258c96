//! The decomposition that a split is asked for.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

use crate::base::error::{Error, Result};

/// A number of ranks, written `12`, or a process grid, written `4x3` or `3x2x2`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ranks(pub(crate) Vec<u64>);

impl Ranks {
    pub(crate) fn count(&self) -> u64 {
        self.0.iter().copied().fold(1, u64::saturating_mul)
    }
}

impl FromStr for Ranks {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let counts = text.split(['x', 'X', ',']).map(|count| count.trim().parse().ok().filter(|&count| count > 0));
        let fault = || Error::usage(format_args!("the ranks are a number or a grid, such as 12 or 4x3, not '{text}'"));
        counts.collect::<Option<_>>().map(Self).ok_or_else(fault)
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.iter().format("x"))
    }
}
