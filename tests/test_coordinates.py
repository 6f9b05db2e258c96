"""Tiles that only their coordinate variables place."""

import itertools
import signal

import faults
import h5py
import netCDF4
import numpy as np
import pytest
import xarray
from placements import check_placement, layout_file
from support import INCOMPLETE, INCONSISTENT, assert_same, grid, merge, read, refused, run

LAT, LON = np.linspace(40, -40, 9), np.arange(12, dtype="f4") / 3 - 2
DEPTH = np.arange(2 * 9 * 12, dtype="f4").reshape(2, 9, 12)
FLAG = "--by-coordinates"


def tiles(folder, boxes, lat=LAT, lon=LON, day=0, form="NETCDF4"):
    paths = [folder / f"tile_{day}_{rank}.nc" for rank in range(len(boxes))]
    for path, (rows, columns) in zip(paths, boxes):
        fields = {"depth": (("time", "lat", "lon"), DEPTH[:, rows, columns] + day), "area": ("lat", LAT[rows] ** 2)}
        coordinates = {"time": [day, day + 0.5], "lat": lat[rows], "lon": lon[columns]}
        xarray.Dataset(fields, coordinates).to_netcdf(path, format=form, unlimited_dims="time")
    return paths


@pytest.mark.parametrize("seed", range(4))
def test_uneven_tiles_in_any_order(tmp_path, seed):
    random = np.random.default_rng(seed)
    edges = [[0, *np.sort(random.choice(range(1, size), 2, replace=False)), size] for size in DEPTH.shape[1:]]
    spans = [[slice(low, high + seed % 2) for low, high in itertools.pairwise(axis)] for axis in edges]
    boxes = list(itertools.product(*spans))
    parts = tiles(tmp_path, [boxes[at] for at in random.permutation(9)])
    out = check_placement(parts, {"depth": DEPTH, "lat": LAT, "lon": LON, "area": LAT**2}, by_coordinates=True)
    with xarray.open_dataset(out, engine="netcdf4") as merged:
        assert merged.depth.sel(lat=-30, lon=0, time=0.5) == DEPTH[1, 7, 6]


def test_classic_tiles(tmp_path):
    parts = tiles(tmp_path, grid((9, 12), (2, 3))[::-1], form="NETCDF3_64BIT")
    merge(parts, tmp_path / "out.nc", FLAG)
    with netCDF4.Dataset(tmp_path / "out.nc") as merged:
        assert np.array_equal(merged["depth"], DEPTH) and np.array_equal(merged["lat"], LAT)


def test_each_step_of_a_folder_is_a_set(tmp_path):
    days = [tiles(tmp_path, grid((9, 12), (2, 2)), day=day) for day in (1, 2)]
    run("merge", tmp_path, FLAG, "--verify")
    for day in 1, 2:
        assert_same(read(tmp_path / f"tile_{day}.nc", "depth"), DEPTH + day)
    assert "different steps" in refused([*days[0][:3], days[1][3]], tmp_path / "out.nc", INCONSISTENT, FLAG)


def test_dimension_scales_of_plain_hdf5(tmp_path):
    x = np.arange(12, dtype=">i8") + 2**60
    parts = [tmp_path / f"{name}.h5" for name in ("west", "east")]
    for path, columns in zip(parts, np.s_[:5, 5:]):
        with h5py.File(path, "w") as part:
            part["x"], part["u"] = x[columns], DEPTH[0][:, columns]
            part["x"].make_scale()
            part["u"].dims[1].attach_scale(part["x"])
    with h5py.File(check_placement(parts, {"u": DEPTH[0], "x": x}, by_coordinates=True)) as merged:
        assert merged["u"].dims[1][0].name == "/x"


def test_a_lost_slab_shows_as_a_jump(tmp_path):
    rows = [np.s_[:4, :], np.s_[5:, :], np.s_[4:5, :]]
    assert "jumps from 10 to -10" in refused(tiles(tmp_path, rows)[:2], tmp_path / "out.nc", INCOMPLETE, FLAG)


def test_an_uneven_grid_needs_its_number_of_tiles(tmp_path):
    lat = np.array([0.0, 1, 2, 3, 9, 10, 11, 12, 13])
    parts = tiles(tmp_path, grid((9, 12), (2, 1)), lat=lat)
    assert "--expect-parts" in refused(parts, tmp_path / "out.nc", INCOMPLETE, FLAG)
    merge(parts, tmp_path / "out.nc", FLAG, "--expect-parts", 2)
    assert_same(read(tmp_path / "out.nc", "lat"), lat)


@pytest.mark.parametrize(
    ("name", "at", "value", "cause"),
    [
        ("depth", (0, 0, 3), -1, "both parts own"),
        ("lat", 0, -1e-9, "same bits"),
        ("lat", 0, 5, "between its own points"),
        ("lat", 2, 80, "does not decrease"),
        ("lat", 2, np.inf, "not coordinates"),
    ],
)
def test_tiles_that_contradict_each_other(tmp_path, name, at, value, cause):
    parts = tiles(tmp_path, [np.s_[:5, :], np.s_[4:, :]])
    with netCDF4.Dataset(parts[1], "a") as part:
        part[name][at] = value
    assert cause in refused(parts, tmp_path / "out.nc", INCONSISTENT, FLAG)


@pytest.mark.parametrize("deleted", [0, 1, 2])
def test_an_interrupted_deletion_is_finished(tmp_path, deleted):
    """The tiles that are left would lie elsewhere by themselves."""
    (tmp_path / "run").mkdir()
    parts = tiles(tmp_path / "run", grid((9, 12), (2, 2)))
    line = ["merge", tmp_path / "run", FLAG, "--expect-parts", 4, "--delete-inputs", "--finished", "--threads", 1]
    command = faults.traced(tmp_path / "log", faults.UNLINKS, "signal=KILL", path=parts[deleted])
    run(*line, command=command, code=-signal.SIGKILL)
    assert 0 < sum(part.exists() for part in parts) < 4
    run(*line)
    assert not any(part.exists() for part in parts)
    assert_same(read(tmp_path / "run/tile_0.nc", "depth"), DEPTH)


def test_the_flag_is_offered_only_where_it_works(tmp_path):
    parts, out = tiles(tmp_path, grid((9, 12), (2, 2))), tmp_path / "out.nc"
    assert FLAG in refused(parts, out, INCONSISTENT)
    assert FLAG not in refused(parts[:3], out, INCONSISTENT)
    assert "no part holds" in refused(parts[:3], out, INCOMPLETE, FLAG)


def test_a_layout_places_what_the_coordinates_do_not(tmp_path):
    parts = tiles(tmp_path, grid((9, 12), (2, 2)))
    for rank, path in enumerate(parts):
        with netCDF4.Dataset(path, "a") as part:
            part.createVariable("peak", "i4")[...] = 3 - abs(rank - 1)
    rules = 'by_coordinates = true\n[[datasets]]\nmatch = "peak"\nplacement = "max"'
    check_placement(parts, {"depth": DEPTH, "peak": np.int32(3)}, layout=layout_file(tmp_path, rules))


def test_tiles_of_one_row_keep_a_falling_coordinate(tmp_path):
    merge(tiles(tmp_path, grid((9, 12), (9, 1))), tmp_path / "out.nc", FLAG)
    assert_same(read(tmp_path / "out.nc", "lat"), LAT)
    assert_same(read(tmp_path / "out.nc", "depth"), DEPTH)
