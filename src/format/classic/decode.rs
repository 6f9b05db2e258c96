//! Reads a header, and checks it against the file. No length in it is trusted before that.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;

use itertools::{Itertools, izip};

use super::header::*;
use super::types::Type;
use crate::base::text;
use crate::model::ClassicVersion;

/// One read of this size holds nearly every header.
const BLOCK: usize = 64 << 10;
/// libnetcdf allows 256 bytes.
const LONGEST_NAME: u64 = 4096;
/// libnetcdf's `NC_MAX_VAR_DIMS`.
const MOST_AXES: u64 = 1024;
/// Longer values are read only once the rest of the header has proved sound.
const LARGEST_UNCHECKED_VALUES: u64 = 1 << 20;
const LARGEST_RECORD: u64 = 1 << 60;
/// Some writers extend a file with zeros to a whole block.
const MOST_TRAILING_ZEROS: u64 = 1 << 20;

fn damaged(fault: impl fmt::Display) -> io::Error {
    io::Error::other(format!("its netCDF header is damaged: {fault}"))
}

impl Header {
    /// `length` is that of the file. Refuses one that lacks data, which libnetcdf would read as zeros.
    pub(super) fn decode(source: impl Read + Seek, length: u64) -> io::Result<Self> {
        let mut decoder = Decoder {
            source: BufReader::with_capacity(BLOCK, source),
            length,
            position: 0,
            version: ClassicVersion::Cdf1,
            largest_values: LARGEST_UNCHECKED_VALUES,
            has_skipped_values: false,
        };
        let header = decoder.checked_header()?;
        if !decoder.has_skipped_values {
            return Ok(header);
        }
        // A wrong length can lead into zeros, which read as an absent list of variables.
        if header.variables.is_empty() && length - decoder.position > MOST_TRAILING_ZEROS {
            return Err(damaged("an attribute is too long"));
        }
        decoder.largest_values = decoder.position;
        decoder.checked_header()
    }

    /// The whole records after those that the header counts. A writer updates the count only when it syncs or closes
    /// the file.
    pub(super) fn uncounted_records(&self, file: &File, length: u64) -> io::Result<u64> {
        let Some(begin) = self.records_begin() else { return Ok(0) };
        let end = begin.saturating_add(self.records.saturating_mul(self.record_size()));
        let uncounted = length.saturating_sub(end) / self.record_size();
        if uncounted == 0 || length - end > MOST_TRAILING_ZEROS {
            return Ok(uncounted);
        }
        let mut rest = vec![0; (length - end) as usize];
        file.read_exact_at(&mut rest, end)?;
        // The padding of the last slab may follow the records of a lone record variable.
        let is_blank = rest.iter().skip((padded(end) - end) as usize).all(|&byte| byte == 0);
        Ok(if is_blank { 0 } else { uncounted })
    }

    /// `sizes` are the variables' `vsize` fields, and `start` is where the header ends.
    fn check_data(&self, sizes: &[u64], start: u64, length: u64) -> io::Result<()> {
        if self.record_size() > LARGEST_RECORD {
            return Err(damaged("its records are impossibly large"));
        }
        let stored = izip!(&self.variables, self.extents(), sizes).filter(|(_, extent, _)| extent.count > 0);
        let stored = stored.sorted_by_key(|(variable, extent, _)| (self.has_records(variable), extent.offset));
        let first_record_end = self.records_begin().unwrap_or(0).saturating_add(self.record_size());
        let (mut taken, mut needed) = (start, 0);
        for (variable, extent, &size) in stored {
            // The field is redundant, and too narrow for the largest variables.
            if extent.length <= i32::MAX as u64 && ![0, extent.length, padded(extent.length)].contains(&size) {
                let (name, length) = (&variable.name, extent.length);
                return Err(damaged(format_args!("{name} states {size} bytes, but its dimensions make it {length}")));
            }
            let slab_end = extent.offset.saturating_add(extent.length);
            if extent.offset < taken || self.has_records(variable) && slab_end > first_record_end {
                return Err(damaged(format_args!("the data of {} overlaps something else", variable.name)));
            }
            (taken, needed) = (slab_end, needed.max(extent.end()));
        }
        if needed > length {
            return Err(io::Error::other(format!("it is cut short at {length} bytes, and its header needs {needed}")));
        }
        Ok(())
    }
}

struct Decoder<R> {
    source: BufReader<R>,
    length: u64,
    position: u64,
    version: ClassicVersion,
    /// The values of an attribute are skipped if they take more bytes than this.
    largest_values: u64,
    has_skipped_values: bool,
}

impl<R: Read + Seek> Decoder<R> {
    fn checked_header(&mut self) -> io::Result<Header> {
        self.source.rewind()?;
        self.position = 0;
        self.version = ClassicVersion::of_magic(&self.bytes(4)?).ok_or_else(|| damaged("it lacks the signature"))?;
        let records = self.count()?;
        let dimensions = self
            .list(DIMENSION_LIST, "dimensions", |from| Ok(Dimension { name: from.name()?, length: from.count()? }))?;
        if dimensions.iter().filter(|dimension| dimension.length == 0).count() > 1 {
            return Err(damaged("it has two record dimensions"));
        }
        let attributes = self.attributes()?;
        let variables = self.list(VARIABLE_LIST, "variables", |from| from.variable(&dimensions))?;
        let (variables, sizes): (_, Vec<u64>) = variables.into_iter().unzip();
        let mut header = Header { version: self.version, records, dimensions, attributes, variables };
        // A writer that cannot seek sets all bits of the count. A last record that it did not finish is a loss.
        let is_streamed = records == u64::MAX >> (64 - 8 * count_width(self.version));
        match header.records_begin() {
            None => header.records = 0,
            Some(begin) if is_streamed => {
                let (bytes, size) = (self.length.saturating_sub(begin), header.record_size());
                header.records = bytes / size + u64::from(bytes % size >= ALIGNMENT);
            }
            Some(_) => {}
        }
        header.check_data(&sizes, self.position, self.length).map(|()| header)
    }

    /// Also returns its `vsize`.
    fn variable(&mut self, defined: &[Dimension]) -> io::Result<(Variable, u64)> {
        let (name, axes) = (self.name()?, self.count()?);
        if axes > MOST_AXES {
            return Err(damaged(format_args!("{name} has {axes} dimensions")));
        }
        let mut dimensions = Vec::new();
        for axis in 0..axes {
            let id = usize::try_from(self.count()?).ok();
            let id = id.filter(|&id| defined.get(id).is_some_and(|dimension| dimension.length > 0 || axis == 0));
            dimensions.push(id.ok_or_else(|| damaged(format_args!("axis {axis} of {name} has no valid dimension")))?);
        }
        let (attributes, element, size) = (self.attributes()?, self.element(&name)?, self.count()?);
        let begin = self.number(offset_width(self.version))?;
        Ok((Variable { name, dimensions, attributes, element, begin }, size))
    }

    fn attributes(&mut self) -> io::Result<Vec<Attribute>> {
        self.list(ATTRIBUTE_LIST, "attributes", |from| {
            let name = from.name()?;
            let element = from.element(&name)?;
            let length = from.count()?.saturating_mul(element.size());
            if length <= from.largest_values {
                return Ok(Attribute { name, element, values: from.bytes(length)? });
            }
            from.advance(padded(length))?;
            from.source.seek(io::SeekFrom::Start(from.position))?;
            from.has_skipped_values = true;
            Ok(Attribute { name, element, values: Vec::new() })
        })
    }

    fn list<T>(&mut self, tag: u32, what: &str, item: impl Fn(&mut Self) -> io::Result<T>) -> io::Result<Vec<T>> {
        let (found, count) = (self.number(4)?, self.count()?);
        if found != u64::from(tag) && (found, count) != (0, 0) {
            return Err(damaged(format_args!("there is no list of {what} before byte {}", self.position)));
        }
        // The list grows only as sound items are found.
        let mut items = Vec::new();
        for _ in 0..count {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn element(&mut self, owner: &str) -> io::Result<Type> {
        let code = self.number(4)? as u32;
        Type::from_code(code, self.version).ok_or_else(|| damaged(format_args!("{owner} has the unknown type {code}")))
    }

    fn name(&mut self) -> io::Result<String> {
        let (start, length) = (self.position, self.count()?);
        let bytes = if length <= LONGEST_NAME { self.bytes(length)? } else { Vec::new() };
        // Some writers count a terminator as part of the name.
        let (name, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
        if name.is_empty() || rest.iter().any(|&byte| byte != 0) {
            return Err(damaged(format_args!("there is no valid name at byte {start}")));
        }
        Ok(text::from_bytes(name))
    }

    fn count(&mut self) -> io::Result<u64> {
        self.number(count_width(self.version))
    }

    fn number(&mut self, width: usize) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.advance(width as u64)?;
        self.source.read_exact(&mut bytes[8 - width..])?;
        Ok(u64::from_be_bytes(bytes))
    }

    /// Also consumes their padding.
    fn bytes(&mut self, length: u64) -> io::Result<Vec<u8>> {
        self.advance(padded(length))?;
        let mut bytes = vec![0; padded(length) as usize];
        self.source.read_exact(&mut bytes)?;
        bytes.truncate(length as usize);
        Ok(bytes)
    }

    fn advance(&mut self, bytes: u64) -> io::Result<()> {
        if bytes > self.length - self.position {
            let message = format!("it is cut short at {} bytes, or its netCDF header is damaged", self.length);
            return Err(io::Error::other(message));
        }
        self.position += bytes;
        Ok(())
    }
}
