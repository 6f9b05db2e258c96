"""Classic netCDF: libnetcdf, SciPy and xarray judge the output, and damaged parts are refused."""

import json
import os
import resource
import struct

import netCDF4
import numpy as np
import pytest
import xarray
from launcher import mpirun
from netcdf_sets import CDF1, CDF2, CDF5, CLASSIC, assert_same_netcdf, change, contents, fms, ncdump, nemo, roms
from package import h5stitch
from scipy.io import netcdf_file
from support import INCOMPLETE, INCONSISTENT, MISMATCH, OUTPUT, USAGE, assert_same, merge, refused, run, write_blocks

every_version = pytest.mark.parametrize("form", CLASSIC)


def format_of(path):
    with netCDF4.Dataset(path) as file:
        return file.data_model


def provenance(path):
    with netCDF4.Dataset(path) as file:
        return json.loads(file.h5stitch)


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def add_record(parts):
    for path in parts:
        with change(path) as part:
            part["time"][2], part["temp"][2] = 2, 7


def write_columns(folder, form, arrays, ranks=3, **attributes):
    """Cuts arrays along their last axis. Each is given with its dimensions, of which `t` is unlimited."""
    parts = [folder / f"out.nc.{rank:04}" for rank in range(ranks)]
    for rank, path in enumerate(parts):
        with netCDF4.Dataset(path, "w", format=form) as part:
            part.setncatts({"NumFilesInSet": np.int32(ranks)} | attributes)
            width = next(iter(arrays.values()))[1].shape[-1] // ranks
            columns = slice(rank * width, (rank + 1) * width)
            for name, (dimensions, whole) in arrays.items():
                for dimension, length in zip(dimensions, whole[..., columns].shape):
                    if dimension not in part.dimensions:
                        part.createDimension(dimension, None if dimension == "t" else length)
                part.createVariable(name, whole.dtype, tuple(dimensions))
            x = part.createVariable("x", "i4", ("x",))
            x.domain_decomposition = np.int32([1, ranks * width, columns.start + 1, columns.stop])
            # Values come last, since libnetcdf leaves stale bytes in the padding when it moves data.
            x[:] = np.arange(columns.start, columns.stop)
            for name, (_, whole) in arrays.items():
                part[name][:] = whole[..., columns]
    return parts


def assert_holds(path, arrays):
    values = contents(path)[1]
    for name, (_, whole) in arrays.items():
        assert_same(values[name], whole)


@every_version
@pytest.mark.parametrize("code", [fms, nemo, roms])
def test_every_reader_sees_the_whole_in_the_format_of_the_parts(code, form, tmp_path):
    tiles = code(tmp_path / "run", form=form, **({"halo": 1} if code is nemo else {"land": [4]} if code is fms else {}))
    run("merge", tmp_path / "run", "--verify")
    output = tmp_path / "run" / tiles.whole.name
    assert format_of(output) == form and len(provenance(output)["parts"]) == len(tiles.parts)
    assert_same_netcdf(output, tiles.whole)
    expected = contents(tiles.whole)[1]
    with xarray.open_dataset(output, decode_cf=False) as merged:
        assert_same(merged["temp"].values, expected["temp"])
    if form != CDF5:
        with netcdf_file(output, mmap=False) as merged:
            assert all(np.array_equal(merged.variables[name].data, array) for name, array in expected.items())
    add_record([output, tiles.whole])
    assert_same_netcdf(output, tiles.whole)


@pytest.mark.parametrize("source", [CDF2, "NETCDF4"])
@pytest.mark.parametrize(("flag", "form"), [("cdf1", CDF1), ("cdf2", CDF2), ("cdf5", CDF5), ("netcdf4", None)])
def test_a_format_is_chosen(source, flag, form, tmp_path):
    tiles = nemo(tmp_path / "run", form=source, halo=1, land=[4], storage={"zlib": True})
    output = tmp_path / tiles.whole.name
    merge(tiles.parts, output, "--format", flag)
    assert format_of(output) == (form or ("NETCDF4_CLASSIC" if source == CDF2 else source))
    assert_same_netcdf(output, tiles.whole)
    run("verify", output, *tiles.parts)
    assert merge(tiles.parts, output, "--format", flag)["status"] == "already_merged"
    assert "other options" in refused(tiles.parts, output, OUTPUT)
    add_record([output, tiles.whole])
    assert_same_netcdf(output, tiles.whole)


@pytest.mark.parametrize(
    ("how", "filter"), [("gzip", "zlib"), ("gzip:1", "zlib"), ("zstd", "zstd"), ("zstd:9", "zstd")]
)
def test_compression_gives_netcdf4_in_the_classic_model(how, filter, tmp_path):
    tiles = fms(tmp_path / "run", form=CDF2, shape=(80, 120), land=[4])
    output = tmp_path / tiles.whole.name
    merge(tiles.parts, output, "--compress", how)
    with netCDF4.Dataset(output) as merged:
        assert merged.data_model == "NETCDF4_CLASSIC" and merged["temp"].filters()[filter]
        assert merged["temp"].chunking() == [1, 3, 80, 120]
    assert_same_netcdf(output, tiles.whole)


def test_classic_netcdf_stays_without_compression_and_cannot_have_it(tmp_path):
    parts = fms(tmp_path / "run", form=CDF1, ranks=(1, 2)).parts
    assert "--format netcdf4" in refused(parts, tmp_path / "out.nc", USAGE, "--format", "cdf2", "--compress", "gzip")
    merge(parts, tmp_path / "out.nc", "--compress", "none")
    assert format_of(tmp_path / "out.nc") == CDF1


def test_the_types_of_cdf5(tmp_path):
    arrays = {
        dtype: ("tx", np.arange(18).reshape(2, 9).astype(dtype)) for dtype in ["u1", "u2", "u4", "i8", "u8", "S1"]
    }
    parts = write_columns(tmp_path, CDF5, arrays)
    message = refused(parts, tmp_path / "no.nc", USAGE, "--format", "cdf2")
    assert "u1 is of type uint8" in message and "--format cdf5" in message
    for form, flags in (CDF5, []), ("NETCDF4", ["--compress", "gzip"]):
        merge(parts, tmp_path / form, *flags)
        assert format_of(tmp_path / form) == form
        assert_holds(tmp_path / form, arrays)


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda part: part.createGroup("ice"), "ice is a group"),
        (lambda part: part.createVariable("label", str, ()), "label is of type"),
        (lambda part: part.createDimension("n", None), "both time and n"),
        (
            lambda part: part.createVariable("odd", "f4", ("z", "time")).__setitem__(..., np.ones((3, 2))),
            "first of odd",
        ),
        (lambda part: part["temp"].setncattr_string("by", ["a", "b"]), "attribute temp:by"),
        (lambda part: part.setncattr("seed", np.int64(2**40)), "attribute :seed"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_by_name(spoil, named, tmp_path):
    parts = fms(tmp_path / "run", form="NETCDF4", ranks=(1, 2)).parts
    for path in parts:
        with change(path) as part:
            spoil(part)
    assert named in refused(parts, tmp_path / "out.nc", USAGE, "--format", "cdf2")


@pytest.mark.parametrize("records", [0, 1])
def test_records_that_netcdf4_parts_have_not_written_hold_the_fill_value(records, tmp_path):
    parts = fms(tmp_path / "run", form="NETCDF4", land=[1], records=3).parts
    for rank, path in enumerate(parts):
        with change(path) as part:
            late = part.createVariable("late", "i2", ("time", "yt", "xt"))
            stated = part.createVariable("stated", "f4", ("time", "z"), fill_value=-5)
            if records:
                late[0], stated[0] = rank + 1, [1, 2, 3]
    before = [path.read_bytes() for path in parts]
    merge(parts, tmp_path / "plain.nc")
    run("merge", *parts, "-o", tmp_path / "run/out.nc", "--format", "cdf2", "--delete-inputs", "--finished")
    found, expected = contents(tmp_path / "run/out.nc")[1], contents(tmp_path / "plain.nc")[1]
    assert (found["late"][records:] == -32767).all() and found["late"].shape == (3, 8, 12)
    assert found["stated"].tolist() == [[1, 2, 3]] * records + [[-5] * 3] * (3 - records)
    assert_same(found["late"][:records], expected["late"][:records])
    assert not any(path.exists() for path in parts)
    run("restore", tmp_path / "run/out.nc")
    assert [path.read_bytes() for path in parts] == before


def test_an_empty_text_is_the_same_with_and_without_its_nul(tmp_path):
    parts = fms(tmp_path / "run", form=CDF1, ranks=(1, 2)).parts
    for path in parts:
        with change(path) as part:
            part.date = ""
    # netCDF4 always writes the NUL. Without it the header is four bytes shorter, and padding keeps the data in place.
    with_nul = struct.pack(">i4sii4x", 4, b"date", 2, 1)
    data = parts[0].read_bytes()
    end = data.index(with_nul) + len(with_nul)
    without = data[: end - 8] + bytes(4) + data[end:]
    first_values = without.index(contents(parts[0])[1]["z"].astype(">f8").tobytes())
    parts[0].write_bytes(without[:first_values] + bytes(4) + without[first_values:])
    merge(parts, tmp_path / "out.nc")
    assert ':date = "" ;' in ncdump(tmp_path / "out.nc", "-h")


def test_plain_hdf5_cannot_become_classic(tmp_path):
    parts = write_blocks(tmp_path, {"rho": np.zeros((4, 4))}, (2, 2))
    assert "rho does not lie on netCDF dimensions" in refused(parts, tmp_path / "out.nc", USAGE, "--format", "cdf5")


@pytest.mark.parametrize("flags", [[], ["--format", "netcdf4"]])
@pytest.mark.parametrize("source", [CDF1, "NETCDF4"])
def test_attributes_of_every_kind_come_through(source, flags, tmp_path):
    attributes = {"text": "Grüße", "empty": "", "none": np.int32([]), "bytes": np.int8([1, -2, 3]), "pi": np.pi}
    parts = write_columns(tmp_path, source, {"v": ("x", np.zeros(3))}, **attributes)
    merge(parts, tmp_path / "out.nc", *(flags or ["--format", "cdf1"]))
    assert contents(tmp_path / "out.nc")[0]["attributes"] == contents(parts[0])[0]["attributes"][1:]


@pytest.mark.parametrize(("form", "side", "grown"), [(CDF1, 17_000, "CDF-2"), (CDF2, 24_000, "CDF-5")])
def test_data_that_outgrows_its_format_takes_the_next(form, side, grown, tmp_path):
    parts = [tmp_path / f"out.nc.{rank:04}" for rank in range(4)]
    for rank, path in enumerate(parts):
        # Without fill, the parts are sparse files.
        with netCDF4.Dataset(path, "w", format=form) as part:
            part.set_fill_off()
            part.NumFilesInSet = np.int32(4)
            for name, length in ("y", side), ("x", side // 4):
                part.createDimension(name, length)
            for name in "x", "large", "last":
                part.createVariable(name, "f8", ("y", "x") if name == "large" else ("x",))
            part["x"].domain_decomposition = np.int32([1, side, rank * side // 4 + 1, (rank + 1) * side // 4])
    assert f"written as {grown}" in run("inspect", *parts).stdout
    asked = "cdf1" if form == CDF1 else "cdf2"
    assert "large takes" in refused(parts, tmp_path / "out.nc", USAGE, "--format", asked)


def test_what_no_classic_version_holds_becomes_netcdf4(tmp_path):
    tiles = fms(tmp_path / "run", form=CDF2, ranks=(1, 2))
    notes = merge(tiles.parts, tmp_path / "out.nc", "--per-rank", "temp")["notes"]
    assert any("written as netCDF-4" in note and "temp" in note for note in notes)
    assert_same(contents(tmp_path / "out.nc")[1]["temp"][1], contents(tiles.parts[1])[1]["temp"])
    run("verify", tmp_path / "out.nc", *tiles.parts)


def test_classic_versions_may_mix_but_not_with_netcdf4(tmp_path):
    tiles, output = fms(tmp_path / "run", form=CDF1), tmp_path / "ocean_0.nc"
    fms(tmp_path / "cdf2", form=CDF2).parts[1].rename(tiles.parts[1])
    merge(tiles.parts, output)
    assert format_of(output) == CDF2
    assert_same_netcdf(output, tiles.whole)
    fms(tmp_path / "nc4").parts[2].rename(tiles.parts[2])
    message = refused([tmp_path / "run"], tmp_path / "out.nc", INCONSISTENT)
    assert "file format" in message and tiles.parts[2].name in message


@pytest.mark.parametrize("flags", [[], ["--memory", "1MiB", "--threads", "3"], ["--through-libhdf5"]])
@pytest.mark.parametrize(
    "shapes",
    [
        {"lone": ("tx", (7, 9), "i2")},
        {"a": ("tx", (0, 9), "f4"), "b": ("tx", (0, 9), "i1")},
        {"a": ("tx", (9000, 9), "i1"), "b": ("tx", (9000, 9), "f8"), "c": ("tx", (9000, 9), "i2")},
        {f"v{n}": ("tyx", (3, 41, 123), ["i1", "f8", "i2"][n % 3]) for n in range(30)},
        {"a": ("tx", (2, 999), "i1"), "b": ("tyx", (2, 1201, 999), "i1"), "c": ("yx", (1201, 999), "i2")},
    ],
    ids=["unpadded", "no records", "many records", "many variables", "large slabs"],
)
def test_the_data_is_byte_for_byte_what_libnetcdf_writes(shapes, flags, tmp_path):
    random = np.random.default_rng(0)
    arrays = {name: (on, random.integers(1, 99, shape).astype(dtype)) for name, (on, shape, dtype) in shapes.items()}
    (tmp_path / "whole").mkdir()
    whole = write_columns(tmp_path / "whole", CDF2, arrays, ranks=1)[0].read_bytes()
    merge(write_columns(tmp_path, CDF2, arrays), tmp_path / "out.nc", *flags)
    assert_holds(tmp_path / "out.nc", arrays)
    size = sum(array.nbytes for _, array in arrays.values())
    merged = (tmp_path / "out.nc").read_bytes()
    assert merged[len(merged) - size :] == whole[len(whole) - size :]


def test_parts_that_scipy_wrote(tmp_path):
    whole = np.arange(45, dtype="i2").reshape(5, 9)
    for rank in range(3):
        with netcdf_file(tmp_path / f"out.nc.{rank:04}", "w", version=2) as part:
            part.NumFilesInSet = 3
            part.createDimension("t", None)
            part.createDimension("x", 3)
            x = part.createVariable("x", "f4", ("x",))
            x[:], x.domain_decomposition = rank, np.int32([1, 9, 3 * rank + 1, 3 * rank + 3])
            part.createVariable("flag", "i2", ("t", "x"))[:] = whole[:, 3 * rank : 3 * rank + 3]
    run("merge", tmp_path, "--verify")
    with netcdf_file(tmp_path / "out.nc", mmap=False) as merged:
        assert np.array_equal(merged.variables["flag"].data, whole)


@pytest.mark.parametrize("flags", [[], ["--memory", "1MiB"], ["--format", "netcdf4"]])
def test_records_that_are_placed_by_id(flags, tmp_path):
    ids = np.random.default_rng(0).permutation(90_000).astype("i4")
    parts = [tmp_path / f"out.nc.{rank}" for rank in range(3)]
    for rank, path in enumerate(parts):
        with netCDF4.Dataset(path, "w", format=CDF2) as part:
            part.setncatts({"rank": rank, "nranks": 3, "global_ids": "id"})
            part.createDimension("n", None)
            part.createVariable("id", "i4", ("n",))[:] = ids[rank::3]
            part.createVariable("mass", "f8", ("n",))[:] = ids[rank::3] / 2
    merge(parts, tmp_path / "out.nc", *flags)
    assert_same(contents(tmp_path / "out.nc")[1]["mass"], np.arange(90_000) / 2)


@every_version
def test_a_streamed_part_has_the_records_that_its_length_gives(form, tmp_path):
    tiles, output = fms(tmp_path / "run", form=form), tmp_path / "ocean_0.nc"
    overwrite(tiles.parts[1], 4, b"\xff" * (8 if form == CDF5 else 4))
    merge(tiles.parts, output)
    assert_same_netcdf(output, tiles.whole)
    os.truncate(tiles.parts[1], tiles.parts[1].stat().st_size - 8)
    assert "cut short" in refused(tiles.parts, tmp_path / "out.nc", INCOMPLETE)


def test_records_that_the_header_does_not_count_are_not_deleted(tmp_path):
    parts = fms(tmp_path / "run", form=CDF2).parts
    for part in parts:
        overwrite(part, 4, struct.pack(">i", 1))
    message = refused(parts, tmp_path / "out.nc", INCOMPLETE, "--delete-inputs", "--finished")
    assert "1 record more than its header counts" in message
    assert "more than its header counts" in merge(parts, tmp_path / "out.nc")["warnings"][0]


def test_zeros_after_the_last_record_are_not_records(tmp_path):
    parts = fms(tmp_path / "run", form=CDF2).parts
    os.truncate(parts[0], 8192)
    run("merge", tmp_path / "run", "--delete-inputs", "--finished")
    assert not any(part.exists() for part in parts)


@every_version
@pytest.mark.parametrize("kept", [4, 100, -1])
def test_a_truncated_part_is_refused_by_name(form, kept, tmp_path):
    parts = fms(tmp_path / "run", form=form, ranks=(1, 2)).parts
    os.truncate(parts[1], kept % parts[1].stat().st_size)
    for message in refused(parts, tmp_path / "out.nc", INCOMPLETE), run("merge", tmp_path / "run", code=3).stderr:
        assert parts[1].name in message and "cut short" in message


@pytest.mark.parametrize(
    ("after", "skip", "number"),
    [(b"CDF\x02", 8, 2**31 - 16), (b"CDF\x02", 12, 2**31 - 16), (b"title", 7, 2**31 - 16), (b"xt", 2, 5)],
    ids=["dimensions", "name", "attribute", "length"],
)
def test_a_wrong_length_in_a_large_part_costs_no_memory(after, skip, number, tmp_path):
    parts = fms(tmp_path / "run", form=CDF2, ranks=(1, 2)).parts
    overwrite(parts[1], parts[1].read_bytes().index(after) + len(after) + skip, struct.pack(">i", number))
    os.truncate(parts[1], 3 << 30)

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))

    message = refused(parts, tmp_path / "out.nc", INCOMPLETE, preexec_fn=limit)
    assert parts[1].name in message and "damaged" in message


def test_a_long_attribute_is_not_taken_for_damage(tmp_path):
    parts = write_columns(tmp_path, CDF1, {"v": ("x", np.zeros(3))}, table=np.arange(300_000.0))
    merge(parts, tmp_path / "out.nc")
    with netCDF4.Dataset(tmp_path / "out.nc") as merged:
        assert_same(merged.table, np.arange(300_000.0))


@pytest.mark.parametrize("flags", [[], ["--compress", "gzip"]])
def test_a_growing_set_is_merged_again_and_deleted_only_when_finished(flags, tmp_path):
    tiles, output = fms(tmp_path / "run", form=CDF2), tmp_path / "run/ocean_0.nc"
    run("merge", tmp_path / "run", "--delete-inputs", *flags)
    add_record([*tiles.parts, tiles.whole])
    assert merge(tiles.parts, output, *flags)["status"] == "merged"
    run("merge", tmp_path / "run", "--delete-inputs", "--finished", *flags)
    assert not any(part.exists() for part in tiles.parts)
    assert_same_netcdf(output, tiles.whole)
    fms(tmp_path / "run", form=CDF2, records=1)
    assert "only copy" in run("merge", tmp_path / "run", "--force", *flags, code=OUTPUT).stderr


def test_verify_finds_a_value_an_attribute_and_a_cut(tmp_path):
    parts, output = fms(tmp_path / "run", form=CDF2).parts, tmp_path / "out.nc"

    def set_value():
        with change(output) as merged:
            merged["temp"][1, 2, 7, 11] = -5

    def set_attribute():
        with change(output) as merged:
            merged["temp"].units = "C"

    def cut():
        os.truncate(output, output.stat().st_size - 4)

    for spoil, named in (set_value, "/temp[1, 2, 7, 11] is -5.0"), (set_attribute, "/temp@units"), (cut, "cut short"):
        merge(parts, output, "--force")
        spoil()
        assert named in run("verify", output, *parts, code=MISMATCH).stderr
    assert "cut short" in refused(parts, output, OUTPUT)
    merge(parts, output, "--force")
    ncdump(output)


def test_inspect_shows_the_parts_and_the_provenance(tmp_path):
    parts = fms(tmp_path / "run", form=CDF2).parts
    datasets = json.loads(run("inspect", tmp_path / "run", "--json").stdout)["sets"][0]["datasets"]
    assert {dataset["route"] for dataset in datasets} == {"direct"}
    merge(parts, tmp_path / "out.nc")
    assert (
        json.loads(run("inspect", tmp_path / "out.nc", "--json").stdout)["sets"][0]["provenance"]["convention"] == "fms"
    )


@every_version
def test_python_opens_classic_parts_as_it_opens_netcdf4(form, tmp_path):
    tiles, copies = nemo(tmp_path / "run", form=form, halo=1), nemo(tmp_path / "nc4", halo=1)
    with h5stitch.open(tiles.parts) as classic, h5stitch.open(copies.parts) as netcdf4:
        assert set(classic) == set(netcdf4)
        assert_same(classic["temp"][1:, ::2, 1:7, ::3], contents(tiles.whole)[1]["temp"][1:, ::2, 1:7, ::3])
        for name in "units", "_FillValue":
            assert_same(classic["temp"].attrs[name], netcdf4["temp"].attrs[name])
    h5stitch.merge(tiles.parts, tmp_path / tiles.whole.name, format="cdf5", verify=True)
    assert format_of(tmp_path / tiles.whole.name) == CDF5


@pytest.mark.parametrize("flags", [[], ["--compress", "gzip:1"]])
def test_mpi_ranks_share_one_file(flags, tmp_path):
    random = np.random.default_rng(0)
    arrays = {name: ("tyx", random.integers(1, 99, (3, 1201, 999)).astype(name)) for name in ("i1", "i2")}
    merge(write_columns(tmp_path, CDF2, arrays), tmp_path / "out.nc", *flags, command=mpirun(3))
    assert_holds(tmp_path / "out.nc", arrays)
