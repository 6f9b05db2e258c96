"""Rows that are placed by id, in numbers beyond one block of the index and one tile."""

import numpy as np
from support import INCONSISTENT, assert_same, merge, read, refused, write_parts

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
