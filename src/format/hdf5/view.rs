//! Writes a small file whose virtual datasets point into other files.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use hdf5_sys::h5d::{H5Dcreate2, H5Dwrite};
use hdf5_sys::h5p::{H5P_CLS_DATASET_CREATE, H5P_DEFAULT, H5Pcreate, H5Pset_fill_value, H5Pset_virtual};
use hdf5_sys::h5s::H5S_ALL;

use super::backing::{Backing, Role};
use super::handle::{Id, call, open, to_c};
use super::{Fault, driver, locked, skeleton, space, types, values};
use crate::model::{Array, Attribute, Dims, IndexMap, Kind, Object, Region, Selection, Tree, path};

#[derive(Default)]
pub struct View {
    /// The attributes of each group that has any.
    pub attributes: IndexMap<String, Vec<Attribute>>,
    /// By path. Their groups are created as needed.
    pub datasets: Vec<(String, ViewDataset)>,
}

pub enum ViewDataset {
    Stored(Array),
    /// `fill` gives the type, and is what cells without a source read as.
    Virtual {
        shape: Dims,
        fill: Array,
        mappings: Vec<Mapping>,
    },
}

/// A box of a dataset in another file, and a box of as many cells in the virtual dataset.
#[derive(Clone)]
pub struct Mapping {
    /// From the folder of the view.
    pub file: String,
    pub dataset: String,
    pub dataset_shape: Dims,
    pub from: Region,
    pub to: Region,
}

impl View {
    pub fn annotate(&mut self, group: &str, name: &str, value: Array) {
        self.attributes.entry(group.into()).or_default().push(Attribute {
            name: name.into(),
            value: value.into(),
            committed: None,
        });
    }

    /// Writes it into an empty file.
    pub fn write(&self, path: &Path, file: File) -> Result<(), Fault> {
        let (backing, groups) = (Arc::new(Backing::new(Role::Output(file), 0)), self.groups());
        let written = locked(|| {
            let file = driver::create_file(path, &backing, &skeleton::file_properties(&groups)?)?;
            skeleton::create(&file, &groups)?;
            for (path, dataset) in &self.datasets {
                create(&file, path, dataset).map_err(|fault| format!("{path}: {fault}"))?;
            }
            file.close()
        });
        backing.state().failure.as_ref().map_or(written, |cause| Err(cause.to_string()))
    }

    fn groups(&self) -> Tree {
        let holders = self.datasets.iter().filter_map(|(path, _)| path::parent(path));
        let named = holders.chain(self.attributes.keys().map(String::as_str));
        let mut paths: crate::model::IndexSet<String> = named.flat_map(path::ancestors).map(str::to_owned).collect();
        paths.sort();
        let group = |path: &String| Object {
            kind: Kind::Group { ordered_links: false },
            attributes: self.attributes.get(path).cloned().unwrap_or_default().into(),
            ordered_attributes: false,
            comment: None,
            address: 0,
        };
        let objects = paths.iter().map(group).collect();
        Tree {
            user_block: Vec::new(),
            paths: Arc::new(paths),
            objects,
            dimensions: Arc::default(),
            classic: None,
            uncounted_records: 0,
        }
    }
}

fn create(file: &Id, path: &str, dataset: &ViewDataset) -> Result<(), Fault> {
    let (array, shape) = match dataset {
        ViewDataset::Stored(array) => (array, array.shape.as_deref()),
        ViewDataset::Virtual { shape, fill, .. } => (fill, Some(&shape[..])),
    };
    let (type_id, whole) = (types::build(&array.datatype)?, space::create(shape, None)?);
    let properties = open!(H5Pcreate(*H5P_CLS_DATASET_CREATE));
    if let ViewDataset::Virtual { shape, fill, mappings } = dataset {
        let set_fill = |from| Ok(_ = call!(H5Pset_fill_value(properties.0, type_id.0, from)));
        values::write(&fill.datatype, &fill.data, 1, file, set_fill)?;
        for Mapping { file, dataset, dataset_shape, from, to } in mappings.iter().filter(|m| !m.to.is_empty()) {
            let (from, to) = (selected(dataset_shape, from)?, selected(shape, to)?);
            // A lone `%` would start a pattern.
            let [file, dataset] = [file, dataset].map(|name| to_c(&name.replace('%', "%%")));
            let (file, dataset) = (file?, dataset?);
            call!(H5Pset_virtual(properties.0, to.0, file.as_ptr(), dataset.as_ptr(), from.0));
        }
    }
    let name = to_c(path)?;
    let id = open!(H5Dcreate2(file.0, name.as_ptr(), type_id.0, whole.0, H5P_DEFAULT, properties.0, H5P_DEFAULT));
    if matches!(dataset, ViewDataset::Stored(_)) && array.count() > 0 {
        let write = |from| Ok(_ = call!(H5Dwrite(id.0, type_id.0, H5S_ALL, H5S_ALL, H5P_DEFAULT, from)));
        values::write(&array.datatype, &array.data, array.count() as u64, file, write)?;
    }
    id.close()
}

fn selected(shape: &[u64], cells: &Region) -> Result<Id, Fault> {
    let space = space::create(Some(shape), None)?;
    space::select(&space, &Selection::Boxes(vec![cells.clone()])).map(|()| space)
}
