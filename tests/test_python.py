"""The Python package's calls, its command, and its life in a host process."""

import ast
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time

import faults
import numpy as np
import pytest
from package import BUILT, ENVIRONMENT, h5stitch
from support import ROOT, TESTDATA, USAGE, assert_same, merge, placed, read, run, snapshot, write_blocks, write_parts

SAMPLE = TESTDATA / "cholla/0.h5.*"
WHOLE = np.arange(48.0).reshape(6, 8)
COMMAND = [sys.executable, "-m", "h5stitch"]


def python(code, *arguments):
    line = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(line, env=ENVIRONMENT, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_merge_and_verify_report_as_the_command_does(tmp_path):
    report = h5stitch.merge(SAMPLE, tmp_path / "0.h5", verify=True)
    expected = merge([SAMPLE], tmp_path / "other.h5")
    assert {**report, "seconds": 0} == {**expected, "seconds": 0, "output": str(tmp_path / "0.h5")}
    assert set(report) == set(h5stitch.Report.__annotations__)
    assert (report.parts, report.missing.reason) == (8, None)
    assert pickle.loads(pickle.dumps(report)) == report == json.loads(json.dumps(report))
    assert h5stitch.verify(os.fsencode(report.output), SAMPLE.parent.glob(SAMPLE.name)).status == "verified"


def test_inspect_gives_the_commands_json_and_text():
    (found,) = h5stitch.inspect(SAMPLE)
    assert [found] == json.loads(run("inspect", SAMPLE, "--json").stdout)["sets"]
    assert str(found) in run("inspect", SAMPLE).stdout
    assert (len(found.parts), found.error) == (8, None)
    assert "<svg" in found._repr_svg_()
    assert str(pickle.loads(pickle.dumps(found))) == str(found)


def test_options_take_the_forms_that_python_has(tmp_path):
    parts = write_blocks(tmp_path, {"E": WHOLE, "B": WHOLE}, (2, 2))
    options = {
        "include": "E",
        "chunks": (2, np.int64(8)),
        "memory": 1 << 24,
        "ghost": [(0, 0), (0, 0)],
        "threads": None,
    }
    assert h5stitch.merge(parts, tmp_path / "out.h5", compress="deflate", **options).datasets == 1
    assert_same(read(tmp_path / "out.h5", "E"), WHOLE)
    for wrong in {"verfy": True}, {"threads": "two"}, {"force": 1}, {"compress": "zip"}, {"memory": 1.5}, {"ghost": -1}:
        with pytest.raises(h5stitch.UsageError, match=next(iter(wrong))):
            h5stitch.merge(parts, tmp_path / "no.h5", **wrong)
    with pytest.raises(h5stitch.UsageError, match="not a path"):
        h5stitch.merge(3, tmp_path / "no.h5")


def test_the_stubs_list_every_option_and_every_compiled_name(tmp_path):
    with pytest.raises(h5stitch.UsageError) as caught:
        h5stitch.inspect(SAMPLE, unknown=1)
    stubs = ast.parse((ROOT / "bindings/python/h5stitch/_types.pyi").read_text())
    (options,) = (node for node in stubs.body if isinstance(node, ast.ClassDef))
    assert {field.target.id for field in options.body} == set(re.findall(r"`(\w+)`", str(caught.value))) - {"unknown"}
    stubs = ast.parse((ROOT / "bindings/python/h5stitch/_native.pyi").read_text())
    stubbed = {node.name for node in ast.walk(stubs) if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    owners = [h5stitch._native, h5stitch._native.Set, h5stitch._native.Series, h5stitch._native.Dump]
    compiled = {name for owner in owners for name in dir(owner) if name[0] != "_"}
    assert stubbed - {"__new__"} == compiled - {"VERSION"}
    assert all(getattr(h5stitch, name) for name in h5stitch.__all__)


def test_each_failure_has_its_class(tmp_path):
    parts, output = write_blocks(tmp_path, {"E": WHOLE}, (2, 2)), tmp_path / "out.h5"
    others = write_blocks(tmp_path / "other", {"E": -WHOLE}, (2, 2), attrs={"time": 2})
    narrow = write_blocks(tmp_path / "narrow", {"E": WHOLE.astype("f4")}, (2, 2))
    h5stitch.merge(parts, output)
    for kind, call in [
        (h5stitch.OutputError, lambda: h5stitch.merge(others, output)),
        (h5stitch.IncompleteError, lambda: h5stitch.merge(parts[:3], tmp_path / "no.h5")),
        (h5stitch.IncompleteError, lambda: h5stitch.open([])),
        (h5stitch.InconsistentError, lambda: h5stitch.open([*parts[:3], narrow[3]])),
        (h5stitch.UsageError, lambda: h5stitch.open(TESTDATA / "cholla_images")),
        (h5stitch.MismatchError, lambda: h5stitch.verify(output, others)),
    ]:
        with pytest.raises(h5stitch.Error) as caught:
            call()
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (type(copy), str(copy), copy.file) == (kind, str(caught.value), caught.value.file)


def test_merge_all_finishes_the_good_sets_and_then_raises(tmp_path):
    dumps = [write_blocks(tmp_path, {"E": WHOLE}, (3,), name=f"{step}.h5") for step in range(2)]
    assert [report.status for report in h5stitch.merge_all(tmp_path, dry_run=True)] == ["planned"] * 2
    dumps[0][1].unlink()
    with pytest.raises(h5stitch.IncompleteError) as caught:
        h5stitch.merge_all(tmp_path)
    assert [type(outcome) for outcome in caught.value.outcomes] == [h5stitch.IncompleteError, h5stitch.Report]
    assert_same(read(tmp_path / "1.h5", "E"), WHOLE)


def test_the_files_that_are_passed_over(tmp_path):
    [whole] = write_blocks(tmp_path, {"E": WHOLE}, (1,))
    whole = whole.rename(tmp_path / "mesh.h5")
    with pytest.raises(h5stitch.IncompleteError) as caught:
        h5stitch.merge_all(tmp_path)
    assert caught.value.passed_over == [str(whole)]
    write_blocks(tmp_path, {"E": WHOLE}, (3,))
    for sets in h5stitch.inspect(tmp_path), pickle.loads(pickle.dumps(h5stitch.merge_all(tmp_path, finished=True))):
        assert (len(sets), sets.passed_over) == (1, [str(whole)])
    assert h5stitch.merge_all(tmp_path, skip="mesh*").passed_over == []


@pytest.fixture(scope="module")
def slow_parts(tmp_path_factory):
    """Enough for several seconds of deflating."""
    cells = np.random.default_rng(1).integers(0, 4, (64, 1 << 19), "u1")
    return write_blocks(tmp_path_factory.mktemp("slow"), {"E": cells}, (2,))


def test_ctrl_c_stops_a_merge_while_other_threads_run(tmp_path, slow_parts):
    def interrupt():
        # This thread gets nowhere unless the merge has released the GIL.
        while not os.listdir(tmp_path):
            time.sleep(0.005)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        h5stitch.merge(slow_parts, tmp_path / "out.h5", compress="deflate:9", threads=2)
    signal.signal(signal.SIGINT, previous)
    assert snapshot(tmp_path) == {}


def test_a_signal_stops_a_read(tmp_path):
    def write(part, rank):
        placed(part.create_dataset("E", (1 << 20, 1 << 20), "u1", chunks=(16, 16)), rank << 20, 0)

    def stop(*_):
        raise TimeoutError

    # Each cell lies in a chunk of its own, so the whole read takes far longer than the timer.
    field, previous = h5stitch.open(write_parts(tmp_path, 2, write))["E"], signal.signal(signal.SIGALRM, stop)
    cells = np.ones((1 << 13, 1 << 12), "u1")
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    with pytest.raises(TimeoutError):
        field.read_direct(cells, np.s_[::256, ::256])
    assert cells[-1, -1] == 1
    signal.signal(signal.SIGALRM, previous)


def test_progress_is_reported_and_can_cancel(tmp_path, slow_parts):
    calls = []
    report = h5stitch.merge(SAMPLE, tmp_path / "0.h5", progress=lambda *bytes: calls.append(bytes))
    assert calls[-1] == (report.bytes, report.bytes)
    with pytest.raises(ZeroDivisionError):
        h5stitch.merge(slow_parts, tmp_path / "out.h5", compress="deflate:9", progress=lambda *_: 1 / 0)
    assert os.listdir(tmp_path) == ["0.h5"]


def test_the_command_is_the_binarys(tmp_path, slow_parts):
    assert merge([SAMPLE], tmp_path / "0.h5", command=COMMAND, env=ENVIRONMENT)["parts"] == 8
    assert run("--version", command=COMMAND, env=ENVIRONMENT).stdout.startswith(f"h5stitch {h5stitch.__version__}\n")
    assert run("merge", code=USAGE, command=COMMAND, env=ENVIRONMENT).stderr == run("merge", code=USAGE).stderr
    line = [*COMMAND, "merge", *slow_parts, "-o", tmp_path / "out.h5", "--compress", "deflate:9"]
    with subprocess.Popen(line, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as process:
        while len(os.listdir(tmp_path)) < 2 and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert (process.returncode, os.listdir(tmp_path)) == (130, ["0.h5"])


@pytest.mark.parametrize("order", ["h5stitch, h5py, netCDF4", "netCDF4, h5py, h5stitch"])
def test_it_lives_with_h5py_and_netcdf4(tmp_path, order):
    code = f"""
import sys, {order}
with h5py.File(sys.argv[1][:-1] + "0"), netCDF4.Dataset(sys.argv[2] + ".nc", "w") as other:
    h5stitch.merge(sys.argv[1], sys.argv[2], verify=True, compress="deflate")
    other.createDimension("x", 1)
ours = h5stitch.open(sys.argv[1])["density"][...]
print(*((ours == reader(sys.argv[2])["density"][...]).all() for reader in (h5py.File, netCDF4.Dataset)))
"""
    assert python(code, SAMPLE, tmp_path / "0.h5") == "True True\n"


def test_merging_imports_nothing_slow(tmp_path):
    code = (
        "from sys import *; old = set(modules); import h5stitch; h5stitch.merge(*argv[1:]); print(*set(modules) - old)"
    )
    imported = python(code, SAMPLE, tmp_path / "0.h5").split()
    assert {name.split(".")[0] for name in imported} <= {"h5stitch", "__future__"}


FROM_PYTHON = "import h5stitch; h5stitch.open(sys.argv[1], threads=2)"
FROM_C = (
    f"from ctypes import *; library = CDLL({str(BUILT / 'libh5stitch.so')!r}); inputs = c_char_p(sys.argv[1].encode());"
    "sys.exit(library.h5stitch_open(byref(inputs), c_size_t(1), b'threads = 2', byref(c_void_p())))"
)


@pytest.fixture(scope="module")
def many_parts(tmp_path_factory):
    """With checksums, so that each has to go through libhdf5."""
    parts = write_blocks(tmp_path_factory.mktemp("many"), {"E": np.arange(300)}, (300,), libver="latest")
    return parts[0].with_suffix(".*")


@pytest.mark.parametrize(
    ("code", "helpers"),
    [(FROM_PYTHON, 1), (f"sys.executable = '/bin/true'; {FROM_PYTHON}", 0), (FROM_C, 1)],
    ids=["python", "embedded", "c"],
)
def test_many_parts_are_scanned_by_a_helper_too_but_never_by_the_host(tmp_path, many_parts, code, helpers):
    log, host = tmp_path / "calls", [sys.executable, "-c", f"import sys; {code}"]
    run(many_parts, command=faults.traced(log, ["execve", "openat"], command=host), env=ENVIRONMENT)
    calls = faults.calls(log)
    started = {call.thread for call in calls[1:] if call.name == "execve"}
    assert len(started) == helpers
    assert started <= {call.thread for call in calls if "dump.h5" in call.text}


def test_restore(tmp_path):
    parts = write_blocks(tmp_path, {"u": WHOLE}, (2, 2))
    before, seen = [part.read_bytes() for part in parts], []
    assert h5stitch.merge_all(tmp_path, delete_inputs=True)[0].undo_bytes > 0
    assert h5stitch.restore(tmp_path, rank=2)[0].restored == 1
    (report,) = h5stitch.restore(tmp_path / "dump.h5", progress=lambda *sizes: seen.append(sizes))
    assert (report.status, report.restored, seen[-1]) == ("restored", 3, (report.bytes, report.bytes))
    assert [part.read_bytes() for part in parts] == before
    parts[0].write_text("newer")
    with pytest.raises(h5stitch.OutputError, match="exists"):
        h5stitch.restore(tmp_path)
    with pytest.raises(h5stitch.UsageError, match="not an option of restore"):
        h5stitch.restore(tmp_path, ghost=1)


@pytest.mark.parametrize("ranks", [(3, 1), "3x1"])
def test_split_reports_its_progress(tmp_path, ranks):
    write_blocks(tmp_path / "old", {"u": WHOLE}, (2, 2))
    seen = []
    options = {"ranks": ranks, "output_dir": tmp_path / "new"}
    (report,) = h5stitch.split(tmp_path / "old", progress=lambda *sizes: seen.append(sizes), **options)
    assert (report.status, report.process_grid, seen[-1]) == ("split", [3, 1], (WHOLE.nbytes, WHOLE.nbytes))
    with pytest.raises(h5stitch.OutputError, match="exists"):
        h5stitch.split(tmp_path / "old", **options)
    with pytest.raises(h5stitch.UsageError, match="not an option of merge"):
        h5stitch.merge_all(tmp_path / "old", ranks=2)
