"""Times h5stitch beside its peers, in turn, and prints a table of medians.

All merged files of a race with peers are compared, so a fast wrong answer fails. A peer that is not on PATH is
left out.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import netCDF4
import numpy as np
from cases import COMMANDS, INPUTS, RACES, ROOT, Race
from chart import draw
from interfaces import INTERFACES, Job

BUILT = ROOT / "target/release"
PROGRAMS = {
    "BENCH": ROOT / "bench",
    "H5STITCH": BUILT / "h5stitch",
    "H5STITCH_MPI": BUILT / "h5stitch-mpi",
    "H5STITCH_C": BUILT / "bench-call",
}
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@dataclass
class Track:
    """Runs commands on one race's parts."""

    race: Race
    parts: Path
    scratch: Path

    def output(self) -> Path:
        """One for all commands, so that each writes into the memory that the last one's output has just left."""
        return self.scratch / "output"

    def merged(self) -> Path:
        return self.scratch / "merged.h5"

    def environment(self) -> dict[str, str]:
        paths = PROGRAMS | {"MERGED": self.merged()}
        if self.race.storage == "slow":
            paths |= {"LD_PRELOAD": BUILT / "latency.so", "SLOW_FOLDER": self.parts.parent}
        return {name: str(path) for name, path in paths.items()} | os.environ | AS_ROOT

    def seconds(self, command: str, wrapper: tuple[str, ...] = ()) -> float:
        output, folder = self.output(), self.parts
        shutil.rmtree(output) if output.is_dir() else output.unlink(missing_ok=True)
        if self.race.storage == "copied":
            folder = shutil.copytree(self.parts, self.scratch / "parts", dirs_exist_ok=True)
        os.sync()
        for part in self.parts.iterdir() if self.race.storage == "cold" else []:
            with open(part) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        job = self.race.job
        script = COMMANDS.get(command) or job.line(command, self.merged() if job.call == "verify" else output)
        line = [*wrapper, "sh", "-c", script]
        start = time.perf_counter()
        printed = subprocess.run(
            line, check=True, cwd=folder, env=self.environment() | {"OUT": str(output)}, stdout=subprocess.PIPE
        ).stdout
        elapsed = time.perf_counter() - start
        return own_seconds(json.loads(printed)) if printed.startswith(b"{") else elapsed

    def peak_mib(self, command: str) -> int:
        self.seconds(command, ("time", "--format=%M", f"--output={self.scratch / 'peak'}"))
        return int((self.scratch / "peak").read_text()) >> 10


def own_seconds(printed: dict[str, Any]) -> float:
    """Of an MPI job, that is all the time of rank 0."""
    if "ranks" in printed:
        return float(sum(sum(phase.values()) for phase in printed["ranks"][0]["phases"].values()))
    return float(printed["seconds"] if "seconds" in printed else printed["sets"][0]["seconds"])


def same_fields(reference: Path, merged: Path) -> bool:
    if reference.is_dir():
        return all(same_fields(file, merged / file.name) for file in reference.iterdir())
    if not h5py.is_hdf5(reference):
        with netCDF4.Dataset(reference) as ours, netCDF4.Dataset(merged) as theirs:
            return all(np.array_equal(ours[name], theirs[name]) for name in ours.variables if name.startswith("field"))
    with h5py.File(reference) as wanted, h5py.File(merged) as held:
        return all(np.array_equal(wanted[name], held[name]) for name in wanted if name.startswith("field"))


def parts_of(race: Race, cache: Path) -> Path:
    if not (cache / race.inputs).exists():
        unfinished = Path(tempfile.mkdtemp(dir=cache))
        INPUTS[race.inputs](unfinished)
        unfinished.rename(cache / race.inputs)
    return cache / race.inputs


def shuffled(commands: list[str], seed: int) -> list[str]:
    """Each command leaves the page cache in another state, so none may always follow the same one."""
    return random.Random(seed).sample(commands, len(commands))


def measure(name: str, track: Track, runs: int, left_out: set[str]) -> float | None:
    """Prints a row, and returns how many times faster than the fastest peer h5stitch is."""
    race = track.race
    peers = [peer for peer in race.peers if not peer.startswith("mpp") or shutil.which(peer.split()[0])]
    if race.job.call == "verify":
        line = Job().line("h5stitch", track.merged())
        subprocess.run(line, shell=True, check=True, cwd=track.parts, env=track.environment())
        shutil.copy(track.merged(), f"{track.merged()}.copy")
    first, *others = [race.ours[0], *(command for command in race.ours[1:] if command not in left_out)]
    # This run also warms the cache.
    peak = track.peak_mib(first)
    reference, sizes = track.scratch / "reference", {}
    if peers and track.output().exists():
        track.output().rename(reference)
    times: dict[str, list[float]] = {command: [] for command in [first, *others, *peers, *filter(None, [race.copy])]}
    for run in range(runs):
        for command in shuffled(list(times), run):
            times[command].append(track.seconds(command))
            if run == 0 and reference.exists() and not command.startswith("cat"):
                if not same_fields(reference, track.output()):
                    sys.exit(f"{name}: the output of {command} differs from that of {first}")
                sizes[command] = track.output().stat().st_size
    median = {command: statistics.median(seconds) for command, seconds in times.items()}
    ours, best = median[first], min(peers, key=median.__getitem__, default="")
    size = f"{sizes[first] / sizes[best]:.2f}" if best in sizes and reference.is_file() else ""
    against = [best, f"{median[best]:.3g}", f"**{median[best] / ours:.2f}x**"] if best else ["", "", ""]
    copy = f"{ours / median[race.copy]:.2f}" if race.copy else ""
    through = [f"{median[interface] / ours:.2f}" if interface in others else "" for interface in INTERFACES]
    print("|", " | ".join([name, f"{ours:.3g}", *against, copy, size, str(peak), *through]), "|", flush=True)
    return median[best] / ours if best else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="RACE", help=f"any of {', '.join(RACES)}; by default all")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--command-only", action="store_true", help="leave out Python, C and MPI")
    parser.add_argument("--cache", type=Path, default=ROOT / "target/bench", help="keeps the inputs, 30 GB in all")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.names) - set(RACES):
        parser.error(f"there is no race {', '.join(unknown)}")
    cache = arguments.cache.resolve()
    cache.mkdir(parents=True, exist_ok=True)
    print("| Race | Seconds | Fastest peer | Its seconds | Speed-up | Time / `cat` | Size / peer | Peak MiB |", end="")
    print("".join(f" {interface} |" for interface in INTERFACES))
    print("|---|--:|---|--:|--:|--:|--:|--:|" + "--:|" * len(INTERFACES))
    left_out = set(INTERFACES) if arguments.command_only else set()
    left_out |= set() if PROGRAMS["H5STITCH_MPI"].exists() else {"MPI"}
    speedups = {}
    for name in arguments.names or RACES:
        race = RACES[name]
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            speedup = measure(name, Track(race, parts_of(race, cache), Path(scratch)), arguments.runs, left_out)
        if speedup and race.peers[0].startswith(("h5py", "mpp")):
            speedups[name] = speedup
    if arguments.chart:
        draw(speedups, arguments.chart)


if __name__ == "__main__":
    main()
