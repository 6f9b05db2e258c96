//! What a file holds, as plain data that needs no library to work with.

mod array;
mod byte_order;
mod datatype;
mod dimensions;
mod holders;
mod integer;
mod part;
pub mod path;
mod region;
mod shared_values;
mod storage;
pub mod sum;

pub use crate::base::HashMap;
pub use array::{Array, Data, Reference, Selection, Value};
pub use byte_order::reverse_each;
pub use datatype::{Bits, Datatype, FloatFields, Member, Padding, ReferenceKind};
pub use dimensions::{Dimension, Dimensions};
pub use holders::Holders;
pub use integer::IntegerType;
pub use part::{Attribute, Dataset, Kind, Object, Part, Stamp, Tree};
pub use region::{Dims, Region, strides};
pub use shared_values::{PackedParts, SharedValues};
pub use storage::{ClassicVersion, Creation, Extent, Filter, Storage, StoredChunk, UNLIMITED, chunk_index};

/// The root attribute in which a merged file records its parts.
pub const PROVENANCE: &str = "h5stitch";

/// The root attribute in which a VTKHDF file names the merged file or the series that it points into.
pub const VIEW_OF: &str = "h5stitch_view_of";

pub type HashSet<K> = std::collections::HashSet<K, foldhash::fast::RandomState>;
pub type IndexMap<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;
pub type IndexSet<K> = indexmap::IndexSet<K, foldhash::fast::RandomState>;
