//! Finds a part that lacks something which it should have, as a rank that stopped early leaves it.

use itertools::Itertools;

use super::tables;
use crate::convention::Set;
use crate::model::{HashMap, Kind, Object, Part, path};
use crate::plan::Draft;

#[derive(Default)]
pub struct Damage {
    /// The part's index.
    pub part: usize,
    pub clause: String,
}

impl Damage {
    fn lacking(set: &Set, part: usize, path: &str) -> Self {
        Self { part, clause: format!("{path} is missing from {}", set.parts[part]) }
    }
}

pub fn find(draft: &Draft) -> Option<Damage> {
    let set = draft.set;
    let lost_column = || {
        tables::lost_column(draft)
            .or_else(|| lost_row_by_rank(draft))
            .map(|(part, path)| Damage::lacking(set, part, path))
    };
    if draft.recipe.evidence.checks_own_datasets {
        return lost_column();
    }
    blank_part(set).or_else(|| lost_step(draft)).or_else(lost_column)
}

/// A rank with nothing to write still states its attributes. netCDF adds hidden ones to every file.
fn blank_part(set: &Set) -> Option<Damage> {
    let is_blank = |part: &Part| {
        let mut attributes = part.objects.iter().flat_map(|object| object.attributes.iter());
        part.datasets().next().is_none() && attributes.all(|attribute| attribute.name.starts_with('_'))
    };
    let part = set.parts.iter().position(is_blank)?;
    Some(Damage { part, clause: format!("{} is blank: it has no dataset and no attribute", set.parts[part]) })
}

/// An array by rank would show a rank that lacks the dataset as a zero.
fn lost_row_by_rank<'a>(draft: &'a Draft) -> Option<(usize, &'a str)> {
    draft.placed.iter().filter(|placed| placed.is_stacked()).find_map(|placed| {
        let coverage = placed.coverage().filter(|coverage| !coverage.pieces.is_empty())?;
        let part = (0..draft.set.parts.len()).find(|&part| coverage.piece_of(part).is_none())?;
        Some((part, draft.path(placed)))
    })
}

/// A rank may omit rows that it does not have, but it writes the group of every step.
fn lost_step(draft: &Draft) -> Option<Damage> {
    let set = draft.set;
    let with_rows = draft.placed.iter().filter(|placed| placed.is_joined());
    let groups = with_rows.flat_map(|placed| path::ancestors(draft.path(placed)).skip(1)).unique();
    let partial = groups.filter(|group| set.objects.of(group).count() < set.parts.len());
    let mut series = HashMap::default();
    let mut is_numbered_step = |group| {
        let parent = path::parent(group).unwrap_or("/");
        path::name(group).parse::<u64>().is_ok()
            && *series.entry(parent).or_insert_with(|| is_series_cut_short(set, parent))
    };
    partial.filter(|&group| is_named_step(set, group) || is_numbered_step(group)).find_map(|group| {
        let part = set.parts.iter().position(|part| part.object(group).is_none())?;
        Some(Damage::lacking(set, part, group))
    })
}

/// Whether a group states a time, or is named like a step.
fn is_named_step(set: &Set, group: &str) -> bool {
    let states_time = |object: &Object| {
        object.attributes.iter().any(|attribute| path::STEP_WORDS.contains(&attribute.name.to_lowercase().as_str()))
    };
    set.objects.of(group).any(|(_, object)| matches!(object.kind, Kind::Group { .. }) && states_time(object))
        || path::is_named_like_a_step(group)
}

/// Whether the numbered members of a group are, in every part, the first few of all, as the steps of a run are.
fn is_series_cut_short(set: &Set, parent: &str) -> bool {
    let numbers = |part: &Part| {
        let members = part.paths.iter().filter(|member| path::parent(member) == Some(parent));
        members.filter_map(|member| path::name(member).parse::<u64>().ok()).sorted().collect_vec()
    };
    let mut longest = Vec::new();
    set.parts.iter().map(numbers).all(|own| {
        let agrees = !own.is_empty() && own.iter().zip(&longest).all(|(a, b)| a == b);
        if own.len() > longest.len() {
            longest = own;
        }
        agrees
    })
}
