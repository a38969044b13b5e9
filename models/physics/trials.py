"""The PINN comparison's runs: what each one trains, and how it is scored."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import torch

from data_gen.dataset import MemoryDataset
from data_gen.equations.allen_cahn import AllenCahn
from data_gen.equations.burgers_shock import BurgersShock
from data_gen.equations.cdr import ConvectionDiffusionReaction
from data_gen.equations.convection import Convection
from data_gen.equations.helmholtz import Helmholtz
from data_gen.equations.point import PointEquation
from data_gen.equations.schrodinger import Schrodinger
from data_gen.errors import FormatError
from data_gen.signature import Arrays
from data_gen.tensors import to_arrays, to_tensors
from models.architectures.hyper_lr_pinn import HyperLRPINN
from models.architectures.pinn import PINN, joint_error
from models.bundle import Bundle
from models.training.fit import Plan, fit
from models.training.stage import Task
from models.training.trainer import Budget

Row = dict[str, Any]

SHOCK = 0.01 / math.pi
TRAINED, SELECTED = 0.5, 0.8
"""The shares of the time interval at which training and selection end. The rest is the test."""
SELECTION_POINTS = 2000


@dataclass(frozen=True)
class Benchmark:
    """A time-extrapolation problem, with the DPM paper's settings and results."""

    equation: PointEquation
    file: str
    keys: tuple[str, str, str]
    """The names of x, t and the solution in the public file of Raissi et al."""
    network: PINN
    published: tuple[float, float]
    """The test errors without and with DPM."""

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
    epsilon, delta, growth = dpm
    return PINN(
        depth=depth,
        width=width,
        learning_rate=rate,
        epsilon=epsilon,
        delta=delta,
        growth=growth,
        horizon=TRAINED,
        batch=1,
        points=1024,
    )


BENCHMARKS = {
    "Burgers": Benchmark(
        BurgersShock(nu=(SHOCK, SHOCK)),
        "burgers_shock.mat",
        ("x", "t", "usol"),
        _network(8, 20, 5e-3, 1e-3, 0.08, 1.001),
        (0.329, 0.092),
    ),
    "Schrödinger": Benchmark(
        Schrodinger(),
        "NLS.mat",
        ("x", "tt", "uu"),
        _network(3, 50, 1e-3, 3e-3, 0.05, 1.029),
        (0.350, 0.182),
    ),
    "Allen-Cahn": Benchmark(
        AllenCahn(),
        "AC.mat",
        ("x", "tt", "uu"),
        _network(6, 100, 5e-4, 1e-3, 0.01, 1.022),
        (0.239, 0.141),
    ),
}


def extrapolate(benchmark: Benchmark, plan: Plan, public: Path | None) -> tuple[Bundle, Row]:
    """Train on the first half of the time, select on the next part, and test on the last."""
    truth = benchmark.truth(public)
    selection = benchmark.between(truth, TRAINED, SELECTED, SELECTION_POINTS)
    validation = MemoryDataset(benchmark.equation.signature, selection)
    bundle = fit(replace(plan, task=replace(plan.task, validation=validation)))
    spans = {"training": (-1.0, TRAINED), "selection": (TRAINED, SELECTED), "test": (SELECTED, 1.0)}
    row = {}
    for name, span in spans.items():
        part = benchmark.between(truth, *span)
        row[name] = joint_error(to_arrays(bundle.surrogate(to_tensors(part))), part)
    return bundle, row
