//! The merged file's objects, for a convention whose parts know one dataset under different names.

use std::sync::Arc;

use crate::model::{Dimension, Dimensions, HashMap, Object, Part, Tree};

/// Takes the place of the union of the parts' objects and dimensions.
#[derive(Debug)]
pub struct Outline {
    /// Each object as a part holds it. The plan works out the shapes and the attributes.
    pub file: Part,
    /// For each variable, the objects whose attributes it takes: the index of a part, and of an object in that.
    pub origins: HashMap<String, Vec<(usize, usize)>>,
}

impl Outline {
    /// An empty file of the same kind as a part.
    pub fn like(part: &Part) -> Self {
        let mut file = part.clone();
        (file.tree.paths, file.tree.objects, file.tree.dimensions) = Default::default();
        Self { file, origins: HashMap::default() }
    }

    pub fn add(&mut self, path: &str, object: &Object) {
        if Arc::make_mut(&mut self.file.tree.paths).insert(path.to_owned()) {
            self.file.tree.objects.push(object.clone());
        }
    }

    /// Adds a variable that the parts hold at these paths. The first is its model.
    pub fn add_variable<'a>(
        &mut self,
        path: &str,
        dimensions: Vec<String>,
        origins: impl Iterator<Item = (usize, &'a Part, &'a str)>,
    ) {
        for (index, part, own) in origins {
            let Some(object) = part.paths.get_index_of(own) else { continue };
            self.add(path, &part.objects[object]);
            self.origins.entry(path.to_owned()).or_default().push((index, object));
        }
        if !dimensions.is_empty() {
            Arc::make_mut(&mut self.file.tree.dimensions).of_variable.insert(path.to_owned(), dimensions);
        }
    }

    /// Defines a dimension unless there is one of that name, and returns the one that there now is.
    pub fn define(&mut self, path: &str, dimension: Dimension) -> &mut Dimension {
        Arc::make_mut(&mut self.file.tree.dimensions).defined.entry(path.to_owned()).or_insert(dimension)
    }

    /// The dimensions of a tree that has some or all of the outline's objects, with their merged shapes.
    pub fn dimensions_for(&self, tree: &Tree) -> Dimensions {
        let Dimensions { mut defined, mut of_variable } = Dimensions::clone(&self.file.dimensions);
        of_variable.retain(|path, _| tree.dataset(path).is_some());
        defined.retain(|name, _| crate::model::path::parent(name).is_some_and(|group| tree.object(group).is_some()));
        // An unlimited dimension is as long as its longest variable.
        defined.values_mut().filter(|dimension| dimension.is_unlimited).for_each(|dimension| dimension.length = 0);
        for (path, dataset) in tree.datasets() {
            for (name, &length) in of_variable.get(path).into_iter().flatten().zip(&dataset.shape) {
                defined.get_mut(name).into_iter().for_each(|dimension| dimension.length = dimension.length.max(length));
            }
        }
        Dimensions { defined, of_variable }
    }
}
