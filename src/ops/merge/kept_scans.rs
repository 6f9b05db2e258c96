//! Keeps the parts that were scanned ahead of their merge, as far as memory allows, so that they are scanned only once.

use std::path::PathBuf;
use std::sync::Mutex;

use crate::base::workers::{Workers, lock};
use crate::model::{Attribute, HashMap, Object, Part, Stamp, Storage, StoredChunk};

#[derive(Default)]
pub struct KeptScans {
    parts: Mutex<HashMap<PathBuf, Part>>,
    bytes: u64,
}

impl KeptScans {
    pub fn offer(&mut self, part: Part, workers: &Workers) {
        self.bytes += part.objects.iter().map(estimated_bytes).sum::<usize>() as u64;
        if self.bytes <= workers.memory / 4 {
            lock(&self.parts).insert(part.path.clone(), part);
        }
    }

    /// The scans of these files, if all were kept and none has changed since.
    pub fn take(&self, paths: &[PathBuf], workers: &Workers) -> Option<Vec<Part>> {
        let parts: Vec<Part> = paths.iter().map(|path| lock(&self.parts).remove(path)).collect::<Option<_>>()?;
        let is_unchanged = |part: &Part| Ok(part.path.metadata().is_ok_and(|file| Stamp::from(&file) == part.stamp));
        workers.for_files(&parts, is_unchanged).ok()?.into_iter().all(|is_unchanged| is_unchanged).then_some(parts)
    }
}

fn estimated_bytes(object: &Object) -> usize {
    let chunks = match object.dataset().map(|dataset| &dataset.storage) {
        Some(Storage::Chunks(chunks)) => chunks.len(),
        _ => 0,
    };
    let attribute_bytes = |attribute: &Attribute| size_of::<Attribute>() + attribute.value.bytes().len();
    size_of::<Object>()
        + chunks * size_of::<StoredChunk>()
        + object.attributes.iter().map(attribute_bytes).sum::<usize>()
}
