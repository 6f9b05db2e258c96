//! The source is in layers whose imports run one way only.

use std::fs;
use std::path::{Path, PathBuf};

/// From the lowest. Each may name only itself and those before it.
const LAYERS: [&str; 10] = ["base", "model", "codec", "convention", "plan", "format", "engine", "ops", "mpi", "cli"];

fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| {
        let text = fs::read_to_string(&path).unwrap();
        // Comments may link to any layer, and tests may use any.
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        (path, code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"))
    };
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![read(path)] }).collect()
}

/// The first word of each path that starts at the crate's root.
fn roots(code: &str) -> Vec<&str> {
    let first_word = |path| str::split(path, |c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
    code.split("crate::").skip(1).map(first_word).collect()
}

#[test]
fn each_layer_names_only_those_below_it() {
    // The command sits on the public API, which the root of the crate exports.
    for (level, layer) in LAYERS.iter().enumerate().filter(|(_, layer)| **layer != "cli") {
        for (file, code) in sources(&Path::new("src").join(layer)) {
            for root in roots(&code) {
                assert!(LAYERS[..=level].contains(&root), "{} names crate::{root}", file.display());
            }
            let depth = file.components().count() - 1 - usize::from(file.ends_with("mod.rs"));
            assert!(!code.contains(&"super::".repeat(depth)), "{} climbs out of its layer", file.display());
        }
    }
}

#[test]
fn every_source_file_is_in_a_layer() {
    for (file, code) in sources(Path::new("src")) {
        let top = file.iter().nth(1).unwrap().to_str().unwrap();
        assert!(LAYERS.contains(&top) || ["lib.rs", "bin"].contains(&top), "{} is in no layer", file.display());
        assert!(!code.contains("#[path"), "{} includes a file by its path", file.display());
    }
}

#[test]
fn the_plan_touches_no_file() {
    for (file, code) in sources(Path::new("src/plan")) {
        for call in ["std::fs", "std::io", "sys::", "staging::", "names::real", ".metadata()", ".exists()", "hdf5"] {
            assert!(!code.contains(call), "{} uses {call}", file.display());
        }
    }
}
