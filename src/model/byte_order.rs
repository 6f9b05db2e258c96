//! Changes the byte order of plain numbers, in which classic netCDF and netCDF-4 differ.

use std::sync::Arc;

use super::{Array, Data, Datatype};

impl Datatype {
    /// Whether it is an integer or a float that starts with its most significant byte.
    pub fn is_big_endian(&self) -> bool {
        matches!(self, Self::Integer { bits, .. } | Self::Float { bits, .. } if bits.big_endian)
    }

    /// An integer or a float in this byte order. Any other type stays as it is.
    pub fn with_byte_order(&self, big_endian: bool) -> Self {
        let mut datatype = self.clone();
        if let Self::Integer { bits, .. } | Self::Float { bits, .. } = &mut datatype {
            bits.big_endian = big_endian && bits.size > 1;
        }
        datatype
    }
}

impl Array {
    /// The same values, in the type that [`Datatype::with_byte_order`] gives.
    pub fn with_byte_order(&self, big_endian: bool) -> Self {
        let mut array = Self { datatype: Arc::new(self.datatype.with_byte_order(big_endian)), ..self.clone() };
        if let Data::Flat(bytes) = &mut array.data
            && array.datatype.is_big_endian() != self.datatype.is_big_endian()
        {
            reverse_each(bytes, self.datatype.size());
        }
        array
    }
}

/// Reverses the bytes of each element of `size` bytes.
pub fn reverse_each(bytes: &mut [u8], size: usize) {
    macro_rules! reverse {
        ($word:ty) => {
            bytes.as_chunks_mut().0.iter_mut().for_each(|word| *word = <$word>::from_be_bytes(*word).to_le_bytes())
        };
    }
    match size {
        2 => reverse!(u16),
        4 => reverse!(u32),
        8 => reverse!(u64),
        _ => bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse),
    }
}
