//! Turns a header into bytes.

use super::header::*;
use crate::base::text;
use crate::model::ClassicVersion;

impl Header {
    /// Its length does not depend on where the variables begin.
    pub fn encode(&self) -> Vec<u8> {
        let mut to = Encoder { bytes: self.version.magic().to_vec(), version: self.version };
        to.count(self.records);
        to.list(DIMENSION_LIST, &self.dimensions, |to, dimension| {
            to.name(&dimension.name);
            to.count(dimension.length);
        });
        to.attributes(&self.attributes);
        to.list(VARIABLE_LIST, &self.variables, |to, variable| {
            to.name(&variable.name);
            to.count(variable.dimensions.len() as u64);
            variable.dimensions.iter().for_each(|&id| to.count(id as u64));
            to.attributes(&variable.attributes);
            to.number(variable.element.code().into(), 4);
            to.count(padded(self.slab_size(variable)));
            to.number(variable.begin, offset_width(self.version));
        });
        to.bytes
    }
}

struct Encoder {
    bytes: Vec<u8>,
    version: ClassicVersion,
}

impl Encoder {
    fn attributes(&mut self, attributes: &[Attribute]) {
        self.list(ATTRIBUTE_LIST, attributes, |to, attribute| {
            to.name(&attribute.name);
            to.number(attribute.element.code().into(), 4);
            to.count(attribute.values.len() as u64 / attribute.element.size());
            to.padded(&attribute.values);
        });
    }

    fn list<T>(&mut self, tag: u32, items: &[T], encode: impl Fn(&mut Self, &T)) {
        self.number(if items.is_empty() { 0 } else { tag.into() }, 4);
        self.count(items.len() as u64);
        items.iter().for_each(|item| encode(self, item));
    }

    fn name(&mut self, name: &str) {
        let bytes = text::to_bytes(name);
        self.count(bytes.len() as u64);
        self.padded(&bytes);
    }

    fn count(&mut self, count: u64) {
        self.number(count, count_width(self.version));
    }

    /// A number that does not fit sets all bits, as the format prescribes for the size of a large variable.
    fn number(&mut self, number: u64, width: usize) {
        self.bytes.extend(&number.min(u64::MAX >> (64 - 8 * width)).to_be_bytes()[8 - width..]);
    }

    fn padded(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        self.bytes.resize(padded(self.bytes.len() as u64) as usize, 0);
    }
}
