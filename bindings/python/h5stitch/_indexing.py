"""Turns what stands between square brackets into the indices that are selected on each axis."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import SelectionError

Index = int | range | NDArray[np.intp]


def indices(key: tuple[Any, ...], shape: tuple[int, ...]) -> list[Index]:
    """One for each axis. At most one is a list."""
    dots = [at for at, index in enumerate(key) if index is Ellipsis]
    if len(dots) > 1:
        raise SelectionError("an index can have only one ellipsis")
    if len(key) - len(dots) > len(shape):
        raise SelectionError(f"{len(key) - len(dots)} indices are too many for {len(shape)} axes")
    at = dots[0] if dots else len(key)
    key = (*key[:at], *[slice(None)] * (len(shape) - len(key) + len(dots)), *key[at + 1 :])
    selected = [_on_axis(index, length) for index, length in zip(key, shape)]
    if sum(isinstance(index, np.ndarray) for index in selected) > 1:
        raise SelectionError("only one axis can be indexed with a list")
    return selected


def _on_axis(index: Any, length: int) -> Index:
    try:
        if isinstance(index, slice):
            return range(length)[index]
        if np.ndim(index) == 0:
            return range(length)[operator.index(index)]
        listed = np.asarray(index)
        if listed.dtype == bool and listed.shape == (length,):
            return np.flatnonzero(listed)
        if listed.ndim == 1 and (listed.dtype.kind in "iu" or not listed.size):
            if listed.size and not -length <= int(listed.min()) <= int(listed.max()) < length:
                raise IndexError
            return listed.astype(np.intp) % max(length, 1)
    except IndexError:
        raise SelectionError(f"the index {index} is out of range for an axis of length {length}") from None
    except (TypeError, ValueError):
        pass
    raise SelectionError(f"{index!r} cannot index an axis of length {length}")


def ascending(index: int | range) -> tuple[int, int, int]:
    """The start, count and step."""
    if isinstance(index, int):
        return index, 1, 1
    if len(index) <= 1:
        return (index[0], 1, 1) if index else (0, 0, 1)
    return min(index[0], index[-1]), len(index), abs(index.step)


def as_slice(index: range) -> slice:
    return slice(index.start, index.stop if index.stop >= 0 else None, index.step) if index else slice(0)
