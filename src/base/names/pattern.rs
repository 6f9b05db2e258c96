//! `--pattern`: the user says how parts are named.

use std::ops::Range;

use regex_lite::Regex;

use super::Name;
use crate::base::error::{Error, Result};

/// Matches the end of a path. `{rank}` and `{step}` stand for digits, and `*` or any other `{name}` for any text
/// within a name.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self> {
        Self::capturing(pattern, "{rank}")
    }

    /// With `wanted` in the place of `{rank}`.
    pub fn capturing(pattern: &str, wanted: &str) -> Result<Self> {
        let fault = |cause: &dyn std::fmt::Display| Error::usage(format_args!("the pattern '{pattern}' {cause}"));
        let (mut expression, mut rest) = (String::from("(?:^|/)"), pattern.trim_start_matches("./"));
        while let Some(at) = rest.find(['{', '*']) {
            let end = if rest[at..].starts_with('*') {
                at
            } else {
                at + rest[at..].find('}').ok_or_else(|| fault(&"lacks a '}'"))?
            };
            expression += &regex_lite::escape(&rest[..at]);
            expression += match &rest[at..=end] {
                field if field == wanted => "([0-9]{1,18})",
                "{step}" => "[0-9]+",
                _ => "[^/]*?",
            };
            rest = &rest[end + 1..];
        }
        let regex =
            Regex::new(&format!("{expression}{}$", regex_lite::escape(rest))).map_err(|_| fault(&"is too long"))?;
        if regex.captures_len() > 1 { Ok(Self(regex)) } else { Err(fault(&format_args!("has no {wanted}"))) }
    }

    /// The wanted numbers in a path, if it matches.
    pub fn numbers(&self, path: &str) -> Option<Vec<i64>> {
        self.0.captures(path)?.iter().skip(1).map(|found| found?.as_str().parse().ok()).collect()
    }

    /// Each place where the name shows its rank, if it matches.
    pub fn find_rank(&self, name: &Name) -> Option<Vec<Range<usize>>> {
        let places: Vec<_> = self.0.captures(&name.text)?.iter().skip(1).flatten().map(|found| found.range()).collect();
        places.iter().all(|place| name.value(place) == name.value(&places[0])).then_some(places)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::base::names::mutation::mutants;

    const SAMPLES: [&str; 4] = ["base_{rank}_{step}.h5", "id{rank}/*.h5", "{set}/h_p{rank}.h5", "h/h_p{rank}.h5"];
    const WORDS: [&str; 14] = ["{rank}", "{step}", "{", "}", "*", "/", ".", "_", "p", "7", "\u{e9}", "\\", "(", "\n"];

    fn merged(pattern: &str, part: &str) -> Option<String> {
        let name = Name::new(Path::new(part));
        Some(name.without_rank(&Pattern::new(pattern).ok()?.find_rank(&name)?).to_str()?.into())
    }

    #[test]
    fn a_rank_may_be_named_more_than_once() {
        assert_eq!(merged("n{rank}_{rank}/u.h5", "run/n3_3/u.h5").unwrap(), "run/u.h5");
        assert_eq!(merged("id{rank}/u_{rank}.h5", "id3/u_03.h5").unwrap(), "u.h5");
        assert_eq!(merged("id{rank}/u_{rank}.h5", "id3/u_4.h5"), None);
    }

    #[test]
    fn a_mutated_pattern_is_refused_or_names_another_file() {
        let mut matched = 0;
        for pattern in mutants(&SAMPLES, &WORDS, 5000) {
            let part = pattern.replace("{rank}", "3").replace("{step}", "10").replace("{set}", "h").replace('*', "u");
            if let Some(output) = merged(&pattern, &part) {
                assert_ne!(output, part, "{pattern}");
                matched += 1;
            }
            let name = Name::new(Path::new(&part));
            (1..=name.rank_candidates().len())
                .for_each(|count| _ = name.without_rank(&name.rank_candidates()[..count]));
        }
        assert!(matched > 1000);
    }
}
