"""VizSchema parts of ranks that are idle, left over from another run, or at odds with each other."""

import itertools
import shutil

import h5py
import numpy as np
import pytest
from support import INCOMPLETE, INCONSISTENT, grid, merge, read, refused
from vizschema import even_nodes, tag, write_field, write_header, write_mesh, write_particles
from whole_runs import attributes

MESH = "globalGridGlobal"


@pytest.mark.parametrize("kind", ["uniform", "rectilinear", "structured"])
@pytest.mark.parametrize("cuts", [[0, 0, 4, 4, 8], [0, 4, 8, 8, 8], [0, 8, 8]], ids=str)
def test_the_stale_node_of_an_idle_rank_is_passed_over(tmp_path, kind, cuts):
    boxes = [(slice(start, stop),) for start, stop in itertools.pairwise(cuts)]
    parts = write_field(tmp_path, np.arange(9.0), [np.arange(9.0)], boxes, kind=kind)
    for path, (cut,) in zip(parts, boxes):
        with h5py.File(path, "a") as part:
            part["edgeE"][: int(cut.start == cut.stop)] = -1
    merge(parts, tmp_path / "out.h5")
    assert read(tmp_path / "out.h5", "edgeE").tolist() == list(range(9))


@pytest.mark.parametrize("kind", ["uniform", "rectilinear"])
@pytest.mark.parametrize("shares_nodes", [False, True])
def test_a_rank_may_hold_just_the_last_node(tmp_path, kind, shares_nodes):
    nodes, parts = [np.arange(7.0)], [tmp_path / f"f_E_{rank}_10.h5" for rank in range(4)]
    for rank, (start, stop) in enumerate([(0, 2), (2, 4), (4, 6), (6, 7)]):
        with h5py.File(parts[rank], "w") as part:
            write_header(part, nodes, rank, 10, limits=True)
            write_mesh(part, kind, nodes, (slice(start, min(6, stop - 1 + shares_nodes)),))
            tag(part.create_dataset("E", data=np.arange(start, stop)), vsType="variable", vsMesh=MESH)
    merge(parts, tmp_path / "out.h5")
    assert read(tmp_path / "out.h5", "E").tolist() == list(range(7))


def test_a_falling_uniform_axis_keeps_its_ends(tmp_path):
    parts = write_field(tmp_path, np.arange(12.0), [np.arange(12.0, -1, -1)], grid([12], [3]), centering="zonal")
    merge(parts, tmp_path / "out.h5")
    mesh = attributes(tmp_path / "out.h5", MESH)
    assert (mesh["vsLowerBounds"], mesh["vsUpperBounds"]) == ([12], [0])


def test_the_limits_prove_a_falling_rectilinear_axis(tmp_path):
    parts = write_field(tmp_path, np.arange(12.0), [np.arange(12.0, -1, -1)], grid([12], [3]), kind="rectilinear")
    refused(parts[:-1], tmp_path / "out.h5", INCOMPLETE)
    assert merge(parts, tmp_path / "out.h5")["proved_complete"]


def test_a_rank_left_from_a_larger_run_does_not_add_its_particles(tmp_path):
    for ranks in 4, 3:
        write_particles(tmp_path, [np.ones((2, 2))] * ranks, even_nodes([12]), grid([12], [ranks]))
    assert "wake_electrons_3_10.h5" in refused(sorted(tmp_path.iterdir()), tmp_path / "out.h5", INCONSISTENT)


@pytest.mark.parametrize(("weights", "code"), [([None, 0, 4], INCOMPLETE), ([2, 0, 4], INCONSISTENT)])
def test_a_variable_on_particles_has_a_row_for_each(tmp_path, weights, code):
    parts = write_particles(tmp_path, [np.ones((rows, 2)) for rows in [3, 0, 4]], even_nodes([12]))
    for path, rows in zip(parts, weights):
        with h5py.File(path, "a") as part:
            if rows is not None:
                tag(part.create_dataset("weight", data=np.ones(rows)), vsType="variable", vsMesh="electrons")
    assert "/weight" in refused(parts, tmp_path / "out.h5", code)


def test_a_table_of_all_ranks_shows_a_copied_part(tmp_path):
    parts = write_particles(tmp_path, [np.ones((rows, 2)) for rows in [3, 2, 4]], even_nodes([12]))
    for path in parts:
        with h5py.File(path, "a") as part:
            part["electrons"].attrs["ptclEnds"] = [3, 5, 9]
    shutil.copy(parts[2], parts[1])
    assert "wake_electrons_1_10.h5" in refused(parts, tmp_path / "out.h5", INCONSISTENT)
