use std::sync::Arc;

use crate::base::options::{Chunks, Compress, Options};
use crate::base::workers::Workers;
use crate::codec;
use crate::convention::{Conventions, Selector};
use crate::format::Output;
use crate::model::{
    Array, Attribute, Creation, Dataset, Kind, Object, Part, Region, Stamp, Storage, StoredChunk, Tree,
};
use crate::plan::{Context, Plan};

/// The chunks of a square dataset, as the length of their sides, and whether they are deflated.
type Chunking = Option<(u64, bool)>;

/// One of two parts, each with a square of 8-byte integers. Rank 1's lies below rank 0's.
fn part(rank: i64, side: u64, chunking: Chunking) -> Part {
    let object = |kind, attributes: Vec<Attribute>| Object {
        kind,
        attributes: attributes.into(),
        ordered_attributes: false,
        comment: None,
        address: 0,
    };
    let offset = Array::from_integers(&[rank * side as i64, 0]);
    let creation = chunking.map_or_else(Creation::default, |(length, is_deflated)| Creation {
        chunk: Some([length; 2].as_slice().into()),
        filters: if is_deflated { codec::shuffle_and_deflate(8, 4) } else { Vec::new() },
        ..Creation::default()
    });
    let storage = creation.chunk.as_ref().map_or(Storage::Contiguous(2048), |chunk| {
        let stored = |index| StoredChunk { index, offset: 2048, size: 8, skipped_filters: 0 };
        Storage::Chunks((0..Region::whole(&[side; 2]).on_grid(chunk).cells()).map(stored).collect())
    });
    let dataset = Dataset {
        datatype: offset.datatype.clone(),
        committed: None,
        shape: [side; 2].as_slice().into(),
        max_shape: None,
        null: false,
        creation: Arc::new(creation),
        storage,
    };
    let placement = Attribute { name: "global_offset".into(), value: offset.into(), committed: None };
    let tree = Tree {
        user_block: Vec::new(),
        paths: Arc::new(["/", "/u"].map(String::from).into_iter().collect()),
        objects: vec![
            object(Kind::Group { ordered_links: false }, Vec::new()),
            object(Kind::Dataset(dataset), vec![placement]),
        ],
        dimensions: Arc::default(),
        classic: None,
        uncounted_records: 0,
    };
    let stamp = Stamp { inode: rank as u64, size: 1 << 30, modified: (0, 0), changed: (0, 0) };
    Part { path: format!("dump.h5.{rank}").into(), stamp, tree }
}

/// The merged dataset's chunk shape, which is empty if it is contiguous, and whether it is compressed.
fn chosen(side: u64, chunking: Chunking, options: &Options) -> (Vec<u64>, bool) {
    let parts = vec![part(0, side, chunking), part(1, side, chunking)];
    let conventions = Conventions::new(options).unwrap();
    let context = Context {
        convention: conventions.detect(&parts).unwrap(),
        options,
        selector: &Selector::new(options).unwrap(),
        pattern: None,
        output_name: "dump.h5",
        read: &|_, path| panic!("the plan has no need to read {path}"),
        budget: Workers::new(options).budget(),
        workers: &Workers::new(options),
        siblings: &Default::default(),
    };
    let output = Output::new(&Plan::new(parts, None, context).unwrap(), options, 0).unwrap();
    let creation = &output.tree.dataset("/u").unwrap().creation;
    (creation.chunk.as_deref().unwrap_or_default().to_vec(), creation.filters.iter().any(codec::compresses))
}

#[test]
fn the_storage_follows_the_parts_unless_there_is_a_reason() {
    let default = Options::default;
    let chunks = |chunks| Options { chunks, ..default() };
    let compress = |compress| Options { compress, ..default() };
    let cases: [(_, _, _, _, &[u64], _); 10] = [
        ("contiguous stays so", 512, None, default(), &[], false),
        ("good chunks stay", 512, Some((128, true)), default(), &[128, 128], true),
        ("tiny chunks are joined", 512, Some((8, true)), default(), &[512, 256], true),
        ("tiny chunks stay in a small dataset", 64, Some((8, true)), default(), &[8, 8], true),
        ("tiny chunks stay on request", 512, Some((8, true)), chunks(Chunks::Keep), &[8, 8], true),
        ("plain chunks lose their padding", 500, Some((400, false)), default(), &[334, 250], false),
        ("a shape is cut to the dataset's", 64, None, chunks(Chunks::Shape(vec![16, 999])), &[16, 64], false),
        ("a shape with other axes is not for it", 64, None, chunks(Chunks::Shape(vec![16])), &[], false),
        ("deflate needs chunks", 512, None, compress(Compress::Deflate(1)), &[256, 512], true),
        ("no filter keeps the chunks", 512, Some((128, true)), compress(Compress::None), &[128, 128], false),
    ];
    for (case, side, chunking, options, chunk, is_compressed) in cases {
        assert_eq!(chosen(side, chunking, &options), (chunk.to_vec(), is_compressed), "{case}");
    }
}
