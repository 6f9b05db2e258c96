//! Writes a draft as TOML. Names from the parts are quoted in keys and made printable in comments.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::{Draft, Grid, Treatment, is_named_like_time, is_step_word};
use crate::base::text::printable;
use crate::base::words;
use crate::model::{Datatype, HashMap, HashSet, path};

/// Attributes with such a word may count the ranks.
const COUNT_WORDS: [&str; 7] = ["proc", "rank", "task", "size", "file", "cpu", "np"];

const WAYS_TO_PLACE: &str = r#"placement = "block", with one of these:
  global_offset = "/Header@start"                 an offset in cells
  grid_coords = { file_name = "*_{}_{}.h5" }      a place in the process grid, here from the file's name
  process_grid = [4, 2]                           the rank's place in a grid of this shape
or else placement = "rows", "sum", "min", "max", "per_rank" or "drop""#;

pub fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

pub fn list(mut items: impl Iterator<Item = impl Display>) -> String {
    format!("[{}]", items.join(", "))
}

/// One line of comment, whatever the text holds.
fn remark(f: &mut Formatter, text: impl Display) -> fmt::Result {
    writeln!(f, "# {}", printable(&text.to_string()))
}

fn commented(f: &mut Formatter, lines: &str) -> fmt::Result {
    lines.lines().try_for_each(|line| writeln!(f, "# {line}"))
}

impl Display for Draft<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let parts = self.survey.parts;
        remark(f, format_args!("A draft for {}, from {}.", words::count(parts.len(), "part"), parts[0]))?;
        remark(f, "Check it against the code that wrote them, settle each UNDECIDED, and pass it to --layout.")?;
        if let Some(name) = self.survey.known_convention {
            remark(f, format_args!("These parts need no layout: they follow the convention {name}."))?;
        }
        writeln!(f, "version = 1\n")?;
        self.write_identity(f)?;
        if self.survey.has_tiling_coordinates {
            writeln!(f, "\n# The coordinate variables place the tiles.\nby_coordinates = true")?;
        }
        self.write_attributes(f)?;
        self.write_label(f)?;
        self.grids.iter().try_for_each(|grid| self.write_grid(f, grid))?;
        self.others.iter().try_for_each(|(treatment, paths)| self.write_others(f, *treatment, paths))?;
        writeln!(f, "\n# All other datasets must be the same in every part.")
    }
}

impl Draft<'_> {
    fn write_identity(&self, f: &mut Formatter) -> fmt::Result {
        match self.rank {
            Some(rank) => writeln!(f, "rank = {}", quoted(&rank.source()))?,
            None => remark(f, "Nothing in the parts is clearly a rank, so the number in their names is used.")?,
        }
        let count = self.constant.iter().find(|numbers| {
            numbers.values[0].as_deref() == Some(&[self.survey.parts.len() as i64])
                && COUNT_WORDS.iter().any(|word| numbers.name.to_lowercase().contains(word))
        });
        match count {
            Some(count) => writeln!(f, "nranks = {}", quoted(&count.source())),
            None => remark(f, "Nothing states the number of parts. Unless a global_shape does, give --expect-parts."),
        }
    }

    /// Numbers that differ by rank would stop the merge.
    fn write_attributes(&self, f: &mut Formatter) -> fmt::Result {
        let parts = self.survey.parts;
        let used: HashSet<&str> = self.positions().chain(self.rank).map(|numbers| numbers.name).collect();
        let all = parts.iter().flat_map(|part| part.entries()).flat_map(|(path, object)| {
            let numbers = object.attributes.iter().filter(|attribute| {
                matches!(*attribute.value.datatype, Datatype::Integer { .. } | Datatype::Float { .. })
            });
            numbers.map(move |attribute| (path, attribute.name.as_str()))
        });
        let (mut by_rank, mut clocks, mut partial) = (Vec::new(), Vec::new(), Vec::new());
        for (object, name) in all.unique().filter(|(_, name)| !used.contains(name)) {
            let values = parts.iter().filter_map(|part| part.attribute(object, name)).collect_vec();
            if values.iter().all(|value| value.means_same(values[0])) {
                continue;
            }
            // A timer is different on every rank, while a part from another step stands out from the rest.
            let is_timer = !is_step_word(name) && values.iter().map(|value| value.bytes()).all_unique();
            let kind = if is_named_like_time(name) && !is_timer {
                &mut clocks
            } else if values.len() < parts.len() || !values.iter().map(|value| value.count()).all_equal() {
                &mut partial
            } else {
                &mut by_rank
            };
            kind.push(quoted(&glob::Pattern::escape(&format!("{object}@{name}"))));
        }
        if !by_rank.is_empty() {
            writeln!(f, "\n# These differ by rank, and are kept as arrays by rank. drop_attributes leaves them out.")?;
            writeln!(f, "per_rank_attributes = {}", list(by_rank.iter()))?;
        }
        if !clocks.is_empty() {
            writeln!(f, "\n# UNDECIDED: these differ, so the parts may be from different steps:")?;
            remark(f, clocks.join(", "))?;
        }
        if !partial.is_empty() {
            writeln!(f, "\n# UNDECIDED: these differ, and not every part has them in one size.")?;
            commented(f, &format!("drop_attributes = {}", list(partial.iter())))?;
        }
        Ok(())
    }

    /// Numbered names that only one part has are usually blocks.
    fn write_label(&self, f: &mut Formatter) -> fmt::Result {
        let parts = self.survey.parts;
        let is_in_one_part = |path: &&&str| parts.iter().filter(|part| part.dataset(path).is_some()).count() == 1;
        let names = self.datasets.iter().filter(is_in_one_part).flat_map(|path| path::ancestors(path).map(path::name));
        let stems = names
            .filter_map(|name| Some(name.trim_end_matches(|c: char| c.is_ascii_digit())).filter(|stem| *stem != name));
        let Some((stem, _)) =
            stems.counts().into_iter().filter(|_| parts.len() > 1).max_by_key(|&(stem, count)| (count, stem))
        else {
            return Ok(());
        };
        writeln!(
            f,
            "\n# UNDECIDED: the parts have different numbered objects. If they are blocks of the same datasets,"
        )?;
        writeln!(f, "# name the text that tells them apart, and add a rule that says where each block lies.")?;
        commented(f, &format!("block_label = {}", quoted(&format!("/{stem}{{}}"))))
    }

    fn write_grid(&self, f: &mut Formatter, grid: &Grid) -> fmt::Result {
        if grid.readings.len() > 1 {
            writeln!(
                f,
                "\n# UNDECIDED: the pieces fit in {} ways, with different results. Uncomment one.",
                grid.readings.len()
            )?;
        }
        for (reading, rules) in grid.readings.iter().zip(&grid.rules) {
            writeln!(f)?;
            remark(f, reading.summary())?;
            if reading.guess.is_on_grid {
                remark(
                    f,
                    "UNDECIDED: a process grid does not show ghost layers or shared planes. Set them, and uncomment.",
                )?;
            } else {
                remark(
                    f,
                    "Layers beyond a tile's cells are taken for ghosts on both sides, and an odd one for a plane",
                )?;
                remark(f, "that neighbours share. Ghosts on an axis that is not listed do not show, and stay.")?;
            }
            for (nth, (keys, paths)) in rules.iter().enumerate() {
                let rule = format!("{}placement = \"block\"\n{keys}", self.heading(paths));
                f.write_str(if nth > 0 { "\n" } else { "" })?;
                if grid.is_decided() { f.write_str(&rule) } else { commented(f, &rule) }?;
            }
        }
        if grid.is_decided() {
            return Ok(());
        }
        let paths = grid.rules.iter().flat_map(|rules| rules.values().flatten().copied()).unique().collect_vec();
        writeln!(f, "\n# This rule has no position, so it stops the merge until a rule above it applies.")?;
        writeln!(f, "{}placement = \"block\"", self.heading(&paths))
    }

    fn write_others(&self, f: &mut Formatter, treatment: Treatment, paths: &[&str]) -> fmt::Result {
        let heading = self.heading(paths);
        match treatment {
            Treatment::Rows { axis } => {
                writeln!(
                    f,
                    "\n# These differ in length, so they are joined in rank order. Rows that several ranks hold"
                )?;
                writeln!(
                    f,
                    "# need placement = \"by_id\" instead.\n{heading}placement = \"rows\"\nconcat_axis = {axis}"
                )
            }
            Treatment::Indices { axis, into, base } => {
                writeln!(
                    f,
                    "\n# UNDECIDED: these may count the rows of another dataset in their own part, as cells count"
                )?;
                writeln!(
                    f,
                    "# their points. If so, uncomment the whole rule, and if not, all but its last two lines."
                )?;
                let keys = format!("concat_axis = {axis}\nindices_into = {}\nindex_base = {base}", quoted(into));
                commented(f, &format!("{heading}placement = \"rows\"\n{keys}"))
            }
            Treatment::Overlapping => {
                writeln!(
                    f,
                    "\n# UNDECIDED: each piece of these starts with the last rows of the one before. A block rule"
                )?;
                writeln!(f, "# with ghost or shared_plane keeps such rows once.")?;
                commented(f, &(heading + WAYS_TO_PLACE))
            }
            Treatment::PerRank => {
                writeln!(
                    f,
                    "\n# These are small and differ, so every rank's copy is kept. \"sum\", \"min\" or \"max\" may suit."
                )?;
                writeln!(f, "{heading}placement = \"per_rank\"")
            }
            Treatment::DifferingClock => {
                writeln!(f, "\n# UNDECIDED: these differ, so the parts may be from different steps. If they are not:")?;
                commented(f, &format!("{heading}placement = \"per_rank\""))
            }
            Treatment::Unknown => {
                writeln!(
                    f,
                    "\n# UNDECIDED: these differ between the parts, and nothing shows where their pieces lie."
                )?;
                commented(f, &(heading + WAYS_TO_PLACE))
            }
            Treatment::NotCompared => {
                writeln!(
                    f,
                    "\n# UNDECIDED: these have one shape, and were too large to compare. Unless they are copies:"
                )?;
                commented(f, &(heading + WAYS_TO_PLACE))
            }
        }
    }

    /// The start of a rule. A group stands for its datasets if all of them are meant.
    fn heading(&self, paths: &[&str]) -> String {
        let meant: HashSet<&str> = paths.iter().copied().collect();
        let mut is_all_meant: HashMap<&str, bool> = HashMap::default();
        for (dataset, above) in
            self.datasets.iter().flat_map(|&path| path::ancestors(path).map(move |above| (path, above)))
        {
            *is_all_meant.entry(above).or_insert(above != "/") &= meant.contains(dataset);
        }
        let outermost =
            paths.iter().filter_map(|path| path::ancestors(path).take_while(|above| is_all_meant[above]).last());
        format!("[[datasets]]\nmatch = {}\n", list(outermost.unique().map(|path| quoted(&glob::Pattern::escape(path)))))
    }
}
