"""Writes sets, has scenarios.sh merge them on NFS in a QEMU guest, and judges what the server held after each step.

scripts/test-nfs builds the guest and runs this file.
"""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest
from dumps import names
from netcdf_sets import CDF2, assert_same_netcdf, fms
from support import OUTPUT, ROOT, UNDO, assert_same, read, write_blocks

GUEST = ROOT / "target/nfs"
SHARE = GUEST / "share"
MERGES = [
    *(("alone", name) for name in ("contiguous", "classic", "stored-chunks", "new-chunks")),
    *(("mpi", name) for name in ("large-contiguous", "large-classic", "new-chunks")),
]
ACCIDENTS = [("alone", "classic"), ("mpi", "stored-chunks")]
# Only a hang takes this long.
GUEST_SECONDS = 3000


@dataclass
class Set:
    parts: list[Path]
    whole: Path
    """What the merged file should equal, under the merged file's name."""
    keeps_bytes: bool = True
    """Whether restored parts are the same byte for byte. Chunks that were compressed anew need not be."""

    def assert_merged_in(self, folder):
        if self.whole.suffix == ".nc":
            assert_same_netcdf(folder / self.whole.name, self.whole)
        else:
            with h5py.File(self.whole) as whole:
                for name in whole:
                    assert_same(read(folder / self.whole.name, name), whole[name][()])

    def assert_parts_in(self, folder):
        for part in self.parts:
            if self.keeps_bytes:
                assert (folder / part.name).read_bytes() == part.read_bytes()
            else:
                assert_same_netcdf(folder / part.name, part)

    def assert_replaced_in(self, folder):
        assert names(folder) == [self.whole.name]
        self.assert_merged_in(folder)

    def assert_nothing_lost_in(self, folder):
        """All parts are there, and nothing else but a right output."""
        self.assert_parts_in(folder)
        assert set(names(folder)) - {self.whole.name} == {part.name for part in self.parts}
        if (folder / self.whole.name).exists():
            self.assert_merged_in(folder)


def blocks(folder, shape, fields=1, **storage):
    arrays = {f"field{field}": np.random.default_rng(field).random(shape) for field in range(fields)}
    whole = folder.with_name(folder.name + "-whole") / "dump.h5"
    whole.parent.mkdir(parents=True)
    with h5py.File(whole, "w") as file:
        file.update(arrays)
    return Set(write_blocks(folder, arrays, (2, 2), **storage), whole)


def tiles(folder, shape, **options):
    written = fms(folder, shape=shape, ranks=(2, 2), **options)
    return Set(written.parts, written.whole, keeps_bytes="storage" not in options)


def write_sets(folder):
    """Emulation is slow, so only the uncompressed sets that ranks must share exceed 4 MiB."""
    return {
        "contiguous": blocks(folder / "contiguous", (17, 19, 23)),
        "classic": tiles(folder / "classic", (43, 51), form=CDF2),
        "stored-chunks": blocks(folder / "stored-chunks", (20, 22, 13), fields=6, chunks=(10, 11, 13), compression=1),
        "new-chunks": tiles(folder / "new-chunks", (61, 67), symmetric=True, storage={"zlib": True, "complevel": 1}),
        "large-contiguous": blocks(folder / "large-contiguous", (67, 101, 83)),
        "large-classic": tiles(folder / "large-classic", (349, 449), form=CDF2),
    }


def run_guest():
    # Newer instructions, defences against speculation and random addresses all slow the emulation down.
    line = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "qemu64", "-m", "2048", "-smp", "2", "-nic", "none"]
    line += ["-nographic", "-no-reboot", "-kernel", "kernel", "-initrd", "initrd"]
    line += ["-append", "console=ttyS0 quiet panic=-1 mitigations=off norandmaps"]
    line += ["-virtfs", "local,path=/usr,mount_tag=usr,security_model=none,readonly=on"]
    line += ["-virtfs", "local,path=share,mount_tag=share,security_model=none"]
    console = GUEST / "console.log"
    with console.open("w") as log:
        subprocess.run(line, cwd=GUEST, stdin=subprocess.DEVNULL, stdout=log, timeout=GUEST_SECONDS, check=True)
    assert (SHARE / "results/finished").exists(), console.read_text(errors="replace")


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """The sets by name, once the guest has been through all scenarios."""
    folder = tmp_path_factory.mktemp("sets")
    written = write_sets(folder)
    shutil.rmtree(SHARE, ignore_errors=True)
    for name in written:
        shutil.copytree(folder / name, SHARE / "sets" / name)
    run_guest()
    return written


@dataclass
class Step:
    """What the guest recorded of one command."""

    folder: Path

    @property
    def run(self):
        return self.folder / "run"

    def text(self, name):
        return (self.folder / name).read_text()

    def document(self):
        return json.loads(self.text("stdout"))

    def bytes_written(self):
        """By each client."""
        before, after = (np.loadtxt(self.folder / f"written-{when}") for when in ("before", "after"))
        return after - before

    def assert_paused_while_writing(self):
        assert ".tmp" in self.text("names-when-paused")


@pytest.fixture(params=["3", "4.2"])
def step(request, sets):
    """Finds a step on one version of NFS, and checks its exit code."""

    def step(name, code=0):
        found = Step(SHARE / "results" / request.param / name)
        assert int(found.text("code")) == code, found.text("stderr")
        return found

    return step


def test_doctor_finds_that_the_clients_overwrite_each_other_within_a_page(step):
    """This also shows that the other tests would notice ranks that share a page."""
    doctor = step("doctor").document()["doctor"]
    assert any("This is NFS" in sentence for sentence in doctor["advice"])
    statuses = {finding["probe"]: finding["status"] for finding in doctor["findings"]}
    assert (statuses["aligned_writes"], statuses["unaligned_writes"]) == ("ok", "failed")


@pytest.mark.parametrize(("how", "name"), MERGES)
def test_a_merge_replaces_the_parts(sets, step, how, name):
    sets[name].assert_replaced_in(step(how).run / name)


def test_both_clients_write_stored_chunks(sets, step):
    merged = step("mpi-stall")
    assert min(merged.bytes_written()) > (merged.run / "stored-chunks/dump.h5").stat().st_size / 4


def test_the_second_client_writes_its_share(sets, step):
    """That is some of the new chunks, and what lies beyond 4 MiB in the other files."""
    merged = step("mpi")
    sizes = {name: (merged.run / name / sets[name].whole.name).stat().st_size for how, name in MERGES if how == "mpi"}
    beyond = sizes["large-contiguous"] + sizes["large-classic"] - (8 << 20)
    assert merged.bytes_written()[1] > beyond + sizes["new-chunks"] / 4


@pytest.mark.parametrize(("how", "name"), MERGES)
def test_the_other_client_restores_the_parts(sets, step, how, name):
    sets[name].assert_nothing_lost_in(step(f"{how}-restore").run / name)


@pytest.mark.parametrize(("how", "name"), ACCIDENTS)
def test_a_merge_outlasts_a_server_that_stalls(sets, step, how, name):
    stalled = step(f"{how}-stall")
    stalled.assert_paused_while_writing()
    sets[name].assert_replaced_in(stalled.run / name)


def test_a_job_that_is_ended_during_a_stall_loses_nothing(sets, step):
    terminated = step("terminated", 143)
    terminated.assert_paused_while_writing()
    sets["contiguous"].assert_parts_in(terminated.run / "contiguous")
    assert not (terminated.run / "contiguous/dump.h5").exists()


@pytest.mark.parametrize(("how", "name"), ACCIDENTS)
def test_an_export_that_fills_up_costs_no_part(sets, step, how, name):
    full = step(f"{how}-full", OUTPUT)
    full.assert_paused_while_writing()
    assert "No space left" in full.text("stderr")
    sets[name].assert_nothing_lost_in(full.run / name)
    assert not list(full.run.glob(f"{name}/{UNDO}/*"))


def test_a_rerun_finishes_once_there_is_space(sets, step):
    sets["classic"].assert_replaced_in(step("rerun").run / "classic")


def test_an_export_that_fills_up_during_a_restore_leaves_no_half_part(sets, step):
    full = step("restore-full", OUTPUT)
    full.assert_paused_while_writing()
    assert "No space left" in full.text("stderr")
    sets["classic"].assert_replaced_in(full.run / "classic")
