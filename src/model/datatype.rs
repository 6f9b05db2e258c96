//! HDF5 datatypes, described fully enough to compare them and to build them again.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// The type of one element.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Datatype {
    Integer {
        bits: Bits,
        signed: bool,
    },
    Float {
        bits: Bits,
        fields: FloatFields,
    },
    Bitfield(Bits),
    /// HDF5 2's own complex number. h5py writes a compound instead.
    Complex(Box<Datatype>),
    /// A string of `size` bytes, or of any length.
    Text {
        size: Option<usize>,
        padding: Padding,
        utf8: bool,
    },
    Opaque {
        size: usize,
        tag: String,
    },
    Compound {
        size: usize,
        members: Vec<Member>,
    },
    /// Names with their values, in the bytes of `base`.
    Enum {
        base: Box<Datatype>,
        members: Vec<(String, Vec<u8>)>,
    },
    Array {
        base: Box<Datatype>,
        shape: Vec<u64>,
    },
    /// Any number of `base` elements.
    Sequence(Box<Datatype>),
    Reference(ReferenceKind),
}

/// Where a number lies in its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bits {
    pub size: usize,
    pub big_endian: bool,
    pub precision: usize,
    pub offset: usize,
    /// Whether the unused bits below and above the number are ones.
    pub pad_with_ones: [bool; 2],
}

impl Bits {
    pub const fn full(size: usize, big_endian: bool) -> Self {
        Self { size, big_endian, precision: size * 8, offset: 0, pad_with_ones: [false; 2] }
    }

    pub fn is_full(&self) -> bool {
        self.precision == self.size * 8
    }
}

/// The bit positions and widths of a floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FloatFields {
    pub sign_at: usize,
    pub exponent_at: usize,
    pub exponent_bits: usize,
    pub mantissa_at: usize,
    pub mantissa_bits: usize,
    pub bias: usize,
    /// HDF5's code: the leading bit is implied (0), is stored and set (1), or is stored (2).
    pub normalization: u8,
}

impl FloatFields {
    pub const F16: Self = Self::ieee(5, 10);
    pub const F32: Self = Self::ieee(8, 23);
    pub const F64: Self = Self::ieee(11, 52);

    const fn ieee(exponent_bits: usize, mantissa_bits: usize) -> Self {
        let (sign_at, bias) = (exponent_bits + mantissa_bits, (1 << (exponent_bits - 1)) - 1);
        Self {
            sign_at,
            exponent_at: mantissa_bits,
            exponent_bits,
            mantissa_at: 0,
            mantissa_bits,
            bias,
            normalization: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Padding {
    NullTerminated,
    Nulls,
    Spaces,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub offset: usize,
    pub datatype: Datatype,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReferenceKind {
    Object,
    Region,
    /// The kind that HDF5 1.12 added, which can point to an object, a region or an attribute.
    Any,
}

impl Datatype {
    pub const I64: Self = Self::Integer { bits: Bits::full(8, false), signed: true };

    /// The bytes that libhdf5 gives one element in memory.
    pub fn size(&self) -> usize {
        match self {
            Self::Integer { bits, .. } | Self::Float { bits, .. } | Self::Bitfield(bits) => bits.size,
            Self::Complex(base) => 2 * base.size(),
            Self::Text { size, .. } => size.unwrap_or(size_of::<usize>()),
            Self::Opaque { size, .. } | Self::Compound { size, .. } => *size,
            Self::Enum { base, .. } => base.size(),
            Self::Array { base, shape } => base.size() * shape.iter().product::<u64>() as usize,
            Self::Sequence(_) => 2 * size_of::<usize>(),
            Self::Reference(ReferenceKind::Object) => 8,
            Self::Reference(ReferenceKind::Region) => 12,
            Self::Reference(ReferenceKind::Any) => 64,
        }
    }

    /// Whether an element's bytes mean the same in any file. Variable-length data and references hold addresses.
    pub fn is_flat(&self) -> bool {
        !self.contains(&|part| matches!(part, Self::Text { size: None, .. } | Self::Sequence(_) | Self::Reference(_)))
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Integer { .. } | Self::Float { .. })
    }

    pub fn has_references(&self) -> bool {
        self.contains(&|part| matches!(part, Self::Reference(_)))
    }

    fn contains(&self, wanted: &impl Fn(&Self) -> bool) -> bool {
        wanted(self)
            || match self {
                Self::Compound { members, .. } => members.iter().any(|member| member.datatype.contains(wanted)),
                Self::Array { base, .. } | Self::Sequence(base) => base.contains(wanted),
                _ => false,
            }
    }
}

impl fmt::Display for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut number = |name: &str, bits: &Bits| {
            write!(f, "{}{name}{}", if bits.big_endian && bits.size > 1 { "big-endian " } else { "" }, bits.size * 8)?;
            if bits.is_full() { Ok(()) } else { write!(f, " ({} bits at {})", bits.precision, bits.offset) }
        };
        match self {
            Self::Integer { bits, signed } => number(if *signed { "int" } else { "uint" }, bits),
            Self::Float { bits, .. } => number("float", bits),
            Self::Bitfield(bits) => number("bitfield", bits),
            Self::Complex(base) => write!(f, "complex {base}"),
            Self::Text { size, padding, utf8 } => {
                let charset = if *utf8 { "UTF-8" } else { "ASCII" };
                match size {
                    Some(size) => write!(f, "{charset} string of {size} bytes ({padding:?})"),
                    None => write!(f, "variable-length {charset} string"),
                }
            }
            Self::Opaque { size, tag } => write!(f, "opaque '{tag}' of {size} bytes"),
            Self::Compound { size, members } => {
                let members = members.iter().map(|m| format!("{}: {} at {}", m.name, m.datatype, m.offset));
                write!(f, "{{{}}} of {size} bytes", members.format(", "))
            }
            Self::Enum { base, members } => write!(f, "enum {base} {{{}}}", members.iter().map(|m| &m.0).format(", ")),
            Self::Array { base, shape } => write!(f, "{base}{shape:?}"),
            Self::Sequence(base) => write!(f, "sequence of {base}"),
            Self::Reference(ReferenceKind::Object) => f.write_str("object reference"),
            Self::Reference(ReferenceKind::Region) => f.write_str("region reference"),
            Self::Reference(ReferenceKind::Any) => f.write_str("reference"),
        }
    }
}
