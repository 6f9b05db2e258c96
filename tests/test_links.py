"""Links, references, creation order and names."""

import h5py
import numpy as np
from support import INCONSISTENT, USAGE, merge, placed, read, refused, write_parts


def block(file, rank, name="x"):
    return placed(file.create_dataset(name, data=np.arange(4 * rank, 4 * rank + 4)), 4 * rank)


def test_links_of_every_kind_and_cycles(tmp_path):
    def write(file, rank):
        file["same"] = block(file, rank, "group/x")
        file["group/up"] = file["/"]
        file["group/self"] = file["group"]
        file["soft"] = h5py.SoftLink("/group/x")
        file["dangling"] = h5py.SoftLink("nowhere")
        file["loop"] = h5py.SoftLink("/loop")
        file["outside"] = h5py.ExternalLink("absent.h5", "/mesh")

    merge(write_parts(tmp_path, 2, write), tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert merged["same"] == merged["group/self/up/group/x"] == merged["soft"]
        assert merged["same"][()].tolist() == list(range(8))
        assert [merged.get(name, getlink=True).path for name in ["dangling", "loop"]] == ["nowhere", "/loop"]
        outside = merged.get("outside", getlink=True)
        assert (outside.filename, outside.path) == ("absent.h5", "/mesh")


def test_links_that_differ_are_refused(tmp_path):
    def write(file, rank):
        block(file, rank)
        file["latest"] = h5py.SoftLink(f"/step{rank}")

    assert "a link to /step1" in refused(write_parts(tmp_path, 2, write), tmp_path / "out.h5", INCONSISTENT)


def test_references_point_to_the_same_objects_and_cells(tmp_path):
    def write(file, rank):
        # Each part has its objects at other addresses, and so has the output.
        file.create_dataset(f"only{rank}", data=np.zeros(100 * rank + 1))
        x, group = block(file, rank), file.create_group("group")
        file.attrs["main"] = x.ref
        objects = file.create_dataset("objects", data=[x.ref, group.ref, h5py.Reference()], dtype=h5py.ref_dtype)
        regions = file.create_dataset("regions", data=[x.regionref[1:3]], dtype=h5py.regionref_dtype)
        objects.attrs["concat_axis"] = regions.attrs["concat_axis"] = 0

    merge(write_parts(tmp_path, 2, write), tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert merged[merged.attrs["main"]].name == "/x"
        assert [merged[ref].name if ref else None for ref in merged["objects"]] == ["/x", "/group", None] * 2
        assert [merged[ref][ref].tolist() for ref in merged["regions"]] == [[1, 2], [5, 6]]


def scaled(file, rank):
    axis = block(file, rank, "axis")
    axis.make_scale("distance")
    for name in ["a", "b"]:
        dataset = block(file, rank, name)
        dataset.dims[0].attach_scale(axis)
        dataset.dims[0].label = "x"


def test_dimension_scales_and_labels_stay_attached(tmp_path):
    merge(write_parts(tmp_path, 3, scaled), tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        for name in ["a", "b"]:
            assert merged[name].dims[0].label == "x"
            assert merged[name].dims[0]["distance"][()].tolist() == list(range(12))
            assert h5py.h5ds.is_attached(merged[name].id, merged["axis"].id, 0)


def test_include_brings_the_scales_and_exclude_detaches_them(tmp_path):
    parts = write_parts(tmp_path, 2, scaled)
    merge(parts, tmp_path / "a.h5", "--include", "a")
    merge(parts, tmp_path / "bare.h5", "--exclude", "/axis")
    with h5py.File(tmp_path / "a.h5") as only, h5py.File(tmp_path / "bare.h5") as bare:
        assert (list(only), list(bare)) == (["a", "axis"], ["a", "b"])
        assert [only[entry[0]].name for entry in only["axis"].attrs["REFERENCE_LIST"]] == ["/a"]
        assert len(bare["a"].dims[0]) == 0


def test_creation_order_is_kept(tmp_path):
    names = [f"n{number}" for number in [9, 2, 11, 4, 0, 7, 5, 1, 10, 3]]

    def write(file, rank):
        for name in names:
            block(file, rank, name)
            file.attrs[name] = 1

    merge(write_parts(tmp_path, 2, write, track_order=True), tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert list(merged) == names
        assert [name for name in merged.attrs if name in names] == names


def test_names_keep_their_bytes(tmp_path):
    names = ["Δ e", "line\nfeed", b"caf\xe9", "*[x]"]
    parts = write_parts(tmp_path, 2, lambda file, rank: [block(file, rank, name) for name in names])
    merge(parts, tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as merged:
        assert set(merged) == set(names)
        assert all(merged[name].shape == (8,) for name in names)


def linked(file, rank):
    fields = file.create_group("fields")
    fields.attrs["global_offset"] = 2 * rank
    fields["uniform"] = np.ones(2)
    file["density"] = fields["uniform"]


def test_any_name_of_a_dataset_may_place_it(tmp_path):
    merge(parts := write_parts(tmp_path, 3, linked), tmp_path / "out.h5")
    assert read(tmp_path / "out.h5", "density").shape == (6,)
    (layout := tmp_path / "rows.toml").write_text('version = 1\n[[datasets]]\nmatch = "/density"\nplacement = "rows"')
    assert "are one dataset" in refused(parts, tmp_path / "no.h5", INCONSISTENT, "--layout", layout)


def test_leaving_out_one_name_never_loses_another(tmp_path):
    parts = write_parts(tmp_path, 2, linked)
    assert "/fields/uniform is another name" in refused(parts, tmp_path / "out.h5", USAGE, "--exclude", "density")


def test_include_brings_a_soft_link_s_target(tmp_path):
    def write(file, rank):
        block(file, rank)
        file["soft"] = h5py.SoftLink("x")

    merge(write_parts(tmp_path, 2, write), tmp_path / "out.h5", "--include", "soft")
    assert read(tmp_path / "out.h5", "soft").tolist() == list(range(8))
