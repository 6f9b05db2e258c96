"""The xarray backend, against xarray's own netCDF4 engine and against the arrays that were split."""

import os
import pickle
import shutil
import subprocess
import sys

import h5py
import netCDF4
import netcdf_sets
import numpy as np
import pytest
import vizschema
import xarray as xr
from package import ENVIRONMENT, h5stitch
from runs import DENSITY, cholla_run, vorpal_field, vorpal_particles
from support import TESTDATA, write_blocks


def ours(inputs, **keywords):
    return xr.open_dataset(inputs, engine="h5stitch", **keywords)


def assert_as_netcdf4_reads(actual, expected):
    expected.attrs.pop("h5stitch", None)
    xr.testing.assert_identical(actual, expected)
    assert actual.encoding["unlimited_dims"] == expected.encoding["unlimited_dims"]
    for name, variable in expected.variables.items():
        assert actual[name].dtype == variable.dtype, name
        assert {key: type(value) for key, value in actual[name].attrs.items()} == {
            key: type(value) for key, value in variable.attrs.items()
        }
        np.testing.assert_equal({**actual[name].encoding, "source": ""}, {**variable.encoding, "source": ""}, name)


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF4_CLASSIC", "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("write", [netcdf_sets.fms, netcdf_sets.nemo, netcdf_sets.roms])
def test_netcdf_parts_equal_their_merged_file(tmp_path, write, form):
    parts, merged = write(tmp_path / "run", form=form, storage={"zlib": True}).parts, tmp_path / "merged.nc"
    h5stitch.merge(parts, merged)
    for inputs in (parts, tmp_path / "run", merged):
        actual, expected = ours(inputs), xr.open_dataset(merged)
        # These name the merged file.
        for name in {"filename", "file_name"} & expected.attrs.keys():
            actual.attrs[name] = expected.attrs[name]
        assert_as_netcdf4_reads(actual, expected)


@pytest.fixture
def every_kind(tmp_path):
    parts = netcdf_sets.fms(tmp_path / "run", form="NETCDF4").parts
    for path in parts:
        with netcdf_sets.change(path) as part:
            part.createDimension("letters", 5)
            part.setncatts({"empty": "", "one": np.int16([3]), "several": [1.5, 2.5], "names": ["a", "é"]})
            part.createVariable("words", str, ["z"])[:] = np.array(["sea", "", "été"], object)
            part.createVariable("word", str)[...] = "alone"
            letters = np.array([b"ab", b"", b"cdefg"]).view("S1").reshape(3, 5)
            part.createVariable("chars", "S1", ["z", "letters"], fill_value=b"-")[:] = letters
            part.createVariable("blank", "S1", ["z", "letters"], fill_value=b"\0")[:] = letters
            part.createVariable("text", "S1", ["z", "letters"])[:] = letters
            part["text"]._Encoding = "utf-8"
            packed = part.createVariable("packed", "i2", ["yt", "xt"], fill_value=-1, zlib=True, fletcher32=True)
            packed.setncatts({"scale_factor": 0.5, "add_offset": 3.0, "coordinates": "depth"})
            packed[1:] = part["depth"][1:]
            part.createVariable("big", ">f4", ["yt", "xt"], endian="big", least_significant_digit=2)[:] = part["mask"][
                :
            ]
            part.createVariable("lagging", "f4", ["time", "z"], fill_value=-5)[0] = [1, 2, 3]
            cloud = part.createEnumType("u1", "cloud_t", {"clear": 0, "dark": 1})
            part.createVariable("cloud", cloud, ["z"])[:] = [0, 1, 0]
            part.createVariable("letters", "i4", ["z"])[:] = [4, 5, 6]
            inner = part.createGroup("ice/inner")
            inner.createDimension("layer", None)
            inner.createVariable("thickness", "f8", ["layer", "z"])[:] = [[1, 2, 3]]
            inner.source = "a model"
    h5stitch.merge(parts, tmp_path / "ocean_0.nc")
    return parts, tmp_path / "ocean_0.nc"


@pytest.mark.parametrize(
    "keywords",
    [{}, {"decode_cf": False}, {"decode_times": False, "drop_variables": ["mask"]}, {"group": "ice/inner"}],
    ids=str,
)
def test_strings_packing_enums_and_groups(every_kind, keywords):
    parts, merged = every_kind
    for inputs in (parts, merged):
        assert_as_netcdf4_reads(ours(inputs, **keywords), xr.open_dataset(merged, **keywords))


def test_a_tree_a_selection_and_a_copy(every_kind, tmp_path):
    parts, merged = every_kind
    tree = xr.open_datatree(merged)
    del tree.attrs["h5stitch"]
    xr.testing.assert_identical(xr.open_datatree(parts, engine="h5stitch"), tree)
    for selection in ({"time": 1, "z": [2, 0], "xt": [5, 1, 1]}, {"time": slice(None, None, -1), "yt": slice(2, 2)}):
        xr.testing.assert_equal(ours(parts).isel(selection), xr.open_dataset(merged).isel(selection))
    ours(parts)[["packed", "words", "cloud"]].to_netcdf(tmp_path / "copy.nc")
    xr.testing.assert_equal(xr.open_dataset(tmp_path / "copy.nc"), ours(parts)[["packed", "words", "cloud"]])


def test_a_lost_tile_raises_and_a_filled_hole_warns(tmp_path):
    parts = netcdf_sets.fms(tmp_path / "run").parts
    parts[1].unlink()
    for inputs in (tmp_path / "run", f"{tmp_path}/run/*"):
        with pytest.raises(h5stitch.IncompleteError):
            ours(inputs)
    h5stitch.merge(tmp_path / "run", tmp_path / "holes.nc", allow_missing=True)
    with pytest.warns(UserWarning, match="is incomplete"):
        assert ours(tmp_path / "holes.nc").temp.isnull().any()


@pytest.mark.parametrize("inputs", ["cholla/0.h5.*", "expected/0.h5"])
def test_cholla_has_cell_centres(inputs):
    dump = ours(TESTDATA / inputs)
    assert dump.density.dims == ("x", "y", "z") and dump.time == 0 and dump.attrs["gamma"] == pytest.approx(5 / 3)
    np.testing.assert_array_equal(dump.density, DENSITY)
    np.testing.assert_allclose(dump.x, (np.arange(24) + 0.5) / 24)
    np.testing.assert_allclose(dump.z, (np.arange(12) + 0.5) / 12 - 0.5)


def test_cholla_images_and_faces(tmp_path):
    slices = ours(TESTDATA / "cholla_images", series="slice")
    assert (slices.d_xz.dims, slices.d_yz.dims, slices.time.item()) == (("time", "x", "z"), ("time", "y", "z"), 0.01)
    with h5py.File(shutil.copy(TESTDATA / "expected/0.h5", tmp_path), "a") as file:
        file["magnetic_y"] = np.zeros((24, 17, 12))
    field = ours(tmp_path / "0.h5").magnetic_y
    assert field.dims == ("x", "y_face", "z")
    np.testing.assert_allclose(field.y_face, np.linspace(-0.5, 0.5, 17))


@pytest.mark.parametrize("order", vizschema.ORDERS)
@pytest.mark.parametrize("centering", ["nodal", "zonal"])
@pytest.mark.parametrize("kind", ["uniform", "rectilinear"])
def test_vizschema_fields_lie_on_their_mesh(tmp_path, kind, centering, order):
    places, values = vorpal_field(tmp_path, kind=kind, centering=centering, order=order)
    field = xr.open_datatree(tmp_path, engine="h5stitch")["edgeE"].isel(time=0)
    np.testing.assert_array_equal(field.transpose("x", "y", "z", "component"), values)
    for name, line in zip("xyz", places):
        np.testing.assert_allclose(field[name], line, rtol=1e-12)


def test_dedalus_tasks_have_their_scales():
    run, expected = ours(TESTDATA / "dedalus3"), TESTDATA / "expected/slab_virtual_s2.h5"
    assert run.u.dims == ("time", "component", "x", "y", "z")
    with h5py.File(expected) as file:
        np.testing.assert_array_equal(run.time, file["scales/sim_time"])
        for name in ("b", "b_fine"):
            np.testing.assert_array_equal(run[name], file["tasks"][name])
            for axis, dim in enumerate(run[name].dims[1:], 1):
                np.testing.assert_array_equal(run[dim], file["tasks"][name].dims[axis][0])
    xr.testing.assert_equal(run, ours(expected))


def test_gadget_types_are_groups():
    tree = xr.open_datatree(TESTDATA / "arepo/snap_000.*", engine="h5stitch")
    assert tree["PartType1/Coordinates"].sizes == {"particle": 1500, "component": 3}
    assert tree["PartType2/Masses"].sizes == {"particle": 300} and tree["Header"].attrs["BoxSize"] == 50000
    with pytest.raises(h5stitch.NotFoundError):
        ours(TESTDATA / "arepo", group="PartType0")


def test_plain_hdf5_gets_distinct_dimensions(tmp_path):
    square = np.arange(16.0).reshape(4, 4)
    parts = write_blocks(tmp_path, {"square": square, "cube": np.zeros((4, 4, 2))}, (2, 1), attrs={"Time": 2.5})
    for path in parts:
        with h5py.File(path, "a") as part:
            part["names"], part["nothing"] = np.array([b"a", b"bc"]), h5py.Empty("f4")
            part.create_dataset("pairs", (3,), ("i4", (2,)))[...] = [[1, 2], [3, 4], [5, 6]]
    dump = ours(parts, replicated=["names", "pairs", "nothing"])
    np.testing.assert_array_equal(dump.square, square)
    assert dump.cube.dims[:2] == dump.square.dims and dump.time == 2.5 and "nothing" not in dump
    assert dump.names.values.tolist() == [b"a", b"bc"] and dump.pairs[1:, 1].values.tolist() == [4, 6]


def test_a_run_of_parts_and_merged_files(tmp_path):
    steps = [0, 2, 9, 10]
    cholla_run(tmp_path, steps)
    h5stitch.merge(f"{tmp_path}/2.h5.*", tmp_path / "2.h5", delete_inputs=True)
    h5stitch.merge(f"{tmp_path}/9.h5.*", tmp_path / "9.h5", vtk=True)
    (found,) = h5stitch.series(tmp_path)
    assert (found.name, found.dumps) == ("*.h5", [f"{tmp_path}/{step}.h5" for step in steps])
    run, expected = ours(tmp_path, series=found), np.stack([DENSITY * (step + 1) for step in steps])
    assert run.density.dims == ("time", "x", "y", "z") and run.time.values.tolist() == [0, 0.5, 2.25, 2.5]
    for key in [(-1, 3), (slice(None), 2, 3, 4), ([3, 0, 3], slice(2, 9, 3)), (slice(2, 2),), (1, 2, 3, 4)]:
        np.testing.assert_array_equal(run.density[key], expected[key])
    np.testing.assert_array_equal(ours(found.dumps[-1]).density, expected[-1])
    # The dumps are merged after the series was opened.
    fresh = ours(tmp_path)
    h5stitch.merge_all(tmp_path, delete_inputs=True, finished=True)
    np.testing.assert_array_equal(fresh.density[1:], expected[1:])


def test_each_dump_is_proved_when_it_is_first_read(tmp_path):
    cholla_run(tmp_path, range(4))
    (tmp_path / "0.h5.3").unlink()
    os.truncate(tmp_path / "3.h5.0", 100)
    run = ours(tmp_path)
    assert run.time.values.tolist() == [0, 0.25, 0.5, 0.75]
    np.testing.assert_array_equal(run.density[2], 3 * DENSITY)
    for step in (0, 3):
        with pytest.raises(h5stitch.IncompleteError, match=f"{step}.h5"):
            run.density[step, 0, 0, 0].load()


def test_parts_that_are_newer_than_their_merged_file_win(tmp_path):
    h5stitch.merge_all(cholla_run(tmp_path, [0, 1]))
    for rank in range(8):
        with h5py.File(tmp_path / f"1.h5.{rank}", "a") as part:
            part["density"][...] = 7
    assert (ours(tmp_path).density[1] == 7).all()
    (tmp_path / "1.h5.0").unlink()
    with pytest.raises(h5stitch.IncompleteError):
        ours(tmp_path).density[1].load()


def test_dask_and_pickles_in_another_process(tmp_path):
    run = ours(cholla_run(tmp_path / "run", range(3)), chunks={})
    assert run.density.chunks == ((1, 1, 1), (24,), (16,), (12,))
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).density.max(['x', 'y', 'z']).values.tolist())"
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(run), env=ENVIRONMENT, capture_output=True)
    assert done.stdout.decode().strip() == str([float(DENSITY.max() * n) for n in (1, 2, 3)]), done.stderr


def test_records_are_joined_although_each_dump_has_its_own_date_and_packing(tmp_path):
    wholes = []
    for step, records in enumerate([2, 3, 1]):
        tiles = netcdf_sets.fms(tmp_path / "run", step, records=records, storage={"chunksizes": (1, 3, 4, 4)})
        for path in (*tiles.parts, tiles.whole):
            with netCDF4.Dataset(path, "a") as file:
                file["time"].units, file["temp"].scale_factor = f"days since 200{step}-01-01", step + 1.0
                file["temp"].delncattr("missing_value")
        wholes.append(xr.open_dataset(tiles.whole))
    h5stitch.merge(f"{tmp_path}/run/ocean_1.nc.*", tmp_path / "run/ocean_1.nc", delete_inputs=True, finished=True)
    expected = xr.concat(wholes, "time", data_vars="minimal")
    xr.testing.assert_equal(ours(tmp_path / "run", chunks={}), expected)
    xr.testing.assert_equal(ours(tmp_path / "run").isel(time=[5, 1, 4, 2], z=1), expected.isel(time=[5, 1, 4, 2], z=1))
    with pytest.raises(h5stitch.InconsistentError, match="different units"):
        ours(tmp_path / "run", decode_times=False)
    with pytest.raises(h5stitch.InconsistentError, match="scale_factor"):
        ours(tmp_path / "run", mask_and_scale=False).temp.load()


def test_a_number_that_leaves_the_time_unchanged_names_a_series(tmp_path):
    for tile in (1, 2):
        for step in (0, 1):
            for part in netcdf_sets.fms(tmp_path / "run", step, shape=(8, 6 * tile)).parts:
                part.rename(part.with_name(f"tile{tile}_{part.name}"))
    assert [found.name for found in h5stitch.series(tmp_path / "run")] == ["tile1_ocean_*.nc", "tile2_ocean_*.nc"]
    assert ours(tmp_path / "run", series="tile2").temp.shape == (4, 3, 8, 12)
    for series, message in [(None, "hold 2 series"), ("ocean", "more than one"), ("air", "no series")]:
        with pytest.raises(h5stitch.UsageError, match=message):
            ours(tmp_path / "run", series=series)


def test_a_moving_window_has_coordinates_for_each_time(tmp_path):
    dumps = [vorpal_field(tmp_path, step, shift=step * 1e-6) for step in (1, 2, 3)]
    run = ours(tmp_path)
    assert (run.x.dims, run.y.dims) == (("time", "x"), ("y",))
    np.testing.assert_allclose(run.x, [places[0] for places, _ in dumps], atol=1e-18)
    np.testing.assert_array_equal(run.edgeE.isel(time=1), dumps[1][1])


def test_a_dump_of_another_size_is_refused_and_opens_by_itself(tmp_path):
    tables = [vorpal_particles(tmp_path, counts, step) for step, counts in [(1, [2, 3]), (2, [4, 3])]]
    run = ours(tmp_path)
    np.testing.assert_array_equal(run.electrons[0], tables[0])
    with pytest.raises(h5stitch.InconsistentError, match=r"wake_electrons_2\.h5 does not fit its series"):
        run.electrons[1].load()
    np.testing.assert_array_equal(ours(tmp_path / "wake_electrons_2.h5").electrons, tables[1])


def test_particles_are_proved_by_the_field_of_their_step(tmp_path):
    shutil.copytree(TESTDATA / "vorpal", tmp_path, dirs_exist_ok=True)
    vorpal_particles(tmp_path, [2, 3, 1], 10)
    (tmp_path / "wake_electrons_3_10.h5").unlink()
    with pytest.raises(h5stitch.IncompleteError):
        ours(tmp_path, series="electrons")


@pytest.mark.parametrize("times", [(0.5, 1.0), (0.5, 0.5), None])
def test_files_of_another_program_make_a_series_only_if_their_times_differ(tmp_path, times):
    for index, number in enumerate((5, 10)):
        with h5py.File(tmp_path / f"out_{number}.h5", "w") as file:
            file["u"] = np.full(3, number)
            file.attrs.update({"time": times[index]} if times else {})
    if times == (0.5, 1.0):
        assert ours(tmp_path).u.sel(time=1.0).values.tolist() == [10] * 3
    else:
        # They may be the ranks of a layout that h5stitch does not know.
        with pytest.raises(h5stitch.InconsistentError):
            ours(tmp_path)


def test_a_ruined_merged_file_stays_in_its_series(tmp_path):
    cholla_run(tmp_path, [0, 2])
    (tmp_path / "1.h5").touch()
    with pytest.warns(UserWarning, match="time of .* is unknown"):
        run = ours(tmp_path)
    np.testing.assert_array_equal(run.density[2], 3 * DENSITY)
    with pytest.raises(h5stitch.IncompleteError):
        run.density[1].load()


def test_carpet_boxes_have_their_own_coordinates(tmp_path):
    with h5py.File(tmp_path / "rho.xyz.h5", "w") as file:
        file.create_group("Parameters and Global Attributes")
        for iteration in (0, 8):
            box = file.create_dataset(f"H::rho it={iteration} tl=0 rl=1 c=0", (2, 3, 4), "f8")
            box.attrs.update(origin=[iteration, 10.0, 20.0], delta=[0.5, 1.0, 2.0])
    box = ours(tmp_path)["H::rho it=8 tl=0 rl=1 c=0"]
    assert box.dims == ("z_rl1_c0", "y_rl1_c0", "x_rl1_c0_it8")
    assert [box[dim].values.tolist() for dim in box.dims] == [[20, 22], [10, 11, 12], [8, 8.5, 9, 9.5]]
