"""How well a PINN predicts times after those it was trained on, with and without DPM."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import torch

from data_gen.datasets.dataset import MemoryDataset
from data_gen.equations.allen_cahn import AllenCahn
from data_gen.equations.burgers_shock import BurgersShock
from data_gen.equations.point import PointEquation
from data_gen.equations.schrodinger import Schrodinger
from data_gen.errors import FormatError
from data_gen.signature import Arrays
from data_gen.tensors import to_arrays, to_tensors
from models.architectures.pinn.plain import PINN, solution_error
from models.bundles.bundle import Bundle
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows.checkpoints import Checkpoints
from models.workflows.fit import FitSpec, fit

SHOCK = 0.01 / math.pi
TRAINED, SELECTED = 0.5, 0.8
"""The shares of the time interval at which training and selection end. The rest is the test."""
SPANS = {"training": (-1.0, TRAINED), "selection": (TRAINED, SELECTED), "test": (SELECTED, 1.0)}
SELECTION_POINTS = 2000
OURS = {"optimiser": "soap", "schedule": "cosine", "epsilon": 1e-5, "delta": 1e-4}
"""SOAP takes the residual far below the paper's ε, so DPM's two scales shrink with it."""
SHAPES = [
    {"depth": 3, "width": 50, "learning_rate": 3e-3},
    {"depth": 6, "width": 32, "learning_rate": 1e-2},
    {"depth": 8, "width": 20, "learning_rate": 1e-2},
]


@dataclass(frozen=True)
class Benchmark:
    """A time-extrapolation problem, with the DPM paper's settings and results."""

    equation: PointEquation
    file: str
    keys: tuple[str, str, str]
    """The names of x, t and the solution in the public file of Raissi et al."""
    paper: PINN
    ours: Sequence[Mapping[str, float]]
    """Candidates, as further changes to `OURS`. They share a run's time, and one is selected."""
    published: tuple[float, float]
    """The test errors without and with DPM."""
    our_steps: int | None = None
    """A cap for each candidate."""

    def truth(self, public: Path | None) -> Arrays:
        """One sample on a grid: from the public file if there is one, or else from our solver."""
        inputs = self.equation.samples(0, [0])
        if public is None:
            return inputs | to_arrays(self.equation.solve(to_tensors(inputs)))
        path = public / self.file
        try:
            with path.open("rb") as file:
                content = scipy.io.loadmat(file)
            x, t, solution = (content[key].ravel() for key in self.keys)
        except (KeyError, ValueError, scipy.io.matlab.MatReadError) as error:
            raise FormatError(f"{path}: expected a MATLAB file with {self.keys}.") from error
        points = np.stack(np.meshgrid(x, t, indexing="ij"), axis=-1).reshape(-1, 2)
        parts = dict(zip(self.equation.outputs, (solution.real, solution.imag), strict=False))
        arrays = parts | {"points": points}
        return inputs | {name: value[None].astype(np.float32) for name, value in arrays.items()}

    def between(self, truth: Arrays, start: float, stop: float, most: int | None = None) -> Arrays:
        """The points after `start` and up to `stop`, which are shares of the time interval."""
        share = (truth["points"][0, :, 1].astype(float) / self.equation.domain[1].stop).round(5)
        chosen = np.flatnonzero((share > start) & (share <= stop))
        if most:
            chosen = np.random.default_rng(0).permutation(chosen)[:most]
        return {
            name: value[:, chosen] if value.ndim > 1 else value for name, value in truth.items()
        }


def _network(depth: int, width: int, rate: float, *dpm: float) -> PINN:
    settings = dict(zip(("epsilon", "delta", "growth"), dpm, strict=True))
    settings |= {"depth": depth, "width": width, "learning_rate": rate, "horizon": TRAINED}
    shared = PINN(batch=1, points=512, given_weight=1, optimiser="adam", schedule="constant")
    return shared.replace(**settings)


BENCHMARKS = {
    "Burgers": Benchmark(
        BurgersShock(nu=(SHOCK, SHOCK)),
        "burgers_shock.mat",
        ("x", "t", "usol"),
        _network(8, 20, 5e-3, 1e-3, 0.08, 1.001),
        [{"slowing": 3}],
        (0.329, 0.092),
        our_steps=2500,
    ),
    "Schrödinger": Benchmark(
        Schrodinger(),
        "NLS.mat",
        ("x", "tt", "uu"),
        _network(3, 50, 1e-3, 3e-3, 0.05, 1.029),
        [shape | {"given_weight": 10} for shape in SHAPES],
        (0.350, 0.182),
    ),
    "Allen-Cahn": Benchmark(
        AllenCahn(),
        "AC.mat",
        ("x", "tt", "uu"),
        _network(6, 100, 5e-4, 1e-3, 0.01, 1.022),
        [shape | {"given_weight": 100} for shape in SHAPES],
        (0.239, 0.141),
    ),
}


@dataclass(frozen=True)
class Extrapolation:
    """One run: train on the first half of the time, select on the next part, test on the last."""

    problem: str
    recipe: str
    """`paper` or `ours`."""
    dpm: bool
    seed: int
    public: Path | None = None

    @property
    def key(self) -> str:
        method, truth = "dpm" if self.dpm else "pinn", "public" if self.public else "solver"
        name = BENCHMARKS[self.problem].equation.name
        return f"extrapolation-{name}-{self.recipe}-{method}-{self.seed}-{truth}"

    @property
    def networks(self) -> list[PINN]:
        benchmark = BENCHMARKS[self.problem]
        paper = benchmark.paper.replace(dpm=self.dpm)
        if self.recipe == "paper":
            return [paper]
        return [paper.replace(**OURS, **changes) for changes in benchmark.ours]

    def run(self, budget: Budget, checkpoints: Checkpoints | None = None) -> dict[str, Any]:
        benchmark, networks = BENCHMARKS[self.problem], self.networks
        truth = benchmark.truth(self.public)
        selection = benchmark.between(truth, TRAINED, SELECTED, SELECTION_POINTS)
        validation = MemoryDataset(benchmark.equation.signature, selection)
        task = Task(torch.device("cpu"), benchmark.equation, validation=validation)
        caps = (budget.steps, benchmark.our_steps if self.recipe == "ours" else None)
        steps = min(filter(None, caps), default=None)
        each = Budget(steps, budget.seconds and budget.seconds / len(networks))
        bundles = [
            fit(FitSpec(network, task, each, self.seed, checkpoints)) for network in networks
        ]
        best = min(bundles, key=lambda bundle: _error(bundle, selection))
        return best.manifest.training | {
            "problem": self.problem,
            "recipe": self.recipe,
            "dpm": self.dpm,
            "truth": benchmark.file if self.public else "our solver",
            "network": best.manifest.architecture.settings,
            "seconds": sum(bundle.manifest.training["seconds"] for bundle in bundles),
            "errors": {k: _error(best, benchmark.between(truth, *v)) for k, v in SPANS.items()},
        }


def _error(bundle: Bundle, truth: Arrays) -> float:
    return solution_error(to_arrays(bundle.surrogate(to_tensors(truth))), truth)
