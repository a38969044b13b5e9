"""Error bounds

Every shipped model on a grid or at query points, at its default tolerance, on fresh samples.
*Covered* is the share whose true error is within the bound, and *Tightness* the median bound over
the median error. *Answered* is the share that the surrogate keeps. An answer is *Wrong* if its
error is over twice the tolerance, and *Caught* counts those that were doubted. *Worst kept* is the
largest error among the answers kept. *Overhead* is the time that the bound adds to a prediction,
for one sample and for a batch; on a CPU, processor time.

The shifts are those of `benchmarks/shifts.py`, with the solver on the posted grid as the truth.
For Darcy that truth is itself about 0.006 from the model's reference, which lowers *Covered* there.
The held-out ones played no part in designing the bound. Inputs that were caught but are too large
to solve quickly are left out, which understates the share caught. Navier-Stokes is too costly to
solve for this table on a CPU.
"""

import argparse
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from timeit import timeit

import numpy as np
import torch

from benchmarks.harness import Row, Run, median_seconds
from benchmarks.shifts import HELD_OUT, TUNED, Shift
from data_gen.arrays import finite_samples
from data_gen.datasets.generation import generate_dataset
from data_gen.equations.base import Equation
from data_gen.numerics.resampling import resample
from data_gen.signature import Array, Arrays
from data_gen.tensors import pick_device, to_arrays, to_tensors
from data_gen.validation import Batch
from models.bundles.bundle import SHIPPED, Bundle, bundle_folders
from models.inference.predictor import Policy, Predictor
from models.inference.solving import solve_batch
from models.training.metrics import ErrorMeasure
from models.trust.observers.points import FLOOR
from models.trust.other_grids import grid_text

SECONDS = {"cpu": 100, "cuda": 55}
ONE_CORE = True
SEED = 72_000_001
COSTLY_SECONDS = 0.3
"""A solver that takes this long over one sample is run on fewer of them, and only on a GPU."""
PAPER_GRIDS = {1: (256, 512, 2048, 8192), 2: (141, 211, 421)}

Judged = tuple[Array, Array]
"""True errors, and the bounds given for them."""


def measure(run: Run, models: Path = SHIPPED) -> Iterator[Row]:
    scale = run.seconds / SECONDS[run.device.type]
    for name, folder in bundle_folders(models).items():
        predictor = Predictor(Bundle.load(folder), run.device)
        if predictor.signature.geometry == "set":
            continue
        for row in assess(predictor, scale):
            yield {"Model": name} | row


def assess(predictor: Predictor, scale: float = 1.0) -> Iterator[Row]:
    on_gpu = predictor.engine.device.type == "cuda"
    costly = predictor.card()["cost"]["solver_seconds"] > COSTLY_SECONDS
    if costly and not on_gpu and predictor.signature.space:
        example = {name: np.asarray(x)[None] for name, x in predictor.example().items()}
        yield {"Inputs": "ordinary"} | _overhead(predictor, Batch(example, _steps(predictor)))
        return
    count = max(4, round(scale * (48 if costly or not on_gpu else 400)))
    if predictor.signature.space:
        yield from _grid_rows(predictor, count, costly)
    else:
        yield from _point_rows(predictor, min(count, 100))


def _grid_rows(predictor: Predictor, count: int, costly: bool) -> Iterator[Row]:
    batch, truth = _ordinary(predictor, count)
    yield _row("ordinary", predictor, _judge(predictor, batch, truth)) | _overhead(predictor, batch)
    grid = predictor.signature.grid
    if not costly and len(predictor.card()["grids"]["calibrated"]) > 1:
        for size in PAPER_GRIDS[len(grid)]:
            judged = _judge(predictor, *_ordinary(predictor, max(4, count // 4), size))
            yield _row(f"ordinary, on {grid_text([size] * len(grid))}", predictor, judged)
    if predictor.signature.stepping:
        longer = _ordinary(predictor, count, steps=2 * (batch.steps or 1))
        yield _row("twice the steps", predictor, _judge(predictor, *longer))
    for label, shifts in [("tuned shifts", TUNED), ("held-out shifts", HELD_OUT)]:
        shifted = _shifted(predictor, batch, shifts, count // 4 if costly else min(count // 2, 50))
        yield _row(label, predictor, _against_solver(predictor, shifted, costly))
    if not costly:
        shapes = [[n // 4 for n in grid], [n // 2 for n in grid], [3 * n // 2 for n in grid]]
        shapes += [[grid[0], *(n * 2 // 3 for n in grid[1:])]] * (len(grid) > 1)
        parts = [_regridded(predictor, batch[: count // 4], shape) for shape in shapes]
        columns = zip(*(_against_solver(predictor, part) for part in parts), strict=True)
        errors, bounds = map(np.concatenate, columns)
        yield _row("other grids", predictor, (errors, bounds))


def _point_rows(predictor: Predictor, count: int) -> Iterator[Row]:
    batch, truth = _ordinary(predictor, count)
    yield _row("ordinary", predictor, _judge(predictor, batch, truth)) | _overhead(predictor, batch)
    name = next(variable.name for variable in predictor.signature.inputs if variable.domain)
    points, rng = batch.inputs[name], np.random.default_rng(SEED)
    samples = np.arange(4 * count) % count
    for label, size in {"one point": 1, "100 neighbouring points": 100}.items():
        picks = rng.integers(points.shape[1] - size, size=(len(samples), 1)) + np.arange(size)
        inputs = batch[samples].inputs | {name: points[samples[:, None], picks]}
        estimate = predictor.estimate(Batch(inputs))
        there = {key: value[samples[:, None], picks] for key, value in truth.items()}
        everywhere = {key: value[samples] for key, value in truth.items()}
        errors = point_errors(predictor.guard.measure, estimate.outputs, there, everywhere)
        yield _row(label, predictor, (errors, estimate.error_bound))


def point_errors(
    measure: ErrorMeasure, predicted: Arrays, truth: Arrays, everywhere: Arrays
) -> Array:
    """The error that is bounded, given the truth at the posted points and over the domain."""

    def size(values: Array) -> Array:
        return np.sqrt(np.square(values, dtype=np.float64).mean(1))

    errors = []
    for name, value in predicted.items():
        offset = sum(measure.scale(name).offset)
        divisor = np.maximum(size(truth[name] - offset), FLOOR * size(everywhere[name] - offset))
        errors.append(size(value - truth[name]) / divisor)
    return np.max(errors, axis=0)


def _fields(predictor: Predictor) -> list[str]:
    return [v.name for v in predictor.signature.inputs if predictor.signature.is_field(v)]


def _steps(predictor: Predictor) -> int | None:
    return predictor.signature.default_steps


@functools.lru_cache(4)
def _solutions(equation: Equation, count: int, device: torch.device) -> Arrays:
    return generate_dataset(equation, SEED, range(count), device).arrays


def _ordinary(
    predictor: Predictor, count: int, grid: int | None = None, steps: int | None = None
) -> tuple[Batch, Arrays]:
    """Fresh samples. A rollout's are windows from the start, the middle and the end of each run."""
    signature, equation = predictor.signature, predictor.equation
    assert equation is not None
    equation = equation.replace(grid=grid) if grid else equation
    arrays, steps = _solutions(equation, count, predictor.engine.device), steps or _steps(predictor)
    if signature.rollout and steps:
        [(first, frames)] = signature.rollout.state
        states = np.concatenate([arrays[first][:, None], arrays[frames]], 1)
        steps = min(steps, states.shape[1] - 1)
        starts = np.unique(np.linspace(0, states.shape[1] - 1 - steps, 3, dtype=int))
        windows = np.concatenate([states[:, start : start + steps + 1] for start in starts])
        arrays = {name: np.concatenate([x] * len(starts)) for name, x in arrays.items()}
        arrays |= {first: windows[:, 0], frames: windows[:, 1:]}
    inputs = {variable.name: arrays[variable.name] for variable in signature.inputs}
    return Batch(inputs, steps), {v.name: arrays[v.name] for v in signature.outputs}


def _shifted(predictor: Predictor, batch: Batch, shifts: Sequence[Shift], each: int) -> Batch:
    signature, rng, each = predictor.signature, np.random.default_rng(SEED), max(2, each)
    inputs = batch[rng.integers(len(batch), size=each * len(shifts))].inputs
    variable = next(filter(signature.is_field, signature.inputs))
    for index, field in enumerate(inputs[variable.name]):
        shift, strength = shifts[index // each], (index % each + rng.random()) / each
        moved = shift(field.astype(np.float64), len(signature.space), strength, rng)
        field[...] = np.maximum(moved, 1e-4 * field.min()) if variable.positive else moved
    return Batch(inputs, batch.steps)


def _regridded(predictor: Predictor, batch: Batch, grid: Sequence[int]) -> Batch:
    """Periodic fields are interpolated. Others take the nearest node, which keeps their values."""
    space, inputs = predictor.signature.space, dict(batch.inputs)
    for name in _fields(predictor):
        if all(axis.convention == "periodic" for axis in space):
            inputs |= to_arrays({name: resample(to_tensors(inputs)[name], space, grid)})
            continue
        for dim, size in zip(range(-len(grid), 0), grid, strict=True):
            nodes = np.linspace(0, inputs[name].shape[dim] - 1, size).round().astype(int)
            inputs[name] = inputs[name].take(nodes, dim)
    return Batch(inputs, batch.steps)


def _judge(predictor: Predictor, batch: Batch, truth: Arrays) -> Judged:
    estimate = predictor.estimate(batch)
    return predictor.guard.measure.errors(estimate.outputs, truth), estimate.error_bound


def _against_solver(predictor: Predictor, batch: Batch, costly: bool = False) -> Judged:
    equation, device = predictor.equation, predictor.engine.device
    assert equation is not None
    doubted = predictor.doubted(predictor.estimate(batch), Policy())
    extremes = predictor.bundle.manifest.ranges
    peaks = [
        np.abs(batch.inputs[name]).reshape(len(batch), -1).max(1) / np.abs(extremes[name]).max()
        for name in _fields(predictor)
    ]
    # A solver's time would go on a few huge inputs, so those are solved only if they were kept.
    batch = batch[~doubted | (np.max(peaks, axis=0) < (0.7 if costly else 2.5))]
    if costly:
        nodes = equation.model_dump()["solver_grid"]
        with torch.no_grad():
            truth = to_arrays(
                equation.approximate(to_tensors(batch.inputs, device), nodes, batch.steps)
            )
    else:
        truth = solve_batch(equation, batch, device).outputs
    known = finite_samples(truth)
    return _judge(predictor, batch[known], {name: x[known] for name, x in truth.items()})


def _row(label: str, predictor: Predictor, judged: Judged) -> Row:
    errors, bounds = judged
    assert predictor.tolerance is not None
    kept, wrong = bounds <= predictor.tolerance, errors > 2 * predictor.tolerance
    return {
        "Inputs": label,
        "Samples": len(errors),
        "Median error": float(np.median(errors)),
        "Covered": f"{np.mean(errors <= bounds):.1%}",
        "Tightness": float(np.median(bounds) / np.median(errors)),
        "Answered": f"{kept.mean():.1%}",
        "Wrong": int(wrong.sum()),
        "Caught": int((wrong & ~kept).sum()),
        "Worst kept": float(errors[kept].max()) if kept.any() else "none kept",
    }


def overhead(predictor: Predictor, batch: Batch) -> tuple[float, float]:
    """The share that the bound adds to a prediction, and the seconds of that prediction alone.

    On a CPU these are processor times, which other work on the machine barely changes.
    """
    engine = predictor.engine
    sides: dict[str, Callable[[], object]] = {
        "bare": functools.partial(engine.predict, batch.inputs, batch.steps),
        "bounded": functools.partial(predictor.estimate, batch),
    }
    # A GPU records its graphs on the second call.
    for side in sides.values():
        side()
    if engine.device.type == "cuda":
        bare, bounded = median_seconds(sides, 0.2, engine.device).values()
    else:
        turns: list[list[float]] = []
        while len(turns) < 5 or np.sum(turns) < 0.3:
            turns.append(
                [timeit(side, timer=time.process_time, number=1) for side in sides.values()]
            )
        bare, bounded = np.median(turns, 0).tolist()
    return bounded / bare - 1, bare


def _overhead(predictor: Predictor, batch: Batch) -> Row:
    on_gpu, row = predictor.engine.device.type == "cuda", Row()
    many = 64 if on_gpu or len(predictor.signature.space) == 1 else 4
    for heading, count in {"Overhead, one": 1, "Overhead, batch": many}.items():
        share, bare = overhead(predictor, batch[np.arange(count) % len(batch)])
        row[heading] = f"{share:.0%} of {1e3 * bare:.3g} ms"
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="The same table for a folder of other bundles.")
    parser.add_argument("models", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--scale", type=float, default=1.0)
    options = parser.parse_args()
    chosen = pick_device(options.device)
    run = Run(chosen, options.scale * SECONDS[chosen.type], Path())
    for found in measure(run, options.models):
        print(
            *(f"{x:.3g}" if isinstance(x, float) else x for x in found.values()),
            sep=" | ",
            flush=True,
        )
