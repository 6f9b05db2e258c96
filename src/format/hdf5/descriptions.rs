//! The scan's memory of the datasets that libhdf5 has described, by [their metadata](super::headers).

use std::sync::Arc;

use super::Input;
use super::headers::{KnownHeaders, Metadata, stretches};
use super::input::Stretch;
use crate::model::{HashMap, Object, Selection, Storage, StoredChunk, Value};

#[derive(Default)]
pub struct KnownDescriptions {
    headers: KnownHeaders<Description>,
    /// The heaps that the current file was last found to have too.
    matching_heaps: Option<Arc<[Stretch]>>,
}

struct Description {
    object: Object,
    /// Where its cells end. In a shorter file, libhdf5 is asked and finds the fault.
    end: u64,
    /// For variable-length attributes. Objects share these heaps and libhdf5 reads each once, so all of them count.
    heaps: Option<Arc<[Stretch]>>,
    targets: Targets,
}

/// The address and path of each object that a dataset's attributes refer to.
pub type Targets = Arc<[(u64, String)]>;

impl KnownDescriptions {
    pub fn begin_file(&mut self) {
        self.matching_heaps = None;
    }

    /// The references in the object are right only if this file has the same targets.
    pub fn recall(&mut self, input: &Input, address: u64) -> Option<(Object, Targets)> {
        let mut has_heaps = |heaps: &Arc<[Stretch]>| {
            let is_known = self.matching_heaps.as_ref().is_some_and(|matching| Arc::ptr_eq(matching, heaps));
            let matches = is_known || input.holds(heaps);
            if matches {
                self.matching_heaps = Some(heaps.clone());
            }
            matches
        };
        let mut variants = self.headers.recall(input, address);
        let known = variants.find(|known| known.end <= input.stamp.size && known.heaps.iter().all(&mut has_heaps))?;
        Some((known.object.clone(), known.targets.clone()))
    }

    /// Learns from a file that has been walked to its end. `paths` are those of its objects, by address.
    pub fn learn<'a>(
        &mut self,
        input: &Input,
        described: impl Iterator<Item = (&'a Object, Metadata)>,
        paths: &HashMap<u64, String>,
    ) {
        let heap_reads = std::mem::take(&mut input.backing.state().reads).map(|reads| reads.of_heaps);
        let heaps: Option<Arc<[Stretch]>> = heap_reads.and_then(|reads| stretches(input, &reads)).map(Into::into);
        let mut unweighed_heaps = heaps.iter().flat_map(|heaps| heaps.iter()).map(|heap| heap.1.len()).sum();
        let mut addresses: Option<HashMap<&str, u64>> = None;
        for (object, metadata) in described {
            let Some((end, chunks)) = end_of_cells(object) else { continue };
            let mut targets = Vec::new();
            let mut referring = object.attributes.iter().filter(|attribute| attribute.value.datatype.has_references());
            let uses_heaps = object.attributes.iter().any(|attribute| !attribute.value.datatype.is_flat());
            if !referring.all(|attribute| list_targets(attribute.value.values(), &mut targets))
                || object.attributes.iter().any(|attribute| attribute.committed.is_some())
                || uses_heaps && heaps.is_none()
            {
                continue;
            }
            let mut with_address = |path: &str| {
                let all = addresses.get_or_insert_with(|| paths.iter().map(|(at, path)| (&**path, *at)).collect());
                Some((*all.get(path)?, path.to_owned()))
            };
            let Some(targets) = targets.into_iter().map(&mut with_address).collect() else { continue };
            let weight =
                chunks * size_of::<StoredChunk>() + if uses_heaps { std::mem::take(&mut unweighed_heaps) } else { 0 };
            let heaps = heaps.clone().filter(|_| uses_heaps);
            self.headers.learn(metadata, Description { object: object.clone(), end, heaps, targets }, weight);
        }
    }
}

/// Also the number of chunks. `None` for an object whose description may depend on more than its own metadata.
pub fn end_of_cells(object: &Object) -> Option<(u64, usize)> {
    let dataset = object.dataset().filter(|dataset| dataset.datatype.is_flat() && dataset.committed.is_none())?;
    match &dataset.storage {
        Storage::Unallocated => Some((0, 0)),
        Storage::Contiguous(offset) => Some((offset + dataset.bytes(), 0)),
        Storage::Chunks(chunks) => {
            Some((chunks.iter().map(|chunk| chunk.offset + chunk.size).max().unwrap_or(0), chunks.len()))
        }
        _ => None,
    }
}

/// False unless each reference is to a whole object. One that is null here may have a target in another file.
fn list_targets<'a>(values: &'a [Value], paths: &mut Vec<&'a str>) -> bool {
    values.iter().all(|value| match value {
        Value::Null => false,
        Value::Bytes(_) => true,
        Value::List(values) => list_targets(values, paths),
        Value::Reference(reference) => {
            paths.push(&reference.path);
            reference.selection == Selection::Object
        }
    })
}
