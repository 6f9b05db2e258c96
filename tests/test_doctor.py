"""doctor reports what the file system does, also when it fails or hangs, and leaves nothing behind."""

import json
import socket
import subprocess

import faults
import pytest
from launcher import in_folder, mpi_build, mpirun
from support import USAGE, run, tool

ALONE = ["lookup", "create", "fcntl", "flock", "write", "sync"]
TOGETHER = ["shared", "aligned_writes", "unaligned_writes", "fcntl_excludes", "flock_excludes"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my work").mkdir()
    yield tmp_path / "my work"
    assert not list(tmp_path.rglob(".*"))


def examine(folder, *flags, **options):
    diagnosis = json.loads(run("doctor", folder, "--json", "--size", "1MiB", *flags, **options).stdout)["doctor"]
    faulty = {found["probe"]: found for found in diagnosis["findings"] if found["status"] != "ok"}
    return diagnosis, faulty, " ".join(diagnosis["advice"])


def test_a_sound_folder_passes_and_its_mount_is_the_one_that_findmnt_sees(folder):
    diagnosis, faulty, advice = examine(folder)
    assert [found["probe"] for found in diagnosis["findings"]] == [*ALONE, "remove"] and not faulty
    assert all(found["seconds"] > 0 for found in diagnosis["findings"])
    write, sync = diagnosis["findings"][4:6]
    assert sync["bytes_per_second"] == pytest.approx(2**20 / (write["seconds"] + sync["seconds"]))
    assert "can merge into this folder" in advice
    listed = subprocess.run([tool("findmnt"), "--json", "--target", folder], capture_output=True, check=True).stdout
    expected, [mount] = json.loads(listed)["filesystems"][-1], diagnosis["mounts"]
    assert (mount["type"], mount["point"]) == (expected["fstype"], expected["target"])
    assert set(mount["options"]) >= set(expected["options"].split(","))


def test_the_text_ends_with_advice(folder):
    findings, advice = run("doctor", folder, "--size", "1MiB").stdout.split("\nAdvice\n")
    assert all(f"\n  {name} " in findings for name in ["file system", "mount options", *ALONE])
    assert "h5stitch can merge" in advice


@pytest.mark.parametrize("name", ["absent", "file"])
def test_what_is_no_folder_is_wrong_usage(folder, name):
    (folder / "file").touch()
    assert f"{name} is not a folder" in run("doctor", folder / name, code=USAGE).stderr


@pytest.mark.parametrize(
    ("call", "inject", "probe", "status", "words"),
    [
        ("fcntl", "delay_enter=2s:when=2", "fcntl", "hung", "parallel HDF5 will hang"),
        ("flock", "error=ENOSYS", "flock", "failed", "HDF5_USE_FILE_LOCKING=FALSE"),
        ("flock", "delay_enter=2s:when=1", "flock", "hung", "HDF5_USE_FILE_LOCKING=FALSE"),
        ("fsync", "error=EDQUOT", "sync", "failed", "cannot merge"),
        ("fsync", "delay_enter=2s", "sync", "hung", "stalled"),
    ],
)
def test_a_failing_or_hanging_call_is_found(folder, call, inject, probe, status, words):
    _, faulty, advice = examine(folder, "--timeout", 1, command=faults.traced(folder.parent / "log", call, inject))
    assert {name: found["status"] for name, found in faulty.items()} == {probe: status}
    assert words in advice and "Nothing found" not in advice


def test_a_slow_lock_is_timed(folder):
    diagnosis, faulty, advice = examine(
        folder, command=faults.traced(folder.parent / "log", "flock", "delay_enter=0.2s")
    )
    assert not faulty and diagnosis["findings"][3]["seconds"] >= 0.4 and "flock is slow" in advice


def test_a_signal_leaves_nothing_behind(folder):
    run(
        "doctor",
        folder,
        "--size",
        "1MiB",
        command=faults.traced(folder.parent / "log", "flock", "signal=TERM"),
        code=143,
    )


def test_ranks_see_each_others_writes_and_locks(folder):
    diagnosis, faulty, advice = examine(folder, command=mpirun(3))
    assert [found["probe"] for found in diagnosis["findings"]] == [*ALONE, *TOGETHER, "remove"] and not faulty
    assert (diagnosis["ranks"], diagnosis["hosts"]) == (3, 1) and "with these ranks" in advice


@pytest.mark.parametrize(
    ("call", "inject", "probe", "words"),
    [
        ("pwrite64", "retval=1000", "aligned_writes", "only from one process"),
        ("flock", "retval=0", "flock_excludes", "does not keep the others out"),
    ],
)
def test_a_lost_write_and_a_lock_that_does_not_hold_are_found(folder, call, inject, probe, words):
    deceived = faults.traced(folder.parent / "log", call, inject, command=mpi_build())
    _, faulty, advice = examine(folder, command=mpirun(3, {2: deceived}))
    assert faulty[probe]["status"] == "failed" and words in advice
    if call == "pwrite64":
        assert faulty["unaligned_writes"]["error"] == "what rank 2 wrote is not there"


def test_a_rank_whose_lock_hangs_is_named(folder):
    hanging = faults.traced(folder.parent / "log", "flock", "delay_enter=3s:when=1", command=mpi_build())
    text = run("doctor", folder, "--size", "1MiB", "--timeout", 2, command=mpirun(2, {1: hanging})).stdout
    assert text.count(f"HUNG on rank 1 ({socket.gethostname()})") == 1


def test_a_folder_that_is_local_to_each_rank_is_found(folder):
    _, faulty, advice = examine(".", command=mpirun(2, {0: in_folder(folder), 1: in_folder(folder.parent)}))
    assert list(faulty) == ["shared"] and faulty["shared"]["rank"] == 1
    assert "not the same folder for all ranks" in advice
