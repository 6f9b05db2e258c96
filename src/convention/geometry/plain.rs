//! What any HDF5 file can say: dimension scales, labels, and a time at its root.

use super::{AxisRole, Coordinates, DIRECTIONS, NamedAxis, Time, number};
use crate::model::{Dataset, Part, path};

const TIME_NAMES: [&str; 5] = ["time", "t", "sim_time", "simtime", "current_time"];

pub fn time(file: &Part) -> Time {
    let is_time = |name: &str| TIME_NAMES.contains(&name.to_lowercase().as_str());
    let mut attributes = file.objects[0].attributes.iter().filter(|attribute| is_time(&attribute.name));
    let stored = || {
        let mut at_root = file.datasets().filter(|(path, _)| path::parent(path) == Some("/"));
        let (path, _) = at_root.find(|(path, dataset)| is_time(path::name(path)) && holds_one_number(dataset))?;
        Some(Time::Stored(path.to_owned()))
    };
    let stated = attributes.find_map(|attribute| number(file, "/", &attribute.name));
    stated.map(Time::Stated).or_else(stored).unwrap_or_default()
}

fn holds_one_number(dataset: &Dataset) -> bool {
    !dataset.null && dataset.whole().cells() == 1 && dataset.datatype.is_number()
}

/// An axis is named by its label, or else after its first scale, or else by its position.
pub fn axes(file: &Part, path: &str, dataset: &Dataset) -> Vec<NamedAxis> {
    let labels = file.attribute(path, "DIMENSION_LABELS").and_then(|labels| labels.texts()).unwrap_or_default();
    let is_scale = file.text(path, "CLASS").as_deref() == Some("DIMENSION_SCALE");
    let describe = |(axis, &length): (usize, &u64)| {
        let fits =
            |scale: &&str| file.dataset(scale).is_some_and(|s| s.shape[..] == [length] && s.datatype.is_number());
        let scale = scales(file, path, axis).into_iter().chain(is_scale.then_some(path)).find(fits);
        let label = labels.get(axis).filter(|label| !label.is_empty() && !label.contains('/')).cloned();
        let name = label.or(scale.map(|scale| path::name(scale).to_owned())).unwrap_or_else(|| format!("dim_{axis}"));
        let direction = DIRECTIONS.iter().position(|direction| name.eq_ignore_ascii_case(direction));
        let listed = scale.map(|scale| Coordinates::Listed { path: scale.to_owned(), centred: false });
        let role = direction.map_or(AxisRole::Other, AxisRole::Space);
        NamedAxis { name, length, role, coordinates: listed.unwrap_or(Coordinates::Unknown) }
    };
    dataset.shape.iter().enumerate().map(describe).collect()
}

fn scales<'a>(file: &'a Part, path: &str, axis: usize) -> Vec<&'a str> {
    let attached = file.attribute(path, "DIMENSION_LIST").and_then(|lists| lists.values().get(axis));
    attached.map(|scales| scales.targets()).unwrap_or_default()
}
