"""`h5stitch verify RUN`: every merged file is compared with its parts, or named with the reason why not."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from dumps import Dump, document, unchanged_by
from launcher import mpirun
from package import h5stitch
from support import INCOMPLETE, MISMATCH, TESTDATA, USAGE, run


def statuses(*arguments, **options):
    return {Path(one["output"]).name: one["status"] for one in document("verify", *arguments, **options)["sets"]}


def spoil(path):
    with h5py.File(path, "a") as file:
        file["density"][1, 2] = -1


@pytest.fixture
def dumps(tmp_path):
    made = [Dump(tmp_path / "run", step) for step in range(3)]
    run("merge", tmp_path / "run", "--no-sync")
    return made


@pytest.mark.parametrize("sample", ["cholla", "cholla_images", "vorpal", "arepo", "dedalus3"])
def test_real_runs(tmp_path, sample):
    folder = shutil.copytree(TESTDATA / sample, tmp_path / "run")
    assert "cannot be checked" in unchanged_by(folder, "verify", folder, code=INCOMPLETE)
    merged = {Path(one["output"]).name for one in document("merge", folder, "--finished")["sets"]}
    assert statuses(folder) == dict.fromkeys(merged, "verified")


def test_one_wrong_file_fails_the_run_and_does_not_stop_it(tmp_path, dumps):
    (tmp_path / "run/0.h5.xmf").write_text("<Xdmf/>")
    assert unchanged_by(tmp_path, "verify", tmp_path / "run", code=0).endswith("3 sets: 3 verified\n")
    spoil(dumps[1].output)
    expected = {"0.h5": "verified", "1.h5": "failed", "2.h5": "verified"}
    for inputs in [tmp_path], [tmp_path / "run/*.h5"], [dump.output for dump in dumps]:
        assert statuses(*inputs, code=MISMATCH) == expected
    assert statuses(dumps[0].output) == {"0.h5": "verified"}
    assert statuses(tmp_path, "--skip", "1.h5*") == {"0.h5": "verified", "2.h5": "verified"}


def test_what_cannot_be_checked_is_named_even_when_quiet(tmp_path, dumps):
    Dump(tmp_path / "run", 4)
    run("merge", "run/[14].h5.*", "--delete-inputs", cwd=tmp_path)
    run("restore", "run/4.h5", "--rank", "2", cwd=tmp_path)
    for part in dumps[2].parts:
        part.unlink()
    assert run("verify", "run", "-q", cwd=tmp_path).stderr.splitlines() == [
        "warning: run/1.h5: not checked: its parts were deleted",
        f"warning: run/2.h5: not checked: its parts are neither beside it nor in {tmp_path / 'run'}",
        "warning: run/4.h5: not checked: its parts were deleted, except for 1 of 4",
    ]
    assert run("verify", tmp_path).stderr.endswith("4 sets: 1 verified, 3 not checked\n")


@pytest.mark.parametrize("is_whole", [True, False])
def test_parts_without_a_merged_file_fail_the_run(tmp_path, dumps, is_whole):
    dumps[1].output.unlink()
    if not is_whole:
        dumps[1].parts[0].unlink()
    assert statuses(tmp_path, code=INCOMPLETE) == {"0.h5": "verified", "1.h5": "failed", "2.h5": "verified"}
    assert statuses(tmp_path, "--skip", "1.h5*") == {"0.h5": "verified", "2.h5": "verified"}


def test_checking_nothing_is_a_failure(tmp_path):
    assert "nothing was verified" in run("verify", tmp_path, code=INCOMPLETE).stderr
    run("verify", tmp_path / "absent", code=INCOMPLETE)
    Dump(tmp_path)
    run("merge", tmp_path, "--delete-inputs")
    assert "0.h5 cannot be checked: its parts were deleted" in run("verify", tmp_path, code=INCOMPLETE).stderr
    run("restore", tmp_path)
    assert statuses(tmp_path) == {"0.h5": "verified"}


@pytest.mark.parametrize("lost", [1, 3])
def test_lost_parts_are_a_fault(tmp_path, dumps, lost):
    for part in dumps[0].parts[-lost:]:
        part.unlink()
    assert statuses(tmp_path, code=INCOMPLETE)["0.h5"] == "failed"


@pytest.mark.parametrize("length", [0, 2000])
@pytest.mark.parametrize("has_parts", [True, False])
def test_a_merged_file_that_is_cut_short_is_a_fault(tmp_path, dumps, length, has_parts):
    if not has_parts:
        run("merge", tmp_path / "run/1.h5.*", "--delete-inputs")
    dumps[1].output.write_bytes(dumps[1].output.read_bytes()[:length])
    found = statuses(tmp_path, code=MISMATCH if has_parts else INCOMPLETE)
    assert found == {"0.h5": "verified", "1.h5": "failed", "2.h5": "verified"}


def test_a_copy_is_checked_against_its_own_parts(tmp_path, dumps):
    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy")
    spoil(copy / "2.h5.1")
    assert str(copy / "2.h5.1") in run("verify", copy, code=MISMATCH).stderr


def test_files_that_were_merged_into_another_folder(tmp_path):
    dump, merged = Dump(tmp_path / "run"), tmp_path / "merged"
    run("merge", tmp_path / "run", "--output-dir", merged)
    assert statuses(merged) == statuses(tmp_path) == {"0.h5": "verified"}
    run("verify", merged / "0.h5", *dump.parts, "--output-dir", merged, code=USAGE)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    run("verify", merged, code=INCOMPLETE)
    assert statuses(moved, "--output-dir", merged) == {"0.h5": "verified"}


def test_a_later_simulation_in_the_same_folder_is_not_taken_for_the_deleted_parts(tmp_path):
    Dump(tmp_path / "run")
    run("merge", tmp_path / "run", "--output-dir", tmp_path / "merged", "--delete-inputs")
    Dump(tmp_path / "run", seed=1)
    assert "its parts were deleted" in run("verify", tmp_path / "merged", code=INCOMPLETE).stderr


def test_a_name_and_flags_of_the_users_choice_need_not_be_repeated(tmp_path):
    folder = tmp_path / "run"
    folder.mkdir()
    for rank, name in enumerate(["west.h5", "east.h5"]):
        with h5py.File(folder / name, "w") as part:
            part.create_dataset("density", data=np.full((2, 3), rank)).attrs["corner"] = [2 * rank, 0]
    run("merge", *folder.iterdir(), "-o", folder / "all.h5", "--offset-attr", "corner")
    found = document("verify", folder.rename(tmp_path / "moved"))
    assert [one["status"] for one in found["sets"]] == ["verified"] and found["passed_over"] == []


def test_python(tmp_path, dumps):
    run("merge", *Dump(tmp_path / "run", 3).parts, "--delete-inputs")
    assert [report.status for report in h5stitch.verify_all(tmp_path)] == ["verified"] * 3 + ["unchecked"]
    spoil(dumps[0].output)
    with pytest.raises(h5stitch.MismatchError) as raised:
        h5stitch.verify_all(tmp_path)
    assert len(raised.value.outcomes) == 4


def test_mpi_ranks_share_the_work(tmp_path, dumps):
    Dump(tmp_path / "run", 3)
    spoil(dumps[1].output)
    found = statuses(tmp_path / "run", command=mpirun(3), code=MISMATCH)
    assert list(found.values()) == ["verified", "failed", "verified", "failed"]
