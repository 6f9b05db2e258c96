//! Reads what a layout's sources hold in one part.

use std::borrow::Cow;
use std::cell::RefCell;

use smallvec::SmallVec;

use crate::base::error::Result;
use crate::base::text;
use crate::convention::ReadDataset;
use crate::convention::layout::{Location, NamePattern, NumberSource, Term};
use crate::model::{Array, HashMap, Part, path};

/// Two for each of the axes that HDF5 allows.
const MOST_NUMBERS: usize = 64;

/// The datasets of one part that have been read, by path.
pub type ReadBefore = RefCell<HashMap<String, Array>>;

/// The object in one part from which attributes and relative paths are looked up.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub part: &'a Part,
    /// Where the search for an inherited attribute starts.
    pub object: &'a str,
    /// Where relative paths start.
    pub group: &'a str,
}

/// A site, and the means to read datasets from it.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub site: Site<'a>,
    pub read: ReadDataset<'a>,
    pub read_before: &'a ReadBefore,
}

impl<'a> std::ops::Deref for Lookup<'a> {
    type Target = Site<'a>;

    fn deref(&self) -> &Site<'a> {
        &self.site
    }
}

#[derive(Default)]
pub struct Numbers {
    pub values: SmallVec<[i64; 6]>,
    /// The length of a row, if they are a table.
    pub columns: Option<u64>,
    /// How far below the root they were inherited from.
    pub depth: usize,
}

pub fn depth(object: &str) -> usize {
    path::ancestors(object).count() - 1
}

impl<'a> Site<'a> {
    /// The nearest object that has the attribute, and its value.
    pub fn inherited(&self, name: &str) -> Option<(&'a str, &'a Array)> {
        path::ancestors(self.object).find_map(|object| Some((object, self.part.attribute(object, name)?)))
    }

    /// A path as the scan lists it.
    pub fn resolve(&self, target: &str) -> String {
        let path = path::resolve(self.group, target);
        self.part.follow(&path).unwrap_or(path)
    }

    /// The depth at which the source starts, if the part has it.
    pub fn depth_of(&self, source: &NumberSource) -> Option<usize> {
        if let Some(Term::Named(name)) = source.terms.first() {
            return self.numbers_in(name).map(|_| 0);
        }
        match source.places().next() {
            None => (!source.terms.is_empty()).then_some(0),
            Some((Location::Inherited(name), _)) => self.inherited(name).map(|(object, _)| depth(object)),
            Some((Location::Attribute { object, name }, _)) => {
                self.part.attribute(&self.resolve(object), name).map(|_| 0)
            }
            Some((Location::Dataset(path), _)) => self.part.dataset(&self.resolve(path)).map(|_| 0),
        }
    }

    /// `None` if the name does not match.
    fn numbers_in(&self, name: &NamePattern) -> Option<Vec<i64>> {
        match name.is_of_dataset {
            true => path::ancestors(self.object).find_map(|path| name.pattern.numbers(path)),
            false => name.pattern.numbers(&text::from_path(&self.part.path)),
        }
    }

    fn required_numbers_in(&self, name: &NamePattern) -> Result<Vec<i64>> {
        let subject = if name.is_of_dataset { self.object } else { "its name" };
        self.numbers_in(name).ok_or_else(|| self.part.fault(format_args!("{subject} does not match '{}'", name.text)))
    }

    /// The path of the dataset that an inherited attribute names.
    pub fn named_dataset(&self, attribute: &str) -> Result<Option<String>> {
        let Some((object, value)) = self.inherited(attribute) else { return Ok(None) };
        let name = value.text().ok_or_else(|| {
            self.part.fault(format_args!("{object}@{attribute} is {value}, not the name of a dataset"))
        })?;
        let group = if self.part.dataset(object).is_some() { path::parent(object).unwrap_or("/") } else { object };
        Ok(Some(Self { group, ..*self }.resolve(&name)))
    }
}

impl<'a> Lookup<'a> {
    /// Looks from the root group, for values that describe the whole part, such as its rank.
    pub fn at_root(part: &'a Part, read: ReadDataset<'a>, read_before: &'a ReadBefore) -> Self {
        Self { site: Site { part, object: "/", group: "/" }, read, read_before }
    }

    fn array(&self, place: &Location) -> Result<Option<Cow<'a, Array>>> {
        Ok(match place {
            Location::Inherited(name) => self.inherited(name).map(|(_, value)| Cow::Borrowed(value)),
            Location::Attribute { object, name } => self.part.attribute(&self.resolve(object), name).map(Cow::Borrowed),
            Location::Dataset(path) => {
                let (path, mut known) = (self.resolve(path), self.read_before.borrow_mut());
                if self.part.dataset(&path).is_some() && !known.contains_key(&path) {
                    known.insert(path.clone(), (self.read)(self.part, &path)?);
                }
                known.get(&path).cloned().map(Cow::Owned)
            }
        })
    }

    /// The elements that a term stands for, converted by `convert`, which answers `None` for the wrong type.
    fn elements<T>(
        &self,
        (place, element): (&Location, Option<usize>),
        convert: impl FnOnce(&Array) -> Option<Vec<T>>,
    ) -> Result<Vec<T>> {
        let fault = |what: &str| match place {
            Location::Inherited(name) if self.inherited(name).is_some() => {
                self.part.fault(format_args!("{}@{name} {what}", self.inherited(name).map_or("/", |found| found.0)))
            }
            _ => self.part.fault(format_args!("{place} {what}")),
        };
        let array = self.array(place)?.ok_or_else(|| fault("is missing"))?;
        if element.is_none() && !(1..=MOST_NUMBERS).contains(&array.count()) {
            return Err(fault(&format!("has {} elements, too many or too few for a placement", array.count())));
        }
        let mut all = convert(&array).ok_or_else(|| fault(&format!("is {array}, not whole numbers below 2^63")))?;
        match element {
            None => Ok(all),
            Some(index) if index < all.len() => Ok(vec![all.swap_remove(index)]),
            Some(index) => Err(fault(&format!("is {array}, which has no element [{index}]"))),
        }
    }

    /// `None` if the part lacks a source that may be absent.
    pub fn numbers(&self, source: &NumberSource) -> Result<Option<Numbers>> {
        let Some(depth) = self.depth_of(source).or(source.is_required.then_some(0)) else { return Ok(None) };
        let mut numbers = Numbers { columns: source.is_pairs.then_some(2), depth, ..Numbers::default() };
        for term in &source.terms {
            match term {
                Term::Number(number) => numbers.values.push(*number),
                Term::Named(name) => numbers.values.extend(self.required_numbers_in(name)?),
                Term::Stored(place, element) => {
                    let convert = |array: &Array| {
                        if let (Some(&[(2..), columns @ (2..)]), None) = (array.shape.as_deref(), element) {
                            numbers.columns = Some(columns);
                        }
                        array.integers()
                    };
                    let values = self.elements((place, *element), convert)?;
                    numbers.values.extend(values);
                }
            }
        }
        Ok(Some(numbers))
    }

    /// The values of any type, as a person would read them.
    pub fn spelled(&self, source: &NumberSource) -> Result<String> {
        let mut all = Vec::new();
        for term in &source.terms {
            match term {
                Term::Stored(place, element) => all
                    .extend(self.elements((place, *element), |array| array.texts().or_else(|| Some(array.spelled())))?),
                Term::Named(name) => all.extend(self.required_numbers_in(name)?.iter().map(i64::to_string)),
                Term::Number(_) => {}
            }
        }
        Ok(all.join(", "))
    }
}
