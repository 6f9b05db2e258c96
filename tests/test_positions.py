"""Positions from names and ranks, several blocks in a file, outer ghosts, and the placements min and max."""

import itertools

import h5py
import numpy as np
import pytest
from placements import check_placement, layout_file, objects
from support import INCOMPLETE, INCONSISTENT, USAGE, assert_same, grid, merge, read, refused, run, write_parts
from test_generic import BOXES, FIELD, attributes, starts, write

PLACES = list(itertools.product(range(2), range(3)))
BLOCK = '[[datasets]]\nmatch = "u"\nplacement = "block"\n'


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.h5"


def named(folder, names, boxes=BOXES):
    paths = [folder / name for name in names]
    for path, box in zip(paths, boxes):
        with h5py.File(path, "w") as part:
            part["u"], part["x"] = FIELD[box], FIELD[0, box[1]]
    return paths


def test_grid_coordinates_in_the_names(tmp_path, out):
    parts = named(tmp_path, [f"flow_x{j + 1}_y{i + 1}.h5" for i, j in PLACES])
    rules = """[defaults]
    grid_coords = { file_name = "*_x{}_y{}.h5" }
    axis_order = "fortran"
    index_base = 1
    [[datasets]]
    match = "x"
    placement = "block"
    grid_coords = { file_name = "*_x{}_*" }"""
    layout = layout_file(tmp_path, rules)
    assert "no part holds" in refused(parts[:-1], out, INCOMPLETE, "--layout", layout)
    check_placement(parts, {"u": FIELD, "x": FIELD[0]}, layout=layout)


def test_offsets_in_the_names_of_a_run(tmp_path, out):
    boxes = grid(FIELD.shape, (3, 1))
    parts = named(tmp_path, [f"slab_{box[0].start}.h5" for box in boxes], boxes)
    layout = layout_file(tmp_path, BLOCK + 'global_offset = { file_name = "slab_{}.h5" }')
    refused(parts[::2], out, INCOMPLETE, "--layout", layout)
    run("merge", tmp_path, "--layout", layout, "--verify")
    assert_same(read(tmp_path / "slab.h5", "u"), FIELD)
    stray = parts[1].rename(tmp_path / "other_2.h5")
    assert "does not match 'slab_{}.h5'" in refused([parts[0], stray], out, INCONSISTENT, "--layout", layout)


def test_a_place_in_the_grid_orders_rows(tmp_path):
    parts = named(tmp_path, [f"p_{i}_{j}.h5" for i, j in PLACES])
    rules = 'rank = { file_name = "p_{}_{}.h5" }\nnranks = [2, 3]\n[[datasets]]\nmatch = "*"\nplacement = "rows"'
    rows = np.tile(FIELD[0], 2)
    check_placement(parts[::-1], {"x": rows}, layout=layout_file(tmp_path, rules))


@pytest.mark.parametrize(("order", "base"), [("c", 0), ("fortran", 1)])
def test_the_rank_in_a_process_grid(tmp_path, out, order, base):
    ranks = [np.ravel_multi_index(place, (2, 3), order=order[0].upper()) + base for place in PLACES]
    parts = named(tmp_path, [f"dump.h5.{rank}" for rank in ranks])
    rules = f'[defaults]\nprocess_grid = [2, 3]\nrank_order = "{order}"\nindex_base = {base}\n'
    layout = layout_file(tmp_path, rules + '[[datasets]]\nmatch = "x"\nplacement = "block"\ngrid_axes = [1]')
    assert merge(parts, tmp_path / "proved.h5", "--layout", layout)["proved_complete"]
    assert "of 6" in refused(parts[:3], out, INCOMPLETE, "--layout", layout)
    check_placement(parts, {"u": FIELD, "x": FIELD[0]}, layout=layout)


def test_ranks_must_be_known_and_inside_the_process_grid(tmp_path, out):
    flags = "--layout", layout_file(tmp_path, BLOCK + "process_grid = [2, 1]")
    halves = grid(FIELD.shape, (2, 1))
    assert "state no rank" in refused(named(tmp_path, ["south.h5", "north.h5"], halves), out, INCONSISTENT, *flags)
    assert "outside the process grid" in refused(
        named(tmp_path, ["a_1.h5", "a_2.h5"], halves), out, INCONSISTENT, *flags
    )


def patches(folder, path, owners=(0, 1, 0, 2, 2, 0), **storage):
    """Six blocks, dealt out unevenly to three ranks."""

    def fill(part, rank):
        part.attrs["time"] = 1.5
        for number, box in enumerate(BOXES):
            for name, values in {"u": FIELD, "v": -FIELD}.items() if owners[number] == rank else ():
                padded = np.pad(values[box], 1, constant_values=-7)
                block = part.create_dataset(path.format(name=name, number=number + 8), data=padded, **storage)
                block.attrs.update(global_offset=starts(box), ghost=1, units="K")

    return write_parts(folder, 3, fill)


@pytest.mark.parametrize("storage", [{}, {"chunks": (2, 2), "compression": "gzip"}])
@pytest.mark.parametrize(
    ("path", "label", "group"),
    [
        ("mesh/patch_{number}/{name}", "/patch_{}", "mesh/"),
        ("{name}/{number}", "/{}", ""),
        ("{name} block={number}", " block={}", ""),
        ("fields_b{number}/{name}", "_b*", "fields/"),
    ],
)
def test_several_blocks_in_a_file(tmp_path, path, label, group, storage):
    layout = layout_file(tmp_path, f'block_label = "{label}"')
    out = check_placement(patches(tmp_path, path, **storage), {f"{group}u": FIELD, f"{group}v": -FIELD}, layout=layout)
    assert objects(out) == {f"{group}u", f"{group}v", group[:-1]} - {""}
    assert attributes(out, f"{group}u") == {"units"} and attributes(out) == {"time"}


def test_blocks_with_positions_rows_and_attributes_of_their_own(tmp_path, out):
    def fill(part, rank):
        for (i, j), box in list(zip(PLACES, BOXES))[3 * rank :][:3]:
            group = part.create_group(f"level/box_{i}_{j}")
            group.attrs.update(dx=0.5, serial=3 * i + j)
            group.update(u=FIELD[box], ids=[3 * i + j] * j, peak=FIELD[box].max(), gamma=1.4)

    rules = f"""block_label = "/box_*"
    {BLOCK}grid_coords = {{ dataset_path = "box_{{}}_{{}}" }}
    [[datasets]]
    match = "/level/ids"
    placement = "rows"
    [[datasets]]
    match = "peak"
    placement = "max"
    """
    parts, layout = write_parts(tmp_path, 2, fill), layout_file(tmp_path, rules)
    assert "--drop-attr serial" in refused(parts, out, INCONSISTENT, "--layout", layout)
    assert "several of its blocks" in refused(parts, out, INCONSISTENT, "--layout", layout, "--per-rank", "serial")
    expected = {"u": FIELD, "ids": np.array([1, 2, 2, 4, 5, 5]), "peak": FIELD.max(), "gamma": np.float64(1.4)}
    expected = {f"level/{name}": values for name, values in expected.items()}
    assert attributes(check_placement(parts, expected, layout=layout, drop_attr="serial"), "level") == {"dx"}


def test_lost_and_clashing_blocks(tmp_path, out):
    parts, flags = patches(tmp_path, "p{number}/{name}"), ("--layout", layout_file(tmp_path, 'block_label = "/p{}"'))
    merge(parts, tmp_path / "only.h5", *flags, "--include", "/v")
    assert objects(tmp_path / "only.h5") == {"v"}
    with h5py.File(parts[0], "r+") as part:
        del part["p13/v"]
    assert "/v is missing from the block /p13" in refused(parts, out, INCOMPLETE, *flags)
    with h5py.File(parts[0], "r+") as part:
        del part["p13"]
    assert "no part holds" in refused(parts, out, INCOMPLETE, *flags)
    with h5py.File(parts[0], "r+") as part:
        part["u"] = 1
    assert "would take the place of /u" in refused(parts, out, INCONSISTENT, *flags)


@pytest.mark.parametrize("is_sized", [False, True])
def test_ghost_cells_at_the_edge_of_the_domain_are_kept(tmp_path, is_sized):
    whole = np.arange(10 * 11.0).reshape(10, 11)

    def fill(part, box):
        rows, columns = box
        piece = whole[rows.start : rows.stop + 3, columns.start : columns.stop + 2].copy()
        # Inner ghosts are stale, so they must not count.
        piece[: 1 if rows.start else 0], piece[:, : 1 if columns.start else 0] = -1, -1
        part["u"] = piece
        part.attrs.update({"global_shape": FIELD.shape} if is_sized else {}, global_offset=starts(box))
        part.attrs["ghost"] = [[1, 2], [1, 1]]

    check_placement(write(tmp_path, BOXES, fill), {"u": whole}, keep_outer_ghosts=True)


@pytest.mark.parametrize("dtype", ["f4", ">f8", "i2", ">u8"])
def test_min_and_max(tmp_path, dtype):
    terms = np.random.default_rng(3).integers(1, 99, (4, 5, 3)).astype(dtype)
    if terms.dtype.kind != "u":
        terms[:, 0] *= -1
    if terms.dtype.kind == "f":
        terms[0, 1, 1] = terms[2, 2, 2] = np.nan
    parts = write_parts(tmp_path, 4, lambda part, rank: part.update(min=terms[rank], max=terms[rank]))
    rules = "".join(f'[[datasets]]\nmatch = "{name}"\nplacement = "{name}"\n' for name in ("min", "max"))
    expected = {"min": terms.min(0).astype(dtype), "max": terms.max(0).astype(dtype)}
    check_placement(parts, expected, layout=layout_file(tmp_path, rules))


def test_a_minimum_of_windows_and_of_what_has_no_order(tmp_path, out):
    def fill(part, rank):
        part["u"], part["z"] = [[5, 6, 7], [9, 2], [4]][rank], [1j]
        part.attrs["at"] = [0, 1, 4][rank]

    parts, rule = write_parts(tmp_path, 3, fill), '[[datasets]]\nplacement = "min"\nmatch = '
    assert "compared by size" in refused(
        parts, out, INCONSISTENT, "--layout", layout_file(tmp_path, rule + '"z"'), "--exclude", "u", "--drop-attr", "at"
    )
    check_placement(
        parts, {"u": np.array([5, 6, 2, 0, 4])}, layout=layout_file(tmp_path, rule + '"u"\nglobal_offset = "at"')
    )


def test_drop_attr_names_attributes_and_never_their_object(tmp_path):
    def fill(part, box):
        part.attrs.update(global_offset=starts(box), clock=box[1].start, kept=1)
        part["u"], part["clock"] = FIELD[box], 2.5
        part["clock"].attrs["units"] = "s"

    out = check_placement(write(tmp_path, BOXES, fill), {"u": FIELD}, drop_attr="clock")
    assert attributes(out) == {"kept"} and attributes(out, "clock") == {"units"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('block_label = "/patch"', "needs {}"),
        ('block_label = "patch_{}/"', "must be like"),
        (BLOCK + 'grid_coords = { file_name = "u.h5" }', "has no {}"),
        (BLOCK + 'grid_coords = { name = "u_{}.h5" }', "file_name"),
        (BLOCK + 'process_grid = [2]\nglobal_offset = "at"', "by itself"),
        (BLOCK + 'rank_order = "c"', "need `process_grid`"),
        ('[[datasets]]\nmatch = "u"\nplacement = "max"\nkeep_outer_ghosts = true', "no meaning"),
    ],
)
def test_a_faulty_key_is_named_with_its_line(tmp_path, text, cause):
    message = run("merge", tmp_path, "--layout", layout_file(tmp_path, text), code=USAGE).stderr
    assert cause in message and ", line " in message


def test_a_file_wins_over_a_built_in_layout_but_a_folder_does_not(tmp_path):
    parts = named(tmp_path, ["a_0.h5", "a_1.h5"], grid(FIELD.shape, (2, 1)))
    (tmp_path / "ipic3d").mkdir()
    assert "no dataset has a placement" in run("inspect", *parts, "--layout", "ipic3d", cwd=tmp_path, code=4).stderr
    (tmp_path / "ipic3d").rmdir()
    layout_file(tmp_path, BLOCK + "process_grid = [2]").rename(tmp_path / "ipic3d")
    merge(parts, tmp_path / "out.h5", "--layout", "ipic3d", cwd=tmp_path)
    assert_same(read(tmp_path / "out.h5", "u"), FIELD)


def test_the_ghosts_of_blocks_are_checked_against_their_owners(tmp_path):
    parts, layout = patches(tmp_path, "p{number}/{name}"), layout_file(tmp_path, 'block_label = "/p{}"')
    assert "is -7.0" in run("inspect", *parts, "--layout", layout, "--check-ghosts", code=5).stdout


@pytest.mark.parametrize(("dtype", "mark"), [(">f4", 1e20), ("f8", -999), ("i2", 7)])
@pytest.mark.parametrize("name", ["sum", "min", "max"])
def test_a_fill_value_is_no_term(tmp_path, name, dtype, mark):
    terms = np.ma.masked_equal([[1, 0, 0, 3], [0, 2, 0, 4], [5, 0, 0, 2]], 0).astype(dtype)

    def fill(part, rank):
        part["u"] = terms[rank].filled(mark)
        part["u"].attrs["_FillValue"] = np.dtype(dtype).type(mark)

    layout = layout_file(tmp_path, f'[[datasets]]\nmatch = "u"\nplacement = "{name}"')
    expected = getattr(terms, name)(0).filled(mark).astype(dtype)
    check_placement(write_parts(tmp_path, 3, fill), {"u": expected}, layout=layout)


@pytest.mark.parametrize(("name", "zero"), [("min", -0.0), ("max", 0.0)])
def test_the_sign_of_a_zero_does_not_depend_on_the_rank(tmp_path, out, name, zero):
    parts = write_parts(tmp_path, 2, lambda part, rank: part.update(u=np.roll([0.0, -0.0], rank)))
    merge(parts, out, "--layout", layout_file(tmp_path, f'[[datasets]]\nmatch = "u"\nplacement = "{name}"'))
    assert_same(read(out, "u"), [zero, zero])


def test_links_follow_the_blocks_to_their_merged_dataset(tmp_path, out):
    parts = patches(tmp_path, "p{number}/{name}")
    for path in parts:
        with h5py.File(path, "r+") as part:
            for group in list(part):
                part[f"{group}/alias"] = h5py.SoftLink(f"/{group}/u")
            part["first"] = h5py.SoftLink("/p8/v")
    merge(parts, out, "--layout", layout_file(tmp_path, 'block_label = "/p{}"'))
    assert_same(read(out, "alias"), FIELD)
    assert_same(read(out, "first"), -FIELD)
