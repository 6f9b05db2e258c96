"""The shared library, from C, from Fortran and through ctypes, and the example in each language."""

import ctypes
import json
import re
import subprocess
import sys

import h5py
import numpy as np
import pytest
from launcher import mpi_build, mpirun
from netcdf_sets import contents, nemo
from package import BUILT, ENVIRONMENT
from support import INCOMPLETE, MISMATCH, OUTPUT, ROOT, TESTDATA, USAGE, assert_same, read, run, tool, write_blocks

INCLUDE, LIBRARY = ROOT / "bindings/c/include", BUILT / "libh5stitch.so"
SAMPLE = TESTDATA / "cholla/0.h5.*"
WHOLE = np.arange(-1, 4 * 6 * 5 - 1, dtype=">i8").reshape(4, 6, 5)
DEFINED = {
    name: int(n) for name, n in re.findall(r"#define H5STITCH_(\w+) (\d+)", (INCLUDE / "h5stitch.h").read_text())
}


def output_of(*line):
    return subprocess.run(list(map(str, line)), stdout=subprocess.PIPE, text=True, check=True).stdout


def build(compiler, source, folder, *flags, library=LIBRARY):
    is_fortran = source.suffix == ".f90"
    language = ["-std=f2018", "-fcheck=all", "-J", folder, INCLUDE / "h5stitch.f90"] if is_fortran else ["-I", INCLUDE]
    linking = ["-L", library.parent, "-lh5stitch", f"-Wl,-rpath,{library.parent}"]
    output_of(tool(compiler), "-Wall", "-Wextra", "-Werror", *language, source, *linking, *flags, "-o", folder / "main")
    return [str(folder / "main")]


def example(language, folder):
    source = ROOT / f"examples/stitch.{language}"
    if language == "c":
        hdf5 = output_of(tool("pkg-config"), "--cflags", "--libs", "hdf5-serial").split()
        return build("cc", source, folder, "-std=c99", "-pedantic", *hdf5)
    if language == "f90":
        return build("gfortran", source, folder)
    return [sys.executable, source] if language == "py" else [BUILT / "examples/stitch"]


@pytest.mark.parametrize("language", ["rs", "py", "c", "f90"])
def test_the_examples(tmp_path, language):
    command, output = example(language, tmp_path), tmp_path / "0.h5"
    said = run(SAMPLE, output, "density", command=command, env=ENVIRONMENT).stdout
    assert f"sums to {read(output, 'density')[0].sum():.6f}\nmerged" in said
    run("verify", output, SAMPLE)
    failed = run(SAMPLE, output, "absent", command=command, env=ENVIRONMENT, code=None)
    assert failed.returncode and "no object" in failed.stderr


def exported(library):
    return {line.split()[-1] for line in output_of(tool("nm"), "-D", "--defined-only", library).splitlines()}


def test_nothing_but_the_interface_is_exported():
    declared = set(re.findall(r"^\w.*\b(h5stitch_\w+)\(", (INCLUDE / "h5stitch.h").read_text(), re.MULTILINE))
    assert exported(LIBRARY) == declared | {"h5stitch_refuse"}
    assert all(name.startswith("PyInit_") for name in exported(BUILT / "lib_native.so"))
    for library in LIBRARY, BUILT / "lib_native.so":
        assert not re.search(r"\bH5", output_of("nm", "-D", "--undefined-only", library))


def test_the_fortran_constants_are_the_headers():
    constants = {
        name: int(n) for name, n in re.findall(r"H5STITCH_(\w+) = (\d+)", (INCLUDE / "h5stitch.f90").read_text())
    }
    assert len(constants) == 12 and constants.items() <= DEFINED.items()


class Library:
    """Calls a function, and gives its status with the message or the report."""

    def __init__(self):
        self.raw = ctypes.CDLL(LIBRARY)
        self.raw.h5stitch_message.restype = self.raw.h5stitch_report.restype = ctypes.c_char_p
        self.raw.h5stitch_passed_over.restype = ctypes.c_char_p

    def __call__(self, name, *arguments, status=0):
        def converted(value):
            if isinstance(value, list):
                return (ctypes.c_char_p * len(value))(*map(converted, value))
            if isinstance(value, np.ndarray):
                return ctypes.c_void_p(value.ctypes.data)
            if isinstance(value, int):
                return ctypes.c_size_t(value)
            return value if value is None or isinstance(value, ctypes.c_void_p) else str(value).encode()

        found, message = getattr(self.raw, f"h5stitch_{name}")(*map(converted, arguments)), self.message()
        assert (found, bool(message)) == (status, bool(status)), message
        return message if status else self.report()

    def message(self):
        return self.raw.h5stitch_message().decode()

    def report(self):
        return json.loads(self.raw.h5stitch_report())


@pytest.fixture
def call():
    return Library()


@pytest.fixture
def parts(tmp_path):
    return write_blocks(tmp_path, {"E": WHOLE, "half": WHOLE / 2}, (2, 3), attrs={"time": 1.5, "code": "ours"})


def test_land_value(tmp_path, call):
    parts, output = nemo(tmp_path / "run", land=[5]).parts, tmp_path / "out.nc"
    assert "in quotes" in call("merge", parts, 5, output, "land_value = nan", status=USAGE)
    call("merge", parts, 5, output, "land_value = -7.0")
    assert contents(output)[1]["depth"][-1, -1] == -7


def test_merge_verify_and_inspect(tmp_path, call, parts):
    output = tmp_path / "out.h5"
    assert (
        call("merge", parts, 6, output, "include = 'E',\nchunks = [1, 6, 5], compress = \"deflate\"")["datasets"] == 1
    )
    with h5py.File(output) as merged:
        assert (merged["E"].chunks, merged["E"].compression) == ((1, 6, 5), "gzip")
    assert call("verify", output, parts, 6, None)["status"] == "verified"
    assert call("inspect", [tmp_path / "dump.*"], 1, "")[0]["datasets"][0]["shape"] == [4, 6, 5]
    assert "rank 5" in call("inspect", parts, 5, None, status=INCOMPLETE)
    others = write_blocks(tmp_path / "other", {"E": WHOLE + 1}, (2, 3))
    call("verify", output, others, 6, None, status=MISMATCH)
    assert "exists" in call("merge", others, 6, output, None, status=OUTPUT)


def test_without_an_output_all_sets_are_merged(tmp_path, call, parts):
    write_blocks(tmp_path, {"E": WHOLE}, (3,), name="bad.h5")[1].unlink()
    call("merge", [tmp_path], 1, None, None, status=INCOMPLETE)
    assert [found["status"] for found in call.report()] == ["failed", "merged"]
    assert_same(read(tmp_path / "dump.h5", "E"), WHOLE)


def test_the_files_that_are_passed_over(tmp_path, call, parts):
    whole = write_blocks(tmp_path, {"E": WHOLE}, (1,), name="mesh")[0].rename(tmp_path / "mesh.h5")
    for options, expected in ("finished = true", [str(whole)]), ("skip = 'mesh*'", []):
        call("merge", [tmp_path], 1, None, options)
        assert json.loads(call.raw.h5stitch_passed_over()) == expected


def test_bad_arguments_are_refused(tmp_path, call, parts):
    output = tmp_path / "out.h5"
    assert "NULL" in call("merge", None, 1, output, None, status=USAGE)
    assert "NULL" in call("merge", [None], 1, output, None, status=USAGE)
    assert "NULL" in call("verify", None, parts, 6, None, status=USAGE)
    assert "NULL" in call("open", parts, 6, None, None, status=USAGE)
    assert "NULL" in call("shape", None, "E", None, None, status=USAGE)
    assert "verify = true" in call("merge", parts, 6, output, "--verify", status=USAGE)
    assert "verfy" in call("merge", parts, 6, output, "verfy = true", status=USAGE)
    assert "MPI" in call("merge_mpi_f", 0, parts, 6, output, None, status=USAGE)
    assert not output.exists()


def test_reading(call, parts):
    def numbers(*values):
        return np.array(values, "u8")

    def cells(name, kind, dtype, length, *selection, **expected):
        to = np.zeros(length, dtype)
        said = call("read", opened, name, *(selection or [0, None, None, None]), DEFINED[kind], to, length, **expected)
        return said or to

    handle, axes, shape = numbers(1), numbers(0), np.zeros(DEFINED["MAX_AXES"], "u8")
    call("open", parts, 5, None, handle, status=INCOMPLETE)
    assert handle[0] == 0
    assert call("open", parts, 6, None, handle)["parts"] == 6
    opened = ctypes.c_void_p(int(handle[0]))
    assert call("shape", opened, "E", axes, shape) == {
        "class": "integer",
        "size": 8,
        "signed": True,
        "big_endian": True,
    }
    assert shape[: axes[0]].tolist() == [4, 6, 5]

    assert cells("E", "BYTES", "u1", WHOLE.nbytes).tobytes() == WHOLE.tobytes()
    for kind in "FLOAT32", "FLOAT64", "INT32", "INT64", "UINT32", "UINT64":
        found = cells("E", kind, kind.lower(), 20, 2, numbers(1, 2), None, numbers(2, 3))
        assert found.tolist() == WHOLE[1::2, 2::3].ravel().tolist()
    assert "cannot hold" in cells("E", "UINT32", "u4", 120, status=USAGE)
    assert "cannot hold" in cells("half", "INT64", "i8", 120, status=USAGE)
    assert "holds 119" in cells("E", "INT64", "i8", 119, status=USAGE)
    assert "axis 0" in cells("E", "INT64", "i8", 30, 1, numbers(4), numbers(1), None, status=USAGE)
    assert "axis 0" in cells("E", "INT64", "i8", 60, 1, numbers(1), numbers(2), numbers(2**64 - 1), status=USAGE)
    assert "is 0" in cells("E", "INT64", "i8", 30, 1, None, numbers(1), numbers(0), status=USAGE)
    assert "not a type" in cells("E", "MAX_AXES", "i8", 120, status=USAGE)

    time = np.zeros(2, "f4")
    call("attribute", opened, "/", "time", DEFINED["FLOAT32"], time, 1)
    assert time.tolist() == [1.5, 0]
    assert "has 1 elements" in call("attribute", opened, "/", "time", DEFINED["FLOAT32"], time, 2, status=USAGE)
    assert call("attribute", opened, "/", "code", DEFINED["BYTES"], None, 0) == ["ours"]
    call.raw.h5stitch_close(opened)


def test_fortran_counts_from_one_with_the_fastest_axis_first(tmp_path, parts):
    command = build("gfortran", ROOT / "tests/programs/reading.f90", tmp_path)
    lines = run(*parts, command=command, cwd=tmp_path).stdout.splitlines()
    assert lines[0].split() == ["5", "6", "4"]
    assert [int(word) for word in lines[1].split()] == WHOLE[2, 1::2, 0:4:3].ravel().tolist()
    assert [float(word) for word in lines[2].split()] == [1.5, WHOLE.sum() / 2]
    assert lines[3:5] == ["2 start, count and step need one integer for every axis, and indices start at 1"] * 2
    assert lines[5] == "T"
    assert_same(read(tmp_path / "dump.h5", "E"), WHOLE)


def test_fortran_deletes_and_restores(tmp_path, parts):
    before = [part.read_bytes() for part in parts]
    command = build("gfortran", ROOT / "tests/programs/restoring.f90", tmp_path)
    (report,) = json.loads(run(command=command, cwd=tmp_path).stdout)
    assert (report["status"], report["restored"]) == ("restored", 2)
    assert [part.read_bytes() for part in parts if part.exists()] == before[:2]


def test_fortran_splits(tmp_path, parts):
    command = build("gfortran", ROOT / "tests/programs/splitting.f90", tmp_path)
    (report,) = json.loads(run(command=command, cwd=tmp_path).stdout)
    assert (report["status"], report["process_grid"][:2]) == ("split", [3, 1])
    assert sorted(part.name for part in (tmp_path / "new").iterdir()) == ["dump.h5.0", "dump.h5.1", "dump.h5.2"]


def test_fortran_verifies_a_run(tmp_path, parts):
    command = build("gfortran", ROOT / "tests/programs/verifying.f90", tmp_path)
    (report,) = json.loads(run(command=command, cwd=tmp_path).stdout)
    assert (report["output"], report["status"], report["parts"]) == ("dump.h5", "verified", len(parts))


def with_mpi(compiler, source, folder):
    mpi_build()
    return build(compiler, ROOT / "tests/programs" / source, folder, library=BUILT / "mpi/libh5stitch.so")


def test_c_merges_with_the_callers_communicator(tmp_path, parts):
    def results(output, options):
        done = run(tmp_path / "dump.h5.*", output, options, command=mpirun(4, command=program))
        return [json.loads(line) for line in done.stdout.splitlines()]

    program = with_mpi("mpicc", "ranks.c", tmp_path)
    merged = results(tmp_path / "out.h5", "timeout = 60, verify = true")
    assert [(status, report["status"], report["verified"]) for status, report in merged] == [(0, "merged", True)] * 2
    assert_same(read(tmp_path / "out.h5", "E"), WHOLE)
    parts[2].unlink()
    assert results(tmp_path / "no.h5", "") == [[INCOMPLETE, None]] * 2
    assert exported(BUILT / "mpi/libh5stitch.so") == exported(LIBRARY)


def test_fortran_merges_with_the_callers_communicator(tmp_path, parts):
    run(command=mpirun(2, command=with_mpi("mpifort", "ranks.f90", tmp_path)), cwd=tmp_path)
    assert_same(read(tmp_path / "dump.h5", "E"), WHOLE)
