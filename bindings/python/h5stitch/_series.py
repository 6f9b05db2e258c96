"""The time series of a run."""

from __future__ import annotations

import os

from . import _native
from ._errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


class Series:
    """The dumps whose names differ only in the numbers that count time."""

    name: str
    """The name of its merged files, with * for those numbers. xarray's `series` takes it."""
    dumps: list[str]
    """The path of each dump's merged file. `open` and xarray take it, whether or not the dump is merged yet."""

    def __init__(self, found: _native.Series) -> None:
        self._found = found
        self.name, self.dumps = found.name(), found.paths()

    def __len__(self) -> int:
        return len(self.dumps)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<h5stitch Series {self.name!r} of {len(self)} dump{'s' * (len(self) != 1)}>"

    def __dask_tokenize__(self) -> list[str]:
        return self.dumps


def choose(found: Sequence[Series], wanted: str | Series | None) -> Series:
    """Takes a series by its name, by the name of one of its dumps, or by a piece of its name that no other has."""
    import re  # It would slow the start of every merge.

    name = "" if wanted is None else str(wanted)
    pattern = re.compile(r"\d+".join(map(re.escape, name.split("*"))))
    matches = (
        [series for series in found if series.name == name]
        or [series for series in found if any(pattern.fullmatch(os.path.basename(dump)) for dump in series.dumps)]
        or [series for series in found if name in series.name]
    )
    if len(matches) == 1:
        return matches[0]
    names = ", ".join(repr(series.name) for series in matches or found)
    if wanted is None:
        raise UsageError(f"the inputs hold {len(found)} series: {names}\n  choose one, as in series={found[0].name!r}")
    raise UsageError(f"{'more than one' if matches else 'no'} series matches {name!r}; choose from {names or 'none'}")
