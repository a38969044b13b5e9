"""The shipped models

`Engine.predict`, from NumPy arrays to NumPy arrays and without the error bound, on each model's
own example and at the precision on its card. A Navier-Stokes sample is ten frames, and a PINN's is
its default grid of points. *Plain* is the same model as ordinary torch modules, on the same batch.
The hybrid gains least, as most of its time goes to its solver's FFTs.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.harness import Row, Run, compile_in_parallel, median_seconds
from data_gen.signature import Arrays
from data_gen.tensors import to_arrays, to_tensors
from models.bundles.bundle import SHIPPED, Bundle, bundle_folders
from models.engine import Engine
from models.engine.gpu.graphs import strict_float32
from models.engine.pieces import budget, fitting
from models.training.metrics import relative_errors

SECONDS = {"cpu": 35, "cuda": 6}
MANY_POINTS = 10**6


def engine_of(name: str, device: torch.device) -> tuple[Bundle, Engine]:
    bundle = Bundle.load(SHIPPED / name)
    return bundle, Engine(bundle.surrogate, device, bundle.manifest.precision)


def examples_of(bundle: Bundle) -> Arrays:
    equation = bundle.equation
    drawn = (
        equation.samples(0, range(8)) if equation and equation.cheap_samples else bundle.examples
    )
    return {variable.name: drawn[variable.name] for variable in bundle.signature.inputs}


def full_batch(bundle: Bundle, inputs: Arrays, device: torch.device) -> Arrays:
    """The samples, repeated or cut to about one of the engine's pieces."""
    signature = bundle.signature
    cells = math.prod(a.size for a in signature.axes if a.kind in ("space", "points"))
    count = fitting(budget(device), cells)
    return {name: np.resize(x, (count, *x.shape[1:])) for name, x in inputs.items()}


def measure(run: Run) -> Iterator[Row]:
    # A mesh that is repeated has its geometry found once, so `plates` times those on new ones.
    bundles = {name: Bundle.load(folder) for name, folder in bundle_folders(SHIPPED).items()}
    names = [name for name, bundle in bundles.items() if bundle.signature.geometry != "set"]
    compile_in_parallel([partial(engine_of, name, run.device) for name in names], run.device)
    seconds, by_points = 0.3 * run.seconds / len(names), []
    for name in names:
        bundle, engine = engine_of(name, run.device)
        examples = examples_of(bundle)
        one = {key: x[:1] for key, x in examples.items()}
        batch = full_batch(bundle, examples, run.device)
        alone, together = (_times(engine, inputs, seconds) for inputs in (one, batch))
        count = len(next(iter(batch.values())))
        yield {
            "Model": name,
            "Precision": engine.precision,
            "One sample (ms)": 1e3 * alone["engine"],
            "Plain (ms)": 1e3 * alone["plain"],
            "Batch": count,
            "Samples/s": count / together["engine"],
            "Plain samples/s": count / together["plain"],
        }
        for points in (v.name for v in bundle.signature.inputs if v.domain):
            many = np.resize(one[points], (1, MANY_POINTS, one[points].shape[-1]))
            by_points.append((name, partial(engine.predict, one | {points: many})))
    times = median_seconds(dict(by_points), 0.1 * run.seconds, run.device) if by_points else {}
    for name, taken in times.items():
        yield {"Model": name, "A million points (ms)": 1e3 * taken}


def _times(engine: Engine, inputs: Arrays, seconds: float) -> dict[str, float]:
    def plain() -> Arrays:
        with torch.inference_mode(), strict_float32():
            return to_arrays(engine.surrogate(to_tensors(inputs, engine.device)))

    miss = relative_errors(engine.predict(inputs), plain()).max()
    # A rollout amplifies rounding as it does any other change to its state.
    if not miss < (1e-3 if engine.precision == "float32" else 0.1):
        raise AssertionError(f"the engine differs from the plain model by {miss:.2g}")
    sides = {"engine": partial(engine.predict, inputs), "plain": plain}
    return median_seconds(sides, seconds, engine.device)
