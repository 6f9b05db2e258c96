"""Starts the MPI build under a real launcher, on this machine's shared memory."""

import os
import shlex
from pathlib import Path

import pytest
from support import ROOT, tool

# For Open MPI, and then for MPICH. Each ignores those of the other.
SETTINGS = [
    "OMPI_ALLOW_RUN_AS_ROOT=1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
    "OMPI_MCA_rmaps_base_oversubscribe=1",
    "OMPI_MCA_hwloc_base_binding_policy=none",
    "OMPI_MCA_pml=ob1",
    "OMPI_MCA_btl=self,vader",
    "OMPI_MCA_oob_tcp_if_include=lo",
    "UCX_TLS=self,sm",
]


def mpi_build():
    """The command with the `mpi` feature, as scripts/test builds it. Without it the test is skipped, except in CI."""
    path = Path(os.environ.get("H5STITCH_MPI", ROOT / "target/debug/h5stitch-mpi"))
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{path} is not built")
    return [str(path)]


def mpirun(count, special=None, command=None):
    """A `command` for `support.run`. `special` gives some ranks another command, which gets the same arguments."""
    cases = "".join(f'{rank}) exec {shlex.join(own)} "$@";; ' for rank, own in (special or {}).items())
    script = (
        f'case ${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}} in {cases}*) exec {shlex.join(command or mpi_build())} "$@";; esac'
    )
    return ["env", *SETTINGS, tool(os.environ.get("MPIRUN", "mpirun")), "-n", str(count), "sh", "-c", script, "sh"]


def in_folder(folder):
    """The MPI build with another working directory: a relative path then stands for a folder local to its node."""
    return ["env", "-C", str(folder), *mpi_build()]


def errors(done):
    """The messages of h5stitch, without those of the launcher."""
    return [line for line in done.stderr.splitlines() if line.startswith("error: ")]
