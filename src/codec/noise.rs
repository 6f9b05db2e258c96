//! Judges how much of deflate's work a byte plane of shuffled numbers is worth.
//!
//! The low bytes of floats are often noise, on which the search for matches is slowest and finds nothing.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plane {
    /// Deflate would gain under 1%.
    Noise,
    /// Some values are more common than others, but next to nothing repeats.
    Biased,
    Signal,
}

pub fn judge(plane: &[u8]) -> Plane {
    const FEWEST_TO_JUDGE: usize = 4096;
    let percent = plane.len() as f32 / 100.0;
    // Deflate adapts its codes as it goes, so each stretch is judged by itself.
    let stretch = plane.len().div_ceil((plane.len() / (2 * FEWEST_TO_JUDGE)).max(1));
    let add = |gain: f32, bytes| Some(gain + gain_of_coding(bytes)).filter(|&gain| gain < 15.0 * percent);
    let coding = (plane.len() >= FEWEST_TO_JUDGE).then(|| plane.chunks(stretch).try_fold(0.0, add)).flatten();
    match coding.map(|coding| (coding, gain_of_matching(plane))) {
        Some((coding, matching)) if coding + matching < percent => Plane::Noise,
        Some((_, matching)) if matching < percent => Plane::Biased,
        _ => Plane::Signal,
    }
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
pub mod tests {
    use super::*;

    pub fn noise(length: usize) -> Vec<u8> {
        (0..length as u64).map(|index| xxhash_rust::xxh3::xxh3_64(&index.to_le_bytes()) as u8).collect()
    }

    pub fn biased(length: usize) -> Vec<u8> {
        noise(length).iter().map(|byte| byte | 1).collect()
    }

    #[test]
    fn only_what_never_repeats_is_spared_the_search() {
        assert_eq!(judge(&noise(40_000)), Plane::Noise);
        assert_eq!(judge(&biased(40_000)), Plane::Biased);
        assert_eq!(judge(&noise(10_000).repeat(4)), Plane::Signal);
        assert_eq!(judge(&[0; 40_000]), Plane::Signal);
    }
}
