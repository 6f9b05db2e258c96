"""Makes `import h5stitch` find the Python source and the module that `cargo build --workspace` built."""

import os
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
sys.path.insert(0, _folder.name)

ENVIRONMENT = {**os.environ, "PYTHONPATH": _folder.name}

import h5stitch  # noqa: E402

__all__ = ["BUILT", "ENVIRONMENT", "h5stitch"]
