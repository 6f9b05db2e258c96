"""Writes a random mesh as Exodus II parts, and works out with NumPy what the merged file must hold."""

from dataclasses import dataclass

import netCDF4
import numpy as np
from meshes import Mesh, random_mesh

BLOCK_IDS = [30, 10, 20]
NODE_SET_IDS = [7, 0, 3]
SIDE_SET_IDS = [5, 0]


@dataclass
class Model:
    mesh: Mesh
    blocks: np.ndarray
    """The id of each cell's block."""
    node_sets: dict
    """By id, whether each point is a member."""
    side_sets: dict
    """By id, each cell's side from 1, or 0 if it has none in the set."""
    steps: int

    def heat(self):
        return self.mesh.coordinates[:, 0] + np.arange(self.steps)[:, None]

    def stress(self):
        return self.mesh.cell_ids * (1.0 + np.arange(self.steps)[:, None])

    def cells_of(self, rank):
        """A part lists its cells block by block."""
        cells = self.mesh.shares[rank].cells
        return np.concatenate([cells[self.blocks[cells] == block] for block in BLOCK_IDS])


def random_model(seed, cells=60, ranks=3, ids="ranges", steps=2):
    """The cell ids of a block are a range of 1 to n, are `mixed` with those of others, or have `gaps`."""
    chance = np.random.default_rng(seed)
    mesh = random_mesh(chance, cells, ranks, gaps=ids == "gaps")
    thirds = (mesh.cell_ids - 1) * 3 // cells if ids == "ranges" else np.arange(cells) % 3
    node_sets = {number: chance.random(len(mesh.coordinates)) < 0.3 for number in NODE_SET_IDS}
    node_sets[3][:] = np.arange(len(mesh.coordinates)) == 0
    side_sets = {number: chance.integers(1, 5, cells) * (chance.random(cells) < 0.4) for number in SIDE_SET_IDS}
    return Model(mesh, np.array(sorted(BLOCK_IDS))[thirds], node_sets, side_sets, steps)


def write_exodus(folder, model, form="NETCDF4", integers="i4", steps=None, group=None):
    """`steps` cuts the time steps of some ranks short."""
    count = len(model.mesh.shares)
    paths = [folder / f"out.e.{count}.{rank:0{len(str(count))}}" for rank in range(count)]
    for rank, path in enumerate(paths):
        with netCDF4.Dataset(path, "w", format=form) as file:
            title = "a random mesh" if rank == 0 else f"Parallel Mesh File for Processor {rank}"
            file.setncatts({"api_version": np.float32(8.11), "version": np.float32(8.11), "title": title})
            numbers = {"floating_point_word_size": 8, "file_size": 1, "int64_status": 0x1C00 * (integers == "i8")}
            file.setncatts({name: np.int32(number) for name, number in numbers.items()})
            Part(file.createGroup(group) if group else file, integers).write(model, rank, (steps or {}).get(rank))
    return paths


@dataclass
class Part:
    file: netCDF4.Dataset
    integers: str

    def add(self, name, dimensions, values, dtype=None, **attributes):
        """As in the Exodus library, a variable without rows is left out."""
        values, dimensions = np.asarray(values), dimensions.split()
        if any(length == 0 and dimension != "time_step" for dimension, length in zip(dimensions, values.shape)):
            return
        for dimension, length in zip(dimensions, values.shape):
            if dimension not in self.file.dimensions:
                self.file.createDimension(dimension, length)
        variable = self.file.createVariable(
            name, dtype or (self.integers if values.dtype.kind == "i" else "f8"), dimensions
        )
        variable.setncatts(attributes)
        variable[: len(values)] = values

    def add_names(self, name, dimension, names):
        self.add(name, f"{dimension} len_name", np.array(names, "S33").view("S1").reshape(-1, 33), "S1")

    def add_tables(self, prefix, dimension, ids, sizes):
        self.add(f"{prefix}_status", dimension, np.sign(sizes), "i4")
        self.add(f"{prefix}_prop1", dimension, ids)
        self.file[f"{prefix}_prop1"].setncattr("name", "ID")
        self.add_names(f"{prefix}_names", dimension, [f"{prefix}{number}" for number in ids])

    def write(self, model, rank, steps):
        mesh, points, cells = model.mesh, model.mesh.shares[rank].points, model.cells_of(rank)
        local = np.zeros(len(mesh.coordinates), int)
        local[points] = np.arange(1, len(points) + 1)
        for name, length in {"time_step": None, "len_string": 33, "num_processors": len(mesh.shares)}.items():
            self.file.createDimension(name, length)
        self.add("time_whole", "time_step", np.arange(model.steps)[:steps] / 4)
        self.add("int_n_stat", "num_procs_file", [rank])
        self.add("node_num_map", "num_nodes", mesh.point_ids[points])
        self.add("elem_num_map", "num_elem", mesh.cell_ids[cells])
        self.add_names("coor_names", "num_dim", list("xyz"))
        for axis, name in enumerate("xyz"):
            self.add(f"coord{name}", "num_nodes", mesh.coordinates[points, axis])
        self.add_names("name_glo_var", "num_glo_var", ["energy"])
        self.add("vals_glo_var", "time_step num_glo_var", np.ones((model.steps, 1))[:steps])
        self.add_names("name_nod_var", "num_nod_var", ["heat"])
        self.add("vals_nod_var1", "time_step num_nodes", model.heat()[:steps, points])

        blocks = [cells[model.blocks[cells] == number] for number in BLOCK_IDS]
        self.add_tables("eb", "num_el_blk", BLOCK_IDS, list(map(len, blocks)))
        self.add_names("name_elem_var", "num_elem_var", ["stress"])
        self.add("elem_var_tab", "num_el_blk num_elem_var", [[int(len(block) > 0)] for block in blocks], "i4")
        for k, block in enumerate(blocks, 1):
            self.add(
                f"connect{k}", f"num_el_in_blk{k} num_nod_per_el{k}", local[mesh.corners[block]], elem_type="TETRA4"
            )
            self.add(f"attrib{k}", f"num_el_in_blk{k} num_att_in_blk{k}", mesh.cell_ids[block, None] / 2)
            self.add(f"vals_elem_var1eb{k}", f"time_step num_el_in_blk{k}", model.stress()[:steps, block])

        # Each rank lists the node sets in an order of its own.
        ids = np.roll(NODE_SET_IDS, rank)
        node_sets = [points[model.node_sets[number][points]] for number in ids]
        self.add_tables("ns", "num_node_sets", ids, list(map(len, node_sets)))
        for k, members in enumerate(node_sets, 1):
            self.add(f"node_ns{k}", f"num_nod_ns{k}", local[members])
            self.add(f"dist_fact_ns{k}", f"num_nod_ns{k}", mesh.coordinates[members, 1])

        side_sets = [model.side_sets[number][cells] for number in SIDE_SET_IDS]
        self.add_tables("ss", "num_side_sets", SIDE_SET_IDS, list(map(np.count_nonzero, side_sets)))
        for k, sides in enumerate(side_sets, 1):
            members = np.flatnonzero(sides)
            self.add(f"elem_ss{k}", f"num_side_ss{k}", members + 1)
            self.add(f"side_ss{k}", f"num_side_ss{k}", sides[members])
            self.add(f"dist_fact_ss{k}", f"num_df_ss{k}", np.repeat(mesh.cell_ids[cells[members]] / 4, 3))


def expected_variables(model, by_id):
    """With `by_id`, the blocks and their cells ascend by cell id. Otherwise the order is block, rank, position."""
    mesh, block_ids = model.mesh, sorted(BLOCK_IDS) if by_id else BLOCK_IDS
    in_rank_order = np.concatenate([model.cells_of(rank) for rank in range(len(mesh.shares))])
    points, cells = np.argsort(mesh.point_ids), np.argsort(mesh.cell_ids) if by_id else in_rank_order
    blocks = [cells[model.blocks[cells] == number] for number in block_ids]
    node_number, cell_number = np.argsort(points) + 1, np.argsort(np.concatenate(blocks)) + 1
    wanted = {
        "time_whole": np.arange(model.steps) / 4,
        "vals_glo_var": np.ones((model.steps, 1)),
        "vals_nod_var1": model.heat()[:, points],
        "eb_prop1": block_ids,
        "eb_status": [1] * 3,
        "elem_var_tab": [[1]] * 3,
        "ns_prop1": sorted(NODE_SET_IDS),
        "ss_prop1": sorted(SIDE_SET_IDS),
        **{f"coord{name}": mesh.coordinates[points, axis] for axis, name in enumerate("xyz")},
    }
    for name, ids in {"node": mesh.point_ids[points], "elem": mesh.cell_ids[np.concatenate(blocks)]}.items():
        wanted[f"{name}_num_map"] = None if np.array_equal(ids, np.arange(1, len(ids) + 1)) else ids
    for k, block in enumerate(blocks, 1):
        wanted[f"connect{k}"], wanted[f"attrib{k}"] = node_number[mesh.corners[block]], mesh.cell_ids[block, None] / 2
        wanted[f"vals_elem_var1eb{k}"] = model.stress()[:, block]
    for k, number in enumerate(sorted(NODE_SET_IDS), 1):
        members = points[model.node_sets[number][points]]
        wanted[f"node_ns{k}"], wanted[f"dist_fact_ns{k}"] = node_number[members], mesh.coordinates[members, 1]
    for k, number in enumerate(sorted(SIDE_SET_IDS), 1):
        members = in_rank_order[model.side_sets[number][in_rank_order] > 0]
        wanted[f"elem_ss{k}"], wanted[f"side_ss{k}"] = cell_number[members], model.side_sets[number][members]
        wanted[f"dist_fact_ss{k}"] = np.repeat(mesh.cell_ids[members] / 4, 3)
    return wanted
