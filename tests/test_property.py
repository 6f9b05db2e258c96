"""Any array, split in any way, comes back with the same bits through both routes."""

import os

import pytest
import random_sets
from support import merge, run


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 80))))
def test_a_random_set_merges_to_its_arrays(tmp_path, seed):
    drawn = random_sets.draw(seed, tmp_path)
    # Not with --verify, which would have libhdf5 scan every part.
    run("merge", *drawn.parts, "-o", tmp_path / "tuned.h5", "--no-sync", *drawn.flags)
    run("verify", tmp_path / "tuned.h5", *drawn.parts)
    merge(drawn.parts, tmp_path / "library.h5", *drawn.flags, "--through-libhdf5")
    for name in ["tuned.h5", "library.h5"]:
        drawn.check(tmp_path / name)
