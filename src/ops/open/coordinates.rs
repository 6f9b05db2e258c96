//! The coordinates and the time of an open set, as numbers.

use super::{Coordinates, NamedAxis, Set};
use crate::base::error::{Error, Result};
use crate::convention::geometry::{Time, number};

impl Set {
    /// The coordinate of each index of an axis. `None` unless the file states numbers for all of them.
    ///
    /// # Errors
    /// If the dataset that lists them cannot be read.
    pub fn coordinates(&self, axis: &NamedAxis) -> Result<Option<Vec<f64>>> {
        match axis.coordinates {
            Coordinates::Even { origin, step, centred } => {
                let (first, mut values) = (if centred { 0.5 } else { 0.0 }, Vec::new());
                let too_long =
                    |_| Error::usage(format_args!("there is no memory for the coordinates of {}", axis.name));
                values.try_reserve_exact(axis.length as usize).map_err(too_long)?;
                values.extend((0..axis.length).map(|index| origin + (index as f64 + first) * step));
                Ok(Some(values))
            }
            Coordinates::Listed { ref path, centred } => {
                let mut values = self.numbers(path)?;
                if centred {
                    values = values.windows(2).map(|nodes| nodes[0].midpoint(nodes[1])).collect();
                }
                Ok(values.get(..axis.length as usize).map(<[f64]>::to_vec))
            }
            Coordinates::Unknown | Coordinates::Labels { .. } => Ok(None),
        }
    }

    /// The time of the dump as it is stored, if it states one and has no records.
    ///
    /// # Errors
    /// If the dataset that holds it cannot be read.
    pub fn time(&self) -> Result<Option<f64>> {
        match &self.geometry().time {
            Time::Stated(time) => Ok(Some(*time)),
            Time::Stored(path) => Ok(self.stored_numbers(path)?.first().copied()),
            Time::Unknown | Time::Records { .. } => Ok(None),
        }
    }

    /// The values of a coordinate variable, unpacked as CF prescribes.
    pub(crate) fn numbers(&self, path: &str) -> Result<Vec<f64>> {
        let stated = |name| number(self.tree(), path, name);
        let (scale, offset) = (stated("scale_factor").unwrap_or(1.0), stated("add_offset").unwrap_or(0.0));
        Ok(self.stored_numbers(path)?.into_iter().map(|stored| stored * scale + offset).collect())
    }

    fn stored_numbers(&self, path: &str) -> Result<Vec<f64>> {
        self.dataset(path)?.read(&[], &())?.numbers()
    }
}
