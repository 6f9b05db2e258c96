//! The library's one error type.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::text::printable;

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the classes that callers act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The output could not be written, or exists.
    Output,
    /// The options are wrong or contradict each other.
    Usage,
    /// A part is missing, cut short or unreadable, or none was found.
    Incomplete,
    /// The parts contradict each other, or their layout is unknown.
    Inconsistent,
    /// Verification found a difference.
    Mismatch,
    /// The caller's [`Progress`](crate::Progress) asked to stop.
    Cancelled,
    /// A fault in h5stitch, or an MPI rank that stopped answering.
    Internal,
}

impl ErrorKind {
    /// The command's exit code for this kind.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Output | Self::Internal => 1,
            Self::Usage => 2,
            Self::Incomplete => 3,
            Self::Inconsistent => 4,
            Self::Mismatch => 5,
            Self::Cancelled => 130,
        }
    }
}

/// What is wrong, where, and what to do. The text has no control characters, whatever the files hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hints: Vec<String>,
    #[serde(with = "crate::base::text::optional_path")]
    file: Option<PathBuf>,
    /// Whether a system call failed on that file, so that nothing is known about its contents.
    is_io_failure: bool,
}

impl Error {
    /// An error with a one-line message.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: printable(&message.to_string()), hints: Vec::new(), file: None, is_io_failure: false }
    }

    pub(crate) fn usage(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub(crate) fn incomplete(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Incomplete, message)
    }

    pub(crate) fn inconsistent(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Inconsistent, message)
    }

    pub(crate) fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    pub(crate) fn unreadable(path: &Path, cause: impl fmt::Display) -> Self {
        Self::incomplete(format_args!("cannot read {}: {cause}", path.display())).about(path)
    }

    pub(crate) fn unwritable(path: &Path, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Output, format_args!("cannot write {}: {cause}", path.display())).about(path)
    }

    /// Adds a line of detail or advice.
    pub(crate) fn hint(mut self, hint: impl fmt::Display) -> Self {
        self.hints.push(printable(&hint.to_string()));
        self
    }

    /// Records the file at fault, for callers that act on it.
    pub(crate) fn about(mut self, file: &Path) -> Self {
        self.file = Some(file.to_owned());
        self
    }

    /// Records whether the cause is a failed system call.
    pub(crate) fn with_io_failure(self, is_io_failure: bool) -> Self {
        Self { is_io_failure, ..self }
    }

    pub(crate) fn is_io_failure(&self) -> bool {
        self.is_io_failure
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What is wrong, in one line.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Further lines of detail and advice.
    pub fn hints(&self) -> &[String] {
        &self.hints
    }

    /// The file at fault, where there is one.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hints.iter().try_for_each(|hint| write!(f, "\n  {hint}"))
    }
}

impl std::error::Error for Error {}

/// Turns a panic into an error.
pub fn caught<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::internal(format_args!("h5stitch failed unexpectedly: {}", text.unwrap_or("a panic"))))
    })
}
