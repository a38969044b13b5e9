"""Fits a bundle's error bound on samples that training never saw."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from data_gen.datasets.dataset import Dataset
from data_gen.errors import InputError
from data_gen.signature import Array, Arrays
from data_gen.tensors import to_tensors
from models.bundles.bundle import Bundle
from models.bundles.calibration import (
    MAX_DEFAULT_TOLERANCE,
    Calibration,
    Coverage,
    GridCoverage,
    Range,
)
from models.engine import Engine
from models.surrogates.base import Surrogate
from models.training.metrics import ErrorMeasure, summarise
from models.trust import conformal
from models.trust.estimate import (
    KNOWN_ERROR,
    Estimate,
    Observed,
    Resolution,
    fit_check,
    fit_estimate,
    scaled,
)
from models.trust.familiarity import fit_familiarity
from models.trust.guard import load_guard
from models.trust.observers import OBSERVERS, Observer
from models.trust.observers.base import Subject
from models.trust.other_grids import grid_text
from models.trust.ranges import Ranges, drawn
from models.trust.trials import Trials, blocks

__all__ = ["Fold", "calibrate", "check_unseen", "load_guard"]

MAX_SAMPLES = 5000
FAMILIAR_SAMPLES = 1000
"""Training samples make up a smaller calibration set to this many, to learn what is familiar."""
HORIZON_SAMPLES = 5
"""Of runs that differ in length, this many must reach a step for it to be calibrated."""


class Fold(NamedTuple):
    """One round of cross-validation."""

    surrogate: Surrogate
    unseen: Dataset
    """The samples that this surrogate was not trained on."""


class Measured(NamedTuple):
    """Each calibration sample's error and bound, at the model's default number of steps."""

    errors: Array
    bounds: Array
    coverage: Coverage


def calibrate(
    bundle: Bundle,
    data: Dataset | Sequence[Fold],
    device: str | torch.device = "auto",
    training: Dataset | None = None,
    other_grids: Sequence[Dataset] = (),
    report: Callable[[float], None] = lambda fraction: None,
    tolerance: float | None = None,
) -> Bundle:
    """The same model with an error bound, measured errors and a default tolerance.

    `data` is held out, or is the folds of a model that was then trained on all of them. Samples
    with one `Dataset.group` count as one run. `training` only sharpens the estimate and what is
    familiar. `tolerance` is the owner's, and is kept until another is given.
    """
    signature, precision = bundle.signature, bundle.manifest.precision
    if signature.geometry not in OBSERVERS:
        expected = "one on " + ", ".join(OBSERVERS)
        raise InputError("model", f"one on a {signature.geometry}", expected)
    engine = Engine(bundle.surrogate, device, precision)
    crossed = not isinstance(data, Dataset)
    if isinstance(data, Dataset):
        unseen = [(engine, data)]
    else:
        unseen = [(Engine(fold.surrogate, device, precision), fold.unseen) for fold in data]
    sets = [Trials(parts, MAX_SAMPLES) for parts in (unseen, *([(engine, d)] for d in other_grids))]
    seen = Trials([(engine, training)], FAMILIAR_SAMPLES) if training and not crossed else None
    known = seen or Trials(unseen, FAMILIAR_SAMPLES)
    extremes = _extremes(bundle, sets[0])
    ranges = Ranges.stated(signature, extremes)
    ranges = ranges.refined(known) if bundle.architecture.needs_data else ranges
    measure = ErrorMeasure.fit(signature, known.chunks())
    subject = Subject(signature, bundle.equation, measure, ranges, engine.device)
    kind, measured = OBSERVERS[signature.geometry], dict[str, Measured]()
    state = kind.fit(subject, known, sets[0], _parts(sets[0], None, crossed))
    observer = kind(subject, state)
    for number, trials in enumerate(sets):
        name = grid_text(trials.signature.grid)
        if name in measured:
            raise InputError("data", f"two sets on the grid {name}", "one set per grid")
        held_out = _observe(observer, trials, lambda x, n=number: report((n + x) / len(sets)))
        alike = seen and seen.signature.grid == trials.signature.grid and not observer.knows_error
        extra = _observe(observer, seen) if seen and alike and len(trials) < len(seen) else None
        parts = _parts(trials, extra, crossed and not number)
        profile, measured[name] = _fit_profile(observer, held_out, extra, parts)
        state = state | {f"{name}.{key}": value for key, value in profile.items()}
    record = _record(bundle, sets, list(measured.values()), tolerance)
    record = record.replace(measure=measure, ranges=extremes)
    calibrated = replace(bundle, guard=to_tensors(state | {"ranges": ranges.table}))
    return _recorded(calibrated, record, measured, unseen[0][1])


def check_unseen(bundle: Bundle, data: Dataset) -> None:
    """Refuse the data that the model was trained on, which its examples give away."""
    if not (bundle.manifest.training and bundle.examples):
        return
    names = [v.name for v in bundle.signature.inputs if v.name in bundle.examples]

    def samples(arrays: Arrays) -> set[tuple[bytes, ...]]:
        rows = zip(*(arrays[name] for name in names), strict=True)
        return {tuple(value.tobytes() for value in row) for row in rows}

    trained = samples(bundle.examples)
    if any(trained & samples(chunk) for chunk in data.chunks()):
        remedy = "The model does better on those, so its bound would be too low."
        raise InputError("data", "samples that it was trained on", "fresh samples", remedy)


def _parts(trials: Trials, extra: Observed | None, crossed: bool) -> conformal.Parts:
    if crossed:
        every = np.arange(len(trials))
        return conformal.Parts(every, every, every[:0])
    return conformal.split(trials.runs, taught=extra is not None)


def _observe(
    observer: Observer, trials: Trials, report: Callable[[float], None] = lambda fraction: None
) -> Observed:
    parts, done, subject = [], 0, observer.subject
    for batch, truth, results in trials.predictions(observer):
        positions = subject.ranges.positions(batch.inputs, batch.steps)
        rows, misfits = observer.rows(results, positions), observer.misfits(results, positions)
        if not np.isfinite(rows).all():
            raise InputError("data", "samples whose prediction is not finite", "ordinary samples")
        errors = subject.measure.running({n: results[n] for n in truth}, truth, batch.steps)
        misfits = np.full(len(batch), np.nan) if misfits is None else misfits
        parts.append(Observed(rows, misfits, errors.max(2), trials.runs[done : done + len(batch)]))
        done += len(batch)
        report(done / len(trials))
    return Observed.joined(parts)


def _fit_profile(
    observer: Observer, held_out: Observed, extra: Observed | None, parts: conformal.Parts
) -> tuple[Arrays, Measured]:
    """The state of a `Profile`. `extra` holds training samples."""
    if len(held_out.rows) < 2 and extra is None:
        raise InputError("data", "1 sample", "2 or more, and 100 or more for a tight bound")
    horizon = int(np.sort(held_out.lengths[parts.conformal])[-HORIZON_SAMPLES:][0])
    held_out, crossed = held_out.cut(horizon), parts.fitting is parts.conformal
    extra = extra.cut(horizon) if extra and extra.rows.shape[1] >= horizon else None
    unchecked = held_out.take(np.union1d(parts.fitting, parts.conformal))
    seen = unchecked
    if extra:
        seen = Observed.joined([seen, extra._replace(runs=extra.runs + held_out.runs.max() + 1)])
    error = float(np.clip(np.median(unchecked.errors[:, 0]), 1e-4, 0.03))
    resolution = Resolution.fit(observer, seen.rows, error)
    # Parameters must still be held to their ranges, which an exact check would skip.
    equation = observer.equation
    exact = bool(equation and equation.exact_misfit) and not observer.subject.ranges.count
    check = KNOWN_ERROR if observer.knows_error else fit_check(unchecked, exact)
    judged = held_out.take(parts.conformal)
    teacher = extra if extra and not len(parts.fitting) else held_out.take(parts.fitting)
    state, own_help = fit_estimate(
        observer, resolution, check, judged if crossed else teacher, judged
    )
    if not observer.knows_error:
        rows = scaled(seen.rows, resolution.floors, observer.energies)
        groups = [group.columns for group in observer.groups]
        state |= fit_familiarity(rows, seen.runs, groups, resolution.least, resolution.unsigned)
    # Left unraised by novelty, or one odd sample in a small set would loosen the tolerance.
    estimate = Estimate(observer, state)
    bounds = estimate.bounds(estimate.scaled(held_out.rows), held_out.misfits)
    bounds[parts.conformal] /= np.exp(own_help)
    steps = np.minimum(held_out.lengths, observer.signature.default_steps or 1)
    last = np.arange(len(bounds)), steps - 1
    errors, bounds = held_out.errors[last], bounds[last]
    return state, Measured(errors, bounds, _coverage(errors, bounds, held_out, parts))


def _coverage(errors: Array, bounds: Array, held_out: Observed, parts: conformal.Parts) -> Coverage:
    """Coverage is measured on samples that set nothing, if there are enough to spare any."""
    judged, crossed = held_out.take(parts.conformal), parts.fitting is parts.conformal
    covered = (errors <= bounds)[parts.checking]
    if not len(covered):
        scores = conformal.logarithm(errors[parts.conformal]) - np.log(bounds[parts.conformal])
        numbers, covered = blocks(judged.runs), np.zeros(len(scores), bool)
        for left in (numbers == number for number in np.unique(numbers) if numbers.any()):
            covered[left] = scores[left] <= conformal.upper_level(scores[~left], judged.runs[~left])
    whole = len(np.unique(judged.runs[judged.lengths == judged.rows.shape[1]]))
    without_spare = "cross-validation" if crossed else "leave one out"
    return Coverage(
        samples=len(errors),
        guaranteed=whole >= conformal.MIN_SAMPLES and not crossed,
        coverage=covered.mean(),
        coverage_samples=len(covered),
        coverage_method="held out" if len(parts.checking) else without_spare,
        median_bound=np.median(bounds),
        tightness=np.median(bounds) / np.exp(np.median(conformal.logarithm(errors))),
    )


def _record(
    bundle: Bundle, sets: Sequence[Trials], measured: Sequence[Measured], stated: float | None
) -> Calibration:
    earlier = bundle.manifest.calibration and Calibration.model_validate(
        bundle.manifest.calibration
    )
    if stated is None and earlier and earlier.tolerance_stated:
        stated = earlier.tolerance
    bounds = np.concatenate([found.bounds for found in measured])
    wanted = float(f"{2 * np.quantile(bounds, 0.99, method='higher'):.3g}")
    tolerance = min(wanted, MAX_DEFAULT_TOLERANCE) if stated is None else stated
    grids = [
        GridCoverage(grid=trials.signature.grid, **dict(found.coverage))
        for trials, found in zip(sets, measured, strict=True)
    ]
    return Calibration(
        **dict(measured[0].coverage),
        tolerance=tolerance,
        tolerance_stated=stated is not None,
        kept=np.mean(bounds <= tolerance),
        runs=sets[0].runs.max() + 1,
        steps=sets[0].signature.default_steps,
        grids=tuple(grids) if bundle.signature.space else (),
        ranges={},
        data=sets[0].parts[0][1].provenance,
    )


def _recorded(
    bundle: Bundle, record: Calibration, measured: dict[str, Measured], data: Dataset
) -> Bundle:
    errors = {k: v for k, v in bundle.manifest.errors.items() if not k.startswith("calibration")}
    names = ["calibration", *(f"calibration {name}" for name in list(measured)[1:])]
    found = {name: summarise(x.errors) for name, x in zip(names, measured.values(), strict=True)}
    calibration = record.model_dump(mode="json")
    manifest = bundle.manifest.replace(calibration=calibration, errors=errors | found)
    if manifest.ranges or not bundle.architecture.needs_data:
        return replace(bundle, manifest=manifest)
    # An imported model has seen no data here, so its examples were made up.
    ranges = {name: (known.low, known.high) for name, known in record.ranges.items()}
    first = next(data.chunks(2))
    examples = {variable.name: first[variable.name] for variable in bundle.signature.inputs}
    return replace(bundle, manifest=manifest.replace(ranges=ranges), examples=examples)


def _extremes(bundle: Bundle, trials: Trials) -> dict[str, Range]:
    """The trained ranges. An imported model has none, and takes those of the data."""
    known, samples = dict(bundle.manifest.ranges), bundle.manifest.data.get("training_samples")
    missing = [v.name for v in bundle.signature.inputs if v.name not in known and not v.domain]
    for chunk in trials.chunks() if missing else ():
        for name in missing:
            low, high = known.get(name, (np.inf, -np.inf))
            known[name] = min(low, np.nanmin(chunk[name])), max(high, np.nanmax(chunk[name]))
    if not bundle.architecture.needs_data:
        return {name: Range(low=low, high=high) for name, (low, high) in known.items()}
    return {name: drawn(*ends, samples or len(trials)) for name, ends in known.items()}
