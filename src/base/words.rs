//! Counts and lists in messages.

use std::fmt::Display;
use std::path::Path;

use itertools::Itertools;

/// The most items that a message lists.
pub const MOST_LISTED: usize = 8;

/// As in "1 part" and "2 parts".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// As in "a, b, c and 5 more".
pub fn listed(mut items: impl Iterator<Item = impl Display>) -> String {
    let first = items.by_ref().take(MOST_LISTED).join(", ");
    match items.count() {
        0 => first,
        rest => format!("{first} and {rest} more"),
    }
}

/// A path that cannot break a line of the log.
pub fn path(path: &Path) -> String {
    crate::base::text::printable(&path.to_string_lossy())
}

/// A message about an output that also names its folder, unless it does so already: a run may have a `dump.h5` in each.
pub fn with_folder(output: &Path, message: &str) -> String {
    match output.parent().is_none_or(|folder| message.contains(&path(folder))) {
        true => message.to_owned(),
        false => format!("{}: {message}", path(output)),
    }
}

/// The word that JSON has for a variant of an enum, with spaces for underscores.
pub fn variant(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or("none").replace('_', " ")
}
