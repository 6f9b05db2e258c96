"""Splits random arrays over random ranks, in random types, storage, filters and placements."""

import random
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
from support import assert_same, read

NUMBERS = ["u1", "<i2", ">u2", "<i4", ">i8", "<f2", "<f4", ">f4", "<f8", ">f8"]
OTHER_FLAT = [
    "<c8",
    "S5",
    "V3",
    [("id", ">i4"), ("x", "<f8", (2,)), ("tag", "S3")],
    h5py.enum_dtype({"low": 0, "high": 1}, "i1"),
]
VARIABLE = [h5py.string_dtype("ascii"), h5py.vlen_dtype("<i2"), [("n", "<i4"), ("name", h5py.string_dtype("ascii"))]]
FILTERS = [
    {},
    {"compression": "gzip"},
    {"compression": "gzip", "compression_opts": 1, "shuffle": True},
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"compression": "lzf", "shuffle": True},
    {"fletcher32": True},
    dict(hdf5plugin.Zstd()),
    dict(hdf5plugin.Blosc("lz4")),
]


@dataclass
class RandomSet:
    parts: list[Path]
    flags: list[str]
    expected: dict[str, np.ndarray] = field(default_factory=dict)

    def check(self, output):
        for name, expected in self.expected.items():
            assert_same(read(output, name), expected)


def draw(seed, folder):
    """Writes a set into `folder`. Merged with its flags, it must pass its check."""
    chance = random.Random(seed)
    axes = chance.randint(1, 4)
    # Every fourth set is large enough for several tiles.
    longest = round((120_000 if seed % 4 == 0 else 300) ** (1 / axes))
    shape = [chance.randint(1 + longest // 2, longest + 2) for _ in range(axes)]
    step = [chance.randint(1 + length // 8, 1 + length // 3) for length in shape]
    boxes = decompose(chance, shape, step if chance.random() < 0.5 else [1] * axes)
    flags = ["--threads", str(chance.randint(1, 4)), "--memory", chance.choice(["1MiB", "64MiB"])]
    flags += chance.choice([[], [], [], ["--compress", "none"], ["--compress", "deflate:1"], ["--chunks", "keep"]])
    drawn = RandomSet([Path(folder) / f"dump.h5.{rank}" for rank in range(len(boxes))], flags)
    files = [h5py.File(path, "w", **file_format(chance)) for path in drawn.parts]
    for rank, file in enumerate(files):
        file.attrs.update(rank=rank, nranks=len(files))
    for index, split in enumerate([blocks, *chance.choices([blocks, rows, by_id, replicated], k=3)]):
        # Rows that share a group with others, and are absent from a rank, could pass for a lost column of a table.
        name = f"table{index}/rows" if split is rows else f"{chance.choice(['', 'a/', 'a/b/'])}{split.__name__}{index}"
        kinds = NUMBERS * 2 + OTHER_FLAT + (VARIABLE if seed % 4 else [])
        writer = Writer(chance, files, name, np.dtype(chance.choice(kinds)), step)
        drawn.expected.update(split(writer, shape, boxes))
    for file in files:
        file.close()
    chance.shuffle(drawn.parts)
    return drawn


def decompose(chance, shape, step):
    """Cuts boxes in two at multiples of `step`, which leaves them irregular and now and then empty."""
    boxes = [[(0, length) for length in shape]]
    for _ in range(chance.randint(0, 8)):
        box, axis = boxes.pop(chance.randrange(len(boxes))), chance.randrange(len(shape))
        start, stop = box[axis]
        cut = chance.choice(range(start, stop + 1, step[axis]))
        boxes += [[*box[:axis], half, *box[axis + 1 :]] for half in [(start, cut), (cut, stop)]]
    chance.shuffle(boxes)
    return boxes


def file_format(chance):
    return {
        "libver": chance.choice(["earliest", "v108", "latest"]),
        "userblock_size": chance.choice([0, 0, 512]),
        "track_order": chance.random() < 0.3,
    }


class Writer:
    """Writes one dataset's pieces, stored alike in most sets and each in its own way in the rest."""

    def __init__(self, chance, files, name, dtype, step):
        self.chance, self.files, self.name, self.dtype, self.step = chance, files, name, dtype, step
        self.generator = np.random.default_rng(chance.getrandbits(32))
        self.style = chance.getrandbits(32) if chance.random() < 0.7 else None
        self.components = chance.choice([[], [], [1], [3], [2, 2]])

    def values(self, shape, dtype=None):
        """Any bits at all, NaN payloads among them."""
        dtype = dtype or self.dtype
        count = int(np.prod(shape))
        if not dtype.hasobject:
            noise = self.generator.integers(0, self.chance.choice([2, 256]), count * dtype.itemsize, "u1")
            return np.frombuffer(noise.tobytes(), dtype).reshape(shape).copy()
        values = np.empty(shape, dtype)
        for name in dtype.names or []:
            values[name] = self.values(shape, dtype[name])
        for index in [] if dtype.names else np.ndindex(*shape):
            items = self.generator.integers(97, 123, self.chance.choice([0, 1, 5, 40]))
            values[index] = bytes(items.tolist()) if h5py.check_string_dtype(dtype) else items.astype("<i2")
        return values

    def write(self, rank, values, name=None, **attributes):
        style = random.Random(self.chance.getrandbits(32) if self.style is None else self.style)
        storage = {}
        if values.ndim and values.size and style.random() < 0.6:
            chunks = [*self.step, *values.shape[len(self.step) :]][: values.ndim]
            limits = [None if style.random() < 0.3 else length for length in values.shape]
            chunks = [min(step, limit or step) for step, limit in zip(chunks, limits)]
            filters = style.choice(FILTERS[:2] if values.dtype.hasobject else FILTERS)
            storage = {"chunks": tuple(chunks), "maxshape": tuple(limits), **filters}
        dataset = self.files[rank].create_dataset(name or self.name, values.shape, values.dtype, **storage)
        if values.size:
            dataset.write_direct(np.array(values, order="C"))
        dataset.attrs.update(attributes)


def blocks(writer, shape, boxes):
    whole = writer.values([*shape, *writer.components])
    ghosts = [[writer.chance.choice([0, 0, 1, 2]) for _ in range(2)] for _ in shape]
    ghosts = writer.chance.choice([ghosts, [[0, 0]] * len(shape)])
    for rank, box in enumerate(boxes):
        owned = whole[tuple(slice(*span) for span in box)]
        # The ghosts are stale: they hold other values than their owners.
        piece = writer.values([*(length + sum(both) for length, both in zip(owned.shape, ghosts)), *writer.components])
        piece[tuple(slice(low, low + length) for length, (low, _) in zip(owned.shape, ghosts))] = owned
        writer.write(rank, piece, global_offset=[start for start, _ in box], global_shape=shape, ghost=ghosts)
    return {writer.name: whole}


def rows(writer, shape, boxes):
    axis = writer.chance.randrange(len(shape))
    lengths = [writer.chance.choice([0, 1, shape[axis] // 2]) if rank else 2 for rank in range(len(boxes))]
    pieces = [writer.values([*shape[:axis], length, *shape[axis + 1 :]]) for length in lengths]
    for rank, piece in enumerate(pieces):
        if piece.size or writer.chance.random() < 0.5:
            writer.write(rank, piece, concat_axis=axis)
    return {writer.name: np.concatenate(pieces, axis, dtype=writer.dtype)}


def by_id(writer, shape, boxes):
    count = int(np.prod(shape)) // 4 + 1
    ids = np.sort(writer.generator.choice(count * 50, count, replace=False)).astype(writer.chance.choice([">i4", "u8"]))
    whole, owners = writer.values([count, *writer.components]), writer.generator.integers(0, len(boxes), count)
    for rank in range(len(boxes)):
        held = writer.generator.permutation(np.flatnonzero((owners == rank) | (writer.generator.random(count) < 0.2)))
        writer.write(rank, ids[held], f"{writer.name}_ids")
        writer.write(rank, whole[held], global_ids=f"/{writer.name}_ids")
    return {writer.name: whole, f"{writer.name}_ids": ids}


def replicated(writer, shape, boxes):
    whole = writer.values([min(length, 9) for length in shape])
    for rank in range(len(boxes)):
        writer.write(rank, whole)
    return {writer.name: whole}
