"""The record in a merged file. It is a stored format: what h5stitch once wrote, it must always read."""

import json
import shutil

import h5py
import pytest
from dumps import Dump, document, names, statuses
from support import INCONSISTENT, ROOT, provenance, run, write_parts

# Never write this file anew: it stands for those that users have.
FORMAT_1 = ROOT / "tests/fixtures/format-1.h5"


def parts_of_format_1(folder):
    def fill(part, rank):
        part.attrs.update(lo=[2 * rank], host=f"node{rank}")
        part["u"] = [2 * rank, 2 * rank + 1]

    return write_parts(folder, 2, fill)


def test_a_file_of_format_1_is_understood(tmp_path):
    output, parts = shutil.copy(FORMAT_1, tmp_path / "dump.h5"), parts_of_format_1(tmp_path)
    assert document("inspect", output)["sets"][0]["provenance"] == provenance(output)
    text = run("inspect", output).stdout
    assert "2 parts in /tmp/run: dump.h5.0 to dump.h5.1" in text and 'offset_attr = "lo"' in text and "/@host" in text
    run("verify", output, *parts)
    assert statuses(tmp_path, "--offset-attr", "lo", "--delete-inputs") == {"dump.h5": "already_merged"}
    assert names(tmp_path) == ["dump.h5"]


def test_what_is_written_today_is_format_1(tmp_path):
    parts = parts_of_format_1(tmp_path)
    run("merge", tmp_path, "--offset-attr", "lo", "--verify")
    new, old = provenance(tmp_path / "dump.h5"), provenance(FORMAT_1)
    assert new["folder"] == str(tmp_path.resolve())
    assert [part[:3] for part in new["parts"]] == [[p.name, rank, p.stat().st_size] for rank, p in enumerate(parts)]
    assert all(new[key] == value for key, value in old.items() if key not in ("version", "folder", "parts"))
    with h5py.File(tmp_path / "dump.h5") as file:
        assert file.attrs.get_id("h5stitch").dtype.kind == "S" and list(file) == ["u"]


def test_parts_in_several_folders_keep_their_paths(tmp_path):
    dump = Dump(tmp_path, ranks=2, name="id{rank}/u.h5", output="u.h5")
    run("merge", tmp_path)
    record = provenance(dump.output)
    assert (record["folder"], [part[0] for part in record["parts"]]) == (
        str(tmp_path.resolve()),
        ["id0/u.h5", "id1/u.h5"],
    )


def test_warnings_and_dropped_objects_are_recorded_and_reported_again(tmp_path):
    dump = Dump(tmp_path / "run", states_size=False)
    (layout := tmp_path / "drop.toml").write_text('version = 1\n[[datasets]]\nmatch = "/energy"\nplacement = "drop"')
    flags = [tmp_path / "run", "--layout", layout]
    commands = [
        ["merge", *flags, "--dry-run"],
        ["merge", *flags],
        ["merge", *flags],
        ["verify", dump.output, *dump.parts],
    ]
    reports = [document(*command)["sets"][0] for command in commands]
    record = provenance(dump.output)
    assert record["dropped"] == ["/energy"] and record["warnings"] and record["notes"]
    assert [(one["warnings"], one["notes"]) for one in reports] == [(record["warnings"], record["notes"])] * 4


def with_record(folder, record):
    output = shutil.copy(FORMAT_1, folder / "dump.h5")
    with h5py.File(output, "a") as file:
        file.attrs["h5stitch"] = record
    return output


def test_a_later_version_may_add_keys(tmp_path):
    assert (
        "a merged file" in run("inspect", with_record(tmp_path, json.dumps(provenance(FORMAT_1) | {"new": 1}))).stdout
    )


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"format": 2, "parts": "another shape"}, "needs a later h5stitch"),
        ({"format": 0}, "no format 0"),
        ({"parts": []}, "list of parts"),
        ({"differing": {"/@host": []}}, "list of parts"),
        ({"parts": [["dump.h5.0", -1, 0, ""]]}, "-1"),
        ('{"format": 1, "vers', "EOF"),
        ('{"format": 1, "options": {"a": ' + "[" * 10_000, "cannot be read"),
        (7, "cannot be read"),
    ],
    ids=range(8),
)
def test_a_damaged_record_is_named(tmp_path, record, cause):
    output = with_record(tmp_path, json.dumps(provenance(FORMAT_1) | record) if isinstance(record, dict) else record)
    assert cause in run("inspect", output, code=INCONSISTENT).stderr
