//! What the superblock says about the addresses of a file, which libhdf5 does not tell through every file driver.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::{Signature, signature};
use crate::base::sys;

pub struct AddressSpace {
    /// Whether addresses and lengths have 64 bits. Narrower ones may not reach the end of a file that grows.
    pub is_wide: bool,
    /// Where HDF5's bytes end. When libhdf5 updates the file, it drops any that follow.
    pub end: u64,
}

impl AddressSpace {
    pub fn of(path: &Path) -> io::Result<Self> {
        let Signature::Hdf5 { base, .. } = signature(path) else {
            return Err(io::Error::other("it has no HDF5 superblock"));
        };
        let mut bytes = [0; 64];
        sys::open_to_read(path)?.0.read_exact_at(&mut bytes, base)?;
        let (widths, addresses) = match bytes[8] {
            0 => (13, 24),
            1 => (13, 28),
            _ => (9, 12),
        };
        let width = usize::from(bytes[widths]).min(8);
        let address = |index: usize| {
            bytes[addresses + index * width..][..width].iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
        };
        // The stored base differs from the real one if a user block was put in front of the finished file.
        let end = address(2).saturating_sub(address(0)).saturating_add(base);
        Ok(Self { is_wide: bytes[widths..widths + 2] == [8, 8], end })
    }
}
