"""Writes random grids and particles as each code writes them, in random types and storage."""

import itertools
import random

import h5py
import numpy as np
import vizschema
from random_sets import NUMBERS, RandomSet, Writer, decompose, file_format


def cut_unevenly(chance, shape):
    """The boxes of an uneven process grid, in the order of `numpy.ndindex`, and the shape of that grid."""
    edges = [[0, *sorted(chance.sample(range(1, n), chance.randint(1, min(2, n - 1)))), n] for n in shape]
    spans = [[slice(*span) for span in itertools.pairwise(line)] for line in edges]
    return list(itertools.product(*spans)), [len(line) for line in spans]


def lengths(box):
    return [span.stop - span.start for span in box]


def with_stale_plane(nodes, box, axes):
    """A box's nodes, with one more plane along `axes`. Where a neighbour owns that plane, it holds other values."""
    piece = nodes[tuple(slice(span.start, span.stop + (axis in axes)) for axis, span in enumerate(box))].copy()
    for axis in axes:
        if box[axis].stop + 1 < nodes.shape[axis]:
            np.moveaxis(piece, axis, 0)[-1] = 1
    return piece


class Dump:
    """The open parts of a set, and what their merge must hold."""

    def __init__(self, chance, paths, flags=()):
        self.chance, self.drawn = chance, RandomSet(paths, list(flags))
        self.files = [h5py.File(path, "w", **file_format(chance)) for path in paths]

    def add(self, name, shape, cut, attributes=lambda rank: {}):
        """Draws an array, and gives each rank `cut(array, rank)`. A piece that is `None` is not written."""
        dtype = np.dtype(self.chance.choice(NUMBERS))
        writer = Writer(self.chance, self.files, name, dtype, [self.chance.randint(1, 5) for _ in shape])
        self.drawn.expected[name] = whole = writer.values(shape)
        for rank in range(len(self.files)):
            if (piece := cut(whole, rank)) is not None:
                writer.write(rank, piece, **attributes(rank))

    def add_rows(self, name, counts, components=()):
        ends = np.cumsum(counts)
        self.add(
            name, [ends[-1], *components], lambda rows, r: rows[ends[r] - counts[r] : ends[r]] if counts[r] else None
        )

    def close(self):
        for file in self.files:
            file.close()
        return self.drawn


def row_counts(chance, ranks):
    counts = [chance.choice([0, 1, chance.randint(2, 40)]) for _ in range(ranks)]
    counts[chance.randrange(ranks)] += 1
    return counts


def cholla(chance, folder):
    shape = [chance.randint(2, 9) for _ in range(3)]
    boxes, ranks = cut_unevenly(chance, shape)
    has_particles = chance.random() < 0.5
    name = "7_particles.h5" if has_particles else "7.h5"
    dump, counts = (
        Dump(chance, [folder / f"{name}.{rank}" for rank in range(len(boxes))]),
        row_counts(chance, len(boxes)),
    )
    integer = chance.choice([">i4", "<i8"])
    for file, box, count in zip(dump.files, boxes, counts):
        header = {"dims": shape, "nprocs": ranks, "offset": [span.start for span in box], "dims_local": lengths(box)}
        header |= {"n_particles_local": [count]} if has_particles else {}
        file.attrs.update({key: np.array(value, integer) for key, value in header.items()})
    dump.add("density", shape, lambda cells, rank: cells[boxes[rank]])
    if has_particles:
        for column in ("pos_x", "particle_IDs"):
            dump.add_rows(column, counts)
    else:
        axis = chance.randrange(3)
        faces = np.add(shape, np.eye(3, dtype=int)[axis])
        dump.add(f"magnetic_{'xyz'[axis]}", faces, lambda nodes, rank: with_stale_plane(nodes, boxes[rank], [axis]))
    return dump.close()


def dedalus(chance, folder):
    shape, writes = [chance.randint(2, 9) for _ in range(chance.randint(1, 3))], chance.randint(1, 3)
    boxes, _ = cut_unevenly(chance, shape)
    dump = Dump(chance, [folder / f"snapshots_s1_p{rank}.h5" for rank in range(len(boxes))])
    for rank, file in enumerate(dump.files):
        file.attrs.update(set_number=1, handler_name="snapshots", writes=writes, mpi_rank=rank, mpi_size=len(boxes))
        file["scales/sim_time"] = np.arange(float(writes))

    def position(rank):
        return {"global_shape": shape, "start": [span.start for span in boxes[rank]], "count": lengths(boxes[rank])}

    dump.add("tasks/u", [writes, *shape], lambda field, rank: field[(slice(None), *boxes[rank])], position)
    return dump.close()


def gadget(chance, folder):
    ranks = chance.randint(2, 6)
    dump = Dump(chance, [folder / f"snap_003.{rank}.hdf5" for rank in range(ranks)])
    counts = np.array([row_counts(chance, ranks) for _ in range(3)], chance.choice(["<i4", ">u8"]))
    for rank, file in enumerate(dump.files):
        header = file.create_group("Header").attrs
        header.update(NumFilesPerSnapshot=ranks, NumPart_ThisFile=counts[:, rank], NumPart_Total=counts.sum(1))
    for kind, of_kind in enumerate(counts.tolist()):
        dump.add_rows(f"PartType{kind}/Coordinates", of_kind, [3])
        dump.add_rows(f"PartType{kind}/ParticleIDs", of_kind)
    return dump.close()


def vorpal(chance, folder):
    cells = [chance.randint(3, 8) for _ in range(chance.randint(1, 3))]
    boxes = [tuple(slice(*span) for span in box) for box in decompose(chance, cells, [1] * len(cells))]
    boxes = [box for box in boxes if all(lengths(box))]
    boxes = boxes if len(boxes) > 1 else cut_unevenly(chance, cells)[0]
    centering, order = chance.choice(["nodal", "zonal"]), chance.choice(vizschema.ORDERS)
    shape = [n + (centering == "nodal") for n in cells] + chance.choice([[], [3]])
    values = np.random.default_rng(chance.getrandbits(32)).random(shape)
    options = {"kind": chance.choice(["uniform", "rectilinear", "structured"]), "order": order, "centering": centering}
    parts = vizschema.write_field(folder, values, vizschema.even_nodes(cells), boxes, **options)
    return RandomSet(parts, [], {"edgeE": vizschema.stored(values, order, len(cells))})


LAYOUT = """version = 1
[[datasets]]
match = "nodes"
placement = "block"
grid_coords = "/@place"
shared_plane = true
[[datasets]]
match = "total"
placement = "sum"
[[datasets]]
match = "timer"
placement = "per_rank"
[[datasets]]
match = "/mesh"
placement = "by_id"
global_ids = "id"
{winner} = "winner"
"""


def layout(chance, folder):
    """The placements that only a layout file or an owner's rank asks for."""
    shape = [chance.randint(2, 9) for _ in range(chance.randint(1, 3))]
    (boxes, ranks), winner = cut_unevenly(chance, shape), chance.choice(["owner_ranks", "ghost_flags"])
    (folder / "layout.toml").write_text(LAYOUT.format(winner=winner))
    dump = Dump(
        chance, [folder / f"dump.h5.{rank}" for rank in range(len(boxes))], ["--layout", folder / "layout.toml"]
    )
    generator = np.random.default_rng(chance.getrandbits(32))
    terms = generator.normal(size=(len(boxes), 4, 3)).astype(chance.choice(["<f4", ">f8"]))
    owners = generator.integers(0, len(boxes), 30)
    held = [
        generator.permutation(np.flatnonzero((owners == r) | (generator.random(30) < 0.3))) for r in range(len(boxes))
    ]
    for rank, (file, place, ids) in enumerate(zip(dump.files, np.ndindex(*ranks), held)):
        file.attrs.update(rank=rank, nranks=len(boxes), place=place)
        file["total"], file["mesh/id"] = terms[rank], 7 * ids
        file["mesh/winner"] = owners[ids] if winner == "owner_ranks" else (owners[ids] != rank).astype("u1")
    dump.drawn.expected["total"] = sum(terms).astype(terms.dtype)
    dump.add("nodes", np.add(shape, 1), lambda nodes, rank: with_stale_plane(nodes, boxes[rank], range(len(shape))))
    dump.add("timer", [len(boxes), 2], lambda timers, rank: timers[rank])

    def with_stale_ghosts(values, rank):
        piece = values[held[rank]]
        piece[owners[held[rank]] != rank] = 1
        return piece

    dump.add("mesh/u", [30], with_stale_ghosts)
    return dump.close()


CODES = [cholla, dedalus, gadget, vorpal, layout]


def draw(code, seed, folder):
    chance = random.Random(seed)
    drawn = code(chance, folder)
    drawn.flags += ["--threads", chance.randint(1, 4), "--memory", chance.choice(["1MiB", "64MiB"])]
    chance.shuffle(drawn.parts)
    return drawn
