//! The temporary file that becomes the output in one step, or is removed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io::ErrorKind::AlreadyExists;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use itertools::Itertools;

use crate::base::error::{Error, Result};
use crate::base::names::folder_of;
use crate::base::workers::lock;
use crate::base::{names, sys};

const MARK: &str = ".h5stitch-";
const SUFFIX: &str = ".tmp";

/// The temporary files of this process.
static LIVE: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// A hidden file beside the output, named after its host and process, so that a later run can tell when it is dead.
pub struct Staged {
    pub path: PathBuf,
}

fn host() -> String {
    sys::host_name().replace('/', "_")
}

/// The output's name is cut short, so that the longest one still leaves room for the tail.
pub fn hidden_beside(output: &Path, tail: &str) -> PathBuf {
    let stem: String = names::file_name(output).chars().take(32).collect();
    folder_of(output).join(crate::base::text::to_path(&format!(".{stem}{MARK}{tail}")))
}

impl Staged {
    pub fn create(output: &Path) -> Result<Self> {
        Self::with_mode(output, 0o666)
    }

    /// Only its owner has access.
    pub fn private(output: &Path) -> Result<Self> {
        Self::with_mode(output, 0o600)
    }

    /// Whoever may not read all parts has no access to the file either. It takes their group, or else its own group
    /// gets no more than everyone does.
    pub fn as_private_as(output: &Path, parts: &[Metadata]) -> Result<Self> {
        let readers = parts.iter().fold(0o044, |mode, part| mode & part.mode());
        let staged = Self::with_mode(output, 0o600 | readers | readers >> 1)?;
        let unwritable = |cause| Error::unwritable(output, cause);
        let file = staged.path.metadata().map_err(unwritable)?;
        let has_their_group = match parts.iter().map(Metadata::gid).all_equal_value() {
            Ok(group) => group == file.gid() || std::os::unix::fs::chown(&staged.path, None, Some(group)).is_ok(),
            Err(_) => false,
        };
        let mode = file.mode() & 0o777;
        let narrowed = mode & (0o707 | (mode & 0o007) << 3);
        if !has_their_group && narrowed != mode {
            std::fs::set_permissions(&staged.path, Permissions::from_mode(narrowed)).map_err(unwritable)?;
        }
        Ok(staged)
    }

    fn with_mode(output: &Path, mode: u32) -> Result<Self> {
        use std::hash::{BuildHasher, RandomState};
        let unique = RandomState::new().hash_one(output) as u32;
        let path = hidden_beside(output, &format!("{}-{}-{unique:08x}{SUFFIX}", host(), std::process::id()));
        let mut live = lock(&LIVE);
        let file = File::options().write(true).create_new(true).mode(mode).open(&path);
        let file = file.map_err(|cause| Error::unwritable(output, cause))?;
        live.insert(path.clone());
        drop(live);
        let staged = Self { path };
        sys::close(file).map_err(|cause| Error::unwritable(output, cause)).map(|()| staged)
    }

    /// A private file beside the output, which has no name and is gone once it is closed.
    pub fn nameless(output: &Path) -> Result<File> {
        let opened = File::options().read(true).write(true).open(&Self::with_mode(output, 0o600)?.path);
        opened.map_err(|cause| Error::unwritable(output, cause))
    }

    /// Gives the file its name. False if another has taken the name meanwhile and may not be replaced.
    pub fn publish(&self, output: &Path, replace: bool) -> Result<bool> {
        match if replace { std::fs::rename(&self.path, output) } else { sys::rename_new(&self.path, output) } {
            Ok(()) => Ok(true),
            Err(cause) if cause.kind() == AlreadyExists => Ok(false),
            Err(cause) => Err(Error::unwritable(output, cause)),
        }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        // If this fails, the next run on this host removes it.
        let _ = std::fs::remove_file(&self.path);
        lock(&LIVE).remove(&self.path);
    }
}

/// The files and folders that an operation with many outputs has created. Unless they are kept, they are removed again.
#[derive(Default)]
pub struct Created {
    pub files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

impl Created {
    pub fn folder(&mut self, folder: &Path) -> Result<()> {
        let absent = folder.ancestors().take_while(|above| !above.as_os_str().is_empty() && !above.exists());
        self.folders.extend(absent.map(Path::to_owned).collect_vec().into_iter().rev());
        std::fs::create_dir_all(folder).map_err(|cause| Error::unwritable(folder, cause))
    }

    /// Keeps them, with `is_durable` only once their names are synced. Returns the number of files.
    pub fn keep(&mut self, is_durable: bool) -> Result<usize> {
        let changed = self.files.iter().chain(&self.folders).map(|path| folder_of(path)).unique();
        changed.filter(|_| is_durable).try_for_each(|folder| sync(folder, folder))?;
        self.folders.clear();
        Ok(std::mem::take(&mut self.files).len())
    }
}

impl Drop for Created {
    fn drop(&mut self) {
        self.files.iter().rev().for_each(|file| _ = std::fs::remove_file(file));
        self.folders.iter().rev().for_each(|folder| _ = std::fs::remove_dir(folder));
    }
}

/// Removes the half-written files of all running merges, and blocks them from starting any more. For a program that
/// is about to exit on a signal and cannot wait for [cancellation](crate::Progress::is_cancelled).
pub fn abandon() {
    let live = lock(&LIVE);
    live.iter().for_each(|path| _ = std::fs::remove_file(path));
    std::mem::forget(live);
}

/// Removes the temporary files that killed processes of this host have left in a folder.
pub fn remove_dead(folder: &Path) {
    let (here, me) = (host(), std::process::id());
    let is_live = |name: &OsStr| lock(&LIVE).iter().any(|path| path.file_name() == Some(name));
    // In a container, each run may have the same process number.
    remove_owned(folder, |host, process, name| {
        host == here && if process == me { !is_live(name) } else { sys::process_is_gone(process as i32) }
    });
}

/// Removes the temporary files in a folder that are chosen by their host, process and name.
pub fn remove_owned(folder: &Path, is_chosen: impl Fn(&str, u32, &OsStr) -> bool) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if owner(&name.to_string_lossy()).is_some_and(|(host, process)| is_chosen(host, process, &name)) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

/// The host and the process in the name of a temporary file.
fn owner(name: &str) -> Option<(&str, u32)> {
    let (rest, unique) = name.strip_prefix('.')?.strip_suffix(SUFFIX)?.rsplit_once(MARK)?.1.rsplit_once('-')?;
    let (host, process) = rest.rsplit_once('-')?;
    Some((host, process.parse::<i32>().ok().filter(|_| unique.len() == 8)? as u32))
}

/// The free space where an output will be, even if its folder is still to be created.
pub fn free_space_for(output: &Path) -> Option<u64> {
    folder_of(output).ancestors().find_map(sys::free_space).or_else(|| sys::free_space(Path::new(".")))
}

/// Makes a file's contents, or the names in a folder, durable.
pub fn sync(path: &Path, output: &Path) -> Result<()> {
    match File::open(path).and_then(|file| file.sync_all()) {
        // Some file systems cannot sync a folder, and need not.
        Err(cause) if cause.kind() == std::io::ErrorKind::InvalidInput && path.is_dir() => Ok(()),
        result => {
            result.map_err(|cause| Error::unwritable(output, format_args!("syncing {}: {cause}", path.display())))
        }
    }
}
