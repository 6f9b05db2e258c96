"""Only a dump that the simulation has left behind counts as finished without --finished."""

import h5py
import numpy as np
import pytest
from support import run


def write_dump(pattern, times, dataset="time"):
    parts = [pattern.with_name(f"{pattern.name}.{rank}") for rank in range(2)]
    for rank, path in enumerate(parts):
        path.parent.mkdir(exist_ok=True)
        with h5py.File(path, "w") as part:
            part.attrs.update(rank=rank, nranks=2)
            part.create_dataset(dataset, data=np.float64(times), maxshape=(None,))
            part.create_dataset("u", data=[rank]).attrs["global_offset"] = rank
    return parts


@pytest.mark.parametrize(
    ("first", "second", "times", "is_finished"),
    [
        ("out_1.h5", "out_2.h5", [3, 4], True),
        ("year1/out.h5", "year2/out.h5", [3, 4], True),
        ("tile1.h5", "tile2.h5", [1, 2], False),
        ("every_1d.h5", "every_5d.h5", [], False),
        ("member1/out.h5", "member2/out.h5", [1], False),
    ],
)
def test_a_dump_is_finished_once_another_goes_on_from_its_last_time(tmp_path, first, second, times, is_finished):
    older, newer = write_dump(tmp_path / first, [1, 2]), write_dump(tmp_path / second, times)
    run("merge", tmp_path, "--delete-inputs")
    assert [path.exists() for path in older + newer] == [not is_finished] * 2 + [True] * 2


def test_a_leftover_with_a_higher_number_does_not_finish_a_dump(tmp_path):
    write_dump(tmp_path / "out_2.h5", [3, 4])
    live = write_dump(tmp_path / "out_1.h5", [1, 2])
    run("merge", tmp_path, "--delete-inputs")
    assert all(path.exists() for path in live)


def test_members_without_a_time_are_not_each_others_successors(tmp_path):
    members = [write_dump(tmp_path / f"member{number}/out.h5", [1], "probe") for number in (1, 2)]
    run("merge", tmp_path, "--delete-inputs")
    assert all(path.exists() for parts in members for path in parts)


def test_parts_with_a_group_for_each_step_may_gain_another(tmp_path):
    for rank in range(2):
        with h5py.File(tmp_path / f"out.h5.{rank}", "w") as part:
            part.attrs.update(rank=rank, nranks=2, concat_axis=0)
            part["Step#0/x"] = [rank]
    assert "--finished" in run("merge", tmp_path, "--delete-inputs").stderr
    assert (tmp_path / "out.h5.0").exists()


def test_twice_verbose_logs_each_phase_and_decision(tmp_path):
    write_dump(tmp_path / "out.h5", [1])
    log = run("merge", tmp_path, "-vv", "--delete-inputs", "--finished").stderr
    for words in "scan phase took", "convention generic", "/u is placed as Block", "/u is stored as", "is Delete":
        assert words in log
