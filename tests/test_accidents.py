"""Thirteen things that happen on clusters, each met by `merge RUN --delete-inputs`."""

import resource
import shutil
import signal

import faults
import h5py
import numpy as np
import pytest
from dumps import Dump, names, temporary_files, with_own_mounts
from support import COMMAND, INCOMPLETE, INCONSISTENT, OUTPUT, read, run, snapshot, write_blocks


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


@pytest.fixture(params=["{step}.h5.{rank}", "u_{rank}_{step}.h5"])
def dump(folder, request):
    return Dump(folder, name=request.param, output=request.param.replace(".{rank}", "").replace("_{rank}", ""))


def refusal(folder, code, **options):
    before = snapshot(folder)
    message = run("merge", folder, "--delete-inputs", code=code, **options).stderr
    assert snapshot(folder) == before
    return message


def replace(part, name, data):
    with h5py.File(part, "a") as file:
        del file[name]
        if data is not None:
            file[name] = data


@pytest.mark.parametrize("rank", [1, 3], ids=["middle", "last"])
def test_a_part_is_missing(folder, dump, rank):
    dump.parts[rank].unlink()
    message = refusal(folder, INCOMPLETE)
    assert f"rank {rank} of 4 is missing" in message and str(dump.parts[rank]) in message


def test_the_last_part_is_missing_and_nothing_says_how_many_there_are(folder):
    Dump(folder, states_size=False).parts[3].unlink()
    assert "--expect-parts" in refusal(folder, INCOMPLETE)
    assert "rank 3 of 4" in run("merge", folder, "--delete-inputs", "--expect-parts", 4, code=INCOMPLETE).stderr
    assert len(names(folder)) == 3


@pytest.mark.parametrize(("length", "cause"), [(-10, "cut short"), (600, "cut short"), (0, "empty")])
def test_a_part_is_truncated_or_empty(folder, dump, length, cause):
    dump.parts[2].write_bytes(dump.contents[2][:length])
    message = refusal(folder, INCOMPLETE)
    assert cause in message and str(dump.parts[2]) in message


def test_a_part_is_from_another_step(tmp_path, folder, dump):
    shutil.copy(Dump(tmp_path / "later", step=7).parts[2], dump.parts[2])
    message = refusal(folder, INCONSISTENT)
    assert "@step" in message and f"7 in {dump.parts[2]}" in message


def test_a_part_is_duplicated(folder, dump):
    shutil.copy(dump.parts[1], dump.parts[2])
    assert "duplicate" in refusal(folder, INCONSISTENT)


@pytest.mark.parametrize("data", [np.zeros((4, 6), "f4"), np.zeros((4, 5)), np.zeros((4, 6, 2))])
def test_a_part_has_another_type_or_record_count(folder, dump, data):
    if data.shape == (4, 5):
        for part in dump.parts:
            with h5py.File(part, "a") as file:
                file.attrs.update(global_offset=file.attrs["global_offset"][:1], global_shape=[16])
    replace(dump.parts[2], "density", data)
    message = refusal(folder, INCONSISTENT)
    assert "/density" in message and str(dump.parts[2]) in message


@pytest.mark.parametrize("rank", [0, 3])
def test_a_part_lacks_a_variable(folder, dump, rank):
    replace(dump.parts[rank], "density", None)
    assert f"/density is missing from {dump.parts[rank]}" in refusal(folder, INCOMPLETE)


def test_kill_9_in_mid_write(tmp_path, folder, dump):
    command = faults.traced(tmp_path / "log", "pwrite64", "signal=KILL:when=2")
    run("merge", folder, "--delete-inputs", command=command, code=-signal.SIGKILL)
    assert not dump.output.exists() and temporary_files(folder)
    dump.assert_untouched()
    run("merge", folder, "--delete-inputs")
    dump.assert_merged()
    assert names(folder) == [dump.output.name]


def test_the_disk_fills_up(tmp_path, folder, dump):
    command = faults.traced(tmp_path / "log", "pwrite64", "error=ENOSPC:when=2+")
    assert "No space left" in refusal(folder, OUTPUT, command=command)


@pytest.mark.parametrize(("filled", "cause"), [("1M", "of space is free"), ("1020k", "No space left")])
def test_a_real_disk_is_full(tmp_path, folder, filled, cause):
    """The cells fit in the second case, so only the writing shows that the file does not."""
    unshare, small = with_own_mounts(), tmp_path / "small"
    dump = Dump(folder)
    small.mkdir()
    script = (
        f'mount -t tmpfs -o size=1M none "$0" && head -c {filled} /dev/zero >"$0/filler"; "$@"; code=$?; ls -A "$0"'
    )
    command = [*unshare, "sh", "-c", f"{script}; exit $code", str(small), *COMMAND]
    done = run("merge", folder, "--output-dir", small, "--delete-inputs", command=command, code=OUTPUT)
    assert cause in done.stderr and done.stdout == "filler\n"
    dump.assert_untouched()


def limited(kind, value):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (value, value))}


@pytest.mark.parametrize("size", [1000, 4000])
def test_a_limit_on_file_size(folder, size):
    Dump(folder)
    assert "cannot write" in refusal(folder, OUTPUT, **limited(resource.RLIMIT_FSIZE, size))


@pytest.mark.parametrize(("sets", "ranks", "flags"), [(1, 100, []), (1, 100, ["--threads", 64]), (20, 3, [])])
def test_32_file_descriptors(folder, sets, ranks, flags):
    dumps = [Dump(folder, step, ranks) for step in range(sets)]
    run("merge", folder, "--delete-inputs", *flags, **limited(resource.RLIMIT_NOFILE, 32))
    for dump in dumps:
        dump.assert_replaced_by_output()


def test_a_set_larger_than_the_limit_on_memory(folder):
    field = np.broadcast_to(np.arange(4096.0), (3072, 4096))
    write_blocks(folder, {"u": field}, (1, 4), chunks=(100, 100), compression="lzf")
    run("merge", folder, "--delete-inputs", "--compress", "none", **limited(resource.RLIMIT_DATA, 64 << 20))
    assert np.array_equal(read(folder / "dump.h5", "u"), field)


@pytest.mark.parametrize("is_hdf5", [False, True])
def test_the_output_exists(folder, dump, is_hdf5):
    dump.output.write_bytes(dump.contents[0][:800] if is_hdf5 else b"notes")
    message = refusal(folder, OUTPUT)
    assert "exists" in message and "--force" in message
    run("merge", folder, "--delete-inputs", "--force")
    dump.assert_replaced_by_output()


@pytest.mark.parametrize("earlier", [[], ["--no-sync"]], ids=["at once", "after a merge without sync"])
def test_file_and_folder_are_synced_before_the_first_delete_and_nothing_is_locked(tmp_path, folder, dump, earlier):
    if earlier:
        run("merge", folder, *earlier)
    log = tmp_path / "log"
    run("merge", folder, "--delete-inputs", command=faults.traced(log, [*faults.CHANGES, "flock", "fcntl"]))
    dump.assert_replaced_by_output()
    calls = faults.calls(log)

    def moments(kinds, text):
        return [at for at, call in enumerate(calls) if call.name in kinds and text in call.text]

    first_delete = min(min(moments(faults.UNLINKS, f'"{part}"')) for part in dump.parts)
    folder_synced = max(moments(faults.SYNCS, f"<{folder}>"))
    if earlier:
        assert min(moments(faults.SYNCS, f"<{dump.output}>")) < folder_synced < first_delete
    else:
        written, synced = max(moments(faults.WRITES, ".tmp>")), max(moments(faults.SYNCS, ".tmp>"))
        assert written < synced < min(moments(faults.RENAMES, ".tmp")) < folder_synced < first_delete
    assert not moments(["flock"], "") and not moments(["fcntl"], "SETLK")
