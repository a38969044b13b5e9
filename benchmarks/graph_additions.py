"""What each graph network's addition does

Each network beside itself without its addition, from the same seed and for the same few steps. The
plates are those of `plate`: 50 train for 200 steps of 2. The pipe networks have 16 to 23 nodes and
no coordinates, and their heads and flows are learned: 200 train for 200 steps of 16. Errors are
those of `evaluate`, on 30 new cases. Each figure is one short run, so a difference of a tenth says
nothing. Times are CPU seconds on one core.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.harness import Row, Run
from data_gen.datasets.dataset import Dataset, Subset
from data_gen.datasets.generation import generate_dataset
from data_gen.equations.plate import Plate
from models.architectures import ARCHITECTURES
from models.engine import Engine
from models.training.metrics import ErrorMeasure
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows.fit import FitSpec, fit
from models.workflows.scores import score
from tests.simulators import pipes

SECONDS = {"cpu": 80}
ONE_CORE = True
STEPS, NEW = 200, 30

Addition = tuple[str, str, dict[str, Any] | None]
"""An architecture, what it adds, and the settings that leave that out."""
ON_PLATES: list[Addition] = [
    ("gcde", "An ODE, for one residual step", {"solver": "euler"}),
    ("gread", "The reaction", {"reaction": "none"}),
    ("panda", "Wide central nodes", {"central": 0}),
    ("attention", "The graph filter", {"filtered": False}),
    ("mesh-fno", "", None),
]
ON_PIPES: list[Addition] = [
    ("gread", "Potentials", {"potentials": 0}),
    *((name, "", None) for name in ("gcde", "panda", "attention")),
]
PROBLEMS: list[tuple[str, Callable[[int], Dataset], int, int, list[Addition]]] = [
    ("Plates", lambda count: generate_dataset(Plate(), 3, range(count)), 50, 2, ON_PLATES),
    ("Pipes", pipes.networks, 200, 16, ON_PIPES),
]


def measure(run: Run) -> Iterator[Row]:
    scale = min(1, run.seconds / SECONDS["cpu"])
    for problem, make, count, batch, additions in PROBLEMS:
        trained, new = (max(4, round(scale * each)) for each in (count, NEW))
        data = make(trained + new)
        parts = Subset(data, np.arange(trained)), Subset(data, np.arange(trained, len(data)))
        for name, addition, without in additions:
            start = time.process_time()
            error = _error(run, name, {"batch": batch}, *parts)
            yield {
                "Problem": problem,
                "Model": name,
                "Error": error,
                "Training, s": time.process_time() - start,
                "Addition": addition,
                "Error without it": _error(run, name, {"batch": batch} | without, *parts)
                if without
                else "",
            }


def _error(run: Run, name: str, settings: dict[str, Any], training: Dataset, new: Dataset) -> float:
    budget = Budget(max(2, round(STEPS * min(1, run.seconds / SECONDS["cpu"]))))
    task = Task(run.device, None, training)
    engine = Engine(
        fit(FitSpec(ARCHITECTURES[name](**settings), task, budget)).surrogate, run.device
    )
    measure = ErrorMeasure.fit(training.signature, training.chunks())
    return score([(engine, new)], measure, ()).relative_l2
