"""PDE-Net 2.0 (Long, Lu and Dong, 2019): stencils that are learned through rollouts.

A stencil is held by its moments. Those that make it a derivative of second-order accuracy are
fixed, and the higher ones are free to make up for what a coarse grid cannot resolve. The weak form
gives the terms, in place of the authors' symbolic network. Its coefficients stay as they are:
fitted beside the stencils, a viscosity would trade places with their higher moments.
"""

import math
from dataclasses import replace

import numpy as np
import torch

from data_gen.equations.terms.system import Stencil, System
from data_gen.errors import InputError
from data_gen.signature import Array
from models.workflows.discover.discovery import Draft, selected
from models.workflows.discover.library import Hints
from models.workflows.discover.records import Records
from models.workflows.discover.shooting import Model, fitted
from models.workflows.discover.smoothing import Smoother
from models.workflows.discover.windows import Windows

WIDTH = 7
FRAMES, WINDOWS, ROUNDS = 12, 6, 6
MAX_NODES = 64
UNRESOLVED = 0.01
"""On a coarse grid, the shorter half of the waves holds this share of the squared slope."""

_OFFSETS = np.arange(WIDTH) - WIDTH // 2
_FROM_MOMENTS = np.linalg.inv([_OFFSETS**m / math.factorial(m) for m in range(WIDTH)]).T


def is_coarse(records: Records) -> bool:
    """Whether a small periodic grid holds detail, beyond noise, down to its shortest waves."""
    sizes = [axis.size for axis in records.axes]
    if not sizes or max(sizes) > MAX_NODES or len(records.periodic) < len(sizes):
        return False
    noise = Smoother(records).noise
    for name in records.unknowns:
        values = records.runs[0].values[name]
        power = np.square(np.abs(np.fft.rfft(values, norm="ortho"))).reshape(
            -1, values.shape[-1] // 2 + 1
        )
        slope = np.maximum(power.mean(0) - 4 * noise[name] ** 2, 0) * np.arange(power.shape[1]) ** 2
        if slope[len(slope) // 2 :].sum() > UNRESOLVED * slope.sum():
            return True
    return False


def pde_net(records: Records, hints: Hints, learn: bool = True) -> Draft:
    """Without `learn`, the stencils stay the usual ones, as a baseline."""
    if not records.axes or len(records.periodic) < len(records.axes):
        raise InputError(
            "--method", "pde-net", "another method, unless every space axis is periodic"
        )
    draft = selected(replace(records, guessed=()), hints)
    if not draft.solvable:
        return draft
    windows = Windows.spread(draft.smoother, FRAMES, WINDOWS)
    system = _with_stencils(draft.system, windows, learn)
    if learn and not windows.errors(system).mean() < windows.errors(draft.system).mean():
        return draft.noting("Learned stencils did no better than spectral derivatives, which stay.")
    return replace(draft, system=system)


def _with_stencils(system: System, windows: Windows, learn: bool) -> System:
    factors = [f for u in system.unknowns for term, _ in u.terms for f in term.factors]
    keys = sorted({(axis, f.derivative.count(axis)) for f in factors for axis in f.derivative})
    free = [(i, m) for i, (_, order) in enumerate(keys) for m in range(order + 2, WIDTH)]

    def weights(parameters: Array) -> Array:
        """[batch, stencil, width]"""
        moments = np.tile(np.eye(WIDTH)[[order for _, order in keys]], (len(parameters), 1, 1))
        for column, (index, moment) in enumerate(free):
            moments[:, index, moment] = parameters[:, column]
        return moments @ _FROM_MOMENTS

    def using(parameters: Array) -> System:
        each = zip(keys, weights(parameters[None])[0].tolist(), strict=True)
        return system.replace(stencils=[Stencil(axis=a, order=o, weights=w) for (a, o), w in each])

    def assign(parameters: torch.Tensor) -> None:
        stencils = torch.from_numpy(weights(parameters.numpy())).unbind(1)
        integrator.space.use(dict(zip(keys, stencils, strict=True)))

    start = np.zeros(len(free))
    integrator = windows.integrator(using(start))
    model = Model(integrator, assign, np.ones(len(free)))
    point = fitted(windows, model, start, ROUNDS) if learn and free else None
    return using(point.parameters if point else start)
