"""What is particular to FMS, NEMO and ROMS."""

import h5py
import netCDF4
import numpy as np
import pytest
from dumps import names
from netcdf_sets import assert_same_netcdf, change, contents, fms, nemo, remove_variable, roms
from support import INCOMPLETE, INCONSISTENT, merge, refused, run


def assert_merges(tiles, folder, *flags):
    report = merge(tiles.parts, folder / tiles.whole.name, *flags)
    assert_same_netcdf(folder / tiles.whole.name, tiles.whole)
    return report


@pytest.mark.parametrize("options", [{"base": 0}, {"base": 37, "count": 0}, {"symmetric": True}], ids=str)
def test_fms_axes(options, tmp_path):
    assert_merges(fms(tmp_path / "run", **options), tmp_path)


def test_fms_takes_a_shared_point_from_the_higher_tile(tmp_path):
    tiles = fms(tmp_path / "run", symmetric=True)
    with change(tiles.parts[0]) as file:
        file["u"][..., -1] = 0
    assert_merges(tiles, tmp_path)


@pytest.mark.parametrize("count", [0, 6], ids=["regional", "full-layout"])
def test_fms_land_needs_the_number_of_files_where_they_do_not_state_it(count, tmp_path):
    tiles = fms(tmp_path / "run", land=[1], count=count)
    for rank in (4, 3, 2, 1):
        tiles.parts[rank] = tiles.parts[rank].rename(tiles.parts[rank].with_suffix(f".{rank + 1:04d}"))
    assert "--expect-parts" in refused(tiles.parts, tmp_path / "out.nc", INCOMPLETE)
    refused(tiles.parts[:-1], tmp_path / "out.nc", INCOMPLETE, "--expect-parts", 5)
    assert_merges(tiles, tmp_path, "--expect-parts", 5)
    run("verify", tmp_path / tiles.whole.name, *tiles.parts)


def test_fms_regional_files_may_have_any_numbers(tmp_path):
    tiles = fms(tmp_path / "run", count=0)
    tiles.parts = [part.rename(part.with_suffix(f".{40 + 7 * rank:06d}")) for rank, part in enumerate(tiles.parts)]
    refused(tiles.parts[:-1], tmp_path / "out.nc", INCOMPLETE)
    assert assert_merges(tiles, tmp_path)["proved_complete"]


def test_fms_history_may_differ_but_a_restart_checksum_may_not(tmp_path):
    parts = fms(tmp_path / "run").parts
    for part in parts:
        with change(part) as file:
            file.history, file["temp"].checksum = f"ncks {part.name}", "3A1F"
    assert merge(parts, tmp_path / "out.nc")["differing"] == ["/@history"]
    with change(parts[2]) as file:
        file["temp"].checksum = "77B0"
    assert "/temp@checksum" in refused(parts, tmp_path / "other.nc", INCONSISTENT)


def test_fms_faces_of_a_cubed_sphere_are_sets_of_their_own(tmp_path):
    for face in (1, 2):
        for part in fms(tmp_path / "run", ranks=(1, 2)).parts:
            part.rename(part.with_name(f"fv_core.res.tile{face}.nc{part.suffix}"))
    run("merge", tmp_path / "run", "--delete-inputs", "--finished")
    assert names(tmp_path / "run") == [f"fv_core.res.tile{n}.nc" for n in (1, 2)]


@pytest.mark.parametrize(
    ("bounds", "cause"),
    [
        ([1, 12, 5, 9], "4 points along /xt, but the decomposition gives this part 5"),
        ([1, 13, 5, 8], "global length"),
        ([1, 12, 10, 13], "outside its global shape"),
        ([1, 12, 5], "not 4 integers"),
        ([-(2**63), 2**63 - 1, 5, 8], "not 4 integers of 32 bits"),
        (None, "does not say where it lies along /xt"),
    ],
)
def test_fms_refuses_a_wrong_decomposition(bounds, cause, tmp_path):
    parts = fms(tmp_path / "run", ranks=(1, 3)).parts
    with h5py.File(parts[1], "a") as file:
        del file["xt"].attrs["domain_decomposition"]
        file["xt"].attrs.update({"domain_decomposition": bounds} if bounds else {})
    message = refused(parts, tmp_path / "out.nc", INCONSISTENT)
    assert cause in message and parts[1].name in message


def test_nemo_drops_halos_however_stale(tmp_path):
    tiles = nemo(tmp_path / "run", halo=1)
    with change(tiles.parts[4]) as file:
        file["temp"][..., 0, :] = file["temp"][..., 0] = file["temp"][..., -1] = -5
    assert_merges(tiles, tmp_path)


@pytest.mark.parametrize("states_ids", [True, False])
def test_nemo_finds_the_dimensions_of_xios_by_their_ids(states_ids, tmp_path):
    tiles = nemo(tmp_path / "run", names=("lat", "lon"))
    for part in [] if states_ids else tiles.parts:
        with h5py.File(part, "a") as file:
            for name in file:
                for attribute in {"_Netcdf4Dimid", "_Netcdf4Coordinates"} & set(file[name].attrs):
                    del file[name].attrs[attribute]
    merge(tiles.parts, tmp_path / "out.nc")
    (header, values), (expected_header, expected) = contents(tmp_path / "out.nc"), contents(tiles.whole)
    assert header["attributes"] == expected_header["attributes"]
    assert np.array_equal(values["temp"], expected["temp"])


def test_nemo_is_not_misled_by_stale_ids(tmp_path):
    tiles = nemo(tmp_path / "run", shape=(8, 8), ranks=(2, 2))
    for part in tiles.parts:
        with change(part) as file:
            file.DOMAIN_dimensions_ids = np.int32([2, 1])
    assert_merges(tiles, tmp_path)


def test_nemo_reduces_the_valid_range(tmp_path):
    tiles = nemo(tmp_path / "run", ranks=(1, 3))
    for path, (low, high) in zip([*tiles.parts, tiles.whole], [(1e20, -1e20), (2, 9), (-3, 4), (-3, 9)]):
        with change(path) as file:
            file["temp"].setncatts({"valid_min": np.float32(low), "valid_max": np.float32(high)})
    assert_merges(tiles, tmp_path)


@pytest.mark.parametrize("land", [(), (4,)])
def test_croco_is_placed_by_partition_ucla(land, tmp_path):
    assert_merges(roms(tmp_path / "run", shape=(9, 12), ranks=(3, 3), land=land, writer="croco"), tmp_path)


@pytest.mark.parametrize("first", [0, 3, 6])
def test_crocos_own_partition_is_never_misread(first, tmp_path):
    parts = roms(tmp_path / "run", shape=(9, 12), ranks=(3, 3), writer="old-croco").parts
    assert "CROCO" in refused(parts[first:], tmp_path / "out.nc", INCONSISTENT, "--allow-missing")
    assert "partition_ucla" in run("merge", tmp_path / "run", code=INCONSISTENT).stderr


def test_roms_takes_a_boundary_only_from_the_ranks_on_it(tmp_path):
    tiles = roms(tmp_path / "run")
    with change(tiles.parts[0]) as file:
        file.createVariable("vbar_east", "f4", ())
    with change(tiles.parts[1]) as file:
        file.createVariable("zeta_west", "f4", ("eta_rho",))[:] = -5
    assert_merges(tiles, tmp_path)


def test_roms_misses_a_boundary_variable(tmp_path):
    parts = roms(tmp_path / "run").parts
    remove_variable(parts[3], "zeta_west")
    assert "/zeta_west" in refused(parts, tmp_path / "out.nc", INCOMPLETE)


def test_croco_without_a_size_is_refused_if_its_last_tiles_are_land(tmp_path):
    tiles = roms(tmp_path / "run", shape=(9, 12), ranks=(3, 3), land=(2, 5, 8), writer="croco")
    for part in tiles.parts:
        with h5py.File(part, "r+") as file:
            file.attrs["partition_ucla"] = file.attrs["partition_ucla"][:4]
    assert "do not state the size" in refused(tiles.parts, tmp_path / "out.nc", INCOMPLETE)


@pytest.mark.parametrize("write", [fms, nemo])
def test_a_tile_of_another_layout_does_not_pass_for_land(write, tmp_path):
    ours, theirs = write(tmp_path / "ours", ranks=(2, 3)), write(tmp_path / "theirs", ranks=(3, 2))
    ours.parts[2].write_bytes(theirs.parts[2].read_bytes())
    assert "overlap" in refused(ours.parts, tmp_path / "out.nc", INCONSISTENT)


def test_ranks_may_define_dimensions_of_their_own_and_in_any_order(tmp_path):
    boundary = [[("u_west", "eta_rho"), ("u_south", "xi_rho")], [("u_south", "xi_rho"), ("u_east", "eta_rho")]]
    for rank, variables in enumerate(boundary):
        with netCDF4.Dataset(tmp_path / f"bry.{rank}.nc", "w") as part:
            part.partition = np.int32([rank, 2, 1 + 4 * rank, 1])
            for name, dimension in [*variables, (f"mooring{rank}", f"points{rank}")]:
                part.createDimension(dimension, 4)
                part.createVariable(name, "f4", [dimension])[:] = np.arange(4) + 4 * rank
    merge(sorted(tmp_path.iterdir()), tmp_path / "out.nc")
    with netCDF4.Dataset(tmp_path / "out.nc") as merged:
        assert {name: (*found.dimensions, found[:].tolist()) for name, found in merged.variables.items()} == {
            "u_west": ("eta_rho", [0, 1, 2, 3]),
            "u_east": ("eta_rho", [4, 5, 6, 7]),
            "u_south": ("xi_rho", list(range(8))),
            "mooring0": ("points0", [0, 1, 2, 3]),
            "mooring1": ("points1", [4, 5, 6, 7]),
        }


@pytest.mark.parametrize("land", [(), (1,), (2, 5)])
@pytest.mark.parametrize("states_interior", [False, True])
def test_newer_roms_counts_the_boundary_in_its_size(land, states_interior, tmp_path):
    tiles = roms(tmp_path / "run", writer="ucla-masking", land=land)
    for path in tiles.parts:
        with change(path) as part:
            part.globaldims = np.int32([12, 8])
            part.setncatts({"global_x": np.int32(10), "global_y": np.int32(6)} if states_interior else {})
    merge(tiles.parts, tmp_path / "out.nc", "--exclude", "*_east")
    values, expected = contents(tmp_path / "out.nc")[1], contents(tiles.whole)[1]
    assert all(np.array_equal(values[name], expected[name]) for name in ("u", "temp"))


def test_crocos_names_of_files_differ_by_rank_without_a_warning(tmp_path):
    parts = roms(tmp_path / "run", writer="croco").parts
    for path in parts:
        with change(path) as part:
            part.his_file = path.name
    report = merge(parts, tmp_path / "out.nc")
    assert (report["warnings"], report["differing"]) == ([], ["/@his_file"])


def test_crocos_indices_count_through_the_whole_grid(tmp_path):
    parts = roms(tmp_path / "run", writer="croco").parts
    for path in parts:
        with change(path) as part:
            for name, first in ("xi_rho", 1), ("xi_u", 1.5):
                length = len(part.dimensions[name])
                part.createVariable(name, "f4", (name,))[:] = first + np.arange(length)
                part[name].c_grid_dynamic_range = f"2:{length - 1}"
    merge(parts, tmp_path / "out.nc")
    with netCDF4.Dataset(tmp_path / "out.nc") as merged:
        assert merged["xi_rho"][:].tolist() == list(range(1, 13)) and merged["xi_u"][-1] == 11.5
        assert [merged[name].c_grid_dynamic_range for name in ("xi_rho", "xi_u")] == ["2:11", "2:10"]


def test_xios_counts_servers_that_write_no_file(tmp_path):
    tiles = nemo(tmp_path / "run", names=("lat", "lon"))
    for path in tiles.parts:
        with change(path) as part:
            part.DOMAIN_number, part.DOMAIN_number_total = np.int32([2 * part.DOMAIN_number + 1, 20])
    assert assert_merges(tiles, tmp_path)["proved_complete"]
    refused(tiles.parts[:-1], tmp_path / "no.nc", INCOMPLETE)


def test_a_regional_fms_rank_defines_only_the_fields_that_it_touches(tmp_path):
    tiles = fms(tmp_path / "run", ranks=(1, 3), count=0)
    for rank, path in enumerate(tiles.parts[1:]):
        with change(path) as part:
            part.createDimension("xs", 2)
            part.createVariable("xs", "f8", ("xs",)).domain_decomposition = np.int32([1, 4, 2 * rank + 1, 2 * rank + 2])
            part["xs"][:] = part.createVariable("flux", "f8", ("xs",))[:] = [2 * rank, 2 * rank + 1]
    merge(tiles.parts, tmp_path / "out.nc", "--expect-parts", 3)
    assert contents(tmp_path / "out.nc")[1]["flux"].tolist() == [0, 1, 2, 3]


def test_nemo_drops_a_valid_range_that_only_some_parts_state(tmp_path):
    tiles = nemo(tmp_path / "run")
    with change(tiles.parts[1]) as part:
        part["depth"].valid_max = np.float32(2)
    assert_merges(tiles, tmp_path)
