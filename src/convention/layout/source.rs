//! Where a number of the placement comes from, as flags and layout files spell it.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use serde::Deserialize;
use toml::Value;

use crate::base::names::Pattern;

/// A list of numbers: those of its terms, end to end. Without terms, it says that the parts store no such thing.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct NumberSource {
    pub terms: Vec<Term>,
    /// Written as `[[low, high], ...]`.
    pub is_pairs: bool,
    /// The user asked for it, so a part that lacks it is at fault.
    pub is_required: bool,
}

#[derive(Clone, Debug)]
pub enum Term {
    Number(i64),
    /// All numbers that a place holds, or the one at this index.
    Stored(Location, Option<usize>),
    /// The numbers in a name.
    Named(NamePattern),
}

/// Written `{ file_name = "u_{}_{}.h5" }` or `{ dataset_path = "block_{}_{}" }`.
#[derive(Clone, Debug)]
pub struct NamePattern {
    /// It is matched with the dataset's path and those of the groups above it, and not with the file's path.
    pub is_of_dataset: bool,
    pub pattern: Pattern,
    pub text: String,
}

impl TryFrom<&toml::Table> for NamePattern {
    type Error = String;

    fn try_from(table: &toml::Table) -> Result<Self, String> {
        let entry = table.iter().exactly_one().ok().and_then(|(key, value)| Some((key.as_str(), value.as_str()?)));
        let Some((key @ ("file_name" | "dataset_path"), text)) = entry else {
            return Err("expected { file_name = \"PATTERN\" } or { dataset_path = \"PATTERN\" }".into());
        };
        let pattern = Pattern::capturing(text, "{}").map_err(|error| error.message().to_string())?;
        Ok(Self { is_of_dataset: key == "dataset_path", pattern, text: text.into() })
    }
}

/// A path that is not absolute starts at the group of the dataset that is being placed.
#[derive(Clone, Debug)]
pub enum Location {
    /// An attribute of the dataset, or else of the nearest group above it.
    Inherited(String),
    Attribute {
        object: String,
        name: String,
    },
    Dataset(String),
}

impl NumberSource {
    /// An attribute of the generic convention.
    pub fn by_default(name: &str) -> Self {
        Self { terms: vec![Term::Stored(Location::Inherited(name.to_owned()), None)], ..Self::default() }
    }

    pub fn of(terms: Vec<Term>) -> Self {
        Self { terms, is_pairs: false, is_required: true }
    }

    pub fn places(&self) -> impl Iterator<Item = (&Location, Option<usize>)> {
        self.terms.iter().filter_map(|term| match term {
            Term::Stored(place, element) => Some((place, *element)),
            Term::Number(_) | Term::Named(_) => None,
        })
    }
}

impl TryFrom<Value> for NumberSource {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let term = |value: &Value| match value {
            Value::Integer(number) => Ok(Term::Number(*number)),
            Value::String(text) => text.parse(),
            Value::Table(table) => table.try_into().map(Term::Named),
            other => Err(format!(
                "found {}, expected a whole number, \"attribute\", \"/object@attribute\", \"/dataset\", {{ file_name = ... }}, a list of these, or false",
                other.type_str()
            )),
        };
        let list = match &value {
            Value::Boolean(false) => return Ok(Self::default()),
            Value::Array(list) if list.is_empty() => return Err("the list is empty".into()),
            Value::Array(list) => list.as_slice(),
            one => std::slice::from_ref(one),
        };
        let pairs: Option<Vec<_>> = list.iter().map(|item| item.as_array().filter(|pair| pair.len() == 2)).collect();
        Ok(match pairs {
            Some(pairs) => Self { is_pairs: true, ..Self::of(pairs.into_iter().flatten().map(term).try_collect()?) },
            None => Self::of(list.iter().map(term).try_collect()?),
        })
    }
}

impl FromStr for Term {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (place, element) = match text.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) {
            Some((place, index)) => {
                (place, Some(index.parse().map_err(|_| format!("the index in '{text}' is not a number from 0"))?))
            }
            None => (text, None),
        };
        if place.is_empty() || place.starts_with('@') || place.ends_with('@') {
            return Err(format!("'{text}' is none of attribute, /object@attribute and /dataset"));
        }
        let place = match place.split_once('@') {
            Some((object, name)) => Location::Attribute { object: object.to_owned(), name: name.to_owned() },
            None if place.contains('/') => Location::Dataset(place.to_owned()),
            None => Location::Inherited(place.to_owned()),
        };
        Ok(Self::Stored(place, element))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inherited(name) => write!(f, "the attribute {name}"),
            Self::Attribute { object, name } => write!(f, "{object}@{name}"),
            Self::Dataset(path) => write!(f, "the dataset {path}"),
        }
    }
}
