"""Merges one-file-per-rank HDF5 output into one file, or reads it as if it were merged.

An input is a file, a glob, a folder, or "@list" for the lines of a file. Options are the command's flags as keywords:
--delete-inputs is delete_inputs=True.
"""

from __future__ import annotations

from . import _native
from ._calls import call, path_text
from ._errors import (
    Error,
    IncompleteError,
    InconsistentError,
    InternalError,
    MismatchError,
    NotFoundError,
    OutputError,
    SelectionError,
    UsageError,
)
from ._reports import Inspection, Record, Report, Sets
from ._series import Series

# Importing typing would take longer than all the rest.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from typing_extensions import Unpack

    from ._dataset import Dataset
    from ._groups import ExternalLink, File, Group, HardLink, SoftLink
    from ._objects import Attributes, Datatype
    from ._types import Call, Inputs, Options, Path, Progress
    from ._values import Empty, Reference
else:

    def __getattr__(name: str) -> object:
        """Only reading needs NumPy, so its classes are imported on demand."""
        if name in __all__:
            from . import _dataset, _groups, _objects, _values

            return next(vars(module)[name] for module in (_dataset, _groups, _objects, _values) if name in vars(module))
        raise AttributeError(f"module 'h5stitch' has no attribute {name!r}")


__version__ = _native.VERSION
__all__ = [
    "Attributes",
    "Dataset",
    "Datatype",
    "Empty",
    "Error",
    "ExternalLink",
    "File",
    "Group",
    "HardLink",
    "IncompleteError",
    "InconsistentError",
    "Inspection",
    "InternalError",
    "MismatchError",
    "NotFoundError",
    "OutputError",
    "Record",
    "Reference",
    "Report",
    "SelectionError",
    "Series",
    "Sets",
    "SoftLink",
    "UsageError",
    "inspect",
    "merge",
    "merge_all",
    "open",
    "restore",
    "series",
    "split",
    "verify",
    "verify_all",
]


def merge(inputs: Inputs, output: Path, *, progress: Progress | None = None, **options: Unpack[Options]) -> Report:
    """Merges all inputs, as one set, into `output`. The name then holds a whole file, or is as it was.

    `progress(done, planned)` is told the bytes about ten times a second. If it raises, the merge stops.
    """
    return Report(_native.merge(call(inputs, options, progress), path_text(output)))


def merge_all(inputs: Inputs, *, progress: Progress | None = None, **options: Unpack[Options]) -> Sets[Report]:
    """Finds every set among the inputs, and merges each beside its parts or under `output_dir`.

    A bad set does not stop the others. The first error is raised at the end, and its `outcomes` are those of all sets.
    """
    return _each_set(_native.merge_all, inputs, options, progress)


def restore(inputs: Inputs, *, progress: Progress | None = None, **options: Unpack[Options]) -> Sets[Report]:
    """Writes deleted parts again, from merged files or folders of them. No file is ever replaced.

    The parts go beside each merged file or under `output_dir`, and `rank` selects some. Errors are as in `merge_all`.
    """
    return _each_set(_native.restore, inputs, options, progress)


def split(inputs: Inputs, *, progress: Progress | None = None, **options: Unpack[Options]) -> Sets[Report]:
    """Cuts whole files or sets of parts into parts for `ranks`, such as `12` or `(4, 3)`, under `output_dir`.

    The parts have the names and attributes that the code expects. No file is replaced. Errors are as in `merge_all`.
    """
    return _each_set(_native.split, inputs, options, progress)


def _each_set(
    operation: Callable[[Call], list[Record | Error]], inputs: Inputs, options: Options, progress: Progress | None
) -> Sets[Report]:
    reports: Sets[Report] = Sets()
    try:
        results = operation(call(inputs, options, progress, reports.passed_over))
    except Error as error:
        error.passed_over = reports.passed_over
        raise
    outcomes = [result if isinstance(result, Error) else Report(result) for result in results]
    for outcome in outcomes:
        if isinstance(outcome, Error):
            failure = type(outcome)(*outcome.args)
            failure.file, failure.outcomes, failure.passed_over = outcome.file, outcomes, reports.passed_over
            raise failure
        reports.append(outcome)
    return reports


def verify(merged: Path, inputs: Inputs, *, progress: Progress | None = None, **options: Unpack[Options]) -> Report:
    """Compares a merged file with its parts, bit for bit, and raises MismatchError at the first difference."""
    return Report(_native.verify(call(inputs, options, progress), path_text(merged)))


def verify_all(inputs: Inputs, *, progress: Progress | None = None, **options: Unpack[Options]) -> Sets[Report]:
    """Compares every merged file of a run with its parts. Errors are as in `merge_all`.

    What cannot be compared has the status "unchecked", and a warning says why. If nothing can, it raises.
    """
    return _each_set(_native.verify_all, inputs, options, progress)


def inspect(inputs: Inputs, **options: Unpack[Options]) -> Sets[Inspection]:
    """Describes each set among the inputs, and writes nothing. A faulty set has an `error`, which is not raised."""
    sets: Sets[Inspection] = Sets()
    sets.extend(Inspection(*found) for found in _native.inspect(call(inputs, options, passed_over=sets.passed_over)))
    return sets


def series(inputs: Inputs, **options: Unpack[Options]) -> list[Series]:
    """Lists the time series of a run, whose dumps may be parts or merged files. No dump is proved."""
    return [Series(found) for found in _native.series(call(inputs, options))]


def open(inputs: Inputs, mode: str = "r", **options: Unpack[Options]) -> File:
    """Opens all inputs as one set, or a merged file, to be read like an h5py file."""
    from ._groups import File

    return File(inputs, mode, **options)
