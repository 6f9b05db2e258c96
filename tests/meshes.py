"""Random unstructured meshes, cut over ranks with ghost cells and shuffled ids."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Share:
    """What one rank holds. Points and cells are indices into the whole mesh's, in the rank's own order."""

    points: np.ndarray
    cells: np.ndarray
    corners: np.ndarray
    """For each cell, indices into `points`."""


@dataclass
class Mesh:
    coordinates: np.ndarray
    corners: np.ndarray
    point_ids: np.ndarray
    cell_ids: np.ndarray
    owners: np.ndarray
    """The rank of each cell."""
    shares: list


def random_mesh(chance, cells, ranks, corners=4, ghosts=0.0, gaps=False):
    """`ghosts` is the fraction of other ranks' cells that each rank holds too. With `gaps`, ids are far apart."""

    def ids(count):
        return 1 + (chance.choice(1 << 30, count, replace=False) if gaps else chance.permutation(count))

    used, table = np.unique(chance.integers(0, 2 * cells, (cells, corners)), return_inverse=True)
    table, owners, shares = table.reshape(cells, corners), chance.integers(0, ranks, cells), []
    for rank in range(ranks):
        held = chance.permutation(np.flatnonzero((owners == rank) | (chance.random(cells) < ghosts)))
        points = chance.permutation(np.unique(table[held]))
        local = np.zeros(len(used), int)
        local[points] = np.arange(len(points))
        shares.append(Share(points, held, local[table[held]]))
    return Mesh(chance.random((len(used), 3)), table, ids(len(used)), ids(cells), owners, shares)
