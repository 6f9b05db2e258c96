//! Tells the code which libhdf5 it is linked with.

fn main() {
    let has = |version: &str| std::env::var_os(format!("DEP_HDF5_VERSION_{version}")).is_some();
    assert!(has("1_10_5"), "h5stitch needs libhdf5 1.10.5 or later; unset HDF5_DIR to have one built in");
    for (name, version) in
        [("hdf5_1_12", "1_12_0"), ("hdf5_1_14", "1_14_0"), ("hdf5_1_14_4", "1_14_4"), ("hdf5_2", "2_0_0")]
    {
        println!("cargo::rustc-check-cfg=cfg({name})");
        if has(version) {
            println!("cargo::rustc-cfg={name}");
        }
    }
    println!("cargo::rerun-if-changed=build.rs");
}
