"""Sets of rows alone, which say nothing of their place."""

import os

import h5py
import pytest
from support import INCOMPLETE, INCONSISTENT, merge, read, refused, run


def write_rows(path, rank, by_id=False, dtype="f8", root=None, **attributes):
    with h5py.File(path, "w") as part:
        part.attrs.update(root or {})
        rows = [2 * rank, 2 * rank + 1]
        part.create_dataset("x", data=rows, dtype=dtype).attrs.update(attributes)
        part["x"].attrs.update({"global_ids": "ids"} if by_id else {"concat_axis": 0})
        if by_id:
            part["ids"] = rows
    return path


@pytest.mark.parametrize("by_id", [False, True])
def test_a_stated_length_proves_the_set_or_refuses_it(tmp_path, by_id):
    parts = [write_rows(tmp_path / f"x.h5.{rank}", rank, by_id, global_shape=[6]) for rank in range(4)]
    assert "4 of the 6 rows" in refused(parts[:2], tmp_path / "out.h5", INCOMPLETE)
    assert "8 rows of /x" in refused(parts, tmp_path / "out.h5", INCONSISTENT)
    assert merge(parts[:3], tmp_path / "out.h5")["proved_complete"]


@pytest.mark.parametrize("by_id", [False, True])
def test_the_shape_of_a_grid_is_not_the_number_of_its_cells(tmp_path, by_id):
    parts = [write_rows(tmp_path / f"x.h5.{rank}", rank, by_id, global_shape=[2, 3]) for rank in range(3)]
    assert not merge(parts, tmp_path / "out.h5")["proved_complete"]
    assert read(tmp_path / "out.h5", "x").tolist() == list(range(6))


def test_a_stray_does_not_make_up_the_count(tmp_path):
    parts = {number: write_rows(tmp_path / f"x.h5.{number}", number, root={"nranks": 3}) for number in [0, 1, 4, 8]}
    stray = [parts[number] for number in [0, 1, 8]]
    assert "x.h5.8" in refused(stray, tmp_path / "out.h5", INCONSISTENT)
    merge(stray, tmp_path / "vouched.h5", "--expect-parts", 3)
    merge([parts[number] for number in [0, 4, 8]], tmp_path / "every fourth.h5")


@pytest.mark.parametrize("numbers", [[0, 1, 8], [0, 8]])
def test_a_stated_length_does_not_vouch_for_a_stray(tmp_path, numbers):
    count = len(numbers)
    parts = [write_rows(tmp_path / f"x.h5.{n}", 0, root={"nranks": count}, global_shape=[2 * count]) for n in numbers]
    assert "stray" in refused(parts, tmp_path / "out.h5", INCONSISTENT)


def test_the_length_of_one_dataset_does_not_prove_another(tmp_path):
    parts = [write_rows(tmp_path / f"x.h5.{rank}", rank, global_shape=[4]) for rank in range(2)]
    for path in parts:
        with h5py.File(path, "a") as part:
            part.create_dataset("y", data=[1, 2, 3]).attrs["concat_axis"] = 0
    assert not merge(parts, tmp_path / "out.h5")["proved_complete"]


@pytest.mark.parametrize("contents", [b"", bytes(5000)])
def test_blank_parts_are_not_passed_over(tmp_path, contents):
    for rank in range(2):
        write_rows(tmp_path / f"good.h5.{rank}", rank)
        (tmp_path / f"restart_{rank:04}.nc").write_bytes(contents)
    assert "restart_0000.nc" in run("merge", tmp_path, code=INCOMPLETE).stderr


def test_a_number_that_differs_within_one_step_is_named(tmp_path):
    for rank in range(3):
        write_rows(tmp_path / f"p_{rank}.h5", rank, root={"time": 5, "npart": rank, "host": f"n{rank}"})
    assert "--per-rank npart" in run("merge", tmp_path, code=INCONSISTENT).stderr


@pytest.mark.parametrize(("damage", "code"), [("cut", INCOMPLETE), ("type", INCONSISTENT)])
def test_a_damaged_pair_is_not_passed_over(tmp_path, damage, code):
    for rank in range(2):
        write_rows(tmp_path / f"good.h5.{rank}", rank)
        write_rows(tmp_path / f"series_{rank}.h5", rank, root={"step": rank})
        write_rows(tmp_path / f"series_of_one_rank_{rank}.h5", rank, root={"rank": 0})
        with h5py.File(write_rows(tmp_path / f"series_with_a_dataset_{rank}.h5", rank), "a") as step:
            step["time"] = rank
        last = write_rows(tmp_path / f"ions_{rank}.h5", rank, dtype="f4" if rank and damage == "type" else "f8")
    if damage == "cut":
        os.truncate(last, 1000)
    message = run("merge", tmp_path, code=code).stderr
    errors = "".join(line for line in message.splitlines() if line.startswith("error"))
    assert "ions_1.h5" in errors and "series" not in errors and (tmp_path / "good.h5").exists()


def test_a_time_in_any_text_attribute_casts_doubt_on_a_set(tmp_path):
    for day in range(3):
        write_rows(tmp_path / f"out_{day}.h5", 0, time=f"day {day}")
    assert '/x@time is "day 0"' in run("merge", tmp_path, code=INCONSISTENT).stderr
