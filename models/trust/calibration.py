"""Fits a bundle's error bound on samples that training never saw."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from data_gen.arrays import named
from data_gen.datasets.dataset import Dataset
from data_gen.errors import InputError
from data_gen.numerics.particles.description import has_particles
from data_gen.signature import Array
from data_gen.tensors import to_tensors
from models.bundles.bundle import Bundle
from models.bundles.calibration import (
    MAX_DEFAULT_TOLERANCE,
    Calibration,
    GridCoverage,
    Range,
)
from models.engine import Engine
from models.surrogates.base import Surrogate
from models.training.metrics import ErrorMeasure, summarise
from models.trust import conformal
from models.trust.choices import Choices, fit_choices
from models.trust.jumps import Jumps, fit_jumps
from models.trust.neighbours import fit_neighbours
from models.trust.observers import observer_of
from models.trust.observers.base import Subject
from models.trust.other_grids import Grid, grid_text
from models.trust.profile import Measured, fit_profile
from models.trust.ranges import Ranges, drawn
from models.trust.sweeps import fit_sweeps, usual_allowance
from models.trust.ties import fit_ties
from models.trust.trials import Samples, Trials

MAX_SAMPLES = 5000
FAMILIAR_SAMPLES = 1000
"""Training samples make up a smaller calibration set to this many, to learn what is familiar."""


class Fold(NamedTuple):
    """One round of cross-validation."""

    surrogate: Surrogate
    unseen: Dataset
    """The samples that this surrogate was not trained on."""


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
    precision = bundle.manifest.precision
    kind = observer_of(bundle.surrogate)
    engine = Engine(bundle.surrogate, device, precision)
    if isinstance(data, Dataset):
        first = _held_out(engine, data, training)
    else:
        first = _crossed(
            engine, [(Engine(fold.surrogate, device, precision), fold.unseen) for fold in data]
        )
    sets = [first, *(_held_out(engine, other, training) for other in other_grids)]
    subject = _subject(bundle, first, engine.device)
    state, measured = kind.fit(subject, first), dict[Grid, Measured]()
    observer = kind(subject, state)

    def progress(share: float) -> None:
        report((len(measured) + share) / len(sets))

    for samples in sets:
        grid = samples.unseen.signature.grid
        if grid in measured:
            raise InputError("data", f"two sets on the grid {grid_text(grid)}", "one set per grid")
        profile, measured[grid] = fit_profile(observer, samples, progress)
        state = state | named(grid_text(grid), profile)
    sweeps, jumps = {}, {}
    # A model that learns from its equation has seen every value within its ranges.
    if bundle.architecture.needs_data:
        sweeps = fit_sweeps(engine, subject.measure, subject.ranges, first.known)
        state |= named("neighbours", fit_neighbours(subject.ranges, first.known))
        state |= named("ties", fit_ties(subject.ranges, first.known))
        trained = bundle.manifest.data.get("training_samples") or len(first.known)
        jumps = fit_jumps(engine, subject, first.known, list(map(int, sweeps)), trained)
    state |= named("sweeps", sweeps) | named("jumps", jumps) | {"ranges": subject.ranges.table}
    bounds = np.concatenate([found.bounds for found in measured.values()])
    ranges = subject.ranges
    if jumps or ranges.worded.any():
        positions = np.concatenate([ranges.of_all(each.unseen) for each in sets])
    tolerance, stated = _tolerance(bundle, tolerance, bounds, usual_allowance(sweeps))
    if ranges.worded.any():
        errors = np.concatenate([found.errors for found in measured.values()])
        runs = np.concatenate([each.unseen.runs for each in sets])
        state |= {"choices": fit_choices(ranges, positions, errors, bounds, runs)}
        bounds = Choices(ranges, state["choices"]).raised(positions, bounds[:, None])[:, 0]
    if jumps:
        bounds = bounds + Jumps(ranges, jumps).allowances(positions)[:, 0]
    if bundle.architecture.needs_data and (least := _least_tested(subject, bounds)):
        state, bounds = state | {"least": np.array([least])}, np.maximum(bounds, least)
    record = Calibration(
        **dict(measured[first.unseen.signature.grid].coverage),
        tolerance=tolerance,
        tolerance_stated=stated,
        kept=np.mean(bounds <= tolerance),
        runs=first.unseen.runs.max() + 1,
        measure=subject.measure,
        steps=first.unseen.signature.default_steps,
        grids=[GridCoverage(grid=grid, **dict(x.coverage)) for grid, x in measured.items() if grid],
        ranges=subject.extremes,
        data=first.unseen.parts[0][1].provenance,
    )
    return _recorded(replace(bundle, guard=to_tensors(state)), record, measured, first.unseen)


def _held_out(engine: Engine, data: Dataset, training: Dataset | None) -> Samples:
    unseen, extra = Trials([(engine, data)], MAX_SAMPLES), None
    known = unseen
    if training and training.signature.grid == data.signature.grid:
        known = Trials([(engine, training), *unseen.parts])
        # These two kinds are judged with no detector that training samples could teach.
        teaches = data.signature.geometry != "points" and not has_particles(data.signature)
        if len(unseen) < FAMILIAR_SAMPLES and teaches:
            extra = Trials([(engine, training)], FAMILIAR_SAMPLES - len(unseen))
    if len(known) < 2:
        raise InputError("data", "1 sample", "2 or more, and 100 or more for a tight bound")
    parts = conformal.split(unseen.runs, taught=extra is not None)
    return Samples(unseen, parts, extra, Trials(known.parts, FAMILIAR_SAMPLES))


def _crossed(engine: Engine, folds: Sequence[tuple[Engine, Dataset]]) -> Samples:
    unseen = Trials(folds, MAX_SAMPLES)
    every = np.arange(len(unseen))
    parts = conformal.Parts(every, every, every[:0])
    training = Trials([(engine, data) for _, data in unseen.parts])
    return Samples(unseen, parts, training, Trials(unseen.parts, FAMILIAR_SAMPLES))


def _subject(bundle: Bundle, samples: Samples, device: torch.device) -> Subject:
    signature, extremes = bundle.signature, _extremes(bundle, samples.unseen)
    ranges = Ranges.stated(signature, extremes)
    if bundle.architecture.needs_data:
        ranges = ranges.refined(samples.known)
    measure = ErrorMeasure.fit(signature, samples.known.chunks())
    return Subject(signature, bundle.equation, measure, ranges, extremes, device)


def _tolerance(
    bundle: Bundle, stated: float | None, bounds: Array, allowance: float
) -> tuple[float, bool]:
    """The default tolerance, and whether the owner stated it, now or earlier."""
    earlier = bundle.manifest.calibration
    if stated is None and earlier and earlier.tolerance_stated:
        stated = earlier.tolerance
    if stated is not None:
        return stated, True
    # These bounds bear no strain, and a few have not shown how high an ordinary one can be.
    wanted = (3 + 12 / len(bounds)) * np.quantile(bounds, 0.99, method="higher") + allowance
    return min(float(f"{wanted:.3g}"), MAX_DEFAULT_TOLERANCE), False


def _least_tested(subject: Subject, bounds: Array) -> float | None:
    """A floor for the bounds of a model that would keep too few held-out answers to test them.

    Its rare low bounds are then mostly the estimate's own misses. A rollout's are its early steps.
    """
    least = float(np.sort(bounds)[min(conformal.MIN_SAMPLES, len(bounds) // 5)])
    return least if least > MAX_DEFAULT_TOLERANCE and not subject.signature.stepping else None


def _recorded(
    bundle: Bundle, record: Calibration, measured: dict[Grid, Measured], unseen: Trials
) -> Bundle:
    errors = {k: v for k, v in bundle.manifest.errors.items() if not k.startswith("calibration")}
    names = ["calibration", *(f"calibration {grid_text(grid)}" for grid in list(measured)[1:])]
    found = {name: summarise(x.errors) for name, x in zip(names, measured.values(), strict=True)}
    manifest = bundle.manifest.replace(calibration=record, errors=errors | found)
    if manifest.ranges or not bundle.architecture.needs_data:
        return replace(bundle, manifest=manifest)
    # An imported model has seen no data here, so its examples were made up.
    ranges = {name: (known.low, known.high) for name, known in record.ranges.items()}
    first = next(unseen.parts[0][1].chunks(2))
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
