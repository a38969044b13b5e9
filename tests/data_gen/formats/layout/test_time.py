"""Schedules, initial states, and the times of frames."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from data_gen.errors import FormatError, InputError
from data_gen.formats import Layout, open_dataset

X = (np.arange(16) + 0.5) / 16
ROD = {"inputs": ["flux"], "outputs": ["T"]}


@pytest.fixture
def rod():
    flux = np.random.default_rng(0).uniform(10, 50, (20, 8))
    T = np.full((20, 9, 16), 300.0)
    for k in range(8):
        T[:, k + 1] = 300 + 0.7 * (T[:, k] - 300) + flux[:, k, None] * np.exp(-3 * X)
    return {"flux": flux, "T": T, "x": X, "t": 0.1 * np.arange(9)}


def test_a_schedule_alone_is_a_request_and_sets_the_steps(rod, write, load, noise):
    trained, found = load(write(**rod), **ROD)
    signature = trained.signature
    assert (signature.forcing, signature.inputs[0].default) == (("flux",), 300)
    assert_allclose(found["flux"], rod["flux"])
    dataset, found = load(write(flux=noise(3, 30)), signature, False)
    assert dataset.signature.default_steps == 30
    assert_array_equal(found["T0"], np.full((3, 16), 300))
    _, found = load(write(**rod), signature, start=3, steps=2)
    assert_allclose(found["flux"], rod["flux"][:, 3:5])
    assert_allclose(found["T"], rod["T"][:, 4:6])
    with pytest.raises(FormatError, match=r"--inputs flux.*--ignore flux"):
        load(write(**rod), outputs=["T"])


@pytest.mark.parametrize("padding", [(0, 1), (1, 0)], ids=["at the start", "at the end"])
def test_a_value_for_each_frame_drives_the_step_that_the_data_shows(padding, rod, write, load):
    path = write(**rod | {"flux": np.pad(rod["flux"], ((0, 0), padding), constant_values=20)})
    trained, found = load(path, **ROD)
    assert_allclose(found["flux"], rod["flux"])
    for with_outputs in (True, False):
        _, found = load(path, trained.signature, with_outputs, trained_on=trained.provenance)
        assert_allclose(found["flux"], rod["flux"])


@pytest.mark.parametrize("frame", [(2,), (16,)], ids=["vector", "field"])
def test_vectors_and_fields_may_vary_in_time(frame, rod, write, load, noise):
    flux = noise(20, 8, *frame)
    dataset, found = load(write(**rod | {"flux": flux}), **ROD)
    assert dataset.signature.forcing == ("flux",)
    assert_array_equal(found["flux"], flux)


def test_a_vector_as_long_as_the_steps_and_the_grid_is_asked_about(write, load, noise):
    path = write(flux=noise(20, 16), T=noise(20, 17, 16), x=X, t=np.arange(17.0))
    with pytest.raises(FormatError, match="flux=sample,time or --axes flux=sample,x"):
        load(path, **ROD)


def test_a_tiny_input_is_not_taken_for_a_first_frame_of_zeros(rod, write, load, noise):
    perm = 1e-12 * noise(20, 16)
    path = write(perm=perm, c=rod["T"] - 300, t=rod["t"])
    dataset, found = load(path, inputs=["perm"], outputs=["c"])
    assert dataset.signature.state == {"c0": "c"}
    assert_array_equal(found["perm"], perm)


def test_uneven_frames_become_a_schedule_of_durations(rod, write, load):
    even, _ = load(write(**rod), **ROD)
    t = np.arange(9.0) ** 2
    dataset, found = load(path := write(**rod | {"t": t}), **ROD)
    assert dataset.signature.rollout.durations == "dt"
    assert_array_equal(found["dt"], [np.diff(t)] * 20)
    _, found = load(
        write(flux=rod["flux"], t=t), dataset.signature, False, trained_on=dataset.provenance
    )
    assert_array_equal(found["dt"], [np.diff(t)] * 20)
    with pytest.raises(InputError, match="time: got frames 1 to 15 apart"):
        load(path, even.signature)


def test_epoch_seconds_survive(rod, write):
    t = 1.7e9 + 10.0 * np.arange(9)
    with open_dataset(write(**rod | {"t": t}), Layout(**ROD)) as dataset:
        assert dataset.signature.rollout.interval == 10
        assert_array_equal(dataset.times(0, 12), t[0] + 10 * np.arange(1, 13))


def test_times_that_repeat_are_refused(rod, write, load):
    with pytest.raises(InputError, match=r"^t: got times that repeat"):
        load(write(**rod | {"t": np.array([0, 1, 2, 3, 3, 4, 5, 6, 7.0])}), **ROD)


@pytest.mark.parametrize(
    ("trained", "other", "cause"),
    [
        ("xarray_6h.nc", "xarray_6h_in_days.nc", None),
        ("era5_old.nc", "era5_new.nc", None),
        ("well_time_per_run.hdf5", "well_uneven_time.hdf5", "time: "),
        ("well_shared_forcing.hdf5", "well_shared_forcing.hdf5", None),
        ("well_time_scalar.hdf5", "well_time_scalar.hdf5", None),
        ("pdebench_ns_incom.h5", "pdebench_ns_incom.h5", None),
        ("pdebench_sod.hdf5", "pdebench_cfd_1d.hdf5", None),
        ("pdebench_reacdiff.hdf5", "pdebench_reacdiff_test.hdf5", None),
        ("pdebench_advection.hdf5", "pdebench_two_devices.hdf5", None),
        ("pdearena_ns.h5", "pdearena_ns.h5", None),
        ("xarray_6h.nc", "xarray_6D.nc", "6 days apart; expected 6 hours"),
        ("xarray_1h.nc", "xarray_1D.nc", "1 days apart; expected 1 hours"),
        ("well_tcool_0.1.hdf5", "well_time_per_run.hdf5", "0.25 to 2.5 apart"),
        ("pdearena_ks.h5", "pdearena_ks_dt_x10.h5", "time: "),
        ("matlab_Re100.mat", "matlab_Re1000.mat", "Re: got 1000; expected 100"),
        ("pdebench_darcy_beta1.hdf5", "pdebench_darcy_beta100.hdf5", "beta: got 100"),
    ],
)
def test_a_model_takes_only_files_of_its_own_problem(trained, other, cause, test_data, load):
    model, _ = load(test_data / "files" / trained)
    arguments = (test_data / "files" / other, model.signature)
    if cause:
        with pytest.raises(InputError, match=cause):
            load(*arguments, trained_on=model.provenance)
    else:
        dataset, found = load(*arguments, trained_on=model.provenance)
        assert dataset.signature.rollout == model.signature.rollout
        assert list(found) == [variable.name for variable in model.signature.variables]
