//! How each code records where its pieces belong.
//!
//! A convention looks at scanned parts and writes a [`Recipe`]. It touches no file, and neither the plan nor the engine
//! knows which code wrote the parts. The plan proves what is common to all: ranks, types, coverage and equal
//! attributes.
//!
//! A code may also have a cutter for `split`, and a module in `geometry`. The forms of its file names are not here, but
//! in `base::names` and `ops::discover`.

mod carpet;
mod cholla;
pub mod cutting;
mod dedalus;
mod exodus;
mod gadget;
mod generic;
pub mod geometry;
mod ids;
mod layout;
mod netcdf;
mod outline;
mod recipe;
mod rows;
mod set;
mod vizschema;

use std::path::PathBuf;

use itertools::Itertools;

pub use exodus::is_named_as_exodus_part;
pub use generic::{DraftInput, NAME as GENERIC, is_coordinate};
pub use ids::{IdIndex, Place};
pub use netcdf::MitgcmProcesses;
pub use outline::Outline;
pub use recipe::{Blocks, Edit, Overlap, Piece, Placement, PlacementKind, Recipe, RowCount, Winner};
pub use rows::{IndexTarget, Indices, OrderedRows, RowSource};
pub use set::{Axes, Axis, Selector, Set, Shape};
pub use vizschema::{holds_vizschema_field, step_of_vizschema_particles};

use self::cutting::{FoundCutter, ReadWhole, Whole};
use crate::base::error::{Error, Result};
use crate::base::options::Options;
use crate::model::Part;

/// What a part says about its place in the set.
#[derive(Clone, Copy, Debug, Default)]
pub struct Identity {
    /// Its rank. Without one, the number in the file's name is used.
    pub rank: Option<i64>,
    /// How many parts the set has, numbered without gaps.
    pub count: Option<i64>,
}

/// Reads a whole dataset, for the codes that keep their placement in one.
pub type ReadDataset<'a> = &'a (dyn Fn(&Part, &str) -> Result<crate::model::Array> + Sync);

pub trait Convention: Send + Sync {
    /// The name that `--convention` takes.
    fn name(&self) -> &'static str;

    /// Whether the part bears this convention's marks.
    fn recognises(&self, part: &Part) -> bool;

    fn identify(&self, _part: &Part, _read: ReadDataset) -> Result<Identity> {
        Ok(Identity::default())
    }

    /// A further file that holds objects and attributes of the set but belongs to no rank. It may be the output.
    fn companion(&self, _part: &Part) -> Option<PathBuf> {
        None
    }

    /// Whether to use what lies at the companion's path, which is `None` if it cannot be read. By default the
    /// companion is required.
    fn takes_companion(&self, _found: Option<&Part>) -> bool {
        true
    }

    /// Whether the code keeps its parts open and overwrites them as it runs, even those without records.
    fn rewrites_parts(&self) -> bool {
        false
    }

    /// Whether the code overwrites this dataset whenever it adds a record, so that a change shows no other run.
    fn follows_records(&self, _path: &str) -> bool {
        false
    }

    /// Whether a file that is no part looks like this code's.
    fn wrote_whole(&self, _file: &Part) -> bool {
        false
    }

    /// How the code would decompose this dump. `None` if that is not known.
    fn cutter<'a>(&self, _whole: &'a Whole<'a>, _read: ReadWhole) -> Option<FoundCutter<'a>> {
        None
    }

    /// Says where each piece goes and which attributes change.
    ///
    /// It must also work on any few parts of a set, since that is how sets are recognised: evidence of lost parts
    /// goes in [`Recipe::evidence`], and an error means that the parts contradict each other.
    fn describe(&self, set: &Set) -> Result<Recipe>;
}

/// The conventions that the options allow, in the order in which they are tried.
pub struct Conventions {
    candidates: Vec<Box<dyn Convention>>,
    chosen_by_user: bool,
    /// A given flag that only the generic convention heeds.
    generic_flag: Option<&'static str>,
    pub layout_hash: Option<u64>,
}

impl Conventions {
    pub fn new(options: &Options) -> Result<Self> {
        let generic = generic::Generic::new(options)?;
        let layout_hash = generic.layout.hash;
        let mut candidates: Vec<Box<dyn Convention>> = vec![
            Box::new(vizschema::VizSchema),
            Box::new(cholla::Cholla),
            Box::new(dedalus::Dedalus),
            Box::new(gadget::Gadget),
            Box::new(exodus::Exodus),
            Box::new(carpet::Carpet),
            Box::new(netcdf::Fms),
            Box::new(netcdf::Nemo),
            Box::new(netcdf::Roms),
            Box::new(netcdf::Mitgcm),
            Box::new(netcdf::Wrf),
            Box::new(netcdf::Bout),
            Box::new(generic),
        ];
        if let Some(name) = &options.convention {
            let known = candidates.iter().map(|convention| convention.name()).join(", ");
            candidates.retain(|convention| convention.name() == name);
            if candidates.is_empty() {
                return Err(Error::usage(format_args!("unknown convention '{name}'; the known ones are {known}")));
            }
        }
        let generic_flag = layout::own_flag(options);
        if let Some(flag) = generic_flag {
            candidates.retain(|convention| convention.name() == generic::NAME);
            if candidates.is_empty() {
                return Err(Error::usage(format_args!("{flag} goes only with the generic convention")));
            }
        }
        Ok(Self { candidates, chosen_by_user: options.convention.is_some(), generic_flag, layout_hash })
    }

    /// The name of the convention by which a whole file is cut.
    pub fn of_whole_file(&self, file: &Part) -> &'static str {
        self.candidates.iter().find(|convention| convention.wrote_whole(file)).map_or(GENERIC, |found| found.name())
    }

    pub fn cutter<'a>(&self, name: &str, whole: &'a Whole<'a>, read: ReadWhole) -> FoundCutter<'a> {
        let convention = self.candidates.iter().find(|convention| convention.name() == name);
        convention.and_then(|convention| convention.cutter(whole, read)).unwrap_or_else(|| {
            let error = Error::usage(format_args!("{} cannot be split by the convention {name}", whole.name));
            Err(error.hint("split knows how generic, roms, fms, cholla and bout decompose their grids"))
        })
    }

    /// The first convention that recognises any of the parts.
    pub fn detect(&self, parts: &[Part]) -> Result<&dyn Convention> {
        let fits = |convention: &&dyn Convention| self.chosen_by_user || parts.iter().any(|p| convention.recognises(p));
        let found = self.candidates.iter().map(Box::as_ref).find(fits);
        found.ok_or_else(|| generic::unknown_layout(parts, self.generic_flag))
    }
}
