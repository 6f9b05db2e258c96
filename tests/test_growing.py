"""Sets to which a simulation may still add records."""

import os
import shutil
import time

import h5py
import netCDF4
import numpy as np
import pytest
from dumps import document, names, statuses, unchanged_by, with_own_mounts
from support import COMMAND, OUTPUT, TESTDATA, read, run

RECORDS = np.arange(5 * 6.0).reshape(5, 6)
DELETE = "--delete-inputs"


def write_records(folder, values, limit=None, name="h.h5"):
    """Two ranks of three columns each. An attribute counts the records."""
    parts = [folder / f"{name}.{rank}" for rank in range(2)]
    for rank, path in enumerate(parts):
        with h5py.File(path, "w") as part:
            part.attrs.update(rank=rank, nranks=2, writes=len(values), units="m")
            piece = part.create_dataset("u", data=values[:, 3 * rank : 3 * rank + 3], maxshape=(limit, 3))
            piece.attrs["global_offset"] = [0, 3 * rank]
    return parts


def age(parts, hours):
    for part in parts:
        os.utime(part, (time.time() - 3600 * hours,) * 2)


@pytest.mark.parametrize("is_resumed", [False, True])
@pytest.mark.parametrize(
    ("limit", "hours", "flags", "is_kept"),
    [
        (None, 0, [], True),
        (5, 23, [], True),
        (None, -48, [], True),
        (2, 0, [], False),
        (None, 25, [], False),
        (None, 0, ["--finished"], False),
    ],
)
def test_parts_are_kept_while_they_may_grow(tmp_path, limit, hours, flags, is_kept, is_resumed):
    parts = write_records(tmp_path, RECORDS[:2], limit)
    age(parts[:1], 100)
    age(parts[1:], hours)
    if is_resumed:
        run("merge", tmp_path)
    (report,) = document("merge", tmp_path, DELETE, *flags)["sets"]
    assert [part.exists() for part in parts] == [is_kept] * 2
    assert any("--finished" in note for note in report["notes"]) == is_kept
    assert np.array_equal(read(tmp_path / "h.h5", "u"), RECORDS[:2])


def test_only_the_newest_set_of_a_series_may_grow(tmp_path):
    older, newer = (write_records(tmp_path, RECORDS[:2], name=f"h{step}.h5") for step in (9, 10))
    age(older, 1)
    run("merge", tmp_path, DELETE)
    assert [part.exists() for part in older + newer] == [False, False, True, True]


def test_age_is_unknown_where_the_file_system_cannot_be_asked(tmp_path):
    """The clock is read from a new file, which a read-only file system refuses."""
    (folder := tmp_path / "run").mkdir()
    parts = write_records(folder, RECORDS[:2])
    age(parts, 100)
    arguments = ["merge", folder, DELETE, "--dry-run"]
    assert not document(*arguments)["sets"][0]["notes"]
    command = [*with_own_mounts(), "sh", "-c", 'mount --bind -o ro "$0" "$0" && "$@"', str(folder), *COMMAND]
    assert "--finished" in document(*arguments, command=command)["sets"][0]["notes"][0]


@pytest.mark.parametrize("limit", [None, 5])
def test_gained_records_are_merged_anew(tmp_path, limit):
    for count in 2, 3:
        write_records(tmp_path, RECORDS[:count], limit)
        assert statuses(tmp_path, DELETE) == {"h.h5": "merged"}
        assert np.array_equal(read(tmp_path / "h.h5", "u"), RECORDS[:count])
    write_records(tmp_path, RECORDS, limit)
    run("merge", tmp_path, DELETE, "--finished")
    assert names(tmp_path) == ["h.h5"] and np.array_equal(read(tmp_path / "h.h5", "u"), RECORDS)


def test_gained_netcdf_records_are_merged_anew(tmp_path):
    for count in 2, 3:
        for rank in range(2):
            with netCDF4.Dataset(tmp_path / f"o.nc.000{rank}", "w") as part:
                part.NumFilesInSet = np.int32(2)
                part.createDimension("time", None)
                part.createDimension("x", 3)
                x = part.createVariable("x", "f8", ["x"])
                x[:], x.domain_decomposition = 3 * rank + np.arange(3), np.int32([1, 6, 3 * rank + 1, 3 * rank + 3])
                part.createVariable("u", "f8", ["time", "x"])[:count] = RECORDS[:count, 3 * rank : 3 * rank + 3]
        run("merge", tmp_path)
        with netCDF4.Dataset(tmp_path / "o.nc") as merged:
            assert np.array_equal(merged["u"][:], RECORDS[:count])


@pytest.mark.parametrize("change", ["an old record", "an attribute", "fewer records", "a lost dataset"])
def test_other_changes_need_force(tmp_path, change):
    parts = write_records(tmp_path, RECORDS[:3])
    for path in parts if change == "a lost dataset" else []:
        with h5py.File(path, "a") as part:
            part["constant"] = 1
    run("merge", tmp_path)
    values = RECORDS[: 2 if change == "fewer records" else 4].copy()
    if change == "an old record":
        values[2, 5] = -1
    for path in write_records(tmp_path, values):
        with h5py.File(path, "a") as part:
            part.attrs["units"] = "km" if change == "an attribute" else "m"
    assert "--force" in unchanged_by(tmp_path, "merge", tmp_path, code=OUTPUT)
    run("merge", tmp_path, "--force")
    assert np.array_equal(read(tmp_path / "h.h5", "u"), values)


@pytest.mark.parametrize("is_deleted_later", [False, True])
def test_gained_records_never_replace_an_only_copy(tmp_path, is_deleted_later):
    write_records(tmp_path, RECORDS[:2])
    if is_deleted_later:
        run("merge", tmp_path)
    run("merge", tmp_path, DELETE, "--finished")
    write_records(tmp_path, RECORDS[:3])
    assert "only copy" in unchanged_by(tmp_path, "merge", tmp_path, code=OUTPUT)


@pytest.mark.parametrize("flags", [[], [DELETE], ["--force"], ["--dry-run"]])
def test_the_virtual_file_of_a_running_simulation_is_left_alone(tmp_path, flags):
    folder = shutil.copytree(TESTDATA / "dedalus3", tmp_path / "run")
    *_, newest = sorted(path for path in folder.iterdir() if path.is_dir())
    virtual = newest.with_suffix(".h5")
    # One rank has already made room for the next write.
    with h5py.File(min(newest.iterdir()), "a") as part:
        part.create_dataset("tasks/next", (1, 2), "f8", maxshape=(None, 2))
    before = {path: path.read_bytes() for path in [virtual, *newest.iterdir()]}
    report = document("merge", folder, *flags)["sets"][-1]
    assert report["status"] == "skipped" and virtual.name in report["notes"][0]
    assert {path: path.read_bytes() for path in before} == before
