"""The grid problems of the comparison: their data and their entrants."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch

from data_gen.equations.base import Equation
from data_gen.equations.navier_stokes import NavierStokes
from data_gen.signature import Arrays
from models.architectures.fno import FNO, PLAIN_TRAINING
from models.architectures.supervised import Supervised
from models.architectures.xd.cnn import CNN
from models.architectures.xd.network import XD
from models.workflows.recipes import fno
from models.workflows.recipes.base import Split, solved

GIVEN_FRAMES = 10


@dataclass(frozen=True)
class Problem:
    title: str
    equation: Equation
    solves: Callable[[Split, int, torch.device], Arrays]
    entrants: Mapping[str, Supervised]
    steps: int = 1500
    samples: tuple[int, int, int] = (1000, 24, 200)
    """Training, validation and test: the FNO paper's protocol, plus a few to pick checkpoints."""

    def arrays(self, split: Split, count: int, device: torch.device) -> Arrays:
        arrays = self.solves(split, count, device)
        for state, frames in self.equation.signature.state.items():
            run = arrays[frames]
            arrays = arrays | {state: run[:, GIVEN_FRAMES - 1], frames: run[:, GIVEN_FRAMES:]}
        return arrays


def _rivals(modes: int, taps: int, graded_taps: int, rate: float, **shared: object) -> dict:
    """One backbone and one way of training; only the layer that mixes across space differs."""
    shared |= {"learning_rate": 1e-2}
    xd = XD.parse(shared | {"butterfly_learning_rate": rate})
    return {
        "CNN": CNN.parse(shared | {"taps": taps}),
        "FNO": FNO.parse(shared | PLAIN_TRAINING | {"modes": modes, "stencil": False}),
        "XD": xd.replace(filters="compact", taps=taps),
        "XD, graded filters": xd.replace(taps=graded_taps),
    }


def _controls(recipe: str, width: int, modes: int) -> dict:
    """The FNO paper's network and optimiser, against the shipped FNO's."""
    paper = FNO(
        width=width,
        modes=modes,
        block="paper",
        head=128,
        batch=20,
        optimiser="adam",
        learning_rate=1e-3,
        # The paper's 1e-4 acts on a loss that is summed over the batch, and ours is a mean.
        weight_decay=1e-4 / 20,
        schedule="halving",
        symmetries=False,
        noise=0,
        both_scales=False,
    )
    shipped = fno.RECIPES[recipe].architecture.replace(batch=paper.batch, compiled=False)
    return {"FNO, the paper's": paper, "FNO, as shipped": shipped}


_PLANE = {"width": 24, "resolution": 64, "batch": 16, "training_precision": "float16"}
_FLOW_RIVALS = _rivals(8, 13, 9, 1e-3, coordinates=False, **_PLANE)
# At this viscosity 128² resolves the flow, for an eighth of the work of the default 256².
_SMOOTHER_FLOW = NavierStokes(viscosity=1e-4, horizon=30, solver_grid=128)

PROBLEMS = {
    "burgers": Problem(
        "Burgers",
        fno.BURGERS,
        partial(solved, fno.BURGERS),
        _rivals(16, 17, 17, 1e-3, width=32, resolution=128, batch=32, coordinates=False)
        | _controls("burgers-fno", 64, 16),
    ),
    "darcy": Problem(
        "Darcy",
        fno.DARCY,
        partial(solved, fno.DARCY),
        _rivals(12, 13, 9, 2e-3, **_PLANE) | _controls("darcy-fno", 32, 12),
    ),
    "navier-stokes-1e-4": Problem(
        "Navier-Stokes, ν = 1e-4",
        _SMOOTHER_FLOW,
        partial(solved, _SMOOTHER_FLOW),
        _FLOW_RIVALS,
    ),
    "navier-stokes-1e-5": Problem(
        "Navier-Stokes, ν = 1e-5",
        fno.NAVIER_STOKES,
        fno.flows,
        _FLOW_RIVALS | _controls("navier-stokes-fno", 20, 8),
    ),
}


def shrunk(problem: Problem) -> Problem:
    """Coarser, narrower and shorter, so that a CPU runs it in a minute or two."""
    grid = 64 if len(problem.equation.signature.grid) == 1 else 16
    equation = problem.equation.replace(grid=grid, solver_grid=3 * grid)
    entrants = {
        name: entrant.replace(width=8, layers=min(4, entrant.layers), batch=8, resolution=grid)  # type: ignore[attr-defined]
        for name, entrant in problem.entrants.items()
    }
    return replace(
        problem,
        equation=equation,
        solves=partial(solved, equation),
        entrants=entrants,
        steps=300,
        samples=(12, 2, 4) if equation.signature.rollout else (200, 8, 40),
    )
