//! The system calls that the standard library lacks.

#![allow(unsafe_code)]

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::process::{Pid, Resource, getrlimit, test_kill_process};

/// Opens a regular file. A pipe or a device is an error, not a wait.
pub fn open_to_read(path: &Path) -> io::Result<(File, Metadata)> {
    let file = match File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path) {
        // A file server holds a lease on it. The kernel has asked for that back, and limits the wait.
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock && path.is_file() => File::open(path)?,
        opened => opened?,
    };
    let metadata = file.metadata()?;
    if metadata.is_file() { Ok((file, metadata)) } else { Err(io::Error::other("it is not a regular file")) }
}

/// Dropping a file hides the error of closing it, and NFS may report a full quota only there.
pub fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is owned, and is not used again.
    if unsafe { libc::close(file.into_raw_fd()) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Starts writing a file to storage, so that the final sync has little left to wait for. Errors show there.
pub fn start_writeback(file: &File) {
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes no pointer.
    unsafe {
        libc::sync_file_range(std::os::fd::AsRawFd::as_raw_fd(file), 0, 0, libc::SYNC_FILE_RANGE_WRITE);
    }
}

/// Reserves blocks where the file system can: writes into them are faster, and a full disk shows at once.
pub fn reserve(file: &File, length: u64) -> io::Result<()> {
    use rustix::io::Errno;
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, length) {
        Err(cause @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) => Err(cause.into()),
        _ => Ok(()),
    }
}

/// Drops from the page cache what the storage already holds of a file.
pub fn forget_cached(file: &File) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
}

/// Keeps the kernel from caching more of a file than is read through this descriptor.
pub fn forbid_read_ahead(file: &File) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::Random);
}

/// Maps the pages of new memory with one call, which is faster than a fault for each.
pub fn map_pages(memory: &mut [u8]) {
    #[cfg(target_os = "linux")]
    advise(memory, libc::MADV_POPULATE_WRITE);
}

/// Starts to fetch an item into the processor's cache, or the end of the slice if the index is beyond it.
#[inline(always)]
#[allow(unused_variables)]
pub fn prefetch<T>(items: &[T], index: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch neither reads nor writes, and every x86-64 processor has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(items.as_ptr().wrapping_add(index.min(items.len())).cast());
    }
}

/// Zeros, on huge pages if there are enough for that: scattered access is then much faster.
pub fn large_buffer(length: usize) -> Vec<u8> {
    let mut buffer = vec![0; length];
    #[cfg(target_os = "linux")]
    if length >= 4 << 20 {
        advise(&mut buffer, libc::MADV_HUGEPAGE);
    }
    buffer
}

#[cfg(target_os = "linux")]
fn advise(memory: &mut [u8], advice: i32) {
    let page = rustix::param::page_size();
    let Some(pages) = memory.get_mut(memory.as_ptr().align_offset(page)..) else { return };
    // SAFETY: the pages are inside `memory`, and neither advice changes what they hold.
    unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len() / page * page, advice) };
}

/// Fails if `to` exists. NFS has no such rename, and there a hard link is just as atomic.
pub fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    use rustix::io::Errno;
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => match std::fs::hard_link(from, to) {
            Ok(()) => std::fs::remove_file(from),
            // Some FUSE file systems have neither.
            Err(_) if to.symlink_metadata().is_err() => std::fs::rename(from, to),
            Err(cause) => Err(cause),
        },
        result => Ok(result?),
    }
}

/// `None` if the file system does not say.
pub fn free_space(folder: &Path) -> Option<u64> {
    let stats = rustix::fs::statvfs(folder).ok().filter(|stats| stats.f_blocks > 0)?;
    Some(stats.f_bavail.saturating_mul(stats.f_frsize))
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn process_is_gone(id: i32) -> bool {
    Pid::from_raw(id).is_some_and(|id| test_kill_process(id) == Err(rustix::io::Errno::SRCH))
}

/// How many more files this process may open.
pub fn free_descriptors() -> u64 {
    let open = std::fs::read_dir("/dev/fd").map_or(3, Iterator::count);
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(open as u64)
}

/// The largest file that this process may write.
pub fn file_size_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

pub fn physical_memory() -> u64 {
    let memory = rustix::system::sysinfo();
    memory.totalram as u64 * u64::from(memory.mem_unit)
}

/// The tightest limit on this process's memory: its own, or that of a control group above it.
pub fn memory_limit() -> Option<u64> {
    let memberships = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let groups = memberships.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => Some(("/sys/fs/cgroup", group, "memory.max")),
        [_, "memory", group] => Some(("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes")),
        _ => None,
    });
    let files = groups.flat_map(|(root, group, file)| {
        Path::new(group).ancestors().map(move |group| format!("{root}{}/{file}", group.display()))
    });
    let limits = files.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok());
    limits.chain([Resource::As, Resource::Data].into_iter().filter_map(|kind| getrlimit(kind).current)).min()
}

/// Whether both paths lead to one file.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|file| Some(file) == identity(b))
}
