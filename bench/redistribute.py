"""Runs boutdata's `redistribute` on the restart files in the working folder: redistribute.py NXPE NYPE FOLDER."""

import contextlib
import sys
from pathlib import Path

from boutdata.restart import redistribute

nxpe, nype, folder = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
folder.mkdir()
with contextlib.redirect_stdout(None):
    sys.exit(not redistribute(nxpe * nype, path=".", nxpe=nxpe, output=str(folder)))
