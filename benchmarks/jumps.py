"""Answers that jump

Problems whose answer jumps, or has a sharp front, inside the trained ranges. Each is trained as in
the table of users' problems, and then given 2,000 ordinary inputs. Of the answers that are kept,
*Covered* is the share within their bound, and *Far off* counts those with an error over 0.2, which
is twice the highest default tolerance. *Without* is the same model with no allowance for jumps and
no floor under untested bounds. Those were designed with the first five in view. The last has a
field among its inputs, so it gets no allowance.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.harness import Row, Run
from benchmarks.jumps_problems import DESIGNED, HELD_OUT
from benchmarks.own_problems import judge, trained_by_default
from models.inference.predictor import Predictor

SECONDS = {"cpu": 900}
ORDINARY = 2000
FAR_OFF = 0.2


def measure(run: Run) -> Iterator[Row]:
    for name, problem in (DESIGNED | HELD_OUT).items():
        bundle = trained_by_default(problem.dataset(problem.runs, 0), run, name, SECONDS["cpu"])
        plain = {
            key: x for key, x in bundle.guard.items() if not key.startswith(("jumps.", "least"))
        }
        data = problem.dataset(ORDINARY, 1)
        ours, without = (
            judge(Predictor(each, run.device), data)
            for each in (bundle, replace(bundle, guard=plain))
        )
        covered = (ours.errors <= ours.bounds)[ours.kept]
        yield {
            "Problem": name,
            "Use": "design" if name in DESIGNED else "held out",
            "Runs": problem.runs,
            "Model": bundle.manifest.architecture.name,
            "Median error": float(np.median(ours.errors)),
            "Kept": f"{ours.kept.mean():.1%}",
            "Covered": f"{covered.mean():.1%}" if len(covered) else "",
            "Far off": int(np.sum(ours.errors[ours.kept] > FAR_OFF)),
            "Kept without": f"{without.kept.mean():.1%}",
            "Far off without": int(np.sum(without.errors[without.kept] > FAR_OFF)),
        }
