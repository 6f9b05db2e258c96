//! What a caller can ask for. Each field is the flag of the same name.

mod values;

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::values::{AxisOrder, Chunks, Compress, Format, Shard, Size};
use self::values::{DEFLATE_LEVELS, ZSTD_LEVELS};
use crate::base::error::{Error, Result};
use crate::base::land_value::LandValue;
use crate::base::ranks::Ranks;

/// Options for merging, inspecting, verifying and opening. The defaults are safe.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// The convention to use, in place of the detected one.
    pub convention: Option<String>,
    /// The attribute that holds a piece's offset, in place of `global_offset`.
    pub offset_attr: Option<String>,
    /// The attribute that holds the size of the whole, in place of `global_shape`.
    pub shape_attr: Option<String>,
    /// Ghost layers to drop: one number, one per axis, or a low and a high one per axis.
    pub ghost: Vec<u64>,
    /// Keep the ghost layers that lie outside the domain, such as boundary values.
    pub keep_outer_ghosts: bool,
    /// The index of the first cell: 0 or 1.
    pub index_base: Option<u8>,
    /// The order in which placement attributes list the axes.
    pub axis_order: Option<AxisOrder>,
    /// The dataset axes that are decomposed, if not the leading ones.
    pub axes: Vec<usize>,
    /// Globs of datasets to join along their first axis in rank order.
    pub concat: Vec<String>,
    /// Globs of datasets that every part holds whole.
    pub replicated: Vec<String>,
    /// Globs of attributes and datasets to keep as arrays by rank.
    pub per_rank: Vec<String>,
    /// Place tiles by the values of their coordinate variables.
    pub by_coordinates: bool,
    /// A layout file that says where the placement is stored, or the name of a built-in layout: `ipic3d`.
    pub layout: Option<PathBuf>,
    /// How parts are named, such as `base_{rank}_{step}.h5`.
    pub pattern: Option<String>,
    /// Globs of files to leave alone, such as checkpoints. One without a slash matches a name at any depth.
    pub skip: Vec<String>,

    /// Where merged files go when no single output is named, in place of beside their parts.
    pub output_dir: Option<PathBuf>,
    /// Name each merged `x.hdf5` in [`Self::output_dir`] `x.0.hdf5`, as the first file of a set.
    pub as_file_0: bool,
    /// Globs of the only objects to keep.
    pub include: Vec<String>,
    /// Globs of objects to leave out.
    pub exclude: Vec<String>,
    /// Globs of attributes to leave out, written `name` or `/object@name`.
    pub drop_attr: Vec<String>,
    /// The output's file format.
    pub format: Format,
    /// The output's filters.
    pub compress: Compress,
    /// The output's chunk shape.
    pub chunks: Chunks,
    /// What land holds, in place of a variable's own missing value, or 0 if it has none.
    pub land_value: Option<LandValue>,
    /// Replace an existing output.
    pub force: bool,
    /// Write a VTKHDF file for ParaView beside each output, and one for each time series.
    pub vtk: bool,

    /// Compare the output with the parts before giving it its name.
    pub verify: bool,
    /// Delete the parts once the output is verified and synced.
    pub delete_inputs: bool,
    /// Delete without the record from which [`restore`](crate::restore) writes the parts again.
    pub no_undo: bool,
    /// For restoring: only the parts of these ranks.
    pub rank: Vec<u64>,
    /// For splitting: the number of ranks to cut for, or their grid.
    pub ranks: Option<Ranks>,
    /// The simulation has ended, so no set can still grow.
    pub finished: bool,
    /// The number of parts that each set must have.
    pub expect_parts: Option<u64>,
    /// Fill what missing parts would hold with the fill value.
    pub allow_missing: bool,
    /// Return without waiting for the output to reach storage.
    pub no_sync: bool,
    /// Plan each set and write nothing.
    pub dry_run: bool,
    /// For inspecting: compare each ghost cell with its owner.
    pub check_ghosts: bool,
    /// For inspecting: draft a layout file for each set, in place of planning its merge.
    pub suggest_layout: bool,

    /// Worker threads. By default, the CPUs that the job may use, or more on slow storage.
    pub threads: Option<usize>,
    /// Memory for data buffers. By default 512 MiB, or less under a tighter limit.
    pub memory: Option<Size>,
    /// Take only this share of the sets.
    pub shard: Option<Shard>,
    /// Move all data through libhdf5: slower, but independent of our own addresses and deflate.
    pub through_libhdf5: bool,
    /// The command that starts a helper process, such as `["h5stitch", "scan-helper"]`. libhdf5 works on one thread, so
    /// many parts are scanned faster with helpers.
    #[serde(skip)]
    pub scan_helper: Vec<OsString>,
    /// The fewest parts that are worth starting the helper for, if it starts more slowly than the command.
    #[serde(skip)]
    #[doc(hidden)]
    pub scan_helper_parts: Option<usize>,
    /// The other ranks that run on this one's cores.
    #[serde(skip)]
    pub(crate) neighbours: usize,
}

impl Options {
    /// Whether the output may lack something that the run wrote.
    pub(crate) fn leaves_out(&self) -> bool {
        self.allow_missing || !self.include.is_empty() || !self.exclude.is_empty()
    }

    /// Whether the output must have chunks, which classic netCDF lacks.
    pub(crate) fn needs_chunks(&self) -> bool {
        !matches!(self.compress, Compress::Keep | Compress::None) || matches!(self.chunks, Chunks::Shape(_))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let fault = if self.delete_inputs && (self.leaves_out() || self.no_sync) {
            "--delete-inputs needs a whole, synced output: it cannot go with --allow-missing, --include, --exclude or --no-sync"
        } else if self.as_file_0 && self.output_dir.is_none() {
            "--as-file-0 needs --output-dir, since beside the parts that name is the first part's"
        } else if self.index_base.is_some_and(|base| base > 1) {
            "--index-base is 0 or 1"
        } else if self.threads.is_some_and(|threads| !(1..=4096).contains(&threads)) {
            "--threads is a number from 1 to 4096"
        } else if self.expect_parts == Some(0) {
            "--expect-parts is at least 1"
        } else if self.memory.is_some_and(|memory| memory.0 < 1 << 20) {
            "--memory is at least 1MiB"
        } else if matches!(self.compress, Compress::Deflate(level) if !DEFLATE_LEVELS.contains(&level)) {
            "--compress takes a deflate level from 1 to 9"
        } else if matches!(self.compress, Compress::Zstd(level) if !ZSTD_LEVELS.contains(&level)) {
            "--compress takes a zstd level from 1 to 19"
        } else if self.needs_chunks() && !matches!(self.format, Format::Keep | Format::Netcdf4) {
            "classic netCDF has no compression and no chunks: --compress and --chunks need --format netcdf4"
        } else if matches!(&self.chunks, Chunks::Shape(lengths) if lengths.is_empty() || lengths.contains(&0)) {
            "--chunks needs one length per axis, each at least 1"
        } else {
            return Ok(());
        };
        Err(Error::usage(fault))
    }

    /// Refuses the options that an operation has no use for, as the command refuses such flags.
    pub(crate) fn check_for(&self, operation: Operation) -> Result<()> {
        use Operation::{Inspect, Merge, Open, Restore, Split, Verify, VerifyAll};
        let reads_parts = !self.shaping(Some(0)).is_empty()
            || self.pattern.is_some()
            || self.expect_parts.is_some()
            || self.allow_missing;
        let uses: &[(&str, bool, &[Operation])] = &[
            ("--output-dir", self.output_dir.is_some(), &[Merge, VerifyAll, Restore, Split]),
            ("--shard", self.shard.is_some(), &[Merge]),
            ("--as-file-0", self.as_file_0, &[Merge]),
            ("--vtk", self.vtk, &[Merge]),
            ("--force", self.force, &[Merge]),
            ("--delete-inputs", self.delete_inputs, &[Merge]),
            ("--finished", self.finished, &[Merge]),
            ("--no-sync", self.no_sync, &[Merge, Restore, Split]),
            ("--no-undo", self.no_undo, &[Merge]),
            ("--rank", !self.rank.is_empty(), &[Restore]),
            ("--ranks", self.ranks.is_some(), &[Split]),
            ("--dry-run", self.dry_run, &[Merge, Split]),
            ("--verify", self.verify, &[Merge, Verify]),
            ("--format", self.format != Format::default(), &[Merge, Verify, Inspect, Split]),
            ("--compress", self.compress != Compress::default(), &[Merge, Verify, Inspect, Split]),
            ("--chunks", self.chunks != Chunks::default(), &[Merge, Verify, Inspect, Split]),
            ("--through-libhdf5", self.through_libhdf5, &[Merge, Verify, Open]),
            ("--skip", !self.skip.is_empty(), &[Merge, VerifyAll, Inspect, Open, Split]),
            ("--check-ghosts", self.check_ghosts, &[Inspect]),
            ("a flag that places or selects data", reads_parts, &[Merge, Verify, Inspect, Open, Split]),
            ("--suggest-layout", self.suggest_layout, &[Inspect]),
        ];
        let takes =
            |users: &[Operation]| users.contains(&operation) || operation == VerifyAll && users.contains(&Verify);
        match uses.iter().find(|(_, is_set, users)| *is_set && !takes(users)) {
            Some((flag, ..)) => {
                Err(Error::usage(format_args!("{flag} is not an option of {}", crate::base::words::variant(operation))))
            }
            None => Ok(()),
        }
    }
}

/// What a caller asks the library to do.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Operation {
    Merge,
    Verify,
    #[serde(rename = "verify")]
    VerifyAll,
    Inspect,
    Open,
    Restore,
    Split,
}

/// Recorded beside the layout file's path, so that a rerun notices an edit.
const LAYOUT_HASH: &str = "layout_hash";

/// Implements what concerns the options that decide what the output holds.
macro_rules! shaping {
    ($($name:ident),*) => {
        impl Options {
            /// The options that decide what the output holds, where they are not the defaults.
            pub(crate) fn shaping(&self, layout_hash: Option<u64>) -> Map<String, Value> {
                let (mut shaping, default) = (Map::new(), Self::default());
                $(if self.$name != default.$name {
                    shaping.insert(stringify!($name).into(), serde_json::json!(self.$name));
                })*
                if let Some((file, hash)) = self.layout.as_ref().zip(layout_hash) {
                    // A folder may have the name of a built-in layout.
                    let real = file.canonicalize().ok().filter(|real| !real.is_dir());
                    let file = crate::base::text::from_path(real.as_ref().unwrap_or(file));
                    shaping.insert("layout".into(), file.into());
                    shaping.insert(LAYOUT_HASH.into(), format!("{hash:016x}").into());
                }
                shaping
            }

            /// These options, with the shaping that a merged file records in place of each default.
            pub(crate) fn or_shaped_as(&self, recorded: &Map<String, Value>) -> Self {
                let mut recorded = recorded.clone();
                recorded.remove(LAYOUT_HASH);
                let (recorded, default) = (Self::deserialize(&recorded).unwrap_or_default(), Self::default());
                Self {
                    $($name: if self.$name == default.$name { recorded.$name } else { self.$name.clone() },)*
                    layout: self.layout.clone().or(recorded.layout),
                    ..self.clone()
                }
            }
        }
    };
}
shaping! {
    convention, offset_attr, shape_attr, ghost, index_base, axis_order, axes, concat, replicated, per_rank, include,
    land_value, exclude, format, compress, chunks, keep_outer_ghosts, by_coordinates, drop_attr
}
