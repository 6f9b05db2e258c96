//! Chooses between classic netCDF and HDF5 for a merged file, and gives a plan the form that it has there.
//!
//! Values never change. Only the byte order does, and the way in which text and fill values are stored.

use std::path::Path;
use std::sync::Arc;

use super::classic::{self, Header};
use super::hdf5::netcdf4;
use super::{Signature, signature};
use crate::base::options::{Format, Options};
use crate::model::{Attribute, ClassicVersion, Creation, Datatype, Dimension, Kind, Tree};
use crate::plan::Plan;

/// The plan for a file that is to be written with these options. [`super::Output`] settles the classic version.
pub fn for_new_file(mut plan: Plan, options: &Options) -> Plan {
    match (options.format, plan.tree.classic) {
        (Format::Keep, Some(version)) if !options.needs_chunks() => match Header::of(&plan.tree, version) {
            Ok(_) => as_classic(plan, version),
            Err(fault) => {
                plan.notes.push(format!("written as netCDF-4, since classic netCDF cannot hold it: {fault}"));
                as_hdf5(plan)
            }
        },
        (format, _) => match ClassicVersion::asked_by(format) {
            Some(version) => as_classic(plan, version),
            None => as_hdf5(plan),
        },
    }
}

/// The plan for comparing with a file that exists.
pub fn for_existing_file(plan: Plan, file: &Path) -> Plan {
    match signature(file) {
        Signature::ClassicNetcdf(version) => {
            let version = plan.tree.classic.unwrap_or(version);
            as_classic(plan, version)
        }
        _ => as_hdf5(plan),
    }
}

/// What classic netCDF cannot hold stays as it is, to be refused by name.
fn as_classic(mut plan: Plan, version: ClassicVersion) -> Plan {
    let was_hdf5 = plan.tree.classic.replace(version).is_none();
    for object in &mut plan.tree.objects {
        let kept = object.attributes.iter().filter(|attribute| !(was_hdf5 && netcdf4::is_file_mark(&attribute.name)));
        object.attributes =
            kept.map(|attribute| classic::stored_attribute(attribute).unwrap_or_else(|| attribute.clone())).collect();
    }
    extend_lagging_variables(&mut plan);
    with_types(plan, classic::stored_type)
}

/// netCDF-4 extends a variable only when it is written, and libnetcdf shows fill values in the records that it lacks.
/// A classic file has to store them.
fn extend_lagging_variables(plan: &mut Plan) {
    let Tree { paths, objects, dimensions, .. } = &mut plan.tree;
    for placed in &mut plan.placed {
        if let Kind::Dataset(dataset) = &mut objects[placed.object].kind
            && let Some(first) = dimensions.of(&paths[placed.object]).first()
            && let Some(&Dimension { length, is_unlimited: true }) = dimensions.defined.get(first)
            && let Some(records) = dataset.shape.first_mut().filter(|records| **records < length)
        {
            placed.written_records = Some(std::mem::replace(records, length));
        }
    }
}

/// Classic parts become little-endian, as libnetcdf would write them, and keep to the classic model if they can.
pub fn as_hdf5(mut plan: Plan) -> Plan {
    if plan.tree.classic.take().is_none() {
        return plan;
    }
    let is_classic_model = fits_classic_model(&plan.tree);
    for (index, object) in plan.tree.objects.iter_mut().enumerate() {
        let kept = object.attributes.iter().filter(|attribute| !netcdf4::is_stale_mark(&attribute.name));
        let kept = kept
            .map(|attribute| Attribute { value: attribute.value.with_byte_order(false).into(), ..attribute.clone() });
        object.attributes = kept.chain((index == 0 && is_classic_model).then(netcdf4::classic_model_mark)).collect();
    }
    with_types(plan, |datatype| Some(Arc::new(datatype.with_byte_order(false))))
}

fn fits_classic_model(tree: &Tree) -> bool {
    Header::of(tree, ClassicVersion::Cdf2).and_then(|header| header.check_types()).is_ok()
}

/// Gives each dataset the type that `stored` makes of it, with the fill value that libnetcdf would give it. The cells
/// are converted as they are gathered.
fn with_types(mut plan: Plan, stored: impl Fn(&Datatype) -> Option<Arc<Datatype>>) -> Plan {
    for placed in &mut plan.placed {
        let object = &mut plan.tree.objects[placed.object];
        if let Kind::Dataset(dataset) = &mut object.kind
            && let Some(datatype) = stored(&dataset.datatype)
        {
            placed.reverses_bytes ^= datatype.is_big_endian() != dataset.datatype.is_big_endian();
            let fill = Some(classic::fill_value(&datatype, &object.attributes));
            (dataset.datatype, dataset.creation) = (datatype, Arc::new(Creation { fill, ..Creation::default() }));
        }
    }
    plan
}
