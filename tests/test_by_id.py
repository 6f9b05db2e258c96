"""Rows that are placed by id, in numbers beyond one block of the index and one tile."""

import numpy as np
import pytest
from support import COMMAND, INCONSISTENT, assert_same, merge, read, refused, run, write_parts

IDS = np.arange(-30_000, 30_000) * 3


def write_mesh(folder, held, change=0):
    def write(file, rank):
        file["ids"] = held[rank]
        values = held[rank][:, None] + np.arange(4.0)
        values[-1, 2] += change * rank
        file.create_dataset("x", data=values).attrs["global_ids"] = "ids"

    return write_parts(folder, len(held), write)


def test_ordered_scattered_and_repeated_ids(tmp_path):
    scattered = np.random.default_rng(0).permutation(IDS[20_000:])
    held = [scattered[:25_000], IDS[:20_100][::-1], np.concatenate([scattered[24_000:], scattered[-5:]])]
    merge(write_mesh(tmp_path, held), tmp_path / "out.h5", "--memory", "1MiB")
    assert_same(read(tmp_path / "out.h5", "ids"), IDS)
    assert_same(read(tmp_path / "out.h5", "x"), IDS[:, None] + np.arange(4.0))


def test_one_part_with_many_batches_of_rows(tmp_path):
    ids = np.random.default_rng(0).permutation(200_000)
    merge(write_mesh(tmp_path, [ids[:7], ids]), tmp_path / "out.h5")
    assert_same(read(tmp_path / "out.h5", "x"), np.arange(200_000)[:, None] + np.arange(4.0))


def test_copies_that_differ_are_named_with_their_id(tmp_path):
    message = refused(write_mesh(tmp_path, [IDS[:9], IDS[8:20][::-1]], change=1), tmp_path / "out.h5", INCONSISTENT)
    assert all(text in message for text in ["/x[8, 2]", "dump.h5.0", "dump.h5.1", f"the id {IDS[8]}"])


def write_scattered(folder, rows, columns, change=0):
    """Five parts with shuffled ids, of which neighbours share a hundred."""
    ids = np.random.default_rng(1).permutation(rows)

    def write(file, rank):
        held = ids[rank * rows // 5 : (rank + 1) * rows // 5 + 100]
        file.attrs["global_ids"] = "ids"
        file.create_dataset("ids", data=held, compression="gzip")
        for name, values in columns.items():
            file[name] = values[held]
        if change and rank == 3:
            file["x"][7] += change

    return write_parts(folder, 5, write), ids


@pytest.mark.parametrize("threads", [1, 3])
def test_scattered_ids_beyond_the_memory_are_sorted_through_a_file(tmp_path, threads):
    numbers = np.arange(150_000)
    columns = {
        "x": numbers[:, None] + np.arange(3.0),
        "flag": numbers.astype("u1"),
        "name": numbers.astype("S").astype(object),
    }
    parts, _ = write_scattered(tmp_path, len(numbers), columns)
    merge(parts, tmp_path / "out.h5", "--memory", "1MiB", "--threads", threads)
    for name, values in {**columns, "ids": numbers}.items():
        assert read(tmp_path / "out.h5", name).tolist() == values.tolist()
    assert sorted(tmp_path.iterdir()) == [*parts, tmp_path / "out.h5"]


def test_the_parts_are_read_once_however_small_the_memory(tmp_path):
    parts, _ = write_scattered(tmp_path, 1_000_000, {"x": np.arange(1e6)})
    # A process counts the bytes that its finished children have read with its own.
    script = '"$@" && grep rchar /proc/$$/io'
    line = ["merge", *parts, "-o", tmp_path / "out.h5", "--no-sync", "--verify", "--memory", "2MiB"]
    bytes_read = int(run(*line, command=["sh", "-c", script, "sh", *COMMAND]).stdout.split()[-1])
    assert bytes_read < 6 * 16_000_000


def test_copies_that_differ_are_named_when_rows_are_sorted(tmp_path):
    parts, ids = write_scattered(tmp_path, 100_000, {"x": np.arange(1e5)}, change=1)
    message = refused(parts, tmp_path / "out.h5", INCONSISTENT, "--memory", "1MiB")
    assert all(text in message for text in ["dump.h5.2", "dump.h5.3", f"the id {ids[60_007]}"])
