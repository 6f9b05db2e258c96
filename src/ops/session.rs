//! What one call of the library works with, and the way from paths to a plan that all calls share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::base::names::Pattern;
use crate::base::options::Options;
use crate::base::progress::Progress;
use crate::base::sys;
use crate::base::team::{Phase, Team};
use crate::base::workers::{Budget, Workers};
use crate::convention::{Convention, Conventions, Selector};
use crate::engine::gather;
use crate::format::scan::{self, Scanners};
use crate::model::path::Globs;
use crate::model::{Array, PackedParts, Part};
use crate::plan::{Context, MOST_PARTS, Plan, Siblings};

#[derive(Clone)]
pub struct Session<'a> {
    pub options: &'a Options,
    pub progress: &'a dyn Progress,
    pub workers: Workers,
    pub conventions: Arc<Conventions>,
    pub pattern: Option<Arc<Pattern>>,
    selector: Arc<Selector>,
    scanners: Arc<Scanners>,
}

impl<'a> Session<'a> {
    pub fn new(options: &'a Options, progress: &'a dyn Progress) -> Result<Self> {
        options.check()?;
        let workers = Workers::new(options);
        Ok(Self {
            options,
            progress,
            conventions: Arc::new(Conventions::new(options)?),
            pattern: options.pattern.as_deref().map(Pattern::new).transpose()?.map(Arc::new),
            selector: Arc::new(Selector::new(options)?),
            scanners: Arc::new(Scanners::new(options, &workers)),
            workers,
        })
    }

    /// Scans the parts and plans their merge. The plan may be of an incomplete set; see [`Plan::shortfall`].
    pub fn plan(&self, paths: &[PathBuf], output_name: &str, siblings: &Siblings, team: Team) -> Result<Plan> {
        self.plan_scanned(self.scan(paths, output_name, team)?, output_name, siblings, team)
    }

    /// Every member scans a share of the parts, and gets them all.
    pub fn scan(&self, paths: &[PathBuf], output_name: &str, team: Team) -> Result<Vec<Part>> {
        let scan_share = || {
            if paths.len() > MOST_PARTS {
                return Err(Error::usage(format_args!(
                    "{output_name} has {} parts, beyond the limit of {MOST_PARTS}",
                    paths.len()
                )));
            }
            let share = team.share(paths.len() as u64, 0);
            let mine = &paths[share.start as usize..share.end as usize];
            self.workers.probe(mine);
            self.scanners.scan(mine, &self.workers, self.progress)
        };
        if team.size() == 1 {
            return team.agree(Phase::Scan, scan_share);
        }
        let append = |all: &mut PackedParts, share| {
            all.append(share);
            Ok(())
        };
        team.reduce(Phase::Scan, || scan_share().map(PackedParts::from_iter), append).map(PackedParts::unpack)
    }

    /// As [`Self::plan`], for parts that [`Self::scan`] has returned.
    pub fn plan_scanned(
        &self,
        mut parts: Vec<Part>,
        output_name: &str,
        siblings: &Siblings,
        team: Team,
    ) -> Result<Plan> {
        let budgets = team.collect(Phase::Scan, || Ok(vec![self.workers.budget()]))?;
        let budget = budgets.into_iter().reduce(Budget::shared_with).unwrap_or_else(|| self.workers.budget());
        log::debug!("{output_name}: {} threads and {} bytes for buffers", budget.threads, budget.memory);
        team.agree(Phase::Plan, || {
            let none_found = || Error::incomplete(format_args!("no part of {output_name} was found"));
            let (first, rest) = parts.split_first_mut().ok_or_else(none_found)?;
            if team.size() > 1 {
                rest.iter_mut().for_each(|part| part.share_with(first));
            }
            let convention = self.conventions.detect(&parts);
            let convention = convention.map_err(|error| super::suggest::offer_coordinates(error, &parts, self))?;
            let companion = take_companion(convention, &mut parts)?;
            if parts.is_empty() {
                return Err(none_found());
            }
            self.plan_with(parts, companion, output_name, siblings, budget)
        })
    }

    /// The companion file of these parts, if they have one that can be read.
    pub fn companion(&self, parts: &[Part]) -> Option<Part> {
        parts.first()?;
        find_companion(self.conventions.detect(parts).ok()?, parts)?.1.ok()
    }

    /// Whether `--include` matches an object of this file.
    pub fn includes_any_of(&self, part: &Part) -> bool {
        part.paths.iter().any(|path| self.selector.include.cover(path))
    }

    /// Plans a few parts, only to see whether they go together.
    pub fn plan_sample(&self, parts: Vec<Part>) -> Result<Plan> {
        let options = Options { expect_parts: None, ..self.options.clone() };
        // Whether the files are parts does not depend on which of their objects are wanted.
        let selector = Selector { include: Globs::default(), ..Selector::clone(&self.selector) };
        let unselective = Session { options: &options, selector: Arc::new(selector), ..self.clone() };
        unselective.plan_with(parts, None, "", &Siblings::default(), self.workers.budget())
    }

    fn plan_with(
        &self,
        parts: Vec<Part>,
        companion: Option<Part>,
        output_name: &str,
        siblings: &Siblings,
        budget: Budget,
    ) -> Result<Plan> {
        let (convention, selector, pattern) =
            (self.conventions.detect(&parts)?, &self.selector, self.pattern.as_deref());
        let read = &|part: &Part, path: &str| self.read_whole(part, path);
        Plan::new(
            parts,
            companion,
            Context {
                convention,
                options: self.options,
                selector,
                pattern,
                output_name,
                read,
                workers: &self.workers,
                budget,
                siblings,
            },
        )
    }

    pub fn read_whole(&self, part: &Part, path: &str) -> Result<Array> {
        crate::base::progress::check(self.progress)?;
        gather::read_whole(part, path, &self.workers)
    }

    /// Refuses an incomplete set, unless that is allowed.
    pub fn require_whole(&self, plan: &Plan) -> Result<()> {
        let has_hole = !plan.missing.ranks.is_empty() || !plan.missing.cells.is_empty();
        let remedy = if has_hole { "fills the hole" } else { "merges what is there" };
        let explain = |error: Error| error.hint(format_args!("nothing was written; --allow-missing {remedy}"));
        plan.refusal(self.options).map(explain).map_or(Ok(()), Err)
    }

    /// Refuses if any part is no longer the file that was scanned.
    pub fn require_unchanged(&self, parts: impl IntoIterator<Item = &'a Part>) -> Result<()> {
        let parts = Vec::from_iter(parts);
        let stamp =
            |path: &Path| path.metadata().map(|file| (&file).into()).map_err(|cause| Error::unreadable(path, cause));
        self.workers.for_files(&parts, |part| part.check_unchanged(stamp(&part.path)?)).map(drop)
    }
}

/// The path of the set's companion file, and its scan.
fn find_companion(convention: &dyn Convention, parts: &[Part]) -> Option<(PathBuf, Result<Part>)> {
    let path = parts.iter().find_map(|part| convention.companion(part))?;
    let found = scan::one(&path);
    convention.takes_companion(found.as_ref().ok()).then_some((path, found))
}

/// Scans the set's companion file, which does not count as a part even if it was named as one.
fn take_companion(convention: &dyn Convention, parts: &mut Vec<Part>) -> Result<Option<Part>> {
    let Some((path, found)) = find_companion(convention, parts) else { return Ok(None) };
    parts.retain(|part| part.path.file_name() != path.file_name() || !sys::is_same_file(&part.path, &path));
    found.map(Some).map_err(|error| error.hint("it holds attributes and objects that the parts lack"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_parts_are_refused_before_any_is_opened() {
        let (options, paths) = (Options::default(), vec![PathBuf::new(); MOST_PARTS + 1]);
        let refusal = Session::new(&options, &())
            .unwrap()
            .plan(&paths, "out.h5", &Siblings::default(), Team::default())
            .err()
            .unwrap();
        assert!(refusal.message().contains("4194305 parts, beyond the limit"), "{refusal}");
    }
}
