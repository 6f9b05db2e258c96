//! zlib streams, through libdeflate.

use libdeflater::{CompressionLvl, Compressor, Decompressor};

use super::Fault;

#[derive(Default)]
pub struct Deflate {
    decompressor: Option<Decompressor>,
    compressor: Option<(u32, Compressor)>,
}

impl Deflate {
    pub fn inflate(&mut self, from: &[u8], to: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
        to.resize(limit, 0);
        let size = self.decompressor.get_or_insert_default().zlib_decompress(from, to);
        to.truncate(size.map_err(|_| "its deflate stream is damaged")?);
        Ok(())
    }

    /// Compresses data that consists of `planes` equal byte planes.
    ///
    /// The low bytes of floats are often noise, on which the search for matches is slowest and finds nothing. Leading
    /// planes of noise go into stored blocks. Those end on a byte, so libdeflate's stream for the rest can follow them,
    /// and the whole is an ordinary zlib stream.
    pub fn deflate(&mut self, from: &[u8], level: u32, planes: usize, to: &mut Vec<u8>) -> Result<(), Fault> {
        const ZLIB_HEADER: [u8; 2] = [0x78, 0x5e];
        let plane = from.len() / planes;
        let noisy = noisy_planes(from, planes);
        let (noise, signal) = from.split_at(noisy * plane);
        to.clear();
        to.extend(ZLIB_HEADER);
        for block in noise.chunks(u16::MAX.into()) {
            let length = block.len() as u16;
            to.push(0);
            to.extend([length, !length].map(u16::to_le_bytes).as_flattened());
            to.extend_from_slice(block);
        }
        self.compressor.take_if(|(known, _)| *known != level);
        let new = || (level, Compressor::new(CompressionLvl::new(level.min(9) as i32).unwrap_or_default()));
        let (_, compressor) = self.compressor.get_or_insert_with(new);
        let start = to.len();
        to.resize(start + compressor.deflate_compress_bound(signal.len()), 0);
        let size = compressor.deflate_compress(signal, &mut to[start..]).map_err(|cause| cause.to_string())?;
        to.truncate(start + size);
        to.extend(libdeflater::adler32(from).to_be_bytes());
        Ok(())
    }
}

/// How many leading planes can be stored as they are, if that may cost 1% of their size.
fn noisy_planes(data: &[u8], planes: usize) -> usize {
    const FEWEST_TO_JUDGE: usize = 4096;
    let (plane, mut allowance) = (data.len() / planes, 0.0);
    if plane < FEWEST_TO_JUDGE {
        return 0;
    }
    // Deflate adapts its codes as it goes, so each stretch is judged by itself.
    let stretch = plane.div_ceil((plane / (2 * FEWEST_TO_JUDGE)).max(1));
    let fits = |bytes: &&[u8]| {
        allowance += 0.01 * plane as f32;
        let mut spend = |loss: f32| {
            allowance -= loss;
            allowance >= 0.0
        };
        bytes.chunks(stretch).all(|bytes| spend(gain_of_coding(bytes))) && spend(gain_of_matching(bytes))
    };
    data.chunks(plane).take(planes - 1).take_while(fits).count()
}

/// About the bytes that a code for each value would save.
fn gain_of_coding(bytes: &[u8]) -> f32 {
    // In several tables, so that a run of one value does not wait for its own count.
    let mut counts = [[0_u32; 256]; 4];
    for four in bytes.as_chunks::<4>().0 {
        counts.iter_mut().zip(four).for_each(|(counts, &byte)| counts[usize::from(byte)] += 1);
    }
    let even = (bytes.len() / 4) as f32 / 64.0;
    let counts = (0..256).map(|value| counts.iter().map(|counts| counts[value]).sum::<u32>() as f32);
    counts.filter(|&count| count > 0.0).map(|count| count * (count / even).log2()).sum::<f32>() / 8.0
}

/// About the bytes that repeats would save, from the words after each occurrence of two byte values. A repeat at any
/// distance repeats its samples too.
fn gain_of_matching(plane: &[u8]) -> f32 {
    let word = |at: usize| plane[at..].first_chunk().copied().map(u32::from_le_bytes);
    let mut samples: Vec<u32> = memchr::memchr2_iter(0x35, 0xca, plane).filter_map(word).collect();
    let taken = samples.len();
    samples.sort_unstable();
    samples.dedup();
    ((taken - samples.len()) * plane.len()) as f32 / taken.max(1) as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noise(length: usize) -> Vec<u8> {
        (0..length as u64).map(|index| xxhash_rust::xxh3::xxh3_64(&index.to_le_bytes()) as u8).collect()
    }

    #[test]
    fn only_true_noise_is_stored() {
        let is_noise = |plane: &[u8]| noisy_planes(&plane.repeat(2), 2) == 1;
        assert!(is_noise(&noise(40_000)));
        assert!(!is_noise(&noise(10_000).repeat(4)));
        assert!(!is_noise(&noise(40_000).iter().map(|byte| byte | 1).collect::<Vec<_>>()));
    }

    #[test]
    fn stored_planes_and_compressed_ones_make_one_stream() {
        let planes = [noise(140_000), vec![7; 70_000]].concat();
        let (mut codec, mut stream, mut back) = (Deflate::default(), Vec::new(), Vec::new());
        codec.deflate(&planes, 4, 3, &mut stream).unwrap();
        assert_eq!(stream[7..100], planes[..93]);
        assert!(stream.len() < 141_000);
        codec.inflate(&stream, &mut back, planes.len()).unwrap();
        assert_eq!(back, planes);
    }
}
