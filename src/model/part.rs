//! One file's tree of objects.

use std::fmt;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Array, Creation, Datatype, Dims, IndexSet, Region, Storage, StoredChunk, chunk_index, path};
use crate::base::error::{Error, Result};

/// One rank's file, as the scan found it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    #[serde(with = "crate::base::text::path")]
    pub path: PathBuf,
    pub stamp: Stamp,
    pub tree: Tree,
}

impl std::ops::Deref for Part {
    type Target = Tree;

    fn deref(&self) -> &Tree {
        &self.tree
    }
}

/// All that a file holds but the cells of its datasets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree {
    pub user_block: Vec<u8>,
    /// The path of each of `objects`: the root first, and a group before its members, in creation order if known.
    pub paths: Arc<IndexSet<String>>,
    pub objects: Vec<Object>,
    pub dimensions: Arc<super::Dimensions>,
    /// `None` for an HDF5 file, which netCDF-4 is too.
    pub classic: Option<super::ClassicVersion>,
    /// The records that a classic file holds beyond those that its header counts.
    pub uncounted_records: u64,
}

/// Tells whether a file is still the one that was scanned. Times are only ever compared for equality.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub modified: (i64, i64),
    pub changed: (i64, i64),
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        let (modified, changed) = ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
        Self { inode: file.ino(), size: file.len(), modified, changed }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub kind: Kind,
    pub attributes: Arc<[Attribute]>,
    /// Whether the creation order of its attributes is tracked.
    pub ordered_attributes: bool,
    pub comment: Option<Box<str>>,
    /// Where its header is, which is how references name it.
    pub address: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Group {
        ordered_links: bool,
    },
    Dataset(Dataset),
    /// A committed datatype.
    Datatype(Arc<Datatype>),
    /// A further name of the object at this path.
    HardLink(String),
    SoftLink(String),
    ExternalLink {
        file: String,
        path: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dataset {
    pub datatype: Arc<Datatype>,
    /// The path of the committed datatype that it uses. A type without a name has a label in place of the path, which
    /// all its users share.
    pub committed: Option<Box<str>>,
    pub shape: Dims,
    /// The limit of each axis, if any can grow.
    pub max_shape: Option<Box<[u64]>>,
    /// HDF5's null space: no axes and, unlike a scalar, no cell.
    pub null: bool,
    pub creation: Arc<Creation>,
    pub storage: Storage,
}

impl Dataset {
    pub fn is_empty(&self) -> bool {
        self.null || self.shape.contains(&0)
    }

    pub fn whole(&self) -> Region {
        Region::whole(&self.shape)
    }

    /// The size of its cells in memory.
    pub fn bytes(&self) -> u64 {
        if self.null { 0 } else { self.whole().cells().saturating_mul(self.datatype.size() as u64) }
    }

    /// The size of a chunk's cells in memory.
    pub fn chunk_bytes(&self) -> usize {
        self.creation.chunk.iter().flatten().product::<u64>() as usize * self.datatype.size()
    }

    /// The memory that a cell takes. For variable-length data it is an estimate: that is never compressed, so it
    /// cannot average more than its share of the file.
    pub fn cell_weight(&self, holder: &Part) -> u64 {
        let size = self.datatype.size() as u64;
        if self.datatype.is_flat() { size } else { 4 * size + 32 + holder.stamp.size / self.whole().cells().max(1) }
    }

    /// Its fill value.
    pub fn fill(&self) -> Array {
        self.creation.fill.clone().unwrap_or_else(|| Array::zero(&self.datatype))
    }

    /// What a cell that was never written reads as. With the fill time "never", libhdf5 leaves the reader's buffer
    /// as it is, and h5py's starts as zeros.
    pub fn unwritten_value(&self) -> Array {
        if self.creation.never_fills { Array::zero(&self.datatype) } else { self.fill() }
    }

    /// The listed chunk whose first cell is `start`.
    pub fn stored_chunk(&self, start: &[u64]) -> Option<&StoredChunk> {
        let (Storage::Chunks(chunks), Some(chunk)) = (&self.storage, &self.creation.chunk) else { return None };
        let index = chunk_index(&self.shape, chunk, start);
        chunks.binary_search_by_key(&index, |stored| stored.index).ok().map(|found| &chunks[found])
    }

    /// Boxes outside which the dataset [is blank](Self::is_blank).
    pub fn written(&self) -> impl Iterator<Item = Region> {
        let listed = if let Storage::Chunks(chunks) = &self.storage { Some(chunks) } else { None };
        let boxes = listed.zip(self.creation.chunk.as_ref()).into_iter().flat_map(|(chunks, shape)| {
            let grid = self.whole().on_grid(shape);
            chunks.iter().map(move |stored| Region::grid_box(&grid.cell_at(stored.index), shape))
        });
        boxes.chain((listed.is_none() && self.storage != Storage::Unallocated).then(|| self.whole()))
    }

    /// Whether no cell of the region was ever written, as far as the scan can tell.
    pub fn is_blank(&self, region: &Region) -> bool {
        match (&self.storage, &self.creation.chunk) {
            (Storage::Unallocated, _) => true,
            (Storage::Chunks(_), Some(chunk)) => {
                region.grid_boxes(chunk).all(|at| self.stored_chunk(&at.start).is_none())
            }
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attribute {
    pub name: String,
    /// Parts share a value that is equal in them.
    pub value: Arc<Array>,
    /// As [`Dataset::committed`].
    pub committed: Option<Box<str>>,
}

impl Object {
    pub fn attribute(&self, name: &str) -> Option<&Array> {
        self.attributes.iter().find(|attribute| attribute.name == name).map(|attribute| &*attribute.value)
    }

    pub fn dataset(&self) -> Option<&Dataset> {
        if let Kind::Dataset(dataset) = &self.kind { Some(dataset) } else { None }
    }
}

impl Tree {
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Object)> {
        self.paths.iter().map(String::as_str).zip(&self.objects)
    }

    pub fn datasets(&self) -> impl Iterator<Item = (&str, &Dataset)> {
        self.entries().filter_map(|(path, object)| Some((path, object.dataset()?)))
    }

    /// The object or link at a path. Links are not followed; see [`Self::follow`].
    pub fn object(&self, path: &str) -> Option<&Object> {
        self.objects.get(self.paths.get_index_of(path)?)
    }

    pub fn dataset(&self, path: &str) -> Option<&Dataset> {
        self.object(path)?.dataset()
    }

    /// The path under which the scan lists the object that `target` leads to, through hard and soft links.
    pub fn follow(&self, target: &str) -> Option<String> {
        const MOST_LINKS: usize = 16;
        let mut target = target.to_owned();
        for _ in 0..MOST_LINKS {
            let (known, object) = path::ancestors(&target).find_map(|known| Some((known, self.object(known)?)))?;
            let (Kind::HardLink(to) | Kind::SoftLink(to)) = &object.kind else {
                return (known == target).then_some(target.clone());
            };
            target = path::resolve(path::parent(known)?, &format!("{to}{}", &target[known.len()..]));
        }
        None
    }

    pub fn attribute(&self, object: &str, name: &str) -> Option<&Array> {
        self.object(object)?.attribute(name)
    }
}

impl Part {
    /// An attribute that must be there and hold integers.
    pub fn integers(&self, object: &str, name: &str) -> Result<Vec<i64>> {
        self.required(object, name, "whole numbers", Array::integers)
    }

    /// An attribute that must be there and hold one integer, as a scalar or an array of one.
    pub fn integer(&self, object: &str, name: &str) -> Result<i64> {
        self.required(object, name, "one whole number", |value| {
            <[i64; 1]>::try_from(value.integers()?).ok().map(|[n]| n)
        })
    }

    /// As [`Self::integer`], for an attribute that may be absent.
    pub fn optional_integer(&self, object: &str, name: &str) -> Result<Option<i64>> {
        self.attribute(object, name).map(|_| self.integer(object, name)).transpose()
    }

    /// An attribute that must be there and hold numbers.
    pub fn floats(&self, object: &str, name: &str) -> Result<Vec<f64>> {
        self.required(object, name, "numbers", Array::floats)
    }

    /// An attribute's text, if it is there and is one string.
    pub fn text(&self, object: &str, name: &str) -> Option<String> {
        self.attribute(object, name)?.text()
    }

    fn required<T>(&self, object: &str, name: &str, wanted: &str, read: impl Fn(&Array) -> Option<T>) -> Result<T> {
        let value =
            self.attribute(object, name).ok_or_else(|| self.fault(format_args!("{object}@{name} is missing")))?;
        read(value).ok_or_else(|| self.fault(format_args!("{object}@{name} is {value}, not {wanted}")))
    }

    /// The most that the file can hold. Deflate shrinks data at most 1032 times.
    pub fn most_bytes(&self) -> u64 {
        self.stamp.size.saturating_mul(1100)
    }

    /// A refusal that names this part.
    pub fn fault(&self, what: impl fmt::Display) -> Error {
        Error::inconsistent(format_args!("{self}: {what}")).about(&self.path)
    }

    /// A refusal because this part and an earlier one disagree about `what`.
    pub fn conflict(
        &self,
        what: impl fmt::Display,
        mine: impl fmt::Display,
        other: &Self,
        theirs: impl fmt::Display,
    ) -> Error {
        Error::inconsistent(format_args!("{what} is {theirs} in {other} but {mine} in {self}")).about(&self.path)
    }

    /// Refuses to go on with a file that is not the one that was scanned.
    pub fn check_unchanged(&self, now: Stamp) -> Result<()> {
        if now == self.stamp {
            return Ok(());
        }
        let error = Error::incomplete(format_args!("{self} changed while it was being read")).about(&self.path);
        Err(error.hint("merge the set once the simulation has finished writing it"))
    }

    /// Keeps one copy of what this part has in common with another, which in a set is nearly everything.
    pub fn share_with(&mut self, other: &Self) {
        fn share<T: PartialEq + ?Sized>(mine: &mut Arc<T>, theirs: &Arc<T>) {
            if !Arc::ptr_eq(mine, theirs) && mine == theirs {
                *mine = theirs.clone();
            }
        }
        if self.paths.as_slice() == other.paths.as_slice() {
            self.tree.paths = other.paths.clone();
        }
        share(&mut self.tree.dimensions, &other.dimensions);
        for (mine, theirs) in self.tree.objects.iter_mut().zip(&other.objects) {
            share(&mut mine.attributes, &theirs.attributes);
            if let Some(attributes) = Arc::get_mut(&mut mine.attributes) {
                let pairs = attributes.iter_mut().zip(theirs.attributes.iter());
                pairs.for_each(|(mine, theirs)| share(&mut mine.value, &theirs.value));
            }
            if let (Kind::Dataset(mine), Kind::Dataset(theirs)) = (&mut mine.kind, &theirs.kind) {
                share(&mut mine.datatype, &theirs.datatype);
                share(&mut mine.creation, &theirs.creation);
            }
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}
