"""What --delete-inputs and --force must spare, and what they must not."""

import json
import os
import shutil
import signal

import faults
import h5py
import numpy as np
import pytest
from dumps import ROWS, Dump, document, names, statuses, unchanged_by, with_own_mounts
from support import COMMAND, INCOMPLETE, INCONSISTENT, OUTPUT, TESTDATA, USAGE, provenance, read, run, write_blocks

DELETE = "--delete-inputs"


def forget_deletion(output):
    """Makes the record one that says nothing of deletion, which format 1 allows."""
    record = provenance(output)
    del record["deletes_parts"]
    with h5py.File(output, "a") as file:
        file.attrs["h5stitch"] = np.bytes_(json.dumps(record))


@pytest.mark.parametrize("how", ["at once", "later", "interrupted", "later and interrupted", "unrecorded"])
@pytest.mark.parametrize("ranks", [4, 6])
def test_an_only_copy_is_never_replaced(tmp_path, how, ranks):
    folder = tmp_path / "run"
    first = Dump(folder)
    if how not in ("at once", "interrupted"):
        run("merge", folder)
    if "interrupted" in how:
        command = faults.traced(tmp_path / "log", faults.UNLINKS, "signal=KILL", path=first.parts[1])
        run("merge", folder, DELETE, "--threads", 1, command=command, code=-signal.SIGKILL)
    elif how == "unrecorded":
        forget_deletion(first.output)
    else:
        run("merge", folder, DELETE)
    moved = folder.rename(tmp_path / "moved")
    Dump(moved, ranks=ranks, seed=1)
    for flags in [], ["--force"], ["--force", DELETE], ["--force", "--compress", "none"]:
        message = unchanged_by(moved, "merge", moved, *flags, code=OUTPUT)
        assert "only copy" in message and "--force" not in message


def test_an_only_copy_that_was_moved_by_itself_is_never_replaced(tmp_path):
    first, second = Dump(tmp_path / "first"), Dump(tmp_path / "second", seed=1)
    run("merge", tmp_path / "first")
    run("merge", tmp_path / "first", DELETE)
    first.output.rename(second.output)
    assert "only copy" in unchanged_by(tmp_path, "merge", tmp_path / "second", "--force", code=OUTPUT)


def test_force_replaces_an_output_of_unknown_history_while_its_parts_are_intact(tmp_path):
    dump = Dump(tmp_path)
    run("merge", tmp_path, "--verify")
    forget_deletion(dump.output)
    assert statuses(tmp_path, "--force", "--compress", "none") == {"0.h5": "merged"}


def test_force_replaces_an_output_whose_parts_the_user_removed(tmp_path):
    dump = Dump(tmp_path / "run")
    run("merge", tmp_path, "--verify")
    for part in dump.parts:
        part.unlink()
    again = Dump((tmp_path / "run").rename(tmp_path / "moved"), seed=1)
    run("merge", tmp_path, "--force")
    again.assert_merged()


def test_no_part_is_deleted_if_that_cannot_be_remembered(tmp_path):
    Dump(tmp_path)
    run("merge", tmp_path)
    (tmp_path / "h5stitch-undo").touch()
    assert "no part was deleted" in unchanged_by(tmp_path, "merge", tmp_path, DELETE, code=OUTPUT)


def refer(file, kind, dump):
    """Makes an open file need the second part of a dump in the same folder."""
    name = dump.parts[1].name
    if kind == "link":
        file.require_group("deep/down")["other"] = h5py.ExternalLink(name, "/density")
    elif kind == "moved link":
        file["other"] = h5py.ExternalLink(f"/no/such/folder/{name}", "/density")
    elif kind == "raw":
        file.create_dataset("other", (8,), "u1", external=[(name, 0, 8)])
    else:
        layout = h5py.VirtualLayout((ROWS, 6), "f8")
        layout[:] = h5py.VirtualSource(name, "density", (ROWS, 6))
        file.create_virtual_dataset("other", layout)


@pytest.mark.parametrize("kind", ["link", "moved link", "raw", "virtual"])
@pytest.mark.parametrize("how", ["whole run", "resumed", "one output"])
def test_parts_that_another_file_reads_are_kept(tmp_path, kind, how):
    dump = Dump(tmp_path)
    with h5py.File(tmp_path / "view.h5", "w") as view:
        refer(view, kind, dump)
    if how == "resumed":
        run("merge", tmp_path)
    flags = ["-o", dump.output] if how == "one output" else []
    (report,) = document("merge", tmp_path, DELETE, *flags)["sets"]
    assert any("view.h5" in note for note in report["notes"])
    dump.assert_merged()
    dump.assert_untouched()
    (tmp_path / "view.h5").unlink()
    run("merge", tmp_path, DELETE, *flags)
    dump.assert_replaced_by_output()


def test_a_file_that_is_open_for_writing_still_needs_its_sources(tmp_path):
    dump = Dump(tmp_path)
    with h5py.File(tmp_path / "view.h5", "w", libver="latest") as view:
        refer(view, "virtual", dump)
        view.flush()
        run("merge", tmp_path, DELETE)
    dump.assert_untouched()


@pytest.mark.parametrize("kind", ["link", "virtual"])
@pytest.mark.parametrize("shards", [[[]], [["--shard", f"{index}/3"] for index in range(3)]], ids=["all", "shards"])
def test_parts_that_another_set_reads_are_kept(tmp_path, kind, shards):
    needed, reader, free = (Dump(tmp_path, step) for step in range(3))
    for path in reader.parts:
        with h5py.File(path, "a") as part:
            refer(part, kind, needed)
    for flags in shards:
        run("merge", tmp_path, DELETE, "--replicated", "other", *flags)
    reader.assert_replaced_by_output()
    free.assert_replaced_by_output()
    link = "deep/down/other" if kind == "link" else "other"
    assert np.array_equal(read(reader.output, link), needed.arrays["density"][ROWS : 2 * ROWS])
    if kind == "link" or len(shards) == 1:
        needed.assert_untouched()


def test_a_part_that_changes_before_its_set_s_turn_is_scanned_again(tmp_path):
    folder = tmp_path / "run"
    Dump(folder, 0), Dump(folder, 1)
    with faults.paused(tmp_path / "log", "fsync", "merge", folder, DELETE) as (_, done):
        again = Dump(folder, 1, seed=1)
    assert done.returncode == 0, done.stderr
    again.assert_replaced_by_output()


def test_no_symbolic_link_is_left_dangling(tmp_path):
    dump = Dump(tmp_path / "out")
    (tmp_path / "restart").mkdir()
    for part in dump.parts:
        (tmp_path / "restart" / part.name).symlink_to(f"../out/{part.name}")
    assert "restart/0.h5.0 needs" in run("merge", tmp_path, DELETE).stderr
    dump.assert_untouched()
    assert names(tmp_path / "restart") == ["0.h5"]


def test_a_link_to_a_symbolic_link_keeps_its_target(tmp_path):
    dump = Dump(tmp_path / "run/out")
    (tmp_path / "elsewhere").symlink_to(dump.parts[2])
    with h5py.File(tmp_path / "run/view.h5", "w") as view:
        view["u"] = h5py.ExternalLink("../elsewhere", "/density")
    assert "view.h5 needs" in run("merge", tmp_path / "run", DELETE).stderr
    dump.assert_untouched()


@pytest.mark.parametrize("kind", ["merged", "merged without tasks", "with cells"])
def test_a_companion_that_is_more_than_a_view_is_not_deleted(tmp_path, kind):
    folder = shutil.copytree(TESTDATA / "dedalus3", tmp_path / "run")
    (companion,) = folder.glob("*.h5")
    left_out = ["--exclude", "/tasks"] if kind == "merged without tasks" else []
    run("merge", companion.with_suffix(""), "-o", tmp_path / "first.h5", *left_out)
    (tmp_path / "first.h5").replace(companion)
    if kind == "with cells":
        with h5py.File(companion, "a") as file:
            del file.attrs["h5stitch"]
    run("merge", companion.with_suffix(""), "-o", tmp_path / "other.h5", DELETE, "--finished")
    assert list(folder.rglob("*.h5")) == [companion]


def test_parts_that_the_output_links_to_are_kept(tmp_path):
    dump = Dump(tmp_path / "run")
    with h5py.File(dump.parts[0], "a") as part:
        refer(part, "link", dump)
    assert "is a link into" in run("merge", tmp_path / "run", DELETE, "--output-dir", tmp_path / "new/folder").stderr
    assert read(tmp_path / "new/folder/0.h5", "deep/down/other").shape == (ROWS, 6)


@pytest.mark.parametrize(("flags", "output"), [([], "run/u0.h5"), (["--output-dir", "a/b"], "a/b/u0.h5")])
def test_relative_links_are_rebased(tmp_path, flags, output):
    dump = Dump(tmp_path / "run", name="id{rank}/u{step}.h5")
    with h5py.File(tmp_path / "run/table.h5", "w") as table:
        table["eos"] = [1, 2, 3]
    for path in dump.parts:
        with h5py.File(path, "a") as part:
            part["eos"] = h5py.ExternalLink("../table.h5", "/eos")
    run("merge", "run", *flags, cwd=tmp_path)
    run("verify", tmp_path / output, *dump.parts)
    run("merge", "run", DELETE, "--finished", *flags, cwd=tmp_path)
    assert not dump.parts[0].exists() and read(tmp_path / output, "eos").tolist() == [1, 2, 3]


@pytest.mark.parametrize("may_change_group", [True, False])
def test_the_output_has_the_group_of_its_parts_or_shuts_its_own_out(tmp_path, may_change_group):
    groups = ({50, 51} if os.geteuid() == 0 else set(os.getgroups())) - {os.getegid(), tmp_path.stat().st_gid}
    if not groups:
        pytest.skip("this user has only one group")
    dump = Dump(tmp_path / "run")
    for part in dump.parts:
        os.chown(part, -1, min(groups))
        part.chmod(0o640)
    command = None if may_change_group else faults.traced(tmp_path / "log", ["chown", "fchownat"], "error=EPERM")
    run("merge", tmp_path / "run", command=command, umask=0o022)
    status = dump.output.stat()
    expected = (True, 0o640) if may_change_group else (False, 0o600)
    assert (status.st_gid == min(groups), status.st_mode & 0o777) == expected


def test_sets_that_are_hard_links_of_one_another(tmp_path):
    dump = Dump(tmp_path / "copy0")
    for copy in range(1, 12):
        shutil.copytree(tmp_path / "copy0", tmp_path / f"copy{copy}", copy_function=os.link)
    run("merge", tmp_path, DELETE, "--threads", 4)
    for folder in tmp_path.iterdir():
        assert names(folder) == ["0.h5"]
        dump.assert_merged(folder / "0.h5")


@pytest.mark.parametrize(("call", "when"), [("pwrite64", 1), ("fsync", 2)])
def test_another_job_deletes_a_hard_link_of_a_part(tmp_path, call, when):
    dump = Dump(tmp_path / "run")
    os.link(dump.parts[1], tmp_path / "other")
    with faults.paused(tmp_path / "log", call, "merge", tmp_path / "run", DELETE, when=when) as (_, done):
        (tmp_path / "other").unlink()
    assert done.returncode == 0, done.stderr
    dump.assert_replaced_by_output()


def test_a_run_larger_than_the_free_space(tmp_path):
    for step in range(8):
        write_blocks(tmp_path / "run", {"u": np.full((256, 512), step, "f8")}, (2, 1), f"{step}.h5", {"step": step})
    (small := tmp_path / "small").mkdir()
    script = f'mount -t tmpfs -o size=9800k none "$0" && cp {tmp_path}/run/* "$0" && "$@" && ls -A "$0"'
    done = run(
        "merge", small, DELETE, "--threads", 4, command=[*with_own_mounts(), "sh", "-c", script, str(small), *COMMAND]
    )
    assert done.stdout.split() == [f"{step}.h5" for step in range(8)] + ["h5stitch-undo"]


@pytest.mark.parametrize(
    ("name", "flags", "left"),
    [
        ("u_s{step}/u_s{step}_p{rank}.h5", [], ["u_s0.h5"]),
        ("id{rank}/u{step}.h5", ["--finished"], ["u0.h5"]),
        ("id{rank}/u{step}.h5", [], ["id0", "id1", "u0.h5"]),
        ("data/u.h5.{rank}", ["--finished", "--output-dir", "../merged"], ["data"]),
    ],
)
def test_a_set_s_own_folders_are_removed(tmp_path, name, flags, left):
    Dump(tmp_path / "run", ranks=2, name=name)
    run("merge", ".", DELETE, *flags, cwd=tmp_path / "run")
    assert names(tmp_path / "run") == left


def test_a_folder_that_was_named_or_holds_anything_stays(tmp_path):
    Dump(tmp_path, ranks=3, name="id{rank}/u{step}.h5")
    (tmp_path / "id1/log").touch()
    run("merge", tmp_path, tmp_path / "id0", DELETE, "--finished")
    assert names(tmp_path) == ["id0", "id1", "u0.h5"]


def test_rows_that_state_no_rank_are_deleted_only_on_the_user_s_word(tmp_path):
    for rank in range(3):
        with h5py.File(tmp_path / f"p.h5.{rank}", "w") as part:
            part.attrs.update(nranks=3, step=1)
            part.create_dataset("x", data=[rank, rank]).attrs["concat_axis"] = 0
    for _ in "new", "resumed":
        assert "state no rank" in unchanged_by(tmp_path, "merge", tmp_path, DELETE, code=INCONSISTENT)
        run("merge", tmp_path)
    run("merge", tmp_path, DELETE, "--expect-parts", 3)
    assert not list(tmp_path.glob("p.h5.*"))


def test_include_skips_the_sets_in_which_it_matches_nothing(tmp_path):
    Dump(tmp_path).parts[1].unlink()
    write_blocks(tmp_path, {"u": np.arange(8.0)}, (2,))
    for status in "merged", "already_merged":
        assert statuses(tmp_path, "--include", "u") == {"0.h5": "skipped", "dump.h5": status}
    for index in range(8):
        run("merge", tmp_path, "--include", "u", "--shard", f"{index}/8")
    run("merge", tmp_path, "--include", "density", code=INCOMPLETE)
    assert "--include" in unchanged_by(tmp_path, "merge", tmp_path, "--include", "typo", code=USAGE)
    run("merge", tmp_path / "dump.h5.*", "-o", tmp_path / "one.h5", "--include", "density", code=USAGE)
