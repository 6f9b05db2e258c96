"""The patches of WRF's io_form 102, written with libnetcdf and compared with the same domain in one file."""

import netCDF4
import numpy as np
import pytest
from netcdf_sets import assert_same_netcdf, change
from support import INCOMPLETE, INCONSISTENT, grid, refused, run

CELLS = {"south_north": 7, "west_east": 10}
REFINEMENT = 2
VARIABLES = {
    "T": ("XYZ", "bottom_top south_north west_east"),
    "U": ("XYZ", "bottom_top south_north west_east_stag"),
    "V": ("XYZ", "bottom_top south_north_stag west_east"),
    "TIGN_G": ("XY ", "south_north_subgrid west_east_subgrid"),
    "U_BXE": ("XEZ", "bottom_top south_north"),
    "U_BYS": ("YSZ", "bottom_top west_east_stag"),
    "ZNU": ("Z  ", "bottom_top"),
}


def write_patch(path, box, hour, form):
    cuts, whole = {"bottom_top": slice(0, 3)}, {"bottom_top": 3}
    with netCDF4.Dataset(path, "w", format=form) as file:
        for (name, cells), span in zip(CELLS.items(), box):
            faces, prefix = slice(span.start, span.stop + (span.stop == cells)), name.upper().replace("_", "-")
            fine = slice(faces.start * REFINEMENT, faces.stop * REFINEMENT)
            cuts |= {name: span, f"{name}_stag": faces, f"{name}_subgrid": fine}
            whole |= {name: cells, f"{name}_stag": cells + 1, f"{name}_subgrid": (cells + 1) * REFINEMENT}
            file.setncattr(f"{prefix}_GRID_DIMENSION", np.int32(cells + 1))
            for kind, points in (("UNSTAG", span), ("STAG", faces)):
                file.setncattr(f"{prefix}_PATCH_START_{kind}", np.int32(points.start + 1))
                file.setncattr(f"{prefix}_PATCH_END_{kind}", np.int32(points.stop))
        file.createDimension("Time", None)
        file.createDimension("DateStrLen", 19)
        for name, span in cuts.items():
            file.createDimension(name, span.stop - span.start)
        file.createVariable("Times", "S1", ("Time", "DateStrLen"))[0] = list(f"2020-01-01_{hour:02}:00:00")
        file.createVariable("XTIME", "f4", ("Time",))[0] = 60 * hour
        is_filled = {"U_BXE": box[1].stop == CELLS["west_east"], "U_BYS": box[0].start == 0}
        for name, (order, axes) in VARIABLES.items():
            values = np.random.default_rng([hour, *name.encode()]).uniform(1, 9, [whole[axis] for axis in axes.split()])
            variable = file.createVariable(name, "f4", ("Time", *axes.split()), zlib=form == "NETCDF4", complevel=2)
            variable.MemoryOrder = order
            variable[0] = values[tuple(cuts[axis] for axis in axes.split())] * is_filled.get(name, True)
    return path


def write_set(folder, name="wrfout_d01_2020-01-01_00:00:00", ranks=(3, 2), hour=0, form="NETCDF4"):
    folder.mkdir(exist_ok=True)
    boxes = grid(CELLS.values(), ranks)
    return [write_patch(folder / f"{name}_{rank:04}", box, hour, form) for rank, box in enumerate(boxes)]


def write_whole(path, hour=0, form="NETCDF4"):
    return write_patch(path, [slice(0, cells) for cells in CELLS.values()], hour, form)


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_64BIT_OFFSET"])
def test_a_run_folder_is_merged_set_by_set(tmp_path, form):
    sets = {
        "wrfinput_d01": (0, (3, 2)),
        "wrfinput_d02": (0, (3, 2)),
        "wrfout_d01_2020-01-01_00:00:00": (0, (3, 2)),
        "wrfout_d02_2020-01-01_00:00:00": (0, (3, 2)),
        "wrfout_d01_2020-01-01_06:00:00": (6, (2, 4)),
        "wrfrst_d01_2020-01-01_06_00_00": (6, (1, 2)),
        "geo_em.d01.nc": (0, (2, 1)),
    }
    for name, (hour, ranks) in sets.items():
        write_set(tmp_path / "run", name, ranks, hour, form)
    for _ in range(2):
        run("merge", tmp_path / "run", "--delete-inputs", "--finished")
    assert {path.name for path in (tmp_path / "run").iterdir() if path.is_file()} == sets.keys()
    for name, (hour, _) in sets.items():
        assert_same_netcdf(tmp_path / "run" / name, write_whole(tmp_path / "whole", hour, form))


@pytest.mark.parametrize("lost", [[0], [2], [5], [4, 5], [1, 3, 5], [1, 2, 3, 4, 5]])
def test_a_lost_patch_is_refused(tmp_path, lost):
    parts = write_set(tmp_path)
    for rank in lost:
        parts[rank].unlink()
    assert "is incomplete" in run("merge", tmp_path, code=INCOMPLETE).stderr


def test_a_patch_of_another_time_is_refused(tmp_path):
    parts = write_set(tmp_path)
    write_set(tmp_path / "later", hour=1)[3].rename(parts[3])
    refused(parts, tmp_path / "out.nc", INCONSISTENT)


def test_patches_left_from_a_run_on_more_ranks_are_refused(tmp_path):
    parts = write_set(tmp_path)
    write_set(tmp_path, ranks=(2, 2))
    assert "overlap" in refused(parts, tmp_path / "out.nc", INCONSISTENT)


def test_a_patch_that_contradicts_its_attributes_is_refused(tmp_path):
    parts = write_set(tmp_path)
    with change(parts[0]) as file:
        file.setncattr("WEST-EAST_PATCH_END_STAG", np.int32(6))
    assert parts[0].name in refused(parts, tmp_path / "out.nc", INCONSISTENT)


def test_whole_files_and_regions_cut_from_them_are_left_alone(tmp_path):
    write_set(tmp_path)
    for hour in (1, 2):
        whole = write_whole(tmp_path / f"wrfout_d02_2020-01-01_0{hour}:00:00", hour)
        region = write_patch(tmp_path / f"region_{hour}.nc", [slice(1, 3), slice(2, 5)], hour, "NETCDF4")
        with change(region) as file, netCDF4.Dataset(whole) as source:
            file.setncatts(source.__dict__)
    before = set(tmp_path.iterdir())
    run("merge", tmp_path)
    assert {path.name for path in set(tmp_path.iterdir()) - before} == {"wrfout_d01_2020-01-01_00:00:00"}


def test_only_a_later_file_of_the_same_domain_shows_that_a_set_is_finished(tmp_path):
    done = write_set(tmp_path, "wrfout_d02_2020-01-01_00:00:00")
    growing = write_set(tmp_path) + write_set(tmp_path, "wrfout_d02_2020-01-01_06:00:00", hour=6)
    run("merge", tmp_path, "--delete-inputs")
    assert all(part.exists() for part in growing)
    assert not any(part.exists() for part in done)


def test_a_finished_run_is_known_among_the_logs_of_many_ranks(tmp_path):
    write_set(tmp_path)
    for rank in range(1100):
        (tmp_path / f"rsl.out.{rank:04}").write_text("Timing for main")
    for _ in range(2):
        run("merge", tmp_path, "--delete-inputs", "--finished")


def test_a_set_of_empty_files_is_not_passed_over(tmp_path):
    write_set(tmp_path)
    for part in write_set(tmp_path, "wrfout_d01_2020-01-01_06:00:00"):
        part.write_bytes(b"")
    for part in write_set(tmp_path, "wrfrst_d01_2020-01-01_06:00:00"):
        part.write_bytes(b"")
    message = run("merge", tmp_path, code=INCOMPLETE).stderr
    assert "wrfout_d01_2020-01-01_06" in message and "wrfrst" in message


def test_the_corners_of_wps_become_those_of_the_domain(tmp_path):
    def add_corners(path):
        with change(path) as file:
            south, north, west, east = (
                file.getncattr(f"{axis}_PATCH_{end}_UNSTAG")
                for axis in ("SOUTH-NORTH", "WEST-EAST")
                for end in ("START", "END")
            )
            corners = [100 * south + west, 100 * north + west, 100 * north + east, 100 * south + east]
            file.corner_lats = np.float32(np.tile(corners, 4) + np.arange(16) / 32)
            file.corner_lons = -file.corner_lats
        return path

    parts = [add_corners(path) for path in write_set(tmp_path / "run", "geo_em.d01.nc")]
    run("merge", tmp_path / "run")
    assert_same_netcdf(tmp_path / "run/geo_em.d01.nc", add_corners(write_whole(tmp_path / "whole")))
    run("merge", *parts[:-1], "-o", tmp_path / "holed.nc", "--allow-missing")
    with netCDF4.Dataset(tmp_path / "holed.nc") as file:
        assert "corner_lats" not in file.ncattrs()
