//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::{AxisOrder, Chunks, Compress, Format, Options, Provenance, Shard, Size};
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};

const EXIT_CODES: &str = "\
Exit codes:
  0  Done, or already done
  1  The output could not be written or exists, a rank is stuck, or h5stitch is at fault
  2  Wrong usage
  3  Incomplete: a part is missing, cut short or unreadable, or none was found
  4  Inconsistent: the parts contradict each other, or their layout is unknown
  5  Verification found a difference
  128 + N  Stopped by signal N";

const EXAMPLES: &str = "\
Examples:
  h5stitch merge run/                        every set, each beside its parts
  h5stitch merge run/ --delete-inputs        and delete the parts, once verified
  h5stitch merge 'run/40.h5.*' -o 40.h5      one set";

const VERIFY_EXAMPLES: &str = "\
Examples:
  h5stitch verify run/                 every merged file whose parts are still there
  h5stitch verify 40.h5 'run/40.h5.*'  one file, against these parts";

/// Merge one-file-per-rank HDF5 or netCDF output into one file, bit for bit
///
/// A part is one rank's file, and a set is the parts of one dump. Each set is proved complete and consistent before
/// anything is written, and its merged file gets its name only when it is whole.
///
/// Parts may be HDF5, netCDF-4 or classic netCDF (CDF-1, CDF-2 and CDF-5).
#[derive(Parser)]
#[command(name = "h5stitch", version, after_long_help = EXIT_CODES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub reporting: Reporting,
    #[command(flatten)]
    pub launch: super::launch::Flags,
}

#[derive(Subcommand)]
pub enum Command {
    /// Merge each set of parts into one file
    ///
    /// Finds the sets among the inputs and merges each beside its parts. A bad set does not stop the others. Running
    /// the command again skips what is done and finishes the rest.
    #[command(after_help = EXAMPLES, after_long_help = format!("{EXAMPLES}\n\n{EXIT_CODES}"))]
    Merge(Merge),
    /// Show a run's series, each set's decomposition, faults and plan, or where a merged file came from
    Inspect(Inspect),
    /// Compare a merged file, or every merged file of a run, with its parts, bit for bit
    ///
    /// In a run, a merged file whose parts are gone gets a warning. The command fails if a set is not merged, or if
    /// nothing can be checked. The placement flags that a file was merged with need not be repeated.
    #[command(after_help = VERIFY_EXAMPLES)]
    Verify(Verify),
    /// Write deleted parts again, from a merged file and its undo record
    ///
    /// Each part is checked against its recorded checksum before it gets its name, and no file is ever replaced.
    Restore(super::restore::Restore),
    /// Cut a whole file, or a set of parts, into parts for another number of ranks
    ///
    /// The parts have the names and attributes that the code expects: generic, roms, fms, cholla or bout. They get their
    /// names only when all are written, and no file is ever replaced.
    Split(super::split::Split),
    /// Say whether a file system is fit for parallel writes, and why they may hang
    Doctor(super::doctor::Doctor),
    /// Print the script that completes this command in a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
    #[command(hide = true)]
    ScanHelper,
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Reporting")]
pub struct Reporting {
    /// Print one JSON document on standard output, on failure too
    #[arg(long, global = true)]
    pub json: bool,
    /// Log only errors and warnings
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Log details. Given twice, also log each phase with its time, and each decision
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
}

impl Reporting {
    /// From a command line that cannot be parsed.
    pub fn guess(words: &[OsString]) -> Self {
        let json = words.iter().take_while(|word| *word != "--").any(|word| word == "--json");
        Self { json, quiet: false, verbose: 0 }
    }
}

#[derive(Args)]
pub struct Merge {
    /// Files, quoted globs, folders, or @FILE for a list of them
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    /// Take all inputs as one set, and write it here
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["output_dir", "shard"])]
    pub output: Option<PathBuf>,
    /// Mirror the merged files under this folder [default: beside their parts]
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Name each merged x.hdf5 there x.0.hdf5, as illustris_python and yt need
    #[arg(long, requires = "output_dir")]
    as_file_0: bool,
    /// Take only this share of the sets, with I from 0 to N-1, as one task of a job array
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    #[command(flatten)]
    skipping: Skipping,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    storing: Storing,

    /// Replace an existing output
    #[arg(long, help_heading = "Output")]
    force: bool,
    /// Also write a small VTKHDF file for ParaView that points into the output, and one for each time series
    #[arg(long, help_heading = "Output")]
    vtk: bool,

    /// Compare the output with the parts before giving it its name
    #[arg(long, help_heading = "Safety")]
    verify: bool,
    /// Delete the parts once the output is verified and synced
    #[arg(long, help_heading = "Safety")]
    delete_inputs: bool,
    /// Delete without the record from which `restore` writes the parts again
    #[arg(long, help_heading = "Safety")]
    no_undo: bool,
    /// The simulation has ended, so even the newest set cannot still grow
    #[arg(long, help_heading = "Safety")]
    finished: bool,
    /// Do not wait for the output to reach storage
    #[arg(long, help_heading = "Safety")]
    no_sync: bool,
    /// Check and plan each set, and write nothing
    #[arg(long, help_heading = "Safety")]
    dry_run: bool,
    /// Move all data through libhdf5, or read classic netCDF as --verify does: slower, but independent of our own addresses and deflate
    #[arg(long, help_heading = "Running", hide_short_help = true)]
    through_libhdf5: bool,
}

#[derive(Args)]
pub struct Inspect {
    /// Parts or merged files: files, quoted globs, folders, or @FILE for a list of them
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    /// Also draw the decomposition as a picture
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(picture_name))]
    pub svg: Option<PathBuf>,
    /// Compare each ghost cell with its owner, to find a broken halo exchange
    #[arg(long)]
    check_ghosts: bool,
    /// Print a commented layout file for the first set, to edit and to use with --layout
    #[arg(long, conflicts_with_all = ["svg", "check_ghosts"])]
    suggest_layout: bool,
    #[command(flatten)]
    skipping: Skipping,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    storing: Storing,
}

/// In `--svg run/*`, with the name forgotten, the shell supplies that of a part.
fn picture_name(file: PathBuf) -> Result<PathBuf, &'static str> {
    let is_svg = file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
    if file.is_file() && !is_svg { Err("it exists, and only a file named *.svg is replaced") } else { Ok(file) }
}

#[derive(Args)]
pub struct Skipping {
    /// Leave matching files alone, such as checkpoints. Without a slash, it matches a name at any depth
    #[arg(long, value_name = "GLOB")]
    pub skip: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Storing {
    /// keep (the parts' format, or the next that holds the data), cdf1, cdf2 (64-bit offset), cdf5 or netcdf4
    #[arg(long, value_name = "FORMAT", default_value_t)]
    pub format: Format,
    /// keep (the parts' filters), none, deflate[:1-9] (or gzip) or zstd[:1-19]. Compressing classic netCDF gives netCDF-4
    #[arg(long, value_name = "HOW", default_value_t)]
    pub compress: Compress,
    /// auto, keep (even tiny ones), or lengths such as 1,64,64 for datasets with as many axes
    #[arg(long, value_name = "SHAPE", default_value_t)]
    pub chunks: Chunks,
}

#[derive(Args)]
pub struct Verify {
    /// Folders or merged files, or one merged file and then its parts. Each may be a quoted glob, or @FILE for a list
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    /// The folder that the run was merged into
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    #[command(flatten)]
    skipping: Skipping,
    #[command(flatten)]
    reading: Reading,
}

// The flags of every command that reads a set. A doc comment would become that command's help.
#[derive(Args)]
#[command(next_help_heading = "Placement")]
pub struct Reading {
    /// In place of the detected one: vizschema, cholla, dedalus, gadget, exodus, carpet, fms, nemo, roms, mitgcm, wrf,
    /// bout or generic
    #[arg(long, value_name = "NAME")]
    convention: Option<String>,
    /// Place tiles by the values of their coordinate variables
    #[arg(long)]
    by_coordinates: bool,
    /// A file that says where the placement is stored, or ipic3d, which is built in
    #[arg(long, value_name = "FILE.toml")]
    layout: Option<PathBuf>,
    /// Where a piece's offset is, as in start, /Header@start or i0,j0 [default: global_offset]
    #[arg(long, value_name = "SOURCE")]
    offset_attr: Option<String>,
    /// Where the size of the whole is [default: global_shape]
    #[arg(long, value_name = "SOURCE")]
    shape_attr: Option<String>,
    /// Ghost layers to drop: one number, one per axis, or a low and a high one per axis
    #[arg(long, value_name = "N", value_delimiter = ',')]
    ghost: Vec<u64>,
    /// Keep the ghost layers that lie outside the domain, such as boundary values
    #[arg(long)]
    keep_outer_ghosts: bool,
    /// The index of the first cell [default: 0]
    #[arg(long, value_name = "0|1")]
    index_base: Option<u8>,
    /// The order in which attributes list the axes [default: c]
    #[arg(long, value_name = "c|fortran")]
    axis_order: Option<AxisOrder>,
    /// The decomposed axes, counted from 0, as in 1,2,3 [default: the leading ones]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    axes: Vec<usize>,
    /// Join these datasets along their first axis in rank order
    #[arg(long, value_name = "GLOB")]
    concat: Vec<String>,
    /// These datasets are whole, and equal, in every part
    #[arg(long, value_name = "GLOB")]
    replicated: Vec<String>,
    /// Keep these attributes and datasets as arrays by rank
    #[arg(long, value_name = "GLOB")]
    per_rank: Vec<String>,
    /// How parts are named, as in 'base_{rank}_{step}.h5'
    #[arg(long)]
    pattern: Option<String>,

    /// Keep only these objects
    #[arg(long, value_name = "GLOB", help_heading = "Output")]
    include: Vec<String>,
    /// Leave out these objects
    #[arg(long, value_name = "GLOB", help_heading = "Output")]
    exclude: Vec<String>,
    /// Leave out these attributes, written name or /object@name
    #[arg(long, value_name = "GLOB", help_heading = "Output")]
    drop_attr: Vec<String>,
    /// Refuse a set that has another number of parts
    #[arg(long, value_name = "N", help_heading = "Safety")]
    expect_parts: Option<u64>,
    /// Fill what missing parts would hold with the fill value, and record the holes
    #[arg(long, help_heading = "Safety")]
    allow_missing: bool,
    /// What the tiles hold that an ocean model left out as land [default: a variable's missing value, or else 0]
    #[arg(long, value_name = "fill|NUMBER", allow_hyphen_values = true, help_heading = "Output")]
    land_value: Option<crate::LandValue>,
    /// Worker threads [default: the job's CPUs, or more on slow storage]
    #[arg(long, value_name = "N", help_heading = "Running")]
    threads: Option<usize>,
    /// Memory for data buffers [default: 512MiB, or a quarter of the job's limit]
    #[arg(long, value_name = "SIZE", help_heading = "Running")]
    memory: Option<Size>,
}

/// Sets each option to the flag of the same name.
macro_rules! assign {
    ($options:ident = $flags:expr; $($name:ident),*) => {
        $($options.$name = $flags.$name.clone();)*
    };
}

impl Reading {
    pub fn options(&self, scan_helper: Vec<OsString>) -> Options {
        let mut options = Options::default();
        assign!(options = self; convention, layout, offset_attr, shape_attr, ghost, index_base, axis_order, axes);
        assign!(options = self; concat, replicated, per_rank, pattern, include, exclude);
        assign!(options = self; expect_parts, allow_missing, land_value, threads, memory);
        assign!(options = self; by_coordinates, keep_outer_ghosts, drop_attr);
        options.scan_helper = scan_helper;
        options
    }
}

impl Merge {
    pub fn options(&self, scan_helper: Vec<OsString>) -> Options {
        let mut options = self.reading.options(scan_helper);
        assign!(options = self; output_dir, shard, force, verify, delete_inputs, finished, no_sync, dry_run);
        assign!(options = self; through_libhdf5, no_undo, as_file_0, vtk);
        assign!(options = self.skipping; skip);
        assign!(options = self.storing; format, compress, chunks);
        options
    }
}

impl Inspect {
    pub fn options(&self, scan_helper: Vec<OsString>) -> Options {
        let mut options = self.reading.options(scan_helper);
        assign!(options = self; check_ghosts, suggest_layout);
        assign!(options = self.skipping; skip);
        assign!(options = self.storing; format, compress, chunks);
        options
    }
}

impl Verify {
    pub fn options(&self, scan_helper: Vec<OsString>) -> Options {
        let mut options = self.reading.options(scan_helper);
        assign!(options = self; output_dir);
        assign!(options = self.skipping; skip);
        options
    }

    /// `None` if the inputs are a run: they start with a folder, or name no parts.
    pub fn merged_file_and_parts(&self) -> Option<(&PathBuf, &[PathBuf])> {
        let (first, rest) = self.inputs.split_first().filter(|(first, _)| !first.is_dir())?;
        let names_parts = !rest.is_empty() && !self.inputs.iter().all(|file| Provenance::is_in(file));
        names_parts.then_some((first, rest))
    }
}
