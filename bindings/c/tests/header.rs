//! The committed header is the one that the source yields.

use std::path::Path;

#[test]
fn the_header_is_current() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let bindings = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs")).generate().unwrap();
    let (header, mut generated) = (folder.join("include/h5stitch.h"), Vec::new());
    bindings.write(&mut generated);
    if std::env::var_os("H5STITCH_WRITE_HEADER").is_some() {
        std::fs::write(&header, &generated).unwrap();
    }
    assert!(std::fs::read(header).unwrap() == generated, "the header is stale; its first lines say how to renew it");
}
