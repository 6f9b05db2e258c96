//! Looks for damage in a chunk that is copied as it is stored.
//!
//! Decoding every chunk would cost more than the copy. So a chunk is decoded only to reach a checksum, or if it has
//! zeros such as a crash or a lost storage block leaves, which are rare in a compressed stream.

use super::{BLOSC, Codec, FLETCHER32, Fault, SCALE_OFFSET, SHUFFLE, SZIP};
use super::{applied, check_size, checksum, compresses, is_ours, size_limit};
use crate::model::Filter;

impl Codec {
    /// Checks a stored chunk of `size` bytes of cells.
    pub fn check_stored(&mut self, filters: &[Filter], skipped: u32, chunk: &[u8], size: usize) -> Result<(), Fault> {
        self.check_layers(&applied(filters, skipped).collect::<Vec<_>>(), chunk, size, false)
    }

    /// Takes off the filters from the outside in. Once a chunk is suspect, it is decoded as far as we have codecs.
    fn check_layers(&mut self, filters: &[&Filter], chunk: &[u8], size: usize, is_suspect: bool) -> Result<(), Fault> {
        let Some((outer, inner)) = filters.split_last() else { return check_size(chunk, size) };
        if outer.id == FLETCHER32 {
            return self.check_layers(inner, checksum::check(chunk)?, size, is_suspect);
        }
        if !is_ours(outer) {
            let is_zeroed = has_header(outer) && is_zero(chunk);
            return if is_zeroed { Err("it holds only zeros".into()) } else { Ok(()) };
        }
        if outer.id == SHUFFLE && inner.is_empty() {
            return check_size(chunk, size);
        }
        let is_suspect = is_suspect || has_suspect_zeros(chunk);
        if !is_suspect && compresses(outer) && inner.iter().all(|filter| filter.id != FLETCHER32) {
            return Ok(());
        }
        let mut decoded = chunk.to_vec();
        self.undo(outer.id, &outer.parameters, &mut decoded, size_limit(size))?;
        self.check_layers(inner, &decoded, size, is_suspect)
    }
}

/// Whether the stream begins or ends with zeros, or has as many in a row as half a disk sector holds.
fn has_suspect_zeros(stream: &[u8]) -> bool {
    const HALF_SECTOR: usize = 256;
    let ends = [stream.first_chunk::<4>(), stream.last_chunk::<4>()];
    ends.iter().any(|end| end.is_none_or(|end| is_zero(end))) || stream.chunks_exact(HALF_SECTOR).any(is_zero)
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// Whether a filter that we have no codec for starts each chunk with a signature or a size, which is never zero.
fn has_header(filter: &Filter) -> bool {
    const BZIP2: u32 = 307;
    const LZ4: u32 = 32004;
    const BLOSC2: u32 = 32026;
    match (filter.id, &filter.parameters[..]) {
        // Scale-offset leaves the cells as they are if it is told to keep all their bits.
        (SCALE_OFFSET, &[_, bits, _, _, cell_size, ..]) => u64::from(bits) != 8 * u64::from(cell_size),
        (id, _) => matches!(id, SZIP | BZIP2 | BLOSC | LZ4 | BLOSC2),
    }
}
