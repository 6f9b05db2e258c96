"""VizSchema: the merged file must be what one rank that held the whole grid would have written."""

import itertools

import h5py
import numpy as np
import pytest
from damage import check_damage_is_refused
from support import INCOMPLETE, INCONSISTENT, assert_same, grid, merge, provenance, read, refused, run
from vizschema import ORDERS, even_nodes, sample, tag, write_field, write_particles
from whole_runs import assert_same_file, attributes, copy_sample, edit, merge_in_place

KINDS = ["uniform", "rectilinear", "structured"]
MESH = "globalGridGlobal"


def numbers(*shape):
    return np.arange(1.0, np.prod(shape) + 1).reshape(shape)


def nodes_of(kind, cells):
    return even_nodes(cells) if kind == "uniform" else [np.arange(count + 1.0) ** 1.5 - 2 for count in cells]


def whole(nodes):
    return [tuple(slice(0, len(line) - 1) for line in nodes)]


def check(folder, values, nodes, boxes, **options):
    report = merge(write_field(folder / "parts", values, nodes, boxes, **options), folder / "out.h5")
    (expected,) = write_field(folder / "whole", values, nodes, whole(nodes), **options)
    assert_same_file(folder / "out.h5", expected)
    return report


def slabs(folder, count=4, kind="uniform", **options):
    cells = (3 * count, 3)
    values = numbers(cells[0] + 1, 4)
    return write_field(folder, values, nodes_of(kind, cells), grid(cells, (count, 1)), kind=kind, **options)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_mesh_centering_and_index_order(tmp_path, kind, order):
    cases = [
        ("nodal", (5, 4, 3), (2, 1, 2), (6, 5, 4)),
        ("zonal", (4, 4, 4), (1, 2, 2), (4, 4, 4, 4)),
        ("edge", (5, 4), (2, 2), (6, 5, 3)),
        ("face", (3, 5), (1, 3), (3, 6)),
        ("zonal", (7,), (3,), (7, 2)),
    ]
    for index, (centering, cells, ranks, shape) in enumerate(cases):
        (folder := tmp_path / str(index)).mkdir()
        options = {"kind": kind, "order": order, "centering": centering, "mesh_order": ORDERS[index % 4]}
        report = check(folder, numbers(*shape), nodes_of(kind, cells), grid(cells, ranks), **options)
        assert report["convention"] == "vizschema"
        assert report["proved_complete"] == (kind != "structured")


@pytest.mark.parametrize(("kind", "start_cell"), [*itertools.product(KINDS[:2], [True, False]), ("structured", True)])
def test_uneven_boxes_in_any_rank_order(tmp_path, kind, start_cell):
    corners = [(5, 9, 2, 6), (0, 2, 0, 3), (0, 5, 3, 6), (2, 5, 0, 3), (5, 6, 0, 2), (6, 9, 0, 2)]
    boxes = [(slice(a, b), slice(c, d)) for a, b, c, d in corners]
    check(tmp_path, numbers(10, 7, 3), nodes_of(kind, (9, 6)), boxes, kind=kind, start_cell=start_cell)


def test_falling_coordinates(tmp_path):
    nodes = [-line for line in nodes_of("rectilinear", (6, 4))]
    check(tmp_path, numbers(7, 5), nodes, grid((6, 4), (3, 2)), kind="rectilinear", start_cell=False)


def test_single_precision_bounds_far_from_the_origin(tmp_path):
    """A moving window: one cell is only some fifty steps of float32."""
    nodes = [np.float32(0.02 + 1e-7 * np.arange(61))]
    check(tmp_path, numbers(61), nodes, grid((60,), (20,)), start_cell=False)
    parts = write_field(tmp_path, numbers(61), [np.float32(0.02 + 3e-9 * np.arange(61))], grid((60,), (6,)))
    merge(parts, tmp_path / "by_start_cell.h5")
    for part in parts:
        edit(part, MESH, vsStartCell=None)
    assert "too imprecise" in refused(parts, tmp_path / "no.h5", INCONSISTENT)


def test_old_names_scalars_and_paths(tmp_path):
    parts = [tmp_path / f"old_{rank}_1.h5" for rank in range(3)]
    for rank, path in enumerate(parts):
        with h5py.File(path, "w") as file:
            mesh = tag(file.create_group("run/grid"), vsType="mesh", vsKind="uniformCartesian", vsMD="grid")
            tag(mesh, numPhysCells=np.uint8(100), startCell=100 * rank - 50, lowerBounds=rank / 4)
            tag(mesh, upperBounds=(rank + 1) / 4)
            file["alias"] = h5py.SoftLink("/run/grid")
            for name, target in [("near", "grid"), ("far", "/run/grid"), ("linked", "/alias")]:
                field = file.create_dataset(f"run/{name}", data=100 * rank + np.arange(101))
                field.attrs.update(vsType="variable", vsMesh=target, vsMD=name)
    merge(parts, out := tmp_path / "out.h5")
    for name in ["near", "far", "linked"]:
        assert_same(read(out, f"run/{name}"), np.arange(301))
        assert "vsMD" not in attributes(out, f"run/{name}")
    expected = {"numPhysCells": 300, "startCell": -50, "lowerBounds": 0.0, "upperBounds": 0.75}
    assert attributes(out, "run/grid") == {"vsType": b"mesh", "vsKind": b"uniformCartesian", **expected}


def test_a_rank_without_cells(tmp_path):
    boxes = [(slice(0, 3),), (slice(3, 3),), (slice(3, 5),)]
    check(tmp_path, numbers(6, 2), even_nodes((5,)), boxes)
    check(tmp_path / "parts", numbers(5), even_nodes((5,)), boxes, centering="zonal")


def write_puffin(folder, values, cuts, step=30):
    """As Puffin's outputH5Field3DID: N nodes on N cells, a start cell of 0, and each rank's own limits."""
    folder.mkdir(exist_ok=True)
    paths = []
    for rank, (low, high) in cuts.items():
        paths.append(folder / f"fel_aperp_active_real_{rank}_{step}.h5")
        with h5py.File(paths[-1], "w") as file:
            bounds = {"vsLowerBounds": [-0.3, -0.2, low * 0.00784], "vsUpperBounds": [0.3, 0.2, high * 0.00784]}
            field = file.create_dataset("aperp_active_real", data=values[low:high])
            tag(field, vsType="variable", vsCentering="nodal", vsIndexOrder="compMajorF", vsMesh="meshScaled   ")
            tag(field, vsLimits="globalLimits")
            mesh = tag(file.create_group("meshScaled"), vsType="mesh", vsKind="uniform", **bounds)
            tag(mesh, vsStartCell=np.int32([0, 0, 0]), vsNumCells=np.int32([3, 2, high - low]))
            tag(file.create_group("globalLimits"), vsType="limits", vsKind="Cartesian", **bounds)
            tag(file.create_group("time"), vsType="time", vsStep=step, vsTime=step / 7)
    return paths


def test_puffin(tmp_path):
    values = numbers(520, 2, 3)
    parts = write_puffin(tmp_path / "parts", values, {0: (500, 503), 1: (503, 504), 3: (504, 511)})
    assert not merge(parts, tmp_path / "out.h5")["proved_complete"]
    assert_same_file(tmp_path / "out.h5", write_puffin(tmp_path / "whole", values, {0: (500, 511)})[0])
    assert "ranks 0, 2" in refused(parts[1:], tmp_path / "no.h5", INCOMPLETE)
    assert not merge(parts[:1], tmp_path / "lone.h5")["proved_complete"]


def test_damaged_puffin_sets(tmp_path):
    cuts = {rank: (3 * rank, 3 * rank + 3) for rank in range(4)}
    parts, strangers = (write_puffin(tmp_path / "parts", numbers(12, 2, 3), cuts, step) for step in (30, 60))
    check_damage_is_refused(parts, strangers, tmp_path, unseen=["last"])


@pytest.mark.parametrize(("kind", "start_cell"), [*itertools.product(KINDS[:2], [True, False]), ("structured", True)])
def test_damaged_fields(tmp_path, kind, start_cell):
    parts, strangers = (slabs(tmp_path / "parts", kind=kind, start_cell=start_cell, step=step) for step in (10, 20))
    messages = check_damage_is_refused(parts, strangers, tmp_path, unseen=["last"] if kind == "structured" else [])
    assert "vsTime" in messages["step"]
    assert "duplicate" in messages["duplicate"]


def test_a_slab_lost_between_listed_nodes_shows_in_the_rank_numbers(tmp_path):
    parts = slabs(tmp_path, 3, "rectilinear", start_cell=False)
    assert "rank 1" in refused(parts[::2], tmp_path / "no.h5", INCOMPLETE)


def test_limits_state_the_whole_unless_the_count_is_given(tmp_path):
    parts = slabs(tmp_path)
    assert "--expect-parts" in refused(parts[:3], tmp_path / "no.h5", INCOMPLETE)
    refused(parts[:1], tmp_path / "no.h5", INCOMPLETE)
    merge(parts[:3], tmp_path / "region.h5", "--expect-parts", 3)
    assert attributes(tmp_path / "region.h5", MESH)["vsNumCells"] == [9, 3]

    merge(parts, tmp_path / "all.h5")
    merge(parts[1:3], tmp_path / "holed.h5", "--allow-missing")
    assert attributes(tmp_path / "holed.h5", MESH) == attributes(tmp_path / "all.h5", MESH)
    field = read(tmp_path / "holed.h5", "edgeE")
    assert_same(field[3:9], numbers(13, 4)[3:9])
    assert field.shape == (13, 4) and not field[:3].any() and not field[10:].any()


def test_a_field_that_the_last_part_lacks(tmp_path):
    parts = slabs(tmp_path, limits=False)
    with h5py.File(parts[-1], "r+") as file:
        del file["edgeE"]
    assert "/edgeE" in refused(parts, tmp_path / "no.h5", INCOMPLETE)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (MESH, {"vsStartCell": [7, 0]}, "does not fit"),
        (MESH, {"vsUpperBounds": [1.0, 1.0]}, "cell width"),
        (MESH, {"vsLowerBounds": [np.nan, 0]}, "cannot have"),
        (MESH, {"vsNumCells": [2**62, -3]}, "cannot have"),
        (MESH, {"vsNumCells": None}, "vsNumCells is missing"),
        (MESH, {"vsStartCell": [6]}, "has 2 axes"),
        (MESH, {"vsStartCell": [2**63 - 1, -(2**63)]}, "does not fit"),
        ("edgeE", {"vsIndexOrder": "compMinorF"}, "vsIndexOrder"),
        ("edgeE", {"vsMesh": "time"}, "vsMesh"),
    ],
)
def test_a_part_that_contradicts_the_others(tmp_path, name, change, words):
    parts = slabs(tmp_path)
    edit(parts[2], name, **change)
    message = refused(parts, tmp_path / "no.h5", INCONSISTENT)
    assert words in message and parts[2].name in message


@pytest.mark.parametrize(
    ("kind", "name", "change", "words"),
    [
        ("uniform", "edgeE", {"vsIndexOrder": "rowMajor"}, "rowMajor"),
        ("uniform", "edgeE", {"vsMesh": "elsewhere"}, "names no mesh"),
        ("structured", MESH, {"vsStartCell": None}, "vsStartCell"),
        ("rectilinear", MESH, {"vsKind": "unstructured"}, "unstructured"),
    ],
)
def test_sets_that_cannot_be_placed(tmp_path, kind, name, change, words):
    parts = slabs(tmp_path, kind=kind)
    for part in parts:
        edit(part, name, **change)
    assert words in refused(parts, tmp_path / "no.h5", INCONSISTENT)


def test_bounds_between_cells_are_refused(tmp_path):
    parts = write_puffin(tmp_path, numbers(9, 2, 3), {0: (0, 4), 1: (4, 9)})
    edit(parts[1], "meshScaled", vsLowerBounds=[-0.3, -0.2, 4.4 * 0.00784], vsUpperBounds=[0.3, 0.2, 9.4 * 0.00784])
    assert "4.400 cells" in refused(parts, tmp_path / "no.h5", INCONSISTENT)


@pytest.mark.parametrize("rows", [2, 6])
def test_a_field_that_does_not_fit_its_mesh_is_refused(tmp_path, rows):
    parts = slabs(tmp_path)
    for part in parts:
        with h5py.File(part, "r+") as file:
            kept = dict(file.pop("edgeE").attrs)
            file.create_dataset("edgeE", data=np.zeros((rows, 4))).attrs.update(kept)
    assert "has 3 cells on axis 0" in refused(parts, tmp_path / "no.h5", INCONSISTENT)


@pytest.mark.parametrize("order", ORDERS)
def test_particles(tmp_path, order):
    nodes = even_nodes((4,))
    tables = np.split(numbers(30, 5), [0, 5, 5, 10, 11, 13, 20, 21, 22, 25, 30])
    parts = write_particles(tmp_path / "parts", tables, nodes, order=order)
    merge(sorted(parts), tmp_path / "out.h5")
    assert_same_file(tmp_path / "out.h5", write_particles(tmp_path, [numbers(30, 5)], nodes, order=order)[0])
    assert "node11" in str(provenance(tmp_path / "out.h5"))
    edit(parts[3], "electrons", numPtclsInMacro=1.0)
    assert "numPtclsInMacro" in refused(parts, tmp_path / "no.h5", INCONSISTENT)


def test_row_ends_and_values_on_particles(tmp_path):
    tables = np.split(numbers(9, 4), [4, 4])
    parts = write_particles(tmp_path, tables, even_nodes((4,)))
    for part, table in zip(parts, tables):
        with h5py.File(part, "r+") as file:
            file["ptclEnds"] = file["electrons"].attrs["ptclEnds"] = np.int32([len(table)])
            tag(file.create_dataset("weight", data=table[:, 0]), vsType="variable", vsMesh="electrons")
    merge(parts, out := tmp_path / "out.h5")
    assert_same(read(out, "ptclEnds"), np.int32([4, 4, 9]))
    assert attributes(out, "electrons")["ptclEnds"] == [4, 4, 9]
    assert_same(read(out, "weight"), numbers(9, 4)[:, 0])
    edit(parts[1], "electrons", ptclEnds=[4, 4, 9])
    assert "4 of the 9 rows" in refused(parts[:2], tmp_path / "no.h5", INCOMPLETE)


@pytest.mark.parametrize("with_grid", [True, False])
def test_damaged_particles(tmp_path, with_grid):
    nodes, boxes, _, tables = sample()
    sets = [write_particles(tmp_path / "parts", tables, nodes, with_grid and boxes, step=step) for step in (10, 20)]
    check_damage_is_refused(*sets, tmp_path, unseen=[] if with_grid else ["last", "duplicate"])


def test_the_sample_as_a_whole_run(tmp_path):
    nodes, boxes, field, tables = sample()
    folder = copy_sample("vorpal", tmp_path / "run")
    write_field(folder, -field, nodes, boxes, step=11)
    write_particles(folder, tables[::-1], nodes, boxes, step=11)
    merge_in_place(folder, [f"wake_{name}_{step}.h5" for name in ("edgeE", "electrons") for step in (10, 11)])
    (expected,) = write_field(tmp_path, field, nodes, whole(nodes), centering="edge")
    assert_same_file(folder / "wake_edgeE_10.h5", expected)
    (expected,) = write_particles(tmp_path, [np.concatenate(tables)], nodes, whole(nodes))
    assert_same_file(folder / "wake_electrons_10.h5", expected)
    assert_same(read(folder / "wake_edgeE_11.h5", "edgeE"), -field)


def test_a_puffin_run(tmp_path):
    folder = tmp_path / "run"
    for step in (0, 1, 2):
        write_puffin(folder, numbers(9, 2, 3) + step, {0: (step, 4), 1: (4, 6), 2: (6, 9)}, step)
    assert "--expect-parts" in run("merge", folder, "--delete-inputs", code=INCOMPLETE).stderr
    merge_in_place(folder, [f"fel_aperp_active_real_{step}.h5" for step in (0, 1, 2)], "--expect-parts", 3)
    assert_same(read(folder / "fel_aperp_active_real_2.h5", "aperp_active_real"), numbers(9, 2, 3)[2:] + 2)


def test_whole_dumps_of_a_series_are_no_set(tmp_path):
    nodes, _, field, tables = sample()
    for step in (0, 1, 2):
        write_field(tmp_path, field, nodes, whole(nodes), step=step)[0].rename(tmp_path / f"wake_edgeE_{step}.h5")
        write_particles(tmp_path, tables[:1], nodes, step=step)[0].rename(tmp_path / f"wake_electrons_{step}.h5")
    assert "no set" in run("merge", tmp_path, code=INCOMPLETE).stderr


def test_species_are_not_ranks(tmp_path):
    nodes, _, _, tables = sample()
    parts = write_particles(tmp_path / "parts", tables, nodes)
    for number, part in enumerate(parts[2:]):
        with h5py.File(part, "r+") as file:
            file.move("electrons", f"ions{number}")
    assert "/ions0" in refused(parts, tmp_path / "no.h5", INCONSISTENT)
    (folder := tmp_path / "whole").mkdir()
    for number, part in enumerate(parts[2:]):
        part.rename(folder / f"wake_ions{number}_10.h5")
    assert "no set" in run("merge", folder, code=INCOMPLETE).stderr
