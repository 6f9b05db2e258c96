//! What the file formats of the parts mean for their set.

use crate::base::error::{Error, Result};
use crate::base::words;
use crate::model::Part;

/// No run writes both classic netCDF and HDF5 in one set. Classic versions may differ.
pub fn check_alike(parts: &[Part]) -> Result<()> {
    let name =
        |part: &Part| part.classic.map_or("HDF5 (netCDF-4)".into(), |version| format!("classic netCDF ({version})"));
    match parts.iter().find(|part| part.classic.is_some() != parts[0].classic.is_some()) {
        Some(odd) => Err(odd
            .conflict("the file format", name(odd), &parts[0], name(&parts[0]))
            .hint("the parts may be from different runs; if some were converted, convert the others with nccopy too")),
        None => Ok(()),
    }
}

/// The warning for a part with records that no reader shows, which the merged file therefore lacks.
pub fn uncounted_records(parts: &[Part]) -> Option<Error> {
    let part = parts.iter().find(|part| part.uncounted_records > 0)?;
    let records = words::count(part.uncounted_records as usize, "record");
    let error =
        Error::incomplete(format_args!("{part} holds {records} more than its header counts, which a merge leaves out"));
    Some(error.about(&part.path).hint("the program that writes it is still running, or ended without closing it"))
}
