//! Proves that scanned parts make one set, and works out the merged file. Nothing here writes.

mod attributes;
mod blanks;
mod completeness;
mod coordinates;
mod coverage;
mod dimensions;
mod formats;
mod holes;
mod indices;
mod objects;
mod placed;
mod references;
mod remarks;
mod roster;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use coverage::Coverage;
pub use indices::Renumbering;
pub use objects::describe;
pub use placed::Placed;
use placed::RankRows;

use crate::base::error::{Error, Result};
use crate::base::names::Pattern;
use crate::base::options::Options;
use crate::base::report::Missing;
use crate::base::workers::{Budget, Workers};
use crate::convention::{Convention, Piece, ReadDataset, Recipe, Selector, Set};
use crate::model::{Dataset, Datatype, Holders, Part, Storage, Tree};

pub const MOST_PARTS: usize = 1 << 22;

/// What planning needs besides the parts.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub convention: &'a dyn Convention,
    pub options: &'a Options,
    pub selector: &'a Selector,
    pub pattern: Option<&'a Pattern>,
    pub output_name: &'a str,
    pub read: ReadDataset<'a>,
    pub workers: &'a Workers,
    pub budget: Budget,
    pub siblings: &'a Siblings,
}

/// What the other sets of a run say about this one.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Siblings {
    /// The most parts that any dump of the same series has.
    pub most_parts: usize,
    /// The parts of the newest dump of the series.
    pub parts_of_newest: Option<usize>,
    /// For particles that cannot prove themselves complete.
    pub field_of_step: Option<StepWitness>,
}

/// A field that the same run wrote at the same step.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct StepWitness {
    pub name: String,
    pub last_rank: u64,
    /// Whether it is proved complete, with a file from every rank.
    pub is_proved: bool,
}

/// A plan whose datasets are placed, before it is judged.
struct Draft<'a> {
    set: &'a Set<'a>,
    recipe: &'a Recipe,
    tree: Tree,
    placed: Vec<Placed>,
    domain: Option<Arc<Coverage>>,
    exclusive: Option<Arc<Coverage>>,
}

impl<'a> Draft<'a> {
    /// `parts` are those of the set and then its companion.
    fn new(set: &'a Set<'a>, parts: &'a [Part], recipe: &'a Recipe, rows: &'a RankRows) -> Result<Self> {
        let files = recipe.outline.as_ref().map_or(parts, |outline| std::slice::from_ref(&outline.file));
        let mut tree = objects::unite(files, recipe, set.selector)?;
        let mut resolver = placed::DatasetResolver::new(set, parts, recipe, rows);
        let mut placed = resolver.place_all(&mut tree)?;
        indices::renumber(recipe, parts, &tree, &mut placed)?;
        let [domain, exclusive] = [&recipe.evidence.domain, &recipe.evidence.exclusive]
            .map(|blocks| blocks.as_ref().map(|blocks| resolver.cover("the grid", blocks)).transpose());
        Ok(Self { set, recipe, tree, placed, domain: domain?, exclusive: exclusive? })
    }

    fn path(&self, placed: &Placed) -> &str {
        &self.tree.paths[placed.object]
    }

    fn find(&self, path: &str) -> Option<&Placed> {
        placed::find(&self.tree, &self.placed, path)
    }
}

pub struct Plan {
    pub convention: &'static str,
    /// In rank order, followed by the convention's companion file if it has one.
    pub parts: Vec<Part>,
    pub ranks: Vec<u64>,
    /// The merged file. Its format chooses the storage of the datasets.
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
    /// See [`Evidence::code_gives_no_proof`](crate::convention::Evidence::code_gives_no_proof).
    pub code_gives_no_proof: bool,
    /// Whether a few of the parts by themselves would be placed elsewhere.
    pub positions_need_all_parts: bool,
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
    /// By their index in the tree, the coordinate variables that are filled in on land, as they would be otherwise.
    pub unfilled_coordinates: crate::model::HashMap<usize, Vec<u8>>,
    advice_on_overlap: Option<&'static str>,
    pub budget: Budget,
}

impl Plan {
    pub fn new(parts: Vec<Part>, companion: Option<Part>, context: Context) -> Result<Self> {
        formats::check_alike(&parts)?;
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
            workers: context.workers,
            known_pieces: Default::default(),
        };
        let recipe = context.convention.describe(&set)?;
        let by_position = RankRows::by_position(ranked.len());
        let mut draft = Draft::new(&set, &parts, &recipe, &by_position)?;
        let completeness = completeness::assess(&draft, &roster, context)?;
        // Row i of an array by rank belongs to rank i, even if ranks before it are lost.
        let by_rank = RankRows::by_rank(&roster.ranks, &completeness.missing.ranks, completeness.first_rank);
        let rank_rows = by_rank.as_ref().filter(|_| context.options.allow_missing).unwrap_or(&by_position);
        if rank_rows.count != by_position.count {
            draft = Draft::new(&set, &parts, &recipe, rank_rows)?;
        }
        if completeness.shortfall.is_none() || context.options.allow_missing {
            for index in 0..draft.placed.len() {
                draft.placed[index].hole_fill =
                    holes::fill_for(&draft, &draft.placed[index], completeness.holes_are_land)?;
            }
        }
        let has_only_land = completeness.holes_are_land && completeness.shortfall.is_none();
        let on_land = if has_only_land { coordinates::fill_across_land(&mut draft)? } else { Default::default() };
        // What a lost part leaves of the variables need not fit together, and the loss is the better account.
        let is_refused = completeness.shortfall.is_some() && !context.options.allow_missing;
        let dimensions = dimensions::merge(&draft).or_else(|error| is_refused.then(Default::default).ok_or(error));
        draft.tree.dimensions = Arc::new(dimensions?);
        let attributes = attributes::merge(&draft, &parts, rank_rows)?;
        log::debug!(
            "{}: {} parts follow the convention {}; proved complete: {}",
            context.output_name,
            ranked.len(),
            context.convention.name(),
            completeness.is_proved && completeness.shortfall.is_none()
        );
        draft
            .placed
            .iter()
            .for_each(|placed| log::debug!("{} is placed as {:?}", draft.path(placed), placed.placement.kind()));
        let mut warnings = remarks::warnings(&draft, &completeness, &attributes.unexpected);
        let uncounted_records = formats::uncounted_records(ranked);
        warnings.extend(uncounted_records.iter().map(|error| error.message().to_owned()));
        let dropped = remarks::dropped(&draft);
        let notes = [remarks::notes(&draft, &completeness, &dropped), on_land.notes].concat();
        let Draft { mut tree, placed, domain, .. } = draft;
        tree.objects
            .iter_mut()
            .zip(attributes.by_object)
            .for_each(|(object, merged)| object.attributes = merged.into());
        drop(set);
        Ok(Self {
            convention: context.convention.name(),
            parts,
            ranks: roster.ranks,
            tree,
            placed,
            domain,
            step: recipe.step,
            differing: attributes.differing,
            proved: completeness.is_proved,
            code_gives_no_proof: recipe.evidence.code_gives_no_proof,
            positions_need_all_parts: recipe.evidence.positions_need_all_parts,
            missing: completeness.missing,
            shortfall: completeness.shortfall,
            deletion_refusal: completeness.deletion_refusal.or(uncounted_records),
            warnings,
            notes,
            dropped,
            unfilled_coordinates: on_land.unfilled,
            advice_on_overlap: recipe.advice_on_overlap,
            budget: context.budget,
        })
    }

    /// The plan for a tree that has further datasets after all of ours. They hold zeros.
    pub fn extended_to(mut self, tree: Tree) -> Self {
        let added = tree.objects.iter().enumerate().skip(self.tree.objects.len());
        self.placed.extend(added.filter_map(|(index, object)| Some(Placed::zeros(index, object.dataset()?))));
        Self { tree, ..self }
    }

    /// Why the set is not whole, unless that is allowed.
    pub fn refusal(&self, options: &Options) -> Option<Error> {
        self.shortfall.clone().filter(|_| !options.allow_missing)
    }

    /// What to try if two parts hold different values for one cell of a dataset.
    pub fn advice_on_conflict(&self, placed: &Placed) -> Option<String> {
        let path = self.path(placed);
        let (dimensions, is_scalar) = (&self.tree.dimensions, self.dataset(placed).shape.is_empty());
        if !placed.is_replicated() {
            let advice = self.advice_on_overlap.unwrap_or("are they from different runs or steps?");
            return placed.coverage().map(|_| format!("both parts own this cell; {advice}"));
        }
        let mut advice = String::from("the parts may be from different steps");
        if !dimensions.is_coordinate(path) {
            advice += &format!("; if it is meant to differ, --per-rank {path} keeps every copy");
            if !is_scalar && dimensions.of(path).is_empty() {
                advice += &format!(" and --concat {path} joins them");
            }
        }
        Some(advice)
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
        placed.dataset_in(&self.tree)
    }

    /// The dataset's type in the byte order of the parts.
    pub fn type_in_parts(&self, placed: &Placed) -> Arc<Datatype> {
        let datatype = &self.dataset(placed).datatype;
        if placed.reverses_bytes {
            Arc::new(datatype.with_byte_order(!datatype.is_big_endian()))
        } else {
            datatype.clone()
        }
    }

    /// The parts' datasets that it has cells from.
    pub fn sources(&self, placed: &Placed) -> Vec<&Dataset> {
        let sources = placed.sources(self.path(placed)).into_iter();
        sources.filter_map(|(part, path)| self.parts[part].dataset(path)).collect()
    }

    pub fn piece_dataset(&self, placed: &Placed, piece: &Piece) -> &Dataset {
        let source = self.parts[piece.part].dataset(piece.source_path(self.path(placed)));
        source.unwrap_or_else(|| unreachable!("placing checks every piece"))
    }

    pub fn find(&self, path: &str) -> Option<&Placed> {
        placed::find(&self.tree, &self.placed, path)
    }

    /// The size of all cells, uncompressed.
    pub fn bytes(&self) -> u64 {
        self.tree.datasets().fold(0, |total, (_, dataset)| total.saturating_add(dataset.bytes()))
    }
}
