//! Finds the sets whose parts lie in one folder per rank, as in `3/u.h5` or `Rank3/u_3.h5`.
//!
//! Numbered folders more often hold time steps or ensemble members. So they count as ranks only if the contents of
//! their files say so, or an earlier merge does.

use std::ops::Range;
use std::path::Path;

use itertools::Itertools;

use super::evidence::{self, samples};
use super::family::Family;
use crate::base::names::Name;
use crate::ops::provenance::Provenance;

/// A rank that is the number of a file's folder.
#[derive(Clone, Copy)]
pub struct FolderRank {
    /// The index among [`Name::file_numbers`] at which the file's own name repeats the rank.
    repeated_at: Option<usize>,
}

impl FolderRank {
    /// Every name in the family has a [`Name::folder_number`].
    pub fn find(family: &Family) -> Option<Self> {
        let choices = (0..family.names[0].file_numbers().len()).rev().map(Some).chain([None]);
        let mut choices = choices.map(|repeated_at| Self { repeated_at }).filter(|rank| rank.fits_names(family.names));
        // An earlier merge is looked for last, since another job may finish it and delete the parts at any time.
        choices.find(|rank| rank.shows_in_contents(family) || rank.was_merged(family))
    }

    /// Where the name shows its rank.
    pub fn places(self, name: &Name) -> Vec<Range<usize>> {
        name.folder_number().into_iter().chain(self.repeated_at.map(|at| name.file_numbers()[at].clone())).collect()
    }

    fn fits_names(self, names: &[Name]) -> bool {
        let first = &names[0];
        let evident_rank = first.evident_rank().filter(|_| !first.may_be_nested_grid());
        evident_rank.is_none_or(|rank| self.places(first).contains(&rank))
            && names.iter().all(|name| self.places(name).iter().map(|place| name.value(place)).all_equal())
    }

    /// Whether files in different folders are different ranks, and files in one folder are not.
    fn shows_in_contents(self, family: &Family) -> bool {
        let shows_ranks = |places: &dyn Fn(&Name) -> Vec<Range<usize>>| {
            let pairs = evidence::sample_pairs(family.names, |name| name.replacing(&places(name), "\0"));
            evidence::any_pair_shows_ranks(&pairs, family.session)
        };
        let mut in_file_name = 0..family.names[0].file_numbers().len();
        shows_ranks(&|name| self.places(name))
            && !in_file_name.any(|at| shows_ranks(&|name| name.file_numbers()[at..=at].to_vec()))
    }

    fn was_merged(self, family: &Family) -> bool {
        samples(family.names).any(|name| {
            let output = (family.output_path)(&name.without_rank(&self.places(name)));
            let Ok(Some(record)) = Provenance::read(output) else { return false };
            // The record names each part from the folder that holds them all, as in `3/u.h5`.
            let mut in_folders = record.parts.iter().filter(|part| part.name.contains('/'));
            in_folders.any(|part| Path::new(&name.text).ends_with(&part.name))
        })
    }
}
