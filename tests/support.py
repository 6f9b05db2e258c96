"""Runs the real binary, and writes and compares files with h5py."""

import itertools
import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
TESTDATA = ROOT / "testdata"
COMMAND = shlex.split(os.environ.get("H5STITCH", str(ROOT / "target/debug/h5stitch")))
UNDO = "h5stitch-undo"

OUTPUT, USAGE, INCOMPLETE, INCONSISTENT, MISMATCH = 1, 2, 3, 4, 5


def run(*arguments, code=0, command=None, **options):
    """Runs h5stitch and checks its exit code. `code=None` accepts any."""
    line = [*(command or COMMAND), *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, errors="replace", timeout=300, **options)
    assert "panicked" not in done.stderr, done.stderr
    assert code is None or done.returncode == code, f"exit {done.returncode}: {done.stderr}"
    return done


def merge(parts, output, *flags, **options):
    """Merges and verifies one set, and returns its JSON report."""
    done = run("merge", *parts, "-o", output, "--json", "--verify", "--no-sync", *flags, **options)
    return json.loads(done.stdout)["sets"][0]


def refused(parts, output, code, *flags, **options):
    """Checks that a merge fails, touches no part and leaves nothing behind. Returns the message."""
    folders = {Path(output).parent, *(Path(part).parent for part in parts)}
    before = [snapshot(folder) for folder in folders]
    message = run("merge", *parts, "-o", output, *flags, code=code, **options).stderr
    assert [snapshot(folder) for folder in folders] == before
    return message


def snapshot(folder):
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in Path(folder).rglob("*") if path.is_file()}


def tool(name):
    """The path of another program. Without it the test is skipped, except in CI."""
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def provenance(path):
    with h5py.File(path) as file:
        return json.loads(file.attrs["h5stitch"])


def read(path, name):
    with h5py.File(path) as file:
        return file[name][()]


def assert_same(actual, expected):
    """The same type, shape and bits."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert h5py.check_enum_dtype(actual.dtype) == h5py.check_enum_dtype(expected.dtype)
    if actual.dtype.names:
        for name in actual.dtype.names:
            assert_same(actual[name], expected[name])
    elif actual.dtype.hasobject:
        assert all(np.array_equal(a, b) for a, b in zip(actual.flat, expected.flat))
    else:
        assert actual.tobytes() == expected.tobytes()


def grid(shape, ranks):
    """The boxes, as tuples of slices, of a regular decomposition of the leading axes."""
    cuts = (np.linspace(0, length, count + 1).astype(int).tolist() for length, count in zip(shape, ranks))
    return list(itertools.product(*([slice(*span) for span in itertools.pairwise(edges)] for edges in cuts)))


def write_blocks(folder, arrays, ranks, name="dump.h5", attrs=None, libver=None, **storage):
    """Splits named arrays over a grid of ranks in the generic convention. `storage` goes to create_dataset."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    shape = next(iter(arrays.values())).shape[: len(ranks)]
    boxes = grid(shape, ranks)
    paths = [Path(folder) / f"{name}.{rank}" for rank in range(len(boxes))]
    for rank, (path, box) in enumerate(zip(paths, boxes)):
        with h5py.File(path, "w", libver=libver) as part:
            part.attrs.update(rank=rank, nranks=len(boxes), global_shape=shape, global_offset=[s.start for s in box])
            part.attrs.update(attrs or {})
            for key, array in arrays.items():
                part.create_dataset(key, data=array[box], **storage)
    return paths


def write_parts(folder, count, write, **file_options):
    """Calls `write(file, rank)` on each of `count` new parts, which state their rank and number."""
    paths = [Path(folder) / f"dump.h5.{rank}" for rank in range(count)]
    for rank, path in enumerate(paths):
        with h5py.File(path, "w", **file_options) as part:
            part.attrs.update(rank=rank, nranks=count)
            write(part, rank)
    return paths


def placed(dataset, *offset):
    """Marks a dataset as the block at this offset."""
    dataset.attrs["global_offset"] = offset
    return dataset


def assert_no_h5diff(expected, actual, *names):
    """h5diff finds these objects comparable and equal, attributes included."""
    for name in names:
        done = subprocess.run([tool("h5diff"), "-c", expected, actual, name], capture_output=True, text=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
