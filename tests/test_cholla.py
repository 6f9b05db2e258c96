"""Cholla: real output against its own scripts' results, and written parts for what the real run lacks."""

import shutil

import h5py
import numpy as np
import pytest
from damage import check_damage_is_refused
from support import INCOMPLETE, INCONSISTENT, TESTDATA, assert_same, grid, merge, read, refused
from whole_runs import assert_same_file, attributes, copy_sample, edit, merge_in_place

REAL = ["0.h5", "1_slice.h5", "1_proj.h5", "1_rot_proj.h5"]
# Cholla's script leaves rank 0's window in its output.
WINDOW = ["nx_min", "nx_max", "nz_min", "nz_max"]


def real_parts(folder, name):
    copy_sample("cholla" if name == "0.h5" else "cholla_images", folder)
    return sorted(folder.glob(f"{name}.*"))


def numbers(*shape):
    return np.arange(1, np.prod(shape) + 1).reshape(shape).astype(">f8")


def write(folder, name, dims, ranks, contents, step=3):
    """`contents` gives the datasets of a rank's box of cells."""
    folder.mkdir(exist_ok=True)
    boxes = grid(dims, ranks)
    paths = [folder / f"{name}.{rank}" for rank in range(len(boxes))]
    for path, box in zip(paths, boxes):
        with h5py.File(path, "w") as file:
            header = {"dims": dims, "nprocs": ranks, "n_step": [step], "offset": [cut.start for cut in box]}
            header["dims_local"] = [cut.stop - cut.start for cut in box]
            file.attrs.update({key: np.array(value, ">i4") for key, value in header.items()})
            file.update(contents(box))
            if "pos_x" in file:
                file.attrs["n_particles_local"] = np.array([len(file["pos_x"])], ">i8")
    return paths


def test_a_whole_run_matches_chollas_scripts(tmp_path):
    folder = copy_sample("cholla", tmp_path / "run")
    copy_sample("cholla_images", folder / "1")
    merge_in_place(folder, ["0.h5", *(f"1/{name}" for name in REAL[1:])])
    for path in folder.rglob("*.h5"):
        assert_same_file(path, TESTDATA / "expected" / path.name, ignore=WINDOW)
        assert not set(WINDOW) & set(attributes(path, "/"))


@pytest.mark.parametrize("name", REAL)
def test_damaged_real_sets(tmp_path, name):
    parts, strangers = (real_parts(tmp_path / folder, name) for folder in ("parts", "later"))
    for stranger in strangers:
        edit(stranger, "/", n_step=[9], t=[0.05])
    assert "duplicate" in check_damage_is_refused(parts, strangers, tmp_path)["duplicate"]


@pytest.mark.parametrize("name", REAL[1:])
def test_renamed_images_are_told_by_their_datasets(tmp_path, name):
    parts = [part.rename(tmp_path / f"image.h5{part.suffix}") for part in real_parts(tmp_path / "parts", name)]
    merge(parts, tmp_path / "out.h5")
    assert_same_file(tmp_path / "out.h5", TESTDATA / "expected" / name, ignore=WINDOW)


def test_images_of_unknown_or_mixed_kind_are_refused(tmp_path):
    parts = write(tmp_path, "image.h5", (4, 4, 4), (1, 1, 2), lambda box: {"d_xy": numbers(4, 4)})
    assert "summed" in refused(parts, tmp_path / "no.h5", INCONSISTENT)
    parts = real_parts(tmp_path / "parts", "1_proj.h5")
    shutil.copyfile(tmp_path / "parts/1_slice.h5.3", parts[3])
    assert "slices" in refused(parts, tmp_path / "no.h5", INCONSISTENT)


def test_a_term_that_is_lost_or_counted_twice_is_refused(tmp_path):
    parts = real_parts(tmp_path / "parts", "1_rot_proj.h5")
    with h5py.File(parts[5], "r+") as file:
        del file["d_xzr"]
    assert "/d_xzr is missing" in refused(parts, tmp_path / "no.h5", INCOMPLETE)
    parts = write(tmp_path, "1_proj.h5", (2, 2, 6), (1, 1, 2), lambda box: {"d_xy": numbers(2, 2)})
    edit(parts[0], "/", dims_local=[2, 2, 4])
    assert "overlap" in refused(parts, tmp_path / "no.h5", INCONSISTENT)


def test_slices_of_uneven_blocks(tmp_path):
    dims = (7, 5, 9)
    values = numbers(*dims)
    planes = {"d_yz": 0, "d_xz": 1, "magnetic_x_xy": 2}

    def contents(box):
        images = {}
        for name, axis in planes.items():
            image = values.take(dims[axis] // 2, axis)[box[:axis] + box[axis + 1 :]]
            images[name] = image if box[axis].start <= dims[axis] // 2 < box[axis].stop else np.zeros_like(image)
        return images

    parts = write(tmp_path, "2_slice.h5", dims, (2, 2, 3), contents)
    merge(parts, tmp_path / "out.h5")
    merge(parts[:1], tmp_path / "missed.h5", "--allow-missing")
    for name, axis in planes.items():
        assert_same(read(tmp_path / "out.h5", name), values.take(dims[axis] // 2, axis))
        assert_same(read(tmp_path / "missed.h5", name), np.zeros_like(values.take(0, axis)))


@pytest.mark.parametrize("name", ["4.h5", "4.float32.h5"])
def test_magnetic_faces(tmp_path, name):
    dims, names = np.array([5, 4, 6]), ["magnetic_x", "magnetic_y", "magnetic_z"]
    extras = np.ones((3, 3), int) if "float32" in name else np.eye(3, dtype=int)

    def faces(box, extra):
        local = numbers(*dims + extra)[tuple(slice(cut.start, cut.stop + more) for cut, more in zip(box, extra))]
        for axis in np.flatnonzero(extra):
            if box[axis].stop < dims[axis]:
                np.moveaxis(local, axis, 0)[-1] = -1
        return local

    def contents(box):
        return {"density": numbers(*dims)[box], **{key: faces(box, extra) for key, extra in zip(names, extras)}}

    write(tmp_path / "run", name, dims, (2, 2, 2), contents)
    merge_in_place(tmp_path / "run", [name])
    for key, extra in zip(names, extras):
        assert_same(read(tmp_path / "run" / name, key), numbers(*dims + extra))
    assert set(attributes(tmp_path / "run" / name, "/")) == {"dims", "n_step", "h5stitch"}


@pytest.mark.parametrize(("dims", "ranks", "axes"), [((10, 1, 1), (3, 1, 1), 1), ((7, 5, 1), (2, 2, 1), 2)])
def test_runs_in_one_and_two_dimensions(tmp_path, dims, ranks, axes):
    values = numbers(*dims[:axes])
    parts = write(tmp_path, "0.h5", dims, ranks, lambda box: {"density": values[box[:axes]]})
    merge(parts, tmp_path / "out.h5")
    assert_same(read(tmp_path / "out.h5", "density"), values)
    with h5py.File(parts[-1], "r+") as file:
        file["density"] = file.pop("density")[1:]
    assert "dims_local" in refused(parts, tmp_path / "no.h5", INCONSISTENT)


def test_particles(tmp_path):
    rows, density = np.split(numbers(9), [0, 4, 4]), numbers(8, 2, 2)

    def contents(box):
        mine = rows[box[0].start // 2]
        return {"pos_x": mine, "particle_IDs": mine.astype("<i8"), "density": density[box]}

    sets = [write(tmp_path / f"{step}", "1_particles.h5", (8, 2, 2), (4, 1, 1), contents, step) for step in (3, 4)]
    check_damage_is_refused(*sets, tmp_path)
    edit(sets[1][1], "/", n_particles_local=[5])
    assert "n_particles_local is 5" in refused(sets[1], tmp_path / "no.h5", INCONSISTENT)
    merge_in_place(tmp_path / "3", ["1_particles.h5"])
    out = tmp_path / "3/1_particles.h5"
    assert_same(read(out, "pos_x"), numbers(9))
    assert_same(read(out, "particle_IDs"), np.arange(1, 10))
    assert_same(read(out, "density"), density)
    assert "n_particles_local" not in attributes(out, "/")
