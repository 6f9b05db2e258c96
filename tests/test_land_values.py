"""What land holds: --land-value, and the coordinates of a whole row or column of land. libnetcdf is the judge."""

import netCDF4
import numpy as np
import pytest
from netcdf_sets import FILL, change, contents, fms, nemo
from package import h5stitch
from support import INCONSISTENT, MISMATCH, USAGE, assert_same, merge, provenance, refused, run

# Of 2 x 3 tiles on 8 x 12 cells.
CORNER = np.s_[..., 4:, 8:]
DEFAULT_FILL = {"f4": np.float32(netCDF4.default_fillvals["f4"]), "i1": -127}


@pytest.mark.parametrize(
    ("choice", "land"),
    [
        ("0", {"temp": 0, "depth": 0, "mask": 0, "x": 0, "y": 0}),
        ("-7", {"temp": -7, "depth": -7, "mask": -7, "x": -7, "y": -7}),
        ("fill", {"temp": FILL, "depth": -9, "mask": -127, "x": DEFAULT_FILL["f4"], "y": DEFAULT_FILL["f4"]}),
    ],
)
@pytest.mark.parametrize("storage", [{}, {"zlib": True, "chunksizes": (1, 1, 4, 4)}], ids=["plain", "deflated"])
def test_land_takes_the_chosen_value(tmp_path, choice, land, storage):
    tiles, output = nemo(tmp_path / "run", land=[5], storage=storage), tmp_path / "out.nc"
    merge(tiles.parts, output, "--land-value", choice)
    (header, values), (expected_header, expected) = contents(output), contents(tiles.whole)
    assert header == expected_header
    for name, value in land.items():
        expected[name][CORNER] = value
    for name, array in expected.items():
        assert_same(values[name], array)


def test_verify_takes_the_land_value_from_the_merged_file(tmp_path):
    parts, output = nemo(tmp_path / "run", land=[5]).parts, tmp_path / "out.nc"
    merge(parts, output, "--land-value", "3")
    assert provenance(output)["options"] == {"land_value": "3.0"}
    run("verify", output, *parts)
    run("verify", output, *parts, "--land-value", "4", code=MISMATCH)


@pytest.mark.parametrize(("choice", "cause"), [("-999", "/mask"), ("0.5", "/mask"), ("1e39", "/temp"), ("sea", "sea")])
def test_a_land_value_that_a_variable_cannot_hold_is_refused(tmp_path, choice, cause):
    parts = nemo(tmp_path / "run", land=[5]).parts
    assert cause in refused(parts, tmp_path / "out.nc", USAGE, "--land-value", choice)


def test_land_may_be_nan(tmp_path):
    parts, output = nemo(tmp_path / "run", land=[5]).parts, tmp_path / "out.nc"
    merge(parts, output, "--land-value", "nan", "--exclude", "mask")
    assert np.isnan(contents(output)[1]["temp"][CORNER]).all()


@pytest.mark.parametrize(("choice", "land"), [(0, 0), (-1.5, -1.5), (np.float32("nan"), np.nan), ("fill", -9)])
def test_python_takes_a_land_value_for_merging_and_for_reading(tmp_path, choice, land):
    parts, output = nemo(tmp_path / "run", land=[5]).parts, tmp_path / "out.nc"
    h5stitch.merge(parts, output, land_value=choice, exclude="mask", verify=True)
    np.testing.assert_array_equal(contents(output)[1]["depth"][CORNER], land)
    with h5stitch.open(parts, land_value=choice, exclude="mask") as opened:
        np.testing.assert_array_equal(opened["depth"][CORNER], land)


def test_a_lost_tile_is_not_land(tmp_path):
    parts, output = nemo(tmp_path / "run").parts, tmp_path / "out.nc"
    merge(parts[:-1], output, "--land-value", "0", "--allow-missing")
    assert (contents(output)[1]["temp"][CORNER] == FILL).all()


def write_strip(folder, axis, sea=((0, 4), (8, 12))):
    """Two rows of FMS tiles along `axis`, of which only the spans in `sea` have files."""
    parts = [folder / f"ocean.nc.{rank:04d}" for rank in range(2 * len(sea))]
    for rank, path in enumerate(parts):
        row, (start, end) = rank // len(sea), sea[rank % len(sea)]
        with netCDF4.Dataset(path, "w") as part:
            part.NumFilesInSet = np.int32(len(parts))
            for name, whole, span in [("x", axis, slice(start, end)), ("y", np.arange(2.0), slice(row, row + 1))]:
                part.createDimension(name, span.stop - span.start)
                part.createVariable(name, whole.dtype, name)[:] = whole[span]
                part[name].domain_decomposition = np.int32([1, len(whole), span.start + 1, span.stop])
            part.createVariable("depth", "f4", ("y", "x"))[:] = 1
    return parts


@pytest.mark.parametrize(
    "axis",
    [
        np.arange(12) / 2 - 3,
        np.arange(12, dtype="i4") * -3,
        np.float32(-279.95 + 0.1 * np.arange(12)),
        np.cumsum(np.full(12, 0.1)) - 80,
    ],
    ids=["exact", "falling-integers", "single", "summed"],
)
@pytest.mark.parametrize("sea", [((0, 4), (8, 12)), ((4, 8), (8, 12))], ids=["middle", "edge"])
def test_an_even_axis_is_filled_in_across_land(tmp_path, axis, sea):
    output = tmp_path / "ocean.nc"
    report = merge(write_strip(tmp_path, axis, sea), output, "--land-value", "5")
    merged = contents(output)[1]["x"]
    for span in sea:
        assert_same(merged[slice(*span)], axis[slice(*span)])
    np.testing.assert_allclose(merged, axis, rtol=3e-7 if axis.dtype == "f4" else 1e-14, atol=0)
    assert any("/x is evenly spaced" in note for note in report["notes"])


@pytest.mark.parametrize(
    "axis", [1.001 ** np.arange(12), np.arange(12.0) + (np.arange(12) > 5)], ids=["stretched", "shifted"]
)
def test_an_uneven_axis_stays_missing_on_land(tmp_path, axis):
    output = tmp_path / "ocean.nc"
    report = merge(write_strip(tmp_path, axis), output, "--land-value", "5")
    with netCDF4.Dataset(output) as merged:
        assert merged["x"][:].mask.tolist() == [False] * 4 + [True] * 4 + [False] * 4
    assert any("/x is not evenly spaced" in note for note in report["notes"])


def test_a_file_with_missing_coordinates_on_land_still_verifies(tmp_path):
    """The first release wrote them so."""
    parts, output = write_strip(tmp_path, np.arange(12.0)), tmp_path / "ocean.nc"
    merge(parts, output)
    for cells, code in [(np.s_[4:8], 0), (np.s_[3], MISMATCH)]:
        with change(output) as merged:
            merged["x"][cells] = np.ma.masked
        run("verify", output, *parts, code=code)


def test_tiles_that_disagree_about_an_even_axis_are_refused(tmp_path):
    parts = write_strip(tmp_path, np.arange(12.0))
    with change(parts[2]) as part:
        part["x"][1] = np.nextafter(1, 2)
    assert parts[2].name in refused(parts, tmp_path / "ocean.nc", INCONSISTENT)


def test_the_axis_of_lost_tiles_is_not_made_up(tmp_path):
    parts, output = fms(tmp_path / "run", ranks=(1, 3)).parts, tmp_path / "out.nc"
    for index, path in enumerate(parts):
        with change(path) as part:
            part["xt"][:] = 4 * index + np.arange(4)
    merge(parts[::2], output, "--allow-missing")
    with netCDF4.Dataset(output) as merged:
        assert merged["xt"][4:8].mask.all()
