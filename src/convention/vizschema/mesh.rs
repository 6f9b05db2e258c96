//! Makes one mesh of the parts' pieces, and places the fields on it.

use itertools::{Itertools, izip};
use smallvec::smallvec;

use super::bounds::{self, Bounds, LOWER, UPPER, name_in};
use super::line::{Distance, MeshAxis, Segment};
use super::pieces::{CELLS, MOST_CELLS, Members, MeshKind, START, axis_datasets, make_ascending, read_members};
use super::{IndexOrder, text};
use crate::base::error::Result;
use crate::convention::{Axes, Axis, Blocks, Edit, Overlap, Placement, Recipe, Set, Shape};
use crate::model::{HashSet, IndexSet, path};

pub struct Mesh<'a> {
    set: &'a Set<'a>,
    path: &'a str,
    kind: MeshKind,
    /// The indices of the parts that have cells of it.
    members: Vec<usize>,
    /// For each axis, one span a member.
    spans: Vec<Vec<Segment<'a>>>,
    /// Whether `vsNumCells` is the index at which a piece ends, and not its length.
    counts_are_ends: bool,
    lines: Vec<MeshAxis>,
    /// The limits group that states the whole, and the cells from the pieces to its two ends on each axis.
    margins: Option<(&'a str, Vec<[i64; 2]>)>,
    shortfall: Option<String>,
}

impl<'a> Mesh<'a> {
    /// `None` if there is nothing to place.
    pub fn read(
        set: &'a Set<'a>,
        path: &'a str,
        limits: Option<&'a str>,
        datasets: &IndexSet<&str>,
    ) -> Result<Option<Self>> {
        let holders = set.parts.iter().enumerate().filter(|(_, part)| part.object(path).is_some()).collect_vec();
        let refuse = |cause: &str| match holders.get(1) {
            Some((_, part)) if datasets.iter().any(|dataset| path::ancestors(dataset).contains(&path)) => Err(part
                .fault(format_args!("the mesh {path} cannot be joined: {cause}"))
                .hint(format_args!("--replicated {path} takes it as whole in every part; --exclude leaves it out"))),
            _ => Ok(None),
        };
        let kind = match text(set, path, "vsKind").as_deref() {
            Some("uniform" | "uniformCartesian") => MeshKind::Uniform,
            Some("rectilinear") => MeshKind::Rectilinear(axis_datasets(set, path)),
            Some("structured") | None if set.holders(path).next().is_some() => {
                MeshKind::Structured(IndexOrder::of(set, path)?)
            }
            kind => return refuse(&format!("its vsKind is '{}'", kind.unwrap_or_default())),
        };
        let Members { parts: members, mut spans, counts_are_ends } = read_members(set, path, &kind, &holders)?;
        let is_mirrored = spans.iter_mut().map(|spans| make_ascending(spans)).collect_vec();
        if members.is_empty() {
            return Ok(None);
        }
        let by_start_cell = spans.iter().any(|spans| !spans.iter().map(|span| span.start_cell).all_equal());
        if matches!(kind, MeshKind::Structured(_)) && !by_start_cell && members.len() > 1 {
            return refuse("it is structured, and no vsStartCell tells its pieces apart");
        }
        let line = |(axis, spans): (usize, &Vec<Segment>)| {
            MeshAxis::new(spans, by_start_cell, &format!("axis {axis} of {path}"))
        };
        let lines: Vec<MeshAxis> = spans.iter().enumerate().map(line).try_collect()?;
        let shortfall = lines.iter().enumerate().filter(|(_, line)| line.shares_nodes).find_map(|(axis, line)| {
            line.unknown_gap.map(|gap| format!("no part holds axis {axis} of {path} from {:?} to {:?}", gap[0], gap[1]))
        });
        let mut mesh = Self { set, path, kind, members, spans, counts_are_ends, lines, margins: None, shortfall };
        // A field may rightly fill only some of its limits, and the count of parts is how the user says so.
        if let Some(limits) = limits.filter(|_| set.options.expect_parts != Some(set.parts.len() as u64)) {
            mesh.compare_with(limits, &is_mirrored);
        }
        Ok(Some(mesh))
    }

    /// Limits that all parts share state the size of the whole, if they lie on the mesh's nodes around it.
    fn compare_with(&mut self, limits: &'a str, is_mirrored: &[bool]) {
        let axes = self.lines.len();
        let Some(bounds) = Bounds::common(self.set, limits).filter(|b| [b.lower.len(), b.upper.len()] == [axes; 2])
        else {
            return;
        };
        let margins = izip!(&self.spans, &self.lines, &bounds.lower, &bounds.upper, is_mirrored).map(
            |(spans, line, &lower, &upper, &is_mirrored)| {
                let (lower, upper) = if is_mirrored { (-lower.max(upper), -lower.min(upper)) } else { (lower, upper) };
                let [first, last] = line.outermost.map(|index| &spans[index]);
                let below = match first.distance_to(lower) {
                    Distance::Outside => (lower < first.ends()[0]).then_some(1)?,
                    distance => distance.whole()?.checked_neg()?,
                };
                let above = match last.distance_to(upper) {
                    Distance::Outside => (upper > last.ends()[1]).then_some(1)?,
                    distance => distance.whole()?.checked_sub(last.cells)?,
                };
                Some([below, above]).filter(|margin| margin.iter().all(|cells| (0..MOST_CELLS).contains(cells)))
            },
        );
        let Some(margins) = margins.collect::<Option<Vec<_>>>() else { return };
        let is_filled = margins.iter().all(|margin| *margin == [0, 0]);
        if !is_filled && !matches!(self.kind, MeshKind::Uniform) {
            // Listed nodes do not say how many cells are lost.
            self.shortfall = Some(format!("the pieces of {} do not reach {limits}", self.path));
        } else if !is_filled || self.is_split() && !self.hides_gaps() {
            // The limits of a lone piece may be just its own.
            self.margins = Some((limits, margins));
        }
    }

    fn margin(&self, axis: usize) -> [i64; 2] {
        self.margins.as_ref().map_or([0, 0], |(_, margins)| margins[axis])
    }

    fn cells(&self, axis: usize) -> i64 {
        self.margin(axis).into_iter().fold(self.lines[axis].cells, i64::saturating_add)
    }

    fn offset(&self, axis: usize, member: usize) -> i64 {
        self.lines[axis].offsets[member].saturating_add(self.margin(axis)[0])
    }

    fn is_split_on(&self, axis: usize) -> bool {
        self.spans[axis].iter().any(|span| span.cells != self.cells(axis))
    }

    pub fn is_split(&self) -> bool {
        (0..self.lines.len()).any(|axis| self.is_split_on(axis))
    }

    /// Whether a piece could be lost from the middle without leaving a hole.
    pub fn hides_gaps(&self) -> bool {
        self.lines.iter().any(|line| line.unknown_gap.is_some())
    }

    pub fn describe(&self, fields: &[&str], datasets: &IndexSet<&str>, recipe: &mut Recipe) -> Result<()> {
        for field in fields {
            self.place_in_order(field, IndexOrder::of(self.set, field)?, recipe)?;
        }
        match &self.kind {
            // A file of particles may carry its rank's piece of the grid, which shows a lost or repeated part.
            MeshKind::Uniform if fields.is_empty() && self.is_split() => recipe.evidence.domain = Some(self.domain()?),
            MeshKind::Structured(order) if datasets.contains(self.path) => {
                self.place_in_order(self.path, *order, recipe)?
            }
            MeshKind::Rectilinear(axes) => {
                for (axis, path) in axes.iter().enumerate().filter(|(_, path)| datasets.contains(path.as_str())) {
                    self.place(path, &[(axis, 0)], recipe)?;
                }
            }
            _ => {}
        }
        self.rewrite(recipe);
        self.shortfall.iter().for_each(|clause| recipe.evidence.report_loss(clause));
        if self.shortfall.is_some() || (0..self.lines.len()).any(|axis| self.margin(axis) != [0, 0]) {
            recipe.advice_on_loss = Some(format!(
                "if {} is meant to fill only some of its limits, --expect-parts says how many parts it has",
                self.path
            ));
        }
        Ok(())
    }

    fn place_in_order(&self, path: &str, order: IndexOrder, recipe: &mut Recipe) -> Result<()> {
        let model = self.set.holders(path).find(|(_, _, dataset)| !dataset.is_empty());
        let Some((_, part, dataset)) = model.filter(|_| self.set.parts.len() > 1 || self.is_split()) else {
            return Ok(());
        };
        let (mesh, axes) = (self.path, self.lines.len());
        let axes = order.axes(axes, dataset.shape.len()).ok_or_else(|| {
            part.fault(format_args!(
                "{path} has the shape {}, but its mesh {mesh} has {axes} axes",
                Shape(&dataset.shape)
            ))
        })?;
        self.place(path, &axes.into_iter().enumerate().collect_vec(), recipe)
    }

    /// `axes` pairs axes of the mesh with those of the dataset.
    ///
    /// Codes do not keep to the size that `vsCentering` implies, so the dataset's own size counts: a value for each
    /// cell, and perhaps one more for the last node.
    fn place(&self, path: &str, axes: &[(usize, usize)], recipe: &mut Recipe) -> Result<()> {
        let is_split = (0..self.lines.len()).map(|axis| self.is_split_on(axis)).collect_vec();
        // For each axis, the end of the furthest piece in cells, and the values that it has beyond them.
        let mut furthest = vec![(0, 0); self.lines.len()];
        let (mut overlap, idle) = (Overlap::Equal, self.idle_members(path, axes));
        for (index, part, dataset) in
            self.set.holders(path).filter(|(index, _, dataset)| !dataset.is_empty() && !idle.contains(index))
        {
            let misfit = |cause: String| {
                let error = part.fault(format_args!("{path} has the shape {}, but {cause}", Shape(&dataset.shape)));
                error.hint("check vsIndexOrder; a layout file can describe guard cells")
            };
            let member = match self.members.binary_search(&index) {
                Ok(member) => member,
                // A rank that is nowhere on the mesh may still write a value.
                Err(_) if part.object(self.path).is_some() && dataset.shape.contains(&1) => continue,
                Err(_) => return Err(misfit(format!("the part has no cells of the mesh {}", self.path))),
            };
            for &(axis, in_dataset) in axes {
                let cells = self.spans[axis][member].cells;
                let extra = dataset.shape.get(in_dataset).map_or(-1, |&length| length as i64 - cells);
                if extra < 0 || extra > 1 && is_split[axis] {
                    return Err(misfit(format!("its mesh {} has {cells} cells on axis {axis}", self.path)));
                }
                furthest[axis] = furthest[axis].max((self.offset(axis, member).saturating_add(cells), extra));
                if extra == 1 && is_split[axis] {
                    overlap = Overlap::SharedPlane;
                }
            }
        }
        if !axes.iter().any(|&(axis, _)| is_split[axis]) {
            return Ok(());
        }
        let totals = (0..furthest.len()).map(|axis| self.cells(axis).saturating_add(furthest[axis].1)).collect_vec();
        let mut blocks = self.set.blocks(path, overlap, |index, _, dataset| {
            let Some(member) = self.members.binary_search(&index).ok().filter(|_| !idle.contains(&index)) else {
                return Ok(None);
            };
            let mut place: Axes = smallvec![Axis::Whole; dataset.shape.len()];
            for &(axis, in_dataset) in axes.iter().filter(|(axis, _)| is_split[*axis]) {
                place[in_dataset] = Axis::at(self.offset(axis, member), Some(totals[axis]));
            }
            Ok(Some(place))
        })?;
        blocks.shape_is_stated = self.margins.is_some();
        recipe.place(path, Placement::Blocks(blocks));
        Ok(())
    }

    /// The parts without cells whose one node has a value in a part with cells. Theirs may be stale.
    fn idle_members(&self, path: &str, axes: &[(usize, usize)]) -> HashSet<usize> {
        let mut idle = HashSet::default();
        for &(axis, in_dataset) in axes {
            let (lone, full): (Vec<usize>, Vec<usize>) =
                (0..self.members.len()).partition(|&member| self.spans[axis][member].cells == 0);
            if lone.is_empty() {
                continue;
            }
            let values = |member: usize| {
                let length = *self.set.parts[self.members[member]].dataset(path)?.shape.get(in_dataset)?;
                Some(self.offset(axis, member)..self.offset(axis, member).saturating_add_unsigned(length))
            };
            let held = full.into_iter().filter_map(values).unique().collect_vec();
            let is_held = |member: &&usize| held.iter().any(|nodes| nodes.contains(&self.offset(axis, **member)));
            idle.extend(lone.iter().filter(is_held).map(|&member| self.members[member]));
        }
        idle
    }

    /// The members' cells, along the axes that are cut.
    pub fn domain(&self) -> Result<Blocks> {
        let axes = (0..self.lines.len()).filter(|&axis| self.is_split_on(axis)).collect_vec();
        let located = self.members.iter().enumerate().map(|(member, &index)| {
            let shape = axes.iter().map(|&axis| self.spans[axis][member].cells as u64).collect();
            Ok((index, shape, axes.iter().map(|&a| Axis::at(self.offset(a, member), Some(self.cells(a)))).collect()))
        });
        let mut domain = self.set.assemble(self.path, Overlap::Equal, located)?;
        domain.shape_is_stated = self.margins.is_some();
        Ok(domain)
    }

    fn rewrite(&self, recipe: &mut Recipe) {
        let (set, path) = (self.set, self.path);
        let members = self.members.iter().map(|&index| &set.parts[index]);
        let start = |axis: usize| {
            let lowest = self.spans[axis][self.lines[axis].outermost[0]].start_cell;
            // A start cell of 0 on every rank is no index, and stays.
            if lowest == 0 { 0 } else { lowest.saturating_sub(self.margin(axis)[0]) }
        };
        let count = |axis: usize| self.cells(axis).saturating_add(if self.counts_are_ends { start(axis) } else { 0 });
        for (names, value) in [(CELLS, &count as &dyn Fn(usize) -> i64), (START, &start)] {
            for name in names {
                let Some(model) = members.clone().find_map(|part| part.attribute(path, name)) else { continue };
                let Some(mut values) = model.integers() else { continue };
                izip!(0..self.lines.len(), &mut values).for_each(|(axis, slot)| *slot = value(axis));
                recipe.edit(path, name, Edit::Set(model.with_integers(&values)));
            }
        }
        bounds::unite(set, path, members, recipe);
        if let Some((limits, _)) = self.margins.as_ref().filter(|(_, all)| all.iter().any(|margin| *margin != [0, 0])) {
            let part = &set.parts[self.members[0]];
            for names in [LOWER, UPPER] {
                if let Some(corner) = part.attribute(limits, name_in(part, limits, names)) {
                    recipe.edit(path, name_in(part, path, names), Edit::Set(corner.clone()));
                }
            }
        }
    }
}
