"""Writes one ocean with libnetcdf, whole and in the tiles of FMS, NEMO or ROMS, and compares merged files with it."""

import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import netCDF4
import numpy as np
from support import assert_same, grid, tool

FILL = np.float32(-1e20)
CLASSIC = CDF1, CDF2, CDF5 = "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"


@dataclass
class Ocean:
    """`variables` maps a name to its dimensions, values and attributes. The dimension `time` is unlimited."""

    lengths: dict
    variables: dict = field(default_factory=dict)
    form: str = "NETCDF4_CLASSIC"
    storage: dict = field(default_factory=dict)

    def add(self, name, dimensions, dtype="f4", seed=0, **attributes):
        shape = [self.lengths[dimension] for dimension in dimensions.split()]
        values = np.random.default_rng([seed, *name.encode()]).uniform(1, 100, shape).astype(dtype)
        self.variables[name] = (tuple(dimensions.split()), values, attributes)

    def write(self, path, box=None, attributes=None, omit=()):
        """`box` gives slices by dimension."""
        box = {name: slice(0, length) for name, length in self.lengths.items()} | (box or {})
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with netCDF4.Dataset(path, "w", format=self.form) as file:
            for name, span in box.items():
                file.createDimension(name, None if name == "time" else span.stop - span.start)
            file.title = "an ocean"
            file.setncatts(
                {name: np.int32(n) if type(n) in (int, list) else n for name, n in (attributes or {}).items()}
            )
            for name, (dimensions, values, own) in self.variables.items():
                if name not in omit:
                    storage = self.storage if len(dimensions) == 4 else {}
                    variable = file.createVariable(
                        name, values.dtype, dimensions, fill_value=own.get("_FillValue"), **storage
                    )
                    variable.setncatts({key: value for key, value in own.items() if key != "_FillValue"})
                    variable.set_auto_maskandscale(False)
                    variable[...] = values[tuple(box[dimension] for dimension in dimensions)]
        return path


@dataclass
class Tiles:
    parts: list
    whole: Path
    """What the merged file should equal. It has the merged file's name, in another folder."""


def ocean(y, x, shape, step, records=2, **options):
    sea = Ocean({x: shape[1], y: shape[0], "z": 3, "time": records}, **options)
    sea.variables["time"] = (("time",), np.arange(records) + 10.0 * step, {"units": "days since 2001-01-01"})
    sea.add("z", "z", "f8")
    sea.add("temp", f"time z {y} {x}", seed=step, _FillValue=FILL, missing_value=np.float32(-1), units="K")
    sea.add("depth", f"{y} {x}", missing_value=np.float32(-9))
    sea.add("mask", f"{y} {x}", "i1")
    sea.add("gravity", "", "f8")
    return sea


def finish(sea, parts, name, land, attributes=None):
    """Writes the whole, with the boxes in `land` as a merge should fill them."""
    for box in land:
        for dimensions, values, own in sea.variables.values():
            if len(box.keys() & dimensions) == 2:
                cells = tuple(box.get(dimension, slice(None)) for dimension in dimensions)
                values[cells] = own.get("_FillValue", own.get("missing_value", 0))
    folder = parts[0].parent
    return Tiles(parts, sea.write(folder.with_name(folder.name + "-whole") / name, attributes=attributes))


def split(y, x, shape, ranks, land):
    """The boxes of the tiles that are sea, and of those that are land."""
    boxes = [{y: rows, x: columns} for rows, columns in grid(shape, ranks)]
    return [box for tile, box in enumerate(boxes) if tile not in land], [boxes[tile] for tile in land]


def change(path):
    return netCDF4.Dataset(path, "a")


def fms(folder, step=0, shape=(8, 12), ranks=(2, 3), land=(), count=None, base=1, symmetric=False, **options):
    name, sea = f"ocean_{step}.nc", ocean("yt", "xt", shape, step, **options)
    sea.add("xt", "xt", "f8")
    sea.add("yt", "yt", "f8")
    if symmetric:
        sea.lengths["xq"] = shape[1] + 1
        sea.add("xq", "xq", "f8")
        sea.add("u", "time z yt xq", seed=step)
    boxes, land = split("yt", "xt", shape, ranks, land)
    parts = [folder / f"{name}.{rank:04d}" for rank in range(len(boxes))]
    for part, box in zip(parts, boxes):
        box |= {"xq": slice(box["xt"].start, box["xt"].stop + 1)} if symmetric else {}
        sea.write(part, box, {"filename": part.name, "NumFilesInSet": len(parts) if count is None else count})
        with change(part) as file:
            for axis, span in box.items():
                bounds = np.int32([0, sea.lengths[axis] - 1, span.start, span.stop - 1])
                file[axis].domain_decomposition = bounds + base
    return finish(sea, parts, name, land, {"filename": name})


def nemo(folder, step=0, shape=(8, 12), ranks=(2, 3), land=(), halo=0, names=("y", "x"), **options):
    """Under other `names` the files are XIOS's, in which x and y are not the first dimensions."""
    name, (y, x), is_xios = f"GYRE_{step:08d}_restart", names, names != ("y", "x")
    sea = ocean(y, x, shape, step, **options)
    if is_xios:
        sea.lengths = {"axis_nbounds": 2} | sea.lengths
    else:
        # As NEMO 4.2 writes them: named like dimensions, but with two axes.
        sea.add("x", "y x")
        sea.add("y", "y x")
    boxes, land = split(y, x, shape, ranks, land)
    parts = [folder / f"{name}_{rank:04d}.nc" for rank in range(len(boxes))]
    for rank, (part, owned) in enumerate(zip(parts, boxes)):
        box = {d: slice(max(s.start - halo, 0), min(s.stop + halo, sea.lengths[d])) for d, s in owned.items()}
        attributes = {
            "file_name": part.name,
            "DOMAIN_number_total": len(parts),
            "DOMAIN_number": rank,
            "DOMAIN_dimensions_ids": [list(sea.lengths).index(d) + 1 for d in (x, y)],
            "DOMAIN_size_global": [sea.lengths[d] for d in (x, y)],
            "DOMAIN_size_local": [box[d].stop - box[d].start for d in (x, y)],
            "DOMAIN_position_first": [box[d].start + 1 for d in (x, y)],
            "DOMAIN_position_last": [box[d].stop for d in (x, y)],
            "DOMAIN_halo_size_start": [owned[d].start - box[d].start for d in (x, y)],
            "DOMAIN_halo_size_end": [box[d].stop - owned[d].stop for d in (x, y)],
            "DOMAIN_type": "BOX",
        }
        if is_xios:
            (ni, nj), starts = attributes["DOMAIN_size_local"], {"ibegin": box[x].start, "jbegin": box[y].start}
            attributes |= starts | {"ni": ni, "nj": nj}
        sea.write(part, box, attributes)
    return finish(sea, parts, name + ".nc", land)


def roms(folder, step=0, shape=(8, 12), ranks=(2, 3), land=(), writer="ucla", **options):
    """`writer` is ucla, ucla-masking, croco, or old-croco, which has no `partition_ucla`."""
    name, sea = f"his.{20010101 + step}", ocean("eta_rho", "xi_rho", shape, step, **options)
    sea.lengths |= {"xi_u": shape[1] - 1, "eta_v": shape[0] - 1}
    sea.add("u", "time z eta_rho xi_u", seed=step)
    sea.add("v", "time z eta_v xi_rho", seed=step)
    sea.add("u_east", "eta_rho xi_rho")
    edges = {"zeta_west": "eta_rho", "vbar_east": "time eta_v", "zeta_south": "xi_rho", "ubar_north": "time xi_u"}
    for variable, dimensions in edges.items():
        sea.add(variable, dimensions, seed=step)
    positions = [divmod(tile, ranks[1]) for tile in range(ranks[0] * ranks[1]) if tile not in land]
    boxes, land = split("eta_rho", "xi_rho", shape, ranks, land)
    for box in boxes + land:
        for staggered, centres in (("xi_u", box["xi_rho"]), ("eta_v", box["eta_rho"])):
            box[staggered] = slice(max(centres.start - 1, 0), centres.stop - 1)
    parts = [folder / f"{name}.{rank}.nc" for rank in range(len(boxes))]
    for rank, (part, box, (j, i)) in enumerate(zip(parts, boxes, positions)):
        ucla = [rank, len(parts), box["xi_rho"].start + 1, box["eta_rho"].start + 1]
        tiles, interior = [ranks[1], ranks[0]], [shape[1] - 2, shape[0] - 2]
        attributes = {
            "ucla": {"partition": ucla},
            "ucla-masking": {"partition": ucla, "ij_nodes": tiles, "subdompos": [i, j], "globaldims": interior},
            "croco": {"partition": [i, j, *tiles], "partition_ucla": ucla + interior},
            "old-croco": {"partition": [i, j, *tiles]},
        }[writer]
        is_on_edge = [i == 0, i == ranks[1] - 1, j == 0, j == ranks[0] - 1]
        sea.write(part, box, attributes, omit=[variable for variable, on in zip(edges, is_on_edge) if not on])
    return finish(sea, parts, name + ".nc", land)


def remove_variable(path, name):
    kept, copy = contents(path)[1].keys() - {name}, path.with_name("copy")
    subprocess.run([tool("nccopy"), "-V", ",".join(kept), path, copy], check=True)
    copy.rename(path)


def ncdump(path, *flags):
    done = subprocess.run([tool("ncdump"), *flags, path], capture_output=True, text=True, check=True)
    return done.stdout


def attributes_of(owner):
    return [(name, repr(value)) for name, value in owner.__dict__.items() if name != "h5stitch"]


def contents(path):
    """All that libnetcdf sees of a file but the provenance. Dimensions and attributes keep their order."""
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        header = {
            "dimensions": [(name, len(d), d.isunlimited()) for name, d in file.dimensions.items()],
            "attributes": attributes_of(file),
            "variables": {name: (v.dimensions, attributes_of(v)) for name, v in file.variables.items()},
        }
        return header, {name: variable[...] for name, variable in file.variables.items()}


def assert_same_netcdf(actual, expected):
    (header, values), (expected_header, expected_values) = contents(actual), contents(expected)
    assert header == expected_header
    for name, array in expected_values.items():
        assert_same(values[name], array)
