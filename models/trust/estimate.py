"""What is known about a model's error on one grid, and the bound that follows from it."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from data_gen.signature import Array, Arrays
from models.bundles.calibration import MAX_DEFAULT_TOLERANCE
from models.trust import conformal
from models.trust.nearness import PRIOR_SLOPES
from models.trust.observers import Observer
from models.trust.trials import folds

MIN_FITTING = 20
MIN_TREND = 6
"""The steps that it takes to see whether the growth of errors slows."""
MISFIT_WEIGHT = 3.0
"""An unusual misfit is added to the bound this many times over, as it may understate the error."""
SATURATION = 2.0
"""Two unrelated fields of about the same size differ by less than this."""
AFFORDABLE = 0.99 * MAX_DEFAULT_TOLERANCE
"""A margin beyond what 95% needs never takes a bound past this, where it would cost the answer."""
CREEP = 0.02
"""The power of the number of steps by which a bound rises at least, if errors never fall."""


class Observed(NamedTuple):
    """Predictions for samples with known answers."""

    rows: Array
    """[samples, steps, features]. A run that is shorter repeats its last row."""
    misfits: Array
    """[samples]; NaN where there is none."""
    errors: Array
    """[samples, steps], of the frames so far. NaN after a run's end."""
    runs: Array
    nearness: Array
    """[samples, 2], from a model that did not train on the sample; 0 where there is none."""
    grains: Array
    """[samples]: the error that one misplaced gap makes; 0 where none is misplaced."""

    def take(self, samples: Array) -> Self:
        return type(self)(*(part[samples] for part in self))

    def cut(self, steps: int) -> Self:
        return self._replace(rows=self.rows[:, :steps], errors=self.errors[:, :steps])

    @property
    def lengths(self) -> Array:
        return np.isfinite(self.errors).sum(1)

    @property
    def grain(self) -> float:
        """The least that an error counts as. Where some misplace a gap, the others were lucky."""
        return float(np.quantile(self.grains, conformal.COVERAGE))

    @classmethod
    def joined(cls, parts: Sequence["Observed"]) -> Self:
        steps = max(part.rows.shape[1] for part in parts)

        def padded(part: Observed) -> Observed:
            room = [(0, 0), (0, steps - part.rows.shape[1])]
            errors = np.pad(part.errors, room, constant_values=np.nan)
            return part._replace(rows=np.pad(part.rows, [*room, (0, 0)], "edge"), errors=errors)

        return cls(*map(np.concatenate, zip(*map(padded, parts), strict=True)))


class Check(NamedTuple):
    """How the misfit enters the bound: as a factor (misfit + floor) ** slope."""

    slope: float = 0.0
    floor: float = 0.0
    usual: float = 0.0
    """The highest misfit of ordinary samples; 0 if there is no misfit that suits the data."""
    exact: float = False
    """Whether the misfit is the error itself. The floor is then what the grid hides from it."""


KNOWN_ERROR = Check(1.0, 0.0, math.inf, True)


class Estimate:
    """The logarithm of the bound is linear in the features, plus a level for each step."""

    def __init__(self, observer: Observer, state: Arrays) -> None:
        self.energies, self._any_energies = observer.energies, observer.energies.any()
        self.floors, self.slopes, self.levels = state["floors"], state["slopes"], state["levels"]
        # Format 1 always took the error to grow at least in proportion to time.
        self.lowest, self.growth, self.power = [*state["limits"].tolist(), 1.0][:3]
        self.check = Check(*state["check"].tolist())
        self.horizon = len(self.levels)
        self.nearness_slopes = state.get("nearness_slopes", np.zeros(2))
        self.farthest, self.spare = state.get("margins", np.array([math.inf, 1.0])).tolist()
        """The usual uncertainty of a `Nearness`, and the factor by which 95% is overshot."""
        self.highest = state.get("highest")
        """For each step, the logarithm of a bound that few ordinary samples pass."""
        self.rise = state.get("rise", (1 + np.arange(self.horizon)) ** CREEP)

    def scaled(self, rows: Array) -> Array:
        return scaled(rows, self.floors, self.energies) if self._any_energies else rows

    def bounds(self, scaled: Array, misfits: Array | None, nearness: Array | None) -> Array:
        """[samples, steps], for samples that are familiar."""
        steps, check = scaled.shape[1], self.check
        logs = np.vecdot(scaled[:, : self.horizon], self.slopes) + self.levels[:steps]
        if nearness is not None:
            # Further from the runs than is usual, errors grow faster than the slopes have shown.
            beyond = (nearness[:, 0] - self.farthest).clip(0, math.log(2))
            logs += (np.vecdot(nearness, self.nearness_slopes) + beyond)[:, None]
        if self.highest is not None:
            logs += (logs - self.highest[:steps]).clip(0, math.log(2))
        bounds = np.exp(logs)
        if not check.usual:
            bounds = np.maximum(bounds, self.lowest)
            return bounds if steps == 1 else self._growing(bounds, steps)
        # Where the equation is not installed, the misfit is taken to be as high as is ordinary.
        misfit = check.usual if misfits is None else misfits[:, None]
        bounds = np.maximum(bounds * (misfit + check.floor) ** check.slope, self.lowest)
        if check.exact:
            return bounds
        return bounds + MISFIT_WEIGHT * np.maximum(misfit - check.usual, 0)

    def afforded(self, bounds: Array) -> Array:
        """Without the margin beyond 95%, where that alone would have an answer refused."""
        if self.spare == 1:
            return bounds
        return np.minimum(bounds, np.maximum(bounds / self.spare, AFFORDABLE))

    def exact_bounds(self, misfits: Array) -> Array:
        """`bounds` with no need of the features, if the check is exact."""
        return (misfits[:, None] + self.check.floor) * math.exp(self.levels[0])

    def _growing(self, bounds: Array, steps: int) -> Array:
        rise = self.rise[:steps]
        bounds = np.maximum.accumulate(bounds / rise, axis=1) * rise
        if steps <= self.horizon:
            return bounds
        last, beyond = bounds[:, -1:], np.arange(1, steps - self.horizon + 1)
        factor = np.maximum(np.exp(self.growth * beyond), (1 + beyond / self.horizon) ** self.power)
        ceiling = np.maximum(last, SATURATION) * (1 + beyond / self.horizon) ** CREEP
        return np.hstack([bounds, np.minimum(last * factor, ceiling)])


class Resolution(NamedTuple):
    """How features are scaled. Changes much smaller than the model's own error are harmless."""

    floors: Array
    """What is added to each energy before its logarithm is taken."""
    least: Array
    """The smallest difference in each scaled feature that counts."""
    unsigned: Array
    """Which features do not depend on where in the domain things are."""

    @classmethod
    def fit(cls, observer: Observer, rows: Array, error: float) -> Self:
        floors, where = np.full(observer.width, error**2 / 10), observer.where
        # The energy left over is a difference, and so is rounded at the size of the total.
        floors[observer.each(where.bands[-1:])] += 2e-5
        # A band with few modes is often nearly empty by chance, which must not look extreme.
        if bands := observer.each(where.bands):
            floors[bands] += np.quantile(np.abs(rows[..., bands]), 0.02, axis=(0, 1))
        least = np.where(observer.energies, 0.05, error / 2)
        numbers = rows[..., observer.field_width :]
        size = np.maximum(numbers.std((0, 1)), np.abs(numbers).max((0, 1)) * error)
        least[observer.field_width :] = 0.01 * size + 1e-30
        return cls(floors, least, ~np.isin(range(observer.width), observer.each(where.shape)))


def scaled(rows: Array, floors: Array, energies: Array) -> Array:
    return np.where(energies, np.log(np.abs(rows) + floors), rows)


def fit_check(observer: Observer, observed: Observed) -> Check:
    if observer.knows_error:
        return KNOWN_ERROR
    finite = np.isfinite(observed.misfits)
    if finite.mean() < 0.998:
        return Check()
    misfits, errors = observed.misfits[finite], observed.errors[finite, 0]
    floor = 0.1 * float(np.median(misfits)) + 1e-9
    usual = (1 + 20 / len(misfits)) * float(np.quantile(misfits, 0.995))
    # An exact check says nothing new about parameters, which the estimate learns from.
    exact = (
        observer.equation and observer.equation.exact_misfit and not observer.subject.ranges.count
    )
    # A misfit well over the true error is not measuring it, as on a grid too coarse for the check.
    if not exact or np.median(misfits) > 2 * np.median(errors):
        return Check(0.0, floor, usual)
    return Check(1.0, floor + max(0.0, float(np.median(errors - misfits))), usual, True)


def fit_estimate(
    observer: Observer, resolution: Resolution, check: Check, teacher: Observed, judged: Observed
) -> tuple[Arrays, Array]:
    """The state of an `Estimate`, and what its logarithms would be with no sample's own help.

    The `teacher` sets the slopes, and `judged` the levels. Cross-validation gives one set as both.
    """
    used = np.append(resolution.unsigned, [True] * 3)
    least = np.append(resolution.least, [1e-3] * 3)
    penalties = np.geomspace(observer.least_penalty, 100, 7)

    def design(part: Observed) -> Array:
        """The scaled features, then the nearness and the logarithm of the misfit."""
        rows = scaled(part.rows, resolution.floors, observer.energies)
        misfits = conformal.logarithm(part.misfits + check.floor) * bool(check.usual)
        further = np.column_stack([part.nearness, misfits])
        return np.dstack([rows, further[:, None].repeat(rows.shape[1], 1)])

    def fitted(part: Observed) -> Array:
        slopes = np.concatenate([observer.prior_slopes, PRIOR_SLOPES, [check.slope]])
        if len(teacher.rows) >= MIN_FITTING and not check.exact:
            features = design(part)
            left = _logs(part.errors) - features @ slopes
            slopes[used] += _ridge(features[..., used], left, part.runs, least[used], penalties)
        return slopes

    slopes, logs = fitted(teacher), _logs(judged.errors)
    estimates = design(judged) @ slopes
    own_help = np.zeros_like(estimates)
    for fold in folds(judged.runs) if teacher is judged else ():
        # Slopes fix an estimate only up to a constant, which each fit sets by its own samples.
        change = design(judged) @ (slopes - fitted(judged.take(~fold)))
        own_help[fold] = (change - change[~fold].mean(0))[fold]
    scores, lengths = logs - estimates + own_help, judged.lengths
    reached = enumerate(lengths > step for step in range(logs.shape[1]))
    aim = teacher is judged, observer.crossed_coverage
    needed, levels = np.transpose(
        [conformal.levels(scores[x, step], judged.runs[x], *aim) for step, x in reached]
    )
    levels = np.maximum(levels, 0.0 if check == KNOWN_ERROR else -np.inf)
    spare = 1.0 if check.usual else np.exp((levels - needed).min())
    # A linear estimate is not to be believed below anything that it has been tested on.
    lowest = 0.0 if check.exact else np.exp((estimates + levels).min())
    changes = np.diff(logs, axis=1)
    # The error of a run that starts from rest falls, as the answer grows faster than the miss.
    creep = CREEP * np.diff(np.log(1 + np.arange(logs.shape[1])))
    least_change = np.minimum(creep, np.nanquantile(changes, 0.05, 0)) if changes.size else creep
    highest = np.quantile(estimates + levels, conformal.COVERAGE, 0)
    return {
        **({"highest": highest} if observer.outgrown else {}),
        "floors": resolution.floors,
        "slopes": slopes[:-3],
        "nearness_slopes": slopes[-3:-1],
        "levels": levels,
        "margins": np.array([np.quantile(judged.nearness[:, 0], 0.95), spare]),
        "limits": np.array([lowest, *_growth(logs)]),
        "rise": np.exp(np.append([0.0], least_change).cumsum()),
        "check": np.array(check._replace(slope=slopes[-1])),
    }, own_help


def _growth(logs: Array) -> tuple[float, float]:
    """Past the horizon, the error is taken to grow at this rate or as this power, if that is more.

    Errors whose growth has slowed are not compounding, and go on as a power of time.
    """
    steps = logs.shape[1]
    if steps >= MIN_TREND:
        marks = np.array([steps // 3, 2 * steps // 3, steps])
        levels = np.nanquantile(logs[:, marks - 1], [0.5, 0.9], axis=0).mean(0)
        earlier, later = np.diff(levels) / np.diff(marks)
        if later <= max(0.7 * earlier, 0.02):
            return 0.0, max(0.6, 1.25 * (levels[2] - levels[1]) / math.log(marks[2] / marks[1]))
    rate = np.nanquantile(logs[:, -1] - logs[:, -2], 0.9) if steps > 1 else 0.3
    return float(np.clip(rate, 0, 0.5)), 1.0


def _logs(errors: Array) -> Array:
    return np.where(np.isnan(errors), np.nan, conformal.logarithm(errors))


def _ridge(design: Array, targets: Array, runs: Array, least: Array, penalties: Array) -> Array:
    """Slopes for [samples, steps, features], with the penalty that predicts held-out folds best."""
    known = np.isfinite(targets)
    count = np.maximum(known.sum(0), 1)
    targets = np.nan_to_num(targets - np.nansum(targets, 0) / count)
    design = known[..., None] * (design - (design * known[..., None]).sum(0) / count[:, None])
    # A feature that varies by less than counts is rounding noise, and gets no slope.
    spread = design.std((0, 1))
    scale = np.where(spread > least / 2, np.hypot(spread, least), np.inf)
    parts = [((design[f] / scale).reshape(-1, len(scale)), targets[f].ravel()) for f in folds(runs)]
    grams, moments = np.array([x.T @ x for x, _ in parts]), np.array([x.T @ y for x, y in parts])

    def solve(penalty: float, kept: Array) -> Array:
        gram = grams[kept].sum(0) + penalty * targets.size * np.eye(len(scale))
        return np.linalg.solve(gram, moments[kept].sum(0))

    def miss(penalty: float) -> float:
        fits = (solve(penalty, others) for others in ~np.eye(len(parts), dtype=bool))
        return sum(np.sum((x @ w - y) ** 2) for (x, y), w in zip(parts, fits, strict=True))

    return solve(min(penalties, key=miss), np.ones(len(parts), bool)) / scale
