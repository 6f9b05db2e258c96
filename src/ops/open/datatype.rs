//! The types that callers see: those of the file, with unusual number formats widened to ones that hardware has.

use serde::Serialize;

use crate::base::error::{Error, Result};
use crate::model::{self, Bits, Datatype as Stored, FloatFields, Member, Padding};

/// The type of an element in memory.
///
/// It is the stored type, in the stored byte order, with two changes that h5py makes too. Numbers of a reduced or
/// unusual precision, as the n-bit filter uses, are widened to the next standard type. Fixed strings are padded with
/// nulls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "class", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are described with their variants")]
pub enum Datatype {
    /// An integer or bit field of 1, 2, 4 or 8 bytes.
    Integer { size: usize, signed: bool, big_endian: bool },
    /// An IEEE float of 2, 4 or 8 bytes, or C's `long double` in 16.
    Float { size: usize, big_endian: bool },
    /// HDF5 2's complex number: two of `base`. h5py writes a compound instead.
    Complex { base: Box<Datatype> },
    /// A string of `size` bytes, or of any length.
    Text { size: Option<usize>, utf8: bool },
    /// Bytes with no meaning to HDF5, or a number too wide for any standard type.
    Opaque { size: usize, tag: String },
    /// A record. If a field has no fixed size, `size` and the offsets are those of libhdf5's form with pointers.
    Compound { size: usize, fields: Vec<Field> },
    /// An integer with names for some of its values.
    Enum { base: Box<Datatype>, names: Vec<(String, i128)> },
    /// An array of `base` in each element.
    Array { base: Box<Datatype>, shape: Vec<u64> },
    /// Any number of `base` in each element.
    Sequence { base: Box<Datatype> },
    /// A reference to an object, a region or an attribute.
    Reference,
}

/// A member of a [compound](Datatype::Compound).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Field {
    /// Its name.
    pub name: String,
    /// Where it starts in the record, in bytes.
    pub offset: usize,
    /// Its type.
    pub datatype: Datatype,
}

#[cfg(target_arch = "x86_64")]
const LONG_DOUBLE: FloatFields = long_double(64, 2);
#[cfg(not(target_arch = "x86_64"))]
const LONG_DOUBLE: FloatFields = long_double(112, 0);
const FLOATS: [(usize, FloatFields); 4] =
    [(2, FloatFields::F16), (4, FloatFields::F32), (8, FloatFields::F64), (16, LONG_DOUBLE)];

const fn long_double(mantissa_bits: usize, normalization: u8) -> FloatFields {
    let (exponent_at, sign_at) = (mantissa_bits, mantissa_bits + 15);
    FloatFields { sign_at, exponent_at, exponent_bits: 15, mantissa_at: 0, mantissa_bits, bias: 16383, normalization }
}

impl Datatype {
    pub(super) fn of(stored: &Stored) -> Self {
        Self::describe(&standard(stored))
    }

    /// The bytes of one element. `None` if it holds variable-length data or references.
    pub fn size(&self) -> Option<usize> {
        match self {
            Self::Integer { size, .. } | Self::Float { size, .. } | Self::Opaque { size, .. } => Some(*size),
            Self::Complex { base } => Some(2 * base.size()?),
            Self::Text { size, .. } => *size,
            Self::Compound { size, fields } => fields.iter().all(|f| f.datatype.size().is_some()).then_some(*size),
            Self::Enum { base, .. } => base.size(),
            Self::Array { base, shape } => Some(base.size()? * shape.iter().product::<u64>() as usize),
            Self::Sequence { .. } | Self::Reference => None,
        }
    }

    fn describe(standard: &Stored) -> Self {
        let boxed = |base| Box::new(Self::describe(base));
        let is_word = |bits: Bits| bits.size <= 8 && bits.size.is_power_of_two() && bits.is_full();
        match *standard {
            Stored::Integer { bits: bits @ Bits { size, big_endian, .. }, signed } if is_word(bits) => {
                Self::Integer { size, signed, big_endian }
            }
            Stored::Bitfield(bits) if is_word(bits) => Self::describe(&Stored::Integer { bits, signed: false }),
            Stored::Float { bits: Bits { size, big_endian, .. }, fields } if FLOATS.contains(&(size, fields)) => {
                Self::Float { size, big_endian }
            }
            Stored::Integer { .. } | Stored::Bitfield(_) | Stored::Float { .. } => {
                Self::Opaque { size: standard.size(), tag: standard.to_string() }
            }
            Stored::Complex(ref base) => Self::Complex { base: boxed(base) },
            Stored::Text { size, utf8, .. } => Self::Text { size, utf8 },
            Stored::Opaque { size, ref tag } => Self::Opaque { size, tag: tag.clone() },
            Stored::Compound { size, ref members } => {
                let field = |m: &Member| Field {
                    name: m.name.clone(),
                    offset: m.offset,
                    datatype: Self::describe(&m.datatype),
                };
                Self::Compound { size, fields: members.iter().map(field).collect() }
            }
            Stored::Enum { ref base, ref members } => {
                let data = model::Data::Flat(members.iter().flat_map(|(_, value)| value).copied().collect());
                let values = model::Array { datatype: base.clone().into(), shape: None, data }.wide_integers();
                let names = members.iter().map(|(name, _)| name.clone()).zip(values.unwrap_or_default());
                Self::Enum { base: boxed(base), names: names.collect() }
            }
            Stored::Array { ref base, ref shape } => Self::Array { base: boxed(base), shape: shape.clone() },
            Stored::Sequence(ref base) => Self::Sequence { base: boxed(base) },
            Stored::Reference(_) => Self::Reference,
        }
    }
}

/// The type that elements of a stored type are read in.
pub fn standard(stored: &Stored) -> Stored {
    let boxed = |base| Box::new(standard(base));
    let word = |bits: Bits| Bits::full(bits.size.next_power_of_two(), bits.big_endian);
    match *stored {
        Stored::Integer { bits, signed } if bits.size <= 8 => Stored::Integer { bits: word(bits), signed },
        Stored::Bitfield(bits) if bits.size <= 8 => Stored::Bitfield(word(bits)),
        Stored::Float { bits, fields } => {
            let highest = |f: FloatFields| (1_i128 << f.exponent_bits.min(64)) - f.bias as i128;
            let holds = |&(size, wide): &(usize, FloatFields)| {
                let has_range = wide.bias >= fields.bias && highest(wide) >= highest(fields);
                size >= bits.size && wide.mantissa_bits >= fields.mantissa_bits && has_range
            };
            let widened = |(size, fields): (usize, FloatFields)| Stored::Float {
                bits: Bits { precision: fields.sign_at + 1, ..Bits::full(size, bits.big_endian) },
                fields,
            };
            FLOATS.into_iter().find(holds).map_or_else(|| stored.clone(), widened)
        }
        Stored::Text { size: size @ Some(_), utf8, .. } => Stored::Text { size, padding: Padding::Nulls, utf8 },
        Stored::Compound { mut size, ref members } => {
            let mut widened: Vec<Member> = members
                .iter()
                .map(|member| Member { datatype: standard(&member.datatype), ..member.clone() })
                .collect();
            if widened.iter().zip(members).any(|(new, old)| new.datatype.size() != old.datatype.size()) {
                size = 0;
                for member in &mut widened {
                    member.offset = size;
                    size += member.datatype.size();
                }
            }
            Stored::Compound { size, members: widened }
        }
        Stored::Complex(ref base) => Stored::Complex(boxed(base)),
        Stored::Array { ref base, ref shape } => Stored::Array { base: boxed(base), shape: shape.clone() },
        Stored::Sequence(ref base) => Stored::Sequence(boxed(base)),
        _ => stored.clone(),
    }
}

/// Flat elements in another type.
pub fn convert(from: &Stored, to: &Stored, elements: &[u8]) -> Result<Vec<u8>> {
    if from == to || elements.is_empty() {
        return Ok(elements.to_vec());
    }
    crate::format::convert(from, to, elements)
        .map_err(|cause| Error::usage(format_args!("{from} cannot be read as {to}: {cause}")))
}
