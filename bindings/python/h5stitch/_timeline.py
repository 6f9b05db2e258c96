"""Joins the dumps of a series along time. Each is proved and decoded when it is first read."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing
from xarray.core.utils import equivalent

from . import _native
from ._calls import call
from ._errors import Error, IncompleteError, InconsistentError, NotFoundError
from ._groups import File, with_absolute_paths
from ._reports import Record
from ._store import Store, read_indexed
from ._values import shaped

if TYPE_CHECKING:
    from ._series import Series
    from ._types import Options

# An open set may keep 32 MiB of decoded chunks, so only a few dumps stay open.
_OPEN_DUMPS = 16
# Values that differ in one of these attributes cannot be put into one array.
_MEANING = ("units", "calendar", "scale_factor", "add_offset", "_FillValue", "missing_value")
# This much of a variable's encoding limits the values that to_netcdf can write with it.
_RANGE = ("dtype", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
# Threads that want the same dump wait for one of them to prove it.
_LOCKS = [threading.RLock() for _ in range(_OPEN_DUMPS)]


def _renew_locks() -> None:
    _LOCKS[:] = [threading.RLock() for _ in _LOCKS]


os.register_at_fork(after_in_child=_renew_locks)


@dataclass(frozen=True)
class Dump:
    """Its token stands for it, so that the copies which dask makes in a process share one open set."""

    found: _native.Dump = field(compare=False)
    options: Options = field(compare=False)
    decoders: Mapping[str, Any] = field(compare=False)
    token: bytes = field(default_factory=lambda: os.urandom(16))

    def file(self) -> File:
        with _LOCKS[hash(self) % len(_LOCKS)]:
            return _open(self)

    def group(self, name: str) -> tuple[Store, xr.Dataset]:
        with _LOCKS[hash(self) % len(_LOCKS)]:
            return _decode(self, name)

    def unlike(self, difference: str) -> InconsistentError:
        path = self.found.path()
        error = InconsistentError(
            f"{path} does not fit its series: {difference}\n"
            f"  xr.open_dataset({path!r}, engine='h5stitch') opens this dump by itself"
        )
        error.file = path
        return error


@functools.lru_cache(maxsize=_OPEN_DUMPS)
def _open(dump: Dump) -> File:
    return File._of(dump.found.open(call([], dump.options)), dump.options)


@functools.lru_cache(maxsize=_OPEN_DUMPS)
def _decode(dump: Dump, group: str) -> tuple[Store, xr.Dataset]:
    try:
        store = Store(_open(dump)[group])
    except NotFoundError:
        raise dump.unlike(f"it has no group {group}") from None
    return store, store.decoded(dump.decoders)


class Timeline:
    """The dumps of a series in order, and the first whole one, which shows what they hold."""

    def __init__(self, series: Series, options: Options, decoders: Mapping[str, Any]) -> None:
        options = with_absolute_paths(options)
        entries = series._found.timeline(call([], options))
        clocks = [clock for _, clock in entries]
        self.clocks = [clock if isinstance(clock, Record) else None for clock in clocks]
        self.stated = [
            np.ravel(np.asarray(shaped(*clock.times))) if clock and clock.times else None for clock in self.clocks
        ]
        decoders = self._with_one_type_of_date(decoders)
        self.dumps = [Dump(found, options, decoders) for found, _ in entries]
        self.model = _first_whole(self.dumps)
        records = next((clock.records for clock in self.clocks if clock and clock.records), None)
        self.has_records = records is not None
        self.dimension: str = records[0] if records else "time"
        self.counts = [self._count(dump, clock) for dump, clock in zip(self.dumps, clocks)]

    def _with_one_type_of_date(self, decoders: Mapping[str, Any]) -> Mapping[str, Any]:
        """xarray turns to cftime for dates that NumPy cannot hold, as after 2262. Then all dumps must do so."""
        dated = [
            xr.Variable("run", own, _meaning(clock))
            for clock, own in zip(self.clocks, self.stated)
            if own is not None and own.size and " since " in _meaning(clock).get("units", "")
        ]
        if not dated or decoders.get("decode_times", True) is not True or decoders.get("use_cftime") is not None:
            return decoders
        kinds = {xr.coders.CFDatetimeCoder().decode(end).values.dtype.kind for end in (dated[0], dated[-1])}
        return {**decoders, "decode_times": xr.coders.CFDatetimeCoder(use_cftime=True)} if len(kinds) > 1 else decoders

    def _count(self, dump: Dump, clock: Record | Error) -> int:
        if isinstance(clock, Error):
            if self.has_records:
                # Without its number of records, the place of every later one is unknown.
                raise clock
            warnings.warn(f"the time of {dump.found.path()} is unknown: {clock}", stacklevel=2)
        elif self.has_records:
            if not clock.records or clock.records[0] != self.dimension:
                raise dump.unlike(f"it has no records along {self.dimension}")
            return int(clock.records[1])
        return 1

    def join(self, group: str) -> xr.Dataset:
        store, model = self.model.group(group)
        is_timeless = not any(clock and clock.times for clock in self.clocks) and self.model.found.number() is None
        if len(self.dumps) == 1 and (store.is_netcdf or is_timeless):
            return model
        if not self.has_records and self.dimension in model.dims:
            raise self.model.unlike(f"it has a dimension {self.dimension} that is not known to count records")
        on_axes = {name: variable for name, variable in model.variables.items() if variable.dims == (name,)}
        moving = self._moving(group, on_axes)
        fixed = {name: axis.load() for name, axis in on_axes.items() if name not in {*moving, self.dimension}}
        times = self._times(store) if self.dimension in on_axes or not self.has_records else None
        instants = [None if self.has_records or own is None else float(own[0]) for own in self.stated]
        joint = Joint(self.dumps, group, self.dimension, np.cumsum([0, *self.counts]), fixed, times, instants)
        if times is not None:
            joint.warn_of_disorder(times.values)
        variables: dict[Hashable, xr.Variable] = {}
        for name, variable in model.variables.items():
            if name in fixed or (self.has_records and self.dimension not in variable.dims):
                variables[name] = variable
            elif name != self.dimension or times is None:
                variables[name] = joint.variable(name, variable)
        coords = {name: variables.pop(name) for name in model.coords if name in variables}
        coords |= {} if times is None else {self.dimension: times}
        joined = xr.Dataset(variables, xr.Coordinates(coords, indexes={}), model.attrs)
        joined.encoding = dict(model.encoding)
        return joined

    def _moving(self, group: str, axes: Mapping[Hashable, xr.Variable]) -> set[Hashable]:
        """The coordinates of a moving window. They get a time axis."""
        if len({tuple(clock.corner) for clock in self.clocks if clock}) < 2:
            return set()
        last = _first_whole(reversed(self.dumps)).group(group)[1].variables
        return {name for name, axis in axes.items() if name in last and not axis.equals(last[name])}

    def _times(self, store: Store) -> xr.Variable | None:
        """`None` if the times must be read from the proved dumps."""
        stated = self.stated
        if self.has_records and any(own is None or len(own) != count for own, count in zip(stated, self.counts)):
            return None
        if all(own is None for own in stated):
            numbers = [dump.found.number() for dump in self.dumps]
            return xr.Variable(self.dimension, range(len(numbers)) if None in numbers else numbers)
        raw = store.get_variables().get(self.dimension)
        decoders = {name: value for name, value in self.model.decoders.items() if name != "drop_variables"}
        runs = []
        for attrs, entries in itertools.groupby(zip(self.clocks, stated), lambda entry: _meaning(entry[0])):
            values = np.concatenate([[np.nan] if own is None else own for _, own in entries])
            run = xr.Variable("run", values, attrs if raw is None else raw.attrs | attrs)
            runs.append(xr.decode_cf(xr.Dataset({self.dimension: run}), **decoders).variables[self.dimension])
        if len({run.attrs.get("units") for run in runs}) > 1:
            raise InconsistentError(f"the dumps count {self.dimension} in different units, so it must be decoded")
        values = np.concatenate([run.values for run in runs])
        return xr.Variable(self.dimension, values, runs[0].attrs, runs[0].encoding)


def _meaning(clock: Record | None) -> dict[str, str]:
    return {name: clock[name] for name in ("units", "calendar") if clock and clock[name]}


def _first_whole(dumps: Iterable[Dump]) -> Dump:
    errors = []
    for dump in dumps:
        try:
            dump.file()
        except IncompleteError as error:
            errors.append(error)
        else:
            return dump
    raise errors[0]


@dataclass
class Joint:
    """One group of all dumps."""

    dumps: list[Dump]
    group: str
    dimension: str
    starts: NDArray[np.intp]
    """The index of each dump's first record, and then the number of all records."""
    fixed: dict[Hashable, xr.Variable]
    """The coordinates that all dumps must share."""
    times: xr.Variable | None
    instants: list[float | None]
    """The time that each dump without records stated when the series was opened."""

    def warn_of_disorder(self, times: NDArray[Any]) -> None:
        """A restart from an earlier checkpoint writes some times again, and a mean over time would count them twice."""
        for record in np.flatnonzero(times[1:] <= times[:-1])[:1] + 1:
            dump = self.dumps[np.searchsorted(self.starts, record, side="right") - 1]
            warnings.warn(
                f"{self.dimension} does not increase at {times[record]} in {dump.found.path()}; "
                f".drop_duplicates({self.dimension!r}, keep='last').sortby({self.dimension!r}) keeps each time once",
                stacklevel=2,
            )

    def variable(self, name: Hashable, model: xr.Variable) -> xr.Variable:
        cells = JoinedCells(self, name, model)
        encoding = {key: value for key, value in model.encoding.items() if key not in ("source", "original_shape")}
        # Later dumps may hold values that the first one's packing or string length cannot.
        if len(self.dumps) > 1 and (cells.dtype != model.dtype or {"scale_factor", "add_offset"} & encoding.keys()):
            encoding = {key: value for key, value in encoding.items() if key not in _RANGE}
        preferred = encoding["preferred_chunks"] = dict(encoding.get("preferred_chunks", {}))
        # No dask chunk spans two dumps.
        if preferred.get(self.dimension) != 1:
            preferred[self.dimension] = tuple(int(count) for count in np.diff(self.starts) if count) or 1
        if encoding.get("chunksizes") and self.dimension not in model.dims:
            encoding["chunksizes"] = (1, *encoding["chunksizes"])
        return xr.Variable(cells.dims, indexing.LazilyIndexedArray(cells), model.attrs, encoding)

    def checked(self, index: int, dims: Iterable[Hashable]) -> xr.Dataset:
        """The group in one dump, if that lies on these dimensions where the series does."""
        dump, (start, stop) = self.dumps[index], self.starts[index : index + 2]
        store, dataset = dump.group(self.group)
        then, now = self.instants[index], store.geometry.time
        if then is not None and now is not None and not equivalent(then, now):
            raise IncompleteError(f"the time of {dump.found.path()} has changed since the series was opened")
        for name in self.fixed.keys() & dims:
            if name not in dataset.variables or not dataset.variables[name].equals(self.fixed[name]):
                raise dump.unlike(f"it has other coordinates along {name}")
        if self.dimension in dataset.dims:
            is_same = dataset.sizes[self.dimension] >= stop - start
            if is_same and self.times is not None and self.dimension in dataset.variables:
                is_same = dataset.variables[self.dimension][: stop - start].equals(self.times[start:stop])
            if not is_same:
                raise IncompleteError(f"the records of {dump.found.path()} have changed since the series was opened")
        return dataset


class JoinedCells(BackendArray):
    """A variable of all dumps. Each dump is decoded by itself, since it may have its own packing and reference date."""

    def __init__(self, joint: Joint, name: Hashable, model: xr.Variable) -> None:
        self._joint, self._name = joint, name
        self._meaning = {key: model.attrs.get(key) for key in _MEANING}
        self._sizes = {dim: size for dim, size in model.sizes.items() if dim != joint.dimension}
        self._own_dims = model.dims
        self.dims = model.dims if joint.dimension in model.dims else (joint.dimension, *model.dims)
        self.shape = tuple(self._sizes.get(dim, int(joint.starts[-1])) for dim in self.dims)
        # Each dump may have strings of another length, unless that is a dimension, as for netCDF's characters.
        is_text = model.dtype.kind in "SU" and "char_dim_name" not in model.encoding
        self.dtype = np.dtype(object) if is_text and len(joint.dumps) > 1 else model.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        read = functools.partial(read_indexed, key, self.shape, indexing.IndexingSupport.OUTER)
        try:
            return read(self._read)
        except IncompleteError as error:
            if error.file is None or os.path.exists(error.file):
                raise
        # An open dump may have been merged since, and its parts deleted.
        _open.cache_clear()
        _decode.cache_clear()
        return read(self._read)

    def _read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        dimension, starts = self._joint.dimension, self._joint.starts
        selection = dict(zip(self.dims, key))
        in_time = selection.pop(dimension)
        records = np.atleast_1d(np.arange(starts[-1])[in_time])
        # An integer drops its axis, but that of time stays until the end.
        kept = {
            dim: len(records) if dim == dimension else len(np.arange(size)[at])
            for dim, size, at in zip(self.dims, self.shape, key)
            if dim == dimension or not isinstance(at, int | np.integer)
        }
        values = np.empty(list(kept.values()), self.dtype)
        by_record = np.moveaxis(values, list(kept).index(dimension), 0)
        owners = np.searchsorted(starts, records, side="right") - 1
        for index in np.unique(owners) if values.size else ():
            places, variable = np.flatnonzero(owners == index), self._in_dump(index)
            if dimension in variable.dims:
                own = variable.isel(selection | {dimension: _as_slice(records[places] - starts[index])})
                by_record[places] = np.moveaxis(own.values, own.dims.index(dimension), 0)
            else:
                by_record[places] = variable.isel(selection).values
        return by_record[0, ...] if isinstance(in_time, int | np.integer) else values

    def _in_dump(self, index: int) -> xr.Variable:
        dump, name = self._joint.dumps[index], self._name
        variable = self._joint.checked(index, self.dims).variables.get(name)
        if variable is None:
            raise dump.unlike(f"it has no variable {name}")
        if variable.dims != self._own_dims or any(variable.sizes[dim] != size for dim, size in self._sizes.items()):
            raise dump.unlike(f"its {name} has the sizes {dict(variable.sizes)}, not {self._sizes}")
        if not np.can_cast(variable.dtype, self.dtype):
            raise dump.unlike(f"its {name} holds {variable.dtype}, not {self.dtype}")
        for key, expected in self._meaning.items():
            if not equivalent(variable.attrs.get(key), expected):
                raise dump.unlike(f"its {name} has the {key} {variable.attrs.get(key)!r}, not {expected!r}")
        return variable


def _as_slice(indices: NDArray[np.intp]) -> slice | NDArray[np.intp]:
    """Consecutive records are read in one call."""
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices
