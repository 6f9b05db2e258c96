"""Writes the benchmark's parts: smooth fields plus noise, which compress as simulation output does."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import netCDF4
import numpy as np

Span = tuple[int, int]
Shape = tuple[int, ...]
PRIMES = (73856093, 19349663, 83492791, 49979687, 67867967)


def boxes(shape: Shape, ranks: Shape) -> list[tuple[Span, ...]]:
    edges = (np.linspace(0, length, count + 1).astype(int).tolist() for length, count in zip(shape, ranks))
    return list(itertools.product(*map(itertools.pairwise, edges)))


def field(box: tuple[Span, ...], phase: int = 0) -> np.ndarray:
    """A function of the global position alone, so that ghosts agree with their owners."""
    axes = np.ogrid[tuple(slice(*span) for span in box)]
    smooth = sum(np.sin(axis * 0.02 * (k + 1) + phase) for k, axis in enumerate(axes))
    key = sum((axis + 8) * prime for axis, prime in zip(axes, PRIMES))
    return np.asarray(smooth + 1e-4 * (key * key % 1000003 / 500001.5 - 1))


@contextmanager
def part(folder: Path, rank: int, count: int, name: str = "dump.h5", libver: str = "earliest") -> Iterator[h5py.File]:
    with h5py.File(folder / f"{name}.{rank}", "w", libver=libver) as file:
        file.attrs.update(rank=rank, nranks=count)
        yield file


def blocks(
    folder: Path,
    shape: Shape,
    ranks: Shape,
    fields: int = 1,
    ghost: int = 0,
    components: int = 0,
    sets: int = 1,
    libver: str = "earliest",
    **storage: Any,
) -> None:
    pieces = boxes(shape, ranks)
    for rank, box in enumerate(pieces):
        values = field(tuple((start - ghost, stop + ghost) for start, stop in box))
        values = values[..., None] + np.arange(components) if components else values
        for step in range(sets):
            with part(folder, rank, len(pieces), f"dump{step}.h5", libver) as file:
                file.attrs.update(global_shape=shape, global_offset=[start for start, _ in box])
                file.attrs.update({"ghost": ghost} if ghost else {})
                for index in range(fields):
                    file.create_dataset(f"field{index}", data=values + index, **storage)


def fms(
    folder: Path, shape: tuple[int, int, int, int], ranks: Shape, fields: int, deflate: bool, classic: bool = False
) -> None:
    """netCDF tiles of float32 (time, z, y, x) variables, as MOM writes them."""
    records, levels, ny, nx = shape
    tiles = boxes((ny, nx), ranks)
    for rank, (y, x) in enumerate(tiles):
        with netCDF4.Dataset(
            folder / f"ocean.nc.{rank:04d}", "w", format="NETCDF3_64BIT_OFFSET" if classic else "NETCDF4_CLASSIC"
        ) as tile:
            tile.NumFilesInSet = np.int32(len(tiles))
            axes = {"xt": (x, nx), "yt": (y, ny), "z": ((0, levels), 0), "time": ((0, records), 0)}
            for name, ((start, stop), total) in axes.items():
                tile.createDimension(name, None if name == "time" else stop - start)
                axis = tile.createVariable(name, "f8", (name,))
                axis[:] = np.arange(start, stop)
                if total:
                    axis.domain_decomposition = np.array([1, total, start + 1, stop], "i4")
            storage: dict[str, Any] = {"zlib": deflate, "chunksizes": (1, 5, y[1] - y[0], x[1] - x[0])}
            for index in range(fields):
                variable = tile.createVariable(f"field{index}", "f4", list(axes)[::-1], fill_value=-1e20, **storage)
                variable[:] = field(((0, records), (0, levels), y, x), index)


def whole_ocean(folder: Path, shape: tuple[int, int, int, int], fields: int) -> None:
    """One classic netCDF file of float32 (time, z, y, x) variables, as mppnccombine leaves it."""
    with netCDF4.Dataset(folder / "ocean.nc", "w", format="NETCDF3_64BIT_OFFSET") as file:
        file.set_fill_off()
        axes = dict(zip(["time", "z", "yt", "xt"], shape))
        for name, length in axes.items():
            file.createDimension(name, None if name == "time" else length)
            file.createVariable(name, "f8", (name,)).cartesian_axis = name[0].upper()
        variables = [file.createVariable(f"field{index}", "f4", list(axes)) for index in range(fields)]
        for name, length in axes.items():
            file[name][:] = np.arange(length)
        for index, variable in enumerate(variables):
            variable[:] = field(tuple((0, length) for length in shape), index)


def bout_restarts(folder: Path, block: tuple[int, int, int], ranks: tuple[int, int], fields: int) -> None:
    """BOUT++ restart files with two guard cells around each block, and the usual twenty metric fields."""
    (mxsub, mysub, nz), (nxpe, nype) = block, ranks
    for rank in range(nxpe * nype):
        j, i = divmod(rank, nxpe)
        box = ((i * mxsub, (i + 1) * mxsub + 4), (j * mysub, (j + 1) * mysub + 4), (0, nz))
        scalars = {"NXPE": nxpe, "NYPE": nype, "PE_XIND": i, "PE_YIND": j, "MYPE": rank, "MXG": 2, "MYG": 2, "MZ": nz}
        scalars |= {"MXSUB": mxsub, "MYSUB": mysub, "nx": nxpe * mxsub + 4, "ny": nype * mysub, "nz": nz}
        scalars |= {"jyseps2_1": -1, "jyseps1_2": -1, "ny_inner": 0}
        with netCDF4.Dataset(folder / f"BOUT.restart.{rank}.nc", "w") as file:
            for name, (start, stop) in zip("xyz", box):
                file.createDimension(name, stop - start)
            file.createVariable("BOUT_VERSION", "f8")[...] = 5.1
            for name, value in scalars.items():
                file.createVariable(name, "i4")[...] = value
            for index in range(20):
                file.createVariable(f"metric{index}", "f8", ("x", "y"))[:] = field(box[:2], index)
            for index in range(fields):
                file.createVariable(f"field{index}", "f8", ("x", "y", "z"))[:] = field(box, index)


def by_id(folder: Path, cells: int, ranks: int, fields: int) -> None:
    """An unstructured mesh whose ids are scattered over the ranks, with one cell in twenty on two of them."""
    ids = np.random.default_rng(0).permutation(cells)
    for rank, ((start, stop),) in enumerate(boxes((cells,), (ranks,))):
        held = ids[start : stop + (stop - start) // 20]
        with part(folder, rank, ranks) as file:
            file["ids"] = held
            for index in range(fields):
                values = np.sin(held[:, None] + np.arange(3) + index)
                file.create_dataset(f"field{index}", data=values).attrs["global_ids"] = "ids"


def strings(folder: Path, rows: int, ranks: int) -> None:
    for rank in range(ranks):
        with part(folder, rank, ranks) as file:
            lines = [f"event {row} on rank {rank} {'x' * (row % 60)}" for row in range(rows // ranks)]
            file.create_dataset("field0", data=lines, dtype=h5py.string_dtype()).attrs["concat_axis"] = 0


def string_columns(folder: Path, rows: int, columns: int, ranks: int) -> None:
    """Written column by column, so that the cells of a row lie in different heaps."""
    for rank in range(ranks):
        with part(folder, rank, ranks) as file:
            table = file.create_dataset("field0", (rows // ranks, columns), h5py.string_dtype())
            table.attrs["concat_axis"] = 0
            for column in range(columns):
                table[:, column] = [f"row {row} of column {column} on rank {rank}" for row in range(rows // ranks)]


def sparse(folder: Path, side: int, ranks: int, chunks: int) -> None:
    """Squares of which each rank has written a few chunks."""
    draw = np.random.default_rng(0)
    for rank in range(ranks):
        with part(folder, rank, ranks) as file:
            file.attrs["global_offset"] = [rank * side, 0]
            square = file.create_dataset("x", (side, side), "f8", chunks=(128, 128))
            for row, column in draw.integers(0, side // 128, (chunks, 2)) * 128:
                square[row : row + 128, column : column + 128] = field(((row, row + 128), (column, column + 128)))


def sums(folder: Path, shape: Shape, ranks: int) -> None:
    values = field(tuple((0, length) for length in shape))
    for rank in range(ranks):
        with part(folder, rank, ranks) as file:
            file["field0"] = values + rank
