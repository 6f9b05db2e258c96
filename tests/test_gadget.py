"""AREPO on real output; Gadget-4 and SWIFT on parts written as those codes write them."""

import h5py
import numpy as np
import pytest
from damage import check_damage_is_refused
from support import INCOMPLETE, INCONSISTENT, OUTPUT, TESTDATA, assert_same, merge, read, refused, run, snapshot
from whole_runs import assert_same_file, attributes, copy_sample, edit, merge_in_place


@pytest.fixture
def parts(tmp_path):
    return sorted(copy_sample("arepo", tmp_path / "output/snapdir_000").iterdir())


def test_an_arepo_run(tmp_path, parts):
    merge_in_place(tmp_path / "output", ["snapdir_000/snap_000.hdf5"])
    out, columns = tmp_path / "output/snapdir_000/snap_000.hdf5", {}
    for path in sorted((TESTDATA / "arepo").iterdir()):
        with h5py.File(path) as part:
            for column in (column for name in part if name.startswith("PartType") for column in part[name].values()):
                columns.setdefault(column.name, []).append(column[()])
    assert len(columns["/PartType4/Coordinates"]) == 2
    for name, pieces in columns.items():
        assert_same(read(out, name), np.concatenate(pieces))
    header = attributes(TESTDATA / "arepo/snap_000.0.hdf5", "Header")
    assert attributes(out, "Header") == header | {"NumFilesPerSnapshot": 1, "NumPart_ThisFile": header["NumPart_Total"]}


def test_damaged_arepo_sets(tmp_path, parts):
    strangers = sorted(copy_sample("arepo", tmp_path / "later").iterdir())
    for stranger in strangers:
        edit(stranger, "Header", Time=0.5)
    assert "Time" in check_damage_is_refused(parts, strangers, tmp_path)["step"]


def test_columns_cannot_slip(tmp_path, parts):
    with h5py.File(parts[1], "r+") as file:
        ids = file.pop("PartType1/ParticleIDs")[()]
    assert "ParticleIDs is missing" in refused(parts, tmp_path / "no.h5", INCOMPLETE)
    with h5py.File(parts[1], "r+") as file:
        file["PartType1/ParticleIDs"] = ids[1:]
    assert "NumPart_ThisFile" in refused(parts, tmp_path / "no.h5", INCONSISTENT)


@pytest.mark.parametrize(
    "totals",
    [
        {"NumPart_Total": np.uint64([0, 4_500_000_000])},
        {"NumPart_Total": np.uint32([0, 4_500_000_000 - 2**32]), "NumPart_Total_HighWord": np.uint32([0, 1])},
    ],
)
def test_more_particles_than_32_bits_count(tmp_path, totals):
    paths = [tmp_path / f"snap.{rank}.hdf5" for rank in range(3)]
    for path in paths:
        with h5py.File(path, "w") as file:
            header = file.create_group("Header").attrs
            header.update(totals, NumFilesPerSnapshot=3, NumPart_ThisFile=np.int32([0, 1_500_000_000]))
            file.create_dataset("PartType1/Masses", (1_500_000_000,), "u1", chunks=(50_000_000,), compression="gzip")
    merge(paths, tmp_path / "out.h5", "--exclude", "Masses")
    assert attributes(tmp_path / "out.h5", "Header")["NumPart_ThisFile"] == [0, 4_500_000_000]
    edit(paths[1], "Header", NumPart_ThisFile=np.int32([0, 1_499_999_999]))
    assert "4499999999 of the 4500000000" in refused(paths, tmp_path / "no.h5", INCOMPLETE, "--exclude", "Masses")


# The file and the number of gas particles of each top-level cell.
OWNERS, COUNTS = np.int32([2, 0, 1, 0, 2, 3]), np.int64([3, 4, 0, 2, 5, 1])
IDS = [100 * cell + np.arange(count, dtype="u8") for cell, count in enumerate(COUNTS)]


def write_swift_file(path, time, rank):
    """A part or, without a rank, the virtual file. Dark matter is counted, but none of its fields is selected."""
    is_virtual = rank is None
    pieces = [np.concatenate([IDS[cell] for cell in np.flatnonzero(owner == OWNERS)]) for owner in range(4)]
    ids = np.concatenate(pieces) if is_virtual else pieces[rank]
    offsets = np.zeros_like(COUNTS)
    for cells in [np.argsort(OWNERS, kind="stable")] if is_virtual else [owner == OWNERS for owner in range(4)]:
        offsets[cells] = np.cumsum(COUNTS[cells]) - COUNTS[cells]
    with h5py.File(path, "w", libver=("v108", "v110")) as file:
        header = file.create_group("Header").attrs
        header.update(Time=[time], NumPart_ThisFile=[len(ids), 0], SelectOutput=np.bytes_("Gas"))
        header.update(NumPart_Total=np.uint32([15, 8]), NumPart_Total_HighWord=np.uint32([0, 0]))
        numbers = {"NumFilesPerSnapshot": 1 if is_virtual else 4, "ThisFile": rank or 0, "Virtual": is_virtual}
        header.update({name: np.int32([value]) for name, value in numbers.items()})
        for name, table in {"Files": OWNERS * (not is_virtual), "Counts": COUNTS, "OffsetsInFile": offsets}.items():
            file.create_dataset(f"Cells/{name}/PartType0", data=table, fletcher32=True, shuffle=True, compression=4)
        gas = file.create_group("PartType0")
        gas.attrs.update(NumberOfParticles=[len(ids)], TotalNumberOfParticles=[15])
        file["GasParticles"] = h5py.SoftLink("/PartType0")
        columns = {"ParticleIDs": ({"fletcher32": True}, ids), "Masses": ({"scaleoffset": 2}, np.float32(ids / 4))}
        for name, (filters, values) in columns.items():
            if is_virtual:
                layout, start = h5py.VirtualLayout(values.shape, values.dtype), 0
                for owner, piece in enumerate(pieces):
                    source = h5py.VirtualSource(f"{path.stem}.{owner}.hdf5", f"PartType0/{name}", piece.shape)
                    layout[start : start + len(piece)] = source
                    start += len(piece)
                gas.create_virtual_dataset(name, layout)
            else:
                gas.create_dataset(name, data=values, **(filters if len(values) else {}))
    return path


def write_swift(folder, number):
    name = f"eagle_{number:04}"
    (folder / name).mkdir(parents=True)
    virtual = write_swift_file(folder / name / f"{name}.hdf5", number / 8, None)
    return [write_swift_file(folder / name / f"{name}.{rank}.hdf5", number / 8, rank) for rank in range(4)], virtual


def cell_contents(path):
    ids, offsets, counts = (
        read(path, name)
        for name in ["GasParticles/ParticleIDs", "Cells/OffsetsInFile/PartType0", "Cells/Counts/PartType0"]
    )
    return [ids[offset : offset + count].tolist() for offset, count in zip(offsets, counts)]


def test_a_swift_run_replaces_its_virtual_files(tmp_path):
    write_swift(tmp_path / "run", 0)
    write_swift(tmp_path / "run", 1)[1].unlink()
    merge_in_place(tmp_path / "run", ["eagle_0000/eagle_0000.hdf5", "eagle_0001/eagle_0001.hdf5"])
    for number in (0, 1):
        _, virtual = write_swift(tmp_path / "again", number)
        out = tmp_path / "run" / virtual.relative_to(tmp_path / "again")
        assert_same_file(out, virtual, ignore=["Virtual"])
        assert attributes(out, "Header")["Virtual"] == [0]
        assert cell_contents(out) == [ids.tolist() for ids in IDS]


def test_a_glob_may_match_the_virtual_file(tmp_path):
    _, virtual = write_swift(tmp_path, 0)
    merge([virtual.parent / "*.hdf5"], tmp_path / "out.h5")
    assert_same_file(tmp_path / "out.h5", virtual, ignore=["Virtual"])


def test_a_real_file_in_the_virtual_files_place_is_kept(tmp_path):
    parts, virtual = write_swift(tmp_path / "run", 0)
    with h5py.File(virtual, "w") as file:
        file["analysis"] = [1, 2, 3]
    before = snapshot(tmp_path)
    run("merge", tmp_path / "run", code=OUTPUT)
    assert snapshot(tmp_path) == before
    run("merge", *parts, "-o", tmp_path / "out.h5", "--delete-inputs")
    assert read(virtual, "analysis").tolist() == [1, 2, 3]


def test_damaged_swift_sets(tmp_path):
    (parts, _), (strangers, _) = (write_swift(tmp_path / "run", number) for number in (0, 1))
    check_damage_is_refused(parts, strangers, tmp_path)
    merge(parts[1:], tmp_path / "holed.h5", "--allow-missing")
    assert cell_contents(tmp_path / "holed.h5") == [ids.tolist() if owner else [] for ids, owner in zip(IDS, OWNERS)]
    with h5py.File(parts[2], "r+") as file:
        file["Cells/OffsetsInFile/PartType0"][0] = 1
    assert "OffsetsInFile" in refused(parts, tmp_path / "no.h5", INCONSISTENT)


def test_include_keeps_the_header(tmp_path, parts):
    merge(parts, tmp_path / "out.h5", "--include", "PartType1")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert [name for name in merged if name.startswith("Part")] == ["PartType1"] and "Header" in merged
