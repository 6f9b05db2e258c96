//! Finds the mount that holds a folder.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// A mounted file system, as the kernel describes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mount {
    /// Such as `ext4`, `nfs4` or `lustre`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The device or the server.
    pub source: String,
    /// Where it is mounted.
    pub point: String,
    /// Those of the mount and then those of the file system.
    pub options: Vec<String>,
}

impl Mount {
    /// `None` on a system without Linux's table of mounts.
    pub(super) fn holding(folder: &Path) -> Option<Self> {
        Self::find(&String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo").ok()?), folder)
    }

    /// The table is that of proc_pid_mountinfo(5). A later mount hides what is at or below its point.
    pub(super) fn find(table: &str, folder: &Path) -> Option<Self> {
        let mounts = table.lines().filter_map(|line| {
            let (mount, file_system) = line.split_once(" - ")?;
            let (point, own_options) = mount.split(' ').skip(4).next_tuple()?;
            let (kind, source, options) = file_system.split(' ').next_tuple()?;
            let (point, text) = (unescape(point), |field| unescape(field).to_string_lossy().into_owned());
            let options = own_options.split(',').chain(options.split(',')).unique().map(text).collect();
            let mount = Self { kind: text(kind), source: text(source), point: point.to_string_lossy().into(), options };
            folder.starts_with(&point).then_some(mount)
        });
        // The root may be listed after what is mounted on it.
        mounts.max_by_key(|mount| mount.point != "/")
    }

    pub(super) fn has(&self, option: &str) -> bool {
        self.options.iter().any(|own| own == option)
    }
}

/// The kernel writes white space and backslashes as in `\040`.
fn unescape(field: &str) -> PathBuf {
    let mut stretches = field.split('\\');
    let mut bytes = stretches.next().unwrap_or_default().as_bytes().to_vec();
    for stretch in stretches {
        match stretch.get(..3).and_then(|digits| u8::from_str_radix(digits, 8).ok()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(stretch[3..].bytes())),
            None => bytes.extend([b'\\'].into_iter().chain(stretch.bytes())),
        }
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mount_on_top_holds_a_folder() {
        let table = "\
            30 21 0:40 / /my\\040work rw shared:9 - autofs auto.work rw,fd=5\n\
            21 1 8:1 / / rw,relatime - ext4 /dev/sda1 rw\n\
            31 30 0:41 / /my\\040work rw,noatime shared:10 master:2 - nfs4 filer:/work rw,vers=4.2,hard\n\
            32 21 0:42 / /my rw - tmpfs tmpfs rw\n";
        let find = |folder: &str| Mount::find(table, Path::new(folder)).unwrap();
        let mount = find("/my work/run");
        assert_eq!([&mount.kind, &mount.source, &mount.point], ["nfs4", "filer:/work", "/my work"]);
        assert_eq!(mount.options, ["rw", "noatime", "vers=4.2", "hard"]);
        assert_eq!(find("/mystery").kind, "ext4");
    }
}
