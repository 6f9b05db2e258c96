//! HDF5's chunk filters, run by our own workers so that they need not wait for libhdf5's lock.

mod checksum;
mod deflate;
mod foreign;
mod inspection;
mod noise;
mod shuffle;

use crate::model::Filter;

pub const DEFLATE: u32 = 1;
pub const SHUFFLE: u32 = 2;
pub const FLETCHER32: u32 = 3;
pub const SZIP: u32 = 4;
pub const SCALE_OFFSET: u32 = 6;
pub const LZF: u32 = 32000;
pub const BLOSC: u32 = 32001;
pub const ZSTD: u32 = 32015;

/// Why a chunk could not be decoded or encoded.
pub type Fault = String;

pub fn is_ours(filter: &Filter) -> bool {
    match filter.id {
        BLOSC => foreign::blosc_has_compressor(&filter.parameters),
        id => matches!(id, DEFLATE | SHUFFLE | FLETCHER32 | LZF | ZSTD),
    }
}

pub fn compresses(filter: &Filter) -> bool {
    !matches!(filter.id, SHUFFLE | FLETCHER32)
}

/// Whether applying the filter again could change values. Scale-offset is exact only on integers, when it works
/// out the number of bits itself.
pub fn is_lossy(filter: &Filter) -> bool {
    const INTEGER_SCALING: u32 = 2;
    filter.id == SCALE_OFFSET && !filter.parameters.starts_with(&[INTEGER_SCALING, 0])
}

/// Whether a chunk written under one pipeline reads the same under the other. Our codecs' streams describe
/// themselves, so their levels do not matter.
pub fn interchangeable(a: &[Filter], b: &[Filter]) -> bool {
    let alike = |(a, b): (&Filter, &Filter)| {
        a.id == b.id && (matches!(a.id, DEFLATE | LZF | BLOSC | ZSTD) || a.parameters == b.parameters)
    };
    a.len() == b.len() && a.iter().zip(b).all(alike)
}

pub fn name(filter: &Filter) -> String {
    let known = match filter.id {
        SZIP => "szip",
        BLOSC if !is_ours(filter) => "blosc with snappy",
        _ => filter.name.split(';').next().unwrap_or_default(),
    };
    if known.is_empty() { format!("filter {}", filter.id) } else { format!("{known} (filter {})", filter.id) }
}

pub fn shuffle_and_deflate(element: usize, level: u32) -> Vec<Filter> {
    vec![optional_filter(SHUFFLE, "shuffle", element as u32), optional_filter(DEFLATE, "deflate", level)]
}

pub fn shuffle_and_zstd(element: usize, level: u32) -> Vec<Filter> {
    vec![optional_filter(SHUFFLE, "shuffle", element as u32), optional_filter(ZSTD, "zstd", level)]
}

fn optional_filter(id: u32, name: &str, parameter: u32) -> Filter {
    Filter { id, name: name.into(), parameters: vec![parameter], optional: true }
}

/// Updates the filters that keep the size of a chunk among their parameters.
pub fn set_chunk_size(filter: &mut Filter, bytes: u32) {
    let slot = match filter.id {
        LZF => filter.parameters.get_mut(2),
        BLOSC => filter.parameters.get_mut(3),
        _ => None,
    };
    slot.into_iter().for_each(|size| *size = bytes);
}

/// One worker's codec state, reused from chunk to chunk.
#[derive(Default)]
pub struct Codec {
    deflate: deflate::Deflate,
    spare: Vec<u8>,
}

impl Codec {
    /// Turns a stored chunk into its `size` bytes of cells, in place.
    pub fn decode(&mut self, filters: &[Filter], skipped: u32, chunk: &mut Vec<u8>, size: usize) -> Result<(), Fault> {
        for filter in applied(filters, skipped).rev() {
            self.undo(filter.id, &filter.parameters, chunk, size_limit(size))?;
        }
        check_size(chunk, size)
    }

    /// Turns cells into a stored chunk, in place, and returns the mask of the filters that it skipped.
    pub fn encode(&mut self, filters: &[Filter], chunk: &mut Vec<u8>) -> Result<u32, Fault> {
        let (mut skipped, mut planes) = (0, 1);
        for (position, filter) in filters.iter().enumerate() {
            if !(is_ours(filter) && self.apply(filter.id, &filter.parameters, chunk, planes)?) {
                skipped |= 1 << position;
            }
            planes = if filter.id == SHUFFLE { element_size(&filter.parameters) } else { 1 };
        }
        Ok(skipped)
    }

    /// Reverses one filter. The result may not pass `limit` bytes.
    pub fn undo(&mut self, id: u32, parameters: &[u32], chunk: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
        let to = &mut self.spare;
        match id {
            FLETCHER32 => return checksum::strip(chunk),
            SHUFFLE => shuffle::gather(chunk, element_size(parameters), to),
            DEFLATE => self.deflate.inflate(chunk, to, limit)?,
            LZF => foreign::lzf_decompress(chunk, to, limit)?,
            BLOSC => foreign::blosc_decompress(chunk, to, limit)?,
            ZSTD => {
                let stated = zstd::zstd_safe::get_frame_content_size(chunk).ok().flatten();
                *to = zstd::bulk::decompress(chunk, stated.map_or(limit, |size| limit.min(size as usize)))
                    .map_err(|cause| format!("zstd: {cause}"))?;
            }
            _ => return Err(format!("there is no codec for filter {id}")),
        }
        std::mem::swap(chunk, to);
        Ok(())
    }

    /// Applies one filter to data that consists of `planes` shuffled byte planes. False if it gave up on data that
    /// does not compress.
    pub fn apply(&mut self, id: u32, parameters: &[u32], chunk: &mut Vec<u8>, planes: usize) -> Result<bool, Fault> {
        let (to, level) = (&mut self.spare, parameters.first().copied());
        match id {
            FLETCHER32 => {
                checksum::append(chunk);
                return Ok(true);
            }
            SHUFFLE => shuffle::scatter(chunk, element_size(parameters), to),
            DEFLATE => self.deflate.deflate(chunk, level.unwrap_or(6), planes, to)?,
            ZSTD => {
                *to =
                    zstd::bulk::compress(chunk, level.unwrap_or(3) as i32).map_err(|cause| format!("zstd: {cause}"))?
            }
            LZF if foreign::lzf_compress(chunk, to) => {}
            BLOSC if foreign::blosc_compress(chunk, parameters, to) => {}
            _ => return Ok(false),
        }
        std::mem::swap(chunk, to);
        Ok(true)
    }
}

/// The filters that a chunk went through, given the mask of those that it skipped.
fn applied(filters: &[Filter], skipped: u32) -> impl DoubleEndedIterator<Item = &Filter> {
    filters.iter().enumerate().filter(move |(position, _)| skipped >> position & 1 == 0).map(|(_, filter)| filter)
}

/// The most that `size` bytes of cells can take between two filters: an inner one may have grown them a little.
fn size_limit(size: usize) -> usize {
    size + size / 8 + 1024
}

fn check_size(cells: &[u8], size: usize) -> Result<(), Fault> {
    if cells.len() == size { Ok(()) } else { Err(format!("it holds {} bytes in place of {size}", cells.len())) }
}

fn element_size(parameters: &[u32]) -> usize {
    parameters.first().map_or(1, |&size| size.max(1) as usize)
}
