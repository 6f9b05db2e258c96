"""Restarts with the halos that NEMO 4.0 declares on a periodic grid and beside land, as in the ORCA configurations."""

import itertools

import netCDF4
import numpy as np
import pytest
from netcdf_sets import CDF2, contents
from support import INCOMPLETE, assert_same, merge, refused

# The first interior point of each column and row of subdomains, and then the grid's last point.
CUTS = {"x": [1, 7, 13, 18, 23], "y": [1, 6, 11, 15]}
STORED = {"x": 8, "y": 7}
STALE = -7
TILES = list(itertools.product(range(4), range(3)))


def write_restart(folder, land, is_periodic):
    """Returns the parts and the merged field. `land` has the (column, row) of the subdomains that are left out."""
    size = {axis: cuts[-1] + 1 for axis, cuts in CUTS.items()}
    field = np.random.default_rng(0).uniform(1, 9, (size["y"], size["x"]))
    sea, whole, parts = [tile for tile in TILES if tile not in land], np.zeros_like(field), []
    for rank, (i, j) in enumerate(sea):
        west, east = (((i + step) % 4 if is_periodic else i + step, j) in sea for step in (-1, 1))
        neighbours = {"x": (west, east), "y": ((i, j - 1) in sea, (i, j + 1) in sea)}
        first, low, high, own, local = [], [], [], {}, {}
        for (axis, cuts), at in zip(CUTS.items(), (i, j)):
            start, end = cuts[at], cuts[at + 1]
            first.append(start)
            low.append(neighbours[axis][0])
            # All subdomains store as many points as the largest, and count the padding as halo.
            high.append(STORED[axis] - (end - start + 2) + neighbours[axis][1])
            own[axis] = slice(start - (at == 0), end + (end == cuts[-1]))
            local[axis] = slice(own[axis].start - start + 1, own[axis].stop - start + 1)
        values = np.full((STORED["y"], STORED["x"]), float(STALE - rank))
        whole[own["y"], own["x"]] = values[local["y"], local["x"]] = field[own["y"], own["x"]]
        parts.append(folder / f"ORCA_00000010_restart_{rank:04}.nc")
        with netCDF4.Dataset(parts[-1], "w", format=CDF2) as file:
            attributes = {"number_total": len(sea), "number": rank, "size_global": list(size.values())}
            attributes |= {"position_first": first, "position_last": np.add(first, list(STORED.values())) - 1}
            attributes |= {"halo_size_start": low, "halo_size_end": high}
            file.setncatts({f"DOMAIN_{name}": np.int32(value) for name, value in attributes.items()})
            for axis, length in STORED.items():
                file.createDimension(axis, length)
            file.createVariable("sshn", "f8", ("y", "x"))[:] = values
    return parts, whole


@pytest.mark.parametrize("is_periodic", [False, True])
@pytest.mark.parametrize(
    "land",
    [[], [(1, 1)], [(0, 0)], [(3, 1)], [(1, 1), (2, 0)], [(1, 0), (2, 1), (3, 2), (0, 2)], [(1, 0), (1, 1), (2, 2)]],
)
def test_each_point_comes_from_the_subdomain_that_computes_it(land, is_periodic, tmp_path):
    parts, whole = write_restart(tmp_path, land, is_periodic)
    merge(parts, tmp_path / "out.nc")
    assert_same(contents(tmp_path / "out.nc")[1]["sshn"], whole)


def test_a_lost_subdomain_does_not_pass_for_land(tmp_path):
    parts, _ = write_restart(tmp_path, [(1, 1)], is_periodic=True)
    assert "rank 10 of 11" in refused(parts[:-1], tmp_path / "out.nc", INCOMPLETE)
