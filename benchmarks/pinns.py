"""The shipped Hyper-LR-PINNs

Phase 1 alone, against the reference solvers on the default grid. The parameters are evenly spaced
with both ends included: 157 values, or 7 of each of three. The times are for one request of a
million random points, with its validation and error bound, and for the solver on the same points.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.harness import Row, Run, median_seconds
from data_gen.equations.point import PointEquation
from data_gen.signature import Array
from data_gen.tensors import to_arrays, to_tensors
from data_gen.validation import check_batch
from models.bundles.bundle import Bundle, find_bundle
from models.inference.predictor import Predictor
from models.training.metrics import relative_errors
from models.workflows.recipes.pinn import RECIPES

SECONDS = {"cpu": 30.0, "cuda": 10.0}
POINTS = 10**6


def sweep(bundle: Bundle, count: int) -> Array:
    """The relative errors at `count` even values of each parameter, ends included."""
    equation = bundle.equation
    assert isinstance(equation, PointEquation)
    inputs, errors = to_tensors(equation.samples(0, [0])), []
    for values in itertools.product(*(torch.linspace(*r, count) for r in equation.ranges.values())):
        inputs |= {name: value[None] for name, value in zip(equation.ranges, values, strict=True)}
        predicted, truth = bundle.surrogate(inputs), equation.solve(inputs)
        errors.append(relative_errors(to_arrays(predicted), to_arrays(truth)))
    return np.concatenate(errors)


def measure(run: Run) -> Iterator[Row]:
    for name in RECIPES:
        bundle = Bundle.load(find_bundle(name))
        errors = sweep(bundle, 157 if len(bundle.manifest.ranges) == 1 else 7)
        row: Row = {"Model": name, "Mean error": errors.mean(), "Worst error": errors.max()}
        yield row | _times(bundle, run)


def _times(bundle: Bundle, run: Run) -> Row:
    equation, predictor = bundle.equation, Predictor(bundle, run.device)
    assert isinstance(equation, PointEquation)
    start, stop = np.array([(axis.start, axis.stop) for axis in equation.domain]).T
    points = np.random.default_rng(0).uniform(start, stop, (1, POINTS, 2)).astype(np.float32)
    inputs = equation.samples(0, [0]) | {"points": points}
    sides = {
        "Model (s)": lambda: predictor.predict(check_batch(bundle.signature, inputs)),
        "Solver (s)": lambda: to_arrays(equation.solve(to_tensors(inputs, run.device))),
    }
    return {**median_seconds(sides, run.seconds / (2 * len(RECIPES)), run.device)}
