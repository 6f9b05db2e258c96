//! Gives each dataset of a set its placement, reading the marks that many datasets inherit only once.

use std::cell::OnceCell;
use std::sync::Arc;

use itertools::Itertools;

use super::blocks::{self, StatedBlock};
use super::lookup::{Lookup, ReadBefore, Site, depth};
use super::marks::Mark;
use crate::base::error::{Error, Result};
use crate::convention::layout::{GHOST_FLAGS, GLOBAL_IDS, Layout, Location, OWNER_RANKS, Rule};
use crate::convention::{Axes, Placement, PlacementKind, RowCount, Set};
use crate::model::{Dataset, HashMap, HashSet, Kind, Object, path};

pub struct RulePlacer<'a> {
    set: &'a Set<'a>,
    layout: &'a Layout,
    pub read_before: &'a [ReadBefore],
    /// The objects that bear an inheritable attribute in any part.
    marked: HashSet<&'a str>,
    /// The latest scope of each rule. Datasets come group by group, so one is enough.
    scopes: HashMap<usize, MarkScope<'a>>,
    /// The datasets that inherit a position but have no cell in any part.
    pub empty_everywhere: Vec<&'a str>,
    /// The further names of each object that has any.
    links: HashMap<&'a str, Vec<&'a str>>,
    /// Evidence of lost rows or terms.
    pub loss: Option<String>,
    /// The objects whose own or inherited attributes have placed a dataset, each with the rule and the method.
    pub used_marks: HashSet<(String, usize, PlacementKind)>,
    pub row_counts: Vec<RowCount>,
    /// The size of the process grid, if a dataset is placed by the ranks' places in one.
    pub rank_count: Option<u64>,
}

/// Datasets that inherit the same marks.
struct MarkScope<'a> {
    /// The nearest marked object, and the group that relative paths start at.
    key: (&'a str, &'a str),
    /// By the part's index.
    marks: Vec<OnceCell<Result<Option<Mark>>>>,
    /// The last dataset that had cells, and its placement. The next one usually has the same decomposition.
    last: Option<(&'a str, Placement)>,
}

impl<'a> RulePlacer<'a> {
    pub fn new(set: &'a Set<'a>, layout: &'a Layout, read_before: &'a [ReadBefore]) -> Self {
        let inherited = layout.rules.iter().flat_map(Rule::places).filter_map(|place| match place {
            Location::Inherited(name) => Some(name.as_str()),
            _ => None,
        });
        let names: HashSet<&str> = inherited.chain([GLOBAL_IDS, OWNER_RANKS, GHOST_FLAGS]).collect();
        let (first, mut marked) = (&set.parts[0], HashSet::default());
        for (index, part) in set.parts.iter().enumerate() {
            let is_like_first = index > 0 && Arc::ptr_eq(&part.paths, &first.paths);
            for (at, (path, object)) in part.entries().enumerate() {
                let is_seen = is_like_first && Arc::ptr_eq(&object.attributes, &first.objects[at].attributes);
                if !is_seen && object.attributes.iter().any(|attribute| names.contains(attribute.name.as_str())) {
                    marked.insert(path);
                }
            }
        }
        let mut links: HashMap<_, Vec<_>> = HashMap::default();
        for path in set.objects.paths() {
            // A link to a group above it only leads round in a circle.
            if let Some((_, Object { kind: Kind::HardLink(first), .. })) = set.objects.of(path).next()
                && !path::ancestors(path).contains(&first.as_str())
            {
                links.entry(first.as_str()).or_default().push(path);
            }
        }
        Self {
            set,
            layout,
            read_before,
            marked,
            scopes: HashMap::default(),
            empty_everywhere: Vec::new(),
            links,
            loss: None,
            used_marks: HashSet::default(),
            row_counts: Vec::new(),
            rank_count: None,
        }
    }

    /// A dataset with several names takes the placement that any of them has.
    pub fn place(&mut self, path: &'a str) -> Result<Placement> {
        let (mut placement, mut named) = (self.place_as(path, path, self.nearest_marked(path))?, path.to_owned());
        let links = path::ancestors(path)
            .flat_map(|first| self.links.get(first).into_iter().flatten().map(move |link| (first, *link)));
        for (first, link) in links.collect_vec() {
            let name = format!("{link}{}", &path[first.len()..]);
            let shared = Some(self.nearest_marked(path)).filter(|object| object.len() >= first.len());
            let other = match self.set.selector.placement(&name) {
                _ if self.set.selector.exclude.cover(&name) => continue,
                Some(flagged) => flagged,
                None => self.place_as(path, &name, shared.unwrap_or_else(|| self.nearest_marked(link)))?,
            };
            match (&placement, &other) {
                (_, Placement::Replicated | Placement::Drop) | (Placement::Drop, _) => {}
                (Placement::Replicated, _) => (placement, named) = (other, name),
                _ if placement == other => {}
                _ => {
                    let error = Error::inconsistent(format_args!(
                        "{named} and {name} are one dataset, but are placed in different ways"
                    ));
                    return Err(error.hint("state the placement on the dataset itself, or --exclude one name"));
                }
            }
        }
        Ok(placement)
    }

    fn nearest_marked(&self, path: &'a str) -> &'a str {
        path::ancestors(path).find(|object| self.marked.contains(object)).unwrap_or("/")
    }

    /// Places a dataset by the rule for one of its names, and the marks that `object` has or inherits.
    fn place_as(&mut self, path: &'a str, name: &str, object: &'a str) -> Result<Placement> {
        let (set, index) = (self.set, self.layout.rule_for(name));
        let rule = &self.layout.rules[index];
        match rule.method {
            Some(PlacementKind::Replicated) => return Ok(Placement::Replicated),
            Some(PlacementKind::PerRank) => return Ok(Placement::PerRank),
            Some(PlacementKind::Drop) => return Ok(Placement::Drop),
            _ => {}
        }
        if let Some(overlap) = rule.reducing_overlap().filter(|_| rule.position.terms.is_empty()) {
            if let Some(part) = set.parts.iter().find(|part| part.dataset(path).is_none()) {
                self.loss = Some(format!("{path}, to which every rank contributes, is missing from {part}"));
            }
            return set.blocks(path, overlap, |_, _, _| Ok(Some(Axes::new()))).map(Placement::Blocks);
        }
        let object = if rule.reads_dataset_path() { path } else { object };
        let key = (object, path::parent(path).filter(|_| has_relative_paths(rule)).unwrap_or("/"));
        let mut scope = self.scopes.remove(&index).filter(|scope| scope.key == key).unwrap_or_else(|| MarkScope {
            key,
            marks: set.parts.iter().map(|_| OnceCell::new()).collect(),
            last: None,
        });
        let placement = match &scope.last {
            Some((last, placement)) if self.is_cut_alike(last, path) => Ok(placement.clone()),
            _ => self.by_marks(path, rule, &scope),
        };
        if set.holders(path).any(|(_, _, dataset)| !dataset.is_empty()) {
            scope.last = placement.as_ref().ok().map(|placement| (path, placement.clone()));
        }
        self.scopes.insert(index, scope);
        let (method, ids) = match &placement {
            Ok(Placement::Blocks(_)) => (PlacementKind::Block, None),
            Ok(Placement::Rows { .. }) => (PlacementKind::Rows, None),
            Ok(Placement::ById { ids, .. }) => (PlacementKind::ById, Some(ids.as_str())),
            _ => return placement,
        };
        self.used_marks.extend(ids.into_iter().chain([object]).map(|object| (object.to_owned(), index, method)));
        placement
    }

    fn is_cut_alike(&self, a: &str, b: &str) -> bool {
        let forms = |path| self.set.holders(path).map(|(index, _, dataset)| (index, &dataset.shape, dataset.null));
        forms(a).eq(forms(b))
    }

    fn by_marks(&mut self, path: &'a str, rule: &Rule, scope: &MarkScope) -> Result<Placement> {
        let (set, (object, group)) = (self.set, scope.key);
        let has_cells = set.holders(path).any(|(_, _, dataset)| !dataset.is_empty());
        let (mut marked, mut bare) = (Vec::new(), None);
        for (index, part, dataset) in set.holders(path) {
            let at =
                Lookup { site: Site { part, object, group }, read: set.read, read_before: &self.read_before[index] };
            match scope.marks[index].get_or_init(|| Mark::read(rule, at, path, set.ranks[index])) {
                Ok(Some(mark)) => marked.push((index, dataset, mark)),
                // A rank with nothing to place need not say where.
                _ if dataset.is_empty() => {}
                Ok(None) => bare = bare.or(Some(part)),
                // A scalar can only be replicated, whatever the marks around it lack.
                Err(_) if dataset.shape.is_empty() => {}
                Err(error) => return Err(error.clone()),
            }
        }
        let model =
            marked.iter().min_by_key(|(_, dataset, _)| (dataset.is_empty(), std::cmp::Reverse(dataset.shape.len())));
        let Some(&(first, dataset, mark)) = model else { return Ok(Placement::Replicated) };
        let is_inherited = object != path || mark.depth < depth(path);
        if is_inherited && dataset.shape.len() < mark.axes() && rule.reducing_overlap().is_none() {
            return Ok(Placement::Replicated);
        }
        let what = format_args!("the placement of {path}");
        if let Some(part) = bare {
            return Err(part.conflict(what, "not stated", &set.parts[first], mark));
        }
        marked.retain(|(_, dataset, other)| !dataset.is_empty() || other.agrees_with(mark));
        if let Some((index, _, other)) = marked.iter().find(|(_, _, other)| !other.agrees_with(mark)) {
            return Err(set.parts[*index].conflict(what, other, &set.parts[first], mark));
        }
        self.rank_count = self.rank_count.max(mark.rank_count);
        let row_axis = if let Some(Placement::Rows { axis }) = mark.placement { axis } else { 0 };
        if let Some(shape) = mark.stated_shape.as_ref().filter(|_| has_cells) {
            if !rule.global_shape.is_required {
                self.row_counts.extend(row_count(path, dataset, shape, row_axis));
            }
            // The plan counts the rows too, but only of the datasets that are merged.
            let rows = marked.iter().filter(|held| !held.1.is_empty()).filter_map(|held| held.1.shape.get(row_axis));
            let rows = rows.fold(0_i64, |sum, &rows| sum.saturating_add_unsigned(rows));
            let is_in_rank_order = matches!(mark.placement, Some(Placement::Rows { .. }));
            if let Some(total) = shape.get(row_axis).filter(|&&total| is_in_rank_order && rows < total) {
                self.loss = Some(format!("the parts hold {rows} of the {total} rows of {path}"));
            }
        }
        match &mark.placement {
            Some(Placement::ById { ids, .. }) if set.holders(ids).next().is_none() && has_cells => {
                Err(set.parts[first].fault(format_args!("{path} is placed by the ids in {ids}, which is missing")))
            }
            Some(placement) => Ok(placement.clone()),
            None => {
                if is_inherited && !has_cells && mark.spans.iter().any(|span| dataset.shape.get(span.axis) == Some(&0))
                {
                    self.empty_everywhere.push(path);
                }
                let holders = marked.iter().map(|&(index, dataset, mark)| StatedBlock {
                    index,
                    source: None,
                    dataset,
                    spans: &mark.spans,
                });
                let placed = blocks::place(set, path, rule, &holders.collect_vec()).map(Placement::Blocks);
                placed.map_err(|error| if is_inherited { error.hint(unlike_its_group(path)) } else { error })
            }
        }
    }
}

/// `None` if the stated shape is not that of this dataset, as when its rows are the cells of a grid.
fn row_count(path: &str, piece: &Dataset, shape: &[i64], axis: usize) -> Option<RowCount> {
    let fits =
        |(at, &length): (usize, &i64)| at == axis || piece.shape.get(at).is_some_and(|&own| own as i64 == length);
    let rows = u64::try_from(*shape.get(axis)?).ok().filter(|_| shape.iter().enumerate().all(fits))?;
    Some(RowCount { path: path.to_owned(), axis, rows })
}

/// Advice for a dataset that may not be meant to inherit a position.
pub fn unlike_its_group(path: &str) -> String {
    format!("if {path} is not a block of the grid, --replicated, --concat or --per-rank says what it is")
}

fn has_relative_paths(rule: &Rule) -> bool {
    let is_relative = |place: &Location| match place {
        Location::Inherited(_) => false,
        Location::Attribute { object: path, .. } | Location::Dataset(path) => !path.starts_with('/'),
    };
    rule.global_ids.is_some() || rule.winner.is_some() || rule.places().any(is_relative)
}
