//! Chooses which sets of a run are merged side by side, and which one at a time.

use itertools::Itertools;

use super::hard_links;
use super::set::{SetMerge, Surroundings};
use crate::base::error::{ErrorKind, Result};
use crate::base::report::Outcome;
use crate::base::staging;
use crate::base::team::{Phase, Team};
use crate::ops::discover::FoundSet;
use crate::ops::session::Session;

/// A set below this size is over before several threads could share it well.
const SMALL_SET: u64 = 64 << 20;
/// Small sets spend much of their time waiting for their syncs.
const SETS_SYNCING_AT_ONCE: usize = 8;

/// The outcomes of all sets, in the order of their names.
pub fn merge_sets(
    sets: &[FoundSet],
    surroundings: &Surroundings,
    session: &Session,
    team: Team,
) -> Result<Vec<Outcome>> {
    let run = WholeRun { sets, surroundings };
    let mut outcomes = vec![None; sets.len()];
    if team.size() == 1 || sets.iter().filter(|set| !set.parts.is_empty()).count() >= 2 * team.size() {
        let order = (0..sets.len()).sorted_by_key(|&index| sets[index].parts.is_empty());
        let mine = order.skip(team.member()).step_by(team.size()).collect_vec();
        for (index, outcome) in team.collect(Phase::Sets, || run.merge_share(&mine, session, team.size()))? {
            outcomes[index] = Some(outcome);
        }
    }
    // The whole team takes the other sets one at a time.
    let finish = |(set, outcome): (&FoundSet, Option<Outcome>)| {
        outcome.unwrap_or_else(|| {
            let outcome = run.merge(set, session, team);
            session.progress.finished(&outcome);
            outcome
        })
    };
    Ok(sets.iter().zip(outcomes).map(finish).collect())
}

struct WholeRun<'a> {
    sets: &'a [FoundSet],
    surroundings: &'a Surroundings,
}

impl WholeRun<'_> {
    /// Runs a member's small sets side by side with a thread each. If there are other members, it then runs its large
    /// sets in turn with all its threads. Returns the sets that are done, by their indices.
    fn merge_share(&self, mine: &[usize], session: &Session, members: usize) -> Result<Vec<(usize, Outcome)>> {
        let (workers, options) = (&session.workers, session.options);
        let sizes = workers.for_files(mine, |&index| Ok(estimated_size(&self.sets[index])))?;
        let syncing = if options.no_sync { 1 } else { SETS_SYNCING_AT_ONCE };
        let most = workers.threads().max(workers.threads_hiding(syncing));
        let most = most.min(workers.descriptors / 16).min((workers.memory / (8 << 20)) as usize).max(1);
        let is_small = |size: u64| size < SMALL_SET && mine.len() >= 2 * workers.cores;
        let must_wait = workers.for_files(&mine.iter().zip(&sizes).collect_vec(), |&(&index, &size)| {
            let at_once = members * if is_small(size) { most } else { 1 };
            Ok(options.delete_inputs && must_be_alone(&self.sets[index], size.saturating_mul(at_once as u64)))
        })?;
        let (mut small, mut large) = (Vec::new(), Vec::new());
        for (&index, size, must_wait) in itertools::izip!(mine, sizes, must_wait) {
            match (must_wait, is_small(size)) {
                (false, true) => small.push(index),
                (false, false) if members > 1 => large.push(index),
                _ => {}
            }
        }
        let at_once = most.min(small.len().max(1));
        let mut narrow = session.clone();
        narrow.workers = if at_once > 1 { workers.one_of(at_once) } else { workers.clone() };
        let merge = |index: usize, session: &Session| {
            let outcome = self.merge(&self.sets[index], session, Team::default());
            // Sets that run together may exceed a quota, which the free space does not show. Each gets a turn alone.
            let is_unwritten = outcome.result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Output);
            if is_unwritten && options.delete_inputs && at_once * members > 1 {
                return None;
            }
            session.progress.finished(&outcome);
            Some((index, outcome))
        };
        let small = workers.map(at_once, &small, |&index| Ok(merge(index, &narrow)))?;
        Ok(small.into_iter().chain(large.into_iter().map(|index| merge(index, session))).flatten().collect())
    }

    fn merge(&self, set: &FoundSet, session: &Session, team: Team) -> Outcome {
        let result = team.guarded(|| SetMerge { set, surroundings: self.surroundings, session, team }.merge());
        Outcome { output: set.output.clone(), result }
    }
}

fn estimated_size(set: &FoundSet) -> u64 {
    let first = set.parts.first().and_then(|part| part.metadata().ok());
    first.map_or(0, |file| file.len()).saturating_mul(set.parts.len() as u64)
}

/// Whether a set that is to be deleted must not run beside others. Deleting a hard link disturbs the merge of the
/// file's other names. And if `space` is not free, each set must give its parts back before the next is written.
fn must_be_alone(set: &FoundSet, space: u64) -> bool {
    set.parts.first().is_some_and(|first| {
        hard_links::count(first) > 1 || staging::free_space_for(&set.output).is_some_and(|free| free < space)
    })
}
