"""The h5py scripts that people write for this job.

usage: h5py_merge.py loop|memory|sets OUTPUT PART...

`loop` writes each piece into its hyperslab. `memory` assembles every dataset in RAM first, which is faster but takes
as much RAM as the output. `sets` does that for each set among the parts, into the folder OUTPUT.
"""

import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import h5py
import numpy as np


def storage_of(piece: h5py.Dataset) -> dict[str, Any]:
    return {name: getattr(piece, name) for name in ("dtype", "chunks", "compression", "compression_opts", "shuffle")}


def blocks(merged: h5py.File, paths: list[str], in_memory: bool) -> None:
    targets, arrays = {}, {}
    for path in paths:
        with h5py.File(path) as part:
            offset, shape = part.attrs["global_offset"], tuple(part.attrs["global_shape"])
            ghost = int(part.attrs.get("ghost", 0))
            for name, piece in part.items():
                if name not in targets:
                    full = shape + piece.shape[len(shape) :]
                    targets[name] = merged.create_dataset(name, full, **storage_of(piece))
                    arrays[name] = np.empty(full, piece.dtype) if in_memory else targets[name]
                owned = piece[()][(slice(ghost, -ghost or None),) * len(shape)]
                arrays[name][tuple(slice(at, at + length) for at, length in zip(offset, owned.shape))] = owned
    for name in targets if in_memory else []:
        targets[name][...] = arrays[name]


def unplaced(merged: h5py.File, paths: list[str]) -> None:
    """Rows by id, rows in rank order, or else sums."""
    parts = sorted(map(h5py.File, paths), key=lambda part: part.attrs["rank"])
    order: slice | np.ndarray = slice(None)
    if "ids" in parts[0]:
        _, order = np.unique(np.concatenate([part["ids"][()] for part in parts]), return_index=True)
    for name, first in parts[0].items():
        if "ids" in parts[0] or "concat_axis" in first.attrs:
            merged.create_dataset(
                name, data=np.concatenate([part[name][()] for part in parts])[order], dtype=first.dtype
            )
        else:
            total = np.zeros_like(first)
            for part in parts:
                total += part[name][()]
            merged[name] = total


def merge(output: Path, paths: list[str], in_memory: bool) -> None:
    with h5py.File(paths[0]) as first:
        is_placed = "global_offset" in first.attrs
    with h5py.File(output, "w") as merged:
        blocks(merged, paths, in_memory) if is_placed else unplaced(merged, paths)


def main(mode: str, output: Path, paths: list[str]) -> None:
    if mode != "sets":
        return merge(output, paths, mode == "memory")
    sets = defaultdict(list)
    for path in paths:
        sets[Path(path).stem].append(path)
    output.mkdir()
    for name, parts in sets.items():
        merge(output / name, parts, in_memory=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
