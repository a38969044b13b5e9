"""The shipped FNOs and their kin, and the data that the other grid recipes share with them."""

from functools import cache, partial
from typing import Any

import numpy as np
import torch

from data_gen.arrays import join
from data_gen.datasets.dataset import Dataset
from data_gen.datasets.generation import generate_chunks
from data_gen.equations.burgers import Burgers
from data_gen.equations.darcy import Darcy
from data_gen.equations.navier_stokes import NavierStokes
from data_gen.numerics.resampling import resample
from data_gen.signature import Arrays
from data_gen.tensors import to_arrays
from models.architectures.fno import FNO, PLAIN_TRAINING
from models.architectures.hybrid import Hybrid
from models.architectures.transport import Transport
from models.bundles.bundle import SHIPPED, Bundle
from models.engine import Engine
from models.workflows.recipes.base import Recipe, Split, as_dataset, solved

BURGERS = Burgers()
DARCY = Darcy()
FINE_DARCY = Darcy(grid=421)
NAVIER_STOKES = NavierStokes()
ANY_VISCOSITY = NavierStokes(viscosity_max=1e-3)
FINE_FLOW = NavierStokes(grid=192, solver_grid=192, horizon=22)
WINDOW = 10
OTHER_RUNS = 100
"""Added to a split's seed, for runs that must not repeat its initial conditions."""


def burgers_at(stride: int, split: Split, count: int, device: torch.device) -> Dataset:
    fine = solved(BURGERS, split, count, device)
    return as_dataset(BURGERS, fine | {n: fine[n][:, ::stride] for n in ("u0", "u")}, split)


BURGERS_GRIDS = tuple(partial(burgers_at, stride) for stride in (4, 2))


@cache
def darcy_data(split: Split, count: int, device: torch.device) -> Dataset:
    """On 85². Three in eight training inputs look as 141², 211² and 421² ones do once resampled."""
    if split != Split.TRAINING:
        return darcy_at(5, split, count, device)
    parts = []
    for chunk in generate_chunks(FINE_DARCY, int(split), range(count), device):
        coarse = {name: value[:, ::5, ::5].clone() for name, value in chunk.items()}
        for stride in (1, 2, 3):
            finer = chunk["a"][stride::8, ::stride, ::stride]
            coarse["a"][stride::8] = resample(finer, DARCY.signature.space, DARCY.signature.grid)
        parts.append(to_arrays(coarse))
    return as_dataset(DARCY, join(parts), split)


def darcy_at(stride: int, split: Split, count: int, device: torch.device) -> Dataset:
    fine = solved(FINE_DARCY, split, count, device)
    return as_dataset(DARCY, {n: v[:, ::stride, ::stride] for n, v in fine.items()}, split)


DARCY_GRIDS = tuple(partial(darcy_at, stride) for stride in (3, 2, 1))


def distilled_darcy(split: Split, count: int, device: torch.device) -> Dataset:
    """`darcy-fno` answers training inputs like those of `darcy_data`. The rest are solved."""
    if split != Split.TRAINING:
        return darcy_at(5, split, count, device)
    signature, media = DARCY.signature, []
    for index in range(count):
        grid = {1: 421, 2: 211, 3: 141}.get(index % 8, DARCY.grid)
        drawn = torch.from_numpy(Darcy(grid=grid).samples(int(split), [index])["a"])
        media.append(to_arrays({"a": resample(drawn, signature.space, signature.grid)}))
    inputs, teacher = join(media), Bundle.load(SHIPPED / "darcy-fno").surrogate
    data = as_dataset(DARCY, inputs | Engine(teacher, device).predict(inputs), split)
    data.provenance["source"] = "darcy-fno's answers to media generated from darcy"
    return data


def flows(split: Split, count: int, device: torch.device) -> Arrays:
    """Runs to t = 20 at ν = 1e-5."""
    return solved(_for(split, NAVIER_STOKES), split, count, device)


def flow_windows(split: Split, count: int, device: torch.device) -> Dataset:
    """Ten steps each. The test is the benchmark's, from t = 10; the rest start from 0 to 20."""
    if split in (Split.TEST, Split.VALIDATION):
        return as_dataset(NAVIER_STOKES, _windows(flows(split, count, device), 10), split)
    return as_dataset(NAVIER_STOKES, _any_state(split, count, device), split)


def shifted_windows(split: Split, count: int, device: torch.device) -> Dataset:
    """Each training run is sampled at three sets of nodes, which alias its filaments unalike."""
    if split != Split.TRAINING:
        return flow_windows(split, count, device)
    parts = []
    for chunk in generate_chunks(FINE_FLOW, int(split), range(count), device):
        for shift in range(3):  # Along (1, −1), which leaves the forcing as it is.
            moved = {n: chunk[n].roll((-shift, shift), (-2, -1)) for n in ("w0", "w")}
            runs = to_arrays(chunk | {name: x[..., ::3, ::3] for name, x in moved.items()})
            parts += [_windows(runs, start) for start in ((10, 12) if shift else (0, 10, 12))]
    return as_dataset(NAVIER_STOKES, join(parts), split)


def hybrid_windows(split: Split, count: int, device: torch.device) -> Dataset:
    """Those windows, and others at any viscosity, a few of them as late as t = 100."""
    if split in (Split.TEST, Split.VALIDATION):
        return as_dataset(ANY_VISCOSITY, _windows(flows(split, count, device), 10), split)
    varied = _for(split, ANY_VISCOSITY.replace(horizon=30))
    runs = solved(varied, split + 2 * OTHER_RUNS, max(1, count // 6), device)
    parts = [_any_state(split, count, device), *(_windows(runs, t) for t in (0, 10, 20))]
    if split == Split.TRAINING:
        long = varied.replace(horizon=100)
        runs = solved(long, split + 3 * OTHER_RUNS, max(1, count // 50), device)
        parts += [_windows(runs, start) for start in range(30, 100, WINDOW)]
    return as_dataset(ANY_VISCOSITY, join(parts), split)


def _any_state(split: Split, count: int, device: torch.device) -> Arrays:
    runs = flows(split, count, device)
    longer = _for(split, NAVIER_STOKES.replace(horizon=30))
    late = solved(longer, split + OTHER_RUNS, max(1, count // 6), device)
    starts: list[tuple[Arrays, int | np.ndarray]]
    if split == Split.TRAINING:
        # The early flow is smooth and soon learned, so it gets half the weight.
        early = {name: value[::2] for name, value in runs.items()}
        starts = [(early, 0), (runs, 10), (late, 10), (late, 20), (late, 20)]
    else:
        starts = [(runs, 0), (runs, 1 + np.arange(count) % 10)]
        starts += [(late, 11 + (np.arange(len(late["w"])) + shift) % 10) for shift in (0, 3, 7)]
    return join([_windows(source, start) for source, start in starts])


def _windows(runs: Arrays, start: int | np.ndarray) -> Arrays:
    states = np.concatenate([runs["w0"][:, None], runs["w"]], 1)
    times = np.reshape(start, (-1, 1)) + np.arange(WINDOW + 1)
    frames = states[np.arange(len(states))[:, None], times]
    return {"w0": frames[:, 0], "nu": runs["nu"], "w": frames[:, 1:]}


def _for(split: Split, equation: NavierStokes) -> NavierStokes:
    """Training runs are solved on 192², at 40% of the cost. Everything held out keeps 256²."""
    return equation.replace(solver_grid=192) if split == Split.TRAINING else equation


LONG_RUN: dict[str, Any] = {
    **PLAIN_TRAINING,
    "width": 32,
    "stencil": True,
    "learning_rate": 6e-3,
    "weight_decay": 0.01,
    "training_precision": "float16",
}

RECIPES = {
    "burgers-fno": Recipe(
        "Burgers' equation at ν = 0.1, from t = 0 to t = 1.",
        BURGERS,
        FNO(
            **PLAIN_TRAINING,
            width=32,
            modes=16,
            layers=6,
            resolution=128,
            coordinates=False,
            batch=128,
            learning_rate=4e-3,
            training_precision="float32",
        ),
        steps=20_000,
        samples=32_000,
        other_grids=BURGERS_GRIDS,
        calibration=2000,
        test=1000,
    ),
    "darcy-fno": Recipe(
        "Darcy flow through a medium of permeability 3 or 12.",
        DARCY,
        FNO(**LONG_RUN, modes=8, layers=8, batch=16, compiled=True),
        steps=24_000,
        samples=16_000,
        data=darcy_data,
        other_grids=DARCY_GRIDS,
        test=400,
        compact=True,
    ),
    "darcy-small-fno": Recipe(
        "Darcy flow through a medium of permeability 3 or 12, cheaper than the 85² solver.",
        DARCY,
        FNO(
            **PLAIN_TRAINING,
            width=32,
            modes=3,
            layers=6,
            stencil=True,
            patch=5,
            batch=16,
            learning_rate=8e-3,
            weight_decay=0.01,
        ),
        steps=8000,
        samples=8000,
        data=distilled_darcy,
        other_grids=DARCY_GRIDS,
        calibration=600,
        test=400,
        compact=True,
    ),
    "navier-stokes-fno": Recipe(
        "Forced 2D Navier-Stokes at ν = 1e-5, from any state between t = 0 and t = 20.",
        NAVIER_STOKES,
        FNO(**LONG_RUN, modes=8, layers=16, coordinates=False, batch=32, unroll_share=0.12),
        steps=24_000,
        samples=1500,
        data=flow_windows,
        validation=24,
        calibration=240,
        compact=True,
    ),
    "navier-stokes-transport": Recipe(
        "Forced 2D Navier-Stokes at ν = 1e-5, up to t = 22, at a fraction of the FNO's cost.",
        NAVIER_STOKES,
        Transport(
            width=48,
            modes=3,
            patch=2,
            layers=4,
            flow_layers=6,
            detail_layers=3,
            coordinates=False,
            shifts=False,
            learning_rate=4e-3,
            betas=(0.95, 0.99),
            weight_decay=0.01,
            noise=0.001,
            unroll_share=0.15,
        ),
        steps=18_400,
        samples=400,
        data=shifted_windows,
        validation=24,
        calibration=120,
        compact=True,
    ),
    "navier-stokes-hybrid": Recipe(
        "Forced 2D Navier-Stokes for ν from 1e-5 to 1e-3: a 96² solver with a learned correction.",
        ANY_VISCOSITY,
        Hybrid(
            **LONG_RUN, coarse=96, modes=4, layers=8, coordinates=False, batch=32, compiled=True
        ),
        steps=15_000,
        samples=1500,
        data=hybrid_windows,
        validation=24,
        calibration=240,
        compact=True,
    ),
}
