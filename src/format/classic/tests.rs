use std::io::Cursor;

use super::header::{Attribute, Dimension, Header, Variable};
use super::types::Type;
use crate::model::ClassicVersion::{self, Cdf1, Cdf2, Cdf5};

const GIB: u64 = 1 << 30;

/// Variables of bytes, each on dimensions with these lengths. 0 is the record dimension.
fn header(version: ClassicVersion, records: u64, shapes: &[&[u64]]) -> Header {
    let element = Type::from_code(1, version).unwrap();
    let attributes = vec![Attribute { name: "units".into(), element: Type::CHAR, values: b"m/s".into() }];
    let record = Dimension { name: "time".into(), length: 0 };
    let mut header = Header { version, records, dimensions: vec![record], attributes, variables: Vec::new() };
    for (index, shape) in shapes.iter().enumerate() {
        let mut define = |&length: &u64| {
            header.dimensions.push(Dimension { name: format!("d{}", header.dimensions.len()), length });
            header.dimensions.len() - 1
        };
        let dimensions = shape.iter().map(|length| if *length == 0 { 0 } else { define(length) }).collect();
        let (name, attributes) = (format!("v{index}"), header.attributes.clone());
        header.variables.push(Variable { name, dimensions, attributes, element, begin: 0 });
    }
    header
}

fn decode(bytes: &[u8], length: u64) -> Result<Header, String> {
    Header::decode(Cursor::new(bytes), length).map_err(|cause| cause.to_string())
}

/// The header of a small file, and the length of that file.
fn sample(version: ClassicVersion) -> (Vec<u8>, u64) {
    let mut header = header(version, 3, &[&[0, 5], &[3, 2], &[], &[0]]);
    let length = header.lay_out(0).unwrap();
    (header.encode(), length)
}

#[test]
fn each_version_holds_what_the_specification_allows() {
    let cases: [(&[&[u64]], u64, ClassicVersion); 9] = [
        (&[&[GIB], &[GIB / 2], &[8]], 0, Cdf1),
        (&[&[GIB], &[GIB], &[8]], 0, Cdf2),
        (&[&[8], &[GIB, 5]], 0, Cdf1),
        (&[&[0], &[0, GIB, 5]], 9, Cdf1),
        (&[&[GIB - 1, 4], &[8]], 0, Cdf2),
        (&[&[GIB, 4], &[8]], 0, Cdf5),
        (&[&[0], &[GIB, 5]], 1, Cdf5),
        (&[&[5 * GIB]], 0, Cdf5),
        (&[&[0]], 5 * GIB, Cdf5),
    ];
    for (shapes, records, first) in cases {
        for version in ClassicVersion::ALL {
            let mut header = header(version, records, shapes);
            let length = header.lay_out(0);
            assert_eq!(length.is_ok(), version >= first, "{shapes:?} in {version}: {length:?}");
            if let Ok(length) = length {
                assert_eq!(decode(&header.encode(), length), Ok(header));
            }
        }
    }
}

#[test]
fn a_file_that_lacks_any_byte_of_data_is_cut_short() {
    for (bytes, length) in ClassicVersion::ALL.map(sample) {
        // The last slab is one byte and three of padding.
        assert!(decode(&bytes, length - 3).is_ok());
        assert!((0..length - 3).all(|cut| decode(&bytes, cut).unwrap_err().contains("cut short")));
    }
}

/// `FUZZ_ROUNDS` makes it a long run.
#[test]
fn a_mutated_header_is_refused_or_describes_data_inside_the_file() {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(10_000, |rounds| rounds.parse().unwrap());
    let mut draws = (0_u64..).map(|n| xxhash_rust::xxh3::xxh3_64(&n.to_le_bytes()) as usize);
    let mut below = |limit: usize| draws.next().unwrap() % limit;
    let words: [u32; 12] = [0, 1, 2, 4, 6, 10, 11, 12, 1 << 20, i32::MAX as u32, 1 << 31, u32::MAX];
    let (samples, mut accepted) = (ClassicVersion::ALL.map(sample), 0);
    for round in 0..rounds {
        let (mut bytes, length) = samples[round % samples.len()].clone();
        for _ in 0..=below(4) {
            let word = 4 * below(bytes.len() / 4 - 1);
            match below(8) {
                0 => bytes[word + below(4)] = below(256) as u8,
                1 => drop(bytes.drain(word..word + 4)),
                2 => bytes[word..word + 8].fill(0xff),
                3 => bytes.copy_within(4 * below(word / 4 + 1)..word + 4, 0),
                _ => bytes[word..word + 4].copy_from_slice(&words[below(words.len())].to_be_bytes()),
            }
        }
        bytes.resize(length as usize, 0);
        let length = [length, 1 << 40][below(2)];
        let Ok(header) = decode(&bytes, length) else { continue };
        super::read::addressing(&header);
        let Ok(tree) = header.into_tree() else { continue };
        assert!(tree.datasets().filter_map(|(_, dataset)| dataset.extent()).all(|extent| extent.end() <= length));
        let mut again = Header::of(&tree, Cdf5).unwrap();
        if let Ok(length) = again.lay_out(0) {
            assert_eq!(decode(&again.encode(), length), Ok(again), "round {round}");
        }
        accepted += 1;
    }
    assert!(accepted > rounds / 100);
}
