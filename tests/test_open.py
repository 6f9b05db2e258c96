"""Reading without merging, against NumPy and against what h5py reads from the merged file."""

import concurrent.futures
import multiprocessing
import os
import pickle
import random
import subprocess
import sys

import dask.array
import h5py
import numpy as np
import pytest
import random_sets
from package import ENVIRONMENT, h5stitch
from support import TESTDATA, assert_same, merge, placed, write_blocks, write_parts

WHOLE = np.arange(12 * 10 * 8, dtype=">f4").reshape(12, 10, 8)


@pytest.fixture
def parts(tmp_path):
    return write_blocks(tmp_path, {"E": WHOLE}, (3, 2, 2), attrs={"time": 1.5})


def assert_like_h5py(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, str | bytes):
        assert ours == theirs
    else:
        assert_same(ours, theirs)


def random_key(chance, shape):
    def index(length):
        if length and chance.random() < 0.25:
            return chance.randrange(-length, length)
        edges = [chance.choice([None, None, chance.randint(-length - 1, length + 1)]) for _ in range(2)]
        return slice(*edges, chance.choice([None, None, 2, 3, -1, -2, 1 + length // 2]))

    key = [index(length) for length in shape]
    cut = sorted(chance.choices(range(len(shape) + 1), k=2))
    return (*key[: cut[0]], ..., *key[cut[1] :])


@pytest.mark.parametrize("seed", range(24))
def test_random_selections_of_random_sets(tmp_path, seed):
    drawn, chance = random_sets.draw(seed, tmp_path), random.Random(seed)
    options = {"threads": 1 + seed % 3, "memory": chance.choice(["1MiB", None]), "through_libhdf5": seed % 5 == 1}
    with h5stitch.open(drawn.parts, **options) as dump:
        for name, expected in drawn.expected.items():
            assert_same(dump[name][()], expected)
            for key in (random_key(chance, expected.shape) for _ in range(6)):
                found = dump[name][key]
                if expected[key].ndim:
                    assert_same(found, expected[key])
                elif not expected.dtype.hasobject and expected.dtype.kind in "iu":
                    assert found == expected[key]


@pytest.mark.parametrize("storage", [{}, {"chunks": (7, 20, 30), "compression": "lzf"}])
def test_reads_of_many_tiles(tmp_path, storage):
    whole = np.arange(60 * 90 * 110, dtype="f8").reshape(60, 90, 110)
    field = h5stitch.open(write_blocks(tmp_path, {"E": whole}, (2, 3, 2), **storage), threads=3)["E"]
    for key in np.s_[..., 7, (..., 50), ::2, 1::3, (slice(3, 50, 7), slice(1, None, 2), slice(None, None, 9))]:
        assert_same(field[key], whole[key])


@pytest.mark.parametrize("folder", sorted({path.name for path in TESTDATA.glob("*/") if path.is_dir()} - {"expected"}))
def test_the_samples_read_as_their_merged_files(tmp_path, folder):
    for index, found in enumerate(h5stitch.inspect(TESTDATA / folder)):
        paths = [part.path for part in found.parts if part.rank is not None]
        output = tmp_path / str(index) / os.path.basename(found.output)
        output.parent.mkdir()
        merge(paths, output)
        with h5stitch.open(paths) as ours, h5py.File(output) as theirs:
            assert_same_tree(ours, theirs)


def assert_same_tree(ours, theirs):
    def listing(file):
        names = ["/"]
        file.visit(names.append)
        return names

    assert listing(ours) == listing(theirs)
    for name in listing(theirs):
        mine, other = ours[name], theirs[name]
        assert type(mine).__name__ == type(other).__name__
        assert list(mine.attrs) == [key for key in other.attrs if key != "h5stitch"]
        for key in set(mine.attrs) - {"DIMENSION_LIST", "REFERENCE_LIST"}:
            assert_like_h5py(mine.attrs[key], other.attrs[key])
        if isinstance(other, h5py.Group):
            assert list(mine) == list(other)
        elif isinstance(other, h5py.Dataset):
            assert (mine.shape, mine.dtype, mine.dtype.metadata) == (other.shape, other.dtype, other.dtype.metadata)
            assert_like_h5py(mine[()], other[()])
            assert_like_h5py(mine[...], other[...])
            if other.ndim and other.size:
                assert_like_h5py(mine[-1], other[-1])


def test_every_type_has_the_dtype_and_values_of_h5py(tmp_path):
    def ragged(dtype, *rows):
        return np.array([*(np.array(row, dtype) for row in rows), None], h5py.vlen_dtype(dtype))[:-1]

    record = [("n", ">i2"), ("name", h5py.string_dtype()), ("tags", h5py.string_dtype("ascii"), (2,))]
    numbers = ["?", "i1", ">u2", "<i8", ">u8", "f2", ">f4", "g", "c8", ">c16", "G"]
    arrays = [np.array([1, 0], kind) for kind in numbers] + [
        np.array([b"ab", b"cde"]),
        np.array(["é".encode(), b""], h5py.string_dtype("utf-8", 4)),
        np.array(["é", ""], h5py.string_dtype()),
        np.array([b"\1\2", b"\0\3"], "V2"),
        np.array([2, -1], h5py.enum_dtype({"two": 2, "minus": -1}, ">i2")),
        np.array(["2020-01-02", "1999-12-31"], "M8[D]").astype(h5py.opaque_dtype("M8[D]")),
        np.array([(1, [1, 2]), (2, [3, 4])], {"names": ["a", "b"], "formats": ["u1", "2f4"], "offsets": [12, 0]}),
        np.array([(1, "é", [b"x", b""]), (2, "", [b"y", b"z"])], record),
        ragged("i2", [1, 2, 3], []),
    ]

    def write(part, rank):
        for index, array in enumerate(arrays):
            placed(part.create_dataset(f"block{index}", data=array), 2 * rank)
            part.attrs.create(f"a{index}", array)
            part.attrs.create(f"scalar{index}", array[:1].reshape(()))
            part[f"scalar{index}"] = array[:1].reshape(())
        placed(part.create_dataset("vectors", (2,), np.dtype("3i4")), 2 * rank)[...] = [[1, 2, 3], [4, 5, rank]]
        part["named"] = np.dtype("i2")

    paths = write_parts(tmp_path, 2, write)
    merge(paths, tmp_path / "out.h5")
    with h5stitch.open(paths) as ours, h5py.File(tmp_path / "out.h5") as theirs:
        assert_same_tree(ours, theirs)
        assert ours["named"].dtype == "i2"
        assert ours["block13"].asstr()[...].tolist() == ["é", "", "é", ""]
        assert ours["block12"].asstr()[2] == "é"
        assert_like_h5py(ours["block17"]["b", 1:3], theirs["block17"]["b", 1:3])
        assert_like_h5py(ours["block17"]["b", "a"], theirs["block17"]["b", "a"])
        assert_like_h5py(ours["block17"].fields("a")[1], theirs["block17"].fields("a")[1])
        assert_like_h5py(ours["block6"].astype("i8")[1:], theirs["block6"].astype("i8")[1:])


def test_unusual_number_formats_and_padding_are_converted(tmp_path):
    narrow = h5py.h5t.STD_I32BE.copy()
    narrow.set_precision(13)
    narrow.set_offset(3)
    three_bytes = h5py.h5t.STD_I32LE.copy()
    three_bytes.set_size(3)
    short = h5py.h5t.IEEE_F32LE.copy()
    short.set_fields(17, 9, 8, 0, 9)
    short.set_precision(18)
    spaced = h5py.h5t.C_S1.copy()
    spaced.set_size(4)
    spaced.set_strpad(h5py.h5t.STR_SPACEPAD)
    cases = {
        "narrow": (narrow, np.array([-5, 4000], ">i4")),
        "three_bytes": (three_bytes, np.array([-70000, 3], "<i4")),
        "short": (short, np.array([-1.5, 1024], "<f4")),
        "spaced": (spaced, np.array([b"a", b"bc"], "S4")),
    }

    def write(part, rank):
        for name, (stored, values) in cases.items():
            made = h5py.h5d.create(part.id, name.encode(), stored, h5py.h5s.create_simple((2,)))
            made.write(h5py.h5s.ALL, h5py.h5s.ALL, values)
            placed(part[name], 2 * rank)
            h5py.h5a.create(part.id, name.encode(), stored, h5py.h5s.create_simple((2,))).write(values)

    dump = h5stitch.open(write_parts(tmp_path, 2, write))
    for name, (_, values) in cases.items():
        assert_same(dump[name][1:], np.concatenate([values[1:], values], dtype=values.dtype))
        assert_same(dump.attrs[name], values)


def test_groups_links_references_and_null_spaces(tmp_path):
    def write(part, rank):
        group = part.create_group("z/inner", track_order=True)
        placed(group.create_dataset("rho", data=[rank, rank]), 2 * rank)
        group["axis"] = [1.0, 2.0, 3.0]
        part["hard"], part["soft"] = group["rho"], h5py.SoftLink("/z/inner")
        part["lost"], part["far"] = h5py.SoftLink("/nowhere"), h5py.ExternalLink("other.h5", "/x")
        part["nothing"] = part.attrs["nothing"] = h5py.Empty("f4")
        part.attrs["region"] = group["axis"].regionref[1:3]
        part.create_dataset("refs", (2,), h5py.ref_dtype)[0] = group["axis"].ref

    dump = h5stitch.open(write_parts(tmp_path, 2, write))
    assert list(dump) == ["far", "hard", "lost", "nothing", "refs", "soft", "z"]
    assert list(dump["soft"].keys()) == ["rho", "axis"]
    assert dump["hard"] == dump["z"]["inner/rho"] == dump["z"][b"/soft/rho"] != dump["soft/axis"]
    assert dump["soft/rho"][:].tolist() == [0, 0, 1, 1]
    assert (dump["soft/rho"].name, dump["z/inner"].parent.name, dump["z"].file) == ("/soft/rho", "/z", dump)
    assert dump.get("soft", getlink=True) == h5stitch.SoftLink("/z/inner")
    assert dump.get("far", getlink=True) == h5stitch.ExternalLink("other.h5", "/x")
    assert ("lost" in dump, "soft/rho" in dump, "soft/no" in dump, 3 in dump) == (True, True, False, False)
    assert dict(dump.items())["lost"] is None
    assert dump["nothing"][()] == dump.attrs["nothing"] == h5stitch.Empty(np.dtype("f4"))
    assert dump["nothing"].shape is None
    reference, null = dump["refs"][:]
    assert (dump[reference][:].tolist(), bool(null)) == ([1, 2, 3], False)
    assert dump.attrs["region"] == h5stitch.Reference("/z/inner/axis", None, [[(1, 3)]])
    for absent, said in [("no", "no object /no"), ("far", "other.h5"), ("hard/x", "no object"), (null, "not the name")]:
        with pytest.raises(KeyError, match=said):
            dump[absent]
    assert dump.attrs.get("no") is None


def test_lists_masks_iteration_and_read_direct(parts):
    field = h5stitch.open(parts)["E"]
    for key in np.s_[[7, 0, -1, 7], (slice(2, 5), [1, 9]), (..., np.arange(8) % 3 == 0), [], WHOLE % 7 == 0, WHOLE < 0]:
        assert_same(field[key], WHOLE[key])
    assert_same(field[2, :, [5, 1]], WHOLE[2][:, [5, 1]])
    assert_like_h5py(field[np.int8(1), 2, -1], WHOLE[1, 2, -1])
    assert_same(np.asarray(field), WHOLE)
    assert [row.sum() for row in field] == [row.sum() for row in WHOLE]
    assert (len(field), field.ndim, field.size, field.nbytes) == (12, 3, WHOLE.size, WHOLE.nbytes)
    for to in np.zeros((3, 10, 8), ">f4"), np.zeros((3, 10, 8), "f8"), np.zeros((3, 10, 8), ">f4", "F"):
        field.read_direct(to, np.s_[4:8:3], np.s_[1:])
        assert (to[1:] == WHOLE[4:8:3]).all() and not to[0].any()


@pytest.mark.parametrize(
    "key",
    [12, -13, (0, 0, 0, 0), (..., ...), 1.5, None, "x", [12], [[0]], ([0], [0]), [True], slice(0, 1, 0)],
    ids=repr,
)
def test_bad_indices(parts, key):
    with pytest.raises(h5stitch.SelectionError) as caught:
        h5stitch.open(parts)["E"][key]
    assert isinstance(caught.value, IndexError)


def test_only_the_parts_that_hold_the_cells_are_touched(tmp_path):
    whole = np.arange(8 * 4).reshape(8, 4)
    paths = write_blocks(tmp_path, {"E": whole}, (4, 2))
    field = h5stitch.open(paths)["E"]
    for rank in {1, 2, 3, 4, 5, 7}:
        paths[rank].unlink()
    assert_same(field[::7, :2], whole[::7, :2])
    with pytest.raises(h5stitch.IncompleteError) as caught:
        field[0]
    assert caught.value.file == str(paths[1])


def test_a_part_that_is_rewritten_after_a_read_is_refused(parts):
    field = h5stitch.open(parts)["E"]
    field[0]
    with h5py.File(parts[0], "a") as part:
        part["more"] = np.zeros(1000)
    with pytest.raises(h5stitch.IncompleteError, match="changed"):
        field[0]


def test_holes_need_allow_missing(tmp_path):
    paths = write_blocks(tmp_path, {"E": WHOLE}, (3,), fillvalue=-1)
    with pytest.raises(h5stitch.IncompleteError, match="rank 1"):
        h5stitch.open(paths[::2])
    dump = h5stitch.open(paths[::2], allow_missing=True)
    assert (dump.missing.ranks, dump["E"].fillvalue) == ([[1, 1]], -1)
    assert dump["E"][::2, 0, 0].tolist() == [0, 160, -1, -1, 640, 800]


def test_a_strided_read_needs_no_memory_for_its_bounding_box(tmp_path):
    def write(part, rank):
        dataset = part.create_dataset("E", (1 << 20, 1 << 20), "f8", chunks=(16, 16))
        placed(dataset, rank << 20, 0)[0, 0] = 1 + rank

    field = h5stitch.open(write_parts(tmp_path, 2, write))["E"]
    assert field.nbytes == 16 << 40
    coarse = field[:: 1 << 16, :: 1 << 16]
    assert (coarse.shape, coarse[0, 0], coarse[16, 0], coarse.sum()) == ((32, 16), 1, 2, 3)


def test_a_set_holds_no_file_and_survives_a_change_of_folder(parts, monkeypatch):
    monkeypatch.chdir(parts[0].parent)
    before = len(os.listdir("/dev/fd"))
    with h5stitch.open("dump.h5.*") as dump:
        field = dump["E"]
        monkeypatch.chdir("/")
        assert_same(field[...], WHOLE)
        assert len(os.listdir("/dev/fd")) == before
        assert (dump.parts, dump.convention, dump.attrs["time"]) == ([str(path) for path in parts], "generic", 1.5)
    assert not dump and "closed" in repr(field)
    with pytest.raises(h5stitch.UsageError, match="closed"):
        field[0]


def test_dask_threads_and_pickles(parts):
    field = h5stitch.open(parts)["E"]
    lazy = dask.array.from_array(field, chunks=(5, 4, 8))
    assert lazy.name == dask.array.from_array(field, chunks=(5, 4, 8)).name
    assert lazy.sum(axis=1).compute(scheduler="threads").tolist() == WHOLE.sum(axis=1).tolist()
    assert dask.array.from_array(field).compute().tolist() == WHOLE.tolist()
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[-1, -1, -1])"
    other = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(field), env=ENVIRONMENT, capture_output=True
    )
    assert other.stdout == b"959.0\n", other.stderr
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(field.__getitem__, range(12))), WHOLE)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_reads_with_threads_of_its_own(tmp_path):
    field = h5stitch.open(write_blocks(tmp_path, {"E": np.ones((400, 400))}, (2,)), threads=2)["E"]
    assert field[...].all()
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not field[...].all()), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("stored", ["<i8", "<u8", "i1", "<f8"])
@pytest.mark.parametrize("dtype", ["u1", ">i2", "u4", "i8"])
def test_conversions_to_integers_clamp_as_in_h5py(tmp_path, stored, dtype):
    values = np.array([-(10**12), -100, -1, 0, 3, 127, 70_000, 10**12]).astype(stored)
    merge(parts := write_blocks(tmp_path, {"x": values}, [2]), tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        ours, expected, to = h5stitch.open(parts)["x"], merged["x"].astype(dtype)[()], np.empty(8, dtype)
    ours.read_direct(to)
    for actual in ours.astype(dtype)[()], np.asarray(ours, dtype), to:
        assert_same(actual, expected)


@pytest.mark.parametrize("place", [np.s_[1, :, [0, 2]], np.s_[0, ::-1, 1:], np.s_[..., 1, :2]])
def test_read_direct_keeps_the_order_of_axes(tmp_path, place):
    values, to = np.arange(4).reshape(2, 2), np.zeros((2, 2, 3))
    h5stitch.open(write_blocks(tmp_path, {"x": values}, [2]))["x"].read_direct(to, None, place)
    written = to[1][:, [0, 2]] if isinstance(place[2], list) else to[place]
    assert written.tolist() == values.tolist() and to.sum() == values.sum()


def test_a_pickle_does_not_read_parts_that_were_rewritten(tmp_path):
    pickled = pickle.dumps(h5stitch.open(write_blocks(tmp_path, {"x": np.zeros(4)}, [2]))["x"])
    write_blocks(tmp_path, {"x": np.ones(6)}, [2])
    with pytest.raises(h5stitch.IncompleteError, match="has changed"):
        pickle.loads(pickled)


FORK_WHILE_READING = """
import os, signal, sys, threading, h5stitch
x, stop = h5stitch.open(sys.argv[1:])["x"], threading.Event()
def read():
    while not stop.is_set():
        x[()]
threading.Thread(target=read).start()
try:
    for _ in range(12):
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(x[1] != b"text")
        assert os.wait()[1] == 0
finally:
    stop.set()
"""


def test_a_fork_waits_for_the_read_of_another_thread(tmp_path):
    parts = write_blocks(tmp_path, {"x": np.full(20_000, "text", h5py.string_dtype())}, [2])
    subprocess.run([sys.executable, "-c", FORK_WHILE_READING, *parts], env=ENVIRONMENT, check=True)


def test_a_script_works_before_and_after_the_merge(tmp_path):
    parts = write_blocks(tmp_path, {"x": WHOLE}, (2, 2), attrs={"title": "a run"})
    names = [tmp_path / "dump.h5", f"{tmp_path}/dump.h5.*", f"{tmp_path}/dump.h5*", tmp_path]

    def check():
        for name in names:
            with h5stitch.open(name, "r") as dump:
                assert_same(pickle.loads(pickle.dumps(dump["x"]))[3:, ::2], WHOLE[3:, ::2])
                assert (dump.convention, dump.proved_complete, dump.attrs["title"]) == ("generic", True, "a run")
                assert "h5stitch" not in dump.attrs
                assert dump["x"].dims == ("dim_0", "dim_1", "dim_2")

    check()
    merge(parts, names[0])
    check()
    # A deletion is interrupted, and then finished.
    for gone in (parts[:1], parts[1:]):
        for part in gone:
            part.unlink()
        check()
    assert h5stitch.open(names[0]).parts == [str(names[0])] and not list(h5stitch.open(names[0], exclude="x"))
    with pytest.raises(h5stitch.UsageError, match="can only be read"):
        h5stitch.open(names[0], "r+")
    with pytest.raises(h5stitch.IncompleteError):
        h5stitch.open(tmp_path / "other.h5")


def test_one_part_does_not_pass_for_a_merged_file(tmp_path):
    assert h5stitch.open(TESTDATA / "expected/0.h5")["density"].dims == ("x", "y", "z")
    with pytest.raises(h5stitch.IncompleteError):
        h5stitch.open(TESTDATA / "cholla/0.h5.0")
    (part, _) = write_parts(tmp_path, 2, lambda file, _: file.create_dataset("x", data=[1]))
    for name in (part, part.with_name("renamed.h5")):
        part = part.rename(name)
        with pytest.raises(h5stitch.Error):
            h5stitch.open(part)


def test_a_few_rows_by_id_come_from_their_own_parts(tmp_path):
    ids = np.random.default_rng(0).permutation(4000)

    def write(file, rank):
        file["ids"] = own = ids[1000 * rank : 1000 * rank + 1100]
        file.create_dataset("x", data=own * 0.5).attrs["global_ids"] = "ids"

    parts = write_parts(tmp_path, 4, write)
    with h5py.File(parts[1], "a") as part:
        part["x"][0] = -1
    rows, good = h5stitch.open(parts)["x"], np.setdiff1d(ids, ids[1000])
    assert [rows[at] for at in good[::7]] == (good[::7] * 0.5).tolist()
    for start in (start for start in range(0, 4000, 50) if not 0 <= ids[1000] - start < 50):
        assert_same(rows[start : start + 50], np.arange(start, start + 50) * 0.5)
    with pytest.raises(h5stitch.InconsistentError, match="both hold the id"):
        rows[ids[1000]]
    parts[3].unlink()
    assert rows[ids[5]] == ids[5] * 0.5
