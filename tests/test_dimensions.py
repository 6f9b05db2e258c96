"""netCDF parts give a file that libnetcdf reads rightly, under the generic convention and under flags too."""

import os

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
from netcdf_sets import CDF1, CDF2, CLASSIC, change, contents, fms, ncdump
from scipy.io import netcdf_file
from support import INCONSISTENT, MISMATCH, USAGE, assert_same, grid, merge, refused, run

TYPES = ["i1", "i2", "i4", "f4", "f8"]


def write_line(folder, variables, ranks=3, unlimited=False):
    """`variables` gives the attributes of each variable on the dimension x, as a function of the rank."""
    parts = [folder / f"out.nc.{rank}" for rank in range(ranks)]
    for rank, path in enumerate(parts):
        with netCDF4.Dataset(path, "w") as part:
            part.setncatts({"rank": rank, "nranks": ranks})
            part.createDimension("x", None if unlimited else 4)
            for name, attributes in variables.items():
                variable = part.createVariable(name, "f8", ("x",))
                variable.setncatts(attributes(rank))
                variable[:] = np.arange(4) + (4 * rank if attributes(rank) else 0)
    return parts


def block(rank):
    return {"global_offset": 4 * rank}


@pytest.mark.parametrize("unlimited", [False, True])
def test_variables_that_need_two_lengths_of_one_dimension_are_refused(tmp_path, unlimited):
    parts = write_line(tmp_path, {"density": block, "weights": lambda _: {}}, unlimited=unlimited)
    message = refused(parts, tmp_path / "out.nc", INCONSISTENT)
    assert "/density" in message and "/weights" in message and "dimension /x" in message
    assert "dimension /x" in refused(parts, tmp_path / "out.nc", USAGE, "--replicated", "weights")


def test_a_record_variable_that_was_never_written_does_not_stand_in_the_way(tmp_path):
    parts = write_line(tmp_path, {"density": block}, unlimited=True)
    for path in parts:
        with change(path) as part:
            part.createVariable("later", "f8", ("x",), fill_value=-1)
    merge(parts, tmp_path / "out.nc")
    values = contents(tmp_path / "out.nc")[1]
    assert (values["density"].tolist(), values["later"].tolist()) == (list(range(12)), [-1] * 12)


def test_what_is_kept_by_rank_is_readable_and_named(tmp_path):
    parts = write_line(tmp_path, {"density": block, "rank": lambda _: {}})
    for rank, path in enumerate(parts):
        with change(path) as part:
            part.corner = [rank, 2 * rank]
    merge(parts, tmp_path / "out.nc", "--per-rank", "/rank", "--per-rank", "corner")
    with netCDF4.Dataset(tmp_path / "out.nc") as merged:
        assert merged["rank"].dimensions == ("rank_", "x_local") and merged["rank"].shape == (3, 4)
        assert merged.corner.tolist() == [0, 0, 1, 2, 2, 4]


def test_parts_that_put_a_variable_on_other_dimensions_are_refused(tmp_path):
    parts = write_line(tmp_path, {"density": block})
    with change(parts[1]) as part:
        part.renameDimension("x", "y")
    assert "dimensions of /density" in refused(parts, tmp_path / "out.nc", INCONSISTENT)


def test_verify_sees_the_length_of_a_dimension(tmp_path):
    parts, out = write_line(tmp_path, {"density": block}), tmp_path / "out.nc"
    merge(parts, out)
    with h5py.File(out, "a") as merged:
        attributes = {name: value for name, value in merged["x"].attrs.items() if name != "REFERENCE_LIST"}
        merged["density"].dims[0].detach_scale(merged["x"])
        del merged["x"]
        short = merged.create_dataset("x", (4,), ">f4")
        short.make_scale(attributes["NAME"].decode())
        merged["density"].dims[0].attach_scale(short)
    assert "dimension /x is 4 long" in run("verify", out, *parts, code=MISMATCH).stderr


def test_include_brings_what_cf_attributes_name(tmp_path):
    parts = fms(tmp_path / "run", ranks=(1, 2)).parts
    for path in parts:
        with change(path) as part:
            part["temp"].coordinates = "depth nowhere"
    merge(parts, tmp_path / "out.nc", "--include", "temp")
    names = contents(tmp_path / "out.nc")[1].keys()
    assert {"temp", "depth", "xt", "yt", "time"} <= names and "mask" not in names


def draw_set(seed, folder):
    """Writes a random set, and returns its parts, its flags, and what the merged file should be."""
    random = np.random.default_rng(seed)
    form = ["NETCDF4", "NETCDF4_CLASSIC", *CLASSIC][seed % 5]
    lengths = {"t": random.integers(1, 4), "y": random.integers(3, 9), "x": random.integers(3, 9), "c": 2}
    boxes = grid((lengths["y"], lengths["x"]), random.integers(1, 4, 2))
    is_fms, has_records = random.random(2) < 0.5
    rows = random.integers(0 if form == "NETCDF4" else 1, 5, len(boxes))
    lengths |= {"n": rows.sum(), "rank": len(boxes)}
    shapes = {"field": "y x", "vector": "y x c", "table": "c", "record": "t c", "id": "n", "place": "n c"}
    shapes |= {"own": "rank c", "t": "t", "c": "c"}
    shapes |= {"history": "t y x", "y": "y", "x": "x"} if is_fms else {}
    required = {"field", "y", "x"}
    shapes = {name: names.split() for name, names in shapes.items() if name in required or random.random() < 0.6}
    arrays = {
        name: random.integers(1, 99, [lengths[d] for d in names]).astype(random.choice(TYPES))
        for name, names in shapes.items()
    }
    unlimited = ["t"] * bool(has_records) + ["n"] * (form == "NETCDF4")
    storage = {"zlib": True} if random.random() < 0.3 else {}

    parts = [folder / f"out.nc.{rank:04}" for rank in range(len(boxes))]
    for rank, (path, (y, x)) in enumerate(zip(parts, boxes)):
        cuts = {"y": y, "x": x, "n": slice(rows[:rank].sum(), rows[: rank + 1].sum()), "rank": rank}
        with netCDF4.Dataset(path, "w", format=form) as part:
            part.setncatts({"NumFilesInSet" if is_fms else "nranks": np.int32(len(boxes))})
            for name in random.permutation(["t", "y", "x", "c", "n"]):
                length = cuts[name].stop - cuts[name].start if name in cuts else lengths[name]
                part.createDimension(name, None if name in unlimited else length)
            for name, names in shapes.items():
                variable = part.createVariable(name, arrays[name].dtype, [d for d in names if d != "rank"], **storage)
                variable[...] = arrays[name][tuple(cuts.get(d, slice(None)) for d in names)]
                if name in ("y", "x"):
                    variable.domain_decomposition = np.int32([1, lengths[name], cuts[name].start + 1, cuts[name].stop])
                elif "y" in names and not is_fms:
                    variable.global_offset = np.int32([y.start, x.start])
    flags = ["--concat", "id", "--concat", "place", "--per-rank", "own"]
    flags += [[], ["--compress", "deflate"], ["--compress", "none"], ["--exclude", "c"]][seed % 4]
    # Classic netCDF has only one unlimited dimension, and no compression.
    if form != "NETCDF4" and seed % 4 != 1 and random.random() < 0.3:
        asked = random.integers(3)
        flags, form = [*flags, "--format", ["cdf1", "cdf2", "cdf5"][asked]], CLASSIC[asked]
    elif form in CLASSIC and seed % 4 == 1:
        form = "NETCDF4_CLASSIC"
    expected = {name: (tuple(shapes[name]), array) for name, array in arrays.items() if name != "c" or seed % 4 < 3}
    return parts, flags, expected, unlimited, form


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 60))))
def test_libnetcdf_reads_a_random_set_as_its_arrays(tmp_path, seed):
    parts, flags, expected, unlimited, form = draw_set(seed, tmp_path)
    merge(parts, tmp_path / "out.nc", *flags)
    header, values = contents(tmp_path / "out.nc")
    assert values.keys() == expected.keys()
    for name, (dimensions, array) in expected.items():
        assert header["variables"][name][0] == dimensions
        assert_same(values[name], array)
    assert all(is_unlimited == (name in unlimited) for name, _, is_unlimited in header["dimensions"])
    ncdump(tmp_path / "out.nc")
    with netCDF4.Dataset(tmp_path / "out.nc") as merged:
        assert merged.data_model == form
    with xarray.open_dataset(tmp_path / "out.nc", decode_cf=False) as merged:
        assert all(np.array_equal(merged[name], array) for name, (_, array) in expected.items())
    if form in (CDF1, CDF2):
        with netcdf_file(tmp_path / "out.nc", mmap=False) as merged:
            assert all(np.array_equal(merged.variables[name].data, array) for name, (_, array) in expected.items())


@pytest.mark.parametrize(
    ("lengths", "other", "flags"),
    [
        ([(2, 2), (2, 2)], lambda rank: {"global_offset": 2 - 2 * rank}, ["--concat", "a"]),
        ([(2, 2), (2, 2)], lambda _: {"global_ids": "b"}, ["--concat", "a"]),
        ([(3, 2), (2, 3)], lambda _: {}, ["--concat", "?"]),
        ([(2, 0), (0, 2)], lambda _: {}, ["--concat", "?"]),
    ],
)
def test_variables_on_one_dimension_must_keep_their_values_side_by_side(tmp_path, lengths, other, flags):
    parts = write_line(tmp_path, {}, ranks=2, unlimited=True)
    for rank, path in enumerate(parts):
        with change(path) as part:
            for name, length in zip("ab", lengths[rank]):
                part.createVariable(name, "i4", ("x",))[:length] = 10 - 3 * rank - np.arange(length)
            part["b"].setncatts(other(rank))
    assert "at different places on the netCDF dimension /x" in refused(parts, tmp_path / "out.nc", USAGE, *flags)


@pytest.mark.parametrize("dtype", [*TYPES, "u1", "u2", "u4", "i8", "u8"])
def test_a_hole_is_netcdfs_default_even_in_a_variable_without_fill(tmp_path, dtype):
    parts = write_line(tmp_path, {})
    for rank, path in enumerate(parts):
        with change(path) as part:
            part.createVariable("v", dtype, ("x",), fill_value=False).setncatts(block(rank))
            part["v"][:] = 7
    merge(parts[::2], tmp_path / "out.nc", "--allow-missing")
    assert contents(tmp_path / "out.nc")[1]["v"][3:5].tolist() == [7, np.array(netCDF4.default_fillvals[dtype], dtype)]
