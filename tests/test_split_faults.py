"""`split` is killed at each system call that changes a file, and each such call fails in turn."""

import os
import shutil

import netcdf_sets
import numpy as np
import pytest
from faults import RENAMES, SYNCS, UNLINKS, calls, paused, traced, was_injected
from support import INCOMPLETE, OUTPUT, run, snapshot, write_blocks


@pytest.fixture(params=["hdf5", "classic"])
def arguments(request, tmp_path):
    """The fields are large enough to be handed out tile by tile."""
    (tmp_path / "old").mkdir()
    if request.param == "hdf5":
        write_blocks(tmp_path / "old", {"u": np.arange(600_000.0).reshape(600, 1000)}, (2, 1))
    else:
        netcdf_sets.fms(tmp_path / "old", shape=(600, 600), ranks=(2, 1), records=1, form="NETCDF3_CLASSIC")
    return ["split", tmp_path / "old", "--ranks", "1x2", "--output-dir", tmp_path / "new"]


def visible(folder):
    return {part.name: part.read_bytes() for part in folder.glob("[!.]*")}


def rehearse(tmp_path, arguments):
    """The calls on the new files, and the parts of a split that nothing disturbs."""
    run(*arguments, "--threads", 1, command=traced(tmp_path / "log", steady=True))
    parts = visible(tmp_path / "new")
    shutil.rmtree(tmp_path / "new")
    return [call for call in calls(tmp_path / "log") if call.name != "openat" and f"{tmp_path}/new" in call.text], parts


def test_all_parts_are_synced_before_any_is_named(tmp_path, arguments):
    steps = [call.name for call in rehearse(tmp_path, arguments)[0] if call.name in SYNCS + RENAMES]
    assert [name in SYNCS for name in steps] == [True, True, False, False, True]


def test_a_kill_leaves_no_set_that_passes_for_whole(tmp_path, arguments):
    (steps, whole), new, before = rehearse(tmp_path, arguments), tmp_path / "new", snapshot(tmp_path / "old")
    counts = set()
    for call in (call for call in steps if call.name != "close"):
        killing = traced(tmp_path / "log", call.name, f"signal=KILL:when={call.number}", steady=True)
        assert run(*arguments, "--threads", 1, command=killing, code=None).returncode != 0
        left = visible(new)
        counts.add(len(left))
        assert left.items() <= whole.items()
        if not left:
            run(*arguments)
            assert sorted(os.listdir(new)) == sorted(whole)
        elif left != whole:
            run("merge", *(new / name for name in left), "-o", tmp_path / "merged", code=INCOMPLETE)
        shutil.rmtree(new)
    assert counts == {0, 1, 2} and snapshot(tmp_path / "old") == before


def test_a_failed_call_leaves_nothing_or_everything(tmp_path, arguments):
    (steps, whole), new, failures = rehearse(tmp_path, arguments), tmp_path / "new", set()
    for call in steps:
        # Closing a folder cannot fail, and a hidden name is removed only after its file has been renamed.
        if call.name in UNLINKS or (call.name == "close" and f"{new}>" in call.text):
            continue
        failing = traced(tmp_path / "log", call.name, f"error=ENOSPC:when={call.number}", steady=True)
        done = run(*arguments, "--threads", 1, command=failing, code=None)
        assert was_injected(tmp_path / "log")
        if done.returncode == 0:
            assert call.name == "close" and visible(new) == whole
            shutil.rmtree(new)
        else:
            assert done.returncode == OUTPUT and "No space left" in done.stderr and not new.exists()
            failures.add(call.name)
    assert {"pwrite64", "fsync", "close"} <= failures and failures & set(RENAMES)


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path, arguments):
    first = min(rehearse(tmp_path, arguments)[1])
    with paused(tmp_path / "pause", SYNCS, *arguments) as (_, done):
        (tmp_path / "new" / first).write_text("newer")
    assert (done.returncode, visible(tmp_path / "new")) == (OUTPUT, {first: b"newer"})
    assert os.listdir(tmp_path / "new") == [first]
