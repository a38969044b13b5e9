import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from models.trust.normalisers import MAX_DEVIATION, MAX_PEAK, MIN_SIZE, _out_of_scale


def definition(field, mean, spread, slack):
    """For one sample, in float64, with every limit loosened by `slack`."""
    deviations = np.abs(field - mean) / spread
    large = (np.sqrt(np.square(deviations).mean(1)) > MAX_DEVIATION * slack).any()
    small = np.sqrt(np.square(field).mean(1)) < MIN_SIZE / slack * np.hypot(mean, spread)[:, 0]
    return large or deviations.max() > MAX_PEAK * slack or small.all()


@given(
    unit=st.sampled_from([1e-25, 1, 1e25]),
    offset=st.sampled_from([0, -2, 1e4]),
    factor=st.sampled_from([0, 1e-3, 0.02, 0.05, 1, 4, 7, 1e6]),
    spike=st.sampled_from([0, 40, -60]),
)
def test_the_float32_check_follows_the_definition_in_any_units(unit, offset, factor, spike):
    mean, spread = np.float32(unit) * np.array([[[offset], [0]], [[1], [3]]], np.float32)
    field = factor * (mean + spread * np.random.default_rng(0).normal(size=(2, 400)))
    field[1, 7] += spike * spread[1, 0]
    given = field.astype(np.float32).astype(float), mean.astype(float), spread.astype(float)
    assume(definition(*given, 0.99) == definition(*given, 1.01))
    normaliser = np.stack([mean[:, 0], spread[:, 0], [0, 0]])
    assert _out_of_scale(field[None].astype(np.float32), normaliser) == definition(*given, 1)


def test_a_logarithmic_input_is_judged_by_its_logarithm():
    fields = np.array([1e-3, 1e3, 1e-30, 0], np.float32)[:, None].repeat(5, 1)
    found = _out_of_scale(fields, np.array([[0.0], [3.0], [1.0]]))
    assert found.tolist() == [False, False, True, True]
