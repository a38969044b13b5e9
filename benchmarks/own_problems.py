"""Error bounds on users' problems

Engineering problems that are not the shipped equations, each trained with default settings on 60 to
300 runs. The bound and the training defaults were designed with the first nine in view. The last
six took no part in the design, and so are the fair test. For 300 ordinary inputs, *Covered* is
the share whose error is within the bound, *Kept* the share that the surrogate answers, and
*Tightness* the median bound over the median error. *In hindsight* is the tightness after scaling
all bounds to cover exactly 95% of those inputs. Each shift has 50 inputs, from mild to strong. Of
those that are kept, *Within* counts the errors within their bound, and *Twice over* those above
twice their bound. Training is stopped after 150 seconds, where the default allows 10 or 20 minutes.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Row, Run
from benchmarks.own_problems_designed import DESIGNED
from benchmarks.own_problems_held_out import HELD_OUT
from benchmarks.own_problems_parts import Problem
from data_gen.datasets.dataset import MemoryDataset
from data_gen.signature import Array
from data_gen.validation import Batch
from models.bundles.bundle import Bundle
from models.inference.predictor import Policy, Predictor
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows import auto
from models.workflows.defaults import from_data
from models.workflows.fit import FitSpec
from models.workflows.train import claim, train

SECONDS = {"cpu": 1200}
TRAINING_SECONDS = 150
ORDINARY, SHIFTED = 300, 50


class Judged(NamedTuple):
    errors: Array
    bounds: Array
    kept: Array


def measure(run: Run) -> Iterator[Row]:
    for name, problem in (DESIGNED | HELD_OUT).items():
        bundle = trained_by_default(problem.dataset(problem.runs, 0), run, name, SECONDS["cpu"])
        yield assess(name, problem, Predictor(bundle, run.device))


def trained_by_default(data: MemoryDataset, run: Run, name: str, whole_run: float) -> Bundle:
    """As `train` does, but for the limit on time. A run under `whole_run` takes fewer steps."""
    share = run.seconds / whole_run
    budget = Budget() if share >= 1 else Budget(max(1, round(1200 * share)))
    first, *rivals = auto.suited(auto.candidates({}), data)
    spec = from_data(FitSpec(first, Task(run.device, None, data), budget), rivals)
    budget = replace(spec.fitting.budget, seconds=TRAINING_SECONDS)
    with claim(run.folder / name, False) as destination:
        spec = replace(spec, fitting=replace(spec.fitting, budget=budget))
        [bundle] = train({destination: spec}).values()
    return bundle


def assess(name: str, problem: Problem, predictor: Predictor) -> Row:
    data = problem.dataset(ORDINARY, 1)
    errors, bounds, kept = judge(predictor, data)
    shifts = enumerate(problem.shifts.values(), 2)
    parts = [judge(predictor, problem.dataset(SHIFTED, seed, shift)) for seed, shift in shifts]
    ratios = np.concatenate([(part.errors / part.bounds)[part.kept] for part in parts])
    tightness = float(np.median(bounds) / np.median(errors))
    return {
        "Problem": name,
        "Use": "design" if name in DESIGNED else "held out",
        "Runs": problem.runs,
        "Model": predictor.bundle.manifest.architecture.name,
        "Median error": float(np.median(errors)),
        "Covered": f"{np.mean(errors <= bounds):.1%}",
        "Kept": f"{kept.mean():.1%}",
        "Tightness": tightness,
        "In hindsight": tightness * float(np.quantile(errors / bounds, 0.95)),
        "Shifted and kept": f"{len(ratios)} of {SHIFTED * len(parts)}",
        "Within": int(np.sum(ratios <= 1)),
        "Twice over": int(np.sum(ratios > 2)),
    }


def judge(predictor: Predictor, data: MemoryDataset) -> Judged:
    estimate = predictor.estimate(_batch(data))
    errors = predictor.guard.measure.errors(estimate.outputs, data.arrays)
    return Judged(errors, estimate.error_bound, ~predictor.doubted(estimate, Policy()))


def _batch(data: MemoryDataset) -> Batch:
    inputs = {variable.name: data.arrays[variable.name] for variable in data.signature.inputs}
    return Batch(inputs, data.signature.steps_of(inputs))
