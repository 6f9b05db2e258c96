"""Runs the scripts in examples/batch with the variables that their schedulers set."""

import json
import os
import shlex

import numpy as np
import pytest
from dumps import Dump, names
from support import COMMAND, INCOMPLETE, ROOT, run, write_blocks

RUN = "my run"


def statuses_in(report):
    return [one["status"] for one in json.loads(report.read_text())["sets"]]


@pytest.fixture
def submit(tmp_path):
    program = tmp_path / "bin/h5stitch"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    program.chmod(0o755)

    def submit(script, job, code=0, report=None, **variables):
        variables["PATH"] = f"{program.parent}:{os.environ['PATH']}"
        if script.startswith("pbs"):
            variables.update(PBS_JOBID=job, PBS_O_WORKDIR=str(tmp_path), RUN_DIR=RUN)
            arguments, folder = [], program.parent
        else:
            variables.update(SLURM_JOB_ID=job, SLURM_ARRAY_JOB_ID="9", SLURM_PROCID="0", SLURM_NTASKS="1")
            arguments, folder = [RUN], tmp_path
        run(*arguments, command=[ROOT / "examples/batch" / script], cwd=folder, env=os.environ | variables, code=code)
        task_or_job = f"9_{variables['SLURM_ARRAY_TASK_ID']}" if "array" in script else job
        return statuses_in(tmp_path / f"h5stitch-{report or task_or_job}.json")

    return submit


@pytest.mark.parametrize("script", ["slurm-epilogue.sh", "pbs-epilogue.sh"])
def test_an_epilogue_after_a_job_that_died_in_its_last_dump(tmp_path, submit, script):
    whole, last = Dump(tmp_path / RUN, 0), Dump(tmp_path / RUN, 1)
    last.parts[3].write_bytes(b"")
    assert submit(script, "1", INCOMPLETE) == ["merged", "failed"]
    whole.assert_replaced_by_output()
    last.restore()
    assert submit(script, "2") == ["already_merged", "merged"]
    last.assert_replaced_by_output()


@pytest.mark.parametrize("script", ["slurm-epilogue.sh", "pbs-epilogue.sh", "slurm-array.sh"])
def test_the_last_set_of_an_ended_run_is_deleted_although_it_has_room_for_records(tmp_path, submit, script):
    write_blocks(tmp_path / RUN, {"u": np.ones((4, 3))}, (2,), maxshape=(2, None))
    for task in range(4):
        submit(script, str(task), SLURM_ARRAY_TASK_ID=str(task))
    assert names(tmp_path / RUN) == ["dump.h5"]


@pytest.mark.parametrize(("script", "name"), [("slurm-epilogue.sh", "1"), ("slurm-array.sh", "9_{}")])
def test_a_requeued_job_keeps_its_earlier_report(tmp_path, submit, script, name):
    Dump(tmp_path / RUN)
    task = next(task for task in "0123" if submit(script, "1", SLURM_ARRAY_TASK_ID=task))
    name = name.format(task)
    again = submit(script, "1", report=f"{name}.1", SLURM_ARRAY_TASK_ID=task, SLURM_RESTART_COUNT="1")
    assert (statuses_in(tmp_path / f"h5stitch-{name}.json"), again) == (["merged"], ["already_merged"])


def test_a_job_array(tmp_path, submit):
    dumps = [Dump(tmp_path / RUN, step, 2) for step in range(8)]
    shares = [submit("slurm-array.sh", str(task), SLURM_ARRAY_TASK_ID=str(task)) for task in range(4)]
    assert [status for share in shares for status in share] == ["merged"] * 8
    for dump in dumps:
        dump.assert_replaced_by_output()
