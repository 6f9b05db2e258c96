"""What groups, datasets and named types have in common."""

from __future__ import annotations

import operator
import posixpath
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ._errors import NotFoundError, UsageError
from ._reports import Record
from ._values import Empty, decoded, dtype_of, is_variable_text, shaped

if TYPE_CHECKING:
    from . import _native
    from ._groups import File, Group


class Object:
    """An object of an open set. It can be pickled: the set is then opened again, once in each process."""

    def __init__(self, file: File, name: str, description: Record) -> None:
        self.file = file
        self.name = name
        self._path: str = description.path

    @property
    def _set(self) -> _native.Set:
        if self.file._open_set is None:
            raise UsageError("the set is closed")
        return self.file._open_set

    @property
    def attrs(self) -> Attributes:
        return Attributes(self)

    @property
    def parent(self) -> Group:
        parent: Group = self.file[posixpath.dirname(self.name)]
        return parent

    def __bool__(self) -> bool:
        return self.file._open_set is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Object) and self.__dask_tokenize__() == other.__dask_tokenize__()

    def __hash__(self) -> int:
        return hash(self.__dask_tokenize__())

    def __dask_tokenize__(self) -> tuple[bytes, str]:
        return self.file._token, self._path

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self.file, self.name)

    def __repr__(self) -> str:
        return f"<h5stitch {type(self).__name__} {self.name!r}{self._details() if self else ' (closed)'}>"

    def _details(self) -> str:
        return ""


class Datatype(Object):
    """A committed datatype."""

    def __init__(self, file: File, name: str, description: Record) -> None:
        super().__init__(file, name, description)
        self.dtype = dtype_of(description.datatype)


class Attributes(Mapping[str, Any]):
    """The attributes of an object, as the merged file would have them."""

    def __init__(self, owner: Object) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        opened = self._owner._set
        try:
            datatype, shape, values = opened.attribute(self._owner._path, name)
        except (UsageError, TypeError):
            raise NotFoundError(f"{self._owner.name} has no attribute {name!r}") from None
        value = shaped(datatype, shape, values)
        if isinstance(value, Empty):
            return value
        if is_variable_text(value.dtype):
            value = decoded(value, "utf-8", "surrogateescape")
        return value if value.ndim else value[()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._owner._set.attributes(self._owner._path))

    def __len__(self) -> int:
        return len(self._owner._set.attributes(self._owner._path))

    def __repr__(self) -> str:
        return f"<Attributes of {self._owner!r}>"
