"""Times the read of a plane from the parts in the working folder, without the interpreter's start.

usage: plane.py open|first|next AXIS [VIRTUAL_FILE] | plane.py VIRTUAL_FILE

`open` times opening the set and reading a plane, `first` only that read, and `next` a read of the plane beside it.
With VIRTUAL_FILE, h5py does so through a virtual dataset. The second form makes that file, in a process of its own so
that neither side starts warm.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import h5stitch
import numpy as np
from call import timed

PARTS = sorted(map(str, Path.cwd().iterdir()))


def write_virtual(path: str) -> None:
    with h5py.File(PARTS[0]) as first:
        layout = h5py.VirtualLayout(tuple(first.attrs["global_shape"]), first["field0"].dtype)
    for name in PARTS:
        with h5py.File(name) as part:
            box = tuple(slice(at, at + n) for at, n in zip(part.attrs["global_offset"], part["field0"].shape))
            layout[box] = h5py.VirtualSource(part["field0"])
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("field0", layout)


def plane(open_file: Callable[[], Any], which: str, axis: int) -> Any:
    def read(file: Any, index: int) -> Any:
        return file["field0"][(slice(None),) * axis + (index,)]

    if which == "open":
        return timed(lambda: read(open_file(), 101))
    dataset = {"field0": open_file()["field0"]}
    if which == "next":
        read(dataset, 100)
    return timed(lambda: read(dataset, 101))


def main() -> None:
    match sys.argv[1:]:
        case [path]:
            write_virtual(path)
        case [which, axis]:
            plane(partial(h5stitch.File, PARTS), which, int(axis))
        case [which, axis, path]:
            theirs = plane(partial(h5py.File, path), which, int(axis))
            if not np.array_equal(theirs, h5stitch.open(PARTS)["field0"][(slice(None),) * int(axis) + (101,)]):
                sys.exit("the planes differ")
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
