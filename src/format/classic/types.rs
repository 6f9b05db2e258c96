//! The external types of classic netCDF.

use std::sync::{Arc, LazyLock};

use crate::model::{Bits, ClassicVersion, Datatype, FloatFields, Padding};

/// A type, by its code in the header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type(u32);

/// In the order of the codes, from 1. The last five are only in CDF-5.
static DATATYPES: LazyLock<[Arc<Datatype>; 11]> = LazyLock::new(|| {
    let integer = |size, signed| Datatype::Integer { bits: Bits::full(size, size > 1), signed };
    let float = |size, fields| Datatype::Float { bits: Bits::full(size, true), fields };
    [
        integer(1, true),
        text(1),
        integer(2, true),
        integer(4, true),
        float(4, FloatFields::F32),
        float(8, FloatFields::F64),
        integer(1, false),
        integer(2, false),
        integer(4, false),
        integer(8, true),
        integer(8, false),
    ]
    .map(Arc::new)
});

/// The type that libnetcdf gives to so many characters in netCDF-4.
pub fn text(size: usize) -> Datatype {
    Datatype::Text { size: Some(size), padding: Padding::NullTerminated, utf8: false }
}

impl Type {
    pub const CHAR: Self = Self(2);
    const DOUBLE: Self = Self(6);

    pub fn from_code(code: u32, version: ClassicVersion) -> Option<Self> {
        (1..=DATATYPES.len() as u32).contains(&code).then_some(Self(code)).filter(|found| found.is_in(version))
    }

    /// The type that holds the same values, in either byte order.
    pub fn of(datatype: &Datatype) -> Option<Self> {
        if let Datatype::Text { size: Some(1), .. } = datatype {
            return Some(Self::CHAR);
        }
        let stored = datatype.with_byte_order(datatype.size() > 1);
        DATATYPES.iter().position(|known| **known == stored).map(|index| Self(index as u32 + 1))
    }

    pub fn code(self) -> u32 {
        self.0
    }

    pub fn is_in(self, version: ClassicVersion) -> bool {
        self.0 <= Self::DOUBLE.0 || version == ClassicVersion::Cdf5
    }

    pub fn datatype(self) -> &'static Arc<Datatype> {
        &DATATYPES[self.0 as usize - 1]
    }

    pub fn size(self) -> u64 {
        self.datatype().size() as u64
    }
}
