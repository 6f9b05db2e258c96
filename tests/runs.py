"""Small runs of several dumps, for the tests of xarray and of the viewers."""

import shutil

import h5py
import numpy as np
import vizschema
from support import TESTDATA, grid, read

DENSITY = read(TESTDATA / "expected/0.h5", "density")
CELLS = (6, 4, 3)


def cholla_run(folder, steps):
    """In dump n, the density is n + 1 times that of the sample, and the time is n / 4."""
    folder.mkdir(exist_ok=True)
    for step in steps:
        for rank in range(8):
            with h5py.File(
                shutil.copyfile(TESTDATA / f"cholla/0.h5.{rank}", folder / f"{step}.h5.{rank}"), "a"
            ) as part:
                part["density"][...] *= step + 1
                part.attrs["t"] = [step / 4]
    return folder


def vorpal_field(folder, step=10, shift=0.0, cells=CELLS, **options):
    """Returns where the values lie on each axis, and the values as [x][y][z][c]."""
    nodes = options.pop("nodes", None) or vizschema.even_nodes(cells)
    nodes[0] = nodes[0] + shift
    places = [(line[1:] + line[:-1]) / 2 for line in nodes] if options.get("centering") == "zonal" else nodes
    values = np.random.default_rng(step).random([*map(len, places), 3])
    vizschema.write_field(folder, values, nodes, grid(cells, [2] * len(cells)), step=step, **options)
    return places, values


def vorpal_particles(folder, counts, step=10, axes=3, **options):
    tables = [np.random.default_rng([step, rank]).random((count, 7)) for rank, count in enumerate(counts)]
    vizschema.write_particles(folder, tables, vizschema.even_nodes(CELLS[:axes]), step=step, **options)
    return np.concatenate(tables)
