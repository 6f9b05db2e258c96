//! Both ends of a helper process. It is spawned, never forked: a fork would copy libhdf5's and MPI's state.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::base::error::{Result, caught};

use crate::base::team::Message;
use crate::model::PackedParts;

/// Opens every message, so that another program or another version is not misread.
const GREETING: &[u8] = concat!("h5stitch ", env!("CARGO_PKG_VERSION"), "\n").as_bytes();

pub struct Helper {
    process: Child,
    /// Not a pipe: writing to one whose reader has died raises SIGPIPE, which would end a C or Fortran host.
    channel: UnixStream,
}

impl Helper {
    pub fn start(command: &[OsString]) -> io::Result<Self> {
        let (channel, theirs) = UnixStream::pair()?;
        let (requests, answers) = (OwnedFd::from(theirs.try_clone()?), OwnedFd::from(theirs));
        let mut process = Command::new(&command[0]);
        let process = process.args(&command[1..]).stdin(requests).stdout(answers).stderr(Stdio::null()).spawn()?;
        Ok(Self { process, channel })
    }

    pub fn scan(&mut self, paths: &[PathBuf]) -> io::Result<Result<PackedParts>> {
        send(&mut self.channel, &paths.iter().map(|path| path.as_os_str().to_owned()).collect::<Vec<_>>())?;
        receive(&mut self.channel)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The body of a [scan helper](crate::Options::scan_helper): answers requests on standard input and output until
/// the input ends.
///
/// # Errors
/// If the channel breaks, or the other end is not this version of h5stitch.
pub fn serve_scans() -> io::Result<()> {
    // Not through `Stdout`, which flushes at every line feed.
    let mut answers = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let scanner = Default::default();
    loop {
        let paths: Vec<OsString> = match receive(&mut io::stdin().lock()) {
            Err(end) if end.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            request => request?,
        };
        let paths: Vec<PathBuf> = paths.into_iter().map(Into::into).collect();
        send(&mut answers, &caught(|| super::scan_here(&scanner, &paths)))?;
    }
}

fn send(to: &mut impl Write, message: &impl Message) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    to.write_all(&[GREETING, &(body.len() as u64).to_le_bytes(), &body].concat())
}

fn receive<T: Message>(from: &mut impl Read) -> io::Result<T> {
    let mut header = [0; GREETING.len() + 8];
    from.read_exact(&mut header)?;
    let length =
        header.strip_prefix(GREETING).and_then(|length| length.try_into().ok()).ok_or(io::ErrorKind::InvalidData)?;
    let mut body = vec![0; u64::from_le_bytes(length) as usize];
    from.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}
