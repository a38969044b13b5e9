"""Quantities, bands and other nodes, on trained models and against their simulators."""

import itertools

import numpy as np
import pytest
import torch

from data_gen.datasets.dataset import MemoryDataset
from data_gen.errors import InputError
from data_gen.signature import Axis, Signature, Variable
from data_gen.validation import check_batch
from models.bundles.bundle import SHIPPED, Bundle
from models.inference.predictor import Policy, Predictor
from models.inference.quantities.selection import Selection
from models.inference.regridded import OwnNodes
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows.calibrate import Evidence, with_bound
from models.workflows.fit import FitSpec, fit
from tests.model_zoo import SIGNATURES, from_data
from tests.models.surrogates.test_grid import ROD, SMALL
from tests.simulators import chip, rod

CPU, XY = torch.device("cpu"), ("x", "y")
DIE = Signature(
    axes=tuple(Axis(name=n, size=16, stop=chip.SIDE, convention="centres") for n in XY),
    inputs=(Variable(name="power", axes=XY), Variable(name="k"), Variable(name="h")),
    outputs=(Variable(name="T", axes=XY, units="K"),),
)


def calibrated(signature, training, held_out, steps):
    task = Task(CPU, None, MemoryDataset(signature, training))
    bundle = fit(FitSpec(SMALL, task, Budget(steps)))
    return Predictor(
        with_bound(
            bundle, Evidence(MemoryDataset(signature, held_out), training=task.training), CPU
        ),
        CPU,
    )


def ask(predictor, arrays, *quantities, fallback="refuse", **more):
    signature = predictor.signature
    batch = check_batch(signature, {v.name: arrays[v.name] for v in signature.inputs})
    return batch, Policy(None, fallback, Selection.parse(signature, quantities, **more))


@pytest.fixture(scope="module")
def die():
    return calibrated(DIE, chip.runs(300, 0), chip.runs(200, 1), 250), chip.runs(400, 2)


@pytest.mark.parametrize(
    ("expression", "exact"),
    [
        ("max(T)", lambda T: T.max((1, 2))),
        ("integral(T)", lambda T: T.mean((1, 2)) * chip.SIDE**2),
    ],
)
def test_a_quantity_s_bound_covers_and_is_tight(die, expression, exact):
    predictor, fresh = die
    answer = predictor.predict(*ask(predictor, fresh, f"q:{expression}", fallback="none"))
    assert list(answer.outputs) == ["q", "q_bound"]
    error, bound = np.abs(answer.outputs["q"] - exact(fresh["T"])), answer.outputs["q_bound"]
    assert (error <= bound).mean() >= 0.93
    assert np.median(bound) < 4.5 * np.median(error)


def test_probes_between_nodes_cover_and_are_tight_at_a_typical_place(die):
    predictor, fresh = die
    # Each is the corner of four cells.
    corners, width = list(itertools.product((2, 5, 8, 11, 14), (2, 4, 8, 13))), chip.SIDE / 16
    asked = [f"q{i}_{j}:at(T,x={i * width},y={j * width})" for i, j in corners]
    outputs = predictor.predict(*ask(predictor, fresh, *asked, fallback="none")).outputs
    truth = [fresh["T"][:, i - 1 : i + 1, j - 1 : j + 1].mean((1, 2)) for i, j in corners]
    errors = np.abs(np.array([outputs[f"q{i}_{j}"] for i, j in corners]) - truth)
    bounds = np.array([outputs[f"q{i}_{j}_bound"] for i, j in corners])
    covered, tightness = (errors <= bounds).mean(1), np.median(bounds, 1) / np.median(errors, 1)
    # With 200 runs to calibrate and 400 to test, one probe's share has a deviation of 0.019.
    assert covered.mean() >= 0.95 and covered.min() >= 0.9
    assert np.median(tightness) < 4.2 and tightness.max() < 5.5


def test_within_keeps_only_answers_that_are_that_close(die):
    predictor, fresh = die
    bounds = predictor.predict(*ask(predictor, fresh, "peak:max(T)")).outputs["peak_bound"]
    limit = float(np.nanmedian(bounds))
    answer = predictor.predict(*ask(predictor, fresh, "peak:max(T)", within=[f"peak:{limit}"]))
    kept = answer.source == "surrogate"
    np.testing.assert_array_equal(kept, bounds <= limit)
    assert (np.abs(answer.outputs["peak"] - fresh["T"].max((1, 2)))[kept] <= limit).mean() >= 0.93
    assert "The bound on peak" in answer.reasons[np.flatnonzero(bounds > limit)[0]]


def test_bands_cover_each_node(die):
    predictor, fresh = die
    answer = predictor.predict(*ask(predictor, fresh, fallback="none", bands=True))
    inside = np.abs(answer.outputs["T"] - fresh["T"]) <= answer.outputs["T_band"]
    assert 0.95 <= inside.mean() < 0.99
    own = predictor.guard.measure.errors({"T": answer.outputs["T"]}, fresh)
    assert (own <= answer.outputs["T_error_bound"]).mean() >= 0.93


def test_a_rollout_has_a_quantity_for_each_frame_streamed_or_not():
    def frames(runs):
        return {"T0": runs["T"][:, 0], "flux": runs["flux"], "T": runs["T"][:, 1:]}

    predictor = calibrated(ROD, frames(rod.runs(60, 0)), frames(rod.runs(100, 1)), 200)
    fresh = frames(rod.runs(200, 2))
    asked = ask(predictor, fresh, "peak:max(T)", fallback="none")
    whole, streamed = predictor.predict(*asked).outputs, list(predictor.frames(*asked))
    assert (np.abs(whole["peak"] - fresh["T"].max(2)) <= whole["peak_bound"]).mean() >= 0.93
    for name, values in whole.items():
        joined = np.concatenate([frame.outputs[name] for frame in streamed], 1)
        np.testing.assert_allclose(joined, values, rtol=1e-2)


def test_a_model_with_no_levels_gives_no_bound_and_promises_nothing():
    bundle = from_data(SIGNATURES["volume"])
    predictor = Predictor(bundle, CPU)
    answer = predictor.predict(*ask(predictor, bundle.examples, "top:max(g)"))
    assert np.isfinite(answer.outputs["top"]).all() and np.isnan(answer.outputs["top_bound"]).all()
    _, policy = ask(predictor, bundle.examples, "top:max(g)", within=["top:1"])
    with pytest.raises(InputError, match="fieldcast calibrate"):
        predictor.selector.check(policy.selection)


def viscous_burgers(x, nu=0.1):
    """u at t = 1 from u0 = 0.7 sin x, by the Cole-Hopf integral."""
    s = np.linspace(-6, 6, 4001)
    weights = np.exp(0.7 * np.cos(x[:, None] - s) / (2 * nu) - s**2 / (4 * nu))
    return weights @ s / weights.sum(1)


@pytest.mark.parametrize(
    ("axis", "answered"),
    [
        (Axis(name="x", size=257, stop=2 * np.pi), True),
        (Axis(name="x", size=256, stop=2 * np.pi, convention="centres"), True),
        (Axis(name="x", size=300, stop=2 * np.pi, positions=np.linspace(0, 2.5, 300) ** 2), True),
        (Axis(name="x", size=8, stop=2 * np.pi, convention="centres"), False),
    ],
)
def test_other_nodes_are_answered_within_the_bound_or_refused(axis, answered):
    bundle = Bundle.load(SHIPPED / "burgers-fno")
    own = OwnNodes(bundle, bundle.signature.on_axes([axis]), Policy())
    batch = own.batch({"u0": 0.7 * np.sin(axis.nodes())[None]})
    answer = own.answer(Predictor(bundle, CPU).predict(batch, own.policy))
    truth = viscous_burgers(axis.nodes())
    if answered:
        error = np.linalg.norm(answer.outputs["u"][0] - truth) / np.linalg.norm(truth)
        assert error <= answer.error_bound[0] < 2e-3
    else:
        assert answer.source[0] == "refused" and "nodes along x" in answer.reasons[0]
