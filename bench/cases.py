"""What is timed: the inputs, the commands, and which of them race."""

import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from inputs import blocks, bout_restarts, by_id, fms, sparse, string_columns, strings, sums, whole_ocean
from interfaces import INTERFACES, MPIRUN, Job

ROOT = Path(__file__).resolve().parent.parent
deflated = partial(blocks, fields=2, compression="gzip", shuffle=True, chunks=(16, 64, 64))


def merged_bricks(folder: Path) -> None:
    """A merged file with its undo record."""
    INPUTS["bricks"](folder)
    subprocess.run([ROOT / "target/release/h5stitch", "merge", "-q", "--delete-inputs", folder], check=True)


INPUTS: dict[str, Callable[[Path], object]] = {
    "bricks": partial(blocks, shape=(384,) * 3, ranks=(4, 4, 4), fields=3),
    "ghosts": partial(blocks, shape=(250,) * 3, ranks=(3, 5, 4), fields=2, ghost=2, components=3),
    "rows": partial(blocks, shape=(16_000_000,), ranks=(64,), components=8),
    "many-ranks": partial(blocks, shape=(128,) * 3, ranks=(16,) * 3, fields=10),
    "checksummed": partial(blocks, shape=(130, 125, 122), ranks=(16, 12, 10), fields=10, libver="latest"),
    "fms-plain": partial(fms, shape=(4, 25, 540, 720), ranks=(6, 8), fields=4, deflate=False),
    "fms-aligned": partial(fms, shape=(2, 25, 540, 720), ranks=(6, 8), fields=4, deflate=True),
    "fms-uneven": partial(fms, shape=(2, 25, 545, 725), ranks=(6, 8), fields=4, deflate=True),
    "classic-fms": partial(fms, shape=(4, 25, 545, 725), ranks=(6, 8), fields=4, deflate=False, classic=True),
    "many-tiles": partial(fms, shape=(2, 5, 480, 600), ranks=(24, 30), fields=30, deflate=False),
    "merged-bricks": merged_bricks,
    "500-tiles": partial(fms, shape=(1, 10, 400, 500), ranks=(20, 25), fields=30, deflate=False),
    "deflate-aligned": partial(deflated, shape=(256, 256, 384), ranks=(2, 4, 3)),
    "deflate-uneven": partial(deflated, shape=(250, 270, 370), ranks=(3, 4, 3)),
    "thin": partial(blocks, shape=(700, 700, 96), ranks=(1, 1, 96)),
    "1-d": partial(blocks, shape=(50_000_000,), ranks=(37,)),
    "2-d": partial(blocks, shape=(7000, 7000), ranks=(9, 11)),
    "4-d": partial(blocks, shape=(84,) * 4, ranks=(3, 3, 3, 3)),
    "5-d": partial(blocks, shape=(35,) * 5, ranks=(2, 2, 2, 2, 3)),
    "plane": partial(blocks, shape=(1, 8000, 8000), ranks=(1, 6, 6)),
    "5000-datasets": partial(blocks, shape=(16, 16), ranks=(2, 4), fields=5000),
    "1000-sets": partial(blocks, shape=(32,) * 3, ranks=(2, 2, 1), fields=3, sets=1000),
    "by-id": partial(by_id, cells=6_000_000, ranks=48, fields=2),
    "by-id-tenfold": partial(by_id, cells=60_000_000, ranks=48, fields=2),
    "sparse": partial(sparse, side=500_000, ranks=8, chunks=200),
    "strings": partial(strings, rows=1_000_000, ranks=16),
    "string-columns": partial(string_columns, rows=20_000, columns=30, ranks=8),
    "sums": partial(sums, shape=(2000, 2000), ranks=24),
    "512-parts": partial(blocks, shape=(192,) * 3, ranks=(8,) * 3, fields=4),
    "10000-parts": partial(blocks, shape=(80, 200, 320), ranks=(10, 25, 40)),
    "100000-parts": partial(blocks, shape=(400, 400, 320), ranks=(50, 50, 40)),
    "bricks-tenth": partial(blocks, shape=(178,) * 3, ranks=(4, 4, 4), fields=3),
    "bricks-tenfold": partial(blocks, shape=(828,) * 3, ranks=(4, 4, 4), fields=3),
    "whole-ocean": partial(whole_ocean, shape=(4, 25, 540, 720), fields=4),
    "bout-restarts": partial(bout_restarts, block=(64, 32, 128), ranks=(4, 8), fields=6),
    "sample": partial(shutil.copytree, ROOT / "testdata/cholla", dirs_exist_ok=True),
}

PLANES = [f"{which} {axis}" for which in ["open", "first", "next"] for axis in range(3)]
MFDATASET = ("open_mfdataset", "open_mfdataset-tuned")
# Each runs in the folder of the parts. One that prints its own time is timed by that, without its start-up.
COMMANDS = {
    **{f"open, {read}": f'python "$BENCH/plane.py" {read}' for read in PLANES},
    **{
        f"virtual dataset, {read}": f'python "$BENCH/plane.py" "$OUT" && python "$BENCH/plane.py" {read} "$OUT"'
        for read in PLANES
    },
    "xarray": 'python "$BENCH/xarray_plane.py" h5stitch',
    **{name: f'python "$BENCH/xarray_plane.py" {name}' for name in MFDATASET},
    "cat": 'cat * > "$OUT"',
    "cat by xargs": 'ls | xargs cat > "$OUT"',
    "cat and sync": 'cat * > "$OUT" && sync "$OUT"',
    "cat the merged file and sync": 'cat *.h5 > "$OUT" && sync "$OUT"',
    "cat, sync and rm": 'cat * > "$OUT" && sync "$OUT" && rm *',
    "h5diff": 'h5diff "$MERGED" "$MERGED.copy"',
    "h5ls": "h5ls -r *",
    "h5py loop": 'python "$BENCH/h5py_merge.py" loop "$OUT" *',
    "h5py in memory": 'python "$BENCH/h5py_merge.py" memory "$OUT" *',
    "h5py on each set": 'python "$BENCH/h5py_merge.py" sets "$OUT" *',
    "mppncscatter": 'mkdir "$OUT" && mppncscatter -x 8 -y 6 -p "$OUT" ocean.nc',
    "redistribute": 'python "$BENCH/redistribute.py" 8 8 "$OUT"',
    "mppnccombine": 'mppnccombine -n4 "$OUT" *',
    "mppnccombine -64": 'mppnccombine -64 "$OUT" *',
    "mppnccombine -d 4": 'mppnccombine -n4 -d 4 -s "$OUT" *',
    "mppnccombine-fast": f'{MPIRUN} -n 2 mppnccombine-fast -q -o "$OUT" *',
}


@dataclass(frozen=True)
class Race:
    inputs: str
    job: Job = field(default_factory=Job)
    peers: tuple[str, ...] = ("h5py in memory", "h5py loop")
    copy: str | None = "cat"
    storage: str = "warm"
    """warm or cold for the page cache, slow for 1 ms a call, or copied for parts that the commands may delete."""
    ours: tuple[str, ...] = ("h5stitch", *INTERFACES)
    """The first is compared with the peers, and the others with the first."""


SYNCED = Job(options={})
IN_MEMORY = ("h5py in memory",)
FMS_DEFLATE = ("mppnccombine-fast", "mppnccombine -d 4")
SPLITS: list[tuple[str, str, str, tuple[str, ...]]] = [
    ("bricks", "bricks", "3x5x6", ()),
    ("fms", "whole-ocean", "8x6", ("mppncscatter",)),
    ("bout", "bout-restarts", "8x8", ("redistribute",)),
]
VERIFIED = Job(options={"verify": True})
RACES = {
    "bricks-verified": Race("bricks", VERIFIED),
    "many-ranks-verified": Race("many-ranks", VERIFIED, IN_MEMORY),
    "many-tiles-verified": Race("many-tiles", VERIFIED, ("mppnccombine",)),
    "fms-uneven-verified": Race("fms-uneven", VERIFIED, FMS_DEFLATE),
    "classic-fms-verified": Race("classic-fms", VERIFIED, ("mppnccombine -64",)),
    **{name: Race(name) for name in ["bricks", "ghosts", "rows"]},
    "many-ranks": Race("many-ranks", peers=IN_MEMORY),
    "fms-plain": Race("fms-plain", peers=("mppnccombine-fast", "mppnccombine")),
    **{name: Race(name, peers=FMS_DEFLATE) for name in ["fms-aligned", "fms-uneven"]},
    "many-tiles": Race("many-tiles", peers=("mppnccombine",)),
    "classic-fms": Race("classic-fms", peers=("mppnccombine -64",)),
    "durable": Race("bricks", SYNCED, ("cat and sync",), None),
    **{name: Race(name, peers=IN_MEMORY) for name in ["deflate-aligned", "deflate-uneven", "thin"]},
    **{name: Race(name) for name in ["1-d", "2-d", "4-d", "5-d"]},
    "plane": Race("plane", Job(options={"no_sync": True, "memory": "64MiB"})),
    **{
        name: Race(name, peers=IN_MEMORY)
        for name in ["checksummed", "5000-datasets", "by-id", "strings", "string-columns"]
    },
    "sparse": Race("sparse", peers=()),
    "sums": Race("sums", Job(options={"no_sync": True, "layout": str(ROOT / "bench/sums.toml")}), IN_MEMORY),
    "1000-sets": Race("1000-sets", Job("merge_all", inputs="."), ("h5py on each set",)),
    "cold": Race("bricks", peers=IN_MEMORY, storage="cold"),
    "latency": Race("512-parts", peers=IN_MEMORY, copy=None, storage="slow"),
    "verify": Race("bricks", Job("verify", {}), ("h5diff",), None),
    "verify-many": Race("many-ranks", Job("verify", {}), (), None),
    "inspect": Race("many-ranks", Job("inspect", {}), ("h5ls",), None, ours=("h5stitch", "Python", "C")),
    "delete": Race("bricks", Job(options={"delete_inputs": True}), (), "cat, sync and rm", "copied"),
    "restore": Race("merged-bricks", Job("restore", {}, "."), (), "cat the merged file and sync", ours=("h5stitch",)),
    **{
        f"split-{name}": Race(inputs, Job("split", {"ranks": ranks, "no_sync": True}), peers, ours=("h5stitch",))
        for name, inputs, ranks, peers in SPLITS
    },
    **{
        f"split-{name}-durable": Race(inputs, Job("split", {"ranks": ranks}), (), "cat and sync", ours=("h5stitch",))
        for name, inputs, ranks, _ in SPLITS
    },
    "sample": Race("sample", SYNCED, (), "cat and sync"),
    **{
        name: Race(name, Job(inputs=".", open_files=256), (), "cat by xargs")
        for name in ["10000-parts", "100000-parts"]
    },
    **{name: Race(name, SYNCED, (), "cat and sync") for name in ["bricks-tenth", "bricks-tenfold"]},
    "by-id-tenfold": Race("by-id-tenfold", peers=IN_MEMORY, ours=("h5stitch",)),
    "xarray": Race("500-tiles", peers=MFDATASET, copy=None, ours=("xarray",)),
    "interfaces": Race("bricks", peers=(), copy=None),
    "mpi": Race("fms-uneven", Job(options={"no_sync": True, "threads": 1}), ("1 rank",), None, ours=("MPI",)),
    **{
        read.replace(" ", "-plane-"): Race(
            "bricks", Job(), (f"virtual dataset, {read}",), None, ours=(f"open, {read}",)
        )
        for read in PLANES
    },
}
