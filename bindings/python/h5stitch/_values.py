"""HDF5's types and values as NumPy's, in the forms that h5py gives them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._reports import Record


@dataclass(frozen=True)
class Empty:
    """The value of a dataset or attribute with HDF5's null space."""

    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Reference:
    """Points to an object, which `file[reference]` opens. A null reference is false."""

    path: str | None = None
    attribute: str | None = None
    """The attribute of that object, for a reference to one."""
    boxes: list[list[tuple[int, int]]] | None = None
    """For a reference to a region: its boxes of global cells, each with a start and a stop for each axis."""

    def __bool__(self) -> bool:
        return self.path is not None


def dtype_of(datatype: Record) -> np.dtype[Any]:
    """With the metadata that h5py's check_string_dtype and its like look for."""
    match datatype:
        case {"class": "integer", "size": size, "signed": signed}:
            return np.dtype(f"{_order(datatype)}{'i' if signed else 'u'}{size}")
        case {"class": "float", "size": size}:
            return np.dtype(f"{_order(datatype)}f{size}")
        case {"class": "complex", "base": base}:
            return _complex(dtype_of(base))
        case {"class": "text", "size": None, "utf8": utf8}:
            return np.dtype("O", metadata={"vlen": str if utf8 else bytes})
        case {"class": "text", "size": size, "utf8": utf8}:
            return np.dtype(f"S{size}", metadata={"h5py_encoding": "utf-8" if utf8 else "ascii"})
        case {"class": "opaque", "size": size, "tag": tag}:
            return _opaque(size, tag)
        case {"class": "compound", "size": size, "fields": fields}:
            return _compound(size, fields)
        case {"class": "enum", "base": {"size": 1}, "names": names} if dict(names) == {"FALSE": 0, "TRUE": 1}:
            return np.dtype(bool)
        case {"class": "enum", "base": base, "names": names}:
            return np.dtype(dtype_of(base), metadata={"enum": dict(names)})
        case {"class": "array", "base": base, "shape": shape}:
            return np.dtype((dtype_of(base), tuple(shape)))
        case {"class": "sequence", "base": base}:
            return np.dtype("O", metadata={"vlen": dtype_of(base)})
    return np.dtype("O", metadata={"ref": Reference})


def _order(number: Record) -> str:
    return ">" if number.big_endian else "<"


def _complex(part: np.dtype[Any]) -> np.dtype[Any]:
    if part.kind == "f" and part.itemsize >= 4:
        return np.dtype(f"{part.byteorder}c{2 * part.itemsize}")
    return np.dtype([("r", part), ("i", part)])


def _opaque(size: int, tag: str) -> np.dtype[Any]:
    """h5py stores times as opaque bytes, with their dtype in the tag."""
    try:
        if tag.startswith("NUMPY:"):
            tagged = np.dtype(tag.removeprefix("NUMPY:"), metadata={"h5py_opaque": True})
            if tagged.itemsize == size and not tagged.hasobject:
                return tagged
    except (TypeError, ValueError, SyntaxError):
        pass
    return np.dtype(f"V{size}")


def _compound(size: int, fields: list[Record]) -> np.dtype[Any]:
    names, offsets = [field.name for field in fields], [field.offset for field in fields]
    formats = [dtype_of(field.datatype) for field in fields]
    compound = np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
    is_complex = names == ["r", "i"] and compound == np.dtype([("r", formats[0]), ("i", formats[0])])
    return _complex(formats[0]) if is_complex and not compound.hasobject else compound


def array_of(dtype: np.dtype[Any], values: list[Any]) -> NDArray[Any]:
    """Elements from the compiled module along one axis. Those of a fixed size come as bytes, in any portions."""
    if not dtype.hasobject:
        return np.frombuffer(bytearray().join(values), dtype)
    if dtype.subdtype:
        base, shape = dtype.subdtype
        items = array_of(base, [item for value in values for item in value])
        return items.reshape((len(values), *shape, *items.shape[1:]))
    array, metadata = np.zeros(len(values), dtype), dtype.metadata
    if metadata is None:
        for index, name in enumerate(dtype.names or ()):
            array[name] = array_of(dtype[name], [value[index] for value in values])
    elif "ref" in metadata:
        array[:] = [Reference(*value) for value in values]
    elif isinstance(base := metadata["vlen"], np.dtype):
        for index, value in enumerate(values):
            array[index] = array_of(base, value if base.hasobject else [value])
    else:
        array[:] = values
    return array


def shaped(datatype: Record, shape: list[int] | None, values: list[Any]) -> NDArray[Any] | Empty:
    dtype = dtype_of(datatype)
    if shape is None:
        return Empty(dtype)
    array = array_of(dtype, values)
    return array.reshape((*shape, *array.shape[1:]))


def is_variable_text(dtype: np.dtype[Any]) -> bool:
    return dtype.metadata is not None and isinstance(dtype.metadata.get("vlen"), type)


def decoded(strings: Any, encoding: str, errors: str) -> Any:
    """Bytes as str, or an array of them as an array of str objects."""
    if isinstance(strings, bytes):
        return strings.decode(encoding, errors)
    texts = np.empty(strings.size, np.dtype("O", metadata={"vlen": str}))
    texts[:] = [string.decode(encoding, errors) for string in strings.flat]
    return texts.reshape(strings.shape)


def converted(values: Any, dtype: DTypeLike | None) -> NDArray[Any]:
    """As in HDF5, a number beyond the range of an integer type becomes its lowest or highest, and does not wrap."""
    values = np.asarray(values)
    if (
        dtype is None
        or np.dtype(dtype).kind not in "iu"
        or values.dtype.kind not in "iuf"
        or np.can_cast(values.dtype, dtype)
    ):
        return np.asarray(values, dtype)
    limits = np.iinfo(np.dtype(dtype).name)
    with np.errstate(invalid="ignore", over="ignore"):
        result: NDArray[Any] = values.astype(dtype)
        result[values <= limits.min], result[values >= limits.max] = limits.min, limits.max
    return result
