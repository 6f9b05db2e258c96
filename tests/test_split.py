"""`split`: the parts that each code expects, and that merging them gives the original."""

import json
import resource
import shutil

import h5py
import netCDF4
import netcdf_sets
import numpy as np
import pytest
from boutdata import collect
from boutdata.squashoutput import squashoutput
from netcdf_sets import assert_same_netcdf, change, contents
from support import (
    INCOMPLETE,
    INCONSISTENT,
    OUTPUT,
    TESTDATA,
    USAGE,
    assert_no_h5diff,
    assert_same,
    merge,
    read,
    run,
    snapshot,
    write_blocks,
    write_parts,
)
from test_bout import STALE, write_run

FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"]


def split(source, ranks, folder, *flags, **options):
    """Returns the new parts in the order of their ranks."""
    done = run("split", source, "--ranks", ranks, "--output-dir", folder, "--json", "--no-sync", *flags, **options)
    (report,) = json.loads(done.stdout)["sets"]
    parts = sorted(folder.iterdir(), key=lambda part: (len(part.name), part.name))
    assert (report["status"], report["parts"], np.prod(report["process_grid"])) == ("split", len(parts), len(parts))
    return parts


def refusal(source, ranks, folder, code, *flags):
    message = run("split", source, "--ranks", ranks, "--output-dir", folder, *flags, code=code).stderr
    assert not folder.exists()
    return message


def merged_again(parts, name):
    output = parts[0].parent.with_name("again") / name
    output.parent.mkdir(exist_ok=True)
    merge(parts, output)
    return output


def attribute(path, name, variable=None):
    with netCDF4.Dataset(path) as file:
        return np.ravel((file[variable] if variable else file).getncattr(name)).tolist()


def folder_in(tmp_path):
    (tmp_path / "old").mkdir()
    return tmp_path / "old"


@pytest.mark.parametrize("seed", range(24))
def test_merging_what_was_split_gives_the_original(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(4, [200_000, 500, 70][seed % 3], seed % 3 + 1).tolist())
    old, new = (tuple(rng.integers(1, 4, len(shape)).tolist()) for _ in range(2))
    arrays = {
        "u": rng.random(shape).astype(rng.choice(["<f8", ">f4"])),
        "group/v": rng.integers(0, 99, (*shape, 3)).astype(rng.choice(["u1", ">i2"])),
    }
    storage = [{}, {}, {"chunks": True}, {"compression": "gzip"}][seed // 3 % 4]
    parts = write_blocks(tmp_path / "old", arrays, old, attrs={"time": 1.5}, **storage)
    for part in parts:
        with h5py.File(part, "a") as file:
            file["title"] = "a run"
    merge(parts, tmp_path / "dump.h5")
    source = tmp_path / "dump.h5" if seed % 2 else tmp_path / "old"
    flags = ["--memory", "1MiB"] * int(rng.integers(2))
    parts = split(source, "x".join(map(str, new)), tmp_path / "new", *flags)
    assert [part.name for part in parts] == [f"dump.h5.{rank}" for rank in range(np.prod(new))]
    for part in parts:
        with h5py.File(part) as file:
            assert sorted(file.attrs) == ["global_offset", "global_shape", "nranks", "rank", "time"]
            box = tuple(slice(at, at + n) for at, n in zip(file.attrs["global_offset"], file["u"].shape))
            assert file["u"].compression == storage.get("compression")
            for name, array in arrays.items():
                assert_same(file[name][()], array[box])
    assert_no_h5diff(tmp_path / "dump.h5", merged_again(parts, "dump.h5"), "/u", "/group", "/title")


@pytest.mark.parametrize("seed", range(12))
def test_merging_split_ocean_files_gives_the_original(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape, ranks = tuple(rng.integers(20, 140, 2).tolist()), "{}x{}".format(*rng.integers(1, 5, 2))
    options = {"shape": shape, "form": FORMATS[seed % 3]}
    if seed // 6:
        tiles = netcdf_sets.fms(folder_in(tmp_path), symmetric=True, **options)
    else:
        tiles = netcdf_sets.roms(folder_in(tmp_path), **options)
    source, flags = (tiles.whole, ["--convention", ["roms", "fms"][seed // 6]]) if seed % 2 else (tmp_path / "old", [])
    parts = split(source, ranks, tmp_path / "new", *flags)
    assert_same_netcdf(merged_again(parts, tiles.whole.name), tiles.whole)


def test_a_file_from_one_rank_keeps_its_tables_and_staggered_fields(tmp_path):
    arrays = {"rho": np.arange(42.0).reshape(6, 7), "bx": np.arange(49.0).reshape(7, 7), "table": np.eye(3)}
    arrays |= {"dust": np.arange(10.0).reshape(5, 2), "names": np.full((6, 7), b"cell", h5py.string_dtype())}
    with h5py.File(tmp_path / "serial.h5", "w") as file:
        file.update(arrays)
    parts = split(tmp_path / "serial.h5", "2x3", tmp_path / "new", "--concat", "dust")
    assert [read(parts[5], name).shape for name in arrays] == [(3, 2), (4, 2), (3, 3), (0, 2), (3, 2)]
    assert_no_h5diff(tmp_path / "serial.h5", merged_again(parts, "serial.h5"), *arrays)


def test_rows_by_id_are_shared_out_in_the_order_of_their_ids(tmp_path):
    def write(part, rank):
        part.attrs["global_ids"] = "id"
        part["id"] = np.arange(rank, 30, 3)[::-1]
        part["x"] = part["id"][()] / 2

    write_parts(folder_in(tmp_path), 3, write)
    parts = split(tmp_path / "old", 2, tmp_path / "new")
    assert_same(read(parts[1], "x"), np.arange(15, 30) / 2)
    assert_same(read(merged_again(parts, "dump.h5"), "id"), np.arange(30))


def test_one_large_compressed_chunk_is_cut_for_many_ranks(tmp_path):
    whole = np.arange(90_000.0).reshape(300, 300)
    with h5py.File(tmp_path / "one.h5", "w") as file:
        file.create_dataset("u", data=whole, chunks=whole.shape, compression="gzip")
    parts = split(tmp_path / "one.h5", 25, tmp_path / "new")
    with h5py.File(parts[7]) as file:
        assert file["u"].compression == "gzip"
        assert_same(file["u"][()], whole[60:120, 120:180])


def test_roms_is_cut_as_partit_cuts(tmp_path):
    whole = netcdf_sets.roms(folder_in(tmp_path), shape=(6, 100)).whole
    parts = split(whole, "4x2", tmp_path / "new")
    assert [attribute(part, "partition")[2] for part in parts[:4]] == [1, 26, 51, 76]
    assert (parts[5].name, attribute(parts[5], "partition")) == ("his.20010101.5.nc", [5, 8, 26, 4])
    assert [len(contents(part)[1]["u"][0, 0, 0]) for part in parts[:4]] == [24, 25, 25, 25]
    assert ["zeta_west" in contents(part)[1] for part in parts] == [True, False, False, False] * 2
    assert split(whole, "6x2", tmp_path / "twelve")[3].name == "his.20010101.03.nc"
    assert "leave the last one empty" in refusal(whole, "70x1", tmp_path / "none", USAGE)


def test_croco_gets_both_its_attributes(tmp_path):
    tiles = netcdf_sets.roms(folder_in(tmp_path), shape=(52, 62), writer="croco")
    parts = split(tmp_path / "old", "3x2", tmp_path / "new")
    assert attribute(parts[4], "partition") == [1, 1, 3, 2]
    assert attribute(parts[4], "partition_ucla") == [4, 6, 22, 27, 60, 50]
    assert_same_netcdf(merged_again(parts, tiles.whole.name), tiles.whole)


def test_fms_mirrors_its_tiles_and_shares_staggered_points(tmp_path):
    netcdf_sets.fms(folder_in(tmp_path), shape=(15, 22), symmetric=True)
    parts = split(tmp_path / "old", 6, tmp_path / "new")
    assert (attribute(parts[4], "filename"), attribute(parts[4], "NumFilesInSet")) == (["ocean_0.nc.0004"], [6])
    spans = [attribute(parts[4], "domain_decomposition", axis) for axis in ["xt", "xq", "yt"]]
    assert spans == [[1, 22, 9, 14], [1, 23, 9, 15], [1, 15, 9, 15]]


def test_the_format_and_compression_can_change(tmp_path):
    tiles = netcdf_sets.fms(folder_in(tmp_path), shape=(90, 120), form="NETCDF3_CLASSIC")
    for name, flags in {"a": ["--format", "netcdf4"], "b": ["--compress", "deflate"]}.items():
        parts = split(tmp_path / "old", "2x1", tmp_path / name, *flags)
        assert h5py.is_hdf5(parts[0])
        for variable in ["temp", "depth"]:
            assert_same(contents(parts[1])[1][variable], contents(tiles.whole)[1][variable][..., 60:])


def test_cholla_gets_its_own_grid_with_x_fastest(tmp_path):
    shutil.copy(TESTDATA / "expected/0.h5", tmp_path)
    parts, density = split(tmp_path / "0.h5", 12, tmp_path / "new"), read(tmp_path / "0.h5", "density")
    with h5py.File(parts[1]) as file:
        assert file.attrs["nprocs"].tolist() == [3, 2, 2]
        cells = file.attrs["dims_local"]
        assert file.attrs["offset"].tolist() == [-(-density.shape[0] // 3), 0, 0]
        assert_same(file["density"][()], density[file.attrs["offset"][0] :][: cells[0], : cells[1], : cells[2]])
    assert_no_h5diff(tmp_path / "0.h5", merged_again(parts, "0.h5"), "/density", "/Energy")
    assert "only Cholla's fields" in refusal(TESTDATA / "cholla_images/1_proj.h5.*", 2, tmp_path / "no", INCONSISTENT)


@pytest.mark.parametrize("from_parts", [True, False])
@pytest.mark.parametrize(("target", "ranks"), [(None, (3, 2)), (None, (1, 8)), (2, (2, 8)), (2, (3, 4))])
def test_bout_keeps_its_boundaries_and_slices(tmp_path, from_parts, target, ranks):
    old, fields = write_run(tmp_path / "old", (2, 4), (2, 2), target, slice_row=2, kind="restart")
    for part in old:
        with change(part) as file:
            file["jyseps2_1"][...], file["jyseps1_2"][...] = 3, 11 if target else 3
    whole = tmp_path / "BOUT.restart.nc"
    merge(old, whole)
    parts = split(tmp_path / "old" if from_parts else whole, "{}x{}".format(*ranks), tmp_path / "new")
    for rank, part in enumerate(parts):
        values = contents(part)[1]
        assert (part.name, values["MYPE"], values["PE_YIND"]) == (f"BOUT.restart.{rank}.nc", rank, rank // ranks[0])
        assert STALE not in values["n"]
    again = contents(merged_again(parts, whole.name))[1]
    for name, expected in fields.items():
        assert_same(again[name], expected)
    options = {"path": tmp_path / "new", "prefix": "BOUT.restart", "yguards": "include_upper", "info": False}
    assert np.array_equal(collect("n", **options), fields["n"])


def test_the_output_of_squashoutput_is_split_if_it_has_all_boundary_cells(tmp_path):
    _, fields = write_run(tmp_path / "old", (2, 4), (2, 2))
    options = {"outputname": str(tmp_path / "BOUT.dmp.nc"), "xguards": True, "quiet": True}
    squashoutput(tmp_path / "old", yguards=False, **options)
    assert "all boundary cells" in refusal(tmp_path / "BOUT.dmp.nc", 2, tmp_path / "new", INCONSISTENT)
    (tmp_path / "BOUT.dmp.nc").unlink()
    squashoutput(tmp_path / "old", yguards="include_upper", **options)
    parts = split(tmp_path / "BOUT.dmp.nc", "3x2", tmp_path / "new")
    assert_same(contents(merged_again(parts, "BOUT.dmp.nc"))[1]["n"], fields["n"])


def test_bout_refuses_what_it_could_not_run_on(tmp_path):
    write_run(tmp_path / "old", (2, 4), (2, 2), target=2, kind="restart")
    message = refusal(tmp_path / "old", "4x8", tmp_path / "new", USAGE)
    assert "NXPE = 4 does not divide the 6 cells along x" in message and "3x8 (24)" in message
    assert "does not divide jyseps2_1 + 1 = 2" in refusal(tmp_path / "old", "1x4", tmp_path / "new", USAGE)
    assert "less than the 2 guard cells" in refusal(tmp_path / "old", "1x16", tmp_path / "new", USAGE)
    assert "1x8 (8), 2x8 (16)" in refusal(tmp_path / "old", 11, tmp_path / "new", USAGE)
    assert "only along x and y" in refusal(tmp_path / "old", "1x8x2", tmp_path / "new", USAGE)


def test_other_conventions_and_faulty_sets_are_refused(tmp_path):
    new = tmp_path / "new"
    assert "by the convention gadget" in refusal(TESTDATA / "arepo", 2, new, USAGE)
    for convention, mark in {"exodus": "floating_point_word_size", "mitgcm": "sNx"}.items():
        with netCDF4.Dataset(tmp_path / "whole.nc", "w") as file:
            file.setncattr(mark, 8)
        assert f"by the convention {convention}" in refusal(tmp_path / "whole.nc", 2, new, USAGE)
    parts = write_blocks(tmp_path / "old", {"u": np.ones((4, 4))}, (2, 2))
    for ranks in ["0", "2x", "5x1", "99999999999x99999999999"]:
        refusal(tmp_path / "old", ranks, new, USAGE)
    refusal(parts[1], 2, new, INCOMPLETE)
    for rank, part in enumerate(parts):
        with h5py.File(part, "a") as file:
            file["table"] = [rank // 3]
    assert "/table" in refusal(tmp_path / "old", 2, new, INCONSISTENT)
    merge(parts[:3], tmp_path / "holes.h5", "--allow-missing")
    assert "incomplete set" in refusal(tmp_path / "holes.h5", 2, new, INCOMPLETE)


@pytest.mark.parametrize(
    ("convention", "x", "other", "y"),
    [("generic", "x", "x", "y"), ("roms", "xi_rho", "xi_u", "eta_rho"), ("fms", "xh", "xq", "yh")],
)
def test_a_variable_with_two_dimensions_along_one_axis_is_refused(tmp_path, convention, x, other, y):
    with netCDF4.Dataset(tmp_path / "whole.nc", "w") as file:
        for name, length in {other: {"roms": 11, "fms": 13}.get(convention), x: 12, y: 20}.items():
            file.createDimension(name, length)
            file.createVariable(name, "f8", name)[:] = np.arange(length)
        file.createVariable("field", "f8", (x, y) if convention == "generic" else (y, x))[:] = 1
        file.createVariable("covariance", "f8", (x, other))[:] = 2
    flags = ["--convention", convention]
    assert "/covariance has two" in refusal(tmp_path / "whole.nc", "2x2", tmp_path / "new", INCONSISTENT, *flags)
    for part in split(tmp_path / "whole.nc", "1x2", tmp_path / "new", *flags):
        assert_same(read(part, "covariance"), read(tmp_path / "whole.nc", "covariance"))


@pytest.mark.parametrize("name", ["ghost", "region"])
def test_an_attribute_that_would_be_wrong_in_the_parts_must_be_dropped(tmp_path, name):
    with h5py.File(tmp_path / "whole.h5", "w") as file:
        file["u"] = np.arange(120.0).reshape(10, 12)
        file.attrs[name] = 2 if name == "ghost" else file["u"].regionref[2:9, 3:12]
    assert f"/@{name}" in refusal(tmp_path / "whole.h5", "2x2", tmp_path / "new", INCONSISTENT)
    parts = split(tmp_path / "whole.h5", "2x2", tmp_path / "new", "--drop-attr", name)
    assert_no_h5diff(tmp_path / "whole.h5", merged_again(parts, "whole.h5"), "/u")


def test_indices_are_not_parted_from_their_rows(tmp_path):
    layout = tmp_path / "mesh.toml"
    rule = '[[datasets]]\nmatch = "{}"\nplacement = "rows"\n'
    layout.write_text("version = 1\n" + rule.format("points") + rule.format("lines") + 'indices_into = "points"')
    write_parts(folder_in(tmp_path), 3, lambda part, rank: part.update(points=[rank, rank + 0.5], lines=[[0, 1]]))
    assert "/lines holds indices" in refusal(tmp_path / "old", 2, tmp_path / "new", INCONSISTENT, "--layout", layout)


def test_rows_that_the_merge_joined_are_shared_out_again(tmp_path):
    parts = write_blocks(tmp_path / "old", {"u": np.ones((8, 8))}, (2, 1))
    for rank, part in enumerate(parts):
        with h5py.File(part, "a") as file:
            file["dust"] = np.arange(3.0) + 3 * rank
    merge(parts, tmp_path / "dump.h5", "--concat", "dust")
    parts = split(tmp_path / "dump.h5", 3, tmp_path / "new")
    assert [read(part, "dust").tolist() for part in parts] == [[0, 1], [2, 3], [4, 5]]


def test_new_parts_never_join_those_of_an_earlier_split(tmp_path):
    whole = netcdf_sets.roms(folder_in(tmp_path), shape=(6, 100)).whole
    split(whole, "6x2", tmp_path / "new")
    before = snapshot(tmp_path)
    assert ".00.nc exists" in run("split", whole, "--ranks", 4, "--output-dir", tmp_path / "new", code=OUTPUT).stderr
    assert snapshot(tmp_path) == before


def test_every_dump_of_a_folder_is_split_and_no_file_is_replaced(tmp_path):
    write_blocks(tmp_path / "old", {"u": np.ones((4, 4))}, (2, 2))
    merge(write_blocks(tmp_path / "other", {"u": np.ones((4, 4))}, (2, 1)), tmp_path / "old/grid.h5")
    arguments = ["split", tmp_path / "old", "--ranks", 2, "--output-dir", tmp_path / "new"]
    assert "would be split into 2 parts" in run(*arguments, "--dry-run").stderr
    assert not (tmp_path / "new").exists()
    run(*arguments)
    assert {part.name for part in (tmp_path / "new").iterdir()} == {"dump.h5.0", "dump.h5.1", "grid.h5.0", "grid.h5.1"}
    (tmp_path / "new/dump.h5.1").unlink()
    before = snapshot(tmp_path)
    assert "dump.h5.0 exists" in run(*arguments, code=OUTPUT).stderr
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(("ranks", "storage"), [("40x50", {}), ("8x8", {}), ("8x8", {"compression": "gzip"})])
def test_many_ranks_need_only_32_descriptors(tmp_path, ranks, storage):
    whole = np.arange(800_000.0).reshape(800, 1000)
    write_blocks(tmp_path / "old", {"u": whole}, (7, 7), **storage)
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))}
    parts = split(tmp_path / "old", ranks, tmp_path / "new", "--memory", "4MiB", "--threads", 16, **limited)
    assert_same(read(merged_again(parts, "dump.h5"), "u"), whole)
