"""Whatever happens to one rank, all end, one says why, and no half-written file is left."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import faults
import h5py
import numpy as np
import pytest
from dumps import wait_for
from launcher import errors, mpi_build, mpirun
from support import INCOMPLETE, OUTPUT, USAGE, assert_same, read, refused, run, snapshot, write_blocks

WITHOUT_RECORD = ["--delete-inputs", "--no-undo"]
HOST = socket.gethostname()
# Large enough for each of two ranks to have a stretch of the file.
ARRAY = np.arange(8 << 18, dtype="u4").reshape(8, -1)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "run").mkdir()
    return tmp_path / "run"


def contiguous(folder):
    return write_blocks(folder, {"x": ARRAY}, (2,))


def chunked(folder):
    return write_blocks(folder, {"x": ARRAY}, (2,), chunks=(1, 1 << 18), fletcher32=True)


def by_id(folder):
    parts = [folder / f"dump.h5.{rank}" for rank in range(2)]
    for rank, path in enumerate(parts):
        with h5py.File(path, "w") as part:
            part.attrs.update(rank=rank, nranks=2)
            part["id"] = np.arange(rank, 100_000, 2)
            part.create_dataset("x", data=np.zeros(50_000, "u1")).attrs["global_ids"] = "id"
    return parts


def traced(folder, *arguments, **options):
    return faults.traced(folder.parent / "log", *arguments, command=mpi_build(), **options)


# The phase, the rank, the parts and the flags; then the call that fails: its name, the file, and which of those it is.
FAULTS = [
    ("discover", 0, contiguous, [], "openat", "list", 0, INCOMPLETE),
    *(("discover", rank, contiguous, ["--layout"], "openat", "layout", 0, USAGE) for rank in (0, 1)),
    ("check", 1, contiguous, [], "statx", ".shared.", -1, OUTPUT),
    *(("scan", rank, contiguous, [], "pread64", "part", 0, INCOMPLETE) for rank in (0, 1)),
    *(("plan", rank, by_id, ["--dry-run"], "pread64", "part", -1, INCOMPLETE) for rank in (0, 1)),
    ("skeleton", 0, contiguous, [], "fallocate", ".out.h5.", 0, OUTPUT),
    *(("chunks", rank, chunked, [], "pread64", "part", -1, INCOMPLETE) for rank in (0, 1)),
    ("chunks", 1, chunked, [], "fsync", ".out.h5.", 0, OUTPUT),
    *(("chunks", 1, chunked, [], "pwrite64", ".out.h5.", index, OUTPUT) for index in (0, -1)),
    ("close", 0, contiguous, [], "fsync", ".out.h5.", 0, OUTPUT),
    *(("copy", rank, contiguous, [], "pwrite64", ".out.h5.", -1, OUTPUT) for rank in (0, 1)),
    ("copy", 1, contiguous, [], "fsync", ".out.h5.", 0, OUTPUT),
    *(("verify", rank, contiguous, WITHOUT_RECORD, "pread64", ".out.h5.", -1, INCOMPLETE) for rank in (0, 1)),
    *(("record", rank, contiguous, ["--delete-inputs"], "pwrite64", "h5stitch-undo", 1, OUTPUT) for rank in (0, 1)),
    ("publish", 0, contiguous, WITHOUT_RECORD, "renameat2", ".out.h5.", 0, OUTPUT),
]


def aim(folder, rank, write, flags, name, file, index):
    """Finds a call in a run without faults. Returns the arguments, and a function that makes a command fail there."""
    parts, files = write(folder), {"list": folder.parent / "list", "layout": folder.parent / "layout.toml"}
    files["list"].write_text("".join(f"{part}\n" for part in parts))
    files["layout"].write_text("version = 1\n")
    path = {**files, "part": parts[rank]}.get(file)
    # One thread and little memory make the calls the same in each run.
    arguments = ["merge", f"@{files['list']}", "-o", folder / "out.h5", "--threads", 1, "--memory", "2MiB", *flags]
    arguments += [files["layout"]] if "--layout" in flags else []
    run(*arguments, command=mpirun(2, {rank: traced(folder, name, path=path)}))
    number = [call for call in faults.calls(folder.parent / "log") if path or file in call.text][index].number
    shutil.rmtree(folder)
    folder.mkdir()
    write(folder)
    # Verification reads again what it could not read for its digests, so a fault in reading the output has to last.
    when = f"{number}+" if (name, file) == ("pread64", ".out.h5.") else number
    return arguments, lambda fault: mpirun(2, {rank: traced(folder, name, f"{fault}:when={when}", path)})


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: f"{fault[0]}-{fault[1]}-{fault[4]}")
def test_an_error_in_any_phase_ends_all_ranks(folder, fault):
    _, rank, *target, code = fault
    arguments, command = aim(folder, rank, *target)
    before = snapshot(folder)
    done = run(*arguments, command=command("error=ENOSPC"), code=code)
    [message] = errors(done)
    assert "cannot " in message and (f"on rank 1 ({HOST})" in done.stderr) == (rank == 1)
    assert snapshot(folder) == before


def test_an_error_of_rank_0_in_the_check_phase_ends_all_ranks(folder):
    (folder / "out.h5").mkdir()
    assert refused(contiguous(folder), folder / "out.h5", OUTPUT, command=mpirun(2)).count("not a regular file") == 1


# The last fault of each phase. Chunks are read and written by different threads, so there both are tried.
HANGS = {f"{fault[0]}-{fault[4]}" if fault[0] == "chunks" else fault[0]: fault for fault in FAULTS}


@pytest.mark.parametrize("fault", HANGS.values(), ids=HANGS)
def test_a_rank_that_hangs_in_the_file_system_is_named_with_its_phase(folder, fault):
    phase, rank, *target, _ = fault
    arguments, command = aim(folder, rank, *target)
    before = snapshot(folder)
    [message] = errors(run(*arguments, "--timeout", 2, command=command("delay_enter=100s"), code=OUTPUT))
    assert f"rank {rank} ({HOST}) is stuck in the {phase} phase: it has waited 2 s for the file system" in message
    assert snapshot(folder) == before


@contextmanager
def held_at(folder, name, arguments, count=3, holder=0, seconds=1):
    """Starts a job in which one rank takes `seconds` over each such call, and yields once it is in the first."""
    log, commands = folder.parent / "log", dict.fromkeys(range(count), mpi_build())
    # With -D the rank keeps its process number.
    strace, *rest = traced(folder, name, f"delay_enter={seconds}s")
    commands[holder] = [strace, "-D", *rest]
    notes = [folder.parent / f"{rank}.pid" for rank in commands]
    special = {rank: ["sh", "-c", 'echo $$ >"$0"; exec "$@"', str(notes[rank]), *commands[rank]] for rank in commands}
    line = [*mpirun(count, special), *map(str, arguments)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:

        def finish():
            output, messages = job.communicate(timeout=120)
            return subprocess.CompletedProcess(line, job.returncode, output, messages)

        try:
            wait_for(lambda: job.poll() is not None or (log.exists() and str(folder) in log.read_text()))
            assert job.poll() is None, job.stderr.read()
            yield job, [int(note.read_text()) for note in notes], finish
        finally:
            job.terminate()


@pytest.mark.parametrize(
    ("holder", "call", "stopped", "phases"),
    [
        (1, "pwrite64", [1], ["copy"]),
        # A rank that has no work in a phase is missed in the next, unless it stops before it has said so.
        (0, "fallocate", [2], ["skeleton", "chunks"]),
        (0, "fsync", [1], ["close", "copy"]),
        (0, "renameat2", [1], ["publish"]),
        # Rank 0 may stop before the others have heard that the phase before is over.
        (0, "fsync", [0], ["chunks", "close"]),
        (0, "fsync", [0, 1], ["chunks", "close"]),
    ],
)
def test_a_stopped_rank_is_named_by_the_lowest_that_runs(folder, holder, call, stopped, phases):
    parts = contiguous(folder)
    arguments = ["merge", *parts, "-o", folder / "out.h5", "--timeout", 4, "--json"]
    with held_at(folder, call, arguments, 4, holder, seconds=2) as (_, processes, finish):
        for rank in stopped:
            os.kill(processes[rank], signal.SIGSTOP)
        done = finish()
    [message] = errors(done)
    assert done.returncode == OUTPUT
    assert any(f"rank {stopped[0]} ({HOST}) is stuck in the {phase} phase" in message for phase in phases), message
    assert json.JSONDecoder().raw_decode(done.stdout)[0]["exit_code"] == OUTPUT
    if phases == ["publish"]:
        assert_same(read(folder / "out.h5", "x"), ARRAY)
        (folder / "out.h5").unlink()
    assert set(folder.iterdir()) == set(parts)


def test_a_rank_that_stops_among_its_own_sets_leaves_no_file(folder):
    for step in range(4):
        write_blocks(folder, {"x": ARRAY[:, :9]}, (2,), f"{step}.h5")
    with held_at(folder, "fsync", ["merge", folder, "--timeout", 2], count=2, holder=1) as (_, processes, finish):
        os.kill(processes[1], signal.SIGSTOP)
        [message] = errors(finish())
    assert f"rank 1 ({HOST}) is stuck in the sets phase" in message
    assert not list(folder.glob(".*"))


def test_a_job_that_is_suspended_as_a_whole_goes_on(folder):
    with held_at(folder, "fallocate", ["merge", *contiguous(folder), "--timeout", 2]) as (_, processes, finish):
        # Nothing happens in a suspended job, so only time shows that the pause is longer than the timeout.
        for action, pause in [(signal.SIGSTOP, 3), (signal.SIGCONT, 0)]:
            for process in processes:
                os.kill(process, action)
            time.sleep(pause)
        done = finish()
    assert done.returncode == 0, done.stderr
    assert_same(read(folder / "dump.h5", "x"), ARRAY)


@pytest.mark.parametrize(
    ("rank", "action"), [(0, signal.SIGTERM), (2, signal.SIGINT), (2, signal.SIGKILL), (None, signal.SIGTERM)]
)
def test_a_signal_to_a_rank_or_to_the_launcher_ends_all(folder, rank, action):
    parts = contiguous(folder)
    with held_at(folder, "pwrite64", ["merge", *parts, "--delete-inputs"], holder=1) as (job, processes, finish):
        os.kill(job.pid if rank is None else processes[rank], action)
        done = finish()
    assert done.returncode != 0
    if action == signal.SIGKILL:
        # Some launchers then kill all ranks outright, and leave the cleaning up to the next run.
        assert set(folder.glob("[!.]*")) == set(parts)
        run("merge", *parts, command=mpirun(2))
        parts.append(folder / "dump.h5")
    elif rank is not None:
        [message] = errors(done)
        assert "interrupted" in message
    assert set(folder.iterdir()) == set(parts)


def test_one_ranks_error_does_not_wait_for_the_work_of_the_others(folder):
    parts = write_blocks(folder, {f"x{n}": ARRAY[:, : 1 << 14] for n in range(16)}, (2,))
    failing = faults.traced(folder.parent / "other", "pwrite64", "error=EIO", command=mpi_build())
    slow = traced(folder, "pwrite64", "delay_enter=0.3s")
    run("merge", *parts, "--threads", 1, command=mpirun(3, {1: slow, 2: failing}), code=OUTPUT)
    assert len(faults.calls(folder.parent / "log")) < 6, "it has eight datasets to write"


def test_a_slow_rank_is_not_stuck_and_the_others_sleep(folder):
    parts = write_blocks(folder, {f"x{n}": ARRAY[:, : 1 << 14] for n in range(12)}, (2,))
    arguments = ["merge", *parts, "--threads", 1, "--timeout", 2, "--json"]
    with held_at(folder, "pwrite64", arguments, holder=1) as (_, processes, finish):

        def seconds_used():
            fields = [Path(f"/proc/{process}/stat").read_text().split(") ")[1].split() for process in processes]
            return sum(int(field[11]) + int(field[12]) for field in fields) / os.sysconf("SC_CLK_TCK")

        before = seconds_used()
        wait_for(lambda: len(faults.calls(folder.parent / "log")) >= 3)
        assert seconds_used() - before < 0.4
        done = finish()
    assert done.returncode == 0, done.stderr
    first, slow, _ = (rank["phases"]["copy"] for rank in json.loads(done.stdout)["ranks"])
    assert slow["working"] > 3 and first["waiting"] > 2
