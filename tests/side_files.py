"""Writes the files that lie beside the fields in the run folder of an ocean model, as each code lays them out.

Each writer returns its parts and, by name, the values that the merged file should hold.
"""

import netCDF4
import numpy as np


def put(file, name, dimensions, values, dtype="f8", **attributes):
    """Defines the dimensions that the file lacks. One that ends in `*` is unlimited."""
    values = np.asarray(values, dtype)
    for dimension, length in zip(dimensions.split(), values.shape, strict=True):
        if dimension.rstrip("*") not in file.dimensions:
            file.createDimension(dimension.rstrip("*"), None if dimension.endswith("*") else length)
    variable = file.createVariable(name, dtype, dimensions.replace("*", "").split())
    mark(variable, **attributes)
    if values.size:
        variable[...] = values


def mark(owner, **attributes):
    owner.setncatts({name: value if type(value) is str else np.int32(value) for name, value in attributes.items()})


def create(folder, pattern, ranks, form):
    for rank in ranks:
        with netCDF4.Dataset(folder / pattern.format(rank), "w", format=form) as file:
            yield rank, file


def paths(folder, pattern, ranks):
    return [folder / pattern.format(rank) for rank in ranks]


def shares(counts):
    """For each rank, the numbers of its bergs."""
    return np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])


def fms_bergs(folder, form, counts=(3, 0, 5, 1)):
    pattern, ranks, bergs = "icebergs.res.nc.{:04d}", range(len(counts)), np.arange(sum(counts))
    for rank, file in create(folder, pattern, ranks, form):
        mark(file, NumFilesInSet=len(counts), file_format_major_version=0, file_format_minor_version=1, time_axis=0)
        put(file, "lon", "i*", shares(counts)[rank] / 4)
        put(file, "id_cnt", "i", shares(counts)[rank], "i4")
        put(file, "i", "", counts[rank], "i4")
    return paths(folder, pattern, ranks), {"lon": bergs / 4, "id_cnt": np.int32(bergs), "i": np.int32(len(bergs))}


def fms_trajectories(folder, form, ranks=(2, 3, 7), date=""):
    pattern, counts = date + "iceberg_trajectories.nc.{:04d}", [rank + 1 for rank in ranks]
    for rank, file in create(folder, pattern, ranks, form):
        mark(file, file_format_major_version=0, file_format_minor_version=1)
        put(file, "lon", "i*", shares(counts)[ranks.index(rank)])
    return paths(folder, pattern, ranks), {"lon": np.arange(sum(counts), dtype="f8")}


def fms_land(folder, form, face=1, first=0, is_counted=True, cohorts=((8, 2), (), (5,))):
    """The second of three ranks has no points, and so writes one with the index -1."""
    pattern, ranks = f"soil.res.tile{face}.nc.{{:04d}}", range(first, first + 3)
    lists = {"tile_index": [(9, 0, 4), (), (3, 7, 11)], "cohort_index": cohorts}

    def variables(tiles, cohorts):
        tiles, cohorts = np.int32(tiles or [-1]), np.int32(cohorts or [-1])
        soil = face + np.arange(6.0).reshape(2, 3, 1) * tiles
        return {"tile_index": tiles, "cohort_index": cohorts, "frac": tiles / 16, "soil": soil, "height": cohorts / 2}

    for rank, file in create(folder, pattern, ranks, form):
        own = variables(*(points[rank - first] for points in lists.values()))
        mark(file, **({"NumFilesInSet": 3} if is_counted else {}))
        put(file, "lon", "lon", range(4))
        put(file, "tile_index", "tile_index", own["tile_index"], "i4", compress="tile lat lon")
        put(file, "cohort_index", "cohort_index", own["cohort_index"], "i4", compress="cohort tile lat lon")
        put(file, "frac", "tile_index", own["frac"])
        put(file, "soil", "time* zfull tile_index", own["soil"])
        put(file, "height", "cohort_index", own["height"])
    whole = variables(*(sorted(point for own in points for point in own) for points in lists.values()))
    return paths(folder, pattern, ranks), whole | {"lon": np.arange(4.0)}


def nemo_bergs(folder, form, counts=(0, 2, 5)):
    pattern, calving = "ORCA2_icebergs_00000010_restart_{:04d}.nc", np.arange(36.0).reshape(3, 12)
    for rank, file in create(folder, pattern, range(3), form):
        low, high = int(rank > 0), int(rank < 2)
        start, end = 4 * rank - low, 4 * rank + 4 + high
        domain = {"number_total": 3, "number": rank, "dimensions_ids": [1, 2], "size_global": [12, 3]}
        domain |= {"position_first": [start + 1, 1], "position_last": [end, 3]}
        domain |= {"halo_size_start": [low, 0], "halo_size_end": [high, 0]}
        mark(file, **{f"DOMAIN_{name}": value for name, value in domain.items()})
        put(file, "kount", "k", [rank + 1, 0, 0], "i4")
        put(file, "calving", "y x", calving[:, start:end])
        if counts[rank]:
            put(file, "lon", "n*", shares(counts)[rank])
            put(file, "number", "n k", np.outer(shares(counts)[rank], [1, 2, 3]), "i4")
    whole, bergs = {"kount": np.int32([1, 0, 0]), "calving": calving}, np.arange(sum(counts))
    lists = {"lon": np.float64(bergs), "number": np.int32(np.outer(bergs, [1, 2, 3]))}
    return paths(folder, pattern, range(3)), whole | (lists if sum(counts) else {})


def nemo_trajectories(folder, form, counts=(0, 0, 4, 2), dates="19580101-19581231"):
    pattern, ranks, points = f"trajectory_icebergs_{dates}_{{:04d}}.nc", range(len(counts)), np.arange(sum(counts))
    for rank, file in create(folder, pattern, ranks, form):
        put(file, "iceberg_number", "n* k", np.outer(shares(counts)[rank], [1, 0, 0]), "i4")
        put(file, "timestep", "n", shares(counts)[rank], "i4")
    whole = {"iceberg_number": np.int32(np.outer(points, [1, 0, 0])), "timestep": np.int32(points)}
    return paths(folder, pattern, ranks), whole


def xios_grids(folder, form, first=0):
    """Three servers share a global grid. A zoom with other dimension names lies on the last two."""
    pattern, sst = "ORCA2_1d_19580101_19581231_grid_T_{:04d}.nc", np.arange(90.0).reshape(2, 9, 5)
    zoom = -sst[:, 4:8, 1:4]
    for rank, file in create(folder, pattern, range(3), form):
        mark(file, uuid=f"server-{rank}")
        put(file, "time_counter", "time_counter*", [1, 2])
        mark(file, ibegin_grid_T=first, ni_grid_T=5, jbegin_grid_T=first + 3 * rank, nj_grid_T=3)
        put(file, "sst", "time_counter y_grid_T x_grid_T", sst[:, 3 * rank : 3 * rank + 3])
        if rank > 0:
            mark(file, ibegin_strait=first + 1, ni_strait=3, jbegin_strait=first + 2 + 2 * rank, nj_strait=2)
            file.createDimension("i_strait", 3)
            put(file, "flux", "time_counter j_strait i_strait", zoom[:, 2 * rank - 2 : 2 * rank])
    return paths(folder, pattern, range(3)), {"time_counter": np.float64([1, 2]), "sst": sst, "flux": zoom}


def roms_extract(folder, form):
    """Of twelve ranks, two share a boundary whose first two points are outside the grid, and one has a mooring."""
    pattern, line = "bay_ext.20120101120000.{:02d}.nc", np.arange(1.0, 61).reshape(2, 3, 10)
    line[..., :2] = 0
    stretches = {4: (2, 6), 5: (6, 10)}
    for rank, file in create(folder, pattern, range(12), form):
        mark(file, partition=[rank, 12, 7 * (rank % 4) + 1, 5 * (rank // 4) + 1], globaldims=[26, 13])
        put(file, "ocean_time", "time*", [])
        if rank in stretches:
            start, end = stretches[rank]
            put(file, "child_time", "time_child", [5, 6])
            stretch = {"start": start + 1, "count": end - start, "dname": "xi_rho", "dsize": 10}
            put(file, "child_temp_south", "time_child s_rho np001", line[..., start:end], **stretch)
        if rank == 11:
            put(file, "buoy_zeta", "time_buoy np002", [[1], [2], [3]], start=1, count=1, dname="one", dsize=1)
    whole = {"ocean_time": np.float64([]), "child_time": np.float64([5, 6]), "child_temp_south": line}
    return paths(folder, pattern, range(12)), whole | {"buoy_zeta": np.float64([[1], [2], [3]])}
