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
mod dataset;
mod datatype;
mod number;
mod object;
mod read;
mod slice;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use array::{Array, Reference, Value};
pub use dataset::Dataset;
pub use datatype::{Datatype, Field};
pub use number::Number;
pub use object::{Kind, Link, Object};
use read::Source;
pub use slice::Slice;

use crate::base::error::{Error, Result};
use crate::base::names;
use crate::base::options::Operation;
use crate::base::options::Options;
use crate::base::progress::Progress;
use crate::base::report::Missing;
use crate::base::team::Team;
use crate::model::{self, HashMap, path};
use crate::ops::provenance::Provenance;
use crate::ops::session::Session;
use crate::ops::{discover, provenance};
use crate::plan::Plan;

/// An open set: the tree that its merged file would have. Many threads can read it at once.
///
/// Between reads it holds no open file, and at most 32 MiB of decoded chunks.
pub struct Set {
    source: Source,
    /// The indices in the tree of each group's members.
    members: HashMap<usize, Vec<usize>>,
}

/// Opens all inputs as one set. That scans the metadata of every part and proves the set, as a merge does.
///
/// # Errors
/// If the set is incomplete or inconsistent. With [`Options::allow_missing`], holes read as the fill value.
pub fn open(
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Set> {
    options.check_for(Operation::Open)?;
    let session = Session::new(options, progress)?;
    let found = discover::named_set(&crate::ops::paths(inputs), &session)?;
    // The host may change its working folder between reads.
    let absolute = |part: &PathBuf| std::path::absolute(part).map_err(|cause| Error::unreadable(part, cause));
    let parts: Vec<PathBuf> = found.parts.iter().map(absolute).collect::<Result<_>>()?;
    let explain = |error: Error| match &parts[..] {
        [only] if matches!(Provenance::read(only), Ok(Some(_))) => {
            Error::usage(format_args!("{} is a merged file, not a part", only.display()))
                .hint("any HDF5 reader opens it")
        }
        _ => error,
    };
    let plan =
        session.plan(&parts, &names::file_name(&found.output), &found.siblings, Team::default()).map_err(explain)?;
    if let Some(error) = plan.refusal(options) {
        return Err(error.hint("--allow-missing reads the hole as the fill value"));
    }
    // A set reads as h5py would read its merged file, in which netCDF's dimensions are datasets and attributes.
    let tree = crate::format::with_scales(&plan.tree).into_owned();
    let plan = plan.extended_to(tree);
    let mut members: HashMap<usize, Vec<usize>> = HashMap::default();
    for (index, member) in plan.tree.paths.iter().enumerate() {
        if let Some(group) = path::parent(member).and_then(|group| plan.tree.paths.get_index_of(group)) {
            members.entry(group).or_default().push(index);
        }
    }
    Ok(Set { source: Source::new(Arc::new(plan), &session), members })
}

impl std::fmt::Debug for Set {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Set").field("convention", &self.convention()).field("parts", &self.parts().len()).finish()
    }
}

impl Set {
    fn plan(&self) -> &Plan {
        &self.source.gather.plan
    }

    /// The convention that places the pieces.
    pub fn convention(&self) -> &str {
        self.plan().convention
    }

    /// The absolute paths of the parts, in rank order.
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
