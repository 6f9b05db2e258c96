"""What the three netCDF conventions share: libnetcdf's acceptance, land, records and damaged sets."""

import shutil
import subprocess
from functools import partial

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
from damage import check_damage_is_refused
from dumps import names
from netcdf_sets import FILL, assert_same_netcdf, change, contents, fms, ncdump, nemo, remove_variable, roms
from support import INCOMPLETE, INCONSISTENT, USAGE, merge, refused, run, tool

every_code = pytest.mark.parametrize("code", [fms, nemo, roms])
DEFLATED = {"zlib": True, "shuffle": True, "chunksizes": (1, 3, 2, 2)}


def masked(code, folder, **options):
    """A set without the middle one of its nine tiles."""
    options |= {"writer": "ucla-masking"} if code is roms else {}
    return code(folder, shape=(9, 12), ranks=(3, 3), land=[4], **options)


@every_code
@pytest.mark.parametrize(
    "options",
    [{"form": "NETCDF4"}, {"storage": DEFLATED}, {"storage": DEFLATED, "shape": (9, 14)}, {"records": 0}],
    ids=["plain", "aligned", "uneven", "no-records"],
)
def test_the_merged_file_is_the_one_that_a_single_rank_writes(code, options, tmp_path):
    tiles = code(tmp_path / "run", **options)
    output = tmp_path / tiles.whole.name
    report = merge(tiles.parts, output)
    assert (report["convention"], report["proved_complete"]) == (code.__name__, True)
    assert_same_netcdf(output, tiles.whole)
    with netCDF4.Dataset(output) as merged, netCDF4.Dataset(tiles.whole) as whole:
        assert merged.data_model == whole.data_model
        assert merged["temp"].filters() == whole["temp"].filters()


def test_aligned_chunks_are_copied_as_they_are(tmp_path):
    tiles = fms(tmp_path / "run", storage=DEFLATED)
    assert merge(tiles.parts, tmp_path / "out.nc")["raw_chunks"] >= 2 * 4 * 6


@every_code
def test_the_readers_accept_it(code, tmp_path):
    tiles = code(tmp_path / "run", storage=DEFLATED, shape=(9, 14))
    output, classic = tmp_path / tiles.whole.name, tmp_path / "classic.nc"
    merge(tiles.parts, output)

    subprocess.run([tool("nccopy"), "-k", "classic", output, classic], check=True)
    assert_same_netcdf(classic, tiles.whole)
    lines = [{line for line in ncdump(path).splitlines() if ":h5stitch" not in line} for path in (output, tiles.whole)]
    assert lines[0] == lines[1]
    with (
        xarray.open_dataset(output, decode_cf=False) as merged,
        xarray.open_dataset(tiles.whole, decode_cf=False) as whole,
    ):
        del merged.attrs["h5stitch"]
        xarray.testing.assert_identical(merged, whole)

    for path in (output, tiles.whole):
        with change(path) as file:
            file["time"][2] = 2
            file["temp"][2, 0] = 7
            file.createVariable("added", "f4", file["temp"].dimensions)[:] = 3
            file["depth"][0, 0] = 1
            file["depth"].comment = file.history = "edited"
    assert_same_netcdf(output, tiles.whole)


def test_a_dimension_without_a_variable_is_stored_as_libnetcdf_stores_it(tmp_path):
    tiles = roms(tmp_path / "run")
    merge(tiles.parts, tmp_path / "out.nc")
    with h5py.File(tmp_path / "out.nc") as merged, h5py.File(tiles.whole) as whole:
        for file in (merged, whole):
            assert file["xi_u"].attrs["NAME"].endswith(b"variable.        11")
            assert (file["xi_u"].shape, file["xi_u"].id.get_storage_size()) == ((11,), 0)
            assert file["u"].dims[3][0].name == "/xi_u"
            assert h5py.h5ds.is_attached(file["u"].id, file["xi_u"].id, 3)


@every_code
@pytest.mark.parametrize("storage", [{}, DEFLATED], ids=["plain", "deflated"])
def test_land_takes_the_fill_value_then_the_missing_value_then_zero(code, storage, tmp_path):
    tiles = masked(code, tmp_path / "run", storage=storage)
    output = tmp_path / tiles.whole.name
    assert merge(tiles.parts, output)["missing"]["reason"] is None
    assert_same_netcdf(output, tiles.whole)
    values = contents(output)[1]
    assert (values["temp"][1, 2, 4, 5], values["depth"][4, 5], values["mask"][4, 5]) == (FILL, -9, 0)


@every_code
@pytest.mark.parametrize("has_land", [False, True])
def test_a_damaged_set_is_refused(code, has_land, tmp_path):
    write = partial(masked, code) if has_land else code
    messages = check_damage_is_refused(write(tmp_path / "run").parts, write(tmp_path / "later", step=1).parts, tmp_path)
    assert "/time" in messages["step"] and "duplicate" in messages["duplicate"]


@every_code
@pytest.mark.parametrize("lost", [3, -1])
def test_a_lost_tile_does_not_pass_for_land(code, lost, tmp_path):
    parts = masked(code, tmp_path / "run").parts
    name = parts.pop(lost).name
    message = refused(parts, tmp_path / "out.nc", INCOMPLETE)
    assert "of 8 is missing" in message and name in message


@every_code
def test_a_lost_variable_does_not_pass_for_land(code, tmp_path):
    parts = masked(code, tmp_path / "run").parts
    remove_variable(parts[2], "depth")
    assert f"/depth is missing from {parts[2]}" in refused(parts, tmp_path / "out.nc", INCOMPLETE)


def test_an_allowed_hole_is_missing_and_not_zero(tmp_path):
    merge(fms(tmp_path / "run", symmetric=True).parts[:-1], tmp_path / "out.nc", "--allow-missing")
    with netCDF4.Dataset(tmp_path / "out.nc") as merged:
        for name in ("temp", "depth", "u"):
            holes = merged[name][...].mask
            assert holes[..., 4:, 9:].all() and not holes[..., :4, :].any()


@pytest.mark.filterwarnings("ignore:.*cannot be safely cast")
@pytest.mark.parametrize(("name", "stated", "expected"), [("depth", [-1e20, 5.0], FILL), ("mask", np.int32(-7), -7)])
def test_a_missing_value_of_another_type_is_converted(name, stated, expected, tmp_path):
    parts = masked(fms, tmp_path / "run").parts
    for part in parts:
        with change(part) as file:
            file[name].setncattr("missing_value", stated)
    merge(parts, tmp_path / "out.nc")
    assert contents(tmp_path / "out.nc")[1][name][4, 5] == expected


@every_code
@pytest.mark.parametrize("records", [0, 1, 3])
def test_unequal_record_counts_are_refused(code, records, tmp_path):
    parts = code(tmp_path / "run").parts
    shutil.copy(code(tmp_path / "other", records=records).parts[4], parts[4])
    message = refused(parts, tmp_path / "out.nc", INCONSISTENT)
    assert "the number of records of /time" in message and f"{records} in {parts[4]}" in message


def test_times_from_another_epoch_are_refused(tmp_path):
    parts = nemo(tmp_path / "run").parts
    with change(parts[1]) as file:
        file["time"].units = "days since 2002-01-01"
    assert "/time@units" in refused(parts, tmp_path / "out.nc", INCONSISTENT)


@every_code
def test_a_folder_is_merged_under_the_names_that_the_code_uses(code, tmp_path):
    folder = tmp_path / "run"
    dumps = [masked(code, folder, step=step) for step in range(2)]
    run("merge", folder, "--delete-inputs", "--finished")
    assert names(folder) == [dump.whole.name for dump in dumps]
    for dump in dumps:
        assert_same_netcdf(folder / dump.whole.name, dump.whole)
    run("merge", folder, "--delete-inputs", "--finished")


def test_a_merged_file_verifies_after_it_is_renamed(tmp_path):
    parts = fms(tmp_path / "run").parts
    merge(parts, tmp_path / "out.nc")
    run("verify", (tmp_path / "out.nc").rename(tmp_path / "renamed.nc"), *parts)


@pytest.mark.parametrize("form", ["NETCDF3_64BIT_OFFSET", "NETCDF4"])
def test_the_files_of_a_run_on_one_rank_are_no_parts(form, tmp_path):
    whole = [nemo(tmp_path / "run", step, ranks=(1, 1), form=form).parts[0] for step in (1, 2)]
    tiles = fms(tmp_path / "run", ranks=(1, 2))
    run("merge", tmp_path / "run", "--delete-inputs", "--finished")
    assert names(tmp_path / "run") == [path.name for path in (*whole, tiles.whole)]


@every_code
@pytest.mark.parametrize("flags", [("--include", "temp"), ("--exclude", "depth")])
def test_a_selection_of_variables_is_still_netcdf(code, flags, tmp_path):
    tiles = code(tmp_path / "run")
    merge(tiles.parts, tmp_path / "out.nc", *flags)
    (header, values), (expected_header, expected) = contents(tmp_path / "out.nc"), contents(tiles.whole)
    assert "depth" not in values and np.array_equal(values["temp"], expected["temp"])
    assert header["variables"]["temp"] == expected_header["variables"]["temp"]
    assert "temp(time, z," in ncdump(tmp_path / "out.nc", "-h")


@pytest.mark.parametrize("flags", ["--concat temp", "--concat z", "--per-rank time", "--replicated xt"])
def test_a_flag_that_parts_a_variable_from_its_dimension_is_refused(flags, tmp_path):
    parts = fms(tmp_path / "run", ranks=(1, 2)).parts
    assert "netCDF dimension" in refused(parts, tmp_path / "out.nc", USAGE, *flags.split())


def test_a_dimension_outlives_its_excluded_coordinate(tmp_path):
    tiles = fms(tmp_path / "run", ranks=(1, 2))
    merge(tiles.parts, tmp_path / "out.nc", "--exclude", "xt")
    values = contents(tmp_path / "out.nc")[1]
    assert "xt" not in values and np.array_equal(values["temp"], contents(tiles.whole)[1]["temp"])


def test_a_coordinate_with_two_axes_is_included_with_both_dimensions(tmp_path):
    parts = nemo(tmp_path / "run", ranks=(1, 2)).parts
    merge(parts, tmp_path / "out.nc", "--include", "y")
    assert "y(y, x)" in ncdump(tmp_path / "out.nc")


def test_variables_of_each_rank_are_joined_or_stacked_on_request(tmp_path):
    parts = nemo(tmp_path / "run", ranks=(1, 3), form="NETCDF4").parts
    for rank, part in enumerate(parts):
        with change(part) as file:
            file.createDimension("n", None)
            file.createVariable("berg_mass", "f8", ("n",))[:] = np.arange(rank + 1)
            file.createVariable("kount", "i4", ("z",))[:] = rank
    merge(parts, tmp_path / "out.nc", "--concat", "berg_*", "--per-rank", "kount")
    values = contents(tmp_path / "out.nc")[1]
    assert values["berg_mass"].tolist() == [0, 0, 1, 0, 1, 2]
    assert values["kount"].tolist() == [[0] * 3, [1] * 3, [2] * 3]


def test_groups_strings_and_compound_types_come_through(tmp_path):
    tiles = fms(tmp_path / "run", ranks=(1, 2), form="NETCDF4")
    for path in [*tiles.parts, tiles.whole]:
        with change(path) as file:
            group, x = file.createGroup("ice"), file["xt"][:]
            pair = group.createCompoundType(np.dtype([("a", "f8"), ("b", "f8")]), "pair")
            group.createVariable("pairs", pair, ("xt",))[:] = np.array([(a, -a) for a in x], pair.dtype)
            group.createVariable("labels", str, ("xt",))[:] = np.array([f"{a:.2f}" for a in x], object)
            group.setncattr_string("authors", ["a", "b"])
    merge(tiles.parts, tmp_path / tiles.whole.name)
    dumps = [ncdump(path).partition("group: ice")[2] for path in (tmp_path / tiles.whole.name, tiles.whole)]
    assert "pairs(xt)" in dumps[0] and dumps[0] == dumps[1]


def test_a_coordinate_that_only_land_has_is_missing(tmp_path):
    merge(fms(tmp_path / "run", land=[1, 4]).parts, tmp_path / "out.nc")
    with netCDF4.Dataset(tmp_path / "out.nc") as merged:
        assert merged["xt"][:].mask.tolist() == [False] * 4 + [True] * 4 + [False] * 4
