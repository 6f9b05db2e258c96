"""`merge --vtk`, against what VTK's own reader makes of the files."""

import shutil
import subprocess
import sys

import h5py
import netcdf_sets
import numpy as np
import pytest
import vizschema
from runs import DENSITY, cholla_run, vorpal_field, vorpal_particles
from support import TESTDATA, merge, read, run, write_blocks
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline
from vtkmodules.vtkIOHDF import vtkHDFReader


def steps(path):
    """The time and the data of each step."""
    reader = vtkHDFReader()
    reader.SetFileName(str(path))
    reader.UpdateInformation()
    for time in reader.GetOutputInformation(0).Get(vtkStreamingDemandDrivenPipeline.TIME_STEPS()) or [None]:
        reader.Update() if time is None else reader.UpdateTimeStep(time)
        yield time, reader.GetOutput()


def shown(path):
    ((_, data),) = steps(path)
    return data


def assert_drawn_at(image, name, places, values, in_cells=False):
    """VTK has `values`, which are indexed [x][y][z], at these coordinates."""
    array = (image.GetCellData() if in_cells else image.GetPointData()).GetArray(name)
    if in_cells:
        corners = (image.GetCell(cell).GetPoints().GetData() for cell in range(image.GetNumberOfCells()))
        points = np.array([vtk_to_numpy(own).mean(axis=0) for own in corners])
    else:
        points = np.array([image.GetPoint(point) for point in range(image.GetNumberOfPoints())])
    expected = np.stack(np.meshgrid(*places, *[[0]] * (3 - len(places)), indexing="ij"), axis=-1).reshape(-1, 3)
    size = np.abs(expected).max()
    actual_order, order = (np.lexsort(np.round(own / size, 6).T) for own in (points, expected))
    np.testing.assert_allclose(points[actual_order], expected[order], atol=size * 1e-9)
    actual = vtk_to_numpy(array).reshape(len(points), -1)
    np.testing.assert_array_equal(actual[actual_order], values.reshape(len(points), -1)[order])


def views(folder):
    return sorted(path.name for path in folder.glob("*.vtkhdf"))


CENTRES = [(np.arange(count) + 0.5) / count + corner for count, corner in [(24, 0), (16, -0.5), (12, -0.5)]]


def test_cholla_cells_and_vectors_after_a_move(tmp_path):
    (tmp_path / "first").mkdir()
    report = merge([TESTDATA / "cholla"], tmp_path / "first/100%.h5", "--vtk")
    assert report["notes"] == ["ParaView opens 100%.vtkhdf"] and not report["warnings"]
    folder = (tmp_path / "first").rename(tmp_path / "moved")
    image = shown(folder / "100%.vtkhdf")
    assert_drawn_at(image, "density", CENTRES, DENSITY, in_cells=True)
    momentum = np.stack([read(folder / "100%.h5", f"momentum_{axis}") for axis in "xyz"], axis=-1)
    assert_drawn_at(image, "momentum", CENTRES, momentum, in_cells=True)
    assert (folder / "100%.vtkhdf").stat().st_size < DENSITY.nbytes / 2


def test_cholla_slices_lie_where_they_were_cut(tmp_path):
    log = run("merge", TESTDATA / "cholla_images", "--output-dir", tmp_path, "--vtk").stderr
    assert "rotated projection" in log and not any("rot" in name for name in views(tmp_path))
    places = [CENTRES[0], CENTRES[1][8:9], CENTRES[2]]
    values = read(tmp_path / "1_slice.h5", "d_xz")
    assert_drawn_at(shown(tmp_path / "1_slice.E_xz.vtkhdf"), "d_xz", places, values, in_cells=True)


def test_values_on_faces_get_points_of_their_own(tmp_path):
    faces = np.random.default_rng(0).random((24, 17, 12))
    for path in cholla_run(tmp_path, [0]).iterdir():
        with h5py.File(path, "a") as part:
            box = zip(part.attrs["offset"], part.attrs["dims_local"] + [0, 1, 0])
            part["magnetic_y"] = faces[tuple(slice(start, start + count) for start, count in box)]
    run("merge", tmp_path, "--vtk")
    assert views(tmp_path) == ["0.magnetic_y.vtkhdf", "0.vtkhdf"]
    places = [CENTRES[0], np.linspace(-0.5, 0.5, 17), CENTRES[2]]
    assert_drawn_at(shown(tmp_path / "0.magnetic_y.vtkhdf"), "magnetic_y", places, faces)


@pytest.mark.parametrize("order", vizschema.ORDERS)
@pytest.mark.parametrize("centering", ["nodal", "zonal"])
@pytest.mark.parametrize("cells", [(6, 4, 3), (6, 4), (6,)], ids=str)
def test_vizschema_fields_over_time(tmp_path, cells, centering, order):
    dumps = [vorpal_field(tmp_path, step, cells=cells, centering=centering, order=order) for step in (8, 10)]
    run("merge", tmp_path, "--vtk", "--no-sync")
    assert_drawn_at(shown(tmp_path / "wake_edgeE_10.vtkhdf"), "edgeE", *dumps[1], centering == "zonal")
    for (time, image), step, dump in zip(steps(tmp_path / "wake_edgeE_series.vtkhdf"), (8, 10), dumps, strict=True):
        assert time == step * 1.25e-16
        assert_drawn_at(image, "edgeE", *dump, centering == "zonal")


@pytest.mark.parametrize(("order", "axes"), [("compMinorC", 3), ("compMajorC", 3), ("compMinorC", 2)])
def test_particles_whose_number_changes(tmp_path, order, axes):
    counts = [[2, 3], [0, 0], [4, 5]]
    tables = [vorpal_particles(tmp_path, own, step, axes, order=order) for step, own in enumerate(counts)]
    run("merge", tmp_path, "--vtk", "--pattern", "wake_electrons_{rank}_{step}.h5")
    for (_, cloud), table in zip(steps(tmp_path / "wake_electrons_series.vtkhdf"), tables, strict=True):
        assert cloud.GetNumberOfPoints() == len(table)
        if len(table):
            np.testing.assert_array_equal(
                vtk_to_numpy(cloud.GetPoints().GetData()), table[:, :3] * (np.arange(3) < axes)
            )
            np.testing.assert_array_equal(vtk_to_numpy(cloud.GetPointData().GetArray("electrons_5")), table[:, 5])


def test_each_type_of_gadget_particles_is_a_cloud(tmp_path):
    merge([TESTDATA / "arepo"], tmp_path / "snap.hdf5", "--vtk")
    assert views(tmp_path) == [f"snap.PartType{kind}.vtkhdf" for kind in (1, 2, 4)]
    cloud = shown(tmp_path / "snap.PartType2.vtkhdf")
    arrays = {name: cloud.GetPointData().GetArray(name) for name in ("Velocities", "ParticleIDs")}
    for name, array in (arrays | {"Coordinates": cloud.GetPoints().GetData()}).items():
        np.testing.assert_array_equal(vtk_to_numpy(array), read(tmp_path / "snap.hdf5", f"PartType2/{name}"))


def test_netcdf_records_on_falling_coordinates(tmp_path):
    places = [np.arange(12) * 2.0, 5 - np.arange(8.0), np.arange(3) * 10.0]
    for step in (0, 1):
        for path in netcdf_sets.fms(tmp_path / "run", step).parts:
            with netcdf_sets.change(path) as part:
                for name, line in zip(["xt", "yt"], places):
                    first, last = part[name].domain_decomposition[2:]
                    part[name][:] = line[first - 1 : last]
                part["z"][:] = places[2]
    run("merge", tmp_path / "run", "--vtk")
    for name, source in [("ocean_series.temp", "temp"), ("ocean_series", "depth")]:
        times = []
        for index, (time, image) in enumerate(steps(tmp_path / f"run/{name}.vtkhdf")):
            values = read(tmp_path / f"run/ocean_{index // 2}.nc", source)
            values = values[index % 2] if source == "temp" else values
            assert_drawn_at(image, source, places[: values.ndim], values.T)
            times.append(time)
        assert times == [0, 1, 10, 11]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kind": "structured"}, "curvilinear"),
        ({"kind": "rectilinear", "nodes": [np.arange(count + 1.0) ** 2 for count in (6, 4, 3)]}, "not evenly spaced"),
        (None, "not known to be x, y or z"),
    ],
)
def test_a_mesh_that_cannot_be_drawn_gets_no_file(tmp_path, options, cause):
    vorpal_field(tmp_path, **options) if options else write_blocks(tmp_path, {"u": np.zeros((4, 4))}, (2, 1))
    log = run("merge", tmp_path, "--vtk", "-q").stderr
    assert "no VTKHDF file was written" in log and cause in log and not views(tmp_path)


def test_classic_netcdf_cannot_be_pointed_into(tmp_path):
    parts = netcdf_sets.fms(tmp_path / "run", form="NETCDF3_CLASSIC").parts
    (warning,) = merge(parts, tmp_path / "out.nc", "--vtk")["warnings"]
    assert "--format netcdf4" in warning and not views(tmp_path)


def test_a_moving_window_is_shown_dump_by_dump(tmp_path):
    dumps = [vorpal_field(tmp_path, step, shift=step * 1e-6) for step in (1, 2)]
    assert "the mesh moves" in run("merge", tmp_path, "--vtk", "-q").stderr
    assert views(tmp_path) == ["wake_edgeE_1.vtkhdf", "wake_edgeE_2.vtkhdf"]
    assert_drawn_at(shown(tmp_path / "wake_edgeE_2.vtkhdf"), "edgeE", *dumps[1])


def test_a_rerun_extends_the_series_and_spares_other_files(tmp_path):
    run("merge", cholla_run(tmp_path, [0, 1]), "--vtk", "--dry-run")
    assert not views(tmp_path)
    run("merge", tmp_path, "--vtk", "--delete-inputs", "--finished")
    (tmp_path / "2.vtkhdf").write_text("mine")
    log = run("merge", cholla_run(tmp_path, [2]), "--vtk").stderr
    assert "another file has that name" in log and "passed over" not in log and "opens series.vtkhdf" in log
    assert (tmp_path / "2.vtkhdf").read_text() == "mine"
    assert [time for time, _ in steps(tmp_path / "series.vtkhdf")] == [0, 0.25, 0.5]


def test_a_view_is_not_taken_for_a_part(tmp_path):
    cholla_run(tmp_path, [0])
    reports = [merge([f"{tmp_path}/0.*"], tmp_path / "0.h5", "--vtk") for _ in range(2)]
    assert [report["status"] for report in reports] == ["merged", "already_merged"]


def test_a_series_may_have_more_dumps_than_can_be_open(tmp_path):
    merge([TESTDATA / "cholla"], tmp_path / "0.h5")
    for step in range(1, 60):
        with h5py.File(shutil.copy(tmp_path / "0.h5", tmp_path / f"{step}.h5"), "a") as file:
            file.attrs["t"], file["density"][...] = [step], step
    run("merge", tmp_path, "--vtk", "--no-sync")
    script = f"""
import resource
from test_vtk import steps
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
ranges = [image.GetCellData().GetArray("density").GetRange() for _, image in steps("{tmp_path}/series.vtkhdf")]
assert ranges[1:] == [(step, step) for step in range(1, 60)]
"""
    subprocess.run([sys.executable, "-B", "-c", script], cwd=TESTDATA.parent / "tests", check=True)


def test_dimension_scales_place_a_generic_field(tmp_path):
    places, values = [np.arange(6) * 0.5, np.arange(4) + 7.0], np.random.default_rng(0).random((4, 6))
    for path in write_blocks(tmp_path, {"u": values}, (1, 2)):
        with h5py.File(path, "a") as part:
            for axis, (name, line) in enumerate(zip("yx", places[::-1])):
                start = part.attrs["global_offset"][axis]
                part[name] = line[start : start + part["u"].shape[axis]]
                part[name].make_scale(name)
                part[name].attrs.update(global_offset=[start], global_shape=[len(line)])
                part["u"].dims[axis].attach_scale(part[name])
    run("merge", tmp_path, "--vtk")
    assert_drawn_at(shown(tmp_path / "dump.vtkhdf"), "u", places, values.T)


def test_packed_coordinates_and_times_are_unpacked_and_unsigned_values_left_out(tmp_path):
    for path in netcdf_sets.fms(tmp_path / "run", 1).parts:
        with netcdf_sets.change(path) as part:
            for name in ("xt", "yt"):
                first, last = part[name].domain_decomposition[2:]
                part[name][:] = np.arange(first - 1, last)
            part["z"][:] = np.arange(3)
            part["xt"].setncatts({"scale_factor": 0.5, "add_offset": 100.0})
            part["time"].scale_factor = 2.0
            part.createVariable("flags", "i1", ["yt", "xt"])._Unsigned = "true"
    assert "/flags cannot be drawn, since its unsigned" in run("merge", tmp_path / "run", "--vtk").stderr
    assert [time for time, _ in steps(tmp_path / "run/ocean_1.temp.vtkhdf")] == [20, 22]
    assert next(steps(tmp_path / "run/ocean_1.temp.vtkhdf"))[1].GetBounds()[:2] == (100, 105.5)


def test_views_of_a_replaced_dump_do_not_stay_unnoticed(tmp_path):
    for step in (1, 2):
        vorpal_field(tmp_path, step)
    run("merge", tmp_path, "--vtk")
    (tmp_path / "wake_edgeE_series.mine.vtkhdf").write_text("mine")
    vorpal_field(tmp_path, 2, shift=1e-6)
    assert "wake_edgeE_2.vtkhdf describes an earlier" in run("merge", tmp_path, "--force", "-q").stderr
    assert "wake_edgeE_series.vtkhdf was removed" in run("merge", tmp_path, "--vtk", "-q").stderr
    assert views(tmp_path) == ["wake_edgeE_1.vtkhdf", "wake_edgeE_2.vtkhdf", "wake_edgeE_series.mine.vtkhdf"]
