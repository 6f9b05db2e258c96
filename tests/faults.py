"""Watches the system calls of a command with strace, and makes one of them fail, wait or bring a signal."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dumps import started, wait_for
from support import COMMAND, tool

WRITES = ["write", "pwrite64", "writev", "pwritev", "pwritev2", "ftruncate", "fallocate", "copy_file_range"]
SYNCS = ["fsync", "fdatasync"]
RENAMES = ["rename", "renameat", "renameat2", "link", "linkat"]
UNLINKS = ["unlink", "unlinkat"]
CHANGES = [*WRITES, *SYNCS, "close", *RENAMES, *UNLINKS]


@dataclass
class Call:
    thread: int
    name: str
    # Counts from 1, for each name and thread apart, as strace's `when` does.
    number: int
    # The arguments and the result. A descriptor is followed by its path, as in `3</run/0.h5>`.
    text: str


def any_of(names):
    """The question mark lets a call pass that this architecture lacks."""
    return ",".join(f"?{name}" for name in ([names] if isinstance(names, str) else names))


def traced(log, names=CHANGES, inject=None, path=None, command=None, steady=False):
    """A `command` for `support.run` that logs these calls, or only those on one `path`.

    `inject` is what happens at them, in strace's words: `error=EIO:when=3`, `signal=KILL:when=1`,
    `delay_enter=2s`. Without `when`, it happens at each.

    h5stitch times its first opens to judge the storage. `steady` slows them, so that each run makes the same calls.
    """
    line = [
        tool("strace"),
        "-f",
        "-qq",
        "-y",
        "-s0",
        "-o",
        str(log),
        "-e",
        f"trace={any_of(names)}" + ",openat" * steady,
    ]
    line += ["-e", "inject=openat:delay_enter=300us"] if steady else []
    line += ["-e", f"inject={any_of(names)}:{inject}"] if inject else []
    line += ["-P", str(path)] if path else []
    return [*line, *(command or COMMAND)]


def calls(log):
    """The calls in a log, in the order in which they began."""
    found, counts = [], {}
    for thread, name, text in re.findall(r"^(\d+) +(\w+)\((.*)$", Path(log).read_text(errors="replace"), re.MULTILINE):
        counts[thread, name] = counts.get((thread, name), 0) + 1
        found.append(Call(int(thread), name, counts[thread, name], text))
    return found


def was_injected(log):
    return "(INJECTED)" in Path(log).read_text(errors="replace")


@contextmanager
def paused(log, names, *arguments, when=1, path=None):
    """Runs h5stitch on one thread and stops it at a call. Yields its process id; it goes on when the block ends.

    The block's second value is filled with the exit code and the output.
    """
    command = traced(log, names, f"signal=STOP:when={when}", path)
    with started(*arguments, "--threads", 1, command=command) as process:
        wait_for(lambda: Path(log).exists() and "stopped by SIGSTOP" in Path(log).read_text(errors="replace"))
        pid, done = calls(log)[0].thread, subprocess.CompletedProcess(command, None)
        try:
            yield pid, done
        finally:
            os.kill(pid, signal.SIGCONT)
            done.stdout, done.stderr = process.communicate(timeout=120)
            done.returncode = process.returncode
