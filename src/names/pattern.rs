//! `--pattern`: the user's own word on how parts are named.

use std::ops::Range;

use regex_lite::Regex;

use super::Name;
use crate::error::{Error, Result};

/// Matches the end of a path. `{rank}` and `{step}` stand for digits, and `*` or any other `{name}` for any text
/// within a name.
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self> {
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
                "{rank}" => "([0-9]{1,18})",
                "{step}" => "[0-9]+",
                _ => "[^/]*?",
            };
            rest = &rest[end + 1..];
        }
        let regex =
            Regex::new(&format!("{expression}{}$", regex_lite::escape(rest))).map_err(|_| fault(&"is too long"))?;
        if regex.captures_len() > 1 { Ok(Self(regex)) } else { Err(fault(&"has no {rank}")) }
    }

    /// Each place where the name shows its rank, if it matches.
    pub fn find_rank(&self, name: &Name) -> Option<Vec<Range<usize>>> {
        let places: Vec<_> = self.0.captures(&name.text)?.iter().skip(1).flatten().map(|found| found.range()).collect();
        places.iter().all(|place| name.value(place) == name.value(&places[0])).then_some(places)
    }
}
