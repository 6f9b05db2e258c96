//! An inspection in words.

use std::collections::hash_map::Entry;
use std::fmt::{self, Write};

use itertools::Itertools;

use super::decomposition::by_interest;
use super::{DatasetSummary, Decomposition, GhostCheck, Inspection, drawing};
use crate::base::options::Size;
use crate::base::text::printable;
use crate::base::words::{self, MOST_LISTED, count, listed};
use crate::model::HashMap;
use crate::ops::provenance::Provenance;

const MOST_LAYERS: usize = 4;
const MOST_GHOST_FAULTS: usize = 40;

/// The reports of several sets. One that has the datasets and the decomposition of an earlier one only says so.
pub fn text(inspections: &[Inspection]) -> String {
    let mut first = HashMap::default();
    let mut reports = inspections.iter().map(|inspection| {
        let like = match first.entry((&inspection.datasets, &inspection.decompositions)) {
            Entry::Occupied(earlier) => Some(*earlier.get()),
            Entry::Vacant(place) => {
                place.insert(inspection);
                None
            }
        };
        Report { inspection, like }
    });
    reports.join("\n")
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Report { inspection: self, like: None }.fmt(f)
    }
}

pub(super) fn heading(inspection: &Inspection) -> String {
    let name = words::path(&inspection.output);
    let parts = count(inspection.parts.len(), "part");
    match (&inspection.convention, &inspection.provenance) {
        (Some(convention), _) => format!("{name}: {parts}, {}", dump(convention, &inspection.step)),
        (None, Some(_)) if inspection.parts.is_empty() => format!("{name}: a merged file"),
        (None, _) => format!("{name}: {parts}"),
    }
}

fn dump(convention: &str, step: &Option<String>) -> String {
    format!("convention {convention}{}", step.iter().map(|step| format!(", step {step}")).join(""))
}

/// Runs of numbers, as in "0-5, 7".
fn runs(ranks: impl Iterator<Item = [u64; 2]>) -> String {
    let runs = ranks.coalesce(|a, b| if a[1].checked_add(1) == Some(b[0]) { Ok([a[0], b[1]]) } else { Err((a, b)) });
    listed(runs.map(|[first, last]| if first == last { first.to_string() } else { format!("{first}-{last}") }))
}

struct Report<'a> {
    inspection: &'a Inspection,
    like: Option<&'a Inspection>,
}

/// Indents each line, and keeps users' text from breaking it.
struct Page<'a>(&'a mut dyn Write);

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inspection { parts, missing, differing, datasets, decompositions, .. } = self.inspection;
        writeln!(f, "{}", printable(&heading(self.inspection)))?;
        let page = &mut Page(f);
        if self.inspection.convention.is_some() {
            page.field("ranks", runs(parts.iter().filter_map(|part| part.rank).map(|rank| [rank; 2])))?;
            let verdict = match &missing.reason {
                Some(reason) => format!("no: {reason}"),
                None => completeness(self.inspection.proved_complete).into(),
            };
            page.field("complete", verdict)?;
            let bytes = datasets.iter().fold(0_u64, |total, dataset| total.saturating_add(dataset.bytes));
            page.field("size", format_args!("{} in {}", Size(bytes), count(datasets.len(), "dataset")))?;
            page.field("by rank", listed(differing.iter()))?;
            page.field("dropped", listed(self.inspection.dropped.iter()))?;
            self.inspection.notes.iter().try_for_each(|note| page.field("note", note))?;
            self.inspection.warnings.iter().try_for_each(|warning| page.field("warning", warning))?;
            match self.like {
                Some(like) => page.field("datasets", format_args!("as in {}, and cut alike", like.output.display()))?,
                None => page
                    .datasets(datasets)
                    .and_then(|()| page.decompositions(decompositions, missing.reason.is_none()))?,
            }
        }
        self.inspection.ghosts.iter().try_for_each(|ghosts| page.ghosts(ghosts))?;
        match &self.inspection.provenance {
            Some(record) if parts.is_empty() => page.provenance(record),
            Some(record) => page.field("output", format_args!("exists, merged from {}", count(record.count(), "part"))),
            None => Ok(()),
        }
    }
}

fn completeness(is_proved: bool) -> &'static str {
    if is_proved { "yes" } else { "not proved: the parts state neither a count nor a global size" }
}

impl Page<'_> {
    fn line(&mut self, line: impl fmt::Display) -> fmt::Result {
        writeln!(self.0, "{}", format!("  {}", printable(&line.to_string())).trim_end())
    }

    /// Left out if the value is empty.
    fn field(&mut self, name: &str, value: impl fmt::Display) -> fmt::Result {
        let value = value.to_string();
        if value.is_empty() { Ok(()) } else { self.line(format_args!("{name:<11}{value}")) }
    }

    fn datasets(&mut self, datasets: &[DatasetSummary]) -> fmt::Result {
        let row = |dataset: &DatasetSummary| {
            let shape = if dataset.shape.is_empty() { "scalar".into() } else { dataset.shape.iter().join(" x ") };
            let chunks = dataset.chunks.iter().map(|chunks| format!("chunks {}", chunks.iter().format(" x ")));
            let storage = chunks.chain(dataset.filters.iter().cloned()).join(", ");
            [
                printable(&dataset.path),
                shape,
                printable(&dataset.datatype),
                words::variant(dataset.placement),
                words::variant(dataset.route),
                storage,
            ]
        };
        let has_chunks = datasets.iter().any(|dataset| dataset.chunks.is_some());
        let titles = ["dataset", "shape", "type", "placement", "route", if has_chunks { "storage" } else { "" }];
        let rows = std::iter::once(titles.map(String::from)).chain(datasets.iter().map(row)).collect_vec();
        // One long compound type must not push all other rows apart.
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).filter(|&width| width <= 48).max();
        let widths: [usize; 6] = std::array::from_fn(|column| width(column).unwrap_or(0));
        self.line("")?;
        rows.iter().try_for_each(|row| {
            self.line(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).join("  "))
        })
    }

    /// Draws the most telling one, and another only for a kind of fault that this one lacks.
    fn decompositions(&mut self, decompositions: &[Decomposition], is_whole: bool) -> fmt::Result {
        let all = by_interest(decompositions).into_iter().map(|(_, decomposition)| decomposition).collect_vec();
        let kinds: [fn(&Decomposition) -> bool; 3] =
            [|_| true, |cut| !cut.holes.is_empty(), |cut| !cut.overlaps.is_empty()];
        let drawn =
            kinds.iter().filter_map(|is_of_kind| all.iter().position(|cut| is_of_kind(cut))).unique().collect_vec();
        for decomposition in drawn.iter().map(|&index| all[index]) {
            self.line("")?;
            self.line(decomposition.caption())?;
            let (layers, total) = decomposition.layers(&[], MOST_LAYERS);
            for layer in &layers {
                self.line(layer)?;
                drawing::lines(decomposition, layer).iter().try_for_each(|line| self.line(format_args!("  {line}")))?;
            }
            if total > layers.len() {
                self.line(format_args!("and {}", count(total - layers.len(), "other layer")))?;
            }
            let note = if is_whole && !decomposition.holes.is_empty() { " (land: no part is missing)" } else { "" };
            self.field("holes", listed(decomposition.holes.iter()) + note)?;
            let overlaps = decomposition.overlaps.iter();
            self.field(
                "overlaps",
                listed(overlaps.map(|overlap| format!("{} (ranks {})", overlap.cells, listed(overlap.ranks.iter())))),
            )?;
        }
        let others = all.iter().enumerate().filter(|(index, _)| !drawn.contains(index));
        self.field("not drawn", listed(others.map(|(_, decomposition)| &decomposition.name)))
    }

    fn ghosts(&mut self, ghosts: &GhostCheck) -> fmt::Result {
        let GhostCheck { compared, unowned, faults } = ghosts;
        self.line("")?;
        if compared + unowned == 0 {
            return self.field("ghosts", "none to check: the parts declare no ghost layers (see --ghost)");
        }
        let differing: u64 = faults.iter().map(|fault| fault.differing).sum();
        let owners =
            format_args!("{differing} of {compared} cells differ from their owners; {unowned} more have no owner");
        self.field("ghosts", owners)?;
        faults.iter().take(MOST_GHOST_FAULTS).try_for_each(|fault| self.line(format_args!("  {fault}")))?;
        match faults.len().saturating_sub(MOST_GHOST_FAULTS) {
            0 => Ok(()),
            rest => self.line(format_args!("  and {rest} more, which --json lists")),
        }
    }

    fn provenance(&mut self, record: &Provenance) -> fmt::Result {
        let names = [record.parts.first(), record.parts.iter().rfind(|part| part.rank.is_some())];
        let names = names.into_iter().flatten().map(|part| &part.name).dedup().join(" to ");
        self.field("written", format_args!("by h5stitch {} as {}", record.version, record.output))?;
        self.field("from", format_args!("{} in {}: {names}", count(record.count(), "part"), record.folder))?;
        self.field("dump", dump(&record.convention, &record.step))?;
        self.field("ranks", runs(record.parts.iter().filter_map(|part| part.rank).map(|rank| [rank; 2])))?;
        let reason = record.missing.reason.as_ref().map(|reason| format!("no: {reason}"));
        self.field("complete", reason.as_deref().unwrap_or(completeness(record.proved_complete)))?;
        self.field("size", format_args!("{} in {}", Size(record.bytes), count(record.datasets, "dataset")))?;
        self.field("verified", if record.verified { "yes" } else { "not when it was written" })?;
        self.field("options", record.options.iter().map(|(name, value)| format!("{name} = {value}")).join(", "))?;
        self.field("by rank", listed(record.differing.keys()))?;
        let mut holes = record.missing.cells.iter().take(MOST_LISTED);
        holes.try_for_each(|(path, cells)| self.field("holes", format_args!("{path}: {}", listed(cells.iter()))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_that_is_cut_like_an_earlier_one_still_shows_its_own_remarks() {
        let plain = Inspection { convention: Some("nemo".into()), ..Inspection::default() };
        let (warnings, notes, dropped) = (vec!["a\nb".into()], vec!["land".into()], vec!["/debug".into()]);
        let shown = text(&[plain.clone(), Inspection { warnings, notes, dropped, ..plain }]);
        assert!(shown.contains("  dropped    /debug\n  note       land\n  warning    a\\nb\n"), "{shown}");
    }
}
