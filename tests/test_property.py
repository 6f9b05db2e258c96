"""Any array, split in any way, comes back with the same bits through both routes."""

import os

import pytest
import random_sets
from support import merge


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 80))))
def test_a_random_set_merges_to_its_arrays(tmp_path, seed):
    drawn = random_sets.draw(seed, tmp_path)
    for name, route in [("tuned.h5", []), ("library.h5", ["--through-libhdf5"])]:
        merge(drawn.parts, tmp_path / name, *drawn.flags, *route)
        drawn.check(tmp_path / name)
