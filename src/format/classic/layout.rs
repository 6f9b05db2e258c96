//! Gives each variable of a new file its place, within the limits of the file's version.

use itertools::Itertools;

use super::Fault;
use super::header::{Header, padded};
use crate::base::options::Size;
use crate::model::ClassicVersion;

/// The data starts on a page. The gap also lets an attribute be added without moving the data.
const DATA_ALIGNMENT: u64 = 4 << 10;

impl Header {
    /// Sets where each variable begins, and returns the length of the file. `spare` bytes are left after the header.
    pub fn lay_out(&mut self, spare: u64) -> Result<u64, Fault> {
        self.check_types()?;
        let (longest, largest, last_begin) = match self.version {
            ClassicVersion::Cdf1 => ((1 << 31) - 4, (1 << 31) - 4, (1 << 31) - 1),
            ClassicVersion::Cdf2 => ((1 << 31) - 4, (1 << 32) - 4, i64::MAX as u64),
            ClassicVersion::Cdf5 => (i64::MAX as u64, i64::MAX as u64, i64::MAX as u64),
        };
        let mut end = (self.encode().len() as u64 + spare).next_multiple_of(DATA_ALIGNMENT);
        let order = (0..self.variables.len()).sorted_by_key(|&index| self.has_records(&self.variables[index]));
        for (position, index) in order.enumerate() {
            let variable = &self.variables[index];
            let (name, size) = (&variable.name, self.slab_size(variable));
            // No offset depends on the size of the last variable, so it has no limit.
            if size > largest && position + 1 < self.variables.len() {
                let what = if self.has_records(variable) { "a record of " } else { "" };
                return Err(format!("{what}{name} takes {}, and the limit is {}", Size(size), Size(largest)));
            } else if end > last_begin {
                return Err(format!("{name} would begin at {}, and the limit is {}", Size(end), Size(last_begin)));
            }
            self.variables[index].begin = end;
            end = end.saturating_add(padded(size));
        }
        for dimension in &self.dimensions {
            let length = if dimension.length == 0 { self.records } else { dimension.length };
            if length > longest {
                return Err(format!("the dimension {} is {length} long, and the limit is {longest}", dimension.name));
            }
        }
        let records = self.records.saturating_mul(self.record_size());
        Ok(self.records_begin().map_or(end, |begin| begin.saturating_add(records)))
    }

    /// Refuses the types that only CDF-5 has, in a file of another version.
    pub fn check_types(&self) -> Result<(), Fault> {
        let variables = self.variables.iter().map(|variable| (variable.name.clone(), variable.element));
        let owners = self.variables.iter().map(|variable| (variable.name.as_str(), &variable.attributes));
        let attributes = owners.chain([("", &self.attributes)]).flat_map(|(owner, attributes)| {
            attributes
                .iter()
                .map(move |attribute| (format!("the attribute {owner}:{}", attribute.name), attribute.element))
        });
        match variables.chain(attributes).find(|(_, element)| !element.is_in(self.version)) {
            Some((name, element)) => Err(format!("{name} is of type {}", element.datatype().with_byte_order(false))),
            None => Ok(()),
        }
    }
}
