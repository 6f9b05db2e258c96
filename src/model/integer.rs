//! Reads and writes single integers in the width and byte order of their file.

use super::Datatype;

/// An integer type of 1, 2, 4 or 8 bytes that uses all its bits.
#[derive(Clone, Copy, Debug)]
pub struct IntegerType {
    pub size: usize,
    big_endian: bool,
    signed: bool,
}

impl IntegerType {
    pub fn of(datatype: &Datatype) -> Option<Self> {
        match *datatype {
            Datatype::Integer { bits, signed } if bits.is_full() && matches!(bits.size, 1 | 2 | 4 | 8) => {
                Some(Self { size: bits.size, big_endian: bits.big_endian, signed })
            }
            _ => None,
        }
    }

    pub fn largest(self) -> u64 {
        u64::MAX >> (self.unused_bits() + u32::from(self.signed))
    }

    #[inline(always)]
    pub fn read(self, cell: &[u8]) -> i128 {
        let mut bytes = [0; 8];
        copy_word(&mut bytes[..cell.len()], cell);
        let word = u64::from_le_bytes(bytes);
        let at_top = if self.big_endian { word.swap_bytes() } else { word << self.unused_bits() };
        if self.signed { (at_top as i64 >> self.unused_bits()).into() } else { (at_top >> self.unused_bits()).into() }
    }

    /// The value must not be above [`Self::largest`].
    #[inline(always)]
    pub fn write(self, cell: &mut [u8], value: u64) {
        let word = if self.big_endian { (value << self.unused_bits()).swap_bytes() } else { value };
        copy_word(cell, &word.to_le_bytes()[..cell.len()]);
    }

    #[inline(always)]
    fn unused_bits(self) -> u32 {
        64 - 8 * self.size as u32
    }
}

/// With its length known, the copy is one move and not a call.
#[inline(always)]
fn copy_word(to: &mut [u8], from: &[u8]) {
    match to.len() {
        4 => to[..4].copy_from_slice(&from[..4]),
        8 => to[..8].copy_from_slice(&from[..8]),
        _ => to.copy_from_slice(from),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Bits;

    #[test]
    fn width_sign_and_byte_order_are_heeded() {
        let integer = |size, big_endian, signed| {
            IntegerType::of(&Datatype::Integer { bits: Bits::full(size, big_endian), signed }).unwrap()
        };
        assert_eq!(integer(2, true, true).read(&(-2_i16).to_be_bytes()), -2);
        assert_eq!(integer(4, false, false).read(&u32::MAX.to_le_bytes()), u32::MAX.into());
        assert_eq!(integer(8, true, false).read(&(u64::MAX - 1).to_be_bytes()), (u64::MAX - 1).into());
        assert_eq!([integer(1, false, true).largest(), integer(8, false, false).largest()], [127, u64::MAX]);
        let mut cell = [0; 4];
        integer(4, true, true).write(&mut cell, 258);
        assert_eq!(cell, [0, 0, 1, 2]);
    }
}
