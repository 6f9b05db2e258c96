//! Proves that scanned parts make one set, and works out the merged file. Nothing here writes.

mod attributes;
mod completeness;
mod coverage;
mod ids;
mod objects;
mod passing;
mod placed;
mod references;
mod roster;
mod storage;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use coverage::Coverage;
pub use ids::{IdIndex, Row};
pub use objects::describe;
pub use placed::{Arrangement, Origin, Placed};

use crate::convention::{Convention, ReadDataset, Selector, Set};
use crate::error::{Error, Result};
use crate::model::{Dataset, Holders, Part, Storage, Tree};
use crate::names::Pattern;
use crate::options::Options;
use crate::report::Missing;
use crate::workers::Budget;

/// What planning needs besides the parts.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub convention: &'a dyn Convention,
    pub options: &'a Options,
    pub selector: &'a Selector,
    pub pattern: Option<&'a Pattern>,
    pub output_name: &'a str,
    pub read: ReadDataset<'a>,
    pub budget: Budget,
    pub siblings: &'a Siblings,
}

/// What the other sets of a run say about this one.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Siblings {
    /// The most parts that any dump of the same series has.
    pub most_parts: usize,
}

pub struct Plan {
    pub convention: &'static str,
    /// In rank order, followed by the convention's companion file if it has one.
    pub parts: Vec<Part>,
    pub ranks: Vec<u64>,
    /// The merged file. Its datasets have their storage once [`Self::choose_storage`] has run.
    pub tree: Tree,
    /// One for each dataset of the tree, in its order.
    pub placed: Vec<Placed>,
    /// How the ranks divide the grid, where no dataset shows it.
    pub domain: Option<Arc<Coverage>>,
    pub step: Option<String>,
    /// The attributes that keep the lowest rank's value, each with its value in every part.
    pub differing: BTreeMap<String, Vec<Option<String>>>,
    /// Whether a lost last part would have shown.
    pub proved: bool,
    /// Whether chunks are compressed anew if the parts have them at another level.
    pub levels_matter: bool,
    pub missing: Missing,
    /// Why the set is not whole. Planning goes on regardless, for `inspect` and `--allow-missing`.
    pub shortfall: Option<Error>,
    /// Why the parts must not be deleted even if the set looks whole.
    pub deletion_refusal: Option<Error>,
    /// What may be wrong with the set although it can be merged.
    pub warnings: Vec<String>,
    /// How the merged file differs from the parts on purpose: land, outer ghost cells and dropped objects.
    pub notes: Vec<String>,
    /// The objects that a layout's rule leaves out.
    pub dropped: Vec<String>,
    pub budget: Budget,
}

impl Plan {
    pub fn new(parts: Vec<Part>, companion: Option<Part>, context: Context) -> Result<Self> {
        let (mut parts, roster) = roster::call(parts, context)?;
        parts.extend(companion);
        let (ranked, companion) = parts.split_at(roster.ranks.len());
        let set = Set {
            parts: ranked,
            objects: Holders::new(ranked),
            ranks: &roster.ranks,
            companion: companion.first(),
            output_name: context.output_name,
            options: context.options,
            selector: context.selector,
            read: context.read,
            known_pieces: Default::default(),
        };
        let recipe = context.convention.describe(&set)?;
        let mut tree = objects::unite(&parts, &recipe, context.selector)?;
        let mut placer = placed::Placer::new(&set, &parts, &recipe);
        let placed = placer.place_all(&mut tree)?;
        let domain = recipe.domain.as_ref().map(|blocks| placer.cover("the grid", blocks)).transpose()?;
        let exclusive = recipe.exclusive.as_ref().map(|blocks| placer.cover("the grid", blocks)).transpose()?;
        drop(set);
        let mut plan = Self {
            convention: context.convention.name(),
            ranks: roster.ranks.clone(),
            parts,
            tree,
            placed,
            domain,
            step: recipe.step.clone(),
            differing: BTreeMap::new(),
            proved: false,
            levels_matter: false,
            missing: Missing::default(),
            shortfall: None,
            deletion_refusal: None,
            warnings: Vec::new(),
            notes: Vec::new(),
            dropped: Vec::new(),
            budget: context.budget,
        };
        attributes::merge(&mut plan, &recipe, context.selector)?;
        completeness::judge(&mut plan, &roster, &recipe, exclusive.as_deref(), context)?;
        Ok(plan)
    }

    /// Why the set is not whole, unless that is allowed.
    pub fn refusal(&self, options: &Options) -> Option<Error> {
        self.shortfall.clone().filter(|_| !options.allow_missing)
    }

    /// What to try if two parts hold different values for one cell of a dataset.
    pub fn advice_on_conflict(&self, placed: &Placed) -> Option<String> {
        let path = self.path(placed);
        match placed.origin {
            Origin::Pieces { arrangement: Arrangement::Replicated, .. } => Some(format!(
                "the parts may be from different steps; if it is meant to differ, --per-rank {path} keeps every copy and --concat {path} joins them"
            )),
            Origin::Pieces { .. } => {
                Some("both parts own this cell; if it is a ghost in one of them, --ghost drops those layers".into())
            }
            _ => None,
        }
    }

    /// Whether the companion file stores cells where the parts' belong, and so is more than a view of them.
    pub fn companion_has_cells(&self) -> bool {
        let is_stored = |dataset: &Dataset| {
            matches!(dataset.storage, Storage::Contiguous(_) | Storage::Chunks(_) | Storage::UnlistedChunks)
                && !dataset.is_empty()
        };
        let cut = self.placed.iter().filter(|placed| !placed.is_replicated() && placed.coverage().is_some());
        let companion = self.parts.get(self.ranks.len());
        cut.filter_map(|placed| companion?.dataset(self.path(placed))).any(is_stored)
    }

    /// The parts that belong to a rank.
    pub fn ranked_parts(&self) -> &[Part] {
        &self.parts[..self.ranks.len()]
    }

    pub fn path(&self, placed: &Placed) -> &str {
        &self.tree.paths[placed.object]
    }

    /// The dataset as the merged file has it.
    pub fn dataset(&self, placed: &Placed) -> &Dataset {
        self.tree.objects[placed.object].dataset().unwrap_or_else(|| unreachable!("only datasets are placed"))
    }

    pub fn find(&self, path: &str) -> Option<&Placed> {
        let object = self.tree.paths.get_index_of(path)?;
        self.placed.binary_search_by_key(&object, |placed| placed.object).ok().map(|index| &self.placed[index])
    }

    /// The size of all cells, uncompressed.
    pub fn bytes(&self) -> u64 {
        self.tree.datasets().fold(0, |total, (_, dataset)| total.saturating_add(dataset.bytes()))
    }
}
