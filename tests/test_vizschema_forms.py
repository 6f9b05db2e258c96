"""The rarer forms of VizSchema, and what a selection must keep for a viewer."""

import h5py
import numpy as np
import pytest
from support import INCONSISTENT, assert_same, merge, read, refused, write_parts
from vizschema import sample, tag, write_field


@pytest.mark.parametrize("first_cell", [0, 100])
def test_the_number_of_cells_may_be_the_index_at_which_a_piece_ends(tmp_path, first_cell):
    nodes, boxes, field, _ = sample()
    parts = write_field(tmp_path, field, nodes, boxes)
    for path in parts:
        with h5py.File(path, "a") as part:
            mesh = part["globalGridGlobal"].attrs
            mesh["vsStartCell"] += first_cell
            mesh["vsNumCells"] += mesh["vsStartCell"]
    merge(parts, tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert_same(merged["edgeE"][()], field)
        mesh = merged["globalGridGlobal"].attrs
        assert (mesh["vsNumCells"] - mesh["vsStartCell"]).tolist() == [12, 6, 4]


@pytest.mark.parametrize("names", [{}, {"vsPoints": "xyz"}, {"vsPoints0": "x", "vsPoints1": "y"}])
def test_a_cloud_of_points_is_joined_unless_it_has_unknown_members(tmp_path, names):
    lists = list(names.values()) or ["points"]

    def write(part, rank):
        cloud = tag(part.create_group("cloud"), vsType="mesh", vsKind="unstructured", **names)
        for name in lists:
            cloud[name] = np.full((rank + 1, 3) if len(lists) == 1 else rank + 1, rank)
        tag(part.create_dataset("E", data=[-rank] * (rank + 1)), vsType="variable", vsMesh="cloud")
        part.attrs.clear()

    parts = write_parts(tmp_path, 2, write)
    merge(parts, tmp_path / "out.h5", "--include", "E")
    assert read(tmp_path / "out.h5", "E").tolist() == [0, -1, -1]
    assert all(read(tmp_path / "out.h5", f"cloud/{name}").T.flat[:3].tolist() == [0, 1, 1] for name in lists)
    for path in parts:
        with h5py.File(path, "a") as part:
            part["cloud/faces"] = [[0, 0, 0]]
    assert "cannot be joined" in refused(parts, tmp_path / "no.h5", INCONSISTENT)


@pytest.mark.parametrize("kind", ["uniform", "rectilinear", "structured"])
def test_include_keeps_the_mesh_the_limits_and_the_time(tmp_path, kind):
    nodes, boxes, field, _ = sample()
    parts = write_field(tmp_path, field, nodes, boxes, kind=kind)
    for path in parts:
        with h5py.File(path, "a") as part:
            part["unwanted"] = [1]
    merge(parts, tmp_path / "all.h5", "--exclude", "unwanted")
    merge(parts, tmp_path / "chosen.h5", "--include", "edgeE")
    names = {"all.h5": [], "chosen.h5": []}
    for name, found in names.items():
        with h5py.File(tmp_path / name) as merged:
            merged.visit(found.append)
    assert names["chosen.h5"] == names["all.h5"]
