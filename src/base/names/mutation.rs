//! Seeded mutations of text, for the tests of parsers.

/// Copies of the samples in which a few stretches are deleted, doubled or replaced by one of the words.
pub fn mutants<'a>(samples: &'a [&str], words: &'a [&str], count: usize) -> impl Iterator<Item = String> + 'a {
    let mut draws = (0_u64..).map(|n| xxhash_rust::xxh3::xxh3_64(&n.to_le_bytes()) as usize);
    (0..count).map(move |index| {
        let mut below = |limit: usize| draws.next().unwrap() % limit;
        let mut text: Vec<char> = samples[index % samples.len()].chars().collect();
        for _ in 0..=below(3) {
            let start = below(text.len() + 1);
            let stretch = start..(start + below(4)).min(text.len());
            let new: Vec<char> = match below(4) {
                0 => Vec::new(),
                1 => text[stretch.clone()].repeat(2),
                _ => words[below(words.len())].chars().collect(),
            };
            text.splice(stretch, new);
        }
        String::from_iter(text)
    })
}
