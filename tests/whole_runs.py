"""What the tests of several codes share: comparing whole files, and merging a run's folder in place."""

import json
import shutil
import signal

import faults
import h5py
import numpy as np
from support import TESTDATA, UNDO, assert_same, run, snapshot


def copy_sample(name, folder):
    return shutil.copytree(TESTDATA / name, folder)


def edit(path, object_name, **attributes):
    """Sets attributes, or deletes those that are None."""
    with h5py.File(path, "r+") as file:
        for name, value in attributes.items():
            if value is None:
                del file[object_name].attrs[name]
            else:
                file[object_name].attrs[name] = value


def attributes(path, object_name):
    with h5py.File(path) as file:
        return {name: np.asarray(value).tolist() for name, value in file[object_name].attrs.items()}


def assert_same_file(actual, expected, ignore=()):
    """The same objects, attributes, cells and dimension scales. `ignore` names attributes and paths."""
    skipped = {"h5stitch", "DIMENSION_LIST", "REFERENCE_LIST", *ignore}
    with h5py.File(actual) as got, h5py.File(expected) as want:
        names = [["/"], ["/"]]
        got.visit(names[0].append)
        want.visit(names[1].append)
        assert names[0] == names[1]
        for name in set(names[0]) - skipped:
            assert set(got[name].attrs) - skipped == set(want[name].attrs) - skipped, name
            for key in set(want[name].attrs) - skipped:
                assert_same(got[name].attrs[key], want[name].attrs[key])
            if isinstance(want[name], h5py.Dataset):
                assert not got[name].is_virtual
                assert_same(got[name][()], want[name][()])
                scales = [[[scale.name for scale in axis.values()] for axis in file[name].dims] for file in (got, want)]
                assert scales[0] == scales[1]


def merge_in_place(folder, left, *flags):
    """Merges a folder, verifies it again, deletes the parts and reruns. Only the files named in `left` may remain."""

    flags = ("--finished", *flags)

    def statuses(*more):
        sets = json.loads(run("merge", folder, "--json", *flags, *more).stdout)["sets"]
        return {entry["status"] for entry in sets}

    at_once, resumed = (shutil.copytree(folder, f"{folder}-{name}") for name in ("at-once", "resumed"))
    assert statuses() == {"merged"}
    assert statuses("--verify") == {"already_merged"}
    assert statuses("--delete-inputs") == {"already_merged"}
    after = snapshot(folder)
    assert statuses("--delete-inputs") == {"already_merged"}
    assert snapshot(folder) == after
    run("merge", at_once, "--delete-inputs", *flags)
    killed = faults.traced(f"{folder}.log", faults.UNLINKS, "signal=KILL:when=2")
    run("merge", resumed, "--delete-inputs", "--threads", 1, *flags, command=killed, code=-signal.SIGKILL)
    run("merge", resumed, "--delete-inputs", *flags)
    for place in (folder, at_once, resumed):
        assert {str(path.relative_to(place)) for path in snapshot(place) if UNDO not in path.parts} == set(left)
