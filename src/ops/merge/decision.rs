//! Decides whether a set's parts may be deleted once their output is verified. Nothing here touches a file.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::engine::verify::Scope;

/// Why a set that may still grow is not deleted or replaced, and what to do about it.
pub const MAY_GROW: &str = "the simulation may still add records to this set; --finished says that it has ended";

/// All that bears on the deletion of one set.
#[derive(Clone, Copy)]
pub struct DeletionFacts<'a> {
    pub output: &'a Path,
    pub scope: Scope,
    /// Whether the parts that are here now are proved to be a whole set.
    pub is_proved_by_plan: bool,
    /// Whether the set was proved whole when an existing output was merged, or is now by `--expect-parts`.
    pub is_proved_by_record: bool,
    /// Whether the code never states a count or a size in such files.
    pub code_gives_no_proof: bool,
    /// See [`Plan::deletion_refusal`](crate::plan::Plan::deletion_refusal).
    pub refusal: Option<&'a Error>,
    pub may_grow: bool,
    /// Which other file needs a part, in words.
    pub need: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decision {
    Delete,
    /// The set is merged and the command succeeds, but the parts stay for this reason.
    Keep(String),
}

/// An error means that the set fails, before anything is written.
pub fn decide(facts: DeletionFacts) -> Result<Decision> {
    // Some files, such as iceberg trajectories, never state how many parts there are. Refusing them would make the
    // job fail after every run, even a complete one.
    if facts.code_gives_no_proof && facts.scope == Scope::Whole && !facts.is_proved_by_plan {
        let reason = "the parts are kept, since such files state no count; --expect-parts N lets them be deleted";
        return Ok(Decision::Keep(reason.into()));
    }
    // The plan of a few remaining parts says nothing about the whole set.
    let (is_proved, refusal, may_grow) = match facts.scope {
        Scope::Whole => (facts.is_proved_by_plan || facts.is_proved_by_record, facts.refusal, facts.may_grow),
        Scope::Remains { was_verified: false } => (facts.is_proved_by_record, None, facts.may_grow),
        // The deletion of the whole set has begun, so it was found complete and finished.
        Scope::Remains { was_verified: true } => (true, None, false),
    };
    if let Some(refusal) = refusal {
        return Err(refusal.clone());
    }
    if !is_proved {
        let name = facts.output.display();
        let message = format!("{name} cannot be proved complete: its parts state neither a count nor a global size");
        return Err(Error::incomplete(message).hint("--delete-inputs then needs --expect-parts N"));
    }
    let reason = if may_grow { Some(MAY_GROW) } else { facts.need };
    Ok(reason.map_or(Decision::Delete, |reason| Decision::Keep(format!("the parts are kept, since {reason}"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_deleted_only_if_proved_whole_finished_and_not_needed() {
        let refusal = Error::incomplete("no rank is stated");
        let sound = DeletionFacts {
            output: Path::new("0.h5"),
            scope: Scope::Whole,
            is_proved_by_plan: true,
            is_proved_by_record: false,
            code_gives_no_proof: false,
            refusal: None,
            may_grow: false,
            need: None,
        };
        let unproved = DeletionFacts { is_proved_by_plan: false, ..sound };
        let remains =
            DeletionFacts { scope: Scope::Remains { was_verified: false }, is_proved_by_record: true, ..unproved };
        let begun = DeletionFacts { scope: Scope::Remains { was_verified: true }, ..unproved };
        let (refusal, need) = (Some(&refusal), Some("view.h5 needs 0.h5.1"));
        let cases = [
            (sound, "delete", ""),
            (unproved, "refuse", "cannot be proved complete"),
            (DeletionFacts { is_proved_by_record: true, ..unproved }, "delete", ""),
            (DeletionFacts { code_gives_no_proof: true, ..unproved }, "keep", "--expect-parts"),
            (DeletionFacts { code_gives_no_proof: true, ..sound }, "delete", ""),
            (DeletionFacts { refusal, ..sound }, "refuse", "no rank is stated"),
            (DeletionFacts { refusal, is_proved_by_record: true, ..sound }, "refuse", "no rank is stated"),
            (DeletionFacts { may_grow: true, ..sound }, "keep", "--finished"),
            (DeletionFacts { may_grow: true, ..unproved }, "refuse", "cannot be proved complete"),
            (DeletionFacts { need, ..sound }, "keep", "view.h5"),
            (remains, "delete", ""),
            (DeletionFacts { refusal, ..remains }, "delete", ""),
            (
                DeletionFacts { is_proved_by_plan: true, is_proved_by_record: false, ..remains },
                "refuse",
                "cannot be proved",
            ),
            (DeletionFacts { may_grow: true, ..remains }, "keep", "--finished"),
            (DeletionFacts { need, ..remains }, "keep", "view.h5"),
            (DeletionFacts { refusal, may_grow: true, ..begun }, "delete", ""),
            (DeletionFacts { need, ..begun }, "keep", "view.h5"),
        ];
        for (row, (facts, expected, words)) in cases.into_iter().enumerate() {
            let (decision, reason) = match decide(facts) {
                Ok(Decision::Delete) => ("delete", String::new()),
                Ok(Decision::Keep(reason)) => ("keep", reason),
                Err(error) => ("refuse", error.to_string()),
            };
            assert!(decision == expected && reason.contains(words), "row {row}: {decision} {reason}");
        }
    }
}
