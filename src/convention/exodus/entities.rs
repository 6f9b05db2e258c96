//! Matches the blocks and the sets of the parts by their ids, and orders the members of each set.

use std::sync::Arc;

use itertools::Itertools;

use super::database::{Database, PartVariable};
use super::schema::Family;
use crate::base::error::Result;
use crate::convention::IdIndex;
use crate::convention::ids::column;
use crate::model::{HashMap, IndexMap};

/// A block or a set, before its members are ordered.
pub struct Found {
    pub id: i64,
    /// The parts that list it, in rank order.
    pub shares: Vec<Members>,
}

/// What one part has of an entity.
#[derive(Clone, Copy)]
pub struct Members {
    pub part: usize,
    /// In the part's tables, from 1.
    pub position: usize,
    pub members: u64,
}

pub struct Entity {
    pub shares: Vec<Members>,
    pub members: Arc<IdIndex>,
    pub factors: Arc<IdIndex>,
}

/// The entities of one family, in the order of the merged file.
pub struct Entities {
    pub family: &'static Family,
    pub list: Vec<Entity>,
    /// What the family's indices point into.
    pub target: Arc<IdIndex>,
    /// From a part and a position in it to an index into the list.
    by_position: HashMap<(usize, usize), usize>,
}

impl Entities {
    pub fn new(family: &'static Family, list: Vec<Entity>, target: &Arc<IdIndex>) -> Self {
        let positions = list
            .iter()
            .enumerate()
            .flat_map(|(index, entity)| entity.shares.iter().map(move |share| ((share.part, share.position), index)));
        Self { family, by_position: positions.collect(), list, target: target.clone() }
    }

    /// The index in the list of what a part has at a position.
    pub fn index_of(&self, part: usize, position: usize) -> Option<usize> {
        self.by_position.get(&(part, position)).copied()
    }

    /// Each node once, in ascending order.
    pub fn node_sets(database: &Database, family: &'static Family, nodes: &Arc<IdIndex>) -> Result<Self> {
        let entity = |Found { id, shares }| {
            let sources: Vec<PartVariable> = index_sources(database, family, id, &shares).try_collect()?;
            let members = database.read_all(&sources, |&PartVariable { index, part, path, dataset }, array| {
                let places = nodes.places_of(index);
                let node = |local: i128| Some(places.get(usize::try_from(local - 1).ok()?)?.row());
                let members = column(part, path, &array, dataset.whole().cells(), node);
                Ok((index, members.map_err(|error| error.hint(format_args!("the part has {} nodes", places.len())))?))
            })?;
            let members = Arc::new(IdIndex::of_ids(family.noun, members));
            Ok(Entity { shares, factors: members.clone(), members })
        };
        let list: Result<_> = find(database, family)?.into_iter().sorted_by_key(|set| set.id).map(entity).collect();
        Ok(Self::new(family, list?, nodes))
    }

    /// Sides and elements belong to one rank each, so they are joined in rank order.
    pub fn element_sets(database: &Database, family: &'static Family, elements: &Arc<IdIndex>) -> Result<Self> {
        let entity = |Found { id, shares }| {
            index_sources(database, family, id, &shares).try_for_each(|source| source.map(drop))?;
            let stem = family.factors.unwrap_or_default();
            let factors = |share: &Members| database.length(share.part, &format!("{stem}{}", share.position));
            let bare = shares.iter().find(|share| share.members > 0 && factors(share) == 0);
            if let Some((bare, other)) = bare.zip(shares.iter().find(|share| factors(share) > 0)) {
                let (parts, what) = (database.set.parts, format!("the number of factors of {} {id}", family.noun));
                return Err(parts[bare.part].conflict(what, 0, &parts[other.part], factors(other)));
            }
            let members = in_rank_order(family.noun, shares.iter().map(|share| (share.part, share.members)));
            let factors = in_rank_order(family.noun, shares.iter().map(|share| (share.part, factors(share))));
            Ok(Entity { shares, members, factors })
        };
        let list: Result<_> = find(database, family)?.into_iter().sorted_by_key(|set| set.id).map(entity).collect();
        Ok(Self::new(family, list?, elements))
    }
}

/// The entities of a family, in the order in which the parts first list them.
pub fn find(database: &Database, family: &Family) -> Result<Vec<Found>> {
    let parts = database.set.parts;
    let listing = (0..parts.len()).filter(|&part| database.length(part, family.count) > 0);
    let lacks_ids = |part: usize| parts[part].fault(format_args!("{} is missing", database.path(family.ids)));
    let sources: Vec<PartVariable> =
        listing.map(|part| database.source(part, family.ids).ok_or_else(|| lacks_ids(part))).try_collect()?;
    let mut found: IndexMap<i64, Vec<Members>> = IndexMap::default();
    database.read_each(&sources, |&PartVariable { index, part, path, .. }, array| {
        let ids = column(part, path, &array, database.length(index, family.count), |id| i64::try_from(id).ok())?;
        for (position, id) in (1..).zip(ids) {
            let members = database.length(index, &format!("{}{position}", family.members));
            // The library gives this id to a position that a rank has reserved and not used.
            if id == -1 && members == 0 {
                continue;
            }
            let shares = found.entry(id).or_default();
            match shares.pop_if(|twin| twin.part == index) {
                Some(twin) if twin.members > 0 && members > 0 => {
                    return Err(part.fault(format_args!("it has two {}s with the id {id}", family.noun)));
                }
                Some(twin) if members == 0 => shares.push(twin),
                _ => shares.push(Members { part: index, position, members }),
            }
        }
        Ok(())
    })?;
    Ok(found.into_iter().map(|(id, shares)| Found { id, shares }).collect())
}

/// The entity's variable of indices, in each part that has members of it.
pub fn index_sources<'a>(
    database: &Database<'a>,
    family: &Family,
    id: i64,
    shares: &[Members],
) -> impl Iterator<Item = Result<PartVariable<'a>>> {
    shares.iter().filter(|share| share.members > 0).map(move |share| {
        let (name, part) = (format!("{}{}", family.indices, share.position), &database.set.parts[share.part]);
        let missing = || part.fault(format_args!("{} {id} has members, but {name} is missing", family.noun));
        database.source(share.part, &name).ok_or_else(missing)
    })
}

/// Joins so many rows of each part.
pub fn in_rank_order(name: &str, counts: impl Iterator<Item = (usize, u64)>) -> Arc<IdIndex> {
    let mut end = 0;
    let rows = counts.map(|(part, count)| {
        end += count;
        (part, (end - count..end).collect())
    });
    Arc::new(IdIndex::of_ids(name, rows.collect()))
}
