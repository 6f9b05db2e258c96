//! Which parts of a set have an object, without asking every part.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{IndexMap, Object, Part};

/// Parts that follow each other and list the same paths, and the index of one object in each of them.
type Run = (Range<usize>, usize);

pub struct Holders<'a> {
    parts: &'a [Part],
    by_path: IndexMap<&'a str, SmallVec<[Run; 1]>>,
}

impl<'a> Holders<'a> {
    pub fn new(parts: &'a [Part]) -> Self {
        let (mut by_path, mut first) = (IndexMap::<_, SmallVec<_>>::default(), 0);
        for alike in parts.chunk_by(|a, b| Arc::ptr_eq(&a.paths, &b.paths)) {
            for (object, path) in alike[0].paths.iter().enumerate() {
                by_path.entry(path.as_str()).or_default().push((first..first + alike.len(), object));
            }
            first += alike.len();
        }
        Self { parts, by_path }
    }

    /// The path of every object that any part has, in the parts' order.
    pub fn paths(&self) -> impl Iterator<Item = &'a str> {
        self.by_path.keys().copied()
    }

    /// Each part's index, and its object at the path.
    pub fn of(&self, path: &str) -> impl Iterator<Item = (usize, &'a Object)> + use<'_, 'a> {
        let runs = self.by_path.get(path).into_iter().flatten();
        runs.flat_map(|(parts, object)| parts.clone().map(|part| (part, &self.parts[part].objects[*object])))
    }
}
