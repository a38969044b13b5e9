"""A model's kept runs and some new ones as one dataset, in folds that leak nothing."""

from dataclasses import dataclass, replace

import numpy as np

from data_gen.datasets.dataset import Dataset, Subset
from data_gen.datasets.fingerprints import Sketches
from data_gen.datasets.runs import InRuns, find_runs
from data_gen.datasets.splits import FOLDS, HOLD_OUT_RUNS, MIN_SAMPLES, Folds, split
from data_gen.errors import InputError
from data_gen.signature import Array
from models.bundles.bundle import Bundle
from models.engine import Engine
from models.surrogates.base import Surrogate
from models.workflows.auto import fold_count
from models.workflows.improving.datasets import Joined
from models.workflows.improving.memory import (
    RECALLED,
    TRAINED,
    fold_models,
    kept_runs,
    recalled_runs,
)

_UNPLACED = -3
_REMEDY = "Give the data that it was trained on as well."


@dataclass(frozen=True)
class Pooled:
    folds: Folds
    """Runs in a fold below 0 are never held out. A lone fold is held out from the model itself."""
    starts: list[Surrogate]
    """For each fold, weights that have never met it. Empty for a model in closed form."""
    new: Array
    """Which samples the parent has never met."""
    remembers: bool
    """Whether any of the parent's own runs are among them."""

    @property
    def held_out(self) -> bool:
        return len(self.folds) == 1

    def part(self, fold: int, new: bool) -> Dataset:
        chosen = (self.folds.numbers == fold) & (self.new == new)
        return InRuns(self.folds.data, np.flatnonzero(chosen), self.folds.runs)


def pool(parent: Bundle, more: Dataset, seen: Array, engine: Engine, seed: int) -> Pooled:
    """`seen` marks the samples of `more` that the parent's fingerprints know."""
    data, numbers, new = _gathered(parent, more, seen, engine)
    runs = find_runs(data, Sketches.of(data))
    # A copy or a later part of an old run is no news, and stays on that run's side.
    new &= ~np.isin(runs.labels, runs.labels[~new & (numbers != RECALLED)]) | (runs.count == 1)
    remembers = bool((~new & (numbers != RECALLED)).any())
    folds, starts = Folds(data, runs, numbers), list[Surrogate]()
    if parent.architecture.closed_form:
        if not remembers:
            raise InputError("--from", "a model that keeps no runs", "one to add to", _REMEDY)
        folds = _afresh(folds, numbers != RECALLED, fold_count(parent.architecture, data), seed)
    else:
        folds, starts = _continued(parent, folds, new, seed)
    return Pooled(folds, starts, new, remembers)


def _gathered(
    parent: Bundle, more: Dataset, seen: Array, engine: Engine
) -> tuple[Dataset, Array, Array]:
    """All samples, the folds that they were in, and which are new."""
    parts = [(more, np.full(len(more), _UNPLACED))]
    parts += [kept] if (kept := kept_runs(parent)) else []
    if recalled := recalled_runs(parent, engine):
        parts.append((recalled, np.full(len(recalled), RECALLED)))
    joined = Joined(parent.signature, [data for data, _ in parts])
    numbers = np.concatenate([numbers for _, numbers in parts])
    new = np.append(~seen, np.zeros(len(joined) - len(more), bool))
    # A run that is given again takes the place, and the fold, of its kept copy.
    originals = Sketches.of(joined).originals
    replaced = (np.arange(len(joined)) >= len(more)) & (originals < len(more))
    true = replaced & (numbers != RECALLED)
    numbers[originals[true]], new[originals[true]] = numbers[true], False
    return Subset(joined, np.flatnonzero(~replaced)), numbers[~replaced], new[~replaced]


def _afresh(folds: Folds, free: Array, count: int, seed: int) -> Folds:
    """With the `free` samples dealt into new folds, and the others only teaching."""
    runs, indices = folds.runs, np.flatnonzero(free)
    if len(np.unique(runs.copies[free])) < MIN_SAMPLES:
        got = f"{len(indices)} samples that can calibrate the model"
        raise InputError("DATA", got, f"at least {MIN_SAMPLES} runs that it has never met")
    labels = np.unique(runs.labels[free], return_inverse=True)[1]
    own = replace(runs, labels=labels, copies=runs.copies[free], times=runs.times[free])
    numbers = np.where(folds.numbers == RECALLED, RECALLED, TRAINED)
    if own.count >= MIN_SAMPLES and np.bincount(labels).max() <= len(labels) / 2:
        numbers[free] = np.random.default_rng(seed).permutation(own.count)[labels] % count
    else:  # A long record is split by time.
        parts = split(Subset(folds.data, indices), own, seed, count)
        numbers[free] = parts.numbers if isinstance(parts, Folds) else labels % count
    return replace(folds, numbers=numbers)


def _continued(
    parent: Bundle, folds: Folds, new: Array, seed: int
) -> tuple[Folds, list[Surrogate]]:
    """Old runs stay in their folds, as the weights have met them in all others."""
    labels, before = folds.runs.labels, folds.numbers
    fresh = np.random.default_rng(seed).permutation(np.unique(labels[new]))
    if not (before >= 0).any() and len(fresh) < HOLD_OUT_RUNS:
        folds = _afresh(folds, new, FOLDS, seed)
        return folds, [parent.surrogate] * len(folds)
    starts = fold_models(parent) or [parent.surrogate]
    numbers = np.where(before == _UNPLACED, TRAINED, before)
    if folds.runs.count > 1:
        # A run that lies across folds, or that any weights have met in part, can judge none.
        old = ~new & (before != RECALLED)
        low, high = np.full(folds.runs.count, len(starts)), np.full(folds.runs.count, TRAINED)
        np.minimum.at(low, labels[old], numbers[old])
        np.maximum.at(high, labels[old], numbers[old])
        numbers[old] = np.where(low == high, low, TRAINED)[labels[old]]
    if len(starts) == 1:
        fresh = fresh[: min(len(fresh) // 4, max(100, len(fresh) // 10))]
    places = np.full(folds.runs.count, TRAINED)
    places[fresh] = np.arange(len(fresh)) % len(starts)
    numbers[new] = places[labels[new]]
    used = np.unique(numbers[numbers >= 0])
    if len(used) < min(2, len(starts)):
        raise InputError("DATA", "too few new runs", "enough to calibrate the model on")
    numbers[numbers >= 0] = used.searchsorted(numbers[numbers >= 0])
    return replace(folds, numbers=numbers), [starts[fold] for fold in used]
