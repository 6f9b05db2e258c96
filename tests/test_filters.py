"""Compressed chunks pass through where they line up, and are coded anew where they do not."""

import subprocess

import h5py
import hdf5plugin
import numpy as np
import pytest
from support import (
    INCOMPLETE,
    USAGE,
    assert_no_h5diff,
    assert_same,
    merge,
    placed,
    read,
    refused,
    tool,
    write_blocks,
    write_parts,
)

WHOLE = np.cumsum(np.random.default_rng(0).integers(0, 3, (48, 40)), axis=1).astype("<i4")
ALIGNED, UNEVEN = [2, 2], [5, 3]
CODECS = {
    "deflate": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "scale-offset": {"scaleoffset": 0},
    "lzf": {"compression": "lzf"},
    "zstd": hdf5plugin.Zstd(),
    **{f"blosc {name}": hdf5plugin.Blosc(name) for name in ["blosclz", "lz4", "zlib", "zstd"]},
}


def filters_of(path):
    with h5py.File(path) as file:
        properties = file["x"].id.get_create_plist()
        return [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]


def stored_chunk(path, start):
    with h5py.File(path) as file:
        return file["x"].id.read_direct_chunk(start)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("ranks", [ALIGNED, UNEVEN])
def test_the_output_keeps_the_filters(tmp_path, codec, ranks):
    parts, output = write_blocks(tmp_path, {"x": WHOLE}, ranks, chunks=(8, 10), **CODECS[codec]), tmp_path / "out.h5"
    assert merge(parts, output)["raw_chunks"] == (24 if ranks == ALIGNED else 1)
    assert filters_of(output) == filters_of(parts[0])
    assert_same(read(output, "x"), WHOLE)


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "<f4", ">i8"])
@pytest.mark.parametrize("mean", [0, 300])
def test_h5diff_reads_our_deflate_streams_which_are_as_small_as_zlib_s(tmp_path, dtype, mean):
    noisy = ((np.random.default_rng(0).normal(mean + 1, 1, (200, 150)) - 1) * 2**20).astype(dtype)
    merge(write_blocks(tmp_path, {"x": noisy}, UNEVEN), tmp_path / "out.h5", "--compress", "deflate")
    with h5py.File(tmp_path / "whole.h5", "w") as whole, h5py.File(tmp_path / "out.h5") as merged:
        peer = whole.create_dataset("x", data=noisy, chunks=merged["x"].chunks, compression="gzip", shuffle=True)
        assert merged["x"].id.get_storage_size() <= 1.03 * peer.id.get_storage_size()
    assert_no_h5diff(tmp_path / "whole.h5", tmp_path / "out.h5", "/x")


@pytest.mark.parametrize("cut", [16, 13])
def test_n_bit(tmp_path, cut):
    narrow, properties = h5py.h5t.STD_I32LE.copy(), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    narrow.set_precision(17)
    properties.set_chunk((8, 10))
    properties.set_filter(h5py.h5z.FILTER_NBIT)

    def write(file, rank):
        piece = np.split(WHOLE, [cut])[rank]
        h5py.h5d.create(file.id, b"x", narrow, h5py.h5s.create_simple(piece.shape), properties)
        placed(file["x"], rank * cut, 0)[...] = piece

    merge(write_parts(tmp_path, 2, write), tmp_path / "out.h5")
    assert filters_of(tmp_path / "out.h5") == [h5py.h5z.FILTER_NBIT]
    assert_same(read(tmp_path / "out.h5", "x"), WHOLE)


@pytest.mark.parametrize("ranks", [ALIGNED, UNEVEN])
def test_a_lossy_filter_never_runs_twice(tmp_path, ranks):
    values = np.random.default_rng(0).normal(size=WHOLE.shape)
    parts = write_blocks(tmp_path, {"x": values}, ranks, chunks=(8, 10), scaleoffset=2)
    merge(parts, tmp_path / "out.h5")
    pieces = [read(part, "x") for part in parts]
    assert_same(
        read(tmp_path / "out.h5", "x"), np.block([pieces[at:][: ranks[1]] for at in range(0, len(parts), ranks[1])])
    )
    assert (h5py.h5z.FILTER_SCALEOFFSET in filters_of(tmp_path / "out.h5")) == (ranks == ALIGNED)


@pytest.mark.parametrize(("name", "storage"), [("bzip2", hdf5plugin.BZip2()), ("szip", {"compression": "szip"})])
def test_a_filter_without_a_codec_passes_if_it_lines_up_and_is_named_if_not(tmp_path, name, storage):
    parts = write_blocks(tmp_path / "aligned", {"x": WHOLE}, ALIGNED, chunks=(8, 10), **storage)
    merge(parts, tmp_path / "out.h5")
    assert_same(read(tmp_path / "out.h5", "x"), WHOLE)
    parts = write_blocks(tmp_path / "uneven", {"x": WHOLE}, UNEVEN, chunks=(8, 10), **storage)
    assert f"/x uses {name}" in refused(parts, tmp_path / "refused.h5", INCOMPLETE, "--dry-run")


def test_a_mandatory_filter_without_a_codec_passes_too(tmp_path):
    def write(file, rank):
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_chunk((8, 10))
        properties.set_filter(hdf5plugin.BZIP2_ID, h5py.h5z.FLAG_MANDATORY, (9,))
        h5py.h5d.create(file.id, b"x", h5py.h5t.STD_I32LE, h5py.h5s.create_simple((24, 40)), properties)
        placed(file["x"], 24 * rank, 0)[...] = WHOLE[24 * rank :][:24]

    merge(write_parts(tmp_path, 2, write), tmp_path / "out.h5")
    assert_same(read(tmp_path / "out.h5", "x"), WHOLE)


def test_a_private_filter_keeps_its_many_parameters_and_each_chunk_its_mask(tmp_path):
    private = {"compression": 300, "compression_opts": tuple(range(40)), "allow_unknown_filter": True}

    def write(file, rank):
        dataset = placed(file.create_dataset("x", (8,), "u1", chunks=(4,), **private), 8 * rank)
        dataset.id.write_direct_chunk((0,), b"secret%d" % rank)
        dataset.id.write_direct_chunk((4,), b"bare", filter_mask=1)

    merge(write_parts(tmp_path, 2, write), tmp_path / "out.h5")
    assert [stored_chunk(tmp_path / "out.h5", (at,)) for at in [8, 12]] == [(0, b"secret1"), (1, b"bare")]
    header = subprocess.run([tool("h5dump"), "-pH", tmp_path / "out.h5"], capture_output=True, text=True, check=True)
    assert "FILTER_ID 300" in header.stdout
    assert np.arange(40, dtype="<u4").tobytes() in (tmp_path / "out.h5").read_bytes()


def test_a_padded_chunk_passes_only_at_the_global_edge(tmp_path):
    def write(file, rank):
        piece = np.split(WHOLE[:, 0], [20, 24, 44])[rank]
        dataset = file.create_dataset("x", data=piece, chunks=(8,), maxshape=(None,), compression="gzip")
        placed(dataset, [0, 20, 24][rank])

    parts = write_parts(tmp_path, 3, write)
    assert merge(parts, tmp_path / "out.h5")["raw_chunks"] == 5
    assert stored_chunk(tmp_path / "out.h5", (40,)) == stored_chunk(parts[2], (16,))
    assert_same(read(tmp_path / "out.h5", "x"), WHOLE[:44, 0])


@pytest.mark.parametrize(
    ("ranks", "storage"),
    [(UNEVEN, {"compression": "gzip"}), (ALIGNED, {"compression": "gzip"}), (ALIGNED, {"fletcher32": True})],
)
def test_a_corrupt_chunk_names_its_file_and_dataset(tmp_path, ranks, storage):
    parts = write_blocks(tmp_path, {"x": WHOLE}, ranks, chunks=(8, 10), **storage)
    mask, chunk = stored_chunk(parts[3], (0, 0))
    with h5py.File(parts[3], "r+") as part:
        part["x"].id.write_direct_chunk((0, 0), chunk[:20] + bytes([chunk[20] ^ 4]) + chunk[21:], mask)
    message = refused(parts, tmp_path / "out.h5", INCOMPLETE, "--verify")
    assert "dump.h5.3" in message and "/x" in message and "corrupt" in message


@pytest.mark.parametrize(
    ("flags", "compression", "chunks"),
    [
        (["--compress", "none"], None, (8, 10)),
        (["--compress", "deflate:9"], 9, (8, 10)),
        (["--chunks", "16,7"], 1, (16, 7)),
    ],
)
def test_flags_choose_filters_and_chunks(tmp_path, flags, compression, chunks):
    parts = write_blocks(tmp_path, {"x": WHOLE}, ALIGNED, chunks=(8, 10), compression=1)
    merge(parts, tmp_path / "out.h5", *flags)
    with h5py.File(tmp_path / "out.h5") as merged:
        assert (merged["x"].compression_opts, merged["x"].chunks) == (compression, chunks)
        assert_same(merged["x"][()], WHOLE)


@pytest.mark.parametrize("flags", [["--compress", "deflate:10"], ["--chunks", "0,4"], ["--include", "absent"]])
def test_senseless_output_flags_are_refused(tmp_path, flags):
    assert flags[0] in refused(write_blocks(tmp_path, {"x": WHOLE}, ALIGNED), tmp_path / "out.h5", USAGE, *flags)


def test_tiny_chunks_are_joined_in_a_large_output(tmp_path):
    large = np.arange(512 * 512, dtype="f8").reshape(512, 512)
    parts = write_blocks(tmp_path, {"x": large}, ALIGNED, chunks=(16, 16), compression="gzip")
    merge(parts, tmp_path / "auto.h5")
    merge(parts, tmp_path / "keep.h5", "--chunks", "keep")
    with h5py.File(tmp_path / "auto.h5") as auto, h5py.File(tmp_path / "keep.h5") as keep:
        assert np.prod(auto["x"].chunks) * 8 >= 256 << 10
        assert keep["x"].chunks == (16, 16)
        assert_same(auto["x"][()], large)


def test_verifying_decodes_a_copied_chunk_that_only_libhdf5_can(tmp_path):
    storage = {"chunks": (32,), "scaleoffset": 0, "compression": "gzip"}
    parts = write_blocks(tmp_path, {"x": np.arange(128) * 7}, [2], **storage)
    with h5py.File(parts[1]) as part:
        offset = part["x"].id.get_chunk_info(1).byte_offset
    with open(parts[1], "r+b") as part:
        part.seek(offset + 4)
        part.write(b"\xff" * 12)
    assert "dump.h5.1" in refused(parts, tmp_path / "out.h5", INCOMPLETE, "--delete-inputs")


def overwrite_chunk(path, damage):
    with h5py.File(path) as part:
        chunk = part["x"].id.get_chunk_info(1)
    contents = bytearray(path.read_bytes())
    span = slice(chunk.byte_offset, chunk.byte_offset + chunk.size)
    contents[span] = damage(contents[span])
    path.write_bytes(contents)


@pytest.mark.parametrize("storage", [*CODECS.values(), {"compression": "gzip"}, {"compression": "szip"}])
def test_a_zeroed_chunk_is_refused_although_it_lines_up(tmp_path, storage):
    parts = write_blocks(tmp_path, {"x": WHOLE}, ALIGNED, chunks=(8, 10), **storage)
    overwrite_chunk(parts[3], lambda chunk: bytes(len(chunk)))
    assert "dump.h5.3: /x: the chunk at [0, 10] is corrupt" in refused(parts, tmp_path / "out.h5", INCOMPLETE)


def test_a_zeroed_chunk_is_refused_although_libhdf5_decodes_it(tmp_path):
    parts = write_blocks(tmp_path, {"x": WHOLE}, UNEVEN, chunks=(8, 10), scaleoffset=0)
    overwrite_chunk(parts[4], lambda chunk: bytes(len(chunk)))
    assert "dump.h5.4" in refused(parts, tmp_path / "out.h5", INCOMPLETE)


@pytest.mark.parametrize("lost", [slice(0, 512), slice(700, 1212), slice(-9, None)])
def test_a_partly_zeroed_deflate_stream_is_refused(tmp_path, lost):
    def damage(chunk):
        chunk[lost] = bytes(len(chunk[lost]))
        return chunk

    noise = np.random.default_rng(0).random(4000)
    parts = write_blocks(tmp_path, {"x": noise}, [2], chunks=(1000,), compression="gzip")
    overwrite_chunk(parts[1], damage)
    assert "dump.h5.1" in refused(parts, tmp_path / "out.h5", INCOMPLETE)


@pytest.mark.parametrize("storage", [*CODECS.values(), {"compression": 0}, {"fletcher32": True}, {"scaleoffset": 32}])
def test_chunks_of_real_zeros_are_copied_as_they_are(tmp_path, storage):
    parts = write_blocks(tmp_path, {"x": np.zeros(1 << 19, "i4")}, [2], chunks=(1 << 18,), **storage)
    assert merge(parts, tmp_path / "out.h5")["raw_chunks"] == 2


@pytest.mark.parametrize("pipeline", ["fletcher32 shuffle", "fletcher32 lzf", "shuffle fletcher32 lzf"])
def test_a_checksum_is_checked_anywhere_in_the_pipeline(tmp_path, pipeline):
    def write(file, rank):
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_chunk((500,))
        for name in pipeline.split():
            properties.set_filter(getattr(h5py.h5z, f"FILTER_{name.upper()}"), h5py.h5z.FLAG_OPTIONAL)
        cells = np.tile(np.frombuffer(b"checksum" + bytes(range(1, 33)), "u2"), 50)
        placed(file.create_dataset("x", data=cells, dcpl=properties), 1000 * rank)

    parts = write_parts(tmp_path, 2, write)
    assert merge(parts, tmp_path / "sound.h5")["raw_chunks"] == 4
    overwrite_chunk(parts[1], lambda chunk: chunk.replace(b"c", b"C", 1))
    assert "checksum is wrong" in refused(parts, tmp_path / "out.h5", INCOMPLETE)


def test_scale_offset_chunks_keep_their_own_fill_value(tmp_path):
    def write(file, rank):
        dataset = file.create_dataset("x", (16,), "i4", chunks=(8,), scaleoffset=0, fillvalue=-2 if rank else -1)
        placed(dataset, 16 * rank)[:5] = range(5)

    parts = write_parts(tmp_path, 3, write)
    merge(parts, tmp_path / "out.h5")
    assert_same(read(tmp_path / "out.h5", "x"), np.concatenate([read(part, "x") for part in parts]))
