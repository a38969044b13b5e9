"""Users' problems in their own units, answered by stand-ins for networks.

A stand-in is the true solution with a small error, so these tests are about what the guard notices
and says. `benchmarks/own_problems.py` measures the same with trained networks.
"""

import functools

import numpy as np
import pytest
import torch

from benchmarks.harness import Run
from benchmarks.own_problems import judge, trained_by_default
from benchmarks.own_problems_designed import BEAM, BEARING, CABLE, FIN, PIPELINE, ROOF, WALL, WELL
from benchmarks.own_problems_parts import cells, described
from data_gen.datasets.dataset import Dataset, MemoryDataset, Subset
from data_gen.signature import Axis, Rollout, Signature, Variable
from data_gen.tensors import to_arrays, to_tensors
from data_gen.validation import Batch
from models.architectures.fno import FNO
from models.bundles.bundle import Bundle
from models.bundles.card import calibration_summary
from models.bundles.manifest import Manifest, Named
from models.inference.predictor import Predictor
from models.surrogates.base import Surrogate
from models.trust.calibration import Fold, calibrate
from tests.simulators import chip


class StandIn(Surrogate):
    def __init__(self, signature, solve, miss):
        super().__init__(signature)
        self.solve, self.miss = solve, miss

    def step(self, inputs):
        inputs, timed = to_arrays(inputs), self.signature.stepping
        inputs |= {name: inputs[name][:, None] for name in self.signature.forcing}
        runs = zip(*(value.astype(float) for value in inputs.values()), strict=True)
        solved = [self.solve(**dict(zip(inputs, run, strict=True))) for run in runs]
        exact = {name: np.array([run[name] for run in solved]) for name in solved[0]}
        exact = {name: value[:, 0] if timed else value for name, value in exact.items()}
        missed = {name: x + self.miss * np.sin(x / self.miss) for name, x in exact.items()}
        return to_tensors({name: value.astype("f4") for name, value in missed.items()})


def uncalibrated(data, solve, miss):
    arrays = next(data.chunks())
    ranges = {
        v.name: (float(np.nanmin(arrays[v.name])), float(np.nanmax(arrays[v.name])))
        for v in data.signature.inputs
    }
    manifest = Manifest(signature=data.signature, architecture=Named.of(FNO()), ranges=ranges)
    return Bundle(manifest, StandIn(data.signature, solve, miss))


def crossed(data, solve, miss, **options):
    bundle = uncalibrated(data, solve, miss)
    folds = [Fold(bundle.surrogate, Subset(data, np.arange(k, len(data), 4))) for k in range(4)]
    return Predictor(calibrate(bundle, folds, "cpu", **options), "cpu")


def batch_of(data, **changes):
    inputs = {v.name: data.arrays[v.name] for v in data.signature.inputs}
    inputs |= {name: np.asarray(value, "f4") for name, value in changes.items()}
    return Batch(inputs, data.signature.steps_of(inputs))


def assert_ordinary(predictor, data):
    errors, bounds, kept = judge(predictor, data)
    assert np.mean(errors <= bounds) >= 0.95
    assert kept.mean() >= 0.95
    assert np.median(bounds) <= 3 * np.median(errors)


def refusals(predictor, batch):
    answer = predictor.predict(batch)
    assert (answer.source == "refused").all()
    return answer.reasons


PLANE = tuple(Axis(name=n, size=16, stop=0.02, convention="centres", units="m") for n in "xy")
CHIP = Signature(
    axes=PLANE,
    inputs=(Variable(name="power", axes=("x", "y")), Variable(name="k"), Variable(name="h")),
    outputs=(Variable(name="T", axes=("x", "y")),),
)


def chips(count, seed):
    return MemoryDataset(CHIP, {k: v.astype("f4") for k, v in chip.runs(count, seed).items()})


@pytest.fixture(scope="module")
def die():
    return crossed(chips(100, 0), lambda **run: {"T": chip.solve(**run)}, 0.03)


def test_kelvin_are_bounded_by_their_variation(die):
    data = chips(100, 1)
    assert_ordinary(die, data)
    assert "relative to the variation" in calibration_summary(die.bundle)
    truth, estimate = data.arrays["T"], die.estimate(batch_of(data))
    miss, size = (x.std((1, 2)) for x in (estimate.outputs["T"] - truth, truth))
    assert np.median(estimate.error_bound) > np.median(miss / size)


@pytest.mark.parametrize(
    ("where", "words"),
    [
        (np.s_[:1, 4:12], "power is higher at x = 0.000625 m, y = "),
        (np.s_[-2:, -2:], "power is higher at x = 0.01"),
    ],
)
def test_usual_power_in_a_new_place_is_refused_and_the_place_is_named(die, where, words):
    data = chips(5, 1)
    data.arrays["power"][(slice(None), *where)] = 2.5e5
    assert all(reason.startswith(words) for reason in refusals(die, batch_of(data)))


def test_a_hotspot_is_named_with_its_place(die):
    data = chips(3, 1)
    data.arrays["power"][:, 8, 3] = 3e6
    for reason in refusals(die, batch_of(data)):
        assert "to 3e+06, outside the training data" in reason
        assert "highest at x = 0.01063 m, y = 0.004375 m" in reason.replace("01062", "01063")


def test_a_field_that_leaves_the_span_of_the_training_fields_is_refused():
    x, y = np.ix_(np.linspace(0, 1, 16), np.linspace(0, 1, 16))
    signature = CHIP.replace(inputs=(Variable(name="permeability", axes=("x", "y")),))

    def solve(permeability):
        return {"T": 1e-13 / permeability * np.sin(np.pi * x)}

    def runs(count, seed):
        a, b = np.random.default_rng(seed).normal(0, 0.4, (2, count, 1, 1))
        field = 1e-13 * np.exp(a * np.cos(3 * x) + b * y)
        arrays = {"permeability": field} | solve(field)
        return MemoryDataset(signature, {name: v.astype("f4") for name, v in arrays.items()})

    predictor, fresh = crossed(runs(150, 0), solve, 2e-3), runs(100, 1)
    assert_ordinary(predictor, fresh)
    field = fresh.arrays["permeability"]
    assert all(
        reason.startswith("permeability")
        for reason in refusals(predictor, batch_of(fresh, permeability=1.1 * field))
    )
    turned = predictor.predict(batch_of(fresh, permeability=field[..., ::-1].copy()))
    assert np.mean(turned.source == "refused") > 0.85


def test_a_field_below_the_short_tail_of_its_distribution_is_refused():
    predictor, fresh = crossed(ROOF.dataset(120, 0), ROOF.solve, 1e-4), ROOF.dataset(40, 1)
    reasons = refusals(predictor, batch_of(fresh, snow=0.1 * fresh.arrays["snow"]))
    assert all(reason.startswith("snow") for reason in reasons)


def test_a_node_that_varies_little_is_held_to_its_own_range():
    predictor, fresh = crossed(BEARING.dataset(120, 0), BEARING.solve, 2e3), BEARING.dataset(200, 1)
    gap = fresh.arrays["gap"]
    # The outlet's gap was 30 to 50 µm, and the inlet's 48 to 130.
    opened = predictor.predict(batch_of(fresh, gap=np.maximum(gap, 6.5e-5)))
    assert (opened.source == "refused").all()


def test_a_bound_does_not_follow_rounding_noise():
    predictor, fresh = crossed(FIN.dataset(100, 0), FIN.solve, 0.03), FIN.dataset(40, 1)
    batch = batch_of(fresh)
    alone = [predictor.estimate(batch[[index]]).error_bound[0] for index in range(40)]
    assert alone == pytest.approx(predictor.estimate(batch).error_bound, rel=0.02)


def test_runs_with_no_load_leave_the_bound_usable():
    data = BEAM.dataset(100, 0)
    data.arrays["load"][:5] = data.arrays["deflection"][:5] = 0
    assert_ordinary(crossed(data, BEAM.solve, 1e-5), BEAM.dataset(200, 1))


def test_between_swept_values_the_bound_allows_for_what_no_run_has_tested():
    def learned(conductivity, cooling, base):
        """As a network may, it goes straight from one trained value to the next."""
        metals = [15, 50, 200, 400]
        known = [FIN.solve(metal, cooling, base)["T"] for metal in metals]
        return {"T": [np.interp(conductivity, metals, node) for node in np.transpose(known)]}

    predictor = crossed(FIN.dataset(100, 0), learned, 0.03)
    assert_ordinary(predictor, FIN.dataset(100, 1))
    between = FIN.dataset(60, 2, FIN.shifts["another metal"])
    errors, bounds, _ = judge(predictor, between)
    assert np.median(errors) > 0.02
    assert np.mean(errors <= bounds) >= 0.95
    reasons = refusals(predictor, batch_of(between, conductivity=[120] * 60))
    assert reasons[0].startswith("conductivity is 120; the model was trained on no value between")
    assert (
        judge(predictor, FIN.dataset(60, 2, FIN.shifts["cooling between levels"])).kept.mean() > 0.8
    )
    assert refusals(predictor, batch_of(between, cooling=[101] * 60))[0].startswith(
        "cooling is 101"
    )


@pytest.fixture(scope="module")
def aquifer():
    return crossed(WELL.dataset(60, 0), WELL.solve, 20.0)


def test_a_schedule_is_bounded_and_a_rate_of_zero_is_accepted(aquifer):
    assert_ordinary(aquifer, WELL.dataset(60, 1))
    data = WELL.dataset(20, 2, lambda run, *_: {"rate": run["rate"] * (np.arange(8) < 4)})
    assert judge(aquifer, data).kept.mean() >= 0.8


def test_an_odd_schedule_is_refused_from_the_step_at_which_it_turns_odd(aquifer):
    data = WELL.dataset(2, 1)
    rate = [[3e-3] * 5 + [9e-3] * 3, [3e-3] * 4 + [5.5e-3, 5e-4] * 2]
    too_high, cyclic = refusals(aquifer, batch_of(data, rate=rate))
    assert too_high.startswith("rate is 0.009 at step 6; the model was trained on")
    assert cyclic.startswith("rate takes a course over steps 3 to 6")
    whole, in_parts = (aquifer.begin(batch_of(data, rate=rate)) for _ in range(2))
    whole.advance()
    for steps in (1, 3, 4):
        in_parts.advance(steps)
    bounds = whole.verdict().bounds
    assert (bounds[:, :5] < 0.1).all() and (bounds[:, 6:] > 0.1).all()
    assert in_parts.verdict().bounds == pytest.approx(bounds, rel=0.01)


def test_gaps_that_vary_are_bounded_and_a_new_one_is_named():
    power, *numbers = CHIP.inputs
    signature = CHIP.replace(
        inputs=(power.replace(gaps=True), *numbers), outputs=(CHIP.outputs[0].replace(gaps=True),)
    )

    def solve(power, k, h):
        return {"T": 300 + power / (h + k)}

    def drilled(count, seed):
        arrays = chips(count, seed).arrays
        arrays["power"][np.arange(count), np.random.default_rng(seed).integers(6, 10, count), 8] = (
            np.nan
        )
        inputs = arrays["power"], arrays["k"][:, None, None], arrays["h"][:, None, None]
        return MemoryDataset(signature, arrays | solve(*inputs))

    predictor, fresh = crossed(drilled(100, 0), solve, 0.02), drilled(300, 1)
    assert_ordinary(predictor, fresh)
    fresh.arrays["power"][:, 0, 0] = np.nan
    reasons = refusals(predictor, batch_of(fresh))
    assert reasons[0].startswith("power is absent at x = 0.000625 m, y = 0.000625 m")


class Ragged(Dataset):
    """Runs of 3 to 6 steps of a tank that a source field fills."""

    ragged, provenance = True, {}
    signature = Signature(
        axes=(Axis(name="t", kind="steps", size=6), Axis(name="x", size=8)),
        inputs=(Variable(name="h0", axes=("x",)), Variable(name="source", axes=("t", "x"))),
        outputs=(Variable(name="h", axes=("t", "x")),),
        rollout=Rollout(state=(("h0", "h"),), forcing=("source",)),
    )

    def __init__(self, count, seed):
        rng, shape = np.random.default_rng(seed), np.sin(np.linspace(0, 3, 8))
        lengths = np.sort(rng.integers(3, 7, count))[::-1]
        sources = [rng.uniform(1, 2, (n, 1)) * shape for n in lengths]
        self.runs = [{"h0": 0 * shape, "source": s} | self.solve(0, s) for s in sources]

    @staticmethod
    def solve(h0, source):
        return {"h": h0 + source.cumsum(0)}

    def __len__(self):
        return len(self.runs)

    def shapes(self, index):
        return {name: value.shape for name, value in self.runs[index].items()}

    def read(self, start, stop):
        return {n: np.array([r[n] for r in self.runs[start:stop]], "f4") for n in self.runs[0]}


def test_runs_of_different_lengths_calibrate_every_step_of_a_scheduled_field():
    predictor = crossed(Ragged(80, 0), Ragged.solve, 5e-3)
    chunks = [MemoryDataset(Ragged.signature, chunk) for chunk in Ragged(200, 1).chunks()]
    assert len(chunks) == 4
    for data in chunks:
        assert_ordinary(predictor, data)
    source = chunks[0].arrays["source"]
    source[:, 3, 0] = 1
    reason = refusals(predictor, batch_of(chunks[0]))[0]
    assert reason.startswith("source is higher at step 4, x = 0 than")


def test_a_schedule_may_be_longer_than_the_trained_ones_if_errors_have_levelled_off():
    predictor = crossed(WALL.dataset(40, 0), WALL.solve, 0.02)
    longer = WALL.dataset(20, 1, lambda run, *_: {"outside": np.tile(run["outside"], 2)})
    errors, bounds, kept = judge(predictor, longer)
    assert kept.mean() >= 0.8 and (errors <= bounds).all()


def test_a_table_of_numbers_is_bounded_with_no_observer_of_its_own():
    signature = Signature(
        axes=(Axis(name="c", kind="component", size=2),),
        inputs=(Variable(name="design", axes=("c",)),),
        outputs=(Variable(name="drag"),),
    )

    def runs(count, seed):
        design = (
            np.random.default_rng(seed).uniform([0.1, 100], [0.2, 900], (count, 2)).astype("f4")
        )
        return MemoryDataset(signature, {"design": design, "drag": design.prod(1)})

    predictor = crossed(runs(80, 0), lambda design: {"drag": design.prod()}, 0.3)
    errors, bounds, kept = judge(predictor, runs(200, 1))
    assert np.mean(errors <= bounds) >= 0.95 and kept.mean() >= 0.95
    [reason] = refusals(predictor, Batch({"design": np.array([[0.5, 400]], "f4")}))
    assert reason.startswith("design[0] is 0.5; the model was trained on 0.1")


class InRuns(MemoryDataset):
    size = 1

    def group(self, index):
        return index // self.size


@pytest.mark.parametrize(("size", "guaranteed"), [(1, True), (3, True), (4, False), (60, False)])
def test_a_guarantee_takes_19_independent_runs(size, guaranteed):
    data = InRuns(BEAM.signature, BEAM.dataset(60, 0).arrays)
    data.size = size
    bundle = calibrate(uncalibrated(data, BEAM.solve, 1e-5), data, "cpu")
    assert bundle.manifest.calibration.runs == 60 // size
    assert bundle.manifest.calibration.guaranteed == guaranteed
    assert ("is an estimate" in calibration_summary(bundle)) != guaranteed


def test_cross_validation_guarantees_nothing(die):
    found = die.bundle.manifest.calibration
    assert (found.guaranteed, found.coverage_method) == (False, "cross-validation")


def test_only_its_owner_can_accept_a_poor_model():
    data = BEAM.dataset(40, 0)
    poor = crossed(data, BEAM.solve, 5e-4)
    assert poor.tolerance == 0.1
    assert "cannot meet that tolerance" in calibration_summary(poor.bundle)
    accepted = crossed(data, BEAM.solve, 5e-4, tolerance=3.0).bundle
    assert "cannot meet" not in calibration_summary(accepted)
    assert calibrate(accepted, BEAM.dataset(30, 1), "cpu").manifest.calibration.tolerance == 3.0


def test_a_bound_allows_for_a_gap_that_is_misplaced_by_chance():
    @functools.cache
    def fraying(radius, height, power):
        # Which runs lose a node beside the cable has nothing to do with how familiar they are.
        T = CABLE.solve(radius, height, power)["T"]
        if np.sin(1e4 * power) > 0.6:
            T.flat[np.flatnonzero(np.isnan(T))[0] - 1] = np.nan
        return {"T": T}

    predictor = crossed(CABLE.dataset(48, 0), fraying, 1e-3)
    errors, bounds, kept = judge(predictor, CABLE.dataset(40, 1))
    one_node = 1 / 3 / np.sqrt(24 * 16)
    assert np.median(errors) < one_node / 10 < one_node < errors.max()
    assert (errors <= bounds).all() and kept.mean() >= 0.95 and np.median(bounds) < 3 * one_node


def test_a_pod_model_is_not_confident_in_a_corner_where_the_response_steepens(tmp_path):
    run = Run(torch.device("cpu"), 1, tmp_path)
    predictor = Predictor(trained_by_default(PIPELINE.dataset(60, 0), run, "m", 1), "cpu")
    errors, bounds, kept = judge(
        predictor, PIPELINE.dataset(50, 5, PIPELINE.shifts["slow and thin"])
    )
    assert predictor.bundle.architecture.name == "pod"
    assert kept.any() and (errors / bounds)[kept].max() < 2
    assert judge(predictor, PIPELINE.dataset(300, 1)).kept.mean() >= 0.97


@pytest.mark.parametrize(("share", "answers"), [(0.1, False), (0.4, True)])
def test_a_model_keeps_nothing_unless_enough_held_out_answers_were_kept(share, answers):
    def runs(count, seed):
        load = np.random.default_rng(seed).uniform(1, 2, count).astype("f4")
        return MemoryDataset(signature, {"load": load, "w": load[:, None] * shape})

    def rough(load):
        return {"w": load * shape * (1 + 0.086 * 10 ** (load - 1 - share))}

    signature = described([cells("x", 16, 1.0)], "load", "w:x")
    shape = np.sin(np.linspace(0, 6, 16, dtype="f4"))
    predictor = crossed(runs(60, 0), rough, 1e-6)
    errors, bounds, kept = judge(predictor, runs(300, 1))
    assert kept.any() == answers == (predictor.bundle.manifest.calibration.kept > 0)
    assert (errors <= bounds).all()
