"""What a merge proves before it writes, and what it does with all that differs between parts."""

import os
import shutil

import h5py
import numpy as np
import pytest
from support import (
    INCOMPLETE,
    INCONSISTENT,
    MISMATCH,
    OUTPUT,
    assert_same,
    merge,
    placed,
    provenance,
    read,
    refused,
    run,
    write_blocks,
    write_parts,
)

WHOLE = np.arange(12 * 10, dtype="f8").reshape(12, 10)


def edit(part, change):
    with h5py.File(part, "r+") as file:
        change(file)


def test_placement_comes_from_metadata_and_ranks_sort_as_numbers(tmp_path):
    def write(file, rank):
        file.create_dataset("rows", data=[rank]).attrs["concat_axis"] = 0
        placed(file.create_dataset("blocks", data=[rank]), 11 - rank)
        del file.attrs["rank"]

    merge(sorted(write_parts(tmp_path, 12, write)), tmp_path / "out.h5")
    assert read(tmp_path / "out.h5", "rows").tolist() == list(range(12))
    assert read(tmp_path / "out.h5", "blocks").tolist() == list(range(12))[::-1]


def test_a_missing_part_is_named_with_its_cells(tmp_path):
    parts = write_blocks(tmp_path, {"x": WHOLE}, [2, 2])
    parts.pop(2).unlink()
    message = refused(parts, tmp_path / "out.h5", INCOMPLETE)
    assert "rank 2 of 4 is missing (cells [6:12, 0:5])" in message and "dump.h5.2" in message


@pytest.mark.parametrize(
    ("damage", "code", "cause"),
    [
        (lambda part: os.truncate(part, part.stat().st_size - 1), INCOMPLETE, "cut short"),
        (lambda part: part.write_text("Segmentation fault\n"), INCOMPLETE, "not an HDF5 or netCDF file"),
        (lambda part: shutil.copy(part.with_suffix(".1"), part), INCONSISTENT, "duplicate"),
        (lambda part: h5py.File(part, "w").close(), INCONSISTENT, "another run"),
    ],
)
def test_a_damaged_or_foreign_part_is_named(tmp_path, damage, code, cause):
    parts = write_blocks(tmp_path, {"x": WHOLE}, [2, 2])
    damage(parts[2])
    message = refused(parts, tmp_path / "out.h5", code)
    assert "dump.h5.2" in message and cause in message


def test_the_output_holds_the_union_of_the_objects(tmp_path):
    parts = write_blocks(tmp_path, {"x": WHOLE}, [3])
    edit(parts[2], lambda file: file.create_group("late").attrs.update(note=5))
    merge(parts, tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert merged["late"].attrs["note"] == 5


def test_owned_cells_that_overlap_must_be_equal(tmp_path):
    parts = write_parts(
        tmp_path, 2, lambda f, rank: placed(f.create_dataset("x", data=WHOLE[5 * rank :][:7]), 5 * rank)
    )
    merge(parts, tmp_path / "equal.h5")
    assert_same(read(tmp_path / "equal.h5", "x"), WHOLE)
    edit(parts[1], lambda file: file["x"].write_direct(np.array([-1.0]), dest_sel=np.s_[1, 3:4]))
    message = refused(parts, tmp_path / "out.h5", INCONSISTENT)
    assert "/x[6, 3] is 63.0" in message and "-1.0" in message and "--ghost" in message


def test_differing_text_keeps_the_lowest_rank_and_is_recorded(tmp_path):
    parts = write_blocks(tmp_path, {"x": WHOLE}, [2])
    for rank, part in enumerate(parts):
        edit(part, lambda file, rank=rank: file.attrs.update(host=f"node{rank}"))
    merge(parts, tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert merged.attrs["host"] == "node0"
        assert merged.attrs.get_id("h5stitch").dtype.kind == "S"
    assert "node1" in str(provenance(tmp_path / "out.h5"))


@pytest.mark.parametrize("holder", [lambda file: file.attrs, lambda file: file])
def test_a_differing_number_is_refused_unless_kept_by_rank(tmp_path, holder):
    parts = write_blocks(tmp_path, {"x": WHOLE}, [3])
    for part, time in zip(parts, [0.5, 0.75, 0.5]):
        edit(part, lambda file, time=time: holder(file).update(time=time))
    message = refused(parts, tmp_path / "out.h5", INCONSISTENT)
    assert all(text in message for text in ["time", "0.5", "0.75", "dump.h5.1", "--per-rank"])
    merge(parts, tmp_path / "out.h5", "--per-rank", "time")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert holder(merged)["time"][()].tolist() == [0.5, 0.75, 0.5]


def test_a_number_in_another_width_or_byte_order_is_the_same(tmp_path):
    parts = write_blocks(tmp_path, {"x": WHOLE}, [3])
    for part, step in zip(parts, [np.int32(7), np.array([7], ">u2"), np.int64(7)]):
        edit(part, lambda file, step=step: file.attrs.update(step=step))
    merge(parts, tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert_same(merged.attrs["step"], np.int32(7))


def test_without_a_count_or_a_size_the_report_says_that_a_lost_rank_cannot_show(tmp_path):
    def write(file, rank):
        placed(file.create_dataset("x", data=[rank]), rank)
        del file.attrs["nranks"]

    parts = write_parts(tmp_path, 3, write)
    assert not merge(parts, tmp_path / "a.h5")["proved_complete"]
    assert merge(parts, tmp_path / "b.h5", "--expect-parts", 3)["proved_complete"]
    assert "--expect-parts" in refused(parts, tmp_path / "c.h5", INCOMPLETE, "--delete-inputs")


def test_a_part_is_never_the_output(tmp_path):
    parts = write_blocks(tmp_path, {"x": WHOLE}, [2])
    before = parts[1].read_bytes()
    assert run("merge", *parts, "-o", parts[1], "--force", code=None).returncode in (OUTPUT, INCOMPLETE)
    assert parts[1].read_bytes() == before


@pytest.mark.parametrize("storage", [{}, {"chunks": (4, 4), "compression": "gzip"}])
def test_allowed_holes_take_the_fill_value_and_are_recorded(tmp_path, storage):
    parts = write_blocks(tmp_path, {"x": WHOLE}, [2, 2], fillvalue=-9, **storage)
    del parts[1]
    missing = merge(parts, tmp_path / "out.h5", "--allow-missing")["missing"]
    assert missing["cells"] == {"/x": ["[0:6, 5:10]"]}
    assert provenance(tmp_path / "out.h5")["missing"] == missing
    expected = WHOLE.copy()
    expected[:6, 5:] = -9
    assert_same(read(tmp_path / "out.h5", "x"), expected)


def test_neighbouring_holes_are_listed_as_one(tmp_path):
    parts = write_blocks(tmp_path, {"x": WHOLE}, [4, 5])
    assert merge(parts[:5], tmp_path / "out.h5", "--allow-missing")["missing"]["cells"] == {"/x": ["[3:12, 0:10]"]}


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize(
    ("others", "dtype"),
    [(0, "f8"), (6, "f8"), (40, "f8"), (0, h5py.vlen_dtype("f8"))],
    ids=["in the header", "in a continuation", "in dense storage", "in a heap"],
)
def test_one_differing_attribute_shows_among_identical_headers(tmp_path, libver, others, dtype):
    def write(file, rank):
        file.attrs["global_offset"] = rank
        x = file.create_dataset("x", data=[rank])
        file["y"] = [rank]
        x.attrs.update({f"a{index}": np.zeros(8) for index in range(others)})
        time = np.empty(2, dtype)
        time[0], time[1] = (np.ones(3) * (rank == 3), np.ones(1)) if time.dtype.hasobject else (rank == 3, 1)
        x.attrs["time"] = time

    assert "/x@time" in refused(write_parts(tmp_path, 5, write, libver=libver), tmp_path / "out.h5", INCONSISTENT)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_rank_may_omit_rows_but_not_a_column_of_a_table(tmp_path, axis):
    def write(file, rank, extra):
        file.attrs["concat_axis"] = axis
        file["a"] = np.moveaxis(np.zeros((rank + 1, 3)), 0, axis)
        if rank != 1:
            file["b"] = np.moveaxis(np.zeros((rank + 1 + extra, 3)), 0, axis)

    merge(write_parts(tmp_path, 3, lambda file, rank: write(file, rank, 5)), tmp_path / "unrelated.h5")
    assert read(tmp_path / "unrelated.h5", "b").shape[axis] == 14
    parts = write_parts(tmp_path, 3, lambda file, rank: write(file, rank, 0))
    assert "/b is missing from" in refused(parts, tmp_path / "out.h5", INCOMPLETE)


@pytest.mark.parametrize("storage", [{}, {"chunks": (2, 3, 100), "compression": "gzip"}])
def test_verification_of_many_parts_misses_no_cell(tmp_path, storage):
    whole = np.zeros((11, 23, 1700))
    parts, output = write_blocks(tmp_path, {"x": whole, "y": whole}, [3, 5, 5], **storage), tmp_path / "out.h5"
    merge(parts, output)
    for cell in [(10, 22, 1699), *np.random.default_rng(0).integers(0, whole.shape, (6, 3)).tolist()]:
        changed = whole.copy()
        changed[tuple(cell)] = 1
        edit(output, lambda file, changed=changed: file["y"].write_direct(changed))
        assert f"/y{list(cell)} is 1.0" in run("verify", output, *parts, code=MISMATCH).stderr


def test_text_that_is_not_utf_8_and_an_attribute_of_one_part_are_recorded(tmp_path):
    parts = write_blocks(tmp_path, {"x": WHOLE}, [2])
    edit(parts[0], lambda file: file.attrs.update(user=np.bytes_(b"B\xe4r")))
    edit(parts[1], lambda file: file.attrs.update(user=np.bytes_(b"B\xf6r"), scale=10))
    assert merge(parts, tmp_path / "out.h5")["differing"] == ["/@scale", "/@user"]


def test_a_grid_on_some_ranks_does_not_prove_that_the_others_are_there(tmp_path):
    def write(file, rank):
        del file.attrs["nranks"]
        file.create_dataset("particles/x", data=[rank]).attrs["concat_axis"] = 0
        if rank < 2:
            placed(file.create_dataset("surface", data=[rank]), rank).attrs["global_shape"] = 2

    parts = write_parts(tmp_path, 3, write)
    assert "--expect-parts" in refused(parts, tmp_path / "out.h5", INCOMPLETE, "--delete-inputs")


def test_rows_that_fall_short_of_their_global_shape_are_incomplete(tmp_path):
    def write(file, rank):
        del file.attrs["nranks"]
        file.create_dataset("x", data=[rank]).attrs.update(concat_axis=0, global_shape=3)

    parts = write_parts(tmp_path, 3, write)
    assert "2 of the 3 rows" in refused(parts[:2], tmp_path / "out.h5", INCOMPLETE)
    merge(parts, tmp_path / "out.h5")


def test_a_sum_needs_its_term_from_every_part(tmp_path):
    parts = write_parts(tmp_path, 3, lambda file, rank: file.update({"e": [1.0]} if rank != 1 else {}))
    (layout := tmp_path / "sum.toml").write_text('version = 1\n[[datasets]]\nmatch = "e"\nplacement = "sum"')
    assert "dump.h5.1" in refused(parts, tmp_path / "out.h5", INCOMPLETE, "--layout", layout)


def test_verify_keeps_the_recorded_flags_that_it_is_not_given(tmp_path):
    parts = write_parts(tmp_path, 2, lambda file, rank: file.create_dataset("x", data=[rank]).attrs.update(lo=rank))
    merge(parts, tmp_path / "out.h5", "--offset-attr", "lo", "--exclude", "none")
    assert "the same" in run("verify", tmp_path / "out.h5", *parts, "--exclude", "none").stderr


def test_an_output_is_not_done_for_inputs_from_elsewhere(tmp_path):
    merge(write_blocks(tmp_path / "a", {"x": WHOLE}, [2]), tmp_path / "out.h5")
    (tmp_path / "b").mkdir()
    for inputs in ["b", "b/dump.h5.*", "typo/dump.h5.*", "b/dump.h5.0"]:
        run("merge", inputs, "-o", "out.h5", code=INCOMPLETE, cwd=tmp_path)


def test_an_absurd_element_is_refused(tmp_path):
    def write(file, rank):
        text = h5py.h5t.C_S1.copy()
        text.set_size(2_000_000_000)
        h5py.h5d.create(file.id, b"x", text, h5py.h5s.create_simple((1,)))

    assert "64 MiB" in refused(write_parts(tmp_path, 2, write), tmp_path / "out.h5", INCOMPLETE, "--concat", "x")
