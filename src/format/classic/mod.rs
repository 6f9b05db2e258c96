//! Classic netCDF: CDF-1, CDF-2 (64-bit offset) and CDF-5 (64-bit data).
//!
//! A file is a header, then the fixed-size variables, then the records. Each record holds one slab of every record
//! variable. All numbers are big-endian.

mod decode;
mod encode;
mod header;
mod layout;
mod read;
#[cfg(test)]
mod tests;
mod tree;
mod types;

use std::fs::File;
use std::path::Path;

pub use header::Header;
pub use read::{OpenFile, OpenVariable};
pub use tree::{fill_value, stored_attribute, stored_type};

use crate::base::error::{Error, Result};
use crate::model::{Array, Part, Stamp};

/// Why a file cannot be read, or why a format cannot hold a tree.
pub type Fault = String;

/// A file that starts as classic netCDF does.
pub struct Input<'a> {
    pub path: &'a Path,
    pub file: File,
    pub stamp: Stamp,
}

impl Input<'_> {
    pub fn scan(self) -> Result<Part> {
        let header = self.header()?;
        let uncounted_records = header.uncounted_records(&self.file, self.stamp.size).map_err(|c| self.failed(c))?;
        let tree = header.into_tree().map_err(|fault| Error::unreadable(self.path, fault))?;
        Ok(Part {
            path: self.path.to_owned(),
            stamp: self.stamp,
            tree: crate::model::Tree { uncounted_records, ..tree },
        })
    }

    pub fn root_attribute(&self, name: &str) -> Result<Option<Array>> {
        let mut attributes = self.header()?.attributes.into_iter();
        Ok(attributes
            .find(|attribute| attribute.name == name)
            .map(|attribute| std::sync::Arc::unwrap_or_clone(attribute.into_model().value)))
    }

    /// The header, if the file holds all the data that it describes.
    fn header(&self) -> Result<Header> {
        Header::decode(&self.file, self.stamp.size).map_err(|cause| self.failed(cause))
    }

    fn failed(&self, cause: std::io::Error) -> Error {
        Error::unreadable(self.path, &cause).with_io_failure(cause.raw_os_error().is_some())
    }
}
