//! Groups, links and attributes.

use super::{Array, Dataset, Datatype, Set};
use crate::base::error::{Error, Result};
use crate::model::{self, path};

/// A group, dataset or named type of an open set.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub(super) set: &'a Set,
    pub(super) index: usize,
}

/// What an [`Object`] is.
#[derive(Clone, Debug)]
pub enum Kind<'a> {
    /// A group, with [members](Object::members).
    Group,
    /// A dataset.
    Dataset(Dataset<'a>),
    /// A committed datatype.
    Datatype(Datatype),
}

/// How a name in a group leads to its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Link<'a> {
    /// Directly.
    Hard,
    /// Through another path of the set.
    Soft {
        /// As the parts spell it.
        path: &'a str,
    },
    /// Through another file.
    External {
        /// The name of that file.
        file: &'a str,
        /// The path inside it.
        path: &'a str,
    },
}

impl std::fmt::Debug for Object<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Object").field(&self.path()).finish()
    }
}

impl<'a> Object<'a> {
    fn stored(self) -> &'a model::Object {
        &self.set.plan().tree.objects[self.index]
    }

    /// Its path from the root, free of soft links. An object with several names has the same path under each.
    pub fn path(self) -> &'a str {
        &self.set.plan().tree.paths[self.index]
    }

    /// What it is.
    pub fn kind(self) -> Kind<'a> {
        match (&self.stored().kind, self.set.plan().find(self.path())) {
            (_, Some(placed)) => Kind::Dataset(Dataset { set: self.set, placed }),
            (model::Kind::Datatype(datatype), _) => Kind::Datatype(Datatype::of(datatype)),
            _ => Kind::Group,
        }
    }

    /// The names in a group: in creation order if the parts track it, and otherwise sorted.
    pub fn members(self) -> Vec<&'a str> {
        let members = self.set.members.get(&self.index).into_iter().flatten();
        let names = members.map(|&member| path::name(&self.set.plan().tree.paths[member]));
        in_order(names, self.stored().kind == model::Kind::Group { ordered_links: true })
    }

    /// The names of its attributes, ordered as [members](Self::members) are.
    pub fn attributes(self) -> Vec<&'a str> {
        let names = self.stored().attributes.iter().map(|attribute| attribute.name.as_str());
        in_order(names, self.stored().ordered_attributes)
    }

    /// An attribute, as the merged file would have it.
    ///
    /// # Errors
    /// If it has none of this name.
    pub fn attribute(self, name: &str) -> Result<Array> {
        let absent = || Error::usage(format_args!("{} has no attribute {name}", self.path()));
        Array::standard(self.stored().attribute(name).ok_or_else(absent)?.clone())
    }
}

fn in_order<'a>(names: impl Iterator<Item = &'a str>, is_tracked: bool) -> Vec<&'a str> {
    let mut names: Vec<&str> = names.collect();
    if !is_tracked {
        names.sort_unstable();
    }
    names
}
