"""One group of an open set as xarray's variables, in the forms that its netCDF4 engine gives them."""

from __future__ import annotations

import posixpath
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import AbstractDataStore, BackendArray, StoreBackendEntrypoint
from xarray.core import indexing

from ._dataset import Dataset
from ._groups import Group
from ._objects import Object
from ._reports import Record
from ._values import Empty, decoded, is_variable_text

# These tie datasets to their dimensions, or describe the library that wrote the file.
_HIDDEN = {"DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST", "_Netcdf4Coordinates", "_Netcdf4Dimid"}
_HIDDEN |= {"_NCProperties", "_nc3_strict"}
# netCDF-4 puts this before a variable that has the name of a dimension but is not its coordinate.
_NOT_A_COORDINATE = "_nc4_non_coord_"
_FILTERS = {"zlib": 1, "szip": 4, "zstd": 32015, "bzip2": 307, "blosc": 32001, "shuffle": 2, "fletcher32": 3}
_BLOSC = ["blosc_lz", "blosc_lz4", "blosc_lz4hc", "blosc_snappy", "blosc_zlib", "blosc_zstd"]


class Store(AbstractDataStore):
    """The variables are not decoded, and nothing but coordinates is read."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.geometry = group._set.geometry()
        self.is_netcdf = self.geometry.unlimited is not None
        self._variables: dict[str, xr.Variable] | None = None

    def decoded(self, decoders: Mapping[str, Any]) -> xr.Dataset:
        if reason := self.group.file.missing.reason:
            warnings.warn(f"{self.group.file.parts[0]} is incomplete, and its holes are filled: {reason}", stacklevel=2)
        return StoreBackendEntrypoint().open_dataset(self, **decoders)

    def get_attrs(self) -> dict[str, Any]:
        # The group of the fields stands for the whole file.
        inherited = attributes(self.group.file) if self.group.name == self.geometry.fields_group != "/" else {}
        return inherited | attributes(self.group)

    def get_encoding(self) -> dict[str, Any]:
        paths = [posixpath.split(path) for path in self.geometry.unlimited or ()]
        return {"unlimited_dims": {name for group, name in paths if group == self.group.name}}

    def get_variables(self) -> dict[str, xr.Variable]:
        if self._variables is None:
            self._variables = self._find_variables()
        # Decoding changes the attributes of the variables that it is given.
        return {name: variable.copy(deep=False) for name, variable in self._variables.items()}

    def _find_variables(self) -> dict[str, xr.Variable]:
        variables: dict[str, xr.Variable] = {}
        first_users: dict[str, tuple[Dataset, int, Record]] = {}
        for name, dataset in self.group.items():
            if not isinstance(dataset, Dataset) or dataset._is_null:
                continue
            described = dataset._set.variable(dataset._path)
            if described.axes is None:
                continue
            for index, axis in enumerate(described.axes):
                # A link may bring a dataset from a group in which the name means something else.
                if first_users.setdefault(axis.name, (dataset, index, axis))[2] != axis:
                    axis["name"] = f"{axis.name}_{name}"
                    first_users[axis.name] = dataset, index, axis
            variables[name.removeprefix(_NOT_A_COORDINATE)] = self._variable(dataset, described)
        if not self.is_netcdf:
            for name, (dataset, index, axis) in first_users.items():
                values = axis.coordinates.get("labels") or dataset._set.coordinates(dataset._path, index)
                if values is not None:
                    variables.setdefault(name, xr.Variable(name, values))
        return variables

    def _variable(self, dataset: Dataset, described: Record) -> xr.Variable:
        cells = Cells(dataset, tuple(axis.length for axis in described.axes))
        dims = [axis.name for axis in described.axes]
        dims += [f"{posixpath.basename(dataset.name)}_{axis}" for axis in range(len(dims), cells.ndim)]
        attrs = attributes(dataset)
        encoding = {"dtype": _stored_dtype(dataset), **(_storage(described.layout, dims) if described.layout else {})}
        encoding |= {"source": self.group.file._source, "original_shape": cells.shape}
        if "least_significant_digit" in attrs:
            encoding["least_significant_digit"] = attrs.pop("least_significant_digit")
        return xr.Variable(dims, indexing.LazilyIndexedArray(cells), attrs, encoding)


class Cells(BackendArray):
    """A dataset with strings as str, numbers in native byte order, and as many records as its dimension has."""

    def __init__(self, dataset: Dataset, lengths: tuple[int, ...]) -> None:
        self._dataset = dataset
        self.shape = lengths + dataset.dtype.shape
        element = dataset.dtype.base
        if is_variable_text(element):
            self.dtype = np.dtype("O", metadata={"element_type": str})
        else:
            self.dtype = np.dtype(element.str if element.kind in "iufS" else element).newbyteorder("=")

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        is_plain = self.shape == self._dataset.shape
        if is_plain:
            return read_indexed(key, self.shape, support, self._read)
        return read_indexed(key, self.shape, indexing.IndexingSupport.BASIC, self._read_padded)

    def _read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        return self._converted(self._dataset[(*key, ...)])

    def _converted(self, values: Any) -> NDArray[Any]:
        if is_variable_text(self._dataset.dtype.base):
            values = decoded(values, "utf-8", "replace")
        return np.asarray(values, self.dtype)

    def _read_padded(self, key: tuple[int | slice, ...]) -> NDArray[Any]:
        """netCDF-4 extends a variable only when it is written. The elements of an array type add axes."""
        stored = self._dataset.shape
        wanted = [
            range(length)[at] if isinstance(at, slice) else range(at, at + 1) for at, length in zip(key, self.shape)
        ]
        held = [range(span.start, min(span.stop, length), span.step) for span, length in zip(wanted, stored)]
        values = np.empty([*map(len, wanted[: len(stored)]), *self.shape[len(stored) :]], self.dtype)
        values[...] = self._converted(self._dataset.fillvalue)
        cells = self._read(tuple(slice(span.start, span.stop, span.step) for span in held))
        values[tuple(slice(len(span)) for span in held)] = cells
        outer: list[Any] = [slice(None) if isinstance(at, slice) else 0 for at in key[: len(stored)]]
        outer += [*key[len(stored) :], ...]
        return np.asarray(values[tuple(outer)])


def read_indexed(
    key: indexing.ExplicitIndexer, shape: tuple[int, ...], support: indexing.IndexingSupport, read: Callable[..., Any]
) -> Any:
    """xarray's adapter, which by itself fails on an empty slice with a negative step."""
    parts = (slice(0) if isinstance(at, slice) and not range(size)[at] else at for at, size in zip(key.tuple, shape))
    return indexing.explicit_indexing_adapter(type(key)(tuple(parts)), shape, support, read)


def attributes(owner: Object) -> dict[str, Any]:
    """Text is str, and a list of one is its item. References are left out, since no netCDF file could hold them."""
    stored, found = owner.attrs, {}
    names = list(stored)
    is_scale = "CLASS" in names and _attribute(stored["CLASS"]) == "DIMENSION_SCALE"
    for name in names:
        if name in _HIDDEN or (is_scale and name in ("CLASS", "NAME")):
            continue
        value = stored[name]
        if name == "_FillValue" and isinstance(value, np.bytes_):
            found[name] = np.bytes_(value or b"\0")
        elif (plain := _attribute(value)) is not None:
            found[name] = plain
    return found


def _attribute(value: Any) -> Any:
    if isinstance(value, Empty):
        return "" if value.dtype.kind == "S" else np.empty(0, value.dtype.newbyteorder("="))
    values = np.asarray(value)
    if values.dtype.kind == "S":
        values = decoded(values, "utf-8", "replace")
    if values.dtype.kind == "U" or is_variable_text(values.dtype):
        texts = [str(text).replace("\0", "") for text in values.flat]
        return texts[0] if len(texts) == 1 else texts
    if values.dtype.hasobject:
        return None
    values = values.astype(values.dtype.newbyteorder("="))
    return values.flat[0] if values.size == 1 else values


def _stored_dtype(dataset: Dataset) -> Any:
    element = dataset.dtype.base
    if is_variable_text(element):
        return str
    if element.metadata and "enum" in element.metadata:
        types = (member for member in dataset.parent.values() if not isinstance(member, Dataset | Group | None))
        names = (posixpath.basename(named.name) for named in types if named.dtype.metadata == element.metadata)
        name = next(names, f"{posixpath.basename(dataset.name)}_type")
        return np.dtype(element.str, metadata={**element.metadata, "enum_name": name})
    return np.dtype(element.str) if element.kind == "S" else element


def _storage(layout: Record, dims: list[str]) -> dict[str, Any]:
    filters = dict(layout.filters)
    encoding: dict[str, Any] = {name: number in filters for name, number in _FILTERS.items()}
    levels = [filters[_FILTERS[name]] for name in ("zlib", "zstd", "bzip2") if encoding[name]]
    encoding["complevel"] = next((parameters[0] for parameters in levels if parameters), 0)
    match filters.get(_FILTERS["blosc"]):
        case [_, _, _, _, level, shuffle, codec] if codec < len(_BLOSC):
            encoding |= {"blosc": {"compressor": _BLOSC[codec], "shuffle": shuffle}, "complevel": level}
    match filters.get(_FILTERS["szip"]):
        case [mask, pixels, *_]:
            encoding["szip"] = {"coding": "ec" if mask & 4 else "nn", "pixels_per_block": pixels}
    encoding |= {"contiguous": not layout.chunks, "chunksizes": layout.chunks and tuple(layout.chunks)}
    if layout.chunks:
        encoding["preferred_chunks"] = dict(zip(dims, layout.chunks))
    return encoding
