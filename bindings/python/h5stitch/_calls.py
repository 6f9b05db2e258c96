"""The arguments of a call on parts, as the compiled module takes them."""

from __future__ import annotations

import os
import sys

from . import _native
from ._errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._types import Call, Inputs, Options, Path, Progress

_COMMAND = "import sys; sys.path.insert(0, sys.argv.pop(1)); import _native; _native.command(sys.argv, [])"


def program() -> list[str]:
    """How to start the command for a scan helper, which needs neither site-packages nor the rest of this package.

    In a frozen program or an embedding host such as ParaView, sys.executable would start the host again.
    """
    if getattr(sys, "frozen", False) or not os.path.basename(sys.executable or "").startswith("python"):
        return []
    return [sys.executable, "-I", "-S", "-c", _COMMAND, os.path.dirname(_native.__file__)]


def path_text(path: Path) -> str:
    try:
        return os.fsdecode(path)
    except TypeError:
        raise UsageError(f"{path!r} is not a path") from None


def path_texts(inputs: Inputs) -> list[str]:
    several = not isinstance(inputs, (str, bytes, os.PathLike)) and hasattr(inputs, "__iter__")
    paths: list[Path] = list(inputs) if several else [inputs]  # type: ignore[arg-type, list-item]
    return [path_text(path) for path in paths]


def call(
    inputs: Inputs, options: Options, progress: Progress | None = None, passed_over: list[str] | None = None
) -> Call:
    """The call appends the files that it passes over to `passed_over`."""
    helper = program()
    passed_over = [] if passed_over is None else passed_over
    return path_texts(inputs), options, helper and [*helper, "scan-helper"], progress, passed_over
