"""What the command prints: the log, the JSON document, the progress bar, help, completions and the man page."""

import contextlib
import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import termios
from xml.etree import ElementTree

import faults
import h5py
import pytest
from dumps import Dump, document, started
from support import COMMAND, INCOMPLETE, MISMATCH, OUTPUT, USAGE, provenance, run, tool

COMMANDS = ["merge", "inspect", "verify", "restore", "doctor", "completions", "man"]


def test_the_log_has_one_plain_line_a_set_and_a_summary(tmp_path):
    for step in range(3):
        Dump(tmp_path / "run", step)
    run("merge", "run/0.h5.*", cwd=tmp_path)
    done = run("merge", "run", cwd=tmp_path)
    *sets, summary = done.stderr.splitlines()
    size, timing = r"4 parts \(generic\), 3 datasets, 2.2 KiB", r" in [\d.]+ s \([\d.]+ \w*B/s\)"
    patterns = [f"run/0.h5: already merged from {size}", *(f"run/{n}.h5: merged from {size}{timing}" for n in (1, 2))]
    assert len(sets) == 3 and all(map(re.fullmatch, patterns, sorted(sets))), sets
    assert re.fullmatch(f"3 sets: 2 merged, 1 already merged; 4.5 KiB{timing}", summary)
    assert done.stdout == "" and run("merge", "run", "-q", cwd=tmp_path).stderr == ""


def on_a_terminal(*arguments, command):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    shown = b""
    with subprocess.Popen([*command, *map(str, arguments)], stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                shown += data
    return shown.decode()


def test_a_terminal_shows_bytes_rate_and_time_left(tmp_path):
    for step in range(3):
        Dump(tmp_path / "run", step)
    slowly = faults.traced(tmp_path / "log", "fsync", "delay_exit=60ms")
    shown = on_a_terminal("merge", tmp_path / "run", "--threads", 1, command=slowly)
    assert re.search(r"1 of 3 sets .* 2.25 KiB of 6.75 KiB, [\d.]+ \w*B/s, \w+ left", shown), shown
    assert on_a_terminal("merge", tmp_path / "run", "--force", "-q", command=COMMAND) == ""


def test_the_document_of_a_run(tmp_path):
    good, bad = Dump(tmp_path, 0), Dump(tmp_path, 1)
    bad.parts[2].unlink()
    parsed = document("merge", tmp_path, "--delete-inputs", code=INCOMPLETE)
    merged, failed = parsed["sets"]
    assert parsed["error"] is None and parsed["version"] in run("--version").stdout
    expected = {"output": str(good.output), "status": "merged", "parts": 4, "bytes": 2304, "deleted": 4}
    assert merged.items() >= expected.items()
    assert (failed["output"], failed["status"]) == (str(bad.output), "failed")
    assert (failed["error"]["kind"], failed["error"]["file"]) == ("incomplete", str(bad.parts[2]))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "subcommand"),
        (["merge"], "<INPUT>"),
        (["merge", "x", "--frobnicate"], "--frobnicate"),
        (["merge", "x", "--threads", "many"], "many"),
        (["merge", "x", "--threads", "0", "-o", "y"], "--threads"),
        (["merge", "x", "-o", "y", "--shard", "0/2"], "--shard"),
        (["inspect", "x", "--convention", "none"], "unknown convention"),
        (["verify"], "<INPUT>"),
    ],
)
def test_wrong_usage_has_a_document_too(arguments, cause):
    parsed = document(*arguments, code=USAGE)
    assert parsed["error"]["kind"] == "usage" and cause in parsed["error"]["message"] and parsed["sets"] == []


def test_a_lost_document_is_a_failure_and_a_closed_log_is_not(tmp_path):
    dump = Dump(tmp_path)
    with open("/dev/full", "w") as full:
        assert subprocess.run([*COMMAND, "merge", tmp_path], stderr=full).returncode == 0
        assert subprocess.run([*COMMAND, "merge", tmp_path, "--json"], stdout=full).returncode == OUTPUT
    dump.assert_merged()
    with started("man") as process:
        process.stdout.close()
        assert process.wait() == 0


@pytest.mark.parametrize("name", ["a\nb\x1b[31m\x07\x9b", "<a>&\"'\uffff", os.fsdecode(b"caf\xe9\xff"), "n" * 240])
def test_odd_names_stay_text(tmp_path, name):
    folder, picture = tmp_path / name, tmp_path / "picture.svg"
    good, bad = (Dump(folder, step, 2, name + "{step}.h5.{rank}", name + "{step}.h5") for step in range(2))
    bad.parts[1].unlink()
    shown = run("inspect", folder, "--svg", picture, code=INCOMPLETE)
    merged = run("merge", folder / "*.h5.*", "--delete-inputs", "--json", code=INCOMPLETE)
    again = run("merge", good.parts[0].with_suffix(".*"))
    good.assert_replaced_by_output()
    assert len(again.stderr.splitlines()) == 1 and "already merged" in again.stderr
    texts = [shown.stdout, shown.stderr, merged.stderr, run("inspect", good.output).stdout, picture.read_text()]
    texts.append(run("merge", f"--{name}", code=USAGE).stderr)
    assert not any(re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]|a\nb", text) for text in texts)
    assert ElementTree.parse(picture).getroot().tag.endswith("svg")
    assert json.loads(merged.stdout)["sets"][0]["output"] == os.fsencode(good.output).decode(errors="replace")
    assert len(provenance(good.output)["parts"]) == 2


def test_verify_names_the_first_difference_and_its_part(tmp_path):
    dump = Dump(tmp_path)
    run("merge", tmp_path)
    assert "the same, bit for bit" in run("verify", dump.output, tmp_path).stderr
    run("verify", dump.output, *dump.parts[:3], code=INCOMPLETE)
    run("verify", tmp_path / "absent.h5", *dump.parts, code=INCOMPLETE)
    with h5py.File(dump.output, "a") as output:
        output["density"][9:, 3] = -0.0
    error = document("verify", dump.output, *dump.parts, code=MISMATCH)["sets"][0]["error"]
    assert "/density[9, 3]" in error["message"] and error["file"] == str(dump.parts[2])
    with h5py.File(dump.output, "a") as output:
        output.attrs["step"] = 1
    assert "/@step is 1" in run("verify", dump.output, *dump.parts, code=MISMATCH).stderr


def test_a_job_with_one_cpu_starts_no_scan_helper(tmp_path):
    Dump(tmp_path / "run", ranks=60)
    command = faults.traced(tmp_path / "log", ["clone", "clone3", "fork", "vfork"])
    one = {min(os.sched_getaffinity(0))}
    run("merge", tmp_path / "run", command=command, preexec_fn=lambda: os.sched_setaffinity(0, one))
    assert not [call for call in faults.calls(tmp_path / "log") if "CLONE_THREAD" not in call.text]


def test_help_names_the_formats_and_the_version_names_the_build():
    assert "netCDF" in run("-h").stdout and "netCDF-4 or classic netCDF" in run("--help").stdout
    pattern = r"h5stitch [\d.]+\nlibhdf5 [12]\.\d+\.\d+, (built in|from the system)\nfeatures: cli(, mpi)?(, static)?\n"
    origin, _, static = re.fullmatch(pattern, run("--version").stdout).groups()
    assert (origin == "built in") == bool(static)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line", ["{}\n", "{}\r\n", "{}\r", " {:40}\n", "{} \t\r\n \r\n"])
def test_a_list_reads_like_a_clean_one(tmp_path, line, encoding):
    dump = Dump(tmp_path / "caf\xe9 run")
    names = [str(part.relative_to(tmp_path)) for part in dump.parts]
    (tmp_path / "list").write_bytes("".join(map(line.format, names)).encode(encoding))
    run("merge", "@list", "-o", dump.output, cwd=tmp_path)
    dump.assert_merged()


def test_a_listed_name_keeps_blanks_of_its_own(tmp_path):
    dump = Dump(tmp_path, name="{step}.h5.{rank} ")
    run("merge", "@-", "-o", dump.output, input="\n".join(map(str, dump.parts)))
    dump.assert_merged()


def flags_of(command):
    return set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", run(command, "--help").stdout, re.MULTILINE))


def test_the_man_page_has_every_command_and_flag():
    page = run("man").stdout
    formatted = subprocess.run([tool("groff"), "-man", "-ww", "-Tutf8"], input=page, capture_output=True, text=True)
    assert formatted.stderr == "" and "EXIT STATUS" in page
    for command in COMMANDS:
        assert f"H5STITCH {command.upper()}" in page
        assert all(flag.replace("-", "\\-") in page for flag in flags_of(command))


@pytest.mark.parametrize(("typed", "offered"), [("ins", "inspect"), ("merge --del", "--delete-inputs")])
def test_bash_completes(typed, offered):
    call = '_h5stitch h5stitch "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"'
    script = (
        f"{run('completions', 'bash').stdout}\nCOMP_WORDS=(h5stitch {typed}); COMP_CWORD={len(typed.split())}; {call}"
    )
    assert subprocess.run([tool("bash")], input=script, capture_output=True, text=True).stdout == f"{offered}\n"


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_have_completions(shell):
    assert "check-ghosts" in run("completions", shell).stdout
