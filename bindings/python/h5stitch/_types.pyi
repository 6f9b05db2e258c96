import os
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypeAlias, TypedDict

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Inputs: TypeAlias = Path | Iterable[Path]
Progress: TypeAlias = Callable[[int, int], object]
Call: TypeAlias = tuple[list[str], Options, list[str], Progress | None, list[str]]
_Globs: TypeAlias = str | Sequence[str]

class Options(TypedDict, total=False):
    convention: str | None
    offset_attr: str | None
    shape_attr: str | None
    ghost: int | Sequence[int] | Sequence[Sequence[int]]
    keep_outer_ghosts: bool
    index_base: Literal[0, 1] | None
    axis_order: Literal["c", "fortran"] | None
    axes: int | Sequence[int]
    concat: _Globs
    replicated: _Globs
    per_rank: _Globs
    by_coordinates: bool
    layout: Path | None
    pattern: str | None
    skip: _Globs
    output_dir: Path | None
    as_file_0: bool
    include: _Globs
    exclude: _Globs
    drop_attr: _Globs
    format: str
    compress: str
    chunks: str | Sequence[int]
    force: bool
    vtk: bool
    verify: bool
    delete_inputs: bool
    no_undo: bool
    rank: int | Sequence[int]
    ranks: int | str | Sequence[int] | None
    finished: bool
    expect_parts: int | None
    allow_missing: bool
    land_value: float | str | None
    no_sync: bool
    dry_run: bool
    check_ghosts: bool
    suggest_layout: bool
    threads: int | None
    memory: int | str | None
    shard: str | None
    through_libhdf5: bool
