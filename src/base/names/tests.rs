use super::*;

fn name(path: &str) -> Name {
    Name::new(Path::new(path))
}

#[test]
fn the_numbers_that_may_be_a_rank() {
    let cases: [(&str, &[u64]); 11] = [
        ("mesh.h5", &[]),
        ("u.HDF5", &[]),
        ("run2/40.h5.3", &[40, 3]),
        ("x.nc4.0003", &[3]),
        ("id3/u10.h5", &[3, 10]),
        ("run/Rank_3/u.h5", &[3]),
        ("PROCESSOR12/u.h5", &[12]),
        ("rank3/out/u.h5", &[]),
        ("step3/u.h5", &[]),
        ("3/u.h5", &[]),
        ("u_1234567890123456789.h5", &[]),
    ];
    for (path, expected) in cases {
        let name = name(path);
        assert_eq!(name.rank_candidates().iter().map(|number| name.value(number)).collect_vec(), expected, "{path}");
    }
}

#[test]
fn what_the_form_of_a_name_shows() {
    for (path, evident_rank, folder_number, may_be_nested) in [
        ("40.h5.3", Some(3), None, false),
        ("40/40.h5.3", Some(3), Some(40), false),
        ("h_s1/h_s1_p3.h5", Some(3), None, false),
        ("other/h_s1_p3.h5", None, None, false),
        ("log.3", None, None, false),
        ("run/007/u.h5", None, Some(7), false),
        ("Rank_2/u.h5", None, Some(2), false),
        ("step2/u.h5", None, None, false),
        ("0.5/u.h5", None, None, false),
        ("7/out/u.h5", None, None, false),
        ("his.0003.nc.1", Some(1), None, true),
        ("his.nc.0001", Some(1), None, false),
        ("his.nc.0", Some(0), None, false),
    ] {
        let name = name(path);
        let value = |number: Range<usize>| name.value(&number);
        let found = (name.evident_rank().map(value), name.folder_number().map(value), name.may_be_nested_grid());
        assert_eq!(found, (evident_rank, folder_number, may_be_nested), "{path}");
    }
}

#[test]
fn the_merged_name_is_that_of_a_part_without_its_rank() {
    for (part, candidate, merged) in [
        ("run2/0.h5.3", 1, "run2/0.h5"),
        ("x.nc.0003", 0, "x.nc"),
        ("base_0003.nc", 0, "base.nc"),
        ("his.0003.nc.1", 0, "his.nc.1"),
        ("snap_000.3.hdf5", 1, "snap_000.hdf5"),
        ("a/h_s1/h_s1_p3.h5", 1, "a/h_s1.h5"),
        ("base_obj_3_10.h5", 0, "base_obj_10.h5"),
        ("run/id3/fields10.h5", 0, "run/fields10.h5"),
        ("Rank3/u.h5", 0, "u.h5"),
        ("dump_rank_3.h5", 0, "dump.h5"),
        ("state.0000000072.t003.nc", 1, "state.0000000072.nc"),
        ("wrfout_d01_2020-01-01_00:00:00_0003", 7, "wrfout_d01_2020-01-01_00:00:00"),
        ("geo_em.d01.nc_0003", 1, "geo_em.d01.nc"),
        ("3_u.h5", 0, "u.h5"),
        ("3.h5", 0, "merged.h5"),
    ] {
        let name = name(part);
        assert_eq!(name.without_rank(&name.rank_candidates()[candidate..][..1]), Path::new(merged));
    }
}

#[test]
fn the_rank_is_the_number_that_tells_the_parts_apart() {
    for (parts, expected) in [
        (["f_02_7.h5", "f_10_7.h5"], Some(([2, 10], "f_7.h5", "f_03_7.h5"))),
        (["9.h5.0", "9.h5.1"], Some(([0, 1], "9.h5", "9.h5.3"))),
        (["r/1/f.h5", "r/2/f.h5"], Some(([1, 2], "r/f.h5", "r/3/f.h5"))),
        (["h.00.nc.1", "h.01.nc.1"], Some(([0, 1], "h.nc.1", "h.03.nc.1"))),
        (["h.nc.1", "h.nc.2"], Some(([1, 2], "h.nc", "h.nc.3"))),
        (["8.h5.1", "9.h5.1"], None),
        (["east_0.h5", "west_1.h5"], None),
    ] {
        let found = Numbering::find(&parts.map(Path::new), None);
        let found = found.map(|numbering| (numbering.ranks.clone(), numbering.merged_name(), numbering.path_of(3)));
        let expected = expected.map(|(ranks, merged, third)| (ranks.to_vec(), merged.into(), third.into()));
        assert_eq!(found, expected, "{parts:?}");
    }
}

#[test]
fn the_dumps_of_one_series() {
    for (a, b, is_one_series) in [
        ("10/u_10.h5", "20/u_20.h5", true),
        ("u_10.h5", "v_10.h5", false),
        ("his_10.nc.1", "his_20.nc.1", true),
        ("his_10.nc.1", "his_10.nc.2", false),
        ("wrfout_d01_2020-01-01_00:00:00", "wrfout_d01_2020-01-02_06:00:00", true),
        ("wrfout_d01_2020-01-01_00:00:00", "wrfout_d02_2020-01-02_06:00:00", false),
        ("auxhist2_d01_2020-01-01", "auxhist3_d01_2020-01-02", false),
        ("diag1.0000000000.nc", "diag1.0000000072.nc", true),
        ("diag1.0000000000.nc", "diag2.0000000072.nc", false),
    ] {
        assert_eq!(name(a).series() == name(b).series(), is_one_series, "{a} {b}");
    }
}

#[test]
fn numbers_in_names_sort_as_numbers() {
    let sorted = ["a_2.h5.9", "a_2.h5.10", "a_10.h5.0", "b_1.h5.0"];
    assert!(sorted.is_sorted_by_key(|path| natural_order(Path::new(path))));
}

#[test]
fn the_common_folder_is_made_of_whole_names() {
    for (folders, common) in [(["/a/b", "/a/b/c"], "/a/b"), (["/a/b1", "/a/b2"], "/a"), (["/a", "/b"], "/")] {
        assert_eq!(common_folder(folders.map(PathBuf::from).into_iter()), Path::new(common));
    }
}
