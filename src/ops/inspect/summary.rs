//! An inspection in words.

use std::fmt;

use itertools::Itertools;

use super::decomposition::by_interest;
use super::{DatasetSummary, Decomposition, GhostCheck, Inspection, drawing, overview};
use crate::base::options::Size;
use crate::base::report::Missing;
use crate::base::text::printable;
use crate::base::words::{self, MOST_LISTED, count, listed};
use crate::model::HashMap;
use crate::ops::provenance::Provenance;

const MOST_LAYERS: usize = 4;
const MOST_GHOST_FAULTS: usize = 40;

/// The reports of several sets, after an overview. One that has the datasets and the decomposition of an earlier one
/// only says so.
///
/// A suggested layout must be all of the text to be usable as a file, so the first stands for the rest.
pub fn text(inspections: &[Inspection]) -> String {
    if let Some(layout) = inspections.iter().find_map(|inspection| inspection.suggested_layout.clone()) {
        return layout;
    }
    let mut first = HashMap::default();
    let reports = inspections.iter().map(|inspection| {
        let earliest = *first.entry((&inspection.datasets, &inspection.decompositions)).or_insert(inspection);
        Page::of(inspection, Some(earliest).filter(|&earliest| !std::ptr::eq(earliest, inspection)))
    });
    (inspections.len() > 1).then(|| overview::text(inspections)).into_iter().chain(reports).join("\n")
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text(std::slice::from_ref(self)))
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

/// Ranks as ranges, as in "0-5, 7".
fn rank_ranges(ranks: impl Iterator<Item = u64>) -> String {
    let join =
        |a: [u64; 2], b: [u64; 2]| if a[1].checked_add(1) == Some(b[0]) { Ok([a[0], b[1]]) } else { Err((a, b)) };
    let ranges = ranks.map(|rank| [rank; 2]).coalesce(join);
    listed(ranges.map(|[first, last]| if first == last { first.to_string() } else { format!("{first}-{last}") }))
}

fn completeness(missing: &Missing, is_proved: bool) -> String {
    match &missing.reason {
        Some(reason) => format!("no: {reason}"),
        None if is_proved => "yes".into(),
        None => "not proved: the parts state neither a count nor a global size".into(),
    }
}

/// Rows under their titles, in aligned columns. An entry longer than `widest` does not widen its column.
pub(super) fn table<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    widest: usize,
) -> Vec<String> {
    let rows = std::iter::once(titles.map(String::from)).chain(rows).collect_vec();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).filter(|&width| width <= widest).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    rows.iter().map(|row| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).join("  ")).collect()
}

/// The text about one set. Its lines are indented, and users' text cannot break them.
struct Page(String);

impl Page {
    /// `like` is an earlier set with the same datasets and decompositions, which are then not repeated.
    fn of(set: &Inspection, like: Option<&Inspection>) -> String {
        let mut page = Self(printable(&heading(set)) + "\n");
        if set.convention.is_some() {
            page.field("ranks", rank_ranges(set.parts.iter().filter_map(|part| part.rank)));
            page.field("complete", completeness(&set.missing, set.proved_complete));
            page.field("size", format_args!("{} in {}", Size(set.bytes()), count(set.datasets.len(), "dataset")));
            page.field("by rank", listed(set.differing.iter()));
            page.field("dropped", listed(set.dropped.iter()));
            set.notes.iter().for_each(|note| page.field("note", note));
            set.warnings.iter().for_each(|warning| page.field("warning", warning));
            if let Some(like) = like {
                page.field("datasets", format_args!("as in {}, and cut alike", like.output.display()));
            } else {
                page.datasets(&set.datasets);
                page.decompositions(&set.decompositions, set.missing.reason.is_none());
            }
        }
        set.ghosts.iter().for_each(|ghosts| page.ghosts(ghosts));
        match &set.provenance {
            Some(record) if set.parts.is_empty() => page.provenance(record),
            Some(record) => page.field("output", format_args!("exists, merged from {}", count(record.count(), "part"))),
            None => {}
        }
        page.0
    }

    fn line(&mut self, line: impl fmt::Display) {
        self.0 += format!("  {}", printable(&line.to_string())).trim_end();
        self.0.push('\n');
    }

    /// Left out if the value is empty.
    fn field(&mut self, name: &str, value: impl fmt::Display) {
        if !value.to_string().is_empty() {
            self.line(format_args!("{name:<11}{value}"));
        }
    }

    fn datasets(&mut self, datasets: &[DatasetSummary]) {
        let row = |dataset: &DatasetSummary| {
            let shape = if dataset.shape.is_empty() { "scalar".into() } else { dataset.shape.iter().join(" x ") };
            let chunks = dataset.chunks.iter().map(|chunks| format!("chunks {}", chunks.iter().format(" x ")));
            let storage = chunks.chain(dataset.filters.iter().cloned()).join(", ");
            let (placement, route) = (words::variant(dataset.placement), words::variant(dataset.route));
            [printable(&dataset.path), shape, printable(&dataset.datatype), placement, route, storage]
        };
        let has_chunks = datasets.iter().any(|dataset| dataset.chunks.is_some());
        let titles = ["dataset", "shape", "type", "placement", "route", if has_chunks { "storage" } else { "" }];
        self.line("");
        // One long compound type must not push all other rows apart.
        table(titles, datasets.iter().map(row), 48).iter().for_each(|line| self.line(line))
    }

    /// Draws the most telling one, and another only for a kind of fault that this one lacks.
    fn decompositions(&mut self, decompositions: &[Decomposition], is_whole: bool) {
        let all = by_interest(decompositions).into_iter().map(|(_, decomposition)| decomposition).collect_vec();
        let kinds: [fn(&Decomposition) -> bool; 3] =
            [|_| true, |cut| !cut.holes.is_empty(), |cut| !cut.overlaps.is_empty()];
        let drawn =
            kinds.iter().filter_map(|is_of_kind| all.iter().position(|cut| is_of_kind(cut))).unique().collect_vec();
        for decomposition in drawn.iter().map(|&index| all[index]) {
            self.line("");
            self.line(decomposition.caption());
            let (layers, total) = decomposition.layers(&[], MOST_LAYERS);
            for layer in &layers {
                self.line(layer);
                drawing::lines(decomposition, layer).iter().for_each(|line| self.line(format_args!("  {line}")));
            }
            if total > layers.len() {
                self.line(format_args!("and {}", count(total - layers.len(), "other layer")));
            }
            let note = if is_whole && !decomposition.holes.is_empty() { " (land: no part is missing)" } else { "" };
            self.field("holes", listed(decomposition.holes.iter()) + note);
            let overlaps = decomposition.overlaps.iter();
            let overlaps =
                overlaps.map(|overlap| format!("{} (ranks {})", overlap.cells, listed(overlap.ranks.iter())));
            self.field("overlaps", listed(overlaps));
        }
        let others = all.iter().enumerate().filter(|(index, _)| !drawn.contains(index));
        self.field("not drawn", listed(others.map(|(_, decomposition)| &decomposition.name)))
    }

    fn ghosts(&mut self, ghosts: &GhostCheck) {
        let GhostCheck { compared, unowned, faults } = ghosts;
        self.line("");
        if compared + unowned == 0 {
            return self.field("ghosts", "none to check: the parts declare no ghost layers (see --ghost)");
        }
        let differing: u64 = faults.iter().map(|fault| fault.differing).sum();
        let owners =
            format_args!("{differing} of {compared} cells differ from their owners; {unowned} more have no owner");
        self.field("ghosts", owners);
        faults.iter().take(MOST_GHOST_FAULTS).for_each(|fault| self.line(format_args!("  {fault}")));
        if faults.len() > MOST_GHOST_FAULTS {
            self.line(format_args!("  and {} more, which --json lists", faults.len() - MOST_GHOST_FAULTS));
        }
    }

    fn provenance(&mut self, record: &Provenance) {
        let names = [record.parts.first(), record.parts.iter().rfind(|part| part.rank.is_some())];
        let names = names.into_iter().flatten().map(|part| &part.name).dedup().join(" to ");
        self.field("written", format_args!("by h5stitch {} as {}", record.version, record.output));
        self.field("from", format_args!("{} in {}: {names}", count(record.count(), "part"), record.folder));
        self.field("dump", dump(&record.convention, &record.step));
        self.field("ranks", rank_ranges(record.parts.iter().filter_map(|part| part.rank)));
        self.field("complete", completeness(&record.missing, record.proved_complete));
        self.field("size", format_args!("{} in {}", Size(record.bytes), count(record.datasets, "dataset")));
        self.field("verified", if record.verified { "yes" } else { "not when it was written" });
        self.field("options", record.options.iter().map(|(name, value)| format!("{name} = {value}")).join(", "));
        self.field("by rank", listed(record.differing.keys()));
        let holes = record.missing.cells.iter().take(MOST_LISTED);
        holes.for_each(|(path, cells)| self.field("holes", format_args!("{path}: {}", listed(cells.iter()))))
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
