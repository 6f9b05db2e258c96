"""Every datatype and dataspace comes out as it went in, in datasets and in attributes."""

import subprocess

import h5py
import numpy as np
import pytest
from support import (
    INCOMPLETE,
    INCONSISTENT,
    assert_no_h5diff,
    assert_same,
    merge,
    placed,
    read,
    refused,
    tool,
    write_parts,
)

TEXT = h5py.string_dtype()
PADDED = np.dtype({"names": ["flag", "x"], "formats": ["u1", ">f8"], "offsets": [0, 8], "itemsize": 24})


def ragged(*rows):
    values = np.empty(len(rows), h5py.vlen_dtype("f4"))
    values[:] = [np.array(row, "f4") for row in rows]
    return values


SAMPLES = {
    "nan payloads": np.array([0x7FF0000000000001, 0xFFF8000000000ABC, 1 << 63, 1], "u8").view("f8"),
    "big-endian": np.array([1, -2, 3, 1 << 40], ">i8"),
    "half": np.array([0.5, -1, 65504, 6e-8], "f2"),
    "long double": np.array([1, 2, 3, 4], np.longdouble) / 3,
    "complex": np.array([1j, 2, 3 + 4j, -1], "c16"),
    "bool": np.array([True, False, False, True]),
    "enum": np.array([0, 7, 7, 0], h5py.enum_dtype({"gas": 0, "star": 7}, ">i2")),
    "opaque": np.frombuffer(bytes(range(20)), "V5"),
    "fixed text": np.array([b"a", b"", b"four", b"b\0c"], "S4"),
    "variable text": np.array([b"a", b"", "Ångström".encode(), b"x" * 70_000], TEXT),
    "sequence": ragged([1], [], [2, 3], range(1000)),
    "padded compound": np.array([(1, 0.5), (2, 1.5), (3, 2.5), (4, 3.5)], PADDED),
    "array member": np.array([([[n, 1], [2, 3]],) for n in range(4)], [("m", "i4", (2, 2))]),
    "text in a compound": np.array([(n, (b"y" * n,)) for n in range(4)], [("n", "i4"), ("in", [("name", TEXT)])]),
}


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_type_is_kept(tmp_path, kind, libver):
    values = SAMPLES[kind]

    def write(file, rank):
        placed(file.create_dataset("x", data=values[2 * rank :][:2]), 2 * rank).attrs["sample"] = values

    merge(write_parts(tmp_path, 2, write, libver=libver), tmp_path / "out.h5")
    with h5py.File(tmp_path / "whole.h5", "w") as whole, h5py.File(tmp_path / "out.h5") as merged:
        whole.create_dataset("x", data=values).attrs["sample"] = values
        assert merged["x"].id.get_type() == whole["x"].id.get_type()
        assert_same(merged["x"][()], whole["x"][()])
        assert_same(merged["x"].attrs["sample"], whole["x"].attrs["sample"])
    assert_no_h5diff(tmp_path / "whole.h5", tmp_path / "out.h5", "/x")


def low_level_types():
    narrow = h5py.h5t.STD_I32BE.copy()
    narrow.set_precision(13)
    narrow.set_offset(5)
    spaced = h5py.h5t.FORTRAN_S1.copy()
    spaced.set_size(6)
    tagged = h5py.h5t.create(h5py.h5t.OPAQUE, 3)
    tagged.set_tag(b"pixel")
    return {
        "13 bits": narrow,
        "bitfield": h5py.h5t.STD_B16BE,
        "space-padded": spaced,
        "tagged opaque": tagged,
        "array": h5py.h5t.array_create(h5py.h5t.IEEE_F32BE, (2, 3)),
        "native complex": h5py.h5t.COMPLEX_IEEE_F32BE,
    }


@pytest.mark.parametrize("kind", low_level_types())
def test_a_type_that_numpy_lacks_keeps_its_bytes(tmp_path, kind):
    datatype = low_level_types()[kind]
    raw = np.random.default_rng(1).integers(0, 256, (4, datatype.get_size()), "u1")

    def write(file, rank):
        dataset = h5py.h5d.create(file.id, b"x", datatype, h5py.h5s.create_simple((2,)))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, raw[2 * rank :][:2], datatype)
        placed(file["x"], 2 * rank)

    merge(write_parts(tmp_path, 2, write, libver="latest"), tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert merged["x"].id.get_type() == datatype
        held = np.zeros_like(raw)
        merged["x"].id.read(h5py.h5s.ALL, h5py.h5s.ALL, held, datatype)
    assert_same(held, raw)


def test_a_narrow_number_in_the_old_format(tmp_path):
    parts = write_parts(
        tmp_path, 2, lambda file, rank: placed(file.create_dataset("x", data=[rank], dtype=">u4"), rank)
    )
    # h5py refuses to write this, as libhdf5 1.10 does not, so the precision in the type's message is patched.
    message = bytes([0x10, 1, 0, 0, 4, 0, 0, 0, 0, 0])
    for part in parts:
        assert part.read_bytes().count(message + b"\x20") == 1
        part.write_bytes(part.read_bytes().replace(message + b"\x20", message + b"\x09"))
    merge(parts, tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert (merged["x"].id.get_type().get_precision(), merged["x"][()].tolist()) == (9, [0, 1])


def test_scalar_empty_and_null_spaces(tmp_path):
    spaces = {"scalar": np.float32(2.5), "text": "steady", "empty": np.zeros((0, 3), "i2"), "null": h5py.Empty("f8")}

    def write(file, rank):
        placed(file.create_dataset("x", data=[rank]), rank)
        file.update(spaces)
        file.attrs.update(spaces)

    merge(parts := write_parts(tmp_path, 2, write), tmp_path / "out.h5")
    with h5py.File(parts[0]) as part, h5py.File(tmp_path / "out.h5") as merged:
        for name in spaces:
            assert repr(merged[name][()]) == repr(part[name][()])
            assert repr(merged.attrs[name]) == repr(part.attrs[name])


def test_a_committed_type_stays_shared(tmp_path):
    def write(file, rank):
        file["types/point"] = np.dtype([("x", "f4"), ("y", "f4")])
        file["types/point"].attrs["unit"] = "m"
        dataset = placed(file.create_dataset("a", (1,), file["types/point"]), rank)
        dataset[0] = (rank, 1)
        dataset.attrs.create("origin", np.zeros((), dataset.dtype), dtype=file["types/point"])

    merge(write_parts(tmp_path, 2, write), tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert merged["a"][()].tolist() == [(0, 1), (1, 1)]
        assert merged["types/point"].attrs["unit"] == "m"
        for user in [merged["a"].id, merged["a"].attrs.get_id("origin")]:
            assert h5py.h5o.get_info(user.get_type()).addr == h5py.h5o.get_info(merged["types/point"].id).addr


def test_h5dump_1_10_reads_an_output_with_a_large_attribute_from_the_newest_format(tmp_path):
    def write(file, rank):
        values = np.array([(rank, 7)], [("a", "i4"), ("b", "i2")])
        dataset = file.create_dataset("x", data=values, maxshape=(None,), compression="gzip")
        placed(dataset, rank).attrs["table"] = np.arange(20_000.0)

    merge(write_parts(tmp_path, 2, write, libver="latest"), tmp_path / "out.h5")
    dumped = subprocess.run([tool("h5dump"), tmp_path / "out.h5"], capture_output=True, text=True, check=True)
    assert "19999" in dumped.stdout
    assert (tmp_path / "out.h5").read_bytes()[8] == 2, "the superblock of HDF5 1.8"
    assert read(tmp_path / "out.h5", "x").tolist() == [(0, 7), (1, 7)]


@pytest.mark.parametrize("other", ["<f4", ">f8", "<i8"])
def test_pieces_of_different_types_are_refused(tmp_path, other):
    parts = write_parts(
        tmp_path, 3, lambda f, rank: placed(f.create_dataset("x", (2,), other if rank == 2 else "<f8"), 2 * rank)
    )
    message = refused(parts, tmp_path / "out.h5", INCONSISTENT)
    assert "the type of /x is float64" in message and "dump.h5.2" in message


def test_committed_types_without_a_name_stay_shared_and_apart(tmp_path):
    def write(file, rank):
        for name in "ab":
            file["type"] = np.dtype([("x", "f4"), ("y", "f4")])
            dataset = placed(file.create_dataset(name, data=np.ones(1, file["type"].dtype), dtype=file["type"]), rank)
            file.attrs.create(name, dataset[0], dtype=file["type"])
            del file["type"]

    merge(write_parts(tmp_path, 2, write), tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        users = [merged["a"].id, merged.attrs.get_id("a"), merged["b"].id, merged.attrs.get_id("b")]
        addresses = [h5py.h5o.get_info(user.get_type()).addr for user in users]
        assert addresses[0] == addresses[1] != addresses[2] == addresses[3]
        assert list(merged) == ["a", "b"] and merged["b"][()].tolist() == [(1, 1)] * 2


def test_the_attributes_of_a_type_without_a_name_are_not_lost_in_silence(tmp_path):
    def write(file, rank):
        file["type"] = np.dtype("f4")
        file["type"].attrs["unit"] = "m"
        placed(file.create_dataset("x", data=[rank], dtype=file["type"]), rank)
        del file["type"]

    assert "/x: its committed type has" in refused(write_parts(tmp_path, 2, write), tmp_path / "out.h5", INCOMPLETE)
