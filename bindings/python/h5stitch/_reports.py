"""What calls return: the objects that --json prints."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal, TypeVar

    Item = TypeVar("Item")


class Record(dict[str, "Any"]):
    """A dictionary whose items are also attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class Sets(list["Item"]):
    """A list with an item for each set of a run."""

    passed_over: list[str]
    """The HDF5 and netCDF files among the inputs that belong to no set."""

    def __init__(self) -> None:
        self.passed_over = []


class Report(Record):
    """The account of one set."""

    output: str
    status: Literal["merged", "already_merged", "planned", "verified", "skipped", "restored", "split", "unchecked"]
    convention: str
    step: str | None
    parts: int
    datasets: int
    bytes: int
    raw_chunks: int
    proved_complete: bool
    missing: Record
    differing: list[str]
    warnings: list[str]
    notes: list[str]
    verified: bool
    deleted: int
    undo_bytes: int
    restored: int
    process_grid: list[int]
    seconds: float


class Inspection(Record):
    """The decomposition of one set, its faults and its plan. It prints as the command's text."""

    output: str
    parts: list[Record]
    datasets: list[Record]
    warnings: list[str]
    notes: list[str]
    dropped: list[str]
    suggested_layout: str | None
    error: Record | None

    def __init__(self, fields: Record, text: str, picture: str) -> None:
        super().__init__(fields)
        self._text, self._picture = text, picture

    def __str__(self) -> str:
        return self._text

    def _repr_svg_(self) -> str:
        return self._picture
