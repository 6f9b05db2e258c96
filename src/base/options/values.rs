//! The values of options, and how they are written on a command line.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::land_value::LandValue;
use crate::base::ranks::Ranks;

pub(super) const DEFLATE_LEVELS: std::ops::RangeInclusive<u32> = 1..=9;
pub(super) const ZSTD_LEVELS: std::ops::RangeInclusive<u32> = 1..=19;

/// The order in which an attribute lists the axes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AxisOrder {
    /// As HDF5 does: the slowest axis first.
    #[default]
    C,
    /// Reversed: the fastest axis first.
    Fortran,
}

impl FromStr for AxisOrder {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "c" => Ok(Self::C),
            "fortran" => Ok(Self::Fortran),
            _ => Err(Error::usage(format_args!("the axis order is c or fortran, not '{text}'"))),
        }
    }
}

/// The output's file format, written `keep`, `cdf1`, `cdf2`, `cdf5` or `netcdf4`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// That of the parts, or the next one that holds the merged data.
    #[default]
    Keep,
    /// Classic netCDF.
    Cdf1,
    /// Classic netCDF with 64-bit offsets.
    Cdf2,
    /// Classic netCDF with 64-bit sizes and integers.
    Cdf5,
    /// netCDF-4, which is HDF5.
    Netcdf4,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut all = [Self::Keep, Self::Cdf1, Self::Cdf2, Self::Cdf5, Self::Netcdf4].into_iter();
        all.find(|format| format.to_string() == text)
            .ok_or_else(|| Error::usage(format_args!("the format is keep, cdf1, cdf2, cdf5 or netcdf4, not '{text}'")))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Keep => "keep",
            Self::Cdf1 => "cdf1",
            Self::Cdf2 => "cdf2",
            Self::Cdf5 => "cdf5",
            Self::Netcdf4 => "netcdf4",
        })
    }
}

/// The output's filters, written `keep`, `none`, `deflate[:N]` or `zstd[:N]`. `gzip` is another name for `deflate`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compress {
    /// Those of the parts.
    #[default]
    Keep,
    /// No filter.
    None,
    /// Shuffle, then deflate at this level, from 1 to 9.
    Deflate(u32),
    /// Shuffle, then Zstandard at this level, from 1 to 19. Readers need the filter's plugin.
    Zstd(u32),
}

impl FromStr for Compress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once(':').map_or((text, None), |(name, level)| (name, Some(level.parse()))) {
            ("keep", None) => Ok(Self::Keep),
            ("none", None) => Ok(Self::None),
            ("deflate" | "gzip", None) => Ok(Self::Deflate(4)),
            ("deflate" | "gzip", Some(Ok(level))) if DEFLATE_LEVELS.contains(&level) => Ok(Self::Deflate(level)),
            ("zstd", None) => Ok(Self::Zstd(3)),
            ("zstd", Some(Ok(level))) if ZSTD_LEVELS.contains(&level) => Ok(Self::Zstd(level)),
            _ => Err(Error::usage(format_args!(
                "compression is keep, none, deflate[:1-9], gzip[:1-9] or zstd[:1-19], not '{text}'"
            ))),
        }
    }
}

impl fmt::Display for Compress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keep => f.write_str("keep"),
            Self::None => f.write_str("none"),
            Self::Deflate(level) => write!(f, "deflate:{level}"),
            Self::Zstd(level) => write!(f, "zstd:{level}"),
        }
    }
}

/// The output's chunk shape, written `auto`, `keep` or lengths such as `1,64,64`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Chunks {
    /// The parts' chunks, joined into larger ones where they are tiny.
    #[default]
    Auto,
    /// The parts' chunks, however small.
    Keep,
    /// This shape, for the datasets with as many axes.
    Shape(Vec<u64>),
}

impl FromStr for Chunks {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lengths = text.split([',', 'x']).map(|length| length.trim().parse().ok().filter(|&length| length > 0));
        match (text, lengths.collect()) {
            ("auto", _) => Ok(Self::Auto),
            ("keep", _) => Ok(Self::Keep),
            (_, Some(shape)) => Ok(Self::Shape(shape)),
            _ => Err(Error::usage(format_args!("chunks are auto, keep or lengths such as 1,64,64, not '{text}'"))),
        }
    }
}

impl fmt::Display for Chunks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Keep => f.write_str("keep"),
            Self::Shape(shape) => write!(f, "{}", shape.iter().format(",")),
        }
    }
}

/// A number of bytes, written as in `512MiB` or `2G`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let size = text.parse::<bytesize::ByteSize>();
        size.map(|size| Self(size.0)).map_err(|_| Error::usage(format_args!("'{text}' is not a size such as 512MiB")))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        bytesize::ByteSize(self.0).fmt(f)
    }
}

/// One of several disjoint shares of a run's sets, written `I/N` with I from 0 to N - 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub(crate) index: u64,
    pub(crate) count: u64,
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('/').map(|(index, count)| (index.parse(), count.parse())) {
            Some((Ok(index), Ok(count))) if index < count => Ok(Self { index, count }),
            _ => Err(Error::usage(format_args!("a shard is I/N with I from 0 to N-1, not '{text}'"))),
        }
    }
}

macro_rules! deserialize_from_text {
    ($($name:ty),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}
deserialize_from_text!(Format, LandValue, Compress, Chunks, Size, Shard, Ranks);

macro_rules! serialize_as_text {
    ($($name:ty),*) => {$(
        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }
    )*};
}
serialize_as_text!(Format, LandValue, Compress, Chunks);
