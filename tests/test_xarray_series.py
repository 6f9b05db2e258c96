"""Which dumps make a series, in which order, and what becomes of dumps that differ."""

import h5py
import netCDF4
import netcdf_sets
import numpy as np
import pytest
import xarray as xr
from package import h5stitch


def ours(inputs, **keywords):
    return xr.open_dataset(inputs, engine="h5stitch", **keywords)


def write_dump(path, value=0.0, time=None, **replicated):
    path.parent.mkdir(exist_ok=True)
    for rank in range(2):
        with h5py.File(f"{path}.{rank}", "w") as part:
            part.attrs.update(rank=rank, nranks=2, **{} if time is None else {"time": time})
            part.create_dataset("u", data=[float(value)]).attrs.update(global_offset=[rank], global_shape=[2])
            part.update(replicated)


def names(inputs):
    return [found.name for found in h5stitch.series(inputs)]


@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("pattern", ["run{0}/d_{1}.h5", "{0}/d_{1}.h5", "case{0}_{1}.h5"])
def test_runs_side_by_side_are_not_shuffled_into_one(tmp_path, pattern, has_times):
    for run in (1, 2):
        for step in (1, 2):
            write_dump(tmp_path / pattern.format(run, step), run, step + run / 100 if has_times else None)
    assert names(tmp_path) == [pattern.format(run, "*") for run in (1, 2)]
    assert ours(tmp_path, series=pattern.format(2, "*")).u.values.tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize("pattern", ["segment{0}/d_{1}.h5", "y{0}m{1}.h5"])
def test_segments_that_follow_each_other_are_one_series(tmp_path, pattern):
    for segment in (1, 2):
        for step in (1, 2):
            write_dump(tmp_path / pattern.format(segment, step), time=10 * segment + step)
    assert ours(tmp_path).time.values.tolist() == [11, 12, 21, 22]


def test_the_folder_of_a_lone_dump_keeps_its_number(tmp_path):
    write_dump(tmp_path / "case-4/out.h5")
    write_dump(tmp_path / "test-4/out_7.h5")
    assert names(tmp_path) == ["case-4/out.h5", "test-4/out_*.h5"]


@pytest.mark.parametrize("numbers", [["0.25", "0.5", "1.125", "1.5"], ["0.125", "0.5"], ["1.2", "1.10", "2.1"]])
def test_decimals_in_names_order_dumps_without_a_time(tmp_path, numbers):
    for place, number in enumerate(numbers):
        write_dump(tmp_path / f"d_t{number}.h5", place)
    run = ours(tmp_path)
    assert run.u[:, 0].values.tolist() == run.time.values.tolist() == list(range(len(numbers)))


def test_a_selection_of_dumps_opens_whether_or_not_they_are_merged(tmp_path):
    for step in range(4):
        write_dump(tmp_path / f"d_{step}.h5", step, step)
    h5stitch.merge(f"{tmp_path}/d_1.h5.*", tmp_path / "d_1.h5", delete_inputs=True)
    (found,) = h5stitch.series(tmp_path)
    assert ours(found.dumps[1::2]).u[:, 0].values.tolist() == [1, 3]
    with pytest.raises(h5stitch.IncompleteError):
        ours([*found.dumps, tmp_path / "d_9.h5"])


def test_times_that_a_restart_repeats_give_a_warning(tmp_path):
    for step, time in enumerate([1, 2, 2, 3]):
        write_dump(tmp_path / f"d_{step}.h5", step, time)
    with pytest.warns(UserWarning, match=r"time does not increase at 2\.0 in .*d_2\.h5"):
        run = ours(tmp_path)
    assert run.drop_duplicates("time", keep="last").sortby("time").u[:, 0].values.tolist() == [0, 2, 3]


def test_a_dump_that_was_written_anew_is_not_read_under_its_old_time(tmp_path):
    for step in (1, 2):
        write_dump(tmp_path / f"d_{step}.h5", step, step)
    run = ours(tmp_path)
    write_dump(tmp_path / "d_2.h5", 9, 9)
    with pytest.raises(h5stitch.IncompleteError, match="has changed since"):
        run.u[1].load()


def test_strings_may_grow_from_dump_to_dump(tmp_path):
    for step, text in enumerate(["a", "longer"]):
        write_dump(tmp_path / f"d_{step}.h5", time=step, fixed=np.bytes_(text), free=text)
    run = ours(tmp_path)
    run.to_netcdf(tmp_path / "copy.nc")
    for own in run, xr.open_dataset(tmp_path / "copy.nc"):
        assert own.fixed.values.tolist() == [b"a", b"longer"] and own.free.values.tolist() == ["a", "longer"]


@pytest.mark.filterwarnings("ignore:Unable to decode time axis")
def test_a_run_may_go_beyond_the_last_date_that_numpy_holds(tmp_path):
    for step, year in enumerate([2200, 2300]):
        for path in netcdf_sets.fms(tmp_path / "run", step).parts:
            with netCDF4.Dataset(path, "a") as part:
                part["time"].setncatts({"units": f"days since {year}-01-01", "calendar": "standard"})
    assert ours(tmp_path / "run").load().time.dt.year.values.tolist() == [2200, 2200, 2300, 2300]


def packed_run(folder, scales, fills):
    for step, (scale, fill) in enumerate(zip(scales, fills)):
        for path in netcdf_sets.fms(folder, step).parts:
            with netCDF4.Dataset(path, "a") as part:
                packed = part.createVariable("packed", "i2", ["time"], fill_value=fill)
                packed[:] = [30000, fill]
                packed.scale_factor = scale
    return folder


def test_a_copy_is_not_squeezed_into_the_packing_of_the_first_dump(tmp_path):
    ours(packed_run(tmp_path / "run", [0.5, 4.0], [-1, -2])).packed.to_netcdf(tmp_path / "copy.nc")
    np.testing.assert_array_equal(xr.open_dataset(tmp_path / "copy.nc").packed, [15000, np.nan, 120000, np.nan])


def test_undecoded_dumps_must_share_their_fill_value(tmp_path):
    with pytest.raises(h5stitch.InconsistentError, match="_FillValue"):
        ours(packed_run(tmp_path / "run", [0.5, 0.5], [-1, -2]), mask_and_scale=False).packed.load()


def test_an_empty_slice_with_a_negative_step(tmp_path):
    for step in (1, 2):
        write_dump(tmp_path / f"d_{step}.h5", time=step)
    assert ours(tmp_path).u[0:1:-1].values.shape == (0, 2)
    assert ours(tmp_path / "d_1.h5").u[0:1:-1].values.shape == (0,)
