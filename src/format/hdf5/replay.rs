//! Reads the small datasets of many parts for verification, by repeating the reads that libhdf5 made for their like.
//!
//! The offsets are those at which `H5Dread` asked our file driver for bytes, in a dataset with [the same
//! metadata](super::headers). They owe nothing to the offsets that the scan gave to the copy.

use std::sync::{Arc, PoisonError, RwLock};

use super::backing::DeferredRead;
use super::headers::{KnownHeaders, Metadata};
use super::{Fault, Input, OpenFile, locked};
use crate::model::{Dataset, Object};

const MOST_READS: usize = 4096;

#[derive(Default)]
pub struct KnownReads(RwLock<KnownHeaders<Arc<[DeferredRead]>>>);

impl KnownReads {
    /// Fills `to` with all cells of a dataset, if its like is known.
    pub fn replay(&self, input: &Input, object: &Object, to: &mut [u8]) -> std::io::Result<bool> {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let reads = known.recall(input, object.address).next().cloned().filter(|reads| length(reads) == to.len());
        drop(known);
        reads.map_or(Ok(false), |reads| input.backing.read_all(&reads, to).map(|()| true))
    }

    /// Has libhdf5 fill `to` with all cells of a flat dataset, and notes where it read them.
    pub fn record(
        &self,
        file: &Arc<OpenFile>,
        (path, object, dataset): (&str, &Object, &Dataset),
        to: &mut [u8],
    ) -> Result<(), Fault> {
        let input = file.input();
        input.backing.state().reads = Some(Default::default());
        let opened = file.dataset(path, object, dataset)?;
        let reads = opened.read_flat(&dataset.whole(), to)?;
        let of_metadata = input.backing.state().reads.take().unwrap_or_default().all;
        // Fill values and converted values are not read straight from the file.
        if length(&reads) == to.len()
            && reads.len() <= MOST_READS
            && dataset.committed.is_none()
            && let Some(metadata) = locked(|| Metadata::of(input, opened.id(), object.address, &of_metadata))?
        {
            let weight = size_of_val(&*reads);
            self.0.write().unwrap_or_else(PoisonError::into_inner).learn(metadata, reads.into(), weight);
        }
        Ok(())
    }
}

fn length(reads: &[DeferredRead]) -> usize {
    reads.iter().map(|(_, memory)| memory.len()).sum()
}
