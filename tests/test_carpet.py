"""Carpet, on parts written as CarpetIOHDF5 writes them."""

import shutil

import h5py
import numpy as np
import pytest
from support import INCOMPLETE, INCONSISTENT, assert_no_h5diff, merge, refused, run

METADATA = "Parameters and Global Attributes"


def component(iteration, level, rank):
    return f"HYDROBASE::rho it={iteration} tl=0 rl={level} c={rank}"


@pytest.fixture
def parts(tmp_path):
    """Rank 2 is idle. Only rank 0 has a share of the fine level, which is written twice as often."""
    paths = [tmp_path / f"rho.xyz.file_{rank}.h5" for rank in range(3)]
    outputs = [[(0, 0), (0, 1), (4, 1), (8, 0), (8, 1), (12, 1)], [(0, 0), (8, 0)], []]
    for rank, path in enumerate(paths):
        with h5py.File(path, "w") as part:
            part.create_group(METADATA).attrs.update(nioprocs=np.int32(3), carpet_reflevels=2)
            part[METADATA]["All Parameters"] = np.bytes_(b"ActiveThorns = ...")
            part["GRID::constants it=0 tl=0"] = [1.0, 2.0]
            for iteration, level in outputs[rank]:
                name = component(iteration, level, rank)
                part[name] = np.arange(24.0).reshape(2, 3, 4) + iteration + level / 2 + rank / 4
                part[name].attrs.update(iorigin=[0, 0, 2 * rank], level=level, timestep=iteration)
    return paths


def test_the_union_has_the_name_that_readers_look_for(tmp_path, parts):
    run("merge", tmp_path, "--verify")
    with h5py.File(tmp_path / "rho.xyz.h5") as merged:
        assert merged[METADATA].attrs["nioprocs"] == 1 and len(merged) == 10
    for path in parts:
        with h5py.File(path) as part:
            names = [name for name in part if name != METADATA]
        assert_no_h5diff(path, tmp_path / "rho.xyz.h5", *names, f"{METADATA}/All Parameters")


def test_parts_are_deleted_only_once_the_run_has_ended(tmp_path, parts):
    run("merge", tmp_path, "--delete-inputs")
    assert all(part.exists() for part in parts)
    run("merge", tmp_path, "--delete-inputs", "--finished")
    assert not any(part.exists() for part in parts)


def test_a_lost_idle_rank_and_a_copy_are_refused(tmp_path, parts):
    assert "rank 2 of 3" in refused(parts[:2], tmp_path / "out.h5", INCOMPLETE)
    shutil.copy(parts[1], parts[2])
    assert "one rank writes each component" in refused(parts, tmp_path / "out.h5", INCONSISTENT)


def test_a_rank_that_stopped_early_is_refused(tmp_path, parts):
    merge(parts, tmp_path / "whole.h5")
    with h5py.File(parts[1], "r+") as part:
        del part[component(8, 0, 1)]
    assert "ends at iteration 0" in refused(parts, tmp_path / "out.h5", INCOMPLETE)
