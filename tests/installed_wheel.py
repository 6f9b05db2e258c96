"""For scripts/test-wheel: h5py and the installed xarray backend read the sample as Cholla's own script merged it."""

import sys
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

expected_file, parts, merged = map(Path, sys.argv[1:])
with h5py.File(expected_file) as expected, h5py.File(merged / "0.h5") as output:
    assert set(output) == set(expected)
    for name in expected:
        np.testing.assert_array_equal(output[name][()], expected[name][()], strict=True)
    for folder in parts, merged:
        run = xr.open_dataset(folder, engine="h5stitch")
        assert run.density.dims == ("time", "x", "y", "z")
        np.testing.assert_array_equal(run.density.isel(time=0), expected["density"][()])
print("h5py and xarray read the expected values")
