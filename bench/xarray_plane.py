"""Times opening the tiles in the working folder with xarray and reading one plane, without the imports.

usage: xarray_plane.py h5stitch|open_mfdataset|open_mfdataset-tuned
"""

import sys
from collections.abc import Callable
from pathlib import Path

import dask.array  # noqa: F401
import netCDF4  # noqa: F401
import numpy as np
import xarray as xr
from call import timed
from inputs import field

TILES = sorted(map(str, Path.cwd().iterdir()))
OPENERS: dict[str, Callable[[], xr.Dataset]] = {
    "h5stitch": lambda: xr.open_dataset("*", engine="h5stitch"),
    "open_mfdataset": lambda: xr.open_mfdataset(TILES, engine="netcdf4"),
    # What xarray's guide advises for many files: nothing that they share is compared.
    "open_mfdataset-tuned": lambda: xr.open_mfdataset(
        TILES, engine="netcdf4", data_vars="minimal", coords="minimal", compat="override"
    ),
}


def main(name: str) -> None:
    xr.backends.list_engines()
    plane = timed(lambda: OPENERS[name]()["field0"].isel(time=0, z=3).values)
    ny, nx = plane.shape
    if not np.array_equal(plane, field(((0, 1), (3, 4), (0, ny), (0, nx)))[0, 0].astype("f4")):
        sys.exit(f"{name} read a wrong plane")


if __name__ == "__main__":
    main(sys.argv[1])
