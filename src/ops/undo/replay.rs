//! Turns a record and its merged file into the bytes of parts, and tells whether a file has those bytes.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use itertools::Itertools;

use super::file::{Blobs, Entry, Record};
use super::predict::{Located, Predictor, REPACKED, Tools};
use super::table::{Form, Gap, Segment, Table, checksum};
use crate::base::error::{Error, Result};
use crate::base::{progress, sys};
use crate::codec::Codec;

/// One group of a record.
pub struct Replay<'a> {
    pub(super) predictor: &'a Predictor<'a>,
    pub entries: &'a [Entry],
    pub(super) table: Table,
    blobs: Blobs,
    pages: Vec<Vec<Gap>>,
}

/// Reads the contents of a segment from a part. The inner error means that a chunk does not decode.
pub fn read_contents(
    table: &Table,
    segment: &Segment,
    file: &File,
    tools: &mut Tools,
) -> std::io::Result<Result<(), String>> {
    tools.buffer.resize(segment.length as usize, 0);
    file.read_exact_at(&mut tools.buffer, segment.offset)?;
    let Form::EncodedChunk { pipeline, skipped_filters, .. } = segment.form else { return Ok(Ok(())) };
    let filters = table.pipelines[pipeline].filters();
    Ok(tools.codec.decode(&filters, skipped_filters, &mut tools.buffer, segment.size() as usize))
}

impl<'a> Replay<'a> {
    pub fn new(predictor: &'a Predictor<'a>, record: &'a Record, group: usize) -> Result<Self> {
        let group = &record.groups[group];
        let (table, blobs) = record.load(group)?;
        Ok(Self { predictor, entries: &group.parts, pages: table.gaps(), table, blobs })
    }

    /// Whether the part comes back with other bytes for the same values.
    pub fn is_encoded_anew(&self, part: usize) -> bool {
        self.table.parts[part].segments.iter().any(Segment::is_encoded)
    }

    /// Whether a file is the recorded part.
    pub fn is_held_by(&self, part: usize, path: &Path) -> Result<bool> {
        let unreadable = |cause| Error::unreadable(path, cause);
        let (file, metadata) = sys::open_to_read(path).map_err(unreadable)?;
        if metadata.len() != self.entries[part].bytes {
            return Ok(false);
        }
        let (mut sum, tools) = (0_u64, &mut Tools::default());
        for gap in self.pages.iter().flatten().filter(|gap| gap.part == part) {
            progress::check(self.predictor.progress)?;
            tools.buffer.resize(gap.in_page.len(), 0);
            file.read_exact_at(&mut tools.buffer, gap.offset).map_err(unreadable)?;
            sum = sum.wrapping_add(checksum(gap.offset, &tools.buffer));
        }
        for segment in &self.table.parts[part].segments {
            progress::check(self.predictor.progress)?;
            if read_contents(&self.table, segment, &file, tools).map_err(unreadable)?.is_err() {
                return Ok(false);
            }
            sum = sum.wrapping_add(checksum(segment.offset, &tools.buffer));
        }
        Ok(sum == self.entries[part].checksum)
    }

    /// Checks that the storage gives each blob back.
    pub fn check_blobs(&self) -> Result<()> {
        let (Predictor { workers, progress, .. }, all) = (self.predictor, self.table.blobs().collect_vec());
        workers.run(self.predictor.threads(), all.len() as u64, |(), blob| {
            progress::check(*progress).and_then(|()| self.blobs.frame(all[blob as usize]).map(drop))
        })
    }

    /// Hands out the bytes between a part's segments from offset `from` on.
    pub(super) fn each_gap_of(
        &self,
        part: usize,
        from: u64,
        mut take: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let is_wanted = |gap: &&Gap| gap.part == part && gap.offset + gap.in_page.len() as u64 > from;
        for (gaps, &blob) in self.pages.iter().zip(&self.table.pages) {
            let Some(last) = gaps.last().filter(|_| gaps.iter().any(|gap| is_wanted(&gap))) else { continue };
            progress::check(self.predictor.progress)?;
            let page = self.blobs.get_exactly(blob, last.in_page.end)?;
            for gap in gaps.iter().filter(is_wanted) {
                let skipped = from.saturating_sub(gap.offset);
                take(gap.offset + skipped, &page[gap.in_page.clone()][skipped as usize..])?;
            }
        }
        Ok(())
    }

    /// Checks that these parts can be restored, and writes nothing.
    pub fn check(&self, parts: &[usize]) -> Result<()> {
        self.run(parts, |_, _, _, _, _| Ok(()))
    }

    /// Hands out the contents of these parts, each with the index of its part among them, its offset, and its segment
    /// if it is one. Fails at the end unless each part had the right checksum.
    pub(super) fn run(
        &self,
        parts: &[usize],
        take: impl Fn(usize, u64, &[u8], Option<Located>, &mut Codec) -> Result<()> + Sync,
    ) -> Result<()> {
        let (predictor, sums) = (self.predictor, parts.iter().map(|_| AtomicU64::new(0)).collect_vec());
        let mut slots = vec![None; self.entries.len()];
        parts.iter().enumerate().for_each(|(slot, &part)| slots[part] = Some(slot));
        let emit = |part: usize, offset, contents: &[u8], located: Option<Located>, codec: &mut Codec| {
            let Some(slot) = slots[part] else { return Ok(()) };
            sums[slot].fetch_add(checksum(offset, contents), Relaxed);
            take(slot, offset, contents, located, codec)
        };
        predictor.workers.run(predictor.threads(), self.pages.len() as u64, |codec: &mut Codec, page| {
            progress::check(predictor.progress)?;
            let gaps = &self.pages[page as usize];
            let Some(last) = gaps.last().filter(|_| gaps.iter().any(|gap| slots[gap.part].is_some())) else {
                return Ok(());
            };
            let bytes = self.blobs.get_exactly(self.table.pages[page as usize], last.in_page.end)?;
            gaps.iter().try_for_each(|gap| emit(gap.part, gap.offset, &bytes[gap.in_page.clone()], None, codec))
        })?;
        predictor.each_segment(&self.table, parts.iter().copied(), |located, contents, Tools { codec, .. }| {
            let segment = located.segment;
            segment.patch.iter().try_for_each(|&patch| self.blobs.apply_patch(segment, patch, contents, codec))?;
            emit(located.part, segment.offset, contents, Some(located), codec)
        })?;
        let differs = |(part, sum): &(&usize, AtomicU64)| self.entries[**part].checksum != sum.load(Relaxed);
        let Some((&part, _)) = parts.iter().zip(sums).find(differs) else { return Ok(()) };
        let name = &self.entries[part].name;
        let error = predictor.changed(format_args!("it no longer gives {name} the recorded checksum"));
        let is_copied = |segment: &Segment| matches!(segment.form, Form::CopiedChunk { .. });
        Err(if self.table.parts[part].segments.iter().any(is_copied) { error.hint(REPACKED) } else { error })
    }
}
