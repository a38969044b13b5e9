"""Masks, failed runs, stray NaNs and fill values are told apart."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from data_gen.errors import InputError

LAND = np.add.outer(np.arange(12), np.arange(10)) < 4


def test_land_is_a_mask_beside_failed_runs(write, load, noise):
    a, u = (np.where(LAND, np.nan, noise(20, 12, 10)) for _ in range(2))
    u[3] = np.nan
    dataset, found = load(write(a=a, u=u))
    assert list(dataset.left_out) == ["sample 3"]
    assert_array_equal(found["u"], np.delete(u, 3, 0))
    for variable in dataset.signature.variables:
        assert_array_equal(dataset.signature.absent(variable), LAND)
    a[5, 8, 8] = np.nan
    with pytest.raises(InputError, match=r"a: got nan in sample 5 at \[8, 8\].*--gaps a"):
        load(write(a=a, u=u))
    with pytest.raises(InputError, match=r"a: got nan in sample 5 at \[8, 8\]"):
        load(write(a=a), dataset.signature, False)
    declared = load(write(a=a, u=u), gaps=["a"])[0].signature.inputs[0]
    assert (declared.gaps, declared.mask) == (True, None)


def test_holes_that_differ_between_runs_have_no_mask(write, load, noise):
    u = noise(10, 12, 10)
    for run in range(10):
        u[run, run : run + 2, 4:6] = np.nan
    output = load(write(a=noise(10, 12, 10), u=u))[0].signature.outputs[0]
    assert (output.gaps, output.mask) == (True, None)


def test_a_run_that_fails_late_is_left_out_unless_it_is_cut_before(write, load, waves):
    u = np.where(LAND, np.nan, waves(20, 9, 12, 10))
    u[2, 6:] = np.nan
    u[7, 7, 5, 5] = u[7, 8, 4:7, 4:7] = np.nan
    path = write(u=u, t=np.arange(9.0))
    dataset, _ = load(path)
    assert dataset.left_out == {
        "sample 2": "u is NaN from frame 6",
        "sample 7": "NaN spreads through u",
    }
    assert_array_equal(dataset.signature.absent(dataset.signature.inputs[0]), LAND)
    assert not load(path, steps=5)[0].left_out


@pytest.mark.parametrize("fill", [-9999.0, -999.9, 1e20])
def test_a_fill_value_must_be_declared_once(fill, write, load, noise):
    u = np.where(LAND, np.float32(fill), noise(10, 12, 10))
    path = write(a=noise(10, 12, 10), u=u)
    with pytest.raises(InputError, match=r"^u: .*--fill \S+ If not, --fill none"):
        load(path)
    assert_array_equal(load(path, fill=[])[1]["u"], u)
    dataset, _ = load(path, fill=[fill])
    _, found = load(path, dataset.signature, trained_on=dataset.provenance)
    assert_array_equal(np.isnan(found["u"]), [LAND] * 10)


def test_runs_over_many_orders_of_magnitude_have_not_blown_up(write, load, noise):
    u = noise(30, 12) * np.logspace(-6, 12, 30)[:, None]
    u[:4] = 0
    assert not load(write(a=noise(30, 12), u=u))[0].left_out
