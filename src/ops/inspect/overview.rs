//! A run at a glance: one row for each time series, and then the faults.

use std::path::Path;

use itertools::Itertools;

use super::Inspection;
use super::summary::table;
use crate::base::names::RealFolders;
use crate::base::options::Size;
use crate::base::text::printable;
use crate::base::words::{self, MOST_LISTED, count};
use crate::model::HashMap;
use crate::ops::discover::FoundSet;
use crate::ops::series::{self, Dump};
use crate::ops::session::Session;

/// The name of each set's series, from the folder `root`. A set that only stands for a faulty input has none.
pub(super) fn series_names(sets: &[FoundSet], root: &Path, session: &Session) -> Vec<Option<String>> {
    let real = &mut RealFolders::default();
    let dump = |set: &FoundSet| {
        let is_dump = !set.parts.is_empty() || set.fault.is_none();
        is_dump.then(|| Dump::of(FoundSet { output: real.path(&set.output), ..set.clone() }))
    };
    let dumps = sets.iter().map(dump).collect_vec();
    let all = series::group(dumps.iter().flatten().cloned().collect(), root, session);
    let names: HashMap<&Path, &String> =
        all.iter().flat_map(|series| series.dumps.iter().map(|dump| (dump.path(), &series.name))).collect();
    dumps.iter().map(|dump| Some(names.get(dump.as_ref()?.path())?.to_string())).collect()
}

pub(super) fn text(sets: &[Inspection]) -> String {
    let by_series = sets.iter().into_group_map_by(|set| set.series.as_deref());
    let by_series = by_series.into_iter().sorted_by_key(|(name, _)| (name.is_none(), *name)).collect_vec();
    let rows = by_series.iter().filter_map(|(name, dumps)| Some(row((*name)?, dumps))).collect_vec();
    let dumps = count(sets.iter().filter(|set| set.series.is_some()).count(), "dump");
    let faults = match sets.iter().filter_map(fault).count() {
        0 => "no fault found".into(),
        faults => count(faults, "fault"),
    };
    let mut lines = vec![format!("{dumps} in {} series, {faults}", rows.len())];
    let titles = ["series", "convention", "dumps", "merged", "faulty", "with warnings", "parts", "size"];
    lines.extend(table(titles, rows, usize::MAX).iter().map(|line| format!("  {line}")));
    for (name, dumps) in &by_series {
        let mut faults = dumps.iter().filter_map(|set| fault(set)).peekable();
        if faults.peek().is_some() {
            lines.push(format!("  faults {}", name.map_or("outside any series".into(), |name| format!("in {name}"))));
        }
        lines.extend(faults.by_ref().take(MOST_LISTED).map(|fault| format!("    {fault}")));
        lines.extend(Some(faults.count()).filter(|&more| more > 0).map(|more| format!("    and {more} more")));
    }
    lines.iter().map(|line| printable(line.trim_end()) + "\n").collect()
}

fn row(name: &str, dumps: &[&Inspection]) -> [String; 8] {
    let facts = dumps.iter().map(|set| Facts::of(set)).collect_vec();
    let with = |applies: fn(&Inspection) -> bool| dumps.iter().filter(|set| applies(set)).count().to_string();
    let part_counts = facts.iter().map(|facts| facts.parts).minmax().into_option();
    [
        printable(name),
        facts.iter().filter_map(|facts| facts.convention).unique().map(printable).join(", "),
        dumps.len().to_string(),
        with(|set| set.provenance.is_some()),
        with(|set| fault(set).is_some()),
        facts.iter().filter(|facts| facts.has_warnings).count().to_string(),
        part_counts.iter().flat_map(|&(fewest, most)| [fewest, most]).dedup().join("-"),
        Size(facts.iter().map(|facts| facts.bytes).fold(0, u64::saturating_add)).to_string(),
    ]
}

/// What the parts say about a dump, or its merged file once they are gone.
struct Facts<'a> {
    convention: Option<&'a str>,
    parts: usize,
    bytes: u64,
    has_warnings: bool,
}

impl<'a> Facts<'a> {
    fn of(set: &'a Inspection) -> Self {
        match set.provenance.as_ref().filter(|_| set.parts.is_empty()) {
            Some(record) => Self {
                convention: Some(&record.convention),
                parts: record.count(),
                bytes: record.bytes,
                has_warnings: !record.warnings.is_empty(),
            },
            None => Self {
                convention: set.convention.as_deref(),
                parts: set.parts.len(),
                bytes: set.bytes(),
                has_warnings: !set.warnings.is_empty(),
            },
        }
    }
}

/// Holes that --allow-missing has let pass count too.
fn fault(set: &Inspection) -> Option<String> {
    let holes =
        set.missing.reason.as_ref().or(set.provenance.as_ref().and_then(|record| record.missing.reason.as_ref()));
    match &set.error {
        Some(error) => Some(words::with_folder(&set.output, error.message())),
        None => Some(format!("{} has holes: {}", words::path(&set.output), holes?)),
    }
}
