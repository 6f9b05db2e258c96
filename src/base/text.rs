//! Users' text on its way into logs and JSON.

/// Spells out control characters, so that a name cannot break a log line or drive a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// Serde for a path that need not be UTF-8: text in JSON, the exact bytes between processes.
pub(crate) mod path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { path.to_string_lossy().serialize(to) } else { path.as_os_str().serialize(to) }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        if from.is_human_readable() { PathBuf::deserialize(from) } else { OsString::deserialize(from).map(Into::into) }
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
struct AnyPath(#[serde(with = "path")] std::path::PathBuf);

/// As [`path`], for a path that may be absent.
pub(crate) mod optional_path {
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Option<PathBuf>, to: S) -> Result<S::Ok, S::Error> {
        path.clone().map(super::AnyPath).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<PathBuf>, D::Error> {
        Ok(Option::<super::AnyPath>::deserialize(from)?.map(|path| path.0))
    }
}

/// As [`path`], for a list.
pub(crate) mod paths {
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(paths.iter().cloned().map(super::AnyPath))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<PathBuf>, D::Error> {
        Ok(Vec::<super::AnyPath>::deserialize(from)?.into_iter().map(|path| path.0).collect())
    }
}

/// The last 256 private-use characters stand for the bytes of a name that is not UTF-8.
const ESCAPES: std::ops::RangeInclusive<u32> = 0x10_FE00..=0x10_FEFF;

/// A name of a file or object as text, which [`to_bytes`] turns back exactly.
pub(crate) fn from_bytes(bytes: &[u8]) -> String {
    let escape = |byte: u8| char::from_u32(ESCAPES.start() + u32::from(byte));
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if ESCAPES.contains(&c.into()) {
                text.extend(c.to_string().bytes().filter_map(escape))
            } else {
                text.push(c)
            }
        }
        text.extend(chunk.invalid().iter().copied().filter_map(escape));
    }
    text
}

pub(crate) fn to_bytes(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len() + 1);
    for c in text.chars() {
        if ESCAPES.contains(&c.into()) { bytes.push(c as u8) } else { bytes.extend(c.encode_utf8(&mut [0; 4]).bytes()) }
    }
    bytes
}

pub(crate) fn from_path(path: impl AsRef<std::ffi::OsStr>) -> String {
    from_bytes(path.as_ref().as_encoded_bytes())
}

pub(crate) fn to_path(text: &str) -> std::path::PathBuf {
    <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(to_bytes(text)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_survives_as_text() {
        for name in [&b"caf\xe9"[..], "caf\u{e9}".as_bytes(), "\u{10FE41}".as_bytes()] {
            assert_eq!(to_bytes(&from_bytes(name)), name);
        }
    }
}
