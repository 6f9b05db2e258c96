//! Spares libhdf5 the files that differ from one it has described only in their cells and the values of attributes.
//!
//! What libhdf5 says of a file follows from its length and the bytes that it reads. Where a value lies among those,
//! libhdf5 shows itself: it describes the file once more with some bytes flipped, and the flips turn up in the values.
//! Nothing is parsed, so a file with any other difference, such as a checksum, goes to libhdf5.

use std::ops::Range;
use std::sync::Arc;

use itertools::{Itertools, izip};

use super::input::{Input, Stretch};
use crate::model::{Attribute, Data, Storage, Tree};

const MOST_TWINS: usize = 48;
/// With the tree of a file that has no twin.
const MOST_COMPARED: usize = 8;
/// With more metadata than this, opening the file is a small share of its scan.
const MOST_BYTES: u64 = 256 << 10;
/// Reading this many unwanted bytes costs about as much as one more call.
const CHEAP_GAP: u64 = 4 << 10;

#[derive(Default)]
pub struct Twins {
    /// The last one used comes first.
    known: Vec<Twin>,
}

struct Twin {
    size: u64,
    tree: Tree,
    /// A few stretches that hold all that libhdf5 read.
    metadata: Vec<Range<u64>>,
    /// The bytes that must be the same.
    fixed: Vec<Stretch>,
    /// The attributes whose values may differ, and where those lie.
    free: Vec<(Key, Range<u64>)>,
}

/// The indices of an object and of an attribute of it.
type Key = (usize, usize);

impl Twins {
    /// Where the twin that was last used has its metadata.
    pub fn metadata(&self) -> &[Range<u64>] {
        self.known.first().map_or(&[], |twin| &twin.metadata)
    }

    pub fn recall(&mut self, input: &Input) -> Option<Tree> {
        let matches = |twin: &Twin| twin.size == input.stamp.size && twin.fixed.iter().all(|bytes| input.holds(bytes));
        let found = self.known.iter().position(matches)?;
        self.known[..=found].rotate_right(1);

        let mut tree = self.known[0].tree.clone();
        for (key, span) in &self.known[0].free {
            set_value(&mut tree, *key, input.bytes(span)?);
        }
        Some(tree)
    }

    /// `reads` are all that were made to get `tree`. `rescan` gets it again, with the bits of some bytes flipped.
    pub fn learn(
        &mut self,
        input: &Input,
        tree: &Tree,
        reads: Vec<Range<u64>>,
        rescan: impl FnOnce(Vec<(u64, u8)>) -> Option<Tree>,
    ) {
        let mut alike = self.known.iter_mut().filter(|twin| twin.size == input.stamp.size).take(MOST_COMPARED);
        let freed = alike.find_map(|twin| Some((twin.unlike_values(input, tree)?, twin))).and_then(|(bytes, twin)| {
            let places = locate(input, tree, &bytes, rescan)?;
            twin.fixed = twin.fixed_without(places.iter().map(|place| place.1.clone()).collect());
            twin.free.extend(places);
            Some(())
        });
        if freed.is_none()
            && let Some(twin) = Twin::new(input, tree, reads)
        {
            self.known.truncate(MOST_TWINS - 1);
            self.known.insert(0, twin);
        }
    }
}

impl Twin {
    fn new(input: &Input, tree: &Tree, reads: Vec<Range<u64>>) -> Option<Self> {
        let reads = joined(reads, 0);
        if reads.iter().map(|read| read.end - read.start).sum::<u64>() > MOST_BYTES {
            return None;
        }
        // libhdf5 guesses the length of what it reads, and so runs over into cells.
        let mut cells = Vec::new();
        for (_, dataset) in tree.datasets() {
            match &dataset.storage {
                Storage::Contiguous(offset) => cells.push(*offset..offset + dataset.bytes()),
                Storage::Chunks(chunks) => cells.extend(chunks.iter().map(|at| at.offset..at.offset + at.size)),
                Storage::Unallocated | Storage::UnlistedChunks => {}
                // What is said of these may depend on other files.
                Storage::Indirect | Storage::External { .. } | Storage::Broken(_) => return None,
            }
        }
        let cells = joined(cells, 0);
        let fixed = reads.iter().flat_map(|read| outside(read.clone(), &cells));
        let fixed = fixed.map(|span| Some((span.start, input.bytes(&span)?))).collect::<Option<_>>()?;
        Some(Self {
            size: input.stamp.size,
            tree: tree.clone(),
            metadata: joined(reads, CHEAP_GAP),
            fixed,
            free: Vec::new(),
        })
    }

    /// The offsets of the fixed bytes that differ in `input`, if as many differ in the values of its attributes.
    fn unlike_values(&self, input: &Input, tree: &Tree) -> Option<Vec<u64>> {
        let changed = changed_values(&self.tree, tree)?;
        let fixed = changed.into_iter().filter(|key| self.free.iter().all(|place| place.0 != *key));
        let count: usize = fixed.map(|key| unlike(value(&self.tree, key), value(tree, key)).count()).sum();
        let mut offsets = Vec::new();
        for (offset, bytes) in &self.fixed {
            offsets.extend(unlike(bytes, &input.bytes(&span(*offset, bytes))?).map(|at| offset + at as u64));
        }
        (offsets.len() == count).then_some(offsets)
    }

    fn fixed_without(&self, holes: Vec<Range<u64>>) -> Vec<Stretch> {
        let (holes, mut fixed) = (joined(holes, 0), Vec::new());
        for (offset, bytes) in &self.fixed {
            for kept in outside(span(*offset, bytes), &holes) {
                fixed.push((kept.start, bytes[(kept.start - offset) as usize..(kept.end - offset) as usize].to_vec()));
            }
        }
        fixed
    }
}

/// Finds the values that hold the bytes at `offsets`, as far as one rescan can tell those apart.
fn locate(
    input: &Input,
    tree: &Tree,
    offsets: &[u64],
    rescan: impl FnOnce(Vec<(u64, u8)>) -> Option<Tree>,
) -> Option<Vec<(Key, Range<u64>)>> {
    let flips = izip!(offsets.iter().copied(), 1..=u8::MAX).collect_vec();
    let flipped = rescan(flips.clone())?;
    let (mut places, mut seen) = (Vec::new(), Vec::new());
    for key in changed_values(tree, &flipped)? {
        let (before, after) = (value(tree, key), value(&flipped, key));
        // Each flip has its own bits, which say where it was made.
        let found = unlike(before, after).map(|at| (at as u64, before[at] ^ after[at])).collect_vec();
        let &(first, bits) = found.first()?;
        let place = span(flips.get(usize::from(bits) - 1)?.0.checked_sub(first)?, before);
        seen.extend(found.iter().map(|&(at, bits)| (place.start + at, bits)));
        places.push((key, Some(place).filter(|place| input.bytes(place).as_deref() == Some(before))?));
    }
    seen.sort_unstable();
    (seen == flips).then_some(places)
}

/// The attributes with other bytes in `other`. `None` if the trees differ in anything else.
fn changed_values(tree: &Tree, other: &Tree) -> Option<Vec<Key>> {
    let (mut changed, mut rebuilt) = (Vec::new(), tree.clone());
    for (object, (mine, theirs)) in izip!(&tree.objects, &other.objects).enumerate() {
        for key in (0..mine.attributes.len().min(theirs.attributes.len())).map(|attribute| (object, attribute)) {
            if value(tree, key) != value(other, key) {
                set_value(&mut rebuilt, key, value(other, key).to_vec());
                changed.push(key);
            }
        }
    }
    (rebuilt == *other).then_some(changed)
}

/// Empty unless the type is flat.
fn value(tree: &Tree, (object, attribute): Key) -> &[u8] {
    tree.objects[object].attributes[attribute].value.bytes()
}

fn set_value(tree: &mut Tree, (object, attribute): Key, bytes: Vec<u8>) {
    Arc::<[Attribute]>::make_mut(&mut tree.objects[object].attributes)[attribute].value.data = Data::Flat(bytes);
}

fn unlike(a: &[u8], b: &[u8]) -> impl Iterator<Item = usize> {
    izip!(a, b).positions(|(a, b)| a != b)
}

fn span(offset: u64, bytes: &[u8]) -> Range<u64> {
    offset..offset + bytes.len() as u64
}

/// In order, and joined across gaps of up to this many bytes.
fn joined(mut ranges: Vec<Range<u64>>, gap: u64) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    let join =
        |a: Range<u64>, b: Range<u64>| if b.start <= a.end + gap { Ok(a.start..a.end.max(b.end)) } else { Err((a, b)) };
    ranges.into_iter().coalesce(join).collect()
}

/// What the [joined] `holes` leave of a range.
fn outside(range: Range<u64>, holes: &[Range<u64>]) -> impl Iterator<Item = Range<u64>> {
    let holes = &holes[holes.partition_point(|hole| hole.end <= range.start)..];
    let edges = holes.iter().take_while(move |hole| hole.start < range.end).flat_map(|hole| [hole.start, hole.end]);
    let edges = itertools::chain!([range.start], edges, [range.end]);
    edges.tuples().map(|(start, end)| start..end).filter(|kept| !kept.is_empty())
}
