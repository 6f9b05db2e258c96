//! netCDF, whichever code wrote it: the file names its dimensions, and CF's attributes say what they run along.

use super::{AxisRole, Coordinates, DIRECTIONS, Geometry, NamedAxis, Time, plain};
use crate::model::{Part, path};

pub fn describe(file: &Part) -> Option<Geometry> {
    let dimensions = &file.dimensions;
    dimensions.defined.first()?;
    // An unlimited dimension is the likelier to hold the records, but it may as well count icebergs.
    let in_time = dimensions.defined.iter().filter(|(name, _)| runs_along_time(file, name));
    let records = in_time.min_by_key(|(_, dimension)| !dimension.is_unlimited);
    let time = match records {
        Some((name, dimension)) => {
            Time::Records { dimension: path::name(name).into(), count: dimension.length, times: times(file, name) }
        }
        None => plain::time(file),
    };
    let mut geometry = Geometry { time, ..Geometry::default() };
    for (variable, names) in &dimensions.of_variable {
        let axis = |name: &String| {
            let role = match records {
                Some((in_time, _)) if in_time == name => AxisRole::Time,
                _ => direction(file, name).map_or(AxisRole::Other, AxisRole::Space),
            };
            let listed =
                has_coordinates(file, name).then(|| Coordinates::Listed { path: name.clone(), centred: false });
            let axis = NamedAxis::new(path::name(name), dimensions.length(name).unwrap_or(0), role);
            NamedAxis { coordinates: listed.unwrap_or(Coordinates::Unknown), ..axis }
        };
        geometry.axes.insert(variable.clone(), names.iter().map(axis).collect());
        geometry.obstacles.extend(obstacle(file, variable).map(|cause| (variable.clone(), cause)));
    }
    Some(geometry)
}

fn has_coordinates(file: &Part, dimension: &str) -> bool {
    file.dimensions.of(dimension) == [dimension] && file.dataset(dimension).is_some_and(|d| d.datatype.is_number())
}

/// The letter of the axis, in lower case, as CF and FMS state it.
fn stated_axis(file: &Part, dimension: &str) -> Option<String> {
    ["axis", "cartesian_axis"].iter().find_map(|name| Some(file.text(dimension, name)?.to_lowercase()))
}

fn runs_along_time(file: &Part, dimension: &str) -> bool {
    let name = path::name(dimension).to_lowercase();
    name.split('_').any(|word| word == "time")
        || ["t", "record"].contains(&name.as_str()) && file.dimensions.defined[dimension].is_unlimited
        || stated_axis(file, dimension).as_deref() == Some("t")
        || file.text(dimension, "units").is_some_and(|units| units.contains(" since "))
}

/// The coordinate variable, or else one such as WRF's `XTIME` or ROMS's `ocean_time`.
fn times(file: &Part, dimension: &str) -> Option<String> {
    let is_time = |path: &str| path::name(path).to_lowercase().contains("time");
    let mut lists = file
        .datasets()
        .filter(|(path, list)| file.dimensions.of(path) == [dimension] && list.datatype.is_number() && is_time(path));
    has_coordinates(file, dimension).then_some(dimension).or_else(|| Some(lists.next()?.0)).map(str::to_owned)
}

fn direction(file: &Part, dimension: &str) -> Option<usize> {
    let by_units = || match file.text(dimension, "units")?.to_lowercase().as_str() {
        "degrees_east" | "degrees_e" => Some("x".into()),
        "degrees_north" | "degrees_n" => Some("y".into()),
        _ => None,
    };
    // Staggered forms such as `xq` and `Xp1` begin with the letter of their direction.
    let name = stated_axis(file, dimension).or_else(by_units).unwrap_or_else(|| path::name(dimension).to_lowercase());
    DIRECTIONS.iter().position(|direction| name.starts_with(direction))
}

fn obstacle(file: &Part, variable: &str) -> Option<&'static str> {
    let is_curved = |name: &str| {
        let coordinate = path::resolve(path::parent(variable).unwrap_or("/"), name);
        file.dimensions.of(&coordinate).len() > 1
    };
    let is_index = |dimension: &String| file.attribute(dimension, "c_grid_dynamic_range").is_some();
    let has_other = |name, neutral: f64| super::number(file, variable, name).is_some_and(|value| value != neutral);
    if file.text(variable, "coordinates").is_some_and(|names| names.split_whitespace().any(is_curved))
        || file.dimensions.of(variable).iter().any(is_index)
    {
        Some("its grid is curvilinear")
    } else if has_other("scale_factor", 1.0) || has_other("add_offset", 0.0) {
        Some("its values are packed with scale_factor or add_offset")
    } else if file.text(variable, "_Unsigned").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        Some("its unsigned values are stored as signed ones")
    } else {
        None
    }
}
