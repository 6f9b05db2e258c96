//! Adds cells, or takes the least or the greatest, in their own type and byte order.

use crate::model::{Datatype, FloatFields};

/// How the pieces' values for one cell make the merged value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    /// As in NumPy, a NaN wins over every number.
    Min,
    Max,
}

/// Reduces the second row into the first. False if an integer overflowed.
pub type Reduce = fn(&mut [u8], &[u8]) -> bool;

impl Reduction {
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
                    Self::Min => with!($number, $bits, |a, b| (if a <= b || a.is_nan() { a } else { b }, false)),
                    Self::Max => with!($number, $bits, |a, b| (if a >= b || a.is_nan() { a } else { b }, false)),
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
