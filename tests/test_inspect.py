"""`h5stitch inspect`: the report, the drawings and the check of ghost cells."""

import textwrap
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
from dumps import Dump, document
from support import (
    INCOMPLETE,
    INCONSISTENT,
    MISMATCH,
    OUTPUT,
    USAGE,
    grid,
    placed,
    run,
    snapshot,
    write_blocks,
    write_parts,
)


def inspected(*arguments, **options):
    (one,) = document("inspect", *arguments, **options)["sets"]
    return one


def write_boxes(folder, shape, boxes):
    """Each box is a start and an end."""

    def fill(part, rank):
        start, end = boxes[rank]
        placed(part.create_dataset("u", np.subtract(end, start), "i1"), *start).attrs["global_shape"] = shape

    return write_parts(folder, len(boxes), fill)


def shapes_in(picture, kind):
    return [shape for shape in ElementTree.parse(picture).iter() if shape.get("class") == kind]


def test_the_report_of_a_set(tmp_path):
    dump = Dump(tmp_path)
    before, one = snapshot(tmp_path), inspected(tmp_path)
    assert (one["output"], one["convention"], one["error"]) == (str(dump.output), "generic", None)
    assert one["parts"] == [{"path": str(path), "rank": rank} for rank, path in enumerate(dump.parts)]
    assert [(d["path"], d["shape"], d["placement"], d["route"]) for d in one["datasets"]] == [
        ("/density", [16, 6], "block", "direct"),
        ("/energy", [16, 6], "block", "raw_chunks"),
        ("/particles", [16, 6], "rows", "direct"),
    ]
    assert one["decompositions"][0]["pieces"][1] == {"rank": 1, "start": [4, 0], "end": [8, 6]}
    text = run("inspect", tmp_path).stdout
    assert "4 parts, convention generic" in text and "0-3" in text and "raw chunks" in text
    assert snapshot(tmp_path) == before


def test_routes_follow_the_flags_and_the_types(tmp_path):
    write_blocks(tmp_path, {"u": np.ones(4), "names": np.array(list("abcd"), h5py.string_dtype())}, (2,))
    routes = {d["path"]: d["route"] for d in inspected(tmp_path, "--compress", "deflate")["datasets"]}
    assert routes == {"/u": "rechunked", "/names": "libhdf5"}


def test_holes_and_overlaps_are_drawn(tmp_path):
    write_boxes(tmp_path, (8, 12), [((0, 0), (4, 8)), ((0, 6), (4, 12)), ((4, 0), (8, 8))])
    drawing = """\
          0      6      8      12
        0 ┌──────┬──────┬──────┐
          │  0   │ 0+1  │  1   │
        4 ├──────┴──────┼──────┤
          │  2          │ HOLE │
        8 └─────────────┴──────┘
    """
    picture = tmp_path / "picture.svg"
    text = run("inspect", tmp_path, "--svg", picture, code=INCOMPLETE).stdout
    assert textwrap.indent(textwrap.dedent(drawing), "    ") in text, text
    assert "[0:4, 6:8] (ranks 0, 1)" in text
    titles = {kind: [shape[0].text for shape in shapes_in(picture, kind)] for kind in ("piece", "hole", "overlap")}
    assert len(titles["piece"]) == 3
    assert (titles["hole"], titles["overlap"]) == (["hole: [4:8, 8:12]"], ["ranks 0, 1: [0:4, 6:8]"])
    first, _, third = shapes_in(picture, "piece")
    assert float(first.get("width")) == pytest.approx(2 * float(shapes_in(picture, "hole")[0].get("width")), abs=0.1)
    assert float(third.get("y")) == pytest.approx(float(first.get("y")) + float(first.get("height")), abs=0.1)


@pytest.mark.parametrize(
    ("ranks", "mark"), [((3,), "HOLE"), ((6, 6, 6), "HOLE"), ((2, 2, 2, 2), "HOLE"), ((150,), "·X")]
)
def test_one_hole_shows_in_any_decomposition(tmp_path, ranks, mark):
    write_blocks(tmp_path, {"u": np.zeros(ranks, "i1")}, ranks)[-1].unlink()
    lines = run("inspect", tmp_path, "--svg", tmp_path / "picture.svg", code=INCOMPLETE).stdout.splitlines()
    assert sum(mark in line for line in lines) == 1 and len(lines) < 80
    assert len(shapes_in(tmp_path / "picture.svg", "hole")) == 1


def test_a_part_that_cannot_be_read_is_drawn_as_a_hole(tmp_path):
    dump = Dump(tmp_path)
    dump.parts[1].write_bytes(b"")
    done = run("inspect", tmp_path, code=INCOMPLETE)
    assert "HOLE" in done.stdout and f"{dump.parts[1]}: it is empty" in done.stderr


def test_each_set_of_a_run_is_reported_and_alike_ones_briefly(tmp_path):
    dumps = [Dump(tmp_path, step) for step in range(4)]
    dumps[1].parts[0].write_bytes(dumps[3].contents[0])
    sets = document("inspect", tmp_path, code=INCONSISTENT)["sets"]
    assert [one["error"] and one["error"]["kind"] for one in sets] == [None, "inconsistent", None, None]
    text = run("inspect", tmp_path, code=INCONSISTENT).stdout
    assert text.count("/density ") == 1 and text.count(f"as in {dumps[0].output}") == 2


def test_a_run_starts_with_its_series_and_their_faults(tmp_path):
    dumps = [Dump(tmp_path / "run", step) for step in (8, 9, 10)]
    for step in (8, 9):
        Dump(tmp_path / "run", step, 2, "slice_{step}.h5.{rank}")
    run("merge", "run/8.h5.*", "--delete-inputs", cwd=tmp_path)
    dumps[1].parts[2].unlink()
    overview = run("inspect", "run", "run/lost*", code=INCOMPLETE, cwd=tmp_path).stdout.split("\n\n")[0].splitlines()
    assert overview[:5] == [
        "5 dumps in 2 series, 2 faults",
        "  series      convention  dumps  merged  faulty  with warnings  parts  size",
        "  *.h5        generic     3      1       1       0              3-4    6.6 KiB",
        "  slice_*.h5  generic     2      0       0       0              2      2.2 KiB",
        "  faults in *.h5",
    ]
    assert overview[5].startswith("    run/9.h5") and "rank 2 of 4 is missing" in overview[5]
    assert overview[6:] == ["  faults outside any series", "    no file matches run/lost*"]
    series = [one["series"] for one in document("inspect", tmp_path / "run", code=INCOMPLETE)["sets"]]
    assert series == ["*.h5"] * 3 + ["slice_*.h5"] * 2


def test_a_damaged_merged_file_shows_in_the_overview(tmp_path):
    dumps = [Dump(tmp_path, step) for step in range(3)]
    run("merge", tmp_path, "--no-sync")
    dumps[1].output.write_bytes(dumps[1].output.read_bytes()[:500])
    assert [bool(one["warnings"]) for one in document("inspect", tmp_path)["sets"]] == [False, True, False]
    for part in dumps[1].parts:
        part.unlink()
    overview = run("inspect", tmp_path, code=INCOMPLETE).stdout.split("\n\n")[0]
    assert "1 fault" in overview and "1.h5: it is cut short" in overview


def test_the_overview_counts_a_merged_file_with_holes_as_faulty(tmp_path):
    for dump in Dump(tmp_path, 0), Dump(tmp_path, 1):
        dump.parts[1].unlink()
    run("merge", tmp_path, "--allow-missing")
    for part in tmp_path.glob("*.h5.*"):
        part.unlink()
    text = run("inspect", tmp_path).stdout
    assert text.startswith("2 dumps in 1 series, 2 faults\n") and f"{dump.output} has holes: rank 1" in text


@pytest.mark.parametrize(
    ("shape", "ranks", "stretched"),
    [
        ((8, 12), (2, 3), False),
        ((20, 300), (2, 3), False),
        ((300, 20), (3, 2), False),
        ((40, 10), (4, 1), False),
        ((10, 100, 6), (2, 2, 2), False),
        ((4, 4000), (2, 2), True),
        ((4000, 4), (2, 2), True),
    ],
)
def test_the_picture_is_to_scale(tmp_path, shape, ranks, stretched):
    picture, parts = tmp_path / "picture.svg", write_blocks(tmp_path, {"u": np.zeros(shape, "i1")}, ranks)
    run("inspect", tmp_path, "--svg", picture)
    pieces, page = shapes_in(picture, "piece"), ElementTree.parse(picture).getroot()
    rows, columns = np.divide(shape, ranks)[-2:]
    assert len(pieces) == len(parts) * (1 + stretched) and ("stretched" in picture.read_text()) == stretched
    for piece in pieces[: len(parts)]:
        x, y, width, height = (float(piece.get(name)) for name in ("x", "y", "width", "height"))
        assert width / height == pytest.approx(columns / rows, rel=0.02)
        assert x + width < float(page.get("width")) and y + height < float(page.get("height"))


def test_files_without_numbers_are_taken_as_one_set(tmp_path):
    parts = [part.rename(tmp_path / name) for part, name in zip(Dump(tmp_path, ranks=2).parts, ["west.h5", "east.h5"])]
    assert [part["rank"] for part in inspected(*parts)["parts"]] == [0, 1]


def test_an_unknown_layout_and_no_files(tmp_path):
    run("inspect", tmp_path, code=INCOMPLETE)
    with h5py.File(tmp_path / "table.h5", "w") as file:
        file["x"] = [1]
    run("inspect", tmp_path, code=INCONSISTENT)


def test_a_picture_never_replaces_a_part(tmp_path):
    dump = Dump(tmp_path)
    run("inspect", "--svg", *dump.parts, code=USAGE)
    dump.assert_untouched()
    assert document("inspect", tmp_path, "--svg", tmp_path / "no/a.svg", code=OUTPUT)["error"]["kind"] == "output"


def write_haloed(folder, field, ranks, ghost, spoil=lambda rank, block: None, **storage):
    """Ghosts beyond the edge of the field are zeros."""
    padded, boxes = np.pad(field, ghost), grid(field.shape, ranks)

    def fill(part, rank):
        block = padded[tuple(slice(s.start, s.stop + sum(ends)) for s, ends in zip(boxes[rank], ghost))].copy()
        spoil(rank, block)
        placed(part.create_dataset("u", data=block, **storage), *(s.start for s in boxes[rank])).attrs["ghost"] = ghost

    return write_parts(folder, len(boxes), fill)


@pytest.mark.parametrize("storage", [{}, {"chunks": (3, 2, 5), "compression": "gzip"}])
def test_sound_ghosts_are_all_compared(tmp_path, storage):
    field, ranks, ghost = np.random.default_rng(1).random((6, 4, 5)), (3, 2, 1), [(3, 1), (0, 2), (1, 1)]
    field[2, 1, 1] = np.nan
    write_haloed(tmp_path, field, ranks, ghost, **storage)
    inside = np.pad(np.ones(field.shape, bool), ghost)
    blocks = [
        inside[tuple(slice(s.start, s.stop + sum(g)) for s, g in zip(box, ghost))] for box in grid(field.shape, ranks)
    ]
    compared, unowned = sum(block.sum() for block in blocks) - field.size, sum((~block).sum() for block in blocks)
    assert inspected(tmp_path, "--check-ghosts")["ghosts"] == {"compared": compared, "unowned": unowned, "faults": []}


def test_a_broken_exchange_is_named_by_rank_and_face(tmp_path):
    def spoil(rank, block):
        if rank == 1:
            block[3:5, 1] = -1
        if rank == 2:
            block[0, -1] = -2

    write_haloed(tmp_path, np.arange(64).reshape(8, 8), (2, 2), [(2, 2)] * 2, spoil)
    assert inspected(tmp_path)["ghosts"] is None
    face, corner = inspected(tmp_path, "--check-ghosts", code=MISMATCH)["ghosts"]["faults"]
    assert face == {
        "dataset": "/u",
        "rank": 1,
        "sides": [{"axis": 1, "high": False}],
        "owner": 0,
        "cells": {"start": [1, 3], "end": [3, 4]},
        "differing": 2,
        "example": [1, 3],
        "ghost_value": "-1",
        "owner_value": "11",
    }
    assert (corner["rank"], corner["owner"], corner["example"], len(corner["sides"])) == (2, 1, [2, 5], 2)
    done = run("inspect", tmp_path, "--check-ghosts", "--svg", tmp_path / "picture.svg", code=MISMATCH)
    assert "/u: rank 1, low face of axis 1" in done.stdout and "corner (axis 0 low, axis 1 high)" in done.stdout
    assert len(shapes_in(tmp_path / "picture.svg", "stale")) == 2


def test_a_face_larger_than_a_tile_is_counted_whole(tmp_path):
    def spoil(rank, block):
        block[0, ::1000] = -1

    write_haloed(tmp_path, np.ones((2, 300_000)), (2, 1), [(1, 1), (0, 0)], spoil)
    (fault,) = inspected(tmp_path, "--check-ghosts", code=MISMATCH)["ghosts"]["faults"]
    assert (fault["differing"], fault["cells"]) == (300, {"start": [0, 0], "end": [1, 299_001]})


def test_a_set_without_ghosts_says_so(tmp_path):
    Dump(tmp_path)
    assert "no ghost layers" in run("inspect", tmp_path, "--check-ghosts").stdout


def test_copies_of_a_coordinate_are_not_drawn_as_overlaps(tmp_path):
    def fill(part, rank):
        placed(part.create_dataset("lat", data=[rank // 2]), rank // 2)
        placed(part.create_dataset("u", data=[[rank]]), rank // 2, rank % 2)

    write_parts(tmp_path, 4, fill)
    text = run("inspect", tmp_path).stdout
    assert "/u: 2 x 2 in 4 pieces" in text and "overlap" not in text.replace(str(tmp_path), "")
