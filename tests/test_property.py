"""Any array, split in any way, comes back with the same bits through both routes."""

import os
import random

import netcdf_sets
import pytest
import random_codes
import random_sets
from support import merge, run

SEEDS = int(os.environ.get("SEEDS", 80))


def check_both_routes(drawn, folder):
    # Not with --verify, which would have libhdf5 scan every part.
    run("merge", *drawn.parts, "-o", folder / "tuned.h5", "--no-sync", *drawn.flags)
    run("verify", folder / "tuned.h5", *drawn.parts)
    merge(drawn.parts, folder / "library.h5", *drawn.flags, "--through-libhdf5")
    for name in ["tuned.h5", "library.h5"]:
        drawn.check(folder / name)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_set_merges_to_its_arrays(tmp_path, seed):
    check_both_routes(random_sets.draw(seed, tmp_path), tmp_path)


@pytest.mark.parametrize("seed", range(SEEDS // 10))
@pytest.mark.parametrize("code", random_codes.CODES)
def test_a_random_set_of_a_code_merges_to_its_arrays(tmp_path, code, seed):
    check_both_routes(random_codes.draw(code, seed, tmp_path), tmp_path)


@pytest.mark.parametrize("seed", range(SEEDS // 10))
@pytest.mark.parametrize("code", [netcdf_sets.fms, netcdf_sets.nemo, netcdf_sets.roms])
def test_a_random_set_of_ocean_tiles_merges_to_the_whole(tmp_path, code, seed):
    chance = random.Random(seed)
    options = {
        "ranks": (chance.randint(1, 3), chance.randint(2, 4)),
        "shape": (chance.randint(9, 20), chance.randint(12, 20)),
        "records": chance.randint(1, 3),
        "storage": chance.choice([{}, {"zlib": True}, {"zlib": True, "shuffle": False, "fletcher32": True}]),
    }
    options |= {
        netcdf_sets.fms: {"base": chance.randint(0, 1), "symmetric": chance.random() < 0.5},
        netcdf_sets.nemo: {"halo": chance.randint(0, 2)},
        netcdf_sets.roms: {"writer": chance.choice(["ucla", "ucla-masking", "croco"])},
    }[code]
    tiles = code(tmp_path / "run", **options)
    merge(chance.sample(tiles.parts, len(tiles.parts)), tmp_path / tiles.whole.name)
    netcdf_sets.assert_same_netcdf(tmp_path / tiles.whole.name, tiles.whole)
