//! What to tell the user when no convention fits. A guess is only ever printed, never merged on.

use std::path::Path;

use itertools::Itertools;

use super::tiling::{self, IntegerAttribute, OffsetGuess};
use crate::base::error::Error;
use crate::base::names::Name;
use crate::base::options::AxisOrder;
use crate::base::text;
use crate::model::{Array, Datatype, HashSet, Part, path};

const MOST_ATTRIBUTES: usize = 16;
const MOST_COMMANDS: usize = 4;
const MOST_PARTS_SPELLED: usize = 8;

/// `flag` is the one that ruled out the other conventions, if any did.
pub fn unknown_layout(parts: &[Part], flag: Option<&str>) -> Error {
    let mut error = Error::inconsistent(match flag {
        None => "the layout of the parts is unknown".into(),
        Some(flag) => format!("the layout of the parts is unknown: with {flag}, no dataset has a placement"),
    });
    let (differing, constant) = integer_attributes(parts);
    error = error.hint(match differing.is_empty() {
        true => "no integer attribute differs between the parts",
        false => "these integer attributes differ between the parts:",
    });
    for IntegerAttribute { object, name, .. } in &differing {
        let values = parts.iter().filter_map(|part| part.attribute(object, name));
        let values = values.map(ToString::to_string).unique().take(4).collect_vec();
        let more = if values.len() > 3 { ", ..." } else { "" };
        error = error.hint(format_args!("  {object}@{name}: {}{more}", values.iter().take(3).format(", ")));
    }
    let tilings = tiling::find(parts, &differing).into_iter().map(|tiling| (stated_shape(&tiling, &constant), tiling));
    // A global shape that fits is evidence for one reading over another.
    let tilings = tilings.max_set_by_key(|(shape, _)| shape.is_some());
    match tilings.as_slice() {
        [] => {}
        [(_, tiling)] => {
            error = error.hint(format_args!("the pieces of {} fit together with these flags; try:", tiling.dataset))
        }
        _ => error = error.hint("the pieces fit together in several ways, with different results; try the right one:"),
    }
    for (shape, tiling) in tilings.iter().take(MOST_COMMANDS) {
        error = error.hint(format_args!("  {}", command(parts, tiling, *shape, &differing)));
    }
    error
        .hint("--offset-attr names the offset, --concat joins rows in rank order, and --layout describes anything else")
        .hint("`h5stitch inspect --suggest-layout` drafts a layout file")
}

/// Those that differ between parts and those that do not, each name once.
pub fn integer_attributes(parts: &[Part]) -> (Vec<IntegerAttribute<'_>>, Vec<IntegerAttribute<'_>>) {
    let (mut differing, mut constant, mut seen) = (Vec::new(), Vec::new(), HashSet::default());
    let Some(model) = parts.iter().min_by_key(|part| std::cmp::Reverse(part.objects.len())) else {
        return (differing, constant);
    };
    for (object, attribute) in
        model.entries().flat_map(|(path, object)| object.attributes.iter().map(move |a| (path, a)))
    {
        let (name, value) = (attribute.name.as_str(), &attribute.value);
        if !matches!(*value.datatype, Datatype::Integer { .. }) || seen.contains(&(name, true)) {
            continue;
        }
        let copies = parts.iter().map(|part| part.attribute(object, name));
        let differs = copies.clone().flatten().any(|other| !other.means_same(value));
        let list = if differs { &mut differing } else { &mut constant };
        if list.len() < MOST_ATTRIBUTES * if differs { 1 } else { 4 } && seen.insert((name, differs)) {
            let is_short = |value: &&Array| value.count() <= tiling::MOST_AXES;
            let values = copies.take(if differs { parts.len() } else { 1 });
            list.push(IntegerAttribute {
                object,
                name,
                values: values.map(|value| value.filter(is_short)?.integers()).collect(),
            });
        }
    }
    (differing, constant)
}

pub fn stated_shape<'a>(
    tiling: &OffsetGuess,
    constant: &'a [IntegerAttribute<'a>],
) -> Option<&'a IntegerAttribute<'a>> {
    let mut shape = tiling.shape.clone();
    if tiling.order == AxisOrder::Fortran {
        shape.reverse();
    }
    constant.iter().find(|attribute| attribute.values[0].as_ref() == Some(&shape))
}

fn command(
    parts: &[Part],
    tiling: &OffsetGuess,
    shape: Option<&IntegerAttribute>,
    differing: &[IntegerAttribute],
) -> String {
    let spell = |attribute: &IntegerAttribute| {
        let is_inherited = path::ancestors(tiling.dataset).contains(&attribute.object);
        let is_bare = is_inherited && !attribute.name.contains(['/', '@']) && !attribute.name.starts_with('-');
        if is_bare { attribute.name.to_owned() } else { format!("{}@{}", attribute.object, attribute.name) }
    };
    let is_leading = tiling.axes.iter().copied().eq(0..tiling.axes.len());
    let flags = [
        ("--offset-attr", Some(tiling.offsets.iter().map(|offset| spell(offset)).join(","))),
        ("--shape-attr", shape.map(spell)),
        ("--ghost", (tiling.excess > 0).then(|| (tiling.excess / 2).to_string())),
        ("--index-base", (tiling.base > 0).then(|| tiling.base.to_string())),
        ("--axis-order", (tiling.order == AxisOrder::Fortran).then(|| "fortran".into())),
        ("--axes", (!is_leading).then(|| tiling.axes.iter().join(","))),
    ];
    let by_rank = differing
        .iter()
        .filter(|attribute| belongs_to_rank(parts, attribute, tiling))
        .map(|attribute| ("--per-rank", Some(glob::Pattern::escape(&spell(attribute)))));
    let flags = flags.into_iter().chain(by_rank).filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten();
    let words = ["h5stitch".into(), "merge".into()].into_iter().chain(inputs(parts));
    let words = words.chain(["-o".into(), "merged.h5".into()]).chain(flags).map(|word| text::printable(&word));
    // Only a NUL cannot be quoted, and that has been spelled out.
    shlex::try_join(words.collect_vec().iter().map(String::as_str)).unwrap_or_default()
}

/// Whether an attribute is a rank, a corner or a size. Any other may be a step, and must go on being refused.
fn belongs_to_rank(parts: &[Part], attribute: &IntegerAttribute, tiling: &OffsetGuess) -> bool {
    let is_used = tiling.offsets.iter().any(|offset| std::ptr::eq(*offset, attribute));
    let values: Option<Vec<&Vec<i64>>> = attribute.values.iter().map(Option::as_ref).collect();
    let Some(values) = values.filter(|_| !is_used && (attribute.object, attribute.name) != ("/", "rank")) else {
        return false;
    };
    let numbers = values.iter().flat_map(|value| value.iter().copied()).sorted().collect_vec();
    let is_rank = [0, 1].into_iter().any(|first| numbers.iter().copied().eq(first..first + parts.len() as i64));
    let is_size = parts.iter().zip(&values).all(|(part, value)| {
        let lengths = part.dataset(tiling.dataset).map_or(&[][..], |dataset| &dataset.shape);
        value.iter().all(|&cells| lengths.iter().any(|&length| length as i64 - tiling.excess == cells))
    });
    is_rank || is_size || tiling.axes.len() > 1 && values[0].len() == tiling.axes.len()
}

/// The parts by name, or by a glob if they are many and differ only in numbers.
fn inputs(parts: &[Part]) -> Vec<String> {
    let names = parts.iter().map(|part| Name::new(&part.path)).collect_vec();
    let as_argument = |text: &str| match text.starts_with(['-', '@']) {
        true => text::from_path(Path::new(".").join(text)),
        false => text.to_owned(),
    };
    if names.len() <= MOST_PARTS_SPELLED {
        return names.iter().map(|name| as_argument(&name.text)).collect();
    }
    if !names.iter().map(Name::skeleton).all_equal() {
        return vec!["PARTS".into()];
    }
    let first = &names[0];
    let varies = |nth: &usize| !names.iter().map(|name| &name.text[name.numbers[*nth].clone()]).all_equal();
    let pieces = first.replacing((0..first.numbers.len()).filter(varies).map(|nth| &first.numbers[nth]), "\0");
    vec![as_argument(&pieces.split('\0').map(glob::Pattern::escape).join("[0-9]*"))]
}
