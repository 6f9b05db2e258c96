"""Writes VizSchema parts in the style of VORPAL. Run as a program, it rewrites the sample in testdata/vorpal."""

import h5py
import numpy as np
from support import TESTDATA, grid

ORDERS = ["compMinorC", "compMinorF", "compMajorC", "compMajorF"]


def tag(item, **attributes):
    """Text is stored with a fixed length, as VORPAL stores it."""
    item.attrs.update({name: np.bytes_(v) if isinstance(v, str) else v for name, v in attributes.items()})
    return item


def stored(values, order, axes):
    """An array indexed [x][y][z] and perhaps [c], as a dataset in this index order holds it."""
    space = list(range(axes))[:: -1 if order.endswith("F") else 1]
    components = list(range(axes, values.ndim))
    return values.transpose(components + space if "Major" in order else space + components)


def even_nodes(cells):
    return [-3e-6 * (axis + 1) + 0.7e-6 / (axis + 3) * np.arange(count + 1) for axis, count in enumerate(cells)]


def write_header(file, nodes, rank, step, limits):
    tag(file.create_group("time"), vsType="time", vsStep=np.int32(step), vsTime=step * 1.25e-16)
    tag(file.create_group("runInfo"), vsType="runInfo", vsRunHost=f"node{rank}", vsSeed=np.int32(100 + rank))
    if limits:
        lower, upper = [line.min() for line in nodes], [line.max() for line in nodes]
        group = file.create_group("globalGridGlobalLimits")
        tag(group, vsType="limits", vsKind="Cartesian", vsLowerBounds=lower, vsUpperBounds=upper)


def write_mesh(file, kind, nodes, box, order="compMinorC", start_cell=True):
    local = [line[cut.start : cut.stop + 1] for line, cut in zip(nodes, box)]
    if kind == "structured":
        points = np.stack(np.meshgrid(*local, indexing="ij"), axis=-1)
        mesh = tag(file.create_dataset("globalGridGlobal", data=stored(points, order, len(box))), vsIndexOrder=order)
    else:
        mesh = file.create_group("globalGridGlobal")
    if kind == "uniform":
        tag(mesh, vsNumCells=np.int32([cut.stop - cut.start for cut in box]))
        tag(mesh, vsLowerBounds=[line[0] for line in local], vsUpperBounds=[line[-1] for line in local])
    if kind == "rectilinear":
        for axis, line in enumerate(local):
            name = "axis0" if axis == 0 else "xyz"[axis]
            mesh[name] = line
            if axis:
                tag(mesh, **{f"vsAxis{axis}": name})
    if start_cell:
        tag(mesh, vsStartCell=np.int32([cut.start for cut in box]))
    tag(mesh, vsType="mesh", vsKind=kind)


def write_field(folder, values, nodes, boxes, *, kind="uniform", order="compMinorC", centering="nodal", **options):
    """One part a box of cells. `values` is indexed [x][y][z][c], by cell or by node.

    A part's copy of a node that another part's cell owns is stale, as guard values are.
    """
    step, axes, paths = options.get("step", 10), len(nodes), []
    extra = [length - len(line) + 1 for length, line in zip(values.shape, nodes)]
    folder.mkdir(exist_ok=True)
    for rank, box in enumerate(boxes):
        local = values[tuple(slice(cut.start, cut.stop + more) for cut, more in zip(box, extra))].copy()
        for axis, cut in enumerate(box):
            if extra[axis] and cut.stop < len(nodes[axis]) - 1:
                np.moveaxis(local, axis, 0)[-1] = -1
        paths.append(folder / f"wake_edgeE_{rank}_{step}.h5")
        with h5py.File(paths[-1], "w") as file:
            write_header(file, nodes, rank, step, options.get("limits", True))
            write_mesh(file, kind, nodes, box, options.get("mesh_order", "compMinorC"), options.get("start_cell", True))
            field = file.create_dataset("edgeE", data=stored(local, order, axes))
            tag(field, vsType="variable", vsMesh="globalGridGlobal", vsCentering=centering, vsIndexOrder=order)
            tag(field, vsLimits="globalGridGlobalLimits", vsTimeGroup="time")
    return paths


def write_particles(folder, tables, nodes, boxes=None, order="compMinorC", step=10):
    """One part a table of [n][c]. With `boxes`, each part also has its piece of the grid."""
    folder.mkdir(exist_ok=True)
    paths = [folder / f"wake_electrons_{rank}_{step}.h5" for rank in range(len(tables))]
    for rank, (path, table) in enumerate(zip(paths, tables)):
        with h5py.File(path, "w") as file:
            write_header(file, nodes, rank, step, limits=True)
            if boxes:
                write_mesh(file, "uniform", nodes, boxes[rank])
            rows = file.create_dataset("electrons", data=table.T if "Major" in order else table)
            tag(rows, vsType="variableWithMesh", vsIndexOrder=order, vsNumSpatialDims=np.int32(len(nodes)))
            tag(rows, vsLimits="globalGridGlobalLimits", vsTimeGroup="time")
            tag(rows, charge=-1.602176634e-19, mass=9.1093837015e-31, numPtclsInMacro=2500.0)
    return paths


def sample():
    """The nodes, boxes, field and particle tables of a laser pulse on 12 x 6 x 4 cells and four ranks."""
    nodes, boxes = even_nodes((12, 6, 4)), grid((12, 6, 4), (2, 2, 1))
    x, y, z = np.meshgrid(np.arange(13), np.arange(7), np.arange(5), indexing="ij")
    # Whole numbers, so that the values are the same on every machine.
    pulse = 1e9 * (1 - 2 * (x % 2)) * (37 - (x - 6) ** 2) * (10 - (y - 3) ** 2) * (5 - (z - 2) ** 2)
    field = np.stack([pulse * (y - 3) / 64, pulse, pulse * (z - 2) / 64], axis=-1)
    tables = []
    for box, count in zip(boxes, (9, 0, 14, 5)):
        index = np.arange(count)
        position = [line[cut.start + index % (cut.stop - cut.start)] + 5e-8 for line, cut in zip(nodes, box)]
        tables.append(np.stack([*position, 1e7 * index, -2e5 * index, 3e5 * index, index], axis=-1))
    return nodes, boxes, field, tables


if __name__ == "__main__":
    nodes, boxes, field, tables = sample()
    write_field(TESTDATA / "vorpal", field, nodes, boxes, centering="edge")
    write_particles(TESTDATA / "vorpal", tables, nodes, boxes)
