import copy
import queue
import threading

import numpy as np
import pytest
import torch

from app.runtime import batching, derivative
from data_gen.errors import LimitError
from data_gen.tensors import to_arrays, to_tensors
from data_gen.validation import check_batch
from models.bundles.bundle import Bundle
from models.engine.cpu.linearised import LinearisedNetwork
from models.inference.derivatives import differentiate

STEP = 1e-4


class Differences:
    """Central differences of the plain model in float64."""

    def __init__(self, bundle, inputs, steps=None):
        self.surrogate, self.steps = copy.deepcopy(bundle.surrogate).double(), steps
        given = check_batch(bundle.signature, inputs, steps).inputs
        self.inputs = {k: x.astype(float) if x.dtype.kind == "f" else x for k, x in given.items()}

    def at(self, *moves):
        inputs = dict(self.inputs)
        for scale, direction in moves:
            inputs |= {name: inputs[name] + scale * value for name, value in direction.items()}
        with torch.no_grad():
            outputs = to_arrays(self.surrogate(to_tensors(inputs), self.steps))
        return {name: value[0] for name, value in outputs.items()}

    def slope(self, direction, *moves, step=STEP):
        ahead, behind = self.at((step, direction), *moves), self.at((-step, direction), *moves)
        return {name: (ahead[name] - behind[name]) / (2 * step) for name in ahead}


def dot(left, right):
    return sum(np.vdot(left[name], right[name]) for name in left)


def like(arrays, seed):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(size=np.shape(value)) for name, value in arrays.items()}


@pytest.mark.parametrize("model", ["wave", "rock", "flow", "points", "pair"])
def test_derivatives_of_fields_and_scalars_match_finite_differences(api, toys, model):
    inputs = api.example(model)
    differences = Differences(Bundle.load(toys / model), inputs)
    along, across, weights = like(inputs, 1), like(inputs, 2), like(differences.at(), 3)

    def ask(route, **directions):
        return api.ask(model, inputs, route, **directions).raise_for_status().json()["outputs"]

    slope = differences.slope(along)
    for name, value in ask("jvp", tangents=along).items():
        assert np.linalg.norm(value - slope[name]) < 1e-3 * np.linalg.norm(slope[name])
    gradient = ask("vjp", cotangents=weights)
    assert dot(along, gradient) == pytest.approx(dot(weights, slope), rel=5e-3)
    ahead, behind = (differences.slope(along, (step, across)) for step in (STEP, -STEP))
    curvature = (dot(weights, ahead) - dot(weights, behind)) / (2 * STEP)
    action = ask("hvp", cotangents=weights, tangents=along)
    assert dot(across, action) == pytest.approx(curvature, rel=2e-2, abs=1e-6)


def test_a_batch_in_npz_sums_the_gradient_of_a_shared_scalar(api):
    u0 = np.stack([api.example("wave", seed)["u0"] for seed in range(3)])
    weights = like({"u": u0}, 0)["u"]
    body = api.npz({"inputs.u0": u0, "inputs.nu": 0.1, "cotangents.u": weights})
    together = api.load(api.post("/v1/models/wave/vjp", content=body))
    apart = [
        api.ask("wave", {"u0": one, "nu": 0.1}, "vjp", cotangents={"u": weight}).json()["outputs"]
        for one, weight in zip(u0, weights, strict=True)
    ]
    np.testing.assert_allclose(together["u0"], [one["u0"] for one in apart], rtol=1e-4, atol=1e-6)
    assert together["nu"] == pytest.approx(sum(one["nu"] for one in apart), rel=1e-3)


def test_each_sample_has_the_derivative_of_what_answered_it(api):
    """Darcy's solution is proportional to 1 / a, so along a itself it changes by minus itself."""
    a = api.example("rock")["a"] * np.float32([1000, 1, 2000])[:, None, None]
    values = api.ask("rock", {"a": a}).json()
    answer = api.ask("rock", {"a": a}, "jvp", tangents={"a": a})
    change, alone = answer.json(), api.ask("rock", {"a": a[1]}, "jvp", tangents={"a": a[1]}).json()
    assert change["source"] == values["source"] == ["solver", "surrogate", "solver"]
    np.testing.assert_allclose(
        change["outputs"]["u"][::2], -np.array(values["outputs"]["u"][::2]), 1e-2, 1e-9
    )
    np.testing.assert_allclose(change["outputs"]["u"][1], alone["outputs"]["u"], 1e-4, 1e-7)
    assert change["prediction_error_bound"] == pytest.approx(values["error_bound"], rel=1e-3)
    assert "error_bound" not in change and "fieldcast-error-bound" not in answer.headers


def test_a_sample_that_the_surrogate_overflows_on_is_left_to_the_solver(api, monkeypatch):
    model, a = api.service.catalogue["rock"], api.example("rock")["a"]
    surrogate = model.differentiable(order=1)

    def overflowing(inputs, step=surrogate.step):
        scale = torch.where(inputs["a"].amax((1, 2)) > 10 * a.max(), torch.inf, 1)
        return {"u": step(inputs)["u"] * scale[:, None, None]}

    monkeypatch.setattr(surrogate, "step", overflowing)
    a3 = np.stack([a, a, 1000 * a])
    answer = api.ask("rock", {"a": a3}, "vjp", cotangents={"u": np.ones((9, 9))}).json()
    assert answer["source"] == ["surrogate", "surrogate", "solver"]
    exact = api.ask("rock", {"a": a3[2]}).json()["outputs"]["u"]
    assert np.vdot(answer["outputs"]["a"][2], a3[2]) == pytest.approx(-np.sum(exact), rel=1e-2)


def test_the_solver_still_answers_where_the_surrogates_tape_is_too_long(api, monkeypatch):
    def too_long(*_, **__):
        raise LimitError("inputs", "too much", "less")

    monkeypatch.setattr(derivative, "differentiate", too_long)
    a, weights = api.example("rock")["a"], {"u": np.ones((9, 9))}
    assert api.ask("rock", {"a": a}, "vjp", cotangents=weights).status_code == 422
    assert api.ask("rock", {"a": 1000 * a}, "vjp", cotangents=weights).json()["source"] == "solver"


def test_on_a_grid_that_is_not_calibrated_the_bound_is_still_the_predictions(api):
    inputs, anyway = {"a": np.kron(api.example("rock")["a"], np.ones((2, 2)))}, {"fallback": "none"}
    bound = api.ask("rock", inputs, "predict", anyway).json()["error_bound"]
    change = api.ask("rock", inputs, "jvp", anyway, tangents=inputs).json()
    assert change["prediction_error_bound"] == pytest.approx(bound, rel=1e-3)


def test_an_idle_engine_gives_up_its_helpers_before_other_threads_use_torch(api, monkeypatch):
    names = queue.SimpleQueue()
    monkeypatch.setattr(
        batching, "dismiss_team", lambda: names.put(threading.current_thread().name)
    )
    api.ask("rock", {"a": 1000 * api.example("rock")["a"]}).raise_for_status()
    assert names.get(timeout=60) == "engine-0"


def test_no_derivative_is_given_where_nothing_is_trusted(api):
    strange, weights = {"a": 1000 * api.example("rock")["a"]}, {"u": np.ones((9, 9))}
    refused = api.ask("rock", strange, "vjp", {"fallback": "refuse"}, cotangents=weights)
    assert refused.json()["type"] == "urn:fieldcast:refused"
    assert api.ask("rock", strange, "vjp", {"fallback": "none"}, cotangents=weights).is_success


@pytest.mark.parametrize(
    ("cotangents", "field"),
    [({}, "cotangents"), ({"v": [1]}, "cotangents.v"), ({"u": [1, 2]}, "cotangents.u")],
)
def test_a_wrong_direction_is_named(api, cotangents, field):
    answer = api.ask("wave", api.example("wave"), "vjp", cotangents=cotangents)
    assert (answer.status_code, answer.json()["field"]) == (422, field)


def test_a_batch_is_split_to_fit_the_memory_and_a_sample_that_cannot_fit_is_refused(api, toys):
    bundle = Bundle.load(toys / "rock")
    batch = check_batch(bundle.signature, {"a": np.stack([api.example("rock")["a"]] * 40)})
    cotangents = {"u": np.ones((40, 9, 9), np.float32)}
    roomy = list(differentiate(bundle.surrogate, batch, 2**30, cotangents))
    tight = list(differentiate(bundle.surrogate, batch, 2**15, cotangents))
    assert len(tight) > len(roomy)
    joined = (np.concatenate([part["a"] for part in parts]) for parts in (tight, roomy))
    np.testing.assert_allclose(*joined, rtol=1e-4, atol=1e-7)
    with pytest.raises(LimitError, match="needs more memory"):
        list(differentiate(bundle.surrogate, batch, 500, cotangents))


def test_the_fused_tape_is_refused_before_it_is_filled(api, monkeypatch):
    model = api.service.catalogue["rock"]
    fused = model.differentiable(order=1)
    assert isinstance(fused.network.kernel, LinearisedNetwork)
    monkeypatch.setattr(LinearisedNetwork, "execute", lambda *_, **__: pytest.fail("it ran"))
    with pytest.raises(LimitError, match="needs more memory"):
        list(differentiate(fused, model.probe, 2000, {"u": np.ones((1, 9, 9), np.float32)}))


@pytest.mark.parametrize(("limit", "engines"), [(1e9, [False, True, True]), (0, [False] * 3)])
def test_only_derivatives_known_to_be_brief_use_the_engines_thread(
    api, monkeypatch, limit, engines
):
    def noting(*arguments, **options):
        threads.append(threading.current_thread().name)
        if len(threads) == 3:
            raise LimitError("inputs", "too much", "less")
        return differentiate(*arguments, **options)

    threads, inputs = [], api.example("rock")
    api.service.catalogue["rock"].brief_derivatives = ()
    monkeypatch.setattr(derivative, "BRIEF_SECONDS", limit)
    monkeypatch.setattr(derivative, "differentiate", noting)
    first, second, failed = (
        api.ask("rock", inputs, "vjp", cotangents={"u": np.ones((9, 9))}) for _ in range(3)
    )
    assert [name.startswith("engine") for name in threads] == engines
    assert first.json()["outputs"] == second.json()["outputs"]
    assert failed.status_code == 422 and api.ask("rock", inputs).status_code == 200
