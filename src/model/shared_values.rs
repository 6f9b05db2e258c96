//! Keeps one copy of a large attribute that many parts have, such as the text of an input deck.

use std::hash::BuildHasher;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Array, Attribute, Data, HashMap, Part, Value};

/// A smaller value is not worth looking up.
const LARGE_BYTES: u64 = 256;

/// Large values, each of them once.
#[derive(Default, Serialize, Deserialize)]
pub struct SharedValues {
    values: Vec<Arc<Array>>,
    #[serde(skip)]
    by_hash: HashMap<u64, Vec<usize>>,
}

impl SharedValues {
    /// The index of an equal value, which is added if it is new.
    fn index_of(&mut self, value: &Arc<Array>) -> usize {
        let hash = self.by_hash.hasher().hash_one(&value.data);
        let alike = self.by_hash.entry(hash).or_default();
        alike.iter().copied().find(|&index| self.values[index] == *value).unwrap_or_else(|| {
            alike.push(self.values.len());
            self.values.push(value.clone());
            self.values.len() - 1
        })
    }
}

/// Parts with their large attribute values taken out, so that a message to another process has each value once too.
#[derive(Default, Serialize, Deserialize)]
pub struct PackedParts {
    parts: Vec<Part>,
    shared: SharedValues,
    /// The indices of a part, an object and an attribute, and then that of its value.
    uses: Vec<[usize; 4]>,
}

impl PackedParts {
    pub fn push(&mut self, mut part: Part) {
        for (object, attributes) in part.tree.objects.iter_mut().map(|object| &mut object.attributes).enumerate() {
            if !attributes.iter().any(is_large) {
                continue;
            }
            for (index, attribute) in Arc::make_mut(attributes).iter_mut().enumerate().filter(|(_, a)| is_large(a)) {
                self.uses.push([self.parts.len(), object, index, self.shared.index_of(&attribute.value)]);
                let datatype = attribute.value.datatype.clone();
                attribute.value = Arc::new(Array { datatype, shape: None, data: Data::default() });
            }
        }
        self.parts.last().inspect(|previous| part.share_with(previous));
        self.parts.push(part);
    }

    pub fn append(&mut self, mut other: Self) {
        let indices: Vec<usize> = other.shared.values.iter().map(|value| self.shared.index_of(value)).collect();
        let renumbered =
            |[part, object, index, value]: [usize; 4]| [self.parts.len() + part, object, index, indices[value]];
        self.uses.extend(other.uses.into_iter().map(renumbered));
        self.parts.append(&mut other.parts);
    }

    /// Uses the copies that `known` has, and adds the other values to it.
    pub fn share_values(&mut self, known: &mut SharedValues) {
        for value in &mut self.shared.values {
            let index = known.index_of(value);
            *value = known.values[index].clone();
        }
    }

    pub fn unpack(mut self) -> Vec<Part> {
        for [part, object, index, value] in self.uses {
            let attributes = Arc::make_mut(&mut self.parts[part].tree.objects[object].attributes);
            attributes[index].value = self.shared.values[value].clone();
        }
        self.parts
    }
}

impl FromIterator<Part> for PackedParts {
    fn from_iter<I: IntoIterator<Item = Part>>(parts: I) -> Self {
        let mut packed = Self::default();
        parts.into_iter().for_each(|part| packed.push(part));
        packed
    }
}

fn is_large(Attribute { value, .. }: &Attribute) -> bool {
    value.bytes().len() as u64 + value.values().iter().map(Value::weight).sum::<u64>() >= LARGE_BYTES
}
