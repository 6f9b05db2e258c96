"""Cells that no part wrote take no space in the output, and read as they do in the parts."""

import h5py
import numpy as np
import pytest
from support import assert_same, merge, placed, read, write_parts

SIDE = 1024
CORNERS = 16 * np.random.default_rng(0).integers(0, SIDE // 16, (40, 2))


def scattered(file, rank, rows=SIDE, **storage):
    dataset = file.create_dataset("x", (rows, SIDE), "f4", chunks=(16, 16), **storage)
    for row, column in CORNERS:
        dataset[row : row + 16, column : column + 16] = np.random.default_rng(rank).random((16, 16))
    return dataset


def assert_small_and_equal(parts, output, expected):
    assert output.stat().st_size < 4 * sum(part.stat().st_size for part in parts)
    assert_same(read(output, "x"), expected)


@pytest.mark.parametrize(
    "flags", ["", "--compress none", "--compress deflate", "--chunks 300,700", "--through-libhdf5"]
)
@pytest.mark.parametrize("rows", [SIDE, SIDE + 5])
@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}, {"fillvalue": 7, "fill_time": "never"}])
def test_scattered_chunks(tmp_path, flags, rows, storage):
    parts = write_parts(tmp_path, 2, lambda file, rank: placed(scattered(file, rank, rows, **storage), rank * rows, 0))
    merge(parts, tmp_path / "out.h5", *flags.split())
    assert_small_and_equal(parts, tmp_path / "out.h5", np.concatenate([read(part, "x") for part in parts]))


@pytest.mark.parametrize("rows", [SIDE, SIDE + 5])
def test_scattered_chunks_that_libhdf5_cannot_list(tmp_path, rows):
    def write(file, rank):
        placed(scattered(file, rank, rows, maxshape=(rows, None)), rank * rows, 0)

    parts = write_parts(tmp_path, 2, write, libver="latest")
    merge(parts, tmp_path / "out.h5")
    assert_small_and_equal(parts, tmp_path / "out.h5", np.concatenate([read(part, "x") for part in parts]))


def test_scattered_chunks_kept_by_rank(tmp_path):
    def write(file, rank):
        scattered(file, rank)
        placed(file.create_dataset("y", data=[rank]), rank)

    parts = write_parts(tmp_path, 2, write)
    merge(parts, tmp_path / "out.h5", "--per-rank", "/x")
    assert_small_and_equal(parts, tmp_path / "out.h5", np.stack([read(part, "x") for part in parts]))


@pytest.mark.parametrize("fill_of_the_first", [3, 4])
def test_contiguous_pieces_that_most_ranks_never_wrote(tmp_path, fill_of_the_first):
    def write(file, rank):
        dataset = file.create_dataset("x", (SIDE, 32), "f4", fillvalue=3 if rank else fill_of_the_first)
        placed(dataset, 0, 32 * rank)
        if rank == 5:
            dataset[...] = np.random.default_rng(0).random(dataset.shape)

    parts = write_parts(tmp_path, 16, write)
    merge(parts, tmp_path / "out.h5")
    assert_small_and_equal(parts, tmp_path / "out.h5", np.hstack([read(part, "x") for part in parts]))


@pytest.mark.parametrize("storage", [{}, {"chunks": (2, 2)}, {"chunks": (3, 4), "compression": "gzip"}])
@pytest.mark.parametrize("never", [(0, 1, 3), (0,), (3,)])
def test_the_fill_time_never_in_all_or_some_parts(tmp_path, storage, never):
    def write(file, rank):
        fill_time = "never" if rank in never else "ifset"
        dataset = placed(
            file.create_dataset("x", (4, 8), "f8", fillvalue=7, fill_time=fill_time, **storage), 4 * rank, 0
        )
        if rank == 1:
            dataset[:2, :3] = 1

    parts = write_parts(tmp_path, 4, write)
    expected = np.concatenate([read(part, "x") for part in parts])
    expected[8:12] = 7
    merge(parts[:2] + parts[3:], tmp_path / "out.h5", "--allow-missing")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert merged["x"].fillvalue == 7
        assert_same(merged["x"][()], expected)
