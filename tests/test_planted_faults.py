"""Verification catches faults in the reads and writes of the copy. `planted_faults.rs` has those in its addresses."""

import os
import subprocess

import h5py
import netCDF4
import numpy as np
import pytest
from support import MISMATCH, ROOT, refused, run, tool, write_blocks

RANKS = 4
WRITE_FAULTS = ["output address", "flipped bit", "dropped write"]
READ_FAULTS = ["source address", "swapped piece"]


def noise(rows):
    return np.random.default_rng(rows).random((rows, 256))


def blocks(rows=64, **storage):
    return lambda folder: write_blocks(folder, {"x": noise(rows), "y": -noise(rows)}, [RANKS], **storage)


def tiles(file_format):
    def write(folder):
        paths = [folder / f"ocean.nc.{rank:04}" for rank in range(RANKS)]
        for rank, (path, cells) in enumerate(zip(paths, np.split(noise(64), RANKS))):
            with netCDF4.Dataset(path, "w", format=file_format) as tile:
                tile.NumFilesInSet = np.int32(RANKS)
                for name, length in {"time": None, "y": 16, "x": 256}.items():
                    tile.createDimension(name, length)
                y = tile.createVariable("y", "f8", ("y",))
                y[:] = 16 * rank + np.arange(16)
                y.domain_decomposition = np.array([1, 64, 16 * rank + 1, 16 * rank + 16], "i4")
                for name in "uv":
                    tile.createVariable(name, "f8", ("time", "y", "x"))[0] = cells + ord(name)
        return paths

    return write


SETS = {
    "contiguous": blocks(),
    "digested while syncing": blocks(rows=2400),
    "chunked": blocks(chunks=(8, 256)),
    "netCDF-4": tiles("NETCDF4"),
    "chunks copied as stored": blocks(rows=1024, chunks=(128, 256), compression="gzip"),
    "chunks coded anew": blocks(chunks=(7, 256), compression="gzip"),
    "classic": tiles("NETCDF3_64BIT_OFFSET"),
}
# The copy itself refuses a compressed chunk that it has misread.
CASES = [(name, fault) for name in SETS for fault in WRITE_FAULTS + READ_FAULTS * (not name.startswith("chunks"))]


@pytest.fixture(scope="module")
def faulty_io(tmp_path_factory):
    library = tmp_path_factory.mktemp("faulty_io") / "faulty_io.so"
    source = ROOT / "tests/programs/faulty_io.c"
    subprocess.run([tool("cc"), "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return library


@pytest.mark.parametrize(("name", "fault"), CASES)
def test_a_fault_in_the_copy_is_caught_and_costs_no_part(tmp_path, faulty_io, name, fault):
    parts = SETS[name](tmp_path)
    planted = os.environ | {"LD_PRELOAD": str(faulty_io), "FAULT": fault, "FAULT_PART": str(parts[-1])}
    message = refused(parts, tmp_path / "out", MISMATCH, "--delete-inputs", "--finished", "--threads", 1, env=planted)
    assert "fault planted" in message


@pytest.mark.parametrize("name", SETS)
def test_digests_confirm_a_good_copy(tmp_path, name):
    """Or else the faults above would be caught by the comparison of cells alone."""
    log = run("merge", *SETS[name](tmp_path), "-o", tmp_path / "out", "--verify", "-vv").stderr
    assert "verify phase" in log and "cell by cell" not in log


@pytest.mark.parametrize("seed", range(12))
def test_any_one_wrong_cell_is_named(tmp_path, seed):
    draw = np.random.default_rng(seed)
    shape = draw.integers(5, 40, draw.integers(1, 4))
    storage = [{}, {"chunks": (2,) * len(shape)}, {"chunks": (1,) * len(shape), "compression": "gzip"}][seed % 3]
    parts = write_blocks(tmp_path, {"x": draw.random(shape)}, [2] * len(shape), **storage)
    run("merge", *parts, "-o", tmp_path / "out.h5", "--no-sync")
    cell = draw.integers(shape).tolist()
    with h5py.File(tmp_path / "out.h5", "a") as merged:
        merged["x"][tuple(cell)] = -1
    assert f"/x{cell} is -1" in run("verify", tmp_path / "out.h5", *parts, code=MISMATCH).stderr
