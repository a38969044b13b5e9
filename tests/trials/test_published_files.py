"""Files in other tools' layouts, against what h5py and SciPy read from them."""

import h5py
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose

from data_gen.formats import open_dataset
from data_gen.validation import check_batch


def first_run(path, name):
    if path.suffix != ".mat":
        with h5py.File(path) as file:
            return file[name][()] if name.endswith("/data") else file[name][0]
    if not h5py.is_hdf5(path):
        return scipy.io.loadmat(path)[name][0]
    with h5py.File(path) as file:
        return file[name][..., 0].T


@pytest.mark.parametrize(
    ("name", "array", "output", "first"),
    [
        ("fno_burgers.mat", "u", "u", np.s_[:]),
        ("fno_darcy.mat", "sol", "sol", np.s_[:]),
        ("fno_ns_v5.mat", "u", "u", np.s_[..., 0]),
        ("fno_ns_v73.mat", "u", "u", np.s_[..., 0]),
        ("pdebench_burgers.hdf5", "tensor", "tensor", np.s_[1]),
        ("pdebench_cfd_2d.hdf5", "Vy", "Vy", np.s_[1]),
        ("pdebench_cfd_3d.hdf5", "Vz", "Vz", np.s_[1]),
        ("pdebench_shallow_water.h5", "0000/data", "data", np.s_[1, ..., 0]),
        ("pdebench_sorption.h5", "0000/data", "data", np.s_[1, ..., 0]),
        ("well_plain.hdf5", "t0_fields/density", "density", np.s_[1]),
        ("well_spherical.hdf5", "t0_fields/density", "density", np.s_[1]),
    ],
)
def test_the_first_answer_is_the_file_s(name, array, output, first, test_data):
    path = test_data / "files" / name
    with open_dataset(path) as data:
        found = data.read(0, 1)[output][0]
        found = found[0] if data.signature.rollout else found
    assert_allclose(found, first_run(path, array)[first], rtol=1e-6)


def test_a_run_too_large_for_one_request_is_evaluated_in_windows(test_data):
    path = test_data / "files" / "well_mhd64_shape.hdf5"
    with open_dataset(path) as data:
        model = {"signature": data.signature, "trained_on": data.provenance}
    with open_dataset(path, **model) as data:
        steps = [data.shapes(index)["velocity"][0] for index in range(len(data))]
        state = {"velocity0": np.ones((1, 3, 64, 64, 64), np.float32)}
        assert check_batch(data.signature, state, max(steps)).steps == max(steps)
    assert sum(steps) == 99
