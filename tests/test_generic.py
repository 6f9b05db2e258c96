"""The generic convention and its flags."""

import shutil

import h5py
import numpy as np
import pytest
from support import INCOMPLETE, INCONSISTENT, ROOT, USAGE, assert_same, grid, merge, read, refused, run
from whole_runs import edit

FIELD = np.arange(7 * 9, dtype=">f4").reshape(7, 9)
BOXES = grid(FIELD.shape, (2, 3))


def write(folder, items, fill):
    """One part for each item. `fill` takes the open file and the item."""
    paths = [folder / f"dump.h5.{rank}" for rank in range(len(items))]
    for path, item in zip(paths, items):
        with h5py.File(path, "w") as part:
            fill(part, item)
    return paths


def starts(box):
    return [span.start for span in box]


def attributes(path, name="/"):
    with h5py.File(path) as file:
        return set(file[name].attrs) - {"h5stitch"}


def plain(folder, **attrs):
    def fill(part, box):
        part["u"] = FIELD[box]
        part.attrs.update(global_offset=starts(box), step=10, **attrs)

    return write(folder, BOXES, fill)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.h5"


def test_the_nearest_marks_place_each_dataset(tmp_path, out):
    fine, vector = np.arange(14 * 18).reshape(14, 18), np.arange(7 * 9 * 2.0).reshape(7, 9, 2)

    def fill(part, box):
        doubled = tuple(slice(2 * span.start, 2 * span.stop) for span in box)
        part.attrs.update(global_offset=starts(box), global_shape=FIELD.shape, rank=BOXES.index(box), nranks=6)
        part.update({"a/b/u": FIELD[box], "a/v": vector[box], "fine/u": fine[doubled], "z": -FIELD[box]})
        part["fine"].attrs.update(global_offset=starts(doubled), global_shape=fine.shape)
        part.update({"a/x": np.arange(9)[box[1]], "a/time": 1.5, "a/units": [1, 2, 3], "a/log": np.zeros((0, 4))})
        part["a/x"].attrs["global_offset"] = box[1].start
        part["tracers/q"] = np.full((BOXES.index(box), 2), BOXES.index(box))
        part["tracers"].attrs["concat_axis"] = 0

    assert merge(write(tmp_path, BOXES, fill), out)["convention"] == "generic"
    expected = {"a/b/u": FIELD, "a/v": vector, "fine/u": fine, "z": -FIELD, "a/x": np.arange(9), "a/time": 1.5}
    expected |= {"a/units": [1, 2, 3], "a/log": np.zeros((0, 4))}
    for name, values in expected.items():
        assert_same(read(out, name), values)
    assert_same(read(out, "tracers/q")[:, 0], np.repeat(np.arange(6), np.arange(6)))
    assert [attributes(out, name) for name in ("/", "fine", "a/x", "tracers")] == [{"global_shape"}] * 2 + [set()] * 2


@pytest.mark.parametrize("ghost", [2, [1], [1, 2], [[0, 1], [2, 0]]])
@pytest.mark.parametrize("as_flag", [False, True])
def test_ghosts_are_dropped(tmp_path, out, ghost, as_flag):
    pads = np.broadcast_to(np.reshape(ghost, (-1, 1)) if np.ndim(ghost) < 2 else ghost, (2, 2))

    def fill(part, box):
        part["u"] = np.pad(FIELD[box], pads, constant_values=-1)
        part["u"].attrs.update(global_offset=starts(box), **({} if as_flag else {"ghost": ghost}))

    merge(write(tmp_path, BOXES, fill), out, *["--ghost", ",".join(map(str, np.ravel(ghost)))] * as_flag)
    assert_same(read(out, "u"), FIELD)
    assert attributes(out, "u") == set()


def test_integers_of_any_width_and_order_mean_the_same(tmp_path, out):
    parts = plain(tmp_path)
    for rank, (part, kind) in enumerate(zip(parts, ["u1", ">i2", "<u4", ">u8", "<f8", ">i4"])):
        values = {"global_offset": starts(BOXES[rank]), "global_shape": FIELD.shape, "rank": [rank], "nranks": 6}
        edit(part, "/", **{key: np.array(value, kind) for key, value in values.items()})
    merge(parts, out)
    assert_same(read(out, "u"), FIELD)


@pytest.mark.parametrize("empty", [(0, 0), (0,), (0, 5), None, "absent"])
def test_a_rank_may_be_empty(tmp_path, out, empty):
    parts = plain(tmp_path, global_shape=FIELD.shape)
    with h5py.File(tmp_path / "dump.h5.6", "w") as part:
        part.attrs["global_offset"] = [-1, -1]
        if empty != "absent":
            part.create_dataset("u", empty, "f8")
    merge([*parts, tmp_path / "dump.h5.6"], out)
    assert_same(read(out, "u"), FIELD)


def test_flags_describe_a_fortran_code(tmp_path, out):
    series = np.stack([FIELD, -FIELD])

    def fill(part, box):
        part["u"] = np.pad(series[:, box[0], box[1]], [(0, 0), (2, 2), (1, 1)])
        part.attrs.update(lo=[start + 1 for start in starts(box)[::-1]], n=FIELD.shape[::-1])

    parts = write(tmp_path, BOXES, fill)
    flags = ["--offset-attr", "lo", "--shape-attr", "n", "--ghost", "1,2", "--axis-order", "fortran", "--axes", "1,2"]
    assert "index base" in refused(parts, out, INCONSISTENT, *flags)
    merge(parts, out, *flags, "--index-base", 1)
    assert_same(read(out, "u"), series)
    assert attributes(out) == {"n"}
    run("verify", out, *parts)


@pytest.mark.parametrize("source", ["i0,j0", "/where/start", "../where/start", "/where@lo", "/where@lo[0],j0"])
def test_an_offset_may_be_stored_anywhere(tmp_path, out, source):
    def fill(part, box):
        part["fields/u"] = FIELD[box]
        part.create_group("where")
        if "start" in source:
            part["where/start"] = starts(box)
        part.attrs.update({name: start for name, start in zip(["i0", "j0"], starts(box)) if name in source})
        part["where"].attrs.update({"lo": starts(box)} if "lo" in source else {})

    parts, flags = write(tmp_path, BOXES, fill), ["--offset-attr", source]
    if "[" in source:
        assert "/where@lo" in refused(parts, out, INCONSISTENT, *flags)
        flags += ["--per-rank", "lo"]
    merge(parts, out, *flags)
    assert_same(read(out, "fields/u"), FIELD)
    with h5py.File(out) as file:
        assert not attributes(out) and not list(file["where"])


def test_globs_place_parts_without_marks(tmp_path, out):
    def fill(part, rank):
        part.update({"x": np.arange(rank) + 10.0 * rank, "table": [1, 2], "timer": [rank / 2]})

    parts = write(tmp_path, range(12), fill)
    assert "/timer" in refused(parts, out, INCONSISTENT, "--concat", "x")
    merge(sorted(parts), out, "--concat", "x", "--per-rank", "timer")
    assert_same(read(out, "x"), np.concatenate([np.arange(rank) + 10.0 * rank for rank in range(12)]))
    assert_same(read(out, "timer"), np.arange(12).reshape(12, 1) / 2)


def test_a_table_under_an_inherited_offset_needs_a_flag(tmp_path, out):
    parts = plain(tmp_path, global_shape=FIELD.shape)
    for path in parts:
        with h5py.File(path, "r+") as part:
            part["table"] = np.eye(2)
    assert "--replicated" in refused(parts, out, INCOMPLETE)
    merge(parts, out, "--replicated", "table")
    assert_same(read(out, "table"), np.eye(2))


def test_rows_follow_the_stated_ranks_not_the_names(tmp_path, out):
    def fill(part, rank):
        part.attrs.update(rank=rank, nranks=3)
        part["p"] = np.full((2, rank), rank)
        part["p"].attrs["concat_axis"] = 1

    merge(write(tmp_path, [2, 0, 1], fill), out)
    assert_same(read(out, "p"), [[1, 2, 2]] * 2)


def mesh(folder, winner, on="mesh/t", stale=0.5):
    """Three ranks own the ids 3r..3r+2, and each holds a stale copy of one of the next rank's."""

    def fill(part, rank):
        ids = np.array([3 * rank + 2, (3 * rank + 3) % 9, 3 * rank, 3 * rank + 1])
        is_ghost = ids // 3 != rank
        part.update({"mesh/ids": ids * 7, "mesh/t": ids + stale * is_ghost})
        part["mesh/t"].attrs["global_ids"] = np.bytes_("ids") if rank else "/mesh/ids"
        if winner:
            part["mesh/marks"] = ids // 3 if winner == "owner_ranks" else is_ghost
            part[on].attrs[winner] = "marks"

    return write(folder, range(3), fill)


@pytest.mark.parametrize("winner", ["owner_ranks", "ghost_flags"])
@pytest.mark.parametrize("on", ["mesh/t", "mesh/ids", "mesh"])
def test_the_owner_of_an_id_wins(tmp_path, out, winner, on):
    parts = mesh(tmp_path, winner, on)
    assert "ghost copies" in refused(parts[:-1], out, INCOMPLETE)
    merge(parts, out)
    assert_same(read(out, "mesh/t"), np.arange(9.0))
    assert_same(read(out, "mesh/ids"), np.arange(9) * 7)
    assert_same(read(out, "mesh/marks"), np.arange(9) // 3 if winner == "owner_ranks" else np.zeros(9, bool))
    assert attributes(out, "mesh/t") == attributes(out, on) == set()


def test_copies_of_an_id_without_an_owner_must_be_equal(tmp_path, out):
    assert "/mesh/t" in refused(mesh(tmp_path, None), out, INCONSISTENT)
    merge(mesh(tmp_path, None, stale=0.0), out)
    assert_same(read(out, "mesh/t"), np.arange(9.0))


@pytest.mark.parametrize("attrs", [{}, {"global_shape": FIELD.shape}, {"nranks": 6}])
def test_a_damaged_set_is_refused(tmp_path, out, attrs):
    parts = plain(tmp_path, **attrs)
    assert "dump.h5.2" in refused(parts[:2] + parts[3:], out, INCOMPLETE)
    assert "dump.h5.5" in refused(parts[:-1], out, INCOMPLETE)
    if attrs:
        refused(parts[:3], out, INCOMPLETE)
    assert "dump.h5.6" in refused([*parts, shutil.copy(parts[1], tmp_path / "dump.h5.6")], out, INCONSISTENT)
    edit(parts[4], "/", step=11)
    assert "11 in " + str(parts[4]) in refused(parts, out, INCONSISTENT)


def test_offsets_from_one_get_advice(tmp_path, out):
    parts = plain(tmp_path)
    for part, box in zip(parts, BOXES):
        edit(part, "/", global_offset=np.add(starts(box), 1))
    assert "--index-base 1" in refused(parts, out, INCOMPLETE)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"global_offset": [-1, 0]}, "negative offset -1"),
        ({"global_offset": [-(2**63), 0]}, "negative offset"),
        ({"global_offset": [2**63 - 1, 0]}, "impossible offset"),
        ({"global_offset": np.array([2**64 - 1, 0], "u8")}, "below 2^63"),
        ({"global_offset": [2**62, 2**62]}, "1 PiB"),
        ({"global_offset": [0.5, 0]}, "not whole numbers"),
        ({"global_offset": [np.nan, np.inf]}, "not whole numbers"),
        ({"global_offset": "3 6"}, "not whole numbers"),
        ({"global_offset": np.zeros(5000, "i1")}, "5000 elements"),
        ({"global_offset": h5py.Empty("i4")}, "0 elements"),
        ({"global_offset": [3]}, "a block with 1 offsets"),
        ({"global_offset": None}, "not stated"),
        ({"global_shape": [7]}, "global_shape [7]"),
        ({"global_shape": [-7, 9]}, "negative global length"),
        ({"global_shape": [4, 9]}, "outside its global shape"),
        ({"ghost": -1}, "negative ghost"),
        ({"ghost": 2**63 - 1}, "thinner"),
        ({"ghost": [1, 1, 1]}, "ghost [1, 1, 1]"),
        ({"concat_axis": 0}, "two ways"),
        ({"rank": [5, 5]}, "not one number"),
        ({"nranks": -6}, "-6 parts"),
    ],
)
def test_absurd_marks_are_refused(tmp_path, out, values, words):
    parts = plain(tmp_path)
    edit(parts[5], "/", **values)
    assert words in refused(parts, out, INCONSISTENT)


def test_a_far_offset_allocates_nothing(tmp_path, out):
    parts = plain(tmp_path)
    edit(parts[5], "/", global_offset=[10**6, 10**6])
    refused(parts, out, INCOMPLETE)


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--axes", "0,0"], USAGE, "none twice"),
        (["--axes", "1"], INCONSISTENT, "list of axes"),
        (["--axes", "1,2"], INCONSISTENT, "no axis 2"),
        (["--offset-attr", "a,,b"], USAGE, "--offset-attr"),
        (["--shape-attr", "typo"], INCONSISTENT, "typo is missing"),
        (["--ghost", "1", "--convention", "cholla"], USAGE, "--ghost"),
    ],
)
def test_flags_that_do_not_fit_are_refused(tmp_path, out, flags, code, words):
    assert words in refused(plain(tmp_path), out, code, *flags)


def test_the_writer_in_the_authors_guide_needs_no_flag(tmp_path, monkeypatch):
    guide = {}
    exec((ROOT / "docs/authors.md").read_text().split("```python")[1].split("```")[0], guide)
    monkeypatch.chdir(tmp_path)
    for step in (100, 200):
        for rank, box in enumerate(BOXES):
            guide["write_part"](step, rank, 6, np.pad(FIELD[box], 1), starts(box), FIELD.shape, [step] * 6 * rank)
    (tmp_path / ".dump_000300.h5.0.tmp").write_bytes(b"still being written")
    run("merge", ".", "--verify", "--no-sync")
    assert_same(read("dump_000100.h5", "fields/density"), FIELD)
    assert_same(read("dump_000200.h5", "particles"), np.full((15, 6), 200))
