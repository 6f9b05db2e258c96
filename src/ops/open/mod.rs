//! Reads a set as if it were merged, straight from its parts.
//!
//! ```
//! use h5stitch::open::Slice;
//!
//! let set = h5stitch::open(["testdata/cholla/0.h5.*"], &h5stitch::Options::default(), &())?;
//! let density = set.dataset("density")?;
//! let &[_, ny, nz] = density.shape() else { panic!("it has three axes") };
//!
//! let mut plane = vec![0.0_f64; (ny * nz) as usize];
//! density.read_numbers(&[Slice::at(3)], &mut plane, &())?;
//!
//! let coarse = density.read(&[Slice::at(3), Slice::ALL.step_by(2), (0..4).into()], &())?;
//! assert_eq!(coarse.shape(), Some(&[1, ny / 2, 4][..]));
//! assert_eq!(coarse.numbers::<f64>()?[..4], plane[..4]);
//! # Ok::<(), h5stitch::Error>(())
//! ```

mod array;
mod coordinates;
mod dataset;
mod datatype;
mod lookup;
mod number;
mod object;
mod read;
mod slice;
pub(crate) mod whole;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use array::{Array, Reference, Value};
pub use dataset::{Dataset, Layout};
pub use datatype::{Datatype, Field};
use itertools::Itertools;
pub use number::Number;
pub use object::{Kind, Link, Object};
use read::OpenParts;
pub use slice::Slice;

use crate::base::error::{Error, Result};
use crate::base::names;
use crate::base::options::Operation;
use crate::base::options::Options;
use crate::base::progress::Progress;
use crate::base::report::Missing;
use crate::base::team::Team;
use crate::convention::geometry::Geometry;
pub use crate::convention::geometry::{AxisRole, Coordinates, NamedAxis};
use crate::model::{self, HashMap, Part, Tree, path};
use crate::ops::discover::FoundSet;
use crate::ops::provenance;
use crate::ops::session::Session;
use crate::plan::Plan;

/// An open set: the tree that its merged file would have. Many threads can read it at once.
///
/// Between reads it holds no open file, and at most 32 MiB of decoded chunks.
pub struct Set {
    source: OpenParts,
    /// The indices in the tree of each group's members.
    members: HashMap<usize, Vec<usize>>,
    convention: String,
    /// Whether the merged file is classic netCDF. It is read as if it were netCDF-4.
    is_classic: bool,
    /// The merged file with its netCDF dimensions, which the plan has as dimension scales.
    file: Part,
    geometry: OnceLock<Geometry>,
    /// The tree with the chunks and filters that the merged file has, unless it could not be written.
    stored: OnceLock<Option<Tree>>,
}

/// Opens all inputs as one set. That scans the metadata of every part and proves the set, as a merge does.
///
/// The inputs may also be a merged file. Where the parts have been merged and deleted, their names lead to the merged
/// file, and where they have not been merged yet, its name leads to them.
///
/// # Errors
/// If the set is incomplete or inconsistent. With [`Options::allow_missing`], holes read as the fill value.
pub fn open(
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Set> {
    options.check_for(Operation::Open)?;
    lookup::open(&crate::ops::paths(inputs), &Session::new(options, progress)?)
}

/// The host may change its working folder between reads.
fn absolute(file: &Path) -> Result<PathBuf> {
    std::path::absolute(file).map_err(|cause| Error::unreadable(file, cause))
}

impl std::fmt::Debug for Set {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Set").field("convention", &self.convention()).field("parts", &self.parts().len()).finish()
    }
}

impl Set {
    pub(crate) fn of_parts(found: &FoundSet, session: &Session) -> Result<Self> {
        let parts: Vec<PathBuf> = found.parts.iter().map(|part| absolute(part)).collect::<Result<_>>()?;
        let plan = session.plan(&parts, &names::file_name(&found.output), &found.siblings, Team::default())?;
        if let Some(error) = plan.refusal(session.options) {
            return Err(error.hint("--allow-missing reads the hole as the fill value"));
        }
        let indices = plan.placed.iter().flat_map(|placed| &placed.ids).unique_by(|index| Arc::as_ptr(index));
        let by_id = indices.flat_map(|index| &index.parts).collect_vec();
        session.workers.map(session.workers.threads(), &by_id, |rows| {
            rows.prepare_lookup();
            Ok(())
        })?;
        Ok(Self::new(plan, session))
    }

    pub(crate) fn of_whole_file(file: &Path, session: &Session) -> Result<Self> {
        let (plan, record) = whole::plan(&absolute(file)?, session)?;
        let (stored, set) = (Some(plan.parts[0].tree.clone()).into(), Self::new(plan, session));
        Ok(Self { convention: record.map_or(set.convention, |record| record.convention), stored, ..set })
    }

    fn new(plan: Plan, session: &Session) -> Self {
        let is_classic = plan.tree.classic.is_some();
        let plan = crate::format::conversion::as_hdf5(plan);
        let first = &plan.parts[0];
        let file = Part { path: first.path.clone(), stamp: first.stamp, tree: plan.tree.clone() };
        // A set reads as h5py would read its merged file, in which netCDF's dimensions are datasets and attributes.
        let plan = plan.extended_to(crate::format::with_scales(&file).into_owned());
        let mut members: HashMap<usize, Vec<usize>> = HashMap::default();
        for (index, member) in plan.tree.paths.iter().enumerate() {
            if let Some(group) = path::parent(member).and_then(|group| plan.tree.paths.get_index_of(group)) {
                members.entry(group).or_default().push(index);
            }
        }
        let (convention, source) = (plan.convention.to_owned(), OpenParts::new(Arc::new(plan), session));
        Self { source, members, convention, is_classic, file, geometry: OnceLock::new(), stored: OnceLock::new() }
    }

    pub(crate) fn geometry(&self) -> &Geometry {
        self.geometry.get_or_init(|| Geometry::of(&self.file))
    }

    pub(crate) fn tree(&self) -> &Tree {
        &self.file
    }

    fn stored(&self) -> &Tree {
        let choose = || crate::format::Output::new(self.plan(), &Options::default(), 0).ok().map(|output| output.tree);
        self.stored.get_or_init(choose).as_ref().unwrap_or(&self.plan().tree)
    }

    /// The group in which its code keeps the fields.
    pub fn fields_group(&self) -> &str {
        self.geometry().fields_group.unwrap_or("/")
    }

    /// The paths of its unlimited dimensions, or `None` if it is not netCDF.
    pub fn unlimited_dimensions(&self) -> Option<Vec<&str>> {
        let defined = &self.file.dimensions.defined;
        let unlimited = defined.iter().filter(|(_, dimension)| dimension.is_unlimited);
        (self.is_classic || !defined.is_empty()).then(|| unlimited.map(|(path, _)| path.as_str()).collect())
    }

    fn plan(&self) -> &Plan {
        &self.source.gather.plan
    }

    /// The convention that places the pieces, or `none` for a file that h5stitch did not merge.
    pub fn convention(&self) -> &str {
        &self.convention
    }

    /// The absolute paths of the parts, in rank order. A merged file is its own only part.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = &Path> {
        self.plan().ranked_parts().iter().map(|part| part.path.as_path())
    }

    /// A hash of the parts' inodes, sizes and times. Two open sets with the same one read the same files.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> u64 {
        let each: String = self.plan().parts.iter().map(|part| provenance::fingerprint(part.stamp)).collect();
        xxhash_rust::xxh3::xxh3_64(each.as_bytes())
    }

    /// False if the parts state neither a count nor a global size, so that a lost last rank would not show.
    pub fn proved_complete(&self) -> bool {
        self.plan().proved
    }

    /// What [`Options::allow_missing`] let pass.
    pub fn missing(&self) -> &Missing {
        &self.plan().missing
    }

    /// The group, dataset or named type at a path from the root. Hard and soft links are followed.
    ///
    /// # Errors
    /// If there is none, or the path leads to another file.
    pub fn object(&self, path: &str) -> Result<Object<'_>> {
        let tree = &self.plan().tree;
        let index = tree.follow(&path::resolve("/", path)).and_then(|found| tree.paths.get_index_of(&found));
        match index.map(|index| (index, &tree.objects[index].kind)) {
            Some((_, link @ model::Kind::ExternalLink { .. })) => {
                Err(Error::usage(format_args!("{path} is {}, outside the set", crate::plan::describe(link))))
            }
            Some((index, _)) => Ok(Object { set: self, index }),
            None => Err(Error::usage(format_args!("the set has no object {path}"))),
        }
    }

    /// As [`Self::object`], for a dataset.
    ///
    /// # Errors
    /// If there is no dataset at the path.
    pub fn dataset(&self, path: &str) -> Result<Dataset<'_>> {
        match self.object(path)?.kind() {
            Kind::Dataset(dataset) => Ok(dataset),
            _ => Err(Error::usage(format_args!("{path} is not a dataset"))),
        }
    }

    /// What the last step of a path is, whether or not it leads anywhere.
    pub fn link(&self, path: &str) -> Option<Link<'_>> {
        let (tree, path) = (&self.plan().tree, path::resolve("/", path));
        let group = tree.follow(path::parent(&path).unwrap_or("/"))?;
        Some(match &tree.object(&path::join(&group, path::name(&path)))?.kind {
            model::Kind::SoftLink(path) => Link::Soft { path },
            model::Kind::ExternalLink { file, path } => Link::External { file, path },
            _ => Link::Hard,
        })
    }
}
