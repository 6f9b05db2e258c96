"""The xarray backend: xr.open_dataset(inputs, engine="h5stitch")."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, cast

import xarray as xr
from xarray.backends import BackendEntrypoint

from . import series as find_series
from ._calls import path_texts
from ._errors import IncompleteError, NotFoundError
from ._groups import File, Group
from ._series import Series, choose
from ._store import Store
from ._timeline import Timeline

if TYPE_CHECKING:
    from ._types import Options

_DECODERS = (
    "mask_and_scale",
    "decode_times",
    "decode_timedelta",
    "use_cftime",
    "concat_characters",
    "decode_coords",
    "drop_variables",
)


class Backend(BackendEntrypoint):
    """Opens a set of parts or a merged file, or the dumps in a folder as a series along time.

    `series` chooses among several series, and `group` a group. All other keywords are xarray's decoders or the options
    of h5stitch.open.
    """

    description = "Open one-file-per-rank HDF5 and netCDF output without merging it"
    open_dataset_parameters = ("filename_or_obj", "group", "series", *_DECODERS)
    supports_groups = True

    def open_dataset(
        self, filename_or_obj: Any, *, group: str | None = None, series: str | Series | None = None, **keywords: Any
    ) -> xr.Dataset:
        file, dataset_of = _open(filename_or_obj, series, keywords)
        return dataset_of(_group(file, group or file._set.geometry().fields_group).name)

    def open_groups_as_dict(
        self, filename_or_obj: Any, *, group: str | None = None, series: str | Series | None = None, **keywords: Any
    ) -> dict[str, xr.Dataset]:
        file, dataset_of = _open(filename_or_obj, series, keywords)
        top = _group(file, group or "/")
        names = [top.name]
        top.visititems(lambda _, member: names.append(member.name) if isinstance(member, Group) else None)
        datasets, nodes = {name: dataset_of(name) for name in names}, {top.name: "." if group else "/"}
        for name in names[1:]:
            parent, own = posixpath.split(name)
            # A node cannot have the name of a variable, but VizSchema has a group `time` beside the coordinate.
            own += "_group" * (own in datasets[parent].variables)
            nodes[name] = posixpath.normpath(posixpath.join(nodes[parent], own))
        return {nodes[name]: dataset for name, dataset in datasets.items()}

    def open_datatree(self, filename_or_obj: Any, **keywords: Any) -> xr.DataTree:
        return xr.DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **keywords))


def _open(
    inputs: Any, wanted: str | Series | None, keywords: dict[str, Any]
) -> tuple[File, Callable[[str], xr.Dataset]]:
    """A dump that shows the groups, and the function that makes a dataset of one."""
    decoders = {name: keywords.pop(name) for name in _DECODERS if name in keywords}
    if not isinstance(decoders.get("drop_variables"), str | None):
        decoders["drop_variables"] = list(cast(Iterable[str], decoders["drop_variables"]))
    paths, options = [os.path.expanduser(path) for path in path_texts(inputs)], cast("Options", keywords)
    try:
        found = find_series(paths, **options)
    except IncompleteError:
        # Opening explains it, unless this is the name that a merged file is yet to have.
        if wanted is not None or len(paths) > 1:
            raise
        found = []
    if wanted is not None or sum(map(len, found)) > 1 or (found and any(map(os.path.isdir, paths))):
        timeline = Timeline(choose(found, wanted), options, decoders)
        return timeline.model.file(), timeline.join
    file = File(paths, **options)
    return file, lambda name: _with_time(Store(file[name]), decoders)


def _group(file: File, name: str) -> Group:
    group = file[name]
    if not isinstance(group, Group):
        raise NotFoundError(f"{name} is not a group")
    return group


def _with_time(store: Store, decoders: dict[str, Any]) -> xr.Dataset:
    dataset = store.decoded(decoders)
    if not (store.is_netcdf or store.geometry.time is None or "time" in dataset.variables or "time" in dataset.dims):
        dataset.coords["time"] = store.geometry.time
    return dataset
