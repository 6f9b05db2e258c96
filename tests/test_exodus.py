"""Exodus II parts, against NumPy, libnetcdf and VTK's reader."""

import json

import h5py
import netCDF4
import numpy as np
import pytest
from exodus_sets import BLOCK_IDS, Part, expected_variables, random_model, write_exodus
from launcher import mpirun
from package import h5stitch
from support import COMMAND, INCOMPLETE, INCONSISTENT, MISMATCH, merge, refused, run
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOExodus import vtkExodusIIReader

FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4", "NETCDF4_CLASSIC"]


def variables(path, group=None):
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        return {name: variable[...] for name, variable in (file[group] if group else file).variables.items()}


def assert_merged(path, model, by_id=True, group=None):
    found = variables(path, group)
    for name, values in expected_variables(model, by_id).items():
        assert name not in found if values is None else np.array_equal(found[name], values), name
    for prefix in ("eb", "ns", "ss"):
        names = [f"{prefix}{number}" for number in found[f"{prefix}_prop1"]]
        assert netCDF4.chartostring(found[f"{prefix}_names"]).tolist() == names
    assert "int_n_stat" not in found


@pytest.mark.parametrize("ids", ["ranges", "mixed", "gaps"])
@pytest.mark.parametrize("form", FORMATS)
def test_a_folder_is_merged_in_the_order_of_epu(tmp_path, form, ids):
    model = random_model(len(form), ranks=11 if ids == "ranges" else 3, ids=ids)
    write_exodus(tmp_path, model, form, "i8" if form in ("NETCDF4", "NETCDF3_64BIT_DATA") else "i4")
    (report,) = json.loads(run("merge", tmp_path, "--verify", "--no-sync", "--json").stdout)["sets"]
    assert (report["convention"], report["proved_complete"], report["warnings"]) == ("exodus", True, [])
    assert_merged(tmp_path / "out.e", model, by_id=ids == "ranges")
    with netCDF4.Dataset(tmp_path / "out.e") as merged:
        assert (merged.data_model, merged.title) == (form, "a random mesh")
        assert "num_processors" not in merged.dimensions


@pytest.mark.parametrize("form", FORMATS)
def test_vtk_finds_each_cell_on_its_points(tmp_path, form):
    model = random_model(1, ids="gaps")
    merge(write_exodus(tmp_path, model, form), tmp_path / "out.e")
    reader = vtkExodusIIReader(file_name=str(tmp_path / "out.e"), generate_global_element_id_array=True)
    reader.UpdateInformation()
    for kind in (reader.NODAL, reader.ELEM_BLOCK, reader.NODE_SET, reader.SIDE_SET):
        reader.SetAllArrayStatus(kind, 1)
    reader.UpdateTimeStep(0.25)
    assert (reader.GetTitle(), reader.GetNumberOfNodeSetArrays(), reader.GetNumberOfSideSetArrays()) == (
        "a random mesh",
        3,
        2,
    )
    cell_of_id = {number: cell for cell, number in enumerate(model.mesh.cell_ids)}
    for position, number in enumerate(sorted(BLOCK_IDS)):
        block = reader.GetOutput().GetBlock(0).GetBlock(position)
        cells = [cell_of_id[number] for number in vtk_to_numpy(block.GetCellData().GetArray("GlobalElementId"))]
        assert sorted(cells) == np.flatnonzero(model.blocks == number).tolist()
        corners, wanted = (
            vtk_to_numpy(block.GetCells().GetConnectivityArray()).reshape(-1, 4),
            model.mesh.corners[cells],
        )
        assert np.allclose(vtk_to_numpy(block.GetPoints().GetData())[corners], model.mesh.coordinates[wanted])
        assert np.array_equal(vtk_to_numpy(block.GetPointData().GetArray("heat"))[corners], model.heat()[1, wanted])
        assert np.array_equal(vtk_to_numpy(block.GetCellData().GetArray("stress")), model.stress()[1, cells])


@pytest.mark.parametrize("form", ["NETCDF3_64BIT_OFFSET", "NETCDF4"])
@pytest.mark.parametrize("options", [{"cells": 60_000}, {"cells": 12, "ranks": 20}, {"steps": 0}, {"ranks": 1}])
def test_large_meshes_idle_ranks_and_no_steps(tmp_path, form, options):
    model = random_model(2, **options)
    parts = write_exodus(tmp_path, model, form)
    merge(parts, tmp_path / "out.e", "--memory", "1MiB")
    assert_merged(tmp_path / "out.e", model)
    with h5stitch.open(parts) as opened:
        for name in ["connect1", "vals_nod_var1", "vals_elem_var1eb3"]:
            assert np.array_equal(opened[name][:, 1:], expected_variables(model, by_id=True)[name][:, 1:])


@pytest.mark.parametrize(
    ("form", "flag", "merged_form"),
    [("NETCDF3_64BIT_OFFSET", "netcdf4", "NETCDF4"), ("NETCDF4", "cdf5", "NETCDF3_64BIT_DATA")],
)
def test_another_format(tmp_path, form, flag, merged_form):
    model = random_model(3, ids="gaps")
    merge(write_exodus(tmp_path, model, form), tmp_path / "out.e", "--format", flag)
    assert_merged(tmp_path / "out.e", model, by_id=False)
    with netCDF4.Dataset(tmp_path / "out.e") as merged:
        assert merged.data_model.startswith(merged_form)


@pytest.mark.parametrize("form", ["NETCDF3_64BIT_OFFSET", "NETCDF4"])
def test_deleted_parts_are_restored_with_their_own_numbers_and_copies(tmp_path, form):
    parts = write_exodus(tmp_path, random_model(3, cells=3000), form)
    change(parts[0], "vals_nod_var1", 1, -1)
    before = [part.read_bytes() for part in parts]
    run("merge", tmp_path, "--delete-inputs", "--finished")
    assert not any(part.exists() for part in parts)
    run("restore", tmp_path / "out.e")
    assert [part.read_bytes() for part in parts] == before


def test_parts_that_have_gained_steps_replace_their_output(tmp_path):
    for steps in (2, 3):
        model = random_model(3, steps=steps)
        for rank, part in enumerate(write_exodus(tmp_path, model, "NETCDF3_64BIT_OFFSET")):
            with netCDF4.Dataset(part, "a") as file:
                file.setncatts({"last_written_time": (steps - 1) / 4, "processor_info": np.int32([3, rank])})
        run("merge", tmp_path, "--no-sync")
        assert_merged(tmp_path / "out.e", model)


def test_an_unfinished_step_stays_marked(tmp_path):
    parts = write_exodus(tmp_path, random_model(3))
    for path, time in zip(parts, [0.25, 0.0, 0.25]):
        with netCDF4.Dataset(path, "a") as part:
            part.last_written_time = time
    assert "may be unfinished" in merge(parts, tmp_path / "out.e")["warnings"][0]
    with netCDF4.Dataset(tmp_path / "out.e") as merged:
        assert merged.last_written_time == 0


def test_variables_that_are_tied_to_their_dimensions_only_by_id(tmp_path):
    model = random_model(3)
    parts = write_exodus(tmp_path, model)
    for path in parts:
        with h5py.File(path, "a") as part:
            for dataset in part.values():
                dataset.attrs.pop("DIMENSION_LIST", None)
    merge(parts, tmp_path / "out.e")
    assert_merged(tmp_path / "out.e", model)


def test_old_files_with_all_coordinates_and_nodal_variables_in_one_array(tmp_path):
    model = random_model(3)
    parts = write_exodus(tmp_path, model, "NETCDF3_CLASSIC")
    for path in parts:
        with netCDF4.Dataset(path, "a") as file:
            part = Part(file, "i4")
            part.add("coord", "num_dim num_nodes", [file[f"coord{axis}"][:] for axis in "xyz"])
            part.add("vals_nod_var", "time_step num_nod_var num_nodes", file["vals_nod_var1"][:][:, None])
    merge(parts, tmp_path / "out.e")
    found, wanted = variables(tmp_path / "out.e"), expected_variables(model, by_id=True)
    assert np.array_equal(found["coord"], [wanted[f"coord{axis}"] for axis in "xyz"])
    assert np.array_equal(found["vals_nod_var"][:, 0], wanted["vals_nod_var1"])


def test_a_variable_that_a_rank_does_not_define_is_zero_there(tmp_path):
    model = random_model(3)
    parts = write_exodus(tmp_path, model)
    change(parts[1], "elem_var_tab", 1, 0)
    with h5py.File(parts[1], "a") as part:
        del part["vals_elem_var1eb2"]
    assert "not defined on every rank" in merge(parts, tmp_path / "out.e")["warnings"][0]
    wanted = expected_variables(model, by_id=True)["vals_elem_var1eb1"]
    wanted[:, model.mesh.owners[np.argsort(model.mesh.cell_ids)][: wanted.shape[1]] == 1] = 0
    assert np.array_equal(variables(tmp_path / "out.e")["vals_elem_var1eb1"], wanted)


def test_mpi_ranks_share_the_sorting_and_the_warning(tmp_path):
    model = random_model(2, cells=120_000)
    parts = write_exodus(tmp_path, model, "NETCDF3_64BIT_OFFSET")
    change(parts[0], "coordz", slice(None), 0)
    reports = [
        merge(parts, tmp_path / name, "--memory", "1MiB", command=command)
        for name, command in [("serial.e", COMMAND), ("shared.e", mpirun(3))]
    ]
    assert reports[0]["warnings"] == reports[1]["warnings"] != []
    serial, shared = variables(tmp_path / "serial.e"), variables(tmp_path / "shared.e")
    assert all(np.array_equal(values, shared[name]) for name, values in serial.items())


def test_a_mesh_in_a_group(tmp_path):
    model = random_model(3)
    merge(write_exodus(tmp_path, model, group="refined"), tmp_path / "out.e")
    assert_merged(tmp_path / "out.e", model, group="refined")


@pytest.mark.parametrize("cells", [60, 60_000])
def test_the_highest_rank_gives_a_shared_node_with_a_warning(tmp_path, cells):
    model = random_model(4, cells)
    parts, highest = write_exodus(tmp_path, model), np.zeros(len(model.mesh.coordinates))
    for rank, path in enumerate(parts):
        highest[model.mesh.point_ids[model.mesh.shares[rank].points] - 1] = rank
        with netCDF4.Dataset(path, "a") as part:
            part["vals_nod_var1"][1] = rank
    (warning,) = merge(parts, tmp_path / "out.e", "--memory", "1MiB")["warnings"]
    assert warning.endswith("the highest rank's value is kept: /vals_nod_var1")
    assert np.array_equal(variables(tmp_path / "out.e")["vals_nod_var1"][1], highest)


def test_the_original_ids_take_precedence(tmp_path):
    model = random_model(5)
    parts = write_exodus(tmp_path, model)
    for path in parts:
        with netCDF4.Dataset(path, "a") as file:
            part = Part(file, "i4")
            part.add_names("nmap_names", "num_node_maps", ["original_global_id_map"])
            part.add("node_map1", "num_nodes", file["node_num_map"][:])
            file["node_num_map"][:] += 1000
    merge(parts, tmp_path / "out.e")
    assert_merged(tmp_path / "out.e", model)


def change(path, name, index, value):
    with netCDF4.Dataset(path, "a") as part:
        part[name][index] = value


@pytest.mark.parametrize(
    ("name", "index", "value", "words"),
    [
        ("connect2", (1, 2), 999, "the index 999 in /connect2[1, 2] is out of range"),
        ("elem_ss1", 0, 0, "the index 0 in /elem_ss1[0] is out of range"),
        ("node_ns2", 0, 999, "999 in /node_ns2 is out of range"),
        ("elem_num_map", slice(2), 1, "the element with the id 1"),
        ("eb_prop1", 0, 10, "two element blocks with the id 10"),
        ("time_whole", 1, 9, "the time of step 2"),
        ("name_nod_var", (0, 0), b"b", "beat"),
    ],
)
def test_parts_that_do_not_fit_are_refused(tmp_path, name, index, value, words):
    parts = write_exodus(tmp_path, random_model(6))
    change(parts[1], name, index, value)
    message = refused(parts, tmp_path / "out.e", INCONSISTENT)
    assert words in message
    assert "out.e.3.1" in message


def test_edge_blocks_are_refused_by_name(tmp_path):
    parts = write_exodus(tmp_path, random_model(6))
    with netCDF4.Dataset(parts[2], "a") as part:
        part.createDimension("num_ed_blk", 1)
    assert "edge blocks" in refused(parts, tmp_path / "out.e", INCONSISTENT)


def test_a_lost_part_step_or_variable_is_refused(tmp_path):
    model = random_model(7)
    parts = write_exodus(tmp_path, model, steps={1: 1})
    assert "rank 2 of 3 is missing" in refused(parts[:2], tmp_path / "out.e", INCOMPLETE)
    assert "out.e.3.1 has 1 of the 2 time steps" in refused(parts, tmp_path / "out.e", INCOMPLETE)
    merge(parts, tmp_path / "out.e", "--allow-missing")
    stress = variables(tmp_path / "out.e")["vals_elem_var1eb1"]
    owners = model.mesh.owners[np.argsort(model.mesh.cell_ids)][: stress.shape[1]]
    assert np.array_equal(stress == netCDF4.default_fillvals["f8"], [owners < 0, owners == 1])

    write_exodus(tmp_path, model)
    with netCDF4.Dataset(parts[1], "a") as part:
        part.renameVariable("vals_elem_var1eb1", "vals_elem_var2eb1")
    assert "out.e.3.1 lacks its share of /vals_elem_var1eb3" in refused(parts, tmp_path / "no.e", INCOMPLETE)


def test_verification_finds_a_wrong_node(tmp_path):
    parts = write_exodus(tmp_path, random_model(8))
    merge(parts, tmp_path / "out.e")
    change(tmp_path / "out.e", "connect3", (2, 1), 1 + (variables(tmp_path / "out.e")["connect3"][2, 1] == 1))
    assert "/connect3[2, 1]" in run("verify", tmp_path / "out.e", *parts, code=MISMATCH).stderr


def test_a_series_of_meshes_is_several_sets_and_whole_files_are_none(tmp_path):
    models = [random_model(seed, ranks=2) for seed in (9, 10)]
    for part in write_exodus(tmp_path, models[1]):
        part.rename(str(part).replace("out.e", "out.e-s002"))
    write_exodus(tmp_path, models[0])
    for number in (1, 2):
        write_exodus(tmp_path, random_model(number, ranks=1))[0].rename(tmp_path / f"mesh_{number}.e")
    run("merge", tmp_path, "--no-sync")
    assert_merged(tmp_path / "out.e", models[0])
    assert_merged(tmp_path / "out.e-s002", models[1])
    assert len(list(tmp_path.iterdir())) == 8


def test_two_nodes_of_a_part_with_one_id_are_refused(tmp_path):
    parts = write_exodus(tmp_path, random_model(9, ranks=2))
    with netCDF4.Dataset(parts[1], "a") as part:
        part["node_num_map"][0] = part["node_num_map"][1]
    assert "two nodes with the id" in refused(parts, tmp_path / "out.e", INCONSISTENT)
