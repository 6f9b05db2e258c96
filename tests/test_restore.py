"""Parts that were deleted come back, or there is an error and nothing is left behind."""

import os
import resource
import shutil
import subprocess
import zlib

import h5py
import netCDF4
import numpy as np
import pytest
from dumps import Dump, document, names, statuses, unchanged_by
from support import (
    INCOMPLETE,
    INCONSISTENT,
    MISMATCH,
    OUTPUT,
    ROOT,
    TESTDATA,
    UNDO,
    USAGE,
    assert_same,
    grid,
    run,
    tool,
    write_blocks,
    write_parts,
)

DELETE = ["--delete-inputs", "--finished"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "run").mkdir()
    return tmp_path / "run"


@pytest.fixture
def deleted(folder):
    dump = Dump(folder)
    run("merge", folder, *DELETE)
    return dump


def noise(*shape, dtype="f8", seed=0):
    return np.random.default_rng(seed).random(shape).astype(dtype)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and UNDO not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in files}


def records(folder):
    return sorted(folder.rglob("*.undo"))


def assert_same_values(expected, actual):
    with h5py.File(expected) as want, h5py.File(actual) as got:
        is_old_format = want.id.get_create_plist().get_version()[0] < 3
        want.visititems(lambda name, item: assert_same(got[name][()], item[()]) if hasattr(item, "shape") else None)
    # The installed h5diff may be older than h5py's latest format.
    if is_old_format:
        assert subprocess.run([tool("h5diff"), expected, actual]).returncode == 0


def round_trip(folder, *flags, exact=True, restoring=(), **options):
    """Deletes the parts, and restores them in a copy of the folder. Returns the size of the record over theirs."""
    before, original = contents(folder), shutil.copytree(folder, folder.with_name("original"))
    sets = document("merge", folder, *DELETE, *flags, **options)["sets"]
    gone = before.keys() - contents(folder).keys()
    size = sum(record.stat().st_size for record in records(folder))
    assert len(gone) == sum(one["deleted"] for one in sets) > 0 and size == sum(one["undo_bytes"] for one in sets)
    moved = shutil.copytree(folder, folder.with_name("moved"))
    shutil.rmtree(folder)
    assert sum(one["restored"] for one in document("restore", moved, *restoring, **options)["sets"]) == len(gone)
    for name in gone:
        if exact:
            assert (moved / name).read_bytes() == before[name], name
        else:
            assert_same_values(original / name, moved / name)
    return size / sum(len(before[name]) for name in gone)


@pytest.mark.parametrize("sample", ["cholla", "cholla_images", "vorpal", "arepo", "dedalus3"])
def test_real_parts_come_back(folder, sample):
    shutil.copytree(TESTDATA / sample, folder, dirs_exist_ok=True)
    round_trip(folder, exact=sample != "dedalus3")


@pytest.mark.parametrize("dtype", ["<f8", ">f4"])
@pytest.mark.parametrize("flags", [[], ["--compress", "deflate:1"], ["--chunks", "7,11,13"], ["--memory", "1MiB"]])
def test_the_record_of_plain_blocks_is_small(folder, flags, dtype):
    write_blocks(folder, {"u": noise(81, 90, 101, dtype=dtype)}, (2, 2, 3))
    assert round_trip(folder, *flags, restoring=flags * ("--memory" in flags)) < 0.002


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize(
    ("chunks", "filters", "exact"),
    [
        ((32, 48), {}, True),
        ((32, 50), {"compression": "gzip", "shuffle": True}, True),
        ((32, 48), {"shuffle": True, "fletcher32": True}, True),
        ((32, 48), {"compression": "gzip", "shuffle": True, "fletcher32": True}, False),
    ],
    ids=["plain", "copied", "checksummed", "compressed anew"],
)
def test_the_record_of_chunks_is_small(folder, libver, chunks, filters, exact):
    write_blocks(folder, {"u": noise(256, 400)}, (2, 2), libver=libver, chunks=chunks, **filters)
    assert round_trip(folder, exact=exact) < 0.02


def test_chunks_that_a_filter_gave_up_on(folder):
    field = noise(200, 200)
    field[50:150] = 1
    parts = write_blocks(folder, {"u": field}, (2, 2), chunks=(30, 30), compression="lzf")
    run("merge", folder, *DELETE)
    run("restore", folder)
    for part, box in zip(parts, grid(field.shape, (2, 2))):
        with h5py.File(part) as file:
            assert_same(file["u"][()], field[box])


@pytest.mark.parametrize("odd", [0, 2])
def test_a_chunk_of_the_same_length_that_skipped_a_filter(folder, odd):
    def write(part, rank):
        part.attrs["global_offset"] = [30 * rank, 0]
        values = noise(30, 80, seed=rank)
        dataset = part.create_dataset("u", data=values, chunks=(30, 40), shuffle=True)
        if rank == odd:
            del part["u"]
            dataset = part.create_dataset("u", values.shape, "f8", chunks=(30, 40), shuffle=True)
            dataset.id.write_direct_chunk((0, 40), values[:, 40:].tobytes(), filter_mask=1)

    write_parts(folder, 3, write)
    round_trip(folder, "--chunks", "64,64", exact=False)


def test_a_part_whose_addresses_are_too_narrow_for_larger_chunks(folder):
    parts = write_blocks(folder, {"u": np.zeros((200, 100))}, (2, 1), chunks=(50, 100), compression="gzip")
    creation = h5py.h5p.create(h5py.h5p.FILE_CREATE)
    creation.set_sizes(2, 4)
    with h5py.File(h5py.h5f.create(bytes(parts[1]), fcpl=creation)) as part:
        part.attrs.update(rank=1, nranks=2, global_offset=[100, 0], global_shape=[200, 100])
        # The level that the filter states would give 80 kB, where 16 bits address 64 kB.
        dataset = part.create_dataset("u", (100, 100), "f8", chunks=(50, 100), compression="gzip", compression_opts=0)
        for row in 0, 50:
            dataset.id.write_direct_chunk((row, 0), zlib.compress(np.arange(5000.0) % 99 + row))
    before = parts[1].read_bytes()
    run("merge", folder, *DELETE, "--chunks", "64,64")
    run("restore", folder)
    assert parts[1].read_bytes() == before


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("user_block", [b"", b"u" * 512])
def test_bytes_around_the_hdf5_data_survive_recompression(folder, libver, user_block):
    field, trailer = noise(60, 70).round(2), b"appended by the job script" * 20
    parts = write_blocks(folder, {"u": field}, (2, 1), libver=libver, chunks=(16, 16), compression="gzip")
    parts[1].write_bytes(user_block + parts[1].read_bytes() + trailer)
    round_trip(folder, "--chunks", "25,25", exact=False)
    restored = (folder.with_name("moved") / parts[1].name).read_bytes()
    assert restored.startswith(user_block) and restored.endswith(trailer)


@pytest.mark.parametrize(
    ("format", "deflate", "flags"),
    [
        ("NETCDF4", False, []),
        ("NETCDF4", False, ["--format", "cdf5"]),
        ("NETCDF4_CLASSIC", True, []),
        ("NETCDF3_CLASSIC", False, []),
        ("NETCDF3_64BIT_OFFSET", False, ["--format", "netcdf4", "--compress", "deflate:1"]),
    ],
)
def test_netcdf_tiles(folder, format, deflate, flags):
    field, boxes = noise(3, 4, 121, 163, dtype="f4"), grid((121, 163), (2, 3))
    for rank, box in enumerate(boxes):
        with netCDF4.Dataset(folder / f"ocean.nc.{rank:04}", "w", format=format) as tile:
            tile.NumFilesInSet = np.int32(len(boxes))
            tile.createDimension("time", None)
            tile.createDimension("z", 4)
            for name, span, total in zip("yx", box, field.shape[2:]):
                tile.createDimension(name, span.stop - span.start)
                axis = tile.createVariable(name, "f8", (name,))
                axis.domain_decomposition = np.array([1, total, span.start + 1, span.stop], "i4")
                axis[:] = np.arange(span.start, span.stop)
            for name in "uv":
                tile.createVariable(name, "f4", ("time", "z", "y", "x"), zlib=deflate)[:] = field[(..., *box)]
    assert round_trip(folder, *flags, exact=not deflate) < 0.01
    for rank, box in enumerate(boxes):
        with netCDF4.Dataset(folder.with_name("moved") / f"ocean.nc.{rank:04}") as tile:
            assert_same(tile["v"][:], field[(..., *box)])


@pytest.mark.parametrize("storage", [{}, {"chunks": (1000, 3)}, {"chunks": (1000, 8), "compression": "gzip"}])
def test_rows_by_id_cost_only_their_order(folder, storage):
    values, owned = noise(20_000, 8), np.array_split(np.random.default_rng(1).permutation(20_000), 4)

    def write(part, rank):
        part.attrs["global_ids"] = "id"
        part["id"] = ids = np.concatenate([owned[rank], owned[rank - 1][:30]])
        part.create_dataset("x", data=values[ids], **storage)

    write_parts(folder, 4, write)
    assert round_trip(folder, exact="compression" not in storage) < 0.06


def test_what_the_merge_drops_comes_back(folder):
    """Ghost cells that differ from their owners, text by rank, strings, and bytes behind the end of HDF5's file."""

    def write(part, rank):
        part.attrs.update(global_shape=[60, 40], global_offset=[20 * rank, 0], ghost=2, host=f"node{rank}")
        part["u"] = noise(24, 44, seed=rank)
        part["log"] = [f"line {rank}", "end"]
        part["cost"] = noise(50, seed=rank)

    for part in write_parts(folder, 3, write, userblock_size=512):
        part.write_bytes(part.read_bytes() + b"a trailer")
    round_trip(folder, "--concat", "log", "--per-rank", "cost")


@pytest.mark.parametrize("seed", range(12))
def test_random_blocks(folder, seed):
    draw = np.random.default_rng(seed)
    shape = tuple(draw.integers(12, 40, draw.integers(1, 5)).tolist())
    ranks = (2, *draw.integers(1, 4, draw.integers(len(shape))).tolist())
    storage = {"chunks": tuple(draw.integers(2, 5, len(shape)).tolist())} if seed % 2 and len(shape) < 4 else {}
    write_blocks(folder, {"u": noise(*shape), "v": noise(*shape, dtype=">f4")}, ranks, **storage)
    round_trip(folder, "--threads", draw.integers(1, 5), restoring=["--memory", f"{draw.integers(1, 64)}MiB"])


def test_32_file_descriptors(folder):
    write_blocks(folder, {"u": noise(60, 900)}, (2, 45), compression="gzip", chunks=(16, 16))
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))}
    run("merge", folder, *DELETE)
    run("restore", folder, "--threads", 64, **limit)
    assert document("merge", folder, *DELETE, "--threads", 64, **limit)["sets"][0]["deleted"] == 90


def test_parts_larger_than_the_limit_on_memory(folder):
    write_blocks(folder, {"u": np.broadcast_to(np.arange(4096.0), (4608, 4096))}, (1, 2))
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (64 << 20, 64 << 20))}
    assert round_trip(folder, **limit) < 0.001


def test_modes_and_times_come_back_and_the_record_is_as_private_as_the_parts(folder):
    dump = Dump(folder)
    for rank, part in enumerate(dump.parts):
        part.chmod([0o600, 0o444][rank % 2])
        os.utime(part, ns=(0, 1_500_000_000_123_456_789 + rank))
    before = [(part.stat().st_mode, part.stat().st_mtime_ns) for part in dump.parts]
    assert "undo record" in run("merge", folder, *DELETE).stderr
    assert records(folder)[0].stat().st_mode & 0o077 == 0
    assert "4 files restored" in run("restore", dump.output).stderr
    assert [(part.stat().st_mode, part.stat().st_mtime_ns) for part in dump.parts] == before


def test_chosen_ranks_and_another_folder(tmp_path, folder):
    dumps = [Dump(folder / run, name="id{rank}/u.h5", output="u.h5", seed=seed) for seed, run in enumerate("ab")]
    for dump in dumps:
        run("merge", *dump.parts, "-o", dump.output, *DELETE)
    run("restore", folder, "--rank", "1,3", "--output-dir", tmp_path / "new")
    expected = {dump.parts[rank].relative_to(folder): dump.contents[rank] for dump in dumps for rank in (1, 3)}
    assert contents(tmp_path / "new") == expected
    assert "no part of rank 4" in unchanged_by(folder, "restore", folder, "--rank", 4, code=USAGE)


def test_parts_from_elsewhere_come_back_beside_the_merged_file(tmp_path, folder):
    dump = Dump(folder)
    run("merge", folder, "--output-dir", tmp_path / "home", *DELETE)
    run("restore", tmp_path / "home")
    assert [(tmp_path / "home" / part.name).read_bytes() for part in dump.parts] == dump.contents


def test_parts_keep_the_folder_of_their_set(tmp_path, folder):
    for rank, part in enumerate(write_blocks(folder / "h_s1", {"u": noise(8, 9)}, (2, 1))):
        part.rename(part.with_name(f"h_s1_p{rank}.h5"))
    before = contents(folder)
    run("merge", folder, "--output-dir", tmp_path / "home", *DELETE)
    run("restore", tmp_path / "home", "--output-dir", tmp_path / "new")
    assert contents(tmp_path / "new") == before


def test_a_merged_file_that_left_a_link_and_its_record_behind(tmp_path, folder, deleted):
    deleted.output.symlink_to(deleted.output.rename(tmp_path / "archived.h5"))
    run("restore", folder)
    deleted.assert_untouched()


def test_the_log_says_where_a_link_leads(tmp_path, folder, deleted):
    (tmp_path / "latest.h5").symlink_to(deleted.output)
    assert f"in {folder}" in run("restore", tmp_path / "latest.h5").stderr
    deleted.assert_untouched()


def test_a_replaced_companion_comes_back_only_elsewhere(tmp_path, folder):
    shutil.copytree(TESTDATA / "dedalus3", folder, dirs_exist_ok=True)
    run("merge", folder, *DELETE)
    merged = (folder / "slab_virtual_s2.h5").read_bytes()
    assert "--output-dir" in run("restore", folder).stderr
    assert (folder / "slab_virtual_s2.h5").read_bytes() == merged
    run("restore", folder, "--output-dir", tmp_path / "new")
    assert contents(tmp_path / "new").keys() == contents(TESTDATA / "dedalus3").keys()
    assert (tmp_path / "new/slab_virtual_s2.h5").read_bytes() == (TESTDATA / "dedalus3/slab_virtual_s2.h5").read_bytes()


def test_harmless_changes_to_the_merged_file(folder):
    field = noise(60, 70)
    parts = write_blocks(folder, {"u": field}, (2, 2))
    before = [part.read_bytes() for part in parts]
    run("merge", folder, *DELETE)
    with h5py.File(folder / "dump.h5", "a") as file:
        file.attrs["doi"] = "10.0/0"
        file["derived"] = field * 2
        del file["u"]
        file.create_dataset("u", data=field.astype(">f8"), compression="gzip")
    run("restore", (folder / "dump.h5").rename(folder / "renamed.h5"))
    assert [part.read_bytes() for part in parts] == before


@pytest.mark.parametrize("name", ["density", "energy", "particles"])
@pytest.mark.parametrize("change", ["value", "type", "shape", "gone"])
def test_a_changed_merged_file_gives_no_part(tmp_path, folder, deleted, name, change):
    with h5py.File(deleted.output, "a") as file:
        values = file[name][()]
        if change == "value":
            file[name][-1, -1] = 0
        else:
            del file[name]
            file.update({"type": {name: values.astype("f4")}, "shape": {name: values[:-1]}, "gone": {}}[change])
    assert "has changed" in unchanged_by(folder, "restore", folder, code=MISMATCH)
    run("restore", folder, "--output-dir", tmp_path / "new/deep", code=MISMATCH)
    assert not (tmp_path / "new").exists()


def test_a_damaged_record_gives_no_part(folder, deleted):
    (record,) = records(folder)
    sound = record.read_bytes()
    flipped = (sound[:at] + bytes([sound[at] ^ 0x41]) + sound[at + 1 :] for at in range(0, len(sound), 37))
    for damaged in b"", sound[:30], sound[:-1], sound[:-9] + b"\x7f" + sound[-8:], *flipped:
        record.write_bytes(damaged)
        assert "is damaged" in unchanged_by(folder, "restore", folder, code=INCOMPLETE)
    record.write_bytes(sound[:14] + b"\2\0" + sound[16:])
    assert "needs a later h5stitch" in unchanged_by(folder, "restore", folder, code=INCOMPLETE)


def test_a_damaged_merged_file_in_a_folder_is_not_passed_over(folder, deleted):
    later = Dump(folder, step=1)
    run("merge", folder, *DELETE)
    deleted.output.write_bytes(b"")
    assert [one["status"] for one in document("restore", folder, code=INCOMPLETE)["sets"]] == ["failed", "restored"]
    later.assert_untouched()


def test_a_program_named_like_the_output_is_no_damaged_merged_file(folder):
    write_blocks(folder, {"u": noise(8, 9)}, (2, 1), name="model.h5")
    (folder / "model").write_text("#!/bin/sh")
    run("merge", folder, *DELETE)
    run("restore", folder)
    run("verify", folder)


@pytest.mark.parametrize("lost", ["record", "file", "attribute"])
def test_a_set_in_a_folder_that_cannot_be_restored_is_named(folder, lost):
    first, second = Dump(folder), Dump(folder, step=1)
    run("merge", folder)
    run("merge", folder, *DELETE)
    if lost == "attribute":
        with h5py.File(first.output, "a") as file:
            del file.attrs["h5stitch"]
    else:
        (records(folder)[0] if lost == "record" else first.output).unlink()
    assert f"warning: {first.output}" in run("restore", folder, "-q").stderr
    second.assert_untouched()


def test_a_damaged_record_may_be_removed_once_another_has_replaced_it(folder, deleted):
    run("restore", folder)
    records(folder)[0].write_bytes(b"")
    run("merge", folder, *DELETE)
    records(folder)[0].unlink()
    run("restore", folder)
    deleted.assert_untouched()


def test_a_repacked_file_is_named_as_the_cause(folder):
    write_blocks(folder, {"u": noise(256, 400)}, (2, 2), chunks=(128, 200), compression="gzip")
    run("merge", folder, *DELETE)
    subprocess.run([tool("h5repack"), "-f", "NONE", folder / "dump.h5", folder / "new"], check=True)
    (folder / "new").replace(folder / "dump.h5")
    assert "repacked" in unchanged_by(folder, "restore", folder, code=MISMATCH)


def test_no_file_is_replaced(folder, deleted):
    deleted.parts[1].write_bytes(deleted.contents[2])
    assert str(deleted.parts[1]) in unchanged_by(folder, "restore", folder, code=OUTPUT)
    deleted.parts[1].unlink()
    deleted.parts[1].symlink_to("nowhere")
    unchanged_by(folder, "restore", folder, code=OUTPUT)


@pytest.mark.parametrize("storage", [{}, {"compression": "gzip", "chunks": (16, 16)}])
def test_a_second_restore_adds_what_is_missing(folder, storage):
    parts = write_blocks(folder, {"u": noise(60, 70).round(2)}, (2, 2), **storage)
    run("merge", folder, *DELETE)
    counts = [document("restore", folder, *flags)["sets"][0]["restored"] for flags in (["--rank", 2], [], [])]
    assert counts == [1, 3, 0]
    with h5py.File(parts[0], "a") as part:
        part["u"][0, 0] = -1
    unchanged_by(folder, "restore", folder, code=OUTPUT)


@pytest.mark.parametrize("merged_before", [False, True])
def test_no_undo(folder, merged_before):
    dump = Dump(folder)
    if merged_before:
        run("merge", folder)
        assert "no merged file" in run("restore", folder, code=INCOMPLETE).stderr
    run("merge", folder, *DELETE, "--no-undo")
    dump.assert_replaced_by_output()
    assert not records(folder) and (folder / UNDO).exists() == merged_before
    assert "no undo record" in unchanged_by(folder, "restore", folder, code=INCOMPLETE)
    Dump(folder, seed=1)
    assert "only copy" in unchanged_by(folder, "merge", folder, "--force", code=OUTPUT)


def test_other_inputs(folder):
    dump = Dump(folder)
    assert "not merged by h5stitch" in run("restore", dump.parts[0], code=INCONSISTENT).stderr
    run("restore", folder / "absent.h5", code=INCOMPLETE)
    run("restore", folder / "*.nc", code=INCOMPLETE)


def test_nothing_is_deleted_if_the_record_cannot_be_written(folder):
    Dump(folder)
    (folder / UNDO).touch()
    assert "--no-undo" in unchanged_by(folder, "merge", folder, *DELETE, code=OUTPUT)


@pytest.mark.parametrize("ranks", [[], ["--rank", 2]], ids=["all", "one"])
def test_restored_parts_count_as_merged_and_are_deleted_again(folder, deleted, ranks):
    run("restore", folder, *ranks)
    assert statuses(folder) == {"0.h5": "already_merged"}
    run("merge", folder, *DELETE)
    assert names(folder) == ["0.h5"] and len(records(folder)) == 1
    run("restore", folder)
    deleted.assert_untouched()


def test_force_replaces_an_output_only_once_all_its_parts_are_back(folder, deleted):
    run("restore", folder, "--rank", "0,1,2")
    assert statuses(folder, "--force") == {"0.h5": "already_merged"}
    run("restore", folder)
    assert statuses(folder, "--force", "--compress", "none", *DELETE) == {"0.h5": "merged"}
    run("restore", folder)
    with h5py.File(deleted.parts[0], "a") as part:
        assert_same(part["energy"][()], deleted.arrays["energy"][:4])
        part["energy"][0, 0] = -1
    assert "only copy" in unchanged_by(folder, "merge", folder, "--force", code=OUTPUT)


@pytest.mark.parametrize("accident", ["damaged", "removed", "other parts"])
def test_a_record_that_does_not_restore_the_parts_is_not_relied_on(folder, deleted, accident):
    run("restore", folder)
    if accident == "damaged":
        records(folder)[0].write_bytes(b"")
    elif accident == "removed":
        shutil.rmtree(folder / UNDO)
    else:
        part, time = deleted.parts[1], deleted.parts[1].stat().st_mtime_ns
        deleted.contents[1] += b"more"
        part.write_bytes(deleted.contents[1])
        os.utime(part, ns=(time, time))
    run("merge", folder, *DELETE)
    deleted.assert_replaced_by_output()
    run("restore", folder)
    deleted.assert_untouched()


def test_a_record_of_format_1_restores_its_parts(tmp_path):
    """The fixture has every form of segment, a patch and a row order. It must never be made anew."""
    fixture = ROOT / "tests/fixtures/undo-1"
    run("restore", shutil.copytree(fixture, tmp_path / "run"))
    for rank in range(2):
        with h5py.File(tmp_path / f"run/dump.h5.{rank}") as part:
            assert part.attrs["host"] == f"node{rank}"
            for name, values in fixture_arrays(rank).items():
                assert_same(part[name][()], values)


def fixture_arrays(rank):
    field = np.sqrt(np.arange(240.0)).reshape(20, 12)
    ids = (np.arange(20 * rank, 20 * rank + 20) * 7) % 40
    ghosted = np.pad(field, 1, constant_values=-1)[10 * rank : 10 * rank + 12]
    own = field[10 * rank : 10 * rank + 10]
    return {"ghosted": ghosted, "copied": own, "encoded": own + 1, "mesh/id": ids, "mesh/x": np.sqrt(ids)}
