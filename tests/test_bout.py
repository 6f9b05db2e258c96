"""BOUT++ dumps and restarts, written with libnetcdf and judged by it, xarray and boutdata."""

import itertools
import json

import netCDF4
import numpy as np
import pytest
import xarray
from boutdata import collect
from boutdata.squashoutput import squashoutput
from netcdf_sets import change, contents
from support import INCOMPLETE, INCONSISTENT, OUTPUT, assert_same, merge, refused, run

MXSUB, MYSUB, NZ = 3, 4, 2
STALE = -1.0


def spans(processes, interior, guards, target=None):
    """For each process, its local cells' merged indices and whether it owns them. Also the merged length."""
    layout, start = [], 0
    for position in range(processes):
        low, high = position in (0, target), position + 1 in (processes, target)
        owned = np.array([low] * guards + [True] * interior + [high] * guards, bool)
        layout.append((np.arange(len(owned)) + start - (0 if low else guards), owned))
        start += owned.sum()
    return layout, start


def write_run(folder, ranks=(2, 3), guards=(2, 1), target=None, records=3, slice_row=1, kind="dmp"):
    """Returns the parts and the whole fields. Guard cells between processes are stale."""
    folder.mkdir(exist_ok=True)
    (columns, nx), (rows, ny) = spans(ranks[0], MXSUB, guards[0]), spans(ranks[1], MYSUB, guards[1], target)
    time = ("t",) * (kind == "dmp")
    lengths = {"t": records, "x": nx, "y": ny, "z": NZ}
    axes = {"n": (*time, "x", "y", "z"), "g11": ("x", "y"), "flux": (*time, "x", "z")}
    shapes = {name: [lengths[axis] for axis in own] for name, own in axes.items()}
    fields = {name: np.arange(np.prod(shape), dtype="f8").reshape(shape) for name, shape in shapes.items()}
    parts = []
    for rank, (j, i) in enumerate(itertools.product(range(ranks[1]), range(ranks[0]))):
        parts.append(folder / f"BOUT.{kind}.{rank}.nc")
        local = {"x": columns[i], "y": rows[j]}
        scalars = {"NXPE": ranks[0], "NYPE": ranks[1], "PE_XIND": i, "PE_YIND": j, "MYPE": rank, "hist_hi": records}
        scalars |= {"MXSUB": MXSUB, "MYSUB": MYSUB, "MXG": guards[0], "MYG": guards[1], "MZ": NZ}
        scalars |= {"nx": nx, "ny": MYSUB * ranks[1], "nz": NZ, "ny_inner": MYSUB * (target or 1)}
        scalars |= {"jyseps2_1": 1, "jyseps1_2": 9 if target else 1}
        with netCDF4.Dataset(parts[-1], "w") as file:
            for axis in (*time, "x", "y", "z"):
                file.createDimension(axis, len(local[axis][0]) if axis in local else {"t": None, "z": NZ}[axis])
            for name, value in scalars.items():
                file.createVariable(name, "i4")[...] = value
            for name, value in {"BOUT_VERSION": 5.1, "tt": records - 1.0, "eta": 0.5}.items():
                file.createVariable(name, "f8")[...] = value
            file.createVariable("run_id", str)[...] = np.array("a run", object)
            series = {"t_array": np.arange(records), "wtime": np.full(records, rank), "total": np.ones(records)}
            for name, values in series.items() if time else ():
                file.createVariable(name, "f8", time)[:] = values
                file[name].current_time_index = np.int32(records)
            for name, values in fields.items():
                for number, axis in enumerate(axes[name]):
                    if axis in local:
                        values = values.take(local[axis][0], number)
                        values.swapaxes(0, number)[~local[axis][1]] = STALE
                is_held = name != "flux" or j == slice_row
                file.createVariable(name, "f8", axes[name])[:] = values if is_held else np.full_like(values, np.nan)
            file["flux"].yindex_global = np.int32(rows[j][0][guards[1]] if j == slice_row else -1)
    return parts, fields


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"ranks": (1, 4), "target": 2, "guards": (2, 2), "slice_row": 3},
        {"ranks": (3, 2), "target": 1, "slice_row": 0},
        {"ranks": (3, 1), "guards": (1, 0), "slice_row": 0},
        {"kind": "restart"},
    ],
)
def test_interiors_and_boundaries_are_joined(tmp_path, layout):
    _, fields = write_run(tmp_path, **layout)
    run("merge", tmp_path, "--verify")
    with xarray.open_dataset(tmp_path / f"BOUT.{layout.get('kind', 'dmp')}.nc") as merged:
        for name, values in fields.items():
            assert_same(merged[name].values, values)
        assert merged["flux"].yindex_global >= 0
        assert "rank" not in merged.dims


@pytest.mark.parametrize("layout", [{}, {"ranks": (2, 4), "target": 2}])
def test_boutdata_reads_the_merged_file_as_it_reads_its_own(tmp_path, layout):
    parts, _ = write_run(tmp_path / "run", **layout)
    for rank, part in enumerate(parts):
        with change(part) as file:
            file["total"][:] = [rank, 1, 2]
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    run("merge", tmp_path / "run", "--output-dir", ours)
    theirs.mkdir()
    squashoutput(tmp_path / "run", outputname=str(theirs / "BOUT.dmp.nc"), quiet=True)
    for name, yguards in itertools.product(contents(parts[0])[1], [False, "include_upper"]):
        a, b = (collect(name, path=str(folder), yguards=yguards, info=False) for folder in (ours, theirs))
        assert np.array_equal(a, b), name


def test_scalars_of_a_model_that_differ_are_all_kept(tmp_path):
    parts, _ = write_run(tmp_path)
    for rank, part in enumerate(parts):
        with change(part) as file:
            file["eta"][...], file["total"][2] = rank + 7, rank + 1
    report = merge(parts, tmp_path / "out.nc")
    assert sum("_by_rank" in note for note in report["notes"]) == 2
    with xarray.open_dataset(tmp_path / "out.nc") as merged:
        assert (merged["eta"], list(merged["total"])) == (7, [1, 1, 1])
        assert list(merged["eta_by_rank"]) == [7, 8, 9, 10, 11, 12]
        assert merged["total_by_rank"].dims == ("rank", "t")
        assert merged["total_by_rank"].values.tolist() == [[1, 1, rank + 1] for rank in range(6)]


@pytest.mark.parametrize(("name", "value"), [("t_array", 9), ("tt", 9), ("run_id", "another"), ("MYSUB", 2)])
def test_a_part_of_another_time_or_run_is_refused(tmp_path, name, value):
    parts, _ = write_run(tmp_path)
    with change(parts[4]) as file:
        file[name][...] = np.array(value, object) if name == "run_id" else value
    assert name in refused(parts, tmp_path / "out.nc", INCONSISTENT)


@pytest.mark.parametrize("lost", [[0], [3], [5], [4, 5], [2, 3], [0, 1, 2, 3, 4]])
def test_a_lost_part_is_refused(tmp_path, lost):
    parts, _ = write_run(tmp_path)
    for rank in lost:
        parts[rank].unlink()
    assert "of 6" in run("merge", tmp_path, code=INCOMPLETE).stderr


def test_a_part_left_from_a_run_on_more_ranks_is_refused(tmp_path):
    write_run(tmp_path, ranks=(2, 3))
    write_run(tmp_path, ranks=(2, 2))
    run("merge", tmp_path, code=INCONSISTENT)


@pytest.mark.parametrize(("name", "value"), [("NXPE", 0), ("MXSUB", 0), ("MXG", -1), ("PE_XIND", 7), ("ny_inner", 5)])
def test_an_impossible_mesh_is_refused_by_name(tmp_path, name, value):
    parts, _ = write_run(tmp_path, target=1)
    with change(parts[0]) as file:
        file[name][...] = value
    assert name in refused(parts, tmp_path / "out.nc", INCONSISTENT)


def test_a_slice_comes_from_the_row_that_owns_it(tmp_path):
    parts, fields = write_run(tmp_path)
    for part in parts[:2]:
        with change(part) as file:
            file["flux"].yindex_global = np.int32(1 + MYSUB)
    merge(parts, tmp_path / "out.nc")
    assert_same(contents(tmp_path / "out.nc")[1]["flux"], fields["flux"])
    for part in parts[:2]:
        with change(part) as file:
            file["flux"].yindex_global = np.int32(1)
    assert "one row" in refused(parts, tmp_path / "two.nc", INCONSISTENT)


def test_parts_that_state_no_position_are_placed_by_name(tmp_path):
    parts, fields = write_run(tmp_path)
    for part in parts:
        with change(part) as file:
            file.renameVariable("PE_XIND", "column")
    run("merge", tmp_path, "--verify")
    assert_same(contents(tmp_path / "BOUT.dmp.nc")[1]["n"], fields["n"])


def test_a_growing_dump_is_merged_again(tmp_path):
    write_run(tmp_path, records=2)
    run("merge", tmp_path, "--delete-inputs")
    parts, fields = write_run(tmp_path, records=4)
    run("merge", tmp_path, "--delete-inputs", "--finished")
    assert_same(contents(tmp_path / "BOUT.dmp.nc")[1]["n"], fields["n"])
    assert not any(part.exists() for part in parts)


def test_restarts_are_kept_while_the_run_may_overwrite_them(tmp_path):
    parts, _ = write_run(tmp_path, kind="restart")
    assert "--finished" in run("merge", tmp_path, "--delete-inputs", "--json").stdout
    assert all(part.exists() for part in parts)
    write_run(tmp_path, kind="restart", records=5)
    run("merge", tmp_path, code=OUTPUT)
    run("merge", tmp_path, "--force", "--delete-inputs", "--finished")
    assert not any(part.exists() for part in parts)


@pytest.mark.parametrize("left", [[5], [0, 1], [2, 3, 4, 5]])
def test_what_is_left_of_a_merged_set_can_be_deleted(tmp_path, left):
    parts, _ = write_run(tmp_path)
    run("merge", tmp_path)
    for rank in set(range(6)) - set(left):
        parts[rank].unlink()
    run("merge", tmp_path, "--delete-inputs", "--finished")
    assert not any(part.exists() for part in parts)


def test_the_output_of_squashoutput_is_no_part(tmp_path):
    write_run(tmp_path)
    squashoutput(tmp_path, outputname="squashed.nc", quiet=True)
    assert len(json.loads(run("merge", tmp_path, "--json").stdout)["sets"]) == 1


def test_timers_can_be_kept_by_rank_and_a_lost_first_rank_allowed(tmp_path):
    parts, _ = write_run(tmp_path)
    merge(parts, tmp_path / "all.nc", "--per-rank", "wtime*")
    assert contents(tmp_path / "all.nc")[1]["wtime"][:, 0].tolist() == list(range(6))
    merge(parts[1:], tmp_path / "some.nc", "--allow-missing")
    assert contents(tmp_path / "some.nc")[1]["total"].tolist() == [1, 1, 1]
