//! Gives the copy wrong addresses, and leaves them wrong for the verifier, which must not believe them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::base::error::{ErrorKind, Result};
use crate::base::options::Options;
use crate::base::team::Team;
use crate::engine::copy::Copier;
use crate::engine::gather::{Gather, ReadPath};
use crate::engine::verify::{Scope, Verifier, scan_merged};
use crate::format::Output;
use crate::model::{Kind, Part, Storage};
use crate::ops::session::Session;

const RANKS: usize = 6;
/// Of a part's dataset, which has one ghost cell on each side.
const SHAPE: [usize; 2] = [6, 10];

#[derive(Clone, Copy, Debug)]
enum Layout {
    Contiguous,
    Chunked,
    Deflated,
}

/// No two cells are equal, so every ghost cell is stale.
fn write_parts(folder: &Path, layout: Layout) -> Vec<PathBuf> {
    let write = |rank: usize| {
        let path = folder.join(format!("dump.h5.{rank}"));
        let file = hdf5::File::create(&path).unwrap();
        let attributes: [(_, &[usize]); 5] = [
            ("rank", &[rank]),
            ("nranks", &[RANKS]),
            ("ghost", &[1]),
            ("global_offset", &[4 * rank, 0]),
            ("global_shape", &[4 * RANKS, 8]),
        ];
        for (name, values) in attributes {
            file.new_attr::<usize>().shape(values.len()).create(name).unwrap().write_raw(values).unwrap();
        }
        for (number, name) in ["x", "y"].into_iter().enumerate() {
            let dataset = file.new_dataset::<f64>().shape(SHAPE);
            let dataset = match layout {
                Layout::Contiguous => dataset,
                Layout::Chunked => dataset.chunk([3, 10]),
                Layout::Deflated => dataset.chunk([3, 10]).deflate(1),
            };
            let cells: Vec<f64> = (0..60).map(|cell| (cell + 100 * number + 1000 * rank) as f64).collect();
            dataset.create(name).unwrap().write_raw(&cells).unwrap();
        }
        path
    };
    (0..RANKS).map(write).collect()
}

fn storage<'a>(part: &'a mut Part, path: &str) -> &'a mut Storage {
    let object = part.paths.get_index_of(path).unwrap();
    let Kind::Dataset(dataset) = &mut part.tree.objects[object].kind else { panic!("{path} is no dataset") };
    &mut dataset.storage
}

/// Plants a fault in the scan of each of `ranks`, then copies and verifies.
fn merge_with_fault(layout: Layout, ranks: std::ops::Range<usize>, fault: fn(&mut Part)) -> Result<()> {
    let (folder, options, team) = (tempfile::tempdir().unwrap(), Options::default(), Team::default());
    let (session, name) = (Session::new(&options, &()).unwrap(), &folder.path().join("out.h5"));
    let mut plan = session.plan(&write_parts(folder.path(), layout), "out.h5", &Default::default(), team).unwrap();
    plan.parts[ranks].iter_mut().for_each(fault);
    let (plan, workers, progress) = (&Arc::new(plan), &session.workers, session.progress);
    let (gather, output) =
        (&Gather::new(plan.clone(), ReadPath::Tuned, workers), &Output::new(plan, &options, 0).unwrap());
    std::fs::File::create(name).unwrap();
    Copier { gather, workers, progress, output, name, temporary: name, sync: false }.run(team, None).unwrap();
    let (merged, recorded_by_rank) = (&scan_merged(name, name).unwrap(), &Default::default());
    Verifier { plan, merged, name, scope: Scope::Whole, recorded_by_rank, workers, progress }.run(None, team)
}

/// In the first part, in one whose like is known by then, and in all alike.
fn assert_caught(layouts: &[Layout], fault: fn(&mut Part)) {
    for &layout in layouts {
        merge_with_fault(layout, 0..0, fault).unwrap();
        for ranks in [0..1, 4..5, 0..RANKS] {
            let error = merge_with_fault(layout, ranks, fault).unwrap_err();
            assert!(error.kind() == ErrorKind::Mismatch && error.message().contains("/x["), "{layout:?}: {error}");
        }
    }
}

fn shift(part: &mut Part, bytes: u64) {
    match storage(part, "/x") {
        Storage::Contiguous(offset) => *offset -= bytes,
        Storage::Chunks(chunks) => chunks[1].offset -= bytes,
        other => panic!("{other:?} has no address"),
    }
}

/// Before 1.14.4, the scan lists no chunks.
const LISTED: usize = if cfg!(hdf5_1_14_4) { 3 } else { 1 };
const LAYOUTS: &[Layout] = [Layout::Contiguous, Layout::Chunked, Layout::Deflated].split_at(LISTED).0;

#[test]
fn a_wrong_source_address_is_caught() {
    assert_caught(&LAYOUTS[..LISTED.min(2)], |part| shift(part, 1));
}

#[test]
fn a_stale_ghost_row_in_place_of_an_owned_one_is_caught() {
    assert_caught(&[Layout::Contiguous], |part| shift(part, 8 * SHAPE[1] as u64));
}

#[test]
fn a_piece_of_another_dataset_is_caught() {
    assert_caught(LAYOUTS, |part| *storage(part, "/x") = storage(part, "/y").clone());
}

#[test]
fn a_wrong_chunk_index_is_caught() {
    assert_caught(&LAYOUTS[1..], |part| {
        let Storage::Chunks(chunks) = storage(part, "/x") else { panic!("the chunks are not listed") };
        chunks.swap(0, 1);
        (chunks[0].index, chunks[1].index) = (0, 1);
    });
}

#[test]
fn a_chunk_that_the_scan_overlooked_is_caught() {
    assert_caught(&LAYOUTS[1..], |part| {
        let Storage::Chunks(chunks) = storage(part, "/x") else { panic!("the chunks are not listed") };
        chunks.pop();
    });
}
