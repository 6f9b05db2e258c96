//! Adds cells in their own type and byte order.

use crate::model::{Datatype, FloatFields};

/// Adds the second row to the first. False if an integer overflowed.
pub type Add = fn(&mut [u8], &[u8]) -> bool;

pub fn can_sum(datatype: &Datatype) -> bool {
    adder(datatype).is_some()
}

pub fn adder(datatype: &Datatype) -> Option<Add> {
    macro_rules! add {
        ($number:ty, $bits:expr, $add:expr) => {
            if $bits.big_endian {
                |to, from| add_rows(to, from, <$number>::from_be_bytes, <$number>::to_be_bytes, $add)
            } else {
                |to, from| add_rows(to, from, <$number>::from_le_bytes, <$number>::to_le_bytes, $add)
            }
        };
    }
    Some(match *datatype {
        Datatype::Float { bits, fields: FloatFields::F32 } if bits.size == 4 => add!(f32, bits, |a, b| (a + b, false)),
        Datatype::Float { bits, fields: FloatFields::F64 } if bits.size == 8 => add!(f64, bits, |a, b| (a + b, false)),
        Datatype::Integer { bits, signed } if bits.is_full() => match (bits.size, signed) {
            (1, true) => add!(i8, bits, i8::overflowing_add),
            (2, true) => add!(i16, bits, i16::overflowing_add),
            (4, true) => add!(i32, bits, i32::overflowing_add),
            (8, true) => add!(i64, bits, i64::overflowing_add),
            (1, false) => add!(u8, bits, u8::overflowing_add),
            (2, false) => add!(u16, bits, u16::overflowing_add),
            (4, false) => add!(u32, bits, u32::overflowing_add),
            (8, false) => add!(u64, bits, u64::overflowing_add),
            _ => return None,
        },
        Datatype::Array { ref base, .. } | Datatype::Complex(ref base) => return adder(base),
        // h5py's complex numbers, and any other compound of one number type without padding.
        Datatype::Compound { size, ref members } => {
            let base = &members.first()?.datatype;
            let uniform = members.iter().all(|member| member.datatype == *base) && size == members.len() * base.size();
            return adder(base).filter(|_| uniform);
        }
        _ => return None,
    })
}

fn add_rows<T, const SIZE: usize>(
    to: &mut [u8],
    from: &[u8],
    decode: impl Fn([u8; SIZE]) -> T,
    encode: impl Fn(T) -> [u8; SIZE],
    add: impl Fn(T, T) -> (T, bool),
) -> bool {
    let mut overflowed = false;
    for (total, term) in to.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
        let (sum, overflow) = add(decode(*total), decode(*term));
        (*total, overflowed) = (encode(sum), overflowed | overflow);
    }
    !overflowed
}
