//! What an HDF5 file holds, as plain data that needs no libhdf5 to work with.

mod array;
mod datatype;
mod dimensions;
mod holders;
mod part;
pub mod path;
mod region;
mod storage;

pub use array::{Array, Data, Reference, Selection, Value};
pub use datatype::{Bits, Datatype, FloatFields, Member, Padding, ReferenceKind};
pub use dimensions::{Dimension, Dimensions};
pub use holders::Holders;
pub use part::{Attribute, Dataset, Kind, Object, Part, Stamp, Tree};
pub use region::{Dims, Region, strides};
pub use storage::{Creation, Filter, Storage, StoredChunk, UNLIMITED, chunk_index};

pub type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
pub type HashSet<K> = std::collections::HashSet<K, foldhash::fast::RandomState>;
pub type IndexMap<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;
pub type IndexSet<K> = indexmap::IndexSet<K, foldhash::fast::RandomState>;
