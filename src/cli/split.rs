//! The flags of `h5stitch split`.

use std::ffi::OsString;
use std::path::PathBuf;

use super::args::{Reading, Skipping, Storing};
use crate::{Options, Ranks};

#[derive(clap::Args)]
pub struct Split {
    /// Whole files or parts: files, quoted globs, folders, or @FILE for a list of them
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    /// The number of ranks, or their grid. Its first number is x, or the first axis in the generic convention
    #[arg(long, value_name = "N|AxB[xC]")]
    ranks: Ranks,
    /// Write the new parts under this folder
    #[arg(long, value_name = "DIR")]
    output_dir: PathBuf,
    #[command(flatten)]
    skipping: Skipping,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    storing: Storing,
    /// Do not wait for the parts to reach storage
    #[arg(long, help_heading = "Safety")]
    no_sync: bool,
    /// Check each dump and its new decomposition, and write nothing
    #[arg(long, help_heading = "Safety")]
    dry_run: bool,
}

impl Split {
    pub fn options(&self, scan_helper: Vec<OsString>) -> Options {
        Options {
            ranks: Some(self.ranks.clone()),
            output_dir: Some(self.output_dir.clone()),
            skip: self.skipping.skip.clone(),
            format: self.storing.format,
            compress: self.storing.compress,
            chunks: self.storing.chunks.clone(),
            no_sync: self.no_sync,
            dry_run: self.dry_run,
            ..self.reading.options(scan_helper)
        }
    }
}
