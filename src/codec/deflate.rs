//! zlib streams, through libdeflate wherever it can.

use libdeflater::{CompressionLvl, Compressor, Decompressor};

use zlib_rs::{DeflateConfig, DeflateFlush, Strategy};

use super::Fault;
use super::noise::{self, Plane};

#[derive(Default)]
pub struct Deflate {
    decompressor: Option<Decompressor>,
    compressor: Option<(i32, Compressor)>,
}

impl Deflate {
    pub fn inflate(&mut self, from: &[u8], to: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
        to.resize(limit, 0);
        let size = self.decompressor.get_or_insert_default().zlib_decompress(from, to);
        to.truncate(size.map_err(|_| "its deflate stream is damaged")?);
        Ok(())
    }

    /// Compresses data that consists of `planes` equal byte planes, each with only the effort that it is worth.
    ///
    /// Every run of planes ends on a byte, so that the next can follow it, and the whole is an ordinary zlib stream.
    pub fn deflate(&mut self, from: &[u8], level: u32, planes: usize, to: &mut Vec<u8>) -> Result<(), Fault> {
        const ZLIB_HEADER: [u8; 2] = [0x78, 0x5e];
        let (plane, level) = (from.len() / planes, level.min(9) as i32);
        let judge = |index| if planes > 1 { noise::judge(&from[index * plane..][..plane]) } else { Plane::Signal };
        let mut kinds: Vec<Plane> = (0..planes).map(judge).collect();
        // The last planes of signal are left to libdeflate, which ends the stream.
        while kinds.pop_if(|kind| *kind == Plane::Signal).is_some() {}
        to.clear();
        to.extend(ZLIB_HEADER);
        let mut rest = from;
        for run in kinds.chunk_by(PartialEq::eq) {
            let bytes;
            (bytes, rest) = rest.split_at(run.len() * plane);
            match run[0] {
                Plane::Noise => store(bytes, to),
                Plane::Biased => deflate_open(bytes, level, Strategy::Rle, to)?,
                Plane::Signal => deflate_open(bytes, level, Strategy::Default, to)?,
            }
        }
        self.compressor.take_if(|(known, _)| *known != level);
        let new = || (level, Compressor::new(CompressionLvl::new(level).unwrap_or_default()));
        let (_, compressor) = self.compressor.get_or_insert_with(new);
        let start = to.len();
        to.resize(start + compressor.deflate_compress_bound(rest.len()), 0);
        let size = compressor.deflate_compress(rest, &mut to[start..]).map_err(|cause| cause.to_string())?;
        to.truncate(start + size);
        to.extend(libdeflater::adler32(from).to_be_bytes());
        Ok(())
    }
}

fn store(bytes: &[u8], to: &mut Vec<u8>) {
    for block in bytes.chunks(u16::MAX.into()) {
        let length = block.len() as u16;
        to.push(0);
        to.extend([length, !length].map(u16::to_le_bytes).as_flattened());
        to.extend_from_slice(block);
    }
}

/// Leaves the stream open, which libdeflate cannot.
fn deflate_open(bytes: &[u8], level: i32, strategy: Strategy, to: &mut Vec<u8>) -> Result<(), Fault> {
    const WITHOUT_HEADER: i32 = -15;
    const FLUSH: usize = 16;
    let mut stream = zlib_rs::Deflate::new_with_config(DeflateConfig {
        level,
        strategy,
        window_bits: WITHOUT_HEADER,
        ..DeflateConfig::default()
    });
    let start = to.len();
    to.resize(start + zlib_rs::compress_bound(bytes.len()) + FLUSH, 0);
    stream.compress(bytes, &mut to[start..], DeflateFlush::SyncFlush).map_err(|cause| cause.as_str())?;
    let end = start + stream.total_out() as usize;
    if stream.total_in() < bytes.len() as u64 || end == to.len() {
        return Err("deflate outgrew its bound".into());
    }
    to.truncate(end);
    Ok(())
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::noise::tests::{biased, noise};
    use super::*;

    #[test]
    fn planes_of_all_kinds_make_one_stream_in_any_order() {
        for planes in [noise(70_000), biased(70_000), vec![7; 70_000]].iter().permutations(3) {
            let data = planes.into_iter().flatten().copied().chain([1, 2]).collect_vec();
            let (mut codec, mut stream, mut back) = (Deflate::default(), Vec::new(), Vec::new());
            codec.deflate(&data, 4, 3, &mut stream).unwrap();
            assert!(memchr::memmem::find(&stream, &noise(1000)).is_some() && stream.len() < 133_000);
            codec.inflate(&stream, &mut back, data.len()).unwrap();
            assert_eq!(back, data);
        }
    }
}
