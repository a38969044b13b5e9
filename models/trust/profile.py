"""What is known about a model's error on one grid, and the bound that follows from it."""

import math
from typing import NamedTuple

import numpy as np

from data_gen.signature import Array, Arrays
from models.trust import conformal
from models.trust.familiarity import Familiarity, fit_familiarity
from models.trust.features import Features

MIN_FITTING = 20
MISFIT_WEIGHT = 3.0
"""An unusual misfit is added to the bound this many times over, as it may understate the error."""
SATURATION = 2.0
"""Two unrelated fields of about the same size differ by less than this."""


class Observed(NamedTuple):
    """Predictions for samples with known answers."""

    rows: Array
    """[samples, steps, features]"""
    misfits: Array | None
    errors: Array
    """[samples, steps]: the relative error of the frames so far."""

    def take(self, samples: Array) -> "Observed":
        misfits = None if self.misfits is None else self.misfits[samples]
        return Observed(self.rows[samples], misfits, self.errors[samples])


class Check(NamedTuple):
    """How the equation's misfit enters the bound: as a factor (misfit + floor) ** slope."""

    slope: float = 0.0
    floor: float = 0.0
    usual: float = 0.0
    """The highest misfit of ordinary samples; 0 if there is no misfit that suits the data."""
    exact: float = False
    """Whether the misfit is the error itself. The floor is then what the grid hides from it."""


class Profile:
    """The logarithm of the bound is a linear estimate from the features, plus a level per step."""

    def __init__(self, features: Features, state: Arrays) -> None:
        self.state = state
        self.energies = features.energies
        self.familiarity = Familiarity([group.columns for group in features.groups], state)
        self.floors, self.slopes, self.levels = state["floors"], state["slopes"], state["levels"]
        self.lowest, self.growth = state["limits"].tolist()
        self.check = Check(*state["check"].tolist())
        self.horizon = len(self.levels)

    def scaled(self, rows: Array) -> Array:
        return _scaled(rows, self.floors, self.energies)

    def bounds(self, scaled: Array, misfits: Array | None) -> Array:
        """[samples, steps], for samples that are familiar."""
        steps = scaled.shape[1]
        bounds = np.exp(np.vecdot(scaled[:, : self.horizon], self.slopes) + self.levels[:steps])
        if misfits is None or not self.check.usual:
            bounds = np.maximum(bounds, self.lowest)
            return bounds if steps == 1 else self._growing(bounds, steps)
        misfits = misfits[:, None]
        bounds = np.maximum(bounds * (misfits + self.check.floor) ** self.check.slope, self.lowest)
        if self.check.exact:
            return bounds
        return bounds + MISFIT_WEIGHT * np.maximum(misfits - self.check.usual, 0)

    def exact_bounds(self, misfits: Array) -> Array:
        """`bounds` with no need of the features, if the check is exact."""
        return (misfits[:, None] + self.check.floor) * math.exp(self.levels[0])

    def novelty(self, scaled: Array, misfits: Array | None) -> Array:
        """[samples, steps]: the greatest so far. An answer that is known to be good has none."""
        novelty = self.familiarity.novelty(scaled.reshape(-1, scaled.shape[2]))
        if self.check.exact and misfits is not None:
            novelty[misfits <= self.check.usual] = 0
        return np.maximum.accumulate(novelty.reshape(len(scaled), -1), axis=1)

    def _growing(self, bounds: Array, steps: int) -> Array:
        if steps > self.horizon:
            last, beyond = bounds[:, -1:], np.arange(1, steps - self.horizon + 1)
            factor = np.maximum(np.exp(self.growth * beyond), 1 + beyond / self.horizon)
            bounds = np.hstack([bounds, np.minimum(last * factor, np.maximum(last, SATURATION))])
        rise = (1 + np.arange(steps)) ** 0.02
        return np.maximum.accumulate(bounds / rise, axis=1) * rise


def fit_profile(
    features: Features,
    held_out: Observed,
    parts: conformal.Parts,
    training: Observed | None,
    exact: bool,
) -> Arrays:
    """The state of a `Profile`. Only the conformal part of `held_out` sets the levels."""
    unchecked = held_out.take(np.concatenate([parts.fitting, parts.conformal]))
    seen = unchecked.rows if training is None else np.concatenate([unchecked.rows, training.rows])
    # Changes much smaller than the model's own error are harmless, and may be rounding.
    error = float(np.clip(np.median(unchecked.errors[:, 0]), 1e-4, 0.03))
    floors = _floors(features, seen, error)
    seen = _scaled(seen, floors, features.energies)
    resolution = _resolution(features, seen, error)
    telling = np.ones(features.width, bool)
    telling[features.each(features.summary.shape)] = False
    state = fit_familiarity(seen, [g.columns for g in features.groups], resolution, telling)
    check = _check(unchecked, exact)

    def design(part: Observed) -> Array:
        """The scaled features, then the logarithm of the misfit."""
        scaled = np.pad(_scaled(part.rows, floors, features.energies), [(0, 0), (0, 0), (0, 1)])
        if part.misfits is not None and check.usual:
            scaled[..., -1] = conformal.logarithm(part.misfits + check.floor)[:, None]
        return scaled

    teacher = held_out.take(parts.fitting) if len(parts.fitting) or training is None else training
    slopes = np.append(np.zeros(features.width), check.slope)
    if len(teacher.rows) >= MIN_FITTING and not check.exact:
        used, spread = np.append(telling, True), np.append(resolution, 1e-3)
        logs = conformal.logarithm(teacher.errors)
        slopes[used] = _ridge(design(teacher)[..., used], logs, spread[used])
    judged = held_out.take(parts.conformal)
    logs, estimates = conformal.logarithm(judged.errors), design(judged) @ slopes
    levels = conformal.upper_level(logs - estimates)
    # A linear estimate is not to be believed below anything that it has been tested on.
    lowest = 0.0 if check.exact else np.exp((estimates + levels).min())
    growth = np.quantile(logs[:, -1] - logs[:, -2], 0.9) if logs.shape[1] > 1 else 0.3
    return state | {
        "floors": floors,
        "slopes": slopes[:-1],
        "levels": levels,
        "limits": np.array([lowest, np.clip(growth, 0, 0.5)]),
        "check": np.array(check._replace(slope=slopes[-1])),
    }


def _scaled(rows: Array, floors: Array, energies: Array) -> Array:
    return np.where(energies, np.log(np.abs(rows) + floors), rows)


def _resolution(features: Features, scaled: Array, error: float) -> Array:
    """The smallest difference in each feature that counts."""
    resolution = np.where(features.energies, 0.05, error / 2)
    numbers = scaled[..., features.field_width :]
    size = np.maximum(numbers.std((0, 1)), np.abs(numbers).max((0, 1)) * error)
    resolution[features.field_width :] = 0.01 * size + 1e-30
    return resolution


def _floors(features: Features, rows: Array, error: float) -> Array:
    """What is added to each energy before its logarithm is taken."""
    floors = np.full(features.width, error**2 / 10)
    # The energy left over is a difference, and so is rounded at the size of the total.
    floors[features.each(features.summary.bands[-1:])] += 2e-5
    # A band with few modes is often nearly empty by chance, which must not look extreme.
    bands = features.each(features.summary.bands)
    floors[bands] += np.quantile(np.abs(rows[..., bands]), 0.02, axis=(0, 1))
    return floors


def _check(observed: Observed, exact: bool) -> Check:
    if observed.misfits is None or np.isfinite(observed.misfits).mean() < 0.998:
        return Check()
    finite = np.isfinite(observed.misfits)
    misfits, errors = observed.misfits[finite], observed.errors[finite, 0]
    floor = 0.1 * float(np.median(misfits)) + 1e-9
    usual = (1 + 20 / len(misfits)) * float(np.quantile(misfits, 0.995))
    # A misfit well over the true error is not measuring it, as on a grid too coarse for the check.
    if not exact or np.median(misfits) > 2 * np.median(errors):
        return Check(0.0, floor, usual)
    return Check(1.0, floor + max(0.0, float(np.median(errors - misfits))), usual, True)


def _ridge(design: Array, targets: Array, resolution: Array) -> Array:
    """Slopes for [samples, steps, features], with the penalty that predicts held-out folds best."""
    design, targets = design - design.mean(0), targets - targets.mean(0)
    scale = np.hypot(design.std((0, 1)), resolution)
    folds = [(design[f::5] / scale).reshape(-1, len(scale)) for f in range(5)]
    answers = [targets[f::5].ravel() for f in range(5)]
    grams = np.array([x.T @ x for x in folds])
    moments = np.array([x.T @ y for x, y in zip(folds, answers, strict=True)])

    def solve(penalty: float, kept: Array) -> Array:
        gram = grams[kept].sum(0) + penalty * targets.size * np.eye(len(scale))
        return np.linalg.solve(gram, moments[kept].sum(0))

    def miss(penalty: float) -> float:
        fits = (solve(penalty, np.arange(5) != f) for f in range(5))
        return sum(np.sum((x @ w - y) ** 2) for x, y, w in zip(folds, answers, fits, strict=True))

    return solve(min(np.logspace(-4, 2, 7), key=miss), np.ones(5, bool)) / scale
