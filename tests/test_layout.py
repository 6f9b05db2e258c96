"""Layout files, and the two in examples/layouts."""

import shutil

import h5py
import numpy as np
import pytest
from support import (
    INCOMPLETE,
    INCONSISTENT,
    ROOT,
    USAGE,
    assert_same,
    grid,
    merge,
    provenance,
    read,
    refused,
    run,
    write_blocks,
)
from test_generic import BOXES, FIELD, attributes, plain, starts, write
from whole_runs import edit

IPIC3D = ("--layout", "ipic3d")
FORTRAN = ("--layout", ROOT / "examples/layouts/fortran.toml")
NODES = np.random.default_rng(1).random((7, 5, 3))
CELLS = NODES[1:, 1:, 1:]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.h5"


def layout(folder, text):
    (folder / "layout.toml").write_text("version = 1\n" + text)
    return "--layout", folder / "layout.toml"


def ipic3d(folder, ranks=(3, 2, 1), cycles=(0, 10)):
    folder.mkdir(exist_ok=True)
    paths = []
    for rank, (coords, box) in enumerate(zip(np.ndindex(ranks), grid(CELLS.shape, ranks))):
        paths.append(folder / f"proc{rank}.hdf")
        with h5py.File(paths[-1], "w") as part:
            part["topology/cartesian_coord"] = np.int32(coords)
            part["topology/cartesian_rank"] = np.int32([rank])
            part["topology/Xleft_neighbor"] = np.int32([rank - 2])
            nodes = NODES[tuple(slice(span.start, span.stop + 1) for span in box)].copy()
            if coords[0] < ranks[0] - 1:
                nodes[-1] += 1e-12
            for cycle in cycles:
                part[f"fields/Bx/cycle_{cycle}"] = nodes * cycle
                part[f"moments/species_0/rho/cycle_{cycle}"] = -nodes
                part[f"potentials/phi/cycle_{cycle}"] = CELLS[box]
                part[f"particles/species_0/x/cycle_{cycle}"] = np.full(rank, float(rank))
                part[f"energy/kinetic/species_0/cycle_{cycle}"] = part[f"energy/magnetic/cycle_{cycle}"] = [rank / 2]
    return paths


def test_ipic3d(tmp_path):
    parts = ipic3d(tmp_path)
    with h5py.File(tmp_path / "settings.hdf", "w") as settings:
        settings["topology/Nprocs"] = [6]
    run("merge", tmp_path, *IPIC3D, "--verify", "--no-sync")
    out = tmp_path / "proc.hdf"
    assert_same(read(out, "fields/Bx/cycle_10"), NODES * 10)
    assert_same(read(out, "moments/species_0/rho/cycle_0"), -NODES)
    assert_same(read(out, "potentials/phi/cycle_0"), CELLS)
    assert_same(read(out, "particles/species_0/x/cycle_0"), np.repeat(np.arange(6.0), np.arange(6)))
    assert_same(read(out, "energy/kinetic/species_0/cycle_0"), [7.5])
    assert_same(read(out, "energy/magnetic/cycle_0"), np.arange(6).reshape(6, 1) / 2)
    with h5py.File(out) as file:
        assert "topology" not in file
    run("verify", out, *parts)


@pytest.mark.parametrize("ranks", [(3, 2, 1), (3, 1, 1)])
def test_a_damaged_ipic3d_set_is_refused(tmp_path, out, ranks):
    parts, flags = ipic3d(tmp_path, ranks), [*IPIC3D, "--expect-parts", np.prod(ranks)]
    assert "proc1.hdf" in refused(parts[:1] + parts[2:], out, INCOMPLETE, *IPIC3D)
    assert parts[-1].name in refused(parts[:-1], out, INCOMPLETE, *flags)
    assert "duplicate" in refused([*parts, shutil.copy(parts[1], tmp_path / "proc9.hdf")], out, INCONSISTENT, *IPIC3D)
    for cycles in [(0,), (0, 20), (0, 10, 20)]:
        other = ipic3d(tmp_path / "other", ranks, cycles)
        for at in (0, 1, len(parts) - 1):
            assert "cycle_" in refused([*parts[:at], other[at], *parts[at + 1 :]], out, INCOMPLETE, *flags)


U = np.arange(7 * 10.0).reshape(7, 10)


def fortran(folder):
    def fill(part, box):
        rank, (rows, columns) = BOXES.index(box), box
        header = {"myid": rank, "nprocs": 6, "istep": 40, "istart": columns.start + 1, "jstart": rows.start + 1}
        header |= {"nx": 9, "ny": 7, "nhalo": 2, "neighbours": [rank - 1, rank + 1], "wall_time": rank / 4}
        part.create_group("Header").attrs.update(header)
        part["flow/p"] = np.pad(FIELD[box], 2)
        part["flow/u"] = np.pad(U[rows, columns.start : columns.stop + 1], 2)
        part["flow/species"] = [np.pad(FIELD[box] * n, 2) for n in (1, 2, 3)]
        part["grid/x"] = np.arange(9.0)[columns]
        part.update({"tracers/id": [(rank + 1) % 6, rank], "tracers/owner": [(rank + 1) % 6, rank]})
        part.update({"tracers/age": [-1.0, rank], "statistics/histogram": [[1, rank]], "reaction_rates": np.eye(5)})

    return write(folder, BOXES, fill)


def test_fortran(tmp_path, out):
    assert merge(fortran(tmp_path), out, *FORTRAN)["convention"] == "generic"
    expected = {"flow/p": FIELD, "flow/u": U, "flow/species": [FIELD * n for n in (1, 2, 3)], "grid/x": np.arange(9.0)}
    expected |= {"tracers/age": np.arange(6.0), "statistics/histogram": [[6, 15]], "reaction_rates": np.eye(5)}
    for name, values in expected.items():
        assert_same(read(out, name), values)
    assert attributes(out, "Header") == {"istep", "nx", "ny", "wall_time"}
    with h5py.File(out) as file:
        assert_same(file["Header"].attrs["wall_time"], np.arange(6) / 4)


def test_a_damaged_fortran_set_is_refused(tmp_path, out):
    parts = fortran(tmp_path)
    assert "rank 2 of 6" in refused(parts[:2] + parts[3:], out, INCOMPLETE, *FORTRAN)
    assert "rank 5 of 6" in refused(parts[:-1], out, INCOMPLETE, *FORTRAN)
    copy = shutil.copy(parts[1], tmp_path / "dump.h5.6")
    assert "duplicate" in refused([*parts, copy], out, INCONSISTENT, *FORTRAN)
    edit(parts[0], "Header", istep=41)
    assert f"but 41 in {parts[0]}" in refused(parts, out, INCONSISTENT, *FORTRAN)


def on_grid(folder):
    def fill(part, box):
        part.attrs.update(coords=divmod(BOXES.index(box), 3), dims=[2, 3], n=FIELD.shape, when="noon")
        part["u"] = FIELD[box]

    text = 'nranks = "dims"\nstep = "when"\n[defaults]\ngrid_coords = "coords"\nglobal_shape = "n"'
    return write(folder, BOXES, fill), layout(folder, text)


def test_a_process_grid_may_be_uneven(tmp_path, out):
    parts, flags = on_grid(tmp_path)
    merge(parts, out, *flags)
    assert_same(read(out, "u"), FIELD)


def test_a_hole_in_a_process_grid_is_filled_only_where_its_size_is_known(tmp_path, out):
    parts, flags = on_grid(tmp_path)
    assert "of 6" in refused(parts[3:], out, INCOMPLETE, *flags)
    assert "unknown" in refused(parts[3:], out, INCOMPLETE, *flags, "--allow-missing")
    merge(parts[1:], out, *flags, "--allow-missing")
    expected = FIELD.copy()
    expected[BOXES[0]] = 0
    assert_same(read(out, "u"), expected)


@pytest.mark.parametrize(
    ("values", "code", "words"),
    [
        ({"coords": [0, 2]}, INCONSISTENT, "the width of /u"),
        ({"coords": [-1, 2]}, INCONSISTENT, "coordinate -1"),
        ({"coords": [2**63 - 1, 2]}, INCONSISTENT, "grid coordinate"),
        ({"coords": [10**9, 2]}, INCONSISTENT, "outside its global shape"),
        ({"when": "dusk"}, INCONSISTENT, "the step"),
        ({"when": None}, INCONSISTENT, "when is missing"),
    ],
)
def test_a_part_that_does_not_fit_the_grid_is_refused(tmp_path, out, values, code, words):
    parts, flags = on_grid(tmp_path)
    edit(parts[5], "/", **values)
    assert words in refused(parts, out, code, *flags)


def test_padding_needs_the_local_shape_and_the_ghosts(tmp_path, out):
    def fill(part, box):
        padded = np.full((7, 7), -1, FIELD.dtype)
        rows, columns = size = FIELD[box].shape if box else (0, 0)
        padded[1 : rows + 1, 1 : columns + 1] = FIELD[box] if box else 0
        part.update({"a/u": padded, "a/corner": np.subtract(starts(box), 1) if box else [-1, -1], "a/size": size})

    parts = write(tmp_path, [*BOXES, None], fill)
    text = '[defaults]\nglobal_offset = "./corner"\nlocal_shape = "./size"\noffset_includes_ghost = true\n'
    assert "ghost = 0" in refused(parts, out, INCONSISTENT, *layout(tmp_path, text))
    assert "room for" in refused(parts, out, INCONSISTENT, *layout(tmp_path, text + "ghost = 3"))
    merge(parts, out, *layout(tmp_path, text + "ghost = 3"), "--ghost", 1)
    assert_same(read(out, "a/u"), FIELD)
    with h5py.File(out) as file:
        assert list(file["a"]) == ["u"]


def test_each_group_has_its_own_relative_source(tmp_path, out):
    def fill(part, rank):
        part.update({"a/u": [rank] * 2, "a/at": 2 * rank, "b/u": [rank] * 2, "b/at": 2 - 2 * rank, "at": 0})

    merge(write(tmp_path, range(2), fill), out, "--offset-attr", "./at")
    assert_same([read(out, "a/u"), read(out, "b/u")], [[0, 0, 1, 1], [1, 1, 0, 0]])


def test_windows_are_summed_and_the_first_rule_wins(tmp_path, out):
    def fill(part, rank):
        part.update({"image": [1.0, 2.0], "scratch/a": [rank], "scratch/keep": [[rank]]})
        part.attrs.update(window=rank, rank=3)

    text = """rank = false
        [[datasets]]
        match = "image"
        placement = "sum"
        global_offset = "window"
        global_shape = 5
        [[datasets]]
        match = "keep"
        placement = "rows"
        concat_axis = 1
        [[datasets]]
        match = "/scratch"
        placement = "drop"
    """
    merge(write(tmp_path, range(3), fill), out, *layout(tmp_path, text))
    assert_same(read(out, "image"), [1.0, 3.0, 3.0, 2.0, 0.0])
    assert_same(read(out, "scratch/keep"), [[0, 1, 2]])
    with h5py.File(out) as file:
        assert list(file["scratch"]) == ["keep"] and file.attrs["rank"] == 3


def test_a_dataset_may_be_a_source_whole_and_by_element(tmp_path, out):
    def fill(part, box):
        part.update({"at": starts(box), "u": FIELD[box], "x": np.arange(9)[box[1]]})

    text = '[[datasets]]\nmatch = "x"\nplacement = "block"\nglobal_offset = "/at[1]"'
    merge(write(tmp_path, BOXES, fill), out, *layout(tmp_path, text), "--offset-attr", "/at")
    assert_same(read(out, "x"), np.arange(9))
    with h5py.File(out) as file:
        assert list(file) == ["u", "x"]


def test_a_scalar_among_blocks_needs_no_position(tmp_path, out):
    def fill(part, box):
        part.update({"f/u": FIELD[box], "f/time": 2.5})
        part["f/u"].attrs["at"] = starts(box)

    text = '[[datasets]]\nmatch = "f"\nplacement = "block"\nglobal_offset = "at"'
    merge(write(tmp_path, BOXES, fill), out, *layout(tmp_path, text))
    assert_same(read(out, "f/u"), FIELD)
    assert read(out, "f/time") == 2.5


def test_a_layout_that_matches_nothing_merges_nothing(tmp_path, out):
    assert "with --layout, no dataset" in refused(ipic3d(tmp_path), out, INCONSISTENT, *layout(tmp_path, ""))


RULE = b'version = 1\n\n[[datasets]]\nmatch = "u"\nplacement = "block"\n'


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (b"", 1, "version = 1"),
        (b"# new\nversion = 2\nnovel = 1", 2, "version 2"),
        (b"version = 1\nranks = 3", 2, "unknown key `ranks`"),
        (RULE + b"gohst = 1", 6, "unknown key `gohst`"),
        (RULE.replace(b"\n", b"\r\n") + b"gohst = 1", 6, "unknown key `gohst`"),
        (RULE + b"ghost = 1.5", 6, "found float"),
        (RULE + b"ghost = []", 6, "empty"),
        (RULE + b"ghost = [[1, 2, 3]]", 6, "found array"),
        (RULE + b'ghost = "g[-1]"', 6, "index"),
        (RULE + b'ghost = "/Header@"', 6, "/object@attribute"),
        (RULE + b"ghost = 99999999999999999999", 6, ""),
        (RULE + b"ghost = " + b"[" * 5000, 6, ""),
        (RULE + b"shared_plane = 1", 6, "true, false"),
        (RULE + b"axes = [-1]", 6, "-1"),
        (RULE + b"index_base = 2", 3, "0 or 1"),
        (RULE + b'global_ids = "ids"', 3, "`global_ids` has no meaning"),
        (RULE + b'global_offset = "a"\ngrid_coords = "b"', 3, "keep one"),
        (RULE.replace(b"block", b"blocks"), 5, "`blocks`"),
        (RULE.replace(b'"u"', b'"[u"'), 4, "not a glob"),
        (RULE.replace(b'match = "u"', b""), 3, "needs `match`"),
        (RULE.replace(b"[[datasets]]", b"[datasets]"), 3, ""),
        (b'version = 1\n[defaults]\nplacement = "rows"', 2, "belong in"),
        (RULE + b"# caf\xe9", 6, "UTF-8"),
        (RULE.decode().encode("utf-16"), 1, "UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_in_the_file_is_named_with_its_line(tmp_path, out, text, line, words):
    (tmp_path / "layout.toml").write_bytes(text)
    message = refused(plain(tmp_path), out, USAGE, "--layout", tmp_path / "layout.toml")
    assert f"layout.toml, line {line}: " in message and words in message


def test_a_file_that_is_no_layout_is_refused(tmp_path, out):
    parts = plain(tmp_path)
    assert "cannot read the layout" in refused(parts, out, USAGE, "--layout", tmp_path / "absent.toml")
    (tmp_path / "large.toml").write_text("\n" * (2 << 20))
    assert "1 MiB" in refused(parts, out, USAGE, "--layout", tmp_path / "large.toml")


def test_a_file_saved_on_windows_means_the_same(tmp_path, out):
    (tmp_path / "layout.toml").write_text(
        (ROOT / "examples/layouts/ipic3d.toml").read_text(), encoding="utf-8-sig", newline="\r\n"
    )
    merge(ipic3d(tmp_path), out, "--layout", tmp_path / "layout.toml")
    assert_same(read(out, "fields/Bx/cycle_10"), NODES * 10)


def test_a_layout_may_come_through_a_pipe(tmp_path):
    parts, text = write_blocks(tmp_path, {"x": np.arange(4)}, [2]), "version = 1"
    (tmp_path / "layout.toml").write_text(text)
    merge(parts, tmp_path / "piped.h5", "--layout", "/dev/stdin", input=text)
    merge(parts, tmp_path / "named.h5", "--layout", tmp_path / "layout.toml")
    assert len({provenance(tmp_path / name)["options"]["layout_hash"] for name in ["piped.h5", "named.h5"]}) == 1
