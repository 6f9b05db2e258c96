//! Makes each name of an axis stand for one dimension.

use itertools::Itertools;

use super::NamedAxis;
use crate::model::{HashMap, IndexMap, Part, path};

/// Where axes that differ want the same name, the first keeps it, and the others get their length appended. As in
/// netCDF, a name holds in its group and in those below.
pub fn make_distinct(axes: &mut IndexMap<String, Vec<NamedAxis>>, file: &Part) {
    let mut taken: HashMap<String, NamedAxis> = HashMap::default();
    let depth = |dataset: &str| dataset.matches('/').count();
    let named_by_netcdf = |dataset: &str| !file.dimensions.of(dataset).is_empty();
    let free = axes.iter_mut().filter(|(dataset, _)| !named_by_netcdf(dataset));
    for (dataset, own) in free.sorted_by_key(|(dataset, _)| depth(dataset)) {
        let group = path::parent(dataset).unwrap_or("/");
        for index in 0..own.len() {
            let NamedAxis { name, length, .. } = &own[index];
            let numbered = (2..).map(|number| format!("{name}_{length}_{number}"));
            let mut choices = [name.clone(), format!("{name}_{length}")].into_iter().chain(numbered);
            let fits = |choice: &String| {
                let (axis, namesake) = (own[index].clone().named(choice), path::join(group, choice));
                let mut scopes = path::ancestors(group).map(|above| path::join(above, choice));
                own[..index].iter().all(|earlier| earlier.name != *choice)
                    && (file.object(&namesake).is_none() || axis.coordinates.path() == Some(&namesake))
                    && scopes.all(|at| {
                        file.dimensions.length(&at).is_none() && taken.get(&at).is_none_or(|known| *known == axis)
                    })
            };
            own[index].name = choices.find(fits).unwrap_or_else(|| unreachable!("the choices never end"));
            taken.insert(path::join(group, &own[index].name), own[index].clone());
        }
    }
}
