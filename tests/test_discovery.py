"""Which files of a run make sets, and what their outputs are called."""

import os
import shutil

import faults
import h5py
import netcdf_sets
import numpy as np
import pytest
from dumps import Dump, document, names, statuses
from support import INCOMPLETE, INCONSISTENT, OUTPUT, TESTDATA, USAGE, assert_same, read, run, snapshot, write_blocks


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("{step}.h5.{rank}", "{step}.h5"),
        ("x{step}.nc.{rank:04}", "x{step}.nc"),
        ("base{step}_{rank:04}.nc", "base{step}.nc"),
        ("root.{step:05}.{rank}.nc", "root.{step:05}.nc"),
        ("snap_{step:03}.{rank}.hdf5", "snap_{step:03}.hdf5"),
        ("h_s{step}/h_s{step}_p{rank}.h5", "h_s{step}.h5"),
        ("base_obj_{rank}_{step}.h5", "base_obj_{step}.h5"),
        ("id{rank}/fields{step}.h5", "fields{step}.h5"),
        ("Rank{rank}/fields{step}.h5", "fields{step}.h5"),
        ("PROCESSOR_{rank}/fields{step}.h5", "fields{step}.h5"),
        ("{rank}/fields{step}.h5", "fields{step}.h5"),
        ("{rank}/u_{rank}_{step}.h5", "u_{step}.h5"),
        ("processor{rank}/{step}.h5.{rank}", "{step}.h5"),
        ("{step}/u{step}_{rank}.h5", "{step}/u{step}.h5"),
        ("{step}/{step}.h5.{rank}", "{step}/{step}.h5"),
        ("3d_rank{rank}_t{step}.h5", "3d_t{step}.h5"),
        ("dump{step}.{rank}", "dump{step}"),
    ],
)
@pytest.mark.parametrize("states_size", [True, False])
def test_each_way_of_naming_parts(tmp_path, name, output, states_size):
    dumps = [Dump(tmp_path, step, 3, name, output, states_size=states_size) for step in range(3)]
    for status in "merged", "already_merged":
        assert statuses(tmp_path, "--no-sync") == {dump.output.name: status for dump in dumps}
    for dump in dumps:
        dump.assert_merged()


def test_other_files_are_ignored(tmp_path):
    dump = Dump(tmp_path)
    for name in "slurm-1.out", "slurm-2.out", "log.0", "log.1", "0.h5.0.md5", "0.h5.1.md5", "input.txt":
        (tmp_path / name).write_text("text")
    for name in "0.h5.1.bak", "0.h5.2~", ".0.h5.3":
        shutil.copy(dump.parts[1], tmp_path / name)
    for name in "mesh.h5", "table_1.h5", "table_2.h5":
        with h5py.File(tmp_path / name, "w") as file:
            file["x"] = [1, 2]
    os.mkfifo(tmp_path / "pipe.h5.0")
    (tmp_path / "loop").symlink_to(tmp_path)
    others = set(names(tmp_path)) - {part.name for part in dump.parts}
    assert statuses(tmp_path, "--delete-inputs") == {"0.h5": "merged"}
    assert set(names(tmp_path)) == others | {"0.h5"}


@pytest.mark.parametrize("states_size", [True, False])
def test_a_time_series_is_not_a_set(tmp_path, states_size):
    for step in range(3):
        Dump(tmp_path, step, 1, "out_{step:04}.h5", states_size=states_size)
    before = snapshot(tmp_path)
    assert "no set" in run("merge", tmp_path, "--delete-inputs", code=INCOMPLETE).stderr
    assert snapshot(tmp_path) == before


def write_particles(folder, has_clock):
    for rank, step in np.ndindex(2, 3):
        with h5py.File(folder / f"p_{rank}_{step}.h5", "w") as part:
            part.create_dataset("x", data=[10 * step + rank]).attrs["concat_axis"] = 0
            if has_clock:
                part["time"] = 0.5 * step


def test_a_time_in_a_dataset_tells_the_step_from_the_rank(tmp_path):
    write_particles(tmp_path, has_clock=True)
    run("merge", tmp_path)
    assert read(tmp_path / "p_2.h5", "x").tolist() == [20, 21]


def test_a_pattern_settles_which_number_is_the_rank(tmp_path):
    write_particles(tmp_path, has_clock=False)
    assert "--pattern" in run("merge", tmp_path, code=INCONSISTENT).stderr
    assert len(names(tmp_path)) == 6
    assert len(statuses(tmp_path, "--pattern", "p_{rank}_{step}.h5")) == 3
    assert read(tmp_path / "p_2.h5", "x").tolist() == [20, 21]


def test_a_pattern_that_also_matches_the_outputs(tmp_path):
    for step in range(2):
        Dump(tmp_path, step, 2, "u_{step}_{rank}.h5")
    for status in "merged", "already_merged":
        assert statuses(tmp_path, "--pattern", "*_{rank}.h5", "--delete-inputs") == {"u_0.h5": status, "u_1.h5": status}


@pytest.mark.parametrize("pattern", ["u_{step}.h5", "u_{rank.h5", ""])
def test_a_bad_pattern(tmp_path, pattern):
    assert "the pattern" in run("merge", tmp_path, "--pattern", pattern, code=USAGE).stderr


def test_names_that_give_the_place_in_a_process_grid(tmp_path):
    field = np.arange(24.0).reshape(4, 6)
    for step in range(2):
        for rank, part in enumerate(write_blocks(tmp_path, {"u": field + step}, (2, 3), attrs={"step": step})):
            part.rename(tmp_path / f"u_{rank // 3}_{rank % 3}_{step}.h5")
    assert statuses(tmp_path, "--verify") == {"u_0.h5": "merged", "u_1.h5": "merged"}
    (tmp_path / "u_1_2_1.h5").unlink()
    run("merge", tmp_path, "--delete-inputs")
    assert names(tmp_path) == ["u_0.h5", "u_1.h5"]
    assert_same(read(tmp_path / "u_1.h5", "u"), field + 1)


def test_a_bad_set_does_not_stop_the_others(tmp_path):
    dumps = [Dump(tmp_path, step) for step in range(12)]
    dumps[2].parts[1].unlink()
    shutil.copy(dumps[10].parts[0], dumps[10].parts[1])
    done = run("merge", tmp_path, "nowhere", "--delete-inputs", code=INCOMPLETE)
    assert done.stderr.splitlines()[-1].startswith("13 sets: 10 merged, 3 failed; ")
    for dump in dumps[:2] + dumps[3:10] + dumps[11:]:
        dump.assert_replaced_by_output()
    dumps[2].restore()
    run("merge", tmp_path, "--delete-inputs", code=INCONSISTENT)


def test_a_folder_that_cannot_be_listed_fails_the_run_but_does_not_stop_it(tmp_path):
    good, hidden = Dump(tmp_path / "run/a"), Dump(tmp_path / "run/b")
    command = faults.traced(tmp_path / "log", "getdents64", "error=EACCES", path=tmp_path / "run/b")
    assert "run/b: Permission denied" in run("merge", tmp_path / "run", command=command, code=INCOMPLETE).stderr
    good.assert_merged()
    assert not hidden.output.exists()


def test_a_set_of_which_no_part_can_be_read_is_not_passed_over(tmp_path):
    Dump(tmp_path)
    broken = Dump(tmp_path, name="u_{rank}.h5")
    for part, contents in zip(broken.parts, broken.contents):
        part.write_bytes(contents[:900])
    assert statuses(tmp_path, code=INCOMPLETE) == {"0.h5": "merged", "u.h5": "failed"}


def test_a_set_with_fewer_parts_than_its_siblings(tmp_path):
    whole, short = (Dump(tmp_path, step, states_size=False) for step in range(2))
    short.parts[3].unlink()
    assert "--expect-parts 3" in run("merge", tmp_path, code=INCOMPLETE).stderr
    for part in whole.parts:
        part.unlink()
    assert statuses(tmp_path / "*.h5.*", code=INCOMPLETE) == {"0.h5": "already_merged", "1.h5": "failed"}
    assert statuses(tmp_path / "1.h5.*", "--expect-parts", 3) == {"1.h5": "merged"}


def test_sets_that_prove_themselves_may_differ_in_size(tmp_path):
    Dump(tmp_path, 0, 4), Dump(tmp_path, 1, 2)
    assert statuses(tmp_path) == {"0.h5": "merged", "1.h5": "merged"}


@pytest.mark.parametrize("flags", [[], ["--force"], ["--dry-run"]])
def test_two_sets_with_one_name_are_both_left_alone(tmp_path, flags):
    Dump(tmp_path, name="u.h5.{rank}"), Dump(tmp_path, name="u_{rank}.h5", seed=1)
    before = snapshot(tmp_path)
    assert "both have that name" in run("merge", tmp_path, "--delete-inputs", *flags, code=OUTPUT).stderr
    assert snapshot(tmp_path) == before


def test_an_output_may_not_be_a_part_of_another_set(tmp_path):
    victim, _ = Dump(tmp_path, name="u_{rank}.h5", output="u.h5"), Dump(tmp_path, name="u_1.h5.{rank}", seed=1)
    assert "it is a part of" in run("merge", tmp_path, "--force", code=OUTPUT).stderr
    victim.assert_merged()
    victim.assert_untouched()


def test_a_file_that_is_reached_twice_counts_once(tmp_path):
    Dump(tmp_path / "run")
    (tmp_path / "link").symlink_to("run")
    inputs = ["run", "./run/", tmp_path / "run", "link/0.h5.*", "run/../run/0.h5.1"]
    assert len(document("merge", *inputs, "--output-dir", "out", cwd=tmp_path)["sets"]) == 1


def test_output_dir_mirrors_the_folders_and_may_lie_inside_the_run(tmp_path):
    dumps = {place: Dump(tmp_path / place, seed=seed) for seed, place in enumerate(["a", "b/c"])}
    for inputs in tmp_path, tmp_path / "**/*.h5.*":
        assert len(document("merge", inputs, "--output-dir", tmp_path / "out")["sets"]) == 2
    for place, dump in dumps.items():
        dump.assert_merged(tmp_path / "out" / place / "0.h5")


def test_a_dry_run_changes_nothing(tmp_path):
    Dump(tmp_path, 0), Dump(tmp_path, 1).parts[0].unlink()
    before = snapshot(tmp_path)
    flags = ["--dry-run", "--delete-inputs", "--output-dir", tmp_path / "out"]
    assert statuses(tmp_path, *flags, code=INCOMPLETE) == {"0.h5": "planned", "1.h5": "failed"}
    assert snapshot(tmp_path) == before and not (tmp_path / "out").exists()


def test_shards_take_each_set_once_while_others_delete(tmp_path):
    dumps = [Dump(tmp_path, step, 2) for step in range(12)]
    shares = [statuses(tmp_path, "--shard", f"{index}/3", "--delete-inputs") for index in range(3)]
    assert sorted(entry for share in shares for entry in share.items()) == sorted(
        (d.output.name, "merged") for d in dumps
    )
    assert [statuses(".", "--shard", f"{index}/3", cwd=tmp_path).keys() for index in range(3)] == [
        s.keys() for s in shares
    ]
    run("merge", tmp_path, "--shard", "3/3", code=USAGE)


def test_one_output_needs_one_set(tmp_path):
    first = Dump(tmp_path / "run")
    run("merge", tmp_path / "run", "-o", tmp_path / "a.h5")
    first.assert_merged(tmp_path / "a.h5")
    Dump(tmp_path / "run", 1)
    assert "2 sets" in run("merge", tmp_path / "run", "-o", tmp_path / "b.h5", code=USAGE).stderr


def test_a_list_on_standard_input(tmp_path):
    dump = Dump(tmp_path / "a [1]")
    run("merge", "@-", input="\ufeff" + "\n\n".join(map(str, dump.parts)))
    dump.assert_merged()
    assert statuses(tmp_path / "a [1]/*.h5.*") == {"0.h5": "already_merged"}
    assert "not a list" in run("merge", f"@{dump.parts[0]}", code=USAGE).stderr


def test_finding_sets_opens_no_more_files_in_a_larger_run(tmp_path):
    """With a shard that has no set, the command does nothing but find them."""
    opened = []
    for steps in 8, 40:
        folder, log = tmp_path / f"run{steps}", tmp_path / "log"
        for step in range(steps):
            Dump(folder, step, 2, "u_{rank}_{step}.h5")
        done = run("merge", folder, "--shard", f"0/{2**60}", command=faults.traced(log, "openat", steady=True))
        assert "no set falls to this shard" in done.stderr
        opened.append(sum(f"{folder}/" in call.text for call in faults.calls(log)))
    assert 0 < opened[1] <= opened[0]


def test_rows_of_one_rank_over_time_are_not_taken_for_a_set(tmp_path):
    for rank, step in np.ndindex(2, 2):
        with h5py.File(tmp_path / f"p_{rank}_{step}.h5", "w") as part:
            part["x"] = [10 * step + rank]
            part.attrs.update(myid=rank, nranks=2, concat_axis=0)
    before = snapshot(tmp_path)
    assert "--pattern" in run("merge", tmp_path, "--delete-inputs", code=INCONSISTENT).stderr
    assert snapshot(tmp_path) == before


def test_rows_whose_time_is_text_are_not_joined_over_time(tmp_path):
    for step in range(3):
        with h5py.File(tmp_path / f"out_{step:04}.h5", "w") as dump:
            dump["x"] = [step]
            dump.attrs.update(concat_axis=0, time=f"day {step}")
    assert '/@time is "day 0"' in run("merge", tmp_path, code=INCONSISTENT).stderr


def write_rows(path, row, **attributes):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["x"] = [row]
        file.attrs.update(attributes, concat_axis=0)


def test_a_word_that_only_contains_iter_is_no_clock(tmp_path):
    for rank, step in np.ndindex(2, 3):
        write_rows(tmp_path / f"p_{rank}_{step}.h5", 10 * step + rank, limiter="minmod", seed=rank)
    assert "could be the rank" in run("merge", tmp_path, code=INCONSISTENT).stderr
    assert len(names(tmp_path)) == 6


def test_daily_files_that_state_a_count_are_refused(tmp_path):
    for day in range(3):
        write_rows(tmp_path / f"out_{day}.h5", day, date=f"2020-01-0{day + 1}", nranks=3)
    assert statuses(tmp_path, code=INCONSISTENT) == {"out.h5": "failed"}


def test_rank_folders_are_found_again_when_one_part_is_left(tmp_path):
    for rank, part in enumerate(write_blocks(tmp_path, {"u": np.arange(8.0)}, (2,))):
        (tmp_path / str(rank)).mkdir()
        part.rename(tmp_path / f"{rank}/u.h5")
    run("merge", tmp_path)
    (tmp_path / "0/u.h5").unlink()
    assert statuses(tmp_path, "--delete-inputs") == {"u.h5": "already_merged"}
    assert list(tmp_path.rglob("*.h5")) == [tmp_path / "u.h5"]


def test_numbered_folders_of_ensemble_members_are_not_ranks(tmp_path):
    for member in range(2):
        write_rows(tmp_path / f"{member}/whole.h5", member)
        for rank in range(2):
            write_rows(tmp_path / f"{member}/p_{rank}.h5", 10 * member + rank, rank=rank, nranks=2)
    assert document("merge", ".", cwd=tmp_path)["passed_over"] == ["0/whole.h5", "1/whole.h5"]
    assert [read(tmp_path / f"{member}/p.h5", "x").tolist() for member in range(2)] == [[0, 1], [10, 11]]


@pytest.mark.parametrize("code", [netcdf_sets.roms, netcdf_sets.nemo])
@pytest.mark.parametrize("grids", [["", ".1"], ["", ".1", ".2"], [".1", ".2"]])
def test_nested_grids(tmp_path, code, grids):
    folder, wholes = tmp_path / "run", {}
    folder.mkdir()
    for index, grid in enumerate(grids):
        tiles = code(tmp_path / f"grid{index}", shape=(8, 12 + 6 * index))
        wholes[tiles.whole.name + grid] = tiles.whole
        for part in tiles.parts:
            part.rename(folder / (part.name + grid))
        netcdf_sets.ocean("y", "x", (2, 2), 0).write(folder / f"grd.nc{grid}")
    for flags, status in ([], "merged"), (["--delete-inputs"], "already_merged"), ([], "already_merged"):
        assert statuses(folder, "--finished", *flags) == dict.fromkeys(wholes, status)
    assert set(names(folder)) == {*wholes, *(f"grd.nc{grid}" for grid in grids)}
    for name, whole in wholes.items():
        assert_same(read(folder / name, "temp"), read(whole, "temp"))


def test_netcdf_ranks_that_count_from_one_are_no_nested_grids(tmp_path):
    for step in range(2):
        for rank, part in enumerate(netcdf_sets.fms(tmp_path / "run", step).parts):
            part.rename(part.with_suffix(f".{rank + 1}"))
    assert statuses(tmp_path / "run") == {"ocean_0.nc": "merged", "ocean_1.nc": "merged"}


def test_whole_files_are_counted_and_listed(tmp_path):
    whole = ["classic.nc", "mesh", *(f"probe_{step}.h5" for step in range(10))]
    netcdf_sets.ocean("y", "x", (2, 2), 0, form="NETCDF3_CLASSIC").write(tmp_path / whole[0])
    for time, name in enumerate(whole[1:]):
        write_rows(tmp_path / name, 0, time=time)
    (tmp_path / "notes.txt").write_text("text")
    assert document("merge", ".", cwd=tmp_path, code=INCOMPLETE)["passed_over"] == whole
    Dump(tmp_path)
    log = run("merge", ".", cwd=tmp_path).stderr
    assert "passed over 12 HDF5 or netCDF files in no set: classic.nc, mesh, " in log and "and 4 more" in log
    for command in "inspect", "merge":
        assert document(command, ".", cwd=tmp_path)["passed_over"] == whole
    assert document("merge", ".", "-o", "0.h5", cwd=tmp_path)["passed_over"] == [f"./{name}" for name in whole]
    assert document("merge", ".", "--skip", "probe*", "--delete-inputs", cwd=tmp_path)["passed_over"] == whole[:2]
    assert run("merge", tmp_path, "-q").stderr == ""


def test_a_companion_is_not_passed_over(tmp_path):
    shutil.copytree(TESTDATA / "dedalus3", tmp_path / "run")
    for flags in [], ["--output-dir", tmp_path / "out"]:
        assert document("merge", tmp_path / "run", "--dry-run", "--finished", *flags)["passed_over"] == []


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"rank": 0, "nranks": 4}, "it is rank 0 of 4"),
        ({"rank": 2, "concat_axis": 0}, "it is rank 2"),
        ({"nranks": 4, "concat_axis": 0}, "it is one of 4 parts"),
        ({"global_offset": [0], "global_shape": [4]}, "it holds only a piece"),
        ({"global_offset": [0], "global_shape": [2], "rank": 0, "nranks": 1}, None),
        ({"nranks": 4}, None),
    ],
)
def test_a_part_that_belongs_to_no_set_fails_the_run_but_does_not_stop_it(tmp_path, attributes, reason):
    dump = Dump(tmp_path)
    with h5py.File(tmp_path / "east", "w") as file:
        file["x"] = [1, 2]
        file.attrs.update(attributes)
    log = run("merge", tmp_path, "--delete-inputs", code=INCOMPLETE if reason else 0).stderr
    assert (f"east belongs to no set, although {reason or ''}" in log) == bool(reason)
    dump.assert_replaced_by_output()
    run("merge", tmp_path, "--skip", "east")


def test_a_classic_netcdf_part_that_belongs_to_no_set(tmp_path):
    Dump(tmp_path / "run")
    netcdf_sets.fms(tmp_path / "tiles", form="NETCDF3_CLASSIC").parts[0].rename(tmp_path / "run/tile.nc")
    assert statuses(tmp_path / "run", code=INCOMPLETE) == {"0.h5": "merged", "tile.nc": "failed"}


@pytest.mark.parametrize("inputs", [".", "**/*.h5*"])
def test_skipped_files_are_neither_merged_nor_deleted(tmp_path, inputs):
    dump, kept = Dump(tmp_path), [Dump(tmp_path / "a", name="chk.h5.{rank}"), Dump(tmp_path / "a/restart/b")]
    run("merge", tmp_path / "a/restart")
    before, flags = snapshot(tmp_path / "a"), ["--skip", "chk*", "--skip", "restart"]
    assert len(document("inspect", inputs, *flags, cwd=tmp_path)["sets"]) == 1
    assert statuses(inputs, *flags, "--delete-inputs", cwd=tmp_path) == {"0.h5": "merged"}
    dump.assert_replaced_by_output()
    assert snapshot(tmp_path / "a") == before
    run("merge", "a", "-o", "one.h5", "--skip", "restart", cwd=tmp_path)
    kept[0].assert_merged(tmp_path / "one.h5")


def test_skip_protects_either_side_of_an_earlier_merge(tmp_path):
    Dump(tmp_path)
    run("merge", tmp_path)
    before = snapshot(tmp_path)
    assert "--skip matches 4 files" in run("merge", tmp_path, "--skip", "0.h5.*", code=INCOMPLETE).stderr
    for output in [], ["-o", tmp_path / "0.h5"]:
        run("merge", tmp_path, *output, "--skip", "0.h5", "--force", "--delete-inputs", code=OUTPUT)
    assert snapshot(tmp_path) == before
    assert "not a glob" in run("merge", tmp_path, "--skip", "[", code=USAGE).stderr


def test_a_pair_with_a_blank_part_is_not_passed_over(tmp_path):
    write_rows(tmp_path / "p_0.h5", 0, time=1)
    h5py.File(tmp_path / "p_1.h5", "w").close()
    found = document("merge", tmp_path, "--dry-run", code=None)
    assert ([one["output"] for one in found["sets"]], found["passed_over"]) == ([str(tmp_path / "p.h5")], [])
