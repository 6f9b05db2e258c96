"""One job for h5stitch, as a shell line for each interface."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from shlex import quote
from typing import Any

MPIRUN = "mpirun --oversubscribe --bind-to none --mca btl self,vader"
INTERFACES = ("Python", "C", "MPI")


@dataclass(frozen=True)
class Job:
    call: str = "merge"
    options: dict[str, Any] = field(default_factory=lambda: {"no_sync": True})
    inputs: str = "*"
    open_files: int | None = None

    def line(self, interface: str, file: Path) -> str:
        """`file` is the output, or the merged file to verify."""
        options = self.options | ({"output_dir": str(file)} if self.call in ("merge_all", "restore", "split") else {})
        name = quote(str(file))
        flags = [f"--{key.replace('_', '-')}" + f"={value}" * (value is not True) for key, value in options.items()]
        verb = {"merge": f"merge -o {name}", "merge_all": "merge", "verify": f"verify {name}"}.get(self.call, self.call)
        command = " ".join([verb, "-q", *map(quote, flags)])
        pairs = ", ".join(f"{key} = {json.dumps(value)}" for key, value in options.items())
        start = {
            "h5stitch": f'"$H5STITCH" {command}',
            "Python": f'python "$BENCH/call.py" {self.call} {quote(json.dumps(options))} {name}',
            "C": f'"$H5STITCH_C" {self.call} {quote(pairs)} {name}',
            "MPI": f'{MPIRUN} -n 2 "$H5STITCH_MPI" {command} --json',
            "1 rank": f'{MPIRUN} -n 1 "$H5STITCH_MPI" {command} --json',
        }[interface]
        return f"ulimit -n {self.open_files}; " * bool(self.open_files) + f"{start} {self.inputs}"
