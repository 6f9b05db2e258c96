"""A small dump whose whole contents are known, for the tests of runs, reruns and accidents."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import COMMAND, UNDO, assert_same, run, snapshot, tool

ROWS = 4


class Dump:
    """Slabs of a contiguous and a compressed field, and particles. `name` has the fields {rank} and {step}."""

    def __init__(self, folder, step=0, ranks=4, name="{step}.h5.{rank}", output="{step}.h5", seed=0, states_size=True):
        draw = np.random.default_rng([step, seed])
        self.arrays = {name: draw.random((ranks * ROWS, 6)) for name in ("density", "energy", "particles")}
        self.output = Path(folder) / output.format(step=step)
        self.parts = [Path(folder) / name.format(step=step, rank=rank) for rank in range(ranks)]
        for rank, path in enumerate(self.parts):
            path.parent.mkdir(parents=True, exist_ok=True)
            with h5py.File(path, "w") as part:
                part.attrs.update(step=step, global_offset=[rank * ROWS, 0])
                if states_size:
                    part.attrs.update(rank=rank, nranks=ranks, global_shape=(ranks * ROWS, 6))
                for key, array in self.arrays.items():
                    packing = {"compression": "gzip"} if key == "energy" else {}
                    part.create_dataset(key, data=array[rank * ROWS : (rank + 1) * ROWS], **packing)
                part["particles"].attrs["concat_axis"] = 0
        self.contents = [path.read_bytes() for path in self.parts]

    def assert_merged(self, output=None):
        with h5py.File(output or self.output) as merged:
            for name, array in self.arrays.items():
                assert_same(merged[name][()], array)

    def assert_untouched(self):
        assert [path.read_bytes() for path in self.parts] == self.contents

    def assert_replaced_by_output(self):
        self.assert_merged()
        assert not any(path.exists() for path in self.parts)

    def assert_nothing_lost(self):
        """The final name holds a whole file, or else every part is as it was."""
        if self.output.exists():
            self.assert_merged()
        else:
            self.assert_untouched()

    def assert_restorable(self):
        """Each part is on disk, or comes back from the output, byte for byte."""
        gone = [rank for rank, path in enumerate(self.parts) if not path.exists()]
        with tempfile.TemporaryDirectory() as scratch:
            if gone:
                run("restore", self.output, "--output-dir", scratch, "--no-sync", "--rank", ",".join(map(str, gone)))
            found = [path if path.exists() else Path(scratch, path.name) for path in self.parts]
            assert [path.read_bytes() for path in found] == self.contents

    def restore(self):
        shutil.rmtree(self.output.parent / UNDO, ignore_errors=True)
        self.output.unlink(missing_ok=True)
        for path, contents in zip(self.parts, self.contents):
            path.write_bytes(contents)


def document(*arguments, **options):
    """The JSON document of a command, which must state the command's exit code."""
    done = run(*arguments, "--json", **options)
    parsed = json.loads(done.stdout)
    assert (parsed["format"], parsed["exit_code"]) == (1, done.returncode)
    return parsed


def statuses(*arguments, **options):
    """Runs `merge`, and returns the status of each set by its output's file name."""
    return {Path(one["output"]).name: one["status"] for one in document("merge", *arguments, **options)["sets"]}


def unchanged_by(folder, *arguments, code):
    """Runs a command that must leave every file of a folder as it is, and returns its log."""
    before = snapshot(folder)
    message = run(*arguments, code=code).stderr
    assert snapshot(folder) == before
    return message


def with_own_mounts():
    """The start of a command line whose program may mount file systems that only it sees."""
    unshare = [tool("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("user namespaces are not allowed here")
    return unshare


def names(folder):
    """What a folder holds, besides the records of deletions."""
    return sorted(set(os.listdir(folder)) - {UNDO})


def temporary_files(folder):
    return list(Path(folder).glob(".*.tmp"))


@contextmanager
def started(*arguments, command=None, **options):
    """h5stitch in the background. It does not outlive the block."""
    line = [*(command or COMMAND), *map(str, arguments)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found
