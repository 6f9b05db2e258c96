//! Rust's number types as HDF5 sees them.

use super::datatype;
use crate::base::error::{Error, Result};
use crate::model::{Array, Bits, Datatype, FloatFields};

/// A type that any stored number can be read as: `f32`, `f64`, or an integer of up to 64 bits.
///
/// Conversion to a float rounds. Conversion to an integer is exact, or it fails.
pub trait Number: Native {}

/// Out of callers' reach, so that the model's types stay private.
pub trait Native: bytemuck::Pod {
    const DATATYPE: Datatype;

    /// Whether it can hold all of these numbers.
    fn holds(numbers: &Array) -> bool;
}

const fn bits<T>() -> Bits {
    Bits::full(size_of::<T>(), cfg!(target_endian = "big"))
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Number for $integer {}
        impl Native for $integer {
            const DATATYPE: Datatype = Datatype::Integer { bits: bits::<Self>(), signed: Self::MIN != 0 };

            fn holds(numbers: &Array) -> bool {
                numbers.wide_integers().is_some_and(|all| all.into_iter().all(|n| Self::try_from(n).is_ok()))
            }
        }
    )*};
}
integers!(i8, i16, i32, i64, u8, u16, u32, u64);

macro_rules! floats {
    ($($float:ty: $fields:ident),*) => {$(
        impl Number for $float {}
        impl Native for $float {
            const DATATYPE: Datatype = Datatype::Float { bits: bits::<Self>(), fields: FloatFields::$fields };

            fn holds(_: &Array) -> bool {
                true
            }
        }
    )*};
}
floats!(f32: F32, f64: F64);

/// The bytes of `numbers` as `T`. `name` is theirs, for a refusal.
pub fn convert<T: Number>(numbers: &Array, name: &str) -> Result<Vec<u8>> {
    let (from, to) = (&*numbers.datatype, &T::DATATYPE);
    if !matches!(from, Datatype::Integer { .. } | Datatype::Float { .. } | Datatype::Enum { .. }) {
        return Err(Error::usage(format_args!("{name} holds {from}, which cannot be read as {to}")));
    }
    if !T::holds(numbers) {
        return Err(Error::usage(format_args!("{name} holds a value of {from} that {to} cannot hold")));
    }
    datatype::convert(from, to, numbers.bytes())
}
