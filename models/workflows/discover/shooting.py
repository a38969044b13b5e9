"""Fits parameters through the solver, by Levenberg-Marquardt over many short rollouts.

All nudged copies of the parameters are rolled out as one batch with the same steps, so their
differences are smooth. An ODE's windows each get a free start, which is projected out.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import stdtrit

from data_gen.equations.terms.integrator import Integrator
from data_gen.signature import Array
from models.workflows.discover.selection import triangular
from models.workflows.discover.windows import Windows

NUDGE = 1e-6
SMALL_GAIN = 2e-3


@dataclass(frozen=True)
class Model:
    integrator: Integrator
    assign: Callable[[torch.Tensor], None]
    """Gives the integrator these parameters, [batch, parameters]."""
    scales: Array
    """A change in each parameter that would matter."""
    decay: float = 0.0
    """Draws the parameters towards 0, in units of their scales and of the residual."""


@dataclass(frozen=True)
class Point:
    """Parameters and starts, with the problem linearised there."""

    parameters: Array
    starts: Array
    levels: Array
    """Each measured unknown's root-mean-square residual."""
    residuals: Array
    """[window, row], in levels."""
    slopes: Array
    """[window, row, parameter], for a change of one scale."""
    start_slopes: Array

    @property
    def remainder(self) -> float:
        return float(2 * np.log(self.levels).mean())

    def projected(self) -> Array:
        """The slopes and then the residual, less what other starts could explain."""
        columns = np.concatenate([self.slopes, self.residuals[..., None]], 2)
        basis = np.linalg.qr(self.start_slopes)[0]
        return columns - basis @ (basis.mT @ columns)

    def reaches(self, scales: Array) -> Array:
        """Half of each 95% interval. Errors within a window may go together."""
        columns = self.projected()
        slopes, residuals = columns[..., :-1], columns[..., -1]
        windows, _, count = slopes.shape
        inverse = np.linalg.pinv(slopes.reshape(-1, count))
        freedom = max(residuals.size - count - windows * self.start_slopes.shape[2], 1)
        plain = np.sqrt(np.square(inverse).sum(1) * np.square(residuals).sum() / freedom)
        # With few windows, stretches of them stand in as the independent parts.
        pulls = np.array_split(inverse * residuals.ravel(), max(windows, 8), axis=1)
        grouped = np.sqrt(np.square([pull.sum(1) for pull in pulls]).sum(0))
        return scales * stdtrit(freedom, 0.975) * np.maximum(plain, grouped)


def linearised(windows: Windows, model: Model, parameters: Array, starts: Array) -> Point | None:
    """None if a rollout blows up."""
    system, count = model.integrator.system, len(parameters)
    spreads = np.array([unknown.spread for unknown in system.unknowns])
    free = 0 if system.axes else len(spreads)
    nudged = np.tile(parameters, (1 + count + free, 1))
    nudged[1 : 1 + count] += NUDGE * np.diag(model.scales)
    begun = np.repeat(starts[None], len(nudged), 0)
    if free:
        begun[-free:] += NUDGE * np.diag(spreads)[:, None]
    model.assign(torch.from_numpy(nudged.repeat(len(windows), 0)))
    measured = windows.measured.shape[2]
    frames = windows.rollout(model.integrator, begun.reshape(-1, *starts.shape[1:]))
    frames = frames[:, :, :measured].reshape(len(nudged), *windows.measured.shape[:3], -1)
    if not np.isfinite(frames).all():
        return None
    apart = windows.measured.reshape(frames.shape[1:]) - frames[0]
    levels = np.sqrt(np.square(apart).mean((0, 1, 3))) + 1e-7 * spreads[:measured]
    slopes = ((frames[1:] - frames[0]) / (NUDGE * levels[:, None])).reshape(
        count + free, len(windows), -1
    )
    slopes, residuals = (
        np.moveaxis(slopes, 0, 2),
        (apart / levels[:, None]).reshape(len(windows), -1),
    )
    return Point(parameters, starts, levels, residuals, slopes[..., :count], slopes[..., count:])


def fitted(
    windows: Windows, model: Model, parameters: Array, rounds: int, starts: Array | None = None
) -> Point | None:
    spreads = np.array([unknown.spread for unknown in model.integrator.system.unknowns])
    point = linearised(
        windows, model, parameters, windows.smooth[:, 0] if starts is None else starts
    )

    def cost(point: Point) -> float:
        size = np.square(point.parameters / model.scales).sum()
        return point.remainder + model.decay * size / point.residuals.size

    damping = 1e-3 if model.decay else 0.0
    for _ in range(rounds if point else 0):
        assert point is not None
        step = _step(point, model, damping)
        left = point.residuals - point.slopes @ step
        shift = (np.linalg.pinv(point.start_slopes) @ left[..., None])[..., 0]
        starts = point.starts + shift * spreads if shift.size else point.starts
        trial = linearised(windows, model, point.parameters + step * model.scales, starts)
        gain = cost(point) - cost(trial) if trial else -np.inf
        if gain > 0:
            point, damping = trial, damping / 8
        else:
            damping = max(10 * damping, 1e-4)
        if abs(gain) < SMALL_GAIN:
            break
    return point


def _step(point: Point, model: Model, damping: float) -> Array:
    count = len(model.scales)
    triangle = triangular(point.projected().reshape(-1, count + 1))
    norms = np.linalg.norm(triangle[:, :-1], axis=0) + 1e-300
    # A network's weights share one scale, so that an idle one takes no wild step.
    norms = np.full(count, norms.mean()) if model.decay else norms
    pull = np.sqrt(model.decay)
    matrix = np.concatenate(
        [triangle[:, :-1], np.sqrt(damping) * np.diag(norms), pull * np.eye(count)]
    )
    target = np.concatenate(
        [triangle[:, -1], np.zeros(count), -pull * point.parameters / model.scales]
    )
    return np.linalg.lstsq(matrix / norms, target)[0] / norms
