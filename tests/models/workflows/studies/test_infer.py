import numpy as np
import pytest
import torch

from data_gen.errors import InputError
from models.bundles.bundle import SHIPPED, Bundle
from models.inference.predictor import Predictor
from models.workflows.studies.infer import Unexplained
from models.workflows.studies.request import Given
from tests.models.workflows.studies.exact import heat, model, prepare, study, table

PLACES = np.array([0.125, 0.25, 0.5, 0.625, 0.875, 1.0])


def readings(a, b, x, noise=0.0, seed=0):
    exact = heat(*torch.tensor([[a], [b]], dtype=float), torch.tensor(x))["T"][0].numpy()
    return Given(observed={"x": x, "T": np.random.default_rng(seed).normal(exact, noise)})


def test_a_linear_problem_gives_the_closed_form(rod):
    given = readings(2.2, 0.4, PLACES, 0.2)
    design = np.stack([10 * PLACES, 20 * np.sin(np.pi * PLACES)], 1)
    estimates = np.linalg.lstsq(design, given.observed["T"] - 300)[0]
    reaches = 1.96 * 0.2 * np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    found = study(rod, "infer", given, noise=0.2)["results"]
    for name, estimate, reach in zip("ab", estimates, reaches, strict=True):
        expected = {"estimate": estimate, "low": estimate - reach, "high": estimate + reach}
        assert found[name] == pytest.approx(expected, abs=0.07 * reach)


def test_intervals_cover_when_the_surrogates_error_outweighs_the_noise(biased_rod):
    """With 16 sensors, errors that were taken as independent would shrink fourfold."""
    rng, x, covered, widths = np.random.default_rng(1), np.linspace(0, 1, 17)[1:], [], []
    for seed in range(15):
        truth = {"a": rng.uniform(1.2, 2.8), "b": rng.uniform(0.1, 0.9)}
        given = readings(*truth.values(), x, 0.01, seed)
        found = study(biased_rod, "infer", given, noise=0.01, n=1024, seed=seed)["results"]
        covered += [found[name]["low"] < truth[name] < found[name]["high"] for name in truth]
        widths.append(found["a"]["high"] - found["a"]["low"])
    assert np.mean(covered) >= 0.95
    assert np.median(widths) < 0.1


def test_sensors_between_nodes_allow_for_the_interpolation(rod):
    found = study(rod, "infer", readings(2.0, 0.8, PLACES - 1 / 64), noise=0, n=2000)["results"]
    assert 0.8 - 0.01 < found["b"]["low"] < 0.8 < found["b"]["high"] < 0.8 + 0.01


def test_inputs_that_the_readings_cannot_part_keep_wide_intervals():
    predictor = model(table("p", "q"), lambda p, q: {"y": p * q}, dict.fromkeys("pq", (0.9, 4.1)))
    given = Given(observed={"y": np.array([3.0, 3.0])})
    found = study(predictor, "infer", given, vary=["p=1:4", "q=1:4"], noise=0.01)["results"]
    # Along p q = 3 the posterior of p is even in its logarithm, from 1 to 3.
    expected = {"estimate": 3**0.5, "low": 3**0.025, "high": 3**0.975}
    assert found["p"] == pytest.approx(expected, rel=0.06)


def test_both_of_two_explanations_are_kept():
    predictor = model(table("p"), lambda p: {"y": 5 + p**2}, {"p": (-2.0, 2.0)})
    found = study(predictor, "infer", Given(observed={"y": np.array([6.0])}), noise=0.01)
    assert found["results"]["p"]["low"] < -1 < 1 < found["results"]["p"]["high"]


def test_the_noise_is_estimated_or_corrected_from_the_misfit(rod):
    given = readings(2.0, 0.5, np.linspace(0, 1, 33), 0.1)
    assert study(rod, "infer", given, n=1024)["fit"]["noise"]["T"] == pytest.approx(0.1, rel=0.3)
    assert "widened" in study(rod, "infer", given, noise=0.04, n=1024)["warnings"][0]
    given.observed["T"] -= 273.15
    with pytest.raises(Unexplained, match="units"):
        study(rod, "infer", given, noise=0.1, n=1024)


def test_a_rollout_is_read_at_its_frames(filling):
    start = np.linspace(1.1, 1.9, 5)[[0, 3, 1, 4, 2]]
    base = {"h0": start, "flow": np.full(4, 0.5)}
    observed = {
        "time": np.array([0.5, 1.0]),
        "x": np.array([0, 0.25]),
        "h": np.array([1.27, 1.683]),
    }
    found = study(filling, "infer", Given(base, observed=observed), noise=0.001, n=1024)
    assert found["results"]["rate"]["estimate"] == pytest.approx(0.7, abs=1e-3)
    observed["time"][1] = 0.8
    with pytest.raises(InputError, match=r"time = 0.8; expected one of 0.5, 1, 1.5 up to 2"):
        prepare(filling, "infer", Given(base, observed=observed), noise=0.001)


@pytest.mark.parametrize(
    ("observed", "units", "cause"),
    [
        ({"x": [0.5], "U": [1.0]}, {}, "a column T"),
        ({"T": [310.0]}, {}, "a column x"),
        ({"x": [500.0], "T": [310.0]}, {}, "x from 0 to 1 m"),
        ({"x": [0.5], "T": [37.0]}, {"T": "degC"}, "T in degC"),
    ],
)
def test_readings_that_do_not_fit_the_model_are_refused(rod, observed, units, cause):
    given = Given({}, (), {name: np.array(x) for name, x in observed.items()}, units)
    with pytest.raises(InputError, match=cause):
        prepare(rod, "infer", given, noise=1)


def test_a_model_of_query_points_is_asked_at_the_sensors():
    predictor = Predictor(Bundle.load(SHIPPED / "convection-hyper-lr-pinn"), "cpu")
    x, t = np.array([1.0, 2.5, 4.0, 1.0]), np.array([0.02, 0.02, 0.05, 0.1])
    given = Given(observed={"x": x, "time": t, "u": 1 + np.sin(x - 17.3 * t)})
    beta = study(predictor, "infer", given, noise=0.01, n=512)["results"]["beta"]
    assert 16.8 < beta["low"] < 17.3 < beta["high"] < 17.8
