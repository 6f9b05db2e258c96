"""Datasets that hold indices into another's rows: through a layout, and in VizSchema's unstructured meshes."""

import h5py
import numpy as np
import pytest
from meshes import random_mesh
from package import h5stitch
from support import INCONSISTENT, MISMATCH, USAGE, assert_same, merge, read, refused, run, write_parts
from vizschema import tag

BY_ID = """version = 1
[[datasets]]
match = ["xyz", "point_ids"]
placement = "by_id"
global_ids = "point_ids"
[[datasets]]
match = "corners"
placement = "by_id"
global_ids = "cell_ids"
owner_ranks = "owners"
indices_into = "xyz"
"""
ROWS = """version = 1
[[datasets]]
match = "xyz"
placement = "rows"
concat_axis = 0
[[datasets]]
match = "corners"
placement = "rows"
concat_axis = 0
indices_into = "xyz"
"""
TRIANGLES = np.array([[0, 1, 2], [3, 2, 1]])


def layout(folder, text):
    (folder / "layout.toml").write_text(text)
    return ["--layout", folder / "layout.toml"]


def write_mesh(folder, mesh, by_id=True, base=0, dtype="i4", **storage):
    def write(part, rank):
        share = mesh.shares[rank]
        part["xyz"] = mesh.coordinates[share.points]
        part.create_dataset(
            "corners", data=(share.corners + base).astype(dtype), **(storage if len(share.cells) else {})
        )
        if by_id:
            part["point_ids"], part["cell_ids"] = mesh.point_ids[share.points], mesh.cell_ids[share.cells]
            part["owners"] = mesh.owners[share.cells]

    return write_parts(folder, len(mesh.shares), write)


def write_triangles(folder, tables, **storage):
    def write(part, rank):
        part["xyz"] = np.full((4, 3), rank)
        part.create_dataset("corners", data=tables[rank], **storage)

    return write_parts(folder, len(tables), write)


@pytest.mark.parametrize("seed", range(24))
def test_each_merged_cell_lies_on_the_same_points_as_before(tmp_path, seed):
    chance, by_id, base = np.random.default_rng(seed), seed % 4 != 0, seed % 3 // 2
    cells, ranks, corners = [3, 40, 900, 30_000][chance.integers(4)], chance.integers(2, 7), chance.integers(2, 9)
    mesh = random_mesh(chance, cells, ranks, corners, ghosts=0.2 * by_id, gaps=chance.random() < 0.5)
    dtype = chance.choice(["<i4", ">i4", "<u8", ">i8"])
    storage = [{}, {"compression": "gzip"}, {"chunks": (1, 1)} if cells < 100 else {}][chance.integers(3)]
    parts = write_mesh(tmp_path, mesh, by_id, base, dtype, **storage)
    flags = layout(tmp_path, (BY_ID if by_id else ROWS) + f"index_base = {base}")
    merge(parts, tmp_path / "out.h5", *flags, "--memory", chance.choice(["1MiB", "64MiB"]))

    order = np.argsort(mesh.cell_ids) if by_id else np.concatenate([share.cells for share in mesh.shares])
    points, corners = read(tmp_path / "out.h5", "xyz"), read(tmp_path / "out.h5", "corners")
    assert corners.dtype == dtype
    assert_same(points[corners - base], mesh.coordinates[mesh.corners[order]])
    if by_id:
        assert_same(points, mesh.coordinates[np.argsort(mesh.point_ids)])
    with h5stitch.open(parts, layout=flags[1]) as opened:
        assert_same(opened["corners"][1::2, 1:], corners[1::2, 1:])


@pytest.mark.parametrize(("base", "value"), [(0, 4), (0, -1), (1, 0), (1, 5)])
def test_an_index_out_of_range_is_refused_naming_the_part(tmp_path, base, value):
    tables = np.array([TRIANGLES + base] * 3)
    tables[1, 1, 2] = value
    flags = layout(tmp_path, ROWS + f"index_base = {base}")
    message = refused(write_triangles(tmp_path, tables), tmp_path / "out.h5", INCONSISTENT, *flags)
    assert f"dump.h5.1: the index {value} in /corners[1, 2] is out of range" in message


def test_a_ghost_cell_may_point_beyond_its_part(tmp_path):
    mesh = random_mesh(np.random.default_rng(0), 30, 3, ghosts=0.5)
    for rank, share in enumerate(mesh.shares):
        share.corners[mesh.owners[share.cells] != rank] = -7
    merge(write_mesh(tmp_path, mesh), tmp_path / "out.h5", *layout(tmp_path, BY_ID))
    found = read(tmp_path / "out.h5", "xyz")[read(tmp_path / "out.h5", "corners")]
    assert_same(found, mesh.coordinates[mesh.corners[np.argsort(mesh.cell_ids)]])


def test_the_value_for_no_index_stays_unless_it_is_a_merged_row(tmp_path):
    parts = write_triangles(tmp_path, [[[0, 1, -1]], [[3, -1, 2]]])
    merge(parts, tmp_path / "out.h5", *layout(tmp_path, ROWS + "no_index = -1"))
    assert read(tmp_path / "out.h5", "corners").tolist() == [[0, 1, -1], [7, -1, 6]]
    assert "also one of" in refused(parts, tmp_path / "no.h5", INCONSISTENT, *layout(tmp_path, ROWS + "no_index = 6"))


def test_chunks_that_line_up_or_were_never_written_are_renumbered_too(tmp_path):
    parts = write_triangles(tmp_path, [TRIANGLES] * 3, chunks=(2, 3), compression="gzip")
    with h5py.File(parts[2], "a") as part:
        del part["corners"]
        part.create_dataset("corners", (2, 3), TRIANGLES.dtype, chunks=(2, 3), compression="gzip")
    merge(parts, tmp_path / "out.h5", *layout(tmp_path, ROWS))
    assert_same(read(tmp_path / "out.h5", "corners"), np.concatenate([TRIANGLES, TRIANGLES + 4, 0 * TRIANGLES + 8]))


def test_indices_into_blocks_count_the_ghost_rows(tmp_path):
    def write(part, rank):
        part.create_dataset("xyz", data=np.arange(3.0 * rank - 1, 3 * rank + 4))
        part["xyz"].attrs.update(global_offset=3 * rank, ghost=1)
        part["corners"] = [[1, 4], [0, 3]][rank]

    rule = '[[datasets]]\nmatch = "corners"\nplacement = "rows"\nconcat_axis = 0\nindices_into = "xyz"'
    merge(write_parts(tmp_path, 2, write), tmp_path / "out.h5", *layout(tmp_path, f"version = 1\n{rule}"))
    assert read(tmp_path / "out.h5", "corners").tolist() == [0, 3, 2, 5]


def test_verification_follows_the_renumbering(tmp_path):
    parts, flags = write_triangles(tmp_path, [TRIANGLES] * 2), layout(tmp_path, ROWS)
    merge(parts, tmp_path / "out.h5", *flags)
    with h5py.File(tmp_path / "out.h5", "a") as merged:
        merged["corners"][2:] = TRIANGLES
    assert "/corners[2, 0] is 0" in run("verify", tmp_path / "out.h5", *parts, *flags, code=MISMATCH).stderr


def test_deleted_parts_are_restored_with_their_own_indices(tmp_path):
    parts = write_mesh(tmp_path, random_mesh(np.random.default_rng(1), 3000, 3, ghosts=0.2))
    before = [part.read_bytes() for part in parts]
    run("merge", *parts, "-o", tmp_path / "out.h5", "--delete-inputs", *layout(tmp_path, BY_ID))
    assert not any(part.exists() for part in parts)
    run("restore", tmp_path / "out.h5")
    assert [part.read_bytes() for part in parts] == before


def test_what_cannot_hold_the_indices_is_refused(tmp_path):
    flags, output = layout(tmp_path, ROWS), tmp_path / "out.h5"
    assert "not an integer" in refused(write_triangles(tmp_path, [TRIANGLES * 1.0] * 2), output, INCONSISTENT, *flags)
    parts = write_triangles(tmp_path, [TRIANGLES.astype("i1")] * 33)
    assert "int8 cannot count the 132 merged rows" in refused(parts, output, INCONSISTENT, *flags)
    assert "which is left out" in refused(parts, output, USAGE, *flags, "--exclude", "xyz")


def write_vizschema(folder, table, cells, points_first=True, **names):
    def write(part, rank):
        part.attrs.clear()
        order = "compMinorC" if points_first else "compMajorC"
        mesh = tag(part.create_group("mesh"), vsType="mesh", vsKind="unstructured", vsIndexOrder=order, **names)
        points = np.arange(12.0).reshape(4, 3) + 12 * rank
        mesh["points"], mesh[table] = (points, cells) if points_first else (points.T, np.transpose(cells))
        tag(part.create_dataset("E", data=points[:, 0]), vsType="variable", vsMesh="mesh")
        tag(part.create_dataset("rho", data=[rank] * len(cells)), vsType="variable", vsMesh="mesh", vsCentering="zonal")

    return write_parts(folder, 2, write)


@pytest.mark.parametrize("points_first", [True, False])
@pytest.mark.parametrize(("table", "names"), [("triangles", {}), ("faces", {"vsTriangles": "faces"})])
def test_vizschema_cells_and_their_variables(tmp_path, table, names, points_first):
    parts = write_vizschema(tmp_path, table, TRIANGLES, points_first, **names)
    merge(parts, tmp_path / "out.h5", "--include", "E", "--include", "rho")
    points, cells = (read(tmp_path / "out.h5", f"mesh/{name}") for name in ("points", table))
    assert_same(points if points_first else points.T, np.arange(24.0).reshape(8, 3))
    assert_same(cells if points_first else cells.T, np.concatenate([TRIANGLES, TRIANGLES + 4]))
    assert read(tmp_path / "out.h5", "E").tolist() == list(range(0, 24, 3))
    assert read(tmp_path / "out.h5", "rho").tolist() == [0, 0, 1, 1]


def test_vizschema_polygons_keep_their_counts_and_padding(tmp_path):
    parts = write_vizschema(tmp_path, "polygons", [[3, 0, 1, 2, 99], [4, 3, 2, 1, 0]])
    merge(parts, tmp_path / "out.h5")
    assert read(tmp_path / "out.h5", "mesh/polygons")[2:].tolist() == [[3, 4, 5, 6, 99], [4, 7, 6, 5, 4]]
    with h5stitch.open(parts) as opened:
        assert opened["mesh/polygons"][:, 4].tolist() == [99, 0, 99, 4]
    parts = write_vizschema(tmp_path, "polygons", [[5, 0, 1, 2, 3]])
    assert "counts 5 indices" in refused(parts, tmp_path / "no.h5", INCONSISTENT)


@pytest.mark.parametrize("dtype", ["u2", "u8"])
def test_minus_one_pads_unsigned_indices(tmp_path, dtype):
    parts = write_triangles(tmp_path, [np.array([[0, 3, -1]]).astype(dtype)] * 2)
    merge(parts, tmp_path / "out.h5", *layout(tmp_path, ROWS + "no_index = -1"))
    assert_same(read(tmp_path / "out.h5", "corners"), np.array([[0, 3, -1], [4, 7, -1]]).astype(dtype))
