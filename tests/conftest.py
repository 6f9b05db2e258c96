"""If netCDF4 is imported before hdf5plugin, h5py cannot write with the filters of hdf5plugin."""

import hdf5plugin  # noqa: F401
