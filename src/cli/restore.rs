//! The flags of `h5stitch restore`.

use std::path::PathBuf;

use crate::{Options, Size};

#[derive(clap::Args)]
pub struct Restore {
    /// Merged files, quoted globs, folders, or @FILE for a list of them
    #[arg(required = true, value_name = "MERGED")]
    pub inputs: Vec<PathBuf>,
    /// Write the parts under this folder [default: beside their merged file]
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Restore only the parts of these ranks, as in 3 or 0,7
    #[arg(long, value_name = "N", value_delimiter = ',')]
    rank: Vec<u64>,
    /// Do not wait for the parts to reach storage
    #[arg(long)]
    no_sync: bool,
    /// Worker threads [default: the job's CPUs, or more on slow storage]
    #[arg(long, value_name = "N", help_heading = "Running")]
    threads: Option<usize>,
    /// Memory for data buffers [default: 512MiB, or a quarter of the job's limit]
    #[arg(long, value_name = "SIZE", help_heading = "Running")]
    memory: Option<Size>,
}

impl Restore {
    pub fn options(&self) -> Options {
        let (output_dir, rank) = (self.output_dir.clone(), self.rank.clone());
        Options {
            output_dir,
            rank,
            no_sync: self.no_sync,
            threads: self.threads,
            memory: self.memory,
            ..Options::default()
        }
    }
}
