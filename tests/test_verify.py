"""Verification sees more than the cells, and tells a wrong file from one that it cannot read."""

import h5py
import netCDF4
import numpy as np
import pytest
from faults import calls, traced
from support import MISMATCH, OUTPUT, merge, run, write_blocks

WHOLE = np.arange(40_000.0).reshape(400, 100)


def store_anew(path, name, **storage):
    with h5py.File(path, "a") as merged:
        cells, attributes = merged[name][()], dict(merged[name].attrs)
        del merged[name]
        merged.create_dataset(name, data=cells, **storage).attrs.update(attributes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, None),
        ({"fillvalue": 1}, "the fill value of /x is 1"),
        ({"fillvalue": None}, "the fill value of /x is 0"),
        ({"maxshape": None}, "the maximum shape of /x is (400, 100), but the parts make it (unlimited, 100)"),
        ({"maxshape": (None, 101)}, "the maximum shape of /x is (unlimited, 101)"),
    ],
)
def test_fill_values_and_maximum_shapes_are_compared(tmp_path, change, message):
    storage = {"fillvalue": -9, "maxshape": (None, 100)}
    parts, output = write_blocks(tmp_path, {"x": WHOLE}, [2], **storage), tmp_path / "out.h5"
    merge(parts, output)
    store_anew(output, "x", **storage | change)
    done = run("verify", output, *parts, code=MISMATCH if message else 0)
    assert message is None or message in done.stderr


@pytest.mark.parametrize("storage", [{}, {"zlib": True}])
def test_land_is_written_and_leaves_the_fill_value_alone(tmp_path, storage):
    parts = [tmp_path / f"mesh_{rank:04}.nc" for rank in range(3)]
    for rank, path in enumerate(parts):
        first = np.array([1 + 4 * (rank % 2), 1 + 4 * (rank // 2)], "i4")
        with netCDF4.Dataset(path, "w") as part:
            part.createDimension("x", 4)
            part.createDimension("y", 4)
            part.createVariable("depth", "f4", ("y", "x"), **storage)[:] = 5
            domain = {"number_total": 3, "number": rank, "dimensions_ids": [1, 2], "size_global": [8, 8]}
            domain |= {"size_local": [4, 4], "position_first": first, "position_last": first + 3}
            domain |= {"halo_size_start": [0, 0], "halo_size_end": [0, 0]}
            part.setncatts({f"DOMAIN_{name}": np.array(value, "i4") for name, value in domain.items()})
            part.DOMAIN_type = "BOX"
    merge(parts, tmp_path / "mesh.nc")
    with netCDF4.Dataset(tmp_path / "mesh.nc") as merged:
        assert merged["depth"].get_fill_value() == np.float32(netCDF4.default_fillvals["f4"])
        assert merged["depth"][-1].tolist() == [5] * 4 + [0] * 4


@pytest.mark.parametrize("storage", [{}, {"chunks": (100, 100), "compression": 0}])
def test_an_io_error_on_the_output_is_not_a_mismatch(tmp_path, storage):
    parts, output, log = write_blocks(tmp_path, {"x": WHOLE}, [2], **storage), tmp_path / "out.h5", tmp_path / "log"
    merge(parts, output)
    arguments = ["verify", output, *parts, "--threads", 1]
    run(*arguments, command=traced(log, "pread64", path=output))
    reads = len(calls(log))
    assert reads >= 3
    for first in range(1, reads + 1):
        failing = traced(log, "pread64", f"error=EIO:when={first}+", output)
        assert "Input/output error" in run(*arguments, command=failing, code=OUTPUT).stderr
