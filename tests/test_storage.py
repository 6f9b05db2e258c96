"""However a part stores its cells, the output holds them."""

import fcntl
import itertools
import os
import resource
import signal
import struct

import h5py
import numpy as np
import pytest
from faults import traced
from support import INCOMPLETE, MISMATCH, assert_same, merge, placed, read, refused, run, write_blocks, write_parts

WHOLE = np.arange(4 * 6 * 10, dtype="<f4").reshape(24, 10)


def piece(rank):
    return WHOLE[6 * rank :][:6]


def compact(file, rank):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_layout(h5py.h5d.COMPACT)
    h5py.h5d.create(file.id, b"x", h5py.h5t.IEEE_F32LE, h5py.h5s.create_simple((6, 10)), properties)
    file["x"][...] = piece(rank)
    return placed(file["x"], 6 * rank, 0)


def external(file, rank):
    raw = f"{file.filename}.raw"
    with open(raw, "wb") as stream:
        stream.write(b"head" + piece(rank).tobytes())
    return placed(file.create_dataset("x", (6, 10), "<f4", external=[(os.path.basename(raw), 4, 240)]), 6 * rank, 0)


def virtual(file, rank):
    with h5py.File(f"{file.filename}.source", "w") as source:
        source["data"] = piece(rank)
    layout = h5py.VirtualLayout((6, 10), "<f4")
    layout[...] = h5py.VirtualSource(os.path.basename(file.filename) + ".source", "data", (6, 10))
    return placed(file.create_virtual_dataset("x", layout), 6 * rank, 0)


def chunked(file, rank):
    return placed(file.create_dataset("x", data=piece(rank), chunks=(4, 3), compression="gzip"), 6 * rank, 0)


def test_each_part_may_be_stored_in_its_own_way(tmp_path):
    parts = write_parts(tmp_path, 4, lambda file, rank: [compact, external, virtual, chunked][rank](file, rank))
    merge(parts, tmp_path / "out.h5")
    for source in [*tmp_path.glob("dump*")]:
        source.unlink()
    assert_same(read(tmp_path / "out.h5", "x"), WHOLE)


@pytest.mark.parametrize(("write", "suffix"), [(virtual, "source"), (external, "raw")])
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 100)])
def test_a_source_that_cannot_be_read_is_an_error_and_not_fill(tmp_path, write, suffix, damage):
    parts = write_parts(tmp_path, 4, write)
    damage(f"{parts[2]}.{suffix}")
    assert f"dump.h5.2.{suffix}" in refused(parts, tmp_path / "out.h5", INCOMPLETE)


@pytest.mark.parametrize("length", [None, 3])
def test_a_virtual_source_that_lacks_its_cells_is_an_error(tmp_path, length):
    parts = write_parts(tmp_path, 4, virtual)
    with h5py.File(f"{parts[1]}.source", "w") as source:
        source["data" if length else "other"] = piece(1)[:length]
    assert "dump.h5.1.source" in refused(parts, tmp_path / "out.h5", INCOMPLETE)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("limits", [(None, 10), (6, None), (None, None)])
def test_unlimited_axes_stay_unlimited_and_their_chunks_in_place(tmp_path, libver, limits):
    parts = write_blocks(tmp_path, {"x": WHOLE}, [4], libver=libver, chunks=(2, 5), maxshape=limits, compression="gzip")
    assert merge(parts, tmp_path / "out.h5")["raw_chunks"] == 24
    with h5py.File(tmp_path / "out.h5") as merged:
        assert merged["x"].maxshape == tuple(limit and length for limit, length in zip(limits, WHOLE.shape))
        assert_same(merged["x"][()], WHOLE)


def test_a_user_block_is_kept_and_moves_no_address(tmp_path):
    def write(file, rank):
        placed(file.create_dataset("plain", data=piece(rank)), 6 * rank, 0)
        placed(file.create_dataset("unwritten", (6, 10), "<f4", fillvalue=7), 6 * rank, 0)
        chunked(file, rank)

    parts = write_parts(tmp_path, 4, write, userblock_size=512)
    for part in parts:
        with open(part, "r+b") as stream:
            stream.write(b"#!/bin/viewer\n")
    merge(parts, tmp_path / "out.h5")
    assert (tmp_path / "out.h5").read_bytes()[:512] == parts[0].read_bytes()[:512]
    for name, expected in [("plain", WHOLE), ("x", WHOLE), ("unwritten", np.full_like(WHOLE, 7))]:
        assert_same(read(tmp_path / "out.h5", name), expected)


@pytest.mark.parametrize("storage", [{}, {"chunks": (2, 5)}, {"chunks": (4, 4), "compression": "gzip"}])
def test_unwritten_cells_read_as_their_own_part_s_fill_value(tmp_path, storage):
    def write(file, rank):
        dataset = placed(file.create_dataset("x", (6, 10), "<f4", fillvalue=-1 - rank // 2, **storage), 6 * rank, 0)
        if rank % 2:
            dataset[:2] = piece(rank)[:2]

    parts = write_parts(tmp_path, 4, write)
    merge(parts, tmp_path / "out.h5")
    assert_same(read(tmp_path / "out.h5", "x"), np.concatenate([read(part, "x") for part in parts]))


def test_a_sparse_dataset_of_over_2_to_the_32_cells_stays_sparse(tmp_path):
    length = 3 << 30

    def write(file, rank):
        dataset = file.create_dataset("x", (length,), "u1", chunks=(1 << 20,), compression="gzip", fillvalue=9)
        placed(dataset, rank * length)[-3:] = rank + 1

    merge(write_parts(tmp_path, 2, write), tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert merged["x"].id.get_num_chunks() == 2
        assert merged["x"][length - 4 : length + 1].tolist() == [9, 1, 1, 1, 9]
        assert merged["x"][-4:].tolist() == [9, 2, 2, 2]


@pytest.mark.parametrize("chunks", ["auto", "300,700"])
def test_only_the_written_chunks_of_a_vast_dataset_are_visited(tmp_path, chunks):
    side, cells = 1 << 22, [(2, 2), (511, 512), (70_000, 3), (-3, -3)]

    def write(file, rank):
        dataset = placed(file.create_dataset("x", (side, side), "f4", chunks=(512, 512), fillvalue=9), 0, 0)
        dataset.attrs.update(global_offset=[0, rank * (side - 4)], ghost=2)
        for cell in [*cells, (0, 0)]:
            dataset[cell] = rank + 1

    parts = write_parts(tmp_path, 2, write)
    merge(parts, tmp_path / "out.h5", "--chunks", chunks)
    with h5py.File(tmp_path / "out.h5", "a") as merged:
        assert merged["x"].id.get_num_chunks() < 60
        for rank, (row, column) in itertools.product(range(2), cells):
            at = (row % side - 2, column % side - 2 + rank * (side - 4))
            assert merged["x"][at] == rank + 1 and merged["x"][abs(at[0] - 1), at[1]] == 9
        merged["x"][900_000, 5_000_000] = 0
    assert "/x[900000, 5000000]" in run("verify", tmp_path / "out.h5", *parts, code=MISMATCH).stderr


def test_a_sparse_dataset_keeps_the_cells_of_other_fill_values(tmp_path):
    def write(file, rank):
        length, storage = [(1 << 26, {"chunks": (1 << 18,)}), (1 << 20, {"chunks": (1 << 18,)}), (10, {})][rank]
        dataset = file.create_dataset("x", (length,), "f4", fillvalue=[9, 8, 9][rank], **storage)
        placed(dataset, [(1 << 20) + 10, 0, 1 << 20][rank])[-1] = rank

    merge(write_parts(tmp_path, 3, write), tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert merged["x"][[0, (1 << 20) - 1, 1 << 20, (1 << 20) + 9]].tolist() == [8, 1, 9, 2]
        assert merged["x"][-2:].tolist() == [9, 0]


def test_a_contiguous_output_of_over_4_gib(tmp_path):
    rows = (1 << 11) + 1

    def write(file, rank):
        dataset = file.create_dataset("x", (rows, 1 << 20), "u1", fill_time="never")
        placed(dataset, rank * rows, 0)[-1, -2:] = rank + 1

    try:
        run("merge", *write_parts(tmp_path, 2, write), "-o", tmp_path / "out.h5", "--no-sync")
        assert (tmp_path / "out.h5").stat().st_size > 1 << 32
        with h5py.File(tmp_path / "out.h5") as merged:
            assert merged["x"][rows - 1 :: rows, -3:].tolist() == [[0, 1, 1], [0, 2, 2]]
    finally:
        (tmp_path / "out.h5").unlink(missing_ok=True)


def test_a_lock_on_a_part_does_not_matter(tmp_path):
    parts = write_blocks(tmp_path, {"x": WHOLE}, [2])
    with open(parts[1]) as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        merge(parts, tmp_path / "out.h5", env=os.environ | {"HDF5_USE_FILE_LOCKING": "TRUE"})
    assert_same(read(tmp_path / "out.h5", "x"), WHOLE)


def patch(part, sound, damaged):
    contents = part.read_bytes()
    assert contents.count(sound) == 1
    part.write_bytes(contents.replace(sound, damaged))


@pytest.mark.parametrize("length", [10, 20_000])
def test_zeros_in_a_heap_of_strings_are_an_error_and_not_a_hang(tmp_path, length):
    def write(file, rank):
        placed(file.create_dataset("x", data=["a" * 24, "b" * length, "lastword"]), 3 * rank)

    parts = write_parts(tmp_path, 2, write)
    contents = parts[1].read_bytes()
    patch(parts[1], contents[contents.index(b"lastword") - 16 :][:24], bytes(24))
    message = refused(parts, tmp_path / "out.h5", INCOMPLETE)
    assert "dump.h5.1" in message and "variable-length data is damaged" in message


def test_a_damaged_index_of_chunks_is_an_error_and_not_fill(tmp_path):
    parts = write_blocks(tmp_path, {"x": WHOLE}, [2], chunks=(6, 5))
    # A key of the B-tree: the chunk's size, its filter mask and its start.
    patch(parts[1], struct.pack("<IIQQ", 120, 0, 6, 5), struct.pack("<IIQQ", 120, 0, 6, 0))
    assert "index of chunks is damaged" in refused(parts, tmp_path / "out.h5", INCOMPLETE)


def test_cells_whose_stored_size_is_damaged_do_not_pass_for_unwritten(tmp_path):
    parts = write_blocks(tmp_path, {"x": WHOLE}, [2])
    with h5py.File(parts[1]) as part:
        offset = part["x"].id.get_offset()
    patch(parts[1], struct.pack("<QQ", offset, 480), struct.pack("<QQ", offset, 0))
    merge(parts, tmp_path / "out.h5")
    assert_same(read(tmp_path / "out.h5", "x"), WHOLE)


def test_another_run_s_external_file_is_not_taken_from_the_working_folder(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        parts = write_parts(tmp_path / name, 4, external)
    os.truncate(f"{parts[1]}.raw", 100)
    assert "cut short" in refused(parts, tmp_path / "out.h5", INCOMPLETE, cwd=tmp_path / "a")


def test_a_virtual_source_is_not_taken_from_another_run(tmp_path):
    for folder in "run", "other":
        (tmp_path / folder).mkdir()
    for rank in range(2):
        with h5py.File(tmp_path / f"other/raw{rank}.h5", "w") as raw:
            raw["x"] = [2.0 * rank, 2 * rank + 1]
        layout = h5py.VirtualLayout((2,), "f8")
        layout[:] = h5py.VirtualSource(f"raw{rank}.h5", "x", (2,))
        with h5py.File(tmp_path / f"run/x.h5.{rank}", "w") as part:
            part.create_virtual_dataset("x", layout).attrs["concat_axis"] = 0
    assert "raw0.h5" in run("merge", "../run", cwd=tmp_path / "other", code=INCOMPLETE).stderr
    for rank in range(2):
        (tmp_path / f"other/raw{rank}.h5").rename(tmp_path / f"raw{rank}.h5")
    run("merge", "run", cwd=tmp_path)
    assert read(tmp_path / "run/x.h5", "x").tolist() == [0, 1, 2, 3]


def test_a_lease_on_a_part_is_waited_for(tmp_path):
    parts = write_blocks(tmp_path, {"x": WHOLE}, [2])
    with open(parts[1], "r+b") as held:
        previous = signal.signal(signal.SIGIO, lambda *_: held.close())
        try:
            fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            merge(parts, tmp_path / "out.h5")
            assert held.closed
        finally:
            signal.signal(signal.SIGIO, previous)
    assert_same(read(tmp_path / "out.h5", "x"), WHOLE)


def test_more_virtual_sources_than_descriptors(tmp_path):
    whole = np.arange(400).reshape(100, 4)

    def write(file, rank):
        layout = h5py.VirtualLayout((50, 4), whole.dtype)
        for row in range(50 * rank, 50 * rank + 50):
            with h5py.File(tmp_path / f"{row}.source", "w") as source:
                source["data"] = whole[row]
            layout[row % 50] = h5py.VirtualSource(f"{row}.source", "data", (4,))
        placed(file.create_virtual_dataset("x", layout), 50 * rank, 0)

    parts = write_parts(tmp_path, 2, write)
    merge(parts, tmp_path / "out.h5", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32)))
    assert_same(read(tmp_path / "out.h5", "x"), whole)


def test_a_virtual_source_that_fails_after_the_scan_is_an_error_and_not_fill(tmp_path):
    parts, log = write_parts(tmp_path, 2, virtual), tmp_path / "log"
    failing = traced(log, "openat", "error=EIO:when=2+", f"{parts[1]}.source")
    done = run("merge", *parts, "-o", tmp_path / "out.h5", "--threads", 1, command=failing, code=INCOMPLETE)
    assert "dump.h5.1.source cannot be read: Input/output error" in done.stderr
