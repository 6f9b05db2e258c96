//! Puts the parts in rank order, and refuses a rank that is there twice or beyond the count.

use itertools::Itertools;

use super::Context;
use crate::base::error::{Error, Result};
use crate::base::names::{self, Numbering};
use crate::convention::Identity;
use crate::model::Part;

pub struct Roster {
    /// Ascending. Where neither the parts nor their names give ranks, positions.
    pub ranks: Vec<u64>,
    pub source: RankSource,
    /// How many parts the parts say that there are.
    pub stated_count: Option<u64>,
    /// How the parts' names show their ranks.
    pub numbering: Option<Numbering>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RankSource {
    Contents,
    Names,
    #[default]
    Unknown,
}

pub fn call(mut parts: Vec<Part>, context: Context) -> Result<(Vec<Part>, Roster)> {
    parts.sort_by_cached_key(|part| names::natural_order(&part.path));
    let identities: Vec<Identity> =
        parts.iter().map(|part| context.convention.identify(part, context.read)).try_collect()?;
    let numbering = Numbering::find(&parts.iter().map(|part| part.path.as_path()).collect_vec(), context.pattern);
    let (source, ranks): (_, Vec<u64>) =
        match (identities.iter().position(|identity| identity.rank.is_some()), &numbering) {
            (Some(first), _) => {
                let rank = |(part, identity): (&Part, &Identity)| match identity.rank {
                    Some(rank) => u64::try_from(rank).map_err(|_| part.fault(format_args!("its rank is {rank}"))),
                    None => Err(part
                        .fault(format_args!("it states no rank, but {} does", parts[first]))
                        .hint("is it from another run?")),
                };
                (RankSource::Contents, parts.iter().zip(&identities).map(rank).try_collect()?)
            }
            (None, Some(numbering)) => (RankSource::Names, numbering.ranks.clone()),
            (None, None) => (RankSource::Unknown, (0..parts.len() as u64).collect()),
        };
    let stated = stated_count(&parts, &identities)?;
    let numbering = numbering.filter(|numbering| numbering.ranks == ranks);
    let (ranks, parts): (Vec<u64>, Vec<Part>) = ranks.into_iter().zip(parts).sorted_by_key(|(rank, _)| *rank).unzip();
    check_distinct(&parts, &ranks)?;

    let (found, last) = (parts.len() as u64, ranks[ranks.len() - 1]);
    let expected = context.options.expect_parts;
    if let Some(expected) = expected.filter(|&expected| found > expected) {
        return Err(Error::inconsistent(format_args!(
            "{} has {found} parts, but --expect-parts is {expected}",
            context.output_name
        )));
    }
    let first = super::completeness::first_rank(&ranks, stated, false);
    if let Some(count) =
        stated.filter(|&count| found > count || source == RankSource::Contents && last >= first + count)
    {
        let part = &parts[parts.len() - 1];
        return Err(part
            .fault(format_args!("it would be rank {last} of a set that has only {count} parts"))
            .hint("is it a copy, or left from another run?"));
    }
    Ok((parts, Roster { ranks, source, stated_count: stated, numbering }))
}

fn stated_count(parts: &[Part], identities: &[Identity]) -> Result<Option<u64>> {
    let mut counts = parts.iter().zip(identities).filter_map(|(part, identity)| Some((part, identity.count?)));
    let Some((first, count)) = counts.next() else { return Ok(None) };
    if let Some((part, other)) = counts.find(|(_, other)| *other != count) {
        return Err(part.conflict("the number of parts", other, first, count).hint("is one of them from another run?"));
    }
    if count < 1 {
        Err(first.fault(format_args!("it says that the set has {count} parts")))
    } else {
        Ok(Some(count as u64))
    }
}

fn check_distinct(parts: &[Part], ranks: &[u64]) -> Result<()> {
    let by_file = parts.iter().sorted_by_key(|part| (part.stamp.inode, part.stamp.changed));
    if let Some((first, second)) = by_file.tuple_windows().find(|(a, b)| a.stamp == b.stamp) {
        return Err(second.fault(format_args!("it is a duplicate: the same file as {first}")));
    }
    match ranks.iter().tuple_windows().position(|(a, b)| a == b) {
        Some(at) => {
            Err(parts[at + 1].fault(format_args!("it is a duplicate: {} is rank {} too", parts[at], ranks[at])))
        }
        None => Ok(()),
    }
}
