//! Looks things up in the parts of one Exodus mesh.

use itertools::Itertools;

use crate::base::error::Result;
use crate::convention::Set;
use crate::model::{Array, Dataset, Part, path};

/// The mesh in one group of the parts, which is nearly always the root.
pub struct Database<'a> {
    pub set: &'a Set<'a>,
    pub group: &'a str,
}

/// A variable in one part.
#[derive(Clone, Copy)]
pub struct PartVariable<'a> {
    /// The part's index in the set.
    pub index: usize,
    pub part: &'a Part,
    pub path: &'a str,
    pub dataset: &'a Dataset,
}

impl<'a> Database<'a> {
    pub fn path(&self, name: &str) -> String {
        path::join(self.group, name)
    }

    /// A part leaves out the dimensions of which it has nothing.
    pub fn length(&self, part: usize, dimension: &str) -> u64 {
        self.set.parts[part].dimensions.length(&self.path(dimension)).unwrap_or(0)
    }

    pub fn source(&self, index: usize, name: &str) -> Option<PartVariable<'a>> {
        let part = &self.set.parts[index];
        let path = part.paths.get(&self.path(name))?;
        Some(PartVariable { index, part, path, dataset: part.dataset(path)? })
    }

    /// The variable in each part that has it.
    pub fn sources(&self, name: &str) -> Vec<PartVariable<'a>> {
        (0..self.set.parts.len()).filter_map(|index| self.source(index, name)).collect()
    }

    /// Reads the variables side by side, and gives what `convert` makes of each.
    pub fn read_all<T: Send>(
        &self,
        sources: &[PartVariable<'a>],
        convert: impl Fn(&PartVariable<'a>, Array) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let (workers, read) = (self.set.workers, self.set.read);
        workers.map(workers.threads(), sources, |source| convert(source, read(source.part, source.path)?))
    }

    /// Hands over the variables in order, with only a few in memory at a time.
    pub fn read_each(
        &self,
        sources: &[PartVariable<'a>],
        mut take: impl FnMut(&PartVariable<'a>, Array) -> Result<()>,
    ) -> Result<()> {
        sources.chunks(32 * self.set.workers.threads()).try_for_each(|some| {
            let arrays = self.read_all(some, |_, array| Ok(array))?;
            some.iter().zip_eq(arrays).try_for_each(|(source, array)| take(source, array))
        })
    }
}

/// The rows of a table of characters, each up to its first NUL.
pub fn names_in(table: &Array) -> Vec<&[u8]> {
    let width = table.shape.as_ref().and_then(|shape| shape.last()).map_or(1, |&width| width.max(1) as usize);
    table.bytes().chunks(width).map(|row| row.split(|&byte| byte == 0).next().unwrap_or(row).trim_ascii_end()).collect()
}
