"""The tiles of MITgcm's mnc package, written with libnetcdf and judged by it, xarray and gluemncbig."""

import itertools
import json
import shutil
import subprocess

import netCDF4
import numpy as np
import pytest
import xarray
from netcdf_sets import change, contents
from support import INCOMPLETE, INCONSISTENT, assert_same, refused, run, tool

SIZE = {"X": 5, "Y": 4}
HALO = 1
FORM = "NETCDF3_CLASSIC"
VARIABLES = {"Temp": "Y X", "U": "Y Xp1", "vorticity": "Yp1 Xp1"}


def field(y, x, iteration):
    return 1.0 + 1000 * y[:, None] + x + iteration / 8


def write_tile(path, attributes, origin, iteration, records, with_halo):
    """`origin` is (x, y) in the merged grid."""
    path.parent.mkdir(parents=True, exist_ok=True)
    points = {}
    for (axis, cells), start in zip(SIZE.items(), origin):
        points |= {axis: np.arange(cells) + start, f"{axis}p1": np.arange(cells + 1) + start}
        points |= {f"{axis}wh": np.arange(cells + 2 * HALO) + start} if with_halo else {}
    with netCDF4.Dataset(path, "w", format=FORM) as file:
        file.setncatts({name: np.int32(value) for name, value in attributes.items()})
        file.createDimension("T", None)
        file.createVariable("T", "f8", ("T",))[:] = iteration + np.arange(records)
        file.createVariable("iter", "i4", ("T",))[:] = iteration + np.arange(records)
        for name, values in points.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", (name,))[:] = values
        for name, axes in (VARIABLES | ({"ice": "Ywh Xwh"} if with_halo else {})).items():
            y, x = axes.split()
            steps = range(iteration, iteration + records)
            file.createVariable(name, "f8", ("T", y, x))[:] = [field(points[y], points[x], step) for step in steps]
    return path


def write_set(folder, faces=((3, 3),), blank=None, each=1, first_folder=None, iteration=0, records=2, **options):
    """`faces` are counted in tiles, as (x, y). With `blank`, even empty, the run uses exch2. Returns paths by tile."""
    tiles, x0, before = [], 0, 0
    for face, (width, height) in enumerate(faces, 1):
        for j, i in itertools.product(range(height), range(width)):
            base = (i * SIZE["X"], j * SIZE["Y"])
            at = (x0 + base[0], base[1])
            if options.get("on_one_line"):
                at = (before + base[0] + base[1] * width * SIZE["X"], 0)
            number = len(tiles) + 1
            beside = {number - 1: i > 0, number + 1: i < width - 1}.items()
            exch2 = {"myFace": face, "tBasex": base[0], "tBasey": base[1], "isEedge": i == width - 1}
            exch2 |= {"isNedge": j == height - 1, "txGlobalo": at[0] + 1, "tyGlobalo": at[1] + 1}
            exch2 |= {"neighbourId": [number] + [n for n, exists in beside if exists and n not in (blank or ())]}
            tiles.append((number, (x0 + base[0], base[1]), exch2))
        x0, before = x0 + width * SIZE["X"], before + width * height * SIZE["X"] * SIZE["Y"]
    tiles = [tile for tile in tiles if tile[0] not in (blank or ())]
    across, up = faces[0] if blank is None else (len(tiles), 1)
    common = {"sNx": SIZE["X"], "sNy": SIZE["Y"], "OLx": HALO, "OLy": HALO, "nSx": each, "nSy": 1}
    common |= {"nPx": across // each, "nPy": up, "Nx": across * SIZE["X"], "Ny": up * SIZE["Y"]}
    paths = {}
    for index, (number, origin, exch2) in enumerate(tiles):
        attributes = common | {"tile_number": number, "bi": index % each + 1, "bj": 1}
        attributes |= {} if blank is None else {f"exch2_{name}": value for name, value in exch2.items()}
        # The folders are numbered against the order of the ranks.
        place = "" if first_folder is None else f"mnc_{first_folder + (len(tiles) - 1 - index) // each:04}"
        path = folder / place / f"state.{iteration:010}.t{number:03}.nc"
        paths[number] = write_tile(path, attributes, origin, iteration, records, options.get("with_halo"))
    return paths


def assert_whole(path, tiles, iteration=0, blank=()):
    """`blank` lists tiles as (x, y)."""
    nx, ny = tiles[0] * SIZE["X"], tiles[1] * SIZE["Y"]
    expected = field(np.arange(ny), np.arange(nx), iteration)
    for i, j in blank:
        expected[j * SIZE["Y"] : (j + 1) * SIZE["Y"], i * SIZE["X"] : (i + 1) * SIZE["X"]] = 0
    with xarray.open_dataset(path) as merged:
        assert_same(merged["Temp"][0].values, expected)
        assert (merged.Nx, merged.Ny, merged["vorticity"].shape[1:]) == (nx, ny, (ny + 1, nx + 1))
        assert not any(name.startswith(("exch2", "tile", "bi")) for name in merged.attrs)


def test_the_result_is_that_of_gluemncbig(tmp_path):
    parts = write_set(tmp_path, ((4, 2),), each=2, with_halo=True)
    for part in parts.values():
        # Diagnostics leave a tile's last face unfilled.
        with change(part) as file:
            file["U"][:, :, -1] = 0
    run("merge", tmp_path, "--verify")
    assert_whole(tmp_path / "state.0000000000.nc", (4, 2))
    subprocess.run([tool("gluemncbig"), "-q", "-o", tmp_path / "glued.nc", *parts.values()], check=True)
    ours, theirs = (contents(tmp_path / name)[1] for name in ("state.0000000000.nc", "glued.nc"))
    assert ours.keys() == theirs.keys()
    for name, values in theirs.items():
        assert_same(ours[name], values)


@pytest.mark.parametrize("first_folder", [None, 1])
def test_each_iteration_is_a_set_and_statistics_are_no_part(tmp_path, first_folder):
    for iteration in (0, 72):
        parts = write_set(tmp_path, first_folder=first_folder, iteration=iteration)
        statistics = parts[1].with_name(f"dynStDiag.{iteration:010}.t001.nc")
        with netCDF4.Dataset(statistics, "w", format=FORM) as file, netCDF4.Dataset(parts[1]) as tile:
            file.setncatts(tile.__dict__)
            file.createDimension("T", None)
            file.createVariable("THETA_ave", "f8", ("T",))[:] = [1, 2]
    run("merge", tmp_path, "--delete-inputs")
    assert len(list(tmp_path.rglob("state.*.t*.nc"))) == 9, "only the newest set may still grow"
    for _ in range(2):
        run("merge", tmp_path, "--delete-inputs", "--finished")
    assert [path.name[:9] for path in tmp_path.rglob("*.t*.nc")] == ["dynStDiag"] * 2
    for iteration in (0, 72):
        assert_whole(tmp_path / f"state.{iteration:010}.nc", (3, 3), iteration)


@pytest.mark.parametrize("blank", [[], [5], [1, 9], [3, 6, 9], [4, 5, 6], [1, 2, 3]])
def test_blank_tiles_are_land(tmp_path, blank):
    write_set(tmp_path, blank=blank, first_folder=1)
    run("merge", tmp_path, "--verify")
    assert_whole(tmp_path / "state.0000000000.nc", (3, 3), blank=[divmod(n - 1, 3)[::-1] for n in blank])


def test_a_blank_last_row_is_left_out_with_a_note(tmp_path):
    write_set(tmp_path, blank=[7, 8, 9])
    assert "last rows" in run("merge", tmp_path, "--json").stdout
    assert_whole(tmp_path / "state.0000000000.nc", (3, 2))


@pytest.mark.parametrize("on_one_line", [False, True])
def test_faces_lie_side_by_side(tmp_path, on_one_line):
    write_set(tmp_path, ((1, 2), (2, 1), (2, 2)), blank=[8], on_one_line=on_one_line)
    run("merge", tmp_path, "--verify")
    assert_whole(tmp_path / "state.0000000000.nc", (5, 2), blank=[(1, 1), (2, 1), (4, 1)])


@pytest.mark.parametrize("first_folder", [None, 1])
@pytest.mark.parametrize("blank", [None, [], [5]])
@pytest.mark.parametrize("lost", [[1], [9], [7, 8, 9], [1, 2, 3, 4, 6, 7, 8]])
def test_a_lost_tile_is_not_taken_for_a_blank_one(tmp_path, lost, blank, first_folder):
    parts = write_set(tmp_path, blank=blank, first_folder=first_folder)
    for number in lost:
        parts[number].unlink()
    message = run("merge", tmp_path, code=INCOMPLETE).stderr
    assert "state.0000000000.nc is incomplete" in message
    if len(lost) == 1:
        assert (f"rank {lost[0]} of 9" if blank is None else f"tile {lost[0]} is lost") in message


def test_a_tile_of_another_run_does_not_make_up_the_count(tmp_path):
    parts = write_set(tmp_path / "a", blank=[5])
    stranger = write_set(tmp_path / "b", blank=[1])[5]
    assert "one more" in refused([*parts.values(), stranger], tmp_path / "out.nc", INCONSISTENT)
    del parts[9]
    assert "is lost" in refused([*parts.values(), stranger], tmp_path / "out.nc", INCOMPLETE)


@pytest.mark.parametrize(("name", "value"), [("tile_number", 0), ("sNx", 0), ("nPx", -1), ("sNy", 2**31 - 1)])
def test_impossible_attributes_are_refused(tmp_path, name, value):
    parts = write_set(tmp_path).values()
    for part in parts:
        with change(part) as file:
            file.setncattr(name, np.int32(value))
    refused(parts, tmp_path / "out.nc", INCONSISTENT)


def test_runs_that_wrote_the_same_name_are_kept_apart(tmp_path):
    write_set(tmp_path, ((2, 2),), each=2, first_folder=1)
    later = write_set(tmp_path, ((3, 1),), first_folder=3)
    run("merge", tmp_path, "--output-dir", tmp_path / "out")
    assert_whole(tmp_path / "out/mnc_0001/state.0000000000.nc", (2, 2))
    assert_whole(tmp_path / "out/mnc_0003/state.0000000000.nc", (3, 1))
    shutil.rmtree(tmp_path / "out")
    later[2].unlink()
    run("merge", tmp_path, code=INCONSISTENT)


def test_folders_that_each_hold_a_whole_run_are_merged_in_place(tmp_path):
    for member in ("member_0001", "member_0002"):
        write_set(tmp_path / member, ((2, 1),))
    sets = json.loads(run("merge", tmp_path, "--json").stdout)["sets"]
    assert len(sets) == 2
    assert_whole(tmp_path / "member_0002/state.0000000000.nc", (2, 1))


def test_a_growing_set_is_merged_again(tmp_path):
    for records in (1, 3):
        write_set(tmp_path, blank=[5], first_folder=1, records=records)
        run("merge", tmp_path)
    assert list(contents(tmp_path / "state.0000000000.nc")[1]["iter"]) == [0, 1, 2]


@pytest.mark.parametrize("blank", [None, [5]])
def test_the_last_tile_of_a_merged_set_can_be_deleted(tmp_path, blank):
    *gone, last = write_set(tmp_path, blank=blank, first_folder=1).values()
    run("merge", tmp_path)
    for part in gone:
        part.unlink()
    run("merge", tmp_path, "--delete-inputs", "--finished")
    assert not last.exists()


@pytest.mark.parametrize("first_folder", [None, 1])
def test_a_run_on_one_tile_is_merged_like_any_other(tmp_path, first_folder):
    tiles = [write_set(tmp_path, [(1, 1)], first_folder=first_folder, iteration=step)[1] for step in (0, 1, 10)]
    expected = [contents(tile)[1] for tile in tiles]
    for _ in range(2):
        run("merge", tmp_path, "--delete-inputs", "--finished")
    for tile, values in zip(tiles, expected):
        assert not tile.exists()
        assert_same(contents(tile.with_name(tile.name.replace(".t001", "")))[1]["U"], values["U"])
