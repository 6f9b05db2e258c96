"""Variable-length strings in bulk, whose heaps h5stitch reads and writes itself."""

import h5py
import netCDF4
import numpy as np
import pytest
from support import INCOMPLETE, assert_no_h5diff, merge, read, refused, write_parts

TEXT = h5py.string_dtype()


def words(count, seed=0):
    """Of all lengths around the padding, some empty, and a few larger than a heap."""
    lengths = np.random.default_rng(seed).choice([*range(40), 5000, 70_000], count, p=[0.0249] * 40 + [0.003, 0.001])
    return np.array([f"{row}é".encode() + b"x" * n if n else b"" for row, n in enumerate(lengths)], object)


def write_rows(folder, array, ranks=2, file_options=None, **storage):
    def write(part, rank):
        part.create_dataset("x", data=np.split(array, ranks)[rank], dtype=TEXT, **storage).attrs["concat_axis"] = 0

    return write_parts(folder, ranks, write, **file_options or {})


@pytest.mark.parametrize("file_options", [{}, {"userblock_size": 1024}, {"libver": "latest"}])
@pytest.mark.parametrize(
    "storage", [{}, {"chunks": (700,)}, {"chunks": (1000,), "compression": "gzip"}, {"fillvalue": b"none"}]
)
def test_strings_arrive_whatever_their_storage(tmp_path, file_options, storage):
    array = words(6000)
    merge(write_rows(tmp_path, array, 2, file_options, **storage), tmp_path / "out.h5")
    assert list(read(tmp_path / "out.h5", "x")) == list(array)


@pytest.mark.parametrize("count", [254, 256, 4094, 4096, 4200, 4352, 70_000])
def test_empty_strings_around_the_smallest_and_the_largest_heap(tmp_path, count):
    merge(write_rows(tmp_path, np.full(count, b"", object)), tmp_path / "out.h5", "--threads", 1)
    assert list(read(tmp_path / "out.h5", "x")) == [b""] * count


def test_columns_gaps_and_overwritten_strings_give_what_libhdf5_gives(tmp_path):
    def write(part, rank):
        table = part.create_dataset("x", (900, 5), TEXT)
        table.attrs["concat_axis"] = 0
        for seed, column in enumerate([3, 0, 4, 0]):
            table[seed::2, column] = words(900, seed + rank)[seed::2]

    parts = write_parts(tmp_path, 3, write)
    merge(parts, tmp_path / "ours.h5")
    merge(parts, tmp_path / "library.h5", "--through-libhdf5")
    assert_no_h5diff(tmp_path / "library.h5", tmp_path / "ours.h5", "x")
    assert read(tmp_path / "ours.h5", "x").tolist() == [row for part in parts for row in read(part, "x").tolist()]
    assert (tmp_path / "ours.h5").stat().st_size < 1.05 * (tmp_path / "library.h5").stat().st_size


def test_other_programs_can_read_and_change_the_merged_strings(tmp_path):
    array = words(4000)
    merge(write_rows(tmp_path, array), tmp_path / "out.h5")
    with netCDF4.Dataset(tmp_path / "out.h5") as file:
        assert [text.encode() for text in file["x"][:]] == list(array)
    array[:3000], array[3001::2] = words(3000, 1), b"changed"
    with h5py.File(tmp_path / "out.h5", "r+") as file:
        file["x"][:3000], file["x"][3001::2] = array[:3000], array[3001::2]
    assert list(read(tmp_path / "out.h5", "x")) == list(array)


def test_parts_with_short_addresses(tmp_path):
    array, parts = words(2000), [tmp_path / f"dump.h5.{rank}" for rank in range(2)]
    creation = h5py.h5p.create(h5py.h5p.FILE_CREATE)
    creation.set_sizes(4, 4)
    for rank, path in enumerate(parts):
        with h5py.File(h5py.h5f.create(bytes(path), fcpl=creation)) as part:
            part.attrs.update(rank=rank, nranks=2)
            part.create_dataset("x", data=np.split(array, 2)[rank], dtype=TEXT).attrs["concat_axis"] = 0
    merge(parts, tmp_path / "out.h5")
    assert list(read(tmp_path / "out.h5", "x")) == list(array)


@pytest.mark.parametrize(
    ("where", "offset", "damage"),
    [
        ("heap", 0, b"LOST"),
        ("heap", 8, b"\xff" * 7),
        ("heap", 16, bytes(1000)),
        ("heap", 24, b"\xff" * 3),
        ("descriptor", 4, b"\xff" * 7),
        ("descriptor", 12, b"\xff" * 4),
    ],
)
def test_a_damaged_heap_or_descriptor_is_refused(tmp_path, where, offset, damage):
    parts = write_rows(tmp_path, words(2000))
    with h5py.File(parts[1]) as part:
        descriptor = part["x"].id.get_offset()
    content = bytearray(parts[1].read_bytes())
    heap = int.from_bytes(content[descriptor + 4 : descriptor + 12], "little")
    start = offset + (heap if where == "heap" else descriptor)
    content[start : start + len(damage)] = damage
    parts[1].write_bytes(content)
    assert parts[1].name in refused(parts, tmp_path / "out.h5", INCOMPLETE)
