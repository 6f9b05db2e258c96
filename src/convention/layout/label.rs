//! The text in an object's path that tells the blocks of one file apart, as `/patch_3` in `/patch_3/rho`.

use std::borrow::Cow;
use std::ops::Range;

use itertools::Itertools;
use regex_lite::Regex;
use serde::Deserialize;

use crate::model::path;

/// `{}` stands for digits and `*` for any text within a name. With a leading slash, it matches only whole names.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct BlockLabel(Regex);

impl TryFrom<String> for BlockLabel {
    type Error = String;

    fn try_from(label: String) -> Result<Self, String> {
        let is_whole_name = label.starts_with('/');
        if !label.contains("{}") && !label.contains('*') {
            return Err(format!("the block_label '{label}' needs {{}} for the block's number, or * for any text"));
        } else if label.ends_with('/') || !is_whole_name && label.contains('/') {
            return Err(format!(
                "the block_label '{label}' must be like /patch_{{}} for a name, or _b{{}} for part of one"
            ));
        }
        let literal_or_any = |text: &str| text.split('*').map(regex_lite::escape).join("[^/]*");
        let expression = label.split("{}").map(literal_or_any).join("[0-9]+");
        let regex = Regex::new(&format!("({expression}){}", if is_whole_name { "(?:/|$)" } else { "" }));
        regex.map(Self).map_err(|_| "the block_label is too long".into())
    }
}

impl BlockLabel {
    /// Where the path has the label.
    pub fn find(&self, path: &str) -> Option<Range<usize>> {
        Some(self.0.captures(path).filter(|_| path != "/")?.get(1)?.range())
    }

    pub fn remove<'a>(&self, path: &'a str) -> Cow<'a, str> {
        let without = |label: Range<usize>| path::resolve("/", &[&path[..label.start], &path[label.end..]].concat());
        self.find(path).map_or(path.into(), |label| without(label).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_a_whole_name_or_part_of_one() {
        for (label, path, merged) in [
            ("/patch_{}", "/step/patch_12/rho", "/step/rho"),
            ("/patch_{}", "/patch_12", "/"),
            ("/patch_{}", "/patch_12_list", "/patch_12_list"),
            ("/{}", "/3d/rho/7", "/3d/rho"),
            ("/box*", "/box (a)/rho", "/rho"),
            (" c={}", "/rho it=3 c=12", "/rho it=3"),
            ("b{}.", "/b4.rho", "/rho"),
        ] {
            assert_eq!(BlockLabel::try_from(label.to_owned()).unwrap().remove(path), merged);
        }
    }
}
