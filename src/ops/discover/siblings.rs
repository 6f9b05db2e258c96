//! Tells each set what the other sets of its run say about it.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::FoundSet;
use crate::base::error::Result;
use crate::base::names::{self, Name};
use crate::base::progress;
use crate::base::team::Team;
use crate::convention;
use crate::format::scan;
use crate::model::HashMap;
use crate::ops::provenance::Provenance;
use crate::ops::session::Session;
use crate::plan::{Siblings, StepWitness};

/// One dump of a run: a set of parts, or a merged file whose parts are gone.
struct Sibling<'a> {
    output: &'a Path,
    parts: &'a [PathBuf],
    count: usize,
}

/// `merged` are the outputs whose parts are gone.
pub fn compare(sets: &mut [FoundSet], merged: &[(PathBuf, Provenance)], session: &Session) -> Result<()> {
    let of_sets = sets.iter().map(|set| Sibling { output: &set.output, parts: &set.parts, count: set.parts.len() });
    let of_outputs = merged.iter().map(|(output, record)| Sibling { output, parts: &[], count: record.count() });
    let dumps = of_sets.chain(of_outputs).collect_vec();

    let series = dumps.iter().into_grouping_map_by(|dump| series_key(dump.output));
    let most_and_newest = series.aggregate(|known: Option<(usize, &Sibling)>, _, dump| {
        let (most, newest) = known.unwrap_or((0, dump));
        Some((most.max(dump.count), std::cmp::max_by_key(newest, dump, |dump| names::natural_order(dump.output))))
    });
    let by_step = dumps.iter().into_group_map_by(|dump| step_key(dump.output));
    let mut fields = HashMap::default();
    let mut findings = Vec::new();
    for dump in &dumps[..sets.len()] {
        progress::check(session.progress)?;
        let (most_parts, newest) = most_and_newest[&series_key(dump.output)];
        let field_of_step = field_of_step(dump, &by_step[&step_key(dump.output)], &mut fields, session);
        let siblings = Siblings { most_parts, parts_of_newest: Some(newest.count), field_of_step };
        let is_later = newest.output != dump.output;
        let files = newest.parts.first().map(PathBuf::as_path).into_iter().chain([newest.output]);
        findings.push((siblings, files.filter(|_| is_later).map(Path::to_owned).collect()));
    }
    sets.iter_mut().zip(findings).for_each(|(set, found)| (set.siblings, set.newest_of_series) = found);
    Ok(())
}

/// Dumps are of one series if their paths differ only in numbers.
fn series_key(output: &Path) -> String {
    Name::new(output).series()
}

/// The words of a name such as `base_object_10.h5`.
fn words(output: &Path) -> Vec<String> {
    names::file_name(output).split('_').map(str::to_owned).collect()
}

/// What the files that one run writes at one step have in common: their folder, and the first and last word.
pub fn step_key(output: &Path) -> (&Path, String, String) {
    let words = words(output);
    (names::folder_of(output), words[0].clone(), words[words.len() - 1].clone())
}

/// What is known of the dumps that have been looked at: the step and the ranks of each that is a field.
type Fields<'a> = HashMap<&'a Path, Option<(Option<String>, StepWitness)>>;

/// VizSchema writes each species of particles to files of its own, which state neither a count nor a size. Their
/// witness is the field with the most ranks, among those whose names are most like theirs.
fn field_of_step<'a>(
    dump: &Sibling,
    others: &[&Sibling<'a>],
    fields: &mut Fields<'a>,
    session: &Session,
) -> Option<StepWitness> {
    if others.len() < 2 || session.options.expect_parts.is_some() {
        return None;
    }
    let step = convention::step_of_vizschema_particles(&scan::one(dump.parts.first()?).ok()?)?;
    let own_words = words(dump.output);
    let likeness = |other: &Sibling| words(other.output).iter().zip(&own_words).take_while(|(a, b)| a == b).count();
    let others = others.iter().filter(|other| other.output != dump.output);
    others.sorted_by_key(|other| std::cmp::Reverse((likeness(other), other.count))).find_map(|other| {
        let (their_step, witness) = fields.entry(other.output).or_insert_with(|| as_field(other, session)).clone()?;
        (their_step.as_ref() == Some(&step)).then_some(witness)
    })
}

fn as_field(dump: &Sibling, session: &Session) -> Option<(Option<String>, StepWitness)> {
    let name = names::file_name(dump.output);
    let witness = |ranks: &[u64], is_whole: bool| {
        let last_rank = *ranks.last()?;
        // A code that leaves out idle ranks might have left out the last one too.
        let is_proved = is_whole && last_rank - ranks[0] + 1 == ranks.len() as u64;
        Some(StepWitness { name: name.clone(), last_rank, is_proved })
    };
    let is_field = |path: &Path| scan::one(path).is_ok_and(|file| convention::holds_vizschema_field(&file));
    // The merged file knows the whole set, even if its parts are being deleted just now.
    if let Ok(Some(record)) = Provenance::read(dump.output)
        && record.count() >= dump.count
    {
        let ranks = record.parts.iter().filter_map(|part| part.rank).collect_vec();
        let is_whole = record.proved_complete && record.missing.reason.is_none();
        return Some((record.step, witness(&ranks, is_whole).filter(|_| is_field(dump.output))?));
    }
    dump.parts.first().filter(|first| is_field(first))?;
    let plan = session.plan(dump.parts, &name, &Siblings::default(), Team::default()).ok()?;
    Some((plan.step.clone(), witness(&plan.ranks, plan.proved && plan.shortfall.is_none())?))
}
