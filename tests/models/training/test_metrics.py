import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_gen.signature import Axis, Signature, Variable
from models.training.metrics import FAILED, ErrorMeasure, relative_errors

AXES = (Axis(name="c", kind="component", size=2), Axis(name="x", size=50))
NOISE = np.random.default_rng(0).normal(size=(2, 40, 50))


def measure_of(truth, axes=("x",), **options):
    output = Variable(name="u", axes=axes, **options)
    signature = Signature(axes=AXES, inputs=(), outputs=(output,))
    measure = ErrorMeasure.fit(signature, [{"u": truth[:7]}, {"u": truth[7:]}])
    return ErrorMeasure.model_validate_json(measure.model_dump_json())


def errors(predicted, truth, **options):
    return measure_of(truth, **options).errors({"u": predicted}, {"u": truth})


def test_an_offset_does_not_hide_the_error():
    kelvin = 300 + 3 * NOISE[0]
    expected = np.linalg.norm(NOISE[1], axis=1) / np.linalg.norm(kelvin - kelvin.mean(), axis=1)
    assert errors(kelvin + NOISE[1], kelvin) == pytest.approx(expected)


def test_each_component_has_its_own_offset():
    truth = np.stack([1e5 + NOISE[0], NOISE[1]], 1)
    assert errors(truth + 0.1, truth, axes=("c", "x")).mean() == pytest.approx(0.1, rel=0.03)


def test_a_number_at_its_mean_is_measured_by_its_spread():
    truth = np.linspace(299, 301, 41)
    assert errors(truth + 0.1, truth, axes=())[20] == pytest.approx(0.1 / truth.std())


@given(st.floats(-20, 20), st.sampled_from([1e-20, 1, 1e20]), st.floats(1e-4, 1))
def test_no_error_is_under_the_plain_relative_one(offset, unit, smallest):
    truth = unit * (offset + NOISE[0])
    truth[0] *= smallest
    predicted = truth + 0.01 * unit * NOISE[1]
    plain = np.linalg.norm(predicted - truth, axis=1) / np.linalg.norm(truth, axis=1)
    assert (errors(predicted, truth) >= plain * (1 - 1e-9)).all()


@pytest.mark.parametrize(("value", "expected"), [(0, 0.01), (5, 0.002)])
def test_a_constant_output_has_a_finite_error(value, expected):
    truth = np.full((40, 50), float(value))
    assert errors(truth + 0.01, truth) == pytest.approx(expected)


def test_a_zero_field_is_measured_by_the_usual_size():
    truth = 7 * NOISE[0]
    truth[0] = 0
    assert errors(truth + 0.07, truth)[0] == pytest.approx(0.01, rel=0.05)


def test_gaps_are_skipped_and_a_wrong_mask_counts():
    truth = NOISE[0].copy()
    truth[:, :10] = np.nan
    predicted = 1.01 * truth
    predicted[1, 9], predicted[2, 10] = 0, np.nan
    wrong = np.hypot(0.01, 40**-0.5 / 3)
    assert errors(predicted, truth, gaps=True)[:3] == pytest.approx([0.01, wrong, wrong], rel=1e-3)


def test_a_failed_prediction_has_the_highest_error():
    predicted = NOISE[0, :2].copy()
    predicted[:, 0] = np.nan, np.inf
    assert relative_errors({"u": predicted}, {"u": NOISE[0, :2]}).tolist() == [FAILED, FAILED]
