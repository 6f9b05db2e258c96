"""What h5stitch says when no convention fits."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND, INCONSISTENT, assert_same, grid, read, refused
from test_generic import FIELD, starts, write


def suggested(parts):
    message = refused(parts, parts[0].parent / "out.h5", INCONSISTENT)
    assert "layout of the parts is unknown" in message
    return message, [line.strip() for line in message.splitlines() if line.strip().startswith("h5stitch merge")]


def follow(command, folder):
    """Runs a suggestion through a shell, as pasted."""
    script = f'h5stitch() {{ "${{PROGRAM[@]}}" "$@" --no-sync; }}; PROGRAM=("$@"); {command}'
    subprocess.run(["bash", "-c", script, "-", *COMMAND], cwd=folder, check=True, capture_output=True)
    return Path(folder) / "merged.h5"


CODES = {
    "--offset-attr start --shape-attr n": lambda i, j: {"start": [i, j], "n": [7, 9]},
    "--offset-attr lo --index-base 1 --axis-order fortran": lambda i, j: {"lo": [j + 1, i + 1]},
    "--offset-attr 'i0,j0'": lambda i, j: {"j0": j, "i0": i},
}


@pytest.mark.parametrize("flags", CODES)
@pytest.mark.parametrize("ranks", [(2, 3), (3, 4)])
@pytest.mark.parametrize("ghost", [0, 2])
def test_the_suggested_command_merges_the_set(tmp_path, flags, ranks, ghost):
    boxes = grid(FIELD.shape, ranks)

    def fill(part, box):
        part["u"] = np.pad(FIELD[box], ghost)
        part.attrs.update(CODES[flags](*starts(box)), me=boxes.index(box), size=FIELD[box].shape, step=4)

    message, [command] = suggested(write(tmp_path, boxes, fill))
    assert "/@me: 0, 1, 2, ..." in message and "@step" not in message
    assert flags in command.replace(" --ghost 2", "")
    assert_same(read(follow(command, tmp_path), "u"), FIELD)


def test_names_stay_text_in_the_command(tmp_path):
    folder = tmp_path / "it's $(touch owned) [1]"
    folder.mkdir()

    def fill(part, box):
        part["u"] = np.stack([FIELD[box]] * 5)
        part.create_group("Head er").attrs["`touch owned`; at"] = starts(box)

    _, [command] = suggested(write(folder, grid(FIELD.shape, (3, 4)), fill))
    assert_same(read(follow(command, tmp_path), "u"), np.stack([FIELD] * 5))
    assert "owned" not in os.listdir(tmp_path)


def test_every_reading_that_fits_is_shown(tmp_path):
    def fill(part, box):
        part["u"] = FIELD[box]
        part["u"].attrs["at"] = starts(box)

    message, commands = suggested(write(tmp_path, grid((6, 6), (2, 2)), fill))
    assert "several ways" in message
    assert ["fortran" in command for command in commands] == [False, True]


def test_a_step_that_differs_is_not_waved_through(tmp_path):
    def fill(part, rank):
        part["u"] = [rank] * 3
        part.attrs.update(first=3 * rank, step=20 if rank == 1 else 10)

    message, [command] = suggested(write(tmp_path, range(3), fill))
    assert "/@step: 10, 20" in message and "step" not in command.split(" -o ")[1]


@pytest.mark.parametrize("offsets", [[0, 3, 7], [0, 3, 3], [-(2**63), 0, 2**63 - 1], [0, 1, 2], [0, 1, 2**63 - 1]])
def test_nothing_is_suggested_where_nothing_tiles(tmp_path, offsets):
    def fill(part, offset):
        part["u"] = [1, 2, 3]
        part.attrs["at"] = offset

    message, commands = suggested(write(tmp_path, offsets, fill))
    assert "/@at: " in message and not commands
