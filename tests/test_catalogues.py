"""The catalogues, trees and light cones of Gadget-4, AREPO and SWIFT, on parts written as those codes write them."""

import h5py
import numpy as np
import pytest
from support import INCOMPLETE, INCONSISTENT, USAGE, assert_same, merge, read, refused, run
from whole_runs import attributes, edit

ROWS = [3, 0, 4]
COLUMN = np.arange(14.0).reshape(7, 2)

# The name of a part, the attribute that counts the files, and the count and the group of each table.
OUTPUTS = {
    "arepo": ("fof_subhalo_tab_007", "NumFiles", {"Ngroups": "Group", "Nsubgroups": "Subhalo", "Nids": "IDs"}),
    "gadget4": ("fof_subhalo_tab_007", "NumFiles", {"Ngroups": "Group", "Nsubhalos": "Subhalo", "Nids": None}),
    "descendants": ("subhalo_desc_007", "NumFiles", {"Nsubhalos": "Subhalo"}),
    "trees": ("trees", "NumFiles", {"Ntrees": "TreeTable", "Nhalos": "TreeHalos"}),
    "cone": ("conesnap_0007", "NumFiles", {"NumPart": "PartType0", "Npix": "HealPixHashTable"}),
    "swift": ("fof_output_0007", "NumFilesPerSnapshot", {"NumGroups": "Groups"}),
    "map": ("maps_007", "NumFiles", {"NpixLocal": "Maps"}),
}


def names(count):
    return (count, "NpixTotal") if count == "NpixLocal" else (f"{count}_ThisFile", f"{count}_Total")


def write(folder, kind):
    stem, files, tables = OUTPUTS[kind]
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{stem}.{rank}.hdf5" for rank in range(len(ROWS))]
    for rank, path in enumerate(paths):
        with h5py.File(path, "w") as part:
            header = part.create_group("Header").attrs
            header[files] = np.int32(len(ROWS))
            part["TreeTimes/Redshift"] = [2.0, 1.0, 0.0]
            for count, group in tables.items():
                header.update(zip(names(count), np.int32([ROWS[rank], sum(ROWS)])))
                if group and ROWS[rank]:
                    part[f"{group}/Column"] = COLUMN[sum(ROWS[:rank]) :][: ROWS[rank]]
    return paths


@pytest.mark.parametrize("kind", OUTPUTS)
def test_tables_are_joined_and_counts_summed(tmp_path, kind):
    stem, files, tables = OUTPUTS[kind]
    parts = write(tmp_path, kind)
    run("merge", tmp_path, "--delete-inputs")
    out = tmp_path / f"{stem}.hdf5"
    assert not any(part.exists() for part in parts)
    assert attributes(out, "Header") == {files: 1} | {name: 7 for count in tables for name in names(count)}
    assert_same(read(out, "TreeTimes/Redshift"), [2.0, 1.0, 0.0])
    for group in filter(None, tables.values()):
        assert_same(read(out, f"{group}/Column"), COLUMN)


@pytest.mark.parametrize("count", ["Ngroups", "Nsubhalos", "Nids"])
@pytest.mark.parametrize(("total", "code"), [(6, INCONSISTENT), (8, INCOMPLETE)])
def test_each_count_is_held_against_its_total(tmp_path, count, total, code):
    parts = write(tmp_path, "gadget4")
    for part in parts:
        edit(part, "Header", **{f"{count}_Total": total})
    assert str(total) in refused(parts, tmp_path / "out.hdf5", code)


def test_lost_parts_and_columns(tmp_path):
    parts, out = write(tmp_path, "arepo"), tmp_path / "out.hdf5"
    assert "rank 1 of 3" in refused(parts[::2], out, INCOMPLETE)
    with h5py.File(parts[2], "r+") as part:
        del part["Subhalo/Column"]
    assert "/Subhalo/Column is missing" in refused(parts, out, INCOMPLETE)
    with h5py.File(parts[0], "r+") as part:
        del part["Subhalo/Column"]
    assert "no part stores any" in refused(parts, out, INCOMPLETE)
    with h5py.File(parts[2], "r+") as part:
        part["Subhalo/Column"] = COLUMN[:3]
    assert "Nsubgroups_ThisFile says 4" in refused(parts, out, INCONSISTENT)


def test_one_table_can_be_chosen(tmp_path):
    merge(write(tmp_path, "arepo"), tmp_path / "out.hdf5", "--include", "Subhalo")
    with h5py.File(tmp_path / "out.hdf5") as file:
        assert {"Header", "Subhalo"} <= set(file) and not {"Group", "IDs"} & set(file)


def test_the_name_of_file_0_needs_another_folder(tmp_path):
    (tmp_path / "output").mkdir()
    write(tmp_path / "output/groups_007", "arepo")
    assert "--output-dir" in run("merge", tmp_path / "output", "--as-file-0", code=USAGE).stderr
    assert "--as-file-0" in run("merge", tmp_path / "output", "--dry-run").stderr
    flags = ["merge", tmp_path / "output", "--as-file-0", "--output-dir"]
    assert "is a part" in run(*flags, tmp_path / "output", "--force", code=1).stderr
    for _ in range(2):
        run(*flags, tmp_path / "merged", "--delete-inputs")
        assert_same(read(tmp_path / "merged/groups_007/fof_subhalo_tab_007.0.hdf5", "Group/Column"), COLUMN)


def test_a_swift_shell_of_healpix_maps(tmp_path):
    pixels = np.arange(12.0)
    parts = [tmp_path / f"lightcone0.shell_4.{rank}.hdf5" for rank in range(3)]
    for path, piece in zip(parts, np.split(pixels, 3)):
        with h5py.File(path, "w") as part:
            part.create_group("Shell").attrs.update(nr_files_per_shell=[3], comoving_inner_radius=[5.0])
            part.create_dataset("TotalMass", data=piece).attrs.update(nside=[1], number_of_pixels=[12])
    assert "rank 2 of 3" in refused(parts[:2], tmp_path / "out.hdf5", INCOMPLETE)
    run("merge", tmp_path, "--verify")
    assert_same(read(tmp_path / "lightcone0.shell_4.hdf5", "TotalMass"), pixels)
    with h5py.File(tmp_path / "lightcone0.shell_4.hdf5") as file:
        assert file["Shell"].attrs["nr_files_per_shell"] == [1]


def test_a_hash_table_is_refused_unless_it_is_left_out(tmp_path):
    parts, out = write(tmp_path, "cone"), tmp_path / "out.hdf5"
    for rank, path in enumerate(parts):
        with h5py.File(path, "r+") as part:
            part["HashTable/PartType0/NumParticleInCell"] = [rank] * (rank + 1)
    for flags in [], ["--concat", "NumParticleInCell"]:
        assert "hash table" in refused(parts, out, INCONSISTENT, *flags)
    merge(parts, out, "--exclude", "/HashTable")
    assert_same(read(out, "PartType0/Column"), COLUMN)


def test_the_offsets_of_illustris_follow_their_table(tmp_path):
    parts, out = write(tmp_path, "arepo"), tmp_path / "out.hdf5"
    for path in parts:
        with h5py.File(path, "r+") as part:
            part["Header"].attrs.update(FileOffsets_Group=[0, 3, 3], FileOffsets_Subhalo=[0, 3, 3])
            for table in {"Group", "Subhalo"} & set(part):
                part[f"Offsets/{table}_SnapByType"] = part[f"{table}/Column"][()]
    merge(parts, out)
    for table in "Group", "Subhalo":
        assert_same(read(out, f"Offsets/{table}_SnapByType"), COLUMN)
        with h5py.File(out) as merged:
            assert merged["Header"].attrs[f"FileOffsets_{table}"].tolist() == [0]


def test_light_cone_particles_are_passed_over_by_name(tmp_path):
    write(tmp_path, "swift")
    cones = [tmp_path / f"lightcone0_0000.{rank}.hdf5" for rank in range(2)]
    for rank, path in enumerate(cones):
        with h5py.File(path, "w") as part:
            part.create_group("Lightcone").attrs.update(mpi_rank=[rank], nr_mpi_ranks=[2], file_index=[0])
            part["DM/Coordinates"] = np.ones((2 + rank, 3))
    log = run("merge", tmp_path, "--delete-inputs").stderr
    assert "passed over" in log and all(path.name in log and path.exists() for path in cones)
    refused(cones, tmp_path / "out.hdf5", INCONSISTENT)
