"""A global dataset, read straight from the parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._errors import SelectionError, UsageError
from ._indexing import Index, as_slice, ascending, indices
from ._objects import Object
from ._reports import Record
from ._values import Empty, converted, decoded, dtype_of, is_variable_text, shaped

if TYPE_CHECKING:
    from ._groups import File

# Listed indices that lie within this many bytes are read together, since a call costs as much.
_NEARBY_BYTES = 64 << 10


class Dataset(Object):
    """Indexed like an h5py dataset. A read touches only the parts that hold the selected cells."""

    shape: tuple[int, ...]
    """None for HDF5's null space."""
    chunks: tuple[int, ...] | None
    """Those of the first part that holds it."""
    dims: tuple[str, ...]
    """The name of each axis, as xarray has them."""

    def __init__(self, file: File, name: str, description: Record) -> None:
        super().__init__(file, name, description)
        self.dtype = dtype_of(description.datatype)
        self.dims = tuple(description.dims)
        self._is_null = description.shape is None
        self.shape = description.shape if self._is_null else tuple(description.shape)
        self.chunks = description.chunks and tuple(description.chunks)

    @property
    def ndim(self) -> int:
        return 0 if self._is_null else len(self.shape)

    @property
    def size(self) -> int:
        return 0 if self._is_null else math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def fillvalue(self) -> Any:
        """What a hole reads as."""
        value: Any = shaped(*self._set.fill_value(self._path))
        return value[()]

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a scalar dataset has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        rows = max(1, _NEARBY_BYTES * len(self) // max(1, self.nbytes))
        return (row for start in range(0, len(self), rows) for row in self[start : start + rows])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise UsageError("a dataset cannot become an array without being read")
        return converted(self[...], dtype)

    def __getitem__(self, key: Any) -> Any:
        """Takes integers, slices, one ellipsis, a list or mask for one axis, a mask for all, and names of fields."""
        key = key if isinstance(key, tuple) else (key,)
        if names := [index for index in key if isinstance(index, str)]:
            rest = tuple(index for index in key if not isinstance(index, str))
            return self.fields(names if len(names) > 1 else names[0])[rest]
        if self._is_null:
            indices(key, ())
            return Empty(self.dtype)
        mask = key[0] if len(key) == 1 and self.ndim > 1 else None
        if isinstance(mask, np.ndarray) and (mask.dtype, mask.shape) == (bool, self.shape):
            return self._read_masked(mask)
        values = self._read(indices(key, self.shape))
        return values if values.ndim or (key and not self.ndim) else values[()]

    def read_direct(self, dest: NDArray[Any], source_sel: Any = None, dest_sel: Any = None) -> None:
        """Reads into an array: with no copy, if that has the dataset's dtype and the place in it is contiguous."""
        if self._is_null:
            raise UsageError(f"{self.name} has the null space, and so no cells")
        key, place = (... if given is None else given for given in (source_sel, dest_sel))
        selected, to = indices(key if isinstance(key, tuple) else (key,), self.shape), dest[place]
        forward = [index for index in selected if isinstance(index, int | range)]
        shape = tuple(len(index) for index in forward if isinstance(index, range))
        if (
            len(forward) == len(selected)
            and all(isinstance(index, int) or index.step > 0 for index in forward)
            and not self.dtype.hasobject
            and np.may_share_memory(to, dest)
            and (to.dtype, to.shape) == (self.dtype, shape)
            and to.flags.c_contiguous
            and to.flags.writeable
        ):
            self._read_into(forward, to)
        else:
            # NumPy would move a listed axis to the front if an integer stood apart from it, so integers go first.
            places = indices(place if isinstance(place, tuple) else (place,), dest.shape)
            view = dest[(*(at if isinstance(at, int) else slice(None) for at in places), ...)]
            rest = (as_slice(at) if isinstance(at, range) else at for at in places if not isinstance(at, int))
            view[tuple(rest)] = converted(self[key], dest.dtype)

    def astype(self, dtype: DTypeLike) -> View:
        """Reads are converted to `dtype`."""
        return View(self, np.dtype(dtype), lambda values: converted(values, dtype)[()])

    def asstr(self, encoding: str = "utf-8", errors: str = "strict") -> View:
        """Strings are read as str, not as bytes."""
        if self.dtype.kind != "S" and not is_variable_text(self.dtype):
            raise UsageError(f"{self.name} holds {self.dtype}, not strings")
        return View(self, np.dtype("O"), lambda values: decoded(values, encoding, errors))

    def fields(self, names: str | Sequence[str]) -> View:
        """Only these fields of a compound are kept."""
        for name in [names] if isinstance(names, str) else names:
            if name not in (self.dtype.names or ()):
                raise SelectionError(f"{self.name} has no field {name!r}")
        if isinstance(names, str):
            return View(self, self.dtype[names], lambda values: np.array(np.asarray(values)[names])[()])
        packed = np.dtype([(name, self.dtype[name]) for name in names])
        return View(self, packed, lambda values: np.asarray(values)[list(names)].astype(packed)[()])

    def _read(self, selected: list[Index]) -> NDArray[Any]:
        for axis, index in enumerate(selected):
            if isinstance(index, np.ndarray):
                return self._read_listed(selected, axis, index)
        spans = [index for index in selected if isinstance(index, int | range)]
        ranges = [index for index in spans if isinstance(index, range)]
        shape = [len(index) for index in ranges]
        if self.dtype.hasobject:
            datatype, _, elements = self._set.read(self._path, [ascending(index) for index in spans])
            values: Any = shaped(datatype, shape, elements)
        else:
            values = np.empty(shape, self.dtype)
            self._read_into(spans, values)
        backward = tuple(axis for axis, index in enumerate(ranges) if index.step < 0)
        return np.flip(values, backward) if backward else np.asarray(values)

    def _read_into(self, spans: list[int | range], to: NDArray[Any]) -> None:
        self._set.read_into(self._path, [ascending(index) for index in spans], to.reshape(-1).view(np.uint8))

    def _read_listed(self, selected: list[Index], axis: int, listed: NDArray[np.intp]) -> NDArray[Any]:
        shape = [len(index) for index in selected if not isinstance(index, int)]
        values = np.empty(shape, self.dtype)
        if not values.size:
            return values
        before: tuple[Any, ...] = (slice(None),) * sum(not isinstance(index, int) for index in selected[:axis])
        order = np.argsort(listed, kind="stable")
        blocks = listed[order] // max(1, _NEARBY_BYTES * len(listed) // values.nbytes)
        for places in np.split(order, np.flatnonzero(np.diff(blocks)) + 1):
            first, last = int(listed[places[0]]), int(listed[places[-1]])
            block = self._read([*selected[:axis], range(first, last + 1), *selected[axis + 1 :]])
            values[(*before, places)] = block[(*before, listed[places] - first)]
        return values

    def _read_masked(self, mask: NDArray[np.bool_]) -> NDArray[Any]:
        values, done = np.empty(np.count_nonzero(mask), self.dtype), 0
        for at in np.flatnonzero(mask.any(axis=tuple(range(1, mask.ndim)))):
            cells = self[at][mask[at]]
            values[done : done + len(cells)] = cells
            done += len(cells)
        return values

    def _details(self) -> str:
        return f": shape {self.shape}, type {self.dtype}"


class View:
    """A dataset whose cells are changed on the way out."""

    def __init__(self, dataset: Dataset, dtype: np.dtype[Any], change: Callable[[Any], Any]) -> None:
        self._dataset, self._change = dataset, change
        self.dtype, self.shape, self.ndim, self.size = dtype, dataset.shape, dataset.ndim, dataset.size

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, key: Any) -> Any:
        return self._change(self._dataset[key])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return converted(self._change(self._dataset.__array__(copy=copy)), dtype)
