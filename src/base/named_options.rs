//! Options by name, for callers in other languages.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::base::error::{Error, Result};
use crate::base::options::Options;

impl Options {
    /// Options from the names of their fields. A list of one can be its item, nested lists are joined, and numbers
    /// can stand for their text, as in `memory: 1048576` and `chunks: [1, 64, 64]`. Null is the default.
    ///
    /// ```
    /// let named = [("ghost".to_owned(), 2.into()), ("compress".to_owned(), "deflate:1".into())];
    /// assert_eq!(h5stitch::Options::from_named(named)?.ghost, [2]);
    /// # Ok::<(), h5stitch::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a name is unknown, or a value does not fit.
    #[doc(hidden)]
    pub fn from_named(named: impl IntoIterator<Item = (String, Value)>) -> Result<Self> {
        let mut accepted = Map::new();
        for (name, value) in named.into_iter().filter(|(_, value)| !value.is_null()) {
            let check = |form: Value| Self::deserialize(json!({ &name: &form })).map(|_| form);
            let items = leaves(&value);
            let form = check(value.clone()).or_else(|cause| check(json!(items)).map_err(|_| cause));
            let form = match form {
                Err(cause) if items.iter().all(|item| item.is_number()) => {
                    check(items.iter().join(",").into()).map_err(|_| cause)
                }
                other => other,
            };
            let form = form.map_err(|cause| Error::usage(format_args!("the option {name} = {value}: {cause}")))?;
            accepted.insert(name, form);
        }
        Self::deserialize(accepted).map_err(Error::usage)
    }
}

fn leaves(value: &Value) -> Vec<&Value> {
    value.as_array().map_or_else(|| vec![value], |items| items.iter().flat_map(leaves).collect())
}
