"""Makes `import h5stitch` find the Python source and the module that `cargo build --workspace` built."""

import os
import re
import sys
import tempfile
from pathlib import Path

from support import ROOT

BUILT = ROOT / "target/debug"

_folder = tempfile.TemporaryDirectory()
_package = Path(_folder.name) / "h5stitch"
_package.mkdir()
for _source in (ROOT / "bindings/python/h5stitch").glob("*.*"):
    (_package / _source.name).symlink_to(_source)
(_package / "_native.abi3.so").symlink_to((BUILT / "lib_native.so").resolve(strict=True))
# xarray finds its backends in the metadata of installed packages.
_metadata = Path(_folder.name) / "h5stitch-0.dist-info"
_metadata.mkdir()
(_metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: h5stitch\nVersion: 0\n")
(_backend,) = re.findall(r'"xarray.backends"\]\n(\w+) = "(.+)"', (ROOT / "pyproject.toml").read_text())
(_metadata / "entry_points.txt").write_text(f"[xarray.backends]\n{' = '.join(_backend)}\n")
sys.path.insert(0, _folder.name)

ENVIRONMENT = {**os.environ, "PYTHONPATH": _folder.name}

import h5stitch  # noqa: E402

__all__ = ["BUILT", "ENVIRONMENT", "h5stitch"]
