"""What a merge makes of an output that is already there."""

import os
import shutil

import h5py
import pytest
from dumps import Dump, document, names, statuses, unchanged_by
from support import INCOMPLETE, MISMATCH, OUTPUT, TESTDATA, USAGE, run, snapshot, write_parts

NAMINGS = {
    "{step}.h5.{rank}": "{step}.h5",
    "u_{rank}_{step}.h5": "u_{step}.h5",
    "u_{step}_{rank}.h5": "u_{step}.h5",
    "id{rank}/u{step}.h5": "u{step}.h5",
    "u_s{step}/u_s{step}_p{rank}.h5": "u_s{step}.h5",
    "{step}/u.h5.{rank}": "{step}/u.h5",
}


@pytest.mark.parametrize("name", NAMINGS)
@pytest.mark.parametrize("given", ["folder", "glob", "list"])
@pytest.mark.parametrize("flags", [[], ["--output-dir", "merged"]], ids=["beside", "mirrored"])
def test_a_rerun_exits_0_once_the_parts_are_gone(tmp_path, name, given, flags):
    dumps = [Dump(tmp_path / "run", step, 2, name, NAMINGS[name]) for step in range(2)]
    (tmp_path / "list").write_text("".join(f"{part}\r\n" for dump in dumps for part in dump.parts))
    inputs = {"folder": "run", "glob": "run/" + name.format(step="[0-9]", rank="*"), "list": "@list"}[given]
    for status in "merged", "already_merged":
        sets = document("merge", inputs, "--delete-inputs", *flags, cwd=tmp_path)["sets"]
        assert [one["status"] for one in sets] == [status] * 2
    for dump, one in zip(dumps, sets):
        dump.assert_merged(tmp_path / one["output"])
        assert tmp_path / one["output"] == tmp_path / ("merged" if flags else "run") / dump.output.relative_to(
            tmp_path / "run"
        )
        assert not any(part.exists() for part in dump.parts)


@pytest.mark.parametrize("name", NAMINGS)
@pytest.mark.parametrize("left", [1, 3])
def test_a_rerun_finishes_a_deletion(tmp_path, name, left):
    dump = Dump(tmp_path, 0, 4, name, NAMINGS[name])
    run("merge", tmp_path, "--verify")
    for part in dump.parts[left:]:
        part.unlink()
    unchanged_by(tmp_path, "merge", tmp_path, "--force", code=0)
    (one,) = document("merge", tmp_path, "--delete-inputs", "--force")["sets"]
    assert (one["status"], one["deleted"], one["parts"]) == ("already_merged", left, 4)
    dump.assert_replaced_by_output()


def test_a_rerun_on_the_emptied_folder_of_one_set(tmp_path):
    dump = Dump(tmp_path, 1, 2, "u_s{step}/u_s{step}_p{rank}.h5", "u_s{step}.h5")
    for status in "merged", "already_merged":
        assert statuses(tmp_path / "u_s1", "--delete-inputs") == {dump.output.name: status}
    (tmp_path / "u_s2").mkdir()
    run("merge", tmp_path / "u_s2", code=INCOMPLETE)


def test_a_glob_that_never_matched_is_not_done(tmp_path):
    dump = Dump(tmp_path / "a")
    (tmp_path / "b").mkdir()
    for _ in range(2):
        run("merge", "a/0.h5.[01]", "a/0.h5.[23]", "-o", dump.output, "--delete-inputs", cwd=tmp_path)
    run("merge", "a/0.h5.[01]", "a/0.h5.[23]", cwd=tmp_path)
    for inputs in ["a/1.h5.*"], ["a/1.h5.*", "-o", dump.output], ["a/0.h5.*", "b/0.h5.*"]:
        assert "no file matches" in run("merge", *inputs, cwd=tmp_path, code=INCOMPLETE).stderr


def test_age_means_nothing(tmp_path):
    dump = Dump(tmp_path)
    run("merge", tmp_path)
    os.utime(dump.output, (1, 1))
    assert "already merged" in unchanged_by(tmp_path, "merge", tmp_path, code=0)


def test_a_run_that_was_copied_elsewhere_is_known_by_its_contents(tmp_path):
    Dump(tmp_path / "scratch")
    run("merge", tmp_path / "scratch")
    shutil.copytree(tmp_path / "scratch", tmp_path / "home")
    shutil.rmtree(tmp_path / "scratch")
    for inputs in [tmp_path / "home"], [tmp_path / "home", "--delete-inputs"], [tmp_path / "home/*.h5.*"]:
        assert statuses(*inputs) == {"0.h5": "already_merged"}
    assert names(tmp_path / "home") == ["0.h5"]


@pytest.mark.parametrize("flags", [[], ["--delete-inputs"], ["--dry-run"]])
def test_parts_from_a_restart_are_neither_skipped_nor_deleted(tmp_path, flags):
    Dump(tmp_path)
    run("merge", tmp_path)
    again = Dump(tmp_path, seed=1)
    for part in again.parts:
        os.utime(part, (1, 1))
    assert "rewritten" in unchanged_by(tmp_path, "merge", tmp_path, *flags, code=OUTPUT)
    run("merge", tmp_path, "--force", "--delete-inputs")
    again.assert_replaced_by_output()


@pytest.mark.parametrize("ranks", [2, 6])
def test_a_restart_on_another_number_of_ranks(tmp_path, ranks):
    Dump(tmp_path)
    run("merge", tmp_path)
    for part in tmp_path.glob("0.h5.*"):
        part.unlink()
    again = Dump(tmp_path, ranks=ranks)
    unchanged_by(tmp_path, "merge", tmp_path, "--delete-inputs", code=OUTPUT)
    run("merge", tmp_path, "--force", "--delete-inputs")
    again.assert_replaced_by_output()


def test_a_restart_that_changes_only_what_is_recorded_by_rank(tmp_path):
    def write(hosts):
        def fill(part, rank):
            part.attrs.update(global_offset=[rank], host=hosts[rank])
            part["x"] = [rank]

        return write_parts(tmp_path, 2, fill)

    write("ab")
    run("merge", tmp_path)
    parts = write("ac")
    assert "/@host" in unchanged_by(tmp_path, "merge", tmp_path, "--delete-inputs", code=OUTPUT)
    assert "/@host" in run("verify", tmp_path / "dump.h5", *parts, code=MISMATCH).stderr


@pytest.mark.parametrize("states_size", [True, False])
@pytest.mark.parametrize("flags", [[], ["--allow-missing"]])
def test_force_never_replaces_a_whole_output_with_remains(tmp_path, states_size, flags):
    dump = Dump(tmp_path, states_size=states_size)
    run("merge", tmp_path)
    dump.parts[3].unlink()
    dump.parts[0].touch()
    unchanged_by(tmp_path, "merge", tmp_path, "--force", *flags, code=INCOMPLETE)


def test_force_spares_an_output_of_a_later_format(tmp_path):
    dump = Dump(tmp_path)
    with h5py.File(dump.output, "w") as output:
        output.attrs["h5stitch"] = '{"format": 2}'
    assert "later h5stitch" in unchanged_by(tmp_path, "merge", tmp_path, code=OUTPUT)
    assert "only copy" in unchanged_by(tmp_path, "merge", tmp_path, "--force", code=OUTPUT)


@pytest.mark.parametrize("left", [4, 2])
@pytest.mark.parametrize("name", ["density", "energy", "particles"])
def test_no_part_is_deleted_if_the_output_was_damaged(tmp_path, left, name):
    dump = Dump(tmp_path)
    run("merge", tmp_path)
    with h5py.File(dump.output, "a") as output:
        output[name][5, 2] = -1
    for part in dump.parts[left:]:
        part.unlink()
    message = unchanged_by(tmp_path, "merge", tmp_path, "--delete-inputs", code=MISMATCH)
    assert f"/{name}[5, 2] is -1" in message and str(dump.parts[1]) in message


@pytest.mark.parametrize("ranks", [[0, 1], [1, 2]])
def test_an_earlier_verification_does_not_vouch_for_an_output_that_has_changed(tmp_path, ranks):
    dump = Dump(tmp_path)
    run("merge", tmp_path, "--verify")
    with h5py.File(dump.output, "a") as output:
        output["particles"][...] = 0
    unchanged_by(tmp_path, "merge", *(dump.parts[rank] for rank in ranks), "--delete-inputs", code=MISMATCH)


@pytest.mark.parametrize("lost", ["/notes", "/@step"])
def test_remains_are_kept_if_the_output_has_lost_their_metadata(tmp_path, lost):
    def write(part, rank):
        part.attrs.update(global_offset=[rank], step=3)
        part["x"] = [rank]
        part.create_group("notes")

    parts = write_parts(tmp_path, 3, write)
    run("merge", tmp_path)
    with h5py.File(tmp_path / "dump.h5", "a") as output:
        output.pop(lost) if lost == "/notes" else output.attrs.update(step=4)
    parts[2].unlink()
    assert lost in unchanged_by(tmp_path, "merge", tmp_path, "--delete-inputs", code=MISMATCH)


@pytest.mark.parametrize("flags", [["--include", "density"], ["--exclude", "energy"], ["--allow-missing"]])
def test_an_output_that_leaves_something_out_never_costs_a_part(tmp_path, flags):
    dump = Dump(tmp_path)
    if flags == ["--allow-missing"]:
        dump.parts[1].unlink()
    unchanged_by(tmp_path, "merge", tmp_path, "--delete-inputs", *flags, code=USAGE)
    for status in "merged", "already_merged":
        assert statuses(tmp_path, *flags) == {"0.h5": status}
    unchanged_by(tmp_path, "merge", tmp_path, "--delete-inputs", code=OUTPUT if len(flags) == 2 else INCOMPLETE)


def test_a_rerun_keeps_parts_that_now_show_a_lost_rank(tmp_path):
    dump = Dump(tmp_path, states_size=False)
    run("merge", tmp_path, "--expect-parts", 4)
    for rank, path in enumerate(dump.parts):
        with h5py.File(path, "a") as part:
            part.attrs.update(rank=rank, nranks=5)
    unchanged_by(tmp_path, "merge", tmp_path, "--delete-inputs", code=INCOMPLETE)


def test_blocks_that_state_no_count_or_size_are_not_deleted(tmp_path):
    for rank in range(3):
        with h5py.File(tmp_path / f"u.h5.{rank}", "w") as part:
            part.attrs.update(rank=rank, global_offset=[rank])
            part["u"] = [rank]
    for _ in "new", "resumed":
        assert "cannot be proved" in unchanged_by(tmp_path, "merge", tmp_path, "--delete-inputs", code=INCOMPLETE)
        run("merge", tmp_path)


def test_deleting_needs_a_sync_and_a_proof(tmp_path):
    dump = Dump(tmp_path, states_size=False)
    unchanged_by(tmp_path, "merge", tmp_path, "--delete-inputs", "--no-sync", code=USAGE)
    assert "--expect-parts" in run("merge", tmp_path).stderr
    assert "--expect-parts" in unchanged_by(tmp_path, "merge", tmp_path, "--delete-inputs", code=INCOMPLETE)
    unchanged_by(tmp_path, "merge", tmp_path, "--delete-inputs", "--expect-parts", 5, code=INCOMPLETE)
    run("merge", tmp_path, "--delete-inputs", "--expect-parts", 4)
    dump.assert_replaced_by_output()


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_a_part_is_never_the_output(tmp_path, link):
    dump = Dump(tmp_path)
    output = dump.output if link else dump.parts[1]
    if link:
        link(dump.parts[1], output)
    assert "never replaced" in unchanged_by(tmp_path, "merge", *dump.parts, "-o", output, "--force", code=OUTPUT)


def test_a_virtual_file_is_not_replaced_by_less_than_it_holds(tmp_path):
    folder = shutil.copytree(TESTDATA / "dedalus3", tmp_path / "run")
    assert "-o" in unchanged_by(
        folder, "merge", folder, "--exclude", "/scales/sim_time", "--force", "--finished", code=OUTPUT
    )


def test_a_virtual_file_among_the_inputs_does_not_pass_for_a_deleted_part(tmp_path):
    folder = shutil.copytree(TESTDATA / "dedalus3", tmp_path / "run")
    inputs, output = sorted(folder.rglob("*.h5")), tmp_path / "merged.h5"
    run("merge", *inputs, "-o", output, "--verify")
    max(folder.glob("*/*.h5")).unlink()
    run("merge", *inputs, "-o", output, "--delete-inputs", "--finished")
    assert not snapshot(folder)


def test_the_output_is_no_more_readable_than_its_parts(tmp_path):
    dumps = [Dump(tmp_path, step) for step in range(3)]
    for dump, mode in zip(dumps, [0o400, 0o640, 0o644]):
        for part in dump.parts:
            part.chmod(mode)
    run("merge", tmp_path, umask=0o002)
    assert [dump.output.stat().st_mode & 0o777 for dump in dumps] == [0o600, 0o660, 0o664]
