"""Fits a bundle's error bound on samples that training never saw, and loads it again."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from data_gen.datasets.dataset import Dataset, Subset
from data_gen.errors import BundleError, InputError
from data_gen.signature import Array, Arrays
from data_gen.tensors import to_arrays, to_tensors
from data_gen.validation import Batch
from models.bundles.bundle import Bundle
from models.bundles.card import MAX_DEFAULT_TOLERANCE
from models.engine import Engine
from models.training.metrics import relative_errors, summarise
from models.trust import conformal
from models.trust.features import fit_units
from models.trust.grid_guard import GridGuard, running_errors
from models.trust.guard import UNBOUNDED, Guard
from models.trust.point_guard import PointGuard, fit_point_guard
from models.trust.profile import Observed, Profile, fit_profile
from models.trust.ranges import Range
from models.trust.reasons import grid_text
from models.trust.scale_guard import ScaleGuard

MAX_SAMPLES = 5000
FAMILIAR_SAMPLES = 1000
"""Training samples make up a smaller calibration set to this many, to learn what is familiar."""


class Measured(NamedTuple):
    """Each calibration sample's error and bound, at the model's default number of steps."""

    errors: Array
    bounds: Array
    parts: conformal.Parts


def load_guard(bundle: Bundle, engine: Engine) -> Guard:
    calibration = bundle.manifest.calibration
    if calibration is None:
        return ScaleGuard(engine, bundle.manifest)
    try:
        ranges = {name: Range(**known) for name, known in calibration["ranges"].items()}
        return _guard(bundle, engine, ranges, to_arrays(bundle.guard))
    except (KeyError, ValueError) as error:
        raise BundleError("The calibration is damaged. Run `fieldcast calibrate`.") from error


def calibrate(
    bundle: Bundle,
    data: Dataset,
    device: str | torch.device = "auto",
    training: Dataset | None = None,
    other_grids: Sequence[Dataset] = (),
    report: Callable[[float], None] = lambda fraction: None,
) -> Bundle:
    """The same model with an error bound, measured errors and a default tolerance.

    `training` only sharpens the estimate and what counts as familiar. With fewer than 19 samples
    in `data` the bound rests on a normal fit, and the calibration is marked as not `guaranteed`.
    """
    engine = Engine(bundle.surrogate, device, bundle.manifest.precision)
    sets = [_at_most(MAX_SAMPLES, each) for each in (data, *other_grids)]
    ranges = _ranges(bundle, sets[0])
    if bundle.signature.geometry == "grid":
        state, measured = _calibrate_grids(bundle, engine, ranges, sets, training, report)
    else:
        parts = conformal.split(len(sets[0]))
        state = fit_point_guard(engine, sets[0], ranges, parts)
        measured = {
            "": Measured(*_measure(engine, PointGuard(engine, ranges, state), sets[0]), parts)
        }
    bounds = np.concatenate([found.bounds for found in measured.values()])
    reports = [_report(*found) for found in measured.values()]
    grids = [list(each.signature.grid) for each in sets if each.signature.grid]
    tolerance = min(2 * np.quantile(bounds, 0.99, method="higher"), MAX_DEFAULT_TOLERANCE)
    calibration = reports[0] | {
        "tolerance": float(f"{tolerance:.3g}"),
        "steps": data.signature.default_steps,
        "grids": [{"grid": grid} | found for grid, found in zip(grids, reports, strict=False)],
        "ranges": {name: known.model_dump() for name, known in ranges.items()},
        "data": data.provenance,
    }
    kept = {k: v for k, v in bundle.manifest.errors.items() if not k.startswith("calibration")}
    names = ["calibration", *(f"calibration {name}" for name in list(measured)[1:])]
    errors = {
        name: summarise(np.fmin(found.errors, UNBOUNDED))
        for name, found in zip(names, measured.values(), strict=True)
    }
    manifest = bundle.manifest.replace(calibration=calibration, errors=kept | errors)
    examples = bundle.examples
    if not manifest.ranges and bundle.signature.space:
        # An imported model has seen no data here, so its examples were made up.
        manifest = manifest.replace(ranges={name: (r.low, r.high) for name, r in ranges.items()})
        examples = next(_batches(engine, data, min(len(data), 2)))[0].inputs
    report(1.0)
    return Bundle(manifest, bundle.surrogate, examples, to_tensors(state))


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


def _guard(bundle: Bundle, engine: Engine, ranges: dict[str, Range], state: Arrays) -> Guard:
    if bundle.signature.geometry == "grid":
        return GridGuard(engine, bundle.equation, ranges, state)
    return PointGuard(engine, ranges, state)


def _calibrate_grids(
    bundle: Bundle,
    engine: Engine,
    ranges: dict[str, Range],
    sets: Sequence[Dataset],
    training: Dataset | None,
    report: Callable[[float], None],
) -> tuple[Arrays, dict[str, Measured]]:
    units = fit_units(
        bundle.signature, map(to_tensors, _at_most(500, training or sets[0]).chunks())
    )
    state = {f"units.{name}": value for name, value in units.items()}
    guard = GridGuard(engine, bundle.equation, ranges, state)
    # Parameters must still be held to their ranges, which an exact check would skip.
    exact = bool(bundle.equation and bundle.equation.exact_misfit) and not guard.ranges.ranges
    measured: dict[str, Measured] = {}
    for data in sets:
        name, count = grid_text(data.signature.grid), len(data)
        if name in measured:
            raise InputError("data", f"two sets on the grid {name}", "one set per grid")
        held_out, extra = (
            _observe(engine, guard, data, lambda done: report((len(measured) + done) / len(sets))),
            None,
        )
        if training and count < FAMILIAR_SAMPLES and training.signature.grid == data.signature.grid:
            steps = data.signature.default_steps
            if (training.signature.default_steps or 0) >= (steps or 0):
                extra = _observe(
                    engine, guard, _at_most(FAMILIAR_SAMPLES - count, training), steps=steps
                )
        if count < 2 and extra is None:
            raise InputError("data", "1 sample", "2 or more, and 100 or more for a tight bound")
        if not np.isfinite(held_out.rows).all():
            raise InputError("data", "samples whose prediction is not finite", "ordinary samples")
        parts = conformal.split(count, taught=extra is not None)
        profile = fit_profile(guard.features, held_out, parts, extra, exact)
        state |= {f"{name}.{key}": value for key, value in profile.items()}
        # Left unraised by novelty, or one odd sample in a small set would loosen the tolerance.
        fitted = Profile(guard.features, profile)
        bounds = fitted.bounds(fitted.scaled(held_out.rows), held_out.misfits)
        step = min(bounds.shape[1], bundle.signature.default_steps or 1) - 1
        measured[name] = Measured(held_out.errors[:, step], bounds[:, step], parts)
    return state, measured


def _batches(
    engine: Engine, data: Dataset, size: int | None = None, steps: int | None = None
) -> Iterator[tuple[Batch, Arrays]]:
    """Inputs and true outputs, for the first `steps` frames of a rollout or for all."""
    signature, steps = engine.surrogate.signature, steps or data.signature.default_steps
    for chunk in data.chunks(size):
        truth = {
            v.name: chunk[v.name][:, :steps] if steps else chunk[v.name] for v in signature.outputs
        }
        yield Batch({v.name: chunk[v.name] for v in signature.inputs}, steps), truth


def _observe(
    engine: Engine,
    guard: GridGuard,
    data: Dataset,
    report: Callable[[float], None] | None = None,
    steps: int | None = None,
) -> Observed:
    rows, misfits, errors = [], [], []
    for batch, truth in _batches(engine, data, steps=steps):
        results = engine.predict(batch.inputs, batch.steps, guard.observer(batch))
        positions = guard.ranges.positions(batch.inputs)
        rows.append(guard.features.rows(results, positions, batch.steps or 1))
        if (found := guard.features.misfits(results)) is not None:
            misfits.append(found)
        errors.append(running_errors({name: results[name] for name in truth}, truth, batch.steps))
        if report:
            report(sum(map(len, rows)) / len(data))
    misfit = np.concatenate(misfits) if misfits else None
    return Observed(np.concatenate(rows), misfit, np.concatenate(errors))


def _measure(engine: Engine, guard: Guard, data: Dataset) -> tuple[Array, Array]:
    errors, bounds = [], []
    for batch, truth in _batches(engine, data):
        results = engine.predict(batch.inputs, batch.steps, guard.observer(batch))
        errors.append(relative_errors({name: results[name] for name in truth}, truth))
        bounds.append(guard.judge(batch, results).bounds[:, 0])
    return np.concatenate(errors), np.concatenate(bounds)


def _report(errors: Array, bounds: Array, parts: conformal.Parts) -> dict[str, Any]:
    """Coverage is measured on samples that set nothing, if there are enough to spare any."""
    if len(parts.checking):
        method, covered = "held out", (errors <= bounds)[parts.checking]
    else:
        scores = conformal.logarithm(errors[parts.conformal]) - np.log(bounds[parts.conformal])
        others = (np.delete(scores, index) for index in range(len(scores)))
        levels = [conformal.upper_level(rest) if len(rest) else -np.inf for rest in others]
        method, covered = "leave one out", scores <= levels
    return {
        "samples": len(errors),
        "guaranteed": len(parts.conformal) >= conformal.MIN_SAMPLES,
        "coverage": float(covered.mean()),
        "coverage_samples": len(covered),
        "coverage_method": method,
        "median_bound": float(np.median(bounds)),
        "tightness": float(np.median(bounds) / np.exp(np.median(conformal.logarithm(errors)))),
    }


def _ranges(bundle: Bundle, data: Dataset) -> dict[str, Range]:
    """The trained ranges. An imported model has none, and takes those of the data."""
    known, samples = dict(bundle.manifest.ranges), bundle.manifest.data.get("training_samples")
    missing = [v.name for v in bundle.signature.inputs if v.name not in known and not v.domain]
    for chunk in data.chunks() if missing else ():
        for name in missing:
            low, high = known.get(name, (np.inf, -np.inf))
            known[name] = min(low, float(chunk[name].min())), max(high, float(chunk[name].max()))
    if not bundle.architecture.needs_data:
        return {name: Range(low=low, high=high) for name, (low, high) in known.items()}
    return {name: Range.drawn(*ends, samples or len(data)) for name, ends in known.items()}


def _at_most(count: int, data: Dataset) -> Dataset:
    if len(data) <= count:
        return data
    return Subset(data, np.random.default_rng(0).choice(len(data), count, replace=False))
