"""Icebergs, compressed land, XIOS files with several grids and ROMS extracts. libnetcdf is the judge."""

import json
import shutil

import netCDF4
import numpy as np
import pytest
import side_files
from netcdf_sets import assert_same_netcdf, change, contents, fms, remove_variable
from support import INCOMPLETE, INCONSISTENT, assert_same, merge, refused, run

MERGED_NAMES = {
    side_files.fms_land: "soil.res.tile1.nc",
    side_files.fms_bergs: "icebergs.res.nc",
    side_files.fms_trajectories: "iceberg_trajectories.nc",
    side_files.nemo_bergs: "ORCA2_icebergs_00000010_restart.nc",
    side_files.nemo_trajectories: "trajectory_icebergs_19580101-19581231.nc",
    side_files.xios_grids: "ORCA2_1d_19580101_19581231_grid_T.nc",
    side_files.roms_extract: "bay_ext.20120101120000.nc",
}


@pytest.fixture(params=["NETCDF4", "NETCDF3_CLASSIC"])
def form(request):
    return request.param


def assert_holds(path, expected):
    values = contents(path)[1]
    assert values.keys() == expected.keys()
    for name, array in expected.items():
        assert_same(values[name], array)


def merge_folder(folder, *flags):
    done = run("merge", folder, "--verify", "--no-sync", "--json", *flags)
    return json.loads(done.stdout)["sets"]


def test_one_command_merges_a_folder_with_all_side_files(tmp_path, form):
    folder = tmp_path / "run"
    tiles = fms(folder, form=form)
    wholes = {name: write(folder, form)[1] for write, name in MERGED_NAMES.items()}
    assert len(merge_folder(folder)) == len(wholes) + 1
    assert_same_netcdf(folder / tiles.whole.name, tiles.whole)
    for name, whole in wholes.items():
        assert_holds(folder / name, whole)
        with netCDF4.Dataset(folder / name) as merged:
            assert merged.data_model == form
    assert len(merge_folder(folder)) == len(wholes) + 1


@pytest.mark.parametrize("write", MERGED_NAMES)
def test_parts_are_deleted_only_if_their_number_is_known_and_can_be_restored(tmp_path, form, write):
    parts, whole = write(tmp_path, form)
    originals = [part.read_bytes() for part in parts]
    flags = ["merge", tmp_path, "--delete-inputs", "--finished"]
    if write in (side_files.fms_trajectories, side_files.nemo_trajectories, side_files.xios_grids):
        assert "--expect-parts" in run(*flags).stderr
        assert all(part.exists() for part in parts)
        assert_holds(tmp_path / MERGED_NAMES[write], whole)
        flags += ["--expect-parts", len(parts)]
    run(*flags)
    assert not any(part.exists() for part in parts)
    assert_holds(tmp_path / MERGED_NAMES[write], whole)
    run("restore", tmp_path / MERGED_NAMES[write])
    assert [part.read_bytes() for part in parts] == originals


@pytest.mark.parametrize("write", [write for write in MERGED_NAMES if write is not side_files.fms_trajectories])
@pytest.mark.parametrize("lost", [0, 1])
def test_a_lost_part_is_refused(tmp_path, form, write, lost):
    write(tmp_path, form)[0][lost].unlink()
    assert "is missing" in run("merge", tmp_path, code=INCOMPLETE).stderr
    assert not (tmp_path / MERGED_NAMES[write]).exists()


@pytest.mark.parametrize("write", [side_files.fms_bergs, side_files.nemo_bergs, side_files.nemo_trajectories])
def test_a_run_without_bergs(tmp_path, form, write):
    whole = write(tmp_path, form, counts=(0, 0, 0))[1]
    merge_folder(tmp_path)
    assert_holds(tmp_path / MERGED_NAMES[write], whole)


def test_bergs_can_be_appended_to_a_merged_restart(tmp_path, form):
    parts, whole = side_files.nemo_bergs(tmp_path, form)
    report = merge(parts, tmp_path / "out.nc")
    assert any("/kount" in note for note in report["notes"])
    with change(tmp_path / "out.nc") as merged:
        merged["lon"][7] = 7
    assert_same(contents(tmp_path / "out.nc")[1]["lon"], np.append(whole["lon"], 7))


def test_a_part_that_lacks_a_column_of_its_bergs_is_refused(tmp_path):
    parts = side_files.nemo_bergs(tmp_path, "NETCDF4")[0]
    remove_variable(parts[1], "lon")
    assert "/lon" in refused(parts, tmp_path / "out.nc", None)
    assert not (tmp_path / "out.nc").exists()


def test_each_period_of_trajectories_is_a_set(tmp_path, form):
    wholes = {
        "trajectory_icebergs_000480.nc": side_files.nemo_trajectories(tmp_path, form, (1, 2), "000480")[1],
        "trajectory_icebergs_000960.nc": side_files.nemo_trajectories(tmp_path, form, (3, 0), "000960")[1],
        "1979.iceberg_trajectories.nc": side_files.fms_trajectories(tmp_path, form, (5,), "1979.")[1],
        "1980.iceberg_trajectories.nc": side_files.fms_trajectories(tmp_path, form, (1, 5, 6), "1980.")[1],
    }
    assert len(merge_folder(tmp_path)) == len(wholes)
    for name, whole in wholes.items():
        assert_holds(tmp_path / name, whole)


def test_whole_trajectories_of_several_periods_are_not_parts(tmp_path, form):
    for step in "000480", "000960":
        side_files.nemo_trajectories(tmp_path, form, (2,), step)[0][0].rename(
            tmp_path / f"trajectory_icebergs_{step}.nc"
        )
        side_files.fms_trajectories(tmp_path, form, (0,))[0][0].rename(tmp_path / f"{step}.iceberg_trajectories.nc")
    assert "no set of parts" in run("merge", tmp_path, code=INCOMPLETE).stderr


@pytest.mark.parametrize("first", [0, 1])
def test_each_face_of_the_land_is_a_set_even_without_a_count(tmp_path, form, first):
    faces = {face: side_files.fms_land(tmp_path, form, face, first, is_counted=False) for face in (1, 2)}
    assert [report["proved_complete"] for report in merge_folder(tmp_path)] == [False, False]
    for face, (_, whole) in faces.items():
        assert_holds(tmp_path / f"soil.res.tile{face}.nc", whole)


def test_whole_faces_of_the_land_are_not_parts(tmp_path, form):
    for face in 1, 2:
        parts = side_files.fms_land(tmp_path, form, face, is_counted=False)[0]
        parts.pop(2 * face - 2).rename(tmp_path / f"soil.res.tile{face}.nc")
        for part in parts:
            part.unlink()
    assert "no set of parts" in run("merge", tmp_path, code=INCOMPLETE).stderr


def test_a_list_without_any_point_keeps_one_stand_in(tmp_path, form):
    parts, whole = side_files.fms_land(tmp_path, form, cohorts=((), (), ()))
    merge(parts, tmp_path / "out.nc")
    assert_holds(tmp_path / "out.nc", whole)


def test_a_copy_in_the_place_of_a_lost_land_part_is_refused(tmp_path, form):
    parts = side_files.fms_land(tmp_path, form)[0]
    shutil.copy(parts[0], parts[2])
    assert "the point 0 of /tile_index" in refused(parts, tmp_path / "out.nc", INCONSISTENT)


def test_a_land_part_without_a_variable_or_with_another_record_is_refused(tmp_path, form):
    parts = side_files.fms_land(tmp_path, form)[0]
    with change(parts[2]) as part:
        part["soil"][2] = 0
    assert "/soil" in refused(parts, tmp_path / "out.nc", INCONSISTENT)
    remove_variable(parts[2], "frac")
    assert "/frac has 0 points" in refused(parts, tmp_path / "out.nc", INCONSISTENT)


def test_tiles_may_each_hold_a_whole_compressed_list(tmp_path, form):
    tiles = fms(tmp_path / "run", form=form)
    for path in [*tiles.parts, tiles.whole]:
        with change(path) as file:
            side_files.put(file, "station", "station", [7, 2], "i4", compress="yt xt")
    merge(tiles.parts, tmp_path / tiles.whole.name)
    assert_same_netcdf(tmp_path / tiles.whole.name, tiles.whole)


def test_xios_may_count_from_one(tmp_path, form):
    parts, whole = side_files.xios_grids(tmp_path, form, first=1)
    report = merge(parts, tmp_path / "out.nc", "--expect-parts", 3)
    assert_holds(tmp_path / "out.nc", whole)
    assert (report["warnings"], contents(tmp_path / "out.nc")[0]["attributes"]) == ([], [("uuid", "'server-0'")])


def test_an_xios_box_that_contradicts_its_dimension_is_refused(tmp_path, form):
    parts = side_files.xios_grids(tmp_path, form)[0]
    with change(parts[1]) as part:
        part.nj_grid_T = np.int32(4)
    assert "y_grid_T" in refused(parts, tmp_path / "out.nc", INCONSISTENT)


def test_an_extract_keeps_no_attribute_of_one_stretch(tmp_path, form):
    merge(side_files.roms_extract(tmp_path, form)[0], tmp_path / "out.nc")
    assert contents(tmp_path / "out.nc")[0]["variables"]["child_temp_south"][1] == [("dname", "'xi_rho'")]


def test_a_stretch_that_is_lost_from_an_extract_is_not_land(tmp_path, form):
    parts = side_files.roms_extract(tmp_path, form)[0]
    remove_variable(parts[5], "child_temp_south")
    assert parts[5].name in refused(parts, tmp_path / "out.nc", None)
    assert not (tmp_path / "out.nc").exists()
