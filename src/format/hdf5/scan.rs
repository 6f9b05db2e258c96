//! Turns files into [`Part`]s.

use std::ops::Range;

use super::Input;
use super::backing::BLOCK;
use super::input::HEAD;
use super::walk::{self, KnownObjects};
use crate::base::error::Result;
use crate::model::Part;

/// Scans one file after another. What it remembers of earlier files saves time, and never changes a result.
#[derive(Default)]
pub struct Scanner {
    known: KnownObjects,
    /// Where the last part had metadata beyond its head.
    blocks: Vec<u64>,
}

impl Scanner {
    /// The byte ranges to read ahead in the next part.
    pub fn likely_metadata(&self) -> Vec<Range<u64>> {
        let blocks = self.blocks.iter().map(|&start| start..start + BLOCK).filter(|block| block.end > HEAD);
        std::iter::once(0..HEAD).chain(blocks).collect()
    }

    pub fn scan(&mut self, input: Input) -> Result<Part> {
        let tree = walk::describe(&input, &mut self.known).map_err(|fault| input.unreadable(fault))?;
        self.blocks = std::mem::take(&mut input.backing.state().used);
        Ok(Part { path: input.path, stamp: input.stamp, tree })
    }
}
