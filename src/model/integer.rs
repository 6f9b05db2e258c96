//! Reads and writes integers in the width and byte order of their file.

use super::Datatype;

/// Runs a block with the size as a constant, so that each integer is one move and not a call.
macro_rules! with_size {
    ($size:expr, $name:ident => $block:block) => {
        match $size {
            1 => {
                const $name: usize = 1;
                $block
            }
            2 => {
                const $name: usize = 2;
                $block
            }
            4 => {
                const $name: usize = 4;
                $block
            }
            _ => {
                const $name: usize = 8;
                $block
            }
        }
    };
}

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
        u64::MAX >> (64 - 8 * self.size as u32 + u32::from(self.signed))
    }

    /// Stops at the first number for which `visit` fails.
    pub fn try_each<E>(self, cells: &[u8], mut visit: impl FnMut(i128) -> Result<(), E>) -> Result<(), E> {
        with_size!(self.size, SIZE => {
            for &cell in cells.as_chunks::<SIZE>().0 {
                visit(self.decode(cell))?;
            }
        });
        Ok(())
    }

    /// Overwrites each number for which `replace` gives another, which must not be above [`Self::largest`]. Fails with
    /// the position of the number for which it does.
    pub fn try_replace<E>(
        self,
        cells: &mut [u8],
        replace: impl Fn(i128) -> Result<Option<u64>, E>,
    ) -> Result<(), (usize, E)> {
        with_size!(self.size, SIZE => {
            for (position, cell) in cells.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
                match replace(self.decode(*cell)) {
                    Ok(Some(number)) => *cell = self.encode(number),
                    Ok(None) => {}
                    Err(error) => return Err((position, error)),
                }
            }
        });
        Ok(())
    }

    /// The number in the first bytes.
    pub fn first(self, cells: &[u8]) -> Option<i128> {
        self.try_each(cells, Err).err()
    }

    #[inline(always)]
    fn decode<const SIZE: usize>(self, cell: [u8; SIZE]) -> i128 {
        let (mut bytes, unused) = ([0; 8], 64 - 8 * SIZE);
        bytes[..SIZE].copy_from_slice(&cell);
        let at_top = if self.big_endian { u64::from_be_bytes(bytes) } else { u64::from_le_bytes(bytes) << unused };
        if self.signed { (at_top as i64 >> unused).into() } else { (at_top >> unused).into() }
    }

    #[inline(always)]
    fn encode<const SIZE: usize>(self, number: u64) -> [u8; SIZE] {
        let word = if self.big_endian { (number << (64 - 8 * SIZE)).swap_bytes() } else { number };
        let mut cell = [0; SIZE];
        cell.copy_from_slice(&word.to_le_bytes()[..SIZE]);
        cell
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
        assert_eq!(integer(2, true, true).first(&(-2_i16).to_be_bytes()), Some(-2));
        assert_eq!(integer(4, false, false).first(&u32::MAX.to_le_bytes()), Some(u32::MAX.into()));
        assert_eq!(integer(8, true, false).first(&(u64::MAX - 1).to_be_bytes()), Some((u64::MAX - 1).into()));
        assert_eq!([integer(1, false, true).largest(), integer(8, false, false).largest()], [127, u64::MAX]);
        let mut cell = [0; 4];
        integer(4, true, true).try_replace::<()>(&mut cell, |_| Ok(Some(258))).unwrap();
        assert_eq!(cell, [0, 0, 1, 2]);
    }
}
