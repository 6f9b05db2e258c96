"""Dedalus 3 on real output, and Dedalus 2 on parts written as its file handler writes them."""

import h5py
import numpy as np
import pytest
from damage import check_damage_is_refused
from support import INCOMPLETE, INCONSISTENT, OUTPUT, TESTDATA, assert_same, merge, read, refused, run, snapshot
from whole_runs import assert_same_file, copy_sample, merge_in_place

SET = "slab_virtual_s2"


def assert_is_gathered_run(path):
    """The expected file is the same run, written by a second handler at another wall time."""
    assert_same_file(path, TESTDATA / "expected" / f"{SET}.h5", ignore=["handler_name", "scales/wall_time"])


@pytest.fixture
def parts(tmp_path):
    return sorted((copy_sample("dedalus3", tmp_path / "run") / SET).iterdir())


def set_writes(part, count):
    with h5py.File(part, "r+") as file:
        for task in file["tasks"].values():
            task.resize(count, axis=0)


def test_the_virtual_file_is_replaced(tmp_path, parts):
    merge_in_place(tmp_path / "run", [f"{SET}.h5"])
    assert_is_gathered_run(tmp_path / "run" / f"{SET}.h5")


def test_the_virtual_file_is_found_from_any_folder(tmp_path, parts):
    before = snapshot(tmp_path / "run")
    for index, (folder, inputs) in enumerate(
        [(parts[0].parent, [part.name for part in parts]), (tmp_path / "run", [SET]), (tmp_path, ["run"])]
    ):
        merge(inputs, tmp_path / f"{index}.h5", cwd=folder)
        assert_is_gathered_run(tmp_path / f"{index}.h5")
    merge([tmp_path / "run" / f"{SET}.h5", *parts], tmp_path / "listed.h5")
    assert_is_gathered_run(tmp_path / "listed.h5")
    assert snapshot(tmp_path / "run") == before


def test_the_virtual_file_is_needed(tmp_path, parts):
    (tmp_path / "run" / f"{SET}.h5").unlink()
    assert f"{SET}.h5" in refused(parts, tmp_path / "no.h5", INCOMPLETE)


def test_damaged_sets_of_version_3(tmp_path, parts):
    """A part holds no time, so one of another set shows only by its name or its number of writes."""
    strangers = sorted((copy_sample("dedalus3", tmp_path / "other") / SET).iterdir())
    for stranger in strangers:
        set_writes(stranger, 3)
    assert "number of writes" in check_damage_is_refused(parts, strangers, tmp_path)["step"]
    parts[2] = parts[2].rename(parts[2].with_name("slab_virtual_s1_p2.h5"))
    assert "slab_virtual_s1" in refused(parts, tmp_path / "no.h5", INCONSISTENT)


def test_a_lost_part_leaves_the_virtual_file_alone(tmp_path, parts):
    parts[0].unlink()
    before = snapshot(tmp_path)
    assert "rank 0" in run("merge", tmp_path / "run", "--delete-inputs", "--finished", code=INCOMPLETE).stderr
    assert snapshot(tmp_path) == before


def test_a_task_that_no_part_holds_is_a_hole(tmp_path, parts):
    with h5py.File(parts[0], "r+") as file:
        del file["tasks/total"]
    assert "/tasks/total" in refused(parts, tmp_path / "no.h5", INCOMPLETE)
    merge(parts, tmp_path / "out.h5", "--allow-missing")
    assert_same(read(tmp_path / "out.h5", "tasks/total"), np.zeros((2, 1, 1, 1)))


@pytest.mark.parametrize(("writes", "code"), [(1, INCOMPLETE), (3, INCONSISTENT)])
def test_writes_must_match_the_times(tmp_path, parts, writes, code):
    for part in parts:
        set_writes(part, writes)
    assert "writes" in refused(parts, tmp_path / "no.h5", code)


def write_version_2(path, number, cut, rank=None):
    """A field, its mean over the distributed axis, and its coefficients. Without a rank, the joint file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    field = np.arange(2 * 4 * 7.0).reshape(2, 4, 7) + number
    mean = field.mean(axis=2, keepdims=True)
    low, high = cut
    tasks = {
        "u": (field, (0, low), (4, high - low)),
        "mean": (mean, (0, min(low, 1)), (4, int(low == 0))),
        "modes": (field.transpose(0, 2, 1) * 1j, (low, 0), (high - low, 4)),
    }
    with h5py.File(path, "w") as file:
        file.attrs.update(set_number=number, handler_name="snapshots", writes=2)
        times = file.create_dataset("scales/sim_time", data=[number, number + 0.5], maxshape=(None,))
        times.make_scale("sim_time")
        file.create_dataset("scales/x/1.0", data=np.arange(4.0)).make_scale("x/1.0")
        for name, (values, start, count) in tasks.items():
            local = values[:, start[0] : start[0] + count[0], start[1] : start[1] + count[1]]
            task = file.create_dataset(f"tasks/{name}", data=local, maxshape=(None, None, None))
            task.attrs.update(constant=[False, name == "mean"], grid_space=[name != "modes"] * 2)
            task.dims[0].label = "t"
            task.dims[0].attach_scale(times)
            if name != "modes":
                task.dims[1].attach_scale(file["scales/x/1.0"])
            if rank is not None:
                task.attrs.update(global_shape=values.shape[1:], start=start, count=count)
        if rank is not None:
            file.attrs.update(mpi_rank=rank, mpi_size=4)
    return path


def version_2_set(folder, number):
    cuts, name = [(0, 3), (3, 6), (6, 7), (7, 7)], f"snapshots_s{number}"
    return [write_version_2(folder / name / f"{name}_p{rank}.h5", number, cut, rank) for rank, cut in enumerate(cuts)]


def test_a_run_of_version_2(tmp_path):
    for number in (1, 2):
        version_2_set(tmp_path / "snapshots", number)
    merge_in_place(tmp_path / "snapshots", ["snapshots_s1.h5", "snapshots_s2.h5"])
    assert_same_file(tmp_path / "snapshots/snapshots_s2.h5", write_version_2(tmp_path / "joint.h5", 2, (0, 7)))


def test_damaged_sets_of_version_2(tmp_path):
    sets = [version_2_set(tmp_path / "snapshots", number) for number in (1, 2)]
    assert "set_number" in check_damage_is_refused(*sets, tmp_path)["step"]


def test_the_virtual_file_is_deleted_with_its_parts(tmp_path, parts):
    run("merge", tmp_path / "run", "--output-dir", tmp_path / "merged", "--delete-inputs", "--finished")
    assert not snapshot(tmp_path / "run")
    assert_is_gathered_run(tmp_path / "merged" / f"{SET}.h5")


def test_a_file_that_stores_the_tasks_itself_is_neither_replaced_nor_deleted(tmp_path, parts):
    beside = tmp_path / "run" / f"{SET}.h5"
    with h5py.File(beside, "r+") as file:
        name = f"tasks/{next(iter(file['tasks']))}"
        shape, dtype = file[name].shape, file[name].dtype
        del file[name]
        file[name] = np.full(shape, 42, dtype)
    assert "exists" in refused(parts, beside, OUTPUT, "--finished")
    run("merge", *parts, "-o", tmp_path / "out.h5", "--delete-inputs", "--finished")
    assert (read(beside, name) == 42).all()


def test_the_virtual_file_of_another_resolution_is_refused(tmp_path, parts):
    with h5py.File(tmp_path / "run" / f"{SET}.h5", "a") as virtual:
        writes, *space = virtual["tasks/b"].shape
        del virtual["tasks/b"]
        virtual.create_virtual_dataset("tasks/b", h5py.VirtualLayout((writes, *(2 * n for n in space)), "f8"))
    assert "the whole shape of /tasks/b" in refused(parts, tmp_path / "out.h5", INCONSISTENT)
