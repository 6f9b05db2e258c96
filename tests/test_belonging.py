"""Parts that do not belong together, or are not whole, are refused. Sets that only look odd still merge."""

import re
import shutil

import h5py
import numpy as np
import pytest
from dumps import document, statuses
from netcdf_sets import change, fms, nemo
from support import INCOMPLETE, INCONSISTENT, merge, placed, provenance, read, refused, run, write_parts
from vizschema import sample, write_field, write_particles

FIELD = np.arange(60.0)


def rows(part, name, values):
    part.create_dataset(name, data=values).attrs["concat_axis"] = 0


def write_dump(folder, ranks, name="dump.h5", with_field=True):
    """Slabs and particles of ranks that do not state their number."""
    for rank, cells in enumerate(np.array_split(np.arange(60), ranks)):
        with h5py.File(folder / f"{name}.{rank}", "w") as part:
            part.attrs["rank"] = rank
            rows(part, "particles", FIELD[cells])
            if with_field:
                placed(part.create_dataset("u", data=FIELD[cells]), cells[0]).attrs["global_shape"] = [60]
    return sorted(folder.glob(f"{name}.*"))


@pytest.mark.parametrize(("before", "after"), [(8, 4), (6, 5), (7, 1), (31, 30)])
def test_the_stale_ranks_of_a_larger_run_are_refused(tmp_path, before, after):
    write_dump(tmp_path, before)
    message = refused(write_dump(tmp_path, after), tmp_path / "out.h5", INCONSISTENT)
    assert f"dump.h5.{before - 1}: its cells" in message and "all belong to other parts" in message


def test_a_surface_that_every_layer_of_ranks_repeats_is_not_stale(tmp_path):
    def write(part, rank):
        del part.attrs["nranks"]
        placed(part.create_dataset("surface", data=[rank % 2]), rank % 2)
        rows(part, "particles", [rank])

    merge(write_parts(tmp_path, 4, write), tmp_path / "out.h5")
    assert read(tmp_path / "out.h5", "particles").tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("counts", "with_field", "merged"),
    [([8, 4], False, []), ([8, 8, 4, 4], False, []), ([4, 3, 4], False, [0, 2]), ([8, 4], True, [0, 1])],
)
def test_unproved_dumps_of_a_series_must_agree_on_their_size(tmp_path, counts, with_field, merged):
    for step, ranks in enumerate(counts):
        write_dump(tmp_path, ranks, f"p_{step}.h5", with_field)
    run("merge", tmp_path, code=0 if with_field else INCOMPLETE)
    assert sorted(path.name for path in tmp_path.glob("*.h5")) == [f"p_{step}.h5" for step in merged]


@pytest.fixture
def vorpal(tmp_path):
    nodes, boxes, field, tables = sample()
    write_field(tmp_path, field, nodes, boxes)
    return write_particles(tmp_path, tables, nodes)


@pytest.mark.parametrize("field_is_merged_first", [False, True])
def test_a_field_of_the_same_step_proves_the_particles(tmp_path, vorpal, field_is_merged_first):
    if field_is_merged_first:
        run("merge", tmp_path / "wake_edgeE_*", "--delete-inputs")
    last = vorpal[-1].rename(tmp_path / ".aside")
    assert "wake_edgeE_10.h5 of the same step" in run("merge", tmp_path, code=INCOMPLETE).stderr
    last.rename(vorpal[-1])
    run("merge", tmp_path, "--delete-inputs")
    assert sorted(path.name for path in tmp_path.glob("*.h5")) == ["wake_edgeE_10.h5", "wake_electrons_10.h5"]


def test_a_field_with_fewer_ranks_or_of_another_step_proves_nothing(tmp_path):
    nodes, boxes, field, tables = sample()
    write_field(tmp_path, field, nodes, boxes)
    write_particles(tmp_path, [*tables, tables[0]], nodes)
    write_particles(tmp_path, [*tables, tables[0]], nodes, step=20)
    assert [one["proved_complete"] for one in document("merge", tmp_path)["sets"]] == [True, False, False]


def test_a_full_table_of_row_ends_counts_the_ranks(tmp_path):
    nodes, _, _, tables = sample()
    tables.append(tables[1])
    parts = write_particles(tmp_path, tables, nodes)
    for path in parts:
        with h5py.File(path, "a") as part:
            part["ptclEnds"] = np.cumsum([len(table) for table in tables])
    assert "rank 4 of 5 is missing" in refused(parts[:-1], tmp_path / "out.h5", INCOMPLETE)
    assert merge(parts, tmp_path / "out.h5")["proved_complete"]


def test_a_blank_part_is_refused_but_an_idle_one_is_not(tmp_path):
    parts = write_dump(tmp_path, 3, with_field=False)
    h5py.File(parts[1], "w").close()
    for path in parts:
        with h5py.File(path, "a") as part:
            part.attrs.clear()
    assert "dump.h5.1 is blank" in refused(parts, tmp_path / "out.h5", INCOMPLETE, "--expect-parts", 3)
    for path in parts:
        with h5py.File(path, "a") as part:
            part.attrs["time"] = 1
    merge(parts, tmp_path / "out.h5")


@pytest.mark.parametrize(
    ("group", "attributes", "is_step"),
    [("Step#{}", {}, True), ("data/{}", {}, True), ("out{}", {"Time": 1}, True), ("species{}", {}, False)],
)
def test_every_rank_writes_the_group_of_every_step(tmp_path, group, attributes, is_step):
    def write(part, rank):
        for number in range(2 if rank == 1 else 3):
            rows(part, group.format(number) + "/x", [rank])
            part[group.format(number)].attrs.update(attributes)

    done = run("merge", *write_parts(tmp_path, 3, write), "-o", tmp_path / "out.h5", code=INCOMPLETE * is_step)
    assert (f"/{group.format(2)} is missing from" in done.stderr) == is_step


def test_a_part_that_shares_no_dataset_is_refused(tmp_path):
    parts = write_parts(tmp_path, 3, lambda part, rank: rows(part, "ions" if rank == 2 else "electrons", [rank]))
    assert "dump.h5.2: it holds /ions" in refused(parts, tmp_path / "out.h5", INCONSISTENT)


@pytest.mark.parametrize("lists", [0, 5, 40, 1500])
def test_a_lost_column_is_told_from_ragged_lists(tmp_path, lists):
    random = np.random.default_rng(lists)
    counts = random.integers(1, 4, (lists, 5)) * (random.random((lists, 5)) < 0.6)

    def write(part, rank):
        for number in np.flatnonzero(counts[:, rank]):
            rows(part, f"halo{number}", np.zeros(counts[number, rank]))
        for name in "xyz":
            rows(part, name, np.zeros([530, 710, 380, 640, 90][rank]))

    parts = write_parts(tmp_path, 5, write)
    merge(parts, tmp_path / "whole.h5")
    with h5py.File(parts[2], "a") as part:
        del part["z"]
    assert "/z is missing from" in refused(parts, tmp_path / "out.h5", INCOMPLETE)


@pytest.mark.parametrize("catalogue", [False, True])
def test_only_a_catalogue_may_count_particles_that_it_does_not_store(tmp_path, catalogue):
    def write(part, _):
        header = {"NumFilesPerSnapshot": 2, "NumPart_ThisFile": [0, 3], "NumPart_Total": [0, 6]}
        part.attrs.clear()
        part.create_group("Header").attrs.update(header)
        part.create_group("Groups" if catalogue else "PartType1")

    done = run(
        "merge", *write_parts(tmp_path, 2, write), "-o", tmp_path / "out.h5", code=0 if catalogue else INCOMPLETE
    )
    assert ("no part stores any" in done.stderr) != catalogue


def slab(part, rank, **storage):
    return placed(part.create_dataset("u", data=[rank, rank], dtype="f8", **storage), 2 * rank)


@pytest.mark.parametrize("name", ["time", "Date", "step", "cycle", "iteration", "units", "run_id", "host", "timezone"])
@pytest.mark.parametrize("texts", [[b"a", b"b"], [b"a\0x", b"a\0y"]])
def test_text_that_differs_is_a_contradiction_or_a_warning(tmp_path, name, texts):
    parts = write_parts(tmp_path, 2, lambda part, rank: slab(part, rank).attrs.create(name, np.bytes_(texts[rank])))
    is_harmless = name in ("host", "timezone")
    log = run("merge", *parts, "-o", tmp_path / "out.h5", "-q", code=0 if is_harmless else INCONSISTENT).stderr
    assert log.startswith("warning" if is_harmless else "error") and f"/u@{name}" in log


@pytest.mark.parametrize("name", ["scale_factor", "add_offset", "_FillValue", "missing_value", "units"])
@pytest.mark.parametrize("bearer", [0, 2])
def test_what_changes_the_meaning_of_values_is_in_all_parts_or_none(tmp_path, name, bearer):
    parts = write_parts(
        tmp_path, 3, lambda part, rank: slab(part, rank).attrs.update({name: 2} if rank == bearer else {})
    )
    assert f"/u@{name}" in refused(parts, tmp_path / "out.h5", INCONSISTENT)


def test_a_rank_without_rows_has_no_say_in_text(tmp_path):
    def write(part, rank):
        rows(part, "x", np.zeros(rank))
        part["x"].attrs.update({"filter": "lossy", "units": "m"} if rank else {"filter": "None"})

    assert merge(write_parts(tmp_path, 3, write), tmp_path / "out.h5")["warnings"] == []
    with h5py.File(tmp_path / "out.h5") as merged:
        assert dict(merged["x"].attrs) == {"filter": "lossy", "units": "m"}
    assert provenance(tmp_path / "out.h5")["differing"]["/x@filter"] == ["None", "lossy", "lossy"]


def test_fill_values_may_differ_only_where_no_hole_needs_one(tmp_path):
    parts = write_parts(tmp_path, 3, lambda part, rank: slab(part, rank, fillvalue=rank))
    merge(parts, tmp_path / "whole.h5")
    assert "fill value of /u" in refused(parts[::2], tmp_path / "out.h5", INCONSISTENT, "--allow-missing")


def test_an_array_by_rank_has_a_row_for_every_rank_and_invents_none(tmp_path):
    def write(part, rank):
        slab(part, rank)
        part.attrs["wall"] = 20.0 + rank
        part.create_dataset("energy", data=10.0 + rank, fillvalue=-1)

    parts, out, flags = write_parts(tmp_path, 5, write), tmp_path / "out.h5", ["--per-rank=energy", "--per-rank=wall"]
    merge([parts[1], parts[3]], out, *flags, "--allow-missing")
    with h5py.File(out) as merged:
        assert merged["energy"][()].tolist() == [-1, 11, -1, 13, -1]
        assert np.array_equal(merged.attrs["wall"], [np.nan, 21, np.nan, 23, np.nan], equal_nan=True)
    run("verify", out, parts[1], parts[3])
    with h5py.File(parts[2], "a") as part:
        del part["energy"]
    assert "/energy is missing from" in refused(parts, tmp_path / "no.h5", INCOMPLETE, *flags)


@pytest.mark.parametrize("halos", [([1, 0], [0, 0]), ([0, 0], [0, 1]), ([1, 1], [1, 1])])
@pytest.mark.parametrize("land", [(), (4,)])
def test_a_gap_that_wrong_halos_leave_is_not_land(tmp_path, halos, land):
    parts = nemo(tmp_path / "run", land=land).parts
    for path in parts:
        with change(path) as part:
            part.DOMAIN_halo_size_start, part.DOMAIN_halo_size_end = np.int32(halos)
    assert "too thin to be a tile of land" in refused(parts, tmp_path / "out.nc", INCONSISTENT)


def test_land_beside_true_halos_is_land_and_is_named(tmp_path):
    parts = nemo(tmp_path / "run", land=(4,), halo=1).parts
    assert "taken for land" in merge(parts, tmp_path / "out.nc")["notes"][0]


def test_rows_that_state_no_rank_are_deleted_only_on_the_users_word(tmp_path):
    def write(part, rank):
        del part.attrs["rank"]
        rows(part, "x", [rank])

    parts = write_parts(tmp_path, 3, write)
    assert "state no rank" in run("merge", tmp_path, "--delete-inputs", code=INCONSISTENT).stderr
    assert all(path.exists() for path in parts)
    assert statuses(tmp_path, "--delete-inputs", "--pattern", "dump.h5.{rank}") == {"dump.h5": "merged"}
    assert not any(path.exists() for path in parts)


def test_what_the_merged_file_lacks_or_makes_up_is_said(tmp_path):
    def write(part, rank):
        placed(part.create_dataset("p", data=np.ones(4)), 2 * rank).attrs["ghost"] = 1
        placed(part.create_dataset("u", (2,), "f8", data=None if rank else [1, 2]), 2 * rank)
        part.create_group("params").attrs.update(ghost=2, concat_axis=rank)
        part["debug/t"] = rank

    (tmp_path / "layout.toml").write_text('version = 1\n[[datasets]]\nmatch = "debug"\nplacement = "drop"\n')
    report = merge(write_parts(tmp_path, 2, write), tmp_path / "out.h5", "--layout", tmp_path / "layout.toml")
    assert report["notes"] == ["the ghost cells outside the domain are left out of /p", "the layout drops /debug"]
    assert len(report["warnings"]) == 1 and f"/u in {tmp_path}/dump.h5.1" in report["warnings"][0]
    with h5py.File(tmp_path / "out.h5") as merged:
        assert dict(merged["params"].attrs) == {"ghost": 2, "concat_axis": 0} and not merged["p"].attrs


def undecomposed(folder):
    parts = fms(folder, ranks=(1, 1), count=2).parts
    with change(parts[0]) as part:
        for axis in "xt", "yt":
            del part[axis].domain_decomposition
    return [parts[0], shutil.copy(parts[0], parts[0].with_suffix(".0001"))]


def with_variable_of_each_rank(folder):
    parts = fms(folder, ranks=(1, 2)).parts
    for rank, path in enumerate(parts):
        with change(path) as part:
            part.createVariable("kount", "i4", ("z",))[:] = rank
    return parts


def with_ghosts(folder):
    return write_parts(folder, 2, lambda part, rank: placed(part.create_dataset("u", data=[rank] * 4), 2 * rank))


def with_extra(extra):
    return lambda folder: write_parts(folder, 2, lambda part, rank: (slab(part, rank), extra(part, rank)))


def stale(folder):
    write_dump(folder, 3)
    return write_dump(folder, 2)


@pytest.mark.parametrize(
    "write",
    [
        undecomposed,
        with_variable_of_each_rank,
        stale,
        with_extra(lambda part, rank: part.create_dataset("own", data=[rank])),
        with_extra(lambda part, rank: part.create_dataset("own", data=rank)),
        with_extra(lambda part, rank: part.create_dataset("own", data=[0] * (rank + 1))),
        with_extra(lambda part, rank: part.attrs.create("own", rank)),
        with_extra(lambda part, rank: part.attrs.create("date", f"day {rank}")),
        with_extra(lambda part, rank: part.create_group("own") if rank else part.create_dataset("own", data=1)),
    ],
)
def test_each_flag_that_an_error_suggests_works(tmp_path, write):
    command = ["merge", *write(tmp_path), "-o", tmp_path / "merged", "--force"]
    suggested = re.findall(r"(--[a-z-]+) ([^\s;]+)", run(*command, code=INCONSISTENT).stderr)
    assert suggested
    for flag in suggested:
        run(*command, *flag)


def test_only_the_generic_convention_suggests_ghost_layers(tmp_path):
    parts = with_ghosts(tmp_path)
    assert "--ghost" in refused(parts, tmp_path / "out.h5", INCONSISTENT)
    merge(parts, tmp_path / "out.h5", "--ghost", 1)
    parts = fms(tmp_path / "run", ranks=(2, 2)).parts
    with change(parts[3]) as part:
        part["xt"][0] = 0
    assert "--" not in refused(parts, tmp_path / "out.nc", INCONSISTENT)
