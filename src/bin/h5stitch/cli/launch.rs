//! Runs the library's calls in this process alone, or with the other ranks of an MPI job.

use std::path::{Path, PathBuf};

use h5stitch::{Options, Outcome, Progress, Report, Result};

#[derive(clap::Args, Clone)]
pub struct Flags {}

pub struct Launch;

impl Launch {
    pub fn start(_flags: &Flags) -> Result<Self> {
        Ok(Self)
    }

    /// Whether this process is the one that prints.
    pub fn speaks(&self) -> bool {
        true
    }

    pub fn merge(
        &self,
        inputs: &[PathBuf],
        output: &Path,
        options: &Options,
        progress: &dyn Progress,
    ) -> Result<Report> {
        h5stitch::merge(inputs, output, options, progress)
    }

    pub fn merge_all(&self, inputs: &[PathBuf], options: &Options, progress: &dyn Progress) -> Result<Vec<Outcome>> {
        h5stitch::merge_all(inputs, options, progress)
    }

    pub fn verify(
        &self,
        merged: &Path,
        inputs: &[PathBuf],
        options: &Options,
        progress: &dyn Progress,
    ) -> Result<Report> {
        h5stitch::verify(merged, inputs, options, progress)
    }

    /// Ends the job, once all is printed. Returns the exit code.
    pub fn finish(self, code: u8) -> u8 {
        code
    }
}
