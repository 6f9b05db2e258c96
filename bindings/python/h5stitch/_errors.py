"""One class for each way in which a call fails."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._reports import Report


class Error(Exception):
    """What is wrong, where, and what to do."""

    file: str | None = None
    """The file at fault, where there is one."""
    outcomes: list[Report | Error] | None = None
    """From merge_all: how each set ended."""
    passed_over: list[str] | None = None
    """From merge_all: the HDF5 and netCDF files among the inputs that belong to no set."""

    # KeyError would quote the message.
    __str__ = Exception.__str__


class OutputError(Error):
    """The output could not be written, or exists."""


class UsageError(Error, ValueError):
    """The arguments are wrong or contradict each other, or the set is closed."""


class IncompleteError(Error):
    """A part is missing, cut short, changed or unreadable, or none was found."""


class InconsistentError(Error):
    """The parts contradict each other, or their layout is unknown."""


class MismatchError(Error):
    """Verification found a difference."""


class InternalError(Error):
    """A fault in h5stitch."""


class NotFoundError(Error, KeyError):
    """An open set has no such object or attribute."""


class SelectionError(Error, IndexError):
    """An index does not fit its dataset."""
