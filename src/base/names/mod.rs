//! Finds the numbers in file names, and takes the rank out of a name. Which number is the rank is often known only
//! from the contents of the files; see `discover`.

mod folders;
#[cfg(test)]
pub mod mutation;
mod pattern;

use std::ops::Range;
use std::path::{Path, PathBuf};

pub use folders::{RealFolders, common_folder, file_name, folder_of, real, real_folder};
use itertools::Itertools;
pub use pattern::Pattern;

use crate::base::text;

/// Words that mark the number after them as a rank, in a file's or a folder's name.
const RANK_LABELS: [&str; 10] = ["processor", "proc", "rank", "task", "node", "part", "cpu", "id", "pe", "p"];
const SEPARATORS: [char; 3] = ['.', '_', '-'];
const EXTENSIONS: [&str; 9] = ["h5", "hdf5", "hdf", "he5", "nc", "nc4", "cdf", "vsh5", "h5part"];

/// A path as text, and where its numbers are.
#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    /// The byte ranges of the runs of digits, other than those in an extension such as `.h5`.
    pub numbers: Vec<Range<usize>>,
}

impl Name {
    pub fn new(path: &Path) -> Self {
        let text = text::from_path(path);
        let (mut numbers, mut at) = (Vec::new(), 0);
        for run in text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
            let in_extension = || {
                let start = text[..at].rfind('.').map_or(0, |dot| dot + 1);
                start > 0 && text[start..].split(['.', '/']).next().is_some_and(is_extension)
            };
            if run[0].is_ascii_digit() && run.len() < 19 && !in_extension() {
                numbers.push(at..at + run.len());
            }
            at += run.len();
        }
        Self { text, numbers }
    }

    pub fn path(&self) -> PathBuf {
        text::to_path(&self.text)
    }

    pub fn value(&self, number: &Range<usize>) -> u64 {
        self.text[number.clone()].parse().unwrap_or(0)
    }

    /// The text with some of its numbers, in order, replaced.
    pub fn replacing<'a>(&self, numbers: impl IntoIterator<Item = &'a Range<usize>>, with: &str) -> String {
        let (mut replaced, mut at) = (String::new(), 0);
        for number in numbers {
            replaced.extend([&self.text[at..number.start], with]);
            at = number.end;
        }
        replaced + &self.text[at..]
    }

    /// What all names that differ only in their numbers have in common.
    pub fn skeleton(&self) -> String {
        self.replacing(&self.numbers, "\0")
    }

    /// What the merged files of one time series have in common. Nested grids are series of their own.
    pub fn series(&self) -> String {
        let steps = self.numbers.len() - usize::from(self.may_be_nested_grid());
        let stream = self.file_start()..self.end_of_stream_name();
        self.replacing(self.numbers[..steps].iter().filter(|number| !stream.contains(&number.start)), "\0")
    }

    /// Up to here, the numbers in the file's name tell apart outputs that are written side by side. That is up to WRF's
    /// domain, as in `auxhist2_d01_`, or before MITgcm's iteration, as in `diag2.0000000720.nc`.
    fn end_of_stream_name(&self) -> usize {
        let end = |number: &Range<usize>| {
            let is_iteration =
                number.len() == 10 && self.text[..number.start].ends_with('.') && &self.text[number.end..] == ".nc";
            if self.is_wrf_domain(number) { Some(number.end) } else { is_iteration.then_some(number.start) }
        };
        self.file_numbers().iter().find_map(end).unwrap_or(0)
    }

    /// The number of parts and the rank, if the name ends in them as Exodus's do: `out.e.16.03`.
    pub fn count_and_rank(&self) -> Option<(u64, u64)> {
        let [.., count, rank] = self.file_numbers() else { return None };
        let fits = rank.end == self.text.len()
            && &self.text[count.end..rank.start] == "."
            && self.text[..count.start].ends_with('.');
        Some((self.value(count), self.value(rank))).filter(|(count, rank)| fits && rank < count)
    }

    /// The number of an MITgcm tile, as in `grid.t003.nc`.
    pub fn tile_number(&self) -> Option<Range<usize>> {
        let number = self.file_numbers().last()?;
        (self.text[..number.start].ends_with(".t") && &self.text[number.end..] == ".nc").then(|| number.clone())
    }

    /// The serial number that ends the name of the file's folder, after any date: `mnc_0002`, `mnc_20240131_0002`.
    pub fn serial_folder_numbers(&self) -> Vec<Range<usize>> {
        let Some((_, serial)) = self.folder_label_and_number().filter(|(_, number)| number.len() >= 4) else {
            return Vec::new();
        };
        let date = self.numbers.iter().find(|number| {
            number.len() == 8 && self.text.get(number.end..serial.start).is_some_and(|between| between == "_")
        });
        date.cloned().into_iter().chain([serial]).collect()
    }

    fn file_start(&self) -> usize {
        self.text.rfind('/').map_or(0, |slash| slash + 1)
    }

    /// The numbers in the file's own name.
    pub fn file_numbers(&self) -> &[Range<usize>] {
        &self.numbers[self.numbers.partition_point(|number| number.start < self.file_start())..]
    }

    /// The number that ends the name of the file's folder, with the word before it.
    fn folder_label_and_number(&self) -> Option<(&str, Range<usize>)> {
        let number = self.numbers.iter().find(|number| number.end + 1 == self.file_start())?;
        let label = self.text[..number.start].rsplit('/').next()?.trim_end_matches(SEPARATORS);
        Some((label, number.clone()))
    }

    /// The number of a folder that may be a rank's, such as `3/`, `id3/` or `Rank3/`.
    pub fn folder_number(&self) -> Option<Range<usize>> {
        let (label, number) = self.folder_label_and_number()?;
        (label.is_empty() || is_rank_label(label)).then_some(number)
    }

    /// The numbers that could be a rank: that of a folder with a rank's label, and those in the file's name. A bare
    /// `3/` is more often a time step, and is left out.
    pub fn rank_candidates(&self) -> Vec<Range<usize>> {
        let of_folder = self.folder_label_and_number().filter(|(label, _)| is_rank_label(label));
        of_folder.map(|(_, number)| number).into_iter().chain(self.file_numbers().iter().cloned()).collect()
    }

    /// Whether the name ends as CROCO's nested grids do, in `.nc.1`. Grids count from 1 and are not padded with zeros.
    pub fn may_be_nested_grid(&self) -> bool {
        self.numbers.last().is_some_and(|number| {
            number.end == self.text.len()
                && self.text[..number.start].ends_with(".nc.")
                && !self.text[number.start..].starts_with('0')
        })
    }

    /// The number that is a rank by the form of the name alone: `x.h5.3`, or `h_s1/h_s1_p3.h5`.
    pub fn evident_rank(&self) -> Option<Range<usize>> {
        let number = self.numbers.last()?;
        let extension = self.text[..number.start].strip_suffix('.').and_then(|stem| stem.rsplit_once('.'));
        let is_suffix =
            number.end == self.text.len() && extension.is_some_and(|(_, extension)| is_extension(extension));
        (is_suffix || self.is_in_folder_of_its_set(number)).then(|| number.clone())
    }

    /// Dedalus keeps the parts of `h_s1.h5` in a folder of that name, as `h_s1/h_s1_p3.h5`.
    fn is_in_folder_of_its_set(&self, rank: &Range<usize>) -> bool {
        let Some(stem) = self.text.get(self.file_start()..rank.start).and_then(|stem| stem.strip_suffix("_p")) else {
            return false;
        };
        Path::new(&self.text).parent().and_then(Path::file_name).is_some_and(|folder| folder == stem)
            && &self.text[rank.end..] == ".h5"
    }

    /// The name of the merged file, given where the rank is.
    pub fn without_rank(&self, ranks: &[Range<usize>]) -> PathBuf {
        let mut text = self.text.clone();
        // Removing a folder removes every number in its name. Only the numbers before `intact` are still in place.
        let mut intact = text.len();
        for rank in ranks.iter().rev() {
            if rank.end > intact {
                continue;
            }
            let start = text[..rank.start].rfind('/').map_or(0, |slash| slash + 1);
            if self.is_in_folder_of_its_set(rank) {
                text.replace_range(start - 1..rank.end, "");
                intact = start - 1;
            } else if let Some(slash) = text[rank.end..].find('/') {
                text.replace_range(start..=rank.end + slash, "");
                intact = start;
            } else {
                let (before, after) = (&text[start..rank.start], &text[rank.end..]);
                let before =
                    before.strip_suffix('t').filter(|_| self.tile_number().as_ref() == Some(rank)).unwrap_or(before);
                // Carpet writes `rho.xyz.file_3.h5`, and its readers look for `rho.xyz.h5`.
                let bare = before.strip_suffix(".file_").or(before.strip_suffix(SEPARATORS)).unwrap_or(before);
                let stem = RANK_LABELS
                    .iter()
                    .find_map(|label| bare.strip_suffix(label)?.strip_suffix(SEPARATORS))
                    .unwrap_or(bare);
                let name = match (stem, after.strip_prefix(['_', '-'])) {
                    ("", Some(rest)) => rest.to_owned(),
                    ("", None) => format!("merged{after}"),
                    _ => format!("{stem}{after}"),
                };
                intact = start + stem.len();
                text.replace_range(start.., &name);
            }
        }
        text::to_path(&text)
    }

    /// WRF's names have no extension.
    pub fn suggests_hdf5_or_netcdf(&self) -> bool {
        self.text[self.file_start()..].split('.').skip(1).any(is_extension)
            || self.file_numbers().iter().any(|number| self.is_wrf_domain(number))
    }

    /// As in `wrfinput_d01` and `wrfout_d01_2020-01-01`.
    fn is_wrf_domain(&self, number: &Range<usize>) -> bool {
        let after = &self.text[number.end..];
        number.len() == 2 && self.text[..number.start].ends_with("_d") && (after.is_empty() || after.starts_with('_'))
    }
}

fn is_rank_label(text: &str) -> bool {
    RANK_LABELS.iter().any(|label| text.eq_ignore_ascii_case(label))
}

pub fn is_extension(text: &str) -> bool {
    EXTENSIONS.iter().any(|extension| text.eq_ignore_ascii_case(extension))
}

/// A key that sorts numbers in names as numbers.
pub fn natural_order(path: &Path) -> (String, Vec<u64>, String) {
    let name = Name::new(path);
    (name.skeleton(), name.numbers.iter().map(|number| name.value(number)).collect(), name.text)
}

/// The ranks that the names of one set's parts give them.
pub struct Numbering {
    /// One for each path, all distinct.
    pub ranks: Vec<u64>,
    sample: Name,
    places: Vec<Range<usize>>,
}

impl Numbering {
    pub fn find(paths: &[&Path], pattern: Option<&Pattern>) -> Option<Self> {
        paths.first()?;
        let names = paths.iter().map(|path| Name::new(path)).collect_vec();
        let by = |locate: &dyn Fn(&Name) -> Option<Vec<Range<usize>>>| {
            let ranks: Vec<u64> =
                names.iter().map(|name| Some(name.value(locate(name)?.first()?))).collect::<Option<_>>()?;
            ranks.iter().all_unique().then_some(Self { ranks, sample: names[0].clone(), places: locate(&names[0])? })
        };
        if let Some(pattern) = pattern {
            return by(&|name| pattern.find_rank(name));
        }
        let suffixes = names.iter().map(|name| name.evident_rank().map(|number| name.value(&number))).collect_vec();
        let is_one_nested_grid =
            names.len() > 1 && names.iter().all(Name::may_be_nested_grid) && suffixes.iter().all_equal();
        if suffixes.iter().all(Option::is_some) && !is_one_nested_grid {
            return by(&|name| Some(vec![name.evident_rank()?]));
        }
        // Otherwise the rank is the last number that is different in every name.
        let file_skeleton = |path: &&Path| Name::new(Path::new(path.file_name().unwrap_or_default())).skeleton();
        if names.len() < 2 || !paths.iter().map(file_skeleton).all_equal() {
            return None;
        }
        (0..names[0].numbers.len()).find_map(|back| by(&|name| Some(vec![name.numbers.iter().nth_back(back)?.clone()])))
    }

    pub fn merged_name(&self) -> PathBuf {
        self.sample.without_rank(&self.places)
    }

    /// Where the part of this rank would be.
    pub fn path_of(&self, rank: u64) -> PathBuf {
        let digits = &self.sample.text[self.places[0].clone()];
        let width = if digits.starts_with('0') { digits.len() } else { 0 };
        text::to_path(&self.sample.replacing(&self.places, &format!("{rank:0width$}")))
    }
}

#[cfg(test)]
mod tests;
