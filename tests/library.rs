//! The Rust API as a host uses it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use h5stitch::open::{Datatype, Kind, Set, Slice};
use h5stitch::{Chunks, Compress, ErrorKind, Options, Progress, Status};
use rayon::prelude::*;

const SAMPLE: [&str; 1] = ["testdata/cholla/0.h5.*"];

fn on_threads(threads: usize) -> Options {
    let mut options = Options::default();
    options.threads = Some(threads);
    options
}

fn sample() -> Set {
    h5stitch::open(SAMPLE, &on_threads(3), &()).unwrap()
}

/// Cancels once it has been asked so many times.
#[derive(Default)]
struct Counter {
    patience: u64,
    asked: AtomicU64,
    planned: AtomicU64,
    done: AtomicU64,
}

impl Progress for Counter {
    fn planned(&self, bytes: u64) {
        self.planned.fetch_add(bytes, Relaxed);
    }

    fn advanced(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
    }

    fn is_cancelled(&self) -> bool {
        self.asked.fetch_add(1, Relaxed) >= self.patience
    }
}

#[test]
fn reads_agree_with_libhdf5_on_the_merged_file() {
    let scratch = tempfile::tempdir().unwrap();
    let output = scratch.path().join("0.h5");
    h5stitch::merge(SAMPLE, &output, &Options::default(), &()).unwrap();
    let (merged, set) = (hdf5::File::open(&output).unwrap(), sample());
    assert_eq!(set.object("/").unwrap().members(), merged.member_names().unwrap());
    let dims: Vec<u64> = set.object("/").unwrap().attribute("dims").unwrap().numbers().unwrap();
    assert_eq!(dims, merged.attr("dims").unwrap().read_raw::<u64>().unwrap());

    let Kind::Dataset(density) = set.object("density").unwrap().kind() else { panic!("it is a dataset") };
    assert_eq!((density.shape(), density.datatype()), (&dims[..], Datatype::Float { size: 8, big_endian: true }));
    let expected = merged.dataset("density").unwrap().read_dyn::<f64>().unwrap();
    let is_selected = |at: [usize; 3]| at[0] % 5 == 2 && at[1] == 9;
    let expected = expected.indexed_iter().filter(|(at, _)| is_selected([at[0], at[1], at[2]])).map(|(_, &cell)| cell);
    let (expected, selection) = (expected.collect::<Vec<_>>(), [Slice::from(2..dims[0]).step_by(5), Slice::at(9)]);

    assert_eq!(density.read(&selection, &()).unwrap().numbers::<f64>().unwrap(), expected);
    let (mut numbers, mut bytes) = (vec![0.0; expected.len()], vec![0; 8 * expected.len()]);
    density.read_numbers(&selection, &mut numbers, &()).unwrap();
    density.read_bytes(&selection, &mut bytes, &()).unwrap();
    assert_eq!(numbers, expected);
    assert_eq!(bytes, expected.iter().flat_map(|cell| cell.to_be_bytes()).collect::<Vec<_>>());
}

#[test]
fn what_does_not_fit_is_a_usage_error() {
    let set = sample();
    let density = set.dataset("density").unwrap();
    let errors = [
        set.dataset("/").err(),
        set.dataset("absent").err(),
        set.object("/").unwrap().attribute("absent").err(),
        set.object("/").unwrap().attribute("dims").unwrap().strings().err(),
        density.read(&[Slice::at(u64::MAX)], &()).err(),
        density.read(&[Slice::ALL; 4], &()).err(),
        density.read(&[Slice::ALL.step_by(0)], &()).err(),
        density.read_bytes(&[], &mut [0; 8], &()).err(),
    ];
    assert_eq!(errors.map(|error| error.map(|error| error.kind())), [Some(ErrorKind::Usage); 8]);
}

fn options_with(change: fn(&mut Options)) -> Options {
    let mut options = Options::default();
    change(&mut options);
    options
}

#[test]
fn values_that_the_command_refuses_are_refused() {
    let scratch = tempfile::tempdir().unwrap();
    let changes: [fn(&mut Options); 8] = [
        |options| options.compress = Compress::Deflate(0),
        |options| options.compress = Compress::Deflate(10),
        |options| options.chunks = Chunks::Shape(vec![4, 0, 4]),
        |options| options.chunks = Chunks::Shape(Vec::new()),
        |options| options.skip = vec!["[".into()],
        |options| options.threads = Some(0),
        |options| options.output_dir = Some("out".into()),
        |options| options.check_ghosts = true,
    ];
    for options in changes.map(options_with) {
        let error = h5stitch::merge(SAMPLE, scratch.path().join("0.h5"), &options, &()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage, "{options:?}");
    }
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}

#[test]
fn an_option_that_a_call_would_ignore_is_refused() {
    let options = options_with(|options| options.delete_inputs = true);
    let errors = [
        ("verify", h5stitch::verify("0.h5", SAMPLE, &options, &()).unwrap_err()),
        ("inspect", h5stitch::inspect(SAMPLE, &options, &()).unwrap_err()),
        ("open", h5stitch::open(SAMPLE, &options, &()).unwrap_err()),
    ];
    for (call, error) in errors {
        assert_eq!(error.message(), format!("--delete-inputs is not an option of {call}"));
    }
}

#[test]
fn it_works_inside_the_hosts_own_pool() {
    let (scratch, whole) = (tempfile::tempdir().unwrap(), sample().dataset("density").unwrap().read(&[], &()).unwrap());
    for host_threads in [1, 3] {
        let host = rayon::ThreadPoolBuilder::new().num_threads(host_threads).build().unwrap();
        host.install(|| {
            (0..4).into_par_iter().for_each(|job| {
                let (output, options) = (scratch.path().join(format!("{host_threads}-{job}.h5")), on_threads(3));
                assert_eq!(h5stitch::merge(SAMPLE, &output, &options, &()).unwrap().status, Status::Merged);
                assert_eq!(h5stitch::verify(&output, SAMPLE, &options, &()).unwrap().status, Status::Verified);
                assert_eq!(sample().dataset("density").unwrap().read(&[], &()).unwrap(), whole);
            });
        });
    }
}

#[test]
fn a_merge_that_is_cancelled_at_any_point_leaves_nothing() {
    let (scratch, mut options) = (tempfile::tempdir().unwrap(), on_threads(1));
    options.verify = true;
    for patience in 0.. {
        let counter = Counter { patience, ..Counter::default() };
        let Err(error) = h5stitch::merge(SAMPLE, scratch.path().join("0.h5"), &options, &counter) else {
            assert!(patience > 3);
            assert_eq!(counter.planned.into_inner(), counter.done.into_inner());
            return;
        };
        assert_eq!(error.kind(), ErrorKind::Cancelled, "{error}");
        assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn opening_and_reading_can_be_cancelled() {
    let (set, impatient) = (sample(), Counter::default());
    let opened = h5stitch::open(SAMPLE, &Options::default(), &impatient);
    assert_eq!(opened.unwrap_err().kind(), ErrorKind::Cancelled);
    let density = set.dataset("density").unwrap();
    assert_eq!(density.read(&[], &impatient).unwrap_err().kind(), ErrorKind::Cancelled);
    let patient = Counter { patience: u64::MAX, ..Counter::default() };
    let bytes = density.read(&[], &patient).unwrap().bytes().unwrap().len() as u64;
    assert_eq!((patient.planned.into_inner(), patient.done.into_inner()), (bytes, bytes));
}

#[test]
fn without_the_cli_feature_its_crates_are_not_built() {
    let tree = |features: &str| {
        let line = "tree --locked --offline --package h5stitch --edges normal --prefix none --no-default-features";
        let done =
            std::process::Command::new(env!("CARGO")).args(line.split(' ')).args(["--features", features]).output();
        let crates = String::from_utf8(done.unwrap().stdout).unwrap();
        ["rayon ", "clap ", "indicatif "].map(|name| crates.lines().any(|line| line.starts_with(name)))
    };
    assert_eq!([tree("static"), tree("cli")], [[true, false, false], [true; 3]]);
}
