"""Whatever stops a merge, and whenever, every value is in the parts or in a whole output, and each part is on disk or
can be restored."""

import json
import os
import random
import shutil
import signal
from contextlib import ExitStack

import faults
import h5py
import numpy as np
import pytest
from dumps import Dump, names, started, statuses, temporary_files, wait_for
from support import INCOMPLETE, MISMATCH, OUTPUT, TESTDATA, UNDO, run, snapshot

EPILOGUE = ["--delete-inputs", "--finished", "--threads", 1]
# The syncs of a merge that deletes are of the output, of the undo record, of two folders, and then this one.
SYNC_AFTER_NAMING = 5
MOMENTS = [("pwrite64", 1), ("fsync", 1), ("fsync", 2), ("fsync", SYNC_AFTER_NAMING)]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def dump(folder):
    return Dump(folder, ranks=3)


def changes(dump, log):
    """Each write, sync, close, rename and unlink that a merge makes on the files of the run."""
    folder = dump.output.parent
    run("merge", folder, *EPILOGUE, command=faults.traced(log, steady=True))
    calls = [call for call in faults.calls(log) if call.name in faults.CHANGES]
    # Closing a folder cannot fail.
    calls = [call for call in calls if str(folder) + "/" * (call.name == "close") in call.text]
    for kind in faults.WRITES, faults.SYNCS, ["close"], faults.RENAMES, faults.UNLINKS:
        assert any(call.name in kind for call in calls)
    return calls


def assert_a_rerun_finishes(dump):
    dump.assert_nothing_lost()
    dump.assert_restorable()
    run("merge", dump.output.parent, "--delete-inputs")
    dump.assert_merged()
    dump.assert_restorable()
    assert names(dump.output.parent) == [dump.output.name]


def test_each_call_fails_in_turn(folder, dump, log):
    for call in changes(dump, log):
        dump.restore()
        command = faults.traced(log, call.name, f"error=EIO:when={call.number}", steady=True)
        done = run("merge", folder, *EPILOGUE, command=command, code=None)
        assert faults.was_injected(log) and done.returncode in (0, OUTPUT), (call, done.stderr)
        assert not temporary_files(folder), call
        if ".verified" in call.text:
            # A full disk must not keep the parts from being deleted, so the receipt may fail.
            assert done.returncode == 0, (call, done.stderr)
            for receipt in folder.glob(".*.verified"):
                receipt.unlink()
        elif call.name in faults.SYNCS or (call.name in faults.WRITES and call.name != "fallocate"):
            assert done.returncode == OUTPUT and "Input/output error" in done.stderr, (call, done.stderr)
            dump.assert_untouched()
        if done.returncode == 0:
            dump.assert_replaced_by_output()
            dump.assert_restorable()
        else:
            assert_a_rerun_finishes(dump)


def test_a_close_after_the_last_write_may_report_a_full_quota(folder, dump, log):
    calls = changes(dump, log)
    synced = next(at for at, call in enumerate(calls) if call.name in faults.SYNCS)
    close = next(call for call in calls[synced:] if call.name == "close" and ".tmp>" in call.text)
    dump.restore()
    command = faults.traced(log, "close", f"error=EDQUOT:when={close.number}", steady=True)
    assert "quota" in run("merge", folder, *EPILOGUE, command=command, code=OUTPUT).stderr
    assert names(folder) == [part.name for part in dump.parts]


def test_a_kill_at_each_change(folder, dump, log):
    for call in (call for call in changes(dump, log) if call.name != "close"):
        dump.restore()
        command = faults.traced(log, call.name, f"signal=KILL:when={call.number}", steady=True)
        run("merge", folder, *EPILOGUE, command=command, code=-signal.SIGKILL)
        assert_a_rerun_finishes(dump)


def test_kills_at_seeded_moments_of_a_whole_run(folder, log):
    """Each run takes up what the last one left, and is killed when any of its threads makes a call chosen at random."""
    chance = random.Random(5)
    dumps = [Dump(folder, step, name="u_{rank}_{step}.h5", output="u_{step}.h5") for step in range(10)]
    kills = 0
    while True:
        calls, when = chance.choice([faults.WRITES, faults.SYNCS, faults.UNLINKS]), chance.randrange(1, 5) + kills // 4
        command = faults.traced(log, calls, f"signal=KILL:when={when}")
        code = run("merge", folder, "--delete-inputs", command=command, code=None).returncode
        for dump in dumps:
            dump.assert_nothing_lost()
            dump.assert_restorable()
        if code != -signal.SIGKILL:
            break
        kills += 1
    assert kills and code == 0
    assert names(folder) == sorted(dump.output.name for dump in dumps)


@pytest.mark.parametrize("sample", ["cholla_images", "vorpal", "arepo", "dedalus3"])
@pytest.mark.parametrize("earlier", [None, "merged", "merged and copied"])
def test_an_interrupted_deletion_of_real_parts_is_finished(tmp_path, folder, log, sample, earlier):
    """Sums, shared planes and rows cannot be placed with only the parts that are left."""
    shutil.copytree(TESTDATA / sample, folder)
    outputs = sorted(statuses(folder, "--finished", *([] if earlier else ["--dry-run"])))
    if earlier == "merged and copied":
        folder = shutil.copytree(folder, tmp_path / "copy")
    command = faults.traced(log, faults.UNLINKS, "signal=KILL:when=5")
    run("merge", folder, *EPILOGUE, command=command, code=-signal.SIGKILL)
    run("merge", folder, *EPILOGUE)
    assert sorted(path.name for path in snapshot(folder) if UNDO not in path.parts) == outputs
    run("restore", folder)
    assert {path.name for path in snapshot(TESTDATA / sample)} <= {path.name for path in snapshot(folder)}


def test_a_command_that_names_no_remaining_part_keeps_the_receipt(folder, dump, log):
    run(
        "merge",
        folder,
        *EPILOGUE,
        command=faults.traced(log, faults.UNLINKS, "signal=KILL", path=dump.parts[-1]),
        code=-signal.SIGKILL,
    )
    left = names(folder)
    run("merge", dump.output, "--delete-inputs")
    assert names(folder) == left and any(name.endswith(".verified") for name in left)
    assert_a_rerun_finishes(dump)


def test_an_output_that_is_edited_after_its_verification_costs_no_part(folder, dump, log):
    run("merge", folder)
    with faults.paused(log, faults.SYNCS, "merge", folder, "--delete-inputs") as (_, done):
        dump.output.write_bytes(bytes(dump.output.stat().st_size))
    assert done.returncode == OUTPUT and "has changed" in done.stderr
    dump.assert_untouched()


def test_a_kill_just_after_the_last_part_is_deleted(folder, dump, log):
    run("merge", folder)
    command = faults.traced(log, faults.UNLINKS, "error=EIO:signal=KILL:when=5")
    run("merge", folder, *EPILOGUE, command=command, code=-signal.SIGKILL)
    assert names(folder)[1:] == [dump.output.name] and names(folder)[0].endswith(".verified")
    run("merge", folder, "--delete-inputs")
    dump.assert_merged()
    assert names(folder) == [dump.output.name]


def test_without_an_exclusive_rename_as_on_nfs(folder, dump, log):
    run("merge", folder, *EPILOGUE, command=faults.traced(log, "renameat2", "error=EINVAL"))
    assert faults.was_injected(log) and names(folder) == [dump.output.name]
    dump.assert_merged()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_cleans_up(folder, dump, log, number):
    # The delay gives the signal's thread time to run.
    command = faults.traced(log, "fsync", f"signal={number.value}:delay_exit=300ms:when=1")
    done = run("merge", folder, *EPILOGUE, "--json", command=command, code=128 + number)
    assert "interrupted" in done.stderr and json.loads(done.stdout)["error"]["kind"] == "cancelled"
    assert names(folder) == [part.name for part in dump.parts]
    dump.assert_untouched()


def test_a_signal_ends_a_merge_that_is_stuck(folder, dump, log):
    """The temporary file goes, and the document comes, while the sync is still waiting."""
    command = faults.traced(log, "fsync", "delay_enter=1000s")
    with started("merge", folder, *EPILOGUE, "--json", command=command) as process:
        wait_for(lambda: log.exists() and faults.calls(log))
        assert temporary_files(folder)
        os.kill(faults.calls(log)[0].thread, signal.SIGTERM)
        assert json.loads(process.stdout.readline())["exit_code"] == 128 + signal.SIGTERM
        assert names(folder) == [part.name for part in dump.parts]


def test_a_hang_up_is_ignored_under_nohup(folder, dump, log):
    command = faults.traced(log, "fsync", "signal=HUP:delay_exit=300ms:when=1")
    run("merge", folder, *EPILOGUE, command=command, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    dump.assert_replaced_by_output()


def test_only_dead_temporary_files_of_this_host_are_removed(folder, dump):
    host = os.uname().nodename
    with started("--version") as gone:
        gone.wait()
    dead, alive = (f".0.h5.h5stitch-{host}-{pid}-0123abcd.tmp" for pid in (gone.pid, os.getpid()))
    kept = [alive, f".0.h5.h5stitch-{host}-2-{gone.pid}-0123abcd.tmp", ".0.h5.tmp"]
    for name in dead, *kept:
        (folder / name).touch()
    run("merge", folder, "--dry-run")
    assert (folder / dead).exists()
    run("merge", folder)
    assert sorted(path.name for path in temporary_files(folder)) == sorted(kept)


@pytest.mark.parametrize("flags", [[], ["--force"]])
@pytest.mark.parametrize(("call", "when"), [*MOMENTS, (faults.UNLINKS, 4)])
def test_a_second_job_overtakes_the_first(folder, dump, log, call, when, flags):
    with faults.paused(log, call, "merge", folder, "--delete-inputs", *flags, when=when) as (_, first):
        theirs = temporary_files(folder)
        run("merge", folder, "--delete-inputs", *flags)
        assert temporary_files(folder) == theirs
    assert first.returncode == 0, first.stderr
    dump.assert_merged()
    dump.assert_restorable()
    assert names(folder) == [dump.output.name]


def test_small_sets_are_merged_side_by_side(folder, log):
    for step in range(6):
        Dump(folder, step, 2)
    # No sync ever returns, so each thread that begins one has a set of its own.
    with started("merge", folder, "--threads", 3, command=faults.traced(log, "fsync", "delay_enter=1000s")):
        wait_for(lambda: log.exists() and len({call.thread for call in faults.calls(log)}) == 3)
        assert len(temporary_files(folder)) == 3
        os.kill(faults.calls(log)[0].thread, signal.SIGKILL)


def test_jobs_race_over_a_run(folder):
    dumps = [Dump(folder, step, name="u_{rank}_{step}.h5", output="u_{step}.h5") for step in range(8)]
    with ExitStack() as jobs:
        for job in [jobs.enter_context(started("merge", folder, "--delete-inputs")) for _ in range(3)]:
            message = job.communicate()[1]
            assert job.returncode == 0, message
    for dump in dumps:
        dump.assert_replaced_by_output()
        dump.assert_restorable()


def test_no_part_is_deleted_if_another_job_has_replaced_the_output(folder, dump, log):
    with faults.paused(log, "fsync", "merge", folder, "--delete-inputs", when=SYNC_AFTER_NAMING) as (_, first):
        assert statuses(folder, "--force", "--include", "density") == {"0.h5": "merged"}
    assert first.returncode == OUTPUT and "replaced" in first.stderr
    dump.assert_untouched()


@pytest.mark.parametrize(("call", "when"), MOMENTS)
def test_a_part_that_changes_during_the_merge_is_kept(folder, dump, log, call, when):
    paused = faults.paused(log, call, "merge", folder, "--delete-inputs", when=when)
    with paused as (_, done), h5py.File(dump.parts[0], "a") as part:
        part["density"][0, 0] = -1
    was_published = when == SYNC_AFTER_NAMING
    assert done.returncode == INCOMPLETE and "changed" in done.stderr, done.stderr
    assert names(folder) == [dump.output.name] * was_published + [part.name for part in dump.parts]


def test_an_unverified_output_is_not_published_if_a_part_has_changed(folder, dump, log):
    with faults.paused(log, "fsync", "merge", folder) as (_, done), h5py.File(dump.parts[0], "a") as part:
        part["density"][0, 0] = -1
    assert done.returncode == INCOMPLETE and not dump.output.exists(), done.stderr


def test_a_part_that_changes_while_others_are_deleted_is_kept(folder, dump, log):
    paused = faults.paused(log, faults.UNLINKS, "merge", folder, "--delete-inputs", path=dump.parts[-1])
    with paused as (_, done), h5py.File(dump.parts[0], "a") as part:
        part["density"][0, 0] = -1
    assert done.returncode == INCOMPLETE and dump.parts[0].exists(), done.stderr


def test_a_new_output_that_storage_has_damaged_costs_no_part(folder, dump, log):
    with faults.paused(log, "fsync", "merge", folder, "--delete-inputs") as (_, done):
        (temporary,) = temporary_files(folder)
        row = dump.arrays["density"][0].tobytes()
        temporary.write_bytes(temporary.read_bytes().replace(row, bytes(len(row))))
    assert done.returncode == MISMATCH, done.stderr
    assert names(folder) == [part.name for part in dump.parts]


def test_an_undo_record_that_storage_has_damaged_costs_no_part(folder, dump, log):
    with faults.paused(log, "fsync", "merge", folder, "--delete-inputs", when=2) as (_, done):
        (record,) = folder.glob(f".{UNDO}*.tmp")
        with record.open("r+b") as file:
            file.seek(40)
            file.write(b"rot")
    assert done.returncode == OUTPUT and "damaged" in done.stderr, done.stderr
    assert names(folder) == [part.name for part in dump.parts]


def test_the_undo_record_is_on_storage_before_the_first_part_goes(folder, dump, log):
    steps = [(call.name in faults.SYNCS, call.text) for call in changes(dump, log)]
    named = next(at for at, (_, text) in enumerate(steps) if '.undo"' in text)
    deleted = next(at for at, (_, text) in enumerate(steps) if f'"{dump.parts[-1]}"' in text)
    assert any(is_sync and f"/.{UNDO}" in text for is_sync, text in steps[:named])
    for synced in folder / UNDO, folder:
        assert any(is_sync and f"<{synced}>" in text for is_sync, text in steps[named:deleted])


@pytest.fixture(params=["copied", "compressed anew"])
def deleted(request, folder, dump):
    """The bytes that a restore gives to each part of a set that has been deleted."""
    if request.param == "compressed anew":
        for path in dump.parts:
            with h5py.File(path, "a") as part:
                part.create_dataset("v", data=np.sqrt(np.arange(1200.0) % 97).reshape(4, 6, 50), compression="gzip")
        dump.contents = [path.read_bytes() for path in dump.parts]
    run("merge", folder, *EPILOGUE, "--chunks", "5,5,5")
    run("restore", folder)
    contents = [part.read_bytes() for part in dump.parts]
    assert (contents == dump.contents) == (request.param == "copied")
    return contents


def restore_with(dump, log, *fault, code=None):
    for part in dump.parts:
        part.unlink(missing_ok=True)
    command = faults.traced(log, *fault, steady=True)
    return run("restore", dump.output, "--threads", 1, command=command, code=code)


def changes_of_a_restore(dump, log, kinds):
    restore_with(dump, log, kinds, code=0)
    calls = [call for call in faults.calls(log) if call.name in kinds and str(dump.output.parent) in call.text]
    assert {"pwrite64", "fsync"} < {call.name for call in calls}
    return calls


def test_each_call_of_a_restore_fails_in_turn(folder, dump, deleted, log):
    for call in changes_of_a_restore(dump, log, [*faults.CHANGES, "pread64"]):
        if (call.name == "close" and f"{folder}/" not in call.text) or call.text.endswith(f"{UNDO}>) = 0"):
            continue
        done = restore_with(dump, log, call.name, f"error=EIO:when={call.number}")
        assert faults.was_injected(log) and done.returncode in (0, OUTPUT, INCOMPLETE), (call, done.stderr)
        if done.returncode:
            assert names(folder) == [dump.output.name], (call, done.stderr)
        else:
            assert call.name not in ["pwrite64", *faults.SYNCS], call
            assert [part.read_bytes() for part in dump.parts] == deleted, call
            for left in temporary_files(folder):
                assert call.name in faults.UNLINKS
                left.unlink()


def test_a_kill_at_each_change_of_a_restore(folder, dump, deleted, log):
    for call in changes_of_a_restore(dump, log, [*faults.WRITES, *faults.SYNCS, *faults.RENAMES]):
        restore_with(dump, log, call.name, f"signal=KILL:when={call.number}", code=-signal.SIGKILL)
        assert all(part.read_bytes() == whole for part, whole in zip(dump.parts, deleted) if part.exists())
        run("restore", folder)
        assert [part.read_bytes() for part in dump.parts] == deleted and not temporary_files(folder), call


def test_a_restore_takes_no_lock(dump, deleted, log, monkeypatch):
    monkeypatch.setenv("HDF5_USE_FILE_LOCKING", "TRUE")
    restore_with(dump, log, ["flock", "fcntl"], code=0)
    assert not [call for call in faults.calls(log) if call.name == "flock" or "SETLK" in call.text]


def test_a_signal_cleans_up_after_a_restore(folder, dump, deleted, log):
    restore_with(dump, log, "fsync", "signal=TERM:delay_exit=300ms:when=1", code=128 + signal.SIGTERM)
    assert names(folder) == [dump.output.name]


def test_a_file_that_appears_during_a_restore_is_kept(folder, dump, log):
    run("merge", folder, *EPILOGUE)
    with faults.paused(log, "fsync", "restore", folder) as (_, done):
        dump.parts[1].write_text("newer")
    assert done.returncode == OUTPUT and dump.parts[1].read_text() == "newer"
    assert names(folder) == [dump.output.name, dump.parts[1].name]


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_part_that_is_open_for_writing_is_left_alone(folder, libver):
    dump = Dump(folder)
    with h5py.File(dump.parts[1]) as old, h5py.File(folder / "new", "w", libver=libver) as part:
        part.attrs.update(old.attrs)
        for name in old:
            old.copy(name, part)
    (folder / "new").replace(dump.parts[1])
    with h5py.File(dump.parts[1], "a", libver=libver) as part:
        part.flush()
        assert "open for writing" in run("merge", folder, "--delete-inputs", code=INCOMPLETE).stderr
        assert names(folder) == [part.name for part in dump.parts]
    run("merge", folder, "--delete-inputs")
    dump.assert_replaced_by_output()
