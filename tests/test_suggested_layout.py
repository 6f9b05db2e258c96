"""`inspect --suggest-layout`: a draft merges the set rightly, or says what is open and does not merge it."""

import re

import numpy as np
import pytest
from package import h5stitch
from support import INCONSISTENT, TESTDATA, assert_same, grid, merge, read, refused, run
from test_coordinates import DEPTH, tiles
from test_generic import starts, write

RANDOM = np.random.default_rng(5)
CELLS, NODES = RANDOM.random((8, 12)), RANDOM.random((9, 13))


def draft(parts):
    """The text, and the flags that use it."""
    text, path = run("inspect", *parts, "--suggest-layout").stdout, parts[0].parent / "draft.toml"
    path.write_text(text)
    return text, ("--layout", path)


CODES = {
    "scalars": lambda part, i, j: part.attrs.update(jstart=j + 1, istart=i + 1, nx=8, ny=12),
    "fortran": lambda part, i, j: part.create_group("Header").attrs.update(lo=[j, i], n=[12, 8]),
    "dataset": lambda part, i, j: part.create_dataset("topology/start", data=[i, j]),
}


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize(("ranks", "ghost"), [((3, 5), 0), ((2, 2), 2), ((3, 2), 1), ((3, 1), 0)])
def test_the_draft_merges_a_solver(tmp_path, code, ranks, ghost):
    boxes = grid(CELLS.shape, ranks)
    count = len(boxes)

    def fill(part, box):
        (rows, columns), rank = box, boxes.index(box)
        CODES[code](part, *starts(box))
        part.attrs.update(myid=rank, nprocs=count, wall_time=rank / 7, step=40)
        part["fields/rho"] = np.pad(CELLS[box], ghost)
        part["fields/velocity"] = np.stack([np.pad(CELLS[box] + axis, ghost) for axis in range(3)])
        part["fields/flux"] = np.pad(NODES[rows.start : rows.stop + 1, columns], ghost)
        part["grid/x"], part["grid/y"] = CELLS[rows, 0], CELLS[0, columns]
        part["tracers/mass"], part["energy"], part["gamma"] = [rank * 1.0] * (30 + rank**2), rank / 3, [1.4, 1.6]

    parts, out = write(tmp_path, boxes, fill), tmp_path / "out.h5"
    text, flags = draft(parts)
    assert "UNDECIDED:" not in text
    assert merge(parts, out, *flags)["proved_complete"]
    expected = {
        "fields/rho": CELLS,
        "fields/velocity": np.stack([CELLS + axis for axis in range(3)]),
        "fields/flux": NODES[:, :12],
        "grid/x": CELLS[:, 0],
        "grid/y": CELLS[0],
        "tracers/mass": np.repeat(np.arange(count) * 1.0, 30 + np.arange(count) ** 2),
        "energy": np.arange(count) / 3,
        "gamma": [1.4, 1.6],
    }
    for name, values in expected.items():
        assert_same(read(out, name), values)


def uncomment(text, nth):
    """Takes up one of the rules that are commented out."""
    rule = re.findall(r"^# \[\[datasets]]\n(?:# .*\n)+", text, re.MULTILINE)[nth]
    return text.replace(rule, re.sub("^# ", "", rule, flags=re.MULTILINE))


def test_square_blocks_leave_the_order_of_the_axes_open(tmp_path):
    whole = CELLS[:, :8]

    def fill(part, box):
        part["u"], part.attrs["at"] = whole[box], starts(box)[::-1]

    parts, out = write(tmp_path, grid(whole.shape, (2, 2)), fill), tmp_path / "out.h5"
    text, flags = draft(parts)
    assert "UNDECIDED: the pieces fit in 2 ways" in text
    refused(parts, out, INCONSISTENT, *flags)
    flags[1].write_text(uncomment(text, 1))
    merge(parts, out, *flags)
    assert_same(read(out, "u"), whole)


def test_a_process_grid_leaves_the_ghosts_open(tmp_path):
    boxes = grid(CELLS.shape, (3, 2))

    def fill(part, box):
        part["u"], part.attrs["coords"] = CELLS[box], divmod(boxes.index(box), 2)
        part["neighbour"] = [(boxes.index(box) + 1) % 6]

    parts, out = write(tmp_path, boxes, fill), tmp_path / "out.h5"
    text, flags = draft(parts)
    assert "UNDECIDED: a process grid" in text and "global_offset" not in text
    refused(parts, out, INCONSISTENT, *flags)
    flags[1].write_text(uncomment(text, 0))
    merge(parts, out, *flags)
    assert_same(read(out, "u"), CELLS)


def test_tiles_without_a_position_are_not_guessed_at(tmp_path):
    parts = write(tmp_path, grid(CELLS.shape, (2, 2)), lambda part, box: part.update(u=CELLS[box]))
    text, flags = draft(parts)
    assert "nothing shows where their pieces lie" in text
    refused(parts, tmp_path / "out.h5", INCONSISTENT, *flags)


@pytest.mark.parametrize("name", ["time", "sim_time"])
def test_a_part_of_another_step_is_not_waved_through(tmp_path, name):
    def fill(part, box):
        part["u"] = CELLS[box]
        part.attrs.update({"start": starts(box), name: 2.0 if box[0].start == 2 else 1.0})

    parts = write(tmp_path, grid(CELLS.shape, (3, 1)), fill)
    text, flags = draft(parts)
    assert "different steps" in text
    assert name in refused(parts, tmp_path / "out.h5", INCONSISTENT, *flags)


def test_names_stay_text(tmp_path):
    name = 'u"[1]*\nversion = 2'

    def fill(part, box):
        part[name] = CELLS[box]
        part.attrs.update({"start": starts(box), "a'\n[b]": box[0].start / 7})

    parts = write(tmp_path, grid(CELLS.shape, (3, 2)), fill)
    merge(parts, tmp_path / "out.h5", *draft(parts)[1])
    assert_same(read(tmp_path / "out.h5", name), CELLS)


def test_coordinates_blocks_and_known_codes_are_pointed_out(tmp_path):
    parts = tiles(tmp_path, grid((9, 12), (2, 3)))
    merge(parts, tmp_path / "out.nc", *draft(parts)[1])
    assert_same(read(tmp_path / "out.nc", "depth"), DEPTH)
    parts = write(tmp_path, range(3), lambda part, rank: part.update({f"patch_{rank}/u": CELLS}))
    assert '# block_label = "/patch_{}"' in draft(parts)[0]
    [inspection] = h5stitch.inspect(TESTDATA / "cholla", suggest_layout=True)
    assert "follow the convention cholla" in inspection.suggested_layout


@pytest.mark.parametrize("base", [0, 1])
def test_cells_are_not_joined_with_their_local_numbers(tmp_path, base):
    def fill(part, rank):
        part["xyz"] = RANDOM.random((20 + rank, 3))
        part["corners"] = np.arange(3 * (30 + rank)).reshape(-1, 3) % (20 + rank) + base
        part["tags"] = np.arange(20 + rank)

    parts, out = write(tmp_path, range(3), fill), tmp_path / "out.h5"
    text, flags = draft(parts)
    refused(parts, out, INCONSISTENT, *flags)
    flags[1].write_text(re.sub(r"^# (\[\[|\w+ = )", r"\1", text, flags=re.MULTILINE))
    merge(parts, out, *flags)
    points = [read(part, "xyz")[read(part, "corners") - base] for part in parts]
    assert_same(read(out, "xyz")[read(out, "corners") - base], np.concatenate(points))


@pytest.mark.parametrize("shared", [1, 4])
def test_slabs_that_overlap_are_not_taken_for_a_list(tmp_path, shared):
    line, spans = RANDOM.random((40, 3)), [(0, 9), (9, 19), (19, 30)]
    parts = write(tmp_path, spans, lambda part, span: part.update(u=line[span[0] : span[1] + shared]))
    text, flags = draft(parts)
    assert "starts with the last rows" in text
    refused(parts, tmp_path / "out.h5", INCONSISTENT, *flags)
