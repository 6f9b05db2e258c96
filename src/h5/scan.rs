//! Turns files into [`Part`]s, with as little of libhdf5 as what earlier ones showed allows.

use std::ops::Range;

use super::backing::BLOCK;
use super::input::HEAD;
use super::twins::Twins;
use super::walk::{self, Known};
use super::{Fault, Input};
use crate::error::{Error, Result};
use crate::model::{Part, Tree};

/// While parts have no twin, only the first `LESSONS` of each `ROUND` are learnt from.
const LESSONS: usize = 32;
const ROUND: usize = 512;

#[derive(Default)]
pub struct Scanner {
    known: Known,
    twins: Option<Twins>,
    /// The parts that have gone through libhdf5 since one had a twin.
    misses: usize,
    /// Where the last part had metadata beyond its head.
    blocks: Vec<u64>,
}

impl Scanner {
    /// One that leaves files with a [twin](super::twins) unopened.
    pub fn with_twins() -> Self {
        Self { twins: Some(Twins::default()), ..Self::default() }
    }

    /// What to read ahead in the next part. Where a call costs more than its bytes, that is more than the last needed.
    pub fn likely_metadata(&self, storage_is_slow: bool) -> Vec<Range<u64>> {
        match &self.twins {
            Some(twins) if !self.needs_library() && !storage_is_slow => twins.metadata().to_vec(),
            _ => {
                let blocks = self.blocks.iter().map(|&start| start..start + BLOCK).filter(|block| block.end > HEAD);
                std::iter::once(0..HEAD).chain(blocks).collect()
            }
        }
    }

    /// Whether the last part had to go through libhdf5, or there has been none.
    pub fn needs_library(&self) -> bool {
        self.misses > 0 || self.twins.as_ref().is_none_or(|twins| twins.metadata().is_empty())
    }

    /// `previous` is another part of the same set.
    pub fn scan(&mut self, input: Input, previous: Option<&Part>) -> Result<Part> {
        let recalled = self.twins.as_mut().and_then(|twins| twins.recall(&input));
        self.misses = if recalled.is_some() { 0 } else { self.misses + 1 };
        let tree = recalled.map_or_else(|| self.describe(&input, previous), Ok);
        let tree = tree.map_err(|fault| Error::unreadable(&input.path, input.backing.explain(fault)))?;
        self.blocks = std::mem::take(&mut input.backing.state().used);
        let mut part = Part { path: input.path, stamp: input.stamp, tree };
        previous.inspect(|previous| part.share_with(previous));
        Ok(part)
    }

    fn describe(&mut self, input: &Input, previous: Option<&Part>) -> Result<Tree, Fault> {
        if self.misses % ROUND > LESSONS {
            self.twins.iter_mut().for_each(|twins| *twins = Twins::default());
            return walk::describe(input, &mut self.known, previous);
        }
        let Some(twins) = &mut self.twins else { return walk::describe(input, &mut self.known, None) };
        input.backing.state().reads = Some(Vec::new());
        let tree = walk::describe(input, &mut self.known, None)?;
        let reads = input.backing.state().reads.take().unwrap_or_default();
        twins.learn(input, &tree, reads, |flips| {
            input.backing.state().flips = flips;
            let flipped = walk::describe(input, &mut self.known, None);
            input.backing.state().flips.clear();
            flipped.ok()
        });
        Ok(tree)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;
    use std::path::Path;

    use super::*;
    use crate::model::Storage;

    fn scan(scanner: &mut Scanner, path: impl AsRef<Path>) -> Tree {
        scanner.scan(Input::open(path.as_ref()).unwrap(), None).unwrap().tree
    }

    #[test]
    fn a_twin_is_what_libhdf5_says_whichever_byte_changes() {
        let (mut scanner, part) = (Scanner::with_twins(), |rank| format!("testdata/cholla/0.h5.{rank}"));
        for rank in 0..8 {
            assert_eq!(scan(&mut scanner, part(rank)), scan(&mut Scanner::default(), part(rank)));
        }
        assert!(!scanner.needs_library());

        let (original, bytes) = (scan(&mut scanner, part(7)), std::fs::read(part(7)).unwrap());
        let is_cell = |at: u64| {
            original.datasets().any(|(_, dataset)| {
                matches!(dataset.storage, Storage::Contiguous(start) if (start + 8..start + dataset.bytes()).contains(&at))
            })
        };
        let (copy, mut twins) = (tempfile::NamedTempFile::new().unwrap(), scanner.twins.unwrap());
        copy.as_file().write_all_at(&bytes, 0).unwrap();
        let mut other_values = 0;
        for (at, &byte) in (0..).zip(&bytes).filter(|&(at, _)| !is_cell(at)) {
            copy.as_file().write_all_at(&[!byte], at).unwrap();
            if let Some(tree) = Input::open(copy.path()).ok().and_then(|input| twins.recall(&input)) {
                assert_eq!(tree, scan(&mut Scanner::default(), copy.path()), "byte {at}");
                other_values += usize::from(tree != original);
            }
            copy.as_file().write_all_at(&[byte], at).unwrap();
        }
        assert_eq!(other_values, original.attribute("/", "offset").unwrap().bytes().len());
    }
}
