//! Reads the time of a dump from one of its files, without proving the set.

use std::path::PathBuf;

use crate::base::error::Result;
use crate::convention::geometry::{Coordinates, Geometry, Time};
use crate::format::scan;
use crate::model::{self, Part};
use crate::ops::open::Array;
use crate::ops::series::Dump;
use crate::ops::session::Session;

/// So many files of a dump are tried, so that one which is damaged does not hide the time.
const FILES_TRIED: usize = 4;

/// What a dump says about the time.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Clock {
    /// The name and length of its record dimension, if it holds a list of times and not just one.
    pub records: Option<(String, u64)>,
    /// Its time, or that of each record, as it is stored.
    pub times: Option<Array>,
    /// The `units` attribute of the times.
    pub units: Option<String>,
    /// The `calendar` attribute of the times.
    pub calendar: Option<String>,
    /// Where its uniform mesh starts in that file. If this differs between dumps, the mesh may be a moving window.
    pub corner: Vec<f64>,
}

impl Clock {
    pub(crate) fn of(dump: &Dump, session: &Session) -> Result<Self> {
        let files = dump.files()?;
        let read = |file: &PathBuf| {
            let part = scan::one(file)?;
            let clock = Self::in_file(&part, session)?;
            // The parts of Dedalus 3 leave the time to their companion.
            let is_silent = clock.times.is_none() && clock.records.is_none();
            let companion = is_silent.then(|| session.companion(&[part])).flatten();
            companion.map_or(Ok(clock), |companion| Self::in_file(&companion, session))
        };
        let others = files[1..].iter().take(FILES_TRIED - 1);
        read(&files[0]).or_else(|error| others.map(read).find(Result::is_ok).unwrap_or(Err(error)))
    }

    fn in_file(file: &Part, session: &Session) -> Result<Self> {
        let geometry = Geometry::of(file);
        let origin = |coordinates: &Coordinates| match coordinates {
            Coordinates::Even { origin, .. } => Some(*origin),
            _ => None,
        };
        let mut corners =
            geometry.axes.values().map(|axes| axes.iter().filter_map(|a| origin(&a.coordinates)).collect());
        let mut clock =
            Self { corner: corners.find(|c: &Vec<f64>| !c.is_empty()).unwrap_or_default(), ..Self::default() };
        let stored = match geometry.time {
            Time::Unknown => None,
            Time::Stated(time) => {
                clock.times = Some(Array::standard(model::Array::from_floats(&[time]))?);
                None
            }
            Time::Stored(path) => Some(path),
            Time::Records { dimension, count, times } => {
                clock.records = Some((dimension, count));
                times
            }
        };
        if let Some(path) = stored {
            clock.times = Some(Array::standard(session.read_whole(file, &path)?)?);
            (clock.units, clock.calendar) = (file.text(&path, "units"), file.text(&path, "calendar"));
        }
        Ok(clock)
    }

    /// The time of the first record, or of the whole dump.
    pub(crate) fn start(&self) -> Option<f64> {
        self.times.as_ref()?.numbers::<f64>().ok()?.first().copied().filter(|time| !time.is_nan())
    }

    /// The time of a dump without records.
    pub(crate) fn instant(&self) -> Option<f64> {
        self.start().filter(|_| self.records.is_none())
    }
}
