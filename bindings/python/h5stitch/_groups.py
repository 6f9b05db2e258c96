"""An open set and its groups."""

from __future__ import annotations

import functools
import os
import pickle
import posixpath
from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _native
from ._calls import call, path_text
from ._dataset import Dataset
from ._errors import IncompleteError, NotFoundError, UsageError
from ._objects import Datatype, Object
from ._reports import Record
from ._values import Reference

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._types import Inputs, Options


@dataclass(frozen=True)
class HardLink:
    """A name that leads directly to its object."""


@dataclass(frozen=True)
class SoftLink:
    """A name that leads through another path of the set."""

    path: str


@dataclass(frozen=True)
class ExternalLink:
    """A name that leads to another file. It is not followed."""

    filename: str
    path: str


class Group(Object, Mapping[str, Any]):
    """Maps names, paths and references to groups, datasets and named types."""

    def __getitem__(self, key: str | bytes | Reference) -> Any:
        opened, name = self._set, self._resolve(key)
        try:
            description = opened.describe(name)
        except UsageError as absent:
            raise NotFoundError(*absent.args) from None
        return {"group": Group, "dataset": Dataset, "datatype": Datatype}[description.kind](
            self.file, name, description
        )

    def _resolve(self, key: object) -> str:
        if isinstance(key, Reference):
            key = key.path
        if isinstance(key, bytes):
            key = key.decode(errors="replace")
        if not isinstance(key, str) or not key:
            raise NotFoundError(f"{key!r} is not the name of an object")
        return "/" + posixpath.normpath(posixpath.join(self.name, key.encode(errors="replace").decode())).lstrip("/")

    def __contains__(self, key: object) -> bool:
        return self.get(key, getlink=True) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._set.members(self._path))

    def __len__(self) -> int:
        return len(self._set.members(self._path))

    def get(self, key: Any, default: Any = None, *, getlink: bool = False) -> Any:
        """With `getlink`, a HardLink, SoftLink or ExternalLink in place of the object."""
        try:
            if not getlink:
                return self[key]
            link = self._set.link(self._resolve(key))
        except NotFoundError:
            return default
        if link is None:
            return default
        if link.kind == "external":
            return ExternalLink(link.file, link.path)
        return SoftLink(link.path) if link.kind == "soft" else HardLink()

    def items(self) -> ItemsView[str, Any]:
        """A link that leads nowhere has the value None."""
        return {name: self.get(name) for name in self}.items()

    def values(self) -> ValuesView[Any]:
        return dict(self.items()).values()

    def visit(self, visitor: Callable[[str], Any]) -> Any:
        """As visititems, with the path alone."""
        return self.visititems(lambda path, _: visitor(path))

    def visititems(self, visitor: Callable[[str, Any], Any]) -> Any:
        """Calls `visitor(path, object)` once for each object below, until it returns something other than None."""
        seen, waiting = {self}, sorted(self, reverse=True)
        while waiting:
            path = waiting.pop()
            if not isinstance(self.get(path, getlink=True), HardLink) or (member := self[path]) in seen:
                continue
            seen.add(member)
            if (result := visitor(path, member)) is not None:
                return result
            if isinstance(member, Group):
                waiting += [f"{path}/{name}" for name in sorted(member, reverse=True)]
        return None

    def _details(self) -> str:
        return f" ({len(self)} members)"

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)


class File(Group):
    """An open set: the root group of the file that a merge would write."""

    convention: str
    """The convention that places the pieces."""
    proved_complete: bool
    """False if the parts state neither a count nor a global size, so that a lost last rank would not show."""
    missing: Record
    """What allow_missing let pass."""

    def __init__(self, inputs: Inputs, mode: str = "r", **options: Unpack[Options]) -> None:
        if mode != "r":
            raise UsageError(f'a set can only be read, so the mode must be "r", not {mode!r}')
        self._start(_native.Set(call(inputs, options)), os.urandom(16), with_absolute_paths(options))

    @staticmethod
    def _of(opened: _native.Set, options: Options, token: bytes | None = None) -> File:
        file = File.__new__(File)
        file._start(opened, token or os.urandom(16), options)
        return file

    def _start(self, opened: _native.Set, token: bytes, options: Options) -> None:
        self._open_set: _native.Set | None = opened
        self._token, self._options = token, options
        vars(self).update(opened.summary())
        super().__init__(self, "/", opened.describe("/"))

    @property
    def parts(self) -> list[str]:
        """The absolute paths of the parts, in rank order. A merged file is its own only part."""
        return self._set.parts()

    @functools.cached_property
    def _source(self) -> str:
        return self.parts[0]

    def close(self) -> None:
        """Frees the set's memory. No file is open between reads in any case."""
        self._open_set = None

    def __enter__(self) -> File:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._token, pickle.dumps((self.parts, self._options, self._set.fingerprint())))

    def _details(self) -> str:
        return f" ({len(self.parts)} parts, {self.convention})"


def with_absolute_paths(options: Options) -> Options:
    """The options for opening a set later, perhaps in another working folder."""
    layout = options.get("layout")
    return options | {"layout": os.path.abspath(path_text(layout))} if layout else options


def _unpickle(token: bytes, arguments: bytes) -> File:
    return File._of(*_reopen(token, arguments), token)


@functools.lru_cache(maxsize=16)
def _reopen(token: bytes, arguments: bytes) -> tuple[_native.Set, Options]:
    """Every task of a dask graph brings its own pickle, and must not cost a scan."""
    parts, options, fingerprint = pickle.loads(arguments)
    opened = _native.Set(call(parts, options))
    if opened.fingerprint() != fingerprint:
        raise IncompleteError(f"the set of {parts[0]} has changed since it was opened")
    return opened, options
