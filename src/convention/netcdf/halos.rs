//! The halos of NEMO's subdomains. NEMO 4.0 declares one wherever a subdomain has a neighbour, which is not quite
//! where its points belong to another subdomain.

use std::ops::Range;

use super::decomposition::Span;
use crate::convention::Axis;
use crate::model::HashSet;

/// A subdomain's points along one axis of the global grid, from 0.
#[derive(Clone)]
pub struct Subdomain {
    /// In a padded subdomain, these may reach beyond the grid.
    pub stored: Range<i64>,
    pub owned: Range<i64>,
    pub total: i64,
}

impl Subdomain {
    pub fn has_halo(&self) -> bool {
        self.stored != self.owned
    }

    pub fn span(&self) -> Span {
        let Self { stored, owned, total } = self;
        let ghosts = [owned.start - stored.start, stored.end - owned.end];
        Span {
            axis: Axis::Split { offset: owned.start, ghosts, total: Some(*total) },
            length: stored.end - stored.start,
        }
    }
}

/// Corrects the halos of all subdomains along one axis. In NEMO 4.0 they are one point wide.
pub fn correct(extents: &mut [Subdomain]) {
    drop_halos_beside_land(extents);
    keep_periodic_edges(extents);
}

/// A subdomain claims its halo as its own where the neighbour is left out as land. At the corners, those points belong
/// to other subdomains. The rest of its row or column of subdomains shows where the true boundary lies.
fn drop_halos_beside_land(extents: &mut [Subdomain]) {
    let ends: HashSet<i64> = extents.iter().map(|extent| extent.owned.end).collect();
    for Subdomain { stored, owned, .. } in extents.iter_mut() {
        // The subdomains before it may have claimed a halo too.
        let is_overlapped =
            (1..=2).any(|width| owned.start + width < owned.end && ends.contains(&(owned.start + width)));
        if owned.start == stored.start && owned.start > 0 && !ends.contains(&owned.start) && is_overlapped {
            owned.start += 1;
        }
    }
    let starts: HashSet<i64> = extents.iter().map(|extent| extent.owned.start).collect();
    for Subdomain { owned, .. } in extents {
        if !starts.contains(&owned.end) && owned.end - 1 > owned.start && starts.contains(&(owned.end - 1)) {
            owned.end -= 1;
        }
    }
}

/// On a periodic axis the first and last points of the grid are declared as halos, and no subdomain claims them.
fn keep_periodic_edges(extents: &mut [Subdomain]) {
    let is_first_claimed = extents.iter().any(|extent| extent.owned == (0..1));
    let is_last_claimed = extents.iter().any(|extent| extent.owned == (extent.total - 1..extent.total));
    for Subdomain { stored, owned, total } in extents {
        if stored.start == 0 && owned.start == 1 && !is_first_claimed {
            owned.start = 0;
        }
        if stored.end >= *total && owned.end == *total - 1 && !is_last_claimed {
            owned.end = *total;
        }
    }
}
