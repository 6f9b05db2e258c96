"""Sets of many parts that look alike, most of whose datasets the scan does not open in libhdf5."""

import sys
from functools import partial

import h5py
import netCDF4
import numpy as np
import pytest
from support import (
    COMMAND,
    INCOMPLETE,
    INCONSISTENT,
    assert_same,
    placed,
    read,
    refused,
    run,
    write_blocks,
    write_parts,
)

WHOLE = np.arange(23.0 * 18 * 11).reshape(23, 18, 11)
# A child's peak starts from the size of its parent, so the command gets a small one.
PEAK_KIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def merge_then_verify(parts, output, *flags):
    run("merge", *parts, "-o", output, "--no-sync", *flags)
    run("verify", output, *parts)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("storage", [{}, {"chunks": (2, 2, 2)}, {"compression": "gzip"}, {"track_times": True}])
def test_uneven_blocks(tmp_path, libver, storage):
    parts = write_blocks(tmp_path, {"x": WHOLE, "y": -WHOLE}, [5, 4, 4], libver=libver, **storage)
    merge_then_verify(parts, tmp_path / "out.h5")
    assert_same(read(tmp_path / "out.h5", "x"), WHOLE)
    assert_same(read(tmp_path / "out.h5", "y"), -WHOLE)


@pytest.mark.parametrize("seed", range(8))
def test_each_rank_keeps_its_own_values(tmp_path, seed):
    """Values that start to differ late, or equal their neighbours."""
    draw, ranks, values = np.random.default_rng(seed), 24, {}
    for index in range(10):
        dtype = np.dtype(draw.choice(["u1", ">i2", "<i8", ">f4", "f8", "S5"]))
        noise = draw.integers(0, draw.choice([2, 256]), (ranks, draw.choice([1, 3, 60]) * dtype.itemsize), "u1")
        noise[: draw.integers(ranks)] = noise[0]
        values[f"own{index}"] = values[f"own{index}_too"] = noise.view(dtype)

    def write(file, rank):
        x = placed(file.create_dataset("x", data=[rank]), rank)
        x.attrs.update({name: value[rank] for name, value in values.items()})

    parts = write_parts(tmp_path, ranks, write, userblock_size=512 * (seed % 2))
    merge_then_verify(parts, tmp_path / "out.h5", "--per-rank", "/x@own*")
    with h5py.File(tmp_path / "out.h5") as merged:
        for name in values:
            expected = []
            for path in parts:
                with h5py.File(path) as part:
                    expected.append(part["x"].attrs[name])
            assert merged["x"].attrs[name].tobytes() == b"".join(value.tobytes() for value in expected)


def with_stranger(folder, **unlike):
    def write(file, rank):
        form = {"step": 7, "name": "x", "dtype": "<i4", "shape": (2, 3), "unit": "m"} | (unlike if rank == 17 else {})
        file.attrs.update(step=form["step"], global_offset=[2 * rank, 0], global_shape=[40, 3])
        file.create_dataset(form["name"], data=np.ones(form["shape"], form["dtype"])).attrs[form["unit"]] = 1

    parts = write_parts(folder, 20, write)
    assert len({part.stat().st_size for part in parts}) == 1
    return parts


@pytest.mark.parametrize(
    ("unlike", "code", "named"),
    [
        ({"step": 8}, INCONSISTENT, "/@step"),
        ({"dtype": "<f4"}, INCONSISTENT, "/x"),
        ({"shape": (3, 2)}, INCOMPLETE, "/x"),
        ({"name": "y"}, INCONSISTENT, "/y"),
    ],
)
def test_a_late_stranger_of_the_same_size_is_refused(tmp_path, unlike, code, named):
    parts = with_stranger(tmp_path, **unlike)
    message = refused(parts, tmp_path / "out.h5", code)
    assert named in message and message == refused(parts, tmp_path / "out.h5", code, "--through-libhdf5")


def test_a_late_attribute_of_another_name_is_kept(tmp_path):
    merge_then_verify(with_stranger(tmp_path, unit="s"), tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert set(merged["x"].attrs) == {"m", "s"}


def test_a_late_part_that_is_cut_short_is_refused(tmp_path):
    parts = with_stranger(tmp_path)
    parts[17].write_bytes(parts[17].read_bytes()[:-1])
    assert "dump.h5.17" in refused(parts, tmp_path / "out.h5", INCOMPLETE)


@pytest.mark.parametrize("ranks", [6, 60])
@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_set_does_not_inherit_the_fill_value_of_another(tmp_path, libver, ranks):
    def write(file, rank, fills):
        file.create_dataset("x", data=[1.0], fillvalue=fills[rank])
        file.attrs["global_offset"] = rank

    for name, fills in [("a", [7] * (ranks - 2) + [8, 8]), ("b", [8] * ranks)]:
        (tmp_path / name).mkdir()
        write_parts(tmp_path / name, ranks, partial(write, fills=fills), libver=libver)
    run("merge", tmp_path, "--threads", 1, "--no-sync")
    with h5py.File(tmp_path / "b/dump.h5") as merged:
        assert merged["x"].fillvalue == 8


def test_the_order_of_the_arguments_does_not_matter(tmp_path):
    def write(file, rank):
        group = file.create_group("g", track_order=rank == 0)
        placed(group.create_dataset("x", data=[1.0], fillvalue=8 if rank else 7, track_order=rank == 0), rank)

    parts = write_parts(tmp_path, 64, write)
    for name, order in [("forward.h5", parts), ("reverse.h5", parts[::-1])]:
        merge_then_verify(order, tmp_path / name, "--threads", 1)
        with h5py.File(tmp_path / name) as merged:
            assert merged["g/x"].fillvalue == 7
            assert merged["g"].id.get_create_plist().get_link_creation_order()
            assert merged["g/x"].id.get_create_plist().get_attr_creation_order()


def test_a_large_attribute_that_all_parts_have_is_held_once(tmp_path):
    deck = np.random.default_rng(1).integers(0, 256, 2 << 20, "u1")

    def write(file, rank):
        file.attrs["deck"] = deck
        placed(file.create_dataset("x", data=[rank]), rank)

    def peak_kib(count):
        (folder := tmp_path / str(count)).mkdir()
        arguments = ["merge", *write_parts(folder, count, write, libver="latest"), "-o", folder / "out.h5"]
        peak = run("-c", PEAK_KIB, *COMMAND, *arguments, "--verify", "--threads", 2, command=[sys.executable]).stdout
        with h5py.File(folder / "out.h5") as merged:
            assert_same(merged.attrs["deck"], deck)
        return int(peak.split()[-1])

    # A copy for each part would take 96 MiB more.
    assert peak_kib(64) - peak_kib(16) < 30 << 10


def write_variables(folder, change):
    """netCDF-4 tiles with the same metadata. `change` gives what is special about the last."""
    paths = [folder / f"ocean.nc.{rank:04}" for rank in range(4)]
    for rank, path in enumerate(paths):
        form = {"axes": ("a", "b"), "units": "m", "names": "ab", "label": "deep"} | (change if rank == 3 else {})
        with netCDF4.Dataset(path, "w") as tile:
            tile.NumFilesInSet = np.int32(4)
            for name in [*form["names"], "x"]:
                tile.createDimension(name, 2)
            x = tile.createVariable("x", "f8", ("x",))
            x[:], x.domain_decomposition = [2 * rank, 2 * rank + 1], np.array([1, 8, 2 * rank + 1, 2 * rank + 2], "i4")
            u = tile.createVariable("u", "f4", (*form["axes"], "x"), chunksizes=(1, 2, 2))
            # With so many, the attributes are stored outside the object header.
            u.setncatts({f"note{index}": index for index in range(12)} | {"units": form["units"]})
            u.setncattr_string("date", form["label"])
            u[:] = rank
    return paths


@pytest.mark.parametrize(
    "change", [{}, {"axes": ("b", "a")}, {"names": "ba", "axes": ("b", "a")}, {"units": "s"}, {"label": "flat"}]
)
def test_a_late_tile_that_differs_outside_the_object_header_is_refused(tmp_path, change):
    parts = write_variables(tmp_path, change)
    if change:
        assert parts[3].name in refused(parts, tmp_path / "out.nc", INCONSISTENT)
    else:
        merge_then_verify(parts, tmp_path / "out.nc")
        assert read(tmp_path / "out.nc", "u")[1, 1].tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
