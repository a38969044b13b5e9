"""Error against cost

Each shipped model beside its classical solver, on the same device and the same held-out samples.
The truth comes from a finer grid than the one that either is given, so the solver's error has a
floor too. The solver runs at several resolutions, and as `solve`, the converged answer that the
server falls back on. Cost is per sample in a full batch. Navier-Stokes is t = 10 to t = 20.

The last table sets each model against the cheapest solver run that is at least as accurate, or
else against the most accurate one. The two are timed again there, in turns. The model's cost
includes its error bound, from NumPy arrays to NumPy arrays, and the solver's does not. Where that
is `solve` and far more accurate than the model, a resolution that the table lacks would narrow the
gap. The PINNs' problems have exact or spectral reference solutions, which are their truth, so for
them only cost is compared.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.harness import Row, Run, median_seconds
from benchmarks.shipped import engine_of, full_batch
from data_gen.arrays import sample_count
from data_gen.equations.base import Equation
from data_gen.errors import SolverError
from data_gen.signature import Arrays, Signature
from data_gen.tensors import Tensors, to_arrays, to_tensors
from data_gen.validation import check_batch
from models.bundles.bundle import SHIPPED, Bundle, bundle_folders
from models.inference.predictor import Predictor
from models.training.metrics import relative_errors
from models.workflows.recipes import recipes
from models.workflows.recipes.base import Split

SECONDS = {"cpu": 160, "cuda": 14}
RESOLUTIONS = {
    "burgers": (16, 24, 32, 48, 64, 128),
    "darcy": (15, 22, 29, 43),
    "navier-stokes": (32, 48, 64, 96, 128, 144, 160, 192),
}
SAMPLES = {
    "cpu": {"burgers": 64, "darcy": 64, "navier-stokes": 8},
    "cuda": {"burgers": 256, "darcy": 128, "navier-stokes": 32},
}
POINT_SAMPLES = 4
SOLVER = "solver"
TURNS = 3
"""Of a model and its rival, at the least."""
SLOW_SECONDS = 2
"""A converged solve that would take longer is timed on a smaller batch, or only once."""


class Trial(NamedTuple):
    row: Row
    error: float
    cost: float
    """Seconds a sample, when `work` answers `count` of them."""
    work: Callable[[], object]
    count: int


def measure(run: Run) -> Iterator[Row]:
    solvers: dict[str, list[Trial]] = {}
    verdicts: list[Row] = []
    for name in bundle_folders(SHIPPED):
        bundle, engine = engine_of(name, run.device)
        if bundle.signature.geometry == "set":  # `plates` sets it beside its solver.
            continue
        recipe = recipes()[name]
        problem = next((p for p in RESOLUTIONS if recipe.equation.name.startswith(p)), name)
        problem = problem if bundle.signature.space else recipe.equation.name
        count = SAMPLES[run.device.type].get(problem, POINT_SAMPLES)
        data = recipe.dataset(Split.TEST, run.device, count / recipe.test)
        samples = _Problem(problem, bundle, data.read(0, len(data)), run)
        trial = samples.trial
        model = trial(name, engine.run, bundle.signature)
        yield model.row
        if problem not in solvers:
            methods = _methods(recipe.equation, RESOLUTIONS.get(problem, ()))
            solvers[problem] = []
            for label, method in methods.items():
                try:
                    solvers[problem].append(trial(label, method, recipe.equation.signature))
                except SolverError:
                    continue  # Too coarse a grid may not stay stable, and is then no rival.
                yield solvers[problem][-1].row
        verdicts.append(samples.verdict(model, solvers[problem]))
    yield from verdicts


def _methods(equation: Equation, resolutions: tuple[int, ...]) -> dict[str, Callable[..., Tensors]]:
    coarse = {f"{SOLVER}, {n}": partial(equation.approximate, resolution=n) for n in resolutions}
    return {**coarse, f"{SOLVER}, solve": equation.solve}


class _Problem(NamedTuple):
    name: str
    bundle: Bundle
    data: Arrays
    run: Run

    def trial(self, label: str, method: Callable[[Tensors], Tensors], takes: Signature) -> Trial:
        inputs, device = {v.name: self.data[v.name] for v in takes.inputs}, self.run.device
        samples = count = sample_count(inputs)
        method = torch.inference_mode()(method)
        sides = {samples: partial(method, to_tensors(inputs, device))}
        began = time.perf_counter()
        answers = to_arrays(sides[samples]())
        seconds = time.perf_counter() - began
        solving = label == f"{SOLVER}, solve"
        if not solving or seconds < SLOW_SECONDS:
            batch = to_tensors(full_batch(self.bundle, inputs, device), device)
            sides = sides if solving else {}
            if not solving or seconds * sample_count(batch) <= SLOW_SECONDS * samples:
                sides[sample_count(batch)] = partial(method, batch)
            times = median_seconds(sides, self.run.seconds / 400, device)
            count, seconds = min(times.items(), key=lambda timed: timed[1] / timed[0])
        error, cost = float(np.mean(relative_errors(answers, self.data))), seconds / count
        row: Row = {"Problem": self.name, "Method": label, "Samples": samples, "Error": error}
        return Trial(row | {"Cost (ms)": 1e3 * cost}, error, cost, sides[count], count)

    def verdict(self, model: Trial, solvers: list[Trial]) -> Row:
        rival = rival_of(model.error, solvers)
        signature, device = self.bundle.signature, self.run.device
        inputs = {v.name: self.data[v.name] for v in signature.inputs}
        full = full_batch(self.bundle, inputs, device)
        batch = check_batch(signature, max(inputs, full, key=sample_count))
        bounded = partial(Predictor(self.bundle, device).estimate, batch)
        seconds = max(self.run.seconds / 200, TURNS * rival.cost * rival.count)
        times = median_seconds({"model": bounded, "rival": rival.work}, seconds, device)
        ours, theirs = times["model"] / len(batch), times["rival"] / rival.count
        return {
            "Model": model.row["Method"],
            "With its bound (ms)": 1e3 * ours,
            "Rival": rival.row["Method"],
            "Rival (ms)": 1e3 * theirs,
            "Winner": winner(theirs / ours, rival.error <= model.error),
        }


def rival_of(error: float, solvers: list[Trial]) -> Trial:
    able = [each for each in solvers if each.error <= error]
    return min(able or solvers, key=lambda each: each.cost if able else each.error)


def winner(ratio: float, solver_is_as_accurate: bool) -> str:
    if solver_is_as_accurate:
        return (
            f"the model, by {ratio:.1f}×" if ratio > 1 else f"**the solver**, by {1 / ratio:.1f}×"
        )
    if ratio > 1:
        return f"the model, on accuracy and by {ratio:.1f}×"
    return f"the model on accuracy, at {1 / ratio:.1f} times the cost"
