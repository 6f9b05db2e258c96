"""Any number of ranks gives the result of one process."""

import json
import os
import re
import socket

import faults
import h5py
import numpy as np
import pytest
import random_sets
from launcher import SETTINGS, errors, in_folder, mpi_build, mpirun
from support import (
    COMMAND,
    INCOMPLETE,
    MISMATCH,
    OUTPUT,
    USAGE,
    assert_same,
    merge,
    read,
    refused,
    run,
    snapshot,
    write_blocks,
    write_parts,
)

SMALL = np.arange(48.0).reshape(8, 6)


def noise(shape, dtype="u1"):
    return np.random.default_rng(0).integers(0, 256, shape, "u1").astype(dtype)


def write_run(folder, dumps):
    return [write_blocks(folder, {"x": SMALL + step}, (2, 2), f"{step}.h5") for step in range(dumps)]


@pytest.mark.parametrize("ranks", [1, 2, 3, 7])
@pytest.mark.parametrize("seed", range(int(os.environ.get("MPI_SEEDS", 3))))
def test_a_random_set_gives_the_serial_result(tmp_path, seed, ranks):
    drawn = random_sets.draw(10 * seed + ranks, tmp_path)
    reports = [
        merge(drawn.parts, tmp_path / name, *drawn.flags, command=command)
        for name, command in [("serial.h5", COMMAND), ("shared.h5", mpirun(ranks))]
    ]
    drawn.check(tmp_path / "shared.h5")
    serial, shared = ({key: report[key] for key in report if key not in ("output", "seconds")} for report in reports)
    assert shared == serial


def test_the_mpi_build_needs_no_launcher(tmp_path):
    merge(write_blocks(tmp_path, {"x": SMALL}, (2, 2)), tmp_path / "out.h5", command=mpi_build())
    assert_same(read(tmp_path / "out.h5", "x"), SMALL)


def test_ranks_may_outnumber_parts_and_tiles_and_only_one_prints(tmp_path):
    parts = write_blocks(tmp_path, {"x": SMALL}, (2,))
    done = run("merge", *parts, "-o", tmp_path / "out.h5", "--verify", "--json", "-v", command=mpirun(7))
    assert_same(read(tmp_path / "out.h5", "x"), SMALL)
    assert done.stderr.count("merged from 2 parts") == 1
    ranks = json.loads(done.stdout)["ranks"]
    assert [(rank["rank"], rank["host"]) for rank in ranks] == [(n, socket.gethostname()) for n in range(7)]
    for rank in ranks:
        assert {"scan", "copy", "verify", "publish"} <= set(rank["phases"])
        assert rank["phases"]["scan"]["working"] > 0 and rank["phases"]["scan"]["waiting"] > 0
        assert f"rank {rank['rank']} ({rank['host']}): discover " in done.stderr


def test_ranks_write_their_own_aligned_stretches_and_take_no_locks(tmp_path):
    array = noise((13, 1000, 1001))
    parts = write_blocks(tmp_path, {"x": array}, (2, 2))
    logs = {rank: tmp_path / f"{rank}.log" for rank in (1, 2)}
    watched = ["pwrite64", "fsync", "flock", "fcntl"]
    special = {rank: faults.traced(log, watched, command=mpi_build()) for rank, log in logs.items()}
    run("merge", *parts, "-o", tmp_path / "out.h5", "--threads", 1, command=mpirun(3, special))
    assert_same(read(tmp_path / "out.h5", "x"), array)
    for rank, log in logs.items():
        calls = [call for call in faults.calls(log) if str(tmp_path) in call.text]
        assert not [call for call in calls if call.name == "flock" or "SETLK" in call.text]
        *writes, last = (call for call in calls if call.name != "fcntl")
        assert f", {(1 + rank) * (4 << 20)})" in writes[0].text and last.name == "fsync"


def writes_of_ranks(parts, output, ranks, *flags):
    """Merges, and returns for each rank the size and offset of its writes to the output."""
    logs = [output.parent / f"{rank}.log" for rank in range(ranks)]
    special = {rank: faults.traced(log, "pwrite64", command=mpi_build()) for rank, log in enumerate(logs)}
    merge(parts, output, *flags, command=mpirun(ranks, special))
    texts = ([call.text for call in faults.calls(log) if f"/.{output.name}." in call.text] for log in logs)
    return [[tuple(map(int, re.search(r", (\d+), (\d+)[) ]", text).groups())) for text in own] for own in texts]


def assert_one_writer_a_page(writes):
    page = os.sysconf("SC_PAGE_SIZE")
    pages = [{n for size, at in own for n in range(at // page, (at + size - 1) // page + 1)} for own in writes]
    assert sum(map(len, pages)) == len(set().union(*pages))


@pytest.mark.parametrize(
    ("ranks", "chunks", "flags"),
    [
        (2, (1, 100, 101), []),
        # So many chunks that their index grows all the time, in many batches.
        (3, (1, 10, 101), ["--memory", "16MiB"]),
        (4, None, ["--compress", "deflate:1"]),
    ],
)
def test_ranks_write_equal_shares_of_the_chunks_on_pages_of_their_own(tmp_path, ranks, chunks, flags):
    array = noise((48, 600, 404))
    parts = write_blocks(tmp_path, {"x": array}, (2, 2), chunks=chunks, fletcher32=bool(chunks))
    writes = writes_of_ranks(parts, tmp_path / "out.h5", ranks, *flags)
    assert_same(read(tmp_path / "out.h5", "x"), array)
    assert_one_writer_a_page(writes)
    for own in writes:
        assert sum(size for size, _ in own) == pytest.approx(array.size / ranks, rel=0.2)
    assert (tmp_path / "out.h5").stat().st_size < 1.1 * array.size


def test_chunks_of_the_ranks_share_a_file_with_what_only_libhdf5_can_store(tmp_path):
    numbers = noise((40_000, 50), "i4")
    words = np.array([b"word %d" % row for row in range(len(numbers))], object)

    def write(part, rank):
        for name, array, storage in [
            ("a", words, {"dtype": h5py.string_dtype(), "chunks": (1000,), "fillvalue": b"none"}),
            ("b", numbers, {"chunks": (500, 50), "compression": "gzip"}),
            ("c", numbers, {"chunks": (300, 50), "scaleoffset": 0}),
            ("d", words, {"dtype": h5py.string_dtype()}),
            ("e", numbers[:, 0], {"chunks": (20,), "compression": "gzip"}),
        ]:
            part.create_dataset(name, data=np.split(array, 4)[rank], **storage).attrs["concat_axis"] = 0

    writes = writes_of_ranks(write_parts(tmp_path, 4, write, userblock_size=512), tmp_path / "out.h5", 3)
    assert all(writes)
    assert_one_writer_a_page(writes)
    for name, array in zip("abcde", [words, numbers, numbers, words, numbers[:, 0]]):
        assert_same(read(tmp_path / "out.h5", name), array)


@pytest.mark.parametrize("flags", [["--compress", "deflate:1"], ["--chunks", "4,50,50"]])
def test_ranks_with_different_threads_and_memory_cut_the_same_tiles(tmp_path, flags):
    array = noise((24, 300, 300))
    parts = write_blocks(tmp_path, {"x": array}, (3, 2))
    with_flags = ["sh", "-c", 'exec "$0" "$@" --threads 3 --memory 1MiB', *mpi_build()]
    merge(parts, tmp_path / "out.h5", *flags, command=mpirun(3, {1: with_flags}))
    assert_same(read(tmp_path / "out.h5", "x"), array)


def test_a_chunk_larger_than_a_batch_passes_untouched(tmp_path):
    array = noise((2, 9_000_001))
    parts = write_blocks(tmp_path, {"x": array}, (2,), chunks=(1, 9_000_001), fletcher32=True)
    assert merge(parts, tmp_path / "out.h5", command=mpirun(2))["raw_chunks"] == 2
    assert_same(read(tmp_path / "out.h5", "x"), array)


@pytest.mark.parametrize("cell", [(0, 0, 0), (11, 0, 0), (23, 299, 299)])
def test_the_ranks_together_verify_every_cell(tmp_path, cell):
    parts = write_blocks(tmp_path, {"x": np.zeros((24, 300, 300), "u2")}, (2, 2))
    merge(parts, tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5", "r+") as file:
        file["x"][cell] = 1
    [message] = errors(run("verify", tmp_path / "out.h5", *parts, command=mpirun(3), code=MISMATCH))
    assert f"/x{list(cell)} is 1" in message


@pytest.mark.parametrize(("dumps", "phase"), [(3, "scan"), (9, "sets")])
def test_a_run_is_shared_by_tiles_or_by_sets_and_a_bad_set_stops_no_other(tmp_path, dumps, phase):
    bad = write_run(tmp_path, dumps)[1]
    bad[3].write_bytes(bad[3].read_bytes()[:1000])
    done = run("merge", tmp_path, "--delete-inputs", "--json", command=mpirun(3), code=INCOMPLETE)
    [message] = errors(done)
    assert bad[3].name in message
    document, good = json.loads(done.stdout), [step for step in range(dumps) if step != 1]
    assert [set["status"] for set in document["sets"]] == ["merged", "failed", *["merged"] * (dumps - 2)]
    assert all(phase in rank["phases"] for rank in document["ranks"])
    for step in good:
        assert_same(read(tmp_path / f"{step}.h5", "x"), SMALL + step)
        assert done.stderr.count(f"/{step}.h5: merged") == 1
    assert set(tmp_path.iterdir()) == {*bad, tmp_path / "h5stitch-undo", *(tmp_path / f"{step}.h5" for step in good)}


@pytest.mark.parametrize("dumps", [1, 4])
def test_an_output_that_is_not_the_same_file_on_every_rank_is_refused(tmp_path, dumps):
    write_run(tmp_path / "run", dumps)
    nodes = {rank: tmp_path / f"node{rank}" for rank in range(2)}
    for node in nodes.values():
        node.mkdir()
    before = snapshot(tmp_path)
    where = ["-o", "out.h5"] if dumps == 1 else ["--output-dir", "merged"]
    command = mpirun(2, {rank: in_folder(node) for rank, node in nodes.items()})
    [message] = errors(run("merge", tmp_path / "run", *where, "--delete-inputs", command=command, code=OUTPUT))
    assert f"not the same file for rank 1 ({socket.gethostname()}) as for rank 0" in message
    assert snapshot(tmp_path) == before


def test_refusals_dry_runs_and_reruns_go_as_in_one_process(tmp_path):
    def history(folder, command):
        dumps = write_run(folder, 3)
        dumps[1][2].unlink()
        with h5py.File(dumps[2][3], "r+") as part:
            part.attrs["global_shape"] = [9, 6]
        for flags in [["--dry-run"], [], ["--allow-missing"], ["--compress", "deflate"], ["--delete-inputs"], []]:
            document = json.loads(run("merge", ".", "--json", *flags, command=command, cwd=folder, code=None).stdout)
            sets = [{**outcome, "seconds": 0, "undo_bytes": 0} for outcome in document["sets"]]
            yield document["exit_code"], sets, sorted(path.name for path in folder.iterdir())

    assert list(history(tmp_path / "shared", mpirun(3))) == list(history(tmp_path / "serial", COMMAND))


def test_inspect_runs_once(tmp_path):
    write_run(tmp_path, 1)
    assert run("inspect", tmp_path, command=mpirun(3)).stdout == run("inspect", tmp_path).stdout != ""


def test_ranks_with_different_options_are_refused(tmp_path):
    parts = write_blocks(tmp_path, {"x": SMALL, "y": SMALL}, (2,))
    other = ["sh", "-c", 'exec "$0" "$@" --exclude x', *mpi_build()]
    assert "rank 1 was given other" in refused(parts, tmp_path / "out.h5", USAGE, command=mpirun(2, {1: other}))


@pytest.mark.parametrize("flags", [["--no-such-flag"], ["--threads", "0"], ["--timeout", "0"]])
def test_wrong_usage_is_reported_once(tmp_path, flags):
    assert len(errors(run("merge", tmp_path, *flags, command=mpirun(3), code=USAGE))) == 1


def test_the_serial_build_started_several_times_does_nothing_and_says_why(tmp_path):
    parts = write_blocks(tmp_path, {"x": SMALL}, (2, 2))
    message = refused(parts, tmp_path / "out.h5", USAGE, "--delete-inputs", command=mpirun(3, command=COMMAND))
    assert message.count("started 3 times, but this build has no MPI") == 1


def test_the_serial_build_works_for_a_program_that_is_one_of_several_ranks(tmp_path):
    parts = write_blocks(tmp_path, {"x": SMALL}, (2, 2))
    script = ["sh", "-c", '"$0" "$@"; exit $?', *COMMAND]
    merge(parts, tmp_path / "out.h5", command=mpirun(2, {1: script}, command=["true"]))
    assert_same(read(tmp_path / "out.h5", "x"), SMALL)


@pytest.mark.parametrize("build", [lambda: COMMAND, mpi_build])
def test_copies_with_work_of_their_own_work_alone_if_told_to(tmp_path, build):
    write_run(tmp_path, 2)
    shards = {rank: ["sh", "-c", f'exec "$0" "$@" --shard {rank}/2', *build()] for rank in range(2)}
    run("merge", tmp_path, "--no-mpi", command=mpirun(2, shards, command=build()))
    for step in range(2):
        assert_same(read(tmp_path / f"{step}.h5", "x"), SMALL + step)


@pytest.mark.parametrize("build", [lambda: COMMAND, mpi_build])
def test_a_slurm_batch_script_is_not_a_launcher(tmp_path, build):
    batch = {**os.environ, "SLURM_PROCID": "0", "SLURM_NTASKS": "64"}
    merge(write_blocks(tmp_path, {"x": SMALL}, (2,)), tmp_path / "out.h5", command=build(), env=batch)
    assert_same(read(tmp_path / "out.h5", "x"), SMALL)


def test_a_launcher_of_another_mpi_is_noticed(tmp_path):
    parts = write_blocks(tmp_path, {"x": SMALL}, (2,))
    command = ["env", *SETTINGS, "MV2_COMM_WORLD_RANK=0", "MV2_COMM_WORLD_SIZE=4", *mpi_build()]
    assert "started 4 times, but MPI sees only one rank" in refused(parts, tmp_path / "out.h5", USAGE, command=command)


@pytest.mark.parametrize("ranks", [2, 7])
def test_the_ranks_share_one_undo_record(tmp_path, ranks):
    parts = write_blocks(tmp_path, {"x": noise((60, 70), "f8")}, (2, 3))
    before = [part.read_bytes() for part in parts]
    for _ in range(2):
        run("merge", tmp_path, "--delete-inputs", command=mpirun(ranks))
        assert [path.suffix for path in sorted(snapshot(tmp_path)) if path.suffix != ".restored"] == [".h5", ".undo"]
        run("restore", tmp_path, command=mpirun(ranks))
        assert [part.read_bytes() for part in parts] == before
