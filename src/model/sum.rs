//! Adds cells, or takes the least or the greatest, in their own type and byte order.

use std::sync::Arc;

use crate::model::{Array, Datatype, FloatFields, Part};

/// How the pieces' values for one cell make the merged value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    /// As in NumPy, a NaN wins over every number. As in IEEE 754, -0 is less than +0.
    Min,
    Max,
}

/// Reduces the second row into the first. False if an integer overflowed.
pub type Reduce = fn(&mut [u8], &[u8]) -> bool;

impl Reduction {
    /// Sets a row to values from which the reduction can start, given one of the rows to be reduced.
    pub fn start(self) -> Reduce {
        match self {
            Self::Sum => |to, _| {
                to.fill(0);
                true
            },
            Self::Min | Self::Max => |to, from| {
                to.copy_from_slice(from);
                true
            },
        }
    }

    /// `None` if the type has no such operation.
    pub fn for_type(self, datatype: &Datatype) -> Option<Reduce> {
        macro_rules! with {
            ($number:ty, $bits:expr, $step:expr) => {
                if $bits.big_endian {
                    |to, from| reduce_rows(to, from, <$number>::from_be_bytes, <$number>::to_be_bytes, $step)
                } else {
                    |to, from| reduce_rows(to, from, <$number>::from_le_bytes, <$number>::to_le_bytes, $step)
                }
            };
        }
        macro_rules! float {
            ($number:ty, $bits:expr) => {
                match self {
                    Self::Sum => with!($number, $bits, |a, b| (a + b, false)),
                    Self::Min => with!($number, $bits, |a, b| {
                        (if a.is_nan() || !b.is_nan() && a.total_cmp(&b).is_le() { a } else { b }, false)
                    }),
                    Self::Max => with!($number, $bits, |a, b| {
                        (if a.is_nan() || !b.is_nan() && a.total_cmp(&b).is_ge() { a } else { b }, false)
                    }),
                }
            };
        }
        macro_rules! integer {
            ($number:ty, $bits:expr) => {
                match self {
                    Self::Sum => with!($number, $bits, <$number>::overflowing_add),
                    Self::Min => with!($number, $bits, |a, b| (a.min(b), false)),
                    Self::Max => with!($number, $bits, |a, b| (a.max(b), false)),
                }
            };
        }
        Some(match *datatype {
            Datatype::Float { bits, fields: FloatFields::F32 } if bits.size == 4 => float!(f32, bits),
            Datatype::Float { bits, fields: FloatFields::F64 } if bits.size == 8 => float!(f64, bits),
            Datatype::Integer { bits, signed } if bits.is_full() => match (bits.size, signed) {
                (1, true) => integer!(i8, bits),
                (2, true) => integer!(i16, bits),
                (4, true) => integer!(i32, bits),
                (8, true) => integer!(i64, bits),
                (1, false) => integer!(u8, bits),
                (2, false) => integer!(u16, bits),
                (4, false) => integer!(u32, bits),
                (8, false) => integer!(u64, bits),
                _ => return None,
            },
            Datatype::Array { ref base, .. } => return self.for_type(base),
            // Complex numbers have no order.
            _ if self != Self::Sum => return None,
            Datatype::Complex(ref base) => return self.for_type(base),
            // h5py's complex numbers, and any other compound of one number type without padding.
            Datatype::Compound { size, ref members } => {
                let base = &members.first()?.datatype;
                let uniform =
                    members.iter().all(|member| member.datatype == *base) && size == members.len() * base.size();
                return self.for_type(base).filter(|_| uniform);
            }
            _ => return None,
        })
    }
}

/// The value that marks a cell as having none, in the type of the cells. A NaN is no such mark, since it may be the only
/// sign that a run has failed.
pub fn missing_value(part: &Part, path: &str, datatype: &Arc<Datatype>) -> Option<Array> {
    let mark = match ["_FillValue", "missing_value"].iter().find_map(|name| part.attribute(path, name)) {
        Some(stated) if stated.datatype == *datatype => stated.clone(),
        Some(stated) => Array::zero(datatype).with_numbers(&stated.floats()?)?,
        // netCDF's readers do not mask the default fill of bytes.
        None if part.dimensions.defined.is_empty() || datatype.size() == 1 => return None,
        None => Array::netcdf_default_fill(datatype)?,
    };
    let is_number = matches!(mark.floats()?[..], [value] if !value.is_nan());
    (is_number && mark.datatype == *datatype).then_some(mark)
}

fn reduce_rows<T, const SIZE: usize>(
    to: &mut [u8],
    from: &[u8],
    decode: impl Fn([u8; SIZE]) -> T,
    encode: impl Fn(T) -> [u8; SIZE],
    step: impl Fn(T, T) -> (T, bool),
) -> bool {
    let mut overflowed = false;
    for (total, term) in to.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
        let (result, overflow) = step(decode(*total), decode(*term));
        (*total, overflowed) = (encode(result), overflowed | overflow);
    }
    !overflowed
}
