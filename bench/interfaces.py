"""Times one call on the parts in the working folder, without the interpreter's start.

usage: interfaces.py merge OUTPUT | open AXIS | virtual AXIS FILE
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import h5stitch
import numpy as np

PARTS = sorted(Path.cwd().iterdir())


def write_virtual(path: str) -> None:
    with h5py.File(PARTS[0]) as first:
        layout = h5py.VirtualLayout(tuple(first.attrs["global_shape"]), first["field0"].dtype)
    for name in PARTS:
        with h5py.File(name) as part:
            box = tuple(slice(at, at + n) for at, n in zip(part.attrs["global_offset"], part["field0"].shape))
            layout[box] = h5py.VirtualSource(part["field0"])
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("field0", layout)


def plane(open_file: Callable[[], Any], axis: str) -> Any:
    with open_file() as file:
        return file["field0"][(slice(None),) * int(axis) + (100,)]


def timed(call: Callable[[], Any]) -> Any:
    start = time.perf_counter()
    result = call()
    print(json.dumps({"seconds": time.perf_counter() - start}))
    return result


def main() -> None:
    ours = partial(h5stitch.open, PARTS)
    match sys.argv[1:]:
        case ["merge", output]:
            timed(lambda: h5stitch.merge(PARTS, output, no_sync=True))
        case ["open", axis]:
            timed(lambda: plane(ours, axis))
        case ["virtual", axis, path]:
            write_virtual(path)
            if not np.array_equal(timed(lambda: plane(partial(h5py.File, path), axis)), plane(ours, axis)):
                sys.exit("the planes differ")
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
